"""The parts of `multivariate_normal` and `dirichlet` for which SciPy's Python has no derivative."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.stats

from ...._graph.dispatch import instead_of, on_attribute
from ...._tracer import calls, errors, operands, registry
from .. import private
from ..special.pointwise import power_at_zero
from .standard import as_operand, evaluate, may_hold

# SciPy counts eigenvalues below this share of the largest as zero.
_NEGLIGIBLE = 1e6 * np.finfo(np.float64).eps
_DIRICHLET_PDF = type(scipy.stats.dirichlet).pdf


def _factorise(psd: Any, matrix: Any, **options: Any) -> None:
    """Whiten a covariance by Cholesky, which gives the same density. SciPy uses eigenvectors, which
    have no derivative where eigenvalues repeat, as those of the identity do."""
    if not operands.any_active([matrix]):
        psd.__init__(matrix, **options)
        return
    given = as_operand(matrix)
    triangle = given if options.get("lower", True) else given.T
    spectrum = np.linalg.eigvalsh(triangle.detach())
    threshold = _NEGLIGIBLE * abs(spectrum).max()
    is_definite = spectrum[0] > threshold
    if not errors.holds(is_definite):
        raise np.linalg.LinAlgError(
            "scipy.stats: a covariance that is being differentiated must be positive definite, "
            "also with allow_singular=True; add a multiple of the identity, or say .detach()"
        )
    symmetric = np.tril(triangle) + np.tril(triangle, -1).T
    factor = np.linalg.cholesky(np.where(is_definite, symmetric, np.eye(len(given))))
    log_determinant = np.where(is_definite, 2 * np.log(factor.diagonal()).sum(), np.nan)
    psd._M, psd._pinv = registry.callee(np.asarray)(matrix), None
    psd.rank, psd.V = len(given), np.zeros((len(given), 0))
    psd.U = operands.as_results(np.linalg.inv(factor).T)
    psd.log_pdet = operands.as_results(log_determinant)
    psd.eps = operands.as_results(1e3 * threshold)  # SciPy's tolerance for lying in the support


if (_psd := private.find("_PSD")) is not None:
    instead_of(_psd.__init__)(_factorise)
else:  # refuse the distributions that would whiten with eigenvectors
    for _name in ("matrix_normal", "multivariate_normal", "multivariate_t"):
        on_attribute(type(getattr(scipy.stats, _name)))(lambda *_: private.require("_PSD"))


@instead_of(_DIRICHLET_PDF)
def _dirichlet_pdf(distribution: Any, x: Any, alpha: Any) -> Any:
    """The Dirichlet density, with a slope where a share is 0 and SciPy takes `exp(-inf)`."""
    density = calls.call_library(_DIRICHLET_PDF, distribution, x, alpha)
    if not operands.any_active([x]):
        return density
    alpha = registry.callee(np.asarray)(alpha)
    check_input = registry.callee(private.require("_dirichlet_check_input"))
    x, alpha = as_operand(check_input(alpha, x)), as_operand(alpha)
    if not may_hold(x == 0):
        return density
    others = np.exp(evaluate(distribution, "_logpdf", np.where(x == 0, 1, x), alpha))
    return operands.as_results(np.squeeze(others * power_at_zero(x.T, alpha - 1).prod(-1)))
