"""The methods that Jittor's Var has and an ndarray has not."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .dispatch import CALLS, hook
from .methods import A, ArrayMethods, JittorKeywords, calls
from .spec import Ints


class FunctionMethods(ArrayMethods):
    """Methods that are the `jt` functions of the same names, with the same parameter names.
    _ops/jittor.py registers their bodies."""

    __slots__ = ()

    @hook
    def bmm(a, b: ArrayLike) -> Self:
        """The matrix products of two stacks."""

    @hook
    def cast(
        x, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", *, copy: bool = True
    ) -> Self:
        """Convert to another dtype, as `astype` does."""

    @hook
    def clamp(x, min_v: ArrayLike | None = None, max_v: ArrayLike | None = None) -> Self:
        """Limit the values to a range, as `clip` does."""

    @hook
    def diag(x, k: int = 0, *, diagonal: int = 0) -> Self:
        """A diagonal of a matrix, or the matrix with this vector on a diagonal."""

    @hook
    def expand(x, *shape: Ints) -> Self:
        """Broadcast to a shape, in which -1 keeps a size."""

    @hook
    def flip(x, dim: Ints | None = 0, **as_in_numpy: Ints | None) -> Self:
        """Reverse the order along some axes, by default the first. With axis=, as in NumPy."""

    @hook
    def gather(x, dim: int, index: ArrayLike) -> Self:
        """`out[i, j] = x[index[i, j], j]` for `dim=0`, and likewise along any other axis."""

    @hook
    def logsumexp(
        x, axis: Ints | None = None, keepdims: bool = False, **jittor: Unpack[JittorKeywords]
    ) -> Self:
        """`log(sum(exp(x)))` without overflow."""

    @hook
    def numel(x) -> int:
        """The number of elements."""

    @hook
    def permute(x, *dims: Ints) -> Self:
        """Put the axes in the given order; by default, reverse them."""

    @hook
    def relu(x) -> Self:
        """`maximum(x, 0)`."""

    @hook
    def roll(x, shifts: Ints, dims: Ints | None = None, **as_in_numpy: Ints | None) -> Self:
        """Shift elements along axes, wrapping around. With axis= or shift=, as in NumPy."""

    @hook
    def scatter_add(x, dim: int, index: ArrayLike, src: ArrayLike) -> Self:
        """A copy with `src` added where `gather(dim, index)` reads. Repeats accumulate."""

    @hook
    def sigmoid(x) -> Self:
        """`1 / (1 + exp(-x))` without overflow."""

    @hook
    def softmax(x, axis: Ints | None = None, **jittor: Unpack[JittorKeywords]) -> Self:
        """`exp(x) / sum(exp(x))` without overflow, over all axes unless some are named."""

    @hook
    def split(x, split_size: Ints, dim: int = 0, **as_in_numpy: Ints) -> tuple[Self, ...]:
        """Cut into parts of one length, or of the listed lengths. With axis=, as in NumPy."""

    @hook
    def sqr(x) -> Self:
        """The square of each element."""

    @hook
    def tril(x, k: int = 0, *, diagonal: int = 0) -> Self:
        """A copy with zeros above a diagonal."""

    @hook
    def triu(x, k: int = 0, *, diagonal: int = 0) -> Self:
        """A copy with zeros below a diagonal."""

    @hook
    def unsqueeze(x, dim: int) -> Self:
        """Insert an axis of size 1."""

    @hook
    def view(x, *shape: Any, dtype: Any = None, type: Any = None) -> Self:
        """`reshape`; or with a dtype, floats as the parts of complex numbers and back."""


def _unary(self: A, *, dtype: DTypeLike | None = None, out: A | None = None) -> A: ...
def _binary(
    self: A, y: ArrayLike, /, *, dtype: DTypeLike | None = None, out: A | None = None
) -> A: ...


class UfuncMethods(ArrayMethods):
    """NumPy's ufuncs, under all the names that it has for them."""

    __slots__ = ()

    absolute = abs = calls(np.absolute)(_unary)
    arccos = acos = calls(np.arccos)(_unary)
    arccosh = acosh = calls(np.arccosh)(_unary)
    arcsin = asin = calls(np.arcsin)(_unary)
    arcsinh = asinh = calls(np.arcsinh)(_unary)
    arctan = atan = calls(np.arctan)(_unary)
    arctanh = atanh = calls(np.arctanh)(_unary)
    bitwise_count = calls(np.bitwise_count)(_unary)
    cbrt = calls(np.cbrt)(_unary)
    ceil = calls(np.ceil)(_unary)
    cos = calls(np.cos)(_unary)
    cosh = calls(np.cosh)(_unary)
    deg2rad = calls(np.deg2rad)(_unary)
    degrees = calls(np.degrees)(_unary)
    exp = calls(np.exp)(_unary)
    exp2 = calls(np.exp2)(_unary)
    expm1 = calls(np.expm1)(_unary)
    fabs = calls(np.fabs)(_unary)
    floor = calls(np.floor)(_unary)
    invert = bitwise_invert = bitwise_not = calls(np.invert)(_unary)
    isfinite = calls(np.isfinite)(_unary)
    isinf = calls(np.isinf)(_unary)
    isnan = calls(np.isnan)(_unary)
    log = calls(np.log)(_unary)
    log1p = calls(np.log1p)(_unary)
    log2 = calls(np.log2)(_unary)
    log10 = calls(np.log10)(_unary)
    logical_not = calls(np.logical_not)(_unary)
    negative = calls(np.negative)(_unary)
    positive = calls(np.positive)(_unary)
    rad2deg = calls(np.rad2deg)(_unary)
    radians = calls(np.radians)(_unary)
    reciprocal = calls(np.reciprocal)(_unary)
    rint = calls(np.rint)(_unary)
    sign = calls(np.sign)(_unary)
    signbit = calls(np.signbit)(_unary)
    sin = calls(np.sin)(_unary)
    sinh = calls(np.sinh)(_unary)
    spacing = calls(np.spacing)(_unary)
    sqrt = calls(np.sqrt)(_unary)
    square = calls(np.square)(_unary)
    tan = calls(np.tan)(_unary)
    tanh = calls(np.tanh)(_unary)
    trunc = calls(np.trunc)(_unary)

    add = calls(np.add)(_binary)
    arctan2 = atan2 = calls(np.arctan2)(_binary)
    bitwise_and = calls(np.bitwise_and)(_binary)
    bitwise_or = calls(np.bitwise_or)(_binary)
    bitwise_xor = calls(np.bitwise_xor)(_binary)
    copysign = calls(np.copysign)(_binary)
    divide = true_divide = calls(np.divide)(_binary)
    equal = calls(np.equal)(_binary)
    float_power = calls(np.float_power)(_binary)
    floor_divide = calls(np.floor_divide)(_binary)
    fmax = calls(np.fmax)(_binary)
    fmin = calls(np.fmin)(_binary)
    fmod = calls(np.fmod)(_binary)
    gcd = calls(np.gcd)(_binary)
    greater = calls(np.greater)(_binary)
    greater_equal = calls(np.greater_equal)(_binary)
    heaviside = calls(np.heaviside)(_binary)
    hypot = calls(np.hypot)(_binary)
    lcm = calls(np.lcm)(_binary)
    ldexp = calls(np.ldexp)(_binary)
    left_shift = bitwise_left_shift = calls(np.left_shift)(_binary)
    less = calls(np.less)(_binary)
    less_equal = calls(np.less_equal)(_binary)
    logaddexp = calls(np.logaddexp)(_binary)
    logaddexp2 = calls(np.logaddexp2)(_binary)
    logical_and = calls(np.logical_and)(_binary)
    logical_or = calls(np.logical_or)(_binary)
    logical_xor = calls(np.logical_xor)(_binary)
    maximum = calls(np.maximum)(_binary)
    minimum = calls(np.minimum)(_binary)
    multiply = calls(np.multiply)(_binary)
    nextafter = calls(np.nextafter)(_binary)
    not_equal = calls(np.not_equal)(_binary)
    power = pow = calls(np.power)(_binary)
    remainder = mod = calls(np.remainder)(_binary)
    right_shift = bitwise_right_shift = calls(np.right_shift)(_binary)
    subtract = calls(np.subtract)(_binary)

    @calls(np.divmod)
    def divmod(self, y: ArrayLike, /) -> tuple[Self, Self]: ...
    @calls(np.modf)
    def modf(self) -> tuple[Self, Self]: ...
    @calls(np.matmul)
    def matmul(self, b: ArrayLike, /, *, out: Self | None = None) -> Self: ...
    @calls(np.vecdot)
    def vecdot(self, b: ArrayLike, /, *, axis: int = -1, out: Self | None = None) -> Self: ...


def _cast_to(dtype: str) -> Callable[[A], A]:
    def cast(x: ArrayMethods) -> Any:
        return CALLS[np.astype].on_vars(x, dtype)

    cast.__doc__ = f"A cast to {dtype}."
    return cast


class CastMethods(ArrayMethods):
    """The casts, such as `x.float32()`. They have a class of their own, because the methods `bool`,
    `int` and `float` would hide the builtins from the annotations of other methods."""

    __slots__ = ()

    bool = _cast_to("bool")
    int8 = _cast_to("int8")
    int16 = _cast_to("int16")
    int32 = _cast_to("int32")
    int64 = _cast_to("int64")
    uint8 = _cast_to("uint8")
    uint16 = _cast_to("uint16")
    uint32 = _cast_to("uint32")
    uint64 = _cast_to("uint64")
    float16 = _cast_to("float16")
    float32 = _cast_to("float32")
    float64 = _cast_to("float64")
    complex64 = _cast_to("complex64")
    complex128 = _cast_to("complex128")
    half, float, double = float16, float32, float64
    int, long = int32, int64
