"""ndarray's methods and operators, in terms of the dispatch table.

`Var` and the stand-in that records callbacks both inherit them, and so offer the same surface.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .dispatch import F
from .spec import Dims, DType, Ints, as_axes, varargs

A = TypeVar("A", bound="ArrayMethods")

_JITTOR_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims"}


class JittorKeywords(TypedDict, total=False):
    dim: Ints | None
    dims: Ints | None
    keepdim: bool


def with_numpy_keywords(op: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Rename Jittor's keywords to NumPy's."""
    renamed = {_JITTOR_KEYWORDS.get(name, name): value for name, value in kwargs.items()}
    if len(renamed) < len(kwargs):
        raise TypeError(f"{op}: {', '.join(kwargs)} name one argument twice; give it once")
    return renamed


def calls(function: Callable[..., Any], name: str | None = None) -> Callable[[F], F]:
    """Give a declared method its body, which calls `function` with the array as first argument.

    The arguments go on as they were given, so `function` alone checks them and has defaults.
    """
    label = name or function.__name__

    def with_body(declaration: F) -> F:
        def method(self: ArrayMethods, *args: Any, **kwargs: Any) -> Any:
            kwargs = kwargs and with_numpy_keywords(label, kwargs)
            return self._apply(function, (self, *args), kwargs)

        method.__name__ = method.__qualname__ = label
        method.__doc__ = f"`{function.__name__}` of this array. Jittor's keywords are accepted too."
        vars(method)["__wrapped__"] = declaration  # where `inspect` finds the parameters
        return cast(F, method)

    return with_body


def _defers(other: object) -> bool:
    return getattr(other, "__array_ufunc__", True) is None


def _plain(ufunc: np.ufunc) -> Callable[[A, ArrayLike], A]:
    def plain(self: ArrayMethods, other: ArrayLike) -> Any:
        return NotImplemented if _defers(other) else self._apply(ufunc, (self, other), {})

    return plain


def _reflected(ufunc: np.ufunc) -> Callable[[A, ArrayLike], A]:
    def reflected(self: ArrayMethods, other: ArrayLike) -> Any:
        return NotImplemented if _defers(other) else self._apply(ufunc, (other, self), {})

    return reflected


def _augmented(ufunc: np.ufunc) -> Callable[[A, ArrayLike], A]:
    def augmented(self: A, other: ArrayLike) -> A:
        return self._in_place(ufunc, other)

    return augmented


def _equality(ufunc: np.ufunc) -> Callable[[A, object], A]:
    def compare(self: ArrayMethods, other: object) -> Any:
        # Unrelated objects are simply unequal, which `x in [None, ...]` and mocks rely on.
        is_numeric = isinstance(other, (int, float, complex, list, tuple)) or hasattr(
            other, "dtype"
        )
        return self._apply(ufunc, (self, other), {}) if is_numeric else NotImplemented

    return compare


# The declarations that several methods share.
def _reduction(
    self: A,
    axis: Ints | None = None,
    out: A | None = None,
    keepdims: bool = False,
    **jittor: Unpack[JittorKeywords],
) -> A: ...
def _reduction_with_dtype(
    self: A,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    keepdims: bool = False,
    **jittor: Unpack[JittorKeywords],
) -> A: ...
def _spread(
    self: A,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
    **jittor: Unpack[JittorKeywords],
) -> A: ...
def _search(
    self: A,
    axis: int | None = None,
    out: A | None = None,
    *,
    keepdims: bool = False,
    **jittor: Unpack[JittorKeywords],
) -> A: ...
def _scan(
    self: A,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    **jittor: Unpack[JittorKeywords],
) -> A: ...


class Size(int):
    """`x.size` is NumPy's element count, and `x.size()` Jittor's shape."""

    shape: Dims

    @overload
    def __call__(self, dim: None = None) -> Dims: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Dims | int:
        return self.shape if dim is None else self.shape[dim]


class HoldsVar:
    """A Var, or something that stands for one."""

    __slots__ = ()

    def _as_var(self) -> Any:
        return self


