"""Lets a rule look at the values of a derivative, for an alarm or an error, even if recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._custom.recording import recordable
from .._graph.spec import Array
from .._graph.var import Var
from ._op import Cotangents, MatrixOp


def inspector(
    name: str, inspect: Callable[..., None], inspect_derived: Callable[..., Any]
) -> Callable[..., Any]:
    """Make a function `(derivative, context, op)` with which a rule has a derivative inspected.

    That function calls `inspect` and returns the derivative. In a recorded rule it becomes an op,
    so that the inspection happens once there are values. The tangents and cotangents that pass
    through this op go to `inspect_derived` instead, which may return a replacement.
    """

    def forward(outputs: list[Array], x: Array, context: Array, op: str, derived: bool) -> None:
        outputs[0][...] = inspected(x, context, op, derived)

    def rule(given: Cotangents, op: str, derived: bool) -> Sequence[Any]:
        return [inspected(given.douts[0], given.inputs[1], op, derived=True)]

    def build(x: Var, context: Var, op: str, derived: bool = False) -> Var:
        types = [(x._dims[-2:], x.dtype)]
        return matrix_op([x, context.detach()], types, op=op, derived=derived)[0]

    @recordable(build)
    def inspected(x: Any, context: Any, op: str, derived: bool = False) -> Any:
        replacement = (inspect_derived if derived else inspect)(x, context, op)
        return x if replacement is None else replacement

    matrix_op = MatrixOp(name, forward, rule)
    return inspected
