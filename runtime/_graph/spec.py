"""Shapes and dtypes: how they are checked, shown to users, and packed for the engine."""

from __future__ import annotations

import functools
import math
import operator
import struct
import sys
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from .context import is_following
from .engine import glue, lib

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"
Dims: TypeAlias = tuple[int, ...]
Ints: TypeAlias = SupportsIndex | Iterable[SupportsIndex]  # a shape or axes, as users give them
# For each axis of a base: (view axis or -1, start, step). See hg_view.
IndexMap: TypeAlias = Sequence[tuple[int, int, int]]

MAX_RANK: int = lib.HG_MAX_RANK
DTYPES: tuple[DType, ...] = tuple(  # in the order of hg_dtype
    np.dtype(code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}


class ShapeSlice(list[int]):
    """Part of a shape. It compares and hashes as a tuple, and takes `append`, as Jittor's does."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, (tuple, list)) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return tuple(self) != tuple(other) if isinstance(other, (tuple, list)) else NotImplemented

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, key: Any) -> Any:
        item = list.__getitem__(self, key)
        return ShapeSlice(item) if type(key) is slice else item

    def __add__(self, other: Any) -> Any:
        return ShapeSlice((*self, *other)) if isinstance(other, (tuple, list)) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return ShapeSlice((*other, *self)) if isinstance(other, (tuple, list)) else NotImplemented

    def __repr__(self) -> str:
        return repr(tuple(self))


class Shape(tuple[int, ...]):
    """A Var's shape: a tuple whose slices are `ShapeSlice`s, and that joins with lists too."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        if type(key) is not slice:
            return item
        # Followed code may be NumPy's, which needs a real tuple, unless it has a use for `append`.
        needs_tuple = is_following() and "append" not in sys._getframe(1).f_code.co_names
        return Shape(item) if needs_tuple else ShapeSlice(item)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, (tuple, list)) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return tuple(self) != tuple(other) if isinstance(other, (tuple, list)) else NotImplemented

    __hash__ = tuple.__hash__

    def __add__(self, other: Any) -> Any:
        return Shape((*self, *other)) if isinstance(other, (tuple, list)) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Shape((*other, *self)) if isinstance(other, (tuple, list)) else NotImplemented


class Spec:
    """The type of a Var. Equal types are usually, but not always, the same object."""

    __slots__ = ("code", "dims", "dtype", "is_complex", "is_inexact", "packed", "shape", "size")

    def __init__(self, packed: bytes) -> None:
        code, _, *dims = memoryview(packed).cast("q")
        self.packed = packed
        self.code: int = code
        self.dtype = DTYPES[code]
        self.dims: Dims = tuple(dims)
        self.shape = Shape(dims)
        self.size = math.prod(dims)
        self.is_complex = self.dtype.kind == "c"
        self.is_inexact = self.dtype.kind in "fc"


glue.configure("spec_type", Spec)


@functools.lru_cache(maxsize=512)
def pack(dims: Dims, dtype: DType) -> bytes:
    """The engine's form of a checked shape and dtype."""
    return struct.pack(f"{2 + len(dims)}q", DTYPE_CODES[dtype], len(dims), *dims)


def as_dtype(op: str, dtype: Any) -> DType:
    """The supported, native-endian dtype that `dtype` names."""
    try:
        given = np.dtype(dtype)
        return DTYPES[DTYPE_CODES[given if given.isnative else given.newbyteorder("=")]]
    except (TypeError, KeyError):
        raise TypeError(
            f"{op}: dtype {dtype!r} is not supported; use bool, an integer type, float16, "
            "float32, float64, complex64 or complex128"
        ) from None


def is_sequence(values: object) -> bool:
    """Whether the object holds several values. An array with no axes is one value."""
    return hasattr(values, "__iter__") and getattr(values, "ndim", 1) != 0


def as_ints(op: str, what: str, values: Any) -> Dims:
    """One integer or a sequence of them, as a tuple of 64-bit ints."""
    if type(values) is int and abs(values) < 2**63:
        return (values,)
    try:
        ints = tuple(map(operator.index, values if is_sequence(values) else (values,)))
    except TypeError:
        raise TypeError(
            f"{op}: {what} must be an integer or a sequence of integers, not {values!r}"
        ) from None
    if any(abs(value) >= 2**63 for value in ints):
        raise ValueError(f"{op}: {what} {ints} overflows 64 bits; use smaller numbers")
    return ints


def as_dims(op: str, shape: Any) -> Dims:
    """A checked shape."""
    dims = as_ints(op, "a shape", shape)
    if any(size < 0 for size in dims):
        raise ValueError(f"{op}: shape {dims} has a negative size; sizes must be >= 0")
    if len(dims) > MAX_RANK:
        raise ValueError(
            f"{op}: {len(dims)} axes are more than the limit of {MAX_RANK}; merge some"
        )
    return dims


def as_axis(op: str, axis: Any, ndim: int) -> int:
    """An axis counted from the front."""
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"{op}: axis must be an integer, not {axis!r}") from None
    if not -ndim <= index < ndim:
        raise np.exceptions.AxisError(index, ndim, op)
    return index % ndim


def as_axes(op: str, axes: Any, ndim: int) -> Dims:
    """Distinct axes counted from the front. None means all."""
    if axes is None:
        return tuple(range(ndim))
    given = as_ints(op, "axis", axes)
    normalised = tuple(as_axis(op, axis, ndim) for axis in given)
    if len(set(normalised)) < len(normalised):
        raise ValueError(f"{op}: axes {given} name an axis twice; give each once")
    return normalised


@functools.lru_cache(maxsize=1024)
def broadcast_dims(op: str, *shapes: Dims) -> Dims:
    """The shape that all of `shapes` broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast; counting from the "
            "last axis, sizes must be equal or 1"
        ) from None


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def varargs(args: tuple[Any, ...]) -> Any:
    """Let `f(2, 3)` mean `f((2, 3))`."""
    return args[0] if len(args) == 1 else args


def in_c_order(array: Array) -> Array:
    """`array` if compiled code can walk it by pointer, or else a read-only copy that it can."""
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    copy = array.astype(array.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = False
    return copy


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays share an element. NumPy's exact test can take exponential time, so past a
    limit on its work the answer is yes."""
    plain = np.ndarray.view(first, np.ndarray), np.ndarray.view(second, np.ndarray)
    return bool(np.may_share_memory(*plain, 10_000))  # type: ignore[arg-type]
