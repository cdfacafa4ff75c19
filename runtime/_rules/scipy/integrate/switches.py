"""Locates the switches of a function along a curve: the places where it changes its formula.

An integrator that only watches its error steps over a short piece, and never learns of it. That may
not matter to the value, if the pieces agree at this point, and still matter to the derivative.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...._graph.spec import Array
from .piecewise import Side

_FEWEST_CELLS = 16
_SHORTEST_STRIDE = 1 / 32  # of a segment of the curve
_MOST_BLIND_SPLITS = 48  # in one stride, of intervals whose two ends lie on the same piece
_MOST_SECANT_STEPS = 12  # then bisection, which cannot stall
_SPLIT = 0.4871  # off centre, so as not to land on a round number, where 0 / 0 may lurk

Look = Callable[[float, Array], Side]
Curve = Iterable[tuple[float, Array]]  # times and states, which straight lines join


class Point(NamedTuple):
    t: float
    y: Array
    side: Side


class Switch(NamedTuple):
    """Two close points with a switch between them, in the order of the curve."""

    before: Point
    after: Point


def with_even_times(times: Array) -> Array:
    """These times, which rise, and others that leave no long gap between them."""
    fractions = (np.arange(_FEWEST_CELLS) + _SPLIT) / _FEWEST_CELLS
    return np.union1d(times, times[0] + (times[-1] - times[0]) * fractions)


def switches_along(
    name: str, look: Look, curve: Curve, resolution: float, most: int
) -> Iterator[Switch]:
    """The switches on a curve, in order, each narrowed to `resolution` times its segment."""
    looks = count = 0

    def counting(t: float, y: Array) -> Side:
        nonlocal looks
        looks += 1
        return look(t, y)

    # The stride only grows while nothing is found. Three samples of a margin that oscillates within
    # one long stride could look flat.
    stride = 0.0
    for start, end in itertools.pairwise(Point(t, y, look(t, y)) for t, y in curve):
        low, length = start, abs(end.t - start.t)
        while low is not end:
            stride = max(stride, _SHORTEST_STRIDE * length) if low.side.margins.size else np.inf
            rest = abs(end.t - low.t)
            high = end if 1.2 * stride >= rest else _between(look, low, end, stride / rest)
            high = end if high.t == low.t else high
            looks, before = 0, count
            for switch in switches_between(counting, low, high, resolution):
                if (count := count + 1) > most:
                    raise RuntimeError(
                        f"{name}: the function switches between formulas more than "
                        f"{most} times, the last near {switch.before.t:.6g}, so its "
                        "derivative cannot be resolved; smooth it, or integrate shorter intervals"
                    )
                yield switch
            taken = abs(high.t - low.t)
            if looks <= 1:
                stride = max(stride, 1.4 * taken)
            elif count - before != 1:
                stride = taken / 2
            low = high


def _between(look: Look, low: Point, high: Point, fraction: float) -> Point:
    t, y = low.t + fraction * (high.t - low.t), low.y + fraction * (high.y - low.y)
    return Point(t, y, look(t, y))


def switches_between(look: Look, start: Point, end: Point, resolution: float) -> Iterator[Switch]:
    """The switches on the straight line between two points."""
    rounding = 2 * math.ulp(max(abs(start.t), abs(end.t)))
    narrow = max(resolution * abs(end.t - start.t), rounding)

    # Each entry is an interval, the number of splits so far, and whether it may hide a piece.
    pending, blind_splits = [(start, end, 0, True)], 0
    while pending:
        low, high, depth, is_doubtful = pending.pop()
        width = abs(high.t - low.t)
        if low.side.key == high.side.key:
            if is_doubtful and low.side.margins.size and width > narrow:
                middle = _between(look, low, high, _SPLIT)
                if middle.side.key != low.side.key:
                    pending += [(middle, high, 0, True), (low, middle, 0, True)]
                elif blind_splits < _MOST_BLIND_SPLITS and _may_touch_zero(low, middle, high):
                    blind_splits += 1
                    pending += [(middle, high, 0, True), (low, middle, 0, True)]
        elif width <= narrow:
            yield Switch(low, high)
        else:
            fraction = _secant(low.side, high.side) if depth < _MOST_SECANT_STEPS else None
            if fraction is None:
                fraction = _SPLIT
            else:  # a little past the root, so that the far end of the bracket moves too
                fraction += (0.4 if fraction < 0.5 else -0.4) * narrow / width
            middle = _between(look, low, high, fraction)
            # A piece that a long first split cuts off has not been looked into yet.
            is_doubtful = width > 1e-3 * abs(end.t - start.t)
            pending += [
                (middle, high, depth + 1, is_doubtful),
                (low, middle, depth + 1, is_doubtful),
            ]


def _secant(low: Side, high: Side) -> float | None:
    """The fraction of the way at which a margin or centre would first be zero, if linear."""
    if low.path is not high.path:
        return None
    flips = (low.crossers > 0) != (high.crossers > 0)
    if not flips.any():
        return None
    with np.errstate(all="ignore"):
        fraction = float((low.crossers[flips] / (low.crossers - high.crossers)[flips]).min())
    return fraction if 0 <= fraction <= 1 else None


def _may_touch_zero(low: Point, middle: Point, high: Point) -> bool:
    """Whether a margin bends so much, for its distance from zero, that it may cross and return."""
    a, m, b = low.side.margins, middle.side.margins, high.side.margins
    with np.errstate(all="ignore"):
        bend = abs(a + _SPLIT * (b - a) - m)
        nearest = np.minimum(np.minimum(abs(a), abs(b)), abs(m))
        # Across an inflection a margin hardly seems to bend, so one that is not straight may still
        # dip near an end.
        change = abs(b - a)
        return bool(((4 * bend + 0.05 * change > nearest) & (200 * bend > change)).any())
