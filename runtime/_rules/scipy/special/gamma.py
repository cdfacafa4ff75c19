"""Relatives of the gamma function, and the zeta functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._ops.special import Formula, define, hurwitz_zeta, no_rule
from .derived import like, sp
from .pointwise import slope


def _riemann(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise no_rule("zeta", "a complex `x`")
    is_left = x < -0.5
    right = hurwitz_zeta(np.where(is_left, 1 - x, x), 1.0)
    reflection = (2 * math.pi) ** x / math.pi * np.sin(math.pi / 2 * x) * sp.gamma(1 - x)
    return np.where(is_left, reflection * right, right)


def polygamma(order: int, x: Any) -> Any:
    """The polygamma function of a real Var or array."""
    if order == 0:
        return sp.psi(x)
    return (-1) ** (order + 1) * math.factorial(order) * sp.zeta(order + 1.0, x)


def _rgamma_slope(z: Any, out: Any) -> Any:
    """The slope of `1 / gamma`, by reflection where the usual form is zero times infinity."""
    reflected = slope(lambda z: sp.gamma(1 - z) * np.sin(math.pi * z) / math.pi, [z], 0)
    return np.where(z.real < 0.5, reflected, -out * sp.psi(z))


def _gamma_ratio(top: Any, *bottom: Any) -> Any:
    """`gamma(top)` over the gammas of `bottom`, with derivatives at the poles of those."""
    return sp.gamma(top) * math.prod(map(sp.rgamma, bottom))


def _ratio_slope(ratio: Formula, x: Any, out: Any, of_logarithm: Any) -> Any:
    """The slope of `out = ratio(x)`, from that of its logarithm except where `out` is zero."""
    return np.where(out == 0, slope(ratio, [x], 0), out * of_logarithm)


def _binom(x: Any, y: Any) -> Any:
    return _gamma_ratio(x + 1, y + 1, x - y + 1)


def _binom_by_x(x: Any, y: Any, out: Any) -> Any:
    return _ratio_slope(lambda x: _binom(x, y), x, out, sp.psi(x + 1) - sp.psi(x - y + 1))


def _binom_by_y(x: Any, y: Any, out: Any) -> Any:
    return _ratio_slope(lambda y: _binom(x, y), y, out, sp.psi(x - y + 1) - sp.psi(y + 1))


def _poch_by_z(z: Any, m: Any, out: Any) -> Any:
    return _ratio_slope(lambda z: _gamma_ratio(z + m, z), z, out, sp.psi(z + m) - sp.psi(z))


def _poch_by_m(z: Any, m: Any, out: Any) -> Any:
    return _ratio_slope(lambda m: _gamma_ratio(z + m, z), m, out, sp.psi(z + m))


define("rgamma", "z", z=_rgamma_slope)
define("_factorial", "n", n=lambda n, out: out * sp.psi(n + 1))
define(
    "beta",
    "a b",
    a=lambda a, b, out: out * (sp.psi(a) - sp.psi(a + b)),
    b=lambda a, b, out: out * (sp.psi(b) - sp.psi(a + b)),
)
define("binom", "x y", x=_binom_by_x, y=_binom_by_y)
define("poch", "z m", z=_poch_by_z, m=_poch_by_m)
define(
    "_zeta",
    "x q",
    x=lambda x, q: slope(hurwitz_zeta, [x, q], 0),
    q=lambda f, x, q: -x * f(x + 1, q),
)
define("_riemann_zeta zetac", "x", **like(_riemann))
