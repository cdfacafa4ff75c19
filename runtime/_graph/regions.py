"""Strided parts of an imagined array in C order: taking views of them, and finding overlaps."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .spec import Array, Dims

# For each axis of a base: (view axis or -1, start, step). See hg_view.
IndexMap: TypeAlias = Sequence[tuple[int, int, int]]
Item = TypeVar("Item")

_MOST_WORK = 10_000  # for NumPy's exact test of overlap, which can take exponential time


def _blank_memory(last_position: int) -> Array:
    """It costs next to nothing while it is not touched."""
    return np.empty(last_position + 1, np.uint8)


def _contiguous_strides(dims: Dims) -> Dims:
    strides, stride = [], 1
    for size in reversed(dims):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


class Region(NamedTuple):
    """Offsets and strides count elements."""

    offset: int
    dims: Dims
    strides: Dims

    @classmethod
    def whole(cls, dims: Dims) -> Region:
        return cls(0, dims, _contiguous_strides(dims))

    def mapped(self, dims: Sequence[int], index_map: IndexMap) -> Region:
        offset, strides = self.offset, [0] * len(dims)
        for (axis, start, step), stride in zip(index_map, self.strides):
            offset += start * stride
            if axis >= 0:
                strides[axis] += step * stride
        return Region(offset, tuple(dims), tuple(strides))

    def reshaped(self, dims: Dims, is_ravel: bool) -> Region | None:
        """None where NumPy copies, which `ravel` does for all that is not contiguous."""
        axes = zip(self.dims, self.strides, _contiguous_strides(self.dims))
        if all(size == 1 or stride == contiguous for size, stride, contiguous in axes):
            return Region(self.offset, dims, _contiguous_strides(dims))
        if is_ravel:
            return None
        old = self.within(_blank_memory(self.span()[1]))
        new = old.reshape(dims)
        return Region(self.offset, dims, new.strides) if np.may_share_memory(old, new) else None

    def span(self) -> tuple[int, int]:
        """The least and the greatest of its positions."""
        low = high = self.offset
        for size, stride in zip(self.dims, self.strides):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high

    def bounds(self, period: int) -> tuple[int, int]:
        """The span of its positions modulo `period`, or a wider one."""
        strides = tuple(stride if stride % period else 0 for stride in self.strides)
        low, high = Region(self.offset % period, self.dims, strides).span()
        return (low, high) if low >= 0 and high < period else (0, period - 1)

    def within(self, memory: Array) -> Array:
        return np.ndarray(self.dims, np.uint8, memory, self.offset, self.strides)

    def overlaps(self, other: Region, picks: Sequence[Array] = ()) -> bool:
        """With `picks`, only the elements that they name along its own leading axes count."""
        (low, high), (other_low, other_high) = self.span(), other.span()
        if high < other_low or other_high < low or 0 in self.dims or 0 in other.dims:
            return False
        memory = _blank_memory(max(high, other_high))
        own, others = self.within(memory), other.within(memory)
        try:
            shares = np.shares_memory(own, others, _MOST_WORK)  # type: ignore[arg-type]
            if not shares or not picks:
                return shares
            others[...] = 0
            own[tuple(picks)] = 1
        except (np.exceptions.TooHardError, IndexError):  # a bad index raises when it is run
            return True
        return bool(others.any())


class RegionIndex(Generic[Item]):
    """Holds items weakly, and finds those whose regions are near a given one.

    A program may keep a view of every row or column while it writes the next, so a write must not
    look at them all. Each is filed along the axis where it is thinnest, in cells of its own width.
    """

    def __init__(self, dims: Dims) -> None:
        self._periods = [max(math.prod(dims[axis:]), 1) for axis in range(len(dims))] or [1]
        # For a period and the logarithm of a width: the items that start in each cell.
        self._grids: dict[tuple[int, int], dict[int, list[weakref.ref[Item]]]] = {}
        self._filed = self._room = 16

    def add(self, item: Item, region: Region) -> None:
        def share(period: int) -> float:
            low, high = region.bounds(period)
            return (high - low + 1) / period

        period = min(self._periods, key=share)
        low, high = region.bounds(period)
        level = (high - low).bit_length()
        cells = self._grids.setdefault((period, level), {})
        cells.setdefault(low >> level, []).append(weakref.ref(item))
        self._filed += 1
        if self._filed > 2 * self._room:
            self._forget_the_dead()

    def _forget_the_dead(self) -> None:
        self._filed = 16
        for cells in self._grids.values():
            for cell, references in list(cells.items()):
                references[:] = [reference for reference in references if reference() is not None]
                self._filed += len(references)
                if not references:
                    del cells[cell]
        self._room = self._filed

    def near(self, region: Region) -> Iterator[Item]:
        for (period, level), cells in list(self._grids.items()):
            low, high = region.bounds(period)
            span = range((low >> level) - 1, (high >> level) + 1)
            for cell in span if len(span) < len(cells) else [c for c in cells if c in span]:
                for reference in cells.get(cell, ()):
                    if (item := reference()) is not None:
                        yield item
