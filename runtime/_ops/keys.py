"""What the key of `x[key]` selects, in all of NumPy's forms.

A key becomes a view, which does all the basic indexing and brings the axes that arrays index to the
front. With arrays or traced integers, a gather or scatter picks from within that view.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.convert import adopted, as_var, holds_var, snapshot
from .._graph.dispatch import var_in
from .._graph.spec import Array, Dims, IndexMap
from .._graph.var import Var, as_array
from . import offsets
from .gather import Picks
from .hints import Key

_BASIC = frozenset((int, slice))
_FEW_INDICES = 64  # up to this many, Python's `min` and `max` are faster than NumPy's


class _Window(NamedTuple):
    """A slice whose start is traced. The view keeps the whole axis, and a gather cuts it."""

    axis: int
    start: Var
    length: int
    step: int


class Selection(NamedTuple):
    """What a key selects: a view of the array, and any indices that pick from that view."""

    dims: list[int]  # of the view
    index_map: IndexMap
    indices: list[Var]
    position: int  # where NumPy puts the axes of the broadcast indices in the result
    is_view: bool  # whether NumPy would give a view, taking a scalar Var for an integer
    windows: Sequence[_Window] = ()

    @property
    def unknowns(self) -> list[Var]:
        """The Vars whose values decide which elements of the view are picked."""
        return [*self.indices, *(window.start for window in self.windows)]

    def picks(self) -> Picks:
        """The selection in the form that a gather or scatter takes."""
        n_indexed = len(self.indices)
        block, index_map, shifts = self.dims[n_indexed:], [], [(-1, 0)] * n_indexed
        for axis, (place, start, step) in enumerate(self.index_map):
            if 0 <= place < n_indexed:
                shifts[place] = (axis, 0)
            index_map.append((max(place - n_indexed, -1), start, step))
        for axis, _, length, step in self.windows:
            block[index_map[axis][0]] = length
            index_map[axis] = (index_map[axis][0], 0, step)
            shifts.append((axis, max(length - 1, 0) * step + 1))
        indices = [as_var(index, "index", np.dtype(np.int64)) for index in self.unknowns]
        return Picks(tuple(block), index_map, indices, shifts)


def classify(item: Any) -> Any:
    """Normalise an item of a key to None, Ellipsis, a slice, an int, or bool or integer indices."""
    if item is None or item is Ellipsis or type(item) in (slice, int):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if (
        hasattr(kind := type(item), "__index__")
        and not hasattr(kind, "__array__")
        and kind is not bool
    ):
        return operator.index(item)  # a member of an enumeration, for example
    if adopted and isinstance(item, np.ndarray) and (var := var_in(item)) is not None:
        item = var
    array = as_var(item, "index") if holds_var(item) else np.asarray(item)
    if not array.size and isinstance(item, (list, tuple)):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"index: cannot index with {getattr(item, 'dtype', type(item).__name__)}; use "
            "integers, slices, ..., None, or arrays of integers or bools"
        )
    return array


def is_mask(item: Any) -> bool:
    return isinstance(item, (Var, np.ndarray)) and item.dtype.kind == "b"


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if is_mask(item) else 1


def _out_of_range(index: Any, axis: int, dims: Dims) -> IndexError:
    return IndexError(
        f"index: {index} is out of bounds for axis {axis} of shape {dims}; use an index from "
        f"{-dims[axis]} to {dims[axis] - 1}"
    )


def _checked_indices(item: Array | Var, axis: int, dims: Dims) -> list[Var]:
    """One index Var per axis that `item` takes. The values of integer Vars are checked when run."""
    if is_mask(item):
        if any(own not in (size, 0) for own, size in zip(item.shape, dims[axis:])):  # as in NumPy
            raise IndexError(
                f"index: a mask of shape {item.shape} does not fit shape {dims} from axis {axis} "
                "on; its sizes must match"
            )
        mask = reads.peek(item) if isinstance(item, Var) else item
        return list(map(snapshot, np.atleast_1d(mask).nonzero()))
    if isinstance(item, Var):
        return [item]
    few = item.size <= _FEW_INDICES
    candidates = item.ravel().tolist() if few else [int(item.min()), int(item.max())]
    for extreme in (min(candidates), max(candidates)) if candidates else ():
        if not -dims[axis] <= extreme < dims[axis]:
            raise _out_of_range(extreme, axis, dims)
    return [as_array(snapshot(item.astype(np.intp, copy=False)))]


def _window(axis: int, size: int, item: slice) -> _Window | None:
    """The window for a slice with a traced start and a fixed length, or else None."""
    reach = offsets.distance(item.start, item.stop)
    step = 1 if item.step is None else operator.index(item.step)
    if reach is None or step < 1:
        return None
    # NumPy shortens a slice that reaches outside, or counts from the end. `compile` can do so too.
    assumptions = reads.current_assumptions()
    if assumptions and assumptions.can_record_again and not (item.start >= 0) & (item.stop <= size):
        return None
    return _Window(axis, item.start, len(range(0, reach, step)), step)


def _select_leading(dims: Dims, items: tuple[Any, ...]) -> Selection | None:
    """The fast path of `select` for keys of ints and slices, which are common in loops."""
    kept: list[int] = []
    index_map = []
    for axis, size in enumerate(dims):
        item = items[axis] if axis < len(items) else None
        if type(item) is int:
            if not -size <= item < size:
                raise _out_of_range(item, axis, dims)
            index_map.append((-1, item % size, 0))
            continue
        if item is not None and offsets.is_traced(item.start):
            return None
        span = range(size) if item is None else range(*item.indices(size))
        index_map.append((len(kept), span.start, span.step if len(span) > 1 else 1))
        kept.append(len(span))
    return Selection(kept, index_map, [], 0, is_view=bool(kept))


def _is_integer_array(item: Any) -> bool:
    return type(item) is np.ndarray and item.dtype.kind in "iu" and not adopted


def _select_by_arrays(dims: Dims, items: tuple[Any, ...]) -> Selection:
    """The fast path of `select` for keys of integer arrays, which are common in loops."""
    indices = [_checked_indices(item, axis, dims)[0] for axis, item in enumerate(items)]
    index_map = [(axis, 0, 1) for axis in range(len(dims))]
    return Selection(list(dims), index_map, indices, 0, is_view=False)


def select(dims: Dims, key: Key) -> Selection:
    given = key if isinstance(key, tuple) else (key,)
    is_basic = len(given) <= len(dims) and _BASIC.issuperset(map(type, given))
    if is_basic and (selection := _select_leading(dims, given)):
        return selection
    if 0 < len(given) <= len(dims) and all(map(_is_integer_array, given)):
        return _select_by_arrays(dims, given)
    items = list(map(classify, given))
    spare = len(dims) - sum(map(_axes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexError(
            f"index: too many indices for shape {dims}; use at most {len(dims)}, and one `...`"
        )
    if not ellipses:
        items.append(Ellipsis)

    # The view has the axes that arrays index, and then the plain ones. These are their sizes.
    indexed: list[int] = []
    plain: list[int] = []
    # For each axis of the base: its group of axes in the view, its place there, a start and a step.
    entries: list[tuple[list[int] | None, int, int, int]] = []
    indices: list[Var] = []
    windows: list[_Window] = []
    # For each int or array in the key: its place there, and how many plain axes come before it.
    advanced: list[tuple[int, int]] = []

    def take_axis(group: list[int], size: int, start: int = 0, step: int = 1) -> None:
        entries.append((group, len(group), start, step))
        group.append(size)

    for place, item in enumerate(items):
        axis = len(entries)
        if item is None:
            plain.append(1)
        elif item is Ellipsis:
            for size in dims[axis : axis + spare]:
                take_axis(plain, size)
        elif type(item) is slice and (window := _window(axis, dims[axis], item)):
            windows.append(window)
            take_axis(plain, dims[axis])
        elif type(item) is slice:
            span = range(*item.indices(dims[axis]))
            take_axis(plain, len(span), span.start, span.step if len(span) > 1 else 1)
        elif type(item) is int:
            if not -dims[axis] <= item < dims[axis]:
                raise _out_of_range(item, axis, dims)
            advanced.append((place, len(plain)))
            entries.append((None, -1, item % dims[axis], 0))
        else:
            advanced.append((place, len(plain)))
            indices += _checked_indices(item, axis, dims)
            for size in dims[axis : axis + _axes_taken(item)]:
                take_axis(indexed, size)
            if not _axes_taken(item):  # a lone bool indexes a new axis
                indexed.append(1)

    index_map = [
        (place + (len(indexed) if group is plain else 0), start, step)
        for group, place, start, step in entries
    ]
    position = 0
    if indices:  # their axes stay in place if they are neighbours in the key, and else go first
        (first, plain_before), (last, _) = advanced[0], advanced[-1]
        position = plain_before if last - first == len(advanced) - 1 else 0
    is_view = bool(plain or ellipses) and not any(index._is_array for index in indices)
    return Selection(indexed + plain, index_map, indices, position, is_view, windows)
