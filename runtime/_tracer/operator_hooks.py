"""The hooks on operators."""

from __future__ import annotations

import functools
import importlib
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.adoption import is_subclassed
from .._graph.bounds import note_bound
from .._graph.context import text_of_traced
from .._graph.convert import as_var, is_number
from .._graph.dispatch import CALLS
from .._graph.engine import glue
from .._graph.protocols import defers
from .._graph.var import Var, python_number
from .._graph.written_numbers import note_written
from .._ops import ties
from . import calls, float_errors, integers, operands, overrides, subclasses, ufunc_calls
from .operands import COLLECTIONS, lift
from .registry import served_in_c, special_method
from .scope import MISSING, bind, class_attribute, has_followed
from .spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

RELATIONS = ("lt", "le", "eq", "ne", "gt", "ge")  # in the order of Python's C interface
_UFUNCS = BINARY_OPERATORS | COMPARISONS
_NOT_OF_NUMPY: frozenset[type] = COLLECTIONS | {bool, int, float, complex, types.NoneType}
_NUMPY_SCALARS = operands.NUMBERS - _NOT_OF_NUMPY
_OF_NUMPY = _NUMPY_SCALARS | operands.ARRAYS | {Var}
_FLOATS = frozenset((float, int, np.float64))
_INERT = _FLOATS | {Var}
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_DIVISIONS = ("truediv", "floordiv", "mod", "divmod")


@served_in_c("current")
def current(value: Any) -> Any:
    """The hook on a value that is returned or yielded. A view that was taken before its array was
    adopted has stale numbers, so it is replaced by its Var."""
    return lift(value) if type(value) is np.ndarray else value


@served_in_c("hook", _NOT_OF_NUMPY | operands.NUMBERS | {Var})
def formatted(value: Any) -> Any:
    """The hook on a value in an f-string."""
    is_holder = is_subclassed(value) or operands.is_pandas(value)
    return operands.shown(value) if is_holder else current(value)


@served_in_c("hook", _NOT_OF_NUMPY | operands.NUMBERS | {Var})
def tested(value: Any) -> Any:
    """The hook on an operand of `and` or `or`, whose result is the operand itself."""
    if is_subclassed(value) and operands.is_active_leaf(value):
        return value if truth(value) else operands.shown(value)  # NaN is true
    return current(value)


def _left_of_operator(left: Any, right: Any) -> Any:
    is_pythons = type(left) in _NOT_OF_NUMPY and type(right) in _NOT_OF_NUMPY
    return left if is_pythons else _Operand(left)


left_operand = served_in_c("left_operand")(_left_of_operator)
left_of_division = served_in_c("left_of_division")(_left_of_operator)
left_of_power = served_in_c("left_of_power")(_left_of_operator)


@served_in_c("left_of_comparison")
def left_of_comparison(left: Any, right: Any) -> Any:
    return _Operand(left) if _have_objects(left, right) else _left_of_operator(left, right)


def _have_objects(left: Any, right: Any) -> bool:
    """Whether they are two tuples or two lists whose items may have comparisons to follow."""
    is_pair = type(left) is type(right) and type(left) in (list, tuple)
    return is_pair and not operands.INERT.issuperset(map(type, left))


def _compare_items(name: str, left: Any, right: Any) -> Any:
    for own, others in zip(left, right):
        if own is not others and not truth(followed_operator("eq")(own, others)):
            return name == "ne" if name in ("eq", "ne") else followed_operator(name)(own, others)
    return getattr(operator, name)(len(left), len(right))


@served_in_c("left_of_division")
def left_of_percent(left: Any, right: Any) -> Any:
    return _FormatString(left) if type(left) is str else _left_of_operator(left, right)


def left_of(name: str) -> Callable[[Any, Any], Any]:
    """The hook on the binary operator of this name, such as "add" or "iadd"."""
    name = name if name in _UFUNCS else name.removeprefix("i")
    if name in COMPARISONS:
        return left_of_comparison
    special = {"mod": left_of_percent, "pow": left_of_power}
    return special.get(name, left_of_division if name in _DIVISIONS else left_operand)


