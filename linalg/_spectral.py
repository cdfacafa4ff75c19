"""Eigenvalue and singular value decompositions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from .. import _pickling
from .._graph.spec import Array, real_dtype
from .._graph.var import Var, VarLike
from ._complements import fold_complement, with_open_complement
from ._lapack import members
from ._op import (
    Cotangents,
    MatrixOp,
    add_present,
    adjoint,
    conj,
    diagonal,
    embed_diagonal,
    hermitian_part,
    input_epsilon,
    matrices,
    require_finite,
    square_matrices,
    stored_adjoint,
)
from ._signs import phase_correction, sign_correction
from ._small import needs_lapacks_signs
from ._ties import gaps_between, noting_ties, over_gaps, scales_of
from ._triangle import as_hermitian, triangle_gradient

__getattr__ = _pickling.moved(__name__, "linalg.eigh", "linalg.eigvalsh")


class EighResult(NamedTuple):
    eigenvalues: Var
    eigenvectors: Var


class EigResult(NamedTuple):
    eigenvalues: Var
    eigenvectors: Var


class SVDResult(NamedTuple):
    U: Var
    S: Var
    Vh: Var


def _has_phases(vectors: Var) -> bool:
    return vectors.dtype.kind == "c" and 0 not in vectors._dims[-2:]


def _sign_options(a: Var, any_signs: bool) -> dict[str, bool]:
    """The options that tell both the C kernel and the callback whether to apply our signs."""
    picks_signs = a.dtype.kind == "f" and not any_signs and not needs_lapacks_signs()
    return {"any_signs": any_signs, "picks_signs": picks_signs}


# ---- Hermitian eigenproblem ----


def scipy_pairs(matrix: Array, **options: Any) -> tuple[Array, Array]:
    import scipy.linalg

    values, vectors = scipy.linalg.eigh(matrix, check_finite=False, **options)
    return values, vectors


def _eigh(
    outputs: list[Array],
    a: Array,
    lower: bool,
    driver: str | None,
    caller: str,
    picks_signs: bool,
    **_: Any,
) -> None:
    if not np.isfinite(a).all():
        require_finite(caller, np.tril(a) if lower else np.triu(a))
    if driver is None:
        outputs[0][...], outputs[1][...] = np.linalg.eigh(a, "L" if lower else "U")
        if picks_signs:
            outputs[1] *= sign_correction(outputs[1])
        return
    for matrix, values, vectors in members(a, *outputs):
        values[...], vectors[...] = scipy_pairs(matrix, lower=lower, driver=driver)


def _eigh_rule(
    given: Cotangents, lower: bool, caller: str, widened: bool, **_: Any
) -> Sequence[Any]:
    (values, vectors), (to_values, to_vectors) = given.outputs, given.douts
    left = None if to_values is None else vectors * to_values[..., None, :]
    if to_vectors is not None:
        triangle = "lower" if lower else "upper"
        scales = scales_of(given.inputs[0], values, vectors, vectors, triangle, widened)
        gaps, tied = gaps_between(values, scales, widened)
        turning = adjoint(vectors) @ noting_ties(to_vectors, tied, caller)
        skew = (turning - stored_adjoint(turning)) * 0.5
        left = add_present(left, vectors @ over_gaps(skew, gaps, scales, [to_vectors], caller))
    hermitian = hermitian_part(left @ adjoint(vectors))
    return [triangle_gradient(hermitian, given.inputs[0], lower, widened)]


_EIGH = MatrixOp("eigh", _eigh, _eigh_rule)


def is_lower(op: str, uplo: str) -> bool:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f"{op}: there is no UPLO={uplo!r}; use 'L' or 'U'")
    return uplo in "Ll"


def eigh_any_phase(
    op: str,
    a: VarLike,
    uplo: str = "L",
    widen: bool = False,
    any_signs: bool = False,
    driver: str | None = None,
) -> list[Var]:
    """Eigenvalues, and vectors whose complex phases are not fixed. A caller that does not return
    the vectors passes `any_signs`, which allows a quicker kernel. With a `driver`, SciPy computes
    them, not NumPy."""
    lower, a = is_lower(op, uplo), square_matrices(op, a)
    types = [(a._dims[-1:], real_dtype(a.dtype)), (a._dims[-2:], a.dtype)]
    return _EIGH.in_precision(
        widen, a, types, lower=lower, driver=driver, caller=op, **_sign_options(a, any_signs)
    )


def with_real_anchors(vectors: Var, lower: bool) -> Var:
    """Fix the phases as LAPACK does: a vector's first entry is real if `lower`, else its last."""
    if not _has_phases(vectors):
        return vectors
    anchors_first = vectors if lower else vectors[..., ::-1, :]
    return vectors * phase_correction(anchors_first, prefer_first=True)


