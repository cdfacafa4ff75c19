"""The kernels of `rolling`, `expanding` and `ewm`, and that of a frame's `corr` and `cov`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._graph.convert import as_var
from ..._graph.spec import Array
from ..._graph.var import Var
from ..._ops.elementwise import where
from ..._tracer import item_hooks, operands
from ..._tracer.registry import callee
from . import ranges
from .kernels import for_names, kernel


def _rolling(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def formula(values: Var, start: Array, end: Array) -> Any:
        return reduce(values, values == values, start, end)

    return formula


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": ranges.total,
    "mean": ranges.mean,
    "max": ranges.largest,
    "min": ranges.smallest,
    "first": partial(ranges.nth, 0),
    "last": partial(ranges.nth, -1),
    "median_c": partial(ranges.quantile, 0.5),
}
for _name, _reduce in _REDUCTIONS.items():
    kernel(f"roll_{_name}")(_rolling(_reduce))


@kernel("roll_var")
def _variance(values: Var, start: Array, end: Array, ddof: int) -> Any:
    return ranges.covariance(values, values, values == values, start, end, ddof)


@kernel("roll_cov")
def _covariance(x: Any, y: Any, start: Array, end: Array, ddof: int) -> Any:
    x, y = as_var(x), as_var(y)
    return ranges.covariance(x, y, (x == x) & (y == y), start, end, ddof)


@kernel("roll_corr")
def _correlation(x: Any, y: Any, start: Array, end: Array) -> Any:
    x, y = as_var(x), as_var(y)
    xy, xx, yy = (
        ranges.covariance(a, b, (x == x) & (y == y), start, end, 0)
        for a, b in ((x, y), (x, x), (y, y))
    )
    return xy / np.sqrt(where(xx * yy > 0, xx * yy, 1))


@kernel("roll_quantile")
def _quantile(values: Var, start: Array, end: Array, quantile: float, interpolation: str) -> Any:
    return ranges.quantile(quantile, values, values == values, start, end, interpolation)


def _weighted_sum(values: Any, weights: Any) -> Any:
    backwards: Any = as_var(weights)[::-1]
    return np.convolve(values, backwards)[: len(values)]


@kernel("roll_weighted_sum")
def _with_weights(values: Any, weights: Any) -> Any:
    return _weighted_sum(where(values == values, values, 0), weights)


@kernel("roll_weighted_mean")
def _weighted_mean(values: Any, weights: Any) -> Any:
    whole = _weighted_sum(where(values == values, 1.0, 0.0), weights)
    return _with_weights(values, weights) / where(whole == 0, 1, whole)


@for_names("roll_apply")
def _apply(
    _: Any,
    obj: Any,
    start: Any,
    end: Any,
    minp: int,
    function: Any,
    raw: bool,
    args: Any,
    kwargs: Any,
) -> Any:
    array = callee(np.asarray)(obj)
    is_finite = operands.plain("rolling", callee(np.isfinite)(array))
    rows = array if raw else obj.iloc

    def of_window(first: int, last: int) -> Any:
        if is_finite[first:last].sum() < minp:
            return np.nan
        window = item_hooks.container(rows, slice(first, last))[first:last]
        return callee(float)(callee(function)(window, *args, **kwargs))

    return callee(np.array)(list(map(of_window, start.tolist(), end.tolist())), float)


# ---- Exponential weights ----


def _shares(
    present: Var, start: Array, com: Any, adjust: bool, ignore_na: bool, deltas: Any
) -> Any:
    """The weight of each new value in the running mean, and the factors by which old weights decay.
    Each index in `start` begins a new series."""
    alpha, seen = 1 / (1 + as_var(com)), where(present, 1.0, 0.0)
    steps = np.ones(len(present)) if deltas is None else np.concatenate([[1.0], deltas])
    decay = (1 - alpha) ** (steps * (seen if ignore_na else 1))
    goes_on = np.ones(len(present))
    goes_on[start[start < len(present)]] = 0
    decay = decay * goes_on
    if adjust:
        return seen / np.maximum(ranges.recurrence(decay, seen), 1 - seen), decay
    # Without `adjust`, the old values together have the weight 1 after each new one.
    was_seen = np.concatenate([[0.0], seen[:-1]])
    old = ranges.recurrence(decay * (1 - was_seen), decay * was_seen)
    return seen * alpha / (old + alpha), decay


def _running_mean(values: Any, present: Var, share: Any, start: Array) -> Any:
    kept = 1 - share
    kept[start[start < len(kept)]] = 0
    return ranges.recurrence(kept, share * where(present, values, 0)), kept


@kernel("ewm")
def _exponential_mean(
    vals: Any, start: Array, com: Any, adjust: bool, ignore_na: bool, deltas: Any, normalize: bool
) -> Any:
    present = as_var(vals == vals)
    share, decay = _shares(present, start, com, adjust, ignore_na, deltas)
    if not normalize:
        return ranges.recurrence(decay, where(present, vals, 0))
    return _running_mean(vals, present, share, start)[0]


@kernel("ewmcov")
def _exponential_covariance(
    input_x: Any, input_y: Any, start: Array, com: Any, adjust: bool, ignore_na: bool, bias: bool
) -> Any:
    present = as_var((input_x == input_x) & (input_y == input_y))
    share, _ = _shares(present, start, com, adjust, ignore_na, None)
    surprises = []
    for values in (input_x, input_y):
        means, kept = _running_mean(values, present, share, start)
        surprises.append(where(present, values, 0) - np.concatenate([[0.0], means[:-1]]))
    covariance = ranges.recurrence(kept, kept * share * surprises[0] * surprises[1])
    spread = 1 - ranges.recurrence(kept**2, share**2)  # corrects the bias of unequal weights
    return covariance if bias else covariance / where(spread > 0, spread, 1)


@kernel("nancorr")
def _pairwise(mat: Var, cov: bool) -> Any:
    """The covariance or correlation of each pair of columns, over the rows where both are
    present."""
    present = np.isfinite(mat)
    seen = where(present, 1.0, 0.0)
    centre = where(present, mat, 0).sum(0) / np.maximum(seen.sum(0), 1)
    x, n = where(present, mat - centre.detach(), 0), np.maximum(seen.T @ seen, 1)
    sums = x.T @ seen
    products = x.T @ x - sums * sums.T / n
    if cov:
        return products / np.maximum(n - 1, 1)
    squares = (x * x).T @ seen - sums * sums / n
    return products / np.sqrt(where(squares * squares.T > 0, squares * squares.T, 1))