@functools.cache
def followed_operator(name: str) -> Callable[[Any, Any], Any]:
    """The binary operator of this name as a function that calls its hook first."""
    hook, native = left_of(name), getattr(operator, f"__{name}__", divmod)
    if name not in RELATIONS:
        return lambda left, right: native(hook(left, right), right)
    relation = RELATIONS.index(name)

    def compare(left: Any, right: Any) -> Any:
        answer = glue.compare_on_tape(left, right, relation)
        return native(hook(left, right), right) if answer is None else answer

    return compare


@served_in_c("only_operand")
def only_operand(value: Any) -> Any:
    return _Operand(value)


@served_in_c("hook", _NOT_OF_NUMPY | operands.NUMBERS | {Var})
def truth(value: Any) -> Any:
    """The hook before a truth test."""
    method = special_method(value, "__bool__")
    return method() if method else current(subclasses.as_plain(value))


@served_in_c("hook", COLLECTIONS)
def right_of_in(value: Any, item: Any) -> Any:
    method = special_method(value, "__contains__")
    return _Collection(method) if method else current(subclasses.as_plain(value))


@served_in_c("hook")
def context(manager: Any) -> Any:
    """The hook on the manager of a `with` statement."""
    kind = type(manager)
    is_followed = has_followed(kind, "__enter__") and has_followed(kind, "__exit__")
    return _Context(manager) if is_followed else manager


def interpolation(parts: tuple[Any, ...], conversion: str | None = None) -> Any:
    """A field of a template string, from its value, its source and any format."""
    value, source, *format_spec = parts
    make = importlib.import_module("string.templatelib").Interpolation  # Python 3.14
    return make(formatted(value), source, conversion, *format_spec)


def _is_traced_whole(value: Any) -> bool:
    is_scalar = type(value) is Var and not value._is_array and not value._dims
    return is_scalar and value.dtype.kind in ("biu" if value._is_number else "b")


@served_in_c("left_of_is")
def left_of_is(left: Any, right: Any) -> Any:
    """The hook before `left is right`. Returns `right` if the two stand for one object.

    An adopted array may be known both as itself and as a Var. A traced truth value or whole number
    stands for an object of which Python has only one.
    """
    are_whole = all(_is_traced_whole(x) or type(x) in (bool, int, np.bool) for x in (left, right))
    if are_whole and left is not right:
        own, others = (x._plain("is") if _is_traced_whole(x) else x for x in (left, right))
        return right if own is others else left
    own, others = (x._array if type(x) is Var else x for x in (left, right))
    return right if own is others and own is not None else left


class _Collection:
    def __init__(self, contains: Callable[[Any], Any]) -> None:
        self.contains = contains

    def __contains__(self, item: Any) -> Any:
        return self.contains(item)


class _Context:
    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return special_method(self.manager, "__enter__")()

    def __exit__(self, *exception: object) -> Any:
        return special_method(self.manager, "__exit__")(*exception)


class _FormatString:
    def __init__(self, text: str) -> None:
        self.text = text

    def __mod__(self, values: Any) -> Any:
        text: str = self.text % operands.shown(values)
        if operands.any_differentiated([values]):
            note_written(text)
        return text_of_traced(text) if operands.any_traced([values]) else text


class _Operand:
    """A left operand whose special methods are followed. Its operators are added below."""

    __slots__ = ("subject",)

    def __init__(self, subject: Any) -> None:
        self.subject = subject


def _candidates(name: str, left: Any, right: Any, in_place: bool) -> list[tuple[Any, str, Any]]:
    """The methods that Python would try, in its order, each with its operands."""
    own, other = np.ndarray if type(left) is Var and left._is_array else type(left), type(right)
    own = np.ndarray if own in operands.ARRAYS else own
    reflection = f"__{_MIRRORED.get(name, 'r' + name)}__"
    tries = [(left, f"__{name}__", right)]
    if own is not other or name in _MIRRORED:
        overrides = class_attribute(other, reflection) is not class_attribute(own, reflection)
        is_subclass = own is not other and own in other.__mro__
        goes_first = own in COLLECTIONS or (is_subclass and (overrides or name in _MIRRORED))
        tries.insert(0 if goes_first else 1, (right, reflection, left))
    return [(left, f"__i{name}__", right), *tries] if in_place else tries


