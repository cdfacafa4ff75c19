"""B-splines on a grid, with the boundary conditions of `scipy.ndimage`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

from ...._graph.convert import as_var
from ...._graph.op import Derivatives, LinearHostOp, Step
from ...._graph.spec import Array, Dims
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import copy_of, take
from ...._ops.joining import pad
from ...._ops.views import move_axis, reshape

_MARGIN = 12  # the padding that SciPy adds to an image in the modes that its prefilter lacks
_FLAT_BEYOND = 4  # this far beyond the last knot, a spline of any order is constant
_SHORT_AXIS = 64  # beyond this, the two ends of an axis do not feel each other in double precision


class Prefilter(LinearHostOp):
    """The op that turns samples along an axis into the coefficients of the spline through them."""

    def __init__(self, order: int, axis: int, mode: str) -> None:
        super().__init__("scipy.ndimage.spline_filter1d")
        self.order, self.axis, self.mode = order, axis, mode  # the axis counts from the back

    def __call__(self, x: Var) -> Var:
        return self.build([x], x._dims, x.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        scipy.ndimage.spline_filter1d(inputs[0], self.order, self.axis, out, self.mode)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g = cotangents[0]
        size = g._dims[self.axis]
        if size <= _SHORT_AXIS:
            # SciPy's boundary condition is not exact here, so its matrix has no symmetry to use.
            matrix = scipy.ndimage.spline_filter1d(np.eye(size), self.order, 0, mode=self.mode)
            return [move_axis(move_axis(g, self.axis, -1) @ matrix, -1, self.axis)]
        if self.mode in ("reflect", "nearest", "grid-wrap"):
            return [self(g)]
        # A mirror repeats all points but the two ends. With those counted half it is symmetric.
        weights = np.ones((size,) + (1,) * (-self.axis - 1))
        weights[[0, -1]] = 0.5
        return [self(g / weights) * weights]


@functools.cache
def _pieces(order: int) -> Array:
    """Row p has the coefficients of t**p in the weights of the `order + 1` nearest knots, where t
    goes from 0 to 1 across a cell. They follow from the B-spline as a sum of truncated powers."""
    table = np.zeros((order + 1, order + 1))
    for power, knot in np.ndindex(table.shape):
        reach = order - knot
        table[power, knot] = math.comb(order, power) * sum(
            (-1) ** i * math.comb(order + 1, i) * (reach - i) ** (order - power)
            for i in range(reach + 1)
        )
    return table / math.factorial(order)


def _folded(x: Any, size: int, mode: str) -> Any:
    """A coordinate of the extended axis, as one within a step of the axis itself. Where two are
    equally good this picks SciPy's, as that breaks the ties of order 0."""
    last, is_left = size - 1, x < 0
    if mode in ("nearest", "grid-constant"):
        return np.clip(x, -_FLAT_BEYOND, last + _FLAT_BEYOND)
    if mode == "constant" or size == 1:
        inner: Any = 0.0
    elif mode == "mirror":
        phase = abs(x) % (2 * last)
        inner = where(phase >= where(is_left, last, size), 2 * last - phase, phase)
    elif mode == "reflect":
        phase = abs(x) % (2 * size)
        from_left = where(phase > size, 2 * size - phase, phase - 1)
        inner = where(is_left, from_left, where(phase >= size, 2 * size - phase - 1, phase))
    elif mode == "wrap":
        inner = where(is_left, last - abs(x) % last, x % last)
    else:
        inner = x % size
    return where(is_left | (x > last), inner, x)


def _folded_knots(knots: Any, size: int, mode: str) -> Any:
    """The positions of these knots' coefficients. In 'grid-constant', cval is at both ends."""
    if mode == "grid-constant":
        return np.clip(knots, -1, size) + 1
    if mode == "nearest" or size == 1:
        return np.clip(knots, 0, size - 1)
    if mode == "grid-wrap":
        return knots % size
    if mode == "reflect":
        phase = knots % (2 * size)
        return np.minimum(phase, 2 * size - 1 - phase)
    phase = knots % (2 * size - 2)
    return np.minimum(phase, 2 * size - 2 - phase)


class Spline(NamedTuple):
    coefficients: Var
    shape: Dims  # of the grid of knots
    margin: int  # the padding around the image within that grid
    order: int
    mode: str
    cval: Var

    @classmethod
    def through(cls, image: Var, order: int, mode: str, cval: Var, prefilter: bool) -> Spline:
        x, margin = image, 0
        if prefilter and order > 1:
            if mode == "nearest":
                x, margin = pad(x, _MARGIN, "edge"), _MARGIN
            elif mode == "grid-constant":
                x, margin = pad(x, _MARGIN, constant_values=cval), _MARGIN
            for axis in range(-x.ndim, 0):
                x = Prefilter(order, axis, mode)(x)
        coefficients = pad(x, 1, constant_values=cval) if mode == "grid-constant" else x
        return cls(coefficients, x._dims, margin, order, mode, cval)

    def _taps(self, coordinate: Var, axis: int) -> tuple[Var, Var]:
        """The places and weights of the knots that count, along a new first axis."""
        order, size = self.order, self.shape[axis]
        x = _folded(coordinate + self.margin, size, self.mode)
        x = x if order % 2 else x + 0.5
        cell = np.floor(x.detach())
        if order == 1 and self.mode in ("constant", "wrap") and size > 1:
            # The value jumps beyond the last point, so that takes its slope from the inside.
            cell = np.minimum(cell, size - 2)
        column = (-1,) + (1,) * coordinate.ndim
        t, pieces = x - cell, _pieces(order)
        weights = as_var(pieces[-1].reshape(column))
        for coefficients in pieces[-2::-1]:
            weights = weights * t + coefficients.reshape(column)
        knots = cell.astype(np.int64) + (np.arange(order + 1) - order // 2).reshape(column)
        return _folded_knots(knots, size, self.mode), weights

    def _filled(self, values: Var, coordinates: Sequence[Any]) -> Var:
        if self.mode != "constant":
            return values
        tests = [(x >= 0) & (x <= size - 1) for x, size in zip(coordinates, self.shape)]
        return where(functools.reduce(np.logical_and, tests), values, self.cval)

    def at_points(self, coordinates: Sequence[Var]) -> Var:
        """Evaluate the spline at points, given as one array of coordinates for each axis."""
        ndim = len(coordinates)
        taps = [self._taps(x, axis) for axis, x in enumerate(coordinates)]
        key = tuple(
            reshape(knots, (self.order + 1, *(1,) * (ndim - axis - 1), *knots._dims[1:]))
            for axis, (knots, _) in enumerate(taps)
        )
        values = copy_of(self.coefficients, key)
        for axis in reversed(range(ndim)):
            values = (values * taps[axis][1]).sum(axis)
        return self._filled(values, coordinates)

    def on_grid(self, coordinates: Sequence[Any]) -> Var:
        """Evaluate the spline on the grid of a vector for each axis, one axis at a time."""
        values, columns = self.coefficients, []
        for axis, x in enumerate(coordinates):
            knots, weights = self._taps(x, axis)
            trailing = (1,) * (values.ndim - axis - 1)
            weights = reshape(weights, weights._dims + trailing)
            values = (take(values, knots, axis) * weights).sum(axis)
            columns.append(reshape(x, x._dims + trailing))
        return self._filled(values, columns)
