"""Evaluating B-splines on Vars, in one variable and as tensor products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take
from ...._ops.joining import stack
from ...._ops.lookups import searchsorted
from ...._ops.views import constant
from .piecewise import Extrapolation, nan_outside, per_row, wrapped


class Stencil(NamedTuple):
    """The coefficients that count at each point, and their weights, in shape (count, points)."""

    positions: Var
    weights: Var


def stencil(t: Var, k: int, x: Var, nu: int = 0) -> Stencil:
    """The k + 1 B-splines that do not vanish at each `x`, or their derivatives, by the recurrence
    of Cox and de Boor. Beyond the ends, the outer pieces go on."""
    first = searchsorted(t[k + 1 : len(t) - k - 1], x, "right")
    near = [take(t, first + i) for i in range(1, 2 * k + 1)]
    splines: list[Any] = [constant(1 if nu <= k else 0, x.shape, x.dtype)]
    for degree in range(1, k + 1):
        is_derivative = degree > k - nu
        higher: list[Any] = [0.0]
        for i, spline in enumerate(splines):
            start, end = near[k - degree + i], near[k + i]
            is_empty = start == end
            share = where(is_empty, 0, spline / where(is_empty, 1, end - start))
            higher[-1] = higher[-1] + share * (-degree if is_derivative else end - x)
            higher.append(share * (degree if is_derivative else x - start))
        splines = higher
    return Stencil(first + np.arange(k + 1)[:, None], stack(splines))


def combine(c: Var, stencils: Sequence[Stencil]) -> Var:
    """A row for each point, of `c` weighted by one stencil along each of its leading axes."""
    count = len(stencils)

    def on_own_axis(part: Var, axis: int) -> Var:
        return part.reshape((len(part), *(1,) * (count - 1 - axis), part.shape[1]))

    values: Var = c[tuple(on_own_axis(s.positions, axis) for axis, s in enumerate(stencils))]
    for axis, (_, weights) in enumerate(stencils):
        values = (values * per_row(on_own_axis(weights, axis), values.ndim)).sum(0)
    return values


def base_interval(t: Var, k: int) -> tuple[Var, Var]:
    return t[k], t[len(t) - k - 1]


def clamped(x: Var, start: Var, end: Var) -> Var:
    """`x` limited to a range. Unlike with `clip`, a point on an end keeps all of its gradient."""
    return where(x < start, start, where(x > end, end, x))


def evaluate(t: Var, c: Var, k: int, x: Var, nu: int, extrapolate: Extrapolation) -> Var:
    start, end = base_interval(t, k)
    if extrapolate == "periodic":
        x, extrapolate = wrapped(x, start, end), True
    return nan_outside(combine(c, [stencil(t, k, x, nu)]), x, start, end, extrapolate)


def integrate(t: Var, c: Var, k: int, a: Var, b: Var, extrapolate: Extrapolation) -> Var:
    """The integral from a to b, given the antiderivative. Unless extrapolated, outside counts 0."""
    (start, end), limits = base_interval(t, k), stack([a, b])
    if extrapolate != "periodic":
        limits = limits if extrapolate else clamped(limits, start, end)
        values = evaluate(t, c, k, limits, nu=0, extrapolate=True)
        return values[1] - values[0]
    turns = (limits - start) // (end - start)
    points = stack([*wrapped(limits, start, end), start, end])
    at_a, at_b, at_start, at_end = evaluate(t, c, k, points, nu=0, extrapolate=True)
    return at_b - at_a + (turns[1] - turns[0]) * (at_end - at_start)
