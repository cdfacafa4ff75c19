"""Slopes by central differences and Richardson's extrapolation, with an estimate of their error."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._graph.spec import Array

# The steps, as parts of an input's size. Each is a quarter of the one before.
_STEPS = 4e-3 / 4.0 ** np.arange(7)
MOST_CALLS_FOR_A_SLOPE = 4 * len(_STEPS)  # for both sides, and for two sizes
UNKNOWN = 1e100  # the error of a slope that was not found. Zero times this is zero.
_GOOD_ENOUGH = 1e-8
_NOISE_ULPS = 4


def _by_steps(at: Callable[[float], Array], centre: Array, eps: Array) -> tuple[Array, Array]:
    """The slope of `at` at zero, and its error. The error has three parts: the change from one
    extrapolation to the next, any gap between the slopes of the two sides, and rounding."""
    best, least = np.zeros(centre.shape), np.full(centre.shape, UNKNOWN)
    central = gap = estimate = np.full(centre.shape, np.nan)
    for step in _STEPS.tolist():
        up, down = at(step), at(-step)
        old_central, old_gap, old_estimate = central, gap, estimate
        central, gap = (up - down) / (2 * step), (up + down - 2 * centre) / step
        estimate = central + (central - old_central) / 15
        noise = _NOISE_ULPS * eps * np.abs(centre) / step
        error = np.abs(estimate - old_estimate) + np.abs(4 * gap - old_gap) / 3 + noise
        is_better = error < least
        best, least = np.where(is_better, estimate, best), np.where(is_better, error, least)
        if (least <= np.maximum(_GOOD_ENOUGH * np.abs(best), 4 * noise)).all():
            break
    return best, least


def slope(
    moved: Callable[[Array], Array], x: Array, wide: Array, centre: Array, eps: Array
) -> tuple[Array, Array]:
    """The slope of `moved`, which takes a shift of `x`, and its error. `centre` is its value
    without a shift, with the rounding `eps`. The steps are in proportion to `x`, or where that
    fails, to `wide`."""

    def for_size(size: Array) -> tuple[Array, Array]:
        found, error = _by_steps(lambda step: moved(step * size), centre, eps)
        return found / size, np.where(error < UNKNOWN, error / size, UNKNOWN)

    own = np.where(x == 0, wide, np.abs(x))
    found, error = for_size(own)
    if (own >= wide / 10).all() or (error <= 10 * _GOOD_ENOUGH * np.abs(found)).all():
        return found, error
    other, others_error = for_size(wide)
    return np.where(others_error < error, other, found), np.minimum(error, others_error)
