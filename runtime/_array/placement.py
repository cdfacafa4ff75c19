"""Reads and writes a strided region of memory, when that memory's contents are a Var."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .._graph.spec import Array, Dims, IndexMap, real_dtype
from .._graph.var import Var
from .._ops.elementwise import imaginary_part, make_complex
from .._ops.indexing import copy_of, store_at
from .._ops.joining import stack
from .._ops.kernels import cast
from .._ops.views import Piece, constant, in_shape, permute, view, write

Geometry = tuple[Dims, Dims, int]  # an array's shape, strides and item size
_NO_AXIS = -1  # in an index map, for an axis that stays at its start


class Region(NamedTuple):
    """A strided part of an array in C order. The offset and the strides count elements."""

    offset: int
    dims: Dims
    strides: Dims

    @classmethod
    def whole(cls, dims: Dims) -> Region:
        return cls(0, dims, tuple(math.prod(dims[axis + 1 :]) for axis in range(len(dims))))

    def span(self) -> tuple[int, int]:
        """The least and the greatest of its positions."""
        reaches = [(size - 1) * stride for size, stride in zip(self.dims, self.strides)]
        low, high = (sum(end(reach, 0) for reach in reaches) for end in (min, max))
        return self.offset + low, self.offset + high


class Placement(Protocol):
    """Where a view's elements lie in the contents of a memory, which are called the whole."""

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


class Framed(NamedTuple):
    """A place within the whole when that has this shape. A write leaves it in that shape, so that
    the next one through the same reshaped view finds no op in between, and need not copy."""

    dims: Dims
    inner: Placement

    def read(self, whole: Var) -> Var:
        return self.inner.read(in_shape(whole, self.dims))

    def write(self, whole: Var, value: Var) -> Var:
        return self.inner.write(in_shape(whole, self.dims), value)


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


class _Part(NamedTuple):
    """The real or the imaginary part of each element."""

    is_imaginary: bool

    def read(self, whole: Var) -> Var:
        return imaginary_part(whole) if self.is_imaginary else cast(whole, real_dtype(whole.dtype))

    def write(self, whole: Var, value: Var) -> Var:
        other = _Part(not self.is_imaginary).read(whole)
        return make_complex(other, value) if self.is_imaginary else make_complex(value, other)


class _Split:
    """Complex numbers as pairs of floats, along a new last axis."""

    def read(self, whole: Var) -> Var:
        return stack([_Part(False).read(whole), _Part(True).read(whole)], -1)

    def write(self, whole: Var, value: Var) -> Var:
        return make_complex(copy_of(value, (..., 0)), copy_of(value, (..., 1)))


class _Paired(NamedTuple):
    """Pairs of floats as complex numbers."""

    real: Placement
    imaginary: Placement

    def read(self, whole: Var) -> Var:
        return make_complex(self.real.read(whole), self.imaginary.read(whole))

    def write(self, whole: Var, value: Var) -> Var:
        whole = self.real.write(whole, _Part(False).read(value))
        return self.imaginary.write(whole, _Part(True).read(value))


class _Nested(NamedTuple):
    outer: Placement
    inner: Placement

    def read(self, whole: Var) -> Var:
        return self.inner.read(self.outer.read(whole))

    def write(self, whole: Var, value: Var) -> Var:
        part = self.outer.read(whole)
        return self.outer.write(whole, in_shape(self.inner.write(part, value), part._dims))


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
    index_map = [(_NO_AXIS, start, 0) for start in first]
    for axis, (size, stride) in enumerate(zip(region.dims, region.strides)):
        second = _unravel(region.offset + stride, dims) if size > 1 else first
        for own, (start, following) in enumerate(zip(first, second)):
            if step := following - start:
                moves_with, _, _ = index_map[own]
                if moves_with != _NO_AXIS or not 0 <= start + step * (size - 1) < dims[own]:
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


def _in_c_order(dims: Dims, region: Region, has_repeats: bool) -> Framed:
    size = math.prod(dims)
    frames = () if has_repeats else itertools.chain([(0, dims)], _frames(size, region))
    for start, frame in frames:
        length, shifted = math.prod(frame), region._replace(offset=region.offset - start)
        if placement := _within(frame, shifted):
            framed, run = Framed(frame, placement), _Strided((length,), [(0, start, 1)])
            return framed if length == size else Framed((size,), _Nested(run, framed))
    return Framed((size,), _Picked(region))


def _is_same(whole: Region, region: Region) -> bool:
    if whole.offset != region.offset or whole.dims != region.dims:
        return False
    axes = zip(whole.dims, whole.strides, region.strides)
    return all(n == 1 or own == other for n, own, other in axes)


def _locate(whole: Region, region: Region, is_writable: bool) -> Placement:
    """The placement of a region in `whole`, which is dense, with its axes in any order."""
    if 0 in region.dims:
        return _Nothing(region.dims)
    if _is_same(whole, region):
        return Framed(whole.dims, WHOLE)
    low, high = region.span()
    if low < 0 or high >= math.prod(whole.dims):
        raise ValueError("as_strided: the view reaches outside its array; use smaller strides")
    repeats = is_writable and any(n > 1 and not s for n, s in zip(region.dims, region.strides))
    if _is_same(whole, Region.whole(whole.dims)):
        return _in_c_order(whole.dims, region, repeats)
    axes = tuple(sorted(range(len(whole.dims)), key=lambda axis: -whole.strides[axis]))
    dims = tuple(whole.dims[axis] for axis in axes)
    framed = _in_c_order(dims, region, repeats)
    if framed.dims == dims and isinstance(framed.inner, _Strided):
        index_map = [framed.inner.index_map[axes.index(axis)] for axis in range(len(axes))]
        return Framed(whole.dims, _Strided(region.dims, index_map))
    return Framed(whole.dims, _Nested(_Permuted(axes), framed))


def _in_elements(strides: Sequence[int], itemsize: int) -> Dims:
    return tuple(stride // itemsize for stride in strides)


@functools.lru_cache(maxsize=4096)
def locate(whole: Geometry, offset: int, own: Geometry, is_writable: bool) -> Placement:
    """The placement of a view that begins `offset` bytes into the whole. Their dtypes are equal, or
    one is the complex type of the other."""
    (whole_dims, whole_strides, itemsize), (dims, strides, own_itemsize) = whole, own
    if own_itemsize > itemsize:
        halves = dims, strides, itemsize
        parts = (locate(whole, offset + at, halves, is_writable) for at in (0, itemsize))
        return _Paired(*parts)
    if any(stride % itemsize for n, stride in zip(dims, strides) if n > 1):
        if own_itemsize == itemsize:
            raise ValueError("view: its strides cut across the elements of its base; take a copy")
        pairs = (*whole_dims, 2), (*whole_strides, own_itemsize), own_itemsize
        return Framed(whole_dims, _Nested(_Split(), locate(pairs, offset, own, is_writable)))
    placement = _locate(
        Region(0, whole_dims, _in_elements(whole_strides, itemsize)),
        Region(offset // itemsize, dims, _in_elements(strides, itemsize)),
        is_writable,
    )
    is_part = own_itemsize != itemsize
    return _Nested(placement, _Part(offset % itemsize != 0)) if is_part else placement
