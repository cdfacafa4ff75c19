"""Array types that override NumPy by `__array_ufunc__` or `__array_function__`, and may hold
Vars."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._graph.class_cache import cached_by_class
from .._graph.foreign import AdoptedArray
from .._graph.methods import HoldsVar
from .._graph.numpy_private import NO_VALUE
from .._graph.var import Var
from .._ops.ufunc_methods import by_name
from . import operands
from .registry import callee
from .scope import MISSING, bind, class_attribute


@cached_by_class
def serves_ufuncs(kind: Any) -> bool:
    """Whether it has an `__array_ufunc__` of its own that does something."""
    method = class_attribute(kind, "__array_ufunc__")
    is_own = method not in (None, MISSING, np.ndarray.__array_ufunc__)
    return is_own and kind is not AdoptedArray and not issubclass(kind, HoldsVar)


@cached_by_class
def _serves_functions(kind: Any) -> bool:
    method = class_attribute(kind, "__array_function__")
    is_own = method not in (None, MISSING, np.ndarray.__array_function__)
    return is_own and kind is not AdoptedArray and not issubclass(kind, HoldsVar)


def _in_numpys_order(values: Iterable[Any], serves: Callable[[type], bool]) -> list[Any]:
    """One of each type that serves, from left to right, but a subclass before its base."""
    found: list[Any] = []
    for value in values:
        kind = type(value)
        if serves(kind) and kind not in map(type, found):
            bases = (i for i, other in enumerate(found) if issubclass(kind, type(other)))
            found.insert(next(bases, len(found)), value)
    return found


def arguments_in(values: Iterable[Any], depth: int = 2) -> Iterator[Any]:
    """The values, with lists and tuples replaced by their items, down to `depth` levels."""
    for value in values:
        if type(value) not in (list, tuple) or not depth:
            yield value
        elif not operands.INERT.issuperset(map(type, value)):
            yield from arguments_in(value, depth - 1)


def _ask(others: list[Any], protocol: str, *args: Any, **kwargs: Any) -> Any:
    for other in others:
        method = callee(bind(class_attribute(type(other), protocol), other))
        if (result := method(*args, **kwargs)) is not NotImplemented:
            return result
    names = ", ".join(type(other).__name__ for other in others)
    raise TypeError(f"{args[0].__name__}: no implementation for {names}, by `{protocol}`")


def call_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the arguments' `__array_function__`, with hooks. NotImplemented if none has its own."""
    relevant = list(arguments_in(operands.all_of(args, kwargs)))
    if not (others := _in_numpys_order(relevant, _serves_functions)):
        return NotImplemented
    has_arrays = any(
        type(x) in operands.ARRAYS or (type(x) is Var and x._is_array) for x in relevant
    )
    types = (*map(type, others), *[np.ndarray] * has_arrays)
    return _ask(others, "__array_function__", function, types, args, kwargs)


def call_ufunc(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the operands' `__array_ufunc__`, with hooks. NotImplemented if none has its own."""
    inputs, options = (args, kwargs) if method == "at" else by_name(ufunc, method, args, kwargs)
    options = {name: value for name, value in options.items() if value is not NO_VALUE}
    out = options.pop("out", None)
    outputs = out if type(out) is tuple else (out,)
    if any(x is not None and x is not ... for x in outputs):
        options["out"] = outputs
    given = (*inputs, *outputs, options.get("where"))
    if any(class_attribute(type(x), "__array_ufunc__") is None for x in given):
        return getattr(ufunc, method)(*operands.blank(args), **operands.blank(kwargs))  # it raises
    others = _in_numpys_order(given, serves_ufuncs)
    return (
        _ask(others, "__array_ufunc__", ufunc, method, *inputs, **options)
        if others
        else NotImplemented
    )
