"""The ways into the tracer and SciPy's rules, which are imported on first use, as that is slow."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from ._graph import dispatch
from ._graph.spec import Array
from ._graph.var import Var
from ._ops.special import define_other_partials

Parameters = ParamSpec("Parameters")
Numbers = TypeVar("Numbers", bound="complex | np.generic | Array | Var")
Nest = TypeVar("Nest")


@functools.cache
def _unedited() -> Any:
    importlib.import_module("hatchgrad.linalg._unedited")  # which enters the rules for np.linalg
    return importlib.import_module("hatchgrad._tracer")


@overload
def differentiable(
    function: Callable[Parameters, Numbers],
) -> Callable[Parameters, Numbers | Var]: ...
@overload
def differentiable(function: Callable[Parameters, Nest]) -> Callable[Parameters, Nest]: ...
def differentiable(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that runs `function`, and all the Python that it calls, as NumPy would, while it
    keeps the gradients of its Var arguments. No code needs to be edited.

    Array arguments are private copies. Results that depend on a Var come back as Vars.
    """
    followed: Callable[..., Any] = _unedited().entry.differentiable(function)
    return followed


@dispatch.implements(dispatch.any_function)
def _rest_of_numpy(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    return _unedited().on_vars.call(function, method, args, kwargs)


@dispatch.implements(define_other_partials)
def _define_other_partials() -> None:
    importlib.import_module("hatchgrad._rules.scipy.special")
