"""Means and variances of `statistics`. Its own code turns each number into a `Fraction`, through
which no gradient passes, so these rules add with `math.fsum` instead."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph.dispatch import instead_of
from ..._tracer import item_hooks, operands
from ..._tracer.registry import callee


def _mean(numbers: Any) -> Any:
    return callee(math.fsum)(numbers) / len(numbers)


def _spread(lost: int, is_root: bool) -> Callable[..., Any]:
    """The variance, or its root, as a sum of squares divided by the count less `lost`."""

    def spread(numbers: Any, xbar: Any = None, mu: Any = None) -> Any:
        centre = next((x for x in (xbar, mu) if x is not None), None)
        deviations = numbers - (_mean(numbers) if centre is None else operands.lower(centre))
        variance = callee(math.fsum)(deviations * deviations) / (len(numbers) - lost)
        return np.sqrt(variance) if is_root else variance

    return spread


def _enter(function: Callable[..., Any], compute: Callable[..., Any], fewest: int = 1) -> None:
    @instead_of(function)
    def rule(data: Any, *args: Any, **kwargs: Any) -> Any:
        items = list(item_hooks.iterable(data))
        if len(items) < fewest or not operands.any_active([items, args, kwargs]):
            return function(*operands.shown((items, *args)), **operands.shown(kwargs))
        result = compute(operands.lower(callee(np.array)(items, float)), *args, **kwargs)
        kind = operands.model_class(items[0])
        return callee(kind if issubclass(kind, np.floating) else float)(result)


_enter(statistics.mean, _mean)
_enter(statistics.pvariance, _spread(0, is_root=False))
_enter(statistics.pstdev, _spread(0, is_root=True))
_enter(statistics.variance, _spread(1, is_root=False), fewest=2)
_enter(statistics.stdev, _spread(1, is_root=True), fewest=2)
