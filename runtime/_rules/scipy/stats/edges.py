"""Derivatives at the finite ends of a continuous distribution's support, taken from inside it.

SciPy's formulas often reach their value there through `exp(-inf)` or a special case, which has no
derivative. So the elements at an end get theirs from the density, as a function of the distance
`t` from that end. A distribution function is its integral, and a quantile the inverse of that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.stats

from ...._graph.convert import as_var
from ...._graph.op import Derivatives
from ...._graph.var import Var
from ...._ops.elementwise import chain, chain_both
from ...._ops.reductions import conform
from ...._program.custom import CustomRule, Given
from ..special.derived import sp
from ..special.pointwise import power_at_zero, slope
from .standard import evaluate, may_hold

Density = Callable[..., Any]  # of t and the shapes. Only its derivatives at t = 0 are used.

LOWER, UPPER = 0, 1


def _binomial(u: Any, exponent: Any) -> Any:
    """`(1 + u) ** exponent`, by faster functions."""
    return np.exp(exponent * np.log1p(u))


def _gamma(t: Any, a: Any) -> Any:
    return power_at_zero(t, a - 1) * np.exp(-t - sp.gammaln(a))


def _nakagami(t: Any, nu: Any, rate: Any) -> Any:
    return (
        power_at_zero(t, 2 * nu - 1) * 2 * np.exp(nu * np.log(rate) - rate * t * t - sp.gammaln(nu))
    )


def _beta(t: Any, a: Any, b: Any) -> Any:
    return power_at_zero(t, a - 1) * _binomial(-t, b - 1) / sp.beta(a, b)


def _betaprime(t: Any, a: Any, b: Any) -> Any:
    return power_at_zero(t, a - 1) * _binomial(t, -a - b) / sp.beta(a, b)


def _burr(t: Any, c: Any, d: Any) -> Any:
    return c * d * power_at_zero(t, c * d - 1) * _binomial(power_at_zero(t, c), -d - 1)


def _burr12(t: Any, c: Any, d: Any) -> Any:
    return c * d * power_at_zero(t, c - 1) * _binomial(power_at_zero(t, c), -d - 1)


def _weibull(t: Any, c: Any) -> Any:
    return c * power_at_zero(t, c - 1) * np.exp(-power_at_zero(t, c))


def _exponweib(t: Any, a: Any, c: Any) -> Any:
    u = power_at_zero(t, c)
    return a * c * power_at_zero(t, a * c - 1) * sp.exprel(-u) ** (a - 1) * np.exp(-u)


# For the ends where the density is a power of t, or where SciPy's formula does not apply.
_DENSITIES: dict[tuple[str, int], Density] = {
    ("beta", LOWER): _beta,
    ("beta", UPPER): lambda t, a, b: _beta(t, b, a),
    ("betaprime", LOWER): _betaprime,
    ("burr", LOWER): _burr,
    ("burr12", LOWER): _burr12,
    ("chi", LOWER): lambda t, df: _nakagami(t, df / 2, 0.5),
    ("chi2", LOWER): lambda t, df: _gamma(t / 2, df / 2) / 2,
    ("exponweib", LOWER): _exponweib,
    ("f", LOWER): lambda t, dfn, dfd: _betaprime(t * dfn / dfd, dfn / 2, dfd / 2) * dfn / dfd,
    ("fisk", LOWER): lambda t, c: _burr12(t, c, 1.0),
    ("gamma", LOWER): _gamma,
    ("genextreme", UPPER): lambda t, c: c * _weibull(c * t, 1 / c),
    ("genpareto", UPPER): lambda t, c: power_at_zero(-c * t, -1 / c - 1),
    ("loglaplace", LOWER): lambda t, c: c / 2 * power_at_zero(t, c - 1),
    ("maxwell", LOWER): lambda t: math.sqrt(2 / math.pi) * t * t * np.exp(-t * t / 2),
    ("nakagami", LOWER): lambda t, nu: _nakagami(t, nu, nu),
    ("powerlaw", LOWER): lambda t, a: a * power_at_zero(t, a - 1),
    ("rayleigh", LOWER): lambda t: t * np.exp(-t * t / 2),
    ("weibull_max", UPPER): _weibull,
    ("weibull_min", LOWER): _weibull,
}
_DENSITIES_BY_CLASS = {
    (type(getattr(scipy.stats, name)), side): density
    for (name, side), density in _DENSITIES.items()
}


def _own_density(distribution: Any, side: int, t: Any, *shapes: Any) -> Any:
    """SciPy's density at the distance t from an end, and zero if the support leaves that out."""
    end = evaluate(distribution, "_get_support", *shapes)[side]
    z = end - t if side == UPPER else end + t
    is_inside = evaluate(distribution, "_support_mask", z, *shapes)
    return np.where(is_inside, evaluate(distribution, "_pdf", z, *shapes), 0)


def _density(distribution: Any, side: int) -> Density:
    own = functools.partial(_own_density, distribution, side)
    return _DENSITIES_BY_CLASS.get((type(distribution), side), own)


