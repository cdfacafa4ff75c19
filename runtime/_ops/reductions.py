"""Reductions over axes, and `conform`, the one place where broadcasting is undone."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.engine import lib, own
from .._graph.op import FIRST, OUTPUTS, Batch, Derivatives, NativeOp, Step
from .._graph.spec import Dims, DType, Ints, as_axes, as_dtype
from .._graph.var import Var, VarLike
from .elementwise import Composed, chain, chain_both, where
from .kernels import cast, numpy_kernel
from .scans import accumulator_dtype, products_before
from .ufuncs import absolute, as_inexact, conj, exp, log, over_norm, sqrt, square
from .views import broadcast, permute, reshape

# The partial derivative of a reduction by each element: (x, the result with axes kept, the axes).
Weights = Callable[[Var, Var, Dims], Var]


class _Reduction(NativeOp):
    """A ufunc's reduction. Its params are the axes as bits, `keepdims`, and the identity."""

    def __init__(
        self, name: str, ufunc: np.ufunc, identity: int, weights: Weights | None = None
    ) -> None:
        super().__init__(name, [FIRST | OUTPUTS if weights else 0])
        self.ufunc = ufunc
        self.identity = identity
        self.weights = weights
        # An extreme has no identity. It selects, so a zero weight also wins over inf and NaN.
        self.scale = chain_both if identity == lib.HG_NO_IDENTITY else chain

    def __call__(self, x: Var, axes: Sequence[int], keepdims: bool) -> Var:
        kernel = numpy_kernel(self.ufunc, (x.dtype,) * 3)
        mask = 0
        for axis in axes:
            mask |= 1 << axis
        return own(lib.hg_reduce, self.native, kernel, x._handle, mask, keepdims, self.identity)

    def _axes(self, step: Step) -> Dims:
        mask, _, _ = step.params
        return tuple(axis for axis in range(step.inputs[0].ndim) if mask >> axis & 1)

    def _keep_axes(self, step: Step, reduced: Var) -> Var:
        (mask, keepdims, _), dims = step.params, step.inputs[0]._dims
        if keepdims or not reduced._dims:
            return reduced
        return reshape(reduced, [1 if mask >> axis & 1 else n for axis, n in enumerate(dims)])

    def _weigh(self, step: Step, derivative: Var, backward: bool) -> Var:
        if self.weights is None:
            return derivative
        result = self._keep_axes(step, step.outputs[0])
        weights = self.weights(step.inputs[0], result, self._axes(step))
        return self.scale(derivative, conj(weights) if backward else weights)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        return [self._weigh(step, self._keep_axes(step, cotangents[0]), backward=True)]

    def jvp(self, step: Step, tangents: Sequence[Any]) -> Derivatives:
        _, keepdims, _ = step.params
        terms = self._weigh(step, tangents[0], backward=False)
        return [_SUM(terms, self._axes(step), bool(keepdims))]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        _, keepdims, _ = step.params
        return [self(inputs[0], [axis + 1 for axis in self._axes(step)], bool(keepdims))]

    def is_linear(self, step: Step) -> bool:
        return self.weights is None


def _share_of_ties(x: Var, result: Var, axes: Dims) -> Var:
    chosen = cast(x == result, np.result_type(np.finfo(x.dtype).dtype, np.float32))
    return chosen / _SUM(chosen, axes, keepdims=True)


def _product_of_others(x: Var, result: Var, axes: Dims) -> Var:
    """Each element's product of the others along `axes`. It never divides, so zeros are safe."""
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved = permute(x, order)
    kept = moved._dims[: x.ndim - len(axes)]
    rows = reshape(moved, (*kept, math.prod(moved._dims[len(kept) :])))
    others = products_before(rows) * products_before(rows[..., ::-1])[..., ::-1]
    return permute(reshape(others, moved._dims), [order.index(axis) for axis in range(x.ndim)])


_SUM = _Reduction("sum", np.add, 0)
_PROD = _Reduction("prod", np.multiply, 1, _product_of_others)
_MAX = _Reduction("max", np.maximum, lib.HG_NO_IDENTITY, _share_of_ties)
_MIN = _Reduction("min", np.minimum, lib.HG_NO_IDENTITY, _share_of_ties)
_ANY = _Reduction("any", np.logical_or, 0)
_ALL = _Reduction("all", np.logical_and, 1)


