"""`np.linalg.*` on Vars: the same ops, with NumPy's defaults and shapes where Jittor's differ.

NumPy factorises single-precision matrices in double precision and rounds the results. So do the
functions here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph import tree
from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.spec import real_dtype
from .._graph.var import Var, VarLike
from .._ops.elementwise import where
from .._ops.indexing import take_along_axis
from ._determinants import numpy_det, numpy_slogdet
from ._least_squares import default_cutoff, lstsq, pinv
from ._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from ._op import adjoint, floating, in_double, is_single
from ._products import matrix_power, multi_dot, trace
from ._small import with_lapacks_signs
from ._solvers import inv, solve_general
from ._spectral import (
    EighResult,
    SVDResult,
    eig,
    eigh_any_phase,
    eigh_with_phases,
    eigvals,
    svd_any_phase,
    svd_with_phases,
)
from ._triangle import as_hermitian
from ._triangular import cholesky_factor, qr


def _through_double(function: Callable[..., Any], name: str, n_arrays: int = 1) -> Any:
    """`function` with its leading arrays widened, and its results rounded back."""

    @functools.wraps(function)
    def widened(*args: Any, **kwargs: Any) -> Any:
        arrays, options = floating(name, *args[:n_arrays]), args[n_arrays:]
        dtype = arrays[0].dtype
        if not is_single(dtype):
            return function(*arrays, *options, **kwargs)
        narrower = {"f": real_dtype(dtype), "c": dtype}
        results = function(*(x.astype(in_double(dtype)) for x in arrays), *options, **kwargs)
        return tree.map_leaves(
            lambda y: as_var(y, name, narrower.get(y.dtype.kind, y.dtype)), results
        )

    return widened


for _function in (eig, eigvals, matrix_norm, multi_dot, norm, trace, vector_norm):
    implements(getattr(np.linalg, _function.__name__))(_function)

_inv = implements(np.linalg.inv)(_through_double(inv, "inv"))
_pinv_in_double = _through_double(pinv, "pinv")
_rank_in_double = _through_double(matrix_rank, "matrix_rank")
implements(np.linalg.cond)(_through_double(cond, "cond"))
implements(np.linalg.det)(_through_double(numpy_det, "det"))
implements(np.linalg.lstsq)(_through_double(lstsq, "lstsq", 2))
implements(np.linalg.qr)(_through_double(qr, "qr"))
implements(np.linalg.slogdet)(_through_double(numpy_slogdet, "slogdet"))
implements(np.linalg.solve)(
    _through_double(lambda a, b: solve_general(a, b, b.ndim == 1), "solve", 2)
)


@implements(np.linalg.matrix_power)
def _matrix_power(a: VarLike, n: int) -> Var:
    is_negative = isinstance(n, (int, np.integer)) and n < 0
    return matrix_power(_inv(a), -n) if is_negative else matrix_power(a, n)


@implements(np.linalg.pinv)
def _pinv(a: VarLike, rcond: VarLike | None = None, hermitian: bool = False, **options: Any) -> Any:
    (a,) = floating("pinv", a)
    if a.ndim > 1 and options.get("rtol", 0) is None:
        options["rtol"] = default_cutoff(a)
    return _pinv_in_double(as_hermitian("pinv", a) if hermitian else a, rcond, **options)


@implements(np.linalg.matrix_rank)
def _matrix_rank(
    A: VarLike, tol: VarLike | None = None, hermitian: bool = False, *, rtol: VarLike | None = None
) -> Any:
    (a,) = floating("matrix_rank", A)
    if a.ndim > 1 and tol is None and rtol is None:
        rtol = default_cutoff(a)
    return _rank_in_double(a, tol, hermitian, rtol=rtol)


# The rules of the functions below judge ties or symmetry by the input's precision, so their ops
# widen the input themselves.


@implements(np.linalg.cholesky)
def _cholesky(a: VarLike, *, upper: bool = False) -> Var:
    return cholesky_factor(a, upper, widen=True)


@implements(np.linalg.eigh)
def _eigh(a: VarLike, UPLO: str = "L") -> EighResult:
    with with_lapacks_signs():
        return eigh_with_phases(a, UPLO, widen=True)


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: VarLike, UPLO: str = "L") -> Var:
    return eigh_any_phase("eigvalsh", a, UPLO, widen=True, any_signs=True)[0]


def _hermitian_svd(a: VarLike) -> SVDResult:
    """The svd of a Hermitian matrix from `eigh`, as NumPy computes it, and so with its signs."""
    values, vectors = _eigh(a)
    order = as_var(np.argsort(abs(values)))[..., ::-1]
    values = take_along_axis(values, order, -1)
    u = take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(where(values[..., None, :] < 0, -u, u)))


@implements(np.linalg.svd)
def _svd(
    a: VarLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Var:
    if not compute_uv:
        return svd_with_phases(a, False, False, hermitian, widen=True)
    if hermitian:
        return _hermitian_svd(a)
    with with_lapacks_signs():
        return svd_with_phases(a, full_matrices, True, False, widen=True)


@implements(np.linalg.svdvals)
def _svdvals(a: VarLike) -> Var:
    return svd_any_phase("svdvals", a, widen=True, any_signs=True)[1]
