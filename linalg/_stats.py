"""Distributions that are made of linear algebra. This module is `hatchgrad.stats`."""

from __future__ import annotations

import math

import numpy as np

from .._graph.convert import as_var, is_number
from .._graph.var import Var, VarLike
from ._op import diagonal, floating, square_matrices
from ._solvers import solve_triangular
from ._triangular import cholesky

__all__ = ["multivariate_normal"]


class _MultivariateNormal:
    """The normal distribution of vectors along the last axis. `x`, `mean` and `cov` broadcast."""

    @staticmethod
    def logpdf(x: VarLike, mean: VarLike | None = None, cov: VarLike = 1) -> Var:
        """The log of the density. `cov` is read from its lower triangle, as by `cholesky`;
        a vector or a number stands for a diagonal matrix."""
        op = "multivariate_normal"
        points = as_var(x, op)
        # Parameters that are Python numbers must not widen the points' dtype.
        dtype_of_numbers = np.result_type(points.dtype, 1.0)
        others = (
            as_var(p, op, dtype_of_numbers if is_number(p) else None)
            for p in (0 if mean is None else mean, cov)
        )
        points, mean, cov = floating(op, points, *others)
        if points.dtype.kind == "c":
            raise TypeError(f"{op}: the input is complex; stack its real and imaginary parts")
        size = next((p._dims[-1] for p in (cov, mean) if p.ndim), 1)
        if not points.ndim or (size == 1 and points._dims[-1] != 1):
            points = points[..., None]
        if points._dims[-1] != size or mean._dims[-1:] not in ((), (size,)):
            raise ValueError(
                f"{op}: shapes {points.shape}, {mean.shape} and {cov.shape} do not fit; x, mean "
                "and cov must have the same last size"
            )
        factor = cholesky(
            square_matrices(op, cov * np.eye(size, dtype=cov.dtype) if cov.ndim < 2 else cov)
        )
        whitened = solve_triangular(factor, (points - mean)[..., None], lower=True)
        log_scale: Var = diagonal(factor).log().sum(-1) + size / 2 * math.log(2 * math.pi)
        return -0.5 * (whitened**2).sum((-2, -1)) - log_scale

    def pdf(self, x: VarLike, mean: VarLike | None = None, cov: VarLike = 1) -> Var:
        """The density."""
        return self.logpdf(x, mean, cov).exp()

    def __reduce__(self) -> str:
        return "multivariate_normal"


multivariate_normal = _MultivariateNormal()
# Pickles name the distribution and `logpdf` by their public paths.
multivariate_normal.__module__ = multivariate_normal.logpdf.__module__ = "hatchgrad.stats"
multivariate_normal.logpdf.__qualname__ = "multivariate_normal.logpdf"
