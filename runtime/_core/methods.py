"""ndarray's methods and operators, in terms of the dispatch table.

`Var` and the stand-in that records callbacks both inherit them, and so offer the same surface.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from .spec import Dims, DType, as_axes, varargs

T = TypeVar("T", bound="ArrayMethods")

_JITTOR_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims"}


def with_numpy_keywords(op: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Rename Jittor's keywords to NumPy's."""
    renamed = {_JITTOR_KEYWORDS.get(name, name): value for name, value in kwargs.items()}
    if len(renamed) < len(kwargs):
        raise TypeError(f"{op}: {', '.join(kwargs)} name one argument twice; give it once")
    return renamed


def method_for(function: Any, name: str | None = None) -> Callable[..., Any]:
    """The method that calls `function` with the array as its first argument."""
    label = name or function.__name__

    def method(self: ArrayMethods, *args: Any, **kwargs: Any) -> Any:
        return self._apply(function, (self, *args), kwargs and with_numpy_keywords(label, kwargs))

    method.__name__ = method.__qualname__ = label
    method.__doc__ = f"`{function.__name__}` of this array. Jittor's keywords are accepted too."
    return method


def _defers(other: Any) -> bool:
    return getattr(other, "__array_ufunc__", True) is None


def _operators(ufunc: np.ufunc) -> tuple[Callable[[T, Any], T], ...]:
    """The plain, reflected and in-place operators for a ufunc."""

    def plain(self: T, other: Any) -> T:
        return NotImplemented if _defers(other) else self._apply(ufunc, (self, other), {})

    def reflected(self: T, other: Any) -> T:
        return NotImplemented if _defers(other) else self._apply(ufunc, (other, self), {})

    def in_place(self: T, other: Any) -> T:
        return self._in_place(ufunc, other)

    return plain, reflected, in_place


def _equality(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def compare(self: ArrayMethods, other: Any) -> Any:
        # Unrelated objects are simply unequal, which `x in [None, ...]` and mocks rely on.
        is_numeric = isinstance(other, (int, float, complex, list, tuple)) or hasattr(
            other, "dtype"
        )
        return self._apply(ufunc, (self, other), {}) if is_numeric else NotImplemented

    return compare


class Size(int):
    """`x.size` is NumPy's element count, and `x.size()` Jittor's shape."""

    shape: Dims

    def __call__(self, dim: int | None = None) -> Any:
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

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a function of the dispatch table."""
        raise NotImplementedError

    def _in_place(self, ufunc: np.ufunc, other: Any) -> Self:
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

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, key: Any) -> Self:
        item: Self = self._apply(operator.getitem, (self, key), {})
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(operator.setitem, (self, key, value), {})

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __gt__ = _operators(np.less)[:2]
    __le__, __ge__ = _operators(np.less_equal)[:2]
    __eq__ = _equality(np.equal)
    __ne__ = _equality(np.not_equal)
    __hash__ = object.__hash__
    __neg__ = method_for(np.negative)
    __pos__ = method_for(np.positive)
    __abs__ = method_for(np.absolute)
    __invert__ = method_for(np.invert)

    T = property(method_for(np.transpose))
    mT = property(method_for(np.matrix_transpose))
    real = property(method_for(np.real))
    imag = property(method_for(np.imag))

    all = method_for(np.all)
    any = method_for(np.any)
    argmax = method_for(np.argmax)
    argmin = method_for(np.argmin)
    argsort = method_for(np.argsort)
    astype = method_for(np.astype)
    clip = method_for(np.clip)
    copy = method_for(np.copy)
    cumprod = method_for(np.cumprod)
    cumsum = method_for(np.cumsum)
    diagonal = method_for(np.diagonal)
    dot = method_for(np.dot)
    max = method_for(np.max)
    mean = method_for(np.mean)
    min = method_for(np.min)
    nonzero = method_for(np.nonzero)
    prod = method_for(np.prod)
    ravel = method_for(np.ravel)
    round = method_for(np.round)
    squeeze = method_for(np.squeeze)
    std = method_for(np.std)
    sum = method_for(np.sum)
    swapaxes = method_for(np.swapaxes)
    take = method_for(np.take)
    trace = method_for(np.trace)
    var = method_for(np.var)

    def conjugate(self, *args: Any, **kwargs: Any) -> Any:
        """The complex conjugate. Of a real array it is that array, as in NumPy."""
        if self.dtype.kind == "c" or args or kwargs:
            return self._apply(np.conjugate, (self, *args), kwargs)
        return self.real

    conj = conjugate

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """The same elements in a new shape, given as a tuple or as separate sizes."""
        return self._apply(np.reshape, (self, varargs(shape)), kwargs)

    def flatten(self, order: str = "C") -> Any:
        """A copy with one axis."""
        return self.ravel(order).copy()

    def transpose(self, *axes: Any) -> Any:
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

    def repeat(self, repeats: Any, *axis: Any, **kwargs: Any) -> Any:
        """Repeat each element, as `np.repeat` does."""
        if axis == (1,) and self.ndim == 2 and isinstance(repeats, int):
            raise ValueError(
                f"repeat: x.repeat({repeats}, 1) repeats columns in NumPy but tiles rows in "
                f"Jittor; write x.repeat({repeats}, axis=1) or np.tile(x, ({repeats}, 1))"
            )
        return self._apply(np.repeat, (self, repeats, *axis), with_numpy_keywords("repeat", kwargs))

    def sort(self, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        self[...] = self._apply(np.sort, (self, *args), with_numpy_keywords("sort", kwargs))

    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        self[...] = value
