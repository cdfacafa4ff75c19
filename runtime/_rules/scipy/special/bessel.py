"""Bessel and Airy functions. The recurrences are those of DLMF 9 and 10."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._ops.elementwise import Composed, Wirtinger
from ...._ops.special import Formula, define
from .derived import sp
from .order_derivatives import by_order


def _difference(f: Formula, v: Any, z: Any) -> Any:
    return (f(v - 1, z) - f(v + 1, z)) / 2


def _mean(f: Formula, v: Any, z: Any) -> Any:
    return (f(v - 1, z) + f(v + 1, z)) / 2


def _damped(partial: Any, out: Any, rate: Any) -> Any:
    """The partial of a function times a real factor whose logarithm falls by `real(rate * dz)`."""
    if not np.iscomplexobj(out):
        return partial - out * rate
    return Wirtinger(partial - out * rate / 2, -out * np.conj(rate) / 2)


def _rate_of_imaginary_size(z: Any) -> Any:
    return -1j * np.sign(z.imag) if np.iscomplexobj(z) else 0


def _by_order(f: Any, v: Any, z: Any) -> Any:
    return by_order(f.__name__, 1)(v, z)


def _of_real_order(names: str, z: Formula) -> None:
    define(names, "v z", v=_by_order, z=z)


_of_real_order("jv yv hankel1 hankel2", z=_difference)
_of_real_order("iv", z=_mean)
_of_real_order("kv", z=lambda f, v, z: -_mean(f, v, z))
define("yn", "n x", x=lambda n, x: _difference(sp.yv, n, x))
define("kn", "n x", x=lambda n, x: -_mean(sp.kv, n, x))

_of_real_order(
    "jve yve",
    z=lambda f, v, z, out: _damped(_difference(f, v, z), out, _rate_of_imaginary_size(z)),
)
_of_real_order("ive", z=lambda f, v, z, out: _damped(_mean(f, v, z), out, np.sign(z.real)))
_of_real_order("kve", z=lambda f, v, z, out: out - _mean(f, v, z))
_of_real_order("hankel1e", z=lambda f, v, z, out: _difference(f, v, z) - 1j * out)
_of_real_order("hankel2e", z=lambda f, v, z, out: _difference(f, v, z) + 1j * out)


def _slope_of_order_one(name: str, zero: str, one: str, bend: Formula) -> Formula:
    """`f0(x) - f1(x) / x`, which is many times faster than the functions of any order. Its own
    derivative would cancel near 0, so that is `bend`."""

    def value(x: Any) -> Any:
        f0, f1 = getattr(sp, zero)(x), getattr(sp, one)(x)
        return np.where(abs(x) < 1e-10, f0 / 2, f0 - f1 / x)

    return Composed(name, value, bend)


_j1_slope = _slope_of_order_one(
    "j1 slope", "j0", "j1", lambda x: (sp.jv(3.0, x) - 3 * sp.j1(x)) / 4
)
_i1_slope = _slope_of_order_one(
    "i1 slope", "i0", "i1", lambda x: (sp.iv(3.0, x) + 3 * sp.i1(x)) / 4
)
_scaled_i1_slope = _slope_of_order_one(
    "scaled i1 slope",
    "i0e",
    "i1e",
    lambda x, out: (sp.ive(3.0, x) + 3 * sp.i1e(x)) / 4 - np.sign(x) * out,
)

define("j0", "x", x=lambda x: -sp.j1(x))
define("y0", "x", x=lambda x: -sp.y1(x))
define("i0", "x", x=lambda x: sp.i1(x))
define("k0", "x", x=lambda x: -sp.k1(x))
define("j1", "x", x=lambda x: _j1_slope(x))
define("y1", "x", x=lambda x, out: sp.y0(x) - out / x)
define("i1", "x", x=lambda x: _i1_slope(x))
define("k1", "x", x=lambda x, out: -sp.k0(x) - out / x)
define("i0e", "x", x=lambda x, out: sp.i1e(x) - np.sign(x) * out)
define("i1e", "x", x=lambda x, out: _scaled_i1_slope(x) - np.sign(x) * out)
define("k0e", "x", x=lambda x, out: out - sp.k1e(x))
define("k1e", "x", x=lambda x, out: out - sp.k0e(x) - out / x)


def _spherical(lower_sign: int, higher_sign: int) -> Formula:
    """A spherical function's partial, by the recurrence that holds at z = 0 and for its slope."""

    def partial(f: Formula, n: Any, z: Any) -> Any:
        lower, higher = f(np.maximum(n - 1, 0), z), f(n + 1, z)
        return (lower_sign * n * lower + higher_sign * (n + 1) * higher) / (2 * n + 1)

    return partial


define("_spherical_jn _spherical_jn_d _spherical_yn _spherical_yn_d", "n z", z=_spherical(1, -1))
define("_spherical_in _spherical_in_d", "n z", z=_spherical(1, 1))
define("_spherical_kn _spherical_kn_d", "n z", z=_spherical(-1, -1))


def _rate_of_bi(z: Any) -> Any:
    """`airye` divides Bi by the exponential of `abs(real(2/3 * z * sqrt(z)))`."""
    root = np.sqrt(z)
    return np.sign((z * root).real) * root if np.iscomplexobj(z) else np.where(z > 0, root, 0)


_AI, _AI_SLOPE, _BI, _BI_SLOPE = range(4)  # the results of `airy` and `airye`
_AIRY_PARTIALS = (
    lambda z: sp.airy(z)[_AI_SLOPE],
    lambda z: z * sp.airy(z)[_AI],
    lambda z: sp.airy(z)[_BI_SLOPE],
    lambda z: z * sp.airy(z)[_BI],
)
_AIRYE_PARTIALS = (
    lambda z, out: sp.airye(z)[_AI_SLOPE] + np.sqrt(z) * out,
    lambda z, out: z * sp.airye(z)[_AI] + np.sqrt(z) * out,
    lambda z, out: _damped(sp.airye(z)[_BI_SLOPE], out, _rate_of_bi(z)),
    lambda z, out: _damped(z * sp.airye(z)[_BI], out, _rate_of_bi(z)),
)
define("airy", "z", z=_AIRY_PARTIALS)
define("airye", "z", z=_AIRYE_PARTIALS)
