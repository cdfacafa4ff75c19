"""`x[key]`, `x[key] = value`, and the functions that pick or store elements by index."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import numpy as np

from .._graph import aliasing, reads
from .._graph.convert import as_var, snapshot
from .._graph.dispatch import implements
from .._graph.engine import glue, lib
from .._graph.spec import Array, Dims, as_axis
from .._graph.var import Var, VarLike, identity
from .assignment import masked_store, storable
from .elementwise import where
from .gather import gather, index_dims, scatter, scatter_add
from .hints import Casting, Key, KeyItem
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


def _gathered(x: Var, selection: Selection) -> Var:
    if not (selection.indices or selection.windows):
        return view(aliasing.quietly(x), selection.dims, selection.index_map)
    picks = selection.picks()
    blocks = gather(aliasing.quietly(x), picks)
    return _moved(blocks, blocks.ndim - len(picks.block), 0, selection.position)


def copy_of(x: Var, key: Key) -> Var:
    """`x[key]` for a function that copies, whatever the key."""
    return _copied(x, select(x._dims, key))


def _copied(x: Var, selection: Selection) -> Var:
    aliasing.note_read(x, selection.dims, selection.index_map)
    return _gathered(x, selection)


@implements(operator.getitem)
def getitem(x: Var, key: Key) -> Var:
    selection = select(x._dims, key)
    if not selection.is_view:
        return _copied(x, selection)
    result = _gathered(x, selection)
    aliasing.note_indexing(result, x, selection.dims, selection.index_map, selection.unknowns)
    return result


def fitted(op: str, value: Var, dims: Dims) -> Var:
    """`value` broadcast for a store, which may also drop leading axes of size 1."""
    extra = value.ndim - len(dims)
    if extra > 0 and all(size == 1 for size in value._dims[:extra]):
        value = reshape(value, value._dims[extra:])
    return broadcast(value, dims, op)


def _updated(op: str, x: Var, selection: Selection, value: Var, adds: bool) -> Var:
    if not (selection.indices or selection.windows):
        piece = Piece(fitted(op, value, tuple(selection.dims)), selection.index_map)
        return write(x, [piece], adds)
    picks, position = selection.picks(), selection.position
    picked, block = index_dims(picks.indices), picks.block
    value = fitted(op, value, (*block[:position], *picked, *block[position:]))
    return (scatter_add if adds else scatter)(x, _moved(value, len(picked), position, 0), picks)


def _update_in_place(op: str, x: Var, key: Key, value: Var, adds: bool) -> None:
    selection, is_eager = select(x._dims, key), lib.hg_mode() & lib.HG_EAGER
    if is_eager and selection.indices:
        _gathered(x, selection)  # a bad index raises here, and leaves `x` as it is
    # The write waits until `x` has let go of its old value, which it can then overwrite.
    with glue.Scope(lib.HG_EAGER, 0) if is_eager else contextlib.nullcontext():
        x._become(_updated(op, x if adds else aliasing.quietly(x), selection, value, adds))
    if is_eager and not x._handle.flags & lib.HG_TRACED:
        glue.evaluate([x])
    stored = None if adds else value
    aliasing.note_write(x, selection.dims, selection.index_map, selection.unknowns, stored)


def _as_choice(x: Var, key: Any, new: Var) -> tuple[Var, Array | Var] | None:
    """A value and a mask that broadcast against `x`, if the number of matches does not matter. The
    mask then need not be computed yet."""
    if not (is_mask(key) and key.shape == x._dims[: key.ndim] and new.ndim <= x.ndim - key.ndim):
        return None
    dims = key.shape + (1,) * (x.ndim - key.ndim)
    mask = reshape(key, dims) if isinstance(key, Var) else key.reshape(dims)
    return broadcast(new, x._dims[key.ndim :], "setitem"), mask


@implements(operator.setitem)
def setitem(x: Var, key: Key, value: VarLike) -> None:
    new = as_var(value, "setitem", x.dtype)
    if choice := _as_choice(x, key, new):
        masked_store("setitem", x, *choice)
    else:
        _update_in_place("setitem", x, key, new, adds=False)


def store_at(x: Var, key: Key, new: Var) -> Var:
    """A copy of `x` with `new`, which has its dtype, stored at `x[key]`."""
    if choice := _as_choice(x, key, new):
        value, mask = choice
        return where(mask, value, x)
    return _updated("setitem", x, select(x._dims, key), new, adds=False)


def add_at(x: VarLike, key: Key, values: VarLike) -> Var:
    """A copy of `x` with `values` added at `x[key]`. Repeated indices accumulate."""
    var = as_var(x, "add_at")
    added = storable("add_at", values, var.dtype)
    return _updated("add_at", var, select(var._dims, key), added, adds=True)


@implements((np.add, "at"))
def _add_at_in_place(x: Array | Var, key: Key, values: VarLike) -> None:
    if not isinstance(x, Var):
        raise TypeError(
            "add.at: adding a Var into a NumPy array would lose its gradient; make the target a "
            "Var, with jt.zeros for example, or wrap the function in jt.differentiable"
        )
    _update_in_place("add_at", x, key, storable("add_at", values, x.dtype), adds=True)


def slice_along(x: Var, axis: int, part: KeyItem) -> Var:
    """`x[..., part]` with `part` on the given axis."""
    return getitem(x, (*(slice(None),) * axis, part))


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
    return getitem(var, tuple(key))


@implements(np.nonzero)
def nonzero(x: VarLike) -> tuple[Var, ...]:
    """The indices of the nonzero elements, one Var per axis. It computes `x` at once."""
    return tuple(map(snapshot, reads.peek(as_var(x, "nonzero")).nonzero()))


@implements(np.fill_diagonal)
def _fill_diagonal(x: Array | Var, value: VarLike) -> None:
    if not isinstance(x, Var):
        raise TypeError(
            "fill_diagonal: a NumPy array would lose the gradient; fill a Var instead, or wrap the "
            "function in jt.differentiable"
        )
    setitem(x, (np.arange(min(x._dims)),) * x.ndim, value)


@implements(np.copyto)
def _copyto(
    target: Array | Var, source: VarLike, casting: Casting = "same_kind", where: VarLike = True
) -> None:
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
