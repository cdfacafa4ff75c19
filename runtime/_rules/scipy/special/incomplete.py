"""The incomplete gamma and beta functions, the distributions made of them, and their inverses.

Names with an underscore are the ufuncs from Boost that `scipy.stats` calls.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._ops.special import Formula, define
from .derived import inverse_of, like, sp
from .pointwise import fixed_if_infinite
from .shape_derivatives import BETA, GAMMA, by_shapes

define("gammainc", "a x", a=lambda a, x: by_shapes(GAMMA, (0,), a, x), x=GAMMA.density)
define(
    "gammaincc",
    "a x",
    a=lambda a, x: -by_shapes(GAMMA, (0,), a, x),
    x=lambda a, x: -GAMMA.density(a, x),
)
define(
    "betainc",
    "a b x",
    a=lambda a, b, x: by_shapes(BETA, (0,), a, b, x),
    b=lambda a, b, x: by_shapes(BETA, (1,), a, b, x),
    x=BETA.density,
)
define("betaincc", "a b x", **like(lambda a, b, x: -sp.betainc(a, b, x)))
define("gammaincinv", "a p", **inverse_of(lambda a, out: sp.gammainc(a, out)))
define("gammainccinv", "a p", **inverse_of(lambda a, out: sp.gammaincc(a, out)))
define("betaincinv", "a b p", **inverse_of(lambda a, b, out: sp.betainc(a, b, out)))
define("betainccinv", "a b p", **inverse_of(lambda a, b, out: -sp.betainc(a, b, out)))

define("chdtr", "v x", **like(lambda v, x: sp.gammainc(v / 2, x / 2)))
define("chdtrc", "v x", **like(lambda v, x: sp.gammaincc(v / 2, x / 2)))
define("chdtri", "v p", **inverse_of(lambda v, out: sp.gammaincc(v / 2, out / 2)))
define("gdtr", "a b x", **like(lambda a, b, x: sp.gammainc(b, a * x)))
define("gdtrc", "a b x", **like(lambda a, b, x: sp.gammaincc(b, a * x)))
define("pdtr", "k m", m=lambda k, m: -GAMMA.density(np.floor(k) + 1, m))
define("pdtrc", "k m", m=lambda k, m: GAMMA.density(np.floor(k) + 1, m))


def _beta_of_odds(a: Any, b: Any, odds: Any) -> Any:
    """`betainc` at `odds / (1 + odds)` but for a constant, without rounding that to 1."""
    is_low, odds = odds < 1, fixed_if_infinite(odds)
    x = np.where(is_low, odds, 1) / (1 + odds)
    tail = sp.betainc(np.where(is_low, a, b), np.where(is_low, b, a), x)
    return np.where(is_low, tail, -tail)


def _fisher(dfn: Any, dfd: Any, x: Any) -> Any:
    return _beta_of_odds(dfn / 2, dfd / 2, dfn * x / dfd)


def _student_density(df: Any, t: Any) -> Any:
    finite = np.exp(-sp.betaln(df / 2, 0.5) - (df + 1) / 2 * np.log1p(t * t / df)) / np.sqrt(df)
    return np.where(df == np.inf, np.exp(-t * t / 2) / math.sqrt(2 * math.pi), finite)


def _student(df: Any, t: Any) -> Any:
    """Student's distribution function, up to a constant, with its mixed derivative at t = 0."""
    usual = np.sign(t) / 2 * _beta_of_odds(0.5, df / 2, t * t / df)
    return np.where(t == 0, t * _student_density(df, t), usual)


define("fdtr", "dfn dfd x", **like(_fisher))
define("fdtrc", "dfn dfd x", **like(lambda dfn, dfd, x: -_fisher(dfn, dfd, x)))
define("fdtri", "dfn dfd p", **inverse_of(lambda dfn, dfd, out: _fisher(dfn, dfd, out)))
define("stdtr", "df t", **like(_student, t=_student_density))
define("stdtrit", "df p", **inverse_of(lambda df, out: sp.stdtr(df, out)))

define("_beta_pdf", "x a b", **like(BETA.density))
define("_beta_cdf", "x a b", **like(lambda x, a, b: sp.betainc(a, b, x)))
define("_beta_sf", "x a b", **like(lambda x, a, b: -sp.betainc(a, b, x)))
define("_beta_ppf", "p a b", **inverse_of(lambda a, b, out: sp.betainc(a, b, out)))
define("_beta_isf", "p a b", **inverse_of(lambda a, b, out: -sp.betainc(a, b, out)))


def _binomial_slope(f: Formula, k: Any, n: Any, p: Any) -> Any:
    """The slope of a binomial mass by p, as a difference of masses, which holds at 0 and 1 too."""

    def with_one_trial_less(k: Any) -> Any:
        return np.where((k >= 0) & (k < n), f(k, n - 1, p), 0)

    return n * (with_one_trial_less(k - 1) - with_one_trial_less(k))


def _binomial_sf_slope(k: Any, n: Any, p: Any) -> Any:
    return np.where(k < n, BETA.density(k + 1, n - k, p), 0)


def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    return np.exp(n * np.log(p) - sp.betaln(n, k + 1)) / (n + k) * (1 - p) ** k


define("_binom_pmf _binom_pdf", "k n p", p=_binomial_slope)
define("_binom_cdf", "k n p", p=lambda k, n, p: -_binomial_sf_slope(k, n, p))
define("_binom_sf", "k n p", p=_binomial_sf_slope)
define("_nbinom_pmf _nbinom_pdf", "k n p", **like(_negative_binomial))
define("_nbinom_cdf", "k n p", **like(lambda k, n, p: sp.betainc(n, k + 1, p)))
define("_nbinom_sf", "k n p", **like(lambda k, n, p: -sp.betainc(n, k + 1, p)))


def _noncentral_density(x: Any, df: Any, nc: Any) -> Any:
    """The noncentral chi-squared density: one form cannot overflow, the other holds at nc = 0."""
    is_large = nc * x > 1
    bessel = sp.ive(df / 2 - 1, np.sqrt(nc * x))
    large = np.exp((df / 4 - 0.5) * np.log(x / nc) - (np.sqrt(x) - np.sqrt(nc)) ** 2 / 2) * bessel
    series = sp.hyp0f1(df / 2, np.where(is_large, 0, nc * x / 4))
    return np.where(is_large, large, GAMMA.density(df / 2, x / 2) * np.exp(-nc / 2) * series) / 2


define(
    "chndtr _ncx2_cdf",
    "x df nc",
    x=_noncentral_density,
    nc=lambda x, df, nc: -_noncentral_density(x, df + 2, nc),
)
define(
    "_ncx2_sf",
    "x df nc",
    x=lambda x, df, nc: -_noncentral_density(x, df, nc),
    nc=lambda x, df, nc: _noncentral_density(x, df + 2, nc),
)
define(
    "_ncx2_pdf",
    "x df nc",
    x=lambda f, x, df, nc, out: ((df - 2 - x) * out + nc * f(x, df + 2, nc)) / (2 * x),
    nc=lambda f, x, df, nc, out: (f(x, df + 2, nc) - out) / 2,
)
