"""The hooks on subscripts and on iteration."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var
from . import callees, elements, operands, unfollowed
from .memory import adopted, can_borrow, is_adoptable, is_adopted
from .operands import COLLECTIONS, lift
from .tracked import TrackedArray, TrackedScalar

_SELF_RELIANT = COLLECTIONS | {TrackedArray}


# ---- Subscripts ----


def container(subject: Any, key: Any) -> Any:
    kind = type(subject)
    if kind in _SELF_RELIANT:
        return subject
    if kind is not np.ndarray:
        return _Container(subject)
    if adopted and is_adopted(subject):
        return TrackedArray.over(subject)
    is_constant = type(key) is int or elements.is_basic(key) or not operands.any_active((key,))
    return subject if is_constant else TrackedArray.over(subject)


def target(subject: Any, key: Any, value: Any) -> Any:
    kind = type(subject)
    if kind is np.ndarray and type(value) not in operands.NUMBERS:
        is_constant = not operands.any_active((callees.unpacked(value),))
        return container(subject, key) if is_constant else TrackedArray.over(subject)
    if kind is list and type(key) is slice:
        return _Container(subject)
    return container(subject, key)


if not TYPE_CHECKING:
    container = glue.Shortcut("container", container)
    target = glue.Shortcut("target", target)


class _Container:
    __slots__ = ("subject",)

    def __init__(self, subject: Any) -> None:
        self.subject = subject

    def __getitem__(self, key: Any) -> Any:
        subject = lift(self.subject)
        if method := callees.special_method(subject, "__getitem__"):
            return method(key)
        if type(subject) is TrackedScalar:
            return TrackedArray(subject._read())[key]
        if type(subject) is np.flatiter and operands.any_active((subject.base, key)):
            return TrackedArray.over(subject.base).flat[key]
        if operands.is_pandas(subject):
            return subject[operands.plain("index", key)]
        return subject[lift(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        subject, kind = self.subject, type(self.subject)
        if method := callees.special_method(subject, "__setitem__"):
            method(key, value)
        elif kind is Var:
            subject[operands.lower(key)] = operands.lower(value)
        elif kind is np.flatiter and operands.any_active((subject.base, key, value)):
            TrackedArray.over(subject.base).flat[key] = value
        elif operands.is_pandas(subject) or issubclass(kind, np.ndarray):
            unfollowed.call_compiled(subject.__setitem__, key, value)
        else:
            subject[lift(key)] = lift(value)


# ---- Iteration ----


def _live_elements(vector: Array) -> Iterator[Any]:
    """The loop's own body may write a tracked value into the array."""
    for position in range(len(vector)):
        yield (lift(vector) if adopted else vector)[position]


def followed_items(advance: Callable[[], Any]) -> Iterator[Any]:
    while True:
        try:
            item = advance()
        except StopIteration:
            return
        yield item


def delegate(subject: Any) -> Any:
    """`yield from` may also send to an iterator and throw into it, so that must stay itself."""
    return subject if hasattr(type(subject), "__next__") else iterable(subject)


def iterable(subject: Any) -> Any:
    kind = type(subject)
    if kind in _SELF_RELIANT or kind is types.GeneratorType:
        return subject
    if kind is np.ndarray and subject.ndim == 1 and subject.dtype.kind in "fc":
        may_change = is_adoptable(subject) or can_borrow(subject)
        return _live_elements(subject) if may_change else lift(subject)
    if kind is np.ndarray or kind is Var:
        return lift(subject)
    start = callees.special_method(subject, "__iter__")
    if start is None:
        return subject
    iterator = start()
    advance = callees.special_method(iterator, "__next__")
    return iterator if advance is None else followed_items(advance)
