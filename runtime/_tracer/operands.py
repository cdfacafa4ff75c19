"""Between what a program holds and what ops take.

A value is *active* if it may depend on an input: a tracked value, a Var, an adopted array, or a
container with one of those in it.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, NoneType
from typing import Any

import numpy as np

from .._graph import reads, tree
from .._graph.class_cache import cached_by_class
from .._graph.convert import as_var
from .._graph.number import Number
from .._graph.var import Var, identity
from . import tracked
from .errors import NoRuleError, name_of
from .memory import adopted, is_adopted
from .scope import is_followed, kind_of_class

NUMBERS = frozenset((bool, int, float, complex, *(np.dtype(c).type for c in "?bhilqBHILQefdgFDG")))
INERT = NUMBERS | {NoneType, str, bytes, range, type, type(...)}
COLLECTIONS = frozenset((list, tuple, dict, set, frozenset, str, bytes, range))
_SEQUENCES = (list, tuple, collections.deque)
_DEEPEST = 40  # beyond any array's rank, and short of a list that holds itself

_Done = dict[int, tuple[Any, Any]]  # by id: an object, which keeps its id so, and what it became


def lift(value: Any) -> Any:
    """A Var or an adopted array as a tracked value. Anything else stays as it is."""
    kind = type(value)
    if kind is np.ndarray:
        return tracked.TrackedArray.over(value) if adopted and is_adopted(value) else value
    if kind is Var:
        if value._handle.is_python_number:
            return tracked.TrackedNumber(identity(value))
        return tracked.track(value, value._handle.is_array)
    if adopted and issubclass(kind, np.ndarray) and is_adopted(value):
        raise NoRuleError(name_of(kind))  # a subclass, whose own code would see stale numbers
    return tracked.track_number(value) if kind is Number else value


def all_of(args: Any, kwargs: dict[str, Any]) -> Any:
    return (*args, *kwargs.values()) if kwargs else args


def are_usual(args: Any) -> bool:
    """Whether they are all numbers, plain arrays and their tracked kin."""
    for arg in args:
        kind = type(arg)
        is_plain = not arg.dtype.hasobject if kind is np.ndarray else kind in INERT
        if not (is_plain or kind in tracked.TRACKED):
            return False
    return True


def is_tracked(value: Any) -> bool:
    return issubclass(type(value), tracked.Tracked)


def is_labelled(value: Any) -> bool:
    return issubclass(type(value), tracked.Tracked) and bool(value._has_labels)


@cached_by_class
def _is_of_pandas(kind: Any) -> bool:
    return any(str(base.__module__).partition(".")[0] == "pandas" for base in kind.__mro__)


def is_pandas(value: Any) -> bool:
    kind: Any = type(value)
    return _is_of_pandas(kind)


def _any(items: Iterable[Any], test: Callable[[Any], bool], depth: int = 0) -> bool:
    for item in items:
        kind = type(item)
        if kind in INERT:
            continue
        if kind in tracked.TRACKED and test(item):
            return True
        if kind is np.ndarray and item.dtype.kind == "O":
            inner: Any = item.ravel().tolist()
        elif kind is slice:
            inner = item.start, item.stop, item.step
        elif issubclass(kind, _SEQUENCES):
            inner = item
        elif issubclass(kind, dict):
            inner = dict.values(item)
        elif test(item):
            return True
        else:
            continue
        is_flat = INERT.issuperset(map(type, inner))  # quick for a long list of numbers
        if not is_flat and depth < _DEEPEST and _any(inner, test, depth + 1):
            return True
    return False


def _is_active_leaf(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return bool(adopted) and is_adopted(value)
    return issubclass(kind, (tracked.Tracked, Var))


def _may_reach_active(value: Any) -> bool:
    kind: Any = type(value)
    if kind is FunctionType or kind is MethodType:
        return is_followed(getattr(value, "__func__", value))
    if kind is functools.partial or _is_active_leaf(value):
        return True
    is_python_class = bool(kind.__dictoffset__ or getattr(kind, "__slots__", ()))
    is_setting = issubclass(kind, (type, np.ufunc, np.dtype))
    return is_python_class and not is_setting and is_open(kind)


def is_open(kind: Any) -> bool:
    return kind_of_class(kind) in ("user", "library")


def any_active(values: Iterable[Any]) -> bool:
    return _any(values, _is_active_leaf)


def any_may_reach_active(values: Iterable[Any]) -> bool:
    """Functions and objects count too, as their insides are not looked at."""
    return _any(values, _may_reach_active)


def any_traced(values: Iterable[Any], kinds: str = "biufc") -> bool:
    def is_traced(value: Any) -> bool:
        if not _is_active_leaf(value):
            return False
        var = lower(value)
        return var.dtype.kind in kinds and reads.is_traced(var)

    return _any(values, is_traced)


def map_active(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` of each tracked value in it. Containers without one stay."""
    kind = type(value)
    if kind in INERT:
        return value
    if _is_active_leaf(value):
        lifted = lift(value)
        return function(lifted) if is_tracked(lifted) else lifted
    if not any_active((value,)):
        return value
    if kind is np.ndarray:
        return map_active(function, value.tolist())
    if kind is slice:
        return slice(*map_active(function, (value.start, value.stop, value.step)))
    if issubclass(kind, dict):
        return {key: map_active(function, item) for key, item in value.items()}
    items = [map_active(function, item) for item in value]
    if hasattr(kind, "_fields"):
        return kind._make(items)
    return tuple(items) if issubclass(kind, tuple) else items