def eigh_with_phases(a: VarLike, uplo: str, widen: bool) -> EighResult:
    values, vectors = eigh_any_phase("eigh", a, uplo, widen)
    return EighResult(values, with_real_anchors(vectors, is_lower("eigh", uplo)))


# ---- General eigenproblem ----


def _eig(outputs: list[Array], a: Array, caller: str, by_scipy: bool) -> None:
    require_finite(caller, a)
    if not by_scipy:
        outputs[0][...], outputs[1][...] = np.linalg.eig(a)
        return
    import scipy.linalg

    for matrix, values, vectors in members(a, *outputs):
        values[...], vectors[...] = scipy.linalg.eig(matrix, check_finite=False)


def _eig_rule(given: Cotangents, caller: str, by_scipy: bool) -> Sequence[Any]:
    (values, vectors), (to_values, to_vectors) = given.outputs, given.douts
    overlaps = adjoint(vectors) @ vectors
    # At a defective eigenvalue the vectors coincide, and not even the value has a derivative.
    is_defective = (abs(overlaps) > 1 - np.finfo(values.dtype).eps ** (2 / 3)).sum(axis=-1) > 1
    inner = None
    if to_values is not None:
        inner = noting_ties(embed_diagonal(to_values), is_defective, caller)
    if to_vectors is not None:
        scales = scales_of(given.inputs[0], values, vectors, vectors, "eig", False)
        gaps, tied = gaps_between(values, scales)
        turning = adjoint(vectors) @ noting_ties(to_vectors, tied | is_defective, caller)
        keeping_length = turning - overlaps * diagonal(turning).real[..., None, :]
        quotient = over_gaps(keeping_length, conj(gaps), scales, [to_vectors], caller)
        inner = add_present(inner, quotient)
    return [np.linalg.solve(adjoint(vectors), inner @ adjoint(vectors))]


_EIG = MatrixOp("eig", _eig, _eig_rule)


def _eig_any_phase(op: str, a: VarLike, by_scipy: bool = False) -> list[Var]:
    a = square_matrices(op, a)
    dtype = np.result_type(a.dtype, np.complex64)
    return _EIG([a], [(a._dims[-1:], dtype), (a._dims[-2:], dtype)], caller=op, by_scipy=by_scipy)


def eig_with_phases(a: VarLike, by_scipy: bool) -> EigResult:
    """`eig` by SciPy's LAPACK or by NumPy's, whose rounding may give different signs."""
    values, vectors = _eig_any_phase("eig", a, by_scipy)
    if _has_phases(vectors):
        vectors = vectors * phase_correction(vectors, prefer_first=False)
    return EigResult(values, vectors)


def eig(a: VarLike) -> EigResult:
    """The eigenvalues and eigenvectors of square matrices, always in a complex dtype.

    Each vector has length 1, and its largest entry is real.
    """
    return eig_with_phases(a, by_scipy=False)


def eigvals(a: VarLike) -> Var:
    """The eigenvalues of square matrices, always in a complex dtype."""
    return _eig_any_phase("eigvals", a)[0]


# ---- Singular values ----


def _svd(
    outputs: list[Array],
    a: Array,
    full: bool,
    driver: str | None,
    caller: str,
    picks_signs: bool,
    **_: Any,
) -> None:
    require_finite(caller, a)
    if driver is None:
        outputs[0][...], outputs[1][...], outputs[2][...] = np.linalg.svd(a, full_matrices=full)
        k = min(a.shape[-2:])
        if picks_signs and k:
            signs = sign_correction(outputs[2][..., :k, :].mT)
            outputs[0][..., :k] *= signs
            outputs[2][..., :k, :] *= signs.mT
        return
    import scipy.linalg

    for matrix, u, s, vh in members(a, *outputs):
        u[...], s[...], vh[...] = scipy.linalg.svd(matrix, full, lapack_driver=driver)


