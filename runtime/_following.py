"""Entry points to the tracer and the other layers that are imported on first use.

Together, those layers take as long to import as all the rest of the package.
"""

from __future__ import annotations

import functools
import importlib
import types
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from ._graph import dispatch
from ._graph.dispatch import implements
from ._graph.sites import user_site
from ._graph.spec import Array
from ._graph.var import Var
from ._graph.wrapper import Transformed, Wrapper, require_callable
from ._ops.special import define_other_partials

Parameters = ParamSpec("Parameters")
Numbers = TypeVar("Numbers", bound="complex | np.generic | Array | Var")
Nest = TypeVar("Nest")


@functools.cache
def _tracer() -> Any:
    importlib.import_module("hatchgrad._rules.loading")
    return importlib.import_module("hatchgrad._tracer.entry")


@overload
def differentiable(
    function: Callable[Parameters, Numbers],
) -> Callable[Parameters, Numbers | Var]: ...
@overload
def differentiable(function: Callable[Parameters, Nest]) -> Callable[Parameters, Nest]: ...
def differentiable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap plain NumPy code so that it can be called on Vars outside any transform.

    The code is followed as it is under a transform, so `jt.grad(y, x)` can differentiate its
    results. Array arguments are private copies. Results that depend on a Var come back as Vars.
    """
    require_callable("differentiable", function)
    call = functools.partial(_tracer().call_on_copies, function)
    return Transformed(call, "differentiable", function)


class Override:
    """What `jt.override` returns. Leaving it as a context manager ends the override."""

    def __init__(self, function: Any, previous: Any) -> None:
        self._function, self._previous = function, previous

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _tracer().replacements.replace(self._function, self._previous)


def override(function: Callable[..., Any], replacement: Callable[..., Any] | None) -> Override:
    """Make differentiated code call `replacement` wherever it would call `function`.

    No module is patched, so plain calls are as before, and so are calls within `replacement`. The
    override holds for all threads. In a `with` statement it lasts for the block; otherwise it lasts
    until `override(function, None)`.
    """
    require_callable("override", function)
    if replacement is not None:
        require_callable("override", replacement)
    is_bound = not isinstance(
        getattr(function, "__self__", None), (types.NoneType, type, types.ModuleType)
    )
    if is_bound:
        raise TypeError(
            f"override: at {user_site()}, {function!r} is made anew at each use; give a method as "
            "it is in its class, such as Model.energy"
        )
    return Override(function, _tracer().replacements.replace(function, replacement))


def by_differences(function: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """Wrap `function` as one op whose first derivatives come from extrapolated differences.

    The function gets real arrays and numbers, in any containers, and is called 6 to 28 times for
    each number that depends on an input. A derivative whose estimated error is above 1e-6 raises.
    """
    require_callable("by_differences", function)
    call = functools.partial(_tracer().call_by_differences, function)
    return Transformed(call, "by_differences", function)


@implements(dispatch.follow)
def _follow(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function to run as followed code, unless it is a transform or hatchgrad's own."""
    inner = function.__func__ if type(function) is types.MethodType else function
    module = inner.__globals__.get("__name__") if type(inner) is types.FunctionType else None
    is_ours = str(module).startswith("hatchgrad.") and inner.__module__.startswith("hatchgrad")
    if isinstance(inner, Wrapper) or is_ours:  # unlike a function that `no_grad` has decorated
        return function
    return Transformed(functools.partial(_tracer().call, function), "differentiable", function)


@implements(dispatch.call_following)
def _call_following(function: Callable[..., Any], *args: Any) -> Any:
    return _tracer().call_following(function, *args)


@implements(dispatch.new_journal)
def _new_journal(roots: Sequence[Any], is_extra: bool = False) -> Any:
    _tracer()
    importlib.import_module("hatchgrad._journal.hooks")
    return importlib.import_module("hatchgrad._journal.journal").Journal(roots, is_extra)


@implements(dispatch.new_text_journal)
def _new_text_journal(roots: Sequence[Any]) -> Any:
    _tracer()
    importlib.import_module("hatchgrad._journal.hooks")
    return importlib.import_module("hatchgrad._journal.texts").TextJournal(roots)


@implements(dispatch.any_function)
def _rest_of_numpy(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    return _tracer().call_numpy(function, method, args, kwargs)


@implements(define_other_partials)
def _define_other_partials() -> None:
    importlib.import_module("hatchgrad._rules.scipy.special")


@implements(dispatch.operate_with_sparse)
def _operate_with_sparse(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    return importlib.import_module("hatchgrad.sparse._array").operate_with_scipy(ufunc, left, right)


@implements(dispatch.array_namespace)
def _array_namespace(api_version: str | None) -> Any:
    namespace = importlib.import_module("hatchgrad._array_api")
    newest = namespace.__array_api_version__
    if api_version is not None and not "2021.12" <= api_version <= newest:
        raise ValueError(
            f"__array_namespace__: version {api_version!r} is not supported; use {newest!r}"
        )
    return namespace
