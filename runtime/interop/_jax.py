"""`to_jax`: makes a function of Vars callable from JAX."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph import tree
from .._graph.convert import as_var
from .._graph.optional import require
from .._graph.wrapper import require_callable
from ._flat import FlatCall


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that JAX can call and differentiate it.

    The result takes JAX arrays, and works under `jit` and `vmap`, in both modes and at any order.
    `function` must be pure, and the shapes of its results must not depend on what JAX traces.
    """
    require_callable("to_jax", function)
    jax = require("to_jax", "jax", "jax")
    primitive = importlib.import_module("._jax_primitive", __package__)

    def is_tracer(leaf: Any) -> bool:
        return isinstance(leaf, jax.core.Tracer)

    def as_constant(leaf: Any) -> Any:
        """Make a Var of an array that JAX does not trace, so that it keeps its precision."""
        is_known = isinstance(leaf, (jax.Array, np.ndarray)) and not is_tracer(leaf)
        return as_var(np.asarray(leaf), "to_jax") if is_known else leaf

    @functools.wraps(function, updated=())
    def of_arrays(*args: Any, **kwargs: Any) -> Any:
        arguments = tree.map_leaves(as_constant, (args, kwargs))
        call = FlatCall(function, arguments, is_tracer)
        results = primitive.apply(call, list(filter(is_tracer, tree.leaves(arguments))))
        return tree.refill(call.result, results)

    return of_arrays
