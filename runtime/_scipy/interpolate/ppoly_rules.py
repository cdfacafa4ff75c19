"""`PPoly`, and with it `CubicSpline`, `CubicHermiteSpline`, Pchip and Akima."""

from __future__ import annotations

from typing import Any

from scipy.interpolate import PPoly

from ..._core.var import Var
from ..._unedited.callees import callee
from ..._unedited.tracked import track
from . import piecewise
from .objects import double, field, method_rule, real, shaped_as_query


def _parts(op: str, polynomial: Any) -> tuple[Var, Var]:
    return double(op, field(polynomial, "c")), real(op, field(polynomial, "x"))


@method_rule(PPoly, "__call__", "c", "x")
def _call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    op = type(self).__name__
    if nu < 0:
        raise ValueError(f"{op}: the order nu={nu} is negative; use antiderivative() instead")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    query = real(op, x)
    values = piecewise.evaluate(*_parts(op, self), query.ravel(), nu, extrapolate)
    return shaped_as_query(values, query.shape, self.axis)


@method_rule(PPoly, "antiderivative", "c", "x")
def _antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return callee(self.derivative)(-nu)
    c, breaks = _parts("antiderivative", self)
    for _ in range(nu):
        c = piecewise.antiderivative(c, breaks)
    extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
    return callee(self.construct_fast)(track(c), field(self, "x"), extrapolate, self.axis)


@method_rule(PPoly, "integrate", "c", "x")
def _integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    lower, upper = (real("integrate", limit).reshape(()) for limit in (a, b))
    area = piecewise.integrate(*_parts("integrate", self), lower, upper, extrapolate)
    return track(area, is_array=True)
