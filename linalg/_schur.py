"""Schur forms of stacks of arrays, and Sylvester equations in them.

A form is upper triangular, except that a real one has a 2 by 2 block on its diagonal for each pair
of complex eigenvalues.
"""

from __future__ import annotations

import numpy as np

from .._graph.spec import Array
from ._lapack import members, routine
from ._op import adjoint, diagonal, require


def _factor_one(matrix: Array, form: Array, basis: Array) -> bool:
    """Fill one Schur form and its basis, and return whether LAPACK's iteration converged."""
    import scipy.linalg

    if np.array_equal(matrix, adjoint(matrix)):
        eigensolver = routine("heevd" if matrix.dtype.kind == "c" else "syevd", matrix.dtype)
        values, basis[...], failed = eigensolver(matrix)
        form[...] = np.diag(values)
        return not failed
    try:
        form[...], basis[...] = scipy.linalg.schur(matrix, check_finite=False)
    except np.linalg.LinAlgError:
        return False
    return True


def factor(op: str, a: Array, forms: Array, bases: Array) -> None:
    """Fill the Schur forms and their bases. The form of a Hermitian matrix is exactly diagonal."""
    converged = np.ones(a.shape[:-2], bool)
    for matrix, form, basis, flag in members(a, forms, bases, converged):
        flag[...] = _factor_one(matrix, form, basis)
    require(op, converged, "has eigenvalues that LAPACK did not find", "rescale or perturb it")


def _middle_boundary(form: Array) -> int:
    """An index near the middle that cuts no block of the diagonal, or 0 if there is none."""
    middle = len(form) // 2
    if middle and form[middle, middle - 1]:
        middle += 1
    return middle if middle < len(form) else 0


def _solve_single_blocks(left: Array, right: Array, c: Array) -> Array:
    """Solve `left x + x right = c` for blocks up to 2 by 2, as one system in x's entries."""
    system = np.kron(left, np.eye(len(right))) + np.kron(np.eye(len(left)), right.T)
    *_, x, is_singular = routine("gesv", c.dtype)(system, c.ravel())
    return np.full_like(c, np.nan) if is_singular else np.reshape(x, c.shape)


def _solve_unperturbed(left: Array, right: Array, c: Array) -> Array:
    """Solve `left x + x right = c` exactly. trsyl perturbs sums of eigenvalues that are tiny beside
    the largest entry of the forms, so this splits the forms in halves until it does not."""
    if not c.any():
        return c
    x, scale, perturbed = routine("trsyl", c.dtype)(left, right, c)
    if not perturbed:
        return np.asarray(x / scale)
    if k := _middle_boundary(left):
        bottom = _solve_unperturbed(left[k:, k:], right, c[k:])
        top = _solve_unperturbed(left[:k, :k], right, c[:k] - left[:k, k:] @ bottom)
        return np.vstack([top, bottom])
    if k := _middle_boundary(right):
        first = _solve_unperturbed(left, right[:k, :k], c[:, :k])
        rest = _solve_unperturbed(left, right[k:, k:], c[:, k:] - first @ right[:k, k:])
        return np.hstack([first, rest])
    return _solve_single_blocks(left, right, c)


def _is_diagonal(forms: Array) -> bool:
    return bool(np.count_nonzero(forms) == np.count_nonzero(diagonal(forms)))


def solve_sylvester(left: Array, right: Array, c: Array, of_adjoints: bool) -> tuple[Array, Array]:
    """Solve `left x + x right = c` for Schur forms, or for their adjoints. Also return which
    members are regular beyond rounding. An exactly singular one may give inf or NaN."""
    if _is_diagonal(left) and _is_diagonal(right):
        by_row, by_column = diagonal(left)[..., None], diagonal(right)[..., None, :]
        sums, size = by_row + by_column, (abs(by_row) + abs(by_column)).max((-2, -1), keepdims=True)
        regular = (abs(sums) > np.finfo(c.dtype).eps * size).all(axis=(-2, -1))
        return np.where(c == 0, 0, c / (sums.conj() if of_adjoints else sums)), regular
    x, regular = np.empty_like(c), np.ones(c.shape[:-2], bool)
    operation = "C" if of_adjoints else "N"
    for a, b, rhs, out, flag in members(left, right, c, x, regular):
        solution, scale, perturbed = routine("trsyl", c.dtype)(a, b, rhs, operation, operation)
        flag[...] = not perturbed
        if not perturbed:
            out[...] = solution / scale
        elif of_adjoints:
            out[...] = adjoint(_solve_unperturbed(b, a, adjoint(rhs)))
        else:
            out[...] = _solve_unperturbed(a, b, rhs)
    return x, regular