def conform(derivative: Var, like: Var) -> Var:
    """Give a derivative the shape and dtype of the Var that it belongs to."""
    have, want = derivative._dims, like._dims
    if have != want:
        padded = (1,) * (len(have) - len(want)) + want
        lead = len(padded) - len(have)
        axes = [a for a, size in enumerate(have) if size != 1 and padded[lead + a] == 1]
        if axes:
            derivative = sum(derivative, axes, keepdims=True)
        if len(have) > len(want):
            derivative = reshape(derivative, derivative._dims[len(have) - len(want) :])
    if derivative.dtype != like.dtype:
        derivative = cast(derivative, like.dtype)
    return broadcast(derivative, want)


def _operand_and_axes(op: str, x: VarLike, axis: Ints | None) -> tuple[Var, Dims]:
    var = as_var(x, op)
    if axis is None:
        return var, tuple(range(len(var._dims)))
    if not var._dims and isinstance(axis, int) and axis in (0, -1):  # NumPy allows these
        return var, ()
    return var, as_axes(op, axis, var.ndim)


def _accumulate(
    op: _Reduction, x: VarLike, axis: Ints | None, dtype: DTypeLike | None, keepdims: bool
) -> Var:
    var, axes = _operand_and_axes(op.name, x, axis)
    if dtype is None and var._handle.spec.is_inexact and var.dtype.itemsize > 2:
        return op(var, axes, bool(keepdims))  # as usual, no cast is needed
    result_dtype = accumulator_dtype(op.name, var.dtype, dtype)
    var = as_var(as_var(var, op.name, result_dtype), op.name, _working_dtype(result_dtype))
    return as_var(op(var, axes, bool(keepdims)), op.name, result_dtype)


def _working_dtype(dtype: DType) -> DType:
    """The dtype to accumulate in: float32 for float16, which cannot count past 2048."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


@implements(np.sum)
def sum(
    x: VarLike, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Var:
    """The sum over some axes, added pairwise along all of them."""
    return _accumulate(_SUM, x, axis, dtype, keepdims)


@implements(np.prod)
def prod(
    x: VarLike, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Var:
    """The product over some axes."""
    return _accumulate(_PROD, x, axis, dtype, keepdims)


@implements(np.max, np.amax)
def max(x: VarLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The largest element over some axes. Ties share the gradient equally."""
    return _MAX(*_operand_and_axes("max", x, axis), bool(keepdims))


