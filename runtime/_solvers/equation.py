"""A recorded system `F(captures, x) = 0` of real vectors, and products with its Jacobian by x."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._graph.sites import user_site
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.creation import eye
from .._ops.views import constant, reshape, zeros_for
from .._program.mapping import map_over
from .._program.subgraph import Linearised, or_zeros
from . import krylov
from .closures import Closure, record_closure


class Accuracy(NamedTuple):
    """A solution is accepted within `absolute + relative * max(abs(x))` of the true one."""

    absolute: float
    relative: float


class Evaluation(NamedTuple):
    residual: Array
    product: Array  # of the Jacobian, or its transpose, with a vector


class Equation:
    """An equation with its recorded residual F. A *point* is the captures followed by x."""

    def __init__(self, op: str, closure: Closure, accuracy: Accuracy, matrix: str) -> None:
        self.op = op
        self.closure = closure
        self.accuracy = accuracy
        self.matrix = matrix  # what the user calls the Jacobian of F
        self.site = user_site()
        # Set only if the check for a jump had to call the user's function, across a branch.
        self.is_on_jump: bool | None = None
        self._products: dict[bool, Closure] = {}

    def residual(self, point: Sequence[Var]) -> Var:
        return self.closure.build(point)[0]

    def residual_on_arrays(self, captures: Sequence[Array], x: Array) -> Array | None:
        """The residual at x, or None if x takes another path through the function's branches."""
        outputs = self.closure.run([*captures, x])
        return None if outputs is None else outputs[0]

    def _by_x(self, point: Sequence[Var]) -> Linearised:
        return Linearised(lambda x: [self.residual([*point[:-1], *x])], point[-1:], [True])

    def product(self, point: Sequence[Var], vector: Var, transposed: bool) -> Var:
        linear = self._by_x(point)
        return or_zeros((linear.pull if transposed else linear.push)([vector]), [vector])[0]

    def jacobian(self, point: Sequence[Var]) -> Var:
        """The dense Jacobian of the residual by x. It uses reverse mode, which every op has."""
        linear, x = self._by_x(point), point[-1]

        def row(unit: Var) -> Var:
            return or_zeros(linear.pull([unit]), [x])[0]

        if x.size == 1:
            return reshape(row(constant(1, (1,), x.dtype)), (1, 1))
        rows: Var = map_over(row, (eye(x.size, dtype=x.dtype),), 0)
        return rows

    def prepare_products(self, point: Sequence[Var], transposed: bool) -> None:
        """Record the Jacobian product for `on_arrays` now, since a callback should not record."""

        def with_residual(point: list[Var], vector: Var) -> list[Var]:
            return [self.residual(point), self.product(point, vector, transposed)]

        if transposed not in self._products:
            examples = list(point), zeros_for(point[-1])
            self._products[transposed], _ = record_closure(self.op, with_residual, *examples)

    def on_arrays(self, point: Sequence[Array], vector: Array, transposed: bool) -> Evaluation:
        outputs = self._products[transposed].run([*point, vector])
        assert outputs is not None  # a program that was built from a closure has no branches
        return Evaluation(*outputs)

    def solve_by_krylov(
        self, point: Sequence[Array], rhs: Array, transposed: bool, rtol: float
    ) -> Array:
        solution, error = krylov.solve(
            lambda vector: self.on_arrays(point, vector, transposed).product, rhs, rtol
        )
        if not error <= max(rtol, np.finfo(rhs.dtype).eps ** 0.45):
            raise np.linalg.LinAlgError(
                self.refusal(
                    f"the Krylov iteration for the derivative did not converge, so the "
                    f"{self.matrix} at the solution is singular or badly conditioned",
                    "remove redundant unknowns, or scale or precondition the equations",
                )
            )
        return solution

    def refusal(self, cause: str, fix: str) -> str:
        return f"{self.op}: at {self.site} there is no gradient, because {cause}; {fix}"
