"""The JAX primitive behind `to_jax`. Its rules apply it again, to the function's JVP or VJP.

`custom_vjp` would rule out forward mode, and `custom_jvp` cannot be given a transpose.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._graph.flags import flag_scope
from .._graph.op import spread
from .._graph.spec import Array
from .._graph.var import Var
from .._transforms.vmap import vmap
from ._flat import Flat, Mask, batched, is_floating, pullback_of, pushforward_of

Types = Sequence[Any]  # each has a shape and a dtype


@dataclasses.dataclass(eq=False)
class _Call:
    function: Flat
    result_types: Callable[[Types], Types]  # from those of the arguments
    # A pushforward is linear in its last arguments. Its transpose takes the others, and then the
    # cotangents of the results that a mask marks.
    n_linear: int = 0
    transposed: Callable[[Mask], Flat] | None = None


def _types_of(arrays: Sequence[Any]) -> Types:
    narrowed = jax.dtypes.canonicalize_dtype
    return [jax.core.ShapedArray(tuple(x.shape), narrowed(x.dtype)) for x in arrays]


def _example(shape: tuple[int, ...], dtype: Any) -> Array:
    """An example input. Its matrices have full rank, and square ones are positive definite."""
    is_matrix = len(shape) > 1 and np.dtype(dtype).kind in "fc"
    return np.ones(shape, dtype) + (np.eye(*shape[-2:], dtype=dtype) if is_matrix else False)


def _find_types(function: Flat, types: Types) -> Types:
    """The shapes and dtypes of a function's results. It is traced by `vmap` if it can be, so that
    nothing is computed and the example's values do not matter."""
    examples = [_example(x.shape, x.dtype) for x in types]
    with flag_scope(lazy_execution=1):
        try:
            return _types_of([y[0] for y in vmap(function)(*(x[None] for x in examples))])
        except Exception:  # the function reads values; any other error is raised again below
            return _types_of(function(*examples))


def _on_host(function: Flat, types: Types, *arrays: Any) -> list[Array]:
    results = function(*map(np.asarray, arrays))
    for y, expected in zip(results, types):
        if y.shape != expected.shape or not np.can_cast(y.dtype, expected.dtype, "same_kind"):
            raise ValueError(
                f"to_jax: a result is {y.dtype}{y.shape}, but was {expected.dtype}{expected.shape} "
                "when JAX traced it; return only what has the same type for all values"
            )
    return [np.asarray(y.data, expected.dtype) for y, expected in zip(results, types)]


def _run(*arrays: Any, call: _Call) -> list[Any]:
    """Evaluate the primitive outside `jit`, where exceptions reach the caller unchanged."""
    results = call.function(*(np.asarray(jax.numpy.asarray(x)) for x in arrays))
    return [jax.numpy.asarray(y.numpy()) for y in results]


def _run_from_xla(*arrays: Any, call: _Call) -> Any:
    types = [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in call.result_types(_types_of(arrays))]
    return jax.pure_callback(functools.partial(_on_host, call.function, types), types, *arrays)


def _giving(types: Types, function: Flat) -> _Call:
    """Wrap a derivative's function so that its results have exactly the dtypes of `types`."""

    def converted(*arrays: Any) -> list[Var]:
        return [y.astype(wanted.dtype) for y, wanted in zip(function(*arrays), types)]

    return _Call(converted, lambda _: types)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], call: _Call) -> tuple[Any, Any]:
    arrays = list(map(jax.numpy.asarray, arrays))  # some may be Python's numbers
    results = _primitive.bind(*arrays, call=call)
    active = [is_floating(x) and type(dx) is not ad.Zero for x, dx in zip(arrays, tangents)]
    floating = list(map(is_floating, results))
    zeros = [ad.Zero(y.to_tangent_aval()) for y in _types_of(results)]
    if not (any(active) and any(floating)):
        return results, zeros

    def transposed(reached: Mask) -> Flat:
        return pullback_of(call.function, active, spread(reached, floating))

    types = _types_of(list(compress(results, floating)))
    pushforward = _giving(types, pushforward_of(call.function, active))
    pushforward.n_linear, pushforward.transposed = sum(active), transposed
    pushed = _primitive.bind(*arrays, *compress(tangents, active), call=pushforward)
    return results, spread(pushed, floating, zeros)


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: _Call) -> list[Any]:
    if call.transposed is None:
        raise TypeError("to_jax: only a derivative can be transposed; use jax.vjp")
    fixed, linear = arrays[: -call.n_linear], arrays[-call.n_linear :]
    reached = [type(g) is not ad.Zero for g in cotangents]
    if not any(reached):
        return [None] * len(arrays)
    unknown = list(map(ad.is_undefined_primal, linear))
    types = _types_of([x.aval if on else x for x, on in zip(linear, unknown)])
    # JAX's cotangents are the conjugates of ours.
    given = (jax.numpy.conj(g) for g in compress(cotangents, reached))
    pulled = _primitive.bind(*fixed, *given, call=_giving(types, call.transposed(reached)))
    return [None] * len(fixed) + [g.conj() if on else None for g, on in zip(pulled, unknown)]


def _over_batch(call: _Call, is_mapped: Mask, size: int) -> _Call:
    def result_types(types: Types) -> Types:
        examples = [x.update(shape=x.shape[1:]) if on else x for x, on in zip(types, is_mapped)]
        return [y.update(shape=(size, *y.shape)) for y in call.result_types(examples)]

    def transposed(reached: Mask) -> Flat:
        assert call.transposed is not None
        fixed, linear = is_mapped[: -call.n_linear], is_mapped[-call.n_linear :]
        pull_back = batched(call.transposed(reached), [*fixed, *[True] * sum(reached)])
        return lambda *given: [g if on else g.sum(0) for g, on in zip(pull_back(*given), linear)]

    function = batched(call.function, is_mapped)
    return _Call(function, result_types, call.n_linear, transposed if call.transposed else None)


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], call: _Call) -> tuple[Any, Any]:
    is_mapped = [axis is not None for axis in axes]
    moved = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in zip(arrays, axes)]
    size = len(next(compress(moved, is_mapped)))
    results = _primitive.bind(*moved, call=_over_batch(call, is_mapped, size))
    return results, [0] * len(results)


_primitive = Primitive("hatchgrad")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(lambda *types, call: call.result_types(_types_of(types)))
mlir.register_lowering(_primitive, mlir.lower_fun(_run_from_xla, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch


def apply(function: Flat, tracers: Sequence[Any]) -> Sequence[Any]:
    find_types = functools.cache(functools.partial(_find_types, function))
    call = _Call(function, lambda types: find_types(tuple(types)))
    return _primitive.bind(*tracers, call=call) if tracers else _run(call=call)
