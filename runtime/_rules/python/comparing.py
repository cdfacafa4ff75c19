"""Python's functions that compare or test many items: `min`, `max`, `sorted`, `any` and `all`.

Many numbers are taken as one array, with the result that Python's loop over them would give.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph.dispatch import instead_of
from ..._graph.var import Var
from ..._ops.elementwise import where
from ..._tracer import item_hooks, operands
from ..._tracer.instructions import followed_operator
from ..._tracer.operands import is_instance, lift
from ..._tracer.operator_hooks import RELATIONS
from ..._tracer.registry import callee, served_as

Function = Callable[..., Any]

_less, _greater = followed_operator("lt"), followed_operator("gt")
_FEW = 16  # up to so many items are compared one by one


def _as_vector(subject: Any, kinds: str) -> Any:
    """The Var for an active array with one axis and one of these kinds of dtype, or else None."""
    vector = lift(subject) if type(subject) in (Var, *operands.ARRAYS) else None
    is_fit = type(vector) is Var and vector.ndim == 1 and vector.dtype.kind in kinds
    return vector if is_fit else None


# ---- Truth ----


def _testing(function: Function, on_array: Function) -> Function:
    def test(iterable: Any, /) -> bool:
        vector = _as_vector(iterable, "biufc")
        return bool(
            function(item_hooks.iterable(iterable)) if vector is None else callee(on_array)(vector)
        )

    return test


served_as("iterating", any)(_testing(any, np.any))
served_as("iterating", all)(_testing(all, np.all))


# ---- Sorting ----


class _Ordered:
    """A key whose comparison is followed."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __lt__(self, other: _Ordered) -> Any:
        return _less(self.key, other.key)

    def __gt__(self, other: _Ordered) -> Any:
        return _greater(self.key, other.key)


def _order_of_numbers(keys: list[Any], reverse: bool) -> list[int] | None:
    """The positions of many floating keys in sorted order. None for other keys, and for NaN, which
    leaves the order to the steps of Python's algorithm."""
    if len(keys) <= _FEW or not all(is_instance(key, float) for key in keys):
        return None
    numbers = callee(np.array)(keys)
    if np.isnan(numbers).any():
        return None
    order = np.argsort(-numbers if reverse else numbers, kind="stable")
    return list(operands.plain("sorted", order).tolist())


@instead_of(list.sort)
def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    if key is None and operands.INERT.issuperset(map(type, items)):
        list.sort(items, reverse=reverse)
        return
    keys = list(items if key is None else map(callee(key), items))
    order = _order_of_numbers(keys, reverse) or sorted(
        range(len(keys)), key=lambda position: _Ordered(keys[position]), reverse=reverse
    )
    list.__setitem__(items, slice(None), [list.__getitem__(items, position) for position in order])


@instead_of(sorted)
def _sorted(iterable: Any, /, **options: Any) -> list[Any]:
    items = list(item_hooks.iterable(iterable))
    _sort(items, **options)
    return items


# ---- The least and the greatest ----


def _chosen(is_better: Any, new: Any, best: Any) -> Any:
    """`new if is_better else best`. For numbers and a Var condition it uses `where`, so that a
    trace needs no guard."""
    is_traced = type(is_better) is Var and not is_better._is_array
    if not (is_traced and all(is_instance(x, (int, float, np.number)) for x in (new, best))):
        return new if is_better else best
    chosen = where(is_better, new, best)
    is_weak = not any(is_instance(x, np.generic) for x in (new, best))
    return chosen._as_number() if is_weak else chosen


def _finalists(vector: Any, beats: np.ufunc) -> Any:
    """A few of the elements, in their order, among which Python finds the same extreme. In each
    round neighbours meet, and the earlier wins a tie. A NaN wins only if it comes first."""
    rest = vector[1:]
    rest = where(np.isnan(rest), -np.inf if beats is np.greater else np.inf, rest)
    last = []
    while len(rest) > 1:
        if len(rest) % 2:  # the last has no neighbour
            last.append(rest[-1])
        earlier, later = rest[:-1:2], rest[1::2]
        rest = where(beats(later, earlier), later, earlier)
    return [vector[0], rest[0], *reversed(last)]


def _extreme(function: Function, beats: Function, beats_each: np.ufunc) -> Function:
    def find(*args: Any, **options: Any) -> Any:
        vector = _as_vector(args[0], "f") if len(args) == 1 and not options else None
        if vector is not None and len(vector) > _FEW:
            items = _finalists(operands.lower(vector), beats_each)
        else:
            items = list(item_hooks.iterable(args[0]) if len(args) == 1 else args)
        if options.get("key") is not None:
            key = callee(options["key"])
            return function(items, **{**options, "key": lambda item: _Ordered(key(item))})
        if not items or operands.NUMBERS.issuperset(map(type, items)):
            return function(items, **options)
        return functools.reduce(lambda best, new: _chosen(beats(new, best), new, best), items)

    return find


served_as("extreme", min, operation=RELATIONS.index("lt"))(_extreme(min, _less, np.less))
served_as("extreme", max, operation=RELATIONS.index("gt"))(_extreme(max, _greater, np.greater))
