"""What a call of code without hooks reads of its arguments, for each sort of such code."""

from __future__ import annotations

import functools
import io
import operator
import pickle
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.context import context, unjournaled
from .._graph.words import words
from .._tracer import operands, registry
from . import attributes, containers, contents, purity, slots, tables
from .operands import is_traced, use_items, use_layout, use_size, use_whole
from .positions import position

if TYPE_CHECKING:
    from .journal import Journal

# A note gets a call's arguments before the call, and returns None or a call to make instead. See
# `glue.call_noted`.
Note = Callable[[tuple[Any, ...], dict[str, Any]], Any]

CACHE = type(functools.cache(len))
BOUND_IN_C = (types.BuiltinFunctionType, types.MethodWrapperType)
_OF_LAYOUTS = {np.empty_like, np.ndim, np.ones_like, np.shape, np.size, np.zeros_like}
# Compiled code that reads the attributes of any object, to any depth.
_THOROUGH_METHODS = ("__getstate__", "__reduce__", "__reduce_ex__", "format", "format_map")
_SHOWING = words(
    "critical debug error exception flush info log pp pprint print warning write writelines"
)


def _journal() -> Journal:
    return context.journal  # type: ignore[return-value]


def pin_identity(journal: Journal, array: Any) -> None:
    """Keep another array from taking this one's place. A plan takes a slot's new array as an input
    only if the old one was found nowhere else."""
    if id(array) in journal.sightings:
        journal.sightings[id(array)] += 1


def whole(answer: Any, args: Any, kwargs: dict[str, Any], is_one_op: bool = False) -> Any:
    """The note for NumPy, SciPy and hatchgrad, which read their arguments whole, and can take an
    input of the plan in the place of an array."""
    journal = _journal()
    is_op = is_one_op and any(map(is_traced, args))
    new_args = [use_whole(journal, x, is_op) for x in args]
    new_kwargs = {name: use_whole(journal, x) for name, x in kwargs.items()}
    old, new = operands.all_of(args, kwargs), operands.all_of(new_args, new_kwargs)
    return None if all(map(operator.is_, old, new)) else partial(answer, *new_args, **new_kwargs)


def real(args: Any, kwargs: dict[str, Any]) -> None:
    """The note for code that reads its arguments whole, and needs real arrays."""
    for value in operands.all_of(args, kwargs):
        _journal().read_whole(value)


