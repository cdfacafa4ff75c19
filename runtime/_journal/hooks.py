"""What the journal does at each of the tracer's hooks.

Each function here gets the hook's answer and then the hook's arguments, and returns the final
answer. The two answers are the same, unless an input of the plan has to take an array's place.
"""

from __future__ import annotations

import copy
import operator
import sys
import types
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._array.subscripts import is_basic
from .._graph import tree
from .._graph.context import context
from .._graph.foreign import is_of_pandas
from .._graph.generators import is_generator
from .._graph.sameness import MISSING
from .._graph.var import Var
from .._graph.words import words
from .._tracer import attribute_hooks, item_hooks, operator_hooks, registry, scope, silent_hooks
from .._tracer.operands import any_traced
from .._tracer.spellings import BINARY_OPERATORS, COMPARISONS
from . import attributes, calls, containers, contents, notes, purity, slots, tables
from .arrays import is_array
from .journal import Journal
from .operands import is_seen_by_hooks, is_traced, use_items, use_layout, use_size, use_whole

F = TypeVar("F", bound=Callable[..., Any])

_OF_THE_LAYOUT = words("dtype flags itemsize nbytes ndim shape size strides")
_OF_THE_LABELS = words("columns empty index ndim shape size")
_OF_VARS_ALONE = frozenset(dir(Var)) - frozenset(dir(np.ndarray)) - frozenset(dir(float))
_METHODS = (
    *(types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, classmethod, staticmethod),
)
_FIELD_OF_A_TUPLE = type(vars(slots.Slot)["key"])  # of any named tuple


class Use(IntEnum):
    """What a hook does to its subject. From this, native/python/journal.c tells what an extra run
    can skip."""

    ANY = 0
    READS_ATTRIBUTE = 1
    WRITES_ATTRIBUTE = 2
    READS_ITEMS = 3
    WRITES_ITEM = 4
    CALLS = 5


def _at(*hooks: Any, sees_all: bool = False, use: Use = Use.ANY) -> Callable[[F], F]:
    """Make a function the journal's part of these hooks. Unless `sees_all`, the glue does not call
    it when all arguments are numbers, Vars or text."""

    def enter(function: F) -> F:
        for hook in hooks:
            hook.journaled, hook.journals_all, hook.operation = function, sees_all, use
        return function

    return enter


def _journal() -> Journal:
    return context.journal  # type: ignore[return-value]


_at(registry.callee, use=Use.CALLS)(
    lambda answer, function: calls.noted(_journal(), answer, function)
)


@_at(scope.class_attribute)
def _class_attribute(answer: Any, kind: type, name: str) -> Any:
    return attributes.read_on_class(_journal(), kind, name)


# ---- Attributes ----


def _attribute(answer: Any, subject: Any, name: str, only_counts: bool = False) -> Any:
    journal, kind = _journal(), type(subject)
    if kind is Var or kind in purity.UNCHANGING:
        journal.needs_vars |= name in _OF_VARS_ALONE
        return answer
    if (id(subject), name) in journal.plain_attributes:
        return answer
    if issubclass(kind, np.ndarray):
        journal.needs_vars |= kind is np.ndarray and name in _OF_VARS_ALONE
        is_view = name in ("T", "mT") and kind is np.ndarray  # whose own uses will be seen
        if name in _OF_THE_LAYOUT or (is_view and not journal.arrays.keeps_changing(subject)):
            use_layout(journal, subject)
            return answer
        if kind is np.ndarray or hasattr(np.ndarray, name):
            used = use_whole(journal, subject)
            return answer if used is subject else used
    if is_of_pandas(kind):
        is_column = journal.is_outside(subject) and not hasattr(kind, name)
        is_of_labels = name in _OF_THE_LABELS and tables.read_labels(journal, subject)
        if not (is_of_labels or (is_column and tables.read_column(journal, subject, name))):
            journal.read_whole(subject)
        if purity.is_of_user(kind):
            attributes.read(journal, subject, name, only_counts)
        return answer
    found = attributes.read(journal, subject, name, only_counts)
    if journal.is_outside(subject) and _is_computed_unseen(subject, name, found):
        journal.read_whole(subject)
    elif id(subject) in journal.outside and not only_counts:
        journal.plain_attributes.add((id(subject), name))
    return answer


def _is_computed_unseen(subject: Any, name: str, found: Any) -> bool:
    """Whether a library's property or `__getattr__` may give the attribute."""
    kind = type(subject)
    if purity.is_users_own(kind) or issubclass(kind, (type, types.ModuleType)):
        return False
    member = scope.class_attribute(kind, name)
    if member is MISSING:
        return found is MISSING
    is_descriptor = scope.class_attribute(type(member), "__get__") is not MISSING
    is_plain = type(member) in (*_METHODS, *attributes.FIELDS, _FIELD_OF_A_TUPLE) or is_generator(
        subject
    )
    return is_descriptor and not is_plain


