"""`RegularGridInterpolator` and `interpn`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import (
    PchipInterpolator,
    RectBivariateSpline,
    RegularGridInterpolator,
    interpn,
)

from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of, when_active
from ...._graph.spec import Dims
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take
from ...._ops.joining import stack
from ...._ops.lookups import searchsorted
from ...._ops.shapes import broadcast_arrays
from ...._ops.views import constant, move_axis
from ...._tracer import operands
from ...._tracer.errors import holds
from ...._tracer.operands import as_result
from ...._tracer.registry import callee, followed
from .. import private
from ..arguments import double, real
from ..objects import field, method_rule
from . import bsplines, collocation, piecewise
from .bspline_rules import derivative_orders
from .objects import shaped_as_query

_OP = "RegularGridInterpolator"
_SPLINES = {"slinear": 1, "cubic": 3, "quintic": 5}
_DEGREES = {**_SPLINES, **{f"{name}_legacy": k for name, k in _SPLINES.items()}, "pchip": 3}


class _TensorSpline(NamedTuple):
    """The knots and coefficients, in place of the `NdBSpline` that SciPy would have made."""

    t: list[Var]
    c: Var


def _data(interpolator: Any) -> tuple[list[Var], Var]:
    grid = [real(_OP, x) for x in field(interpolator, "grid")]
    return grid, as_var(operands.lower(field(interpolator, "values")), _OP)


def _require_points(grid: list[Var], method: str) -> None:
    for axis, x in enumerate(grid):
        if len(x) <= _DEGREES[method]:
            raise ValueError(
                f"{_OP}: there are {len(x)} points in dimension {axis}, but method {method} "
                f"requires at least {_DEGREES[method] + 1}; add points, or use a lower degree"
            )


def _fitted(grid: list[Var], values: Var, method: str) -> _TensorSpline:
    _require_points(grid, method)
    degrees = [_DEGREES[method]] * len(grid)
    return _TensorSpline(*collocation.through_grid(grid, double(_OP, values), degrees))


@instead_of(RegularGridInterpolator.__init__)
def _init(
    self: Any, points: Any, values: Any, method: str = "linear", *args: Any, **options: Any
) -> None:
    init = RegularGridInterpolator.__init__
    init = followed(init) if operands.any_active([points, values, args, options]) else init
    if method not in _SPLINES or not operands.any_active([points, values]):
        init(self, points, values, method, *args, **options)
        return
    # The system is solved exactly, axis by axis, so it needs no solver.
    options = {name: x for name, x in options.items() if name not in ("solver", "solver_args")}
    init(self, points, values, "linear", *args, **options)
    self.method, self._spline = method, _fitted(*_data(self), method)


def _coordinates(xi: Any, ndim: int) -> tuple[list[Var], Dims]:
    """The query points as one vector for each axis, and the shape that they were given in."""
    if isinstance(xi, tuple) and len(xi) > 1:
        points = stack(broadcast_arrays(*(real(_OP, x) for x in xi)), -1)
    else:
        points = real(_OP, xi[0] if isinstance(xi, tuple) else xi)
        points = points.reshape((-1, ndim)) if points.ndim == 1 else points
    if points.shape[-1:] != (ndim,):
        raise ValueError(
            f"{_OP}: the points xi have shape {points.shape}, but the grid has dimension {ndim}; "
            "give one coordinate for each axis"
        )
    shape = points.shape[:-1]
    return list(points.reshape((math.prod(shape), ndim)).T), shape


def _cell(axis: Var, x: Var) -> tuple[Var, Var]:
    """Which interval each point is in, and what fraction of the way through it."""
    cell = searchsorted(axis[1:-1], x, "right")
    if len(axis) == 1:
        return cell, constant(0, x.shape, x.dtype)
    start = take(axis, cell)
    return cell, (x - start) / (take(axis, cell + 1) - start)


def _linear(grid: list[Var], values: Var, points: list[Var]) -> Var:
    stencils = []
    for axis, x in zip(grid, points):
        cell, fraction = _cell(axis, x)
        to_next = 1 if len(axis) > 1 else 0  # an axis of one point has it at both ends
        corners = cell + np.array([[0], [to_next]])
        stencils.append(bsplines.Stencil(corners, stack([1 - fraction, fraction])))
    return bsplines.combine(values, stencils)


def _nearest(grid: list[Var], values: Var, points: list[Var]) -> Var:
    cells = map(_cell, grid, points)
    return values[tuple(cell + (fraction > 0.5) for cell, fraction in cells)]


def _pchip(grid: list[Var], values: Var, points: list[Var]) -> Var:
    """PCHIP along each axis in turn, from the last. After one axis, each point has its own data."""
    _require_points(grid, "pchip")
    values, rows = values[None], np.zeros(len(points[0]), np.intp)
    for axis in reversed(range(len(grid))):
        breaks, x = grid[axis], points[axis]
        cubics = callee(PchipInterpolator)(
            as_result(breaks), as_result(move_axis(values, axis + 1, 0))
        )
        piece = piecewise.piece_of(breaks, x)
        c = [power[piece, rows] for power in double(_OP, field(cubics, "c"))]
        values, rows = piecewise.horner(c, x - take(breaks, piece)), np.arange(len(x))
    return values


def _spline(spline: Any, k: int, points: list[Var], nu: Any) -> Var:
    axes = zip(spline.t, points, derivative_orders(_OP, nu, len(points)))
    stencils = [bsplines.stencil(real(_OP, t), k, x, order) for t, x, order in axes]
    return bsplines.combine(double(_OP, spline.c), stencils)


def _filled(
    result: Var, grid: list[Var], points: list[Var], bounds_error: bool, fill_value: Any
) -> Var:
    is_inside = [(axis[0] <= x) & (x <= axis[-1]) for axis, x in zip(grid, points)]
    if bounds_error:
        for dimension, verdicts in enumerate(is_inside):
            if not holds(verdicts.all()):
                raise ValueError(
                    f"{_OP}: one of the requested xi is out of bounds in dimension {dimension}; "
                    "keep them on the grid, or pass bounds_error=False"
                )
        fill_value = np.nan  # for vmap and loops, where one example cannot raise
    if fill_value is not None:
        fill = as_var(operands.lower(fill_value), _OP).astype(result.dtype, copy=False)
        result = where(piecewise.per_row(stack(is_inside).all(0), result.ndim), result, fill)
    is_number = stack([x == x for x in points]).all(0)
    return where(piecewise.per_row(is_number, result.ndim), result, np.nan)


@method_rule(RegularGridInterpolator, "__call__", "grid", "values", "fill_value")
def _call(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
    method = self.method if method is None else method
    if nu is not None and method not in _SPLINES:
        raise ValueError(f"{_OP}: method {method!r} takes no nu=; use one of {list(_SPLINES)}")
    grid, values = _data(self)
    points, shape = _coordinates(xi, len(grid))
    if method == "linear":
        result = _linear(grid, values, points)
    elif method == "nearest":
        result = _nearest(grid, values, points)
    elif method in _SPLINES:
        is_own = method == self.method
        spline = private.require("_spline", self) if is_own else _fitted(grid, values, method)
        result = _spline(spline, _SPLINES[method], points, nu)
    elif method == "pchip":
        result = _pchip(grid, values, points).astype(values.dtype, copy=False)
    elif method in _DEGREES:
        result = _spline(_fitted(grid, values, method), _DEGREES[method], points, None)
        result = result.astype(values.dtype, copy=False)
    else:
        known = ["linear", "nearest", *_DEGREES]
        raise ValueError(f"{_OP}: method {method!r} is not defined; use one of {known}")
    return shaped_as_query(_filled(result, grid, points, self.bounds_error, self.fill_value), shape)


@when_active(interpn)
def _interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    if method != "splinef2d":
        interpolator = callee(RegularGridInterpolator)(
            points, values, method, bounds_error, fill_value
        )
        return callee(interpolator)(xi)
    if len(points) != 2 or (fill_value is None and not bounds_error):
        raise ValueError(
            "interpn: splinef2d is for two dimensions, and does not extrapolate; use 'cubic'"
        )
    coordinates, shape = _coordinates(xi, 2)
    surface = callee(RectBivariateSpline)(*points, values)
    result = real("interpn", callee(surface.ev)(*map(as_result, coordinates)))
    grid = [real("interpn", x) for x in points]
    return shaped_as_query(_filled(result, grid, coordinates, bounds_error, fill_value), shape)
