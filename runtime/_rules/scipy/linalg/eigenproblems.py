"""Eigenvalues and eigenvectors, in SciPy's order and with its signs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.linalg

from .... import linalg
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.indexing import take_along_axis
from ....linalg._eigenpairs import pairs_by, selected, standard_form
from ....linalg._lapack import members, product
from ....linalg._op import (
    MatrixOp,
    adjoint,
    common_stack,
    embed_diagonal,
    floating,
    square_matrices,
    to_stack,
)
from ....linalg._signs import phase_correction
from ....linalg._spectral import eig_with_phases, eigh_any_phase, scipy_pairs, with_real_anchors
from ....linalg._systems import General, constant_lu
from ....linalg._triangle import as_read
from .adapter import require_choice, rule_for, unsupported

# ---- Hermitian ----


def _check_driver(driver: str | None, is_generalised: bool, is_subset: bool) -> None:
    if is_generalised:
        choices = ["gvx"] if is_subset else ["gvd", "gv", "gvx"]
    else:
        choices = ["evr", "evx"] if is_subset else ["evr", "evx", "ev", "evd"]
    require_choice("eigh", "driver", driver, [None, *choices])


def _pairs_as_called(
    standard: Array, *pair: Array, part: slice, by_value: Any, **options: Any
) -> tuple[Array, Array]:
    """The eigenpairs of the standard form, found by the very call that the user made. Signs depend
    on rounding, so another route could flip a vector. `pair` is `(a, b)`, or empty."""
    a, b = pair or (standard, None)
    solve = functools.partial(scipy_pairs, a, b=b, **options)
    if by_value is None:
        values, vectors = solve()
    else:
        values, vectors = solve(subset_by_value=by_value)
        if len(values) != part.stop - part.start:  # one lies on a bound, to rounding
            values, vectors = solve(subset_by_index=(part.start, part.stop - 1))
    if b is None:
        return values, vectors
    factor = scipy.linalg.cholesky(b, lower=True, check_finite=False)
    if options["type"] == 3:
        return values, scipy.linalg.solve_triangular(factor, vectors, lower=True)
    return values, product(adjoint(factor), vectors)


@rule_for(scipy.linalg.eigh, "a", "b")
def _eigh(
    a: Var,
    b: Var | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    op, restore, pair = "eigh", None, []
    is_subset = subset_by_index is not None or subset_by_value is not None
    _check_driver(driver, b is not None, is_subset)
    a = as_read(op, a, lower)
    if b is not None:
        require_choice(op, "type", type, (1, 2, 3))
        pair = floating(op, a, as_read(op, b, lower))
        a, restore = standard_form(op, pair[0], pair[1], type)
        if eigvals_only:  # no sign shows, so the standard form alone will do
            pair, driver = [], "evx"
    if eigvals_only and not is_subset:
        return eigh_any_phase(op, a, any_signs=True)[0]
    if b is None and not is_subset:
        values, vectors = eigh_any_phase(op, a, "L" if lower else "U", driver=driver or "evr")
        return values, with_real_anchors(vectors, lower)
    by_index = None if subset_by_index is None else [int(x) for x in subset_by_index]
    part = selected(op, a, by_index, subset_by_value)
    options: dict[str, Any] = {
        "lower": lower,
        "subset_by_index": by_index,
        "driver": driver,
        "type": type,
    }
    by_value = None if subset_by_value is None else tuple(map(float, subset_by_value))
    solver = functools.partial(_pairs_as_called, part=part, by_value=by_value, **options)
    values, vectors = pairs_by(op, solver, a, part, *pair)
    if eigvals_only:
        return values
    vectors = with_real_anchors(vectors, lower)
    return values, vectors if restore is None else restore(vectors)


rule_for(scipy.linalg.eigvalsh, "a", "b")(functools.partial(_eigh, eigvals_only=True))


def _tridiagonal_pairs(matrix: Array, **options: Any) -> tuple[Array, Array]:
    values, vectors = scipy.linalg.eigh_tridiagonal(np.diag(matrix), np.diag(matrix, 1), **options)
    return values, vectors


@rule_for(scipy.linalg.eigh_tridiagonal, "d", "e")
def _eigh_tridiagonal(
    d: Var,
    e: Var,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    op = "eigh_tridiagonal"
    require_choice(op, "select", select, ("a", "i", "v", "all", "index", "value"))
    d, e = floating(op, d, e)
    if d.dtype.kind == "c" or not d.ndim or e._dims != (*d._dims[:-1], d._dims[-1] - 1):
        raise ValueError(
            f"{op}: d is {d.dtype}{d.shape} and e is {e.dtype}{e.shape}; they must be real, and d "
            "must have one more element than e"
        )
    below = np.pad(embed_diagonal(e), [(0, 0)] * (d.ndim - 1) + [(1, 0), (0, 1)])
    a = embed_diagonal(d) + below + below.mT
    by_index = select_range if select in ("i", "index") else None
    by_value = select_range if select in ("v", "value") else None
    part = selected(op, a, by_index, by_value)
    options: dict[str, Any] = {"tol": tol, "lapack_driver": lapack_driver}
    if select not in ("a", "all"):
        options.update(select="i", select_range=(part.start, part.stop - 1))
    values, vectors = pairs_by(op, functools.partial(_tridiagonal_pairs, **options), a, part)
    return values if eigvals_only else (values, vectors)


rule_for(scipy.linalg.eigvalsh_tridiagonal, "d", "e")(
    functools.partial(_eigh_tridiagonal, eigvals_only=True)
)

# ---- General ----


def _fill_like_scipy(outputs: list[Array], a: Array, values: Array, *b: Array) -> None:
    """Store the position of each of SciPy's eigenvalues among ours, and SciPy's eigenvectors."""
    from scipy.optimize import linear_sum_assignment

    for matrix, ours, order, left, right, *metric in members(a, values, *outputs, *b):
        theirs, left[...], right[...] = scipy.linalg.eig(matrix, *metric, left=True)
        order[...] = linear_sum_assignment(abs(theirs[:, None] - ours))[1]


_LIKE_SCIPY = MatrixOp("eig_order", _fill_like_scipy)


def _scaled_like(model: Var, vectors: Var) -> Var:
    """The vectors scaled to length one, with a real largest entry and the signs of `model`."""
    vectors = vectors * phase_correction(vectors, False)
    vectors = vectors / linalg.vector_norm(vectors, axis=-2, keepdims=True)
    agreement = (model.conj() * vectors.detach()).real.sum(-2, keepdims=True)
    return where(agreement < 0, -vectors, vectors)


def _with_both_sides(a: Var, b: Var | None) -> tuple[Var, Var, Var]:
    """The values, the left vectors and the right vectors. A pair is reduced to `inv(b) @ a`."""
    pair = floating("eig", a) if b is None else floating("eig", a, square_matrices("eig", b))
    a, *metric = (to_stack(x, common_stack("eig", *pair)) for x in pair)
    reduced = General("eig, for b").build(a, *metric, *constant_lu(*metric)) if metric else a
    values, right = linalg.eig(reduced)
    types = [(a._dims[-1:], np.dtype(np.intp)), *[(a._dims[-2:], right.dtype)] * 2]
    order, left_model, right_model = _LIKE_SCIPY([a, values, *metric], types)
    values = take_along_axis(values, order, -1)
    right = take_along_axis(right, order[..., None, :], -1)
    left = adjoint(linalg.inv(metric[0] @ right if metric else right))
    return values, _scaled_like(left_model, left), _scaled_like(right_model, right)


@rule_for(scipy.linalg.eig, "a", "b")
def _eig(
    a: Var,
    b: Var | None = None,
    left: bool = False,
    right: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    if homogeneous_eigvals:
        raise unsupported("eig", "homogeneous_eigvals=True", "leave it out")
    a = square_matrices("eig", a)
    if b is None and not left:
        values, right_vectors = eig_with_phases(a, by_scipy=True)
        vectors = []
    else:
        values, left_vectors, right_vectors = _with_both_sides(a, b)
        vectors = [left_vectors] if left else []
    if right:
        vectors.append(right_vectors)
    if not vectors:
        return values
    is_real = a.dtype.kind == "f" and (b is None or b.dtype.kind != "c")
    if is_real and bool((values.imag == 0).all()):
        return (values, *(x.real for x in vectors))
    if b is not None:  # LAPACK's phases follow no rule there
        raise unsupported("eig", "a complex eigenvector with b=", "use eig(solve(b, a)), or eigh")
    return (values, *vectors)


rule_for(scipy.linalg.eigvals, "a", "b")(functools.partial(_eig, right=False))
