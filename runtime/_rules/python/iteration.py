"""Python's compiled functions that iterate, or call other functions."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import itertools
import operator
import threading
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..._graph.dispatch import instead_of
from ..._graph.var import Var
from ..._tracer import item_hooks, operands
from ..._tracer.instructions import followed_operator
from ..._tracer.operands import lift
from ..._tracer.registry import callee, served_as, special_method

Function = Callable[..., Any]

_add = followed_operator("add")

# Slices that choose among a function's positional arguments.
_NONE, _FIRST, _SECOND = slice(0), slice(1), slice(1, 2)
_ALL, _ALL_BUT_FIRST = slice(None), slice(1, None)


def _iterating(function: Function, iterates: slice, calls: slice) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        given[iterates] = map(item_hooks.iterable, args[iterates])
        given[calls] = map(callee, args[calls])
        for name in kwargs.keys() & {"key", "func"}:
            kwargs[name] = callee(kwargs[name])
        return function(*given, **kwargs)

    return call


def _follow(*functions: Function, iterates: slice, calls: slice = _NONE) -> None:
    for function in functions:
        enter = served_as("iterating", function) if calls == _NONE else instead_of(function)
        enter(_iterating(function, iterates, calls))


_follow(enumerate, frozenset, list, set, tuple, collections.deque, iterates=_FIRST)
_follow(itertools.cycle, itertools.islice, itertools.pairwise, itertools.tee, iterates=_FIRST)
_follow(itertools.combinations, itertools.permutations, iterates=_FIRST)
_follow(zip, itertools.chain, itertools.product, itertools.zip_longest, iterates=_ALL)
_follow(map, itertools.starmap, iterates=_ALL_BUT_FIRST, calls=_FIRST)
_follow(filter, itertools.filterfalse, iterates=_SECOND, calls=_FIRST)
_follow(itertools.takewhile, itertools.dropwhile, functools.reduce, iterates=_SECOND, calls=_FIRST)
_follow(itertools.groupby, iterates=_FIRST, calls=_SECOND)


@instead_of(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return itertools.accumulate(
        item_hooks.iterable(iterable), callee(func or operator.add), initial=initial
    )


@instead_of(iter)
def _iter(subject: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(callee(subject), *sentinel)
    start = special_method(subject, "__iter__")
    return start() if start else iter(item_hooks.iterable(subject))


@instead_of(next)
def _next(iterator: Any, *default: Any) -> Any:
    advance = special_method(iterator, "__next__")
    return next(iterator if advance is None else item_hooks.followed_items(advance), *default)


@instead_of(reversed)
def _reversed(subject: Any) -> Any:
    if isinstance(subject, (np.ndarray, Var)):
        return iter(item_hooks.iterable(lift(subject)[::-1]))
    start = special_method(subject, "__reversed__")
    return start() if start else reversed(lift(subject))


@instead_of(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    is_mask = type(iterable) is Var and iterable.ndim == 1 and iterable.dtype == bool
    if is_mask and len(iterable) and type(start) is int:  # a count, in which no order matters
        return _add(start, callee(np.sum)(iterable))
    items = iter(item_hooks.iterable(iterable))
    numbers: list[Any] = []  # for the builtin, which may compensate their rounding
    for item in items:
        if type(item) not in operands.NUMBERS or type(start) not in operands.NUMBERS:
            return functools.reduce(_add, itertools.chain(numbers, [item], items), start)
        numbers.append(item)
    return sum(numbers, start)


# ---- Compiled code that calls back ----


@instead_of(vars(itertools.chain)["from_iterable"])
def _chained(_: type, iterables: Any, /) -> Any:
    return itertools.chain.from_iterable(map(item_hooks.iterable, item_hooks.iterable(iterables)))


@functools.cache
def _python_version(module: types.ModuleType) -> dict[str, Any]:
    """The functions that a standard module has before it replaces them with compiled ones."""
    scope = {"__name__": f"{module.__name__} in Python"}
    code = module.__spec__.loader.get_code(module.__name__)  # type: ignore[union-attr]
    compiled = f"_{module.__name__}"
    names = tuple(f"{name} is left out" if name == compiled else name for name in code.co_names)
    exec(code.replace(co_names=names), scope)
    return scope


def _in_python(module: types.ModuleType, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return callee(_python_version(module)[name])(*args, **kwargs)


for _module, _names in (
    (heapq, heapq.__all__),
    (bisect, ("bisect_left", "bisect_right", "insort_left", "insort_right")),
):
    for _name in _names:
        instead_of(getattr(_module, _name))(functools.partial(_in_python, _module, _name))


@instead_of(threading.Thread)
def _thread(group: Any = None, target: Any = None, *args: Any, **kwargs: Any) -> Any:
    return threading.Thread(group, target and callee(target), *args, **kwargs)


@instead_of(ThreadPoolExecutor.submit)
def _submit(pool: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return ThreadPoolExecutor.submit(pool, callee(function), *args, **kwargs)


@instead_of(ThreadPoolExecutor.map)
def _map_in(pool: Any, function: Function, /, *iterables: Any, **options: Any) -> Any:
    function = callee(function) if isinstance(pool, ThreadPoolExecutor) else function
    return ThreadPoolExecutor.map(pool, function, *map(item_hooks.iterable, iterables), **options)
