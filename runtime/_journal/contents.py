"""Notes what is in an object that goes to code without hooks, which may read any of it."""

from __future__ import annotations

import gc
import sys
import types
import weakref
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph import tree
from .._graph.engine import glue
from .._graph.foreign import is_of_pandas
from .._graph.generators import is_generator
from .._graph.var import Var
from .._graph.wrapper import Transformed, Wrapper
from .._tracer.scope import kind_of_class
from . import attributes, purity, slots, tables
from .positions import position
from .purity import UNCHANGING

if TYPE_CHECKING:
    from .journal import Journal

DICT_VIEWS = tuple(map(type, ({}.keys(), {}.values(), {}.items())))
_INERT = UNCHANGING | {Var}
_IN_C = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
# Attributes that need no guard. SciPy's distributions keep the global generator in `_random_state`,
# and its draws are seen as they are made.
_NOT_READ = ("_random_state", "__doc__")


def read_items(journal: Journal, container: Any, is_certain: bool = True) -> Iterable[Any]:
    """Note the read of a container's own items, and return them. A dict gives its keys too."""
    items: Iterable[Any]
    if issubclass(type(container), (tuple, frozenset)):
        items = (tuple if issubclass(type(container), tuple) else frozenset).__iter__(container)
    elif journal.is_outside(container):
        if is_certain:
            journal.read_tallies(container)
        items = journal.read(slots.contents(container), is_certain)
    else:
        items = slots.contents(container).value()
    return items


def read_array(journal: Journal, array: Any) -> list[Any]:
    """Note the read of an array's elements. Returns the objects in an array of dtype object."""
    memory = journal.arrays.memory_of(array)
    if memory is not None and array.dtype.kind == "T":  # whose text lies elsewhere
        memory.has_known_use = True
        journal.read(slots.answer(_texts_in, array))
    elif memory is not None:
        memory.read(array)
    objects = np.ndarray.ravel(array).tolist() if array.dtype.kind == "O" else []
    for value in objects if memory else ():
        journal.mark(value)
    return objects


def _texts_in(array: Any) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())


def pin_decimal_context(journal: Journal) -> None:
    journal.pin(slots.answer(_decimal_settings, sys.modules["decimal"]))


def _decimal_settings(decimal: Any) -> tuple[Any, ...]:
    settings = decimal.getcontext()
    return settings.prec, settings.rounding, settings.Emin, settings.Emax


def _pin_variables(journal: Journal, function: Any) -> None:
    """Guard the variables that a function names. As a callback of a custom op it would run at each
    call, and raise if one of them had been rebound."""
    (watched,) = glue.watch([function])
    for owner, name, _ in getattr(watched, "bindings", None) or ():
        journal.pin(slots.entry(owner, name) if type(owner) is dict else slots.cell(owner, name))


def _read_attributes(journal: Journal, value: Any, is_certain: bool) -> list[Any]:
    found = [slot for slot in attributes.slots_of(journal, value) if slot.name not in _NOT_READ]
    if not journal.is_outside(value):
        return [slot.value() for slot in found]
    return [journal.read(slot, is_certain) for slot in found]


def _is_left_alone(kind: Any) -> bool:
    """Whether objects of this class need no guards. Of our own objects, the user can change only a
    primitive's rules and a sparse array."""
    can_change = issubclass(kind, Wrapper) or kind.__module__.startswith("hatchgrad.sparse")
    return kind_of_class(kind) in ("onlooker", "ours") and not can_change


class _Reader:
    """Walks through a value, and notes all that code without hooks could read in it.

    The journal sees the user's Python when it runs. So of the user's own objects this reads only
    the attributes, in case compiled code takes one, and goes no further.
    """

    def __init__(self, journal: Journal, is_thorough: bool) -> None:
        self.journal, self.is_thorough = journal, is_thorough
        self.seen: dict[int, Any] = {}
        self.users_objects: list[Any] = []

    def read(self, value: Any, is_certain: bool) -> None:
        waiting = [(value, is_certain, False)]
        while waiting:
            value, is_certain, is_in_object = waiting.pop()
            kind = type(value)
            if issubclass(kind, str):
                self.journal.use_text(value)
            if kind in _INERT or id(value) in self.seen:
                continue
            self.seen[id(value)] = value
            if purity.is_users_own(kind) and not (self.is_thorough or tree.is_dataclass(value)):
                self.users_objects.append(value)
                if is_in_object or not self.journal.is_outside(value):
                    continue
                is_certain, is_in_object = False, True
            parts = list(self._parts(value, is_certain))
            if self.journal.texts or not _INERT.issuperset(map(type, parts)):
                waiting += [(part, is_certain, is_in_object) for part in parts]

    def _parts(self, value: Any, is_certain: bool) -> Iterable[Any]:
        journal, kind = self.journal, type(value)
        if is_generator(value):
            journal.site_of_hidden_draw = position()
        if issubclass(kind, (type, types.ModuleType)) or is_generator(value):
            return ()
        if kind is types.FunctionType or kind is types.MethodType:
            _pin_variables(journal, value)
            is_of_library = kind is types.MethodType and not purity.is_users_own(
                type(value.__self__)
            )
            return [value.__self__] if is_of_library else ()
        if kind in _IN_C:
            if cause := purity.impurity_of(value):
                journal.block(cause, can_be_undone=True)
            return [getattr(value, "__self__", None)]
        if kind in (slice, partial, types.MappingProxyType, *DICT_VIEWS):
            return gc.get_referents(value)
        if issubclass(kind, weakref.ref) and journal.is_outside(value):
            return [journal.read(slots.answer(weakref.ref.__call__, value))]
        if kind.__module__ == "decimal":
            pin_decimal_context(journal)
        if kind is np.void:
            return [value.base]
        if issubclass(kind, Transformed):
            return [value._recipe[1]]
        parts: list[Any] = []
        if issubclass(kind, np.ndarray):
            parts += read_array(journal, value)
            if kind is np.memmap:  # whose attributes only tell of its file
                return parts
        elif slots.container_class(value) or issubclass(kind, (tuple, frozenset)):
            parts += read_items(journal, value, is_certain)
        elif not journal.is_outside(value):
            is_record = kind is types.SimpleNamespace or tree.is_dataclass(value)
            return _read_attributes(journal, value, is_certain) if is_record else ()
        elif is_of_pandas(kind):
            return tables.read_structure(journal, value)
        elif _is_left_alone(kind):
            return ()
        elif purity.has_hidden_state(kind):
            what = f"`{kind.__name__}` object, which was made before the call"
            journal.block(f"compiled code uses the state of a {what}")
        if kind.__dictoffset__ or purity.is_mutable_class(kind):
            parts += _read_attributes(journal, value, is_certain)
        return parts


def read_whole(
    journal: Journal, value: Any, is_certain: bool, is_thorough: bool = False
) -> list[Any]:
    """Note a read of all that `value` holds. Returns the objects of the user's classes that it came
    to. If `is_thorough`, it goes on through those too."""
    if type(value) is np.ndarray and not value.dtype.hasobject:  # the usual case
        return read_array(journal, value)
    reader = _Reader(journal, is_thorough)
    if journal.has_roots:
        reader.read(value, is_certain)
    return reader.users_objects
