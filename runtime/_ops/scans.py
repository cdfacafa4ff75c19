"""Running sums, products and other accumulations, and the recurrence that is their derivative.

The ops count their axis from the end, so that a batch axis in front changes nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var
from .._graph.dispatch import implements, on_vars
from .._graph.engine import ffi, lib
from .._graph.op import FIRST, OUTPUTS, Batch, Derivatives, HostOp, Step, kernel_address
from .._graph.spec import Array, DType, IndexMap, as_axis, as_dtype
from .._graph.var import Var, VarLike
from .elementwise import chain_both
from .kernels import numpy_kernel
from .ufuncs import conj
from .views import Piece, constant, reshape, view, with_batch_axis, write, zeros_for

_KINDS: dict[np.ufunc, int] = {
    np.add: lib.HG_RUNNING_SUM,
    np.multiply: lib.HG_RUNNING_PRODUCT,
    np.maximum: lib.HG_RUNNING_MAXIMUM,
    np.minimum: lib.HG_RUNNING_MINIMUM,
}
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


def accumulator_dtype(op: str, own: DType, asked: DTypeLike | None) -> DType:
    """The dtype of a sum or product. NumPy accumulates bools and small integers in 64 bits."""
    if asked is not None:
        return as_dtype(op, asked)
    return own if own.kind in "fc" else np.dtype(np.uint64 if own.kind == "u" else np.int64)


def _starting_at(x: Var, axis: int, start: int) -> IndexMap:
    return [(own, start if own == x.ndim + axis else 0, 1) for own in range(x.ndim)]


def _without_last(x: Var, axis: int) -> Var:
    return _shortened(x, axis, 0)


def _without_first(x: Var, axis: int) -> Var:
    return _shortened(x, axis, 1)


def _shortened(x: Var, axis: int, start: int) -> Var:
    dims = list(x._dims)
    dims[axis] -= 1
    return view(x, dims, _starting_at(x, axis, start))


def _stored(base: Var, axis: int, start: int, part: Var, add: bool = False) -> Var:
    """`base` with `part` stored or added along an axis, from `start` on."""
    piece = Piece(as_var(part, "accumulate", base.dtype), _starting_at(base, axis, start))
    return write(base, [piece], add)


class _Recurrence(HostOp):
    """`y[i] = chain(y[i - 1], links[i - 1]) + terms[i]`, so there is one link fewer than terms.
    Reversed, it is `y[i] = chain(y[i + 1], links[i]) + terms[i]`, which is the transpose. With
    `selects`, a link of zero means "not chosen", and wins over a value that is not finite."""

    def __init__(self, axis: int, is_reversed: bool, selects: bool) -> None:
        super().__init__("recurrence", [FIRST | OUTPUTS, FIRST])
        self.axis, self.is_reversed, self.selects = axis, is_reversed, selects

    def __call__(self, links: Var, terms: Var) -> Var:
        dtype = np.result_type(links.dtype, terms.dtype, np.float32)
        return self.build([as_var(x, self.name, dtype) for x in (links, terms)], terms._dims, dtype)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int]:
        axis = inputs[1].ndim + self.axis
        return kernel_address("hg_recur"), axis, self.is_reversed, self.selects

    def compute(self, out: Array, *inputs: Array) -> None:
        way = -1 if self.is_reversed else 1
        y, links, terms = (np.moveaxis(x, self.axis, 0)[::way] for x in (out, *inputs))
        y[...] = terms
        for i, link in enumerate(links):
            y[i + 1] += np.where((y[i] == 0) | ((link == 0) & self.selects), 0, y[i] * link)

    def _at_links(self, x: Var) -> tuple[Var, Var]:
        """The elements that the links lead from, and those that they lead to."""
        earlier, later = _without_last(x, self.axis), _without_first(x, self.axis)
        return (later, earlier) if self.is_reversed else (earlier, later)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        transposed = _Recurrence(self.axis, not self.is_reversed, self.selects)
        to_terms = transposed(conj(step.inputs[0]), cotangents[0])
        if not step.active[0]:
            return [None, to_terms]
        sources, targets = self._at_links(step.outputs[0])[0], self._at_links(to_terms)[1]
        return [chain_both(targets, conj(sources)), to_terms]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (of_links, of_terms), (y,) = tangents, step.outputs
        terms = zeros_for(y) if of_terms is None else of_terms
        if of_links is not None:
            moved = chain_both(of_links, self._at_links(y)[0])
            terms = _stored(terms, self.axis, int(not self.is_reversed), moved, add=True)
        return [self(step.inputs[0], terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(*with_batch_axis(inputs, step, batch))]

    def is_linear(self, step: Step) -> bool:
        return not step.active[0]


class _Scan(HostOp):
    """A ufunc accumulated along an axis: `y[i] = ufunc(y[i - 1], x[i])`. Its derivatives are
    recurrences on the ufunc's partials. They never divide, so zeros in `cumprod` are safe."""

    is_reversed = False

    def __init__(self, name: str, ufunc: np.ufunc, axis: int, reads: int = FIRST | OUTPUTS) -> None:
        super().__init__(name, [reads])
        self.ufunc, self.axis = ufunc, axis

    def __call__(self, x: Var) -> Var:
        return self.build([x], x._dims, x.dtype)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int] | None:
        kernel = numpy_kernel(self.ufunc, (inputs[0].dtype,) * 3)
        if kernel is None:
            return None
        kind, axis = _KINDS.get(self.ufunc, lib.HG_RUNNING_OTHER), inputs[0].ndim + self.axis
        loop = int(ffi.cast("uintptr_t", kernel))
        return kernel_address("hg_accumulate"), loop, kind, axis, self.is_reversed

    def compute(self, out: Array, *inputs: Array) -> None:
        y, x = (np.flip(each, self.axis) if self.is_reversed else each for each in (out, *inputs))
        y[...] = self.ufunc.accumulate(x, axis=self.axis, dtype=out.dtype)

    def operands(self, step: Step) -> tuple[Var, Var, Var]:
        """The two operands and the result of every application of the ufunc."""
        (x,), (y,), axis = step.inputs, step.outputs, self.axis
        return _without_last(y, axis), _without_first(x, axis), _without_first(y, axis)

    def _links(self, step: Step) -> Var:
        """The partials by the running value."""
        operands = self.operands(step)
        if self.ufunc is np.multiply:
            return operands[1]
        ones = constant(1, operands[0]._dims, operands[0].dtype)
        return self._scale(0, ones, operands, backward=False)

    def _through_inputs(self, derivative: Var, step: Step, backward: bool) -> Var:
        """Applies the partials by the new elements. The first element is taken as it is."""
        later = self._scale(1, _without_first(derivative, self.axis), self.operands(step), backward)
        return _stored(derivative, self.axis, 1, later)

    def _scale(self, by: int, derivative: Var, operands: tuple[Var, ...], backward: bool) -> Var:
        elementwise: Any = on_vars(self.ufunc)
        result: Var = elementwise.scalers[by](derivative, operands, backward)
        return result

    def _recurrence(self, backward: bool) -> _Recurrence:
        return _Recurrence(self.axis, backward, selects=self.ufunc in _EXTREMES)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        if step.inputs[0]._dims[self.axis] < 2:
            return cotangents
        totals = self._recurrence(True)(conj(self._links(step)), cotangents[0])
        return [self._through_inputs(totals, step, backward=True)]

    def jvp(self, step: Step, tangents: Sequence[Any]) -> Derivatives:
        if step.inputs[0]._dims[self.axis] < 2:
            return tangents
        terms = self._through_inputs(tangents[0], step, backward=False)
        return [self._recurrence(False)(self._links(step), terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(inputs[0])]


class _RunningSum(_Scan):
    """`cumsum`, whose transpose is the same sum from the other end."""

    def __init__(self, axis: int, is_reversed: bool = False) -> None:
        super().__init__("cumsum", np.add, axis, reads=0)
        self.is_reversed = is_reversed

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        # A running sum in single precision drifts. The walker casts the result back.
        g = as_var(cotangents[0], self.name, np.result_type(cotangents[0].dtype, float))
        return [_RunningSum(self.axis, not self.is_reversed)(g)]

    def jvp(self, step: Step, tangents: Sequence[Any]) -> Derivatives:
        return [self(tangents[0])]

    def is_linear(self, step: Step) -> bool:
        return True


def running(ufunc: np.ufunc, x: Var, axis: int) -> Var:
    """`ufunc.accumulate` in the dtype of `x`, for a ufunc of NumPy's that has both partials."""
    if ufunc is np.add:
        return _RunningSum(axis - x.ndim)(x)
    name = "cumprod" if ufunc is np.multiply else f"{ufunc.__name__}.accumulate"
    return _Scan(name, ufunc, axis - x.ndim)(x)


def products_before(x: Var) -> Var:
    """For each element, the product of those before it on the last axis."""
    if not x.size:
        return x
    delayed = _stored(constant(1, x._dims, x.dtype), -1, 1, _without_last(x, -1))
    return running(np.multiply, delayed, x.ndim - 1)


def _scan(op: str, ufunc: np.ufunc, x: VarLike, axis: int | None, dtype: DTypeLike | None) -> Var:
    var = as_var(x, op)
    var = as_var(var, op, accumulator_dtype(op, var.dtype, dtype))
    if axis is None or not var.ndim:
        var = reshape(var, (var.size,))
    return running(ufunc, var, as_axis(op, axis or 0, var.ndim))


@implements(np.cumsum)
def cumsum(x: VarLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Var:
    """The running sum along an axis, or of the flattened array."""
    return _scan("cumsum", np.add, x, axis, dtype)


@implements(np.cumprod)
def cumprod(x: VarLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Var:
    """The running product along an axis, or of the flattened array."""
    return _scan("cumprod", np.multiply, x, axis, dtype)


implements((np.add, "accumulate"))(lambda x, axis=0, dtype=None: cumsum(x, axis, dtype))
implements((np.multiply, "accumulate"))(lambda x, axis=0, dtype=None: cumprod(x, axis, dtype))
