"""`multivariate_normal.cdf` and `logcdf`. SciPy gives the values, and boxes.py the derivatives."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.refusals import LostGradientError
from ...._graph.sites import user_site
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.lookups import Lookup
from ...._program.barrier import barrier
from ...._tracer import operands
from ...._tracer.registry import callee
from ....linalg._triangle import as_read
from ...estimates import exempt_from_differences, with_derivatives_of
from .. import private
from ..arguments import arguments_of, real
from ..objects import field
from ..traces import run_lazily
from .boxes import probability

_OP = "multivariate_normal.cdf"
_NORMAL = scipy.stats.multivariate_normal
_UNFROZEN, _FROZEN = type(_NORMAL), type(_NORMAL())
_MOST_EXACT = 2  # dimensions; with more, SciPy's value is a random estimate
_SINGULAR = 1e-12  # the least eigenvalue of a correlation matrix
# Whether SciPy reads the upper triangle in two dimensions, as its releases with a formula for them
# do.
_READS_UPPER_IN_TWO = _NORMAL.cdf([0, 0], cov=[[1, 0], [0.5, 1]]) < 0.3


def _estimate(cdf: Callable[..., Any], options: dict[str, Any], *inputs: Array) -> Any:
    upper, lower, mean, cov = inputs
    return cdf(upper, mean, cov, allow_singular=True, lower_limit=lower, **options)


def _scipys_value(distribution: Any, options: dict[str, Any], inputs: list[Var]) -> Var:
    """SciPy's value of the distribution function, without derivatives. A random estimate advances
    its generator by an amount that depends on the values, so it runs at once and not in a plan."""
    shape = inputs[0].shape[:-1]
    is_random = inputs[0].shape[-1] > _MOST_EXACT
    if is_random:
        exempt_from_differences()
    if is_random and not isinstance(options.get("rng"), numbers.Integral):
        if not any(map(reads.is_traced, inputs)) or run_lazily():
            values = _estimate(distribution.cdf, options, *map(glue.value, inputs))
            return as_var(np.reshape(values, shape))
        distribution = _UNFROZEN()  # under vmap and in loops, each estimate has the same seed
        options = {**options, "rng": 0} if "rng" in options else options
    estimate = functools.partial(_estimate, distribution.cdf, options)
    find = Lookup(_OP, lambda *arrays: np.reshape(estimate(*arrays), shape))
    return find([x.detach() for x in inputs], shape, np.dtype(float))


def _is_singular(cov: Array) -> bool:
    deviations = np.sqrt(cov.diagonal())
    if not (deviations > 0).all():
        return True
    return bool(np.linalg.eigvalsh(cov / np.outer(deviations, deviations))[0] < _SINGULAR)


def _formula(upper: Any, lower: Any, mean: Any, cov: Any) -> Any:
    """The probability, with a change of sign for each lower limit that is above its upper one."""
    symmetric = as_read(_OP, cov, lower=not (len(cov) == 2 and _READS_UPPER_IN_TWO))
    is_swapped = upper < lower
    limits = [np.where(is_swapped, upper, lower), np.where(is_swapped, lower, upper)]
    signs = np.where(is_swapped, -1.0, 1.0).prod(-1)
    return signs * probability(np.stack(limits, -2) - mean, symmetric)


def _no_density(_: int) -> Exception:
    return LostGradientError(
        f"{_OP}: at {user_site()} the covariance is singular, so there is no density to give a "
        "derivative; drop the dependent variables, or add a multiple of the identity"
    )


def _cdf(
    distribution: Any, frozen: Any, x: Any, lower_limit: Any, options: dict[str, Any], is_log: bool
) -> Any:
    mean, cov, upper = (
        real(_OP, field(frozen, "mean")),
        real(_OP, field(frozen, "cov")),
        real(_OP, x),
    )
    if upper.ndim < 2:
        upper = upper.reshape((-1, 1) if len(mean) == 1 else (1, -1))
    lower = real(_OP, -np.inf if lower_limit is None else lower_limit)
    if upper.shape[-1] != len(mean):
        raise ValueError(
            f"{_OP}: x has shape {np.shape(x)}; give it a last axis of length {len(mean)}"
        )
    inputs: list[Any] = [*np.broadcast_arrays(upper, lower), mean, cov]
    value: Any = _scipys_value(distribution, options, inputs)
    if Lookup("is singular", _is_singular)([cov.detach()], (), np.dtype(bool)):
        (formula,) = barrier(_no_density, inputs, [value])
    else:
        formula = _formula(*inputs)
    if not is_log:
        return operands.as_result(with_derivatives_of(formula, value).squeeze())
    # Dividing by SciPy's value would bring its absolute error into the derivative of a small one.
    result = with_derivatives_of(np.log(abs(formula)), np.log(abs(value)))
    if lower_limit is not None and (value < 0).any():
        result = result + 1j * math.pi * (value < 0)
    return operands.as_result(result.squeeze())


def _replace(name: str) -> None:
    unfrozen, frozen, is_log = getattr(_UNFROZEN, name), getattr(_FROZEN, name), name == "logcdf"

    @instead_of(unfrozen)
    def call_unfrozen(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(unfrozen, (self, *args), kwargs)
        cov = given.pop("cov")
        matrix = field(cov, "covariance") if isinstance(cov, scipy.stats.Covariance) else cov
        if not operands.any_active([given, matrix]):
            return unfrozen(self, *args, **kwargs)
        # Freezing checks the parameters, and fills in their short forms.
        checked = callee(_FROZEN)(given.pop("mean"), cov, given.pop("allow_singular"))
        x, lower_limit = given.pop("x"), given.pop("lower_limit")
        return _cdf(given.pop("self"), checked, x, lower_limit, given, is_log)

    @instead_of(frozen)
    def call_frozen(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(frozen, (self, *args), kwargs)
        if not operands.any_active([given, field(self, "mean"), field(self, "cov")]):
            return frozen(self, *args, **kwargs)
        x, lower_limit = given.pop("x"), given.pop("lower_limit")
        del given["self"]
        given |= {option: getattr(self, option) for option in ("maxpts", "abseps", "releps")}
        return _cdf(private.require("_dist", self), self, x, lower_limit, given, is_log)


_replace("cdf")
_replace("logcdf")
