"""Writes coefficients.h: `python native/simd/make_coefficients.py`. It needs mpmath.

Each polynomial interpolates its function at Chebyshev nodes, which is within a bit or two of the
best one. Its degree is the lowest at which the error, times a weight that makes it the relative
error of the final result, is below a fifth of the unit roundoff.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from mpmath import mp

Number: TypeAlias = Any  # one of mpmath's, which has no types; or a float
Curve: TypeAlias = Callable[[Number], Number]
Precision: TypeAlias = type[np.float32] | type[np.float64]

mp.dps = 80
LN2, HALF, TINY = mp.log(2), mp.mpf(0.5), mp.mpf(10) ** -14
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
LOG_REACH = (3 - 2 * mp.sqrt(2)) ** 2  # of s * s, where s = f / (2 + f)
QUARTER_TURN = (mp.pi / 4 * 1.001) ** 2


class Fit(NamedTuple):
    meaning: str
    function: Curve
    low: Number
    high: Number
    weight: Curve = lambda x: 1


def odd_tail(function: Curve) -> Curve:
    """The P with function(x) = x + x^3 P(x^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(t: Number) -> Number:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def stirling_tail(z: Number) -> Number:
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - HALF) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def digamma_tail(z: Number) -> Number:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


FITS = {
    "EXP_TAIL": Fit(
        "exp(r) = 1 + r + r^2 P(r)", lambda r: (mp.expm1(r) - r) / r**2, -0.347, 0.3471, abs
    ),
    "LOG_TAIL": Fit(
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        lambda z: 2 * odd_tail(mp.atanh)(z),
        TINY,
        LOG_REACH,
        lambda z: z / 2,
    ),
    "LONG_LOG_TAIL": Fit(
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), with ten more bits",
        lambda z: (2 * odd_tail(mp.atanh)(z) - mp.mpf(2) / 3) / z,
        TINY,
        LOG_REACH,
        lambda z: 512 * z * z,
    ),
    "SIN_TAIL": Fit("sin(r) = r + r^3 P(r^2)", odd_tail(mp.sin), TINY, QUARTER_TURN, abs),
    "COS_TAIL": Fit(
        "cos(r) = 1 + r^2 (-1/2 + r^2 P(r^2))",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        TINY,
        QUARTER_TURN,
        lambda z: 1.5 * z * z,
    ),
    "ARCTAN_TAIL": Fit("arctan(t) = t + t^3 P(t^2)", odd_tail(mp.atan), TINY, 0.25, abs),
    "ARCSIN_TAIL": Fit("arcsin(t) = t + t^3 P(t^2)", odd_tail(mp.asin), TINY, 0.25, abs),
    "ERF_TAIL": Fit(
        "erf(x) = x + x P(x^2)", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, TINY, 1
    ),
    "SCALED_ERFC": Fit(
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + P((x - 4) / (x + 4))", scaled_erfc, -1, 0.75
    ),
    "GAMMALN_NEAR": Fit(
        "gammaln(2 + t) = t (1 + t) P(t)",
        lambda t: mp.loggamma(2 + t) / (t * (1 + t)),
        -1 + TINY,
        1,
        lambda t: 2,
    ),
    "GAMMALN_FAR": Fit(
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        stirling_tail,
        TINY,
        1 / 64,
        lambda z: z,
    ),
    "DIGAMMA_NEAR": Fit(
        "digamma(2 + t) = (2 + t - root) P(t)",
        lambda t: mp.digamma(2 + t) / (2 + t - DIGAMMA_ROOT),
        -1,
        1,
    ),
    "DIGAMMA_FAR": Fit(
        "digamma(x) = log(x) - 1 / (2 x) - P(1 / x^2) / x^2", digamma_tail, TINY, 1 / 64, abs
    ),
}
# Each constant is stored as a sum of two or three floats.
CONSTANTS = {
    "HALF_PI": (mp.pi / 2, 3),
    "LOG2_OF_E": (1 / LN2, 2),
    "LOG10_OF_E": (1 / mp.log(10), 2),
    "TWO_THIRDS": (mp.mpf(2) / 3, 2),
    "DIGAMMA_ROOT": (DIGAMMA_ROOT, 2),
}


def coefficients(fit: Fit, tolerance: Number) -> list[Number]:
    """The coefficients of the fitted polynomial, with the constant term first."""
    samples = [(x, fit.function(x)) for x in mp.linspace(mp.mpf(fit.low), fit.high, 200)]
    for count in range(1, 40):
        found = mp.chebyfit(fit.function, [fit.low, fit.high], count)
        if all(abs(mp.polyval(found, x) - y) * fit.weight(x) < tolerance for x, y in samples):
            return list(reversed(found))
    raise ValueError(f"no polynomial fits {fit.meaning}")


def parts(value: Number, count: int, real: Precision) -> list[Number]:
    found: list[Number] = []
    for _ in range(count):
        found.append(mp.mpf(float(real(value - sum(found)))))
    return found


def declare(name: str, values: list[Number], real: Precision) -> str:
    suffix = "f" if real is np.float32 else ""
    numbers = ", ".join(str(real(value)) + suffix for value in values)
    line = f"static const real {name}[] = {{{numbers}}};"
    return textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False)


def section(real: Precision) -> list[str]:
    info = np.finfo(real)
    # The first part of ln 2 is short, so that its product with any exponent is exact.
    scale = 2 ** (info.nmant - info.nexp)
    short = mp.nint(LN2 * scale) / scale
    lines = [declare("LN2", [short, LN2 - short], real)]
    lines += [declare(name, parts(*entry, real), real) for name, entry in CONSTANTS.items()]
    for name, fit in FITS.items():
        values = coefficients(fit, mp.mpf(float(info.eps)) / 10)
        lines += [f"/* {fit.meaning} */", declare(name, values, real)]
    return lines


if __name__ == "__main__":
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
