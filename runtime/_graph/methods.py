"""The methods and operators that a Var shares with an ndarray, in terms of the table of calls."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import reads
from .alarms import is_compared_by_followed_code
from .context import is_following
from .dispatch import CALLS, F, bytes_of, hook, watched_comparison
from .engine import glue
from .spec import Array, Dims, DType, Ints, as_axes, varargs
from .special_cases import note_test_for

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


def calls(function: Callable[..., Any]) -> Callable[[F], F]:
    """Give a declared method its body, which calls `function` with the array as first argument.

    The arguments go on as they were given, so `function` alone checks them and has defaults.
    """
    label = function.__name__

    def with_body(declaration: F) -> F:
        def method(self: ArrayMethods, *args: Any, **kwargs: Any) -> Any:
            kwargs = kwargs and with_numpy_keywords(label, kwargs)
            return self._apply(function, (self, *args), kwargs)

        method.__name__ = method.__qualname__ = label
        method.__doc__ = f"`{function.__name__}` of this array. Jittor's keywords are accepted too."
        vars(method)["__wrapped__"] = declaration  # where `inspect` finds the parameters
        return cast(F, method)

    return with_body


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[[A, ArrayLike], A]:
    def operate(self: ArrayMethods, other: ArrayLike) -> Any:
        return self._operate(ufunc, other, is_reflected)

    return operate


def _operators(ufunc: np.ufunc) -> tuple[Callable[[A, ArrayLike], A], ...]:
    """The plain, the reflected and the in-place operator of a ufunc."""

    def in_place(self: ArrayMethods, other: ArrayLike) -> Any:
        if not self._is_array:  # Python then uses the plain operator, and rebinds the name
            return NotImplemented
        return self._apply(ufunc, (self, other), {"out": (self,)})

    return _operator(ufunc), _operator(ufunc, is_reflected=True), in_place


def _comparison(ufunc: np.ufunc) -> Callable[[A, object], A]:
    def compare(self: ArrayMethods, other: object) -> Any:
        # Unrelated objects are simply unequal, which `x in [None, ...]` and mocks rely on.
        is_numeric = isinstance(other, (int, float, complex, list, tuple)) or hasattr(
            other, "dtype"
        )
        if not is_numeric and ufunc in (np.equal, np.not_equal):
            return NotImplemented
        result = self._operate(ufunc, other, False)
        if is_compared_by_followed_code():
            return watched_comparison(ufunc, self, other, result)
        if ufunc in (np.equal, np.not_equal):
            note_test_for(self._as_var(), other, sys._getframe(1))
        return result

    return compare


def _unary(ufunc: np.ufunc) -> Callable[[A], A]:
    def operate(self: Any) -> Any:
        result = self._apply(ufunc, (self,), {})
        return result._as_number() if self._is_number else result

    return operate


def _part(function: Any) -> Any:
    """The property `real` or `imag`."""

    def get(self: Any) -> Any:
        result = self._apply(function, (self,), {})
        return result._as_number() if self._is_number else result

    return property(
        get, lambda self, value: get(self).fill(value), doc=f"`np.{function.__name__}`."
    )


def _of_layout(name: str) -> Any:
    return property(lambda self: getattr(self._blank(), name), doc=f"As `ndarray.{name}`.")


def _of_numbers(name: str) -> Any:
    return property(
        lambda self: getattr(self._plain(f"ndarray.{name}"), name),
        doc=f"As `ndarray.{name}`, of a copy. It raises if a gradient would be lost.",
    )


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
    """A Var, or an object of ours that stands for another library's and has a Var's numbers."""

    __slots__ = ()

    def _as_var(self) -> Any:
        return self

    def _blank(self) -> Any:
        """A real object of the type, shape and dtype that it stands for, with any numbers."""
        raise NotImplementedError

    def _like_model(self, value: Array) -> Any:
        """These numbers as the real object that it stands for."""
        raise NotImplementedError

    def _plain(self, function: str) -> Any:
        """The real object with this one's numbers, for `function`, which passes no gradient."""
        return self._like_model(reads.numbers_for(function, self._as_var()))

    def _shown(self) -> Any:
        """The real object with this one's numbers, for a printout. It leaves no guard."""
        return self._like_model(glue.value(self._as_var()))


