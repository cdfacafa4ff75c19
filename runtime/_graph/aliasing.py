"""Notices when a Var is used whose value NumPy would have changed through an alias.

Vars are values, but each one that is a view or has views knows its `Place` in the memory that NumPy
would have shared. A write is entered in `missed` of the other places that it overlaps, and the glue
calls `_warn` when a handle with such an entry is used.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .engine import glue, lib
from .regions import IndexMap, Region, RegionIndex
from .sites import user_site, warn_once
from .spec import Array, Dims

if TYPE_CHECKING:
    from .var import Var

_MOST_MISSED = 64  # past this many writes, all of a Var counts as out of date
_TOO_FEW_TO_INDEX = 4
_numbers = itertools.count()


class AliasWarning(UserWarning):
    """A Var is used whose value NumPy would have changed, through a view or its base."""


AliasWarning.__module__ = "hatchgrad"


class Write:
    __slots__ = ("holder", "region", "site")

    def __init__(self, region: Region, site: str, holder: int | None) -> None:
        self.region = region
        self.site = site
        self.holder = holder  # the number of the place whose value has it, for a store back


class _Memory:
    def __init__(self, root: Var) -> None:
        self.whole = Region.whole(root._dims)
        self.is_in_c_order = not root._handle.flags & lib.HG_REORDERED
        # Most views die before any write, so they are indexed only when there is one.
        self.newcomers: list[weakref.ref[Place]] = []
        self.room = 16  # for newcomers, before the dead ones are dropped
        self.index: RegionIndex[Place] | None = None

    def admit(self, place: Place) -> None:
        self.newcomers.append(weakref.ref(place))
        if len(self.newcomers) > self.room:
            self.newcomers = [reference for reference in self.newcomers if reference() is not None]
            self.room = 2 * len(self.newcomers) + 16

    def places_near(self, region: Region) -> list[Place]:
        alive = [place for reference in self.newcomers if (place := reference()) is not None]
        if len(alive) <= _TOO_FEW_TO_INDEX:
            self.newcomers = list(map(weakref.ref, alive))
            return alive if self.index is None else [*alive, *self.index.near(region)]
        self.index, self.newcomers = self.index or RegionIndex(self.whole.dims), []
        for place in alive:
            self.index.add(place, place.region)
        return list(self.index.near(region))


class Place:
    """Where a Var would be. Unless it `is_exact`, that is somewhere within the region."""

    __slots__ = (
        "__weakref__",
        "is_exact",
        "is_writable",
        "memory",
        "missed",
        "number",
        "origin",
        "region",
    )

    def __init__(self, var: Var, memory: _Memory, region: Region) -> None:
        self.memory, self.region, self.number = memory, region, next(_numbers)
        self.is_exact = self.is_writable = True
        self.origin: object = None  # what it was indexed from, and how
        self.missed: list[Write] = []
        var._handle.place, var._handle.missed = self, self.missed
        memory.admit(self)

    def part(self, dims: Sequence[int], index_map: IndexMap) -> Region:
        return self.region.mapped(dims, index_map) if self.is_exact else self.region

    def has_lost_count(self) -> bool:
        """Whether it has missed too many writes to tell them apart."""
        return bool(self.missed) and self.missed[0].holder is None

    def miss(self, write: Write) -> None:
        self.missed.append(write)
        if len(self.missed) > _MOST_MISSED:
            self.missed[:] = [Write(self.region, write.site, None)]


def _warn(missed: list[Write]) -> None:
    warn_once(
        f"this Var shares its memory in NumPy with one that was written at {missed[-1].site}, but "
        "Vars are values, so it still holds the old numbers; write to the Var that you go on to "
        "use (`x[i, j] = v`, or `x[i] = row` afterwards), take views after the write, wrap the "
        "function in jt.differentiable, or take a .copy() if the old numbers are what you mean",
        AliasWarning,
    )


glue.configure("on_stale", _warn)


def quietly(var: Var) -> Var:
    """The same var, for an op that does not look at all of its value."""
    return glue.pin(var) if var._handle.missed else var


def is_array(var: Var) -> bool:
    """Whether NumPy would hold an array, and not an immutable scalar."""
    return var._handle.is_array or bool(var._dims)


def _place_of(base: Var) -> Place:
    if base._handle.place is not None:
        return base._handle.place
    memory = _Memory(base)
    return Place(base, memory, memory.whole)


def _join(view: Var, base: Place, region: Region, is_exact: bool = True) -> Place:
    view._handle.is_array = True
    place = Place(view, base.memory, region)
    place.is_exact, place.is_writable = is_exact and base.is_exact, base.is_writable
    if base.missed:
        place.missed += [write for write in base.missed if write.region.overlaps(region)]
    return place


def _origin(base: Place, dims: Sequence[int], index_map: IndexMap, indices: Sequence[Var]) -> Any:
    return base.number, dims, index_map, [id(index._handle) for index in indices]


def note_view(view: Var, base: Var, index_map: IndexMap, is_writable: bool = True) -> Var:
    if is_array(base):
        whole = _place_of(base)
        place = _join(view, whole, whole.part(view._dims, index_map))
        place.is_writable &= is_writable
    return view


def note_indexing(
    view: Var, base: Var, dims: Sequence[int], index_map: IndexMap, indices: Sequence[Var]
) -> None:
    """`indices` are scalars whose values are not known, for the leading axes of `dims`."""
    if is_array(base):
        whole = _place_of(base)
        place = _join(view, whole, whole.part(dims, index_map), is_exact=not indices)
        place.origin = _origin(whole, dims, index_map, indices)
    view._handle.is_array = True


def note_any_view(view: Var, base: Var) -> None:
    """It is not known which part of `base` the view has."""
    whole = _place_of(base)
    _join(view, whole, whole.region, is_exact=False)


def note_reshape(view: Var, base: Var, is_ravel: bool) -> Var:
    if not is_array(base):
        return view
    view._handle.is_array = True
    if 0 not in view._dims:
        whole = _place_of(base)
        region = whole.region.reshaped(view._dims, is_ravel) if whole.is_exact else None
        if region is not None:
            _join(view, whole, region)
        elif not (whole.is_exact and whole.memory.is_in_c_order):
            _join(view, whole, whole.region, is_exact=False)  # NumPy might not have copied
    return view


def note_read(base: Var, dims: Sequence[int], index_map: IndexMap) -> None:
    """A part of `base` is copied out."""
    place = base._handle.place
    if place is not None and place.missed:
        region = place.part(dims, index_map)
        if missed := [write for write in place.missed if write.region.overlaps(region)]:
            _warn(missed)


def _known_values(indices: Sequence[Var], dims: Dims) -> list[Array]:
    state = lib.HG_COMPUTED | lib.HG_TRACED
    are_known = all(index._handle.flags & state == lib.HG_COMPUTED for index in indices)
    if not are_known:
        return []
    values = [glue.value(quietly(index)) for index in indices]
    return [np.broadcast_to(v, dims) if v.dtype == bool else v for v in values]


def _spread(writer: Place, region: Region, indices: Sequence[Var] = ()) -> None:
    if 0 in region.dims or not writer.is_writable:  # NumPy would have refused the latter
        return
    write = None
    picks = _known_values(indices, region.dims) if indices and writer.is_exact else ()
    for place in writer.memory.places_near(region):
        if place is writer or place.has_lost_count():
            continue
        if place.region is writer.memory.whole or region.overlaps(place.region, picks):
            write = write or Write(region, user_site(), writer.number)
            place.miss(write)


def note_overwrite(target: Var) -> None:
    """All of `target` is written."""
    place = target._handle.place
    if place is not None:
        place.missed.clear()
        _spread(place, place.region)


def note_write(
    target: Var, dims: Sequence[int], index_map: IndexMap, indices: Sequence[Var], value: Any = None
) -> None:
    """`value` is stored in a view of `target`, at `indices` along its leading axes or a mask."""
    place = target._handle.place
    if place is None:
        return
    source: Place | None = getattr(getattr(value, "_handle", None), "place", None)
    if source and not source.missed and source.origin == _origin(place, dims, index_map, indices):
        # The last step of `x[i] += y`. In NumPy it changes nothing, and here `x` catches up.
        for write in [write for write in place.missed if write.holder == source.number]:
            write.holder = place.number
            place.missed.remove(write)
        return
    if not indices and tuple(dims) == target._dims:
        place.missed.clear()
    _spread(place, place.part(dims, index_map), indices)


def may_share_memory(variables: Sequence[Var]) -> bool:
    """Whether any two of them are one Var, or views of one."""
    handles = [var._handle for var in variables]
    owners = {id(handle.place.memory if handle.place else handle) for handle in handles}
    return len(owners) < len(handles)
