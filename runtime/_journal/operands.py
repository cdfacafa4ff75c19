"""Notes an object's use as an operand, and puts in its place any input that stands for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph import reads
from .._graph.var import Var
from .._tracer import operands
from .._tracer.scope import has_followed
from . import attributes, containers, contents, purity, slots, tables
from .arrays import is_array

if TYPE_CHECKING:
    from .journal import Journal


def use_whole(journal: Journal, value: Any, meets_traced_value: bool = False) -> Any:
    """Note an operand of arithmetic, or an argument of NumPy's. Returns what to use in its
    place."""
    kind, arrays = type(value), journal.arrays
    if kind is np.ndarray:
        value = arrays.input_for(value, meets_traced_value)
    elif kind in (list, tuple, dict):
        items = value.values() if kind is dict else value
        # Only one level, since all that is in a copy counts as made by the call.
        if arrays.stand_ins and arrays.stand_ins.has_any(contents.read_items(journal, value)):
            new = map(arrays.input_for, items)
            value = dict(zip(value, new)) if kind is dict else kind(new)
    if type(value) is not Var and (type(value) not in operands.NUMBERS):
        journal.read_whole(value)
    return value


def is_traced(value: Any) -> bool:
    return type(value) is Var and reads.is_traced(value)


def is_seen_by_hooks(value: Any, method: str) -> bool:
    """Whether Python that the journal sees will serve this special method."""
    kind = type(value)
    is_of_user = purity.is_users_own(kind)
    return is_of_user or (not issubclass(kind, np.ndarray) and _has_users(kind, method))


def _has_users(kind: Any, method: str) -> bool:
    owner = next((base for base in kind.__mro__ if method in vars(base)), object)
    return owner is not object and has_followed(kind, method) and purity.is_of_user(owner)


def use_items(journal: Journal, value: Any) -> Any:
    """Note a value that is iterated over, and return what to use in its place. The items are noted
    when they are used in turn."""
    container = containers.behind(value)
    if type(container) in (tuple, frozenset) or is_seen_by_hooks(container, "__iter__"):
        return value
    if slots.container_class(container) is None:
        return use_whole(journal, value)
    # Compiled code may look into an item, as `dict` does into a pair and `any` for its length.
    items = list(contents.read_items(journal, container)) if journal.is_outside(container) else ()
    for item in items if list in map(type, items) else ():
        if type(item) is list:
            contents.read_items(journal, item, is_certain=False)
    return value


def use_size(journal: Journal, value: Any, method: str = "__len__") -> None:
    container = containers.behind(value)
    attributes.read_on_class(journal, type(container), "__len__")
    if type(container) in (tuple, frozenset) or is_seen_by_hooks(container, method):
        return
    if slots.container_class(container):
        containers.read_size(journal, container)
    elif method == "__len__" and is_array(value):
        use_layout(journal, value)
    elif not (method == "__len__" and tables.read_labels(journal, value)):
        journal.read_whole(value)


def use_layout(journal: Journal, array: Any) -> None:
    """Note a use of an array that does not depend on its elements."""
    if memory := journal.arrays.memory_of(array):
        memory.has_known_use = True
