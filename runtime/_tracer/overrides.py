"""Array types that serve NumPy's functions themselves, and may hold tracked values."""

from __future__ import annotations

from typing import Any

from .._graph.class_cache import cached_by_class
from .._graph.foreign import overrides_numpy
from .._graph.var import Var
from . import callees, operands, tracked

_MOST_LOOKED_AT = 64  # items of a list


@cached_by_class
def outranks_tracked(kind: Any) -> bool:
    if issubclass(kind, tracked.Tracked):
        return bool(kind._serves_numpy)
    if issubclass(kind, Var):
        return False
    return overrides_numpy(kind) or getattr(kind, "__array_ufunc__", True) is None


def among(values: Any) -> list[Any]:
    """One of each such type."""
    found: dict[Any, Any] = {}
    for value in values:
        for item in value[:_MOST_LOOKED_AT] if type(value) in (list, tuple) else (value,):
            kind: Any = type(item)
            if outranks_tracked(kind):
                found.setdefault(kind, item)
    return list(found.values())


def _by_numpy(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = operands.map_arguments(operands.lift, args, kwargs)
    return function(*args, **kwargs)


def call_function(function: Any, others: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Its Python is followed where NumPy would surely ask it first. Any other case is NumPy's."""
    result = NotImplemented
    if len(others) == 1 and among(args[:1]):
        method = callees.special_method(others[0], "__array_function__")
        result = method(function, (type(others[0]),), args, kwargs) if method else result
    return _by_numpy(function, args, kwargs) if result is NotImplemented else result


def call_ufunc(ufunc: Any, name: str, others: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    result = NotImplemented
    is_as_numpy_passes_it = type(kwargs.get("out", ())) is tuple and len(args) <= ufunc.nin
    if len(others) == 1 and is_as_numpy_passes_it and (name == "__call__" or len(args) == 1):
        method = callees.special_method(others[0], "__array_ufunc__")
        result = method(ufunc, name, *args, **kwargs) if method else result
    return _by_numpy(getattr(ufunc, name), args, kwargs) if result is NotImplemented else result
