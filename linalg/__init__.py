"""Differentiable linear algebra on stacks of matrices. Every decomposition is a `numpy_code` op."""

from .._ops.einsum import einsum
from . import _numpy_names  # noqa: F401  (enters np.linalg in the dispatch table)
from ._banded import cho_solve_banded, cholesky_banded, solve_banded, solveh_banded
from ._determinants import det, slogdet
from ._eigenpairs import eigh, eigvalsh
from ._hermitian_functions import funmh
from ._least_squares import lstsq, pinv
from ._logarithm import logm
from ._matrix_functions import expm, polar, sqrtm
from ._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from ._products import matrix_power, multi_dot, trace
from ._riccati import solve_continuous_are, solve_discrete_are
from ._solvers import (
    cho_solve,
    inv,
    lu_solve,
    solve,
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_sylvester,
    solve_triangular,
)
from ._spectral import eig, eigvals, svd, svdvals
from ._structured import block_diag, toeplitz
from ._triangular import cho_factor, cholesky, lu, lu_factor, qr

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cho_solve_banded",
    "cholesky",
    "cholesky_banded",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "einsum",
    "expm",
    "funmh",
    "inv",
    "logm",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_continuous_are",
    "solve_continuous_lyapunov",
    "solve_discrete_are",
    "solve_discrete_lyapunov",
    "solve_sylvester",
    "solve_triangular",
    "solveh_banded",
    "sqrtm",
    "svd",
    "svdvals",
    "toeplitz",
    "trace",
    "vector_norm",
]
