"""The hooks on subscripts and on iteration."""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._array.adoption import can_borrow, is_adoptable, is_subclassed, over, without_class
from .._array.subscripts import INTEGERS, is_basic
from .._array.writes import as_objects
from .._graph import reads
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.spec import DTYPE_CODES, Array
from .._graph.var import Var, as_array, identity, python_number
from . import operands, registry, stored_numbers
from .operands import ARRAYS, COLLECTIONS, lift, presented
from .registry import served_in_c, special_method

_SERVED = COLLECTIONS - {list, tuple}  # the index of a list or a tuple may be traced

# ---- Subscripts ----


@served_in_c("container", _SERVED)
def container(subject: Any, key: Any) -> Any:
    """The hook before `subject[key]`. Returns the object to subscript."""
    return _Container(subject)


# `container` for a load that only counts, such as that in `calls[0] += 1`. See variables.py.
counted_container = served_in_c("container", _SERVED)(container.__wrapped__)  # type: ignore[attr-defined]


@served_in_c("target")
def target(subject: Any, key: Any, value: Any) -> Any:
    """The hook before `subject[key] = value`. Returns the object to assign into."""
    if type(subject) in stored_numbers.CONTAINERS:
        stored_numbers.note(subject, value)
        return _Container(subject) if type(key) is slice else subject
    return _Container(subject)


def _as_key(key: Any) -> Any:
    return key if is_basic(key) else operands.as_vars(operands.unpacked(_without_classes(key)))


def _is_element(key: Any, ndim: int) -> bool:
    items = key if type(key) is tuple else (key,)
    return len(items) == ndim and INTEGERS.issuperset(map(type, items))


def _read_real(array: Array, key: Any) -> Any:
    if array.dtype in DTYPE_CODES and operands.any_traced([key], "iu"):
        return presented(over(array)[_as_key(key)])
    return array[operands.plain("index", operands.unpacked(key))]


def is_traced_index(key: Any) -> bool:
    return type(key) is Var and not key._dims and operands.any_traced([key], "iu")


def _is_table(items: Any) -> bool:
    """Whether these items are floats that one array can stand for. A traced index can then gather
    from the array, and needs no path for each item."""
    kinds = {x.dtype.type if type(x) is Var and not x._dims else type(x) for x in items}
    return kinds <= {int, float, np.float64} and not kinds <= {int}


def _write_real(array: Array, key: Any, value: Any) -> None:
    """Write into a real array, which is adopted if the value needs that. Integers and truth values
    have no gradient, so they need it only if they are traced."""
    value = operands.unpacked(value)
    has_gradient = array.dtype.kind in "fc" and operands.any_active([value])
    if array.dtype in DTYPE_CODES and (
        has_gradient or (operands.any_traced([key, value]) and is_adoptable(array))
    ):
        over(array)[_as_key(key)] = operands.as_vars(value)
        return
    value = lift(value)
    if array.dtype.kind == "O":
        is_spread = type(value) is Var and value._is_array and not _is_element(key, array.ndim)
        value = as_objects(value) if is_spread else value
    elif array.dtype.kind in "biu" and operands.any_active([value]):
        value = reads.peek(as_var(operands.as_vars(value), "setitem", array.dtype))
    else:
        value = operands.plain("setitem", value)
    array[operands.plain("index", key)] = value


def _without_classes(value: Any) -> Any:
    """The plain view of an array of a subclass, since an assignment takes only its numbers."""
    return without_class(value) if is_subclassed(value) else value


class _Container:
    """A proxy whose subscripts read and write `subject` as followed code must."""

    __slots__ = ("subject",)

    def __init__(self, subject: Any) -> None:
        self.subject = subject

    def __getitem__(self, key: Any) -> Any:
        subject = lift(self.subject)
        kind = type(subject)
        if kind is Var:
            array = subject if subject._is_array else as_array(identity(subject))
            return presented(array[_as_key(key)], array)
        if kind is np.ndarray:
            return _read_real(subject, key)
        if kind in (list, tuple) and is_traced_index(key) and _is_table(subject):
            entry = as_var(operands.lower(list(subject)))[key]
            return (
                python_number(entry) if type(operands.blank(subject[0])) in (int, float) else entry
            )
        if method := special_method(subject, "__getitem__"):
            return method(key)
        if kind is np.flatiter and operands.any_active((subject.base, key)):
            return presented(over(subject.base).flat[key])
        if issubclass(kind, np.ndarray):
            return registry.call_array_method("__getitem__", subject, key)
        return subject[lift(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        subject = lift(self.subject) if type(self.subject) in ARRAYS else self.subject
        kind = type(subject)
        if kind is Var:
            subject[_as_key(key)] = operands.as_vars(operands.unpacked(_without_classes(value)))
        elif kind is np.ndarray:
            _write_real(subject, key, _without_classes(value))
        elif method := special_method(subject, "__setitem__"):
            method(key, value)
        elif kind is np.flatiter and operands.any_active((subject.base, key, value)):
            over(subject.base).flat[key] = value
        elif issubclass(kind, np.ndarray):
            _write_real(without_class(subject), key, _without_classes(value))
        else:
            subject[lift(key)] = iterable(value) if kind is list else lift(value)


# ---- Iteration ----


def followed_items(advance: Callable[[], Any]) -> Iterator[Any]:
    while True:
        try:
            item = advance()
        except StopIteration:
            return
        yield item


def _by_position(item: Callable[[int], Any]) -> Iterator[Any]:
    """How Python iterates over an object that has only `__getitem__`."""
    for position in itertools.count():
        try:
            value = item(position)
        except (IndexError, StopIteration):
            return
        yield value


@served_in_c("hook")
def delegate(subject: Any) -> Any:
    """The hook before `yield from`. An iterator is left as it is, since `yield from` may also send
    to it and throw into it."""
    return subject if hasattr(type(subject), "__next__") else iterable(subject)


@served_in_c("iterable", COLLECTIONS | {types.GeneratorType, enumerate, zip, map})
def iterable(subject: Any) -> Any:
    """The hook before an iteration or an unpacking. Returns the object to iterate over."""
    kind = type(subject)
    if kind is np.ndarray and subject.ndim == 1 and subject.dtype.kind in "fc":
        may_change = is_adoptable(subject) or can_borrow(subject)  # in the loop's own body
        return glue.rows(subject) if may_change else lift(subject)
    if kind in ARRAYS or kind is Var:
        array = lift(subject)
        is_whole = type(array) is Var and array.dtype.kind not in "fc" and array.ndim == 1
        return map(presented, array) if is_whole else array
    start = special_method(subject, "__iter__")
    if start is None and is_subclassed(subject) and operands.is_active_leaf(subject):
        return map(_Container(subject).__getitem__, range(len(subject)))
    if start is None:
        item = None if hasattr(kind, "__iter__") else special_method(subject, "__getitem__")
        return subject if item is None else _by_position(item)
    iterator = start()
    advance = special_method(iterator, "__next__")
    return iterator if advance is None else followed_items(advance)
