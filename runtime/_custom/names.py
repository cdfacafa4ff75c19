"""Reads from a function's bytecode which outside variables it uses, and how.

native/python/outside.c looks these names up each time that an op is built.
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .._graph.engine import glue
from .._graph.sites import CODE_AS_WRITTEN

# Packages whose functions are not searched for outside variables.
_LIBRARIES = sys.stdlib_module_names | {
    *("hatchgrad", "jax", "matplotlib", "numpy", "pandas", "scipy", "torch"),
    *("_pytest", "pytest"),
}
# Uses that do not read an array's values: `x.shape`, `len(x)`, `log.append(...)`.
_UPDATING_METHODS = {"add", "append", "clear", "extend", "insert", "update"}
_NON_READING_ATTRIBUTES = {"detach", "dtype", "ndim", "numel", "shape", "size", *_UPDATING_METHODS}
_NON_READING_FUNCTIONS = {
    *("empty_like", "isinstance", "len", "ndim", "ones_like", "shape", "size", "type"),
    "zeros_like",
}
_LOADS_OF_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS_OF_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Root(NamedTuple):
    """A variable that a function names. `place` is None for a global, the cell's index for a
    closure variable, or `~position` for a parameter. A parameter counts only if a default, a
    partial or a method binds it."""

    place: int | None
    name: str


class Use(NamedTuple):
    """A use of a variable: `a.b["k"]` has the steps `("b", ("k",))`, and `len(a)` has None."""

    root: Root
    steps: tuple[Any, ...] | None
    # If it only stores into the object, or counts it up as `calls[name] += 1` does: the last step
    # to what it changes, or the variable's name. Otherwise None.
    updated: Any


class Names(NamedTuple):
    uses: tuple[Use, ...]
    uses_of_variables: tuple[Use, ...]  # without those of parameters
    assigned: tuple[Root, ...]  # by `global` or `nonlocal`
    is_installed: bool  # whether the code is that of a package in site-packages
    code: weakref.ref[CodeType]  # its callback removes this record


_known: dict[int, Names] = {}  # by the id of the code


def _instructions(code: CodeType) -> list[dis.Instruction]:
    instructions = dis.get_instructions(CODE_AS_WRITTEN.get(id(code), code))
    return [x for x in instructions if x.opname not in ("EXTENDED_ARG", "PUSH_NULL", "SWAP")]


def _steps(rest: list[dis.Instruction], at: int, name: str) -> tuple[tuple[Any, ...] | None, Any]:
    """The attributes and constant keys that are taken of a variable from instruction `at` on, and
    what is stored into there. These are the fields `steps` and `updated` of a `Use`."""
    steps: list[Any] = []
    while at + 1 < len(rest):
        this, following = rest[at], rest[at + 1]
        has_key = this.opname in _LOADS_OF_CONSTANTS and type(this.argval) in (int, str)
        if this.opname == "STORE_ATTR":
            return None, this.argval
        if has_key and following.opname == "STORE_SUBSCR":
            return None, (this.argval,)
        if this.opname in _LOADS_OF_ATTRIBUTES:
            if this.argval in _NON_READING_ATTRIBUTES:
                return None, [name, *steps][-1] if this.argval in _UPDATING_METHODS else None
            steps.append(this.argval)
            at += 1
        elif has_key and (following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"):
            steps.append((this.argval,))
            at += 2
        else:
            break
    first, second, third = [*(x.opname for x in rest[at : at + 3]), "", "", ""][:3]
    if first == "COPY" and second == "LOAD_ATTR":  # `.name += v`
        return tuple(steps), rest[at + 1].argval
    if first.startswith("LOAD_") and (second == "STORE_SUBSCR" or second == third == "COPY"):
        # `[key] = v` or `[key] += v`. A key that is no constant may be any of the container's.
        is_constant = first in _LOADS_OF_CONSTANTS and type(rest[at].argval) in (int, str)
        return tuple(steps), (rest[at].argval,) if is_constant else [name, *steps][-1]
    return tuple(steps), None


class _Mention(NamedTuple):
    name: str
    is_global: bool
    is_assignment: bool
    steps: tuple[Any, ...] | None = None
    updated: Any = None


def _mentions(code: CodeType) -> Iterator[_Mention]:
    """Each load or assignment of a variable of `code`, in it or in a function that it defines."""
    listing = _instructions(code)
    for at, instruction in enumerate(listing):
        opname, name = instruction.opname, instruction.argval
        if opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"):
            yield _Mention(name, opname.endswith("GLOBAL"), True)
        elif opname in ("LOAD_GLOBAL", "LOAD_DEREF") or "LOAD_FAST" in opname:
            *whole, name = name if isinstance(name, tuple) else (name,)  # two loads may be fused
            yield from (_Mention(first, False, False, ()) for first in whole)
            if "LOAD_FAST" in opname and name in (*code.co_cellvars, *code.co_freevars):
                continue  # it is the cell, for an inner function
            before = listing[at - 1].argval
            reads_nothing = isinstance(before, str) and before in _NON_READING_FUNCTIONS
            steps, updated = (None, None) if reads_nothing else _steps(listing, at + 1, name)
            yield _Mention(name, opname == "LOAD_GLOBAL", False, steps, updated)
        elif isinstance(inner := instruction.argval, CodeType):
            yield from (m for m in _mentions(inner) if m.is_global or m.name in inner.co_freevars)


def _names_in(function: FunctionType) -> Names:
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    places = {name: ~position for position, name in enumerate(parameters)}
    places.update((name, index) for index, name in enumerate(code.co_freevars))
    uses: dict[Use, None] = {}
    assigned: dict[Root, None] = {}
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    for mention in () if package in _LIBRARIES else _mentions(code):
        if mention.is_global or mention.name in places:
            root = Root(None if mention.is_global else places[mention.name], mention.name)
            if not mention.is_assignment:
                uses[Use(root, mention.steps, mention.updated)] = None
            elif mention.is_global or mention.name in code.co_freevars:
                assigned[root] = None
    key, known = id(code), _known
    reference = weakref.ref(code, lambda _: known.pop(key, None))
    of_variables = tuple(use for use in uses if (use.root.place or 0) >= 0)
    is_installed = "-packages" in code.co_filename
    known[key] = Names(tuple(uses), of_variables, tuple(assigned), is_installed, reference)
    return known[key]


def reads_values(function: Any, name: str) -> bool:
    """Whether a function may read the values in its variable `name`. False if it only asks for
    their type or size."""
    names = _known.get(id(getattr(function, "__code__", None)))
    uses = [use for use in names.uses if use.root.name == name] if names else []
    return not uses or any(use.steps is not None for use in uses)


glue.configure("known_names", _known)
glue.configure("names_in", _names_in)
