from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import tree
from .._core.flags import flag_scope
from .._core.optional import require
from .._transforms.derivatives import require_callable
from ._flat import Flat, FlatCall, is_floating, pullback_of


def _apply(jax: Any, function: Flat, arrays: list[Any], types: list[Any]) -> list[Any]:
    def on_host(*values: Any) -> list[Any]:
        results = function(*map(np.asarray, values))
        return [np.asarray(y.data, wanted.dtype) for y, wanted in zip(results, types)]

    def primal(*values: Any) -> Any:
        if not any(isinstance(x, jax.core.Tracer) for x in values):
            return list(map(jax.numpy.asarray, on_host(*values)))  # errors then arrive as they are
        return jax.pure_callback(on_host, types, *values, vmap_method="sequential")

    def backward(values: Any, cotangents: Any) -> tuple[Any, ...]:
        # JAX's cotangents are the conjugates of ours.
        given = [g.conj() for g, y in zip(cotangents, types) if is_floating(y)]
        wanted = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in values if is_floating(x)]
        gradients = iter(_apply(jax, pullback_of(function, len(values)), [*values, *given], wanted))
        return tuple(next(gradients).conj() if is_floating(x) else None for x in values)

    bridge = jax.custom_vjp(primal)
    bridge.defvjp(lambda *values: (bridge(*values), values), backward)
    return list(bridge(*arrays))


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as a function of JAX arrays, for `jit`, `vmap` and reverse mode of any order.

    It must be pure, and the shapes of its results must not depend on values. To find them it is
    also built once per call, or per trace, and then not read.
    """
    require_callable("to_jax", function)
    jax = require("to_jax", "jax", "jax")

    def example_of(x: Any) -> Any:
        return np.ones(x.shape, x.dtype) if isinstance(x, jax.core.Tracer) else np.asarray(x)

    @functools.wraps(function, updated=())
    def of_arrays(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(
            function, (args, kwargs), lambda leaf: isinstance(leaf, (jax.Array, np.ndarray))
        )
        arrays = list(map(jax.numpy.asarray, call.tensors))
        with flag_scope(lazy_execution=1):
            examples = call(*map(example_of, arrays))
        types = [
            jax.ShapeDtypeStruct(tuple(y.shape), jax.dtypes.canonicalize_dtype(y.dtype))
            for y in examples
        ]
        return tree.refill(call.result, _apply(jax, call, arrays, types))

    return of_arrays