class ArrayMethods(HoldsVar):
    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def shape(self) -> Dims: ...
        @property
        def dtype(self) -> DType: ...

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        """Call a function of the dispatch table. The type is that of all but a few results."""
        raise NotImplementedError

    def _in_place(self, ufunc: np.ufunc, other: ArrayLike) -> Self:
        self._apply(ufunc, (self, other), {"out": (self,)})
        return self

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements. Called, it gives the shape, as in Jittor."""
        size = Size(math.prod(self.shape))
        size.shape = self.shape
        return size

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: a 0-d Var has no length; use .size or .item()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(cast(ArrayLike, self == value)))

    def __getitem__(self, key: Any) -> Self:
        return self._apply(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        self._apply(operator.setitem, (self, key, value), {})

    __add__ = _plain(np.add)
    __radd__ = _reflected(np.add)
    __iadd__ = _augmented(np.add)
    __sub__ = _plain(np.subtract)
    __rsub__ = _reflected(np.subtract)
    __isub__ = _augmented(np.subtract)
    __mul__ = _plain(np.multiply)
    __rmul__ = _reflected(np.multiply)
    __imul__ = _augmented(np.multiply)
    __truediv__ = _plain(np.divide)
    __rtruediv__ = _reflected(np.divide)
    __itruediv__ = _augmented(np.divide)
    __floordiv__ = _plain(np.floor_divide)
    __rfloordiv__ = _reflected(np.floor_divide)
    __ifloordiv__ = _augmented(np.floor_divide)
    __mod__ = _plain(np.remainder)
    __rmod__ = _reflected(np.remainder)
    __imod__ = _augmented(np.remainder)
    __pow__ = _plain(np.power)
    __rpow__ = _reflected(np.power)
    __ipow__ = _augmented(np.power)
    __matmul__ = _plain(np.matmul)
    __rmatmul__ = _reflected(np.matmul)
    __imatmul__ = _augmented(np.matmul)
    __xor__ = _plain(np.bitwise_xor)
    __rxor__ = _reflected(np.bitwise_xor)
    __ixor__ = _augmented(np.bitwise_xor)
    __lshift__ = _plain(np.left_shift)
    __rlshift__ = _reflected(np.left_shift)
    __ilshift__ = _augmented(np.left_shift)
    __rshift__ = _plain(np.right_shift)
    __rrshift__ = _reflected(np.right_shift)
    __irshift__ = _augmented(np.right_shift)
    __and__ = _plain(np.bitwise_and)
    __rand__ = _reflected(np.bitwise_and)
    __iand__ = _augmented(np.bitwise_and)
    __or__ = _plain(np.bitwise_or)
    __ror__ = _reflected(np.bitwise_or)
    __ior__ = _augmented(np.bitwise_or)
    __lt__, __gt__ = _plain(np.less), _reflected(np.less)
    __le__, __ge__ = _plain(np.less_equal), _reflected(np.less_equal)
    __eq__ = _equality(np.equal)  # type: ignore[assignment]
    __ne__ = _equality(np.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __divmod__(self, other: ArrayLike) -> tuple[Self, Self]: ...
        def __rdivmod__(self, other: ArrayLike) -> tuple[Self, Self]: ...
    else:
        __divmod__, __rdivmod__ = _plain(np.divmod), _reflected(np.divmod)

    @calls(np.negative)
    def __neg__(self) -> Self: ...
    @calls(np.positive)
    def __pos__(self) -> Self: ...
    @calls(np.absolute)
    def __abs__(self) -> Self: ...
    @calls(np.invert)
    def __invert__(self) -> Self: ...

    @property
    @calls(np.transpose)
    def T(self) -> Self: ...
    @property
    @calls(np.matrix_transpose)
    def mT(self) -> Self: ...
    @property
    @calls(np.real)
    def real(self) -> Self: ...
    @property
    @calls(np.imag)
    def imag(self) -> Self: ...

    all = calls(np.all)(_reduction)
    any = calls(np.any)(_reduction)
    max = calls(np.max)(_reduction)
    min = calls(np.min)(_reduction)
    mean = calls(np.mean)(_reduction_with_dtype)
    prod = calls(np.prod)(_reduction_with_dtype)
    sum = calls(np.sum)(_reduction_with_dtype)
    std = calls(np.std)(_spread)
    var = calls(np.var)(_spread)
    argmax = calls(np.argmax)(_search)
    argmin = calls(np.argmin)(_search)
    cumprod = calls(np.cumprod)(_scan)
    cumsum = calls(np.cumsum)(_scan)

    @calls(np.argsort)
    def argsort(
        self,
        axis: int | None = -1,
        kind: str | None = None,
        *,
        stable: bool | None = None,
        descending: bool | None = None,
        **jittor: Unpack[JittorKeywords],
    ) -> Self: ...
    @calls(np.astype)
    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", *, copy: bool = True
    ) -> Self: ...
    @calls(np.clip)
    def clip(
        self, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Self | None = None
    ) -> Self: ...
    @calls(np.copy)
    def copy(self, order: str = "K") -> Self: ...
    @calls(np.diagonal)
    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self: ...
    @calls(np.dot)
    def dot(self, b: ArrayLike, out: Self | None = None) -> Self: ...
    @calls(np.nonzero)
    def nonzero(self) -> tuple[Self, ...]: ...
    @calls(np.ravel)
    def ravel(self, order: str = "C") -> Self: ...
    @calls(np.round)
    def round(self, decimals: int = 0, out: Self | None = None) -> Self: ...
    @calls(np.squeeze)
    def squeeze(self, axis: Ints | None = None, **jittor: Unpack[JittorKeywords]) -> Self: ...
    @calls(np.swapaxes)
    def swapaxes(self, axis1: int, axis2: int) -> Self: ...
    @calls(np.take)
    def take(
        self,
        indices: ArrayLike,
        axis: int | None = None,
        out: Self | None = None,
        mode: str = "raise",
        **jittor: Unpack[JittorKeywords],
    ) -> Self: ...
    @calls(np.trace)
    def trace(
        self,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: Self | None = None,
    ) -> Self: ...

    def conjugate(self, *args: Any, **kwargs: Any) -> Self:
        """The complex conjugate. Of a real array it is that array, as in NumPy."""
        if self.dtype.kind == "c" or args or kwargs:
            return self._apply(np.conjugate, (self, *args), kwargs)
        return self.real

    conj = conjugate

    def reshape(self, *shape: Ints, **kwargs: Any) -> Self:
        """The same elements in a new shape, given as a tuple or as separate sizes."""
        return self._apply(np.reshape, (self, varargs(shape)), kwargs)

    def flatten(self, order: str = "C") -> Self:
        """A copy with one axis."""
        return self.ravel(order).copy()

    def transpose(self, *axes: Any) -> Self:
        """Permute the axes. Two axes of an array with more than two are swapped, as in Jittor."""
        if len(axes) == 2 and self.ndim > 2:
            return self.swapaxes(*axes)
        if len(axes) == 2 and as_axes("transpose", axes, self.ndim) == (0, 1):
            raise ValueError(
                f"transpose: x.transpose{axes} changes nothing in NumPy but swaps the axes in "
                "Jittor; write x.T or x.swapaxes(0, 1) to swap them, or np.transpose(x, (0, 1)) "
                "or x.permute(0, 1) to keep them"
            )
        return self._apply(np.transpose, (self, varargs(axes) if axes else None), {})

    def repeat(self, repeats: ArrayLike, *axis: int | None, **kwargs: Any) -> Self:
        """Repeat each element, as `np.repeat` does."""
        if axis == (1,) and self.ndim == 2 and isinstance(repeats, int):
            raise ValueError(
                f"repeat: x.repeat({repeats}, 1) repeats columns in NumPy but tiles rows in "
                f"Jittor; write x.repeat({repeats}, axis=1) or np.tile(x, ({repeats}, 1))"
            )
        return self._apply(np.repeat, (self, repeats, *axis), with_numpy_keywords("repeat", kwargs))

    def sort(self, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        ordered = self._apply(np.sort, (self, *args), with_numpy_keywords("sort", kwargs))
        self[...] = cast(ArrayLike, ordered)

    def fill(self, value: ArrayLike) -> None:
        """Set every element to `value`."""
        self[...] = value
