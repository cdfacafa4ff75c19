"""The public `eigh` and `eigvalsh`, which add generalised problems and subsets to _spectral.py.

A generalised problem is reduced to a standard one by a Cholesky factor, as LAPACK reduces it. The
derivative of a subset uses no derivative of the other vectors, so ties outside the subset do no
harm.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.spec import Array, real_dtype
from .._graph.var import Var, VarLike
from . import _lapack
from ._lapack import product
from ._op import (
    Cotangents,
    MatrixOp,
    add_present,
    adjoint,
    common_stack,
    embed_diagonal,
    floating,
    hermitian_part,
    require_finite,
    square_matrices,
    stored_adjoint,
    to_stack,
)
from ._signs import sign_correction
from ._solvers import solve_triangular
from ._spectral import EighResult, eigh_any_phase, is_lower, scipy_pairs, with_real_anchors
from ._systems import SYLVESTER
from ._ties import gaps_between, noting_ties, over_gaps, scales_of
from ._triangle import as_hermitian
from ._triangular import cholesky_factor

# A solver takes one matrix and the op's further inputs, and returns the wanted eigenpairs.
Solver = Callable[..., tuple[Array, Array]]


def _fill_pairs(
    outputs: list[Array], a: Array, *extras: Array, solver: Solver, part: slice, caller: str
) -> None:
    require_finite(caller, a)
    for matrix, values, vectors, *others in _lapack.members(a, *outputs, *extras):
        values[...], vectors[...] = solver(matrix, *others)


@recordable(lambda a: [x.stop_grad() for x in eigh_any_phase("eigh", a.detach(), any_signs=True)])
def _constant_spectrum(a: Array) -> tuple[Array, Array]:
    values, vectors = np.empty(a.shape[:-1], a.real.dtype), np.empty_like(a)
    for matrix, w, v in _lapack.members(a, values, vectors):
        w[...], v[...] = scipy_pairs(matrix, driver="evd")
    return values, vectors


def _solve_outside_subset(
    given: Cotangents, cotangent: Any, spectrum: Any, scales: Any, part: slice
) -> Any:
    """`(w_j - a)^-1` times the part of each cotangent that is orthogonal to the subset.

    With the subset's eigenvalues moved out of the way, that is one regular Sylvester equation.
    """
    (a, *_), (values, vectors), (all_values, all_vectors) = given.inputs, given.outputs, spectrum
    # Moving the eigenvalues much further than their scale would round their digits away.
    reach = scales[..., part].max(axis=-1, keepdims=True)
    far = 3 * np.where(reach > 0, reach, scales.max(axis=-1, keepdims=True))
    deflated = a + product(vectors * (far - values)[..., None, :], adjoint(vectors))
    is_wanted = np.zeros(a.shape[-1], bool)
    is_wanted[part] = True
    shift, left_form, right_form, right_basis = (
        embed_diagonal(entries).astype(a.dtype)
        for entries in (
            -values,
            np.where(is_wanted, far, all_values),
            -all_values[..., part],
            np.ones_like(values),
        )
    )
    outside = cotangent - product(vectors, product(adjoint(vectors), cotangent))
    factors = (left_form, all_vectors, right_form, right_basis)
    return SYLVESTER.solve(-outside, deflated, shift, *factors)


def _pairs_rule(given: Cotangents, solver: Solver, part: slice, caller: str) -> Sequence[Any]:
    (a, *_), (values, vectors), (to_values, to_vectors) = given.inputs, given.outputs, given.douts
    left = None if to_values is None else vectors * to_values[..., None, :]
    if to_vectors is not None:
        is_whole = values.shape == a.shape[:-1]
        spectrum = (values, vectors) if is_whole else _constant_spectrum(a)
        all_values, all_vectors = spectrum
        scales = scales_of(a, all_values, all_vectors, all_vectors, "lower", False)
        all_gaps, tied = gaps_between(all_values, scales)
        differences = values[..., None, :] - values[..., None]
        gaps = np.where(np.isinf(all_gaps[..., part, part]), np.inf, differences)
        to_vectors = noting_ties(to_vectors, tied[..., part], caller)
        turning = product(adjoint(vectors), to_vectors)
        skew = (turning - stored_adjoint(turning)) * 0.5
        left = add_present(
            left,
            product(vectors, over_gaps(skew, gaps, scales[..., part], [to_vectors], caller)),
            None if is_whole else _solve_outside_subset(given, to_vectors, spectrum, scales, part),
        )
    return [hermitian_part(product(left, adjoint(vectors)))]


_PAIRS = MatrixOp("eigenpairs", _fill_pairs, _pairs_rule)
# Whichever solver found all the pairs, their gradient is that of `eigh`, which has a C kernel.
# An unknown driver turns off the kernel of the forward, whose signs would not be the solver's.
_ALL_PAIRS = MatrixOp("eigenpairs", _fill_pairs, _pairs_rule, "eigh", lower=True, driver="other")


def _our_subset(matrix: Array, lower: bool, part: slice) -> tuple[Array, Array]:
    """The eigenpairs in `part`, with the signs of `jt.linalg`."""
    rows = abs(matrix).max(axis=-1)
    if ((rows > 0) & (rows < 100 * np.finfo(rows.dtype).eps * rows.max())).any():
        # LAPACK finds a subset to the rounding of the largest value, and would mix up small ones.
        values, vectors = scipy_pairs(matrix, lower=lower, driver="evd")
        values, vectors = values[part], vectors[:, part]
    else:
        indices = (part.start, part.stop - 1)
        values, vectors = scipy_pairs(matrix, lower=lower, subset_by_index=indices)
    return values, vectors * sign_correction(vectors) if vectors.dtype.kind == "f" else vectors


def pairs_by(op: str, solver: Solver, a: Var, part: slice, *extras: Var) -> list[Var]:
    """The eigenpairs in `part`, with the solver's signs. Both triangles of `a` must be filled in.

    `extras` are further matrices for the solver, which get no gradient.
    """
    n, count = a._dims[-1], part.stop - part.start
    if not count:  # empty, of shapes (..., 0) and (..., n, 0)
        return [a.real[..., :0].sum(-2), a[..., :0]]
    types = [((count,), real_dtype(a.dtype)), ((n, count), a.dtype)]
    constants = [to_stack(x.detach(), a._dims[:-2]) for x in extras]
    pairs = _ALL_PAIRS if count == n and not extras else _PAIRS
    return pairs([a, *constants], types, solver=solver, part=part, caller=op)


def _count_up_to(op: str, values: Var, bound: float) -> int:
    counts = (values <= bound).sum(-1).reshape(-1)
    count = int(counts.max()) if counts.size else 0
    if counts.size > 1 and int(counts.min()) != count:
        raise ValueError(
            f"{op}: subset_by_value selects different eigenvalues in the matrices of this stack; "
            "use subset_by_index, or pass one matrix at a time"
        )
    return count


def selected(
    op: str, a: Var, by_index: Sequence[int] | None, by_value: Sequence[float] | None
) -> slice:
    """The slice of the ascending eigenvalues that is wanted. To find it from `by_value`, the
    eigenvalues are computed at once."""
    n = a._dims[-1]
    if by_index is not None and by_value is not None:
        raise ValueError(f"{op}: subset_by_index and subset_by_value are both given; give one")
    if by_index is not None:
        first, last = map(operator.index, by_index)
        if not 0 <= first <= last < n:
            raise ValueError(
                f"{op}: subset_by_index=({first}, {last}) does not fit {n} eigenvalues; give the "
                f"first and the last index, between 0 and {n - 1}"
            )
        return slice(first, last + 1)
    if by_value is None:
        return slice(0, n)
    low, high = by_value
    if not low < high:
        raise ValueError(f"{op}: subset_by_value=({low}, {high}) is empty; give the low end first")
    values = eigh_any_phase(op, a.detach(), any_signs=True)[0]
    return slice(_count_up_to(op, values, low), _count_up_to(op, values, high))


def standard_form(op: str, a: Var, b: Var, kind: int = 1) -> tuple[Var, Callable[[Var], Var]]:
    """Reduce a generalised eigenproblem to a Hermitian matrix with the same eigenvalues.

    The second result maps that matrix's eigenvectors to the problem's. As in LAPACK, the kinds are
    `a v = w b v`, `a b v = w v` and `b a v = w v`.
    """
    a, b = floating(op, a, b)
    if a._dims[-1] != b._dims[-1]:
        raise ValueError(
            f"{op}: b of shape {b.shape} does not fit a of shape {a.shape}; match them"
        )
    common_stack(op, a, b)
    factor = cholesky_factor(b, upper=False, widen=False, caller=f"{op}, for b")
    divide = functools.partial(solve_triangular, factor, lower=True)
    reduced = divide(adjoint(divide(a))) if kind == 1 else adjoint(factor) @ a @ factor

    def restore(vectors: Var) -> Var:
        return factor @ vectors if kind == 3 else divide(vectors, trans="C")

    return hermitian_part(reduced), restore


def _from_triangle(op: str, a: VarLike, lower: bool) -> Var:
    return as_hermitian(op, a if lower else adjoint(square_matrices(op, a)))


def _solve(
    op: str,
    a: VarLike,
    uplo: str,
    b: VarLike | None,
    by_index: tuple[int, int] | None,
    by_value: tuple[float, float] | None,
    any_signs: bool,
) -> EighResult:
    lower, restore = is_lower(op, uplo), None
    is_subset = by_index is not None or by_value is not None
    if b is None and not is_subset:
        values, vectors = eigh_any_phase(op, a, uplo, any_signs=any_signs)
        return EighResult(values, with_real_anchors(vectors, lower))
    a = _from_triangle(op, a, lower)
    if b is not None:
        a, restore = standard_form(op, a, _from_triangle(op, b, lower))
    if is_subset:
        part = selected(op, a, by_index, by_value)
        solver = functools.partial(_our_subset, lower=lower, part=part)
        values, vectors = pairs_by(op, solver, a, part)
    else:
        values, vectors = eigh_any_phase(op, a, uplo, any_signs=any_signs)
    vectors = with_real_anchors(vectors, lower)
    return EighResult(values, vectors if restore is None else restore(vectors))


def eigh(
    a: VarLike,
    UPLO: str = "L",
    *,
    b: VarLike | None = None,
    subset_by_index: tuple[int, int] | None = None,
    subset_by_value: tuple[float, float] | None = None,
) -> EighResult:
    """The ascending eigenvalues and the eigenvectors of Hermitian matrices.

    Only the triangle that `UPLO` names is read. With a positive definite `b`, the results solve
    `a @ v = b @ v * w`, and `v.conj().mT @ b @ v` is the identity. A subset is `(first, last)` by
    index, or `low < w <= high` by value.

    The gradient is Hermitian if `a` is, and otherwise it is the gradient of the triangle that was
    read.
    """
    return _solve("eigh", a, UPLO, b, subset_by_index, subset_by_value, any_signs=False)


def eigvalsh(
    a: VarLike,
    UPLO: str = "L",
    *,
    b: VarLike | None = None,
    subset_by_index: tuple[int, int] | None = None,
    subset_by_value: tuple[float, float] | None = None,
) -> Var:
    """The ascending eigenvalues of Hermitian matrices, from one triangle. See `eigh`."""
    values, _ = _solve("eigvalsh", a, UPLO, b, subset_by_index, subset_by_value, any_signs=True)
    return values
