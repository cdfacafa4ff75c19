"""The kernels of `groupby` and `resample`. A row's label is the number of its group, or -1."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._graph.convert import as_var
from ..._graph.spec import Array
from ..._graph.var import Var
from ..._ops.elementwise import where
from ..._ops.indexing import take
from ..._tracer.operands import as_result, lift
from ..._tracer.registry import callee
from . import ranges
from .kernels import for_names, kernel


def _present(values: Var, mask: Array | None) -> Any:
    return values == values if mask is None else (values == values) & ~mask.view(bool)


def _sorted(values: Var, labels: Array, mask: Array | None) -> tuple[Var, Var, Array]:
    """The values and their presence sorted by label, so each group is a range, and the order."""
    order = labels.argsort(kind="stable")
    return take(values, order, 0), take(_present(values, mask), order, 0), order


def _by_group(values: Var, labels: Array, mask: Array | None, n_groups: int) -> Any:
    x, present, order = _sorted(values, labels, mask)
    bounds = np.searchsorted(labels[order], np.arange(n_groups + 1))
    return x, present, bounds[:-1], bounds[1:]


def _reducing(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def formula(out: Array, values: Var, labels: Array, mask: Array | None = None) -> Any:
        return reduce(*_by_group(values, labels, mask, len(out)))

    return formula


def _accumulating(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def formula(values: Var, labels: Array, mask: Array | None = None) -> Any:
        x, present, order = _sorted(values, labels, mask)
        start = np.searchsorted(labels[order], labels[order])
        return take(reduce(x, present, start, np.arange(len(order)) + 1), order.argsort(), 0)

    return formula


_RUNNING = {
    "sum": ranges.total,
    "prod": ranges.product,
    "max": ranges.largest,
    "min": ranges.smallest,
}
for _name, _reduce in _RUNNING.items():
    kernel(f"group_{_name}")(_reducing(_reduce))
    kernel(f"group_cum{_name}")(_accumulating(_reduce))
kernel("group_mean")(_reducing(ranges.mean))
kernel("group_median")(_reducing(partial(ranges.quantile, 0.5)))
kernel("group_last")(_reducing(partial(ranges.nth, -1)))


@kernel("group_nth")
def _nth(out: Array, values: Var, labels: Array, rank: int, mask: Array | None = None) -> Any:
    return ranges.nth(rank - 1, *_by_group(values, labels, mask, len(out)))


@kernel("group_var")
def _variance(
    out: Array, values: Var, labels: Array, ddof: int, name: str = "var", mask: Array | None = None
) -> Any:
    x, present, start, end = _by_group(values, labels, mask, len(out))
    variance = ranges.covariance(x, x, present, start, end, ddof)
    if name == "sem":
        variance = variance / np.maximum(ranges.count(present, start, end), 1)
    return variance if name == "var" else ranges.root(variance)


@for_names("nanstd")
def _deviation(function: Any, values: Any, **options: Any) -> Any:
    """The rule for `nanstd`. pandas' plain root of the variance has an infinite slope where all the
    numbers are equal."""
    variance = as_var(lift(callee(function.__globals__["nanvar"])(values, **options)))
    return as_result(where(variance == variance, ranges.root(variance), np.nan))


@kernel("group_quantile")
def _quantiles(values: Var, qs: Array, starts: Array, ends: Array, interpolation: str) -> Any:
    """The formula for `group_quantile`, whose values pandas has already sorted by group."""
    groups = values, _present(values, None), starts, ends
    return np.stack([ranges.quantile(q, *groups, interpolation) for q in qs.tolist()], -1)


@kernel("group_ohlc")
def _open_high_low_close(out: Array, values: Var, labels: Array, mask: Array | None = None) -> Any:
    groups = _by_group(values, labels, mask, len(out))
    parts = partial(ranges.nth, 0), ranges.largest, ranges.smallest, partial(ranges.nth, -1)
    return np.concatenate([part(*groups) for part in parts], 1)
