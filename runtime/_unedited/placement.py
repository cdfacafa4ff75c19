"""Reads and writes a strided region of memory, when that memory's contents are a Var."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .._core.regions import IndexMap, Region
from .._core.spec import Array, Dims, real_dtype
from .._core.var import Var
from .._ops.elementwise import imaginary_part, make_complex
from .._ops.indexing import copy_of, store_at
from .._ops.kernels import cast
from .._ops.views import Piece, constant, permute, reshape, view, write


class Placement(Protocol):
    def read(self, whole: Var) -> Var: ...

    def write(self, whole: Var, value: Var) -> Var:
        """The new whole. `value` has the region's shape and dtype."""


class _Whole:
    def read(self, whole: Var) -> Var:
        return whole

    def write(self, whole: Var, value: Var) -> Var:
        return value


WHOLE = _Whole()


class _Nothing(NamedTuple):
    dims: Dims

    def read(self, whole: Var) -> Var:
        return constant(0, self.dims, whole.dtype)

    def write(self, whole: Var, value: Var) -> Var:
        return whole


class _Strided(NamedTuple):
    dims: Dims
    index_map: IndexMap

    def read(self, whole: Var) -> Var:
        return view(whole, self.dims, self.index_map)

    def write(self, whole: Var, value: Var) -> Var:
        return write(whole, [Piece(value, self.index_map)])


class _Reshaped(NamedTuple):
    dims: Dims

    def read(self, whole: Var) -> Var:
        return reshape(whole, self.dims)

    def write(self, whole: Var, value: Var) -> Var:
        return reshape(value, whole._dims)


class _Permuted(NamedTuple):
    axes: Dims

    def read(self, whole: Var) -> Var:
        return permute(whole, self.axes)

    def write(self, whole: Var, value: Var) -> Var:
        return permute(value, [self.axes.index(axis) for axis in range(len(self.axes))])


class _Picked(NamedTuple):
    """Any region of a vector, element by element."""

    region: Region

    def _positions(self) -> Array:
        grids = np.indices(self.region.dims, sparse=True)
        steps = (grid * stride for grid, stride in zip(grids, self.region.strides))
        return np.asarray(self.region.offset + sum(steps))

    def read(self, whole: Var) -> Var:
        return copy_of(whole, self._positions())

    def write(self, whole: Var, value: Var) -> Var:
        return store_at(whole, self._positions(), value)


class Part(NamedTuple):
    """The real or the imaginary part of each element."""

    is_imaginary: bool

    def read(self, whole: Var) -> Var:
        return imaginary_part(whole) if self.is_imaginary else cast(whole, real_dtype(whole.dtype))

    def write(self, whole: Var, value: Var) -> Var:
        other = Part(not self.is_imaginary).read(whole)
        return make_complex(other, value) if self.is_imaginary else make_complex(value, other)


class Nested(NamedTuple):
    outer: Placement
    inner: Placement

    def read(self, whole: Var) -> Var:
        return self.inner.read(self.outer.read(whole))

    def write(self, whole: Var, value: Var) -> Var:
        return self.outer.write(whole, self.inner.write(self.outer.read(whole), value))


def _unravel(position: int, dims: Dims) -> list[int]:
    index = []
    for size in reversed(dims):
        position, rest = divmod(position, size)
        index.append(rest)
    return index[::-1]


def _within(dims: Dims, region: Region) -> Placement | None:
    """The region as a view of an array in C order, if each of that array's axes moves with at most
    one of the region's."""
    if region.dims == dims and region == Region.whole(dims):
        return WHOLE
    first = _unravel(region.offset, dims)
    index_map = [(-1, start, 0) for start in first]
    for axis, (size, stride) in enumerate(zip(region.dims, region.strides)):
        second = _unravel(region.offset + stride, dims) if size > 1 else first
        for own, (start, following) in enumerate(zip(first, second)):
            if step := following - start:
                if index_map[own][0] >= 0 or not 0 <= start + step * (size - 1) < dims[own]:
                    return None
                index_map[own] = (axis, start, step)
    return _Strided(region.dims, index_map)


def _frames(size: int, region: Region) -> Iterator[tuple[int, Dims]]:
    """Runs of the memory that the region may be a view of: the start and the shape of each."""
    yield 0, (size,)
    steps = {abs(stride) for n, stride in zip(region.dims, region.strides) if n > 1}
    descending = sorted((steps - {0}) | {1}, reverse=True)
    if any(outer % inner for outer, inner in itertools.pairwise(descending)):
        return
    row, (low, high) = descending[0], region.span()
    rest = tuple(outer // inner for outer, inner in itertools.pairwise(descending))
    if size % row == 0:
        yield 0, (size // row, *rest)
    rows = (high - low) // row + 1
    if rows * row <= size:
        yield min(low, size - rows * row), (rows, *rest)


def _in_c_order(dims: Dims, region: Region, has_repeats: bool) -> Placement:
    size = math.prod(dims)
    flat = _Reshaped((size,))
    if has_repeats:
        return Nested(flat, _Picked(region))
    if placement := _within(dims, region):
        return placement
    for start, frame in _frames(size, region):
        if placement := _within(frame, region._replace(offset=region.offset - start)):
            placement, length = Nested(_Reshaped(frame), placement), math.prod(frame)
            run = Nested(flat, _Strided((length,), [(0, start, 1)]))
            return placement if length == size else Nested(run, placement)
    return Nested(flat, _Picked(region))


def _is_same(whole: Region, region: Region) -> bool:
    axes = zip(whole.dims, whole.strides, region.strides)
    return whole[:2] == region[:2] and all(n == 1 or own == other for n, own, other in axes)


def locate(whole: Region, region: Region, is_writable: bool) -> Placement:
    """`whole` is dense, with its axes in any order."""
    if 0 in region.dims:
        return _Nothing(region.dims)
    if _is_same(whole, region):
        return WHOLE
    low, high = region.span()
    if low < 0 or high >= math.prod(whole.dims):
        raise ValueError("as_strided: the view reaches outside its array; use smaller strides")
    repeats = any(n > 1 and not stride for n, stride in zip(region.dims, region.strides))
    if _is_same(whole, Region.whole(whole.dims)):
        return _in_c_order(whole.dims, region, repeats and is_writable)
    axes = tuple(sorted(range(len(whole.dims)), key=lambda axis: -whole.strides[axis]))
    dims = tuple(whole.dims[axis] for axis in axes)
    return Nested(_Permuted(axes), _in_c_order(dims, region, repeats and is_writable))


def _in_elements(strides: Sequence[int], itemsize: int) -> Dims:
    return tuple(stride // itemsize for stride in strides)


@functools.lru_cache(maxsize=4096)
def locate_bytes(
    whole: tuple[Dims, Dims, int], offset: int, own: tuple[Dims, Dims, int], is_writable: bool
) -> Placement:
    """Each array is given by its shape, strides and item size. `own` may have half the latter."""
    (whole_dims, whole_strides, itemsize), (dims, strides, own_itemsize) = whole, own
    if any(stride % itemsize for n, stride in zip(dims, strides) if n > 1):
        raise ValueError("view: its strides cut across the elements of its base; take a .copy()")
    placement = locate(
        Region(0, whole_dims, _in_elements(whole_strides, itemsize)),
        Region(offset // itemsize, dims, _in_elements(strides, itemsize)),
        is_writable,
    )
    is_part = own_itemsize != itemsize
    return Nested(placement, Part(offset % itemsize != 0)) if is_part else placement
