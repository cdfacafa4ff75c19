"""Derivatives of any order of the Bessel functions by their order v.

The closed forms divide by sin(pi v), and so lose all digits near the integers. But each function is
entire in v, and a bound on how fast it varies is known (DLMF 10.19 and 10.41). So a central stencil
of high order, with a step chosen from that bound, is accurate for every v and z.

The recurrences for the derivative by z hold for all v with the same coefficients. So each
derivative by v obeys them too, which gives the mixed derivatives.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import Composed, parameters_of
from ...._ops.special import PARTIALS
from .derived import sp
from .pointwise import Pointwise

_EVEN_IN_V = ("kv", "kve")
_OF_FIRST_KIND = ("jv", "jve", "iv", "ive")
_NEAR_ZERO = 1e-3  # below this v times the rate, an even function's stencil would cancel


@functools.cache
def _weights(times: int, reach: int) -> list[float]:
    """The stencil for a derivative at the offsets 0 to `reach`, from Lagrange's polynomials."""
    weights = []
    for node in range(reach + 1):
        powers = [Fraction(1)]  # the polynomial's coefficients, the constant one first
        for other in range(-reach, reach + 1):
            if other != node:
                pairs = zip([Fraction(0), *powers], [*powers, Fraction(0)])
                powers = [(lower - other * own) / (node - other) for lower, own in pairs]
        weights.append(float(powers[times] * math.factorial(times)))
    return weights


def _rate(name: str, v: Array, z: Array) -> Array:
    """A rough bound on the ratio between successive derivatives by v."""
    size = np.clip(abs(z), 1e-300, 1e300)
    growth = np.arcsinh((abs(v) + 1) / size)
    if name in _EVEN_IN_V:
        is_smooth = z.real >= 0
    else:  # I has a term in sin(pi v) too, which is negligible far to the right
        is_smooth = (name in ("iv", "ive")) & (z.real > 25 + abs(v))
    return np.asarray(growth + np.where(is_smooth, 2 / np.sqrt(1 + size), np.pi))


def _by_stencil(name: str, times: int, v: Array, z: Array, rate: Array) -> Any:
    # Higher derivatives magnify rounding more, so they take longer steps and more of them.
    reach, longest = (4, 0.1) if times == 1 else (5 + times, min(0.15 * times, 0.6))
    step = np.exp2(np.floor(np.log2(longest / rate)))  # a power of 2, which adds to v exactly
    function, (centre, *weights) = getattr(sp, name), _weights(times, reach)
    total = centre * function(v, z) if centre else 0
    for offset, weight in enumerate(weights, 1):
        above, below = function(v + offset * step, z), function(v - offset * step, z)
        total = total + weight * (above - below if times % 2 else above + below)
    return total / step**times


def _compute(name: str, times: int, v: Array, z: Array) -> Array:
    v, z = np.broadcast_arrays(v.astype(float), z.astype(np.result_type(z, float)))
    rate = _rate(name, v, z)
    result = np.asarray(_by_stencil(name, times, v, z, rate))
    if name in _EVEN_IN_V and times % 2 and (near := abs(v) * rate < _NEAR_ZERO).any():
        # The integral of the next derivative from 0 to v, by Gauss's rule.
        slope = _by_stencil(name, times + 1, v[near] / math.sqrt(3), z[near], rate[near])
        result[near] = v[near] * slope
    return np.where(z == 0, np.where((v > 0) & (name in _OF_FIRST_KIND), 0, np.nan), result)


@functools.cache
def by_order(name: str, times: int) -> Composed:
    """The op of `(v, z)` for a derivative by v of the ufunc with this name."""
    label, by_z = f"{name} by order, {times} times", PARTIALS[name]["z"]

    def forward(v: Var, z: Var) -> Any:
        compute = functools.partial(_compute, name, times)
        return Pointwise(f"values of {label}", compute, None, z.dtype)(v, z)

    def by_argument(x: Var, y: Var, out: Var) -> Any:
        given = {"f": op, "v": x, "z": y, "out": out}
        return by_z(*map(given.get, parameters_of(by_z)))

    op = Composed(label, forward, lambda x, y: by_order(name, times + 1)(x, y), by_argument)
    return op
