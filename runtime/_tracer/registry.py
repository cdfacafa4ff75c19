"""The tables and forward declarations by which the hooks reach the modules above them. Without
these, the modules would import each other."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

from .._graph.dispatch import hook, instead_of, rule_of
from .._graph.engine import glue
from .scope import bind, class_attribute, is_followed

F = TypeVar("F", bound=Callable[..., Any])

# By the type of a callable: what finds its replacement, if it has no rule. callees.py fills it.
RESOLVERS: dict[type, Callable[[Any], Any]] = {}
# By the id of a function's code, for the glue: the code to run instead, True for code that has the
# hooks already, or False for a function of ours.
FOLLOWED_CODE: dict[int, CodeType | bool] = {}
glue.configure("followed_code", FOLLOWED_CODE)


def served_in_c(way: str, plain_types: frozenset[type] = frozenset()) -> Callable[[F], F]:
    """Make a function a hook, behind the shortcut named `way` in native/python/.

    The shortcut returns its first argument as it is if that has one of `plain_types`, and always in
    the body of a custom op. It may serve other calls too.
    """

    def as_hook(general: F) -> F:
        return cast(F, glue.Shortcut(way, general, plain_types))

    return as_hook


@served_in_c("callee")
def callee(function: Any) -> Any:
    """What followed code calls in the place of `function`."""
    rule = rule_of(function).always
    if rule is not None:
        return rule
    return RESOLVERS.get(type(function), RESOLVERS[object])(function)


glue.configure("callee", callee)


def served_as(
    way: str, function: Any, rule: int | None = None, operation: int = 0
) -> Callable[[F], F]:
    """Enter a rule for `function`, behind the shortcut named `way` in native/python/."""

    def enter(general: F) -> F:
        shortcut = instead_of(function)(glue.Shortcut(way, general, rule))
        shortcut.plain, shortcut.operation = function, operation
        return general

    return enter


def as_form(function: F) -> F:
    """Wrap a pure function of arrays and settings, so that a tape can learn to run it in C."""
    return cast(F, glue.Shortcut("library call", function))


def special_method(subject: Any, name: str) -> Any:
    """The subject's special method, bound and with hooks. None unless it is Python that is
    followed."""
    method = class_attribute(type(subject), name)
    return callee(bind(method, subject)) if is_followed(method) else None


@hook
def followed(function: FunctionType) -> Callable[..., Any]:
    """The same function, with the hooks in its code."""


@hook
def construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does, followed."""


def module_with_rules(function: Any) -> str | None:
    """The module for `load_rules`. f2py's wrappers, such as SciPy's of LAPACK, name none."""
    if type(function).__name__ == "fortran" and "scipy.linalg" in sys.modules:
        return "scipy.linalg.lapack"
    return getattr(function, "__module__", None)


@hook
def load_rules(module: str | None) -> bool:
    """Import the rules for the functions of this module, if it has any. True the first time."""


@hook
def call_pandas(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, a method or a class of pandas."""


@hook
def cached_by_pandas(subject: Any, descriptor: Any) -> Any:
    """Read one of pandas' cached properties, whose compiled class would call it without hooks."""


@hook
def with_real_values(table: Any) -> Any:
    """A copy of an object of pandas that has the numbers of its adopted arrays, for a printout."""


@hook
def wrap_ufunc(ufunc: Any, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a ufunc on arrays of subclasses that leave it to NumPy."""


@hook
def call_for_subclasses(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function of NumPy's that is no ufunc on arrays of subclasses that leave it to
    NumPy."""


@hook
def call_array_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call ndarray's own method of this name, on a Var, a real array of any class, or a scalar."""
