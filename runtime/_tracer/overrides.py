"""Array types that serve NumPy's functions themselves, and may hold Vars."""

from __future__ import annotations

from typing import Any

from .._graph import tree
from .._graph.class_cache import cached_by_class
from .._graph.foreign import overrides_numpy
from .._graph.methods import HoldsVar
from . import operands
from .registry import special_method

_MOST_LOOKED_AT = 64  # items of a list


@cached_by_class
def _has_own_say(kind: Any) -> bool:
    if issubclass(kind, HoldsVar):
        return bool(getattr(kind, "_serves_numpy", False))
    return overrides_numpy(kind) or getattr(kind, "__array_ufunc__", True) is None


def among(values: Any) -> list[Any]:
    """One of each such type."""
    found: dict[Any, Any] = {}
    for value in values:
        for item in value[:_MOST_LOOKED_AT] if type(value) in (list, tuple) else (value,):
            kind: Any = type(item)
            if _has_own_say(kind):
                found.setdefault(kind, item)
    return list(found.values())


def _by_numpy(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree.replace_leaves(operands.lift, (args, kwargs))
    return function(*args, **kwargs)


def call_function(function: Any, others: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Its Python is followed where NumPy would surely ask it first. Any other case is NumPy's."""
    result = NotImplemented
    if len(others) == 1 and among(args[:1]):
        method = special_method(others[0], "__array_function__")
        result = method(function, (type(others[0]),), args, kwargs) if method else result
    return _by_numpy(function, args, kwargs) if result is NotImplemented else result


def call_ufunc(ufunc: Any, name: str, others: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    result = NotImplemented
    is_as_numpy_passes_it = type(kwargs.get("out", ())) is tuple and len(args) <= ufunc.nin
    if len(others) == 1 and is_as_numpy_passes_it and (name == "__call__" or len(args) == 1):
        method = special_method(others[0], "__array_ufunc__")
        result = method(ufunc, name, *args, **kwargs) if method else result
    return _by_numpy(getattr(ufunc, name), args, kwargs) if result is NotImplemented else result
