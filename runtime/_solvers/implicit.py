"""The derivatives of a solution, by the implicit function theorem.

If `G(arguments, u) = 0`, then `du = -inv(dG/du) @ dG/darguments @ darguments`. For a large system
that linear solve is an equation of this kind again, which gives every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph.convert import as_var
from .._graph.dispatch import CALLS
from .._graph.op import Derivatives
from .._graph.var import Var
from .._ops.views import zeros_for
from .._program.custom import CustomRule, Given
from .._program.subgraph import Linearised, or_zeros
from .equation import Equation
from .krylov import MOST_DENSE
from .verification import verified


class Implicit(CustomRule):
    """The derivative rule of a solution, which is defined by `residual` being zero."""

    def __init__(self, equation: Equation) -> None:
        self.name = equation.op
        self.equation = equation

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        raise NotImplementedError

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        """Solve a linear system with the Jacobian of the residual by the solution."""
        raise NotImplementedError

    def _by_arguments(self, given: Given, active: Sequence[int]) -> Linearised:
        return Linearised(lambda x: [self.residual(x, given.results[0])], given.arguments, active)

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        weights = self.solve(given, or_zeros(cotangents, given.results)[0], transposed=True)
        gradients = self._by_arguments(given, active).pull([-weights])
        # That a guess or a bound has no effect is true only if the checks in the solve pass, so
        # its zeros are made to depend on the solve.
        return [
            zeros_for(x) + (0 * weights[0]) if is_wanted and gradient is None else gradient
            for x, is_wanted, gradient in zip(given.arguments, active, gradients)
        ]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        change = self._by_arguments(given, [t is not None for t in tangents]).push(tangents)
        return [-self.solve(given, or_zeros(change, given.results)[0], transposed=False)]

    def prefers_reverse(self) -> bool:
        return any(op.prefers_reverse() for op, _ in self.equation.closure.program.hosts)


class Root(Implicit):
    """The derivative rule of a root. Its arguments are the equation's captures, then the solver's
    other Vars. It keeps whether the solver converged."""

    label = "root"

    def _point(self, arguments: Sequence[Var], x: Var) -> list[Var]:
        n_captures = len(self.equation.closure.program.inputs) - 1
        return [*arguments[:n_captures], x]

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        return self.equation.residual(self._point(arguments, solution))

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        point, (converged,) = self._point(given.arguments, given.results[0]), given.kept
        if rhs.size > MOST_DENSE:
            one = verified(self.equation, point, converged, None)
            return _KrylovSolve(self.equation, transposed).of(point, rhs * one)
        jacobian = self.equation.jacobian(point)
        jacobian = jacobian * verified(self.equation, point, converged, jacobian)
        if rhs.size == 1:
            return rhs / jacobian[0]
        return as_var(CALLS[np.linalg.solve].on_vars(jacobian.T if transposed else jacobian, rhs))


class _KrylovSolve(Implicit):
    """The rule of `inv(J) @ rhs` or `inv(J.T) @ rhs`, for the equation's Jacobian J. Its arguments
    are the point, then `rhs`."""

    label = "krylov_solve"

    def __init__(self, equation: Equation, transposed: bool) -> None:
        super().__init__(equation)
        self.transposed = transposed

    def _forward(self, _: Any, data: dict[str, Any]) -> None:
        *point, rhs = data["inputs"]
        rtol = np.finfo(rhs.dtype).eps ** 0.8
        with np.errstate(all="ignore"):
            solution = self.equation.solve_by_krylov(point, rhs, self.transposed, rtol)
        data["outputs"][0][...] = solution

    def of(self, point: Sequence[Var], rhs: Var) -> Var:
        self.equation.prepare_products(point, self.transposed)
        inputs = [x.detach() for x in (*point, rhs)]
        name = f"Krylov solve of {self.name}"
        solution = numpy_code(rhs.shape, rhs.dtype, inputs, self._forward, name=name)
        return self([*point, rhs], (), [solution])[0]

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        return self.equation.product(arguments[:-1], solution, self.transposed) - arguments[-1]

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        inverse = _KrylovSolve(self.equation, self.transposed != transposed)
        return inverse.of(given.arguments[:-1], rhs)