_at(attribute_hooks.owner, silent_hooks.imported_from, sees_all=True, use=Use.READS_ATTRIBUTE)(
    _attribute
)
_at(attribute_hooks.counted_owner, use=Use.READS_ATTRIBUTE)(partial(_attribute, only_counts=True))
_at(attribute_hooks.owner_of_size, sees_all=True)(lambda *given: _size_method(*given))


def _size_method(answer: Any, subject: Any) -> Any:
    _journal().needs_vars |= type(subject) is Var
    return _attribute(answer, subject, "size")


@_at(silent_hooks.deleted_attribute)
def _written_attribute(answer: Any, subject: Any, name: str) -> Any:
    journal, kind = _journal(), type(subject)
    if is_array(subject):
        if journal.is_outside(subject):
            journal.block(f"it assigns `{name}` of an array that was there before it")
    elif is_of_pandas(kind):
        if journal.is_outside(subject):
            tables.before_assignment(journal, subject, name)
    elif not (is_seen_by_hooks(subject, "__setattr__") and scope.has_followed(kind, "__setattr__")):
        if journal.is_outside(subject) and _is_computed_unseen(subject, name, None):
            journal.read_whole(subject)
        attributes.write(journal, subject, name)
    return answer


@_at(attribute_hooks.attribute_target, use=Use.WRITES_ATTRIBUTE)
def _attribute_target(answer: Any, subject: Any, value: Any, name: str) -> Any:
    if type(subject) is Var or is_array(subject) or is_of_pandas(type(subject)):  # which copy it
        _journal().read_whole(value)
    return _written_attribute(answer, subject, name)


@_at(attribute_hooks.matched_class)
def _matched(answer: Any, kind: Any, subject: Any) -> Any:
    journal = _journal()
    for slot in attributes.slots_of(journal, subject) if journal.is_outside(subject) else ():
        journal.read(slot)
    return answer


# ---- Subscripts ----


class _Subscripted:
    """Takes a subscript with inputs of the plan in the place of arrays."""

    def __init__(self, subject: Any, key: Any, value: Any = None) -> None:
        self.subject, self.key, self.value = subject, key, value

    def __getitem__(self, _: Any) -> Any:
        return item_hooks.container(self.subject, self.key)[self.key]

    def __setitem__(self, _: Any, __: Any) -> None:
        item_hooks.target(self.subject, self.key, self.value)[self.key] = self.value


def _bytes_at(array: Any, key: Any) -> bytes:
    picked: bytes = array[key].tobytes()
    return picked


def _use_part(journal: Journal, array: Any, key: Any, is_read: bool = False) -> Any:
    """Note the use of `array[key]`. Of a large array, only the part that the key takes is
    guarded."""
    memory = journal.arrays.memory_of(array)
    if memory is None or journal.arrays.keeps_changing(array) or type(array) is not np.ndarray:
        return use_whole(journal, array)
    if any_traced([key]):
        return use_whole(journal, array, meets_traced_value=True)
    parts = key if type(key) is tuple else (key,)
    try:
        if is_read and not is_basic(key) and memory.is_worth_a_part(array, key):
            picking = tree.map_leaves(copy.copy, key)
            slot = slots.Slot((id(array), len(journal.entries)), _bytes_at, (array, picking))
            memory.has_known_use = journal.read(slot) is not None
            return array
        part = array[parts if ... in parts else (*parts, ...)] if is_basic(key) else array
    except (IndexError, TypeError):  # the program itself will raise it next
        part = array
    journal.read_whole(part)
    return array


def _item(answer: Any, subject: Any, key: Any, only_counts: bool = False) -> Any:
    journal, container = _journal(), containers.behind(subject)
    if not (journal.marks_text and type(key) is slice):
        journal.use_text(subject, key)
    elif type(subject) is str:
        return answer
    if type(subject) is Var or is_array(subject):
        new_key = use_whole(journal, key)
        new = subject if type(subject) is Var else _use_part(journal, subject, new_key, True)
        return answer if new is subject and new_key is key else _Subscripted(new, new_key)
    if type(container) is tuple or is_seen_by_hooks(container, "__getitem__"):
        return answer
    if slots.container_class(container):
        containers.read_item(journal, container, key, only_counts)
    elif not (journal.is_outside(subject) and tables.read_column(journal, subject, key)):
        journal.read_whole((subject, key))
    return answer


_at(item_hooks.container, use=Use.READS_ITEMS)(_item)
_at(item_hooks.counted_container, use=Use.READS_ITEMS)(partial(_item, only_counts=True))


@_at(item_hooks.target, use=Use.WRITES_ITEM)
def _target(answer: Any, subject: Any, key: Any, value: Any) -> Any:
    journal = _journal()
    if type(subject) is Var or is_array(subject):
        new_key, new_value = use_whole(journal, key), use_whole(journal, value)
        new = subject if type(subject) is Var else _use_part(journal, subject, new_key)
        is_as_given = new is subject and new_key is key and new_value is value
        return answer if is_as_given else _Subscripted(new, new_key, new_value)
    if is_seen_by_hooks(subject, "__setitem__"):
        return answer
    if slots.container_class(subject):
        containers.write_item(journal, subject, key)
        if type(key) is slice:
            use_items(journal, value)
    else:
        if is_of_pandas(type(subject)):
            tables.before_write(journal, subject)
        journal.read_whole((subject, key, value))
    return answer


