"""The places that hold state outside a call: variables, attributes, items and containers."""

from __future__ import annotations

import array
import collections
from collections.abc import Callable, Hashable
from functools import partial
from types import CellType
from typing import Any, NamedTuple

from .._graph.engine import glue
from .._graph.sameness import MISSING

# The containers that can change. OrderedDict keeps its order apart from the dict that it is.
_CONTAINERS = (list, collections.OrderedDict, dict, set, collections.deque, bytearray, array.array)
_CELL_CONTENTS = vars(CellType)["cell_contents"]


class Slot(NamedTuple):
    """One place that holds state. `read(*arguments)` gives its value, or MISSING, and runs no code
    of the user's."""

    key: Hashable  # tells it from all others while its owner is alive
    read: Callable[..., Any]
    arguments: tuple[Any, ...]
    write: Callable[[Any], None] | None = None  # sets the value, or given MISSING deletes it
    name: str = ""  # for messages

    @property
    def is_contents(self) -> bool:
        return self.read in (glue.entries, tuple, _items_of)

    def value(self) -> Any:
        return self.read(*self.arguments)


def container_class(value: Any) -> Any:
    """The built-in mutable container class of the value, or None. Calling the methods of that class
    bypasses any subclass."""
    kind = type(value)
    if kind is list or kind is dict:
        return kind
    is_one = issubclass(kind, _CONTAINERS)
    return next(base for base in _CONTAINERS if issubclass(kind, base)) if is_one else None


def _set_entry(entries: Any, key: Any, value: Any) -> None:
    base = container_class(entries)
    if value is not MISSING:
        base.__setitem__(entries, key, value)
    elif dict.__contains__(entries, key):
        base.__delitem__(entries, key)


def entry(entries: dict[Any, Any], key: Any) -> Slot:
    """An entry of a dict, which may be that of a module's variables or an object's attributes."""
    write, name = partial(_set_entry, entries, key), key if type(key) is str else ""
    return Slot((id(entries), "entry", key), glue.entry, (entries, key), write, name)


def item(items: list[Any], index: int) -> Slot:
    """An item of a list. `index` is within the list, and not negative."""
    write = partial(list.__setitem__, items, index)
    return Slot((id(items), "item", index), list.__getitem__, (items, index), write)


def _set_field(owner: Any, descriptor: Any, value: Any) -> None:
    if value is MISSING:
        descriptor.__delete__(owner)
    else:
        descriptor.__set__(owner, value)


def field(owner: Any, descriptor: Any, name: str = "") -> Slot:
    """What a descriptor in C gives: one of `__slots__`, or a field of a compiled class."""
    write, name = partial(_set_field, owner, descriptor), name or descriptor.__name__
    return Slot((id(owner), descriptor), glue.field, (owner, descriptor), write, name)


def cell(variable: CellType, name: str) -> Slot:
    return field(variable, _CELL_CONTENTS, name)


def _set_on_class(kind: type, name: str, is_own: bool, value: Any) -> None:
    if is_own:
        type.__setattr__(kind, name, value)
    elif name in vars(kind):
        type.__delattr__(kind, name)


def class_attribute(kind: type, name: str) -> Slot:
    """An attribute of a class, as it is found in the class or its bases."""
    write = partial(_set_on_class, kind, name, name in vars(kind))
    return Slot((id(kind), "class", name), glue.class_attribute, (kind, name), write, name)


def answer(function: Callable[..., Any], subject: Any, *more: Hashable) -> Slot:
    """What a function that changes nothing says about an object, such as its length."""
    return Slot((id(subject), function, *more), function, (subject, *more))


def _items_of(container: Any) -> tuple[Any, ...]:
    base = container_class(container)
    if base is collections.OrderedDict:
        return tuple(part for pair in base.items(container) for part in pair)
    return tuple(base.__iter__(container))


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    base = container_class(container)
    if issubclass(base, dict):
        base.clear(container)
        for key, value in zip(items[::2], items[1::2]):
            base.__setitem__(container, key, value)
    elif base is array.array:
        container[:] = array.array(container.typecode, items)
    else:
        base.clear(container)
        (base.update if base is set else base.extend)(container, items)


def contents(container: Any) -> Slot:
    """All of a container's items, as a tuple. Those of a dict are its keys and values in turn."""
    is_dict, is_list = container_class(container) is dict, type(container) is list
    read: Any = glue.entries if is_dict else tuple if is_list else _items_of
    return Slot((id(container), "contents"), read, (container,), partial(_refill, container))
