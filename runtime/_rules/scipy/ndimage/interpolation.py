"""Geometric transformations: each says where a spline through the input is evaluated."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.ndimage

from ...._graph.convert import as_var
from ...._graph.spec import as_axis
from ...._graph.var import Var
from ...._ops.views import broadcast
from ...._tracer import operands
from ...._tracer.errors import holds
from ..arguments import double
from .arguments import checked_mode, fill_value, for_each_axis, rule_for
from .splines import Prefilter, Spline


def _check_order(op: str, order: int) -> None:
    if order not in range(6):
        raise RuntimeError(f"{op}: there is no spline of order {order}; use 0 to 5")


def _spline(op: str, x: Var, order: int, mode: Any, cval: Any, prefilter: bool) -> Spline:
    _check_order(op, order)
    if not x.ndim or not x.size:
        raise RuntimeError(f"{op}: the input has shape {x.shape}; give an array that has points")
    return Spline.through(x, int(order), checked_mode(op, mode), fill_value(op, cval, x), prefilter)


def _real(op: str, what: str, value: Any) -> Var:
    var = double(op, value)
    if var.dtype.kind == "c":
        raise TypeError(f"{op}: {what} is complex; take .real")
    return var


def _one_for_each_axis(op: str, what: str, value: Any, ndim: int) -> Var:
    var = _real(op, what, value)
    if var.shape not in ((), (ndim,)):
        raise RuntimeError(f"{op}: {what} has shape {var.shape}; give one number, or {ndim}")
    return broadcast(var, (ndim,))


@rule_for(scipy.ndimage.spline_filter1d)
def _spline_filter1d(op: str, x: Var, order: int, axis: int, mode: Any) -> Var:
    _check_order(op, order)
    return Prefilter(order, as_axis(op, axis, x.ndim) - x.ndim, checked_mode(op, mode))(x)


@rule_for(scipy.ndimage.map_coordinates)
def _map_coordinates(op: str, x: Var, coordinates: Any, **options: Any) -> Var:
    points = _real(op, "coordinates", coordinates)
    if points.ndim < 2 or len(points) != x.ndim:
        raise RuntimeError(
            f"{op}: coordinates has shape {points.shape}; give an array of them for each of the "
            f"input's {x.ndim} axes"
        )
    return _spline(op, x, **options).at_points(list(points))


@rule_for(scipy.ndimage.shift)
def _shift(op: str, x: Var, shift: Any, **options: Any) -> Var:
    shifts = _one_for_each_axis(op, "shift", shift, x.ndim)
    return _spline(op, x, **options).on_grid([np.arange(n) - by for n, by in zip(x.shape, shifts)])


@rule_for(scipy.ndimage.zoom)
def _zoom(op: str, x: Var, zoom: Any, grid_mode: bool, **options: Any) -> Any:
    if x.dtype.kind == "c":  # SciPy zooms each part, and in some releases forgets grid_mode then
        return NotImplemented
    # The factors only choose the shape, so the result is a step function of them.
    factors = for_each_axis(op, "zoom", operands.plain(op, operands.as_results(zoom)), x.ndim)
    spline, grid = _spline(op, x, **options), []
    if options["prefilter"] and all(factor == 1 for factor in factors):
        return x
    for size, factor in zip(x.shape, factors):
        count = round(size * factor)
        if grid_mode:
            grid.append((np.arange(count) + 0.5) * (size / max(count, 1)) - 0.5)
        else:
            grid.append(np.arange(count) * ((size - 1) / max(count - 1, 1)))
    return spline.on_grid([as_var(axis) for axis in grid])


@rule_for(scipy.ndimage.affine_transform)
def _affine_transform(
    op: str, x: Var, matrix: Any, offset: Any, output_shape: Any, **options: Any
) -> Var:
    spline, linear, ndim = _spline(op, x, **options), _real(op, "matrix", matrix), x.ndim
    shape = tuple(map(int, output_shape))
    if linear.shape in ((ndim, ndim + 1), (ndim + 1, ndim + 1)):
        if not holds((linear[ndim:] == np.eye(ndim + 1)[ndim]).all(), "the matrix's last row"):
            raise ValueError(f"{op}: the matrix is not affine; end it with a row [0, ..., 0, 1]")
        linear, offset = linear[:ndim, :ndim], linear[:ndim, ndim]
    offsets = _one_for_each_axis(op, "offset", offset, ndim)
    # Rounding decides whether a point on the edge is inside, so this has current SciPy's order.
    if linear.shape == (ndim,) and len(shape) == ndim:  # a diagonal
        axes = zip(shape, linear, offsets / linear)
        return spline.on_grid([(np.arange(n) + start) * scale for n, scale, start in axes])
    if linear.shape != (ndim, len(shape)) or not shape:
        raise RuntimeError(
            f"{op}: a matrix of shape {linear.shape} does not map {len(shape)} axes to {ndim}; "
            f"give one of shape {ndim, len(shape)}"
        )
    grid = np.indices(shape, float, sparse=True)
    terms = ([factor * index for factor, index in zip(row, grid)] for row in linear)
    return spline.at_points([sum(row, start) for row, start in zip(terms, offsets)])
