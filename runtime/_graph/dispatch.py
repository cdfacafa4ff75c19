"""The one table of rules for calls, and the hooks by which this layer reaches higher ones.

A call that followed code makes takes the first of these that there is:

1. the rule's `always`, whatever the arguments;
2. the function itself, if no argument depends on an input;
3. the rule's `when_active`, unless that answers NotImplemented;
4. the rule's `on_vars`;
5. the function's own Python, followed. Compiled code raises instead.

Outside followed code, NumPy hands a call with a Var in it to `Var.__array_function__`. That tries
`on_vars` first, and then goes on from step 3.

To add a rule, decorate it with `implements` in _ops/, or with `when_active` or `instead_of` in
_rules/.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, NoneType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from .engine import glue

if TYPE_CHECKING:
    from .._journal.journal import Journal
    from .._journal.texts import TextJournal
    from .var import Var, VarLike

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)


class CallRule(NamedTuple):
    always: Any = None  # native/python/hooks.c reads this field
    when_active: Any = None
    on_vars: Any = None  # it takes Vars, arrays and numbers, and gives Vars
    # For a class: called with an object and a name, before followed code reads that attribute.
    on_attribute: Any = None


NO_RULE = CallRule()
# The keys are functions and classes, (ufunc, method name) pairs, and this module's hooks. Code
# that is slow to import is known by (subpackage, name); its `when_active` gets the function first.
CALLS: dict[Any, CallRule] = {}
glue.configure("calls", CALLS)

# Keywords of many NumPy functions, with the values that ask for what Vars do anyway.
_NEUTRAL_KEYWORDS = {"device": (None, "cpu"), "subok": (True, False)}


def _registering(field: str) -> Callable[..., Callable[[F], F]]:
    def decorator(*keys: Any) -> Callable[[F], F]:
        def enter(rule: F) -> F:
            for key in keys:
                CALLS[key] = CALLS.get(key, NO_RULE)._replace(**{field: rule})
            return rule

        return enter

    return decorator


instead_of, when_active, implements, on_attribute = map(_registering, CallRule._fields)


def is_key(function: Any) -> bool:
    """Whether `function` can be looked up in `CALLS` without a user's `__hash__` or `__eq__`."""
    kind: Any = type(function)
    return kind.__hash__ is object.__hash__ or kind in (BuiltinFunctionType, tuple)


def rule_of(function: Any) -> CallRule:
    """The rule for `function`, which may be any object, or `NO_RULE`."""
    return CALLS.get(function, NO_RULE) if is_key(function) else NO_RULE


def on_vars(key: Any) -> Any:
    """The version on Vars, or None."""
    return CALLS.get(key, NO_RULE).on_vars


def hook(declaration: F) -> F:
    """Declare a function whose body lies in a higher layer, which registers it with
    `implements`."""

    @functools.wraps(declaration)
    def declared(*args: Any, **kwargs: Any) -> Any:
        return CALLS[declared].on_vars(*args, **kwargs)

    return cast(F, declared)


@hook
def any_ufunc(ufunc: np.ufunc, method: str) -> Implementation | None:
    """Make a version on Vars of a ufunc's method that is not in the table, if there can be one."""


@hook
def any_function(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the rest of NumPy on Vars, or answer NotImplemented. `method` is that of a ufunc."""


@hook
def follow(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that a transform calls in place of the user's: that one, followed."""


@hook
def call_following(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function as followed code. It is for a function of ours, which can then use
    `callee`."""


@hook
def new_journal(roots: Sequence[Any], is_extra: bool = False) -> Journal:
    """A journal for a call that can reach these objects, which were there before it."""


@hook
def new_text_journal(roots: Sequence[Any]) -> TextJournal:
    """A journal that finds where a call uses the text of a traced value."""


@hook
def bytes_of(var: Any, order: Any) -> Any:
    """What `var.tobytes(order)` gives to followed code."""


@hook
def watched_comparison(ufunc: np.ufunc, left: Any, right: Any, result: Any) -> Any:
    """The result of a comparison that followed code makes, after a look for ties."""


@hook
def callee(function: Any) -> Any:
    """What followed code calls in the place of `function`."""


@hook
def as_subclass(kind: type, array: Any, parent: Any) -> Any:
    """An array of a subclass of ndarray on the same memory, finalised from `parent`."""


@hook
def assigned_value(op: str, target: Var, value: VarLike) -> Var:
    """A new Var of `value`. An array brings its own shape and dtype; a number fills the target."""


@hook
def store(op: str, target: Any, value: Var, mask: Any = True, casting: str = "same_kind") -> None:
    """Write `value` into `target`, a Var or a real array, as `out=` does."""


@hook
def as_numpy_lays_out(result: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a version on Vars, with the order in memory that NumPy would have given it."""


@hook
def operate_with_sparse(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """An operator between a Var and a sparse matrix of SciPy's."""


@hook
def array_namespace(api_version: str | None) -> Any:
    """The module that serves the array API standard."""


@hook
def var_in(array: Any) -> Var | None:
    """The Var that has taken over a real array's memory, if followed code has written one there."""


def find_ufunc(ufunc: np.ufunc, method: str) -> Implementation | None:
    """The version on Vars of `ufunc.method`, if there is one."""
    found: Implementation | None = on_vars(ufunc if method == "__call__" else (ufunc, method))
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


def _is_neutral(keyword: str, value: Any) -> bool:
    return isinstance(value, (str, bool, NoneType)) and value in _NEUTRAL_KEYWORDS.get(keyword, ())


def usual_spelling(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Required arguments by position, and `out` and all after it by name, as the table has them."""
    if kwargs and not _NEUTRAL_KEYWORDS.keys().isdisjoint(kwargs):
        kwargs = {k: v for k, v in kwargs.items() if not _is_neutral(k, v)}
    names, required = _parameters(function)
    if len(args) < len(required) and all(name in kwargs for name in required[len(args) :]):
        moved, kwargs = required[len(args) :], dict(kwargs)
        args = (*args, *map(kwargs.pop, moved))
    if "out" in names[: len(args)] and len(args) <= len(names):
        cut = names.index("out")
        args, kwargs = args[:cut], dict(zip(names[cut:], args[cut:]), **kwargs)
    return args, kwargs


def call(name: str, implementation: Implementation, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a version on Vars, and serve `out=`, which they all share."""
    if "out" not in kwargs:
        return implementation(*args, **kwargs)
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    if out is None:
        return implementation(*args, **kwargs)
    targets, mask = out if isinstance(out, tuple) else (out,), kwargs.pop("where", True)
    result = implementation(*args, **kwargs)
    values = result if isinstance(result, tuple) else (result,)
    for target, value in zip(targets, values):
        if target is not None:
            store(name, target, value, mask)
    results = tuple(value if target is None else target for target, value in zip(targets, values))
    return results if len(results) > 1 else results[0]
