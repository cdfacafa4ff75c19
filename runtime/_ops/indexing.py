"""`x[key]` and `x[key] = value` in all of NumPy's forms.

A key becomes a view, which does all the basic indexing and brings the axes that arrays index to the
front. With arrays or traced integers, a gather or scatter picks from within that view.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import aliasing, reads
from .._core.convert import as_var, holds_var, snapshot
from .._core.dispatch import implements
from .._core.engine import glue, lib
from .._core.regions import IndexMap
from .._core.spec import Array, Dims, as_axis
from .._core.var import Var, as_array, identity
from . import offsets
from .assignment import masked_store, storable
from .elementwise import where
from .gather import Picks, gather, index_dims, scatter, scatter_add
from .shapes import ravel
from .views import Piece, broadcast, permute, reshape, view, write

_BASIC = frozenset((int, slice))


class _Window(NamedTuple):
    """A slice from a traced start. The view has all of its axis."""

    axis: int
    start: Var
    length: int
    step: int


class _Selection(NamedTuple):
    dims: list[int]  # of the view
    index_map: IndexMap
    indices: list[Var]
    position: int  # where NumPy puts the axes of the broadcast indices in the result
    is_view: bool  # in NumPy, where a scalar Var would be an integer
    windows: Sequence[_Window] = ()

    @property
    def unknowns(self) -> list[Var]:
        return [*self.indices, *(window.start for window in self.windows)]

    def picks(self) -> Picks:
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


def _classify(item: Any) -> Any:
    """None, Ellipsis, a slice, an int, or an array or Var of bools or integers."""
    if item is None or item is Ellipsis or type(item) in (slice, int):
        return item
    if isinstance(item, np.integer):
        return int(item)
    array = as_var(item, "index") if holds_var(item) else np.asarray(item)
    if not array.size and isinstance(item, (list, tuple)):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"index: cannot index with {getattr(item, 'dtype', type(item).__name__)}; use "
            "integers, slices, ..., None, or arrays of integers or bools"
        )
    return array


def _is_mask(item: Any) -> bool:
    return isinstance(item, (Var, np.ndarray)) and item.dtype == bool


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _out_of_range(index: Any, axis: int, dims: Dims) -> IndexError:
    return IndexError(
        f"index: {index} is out of bounds for axis {axis} of shape {dims}; use an index from "
        f"{-dims[axis]} to {dims[axis] - 1}"
    )


def _checked_indices(item: Array | Var, axis: int, dims: Dims) -> list[Var]:
    """One index Var per axis that `item` takes. The values of integer Vars are checked when run."""
    if _is_mask(item):
        if any(own not in (size, 0) for own, size in zip(item.shape, dims[axis:])):  # as in NumPy
            raise IndexError(
                f"index: a mask of shape {item.shape} does not fit shape {dims} from axis {axis} "
                "on; its sizes must match"
            )
        mask = reads.peek(item) if isinstance(item, Var) else item
        return list(map(snapshot, np.atleast_1d(mask).nonzero()))
    if isinstance(item, Var):
        return [item]
    for extreme in (int(item.min()), int(item.max())) if item.size else ():
        if not -dims[axis] <= extreme < dims[axis]:
            raise _out_of_range(extreme, axis, dims)
    return [as_array(snapshot(item.astype(np.intp, copy=False)))]


def _window(axis: int, item: slice) -> _Window | None:
    """None unless it has a traced start and a fixed length. Reading a traced bound raises."""
    reach = offsets.distance(item.start, item.stop)
    step = 1 if item.step is None else operator.index(item.step)
    if reach is None or step < 1:
        return None
    return _Window(axis, item.start, len(range(0, reach, step)), step)


def _select_leading(dims: Dims, items: tuple[Any, ...]) -> _Selection | None:
    """For ints and slices alone, which loops are made of."""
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
    return _Selection(kept, index_map, [], 0, bool(kept))


def _select(dims: Dims, key: Any) -> _Selection:
    given = key if isinstance(key, tuple) else (key,)
    is_basic = len(given) <= len(dims) and _BASIC.issuperset(map(type, given))
    if is_basic and (selection := _select_leading(dims, given)):
        return selection
    items = list(map(_classify, given))
    spare = len(dims) - sum(map(_axes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexError(
            f"index: too many indices for shape {dims}; use at most {len(dims)}, and one `...`"
        )
    if not ellipses:
        items.append(Ellipsis)

    indexed: list[int] = []  # sizes of the view's axes that arrays index, and of the others
    plain: list[int] = []
    entries: list[tuple[list[int] | None, int, int, int]] = []  # (which list, place, start, step)
    indices: list[Var] = []
    windows: list[_Window] = []
    advanced: list[tuple[int, int]] = []  # (place in the key, plain axes before it)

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
        elif type(item) is slice and (window := _window(axis, item)):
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
    together = bool(indices) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    is_view = bool(plain or ellipses) and not any(map(aliasing.is_array, indices))
    position = advanced[0][1] if together else 0
    return _Selection(indexed + plain, index_map, indices, position, is_view, windows)


def _moved(x: Var, count: int, source: int, destination: int) -> Var:
    if source == destination:
        return x
    others = [*range(source), *range(source + count, x.ndim)]
    moved = range(source, source + count)
    return permute(x, [*others[:destination], *moved, *others[destination:]])


def _gathered(x: Var, selection: _Selection) -> Var:
    if not (selection.indices or selection.windows):
        return view(aliasing.quietly(x), selection.dims, selection.index_map)
    picks = selection.picks()
    blocks = gather(aliasing.quietly(x), picks)
    return _moved(blocks, blocks.ndim - len(picks.block), 0, selection.position)


def copy_of(x: Var, key: Any) -> Var:
    """`x[key]` for a function that copies, whatever the key."""
    return _copied(x, _select(x._dims, key))


def _copied(x: Var, selection: _Selection) -> Var:
    aliasing.note_read(x, selection.dims, selection.index_map)
    return _gathered(x, selection)


@implements(operator.getitem)
def getitem(x: Var, key: Any) -> Var:
    selection = _select(x._dims, key)
    if not selection.is_view:
        return _copied(x, selection)
    result = _gathered(x, selection)
    aliasing.note_indexing(result, x, selection.dims, selection.index_map, selection.unknowns)
    return result


def fitted(op: str, value: Var, dims: Dims) -> Var:
    extra = value.ndim - len(dims)
    if extra > 0 and all(size == 1 for size in value._dims[:extra]):
        value = reshape(value, value._dims[extra:])
    return broadcast(value, dims, op)


def _updated(op: str, x: Var, selection: _Selection, value: Var, adds: bool) -> Var:
    if not (selection.indices or selection.windows):
        piece = Piece(fitted(op, value, tuple(selection.dims)), selection.index_map)
        return write(x, [piece], adds)
    picks, position = selection.picks(), selection.position
    picked, block = index_dims(picks.indices), picks.block
    value = fitted(op, value, (*block[:position], *picked, *block[position:]))
    return (scatter_add if adds else scatter)(x, _moved(value, len(picked), position, 0), picks)


def _update_in_place(op: str, x: Var, key: Any, value: Var, adds: bool) -> None:
    selection, is_eager = _select(x._dims, key), lib.hg_mode() & lib.HG_EAGER
    if is_eager and selection.indices:
        _gathered(x, selection)  # a bad index raises here, and leaves `x` as it is
    # The write waits until `x` has let go of its old value, which it can then overwrite.
    with glue.Scope(lib.HG_EAGER, 0) if is_eager else contextlib.nullcontext():
        x._become(_updated(op, x if adds else aliasing.quietly(x), selection, value, adds))
    if is_eager and not x._handle.flags & lib.HG_TRACED:
        glue.evaluate([x])
    stored = None if adds else value
    aliasing.note_write(x, selection.dims, selection.index_map, selection.unknowns, stored)


def _as_choice(x: Var, key: Any, new: Var) -> tuple[Var, Any] | None:
    """A value and a mask that broadcast against `x`, if the number of matches does not matter. The
    mask then need not be computed yet."""
    if not (_is_mask(key) and key.shape == x._dims[: key.ndim] and new.ndim <= x.ndim - key.ndim):
        return None
    dims = key.shape + (1,) * (x.ndim - key.ndim)
    mask = reshape(key, dims) if isinstance(key, Var) else key.reshape(dims)
    return broadcast(new, x._dims[key.ndim :], "setitem"), mask


@implements(operator.setitem)
def setitem(x: Var, key: Any, value: Any) -> None:
    new = as_var(value, "setitem", x.dtype)
    if choice := _as_choice(x, key, new):
        masked_store("setitem", x, *choice)
    else:
        _update_in_place("setitem", x, key, new, adds=False)


def store_at(x: Var, key: Any, new: Var) -> Var:
    """A copy of `x` with `new`, which has its dtype, stored at `x[key]`."""
    if choice := _as_choice(x, key, new):
        return where(choice[1], choice[0], x)
    return _updated("setitem", x, _select(x._dims, key), new, adds=False)


def add_at(x: Any, key: Any, values: Any) -> Var:
    """A copy of `x` with `values` added at `x[key]`. Repeated indices accumulate."""
    var = as_var(x, "add_at")
    added = storable("add_at", values, var.dtype)
    return _updated("add_at", var, _select(var._dims, key), added, adds=True)


@implements((np.add, "at"))
def _add_at_in_place(x: Any, key: Any, values: Any) -> None:
    if not isinstance(x, Var):
        raise TypeError(
            "add.at: adding a Var into a NumPy array would lose its gradient; make the target a "
            "Var, with jt.zeros for example, or wrap the function in jt.differentiable"
        )
    _update_in_place("add_at", x, key, storable("add_at", values, x.dtype), adds=True)


def slice_along(x: Var, axis: int, part: Any) -> Var:
    """`x[..., part]` with `part` on the given axis."""
    return getitem(x, (*(slice(None),) * axis, part))


@implements(np.take)
def take(x: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Var:
    """The elements at `indices` along an axis, or of the flattened array."""
    var = as_var(x, "take")
    var = ravel(var) if axis is None or not var.ndim else var
    axis = as_axis("take", axis or 0, var.ndim)
    picks = _classify(indices)
    if _is_mask(picks):
        picks = picks.astype(np.intp)
    if mode == "wrap":
        picks = picks % max(var._dims[axis], 1)
    elif mode == "clip":
        picks = np.clip(picks, 0, var._dims[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"take: there is no mode {mode!r}; use 'raise', 'wrap' or 'clip'")
    return copy_of(var, (*(slice(None),) * axis, picks))


@implements(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Var:
    """For each line along an axis, the elements that the matching line of `indices` names."""
    var = ravel(x) if axis is None else as_var(x, "take_along_axis")
    axis, picks = as_axis("take_along_axis", axis or 0, var.ndim), _classify(indices)
    if np.ndim(picks) != var.ndim or _is_mask(picks):
        raise ValueError(
            f"take_along_axis: indices of shape {np.shape(picks)} do not fit shape {var.shape}; "
            "they must be integers with as many axes"
        )
    key: list[Any] = list(np.indices(var._dims, sparse=True))
    key[axis] = picks
    return getitem(var, tuple(key))


@implements(np.nonzero)
def nonzero(x: Any) -> tuple[Var, ...]:
    """The indices of the nonzero elements, one Var per axis. It computes `x` at once."""
    return tuple(map(snapshot, reads.peek(as_var(x, "nonzero")).nonzero()))


@implements(np.fill_diagonal)
def _fill_diagonal(x: Any, value: Any) -> None:
    if not isinstance(x, Var):
        raise TypeError(
            "fill_diagonal: a NumPy array would lose the gradient; fill a Var instead, or wrap the "
            "function in jt.differentiable"
        )
    setitem(x, (np.arange(min(x._dims)),) * x.ndim, value)


@implements(np.copyto)
def _copyto(target: Any, source: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(target, Var):
        np.copyto(target, reads.convert(as_var(source), "copyto"), casting, np.asarray(where))
        return
    if casting not in ("same_kind", "unsafe"):
        raise ValueError(
            f"copyto: casting {casting!r} is not supported; use 'same_kind' or 'unsafe'"
        )
    checked = source if casting == "unsafe" else storable("copyto", source, target.dtype)
    value = fitted("copyto", as_var(checked, "copyto", target.dtype), target._dims)
    if where is True:
        target._overwrite(identity(value))
    else:
        masked_store("copyto", target, value, where)
