"""`BSpline`, `NdBSpline` and `make_interp_spline`, through which `interp1d` gets its splines."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import BSpline, NdBSpline, make_interp_spline

from ...._graph.dispatch import when_active
from ...._graph.var import Var
from ...._ops.views import constant, move_axis
from ...._tracer import operands
from ...._tracer.operands import as_result
from ...._tracer.registry import as_form, callee
from ..arguments import double, real
from ..objects import field, method_rule
from . import bsplines, collocation, piecewise
from .objects import guard, guard_increasing, shaped_as_query

_ZERO_DERIVATIVE = {"clamped": 1, "natural": 2}


def _parts(op: str, spline: Any) -> tuple[Var, Var, int]:
    return real(op, field(spline, "t")), double(op, field(spline, "c")), spline.k


@method_rule(BSpline, "__call__", "t", "c")
def _call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise ValueError(f"BSpline: the order nu={nu} is negative; use antiderivative() instead")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return _evaluate(field(self, "t"), field(self, "c"), self.k, x, nu, extrapolate, self.axis)


@as_form
def _evaluate(t: Any, c: Any, k: int, x: Any, nu: int, extrapolate: Any, axis: int) -> Any:
    query, knots, c = real("BSpline", x), real("BSpline", t), double("BSpline", c)
    values = bsplines.evaluate(knots, c, k, query.ravel(), nu, extrapolate)
    return shaped_as_query(values, query.shape, axis)


@method_rule(BSpline, "integrate", "t", "c")
def _integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    lower, upper = (real("integrate", limit).reshape(()) for limit in (a, b))
    antiderivative = _parts("integrate", callee(self.antiderivative)())
    return as_result(bsplines.integrate(*antiderivative, lower, upper, extrapolate), is_array=True)


def derivative_orders(op: str, nu: Any, ndim: int) -> list[int]:
    orders = np.zeros(ndim, int) if nu is None else np.asarray(nu, int)
    if orders.shape != (ndim,) or (orders < 0).any():
        raise ValueError(f"{op}: nu is {nu}; give {ndim} orders, none of them negative")
    return [int(order) for order in orders]


@method_rule(NdBSpline, "__call__", "t", "c")
def _call_nd(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    op = "NdBSpline"
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    knots, query = [real(op, t) for t in field(self, "t")], real(op, xi)
    if query.shape[-1:] != (len(knots),):
        raise ValueError(f"{op}: xi has shape {query.shape}; give it {len(knots)} columns")
    points = query.reshape((query.size // len(knots), len(knots))).T
    degrees, orders = list(map(int, self.k)), derivative_orders(op, nu, len(knots))
    stencils = list(map(bsplines.stencil, knots, degrees, points, orders))
    values = bsplines.combine(double(op, field(self, "c")), stencils)
    for t, k, x in zip(knots, degrees, points):
        values = piecewise.nan_outside(values, x, *bsplines.base_interval(t, k), extrapolate)
    return shaped_as_query(values, query.shape[:-1])


def _conditions(given: Any, y: Var) -> collocation.Conditions:
    if isinstance(given, str):
        return [(_ZERO_DERIVATIVE[given], constant(0, y.shape[1:], y.dtype))]
    return [
        (int(order), double("make_interp_spline", value).reshape(y.shape[1:]))
        for order, value in (() if given is None else given)
    ]


@when_active(make_interp_spline)
def _make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    op = "make_interp_spline"
    # For SciPy's errors, and the attributes that it gives the result.
    model = make_interp_spline(*operands.shown((x, y, k, t, bc_type)), axis, check_finite)
    x, y, k = real(op, x), move_axis(double(op, y), model.axis, 0), model.k
    guard_increasing(x)
    if check_finite:
        guard(np.isfinite(y))
    if k <= 1 and t is None:
        t, c = collocation.not_a_knot(x, k), y
    elif bc_type == "periodic":
        guard(np.isclose(y[0], y[-1], atol=1e-15))
        t = collocation.periodic_knots(x, k)
        c = collocation.periodic_coefficients(x, y, t, k)
    else:
        ends = None if bc_type == "not-a-knot" else bc_type
        ends = (ends, ends) if ends is None or isinstance(ends, str) else ends
        left, right = (_conditions(end, y) for end in ends)
        if t is not None:
            t = real(op, t)
            guard((t[1:] >= t[:-1]).all() & (t[k] <= x[0]) & (x[-1] <= t[-k - 1]))
        elif left or right:
            t = collocation.clamped_knots(x, x[1:-1], k)
        else:
            t = collocation.not_a_knot(x, k)
        c = collocation.coefficients(x, y, t, k, left, right)
    return callee(BSpline.construct_fast)(
        as_result(t), as_result(c), k, model.extrapolate, model.axis
    )
