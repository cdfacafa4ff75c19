"""Python's compiled functions that convert numbers, iterate, or call other functions."""

from __future__ import annotations

import builtins
import collections
import functools
import heapq
import itertools
import operator
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.var import Var
from .._ops.elementwise import where
from .._ops.pointwise import astype
from . import attribute_hooks, callees, item_hooks, operands, operator_hooks, rewriting
from .callees import callee
from .operands import is_tracked, lift
from .rules import ATTRIBUTE_CHECKS, instead_of
from .scope import MISSING
from .spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from .tracked import TRACKED, Tracked, TrackedNumber, TrackedScalar, whole_number

Function = Callable[..., Any]

# These look at the caller's frame, or are too common to be wrapped.
_function: Any
for _function in (
    *(breakpoint, dir, globals, locals, super, vars, sys._getframe, warnings.warn),
    *(callable, id, isinstance, issubclass, range, slice),
):
    instead_of(_function)(_function)


# ---- Numbers ----

_WITHOUT_AXES = (TrackedScalar, TrackedNumber)


def _only_element(value: Tracked) -> Var:
    var = value._read()
    if not var._dims:
        return var
    float(np.zeros(var._dims))  # which raises or warns, as this version of NumPy does
    return var.reshape(())


def _converter(kind: type, from_var: Callable[[Var], Any]) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or type(args[0]) in operands.NUMBERS:
            return kind(*args, **kwargs)
        if type(args[0]) in _WITHOUT_AXES:
            return from_var(args[0]._var)
        value = lift(args[0])
        if is_tracked(value):
            return from_var(_only_element(value))
        method = callees.special_method(value, f"__{kind.__name__}__")
        if method is None:
            return kind(value)
        number = lift(method())
        return from_var(number._read()) if is_tracked(number) else number

    return convert


def _as_number(dtype: type) -> Callable[[Var], Any]:
    wanted = np.dtype(dtype)
    return lambda var: TrackedNumber(var if var.dtype == wanted else astype(var, wanted))


as_float = instead_of(float)(_converter(float, _as_number(float)))
instead_of(int)(_converter(int, whole_number))
_as_complex = _converter(complex, _as_number(complex))


@instead_of(complex)
def as_complex(real: Any = 0, imag: Any = MISSING) -> Any:
    if imag is MISSING:
        return _as_complex(real)
    if not operands.any_active((real, imag)):
        return complex(real, imag)
    return _as_complex(real) + 1j * _as_complex(imag)


def _from_number(convert: Function, kind: Any, value: Any, /) -> Any:
    is_active = kind in (float, complex) and operands.any_active([value])
    return convert(value) if is_active else kind.from_number(value)


if sys.version_info >= (3, 14):
    instead_of(vars(float)["from_number"])(functools.partial(_from_number, as_float))
    instead_of(vars(complex)["from_number"])(functools.partial(_from_number, as_complex))


