"""Running sums and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.op import FIRST, OUTPUTS, Batch, Derivatives, HostOp, LinearHostOp, Step
from .._graph.spec import Array, DType, as_axis, as_dtype
from .._graph.var import Var, VarLike
from .elementwise import chain
from .ufuncs import conj
from .views import Piece, constant, move_axis, reshape, write


def accumulator_dtype(op: str, own: DType, asked: DTypeLike | None) -> DType:
    """The dtype of a sum or product. NumPy accumulates bools and small integers in 64 bits."""
    if asked is not None:
        return as_dtype(op, asked)
    return own if own.kind in "fc" else np.dtype(np.uint64 if own.kind == "u" else np.int64)


def _delay(x: Var, steps: int, fill: float) -> Var:
    """`x` moved along its last axis, towards the end."""
    kept = x[..., : max(x._dims[-1] - steps, 0)]
    place = [(axis, steps if axis == x.ndim - 1 else 0, 1) for axis in range(x.ndim)]
    return write(constant(fill, x._dims, x.dtype), [Piece(kept, place)])


def _recurrence(factors: Var, terms: Var) -> Var:
    """`y[i] = factors[i] * y[i - 1] + terms[i]` along the last axis, by doubling the reach."""
    reach = 1
    while reach < terms._dims[-1]:
        terms = terms + chain(_delay(terms, reach, 0), factors)
        factors = factors * _delay(factors, reach, 1)
        reach *= 2
    return terms


class _Scan(HostOp):
    """A ufunc accumulated along the last axis."""

    ufunc: np.ufunc

    def __call__(self, x: Var) -> Var:
        return self.build([x], x._dims, x.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        self.ufunc.accumulate(inputs[0], axis=-1, dtype=out.dtype, out=out)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(inputs[0])]


class _RunningSum(_Scan, LinearHostOp):
    ufunc = np.add

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        # A running sum in single precision drifts. The walker casts the result back.
        g = as_var(cotangents[0], self.name, np.result_type(cotangents[0].dtype, float))
        return [self(g[..., ::-1])[..., ::-1]]


class _RunningProduct(_Scan):
    """`cumprod`. Its derivatives are recurrences without division, so zeros are no special case."""

    ufunc = np.multiply

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        factors = _delay(conj(step.inputs[0])[..., ::-1], 1, 1)
        later = _recurrence(factors, cotangents[0][..., ::-1])[..., ::-1]
        return [chain(later, conj(_delay(step.outputs[0], 1, 1)))]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return [_recurrence(step.inputs[0], chain(tangents[0], _delay(step.outputs[0], 1, 1)))]


_CUMSUM = _RunningSum("cumsum")
_CUMPROD = _RunningProduct("cumprod", [FIRST | OUTPUTS])


def products_before(x: Var) -> Var:
    """For each element, the product of those before it on the last axis."""
    return _CUMPROD(_delay(x, 1, 1))


def _scan(op: _Scan, x: VarLike, axis: int | None, dtype: DTypeLike | None) -> Var:
    var = as_var(x, op.name)
    var = as_var(var, op.name, accumulator_dtype(op.name, var.dtype, dtype))
    if axis is None or not var.ndim:
        var = reshape(var, (var.size,))
    axis = as_axis(op.name, axis or 0, var.ndim)
    return move_axis(op(move_axis(var, axis, -1)), -1, axis)


@implements(np.cumsum)
def cumsum(x: VarLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Var:
    """The running sum along an axis, or of the flattened array."""
    return _scan(_CUMSUM, x, axis, dtype)


@implements(np.cumprod)
def cumprod(x: VarLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Var:
    """The running product along an axis, or of the flattened array."""
    return _scan(_CUMPROD, x, axis, dtype)


implements((np.add, "accumulate"))(lambda x, axis=0, dtype=None: cumsum(x, axis, dtype))
implements((np.multiply, "accumulate"))(lambda x, axis=0, dtype=None: cumprod(x, axis, dtype))
