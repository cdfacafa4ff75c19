"""`scipy.linalg.lapack`. Each formula has the names and defaults of SciPy's wrapper."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from .... import linalg
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take
from ...._ops.joining import concatenate, stack
from ...._ops.lookups import Lookup
from ...._ops.views import constant
from ....linalg._complements import with_open_complement
from ....linalg._eigenpairs import pairs_by
from ....linalg._lapack import routine
from ....linalg._op import Cotangents, MatrixOp, adjoint, conj
from ....linalg._solvers import solve_general
from ....linalg._spectral import svd_rule
from ....linalg._triangle import as_read
from ....linalg._triangular import row_order
from .blas_formulas import is_in_triangle, substitute
from .routines import formula_of
from .tridiagonal import solve_tridiagonal

formula = functools.partial(formula_of, lapack, can_fail=True)
infallible = functools.partial(formula_of, lapack)


def _identity(a: Var) -> Var:
    return constant(1, (), a.dtype) * np.eye(len(a), dtype=bool)


# ---- General matrices ----


@formula("getrf")
def _getrf(a: Var) -> tuple[Var, Var]:
    return linalg.lu_factor(a)


@infallible("getrs")
def _getrs(lu: Var, piv: Var, b: Var, trans: int = 0) -> Var:
    order = row_order(lu, piv)
    if not trans:
        return substitute(lu, substitute(lu, take(b, order, 0), True, unit=True), False)
    x = substitute(lu, substitute(lu, b, False, trans), True, trans, unit=True)
    return take(x, order.argsort(), 0)


@formula("getri")
def _getri(lu: Var, piv: Var) -> Var:
    return _getrs(lu, piv, _identity(lu))


@formula("gesv")
def _gesv(a: Var, b: Var) -> tuple[Var, ...]:
    return *linalg.lu_factor(a), solve_general(a, b, False)


# ---- Positive definite and triangular matrices ----


@formula("potrf")
def _potrf(a: Var, lower: int = 0, clean: int = 1) -> Var:
    factor = linalg.cholesky(as_read("potrf", a, bool(lower)), upper=not lower)
    return factor if clean else where(is_in_triangle(a, lower), factor, a)


@infallible("potrs")
def _potrs(c: Var, b: Var, lower: int = 0) -> Var:
    first, second = (0, 2) if lower else (2, 0)
    return substitute(c, substitute(c, b, lower, first), lower, second)


@formula("posv")
def _posv(a: Var, b: Var, lower: int = 0) -> tuple[Var, Var]:
    factor = _potrf(a, lower, clean=0)
    return factor, _potrs(factor, b, lower)


@formula("potri")
def _potri(c: Var, lower: int = 0) -> Var:
    return where(is_in_triangle(c, lower), _potrs(c, _identity(c), lower), c)


@formula("trtrs")
def _trtrs(a: Var, b: Var, lower: int = 0, trans: int = 0, unitdiag: int = 0) -> Var:
    n = a._dims[1]
    return concatenate([substitute(a[:n], b[:n], lower, trans, unitdiag), b[n:]])


@formula("trtri")
def _trtri(c: Var, lower: int = 0, unitdiag: int = 0) -> Var:
    is_written = ~is_in_triangle(c, not lower) if unitdiag else is_in_triangle(c, lower)
    return where(is_written, substitute(c, _identity(c), lower, unit=unitdiag), c)


# ---- Bands ----


@formula("gtsv")
def _gtsv(dl: Var, d: Var, du: Var, b: Var) -> tuple[Var | None, ...]:
    return None, None, None, solve_tridiagonal(dl, d, du, b)


@formula("gbsv")
def _gbsv(kl: int, ku: int, ab: Var, b: Var) -> tuple[Var | None, ...]:
    return None, None, linalg.solve_banded((kl, ku), ab[kl:], b)


@formula("ptsv")
def _ptsv(d: Var, e: Var, b: Var) -> tuple[Var, ...]:
    corner = constant(0, (1,), e.dtype)
    band = stack([d, concatenate([e[: len(d) - 1], corner])])
    diagonal, below = linalg.cholesky_banded(band, lower=True)
    x = linalg.solveh_banded(band, b, lower=True)
    return diagonal.real**2, concatenate([(below / diagonal)[:-1], e[len(d) - 1 :]]), x


@formula("pbtrf")
def _pbtrf(ab: Var, lower: int = 0) -> Var:
    return linalg.cholesky_banded(ab, lower=bool(lower))


@infallible("pbtrs")
def _pbtrs(ab: Var, b: Var, lower: int = 0) -> Var:
    return linalg.cho_solve_banded((ab, bool(lower)), b)


@formula("pbsv")
def _pbsv(ab: Var, b: Var, lower: int = 0) -> tuple[Var, Var]:
    return _pbtrf(ab, lower), linalg.solveh_banded(ab, b, lower=bool(lower))


# ---- Spectra. Signs depend on rounding, so the vectors are those of the routine itself. ----


def _phases_keeping_real(anchors: Var) -> Any:
    """Factors of value 1 whose derivatives keep each vector's anchor real, as LAPACK does for one
    entry of each complex vector. An anchor that is zero to rounding fixes no phase."""
    if anchors.dtype.kind != "c":
        return 1
    anchors = where(abs(anchors) > np.finfo(anchors.dtype).eps ** 0.5, anchors, 1)
    return conj(anchors) / abs(anchors) * np.sign(anchors.real.detach())


def _given_pairs(_: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    return values[0], vectors


@formula("syev syevd heev heevd")
def _syev(a: Var, results: list[Var], compute_v: int = 1, lower: int = 0) -> Any:
    a = as_read("syev", a, bool(lower))
    if not compute_v:
        return linalg.eigvalsh(a)
    w, v = pairs_by("syev", _given_pairs, a, slice(0, len(a)), results[0][None], results[1])
    return w, v * _phases_keeping_real(v[0 if lower else -1])


def _copy_factors(outputs: list[Array], a: Array, *factors: Array) -> None:
    for out, factor in zip(outputs, factors):
        out[...] = factor


def _given_svd_rule(given: Cotangents) -> Sequence[Any]:
    return svd_rule(given._replace(inputs=given.inputs[:1]), caller="gesdd", widened=False)


_GIVEN_SVD = MatrixOp("given_svd", _copy_factors, _given_svd_rule)


@formula("gesdd gesvd")
def _gesdd(
    a: Var, results: list[Var], compute_uv: int = 1, full_matrices: int = 1
) -> tuple[Var | None, ...]:
    if not compute_uv:
        return None, linalg.svdvals(a)
    u, s, vt = _GIVEN_SVD([a, *results[:3]], [(y._dims, y.dtype) for y in results[:3]])
    k = len(s)
    u, vt = with_open_complement("svd", u, k), with_open_complement("svd", vt, k, in_rows=True)
    if a.dtype.kind == "c":
        phases = _phases_keeping_real(u[0, :k] if len(a) < a._dims[1] else conj(vt[:k, 0]))
        u[:, :k] *= phases
        vt[:k] *= conj(phases)[:, None]
    return u, s, vt


# ---- Least squares ----


def _signs_of_reflections(a: Array) -> Array:
    """-1 for each column that LAPACK's QR does not reflect, since it is already triangular."""
    return np.where(routine("geqrf", a.dtype)(a)[1] == 0, -1, 1)


def _in_complement(a: Var, q: Var, b: Var) -> Var:
    """The last rows of `Q^H b`, for the square Q of LAPACK's reflections, without forming that.

    `Q - I` has rank n, and its first n columns `W` are known from the thin factor `q`. A unitary
    matrix of this form is fixed by them: `Q^H = I + W inv(W[:n]) W^H`.
    """
    n = q._dims[1]
    q = q * Lookup("reflections", _signs_of_reflections)([a.detach()], (n,), a.dtype)
    inner = solve_general(q[:n] - _identity(q[:n]), adjoint(q) @ b - b[:n], False)
    return b[n:] + q[n:] @ inner


@formula("gels")
def _gels(a: Var, b: Var, trans: str | bytes = "N") -> tuple[None, Var]:
    a = a if trans in ("N", b"N") else adjoint(a)
    rows, columns = a._dims
    if rows < columns:  # the shortest solution
        q, r = linalg.qr(adjoint(a))
        return None, q @ substitute(r, b[:rows], False, trans=2)
    q, r = linalg.qr(a)
    x = substitute(r, adjoint(q) @ b, False)
    return None, concatenate([x, _in_complement(a, q, b)]) if rows > columns else x
