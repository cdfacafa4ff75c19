"""`gaussian_kde`. SciPy's own Python finds the bandwidth; these rules sum the kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.stats import gaussian_kde

from ...._graph.dispatch import instead_of
from ...._graph.var import Var
from ...._ops.shapes import atleast_2d
from ...._tracer import operands
from ...._tracer.operands import as_result
from ..arguments import real
from ..blocks import by_blocks, squared_distances
from ..objects import field, method_rule
from ..special.derived import sp

_OP = "gaussian_kde"
_FIELDS = ("dataset", "weights", "covariance")
_LARGEST_EXPONENT = 700.0  # its exponential is still finite


def _kernel_sums(kde: Any, points: Var, factor: Any, is_log: bool) -> Any:
    """The mixture's density, or its logarithm, at the columns of `points`. `factor` is the lower
    Cholesky factor of each kernel's covariance."""
    dataset, weights = real(_OP, field(kde, "dataset")), real(_OP, field(kde, "weights"))
    centre = dataset.mean(1, keepdims=True).detach()  # a far origin would cost digits
    whitening = np.linalg.inv(factor) * math.sqrt(0.5)
    samples, queries = ((whitening @ (x - centre)).T for x in (dataset, points))
    log_volume = np.log(factor.diagonal()).sum() + len(factor) / 2 * math.log(2 * math.pi)

    def sums(block: Var) -> Any:
        return np.exp(-squared_distances(block, samples)) @ weights

    def log_sums(block: Var) -> Any:
        # The weights stay outside the logarithm, so that one of 0 has its gradient. Only such a
        # sample can be nearer than `nearest`.
        squares = squared_distances(block, samples)
        nearest = np.where(weights > 0, squares, np.inf).min(1).detach()
        nearest = np.where(np.isfinite(nearest), nearest, 0)
        exponents = np.minimum(nearest[:, None] - squares, _LARGEST_EXPONENT)
        return np.log(np.exp(exponents) @ weights) - nearest

    if is_log:
        return by_blocks(log_sums, dataset.size, queries) - log_volume
    return by_blocks(sums, dataset.size, queries) * np.exp(-log_volume)


def _at_points(kde: Any, given: Any, is_log: bool) -> Any:
    points: Any = atleast_2d(real(_OP, given))
    if points.shape == (1, kde.d):
        points = points.T
    if points.ndim != 2 or len(points) != kde.d:
        raise ValueError(
            f"{_OP}: the points have shape {points.shape}, but the dataset has dimension {kde.d}; "
            "give a column for each point"
        )
    return as_result(_kernel_sums(kde, points, real(_OP, field(kde, "cho_cov")), is_log))


@method_rule(gaussian_kde, "evaluate", *_FIELDS, "cho_cov")  # which is `__call__` too
def _evaluate(self: Any, points: Any) -> Any:
    return _at_points(self, points, is_log=False)


@method_rule(gaussian_kde, "logpdf", *_FIELDS, "cho_cov")
def _logpdf(self: Any, x: Any) -> Any:
    return _at_points(self, x, is_log=True)


@method_rule(gaussian_kde, "integrate_box_1d", *_FIELDS)
def _integrate_box_1d(self: Any, low: Any, high: Any) -> Any:
    """The rule for `integrate_box_1d`, whose own Python divides an infinite limit by the bandwidth,
    which makes a tangent NaN."""
    if self.d != 1:
        return gaussian_kde.integrate_box_1d(self, 0, 0)  # for SciPy's error
    samples, weights, variance = (real(_OP, field(self, name)).ravel() for name in _FIELDS)

    def below(limit: Any) -> Any:
        standard = (np.where(np.isinf(limit), 0, limit) - samples) / np.sqrt(variance)
        return np.where(np.isinf(limit), limit > 0, sp.ndtr(standard))

    return as_result((below(real(_OP, high).ravel()) - below(real(_OP, low).ravel())) @ weights)


@instead_of(gaussian_kde.integrate_kde)
def _integrate_kde(self: Any, other: Any) -> Any:
    """The rule for `integrate_kde`, whose own loop would have a gradient keep an array per
    sample."""
    is_active = operands.any_active([field(kde, name) for kde in (self, other) for name in _FIELDS])
    if not is_active or other.d != self.d:
        return gaussian_kde.integrate_kde(self, other)
    covariance: Any = sum(real(_OP, field(kde, "covariance")) for kde in (self, other))
    points, weights = real(_OP, field(other, "dataset")), real(_OP, field(other, "weights"))
    return as_result(
        _kernel_sums(self, points, np.linalg.cholesky(covariance), is_log=False) @ weights
    )