@_at(silent_hooks.deleted_item)
def _deleted_item(answer: Any, subject: Any, key: Any) -> Any:
    if slots.container_class(subject):
        containers.call_method(_journal(), subject, "__delitem__", (key,), {})
    else:
        if is_of_pandas(type(subject)):
            tables.before_write(_journal(), subject)
        _journal().read_whole(subject)
    return answer


@_at(item_hooks.iterable, item_hooks.delegate, silent_hooks.taken_apart, use=Use.READS_ITEMS)
def _iterable(answer: Any, subject: Any) -> Any:
    used = use_items(_journal(), subject)
    return answer if used is subject else item_hooks.iterable(used)


# ---- Operators ----


class _Operands:
    """Applies a binary operator to these two, whatever it is given. See `_define_operator`."""

    def __init__(self, left: Any, right: Any) -> None:
        self.left, self.right = left, right

    def __divmod__(self, _: Any) -> Any:
        return divmod(self.left, self.right)


def _use_operand(journal: Journal, value: Any, other: Any = None) -> Any:
    is_users = purity.is_users_own(type(value))
    return value if is_users else use_whole(journal, value, is_traced(other))


@_at(operator_hooks.left_operand, operator_hooks.left_of_percent)
def _binary_or_joining(answer: Any, left: Any, right: Any) -> Any:
    """As `_binary`, but joining text to other text does not count as a use of it."""
    is_joined = type(left) is str and (type(right) is str or _journal().marks_text)
    return answer if is_joined else _binary(answer, left, right)


@_at(
    operator_hooks.left_of_division, operator_hooks.left_of_power, operator_hooks.left_of_comparison
)
def _binary(answer: Any, left: Any, right: Any) -> Any:
    journal = _journal()
    if slots.container_class(left) and journal.notes_writes(left):
        return _InPlace(answer, left)
    new_left, new_right = _use_operand(journal, left, right), _use_operand(journal, right, left)
    return answer if new_left is left and new_right is right else _Operands(new_left, new_right)


class _InPlace:
    """A container on the left of an operator. Only its method tells whether that writes to it."""

    def __init__(self, answer: Any, container: Any) -> None:
        self.answer, self.container = answer, container


def _define_operator(name: str, is_in_place: bool) -> None:
    spelling = f"i{name}" if is_in_place else name
    followed, plain = (
        operator_hooks.followed_operator(spelling),
        getattr(operator, f"__{spelling}__"),
    )

    def on_container(proxy: _InPlace, right: Any) -> Any:
        journal, container = _journal(), proxy.container
        if is_in_place:
            containers.call_method(journal, container, f"__{spelling}__", (right,), {})
            use_items(journal, right)
        else:
            journal.read_whole((container, right))
        return plain(proxy.answer, right)

    setattr(_Operands, f"__{spelling}__", lambda proxy, _: followed(proxy.left, proxy.right))
    setattr(_InPlace, f"__{spelling}__", on_container)


for _name in (*BINARY_OPERATORS.keys() - {"divmod"}, *COMPARISONS):
    _define_operator(_name, is_in_place=False)
    if _name in BINARY_OPERATORS:
        _define_operator(_name, is_in_place=True)


@_at(operator_hooks.only_operand)
def _unary(answer: Any, value: Any) -> Any:
    used = _use_operand(_journal(), value)
    return answer if used is value else operator_hooks.only_operand(used)


@_at(operator_hooks.truth, operator_hooks.tested)
def _truth(answer: Any, value: Any) -> Any:
    use_size(_journal(), value, "__bool__")
    return answer


@_at(operator_hooks.right_of_in)
def _membership(answer: Any, collection: Any, item: Any) -> Any:
    journal, container = _journal(), containers.behind(collection)
    if is_seen_by_hooks(container, "__contains__"):
        return answer
    if slots.container_class(container) and type(collection) not in contents.DICT_VIEWS[1:]:
        journal.use_text(item)
        containers.read_membership(journal, container, item)
    else:
        journal.read_whole((collection, item))
    return answer


@_at(operator_hooks.formatted, operator_hooks.context)
def _used_whole(answer: Any, value: Any) -> Any:
    is_stream = value is sys.stdout or value is sys.stderr
    if not (is_stream or type(value) is str or purity.is_users_own(type(value))):
        _journal().read_whole(value)
    return answer


@_at(operator_hooks.left_of_is)
def _identity(answer: Any, left: Any, right: Any) -> Any:
    """Note `left is right`. Another array cannot take the place of one whose identity matters."""
    if is_array(left) and is_array(right):
        for array in (left, right):
            notes.pin_identity(_journal(), array)
    return answer
