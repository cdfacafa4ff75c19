"""`logm`, by inverse scaling and squaring on the Schur form (Al-Mohy, Higham and Relton).

SciPy's `logm` has no derivative, and draws from NumPy's global generator to estimate norms.
"""

from __future__ import annotations

import functools

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var, VarLike
from . import _lapack, _schur
from ._frechet import MatrixFunction
from ._lapack import product
from ._op import (
    adjoint,
    diagonal,
    hermitian_part,
    in_double,
    require,
    require_finite,
    square_matrices,
)

# log(1 + x) is the integral of x / (1 + t x) over [0, 1]. For |x| up to _NEAR, Gauss's rule with
# _N_NODES nodes gives it to double precision.
_NEAR, _N_NODES = 0.25, 8


@functools.cache
def _gauss_rule() -> list[tuple[float, float]]:
    """The Gauss-Legendre nodes in [-1, 1], each with its weight."""
    return list(zip(*np.polynomial.legendre.leggauss(_N_NODES)))


def _definite_spectrum(a: Array) -> tuple[Array, Array] | None:
    """Eigenvalues and vectors, if all members are Hermitian and positive definite."""
    rounding = 8 * np.finfo(a.dtype).eps * abs(a).max(axis=(-2, -1), keepdims=True)
    if not (abs(a - adjoint(a)) <= rounding).all():
        return None
    values, vectors = np.linalg.eigh(hermitian_part(a.astype(in_double(a.dtype))))
    return (values, vectors) if (values > 0).all() else None


def _triangular_form(a: Array) -> tuple[Array, Array]:
    """The complex Schur form and its basis. It raises if there is no logarithm of this dtype."""
    form, basis = np.empty(a.shape, complex), np.empty(a.shape, complex)
    _schur.factor("logm", a.astype(complex), form, basis)
    values, n = diagonal(form), a.shape[-1]
    require("logm", values.all(axis=-1), "is singular", "add a multiple of the identity")
    # Rounding must not choose the side of the branch cut.
    rounding = 100 * n * np.finfo(float).eps * abs(form).max(axis=(-2, -1))[..., None]
    is_negative = (values.real < 0) & (abs(values.imag) <= np.minimum(rounding, -values.real))
    form[..., range(n), range(n)] = np.where(is_negative, values.real, values)
    if a.dtype.kind == "f":
        fix = "for a negative eigenvalue, cast it to a complex dtype"
        require("logm", ~is_negative.any(axis=-1), f"has no principal logarithm in {a.dtype}", fix)
    return form, basis


def _of_triangle(form: Array, direction: Array | None) -> Array:
    """The logarithm of a triangular matrix, or its derivative along a direction."""
    import scipy.linalg

    root, identity, n_roots = form, np.eye(len(form), dtype=complex), 0
    while np.isfinite(root).all() and np.linalg.norm(root - identity, 1) > _NEAR:
        root, n_roots = np.triu(scipy.linalg.sqrtm(root)).astype(complex), n_roots + 1
        if direction is not None:
            direction = _schur.solve_sylvester(root, root, direction, of_adjoints=False)[0]
    total, excess = np.zeros_like(form), root - identity
    for node, weight in _gauss_rule():
        # This matrix is too near the identity to be singular.
        inverse = _lapack.routine("trtri", form.dtype)(identity + (node + 1) / 2 * excess)[0]
        right = excess if direction is None else product(direction, inverse)
        total += weight / 2 * product(inverse, right)
    total *= 2.0**n_roots
    if direction is None:  # the subtraction has cost the diagonal some digits
        np.fill_diagonal(total, np.log(diagonal(form)))
    return total


def _by_schur(a: Array, directions: Array | None) -> Array:
    forms, bases = _triangular_form(a)
    results = np.empty_like(forms)
    for index in np.ndindex(a.shape[:-2]):
        basis, direction = bases[index], None
        if directions is not None:
            direction = product(product(adjoint(basis), directions[index].astype(complex)), basis)
        rotated = _of_triangle(forms[index], direction)
        results[index] = product(product(basis, rotated), adjoint(basis))
    return results if a.dtype.kind == "c" else results.real


def _logarithm(a: Array) -> Array:
    require_finite("logm", a)
    spectrum = _definite_spectrum(a)
    if spectrum is None:
        return _by_schur(a, None)
    values, vectors = spectrum
    return np.asarray(vectors * np.log(values)[..., None, :] @ adjoint(vectors))


def _slope(a: Array, direction: Array) -> Array:
    spectrum = _definite_spectrum(a)
    if spectrum is None:
        return _by_schur(a, direction)
    values, vectors = spectrum
    gaps = abs(values[..., None] - values[..., None, :])
    smaller = np.minimum(values[..., None], values[..., None, :])
    quotients = np.where(gaps > 0, np.log1p(gaps / smaller) / gaps, 1 / smaller)
    rotated = adjoint(vectors) @ direction @ vectors
    return np.asarray(vectors @ (rotated * quotients) @ adjoint(vectors))


_LOGM = MatrixFunction("logm", _logarithm, _slope)


def logm(a: VarLike) -> Var:
    """The principal matrix logarithm. It raises if a real matrix has no real one."""
    return _LOGM(square_matrices("logm", a))