@implements(np.min, np.amin)
def min(x: VarLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The smallest element over some axes. Ties share the gradient equally."""
    return _MIN(*_operand_and_axes("min", x, axis), bool(keepdims))


@implements(np.any)
def any(x: VarLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """Whether any element is nonzero."""
    return _accumulate(_ANY, x, axis, bool, keepdims)


@implements(np.all)
def all(x: VarLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """Whether all elements are nonzero."""
    return _accumulate(_ALL, x, axis, bool, keepdims)


@implements(np.count_nonzero)
def count_nonzero(x: VarLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """How many elements are nonzero."""
    return sum(as_var(x, "count_nonzero") != 0, axis, keepdims=keepdims)


def _for_moments(
    op: str, x: VarLike, axis: Ints | None, dtype: DTypeLike | None
) -> tuple[Var, Dims, int, DType]:
    """The operand in a dtype fit for averaging, the axes, their size, and the result's dtype."""
    var, axes = _operand_and_axes(op, x, axis)
    default = var.dtype if var.dtype.kind in "fc" else np.dtype(float)
    result_dtype = default if dtype is None else as_dtype(op, dtype)
    working = _working_dtype(result_dtype if result_dtype.kind in "fc" else default)
    return as_var(var, op, working), axes, math.prod(var._dims[a] for a in axes), result_dtype


@implements(np.mean)
def mean(
    x: VarLike, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Var:
    """The mean over some axes."""
    var, axes, count, result_dtype = _for_moments("mean", x, axis, dtype)
    return as_var(_SUM(var, axes, bool(keepdims)) / count, "mean", result_dtype)


@implements(np.average)
def average(
    x: VarLike, axis: Ints | None = None, weights: VarLike | None = None, *, keepdims: bool = False
) -> Var:
    """The weighted mean. `weights` has the shape of `x`, or of the axes averaged over."""
    var, axes = _operand_and_axes("average", x, axis)
    if weights is None:
        return mean(var, axes, keepdims=keepdims)
    weights = as_var(weights, "average")
    if weights._dims != var._dims:
        if weights._dims != tuple(var._dims[a] for a in axes):
            raise ValueError(
                f"average: weights of shape {weights.shape} do not fit shape {var.shape} along "
                f"axis {axis}; give one weight per element, or per position along those axes"
            )
        weights = permute(weights, [axes.index(a) for a in sorted(axes)])
        weights = reshape(weights, [n if a in axes else 1 for a, n in enumerate(var._dims)])
    dtype = np.result_type(var.dtype, weights.dtype, var.dtype if var.dtype.kind in "fc" else float)
    weights = as_var(weights, "average", dtype)
    total = sum(broadcast(weights, var._dims), axes, keepdims=keepdims)
    return sum(var * weights, axes, keepdims=keepdims) / total


def squared_magnitude(x: Var) -> Var:
    return square(x.real) + square(x.imag) if x.dtype.kind == "c" else square(x)


def drop_axes(kept: Var, axes: Dims, keepdims: bool) -> Var:
    """The result of a reduction that kept its axes, as the caller asked for it."""
    if keepdims:
        return kept
    return reshape(kept, [n for a, n in enumerate(kept._dims) if a not in axes])


def _scaled_norm(x: Var, axes: Dims) -> Var:
    magnitude = absolute(x)
    if not x.size:
        return _SUM(magnitude, axes, keepdims=True)
    largest = _MAX(magnitude, axes, keepdims=True)
    scale = where((largest > 0) & (largest < math.inf), largest, 1)
    return scale * sqrt(sum(square(magnitude / scale), axes, keepdims=True))


# The 2-norm over some axes, which it keeps. It is safe from overflow, and has gradient 0 at 0.
euclidean_norm = Composed("norm", _scaled_norm, lambda x, out: over_norm(conj(x), out))


def _spread(
    op: str,
    x: VarLike,
    axis: Ints | None,
    dtype: DTypeLike | None,
    ddof: float,
    correction: float | None,
    keepdims: bool,
) -> Var:
    if correction is not None and ddof:
        raise ValueError(f"{op}: ddof and correction mean the same; give one of them")
    values, axes, count, result_dtype = _for_moments(op, x, axis, dtype)
    freedom = builtins.max(count - float(ddof if correction is None else correction), 0)
    deviations = values - _SUM(values, axes, keepdims=True) / count
    if op == "var":
        spread = _SUM(squared_magnitude(deviations), axes, keepdims=True) / freedom
    else:
        spread = euclidean_norm(deviations, axes) / math.sqrt(freedom)
    keeps_own_dtype = dtype is None and result_dtype.kind == "c"
    return as_var(drop_axes(spread, axes, keepdims), op, None if keeps_own_dtype else result_dtype)


@implements(np.var)
def var(
    x: VarLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Var:
    """The variance over some axes."""
    return _spread("var", x, axis, dtype, ddof, correction, keepdims)


@implements(np.std)
def std(
    x: VarLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Var:
    """The standard deviation over some axes. Its gradient is 0 where it is 0."""
    return _spread("std", x, axis, dtype, ddof, correction, keepdims)


def _shifted(op: str, x: VarLike, axis: Ints | None) -> tuple[Var, Var, Dims]:
    """`x` less its maximum, that maximum, and the axes. The shift cancels, so it is a constant."""
    values, axes = _operand_and_axes(op, as_inexact(op, x), axis)
    largest = (_MAX if values.size else _SUM)(values.real.detach(), axes, keepdims=True)
    shift = where(absolute(largest) < math.inf, largest, 0)
    return values - shift, shift, axes


def logsumexp(x: VarLike, axis: Ints | None = None, keepdims: bool = False) -> Var:
    """`log(sum(exp(x)))` without overflow."""
    shifted, shift, axes = _shifted("logsumexp", x, axis)
    return drop_axes(log(sum(exp(shifted), axes, keepdims=True)) + shift, axes, keepdims)


def softmax(x: VarLike, axis: Ints | None = None) -> Var:
    """`exp(x) / sum(exp(x))` without overflow, over all axes unless some are named."""
    shifted, _, axes = _shifted("softmax", x, axis)
    weights = exp(shifted)
    return weights / sum(weights, axes, keepdims=True)


def _as_ufunc_method(reduction: Callable[..., Var]) -> Callable[..., Var]:
    def reduce(
        x: VarLike, axis: Ints | None = 0, dtype: DTypeLike | None = None, **options: Any
    ) -> Var:
        if dtype is not None:  # not every reduction takes a dtype
            options["dtype"] = dtype
        return reduction(x, axis, **options)

    return reduce


_REDUCES_WITH: dict[np.ufunc, Callable[..., Var]] = {
    np.add: sum,
    np.multiply: prod,
    np.maximum: max,
    np.minimum: min,
    np.logical_or: any,
    np.logical_and: all,
    np.logaddexp: logsumexp,
}
for _ufunc, _reduction in _REDUCES_WITH.items():
    implements((_ufunc, "reduce"))(_as_ufunc_method(_reduction))