def _as_numpy_sees(operand: Any, other: Any) -> Any:
    """`operand`, as one Var if it is a sequence of Vars and `other` is a real array or scalar."""
    kind = type(operand)
    has_own_say = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_priority__")
    is_real = type(other) is np.ndarray or type(other) in _NUMPY_SCALARS
    # An integer times a list repeats the list.
    if not is_real or has_own_say or isinstance(other, np.integer):
        return operand
    contents = operands.unpacked(operand)
    is_sequence = isinstance(contents, (list, tuple, np.ndarray))
    if is_sequence and operands.any_active([contents]):
        return calls.apply(np.asarray, (contents,), {})
    return operand


def _on_numbers(name: str, left: Any, right: Any) -> Any:
    """Python's arithmetic, where one of the numbers is a Var."""
    if name in ("add", "sub", "mul"):  # in which Python takes a bool for an int
        left, right = (_without_bool(x) for x in (left, right))
    are_whole = integers.are_whole(left, right)
    if are_whole and integers.would_outgrow_int64(name, left, right):
        return getattr(operator, name)(*operands.plain(name, (left, right)))
    if name == "pow":
        return python_number(float_errors.power(left, right))
    if name in _DIVISIONS:
        float_errors.check_divisor(getattr(operator, name, divmod), right)
    result = CALLS[_UFUNCS[name]].on_vars(left, right)
    if name in COMPARISONS:
        result = ties.watched(_UFUNCS[name], left, right, result)
    if name == "divmod":
        return tuple(map(python_number, result))
    number = python_number(result)
    if are_whole and type(number) is Var:
        note_bound(number, integers.bound_of_result(name, left, right))
    return number


def _without_bool(number: Any) -> Any:
    return (
        as_var(number, dtype=np.dtype(int))
        if type(number) is Var and number.dtype == bool
        else number
    )


def _on_var(name: str, left: Any, right: Any, in_place: bool) -> Any:
    """Apply an operator of which either operand is a Var. NotImplemented leaves it to the other
    operand."""
    var, other = (left, right) if type(left) is Var else (right, left)
    if var._is_number and (is_number(other) or type(other) is bool):
        return _on_numbers(name, left, right)
    if name in ("eq", "ne") and (other is None or type(other) is str):
        return name == "ne" if var._is_number else np.full(var._dims, name == "ne")[()]
    kind = type(other)
    is_usual = kind is Var or kind in operands.NUMBERS or kind is np.ndarray
    if not is_usual and (var is right or defers(var, other)):
        return NotImplemented
    is_written = in_place and (left._is_array if var is left else type(left) is np.ndarray)
    options = {"out": (left,)} if is_written else {}
    return ufunc_calls.apply(_UFUNCS[name], "__call__", (left, right), options)


def _with_subclass(name: str, left: Any, right: Any, in_place: bool) -> Any:
    """Apply an operator to an array of a subclass. A method that it inherits from ndarray is
    followed too."""
    for receiver, method, operand in _candidates(name, left, right, in_place):
        is_array = isinstance(receiver, (np.ndarray, np.generic))
        if type(receiver) is Var and receiver._is_number:
            continue
        if bound := special_method(receiver, method):
            result = bound(operand)
        elif is_array or type(receiver) is Var:
            result = subclasses.call_method(method, receiver, (operand,), {})
        else:
            result = _first_answer([(receiver, method, operand)])
        if result is not NotImplemented:
            return result
    # Python raises the TypeError, or for `==` and `!=` compares identities.
    return _native(name, in_place)(*operands.blank((left, right)))


def _operate(name: str, subject: Any, other: Any, in_place: bool) -> Any:
    if name in COMPARISONS and _have_objects(subject, other):
        return _compare_items(name, subject, other)
    left, right = lift(subject), lift(other)
    left, right = _as_numpy_sees(left, right), _as_numpy_sees(right, left)
    if (is_subclassed(left) or is_subclassed(right)) and operands.any_may_reach_active(
        (left, right)
    ):
        return _with_subclass(name, left, right, in_place)
    is_pythons = type(left) in _NOT_OF_NUMPY or (type(left) is Var and left._is_number)
    if type(left) in _OF_NUMPY and not is_pythons and overrides.serves_ufuncs(type(right)):
        result = subclasses.operate(name, left, right, in_place)
        return subject if result is left else result
    if type(left) is Var or type(right) is Var:
        result = _on_var(name, left, right, in_place)
        if result is not NotImplemented:
            return subject if result is left else result
    tries = _candidates(name, left, right, in_place)
    is_followed = any(has_followed(type(receiver), method) for receiver, method, _ in tries)
    result = _first_answer(tries) if is_followed else NotImplemented
    return _native(name, in_place)(left, right) if result is NotImplemented else result