def svd_rule(given: Cotangents, caller: str, widened: bool, **_: Any) -> Sequence[Any]:
    """The vjp of the svd.

    The left and right vectors rotate together by `1 / (s_j - s_i)`, and against each other by
    `1 / (s_j + s_i)`. Keeping these terms apart confines a tie to the first, and never squares `s`.
    """
    (a,), (u, s, vh), (to_u, to_s, to_vh) = given.inputs, given.outputs, given.douts
    k = s.shape[-1]
    if to_u is None and to_vh is None:
        return [(u[..., :k] * to_s[..., None, :]) @ vh[..., :k, :]]

    scales = scales_of(a, s, u[..., :k], adjoint(vh[..., :k, :]), "svd", widened)
    gaps, tied = gaps_between(s, scales, widened)
    vanishes = s <= scales * (max(a.shape[-2:]) * input_epsilon(s.dtype, widened))
    sides = []
    for basis, cotangent in ((u, to_u), (adjoint(vh), None if to_vh is None else adjoint(to_vh))):
        if cotangent is not None:
            # A zero singular value ties with the complement, and leaves a complex phase open.
            is_open = basis.shape[-2] > k or basis.dtype.kind == "c"
            columns = np.minimum(np.arange(basis.shape[-1]), k - 1)
            flagged = np.where(np.arange(basis.shape[-1]) < k, tied[..., columns], False)
            cotangent = noting_ties(cotangent, flagged | (vanishes[..., columns] & is_open), caller)
        sides.append(fold_complement(caller, basis, cotangent, k))
    (u, to_u), (v, to_v) = sides

    def turning(basis: Any, cotangent: Any) -> tuple[Any, Any]:
        """The skew part of the cotangent within the basis, and the part outside it, over s."""
        if cotangent is None:
            return 0, None
        within = adjoint(basis) @ cotangent
        if basis.shape[-2] == k:
            return within - stored_adjoint(within), None
        outside = (cotangent - basis @ within) / np.where(vanishes, np.inf, s)[..., None, :]
        return within - stored_adjoint(within), outside

    (skew_u, outside_u), (skew_v, outside_v) = turning(u, to_u), turning(v, to_v)
    both_vanish = vanishes[..., None] & vanishes[..., None, :]
    sums = np.where(both_vanish, np.inf, s[..., None] + s[..., None, :])
    together = over_gaps(skew_u + skew_v, gaps, scales, [to_u, to_v], caller)
    inner = (together + (skew_u - skew_v) / sums) * 0.5
    inner = inner if to_s is None else inner + embed_diagonal(to_s)
    gradient = add_present(u @ inner, outside_u) @ adjoint(v)
    return [gradient if outside_v is None else gradient + u @ adjoint(outside_v)]


_SVD = MatrixOp("svd", _svd, svd_rule)


def svd_any_phase(
    op: str,
    a: VarLike,
    full: bool = False,
    widen: bool = False,
    driver: str | None = None,
    any_signs: bool = False,
) -> list[Var]:
    """The svd, with complex phases not fixed. With a `driver`, SciPy computes it, not NumPy."""
    a = matrices(op, a)
    rows, columns = a._dims[-2:]
    k = min(rows, columns)
    u, vh = ((rows, rows), (columns, columns)) if full else ((rows, k), (k, columns))
    types = [(u, a.dtype), ((k,), real_dtype(a.dtype)), (vh, a.dtype)]
    options = {"full": full, "driver": driver, "caller": op, **_sign_options(a, any_signs)}
    return _SVD.in_precision(widen, a, types, **options)


def _singular_values(outputs: list[Array], a: Array, caller: str) -> None:
    require_finite(caller, a)
    outputs[0][...] = np.linalg.svdvals(a)


_SINGULAR_VALUES = MatrixOp(
    "svdvals", _singular_values, None, "svd", values_only=True, any_signs=True
)


def constant_singular_values(op: str, a: Var) -> Var:
    """The singular values without a derivative, which saves computing the vectors."""
    return _SINGULAR_VALUES([a], [((min(a._dims[-2:]),), real_dtype(a.dtype))], caller=op)[0]


def svd_with_phases(
    a: VarLike,
    full: bool,
    compute_uv: bool,
    hermitian: bool,
    widen: bool,
    driver: str | None = None,
) -> SVDResult | Var:
    a = as_hermitian("svd", a) if hermitian else a
    u, s, vh = svd_any_phase("svd", a, bool(full), widen, driver, any_signs=not compute_uv)
    k = s._dims[-1]
    u, vh = with_open_complement("svd", u, k), with_open_complement("svd", vh, k, in_rows=True)
    if compute_uv and k and u.dtype.kind == "c":
        # The phase is fixed on the short side, where LAPACK mostly leaves the first entries real.
        is_wide = u._dims[-2] < vh._dims[-1]
        factor = phase_correction(u if is_wide else adjoint(vh), prefer_first=True)
        u[..., :k] *= factor
        vh[..., :k, :] *= adjoint(factor)
    return SVDResult(u, s, vh) if compute_uv else s


@overload
def svd(
    a: VarLike,
    full_matrices: bool = False,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    a: VarLike, full_matrices: bool, compute_uv: Literal[False], hermitian: bool = False
) -> Var: ...
@overload
def svd(
    a: VarLike, full_matrices: bool = False, *, compute_uv: Literal[False], hermitian: bool = False
) -> Var: ...
@overload
def svd(
    a: VarLike, full_matrices: bool = False, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Var: ...
def svd(
    a: VarLike, full_matrices: bool = False, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Var:
    """The singular value decomposition `(u, s, vh)`, with `a = u * s[..., None, :] @ vh`.

    `s` is in descending order. Unlike NumPy's, the factors are thin by default.
    """
    return svd_with_phases(a, full_matrices, compute_uv, hermitian, widen=False)


def svdvals(a: VarLike) -> Var:
    """The singular values of each matrix, in descending order."""
    return svd_any_phase("svdvals", a, any_signs=True)[1]
