"""Decides for each call into pandas whether it is followed, runs as it is, or takes a rule."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._array.adoption import real_array, var_in
from ..._graph.convert import adopted
from ..._graph.dispatch import CALLS, NO_RULE, implements
from ..._graph.engine import glue
from ..._graph.refusals import NoRuleError
from ..._graph.var import Var
from ..._tracer import item_hooks, operands, registry, unfollowed
from ..._tracer.errors import name_of
from ..._tracer.scope import MISSING, has_followed, kind_of_function
from . import groups, moves, objects, windows  # noqa: F401
from .private import ACCELERATING, LOOKING, REPLACED, STORING


def _may_be_active(value: Any) -> bool:
    """Whether a value may lead to an active one. A generator or a user's function always may, since
    it can reach a Var by any name."""
    kind = type(value)
    if kind is types.FunctionType:
        cells = value.__closure__ or ()
        return kind_of_function(value) == "user" or any(map(_cell_may_be_active, cells))
    return kind is types.GeneratorType or operands.is_active_leaf(value)


def _cell_may_be_active(cell: types.CellType) -> bool:
    def is_sought(value: Any) -> bool:
        is_users = type(value) is types.FunctionType and kind_of_function(value) == "user"
        return is_users or operands.is_active_leaf(value)

    return operands.is_within_pandas([cell], is_sought)


def _as_stored(value: Any) -> Any:
    """A real ndarray in place of a Var's array. pandas' compiled classes slice the arrays that they
    hold, and take only real ones."""
    is_array = type(value) is Var and value._is_array
    return (
        real_array(value)
        if is_array
        else np.ndarray.view(value, np.ndarray)
        if type(value) in operands.ARRAYS
        else value
    )


def _as_looked_at(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_looked_at, value))
    is_of_objects = type(value) is np.ndarray and value.dtype.hasobject
    if is_of_objects and operands.any_active([value]):
        return np.frompyfunc(_as_looked_at, 1, 1)(value)
    return value._blank() if type(value) is Var else value


def _call_compiled(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if name in STORING or (
        isinstance(function, type) and any(x.__name__ in STORING for x in function.__mro__)
    ):
        return function(*map(_as_stored, args), **{k: _as_stored(x) for k, x in kwargs.items()})
    if name in LOOKING:
        return function(*map(_as_looked_at, args), **kwargs)
    if operands.is_active_leaf(getattr(function, "__self__", None)):
        raise NoRuleError(name_of(function))
    return unfollowed.call_compiled(function, *args, **kwargs)


def _rule_for(function: Any) -> Callable[..., Any] | None:
    """The rule for a function of pandas, found by name. A kernel's dtype suffix is dropped
    first."""
    name = str(getattr(function, "__name__", ""))
    stem = name.partition("_float")[0].partition("_complex")[0]
    rule: Callable[..., Any] | None = CALLS.get(("pandas", stem), NO_RULE).when_active
    return rule


def _by_position(method: Any, args: Any) -> Any:
    """`series.iloc`, if a traced label is looked up in a Series that is numbered from zero, and
    otherwise None. A lookup by label would need a recorded path for each label."""
    if method.__name__ != "__getitem__" or not (args and item_hooks.is_traced_index(args[0])):
        return None
    series = getattr(method.__self__, "obj", method.__self__)
    labels = series.index if operands.is_table(series) and series.ndim == 1 else None
    is_numbered = (
        getattr(labels, "_range", None) == range(len(labels)) if labels is not None else False
    )
    is_by_label = not type(method.__self__).__name__.startswith("_i")
    return series.iloc if is_numbered and is_by_label and args[0] >= 0 else None


@implements(registry.call_pandas)
def call_pandas(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if getattr(function, "__name__", "") in ACCELERATING and adopted:
        return False
    given = (function, *args, *kwargs.values())
    if not (operands.is_within_pandas(given, _may_be_active) or operands.any_active(given[1:])):
        return unfollowed.call_on_constants(function, args, kwargs)
    is_method = type(function) is types.MethodType
    if is_method and (positions := _by_position(function, args)) is not None:
        return item_hooks.container(positions, args[0])[args[0]]
    inner = function.__func__ if is_method else function
    is_compiled = type(inner) is not types.FunctionType
    if (is_compiled or inner.__name__ in REPLACED) and (rule := _rule_for(function)):
        return rule(function, *args, **kwargs)
    if not is_compiled:
        if inner.__name__ in ("eval", "query"):
            raise NoRuleError(name_of(function))
        return registry.followed(inner)(*[function.__self__] if is_method else (), *args, **kwargs)
    if isinstance(function, type) and any(
        has_followed(function, x) for x in ("__init__", "__new__")
    ):
        return registry.construct(function, *args, **kwargs)
    return _call_compiled(function, args, kwargs)


@implements(registry.cached_by_pandas)
def _cached(subject: Any, descriptor: Any) -> Any:
    if operands.is_pandas(subject) and not operands.is_within_pandas([subject], _may_be_active):
        return descriptor.__get__(subject, type(subject))
    if registry.callee(getattr)(subject, "_cache", None) is None:
        registry.callee(setattr)(subject, "_cache", {})
    cache, name = registry.callee(getattr)(subject, "_cache"), descriptor.name
    if (value := registry.callee(cache.get)(name, MISSING)) is MISSING:
        value = registry.callee(descriptor.fget)(subject)
        item_hooks.target(cache, name, value)[name] = value
    return value


@implements(registry.with_real_values)
def _with_real_values(table: Any) -> Any:
    known: dict[int, Any] = {}

    def note(value: Any) -> bool:
        if (var := var_in(value)) is not None:
            known[id(value)] = np.array(glue.value(var))
        return False

    if not operands.is_table(table):
        return table
    operands.is_within_pandas([table], note)
    shown = table.copy(deep=False)
    for own, block in zip(table._mgr.blocks, shown._mgr.blocks):
        block.values = known.get(id(own.values), block.values)
    return shown
