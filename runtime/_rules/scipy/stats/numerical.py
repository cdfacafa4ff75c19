"""Methods whose values SciPy finds by iterating, integrating or summing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from scipy.stats import rv_continuous, rv_discrete

from ...._graph import reads
from ...._graph.var import Var
from ..special.derived import sp
from ..special.pointwise import Pointwise, fixed_if_infinite, slope
from .standard import evaluate, replaces


def _by_scipy(distribution: Any, method: str, partial: Callable[..., Any]) -> Pointwise:
    """An op that calls a public method, which checks its arguments and so takes any values."""
    return Pointwise(f"scipy.stats {method}", getattr(distribution, method), partial)


def discrete_quantile(distribution: Any, method: str, *operands: Any) -> Any:
    """`ppf` or `isf` of a discrete distribution, which is a step function of all its operands."""
    return _by_scipy(distribution, method, lambda *_: 0.0)(*operands)


def _implicit_quantile(method: str, distribution: Any, *operands: Var) -> Any:
    """`ppf` or `isf`, differentiated implicitly through `cdf(x) = q` or `sf(x) = q`."""
    if type(distribution).__module__.partition(".")[0] != "scipy":
        return NotImplemented  # the user's own may hold values that are being differentiated
    sign = 1 if method == "ppf" else -1

    def partial(index: int, q: Any, *shapes_and_out: Any) -> Any:
        *shapes, x = shapes_and_out
        density = evaluate(distribution, "_pdf", x, *shapes)
        if index == 0:
            return sign / density
        of_cdf, of_sf = (
            slope(functools.partial(evaluate, distribution, tail), [x, *shapes], index)
            for tail in ("_cdf", "_sf")
        )
        is_in_lower_tail = sign * (q - 0.5) < 0
        return np.where(is_in_lower_tail, -of_cdf, of_sf) / density

    return _by_scipy(distribution, method, partial)(*map(fixed_if_infinite, operands))


# The quantiles of these distributions call compiled code, or correct its results one by one.
_WITHOUT_PLAIN_QUANTILES = ("betaprime", "invgauss", "skewnorm", "truncnorm")
_KINDS = [type(getattr(scipy.stats, name)) for name in _WITHOUT_PLAIN_QUANTILES]
for _kind in (rv_continuous, *_KINDS):
    replaces(_kind, "_ppf", is_optional=True)(functools.partial(_implicit_quantile, "ppf"))
for _kind in _KINDS:
    replaces(_kind, "_isf", is_optional=True)(functools.partial(_implicit_quantile, "isf"))


@replaces(type(scipy.stats.cauchy), "_ppf")
def _cauchy_ppf(distribution: Any, q: Any) -> Any:
    """Cauchy's quantile. `q` is measured from the nearest of 0, 1/2 and 1, which loses no
    digits."""
    is_central = abs(q - 0.5) < 0.25
    tangent = np.tan(math.pi * (q - np.where(is_central, 0.5, q > 0.5)))
    return np.where(is_central, tangent, -1 / np.where(is_central, 1, tangent))


@replaces(type(scipy.stats.cauchy), "_isf")
def _cauchy_isf(distribution: Any, q: Any) -> Any:
    return 0 - _cauchy_ppf(distribution, q)


_SUMMED = {type(scipy.stats.betabinom), type(scipy.stats.logser), type(scipy.stats.zipf)}


@replaces(rv_discrete, "_cdf", is_optional=True)
def _sum_of_masses(distribution: Any, k: Any, *shapes: Any) -> Any:
    if type(distribution) not in _SUMMED:
        return NotImplemented
    largest = int(reads.peek(np.max(k).astype(int))) if k.size else 1
    counts = np.arange(distribution.a, largest + 1)
    masses = evaluate(distribution, "_pmf", counts, *(shape[..., None] for shape in shapes))
    sums = np.cumsum(masses, -1).reshape(-1)
    row_starts = np.arange(0, sums.size, len(counts)).reshape(masses.shape[:-1])
    return sums[row_starts + (k - distribution.a).astype(int)]


def _cdf_with_one_shape(by_shape: Callable[..., Any], distribution: Any, *operands: Any) -> Any:
    """SciPy's `cdf`, whose derivative by its shape is `by_shape(distribution, x, shape)`."""

    def partial(index: int, x: Any, s: Any, out: Any) -> Any:
        return by_shape(distribution, x, s) if index else evaluate(distribution, "_pdf", x, s)

    return _by_scipy(distribution, "cdf", partial)(*operands)


def _skewnorm_cdf_by_a(distribution: Any, x: Any, a: Any) -> Any:
    return -np.exp(-x * x * (1 + a * a) / 2) / (math.pi * (1 + a * a))


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
_WIDEST_DROP = 46  # of the log density, beyond which nothing is left to integrate


def _vonmises_cdf_by_kappa(distribution: Any, x: Any, kappa: Any) -> Any:
    """The integral of the density's derivative, from x outwards. It is odd and periodic."""
    x = x - 2 * math.pi * np.round(x / (2 * math.pi))
    side, x, kappa = np.where(x < 0, -1, 1), x[..., None], kappa[..., None]
    start = x * side[..., None]
    end = np.arccos(np.maximum(np.cos(start) - _WIDEST_DROP / abs(kappa), -1)).detach()
    half = (end - start) / 2
    t = start + half * (_NODES + 1)
    by_kappa = evaluate(distribution, "_pdf", t, kappa) * (np.cos(t) - _mean_cosine(kappa))
    return -side * (half * _WEIGHTS * by_kappa).sum(-1)


def _mean_cosine(kappa: Any) -> Any:
    return np.where(kappa < 1, sp.i1(kappa) / sp.i0(kappa), sp.i1e(kappa) / sp.i0e(kappa))


for _name, _by_shape in (("skewnorm", _skewnorm_cdf_by_a), ("vonmises", _vonmises_cdf_by_kappa)):
    _kind = type(getattr(scipy.stats, _name))
    replaces(_kind, "_cdf")(functools.partial(_cdf_with_one_shape, _by_shape))
