"""The solution of a linear system that is known by its products, differentiated implicitly.

If `A(inputs) x = b`, then `A dx = db - dA x`. That is the same system again, which gives every
order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._custom.numpy_code import numpy_code
from .._graph.convert import as_var
from .._graph.op import Derivatives
from .._graph.spec import Array
from .._graph.var import Var
from .._program.custom import CustomRule, Given
from .._program.subgraph import Linearised, or_zeros


class LinearSystem:
    """A matrix that depends on *inputs*, and a solver for it. The solver also gets *aids*, which
    change only how it finds the solution, and so have no gradient."""

    op: str

    def product(self, inputs: Sequence[Var], aids: Sequence[Var], x: Var) -> Var:
        raise NotImplementedError

    def prepare_adjoint(self, inputs: Sequence[Var], aids: Sequence[Var]) -> None:
        """Called before an op is built that will solve with the adjoint."""

    def compute(self, inputs: list[Array], aids: list[Array], rhs: Array, adjoint: bool) -> Array:
        raise NotImplementedError

    def for_derivative(self, is_reverse: bool) -> LinearSystem:
        """The same matrix, with the solver for a derivative of this one's solutions."""
        raise NotImplementedError


def solve(
    system: LinearSystem,
    inputs: Sequence[Var],
    aids: Sequence[Var],
    rhs: Var,
    adjoint: bool = False,
    after: Sequence[Var] = (),
) -> Var:
    """Solve with the system's matrix, or with its adjoint. The Vars in `after` are computed first,
    so that the error of a solve comes before that of its derivative."""
    count, end = len(inputs), len(inputs) + len(aids)

    def forward(_: Any, data: dict[str, Any]) -> None:
        rhs, *others = data["inputs"]
        if rhs.size:
            data["outputs"][0][...] = system.compute(
                others[:count], others[count:end], rhs, adjoint
            )

    if adjoint:
        system.prepare_adjoint(inputs, aids)
    constants = [x.detach() for x in (rhs, *inputs, *aids, *after)]
    x = numpy_code(rhs.shape, rhs.dtype, constants, forward, name=system.op, contiguous=False)
    return _Solution(system, adjoint)([rhs, *inputs], constants[1 + count : 1 + end], [x])[0]


class _Solution(CustomRule):
    """The rule of `solve`. Its arguments are the right-hand side and the inputs."""

    label = "linear solve"

    def __init__(self, system: LinearSystem, adjoint: bool) -> None:
        self.name, self.system, self.adjoint = system.op, system, adjoint

    def _product_by_inputs(self, given: Given, active: Sequence[Any], x: Var) -> Linearised:
        def product(inputs: list[Var]) -> list[Var]:
            return [as_var(self.system.product(inputs, given.kept, x), self.name, x.dtype)]

        return Linearised(product, given.arguments[1:], active[1:])

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        (x,), (cotangent,) = given.results, or_zeros(cotangents, given.results)
        system = self.system.for_derivative(is_reverse=True)
        to_rhs = solve(system, given.arguments[1:], given.kept, cotangent, not self.adjoint, [x])
        if not any(active[1:]):
            return [to_rhs, *(None for _ in active[1:])]
        left, right = (x, to_rhs) if self.adjoint else (to_rhs, x)
        return [to_rhs, *self._product_by_inputs(given, active, right).pull([-left])]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        (x,), active = given.results, [t is not None for t in tangents]
        (rhs,) = or_zeros(tangents[:1], [x])
        if any(active[1:]):
            rhs = rhs - self._change_of_product(given, active, tangents[1:])
        system = self.system.for_derivative(is_reverse=False)
        return [solve(system, given.arguments[1:], given.kept, rhs, self.adjoint, [x])]

    def _change_of_product(self, given: Given, active: list[bool], tangents: Derivatives) -> Var:
        """`dA x`, or the same with the adjoint of `dA`."""
        (x,) = given.results

        def change(vectors: list[Var]) -> list[Var]:
            return or_zeros(self._product_by_inputs(given, active, vectors[0]).push(tangents), [x])

        if not self.adjoint:
            return change([x])[0]
        return or_zeros(Linearised(change, or_zeros([None], [x]), [True]).pull([x]), [x])[0]
