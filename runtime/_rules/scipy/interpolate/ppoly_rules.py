"""`PPoly`, and with it `CubicSpline`, `CubicHermiteSpline`, Pchip and Akima."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator, PPoly

from ...._graph.dispatch import instead_of
from ...._graph.var import Var
from ...._ops.views import move_axis
from ...._tracer import operands
from ...._tracer.operands import as_result
from ...._tracer.registry import as_form, callee
from ..arguments import double, real
from ..objects import field, method_rule
from . import piecewise
from .objects import shaped_as_query


def _parts(op: str, polynomial: Any) -> tuple[Var, Var]:
    return double(op, field(polynomial, "c")), real(op, field(polynomial, "x"))


@method_rule(PPoly, "__call__", "c", "x")
def _call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    op = type(self).__name__
    if nu < 0:
        raise ValueError(f"{op}: the order nu={nu} is negative; use antiderivative() instead")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return _evaluate(op, field(self, "c"), field(self, "x"), x, nu, extrapolate, self.axis)


@as_form
def _evaluate(op: str, c: Any, breaks: Any, x: Any, nu: int, extrapolate: Any, axis: int) -> Any:
    query = real(op, x)
    values = piecewise.evaluate(double(op, c), real(op, breaks), query.ravel(), nu, extrapolate)
    return shaped_as_query(values, query.shape, axis)


@instead_of(PchipInterpolator.__init__)
def _init_pchip(self: Any, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
    """Find the slopes without SciPy's masks, on which a vmap's examples would have to agree."""
    if not operands.any_active((x, y)):
        PchipInterpolator.__init__(self, x, y, axis, extrapolate)
        return
    op = "PchipInterpolator"
    sites, values = real(op, x), double(op, y)
    if values.dtype.kind == "c":
        raise ValueError(f"{op}: y is complex; interpolate its real and imaginary parts")
    # For SciPy's errors about shapes. The values are checked below.
    PchipInterpolator(np.arange(sites.size).reshape(sites.shape), np.zeros(values.shape), axis)
    axis %= values.ndim
    slopes = move_axis(piecewise.pchip_slopes(sites, move_axis(values, axis, 0)), 0, axis)
    callee(CubicHermiteSpline.__init__)(self, x, y, as_result(slopes), axis, extrapolate)


@method_rule(PPoly, "antiderivative", "c", "x")
def _antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return callee(self.derivative)(-nu)
    c, breaks = _parts("antiderivative", self)
    for _ in range(nu):
        c = piecewise.antiderivative(c, breaks)
    extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
    return callee(self.construct_fast)(as_result(c), field(self, "x"), extrapolate, self.axis)


@method_rule(PPoly, "integrate", "c", "x")
def _integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    lower, upper = (real("integrate", limit).reshape(()) for limit in (a, b))
    area = piecewise.integrate(*_parts("integrate", self), lower, upper, extrapolate)
    return as_result(area, is_array=True)
