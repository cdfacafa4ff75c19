"""The one table from NumPy's functions to their versions on Vars."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import NoneType
from typing import Any, TypeVar

import numpy as np

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

# Keys are NumPy functions, ufuncs, (ufunc, method name) pairs, and the operators for indexing.
TABLE: dict[Any, Implementation] = {}

# The entry that makes an implementation for any ufunc that is not in the table yet.
ANY_UFUNC = "any ufunc"
# The entry that runs the rest of NumPy on Vars, or answers NotImplemented.
ANY_FUNCTION = "any function"

# Keywords of many NumPy functions, with the values that ask for what Vars do anyway.
_SAYS_NOTHING = {"device": (None, "cpu"), "subok": (True, False)}


def implements(*keys: Any) -> Callable[[F], F]:
    """Enter the decorated function in the table."""

    def enter(implementation: F) -> F:
        TABLE.update(dict.fromkeys(keys, implementation))
        return implementation

    return enter


def find_ufunc(ufunc: Any, method: str) -> Implementation | None:
    """The version on Vars of `ufunc.method`, if there is one."""
    found = TABLE.get(ufunc if method == "__call__" else (ufunc, method))
    if found is not None or ufunc.signature is not None:
        return found
    made: Implementation | None = TABLE[ANY_UFUNC](ufunc, method)
    return made


@functools.lru_cache(maxsize=1024)
def _parameters(function: Any) -> tuple[list[str], list[str]]:
    """NumPy's names for the positional parameters, and for those of them that are required."""
    try:
        found = (
            []
            if isinstance(function, np.ufunc)
            else list(inspect.signature(function).parameters.values())
        )
    except ValueError:  # older NumPy has no signature for some functions in C
        found = []
    positional = [p for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [p.name for p in positional], [p.name for p in positional if p.default is p.empty]


def _says_nothing(keyword: str, value: Any) -> bool:
    return isinstance(value, (str, bool, NoneType)) and value in _SAYS_NOTHING.get(keyword, ())


def usual_spelling(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Required arguments by position, and `out` and all after it by name, as the table has them."""
    if kwargs and not _SAYS_NOTHING.keys().isdisjoint(kwargs):
        kwargs = {k: v for k, v in kwargs.items() if not _says_nothing(k, v)}
    names, required = _parameters(function)
    if len(args) < len(required) and all(name in kwargs for name in required[len(args) :]):
        moved, kwargs = required[len(args) :], dict(kwargs)
        args = (*args, *map(kwargs.pop, moved))
    if "out" in names[: len(args)] and len(args) <= len(names):
        cut = names.index("out")
        args, kwargs = args[:cut], dict(zip(names[cut:], args[cut:]), **kwargs)
    return args, kwargs


def call(name: str, implementation: Implementation, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call an implementation, and serve `out=`, which they all share."""
    if "out" not in kwargs:
        return implementation(*args, **kwargs)
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    if out is None:
        return implementation(*args, **kwargs)
    return TABLE["out="](name, implementation, args, kwargs, out)
