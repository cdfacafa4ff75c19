"""The densities of `wishart` and `invwishart`, for all matrices at once where SciPy has a loop."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.stats

from ...._graph.var import Var
from ...._tracer.errors import raise_now
from ....linalg._triangle import as_read
from ..special.derived import sp
from .standard import replaces


def _factors(x: Any) -> tuple[Any, Any]:
    """The Cholesky factors of matrices that are stacked along the last axis, and the logarithms of
    the matrices' determinants."""
    matrices: Any = as_read("wishart", np.moveaxis(x, -1, 0))
    factors: Any = np.linalg.cholesky(matrices)
    raise_now(factors)
    return factors, 2 * np.log(factors.diagonal(0, 1, 2)).sum(1)


def _log_normaliser(df: Var, dim: int) -> Any:
    """The part that the two densities share: the multivariate gamma function, and a power of 2."""
    gammas = sp.gammaln((df - np.arange(dim)) / 2).sum() + dim * (dim - 1) / 4 * math.log(math.pi)
    return gammas + df * (dim / 2 * math.log(2))


@replaces(type(scipy.stats.wishart), "_logpdf", is_optional=True)
def _wishart(_: Any, x: Var, __: Var, df: Var, scale: Var, log_det_scale: Var, factor: Any) -> Any:
    dim, whitening = len(x), np.linalg.inv(factor)
    traces = (whitening.T @ whitening).ravel() @ x.reshape(dim * dim, x.shape[-1])
    powers = (df - dim - 1) * _factors(x)[1] - df * log_det_scale
    return (powers - traces) / 2 - _log_normaliser(df, dim)


@replaces(type(scipy.stats.invwishart), "_logpdf", is_optional=True)
def _invwishart(_: Any, x: Var, __: Var, df: Var, log_det_scale: Var, factor: Any) -> Any:
    dim = len(x)
    if dim == 1:  # SciPy gives NaN for a negative x here, and does not raise
        log_det_x, traces = np.log(x[0, 0]), factor[0, 0] ** 2 / x[0, 0]
    else:
        factors, log_det_x = _factors(x)
        traces = np.square(np.linalg.solve(factors, factor)).sum((1, 2))
    powers = df * log_det_scale - (df + dim + 1) * log_det_x
    return (powers - traces) / 2 - _log_normaliser(df, dim)
