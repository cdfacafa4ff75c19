"""The B-spline that passes through given points, on Vars, at the cost of a banded system."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg

from ...._graph.convert import as_var
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.indexing import add_at, take
from ...._ops.joining import concatenate
from ...._ops.views import constant, move_axis, reshape
from ...._tracer import operands, registry
from .bsplines import Stencil, stencil

Conditions = Sequence[tuple[int, Var]]  # at one end: the order of a derivative, and its value


def clamped_knots(x: Var, inner: Var, k: int) -> Var:
    return concatenate([*[x[:1]] * (k + 1), inner, *[x[-1:]] * (k + 1)])


def not_a_knot(x: Var, k: int) -> Var:
    """The knots are the points, or for an even degree the midpoints, less those near the ends."""
    if k == 0:
        return concatenate([x, x[-1:]])
    sites, dropped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return clamped_knots(x, sites[dropped:-dropped], k)


def periodic_knots(x: Var, k: int) -> Var:
    one_period = x[:-1] if k % 2 else concatenate([x[:1], (x[1:-1] + x[:-2]) / 2])
    turns, position = np.divmod(np.arange(-k, len(x) + k), len(x) - 1)
    knots: Var = take(one_period, position) + turns * (x[-1] - x[0])
    return knots


def _solve(rows: Array, columns: Var, entries: Var, width: int, right_side: Var) -> Var:
    """Solve a banded system that has `entries` at these places, within `width` of the diagonal."""
    size = len(right_side)
    bands = constant(0, (2 * width + 1, size), entries.dtype)
    bands = add_at(bands, (width + rows - columns, columns), entries)
    flat = right_side.reshape((size, math.prod(right_side.shape[1:])))
    solve = registry.callee(scipy.linalg.solve_banded)
    solution = solve((width, width), *operands.as_results((bands, flat)), check_finite=False)
    return reshape(as_var(operands.lower(solution), "make_interp_spline"), right_side.shape)


def coefficients(
    x: Var, y: Var, t: Var, k: int, left: Conditions = (), right: Conditions = ()
) -> Var:
    equations: list[tuple[Stencil, Var]] = [
        *((stencil(t, k, x[:1], order), value[None]) for order, value in left),
        (stencil(t, k, x), y),
        *((stencil(t, k, x[-1:], order), value[None]) for order, value in right),
    ]
    columns = concatenate([each.positions for each, _ in equations], 1)
    entries = concatenate([each.weights for each, _ in equations], 1)
    right_side = concatenate([values for _, values in equations])
    return _solve(np.arange(len(right_side)), columns, entries, k, right_side)


def periodic_coefficients(x: Var, y: Var, t: Var, k: int) -> Var:
    """Solve the cyclic system, which is banded if it is numbered from both ends in turn."""
    size = len(x) - 1
    index = np.arange(size)
    folded = np.minimum(2 * index, 2 * (size - index) - 1)
    positions, weights = stencil(t, k, x[:-1])
    columns, right_side = take(folded, positions % size), take(y, np.argsort(folded), 0)
    solution = _solve(folded, columns, weights, min(2 * k + 2, size - 1), right_side)
    return take(solution, folded[np.arange(size + k) % size], 0)


def through_grid(grid: Sequence[Var], values: Var, degrees: Sequence[int]) -> tuple[list[Var], Var]:
    """The knots and coefficients of a tensor product, whose system splits axis by axis."""
    knots = [not_a_knot(x, k) for x, k in zip(grid, degrees)]
    for axis, (x, t, k) in enumerate(zip(grid, knots, degrees)):
        if k > 1:
            values = move_axis(coefficients(x, move_axis(values, axis, 0), t, k), 0, axis)
    return knots, values
