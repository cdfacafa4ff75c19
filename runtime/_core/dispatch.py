"""The one table from NumPy's functions to their versions on Vars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

# Keys are NumPy functions, ufuncs, (ufunc, method name) pairs, and the operators for indexing.
TABLE: dict[Any, Implementation] = {}

# The entry that makes an implementation for any ufunc that is not in the table yet.
ANY_UFUNC = "any ufunc"


def implements(*keys: Any) -> Callable[[F], F]:
    """Enter the decorated function in the table."""

    def enter(implementation: F) -> F:
        TABLE.update(dict.fromkeys(keys, implementation))
        return implementation

    return enter


def find_ufunc(ufunc: Any, method: str) -> Implementation | None:
    """The version on Vars of `ufunc.method`, if there is one."""
    found = TABLE.get(ufunc if method == "__call__" else (ufunc, method))
    if found is not None or ufunc.nout != 1 or ufunc.signature is not None:
        return found
    made: Implementation | None = TABLE[ANY_UFUNC](ufunc, method)
    return made


def call(name: str, implementation: Implementation, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call an implementation, and serve `out=`, which they all share."""
    if "out" not in kwargs:
        return implementation(*args, **kwargs)
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    if out is None:
        return implementation(*args, **kwargs)
    return TABLE["out="](name, implementation, args, kwargs, out)
