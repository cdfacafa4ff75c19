"""The compiled helpers of pandas that only move, subtract or convert floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.convert import as_var
from ..._graph.var import Var
from ..._ops.elementwise import where
from ..._ops.indexing import take
from ..._tracer import operands
from ..._tracer.registry import callee
from ..scipy.arguments import arguments_of
from .kernels import for_names, write


def _taken(values: Any, indexer: Any, axis: int, fill_value: Any, allow_fill: bool) -> Any:
    var, places = as_var(operands.lower(values)), np.asarray(operands.plain("take", indexer))
    if not var.shape[axis]:
        var = as_var(np.zeros([1 if i == axis else n for i, n in enumerate(var.shape)], var.dtype))
    taken, is_missing = take(var, places, axis), places == -1
    if not (allow_fill and is_missing.any()):
        return taken
    return where(
        is_missing.reshape(-1, *(1,) * (var.ndim - 1 - axis)), operands.lower(fill_value), taken
    )


@for_names("take_1d", "take_2d_axis0", "take_2d_axis1", "take_2d_multi")
def _take(
    kernel: Any,
    values: Any,
    indexer: Any,
    out: Any,
    fill_value: Any = np.nan,
    allow_fill: bool = True,
) -> None:
    name = kernel.__name__
    if type(values) is np.ndarray and values.dtype.hasobject:
        kernel(values, indexer, out, fill_value, allow_fill)
        return
    for axis, places in enumerate(indexer) if "multi" in name else [("axis1" in name, indexer)]:
        values = _taken(values, places, int(axis), fill_value, allow_fill)
    write(out, values)


def _by_places(written: str, kernel: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run a kernel that only moves elements on their indices, then gather the values by those. The
    argument named `written` is its output, whose old elements get indices of their own."""
    given = arguments_of(kernel, args, kwargs)
    values, target = (as_var(operands.lower(given[name])) for name in ("values", written))
    pool = np.concatenate([values.ravel(), target.ravel()])
    places = {
        name: np.arange(first, first + x.size, dtype=float).reshape(x.shape)
        for name, x, first in ((written, target, values.size), ("values", values, 0))
    }
    rest = {name: operands.plain(name, x) for name, x in given.items() if name not in places}
    kernel(**rest, **places)
    write(given[written], take(pool, places[written].astype(np.intp)))
    for name in given.keys() & {"mask", "new_mask"}:
        if type(given[name]) is Var:
            write(given[name], rest[name])


@for_names("pad_inplace", "pad_2d_inplace", "backfill_inplace", "backfill_2d_inplace")
def _fill(kernel: Any, /, *args: Any, **kwargs: Any) -> None:
    _by_places("values", kernel, *args, **kwargs)


@for_names("unstack")
def _unstack(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _by_places("new_values", function, *args, **kwargs)


@for_names("diff_2d")
def _differences(
    _: Any, arr: Any, out: Any, periods: int, axis: int, datetimelike: bool = False
) -> None:
    later, earlier = (
        (slice(periods, None), slice(-periods))
        if periods > 0
        else (slice(periods), slice(-periods, None))
    )
    later, earlier = (slice(None), slice(None)) if periods == 0 else (later, earlier)
    values, before = as_var(operands.lower(arr)), (slice(None),) * axis
    write(
        operands.lift(out)[(*before, later)], values[(*before, later)] - values[(*before, earlier)]
    )


@for_names("ensure")
def _ensure_float(function: Any, arr: Any) -> Any:
    return callee(np.asarray)(arr, function.__name__.removeprefix("ensure_"))


@for_names("ensure_object")
def _ensure_object(_: Any, arr: Any) -> Any:
    return callee(np.asarray)(arr, object)


@for_names("item_from_zerodim")
def _item(_: Any, val: Any) -> Any:
    array = operands.lift(val)
    return array[()] if type(array) is Var and array._is_array and not array.ndim else val
