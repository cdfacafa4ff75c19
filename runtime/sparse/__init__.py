"""Sparse matrices with a fixed pattern and differentiable entries, and their solvers.

The names and arguments are those of `scipy.sparse`, which is imported on first use.
"""

from .. import _pickling
from ._array import coo_array, csc_array, csr_array, diags_array
from ._logdet import logdet
from ._solvers import cg, splu, spsolve

__all__ = ["cg", "coo_array", "csc_array", "csr_array", "diags_array", "logdet", "splu", "spsolve"]
_pickling.publish(__name__)