class ArrayMethods(HoldsVar):
    __slots__ = ()

    if TYPE_CHECKING:
        _is_array: bool

        @property
        def shape(self) -> Dims: ...
        @property
        def dtype(self) -> DType: ...
        @property
        def ndim(self) -> int: ...

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        """Call a function of NumPy's. All but a few of them return a Var, as annotated."""
        raise NotImplementedError

    def _operate(self, ufunc: np.ufunc, other: Any, is_reflected: bool) -> Any:
        raise NotImplementedError

    @property
    def size(self) -> Size:
        """The number of elements. Called, it gives the shape, as in Jittor."""
        if is_following():  # there the hooks serve `x.size()`, and NumPy needs a plain int
            return cast(Size, math.prod(self.shape))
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
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(cast(ArrayLike, self == value)))

    def __getitem__(self, key: Any) -> Self:
        item: Self = CALLS[operator.getitem].on_vars(self, key)
        return item

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        CALLS[operator.setitem].on_vars(self, key, value)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __lt__, __gt__ = _comparison(np.less), _comparison(np.greater)
    __le__, __ge__ = _comparison(np.less_equal), _comparison(np.greater_equal)
    __eq__ = _comparison(np.equal)  # type: ignore[assignment]
    __ne__ = _comparison(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    if TYPE_CHECKING:

        def __divmod__(self, other: ArrayLike) -> tuple[Self, Self]: ...
        def __rdivmod__(self, other: ArrayLike) -> tuple[Self, Self]: ...
    else:
        __divmod__, __rdivmod__ = _operators(np.divmod)[:2]

    @property
    @calls(np.transpose)
    def T(self) -> Self: ...
    @property
    @calls(np.matrix_transpose)
    def mT(self) -> Self: ...

    real: Self = _part(np.real)
    imag: Self = _part(np.imag)
    flags, strides, setflags = map(_of_layout, ("flags", "strides", "setflags"))
    byteswap, ctypes, tofile = map(_of_numbers, ("byteswap", "ctypes", "tofile"))

    def tobytes(self, order: Any = "C") -> Any:
        """As `ndarray.tobytes`. If a gradient would be lost, the result serves only as a key."""
        if is_following() and self._is_array:
            return bytes_of(self, order)
        return self._plain("ndarray.tobytes").tobytes(order)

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
    @calls(np.argpartition)
    def argpartition(self, kth: ArrayLike, axis: int | None = -1) -> Self: ...
    @calls(np.choose)
    def choose(self, choices: ArrayLike, out: Self | None = None, mode: str = "raise") -> Self: ...
    @calls(np.put)
    def put(self, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None: ...
    @calls(np.searchsorted)
    def searchsorted(self, v: ArrayLike, side: str = "left") -> Self: ...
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
        if any(target is not None for target in (*args, *kwargs.values())):
            return self._apply(np.conjugate, (self, *args), kwargs)
        return _unary(np.conjugate)(self) if self.dtype.kind == "c" else self.real

    conj = conjugate

    def reshape(self, *shape: Ints, **kwargs: Any) -> Self:
        """The same elements in a new shape, given as a tuple or as separate sizes."""
        return self._apply(np.reshape, (self, varargs(shape)), kwargs)

    def flatten(self, order: str = "C") -> Self:
        """A copy with one axis."""
        return self._apply(np.copy, (self.ravel(order),), {})

    def transpose(self, *axes: Any) -> Self:
        """Permute the axes. Two axes of an array with more than two are swapped, as in Jittor."""
        if len(axes) == 2 and self.ndim > 2:
            return self.swapaxes(*axes)
        if (
            len(axes) == 2
            and not is_following()
            and as_axes("transpose", axes, self.ndim) == (0, 1)
        ):
            raise ValueError(
                f"transpose: x.transpose{axes} changes nothing in NumPy but swaps the axes in "
                "Jittor; write x.T or x.swapaxes(0, 1) to swap them, or np.transpose(x, (0, 1)) "
                "or x.permute(0, 1) to keep them"
            )
        return self._apply(np.transpose, (self, varargs(axes) if axes else None), {})

    def repeat(self, repeats: ArrayLike, *axis: int | None, **kwargs: Any) -> Self:
        """Repeat each element, as `np.repeat` does."""
        if axis == (1,) and self.ndim == 2 and isinstance(repeats, int) and not is_following():
            raise ValueError(
                f"repeat: x.repeat({repeats}, 1) repeats columns in NumPy but tiles rows in "
                f"Jittor; write x.repeat({repeats}, axis=1) or np.tile(x, ({repeats}, 1))"
            )
        return self._apply(np.repeat, (self, repeats, *axis), with_numpy_keywords("repeat", kwargs))

    def sort(self, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        ordered = self._apply(np.sort, (self, *args), with_numpy_keywords("sort", kwargs))
        self[...] = cast(ArrayLike, ordered)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        """Partition in place."""
        self[...] = cast(ArrayLike, self._apply(np.partition, (self, *args), kwargs))

    def compress(self, condition: ArrayLike, *args: Any, **kwargs: Any) -> Self:
        """`np.compress` of this array."""
        return self._apply(np.compress, (condition, self, *args), kwargs)

    @hook
    def resize(self, *shape: Ints, refcheck: bool = True) -> None:
        """Change the size in place, and fill up with zeros. Any views keep the old memory."""

    @hook
    def _flat(self) -> Any: ...

    flat = property(
        _flat,
        lambda self, value: self.flat.__setitem__(slice(None), value),
        doc="The elements in C order, to read and to write.",
    )

    def fill(self, value: ArrayLike) -> None:
        """Set every element to `value`."""
        self[...] = value
