"""The one table from NumPy's functions to their versions on Vars, and the hooks of this layer."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    from .var import Var, VarLike

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

# Keys are NumPy functions, ufuncs, (ufunc, method name) pairs, the operators for indexing, and
# hooks.
TABLE: dict[Any, Implementation] = {}

# Keywords of many NumPy functions, with the values that ask for what Vars do anyway.
_SAYS_NOTHING = {"device": (None, "cpu"), "subok": (True, False)}


def implements(*keys: Any) -> Callable[[F], F]:
    """Enter the decorated function in the table."""

    def enter(implementation: F) -> F:
        TABLE.update(dict.fromkeys(keys, implementation))
        return implementation

    return enter


def hook(declaration: F) -> F:
    """Declare a function whose body lies in a higher layer, which enters it with `implements`."""

    @functools.wraps(declaration)
    def declared(*args: Any, **kwargs: Any) -> Any:
        return TABLE[declared](*args, **kwargs)

    return cast(F, declared)


@hook
def any_ufunc(ufunc: np.ufunc, method: str) -> Implementation | None:
    """Make a version on Vars of a ufunc's method that is not in the table, if there can be one."""


@hook
def any_function(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the rest of NumPy on Vars, or answer NotImplemented. `method` is that of a ufunc."""


@hook
def assigned_value(op: str, target: Var, value: VarLike) -> Var:
    """A new Var of `value`. An array brings its own shape and dtype; a number fills the target."""


@hook
def call_with_out(
    op: str, implementation: Implementation, args: Any, kwargs: dict[str, Any], out: Any
) -> Any:
    """Call an implementation, and store its results in the Vars of `out`."""


@hook
def var_in(array: Any) -> Var | None:
    """The Var that has taken over a real array's memory, if followed code has written one there."""


implements(var_in)(lambda array: None)  # until any code is followed


def find_ufunc(ufunc: np.ufunc, method: str) -> Implementation | None:
    """The version on Vars of `ufunc.method`, if there is one."""
    found = TABLE.get(ufunc if method == "__call__" else (ufunc, method))
    if found is not None or ufunc.signature is not None:
        return found
    return any_ufunc(ufunc, method)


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
    return call_with_out(name, implementation, args, kwargs, out)
