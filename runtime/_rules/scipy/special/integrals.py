"""Error functions, and exponential, trigonometric and elliptic integrals (DLMF 6, 7 and 19)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._ops.special import define
from .derived import inverse_of, like, sp

_ROOT_PI = math.sqrt(math.pi)
# The usual derivatives of Faddeeva's function and its kin lose a factor z**2 to cancellation.
# Beyond this size of z, the asymptotic series is exact to rounding.
_FAR = 50


def _asymptotic_slope(t: Any) -> Any:
    """The sum of `(2k + 1)!! * t * (t / 2)**k`, where t is plus or minus `1 / z**2`."""
    total = 1
    for k in range(5, 0, -1):
        total = 1 + (k + 0.5) * t * total
    return t * total


def _erfcx_slope(x: Any, out: Any) -> Any:
    far = _asymptotic_slope(-1 / (x * x)) / _ROOT_PI
    return np.where(x.real > _FAR + abs(x.imag), far, 2 * x * out - 2 / _ROOT_PI)


def _wofz_slope(z: Any, out: Any) -> Any:
    far = -1j / _ROOT_PI * _asymptotic_slope(1 / (z * z))
    return np.where((abs(z) > _FAR) & (z.imag >= 0), far, 2j / _ROOT_PI - 2 * z * out)


def _dawsn_slope(x: Any, out: Any) -> Any:
    far = -_asymptotic_slope(1 / (x * x)) / 2
    return np.where(abs(x.real) > _FAR + abs(x.imag), far, 1 - 2 * x * out)


def _voigt(x: Any, sigma: Any, gamma: Any) -> Any:
    z, width = x + 1j * gamma, math.sqrt(2) * sigma
    lorentzian = 1j / math.pi * (1 / z + sigma**2 / z**3)  # with the next term in sigma
    return np.where(sigma == 0, lorentzian, sp.wofz(z / width) / (width * _ROOT_PI)).real


define("erfcx", "x", x=_erfcx_slope)
define("wofz", "z", z=_wofz_slope)
define("dawsn", "x", x=_dawsn_slope)
define("erfi", "z", z=lambda z: 2 / _ROOT_PI * np.exp(z * z))
define("voigt_profile", "x sigma gamma", **like(_voigt))
define(
    "owens_t",
    "h a",
    h=lambda h, a: np.exp(-h * h / 2) * sp.erf(a * h / math.sqrt(2)) / -math.sqrt(8 * math.pi),
    a=lambda h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a)),
)
define("ndtri_exp", "p", **inverse_of(lambda out: sp.log_ndtr(out)))

define("expi", "x", x=lambda x: np.exp(x) / x)
define("exp1", "z", z=lambda z: -np.exp(-z) / z)
define(
    "expn",
    "n x",
    x=lambda f, n, x, out: np.where(n == 0, -out * (1 + 1 / x), -f(np.maximum(n - 1, 0), x)),
)


def _sinc(x: Any) -> Any:
    """`sin(x) / x`, with its derivatives at and near 0."""
    is_small = abs(x) < 1
    return np.where(is_small, sp.hyp0f1(1.5, np.where(is_small, -x * x / 4, 0)), np.sin(x) / x)


define("sici", "x", x=(_sinc, lambda x: np.cos(x) / x))
define("shichi", "x", x=(lambda x: sp.hyp0f1(1.5, x * x / 4), lambda x: np.cosh(x) / x))
define(
    "fresnel", "z", z=(lambda z: np.sin(math.pi / 2 * z * z), lambda z: np.cos(math.pi / 2 * z * z))
)


def _near_zero_or(elsewhere: Any, m: Any, factor: float, a: float, b: float) -> Any:
    """`factor * 2F1(a, b; 2; m)` near m = 0, where Legendre's form `elsewhere` divides by m."""
    is_small = abs(m) < 0.25
    return np.where(is_small, factor * sp.hyp2f1(a, b, 2.0, np.where(is_small, m, 0)), elsewhere)


def _ellipk_slope(m: Any, complement: Any, out: Any) -> Any:
    legendre = (sp.ellipe(m) / complement - out) / (2 * m)
    return _near_zero_or(legendre, m, factor=math.pi / 8, a=1.5, b=1.5)


def _ellipe_slope(m: Any, out: Any) -> Any:
    legendre = (out - sp.ellipk(m)) / (2 * m)
    return _near_zero_or(legendre, m, factor=-math.pi / 8, a=0.5, b=1.5)


define("ellipk", "m", m=lambda m, out: _ellipk_slope(m, 1 - m, out))
define("ellipkm1", "p", p=lambda p, out: -_ellipk_slope(1 - p, p, out))
define("ellipe", "m", m=_ellipe_slope)
