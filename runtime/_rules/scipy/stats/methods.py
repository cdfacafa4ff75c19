"""The public methods of univariate distributions.

SciPy picks out the valid elements, computes on those, and puts the results back. Here all elements
are computed and `where` chooses, so no size depends on a value and there is no branch to guard.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from scipy.stats import rv_continuous, rv_discrete

from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.var import Var
from ...._tracer import calls, operands, registry
from .. import private
from . import edges
from .numerical import discrete_quantile
from .standard import as_operand, evaluate

# The distributions whose formulas are known to accept values outside the support. Any other is
# followed through SciPy's own methods.
_CONTINUOUS = """
    beta betaprime burr burr12 cauchy chi chi2 expon exponnorm exponweib f fatiguelife fisk gamma
    genextreme genlogistic genpareto gompertz gumbel_l gumbel_r halfcauchy halflogistic halfnorm
    hypsecant invgamma invgauss invweibull johnsonsu laplace laplace_asymmetric levy logistic
    loglaplace lognorm loguniform lomax maxwell moyal nakagami norm pareto powerlaw rayleigh
    skewnorm t triang truncexpon truncnorm uniform vonmises wald weibull_max weibull_min
"""
_DISCRETE = "bernoulli betabinom binom dlaplace geom logser nbinom planck poisson zipf"
WITH_RULES = f"{_CONTINUOUS} {_DISCRETE}".split()
_KINDS = {type(getattr(scipy.stats, name)) for name in WITH_RULES}

_BELOW_AND_ABOVE_SUPPORT = {
    "pdf": (0.0, 0.0),
    "pmf": (0.0, 0.0),
    "logpdf": (-np.inf, -np.inf),
    "logpmf": (-np.inf, -np.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-np.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -np.inf),
}


def _select(condition: Any, chosen: Any, other: Any) -> Any:
    """`where`, which builds no op if the condition is a constant scalar that is true."""
    if not isinstance(condition, Var) and np.ndim(condition) == 0 and condition:
        return chosen
    return np.where(condition, chosen, other)


def _as_double(x: Any) -> Any:
    return x.astype(np.float64, copy=False)


def _outside(method: str, is_above: Any) -> Any:
    below, above = _BELOW_AND_ABOVE_SUPPORT[method]
    return below if below == above else np.where(is_above, above, below)


def _continuous(distribution: Any, method: str, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    offset = _as_double(x) - loc
    z = offset / scale
    inside = evaluate(distribution, f"_{method}", z, *shapes)
    if method in ("pdf", "logpdf"):
        inside = inside / scale if method == "pdf" else inside - np.log(scale)
        is_inside = evaluate(distribution, "_support_mask", z, *shapes)
        outside, _ = _BELOW_AND_ABOVE_SUPPORT[method]  # the same on both sides
    else:
        _, highest = evaluate(distribution, "_get_support", *shapes)
        is_inside = evaluate(distribution, "_open_support_mask", z, *shapes)
        outside = _outside(method, z >= highest)
    result = np.where(is_inside, inside, outside)
    if method == "pdf":
        result = edges.density_at_ends(distribution, result, z, offset, shapes, scale)
    elif method != "logpdf":
        result = edges.tail_at_ends(distribution, method, result, z, offset, shapes)
    return _select(z == z, result, distribution.badvalue)


def _discrete(distribution: Any, method: str, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    k = x - loc
    k = k.detach() if isinstance(k, Var) else k  # every method is a step function of k
    lowest, highest = evaluate(distribution, "_get_support", *shapes)
    if method in ("pmf", "logpmf"):
        is_inside = (k >= lowest) & (k <= highest) & (np.floor(k) == k)
    else:
        is_inside = (k >= lowest) & (k < highest) & np.isfinite(k)
    # A sum of masses up to a value beyond the support could be long.
    inside = evaluate(distribution, f"_{method}", np.where(is_inside, k, 1), *shapes)
    if not method.startswith("log"):  # clipped as SciPy does, but for rounding alone
        inside = as_var(inside)
        inside = inside + (np.clip(inside, 0, 1) - inside).detach()
    result = np.where(is_inside, inside, _outside(method, k >= highest))
    return _select(k == k, result, distribution.badvalue)


def _quantile(distribution: Any, method: str, q: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    q = _as_double(q)
    if isinstance(distribution, rv_discrete):
        return discrete_quantile(distribution, method, q, *shapes) + loc
    ends = evaluate(distribution, "_get_support", *shapes)
    at_zero, at_one = ends if method == "ppf" else ends[::-1]
    is_inside = (q > 0) & (q < 1)
    inside = evaluate(distribution, f"_{method}", np.where(is_inside, q, 0.5), *shapes)
    outside = np.where(q == 0, at_zero, np.where(q == 1, at_one, distribution.badvalue))
    result = np.where(is_inside, inside, outside)
    return edges.quantile_at_ends(distribution, method, result, q, shapes) * scale + loc


def _replace(base: Any, method: str, compute: Callable[..., Any]) -> None:
    original = getattr(base, method)

    @instead_of(original)
    def call(distribution: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = args and type(distribution) in _KINDS
        if not (is_ours and operands.any_active(operands.all_of(args, kwargs))):
            return calls.call_library(original, distribution, *args, **kwargs)
        given, loc, scale = private.require("_parse_args", distribution)(*args[1:], **kwargs)
        x, loc, scale, *shapes = map(as_operand, (args[0], loc, scale, *given))
        with np.errstate(all="ignore"):
            result = compute(distribution, method, x, shapes, loc, scale)
            is_valid = np.logical_and(evaluate(distribution, "_argcheck", *shapes), scale > 0)
        return operands.as_results(_select(is_valid, result, distribution.badvalue))


for _method in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
    _replace(rv_continuous, _method, _continuous)
    _replace(rv_discrete, _method.replace("pdf", "pmf"), _discrete)
for _method in ("ppf", "isf"):
    _replace(rv_continuous, _method, _quantile)
    _replace(rv_discrete, _method, _quantile)


@instead_of(rv_continuous.freeze)
def _freeze(distribution: Any, *args: Any, **kwargs: Any) -> Any:
    """Freeze a distribution without following SciPy, which slowly builds a whole new one."""
    if type(distribution) not in _KINDS or not operands.any_active(operands.all_of(args, kwargs)):
        return calls.call_library(rv_continuous.freeze, distribution, *args, **kwargs)
    frozen = distribution.freeze(*[1.0] * len(args), **dict.fromkeys(kwargs, 1.0))
    frozen.args, frozen.kwds = args, kwargs
    shapes, _, _ = private.require("_parse_args", distribution)(*args, **kwargs)
    frozen.a, frozen.b = registry.callee(private.require("_get_support", distribution))(*shapes)
    return frozen
