"""Replacements for SciPy's formulas that select elements by a mask, or that have a special case for
one value of a shape parameter, and so no derivative by it there."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.stats

from ..special.derived import sp
from ..special.elementary import expm1_over, log1p_over
from ..special.pointwise import fixed_if_infinite, power_at_zero
from .standard import evaluate, replaces

_genextreme, _genpareto = type(scipy.stats.genextreme), type(scipy.stats.genpareto)
_skewnorm, _truncnorm = type(scipy.stats.skewnorm), type(scipy.stats.truncnorm)
_nbinom, _vonmises = type(scipy.stats.nbinom), type(scipy.stats.vonmises)
_geom, _triang = type(scipy.stats.geom), type(scipy.stats.triang)


def _normal_logpdf(x: Any) -> Any:
    return -x * x / 2 - math.log(2 * math.pi) / 2


@replaces(_genpareto, "_logsf")
def _genpareto_logsf(_: Any, x: Any, c: Any) -> Any:
    return np.where(x == np.inf, -np.inf, -log1p_over(c, x))


@replaces(_genpareto, "_logpdf")
def _genpareto_logpdf(distribution: Any, x: Any, c: Any) -> Any:
    is_end_of_uniform = (c == -1) & (x == 1)
    return np.where(is_end_of_uniform, 0, (c + 1) * _genpareto_logsf(distribution, x, c))


@replaces(_genextreme, "_logcdf")
def _genextreme_logcdf(_: Any, x: Any, c: Any) -> Any:
    return -np.exp(log1p_over(c, -x))


@replaces(_genextreme, "_logpdf")
def _genextreme_logpdf(_: Any, x: Any, c: Any) -> Any:
    exponent = log1p_over(c, -x)
    at_end = np.where((c == 1) & (x == 1), x - 1, -np.inf)
    return np.where((c * x == 1) | np.isinf(x), at_end, (1 - c) * exponent - np.exp(exponent))


@replaces(_genextreme, "_ppf")
def _genextreme_ppf(_: Any, q: Any, c: Any) -> Any:
    return -expm1_over(c, np.log(-np.log(q)))


@replaces(_genextreme, "_isf")
def _genextreme_isf(_: Any, q: Any, c: Any) -> Any:
    return -expm1_over(c, np.log(-np.log1p(-q)))


@replaces(type(scipy.stats.t), "_logpdf")
def _student_logpdf(_: Any, x: Any, df: Any) -> Any:
    """Student's log density, whose constant SciPy would compute once for each x."""
    constant = np.log(sp.poch(df / 2, 0.5) / np.sqrt(math.pi * df))
    finite = constant - (df + 1) / 2 * np.log1p(x * x / df)
    return np.where(df == np.inf, _normal_logpdf(x), finite)


def _skewing(x: Any, a: Any) -> Any:
    """`a * x`. At an infinite x the density is 0 whatever this is, but 0 * inf would be NaN."""
    return np.where(np.isinf(x), 0, a * x)


@replaces(_skewnorm, "_logpdf")
def _skewnorm_logpdf(_: Any, x: Any, a: Any) -> Any:
    return math.log(2) + _normal_logpdf(x) + sp.log_ndtr(_skewing(x, a))


@replaces(_skewnorm, "_pdf")
def _skewnorm_pdf(_: Any, x: Any, a: Any) -> Any:
    return 2 * np.exp(_normal_logpdf(x)) * sp.ndtr(_skewing(x, a))


def _log_normal_mass(a: Any, b: Any) -> Any:
    """The log of the normal mass between a and b, taken in the left half for accuracy."""
    a, b = fixed_if_infinite(a), fixed_if_infinite(b)
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    to_high = sp.log_ndtr(high)
    return to_high + np.log(-np.expm1(sp.log_ndtr(low) - to_high))


def _log_share(part: Any, rest: Any) -> Any:
    """`log(part / (part + rest))`, from their logarithms."""
    return sp.log_expit(part - rest)


@replaces(_truncnorm, "_logpdf")
def _truncnorm_logpdf(_: Any, x: Any, a: Any, b: Any) -> Any:
    return _normal_logpdf(x) - _log_normal_mass(a, b)


@replaces(_truncnorm, "_logcdf")
def _truncnorm_logcdf(_: Any, x: Any, a: Any, b: Any) -> Any:
    return _log_share(_log_normal_mass(a, x), _log_normal_mass(x, b))


@replaces(_truncnorm, "_logsf")
def _truncnorm_logsf(_: Any, x: Any, a: Any, b: Any) -> Any:
    return _log_share(_log_normal_mass(x, b), _log_normal_mass(a, x))


@replaces(_vonmises, "_logpdf")
def _vonmises_logpdf(_: Any, x: Any, kappa: Any) -> Any:
    """The von Mises log density, without the kink that `i0e` has at kappa = 0."""
    scaled_i0 = np.where(kappa == 0, sp.i0(kappa) * np.exp(-kappa), sp.i0e(kappa))
    return kappa * sp.cosm1(x) - np.log(2 * math.pi * scaled_i0)


@replaces(_vonmises, "_pdf")
def _vonmises_pdf(distribution: Any, x: Any, kappa: Any) -> Any:
    return np.exp(_vonmises_logpdf(distribution, x, kappa))


def _is_rising(x: Any, c: Any) -> Any:
    return (x < c) | (c == 1)


@replaces(_triang, "_pdf")
def _triang_pdf(_: Any, x: Any, c: Any) -> Any:
    return np.where(_is_rising(x, c), 2 * x / c, 2 * (1 - x) / (1 - c))


@replaces(_triang, "_cdf")
def _triang_cdf(_: Any, x: Any, c: Any) -> Any:
    return np.where(_is_rising(x, c), x * x / c, (x * x - 2 * x + c) / (c - 1))


@replaces(type(scipy.stats.poisson), "_pmf")
def _poisson_pmf(_: Any, k: Any, mu: Any) -> Any:
    logarithm = sp.xlogy(k, np.where(mu == 0, 1, mu)) - sp.gammaln(k + 1) - mu
    return np.exp(logarithm) * power_at_zero(mu, k)


@replaces(_geom, "_sf")
def _geom_sf(distribution: Any, k: Any, p: Any) -> Any:
    usual = np.exp(evaluate(distribution, "_logsf", k, p))
    return np.where(p == 1, power_at_zero(1 - p, np.floor(k)), usual)


@replaces(_geom, "_cdf")
def _geom_cdf(_: Any, k: Any, p: Any) -> Any:
    k = np.floor(k)
    usual = -np.expm1(np.log1p(-p) * k)
    return np.where(p == 1, 1 - power_at_zero(1 - p, k), usual)


@replaces(_nbinom, "_logcdf")
def _nbinom_logcdf(distribution: Any, k: Any, n: Any, p: Any) -> Any:
    cdf, sf = (evaluate(distribution, tail, k, n, p) for tail in ("_cdf", "_sf"))
    return np.where(cdf > 0.5, np.log1p(-sf), np.log(cdf))