@instead_of(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    method = callees.special_method(number, "__round__")
    if method is None:
        return round(lift(number), ndigits)
    return method() if ndigits is None else method(ndigits)


instead_of(bool)(lambda value=False: bool(operator_hooks.truth(value)))


# ---- Operators as functions ----


def _binary(function: Function) -> Function:
    return lambda left, right: function(operator_hooks.left_operand(left, right), right)


for _name in (*BINARY_OPERATORS, *(f"i{name}" for name in BINARY_OPERATORS), *COMPARISONS):
    if hasattr(operator, f"__{_name}__"):
        _function = getattr(operator, f"__{_name}__")
        instead_of(_function)(_binary(_function))
for _function in (abs, *(getattr(operator, name) for name in UNARY_OPERATORS)):
    instead_of(_function)(
        lambda value, function=_function: function(operator_hooks.only_operand(value))
    )
instead_of(divmod)(_binary(divmod))
_add, _less, _greater, _power = map(callee, (operator.add, operator.lt, operator.gt, operator.pow))


@instead_of(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return _power(base, exp) if mod is None else pow(*operands.plain("pow", (base, exp, mod)))


@instead_of(operator.getitem)
def _getitem(subject: Any, key: Any) -> Any:
    return item_hooks.container(subject, key)[key]


@instead_of(operator.setitem)
def _setitem(subject: Any, key: Any, value: Any) -> None:
    item_hooks.target(subject, key, value)[key] = value


# ---- Attributes and types ----


@instead_of(getattr)
def _getattr(subject: Any, name: str, *default: Any) -> Any:
    """Asked in this way, a tracked value has only what its model has."""
    if default and is_tracked(subject) and not hasattr(subject.__class__, name):
        return getattr(subject, name, *default) if operands.is_labelled(subject) else default[0]
    return getattr(attribute_hooks.owner(subject, name), name, *default)


@instead_of(hasattr)
def _hasattr(subject: Any, name: str) -> bool:
    if type(subject) in TRACKED:
        return hasattr(subject.__class__, name)
    return _getattr(subject, name, MISSING) is not MISSING


@instead_of(setattr)
def _setattr(subject: Any, name: str, value: Any) -> None:
    setattr(attribute_hooks.attribute_target(subject, value, name), name, value)


@instead_of(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1:
        return args[0].__class__ if is_tracked(args[0]) else type(args[0])
    name, bases, namespace = args
    module = sys._getframe(1).f_globals.get("__name__")
    return type(name, bases, {"__module__": module, **namespace}, **kwargs)


def _running_code(run: Function) -> Function:
    def call(source: Any, /, *scopes: Any, **named: Any) -> Any:
        if not isinstance(source, types.CodeType):
            text = source.lstrip(" \t") if run is eval and isinstance(source, str) else source
            source = compile(text, "<string>", run.__name__, dont_inherit=True)
        caller = sys._getframe(1)
        own_globals, own_locals = (*scopes, None, None)[:2]
        own_globals, own_locals = named.pop("globals", own_globals), named.pop("locals", own_locals)
        if own_globals is None:
            own_globals = caller.f_globals
            own_locals = caller.f_locals if own_locals is None else own_locals
        return run(rewriting.rewritten(source), own_globals, own_locals, **named)

    return call


instead_of(eval)(_running_code(eval))
instead_of(exec)(_running_code(exec))


@instead_of(print)
def _print(*values: Any, **options: Any) -> None:
    builtins.print(*operands.shown(values), **options)


# ---- Iteration ----


# Which of the positional arguments.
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
        instead_of(function)(_iterating(function, iterates, calls))


_follow(all, any, enumerate, frozenset, list, set, tuple, collections.deque, iterates=_FIRST)
_follow(itertools.cycle, itertools.islice, itertools.pairwise, itertools.tee, iterates=_FIRST)
_follow(itertools.combinations, itertools.permutations, iterates=_FIRST)
_follow(zip, itertools.chain, itertools.product, itertools.zip_longest, iterates=_ALL)
_follow(map, itertools.starmap, iterates=_ALL_BUT_FIRST, calls=_FIRST)
_follow(filter, itertools.filterfalse, iterates=_SECOND, calls=_FIRST)
_follow(itertools.takewhile, itertools.dropwhile, functools.reduce, iterates=_SECOND, calls=_FIRST)
_follow(itertools.groupby, iterates=_FIRST, calls=_SECOND)
_follow(heapq.nlargest, heapq.nsmallest, iterates=_SECOND)


@instead_of(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return itertools.accumulate(
        item_hooks.iterable(iterable), callee(func or operator.add), initial=initial
    )


@instead_of(len)
def _len(subject: Any, /) -> int:
    if check := ATTRIBUTE_CHECKS.get(type(subject)):
        check(subject, "__len__")
    return len(subject)


@instead_of(iter)
def _iter(subject: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(callee(subject), *sentinel)
    start = callees.special_method(subject, "__iter__")
    return start() if start else iter(item_hooks.iterable(subject))


@instead_of(next)
def _next(iterator: Any, *default: Any) -> Any:
    advance = callees.special_method(iterator, "__next__")
    return next(iterator if advance is None else item_hooks.followed_items(advance), *default)


@instead_of(reversed)
def _reversed(subject: Any) -> Any:
    if isinstance(subject, np.ndarray):
        return iter(item_hooks.iterable(lift(subject)[::-1]))
    start = callees.special_method(subject, "__reversed__")
    return start() if start else reversed(lift(subject))


@instead_of(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    items = iter(item_hooks.iterable(iterable))
    numbers: list[Any] = []  # for the builtin, which may compensate their rounding
    for item in items:
        if type(item) not in operands.NUMBERS or type(start) not in operands.NUMBERS:
            return functools.reduce(_add, itertools.chain(numbers, [item], items), start)
        numbers.append(item)
    return sum(numbers, start)


class _Ordered:
    """A key whose comparison is followed."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __lt__(self, other: _Ordered) -> Any:
        return _less(self.key, other.key)


@instead_of(list.sort)
def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    if key is None and operands.INERT.issuperset(map(type, items)):
        list.sort(items, reverse=reverse)
        return
    key = (lambda item: item) if key is None else callee(key)
    list.sort(items, key=lambda item: _Ordered(key(item)), reverse=reverse)


@instead_of(sorted)
def _sorted(iterable: Any, /, **options: Any) -> list[Any]:
    items = list(item_hooks.iterable(iterable))
    _sort(items, **options)
    return items


def _chosen(is_better: Any, new: Any, best: Any) -> Any:
    """Where the answer is traced, choosing by it needs no assumption."""
    are_numbers = all(isinstance(x, (int, float, np.number)) for x in (new, best))
    if not (type(is_better) in (TrackedScalar, TrackedNumber) and are_numbers):
        return new if is_better else best
    chosen = where(is_better._read(), operands.lower(new), operands.lower(best))
    is_weak = not any(isinstance(x, np.generic) for x in (new, best))
    return TrackedNumber(chosen) if is_weak else TrackedScalar(chosen)


def _extreme(function: Function, beats: Function) -> Function:
    def find(*args: Any, **options: Any) -> Any:
        items = list(item_hooks.iterable(args[0]) if len(args) == 1 else args)
        if options.get("key") is not None:
            return function(items, **{**options, "key": callee(options["key"])})
        if not items or operands.NUMBERS.issuperset(map(type, items)):
            return function(items, **options)
        return functools.reduce(lambda best, new: _chosen(beats(new, best), new, best), items)

    return find


instead_of(min)(_extreme(min, _less))
instead_of(max)(_extreme(max, _greater))