def _var_of(value: tracked.Tracked) -> Var:
    return value._as_var() if type(value) is tracked.TrackedNumber else value._read()


def lower(value: Any) -> Any:
    """With Vars for all that is active. They are shared, so nobody may assign to them."""
    kind = type(value)
    if kind is tracked.TrackedArray or kind is tracked.TrackedScalar:
        return value._read()
    return value if kind is Var else map_active(_var_of, value)


def blank(value: Any) -> Any:
    """With real objects of the same shapes and dtypes, whose numbers mean nothing."""
    return map_active(lambda x: x._blank(), value)


def plain(function: str, value: Any) -> Any:
    """With real objects of the same numbers, if no gradient is lost by that."""
    return map_active(lambda x: x._plain(function), value)


def shown(value: Any) -> Any:
    return map_active(lambda x: x._shown(), value)


def map_leaves(function: Callable[[Any], Any], value: Any, done: _Done | None = None) -> Any:
    """`tree.map_leaves` for a call's arguments and results. A container in which nothing changes
    stays itself, so that a list of messages still fills up, and what is there twice stays one."""
    kind = type(value)
    if kind in INERT or (kind in (list, tuple) and INERT.issuperset(map(type, value))):
        return value
    done = {} if done is None else done
    if id(value) in done:
        _, mapped = done[id(value)]
        return mapped
    done[id(value)] = value, value  # for a container that holds itself
    old = None if kind is Var or kind in tracked.TRACKED else tree.branches(value)
    if old is None:
        mapped = function(value)
    else:
        new = {key: map_leaves(function, item, done) for key, item in old.items()}
        is_same = all(map(operator.is_, old.values(), new.values()))
        mapped = value if is_same else tree.with_branches(value, new)
    done[id(value)] = value, mapped
    return mapped


def map_arguments(function: Callable[[Any], Any], args: Any, kwargs: dict[str, Any]) -> Any:
    done: _Done = {}
    positional = [map_leaves(function, arg, done) for arg in args]
    return positional, map_leaves(function, kwargs, done) if kwargs else kwargs


def as_result(value: Any) -> Any:
    """A Var of its own for what is active, as code without hooks needs it."""
    if type(value) is np.ndarray and value.dtype == object and any_active([value]):
        return as_var(lower(value))
    value = lift(value) if type(value) is np.ndarray else value
    return value._as_var() if is_tracked(value) else value


def track_all(result: Any) -> Any:
    """For what an op returns, which may be several Vars."""
    kind = type(result)
    if kind is Var or kind is Number:
        return lift(result)
    is_container = issubclass(kind, (tuple, list, dict))
    return map_active(lambda lifted: lifted, result) if is_container else result
