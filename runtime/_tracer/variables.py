"""Reads from bytecode which outside variables a function uses, and which of its loads only count.

A load *only counts* if its value goes nowhere but back where it came from, as in `calls += 1`. Such
a read cannot change a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

_OF_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_OF_CELLS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_TO_GLOBALS = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_NAME", "DELETE_NAME")
_TO_CELLS = ("STORE_DEREF", "DELETE_DEREF")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_TO_A_TARGET = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", *_CONSTANTS)


class Uses(NamedTuple):
    """The names of the variables that a function uses. A variable that only counts is in `counted`
    and `assigned`, but not in `read`."""

    read: set[str]
    counted: set[str]
    assigned: set[str]


class Variables(NamedTuple):
    of_module: Uses
    of_closure: Uses  # with the uses by the functions that it defines
    imports: set[str]
    attributes: set[str]  # the names that it loads, apart from methods and loads that only count


def _name_in(instruction: Any) -> Any:
    argument = instruction.arg
    argument = argument[-1] if isinstance(argument, tuple) else argument  # after its flags
    return getattr(argument, "name", argument)


def _is_subscript(instruction: Any) -> bool:
    name: str = instruction.arg.name if instruction.name == "BINARY_OP" else instruction.name
    return name in ("BINARY_SUBSCR", "SUBSCR")


def _store_after_step(code: Sequence[Any], at: int) -> int | None:
    """The position of the store, if the load at `at` is followed by `+ constant` or `- constant`
    and then by a store. Otherwise None."""
    following = code[at + 1 : at + 3]
    names = [instruction.name for instruction in following]
    if len(names) < 2 or names[0] not in _CONSTANTS or names[1] != "BINARY_OP":
        return None
    if not following[1].arg.name.endswith(("ADD", "SUBTRACT")):
        return None
    end = at + 3
    while code[end].name.startswith(_TO_A_TARGET):
        end += 1
    return end if code[end].name.startswith("STORE_") else None


def only_counts(code: Sequence[Any], at: int) -> bool:
    """Whether the instruction at `at` loads an attribute or an item that only counts, as in `a.n +=
    k` or `a.n = a.n + 1`. The journal checks that the store goes to the same object."""
    load = code[at]
    is_item = _is_subscript(load)
    if not (is_item or load.name == "LOAD_ATTR"):
        return False
    copies = [(x.name, x.arg) for x in code[max(at - 1 - is_item, 0) : at] if x.name == "COPY"]
    if copies == ([("COPY", 2)] * 2 if is_item else [("COPY", 1)]):
        return True
    end = _store_after_step(code, at)
    if end is None or code[end].name != ("STORE_SUBSCR" if is_item else "STORE_ATTR"):
        return False
    return is_item or _name_in(code[end]) == _name_in(load)


def _variable_only_counts(code: Sequence[Any], at: int, stores: set[Any]) -> bool:
    """Whether the load of a variable at `at` only counts. In `n += k`, the load and the store have
    the same place in the source."""
    load, end = code[at], _store_after_step(code, at)
    if load.location and load.location.col_offset is not None and load.location in stores:
        return True
    is_to_variable = end == at + 3 and code[at + 3].name in (*_TO_GLOBALS, *_TO_CELLS)
    return is_to_variable and _name_in(code[at + 3]) == _name_in(load)


def variables_in(code: Sequence[Any], of_nested: Any) -> Variables:
    """Find the variables that a list of `bytecode` instructions uses. `of_nested` gives the
    `Variables` of the code of a function that is defined in it."""
    found = Variables(Uses(set(), set(), set()), Uses(set(), set(), set()), set(), set())
    stores = {x.location for x in code if x.name in (*_TO_GLOBALS, *_TO_CELLS)}
    for at, instruction in enumerate(code):
        name = instruction.name
        uses = found.of_closure if name.endswith("DEREF") else found.of_module
        if name in _OF_GLOBALS or name in _OF_CELLS:
            counts = bool(stores) and _variable_only_counts(code, at, stores)
            (uses.counted if counts else uses.read).add(_name_in(instruction))
        elif name in _TO_GLOBALS or name in _TO_CELLS:
            uses.assigned.add(_name_in(instruction))
        elif name == "LOAD_ATTR" and not only_counts(code, at):
            is_method = isinstance(instruction.arg, tuple) and instruction.arg[0]
            found.attributes.update(() if is_method else [_name_in(instruction)])
        elif name == "IMPORT_NAME":
            found.imports.add(instruction.arg)
        elif name == "LOAD_CONST" and isinstance(inner := instruction.arg, CodeType):
            for own, nested in zip(found.of_closure, of_nested(inner).of_closure):
                own.update(nested.intersection(inner.co_freevars))
    return found
