"""`scipy.linalg`: SciPy's arguments and conventions, on the ops of `hatchgrad.linalg`."""

from . import (  # noqa: F401
    blas_formulas,
    eigenproblems,
    factorisations,
    functions,
    lapack_formulas,
    special_matrices,
    systems,
)
