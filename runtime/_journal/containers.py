"""Notes the uses of a list, a dict, a set or a deque, item by item where that is possible."""

from __future__ import annotations

import contextlib
import gc
import operator
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .._graph.var import Var
from . import contents, purity, slots
from .slots import Slot

if TYPE_CHECKING:
    from .journal import Journal

_APPENDING = ("add", "append", "appendleft", "extend", "extendleft", "__iadd__")
_COMPARING = ("count", "index", "remove", "sort", "__contains__", "__eq__", "__repr__")
_NOT_WRITING = {
    *("copy", "count", "index", "items", "keys", "values", "difference", "intersection", "union"),
    *("isdisjoint", "issubset", "issuperset", "__contains__", "__eq__", "__iter__", "__repr__"),
    *("__getitem__", "__reversed__"),
}


def behind(value: Any) -> Any:
    """The mapping that a read-only proxy or a view shows, or else the value itself."""
    is_window = type(value) is MappingProxyType or type(value) in contents.DICT_VIEWS
    return gc.get_referents(value)[0] if is_window else value


def _slot_of(container: Any, key: Any) -> Slot | None:
    """The slot of `container[key]`, or None unless the key names a single item."""
    base = slots.container_class(container)
    with contextlib.suppress(TypeError, IndexError):  # the program itself will raise it next
        if issubclass(base, dict) and type(key) is not Var:
            hash(key)
            return slots.entry(container, key)
        if base is list and type(key) in purity.UNCHANGING:
            return slots.item(container, range(list.__len__(container))[operator.index(key)])
    return None


def read_size(journal: Journal, container: Any) -> None:
    if journal.is_outside(container):
        _read_appended(journal, container)
        journal.read(slots.answer(slots.container_class(container).__len__, container))


def _read_appended(journal: Journal, container: Any) -> None:
    """Note a read of the whole container if the call has appended to it. Its length and its last
    items then depend on what was there before."""
    if (id(container), "contents") in journal.entries:
        journal.read(slots.contents(container))


def _is_plain_slice(key: Any) -> bool:
    parts = (key.start, key.stop, key.step) if type(key) is slice and key.step != 0 else (key,)
    return type(key) is slice and all(part is None or type(part) is int for part in parts)


def _items_in(items: list[Any], *bounds: Any) -> tuple[Any, ...]:
    return tuple(items[slice(*bounds)])


def read_item(journal: Journal, container: Any, key: Any, only_counts: bool = False) -> None:
    if not journal.is_outside(container):
        return
    slot = _slot_of(container, key)
    if slot is None and type(container) is list and _is_plain_slice(key):
        _read_appended(journal, container)
        journal.read_tallies(container)
        journal.read(slots.answer(_items_in, container, key.start, key.stop, key.step))
        return
    if slot is None:
        contents.read_items(journal, container)
        return
    _read_appended(journal, container)
    if slots.container_class(container) is list and key < 0:
        read_size(journal, container)
    if only_counts:
        journal.count(container, slot)
    else:
        journal.read(slot)


def read_membership(journal: Journal, container: Any, item: Any) -> None:
    base = slots.container_class(container)
    if base is not set and not issubclass(base, dict):
        journal.read_whole((container, item))
    elif journal.is_outside(container):
        _read_appended(journal, container)
        with contextlib.suppress(TypeError):
            journal.read(slots.answer(base.__contains__, container, item))


def write_item(journal: Journal, container: Any, key: Any) -> None:
    if journal.notes_writes(container):
        slot = _slot_of(container, key)
        if slot is None:
            rearrange(journal, container)
        else:
            journal.write(container, slot)


def rearrange(journal: Journal, container: Any) -> None:
    """Note a coming change that depends on what the container holds, such as a sort."""
    if journal.notes_writes(container):
        contents.read_items(journal, container)
        journal.write(container, slots.contents(container))


def append(journal: Journal, container: Any) -> None:
    if journal.notes_writes(container):
        slot = slots.contents(container)
        if journal.is_outside(container) and slot.key not in journal.entries:
            journal.tally(container, slot)
        journal.write(container, slot)


def call_method(journal: Journal, container: Any, name: str, args: Any, kwargs: Any) -> None:
    """Note a coming call of a method of the built-in class. The caller notes the arguments'
    items."""
    is_dict = isinstance(container, dict)
    if name in _COMPARING and not (name == "__contains__" and args):
        journal.read_whole((container, args))
    if name in _APPENDING:
        append(journal, container)
    elif name == "__len__":
        read_size(journal, container)
    elif name == "__contains__" and args:
        read_membership(journal, container, args[0])
    elif name in ("get", "__getitem__") and args:
        read_item(journal, container, args[0])
    elif name == "__setitem__" and args:
        write_item(journal, container, args[0])
    elif is_dict and name in ("pop", "setdefault", "__delitem__") and args:
        read_item(journal, container, args[0])
        write_item(journal, container, args[0])
    elif is_dict and name == "update" and all(type(x) is dict for x in args):
        for key in (key for given in (*args, kwargs) for key in given):
            write_item(journal, container, key)
    elif name not in _NOT_WRITING:
        rearrange(journal, container)
    elif journal.is_outside(container):
        contents.read_items(journal, container)
