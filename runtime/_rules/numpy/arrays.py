"""NumPy's compiled functions that have no version on Vars, and those that write in place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from ..._array.flat import repeated
from ..._array.order import as_numpy_lays_out
from ..._array.writes import as_target, store
from ..._graph import numpy_private, reads
from ..._graph.convert import as_var
from ..._graph.dispatch import CALLS, rule_of, when_active
from ..._graph.var import Var, identity
from ..._ops import correlation, interpolation, lookups
from ..._ops.elementwise import where
from ..._ops.indexing import store_at
from ..._ops.views import reshape
from ..._tracer import calls, operands, unfollowed
from ..._tracer.entry import WHOLE_VALUED


def _on_vars(implementation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    out = kwargs.pop("out", None)
    result = implementation(*operands.lower(args), **operands.lower(kwargs))
    if out is None:
        function = getattr(np, implementation.__name__)
        return operands.presented(as_numpy_lays_out(result, function, args, kwargs))
    store(implementation.__name__, out, result)
    return out


for _implementation in (
    *(lookups.argpartition, lookups.bincount, lookups.lexsort, lookups.partition),
    *(lookups.searchsorted, interpolation.interp, correlation.convolve, correlation.correlate),
):
    _rule = functools.partial(_on_vars, _implementation)
    when_active(getattr(np, _implementation.__name__))(_rule)


@when_active(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    return _on_vars(lookups.choose, a, choices, mode, out=out)


@when_active(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    return _on_vars(lookups.compress, condition, a, axis, out=out)


@when_active(np.nanmedian)
def _nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: Any = False
) -> Any:
    """The rule for `np.nanmedian`, whose own Python goes through masked arrays."""
    keepdims = keepdims is not calls.NO_VALUE and keepdims
    return _on_vars(lookups.nanmedian, a, axis, keepdims=keepdims, out=out)


def _order_statistic(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with lookups.partitions_by_sorting():
        return calls.run_through(function, args, kwargs)


for _statistic in (np.median, np.percentile, np.quantile):
    when_active(_statistic)(functools.partial(_order_statistic, _statistic))


def _minmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = calls.NO_VALUE,
    initial: Any = calls.NO_VALUE,
    where: Any = calls.NO_VALUE,
) -> tuple[Any, ...]:
    """The rule for `np.minmax`, whose own Python uses a private ufunc with two results."""
    starts = initial if isinstance(initial, tuple) else (initial, initial)
    ends = [
        calls.apply(end, (a, axis), {"keepdims": keepdims, "initial": start, "where": where})
        for end, start in zip((np.min, np.max), starts, strict=True)
    ]
    for i, target in enumerate(out or ()):
        if target is not None:
            calls.apply(np.copyto, (target, ends[i]), {"casting": "unsafe"})
            ends[i] = target
    return tuple(ends)


if hasattr(np, "minmax"):  # NumPy 2.6
    when_active(np.minmax)(_minmax)


@when_active(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    is_on_vars = mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    if is_on_vars and not isinstance(pad_width, dict):
        return NotImplemented
    return calls.run_through(np.pad, (array, pad_width, mode), options)


_function: Any
for _function in (
    *(np.array2string, np.array_repr, np.array_str),
    *(np.format_float_positional, np.format_float_scientific),
):
    when_active(_function)(functools.partial(unfollowed.call_onlooker, _function))


def _on_values(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function with an integer or bool result on the values of its arguments.

    For traced arguments this declines, so that the function's Python is followed. That guards the
    result at most, and not the values.
    """
    has_python = isinstance(numpy_private.implementation_of(function), FunctionType)
    if has_python and function is not np.digitize and operands.any_traced((args, kwargs)):
        return NotImplemented
    args, kwargs = operands.map_active(
        lambda x: x._like_model(reads.peek(x._as_var())), (args, kwargs)
    )
    return function(*args, **kwargs)


# The three functions left out are followed, since the check must see their comparisons' ties.
for _function in WHOLE_VALUED - {np.allclose, np.array_equal, np.array_equiv}:
    if not rule_of(_function).when_active:
        when_active(_function)(functools.partial(_on_values, _function))


@when_active(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """The rule for `np.digitize`, whose own Python reads the edges to see if they rise or fall."""
    has_real_edges = not operands.any_active([bins])
    return NotImplemented if has_real_edges else _on_values(np.digitize, x, bins, right)


# ---- Writes ----


def _update(target: Any, change: Callable[..., Var], *args: Any, **kwargs: Any) -> None:
    """Give an array the value `change(its Var, ...)`."""
    array = as_target("write", target)
    store("write", array, change(array, *operands.as_vars(args), **operands.as_vars(kwargs)))


@when_active(np.copyto)
def _copyto(dst: Any, src: Any, *args: Any, **kwargs: Any) -> None:
    CALLS[np.copyto].on_vars(dst, operands.as_vars(src), *args, **kwargs)


@when_active(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    if not operands.is_instance(x, np.ndarray) or copy:
        return calls.from_table(np.nan_to_num, (x, True, *args), kwargs)
    _update(x, CALLS[np.nan_to_num].on_vars, True, *args, **kwargs)
    return x


def _stored_flat(op: str, x: Var, positions: Any, values: Any) -> Var:
    """A copy of `x` with `values` at these flat positions. Too few values are repeated."""
    places, given = as_var(positions, op, np.dtype(np.intp)), as_var(values, op, x.dtype)
    if not given.size or not places.size:
        return identity(x)
    new = repeated(given, places.size)
    return reshape(store_at(reshape(x, (x.size,)), reshape(places, (places.size,)), new), x._dims)


@when_active(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    def change(x: Var, positions: Any, values: Any) -> Var:
        if mode != "raise":
            positions = CALLS[np.take].on_vars(np.arange(x.size), positions, mode=mode)
        return _stored_flat("put", x, positions, values)

    _update(a, change, ind, v)


@when_active(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    positions = calls.apply(np.flatnonzero, (mask,), {})
    _update(arr, functools.partial(_stored_flat, "place"), positions, vals)


@when_active(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    def change(x: Var, mask: Any, values: Any) -> Var:
        new = repeated(as_var(values, "putmask", x.dtype), x.size)
        chosen = reshape(as_var(mask, "putmask"), (x.size,))
        return reshape(where(chosen, new, reshape(x, (x.size,))), x._dims)

    _update(a, change, mask, values)


@when_active(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    """The rule for `np.unwrap`, which is compiled from NumPy 2.6 on. Each step of `discont` or more
    is reduced by the nearest whole number of periods."""
    p, discont, period = operands.lower((p, discont, period))
    values: Any = as_var(p).swapaxes(axis, 0)
    steps = values[1:] - values[:-1]
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)  # at half a period, the fewer
    is_kept = abs(steps) < (period / 2 if discont is None else discont)
    lost = np.cumsum(np.where(is_kept, 0, turns * period), axis=0)
    result = as_var(np.concatenate([values[:1], values[1:] - lost]))
    return operands.as_result(result.swapaxes(axis, 0).astype(np.result_type(values, period)))