def _native(name: str, in_place: bool) -> Callable[[Any, Any], Any]:
    return divmod if name == "divmod" else getattr(operator, f"__{'i' * in_place}{name}__")


def _first_answer(tries: list[tuple[Any, str, Any]]) -> Any:
    for receiver, method, operand in tries:
        found = class_attribute(type(receiver), method)
        is_asked = type(receiver) is not Var or not defers(receiver, operand)
        if found is not MISSING and found is not None and receiver is not None and is_asked:
            bound = special_method(receiver, method) or bind(found, receiver)
            if (result := bound(operand)) is not NotImplemented:
                return result
    return NotImplemented


def _operate_after(declined: str, name: str, left: Any, right: Any, in_place: bool) -> Any:
    """Go on with an operator after the method named `declined`, which native/python/objects.c has
    called, returned NotImplemented."""
    tries = [each for each in _candidates(name, left, right, in_place) if each[1] != declined]
    result = _first_answer(tries)
    return _native(name, in_place)(left, right) if result is NotImplemented else result


glue.configure("operate_after", _operate_after)


def _operate_quickly(name: str, left: Any, right: Any, in_place: bool) -> Any:
    """`_operate`, with any journal off for arithmetic on scalars. The journal has nothing to see
    there, and would slow it."""
    if type(left) is Var and not left._is_array and type(right) in _INERT:
        return glue.call_at_full_speed(_operate, name, left, right, in_place)
    return _operate(name, left, right, in_place)


def _binary(name: str, in_place: bool = False) -> Callable[[_Operand, Any], Any]:
    return lambda proxy, other: _operate_quickly(name, proxy.subject, other, in_place)


@served_in_c("known_float")
def _known_float(var: Var) -> float | None:
    """The value of a float64 Var without axes that is not traced, or else None. The glue serves all
    calls that have a value."""
    return None


def _comparison(name: str) -> Callable[[_Operand, Any], Any]:
    """Make the method of `_Operand` for a comparison. It compares two floats directly, with no
    op."""
    ufunc, native = _UFUNCS[name], getattr(operator, name)

    def compare(proxy: _Operand, right: Any) -> Any:
        left = proxy.subject
        a = _known_float(left) if type(left) is Var else left
        b = _known_float(right) if type(right) is Var else right
        if type(a) not in _FLOATS or type(b) not in _FLOATS:
            return _operate_quickly(name, left, right, False)
        if a is not left or b is not right:
            ties.watch_numbers(ufunc, left, right, a, b, depth=2)
        is_numpys = (a is not left and not left._is_number) or (
            b is not right and not right._is_number
        )
        return np.bool(native(a, b)) if is_numpys else native(a, b)

    return compare


def _unary(name: str) -> Callable[[_Operand], Any]:
    def operate(proxy: _Operand) -> Any:
        method = special_method(proxy.subject, f"__{name}__")
        if method:
            return method()
        if is_subclassed(proxy.subject):
            return subclasses.call_method(f"__{name}__", proxy.subject, (), {})
        value = lift(proxy.subject)
        result = getattr(operator, name)(value)
        return operands.presented(result) if type(value) is Var else result

    return operate


for _name in BINARY_OPERATORS:
    setattr(_Operand, f"__{_name}__", _binary(_name))
for _name in COMPARISONS:
    setattr(_Operand, f"__{_name}__", _comparison(_name))
for _name in BINARY_OPERATORS.keys() - {"divmod"}:
    setattr(_Operand, f"__i{_name}__", _binary(_name, in_place=True))
for _name in UNARY_OPERATORS:
    setattr(_Operand, f"__{_name}__", _unary(_name))
