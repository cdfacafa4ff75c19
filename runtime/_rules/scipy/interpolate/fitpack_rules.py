"""FITPACK's splines. All have derivatives by the query points, and interpolating ones also by their
data. A smoothing spline chooses its knots from the data, so its fit has no rule."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from ...._graph.dispatch import instead_of, when_active
from ...._graph.refusals import NoDerivativeError
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.joining import concatenate
from ...._ops.shapes import broadcast_arrays
from ...._ops.views import constant
from ...._tracer import calls, operands
from ...._tracer.errors import holds
from ...._tracer.operands import as_result
from ...._tracer.registry import as_form
from .. import private
from ..arguments import arguments_of, real
from ..objects import method_rule
from . import bsplines, collocation
from .objects import guard_increasing, shaped_as_query

_OUTSIDE = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
_PLACES_IN_DATA = {"x": 0, "y": 1, "t": 8, "c": 9}  # of a UnivariateSpline's `_data`


# ---- Evaluating ----


@instead_of(interpolate.splev)
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return calls.run_through(interpolate.splev, (x, tck, der, ext), {})
    if not operands.any_active((x, tck)):
        return interpolate.splev(x, tck, der, ext)
    t, c, k = real("splev", tck[0]), real("splev", tck[1]), tck[2]
    if c.ndim > 1:  # a curve, with a spline for each coordinate
        return [_splev(x, (t, row, k), der, ext) for row in c]
    if not 0 <= der <= k or ext not in _OUTSIDE.values():
        raise ValueError(f"splev: der={der} and ext={ext}; give der in 0..{k} and ext in 0..3")
    query, (start, end) = real("splev", x), bsplines.base_interval(t, k)
    points = query.ravel()
    is_outside = (points < start) | (points > end)
    if ext == _OUTSIDE["raise"] and not holds(~is_outside.any(), "an x of splev"):
        raise ValueError("splev: an x is not in the domain; keep it between the knots, or set ext")
    if ext == _OUTSIDE["const"] and der == 0:  # FITPACK extrapolates derivatives
        points = bsplines.clamped(points, start, end)
    values = bsplines.evaluate(t, c, k, points, der, ext != _OUTSIDE["raise"])
    values = where(is_outside, 0, values) if ext == _OUTSIDE["zeros"] else values
    return shaped_as_query(values, query.shape)


@instead_of(interpolate.splint)
def _splint(a: Any, b: Any, tck: Any, full_output: int = 0) -> Any:
    if (
        full_output
        or isinstance(tck, interpolate.BSpline)
        or not operands.any_active((a, b, tck))
        or np.ndim(operands.blank(tck[1])) != 1  # a curve, with a spline for each coordinate
    ):
        return calls.run_through(interpolate.splint, (a, b, tck, full_output), {})
    t, c, k = calls.call_library(interpolate.splantider, tck)
    lower, upper = (real("splint", limit).reshape(()) for limit in (a, b))
    area = bsplines.integrate(real("splint", t), real("splint", c), k, lower, upper, False)
    return as_result(area).item()


_evaluate_curve = as_form(_splev)


@method_rule(interpolate.UnivariateSpline, "__call__", "_eval_args")
def _call_curve(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    return _evaluate_curve(
        x,
        private.require("_eval_args", self),
        nu,
        self.ext if ext is None else _OUTSIDE.get(ext, ext),
    )


@method_rule(interpolate.UnivariateSpline, "integral", "_eval_args")
def _integral(self: Any, a: Any, b: Any) -> Any:
    return _splint(a, b, private.require("_eval_args", self))


@method_rule(interpolate.BivariateSpline, "__call__", "tck")
def _call_surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    op = type(self).__name__
    (tx, ty, c), (kx, ky) = (real(op, part) for part in self.tck[:3]), self.degrees
    if not (0 <= dx < max(kx, 1) and 0 <= dy < max(ky, 1)):
        raise ValueError(f"{op}: dx={dx} and dy={dy}; give orders below the degrees {kx} and {ky}")
    sizes = len(tx) - kx - 1, len(ty) - ky - 1
    c, x, y = c[: sizes[0] * sizes[1]].reshape(sizes), real(op, x), real(op, y)

    def stencil(t: Var, k: int, query: Var, nu: int) -> bsplines.Stencil:
        points = bsplines.clamped(query.ravel(), *bsplines.base_interval(t, k))
        return bsplines.stencil(t, k, points, nu)

    if not grid:
        x, y = broadcast_arrays(x, y)
        values = bsplines.combine(c, [stencil(tx, kx, x, dx), stencil(ty, ky, y, dy)])
        return shaped_as_query(values, x.shape)
    if not all((axis[1:] >= axis[:-1]).all() for axis in (x.ravel(), y.ravel())):
        raise ValueError(f"{op}: x and y must be increasing; sort them, or pass grid=False")
    along_x = bsplines.combine(c, [stencil(tx, kx, x, dx)])
    return as_result(bsplines.combine(along_x.T, [stencil(ty, ky, y, dy)]).T.copy())


# ---- Interpolating ----


def _refuse(op: str, **is_used: Any) -> None:
    if used := [option for option, value in is_used.items() if value]:
        raise NoDerivativeError(
            f"{op}: with this {used[0]}=, the fit has no derivative by its data; interpolate with "
            "s=0 and the other defaults, or .detach() the data"
        )


def _has_bounds(given: Any) -> bool:
    return any(bound is not None for bound in given)


def _interpolant(op: str, x: Any, y: Any, k: int) -> tuple[Any, Any]:
    """The knots and coefficients of an interpolating spline, padded to one length as in FITPACK."""
    x, y = real(op, x), real(op, y)
    guard_increasing(x)
    (t,), c = collocation.through_grid([x], y, [k])
    return as_result(t), as_result(concatenate([c, constant(0, (k + 1,), c.dtype)]))


@when_active(interpolate.splrep)
def _splrep(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(interpolate.splrep, args, kwargs)
    _refuse(
        "splrep",
        **{name: given[name] is not None for name in ("w", "xb", "xe", "t")},
        **{name: given[name] for name in ("s", "task", "per", "full_output")},
    )
    interpolate.splrep(**operands.shown(given))  # for its errors
    return (*_interpolant("splrep", given["x"], given["y"], given["k"]), given["k"])


def _enter_curve(kind: Any) -> None:
    @instead_of(kind.__init__)
    def init(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if not operands.any_active((args, kwargs)):
            kind.__init__(self, *args, **kwargs)
            return
        op, given = kind.__name__, arguments_of(kind.__init__, (self, *args), kwargs)
        _refuse(op, s=given.get("s", 0) != 0, bbox=_has_bounds(given["bbox"]))
        kind.__init__(**operands.shown(given))
        x, y, k = given["x"], given["y"], given["k"]
        t, c = _interpolant(op, x, y, k)
        # SciPy's other methods read these, and must not find constants there.
        private.require("_eval_args", self)
        data = list(private.require("_data", self))
        for name, value in {"x": x, "y": y, "t": t, "c": c}.items():
            data[_PLACES_IN_DATA[name]] = value
        self._data, self._eval_args = tuple(data), (t, c, k)


_enter_curve(interpolate.UnivariateSpline)
_enter_curve(interpolate.InterpolatedUnivariateSpline)


@instead_of(interpolate.RectBivariateSpline.__init__)
def _init_surface(self: Any, /, *args: Any, **kwargs: Any) -> None:
    op, init = "RectBivariateSpline", interpolate.RectBivariateSpline.__init__
    if not operands.any_active((args, kwargs)):
        init(self, *args, **kwargs)
        return
    given = arguments_of(init, (self, *args), kwargs)
    _refuse(op, s=given["s"] != 0, bbox=_has_bounds(given["bbox"]))
    init(**operands.shown(given))
    grid, z = [real(op, given[name]).ravel() for name in "xy"], real(op, given["z"])
    for axis in grid:
        guard_increasing(axis)
    knots, c = collocation.through_grid(grid, z, self.degrees)
    self.tck = (*map(as_result, knots), as_result(c.ravel()))
