"""Cholesky, LU, QR and singular values, determinants and norms."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from .... import linalg
from ...._graph.sites import warn
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take_along_axis
from ...._tracer.errors import holds
from ....linalg._determinants import numpy_det
from ....linalg._lapack import members
from ....linalg._op import MatrixOp, diagonal, matrices
from ....linalg._spectral import svd_with_phases
from ....linalg._triangle import as_read
from .adapter import as_typed_by, at_least, require_choice, rule_for, unsupported

# Whether this release's `cho_factor` leaves the input in the other triangle, or zeros.
_KEEPS_OTHER_TRIANGLE = bool(scipy.linalg.cho_factor(np.eye(2) + 1)[0][1, 0])


@rule_for(scipy.linalg.cholesky, "a")
def _cholesky(a: Var, lower: bool = False) -> Var:
    return linalg.cholesky(as_read("cholesky", at_least(2, a), lower), upper=not lower)


@rule_for(scipy.linalg.cho_factor, "a")
def _cho_factor(a: Var, lower: bool = False) -> tuple[Var, Any]:
    factor = _cholesky(a, lower)
    if _KEEPS_OTHER_TRIANGLE:
        is_lower = np.tri(factor._dims[-1], dtype=bool)
        factor = where(is_lower if lower else is_lower.T, factor, a)
    return factor, np.full(a._dims[:-2], lower) if a.ndim > 2 else lower


rule_for(scipy.linalg.lu, "a")(linalg.lu)


@rule_for(scipy.linalg.lu_factor, "a")
def _lu_factor(a: Var) -> tuple[Var, Var]:
    packed, pivots = linalg.lu_factor(a)
    if not holds((diagonal(packed) != 0).all()):
        warn("lu_factor: a pivot is exactly zero. Singular matrix.", scipy.linalg.LinAlgWarning)
    return packed, pivots


def _fill_column_order(outputs: list[Array], a: Array) -> None:
    for matrix, order in members(a, outputs[0]):
        order[...] = scipy.linalg.qr(matrix, mode="r", pivoting=True, check_finite=False)[1]


_COLUMN_ORDER = MatrixOp("column_order", _fill_column_order)


@rule_for(scipy.linalg.qr, "a")
def _qr(a: Var, mode: str = "full", pivoting: bool = False) -> tuple[Var, ...]:
    if mode == "raw":
        raise unsupported("qr", "mode='raw'", "use 'economic'")
    require_choice("qr", "mode", mode, ("full", "qr", "r", "economic"))
    a, order = matrices("qr", a), []
    if pivoting:
        order = _COLUMN_ORDER([a], [(a._dims[-1:], np.dtype(np.int32))])
        a = take_along_axis(a, order[0][..., None, :], -1)
    if mode != "r":
        return (*linalg.qr(a, "reduced" if mode == "economic" else "complete"), *order)
    r = linalg.qr(a, "r")  # which SciPy pads to the shape of `a`
    zeros = np.zeros((*a._dims[:-2], a._dims[-2] - r._dims[-2], a._dims[-1]), a.dtype)
    padded: Any = np.concatenate([r, zeros], -2)
    return (padded, *order)


@rule_for(scipy.linalg.svd, "a")
def _svd(
    a: Var, full_matrices: bool = True, compute_uv: bool = True, lapack_driver: str = "gesdd"
) -> Any:
    require_choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    full = full_matrices and compute_uv
    result = svd_with_phases(a, full, compute_uv, False, widen=False, driver=lapack_driver)
    return tuple(result) if compute_uv else result


rule_for(scipy.linalg.svdvals, "a")(linalg.svdvals)


@rule_for(scipy.linalg.det, "a")
def _det(a: Var) -> Var:
    return numpy_det(*as_typed_by(scipy.linalg.det, a))


@rule_for(scipy.linalg.norm, "a")
def _norm(a: Var, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Var:
    return linalg.norm(a, ord, axis, keepdims)
