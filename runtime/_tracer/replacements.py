"""The table behind `jt.override`."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any

from .._graph.context import current_journal
from .._graph.dispatch import CALLS, NO_RULE, is_key
from .._graph.engine import glue
from .registry import RESOLVERS, callee, load_rules, module_with_rules

# A list of one tuple, which has each function and its replacement in turn. Plans guard that item.
in_force: list[tuple[Any, ...]] = [()]
_replacements: dict[Any, Any] = {}
_own_rules: dict[Any, Any] = {}  # what each function had before its first replacement
_running = contextvars.ContextVar[frozenset[int]]("replacements", default=frozenset())


def _key_of(function: Any) -> Any:
    """The function's key in CALLS. Some callables, such as those of ctypes, cannot be hashed."""
    return function if is_key(function) else ("object", id(function))


def of_object(function: Any) -> Any:
    """The rule for a callable that is no key of the table, if it has been replaced."""
    return None if id(function) in _running.get() else CALLS.get(_key_of(function), NO_RULE).always


def _call(function: Any, replacement: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the replacement of a function. Within the replacement, the original is called
    instead."""
    if id(function) in (running := _running.get()):
        resolve = RESOLVERS.get(type(function), RESOLVERS[object])
        return (_own_rules.get(_key_of(function)) or resolve(function))(*args, **kwargs)
    if journal := current_journal():
        journal.mark(replacement)
        journal.is_meant = True
    token = _running.set(running | {id(function)})
    try:
        return callee(replacement)(*args, **kwargs)
    finally:
        _running.reset(token)


def replace(function: Any, replacement: Callable[..., Any] | None) -> Any:
    """Set a function's replacement, or remove it if that is None. Returns the previous one, or
    None."""
    load_rules(module_with_rules(function))
    key = _key_of(function)
    rule, previous = CALLS.get(key, NO_RULE), _replacements.pop(key, None)
    _own_rules.setdefault(key, rule.always)
    if replacement is not None:
        _replacements[key] = replacement
        shortcut = glue.Shortcut("replaced", partial(_call, function, replacement))
        CALLS[key] = rule._replace(always=shortcut)
    elif (rule := rule._replace(always=_own_rules.pop(key))) == NO_RULE:
        CALLS.pop(key, None)
    else:
        CALLS[key] = rule
    in_force[0] = tuple(part for pair in _replacements.items() for part in pair)
    glue.forget_forms()
    return previous
