"""The values of `x[key]` and of `x` after `x[key] = value`, and the functions that pick by index.

_array/subscripts.py makes views and writes of them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph import reads
from .._graph.convert import as_var, snapshot
from .._graph.dispatch import implements
from .._graph.spec import Array, Dims, as_axis
from .._graph.var import Var, VarLike
from .assignment import storable
from .elementwise import where
from .gather import gather, index_dims, scatter, scatter_add
from .hints import Key, KeyItem
from .keys import Selection, classify, is_mask, select
from .shapes import ravel
from .views import Piece, broadcast, permute, reshape, view, write


def _moved(x: Var, count: int, source: int, destination: int) -> Var:
    """`x` with `count` neighbouring axes moved together."""
    if source == destination:
        return x
    others = [*range(source), *range(source + count, x.ndim)]
    moved = range(source, source + count)
    return permute(x, [*others[:destination], *moved, *others[destination:]])


def gathered(x: Var, selection: Selection) -> Var:
    if not (selection.indices or selection.windows):
        return view(x, selection.dims, selection.index_map)
    picks = selection.picks()
    blocks = gather(x, picks)
    return _moved(blocks, blocks.ndim - len(picks.block), 0, selection.position)


def copy_of(x: Var, key: Key) -> Var:
    """`x[key]` for a function that copies, whatever the key."""
    return gathered(x, select(x._dims, key))


def fitted(op: str, value: Var, dims: Dims) -> Var:
    """`value` broadcast for a store, which may also drop leading axes of size 1."""
    extra = value.ndim - len(dims)
    if extra > 0 and all(size == 1 for size in value._dims[:extra]):
        value = reshape(value, value._dims[extra:])
    return broadcast(value, dims, op)


def updated(op: str, x: Var, selection: Selection, value: Var, adds: bool) -> Var:
    if not (selection.indices or selection.windows):
        piece = Piece(fitted(op, value, tuple(selection.dims)), selection.index_map)
        return write(x, [piece], adds)
    picks, position = selection.picks(), selection.position
    picked, block = index_dims(picks.indices), picks.block
    value = fitted(op, value, (*block[:position], *picked, *block[position:]))
    return (scatter_add if adds else scatter)(x, _moved(value, len(picked), position, 0), picks)


def _as_choice(x: Var, key: Any, new: Var) -> tuple[Var, Array | Var] | None:
    """A value and a mask for which `where` does the store `x[key] = new`, or None. That works if
    the number of matches does not matter, and the mask then need not be computed yet."""
    if not (is_mask(key) and key.shape == x._dims[: key.ndim] and new.ndim <= x.ndim - key.ndim):
        return None
    dims = key.shape + (1,) * (x.ndim - key.ndim)
    mask = reshape(key, dims) if isinstance(key, Var) else key.reshape(dims)
    return broadcast(new, x._dims[key.ndim :], "setitem"), mask


def store_at(x: Var, key: Key, new: Var) -> Var:
    """A copy of `x` with `new`, which has its dtype, stored at `x[key]`."""
    if choice := _as_choice(x, key, new):
        value, mask = choice
        return where(mask, value, x)
    return updated("setitem", x, select(x._dims, key), new, adds=False)


def add_at(x: VarLike, key: Key, values: VarLike) -> Var:
    """A copy of `x` with `values` added at `x[key]`. Repeated indices accumulate."""
    var = as_var(x, "add_at")
    added = storable("add_at", values, var.dtype)
    return updated("add_at", var, select(var._dims, key), added, adds=True)


def slice_along(x: Var, axis: int, part: KeyItem) -> Var:
    """`x[..., part]` with `part` on the given axis."""
    return x[(*(slice(None),) * axis, part)]


@implements(np.take)
def take(x: VarLike, indices: VarLike, axis: int | None = None, *, mode: str = "raise") -> Var:
    """The elements at `indices` along an axis, or of the flattened array."""
    var = as_var(x, "take")
    var = ravel(var) if axis is None or not var.ndim else var
    axis = as_axis("take", axis or 0, var.ndim)
    picks = classify(indices)
    if is_mask(picks):
        picks = picks.astype(np.intp)
    if mode == "wrap":
        picks = picks % max(var._dims[axis], 1)
    elif mode == "clip":
        picks = np.clip(picks, 0, var._dims[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"take: there is no mode {mode!r}; use 'raise', 'wrap' or 'clip'")
    return copy_of(var, (*(slice(None),) * axis, picks))


@implements(np.take_along_axis)
def take_along_axis(x: VarLike, indices: VarLike, axis: int | None = -1) -> Var:
    """For each line along an axis, the elements that the matching line of `indices` names."""
    var = ravel(x) if axis is None else as_var(x, "take_along_axis")
    axis, picks = as_axis("take_along_axis", axis or 0, var.ndim), classify(indices)
    if np.ndim(picks) != var.ndim or is_mask(picks):
        raise ValueError(
            f"take_along_axis: indices of shape {np.shape(picks)} do not fit shape {var.shape}; "
            "they must be integers with as many axes"
        )
    key: list[Any] = list(np.indices(var._dims, sparse=True))
    key[axis] = picks
    return copy_of(var, tuple(key))


@implements(np.nonzero)
def nonzero(x: VarLike) -> tuple[Var, ...]:
    """The indices of the nonzero elements, one Var per axis. It computes `x` at once."""
    return tuple(map(snapshot, reads.peek(as_var(x, "nonzero")).nonzero()))
