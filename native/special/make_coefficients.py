"""Writes coefficients.h: `python -m native.special.make_coefficients`. It needs mpmath.

Each polynomial is a Chebyshev series, without the terms that are below the unit roundoff.
"""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np
from mpmath import mp
from numpy.polynomial import chebyshev, polynomial

from ..simd.make_coefficients import Fit, Number, Precision, declare, scaled_erfc

NODES = 48


def erfinv_over_x(w: Number) -> Number:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    log_rest = -w - mp.log1p(x)  # of 1 - x, which may be far below the working precision
    y = mp.sqrt(w)
    for _ in range(8):  # Newton's steps on log(erfc(y))
        rest = mp.erfc(y)
        y += (mp.log(rest) - log_rest) * rest * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y / x


def far_erfinv(middle: float, low: float, high: float) -> Fit:
    def over_root(t: Number) -> Number:
        return erfinv_over_x(mp.exp(t + middle)) / mp.exp((t + middle) / 2)

    return Fit(f"erfinv(x) = x sqrt(w) P(log(w) - {middle})", over_root, low, high)


def far_bessel(order: int) -> Fit:
    def scaled(t: Number) -> Number:
        x = 16 / (1 + t)
        return mp.sqrt(x) * mp.exp(-x) * mp.besseli(order, x)

    return Fit(f"sqrt(x) i{order}e(x) = P(16 / x - 1)", scaled, -1, 1)


def near_bessel(order: int) -> Fit:
    def over_power(z: Number) -> Number:
        return mp.besseli(order, mp.sqrt(z)) / mp.sqrt(z) ** order

    meaning = f"i{order}(x) = {'x ' * order}P(x^2)"
    return Fit(meaning, over_power, 0, 64)


FITS = {
    "SCALED_ERFCX": Fit("(1 + 2 x) erfcx(x) = 1 + P((x - 4) / (x + 4))", scaled_erfc, -1, 1),
    "ERFINV_NEAR": Fit(
        "erfinv(x) = x P(w - 2.5), with w = -log(1 - x^2)",
        lambda t: erfinv_over_x(t + 2.5),
        -2.5,
        2.5,
    ),
    "ERFINV_FAR": far_erfinv(2.5, -0.9, 0.91),
    "ERFINV_FARTHEST": far_erfinv(5, -1.6, 1.62),
    "I0_NEAR": near_bessel(0),
    "I1_NEAR": near_bessel(1),
    "I0_FAR": far_bessel(0),
    "I1_FAR": far_bessel(1),
}


@functools.cache
def chebyshev_series(fit: Fit) -> list[Number]:
    angles = [mp.pi * (2 * j + 1) / (2 * NODES) for j in range(NODES)]
    middle, reach = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    values = [fit.function(middle + reach * mp.cos(angle)) for angle in angles]
    sums = [mp.fdot(values, [mp.cos(k * angle) for angle in angles]) for k in range(NODES)]
    return [total * (2 if k else 1) / NODES for k, total in enumerate(sums)]


def coefficients(fit: Fit, tolerance: float) -> list[Number]:
    """The coefficients of the fitted polynomial, with the constant term first."""
    series = chebyshev.chebtrim(np.array(chebyshev_series(fit)), tolerance)
    assert len(series) < NODES - 4, fit.meaning
    width = mp.mpf(fit.high) - fit.low
    to_unit = np.array([-(mp.mpf(fit.high) + fit.low) / width, 2 / width])
    result = np.array([mp.zero])
    for coefficient in reversed(chebyshev.cheb2poly(series)):
        result = polynomial.polyadd(polynomial.polymul(result, to_unit), [coefficient])
    return list(result)


def section(real: Precision) -> list[str]:
    lines = []
    for name, fit in FITS.items():
        values = coefficients(fit, float(np.finfo(real).eps) / 16)
        lines += [f"/* {fit.meaning} */", declare(name, values, real)]
    count = 8 if real is np.float64 else 5
    corrections = [mp.bernoulli(2 * k) / mp.factorial(2 * k) for k in range(1, count + 1)]
    return [*lines, "/* B(2 k) / (2 k)!, from k = 1 */", declare("BERNOULLI", corrections, real)]


if __name__ == "__main__":
    mp.dps = 50
    header = [
        "/* Written by make_coefficients.py. The includer defines REAL_BITS and `real`. */",
        "#pragma once\n",
        "#if REAL_BITS == 32",
        *section(np.float32),
        "#else",
        *section(np.float64),
        "#endif\n",
    ]
    Path(__file__).with_name("coefficients.h").write_text("\n".join(header))