def unknown(cause: str, subject: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """The note for compiled code that may do anything. It blocks a replay, unless it gets a traced
    value, since each replay then calls it."""
    if not operands.any_traced((args, kwargs), "fc"):
        _journal().block(cause)
    _journal().read_whole((subject, args, kwargs))


def items(answer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The note for a function that only iterates over its arguments."""
    journal = _journal()
    is_data = [not (callable(x) or purity.is_users_own(type(x))) for x in args]
    new_args = [use_items(journal, x) if on else x for x, on in zip(args, is_data)]
    return None if all(map(operator.is_, args, new_args)) else partial(answer, *new_args, **kwargs)


def thorough(args: Any, kwargs: dict[str, Any]) -> None:
    """The note for code that reads the attributes of any object, to any depth."""
    contents.read_whole(_journal(), (args, kwargs), is_certain=True, is_thorough=True)


def _layouts(args: Any, kwargs: dict[str, Any]) -> None:
    for value in operands.all_of(args, kwargs):
        if type(value) is np.ndarray:
            use_layout(_journal(), value)
        else:
            _journal().read_whole(value)


def _size(args: Any, kwargs: dict[str, Any]) -> None:
    for value in args:
        use_size(_journal(), value)


def _own_attributes(args: Any, kwargs: dict[str, Any]) -> None:
    for value in args:
        attributes.read(_journal(), value, "__dict__")


def _names(args: Any, kwargs: dict[str, Any]) -> None:
    for value in args:
        if (own := attributes.own_attributes(_journal(), value)) is not None:
            containers.read_size(_journal(), own)


def _identity(args: Any, kwargs: dict[str, Any]) -> None:
    for value in args:
        pin_identity(_journal(), value)


def _deletion(args: Any, kwargs: dict[str, Any]) -> None:
    if len(args) == 2 and type(args[1]) is str:
        attributes.write(_journal(), *args)


def _scopes(args: Any, kwargs: dict[str, Any]) -> None:
    """The note for `eval` and `exec`. Their frame will show the globals that it reads, but not the
    locals."""
    real(args[:1], {})
    for names in (*args[2:], kwargs.get("locals")):
        if slots.container_class(names):
            containers.rearrange(_journal(), names)


BY_FUNCTION: dict[Any, Note] = {
    **dict.fromkeys(_OF_LAYOUTS, _layouts),
    **dict.fromkeys((pickle.dumps, pickle.dump), thorough),
    **{len: _size, vars: _own_attributes, dir: _names, id: _identity, delattr: _deletion},
    **{eval: _scopes, exec: _scopes},
}


def asked_again(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The note for a cache, a weak reference or a context variable. Its guard makes the same
    call."""
    if operands.any_active((args, kwargs)):
        return None

    journal, ask = _journal(), partial(function, **kwargs) if kwargs else function
    if type(function) is CACHE and function.cache_info().maxsize == 0:  # which is no cache
        return partial(registry.callee(function.__wrapped__), *args, **kwargs)

    if journal.is_extra:  # which needs no guard
        own = (
            journal.caches.instead_of(function, args, kwargs)
            if type(function) is CACHE
            else function
        )
        if own is not function:
            return partial(own, *args, **kwargs)

    def call() -> Any:
        with unjournaled():
            if journal.is_extra:
                journal.mark(result := function(*args, **kwargs))
                return result
            before = function.cache_info() if type(function) is CACHE else None
            result = function(*args, **kwargs)
            is_full = before is not None and before.currsize == before.maxsize
            if is_full and function.cache_info().misses > before.misses:  # type: ignore[union-attr]
                journal.block("a full cache drops an entry, which a guard would compute again")
                journal.forget(function)
                return result
            journal.read(slots.Slot((id(function), args, *kwargs.items()), ask, args))
        return result

    return call


def _subclasses_of(kind: type) -> tuple[type, ...]:
    return tuple(type.__subclasses__(kind))


def method_in_c(function: Any, answer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    journal, name = _journal(), function.__name__
    subject, *rest = (function.__self__, *args) if type(function) in BOUND_IN_C else args or [None]
    if name == "__getattribute__" and rest and type(rest[0]) is str:
        attributes.read(journal, subject, rest[0])
    elif name == "__subclasses__":
        journal.read(slots.answer(_subclasses_of, subject))
    elif name in ("__setattr__", "__delattr__") and rest and type(rest[0]) is str:
        attributes.write(journal, subject, rest[0])
    elif name in _THOROUGH_METHODS:
        thorough((None if type(subject) is str else subject, rest), kwargs)
    elif slots.container_class(container := containers.behind(subject)):
        containers.call_method(journal, container, name, rest, kwargs)
        if name in ("extend", "extendleft", "update", "__iadd__", "__init__"):
            items(answer, rest, {})
        elif name not in ("add", "append", "appendleft", "insert", "__setitem__"):
            journal.use_text(*rest[:1])
    elif name not in ("__init__", "__init_subclass__") or journal.is_outside(subject):
        journal.read_whole(subject)
        is_of_numpy = issubclass(type(subject), (np.ndarray, np.ufunc))
        return whole(answer, args, kwargs) if is_of_numpy else real(rest, kwargs)
    return None


def output(answer: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The note for printing and logging, which a replay leaves out unless the program can read the
    text back."""
    journal, file = _journal(), kwargs.get("file") or sys.stdout
    if isinstance(file, io.StringIO) and file is not journal.stdout:
        journal.read_whole((args, kwargs, file))
        if operands.any_traced(args):
            journal.note_text("")  # which is part of any text
    journal.has_output = True
    is_own_file = (
        isinstance(file, io.StringIO) and "file" in kwargs and not journal.is_outside(file)
    )
    if journal.is_muted and name in _SHOWING and not is_own_file:
        return type(None)

    def call() -> Any:
        with unjournaled():
            return answer(*args, **kwargs)

    return call


def date(usual: Note, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(type(x) is str and x.lower() in ("now", "today") for x in args):
        _journal().block("it uses the clock", can_be_undone=True)
    return usual(args, kwargs)


def warning_filter(usual: Note, args: Any, kwargs: dict[str, Any]) -> Any:
    """The note for a filter of warnings. One that raises or records them blocks a replay, since
    NumPy warns of a division by zero and the like where ops on Vars do not."""
    action = args[0] if args else kwargs.get("action")
    if kwargs.get("record") or (type(action) is str and action == "error"):
        _journal().block("it catches warnings", can_be_undone=True)
        _journal().needs_plain_run = True
    return usual(args, kwargs)


def expression(usual: Note, args: Any, kwargs: dict[str, Any], is_method: bool = True) -> Any:
    """The note for pandas' `eval` and `query`, which read their caller's variables. The methods of
    a DataFrame do so only after an `@`."""
    if args and type(args[0]) is str and ("@" in args[0] or not is_method):
        _journal().block("pandas reads variables by their names", can_be_undone=True)
    return usual(args, kwargs)


def of_a_table(table: Any, name: str, usual: Note, args: Any, kwargs: dict[str, Any]) -> Any:
    """The note for a method of an outside object of pandas, which may write into it."""
    if kwargs.get("inplace") or name in ("__setitem__", "insert", "isetitem", "pop", "update"):
        tables.before_write(_journal(), table)
    return usual(args, kwargs)


def counting_rule(name: str, is_solver: bool, note: Note, args: Any, kwargs: Any) -> Any:
    """Count the call of a rule for `explain`, and then apply its usual note."""
    rules = _journal().rules
    if rules is not None and (is_solver or operands.any_active((args, kwargs))):
        key = name, position()
        rules[key] = rules.get(key, 0) + 1
    return note(args, kwargs)
