"""`np.linalg.*` on Vars: the same ops, with NumPy's defaults and shapes where Jittor's differ."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.dispatch import implements
from .._core.var import Var
from ._determinants import numpy_det, numpy_slogdet
from ._least_squares import lstsq, pinv
from ._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from ._products import matrix_power, multi_dot, trace
from ._solvers import inv, solve_general
from ._spectral import eig, eigh, eigvals, eigvalsh, svd, svdvals
from ._triangular import cholesky, qr

for _function in (
    *(cholesky, cond, eig, eigh, eigvals, eigvalsh, inv, lstsq, matrix_norm, matrix_power),
    *(matrix_rank, multi_dot, norm, pinv, qr, svdvals, trace, vector_norm),
):
    implements(getattr(np.linalg, _function.__name__))(_function)
implements(np.linalg.det)(numpy_det)
implements(np.linalg.slogdet)(numpy_slogdet)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Var:
    return solve_general(a, b, np.ndim(b) == 1)


@implements(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    return svd(a, full_matrices and compute_uv, compute_uv, hermitian)
