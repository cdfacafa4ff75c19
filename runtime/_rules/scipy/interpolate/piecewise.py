"""Piecewise polynomials on Vars, in `PPoly`'s layout: `c[power, piece]`, highest power first."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take
from ...._ops.joining import concatenate, stack
from ...._ops.lookups import searchsorted
from ...._ops.views import zeros_for

Extrapolation = bool | Literal["periodic"]


def per_row(vector: Any, ndim: int) -> Any:
    """A vector with axes added at its end, so that it broadcasts against the rows of an array."""
    return vector.reshape((*vector.shape, *(1,) * (ndim - vector.ndim)))


def wrapped(x: Var, start: Var, end: Var) -> Var:
    return start + (x - start) % (end - start)


def nan_outside(values: Var, x: Var, start: Var, end: Var, extrapolates: bool) -> Var:
    """The values, with NaN where the query is NaN, or lies outside and is not extrapolated."""
    if extrapolates:
        is_defined = x == x
    else:
        is_defined = (np.minimum(start, end) <= x) & (x <= np.maximum(start, end))
    return where(per_row(is_defined, values.ndim), values, np.nan)


def piece_of(breaks: Var, x: Var) -> Var:
    """The piece that each `x` is in. A break starts its piece, and breaks may rise or fall."""
    direction = np.sign(breaks[-1] - breaks[0])
    return searchsorted(breaks[1:-1] * direction, x * direction, "right")


def horner(c: list[Var], offset: Var, nu: int = 0) -> Var:
    """Evaluate the derivative of order `nu`. Each coefficient has a row for each offset."""
    degree, offset = len(c) - 1, per_row(offset, c[0].ndim)
    if nu > degree:
        return zeros_for(c[0])
    terms = [c[i] * math.perm(degree - i, nu) if nu else c[i] for i in range(degree - nu + 1)]
    total = terms[0]
    for term in terms[1:]:
        total = total * offset + term
    return total


def _in_piece(c: Var, breaks: Var, x: Var, piece: Var, nu: int = 0) -> Var:
    return horner([take(row, piece, 0) for row in c], x - take(breaks, piece), nu)


def evaluate(c: Var, breaks: Var, x: Var, nu: int, extrapolate: Extrapolation) -> Var:
    if extrapolate == "periodic":
        x, extrapolate = wrapped(x, breaks[0], breaks[-1]), True
    values = _in_piece(c, breaks, x, piece_of(breaks, x), nu)
    return nan_outside(values, x, breaks[0], breaks[-1], extrapolate)


def _pchip_end(width: Var, next_width: Var, secant: Var, next_secant: Var) -> Var:
    slope = ((2 * width + next_width) * secant - width * next_secant) / (width + next_width)
    overshoots = (np.sign(secant) != np.sign(next_secant)) & (abs(slope) > 3 * abs(secant))
    return where(np.sign(slope) != np.sign(secant), 0, where(overshoots, 3 * secant, slope))


def pchip_slopes(x: Var, y: Var) -> Var:
    """A weighted harmonic mean of the secants on either side, or 0 where the data turn."""
    widths = per_row(x[1:] - x[:-1], y.ndim)
    secants = (y[1:] - y[:-1]) / widths
    if len(x) == 2:
        return concatenate([secants, secants])
    is_monotone = np.sign(secants[:-1]) * np.sign(secants[1:]) > 0
    before, after = where(is_monotone, secants[:-1], 1), where(is_monotone, secants[1:], 1)
    of_before, of_after = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
    mean = (of_before + of_after) / (of_before / before + of_after / after)
    first = _pchip_end(widths[0], widths[1], secants[0], secants[1])
    last = _pchip_end(widths[-1], widths[-2], secants[-1], secants[-2])
    return concatenate([first[None], where(is_monotone, mean, 0), last[None]])


def _integrals(c: Var, breaks: Var) -> tuple[Var, Var]:
    """The antiderivative of each piece from its start: coefficients, and the value at its end."""
    raised = c / per_row(np.arange(len(c), 0.0, -1), c.ndim)
    raised = concatenate([raised, zeros_for(c[:1])])
    return raised, horner(list(raised), breaks[1:] - breaks[:-1])


def antiderivative(c: Var, breaks: Var) -> Var:
    raised, areas = _integrals(c, breaks)
    starts = concatenate([zeros_for(areas[:1]), areas[:-1].cumsum(0)])
    return concatenate([raised[:-1], starts[None]])


def integrate(c: Var, breaks: Var, a: Var, b: Var, extrapolate: Extrapolation) -> Var:
    """The integral from a to b. Only the pieces between them are added, which limits rounding."""
    (raised, areas), limits = _integrals(c, breaks), stack([a, b])
    times_each: Any = 0  # how often the whole area of each piece counts
    if extrapolate == "periodic":
        turns = (limits - breaks[0]) // (breaks[-1] - breaks[0])
        limits, times_each = wrapped(limits, breaks[0], breaks[-1]), turns[1] - turns[0]
    piece, index = piece_of(breaks, limits), np.arange(len(areas))
    before_a, before_b = (where(index < own, 1.0, 0.0) for own in piece)
    times_each = times_each + before_b - before_a
    times_each = per_row(times_each, areas.ndim)
    parts = _in_piece(raised, breaks, limits, piece)
    parts = nan_outside(parts, limits, breaks[0], breaks[-1], bool(extrapolate))
    return where(times_each == 0, 0, times_each * areas).sum(0) + (parts[1] - parts[0])