class _ZeroWithPartials(CustomRule):
    """An elementwise function at a point where it is zero. `partial(index, *operands, out)` gives
    its derivatives."""

    label = name = "end of a support"

    def __init__(self, partial: Callable[..., Any]) -> None:
        self.partial = partial

    def of(self, *operands: Any) -> Var:
        inputs = [as_var(x, self.name, np.dtype(float)) for x in operands]
        zeros = as_var(np.zeros(np.broadcast_shapes(*(x.shape for x in inputs))))
        return self(inputs, (), [zeros])[0]

    def _through(self, given: Given, index: int, derivative: Any) -> Var:
        return chain_both(derivative, self.partial(index, *given.arguments, *given.results))

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return [
            conform(self._through(given, index, cotangents[0]), x) if is_active else None
            for index, (x, is_active) in enumerate(zip(given.arguments, active))
        ]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        terms = [self._through(given, i, t) for i, t in enumerate(tangents) if t is not None]
        return [sum(terms, np.zeros_like(given.results[0]))]


def _by_shape(density: Density, index: int) -> Density:
    return lambda *operands: slope(density, operands, index)


def _mass(density: Density, t: Any, *shapes: Any) -> Var:
    """The integral of the density from 0 to t, at t = 0."""

    def partial(index: int, *operands_and_out: Var) -> Any:
        operands = operands_and_out[:-1]
        if index:
            return _mass(_by_shape(density, index), *operands)
        value = density(*operands)
        return np.where(np.isfinite(value), value, 0)  # or else the slope from outside

    return _ZeroWithPartials(partial).of(t, *shapes)


def _distance(density: Density, mass: Any, *shapes: Any) -> Var:
    """The inverse of `_mass`, at a mass of 0."""

    def partial(index: int, *operands_and_out: Var) -> Any:
        _, *shapes, t = operands_and_out
        by_mass = 1 / density(t, *shapes)
        return -chain(_mass(_by_shape(density, index), t, *shapes), by_mass) if index else by_mass

    return _ZeroWithPartials(partial).of(mass, *shapes)


def _finite_ends(distribution: Any, shapes: Any) -> list[tuple[int, Any]]:
    ends = enumerate(evaluate(distribution, "_get_support", *shapes))
    return [(side, end) for side, end in ends if isinstance(end, Var) or np.isfinite(end).any()]


def _inward(side: int, end: Any, z: Any, offset: Any) -> Any:
    """The distance from an end. `z` is `offset / scale`, and at an end of 0 no scale moves it."""
    if not isinstance(end, Var) and not np.any(end):
        z = z if isinstance(offset, Var) else offset
    return end - z if side == UPPER else z - end


def density_at_ends(
    distribution: Any, density: Any, z: Any, offset: Any, shapes: Any, scale: Any
) -> Any:
    """Give the result of `pdf` its derivatives at the ends of the support."""
    for side, end in _finite_ends(distribution, shapes):
        formula = _DENSITIES_BY_CLASS.get((type(distribution), side))
        if formula is None:
            continue
        t = _inward(side, end, z, offset)
        if may_hold(t == 0):
            value, limit = (
                as_var(density).detach(),
                as_var(formula(np.where(t == 0, t, 0), *shapes) / scale),
            )
            # For some shapes, SciPy's value at the end is not the limit from inside.
            is_limit = (t == 0) & (abs(limit - value) <= 1e-12 * limit) & np.isfinite(limit)
            density = np.where(is_limit, value + (limit - limit.detach()), density)
    return density


def tail_at_ends(
    distribution: Any, method: str, tail: Any, z: Any, offset: Any, shapes: Any
) -> Any:
    """Give the result of `cdf`, `sf` or their logarithms its derivatives at the ends."""
    for side, end in _finite_ends(distribution, shapes):
        t = _inward(side, end, z, offset)
        is_empty = method.endswith("cdf") == (side == LOWER)  # or else the tail is all of the mass
        if not isinstance(t, Var) or (is_empty and method.startswith("log")):
            continue
        if may_hold(t == 0):
            mass = _mass(_density(distribution, side), np.where(t == 0, t, 0), *shapes)
            rest = np.log1p(-mass) if method.startswith("log") else 1 - mass
            tail = np.where(t == 0, mass if is_empty else rest, tail)
    return tail


def quantile_at_ends(distribution: Any, method: str, quantile: Any, q: Any, shapes: Any) -> Any:
    """Give the result of `ppf` or `isf` its derivatives at the ends of the support."""
    for side, end in _finite_ends(distribution, shapes) if isinstance(q, Var) else ():
        mass = q if (method == "ppf") == (side == LOWER) else 1 - q
        is_at_end = (mass == 0) & np.isfinite(end)
        if may_hold(is_at_end):
            t = _distance(_density(distribution, side), np.where(is_at_end, mass, 0), *shapes)
            quantile = np.where(is_at_end, end - t if side == UPPER else end + t, quantile)
    return quantile
