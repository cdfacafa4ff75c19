"""Bessel and Airy functions, by their argument. The recurrences are those of DLMF 9 and 10."""

from __future__ import annotations

from typing import Any

import numpy as np

from .pointwise import Wirtinger
from .rule import RULES_OF_SEVERAL, Formula, rule, sp


def _difference(f: Formula, v: Any, z: Any) -> Any:
    return (f(v - 1, z) - f(v + 1, z)) / 2


def _mean(f: Formula, v: Any, z: Any) -> Any:
    return (f(v - 1, z) + f(v + 1, z)) / 2


def _damped(partial: Any, out: Any, rate: Any) -> Any:
    """For a function with a real factor, whose logarithm falls by `real(rate * dz)`."""
    if not np.iscomplexobj(out):
        return partial - out * rate
    return Wirtinger(partial - out * rate / 2, -out * np.conj(rate) / 2)


def _rate_of_imaginary_size(z: Any) -> Any:
    return -1j * np.sign(z.imag) if np.iscomplexobj(z) else 0


rule("jv yv hankel1 hankel2", "v z", z=_difference)
rule("iv", "v z", z=_mean)
rule("kv", "v z", z=lambda f, v, z: -_mean(f, v, z))
rule("yn", "n x", x=lambda n, x: _difference(sp.yv, n, x))
rule("kn", "n x", x=lambda n, x: -_mean(sp.kv, n, x))

rule(
    "jve yve",
    "v z",
    z=lambda f, v, z, out: _damped(_difference(f, v, z), out, _rate_of_imaginary_size(z)),
)
rule("ive", "v z", z=lambda f, v, z, out: _damped(_mean(f, v, z), out, np.sign(z.real)))
rule("kve", "v z", z=lambda f, v, z, out: out - _mean(f, v, z))
rule("hankel1e", "v z", z=lambda f, v, z, out: _difference(f, v, z) - 1j * out)
rule("hankel2e", "v z", z=lambda f, v, z, out: _difference(f, v, z) + 1j * out)

rule("j0", "x", x=lambda x: -sp.j1(x))
rule("y0", "x", x=lambda x: -sp.y1(x))
rule("i0", "x", x=lambda x: sp.i1(x))
rule("k0", "x", x=lambda x: -sp.k1(x))
rule("j1", "x", x=lambda x: _difference(sp.jv, 1.0, x))
rule("y1", "x", x=lambda x, out: sp.y0(x) - out / x)
rule("i1", "x", x=lambda x: _mean(sp.iv, 1.0, x))
rule("k1", "x", x=lambda x, out: -sp.k0(x) - out / x)
rule("i0e", "x", x=lambda x, out: sp.i1e(x) - np.sign(x) * out)
rule("i1e", "x", x=lambda x, out: _mean(sp.ive, 1.0, x) - np.sign(x) * out)
rule("k0e", "x", x=lambda x, out: out - sp.k1e(x))
rule("k1e", "x", x=lambda x, out: out - sp.k0e(x) - out / x)


def _spherical(lower_sign: int, higher_sign: int) -> Formula:
    """The form of the recurrence that does not divide by z. It holds for the derivatives too."""

    def partial(f: Formula, n: Any, z: Any) -> Any:
        lower, higher = f(np.maximum(n - 1, 0), z), f(n + 1, z)
        return (lower_sign * n * lower + higher_sign * (n + 1) * higher) / (2 * n + 1)

    return partial


rule("_spherical_jn _spherical_jn_d _spherical_yn _spherical_yn_d", "n z", z=_spherical(1, -1))
rule("_spherical_in _spherical_in_d", "n z", z=_spherical(1, 1))
rule("_spherical_kn _spherical_kn_d", "n z", z=_spherical(-1, -1))


def _rate_of_bi(z: Any) -> Any:
    """`airye` divides Bi by the exponential of `abs(real(2/3 * z * sqrt(z)))`."""
    root = np.sqrt(z)
    return np.sign((z * root).real) * root if np.iscomplexobj(z) else np.where(z > 0, root, 0)


RULES_OF_SEVERAL["airy"] = (
    lambda z, ai, aip, bi, bip: aip,
    lambda z, ai, aip, bi, bip: z * ai,
    lambda z, ai, aip, bi, bip: bip,
    lambda z, ai, aip, bi, bip: z * bi,
)
RULES_OF_SEVERAL["airye"] = (
    lambda z, ai, aip, bi, bip: aip + np.sqrt(z) * ai,
    lambda z, ai, aip, bi, bip: z * ai + np.sqrt(z) * aip,
    lambda z, ai, aip, bi, bip: _damped(bip, bi, _rate_of_bi(z)),
    lambda z, ai, aip, bi, bip: _damped(z * bi, bip, _rate_of_bi(z)),
)
