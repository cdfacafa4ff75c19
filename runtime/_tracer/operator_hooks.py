"""The hooks on operators."""

from __future__ import annotations

import importlib
import operator
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.engine import glue
from .._graph.var import Var
from . import callees, calls, labelled, operands
from .memory import adopted, is_adopted
from .operands import COLLECTIONS, lift
from .scope import MISSING, bind, class_attribute, has_followed
from .spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from .tracked import TRACKED, TrackedArray

_NUMERIC = TRACKED | operands.NUMBERS
_NUMERIC_OR_ARRAY = _NUMERIC | {np.ndarray}
_NOT_OF_NUMPY = COLLECTIONS | {bool, int, float, complex, types.NoneType}
_NUMPY_SCALARS = operands.NUMBERS - _NOT_OF_NUMPY
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}


def current(value: Any) -> Any:
    """An adopted array's own numbers are out of date."""
    return lift(value) if adopted and type(value) is np.ndarray else value


def left_operand(left: Any, right: Any) -> Any:
    kind, other = type(left), type(right)
    if kind in _NUMERIC and other in _NUMERIC:
        return left
    if kind in _NUMERIC_OR_ARRAY and other in _NUMERIC_OR_ARRAY:
        if not adopted or kind in TRACKED:
            return left
        if other is not np.ndarray or not is_adopted(right):
            return lift(left)
    return left if kind in _NOT_OF_NUMPY and other in _NOT_OF_NUMPY else _Operand(left)


if not TYPE_CHECKING:
    left_operand = glue.Shortcut("left_operand", left_operand)


def left_of_percent(left: Any, right: Any) -> Any:
    return _FormatString(left) if type(left) is str else left_operand(left, right)


def only_operand(value: Any) -> Any:
    return current(value) if type(value) in _NUMERIC_OR_ARRAY else _Operand(value)


def truth(value: Any) -> Any:
    if type(value) in _NOT_OF_NUMPY:
        return value
    method = callees.special_method(value, "__bool__")
    return method() if method else current(value)


def right_of_in(value: Any) -> Any:
    method = None if type(value) in COLLECTIONS else callees.special_method(value, "__contains__")
    return _Collection(method) if method else current(value)


def context(manager: Any) -> Any:
    kind = type(manager)
    is_followed = has_followed(kind, "__enter__") and has_followed(kind, "__exit__")
    return _Context(manager) if is_followed else manager


def interpolation(parts: tuple[Any, ...], conversion: str | None = None) -> Any:
    """A field of a template string, from its value, its source and any format."""
    value, source, *format_spec = parts
    make = importlib.import_module("string.templatelib").Interpolation  # Python 3.14
    return make(current(value), source, conversion, *format_spec)


def left_of_is(left: Any, right: Any) -> Any:
    """An adopted array may be known both as itself and as a tracked array."""
    kind, other = type(left), type(right)
    if kind is TrackedArray or other is TrackedArray:
        own, others = (x._layout if type(x) is TrackedArray else x for x in (left, right))
        if own is others and own is not None:
            return right
    return left


class _Collection:
    def __init__(self, contains: Callable[[Any], Any]) -> None:
        self.contains = contains

    def __contains__(self, item: Any) -> Any:
        return self.contains(item)


class _Context:
    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return callees.special_method(self.manager, "__enter__")()

    def __exit__(self, *exception: object) -> Any:
        return callees.special_method(self.manager, "__exit__")(*exception)


class _FormatString:
    def __init__(self, text: str) -> None:
        self.text = text

    def __mod__(self, values: Any) -> Any:
        return self.text % operands.shown(values)


class _Operand:
    """A left operand whose special methods are followed. Its operators are added below."""

    __slots__ = ("subject",)

    def __init__(self, subject: Any) -> None:
        self.subject = subject


def _candidates(name: str, left: Any, right: Any, in_place: bool) -> list[tuple[Any, str, Any]]:
    """The methods that Python would try, in its order, each with its operands."""
    own, other = type(left), type(right)
    reflection = f"__{_MIRRORED.get(name, 'r' + name)}__"
    tries = [(left, f"__{name}__", right)]
    if own is not other or name in _MIRRORED:
        overrides = class_attribute(other, reflection) is not class_attribute(own, reflection)
        is_subclass = own is not other and own in other.__mro__
        goes_first = own in COLLECTIONS or (is_subclass and (overrides or name in _MIRRORED))
        tries.insert(0 if goes_first else 1, (right, reflection, left))
    return [(left, f"__i{name}__", right), *tries] if in_place else tries


def _as_numpy_sees(operand: Any, other: Any) -> Any:
    """Beside a real array, a sequence of tracked values must become a tracked array first."""
    kind = type(operand)
    has_own_say = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_priority__")
    is_real = type(other) is np.ndarray or type(other) in _NUMPY_SCALARS
    if not is_real or has_own_say or isinstance(other, np.integer):  # which repeats a list
        return operand
    contents = callees.unpacked(operand)
    is_sequence = isinstance(contents, (list, tuple, np.ndarray))
    if is_sequence and operands.any_active([contents]):
        return calls.apply(np.asarray, (contents,), {})
    return operand


def _operate(name: str, left: Any, right: Any, in_place: bool) -> Any:
    spelling = f"__i{name}__" if in_place else f"__{name}__"
    native = divmod if name == "divmod" else getattr(operator, spelling)
    if in_place and type(left) is Var:  # somebody's parameter, which stays a Var
        return native(left, operands.lower(right))
    left, right = lift(left), lift(right)
    left, right = _as_numpy_sees(left, right), _as_numpy_sees(right, left)
    if operands.is_pandas(left) and operands.any_active((right,)):
        return labelled.operate(name, left, right)
    tries = _candidates(name, left, right, in_place)
    if any(has_followed(type(subject), method) for subject, method, _ in tries):
        for subject, method, other in tries:
            found = class_attribute(type(subject), method)
            if found is not MISSING and found is not None and subject is not None:
                bound = callees.special_method(subject, method) or bind(found, subject)
                if (result := bound(other)) is not NotImplemented:
                    return result
    return native(left, right)


def _binary(name: str, in_place: bool = False) -> Callable[[_Operand, Any], Any]:
    return lambda proxy, other: _operate(name, proxy.subject, other, in_place)


def _unary(name: str) -> Callable[[_Operand], Any]:
    def operate(proxy: _Operand) -> Any:
        method = callees.special_method(proxy.subject, f"__{name}__")
        return method() if method else getattr(operator, name)(lift(proxy.subject))

    return operate


for _name in (*BINARY_OPERATORS, *COMPARISONS):
    setattr(_Operand, f"__{_name}__", _binary(_name))
for _name in BINARY_OPERATORS.keys() - {"divmod"}:
    setattr(_Operand, f"__i{_name}__", _binary(_name, in_place=True))
for _name in UNARY_OPERATORS:
    setattr(_Operand, f"__{_name}__", _unary(_name))
