"""Backward errors and orthogonality of the kernels for stacks, on hard members.

test_instruction_sets.py runs these for each instruction set.
"""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from stacks import (
    LONG,
    ORDERS,
    adjoint,
    anchor_signs,
    assert_same_bits,
    callbacks_seen,
    each_dtype,
    gradients_of,
    in_double,
    kernels_only,
    normal,
    values_of,
    with_spectrum,
)

from hatchgrad import linalg
from hatchgrad.linalg._spectral import eigh_any_phase, svd_any_phase
from hatchgrad.linalg._systems import constant_lu

LARGER_ORDERS = [17, 24, 45, 97]


def assert_small(residual, size, ulps=40):
    """Member by member."""
    bound = ulps * np.finfo(residual.dtype).eps * np.asarray(size, float)
    assert (abs(residual).max(axis=(-2, -1)) <= bound).all()


def largest(a):
    return abs(a).max(axis=(-2, -1))


def assert_orthonormal(columns):
    assert_small(adjoint(columns) @ columns - np.eye(columns.shape[-1], dtype=columns.dtype), 1)


def hard_members(shape, dtype, symmetric=False):
    """Ill-conditioned, tied, rank-deficient, graded and sparse, each also very large and small."""
    k, info, rng = min(shape), np.finfo(dtype), np.random.default_rng(0)
    wide = in_double(dtype)
    spectra = [np.geomspace(1, info.eps, k), np.ones(k), 1 + info.eps * np.arange(k)]
    spectra += [np.arange(k) % 2, np.arange(k) == 0, np.zeros(k), (-1) ** np.arange(k)]
    parts = [with_spectrum(values, (12,), shape, wide, symmetric) for values in spectra]
    grades = (10.0 ** rng.uniform(np.log10(info.tiny) / 2, 0, (40, size)) for size in shape)
    parts.append(normal((40, *shape), wide) * next(grades)[:, :, None] * next(grades)[:, None, :])
    parts += [rng.integers(-1, 2, (40, *shape)) * (rng.random((40, *shape)) < p) for p in (0.2, 1)]
    parts += [np.ones((1, *shape)), np.eye(*shape)[None]]
    a = np.concatenate(parts)
    a = np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(*shape) if symmetric else a
    a /= np.where(largest(a) > 0, largest(a), 1)[:, None, None]
    factors = (1, 1e170, 1e-170, 1e305) if dtype == wide else (1, 1e25, 1e-25, 1e36)
    return np.concatenate([a * factor for factor in factors]).astype(dtype)


def by_jacobi(name):
    """The kernel in the lanes, which complex matrices reach only where no sign shows."""
    factorise = eigh_any_phase if name == "eigh" else svd_any_phase
    return lambda a: factorise(name, a, any_signs=True)


@each_dtype
@pytest.mark.parametrize("n", ORDERS)
def test_eigh_is_backward_stable(dtype, n):
    a = hard_members((n, n), dtype, symmetric=True)
    with kernels_only():
        w, v = values_of(by_jacobi("eigh"), a)
    assert_orthonormal(v)
    assert_small(v * w[:, None] @ adjoint(v) - a, abs(w).max(axis=-1))
    assert_small((w - np.linalg.eigvalsh(a))[:, None], abs(w).max(axis=-1))
    assert (np.diff(w) >= 0).all()
    assert a.dtype.kind == "c" or (anchor_signs(v.mT) == 1).all()


HARD_SHAPES = [*((n, n) for n in ORDERS), (5, 3), (3, 5), (16, 2), (9, 16)]


@each_dtype
@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_svd_is_backward_stable(dtype, shape):
    a = hard_members(shape, dtype)
    with kernels_only():
        u, s, vh = values_of(by_jacobi("svd"), a)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert_small(u * s[:, None] @ vh - a, s[:, 0])
    assert_small((s - np.linalg.svdvals(a))[:, None], s[:, 0], 80)  # LAPACK errs as much again
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert a.dtype.kind == "c" or (anchor_signs(vh) == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_qr_is_backward_stable(dtype, shape):
    a = hard_members(shape, dtype) + 0  # the sign that a head of -0 gives is left to LAPACK
    with kernels_only():
        q, r = values_of(linalg.qr, a)
    assert_orthonormal(q)
    assert_small(q @ r - a, largest(r))
    assert not np.tril(r, -1).any()


@each_dtype
@pytest.mark.parametrize("n", ORDERS[1:])
def test_ill_conditioned_systems_are_backward_stable(dtype, n):
    values = np.geomspace(1, 100 * np.finfo(dtype).eps, n)
    a, b = with_spectrum(values, (LONG,), dtype=dtype), normal((LONG, n, 2), dtype)
    definite = with_spectrum(values, (LONG,), dtype=dtype, symmetric=True)
    with kernels_only():
        (x,), (inverse,) = values_of(linalg.solve, a, b), values_of(linalg.inv, a)
        (factor,) = values_of(linalg.cholesky, definite)
    assert_small(a @ x - b, largest(x))
    assert_small(a @ inverse - np.eye(n, dtype=dtype), largest(inverse))
    assert_small(factor @ adjoint(factor) - definite, 1)


def regular_members(n, dtype, symmetric=False):
    """Graded, ill-conditioned and clustered, each also huge and tiny. Their pivots and signs are
    beyond doubt, so that no kernel may decline them."""
    eps, wide = np.finfo(dtype).eps, in_double(dtype)
    spectra = np.geomspace(1, eps**0.4, n), 1 + eps * np.arange(n), np.linspace(1, 2, n)
    parts = [with_spectrum(values, (3,), dtype=wide, symmetric=symmetric) for values in spectra]
    grades = np.geomspace(1, eps, n)
    parts.append(parts[-1] * grades * (grades[:, None] if symmetric else 1))
    factors = (1, 1e170, 1e-170) if dtype == wide else (1, 1e20, 1e-20)
    return np.concatenate([a * factor for a in parts for factor in factors]).astype(dtype)


def assert_as_good_as_lapack(errors, lapacks):
    """Member by member, given residuals that are relative already."""
    eps = np.finfo(errors.dtype).eps
    assert (largest(errors) <= 4 * largest(lapacks) + 8 * eps).all()


@each_dtype
@pytest.mark.parametrize("n", [*ORDERS, *LARGER_ORDERS])
def test_factors_are_as_good_as_lapacks(dtype, n):
    a, definite = regular_members(n, dtype), regular_members(n, dtype, symmetric=True)
    eye, columns = np.eye(n, dtype=dtype), abs(a).max(axis=-2, keepdims=True)
    roots = np.sqrt(definite.diagonal(0, -2, -1).real)

    def errors(lu, pivots, q, r, lower):
        permuted = a.copy()
        for member, swaps in zip(permuted, pivots):
            for row, other in enumerate(swaps):
                member[[row, other]] = member[[other, row]]
        return [
            ((np.tril(lu, -1) + eye) @ np.triu(lu) - permuted) / columns,
            (q @ r - a) / columns,
            adjoint(q) @ q - eye,
            (lower @ adjoint(lower) - definite) / roots[:, None] / roots[..., None],
        ]

    with kernels_only():
        ours = values_of(
            lambda a, d: (constant_lu(a), linalg.qr(a), linalg.cholesky(d)), a, definite
        )
    lapacks = [
        (*scipy.linalg.lu_factor(x), *scipy.linalg.qr(x), scipy.linalg.cholesky(d, lower=True))
        for x, d in zip(a, definite)
    ]
    for got, expected in zip(errors(*ours), errors(*map(np.stack, zip(*lapacks)))):
        assert_as_good_as_lapack(got, expected)


@each_dtype
@pytest.mark.parametrize("n", [3, 9, *LARGER_ORDERS])
def test_solutions_are_as_good_as_lapacks(dtype, n):
    a = regular_members(n, dtype)
    b = a @ normal((len(a), n, 2), dtype)
    upper = np.linalg.qr(a)[1]

    def error(a, x, b):
        return (a @ x - b) / largest(abs(a) @ abs(x))[:, None, None]

    def by_lapack(solve, a, b):
        return np.stack(
            [solve(*pair) for pair in zip(a, np.broadcast_to(b, (len(a), *b.shape[-2:])))]
        )

    def general(a, b):
        return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)

    eye = np.eye(n, dtype=dtype)
    with kernels_only():
        (x,), (inverse,) = values_of(linalg.solve, a, b), values_of(linalg.inv, a)
        (y,) = values_of(linalg.solve_triangular, upper, b)
    for matrix, got, rhs, solve in [
        (a, x, b, general),
        (a, inverse, eye, general),
        (upper, y, b, scipy.linalg.solve_triangular),
    ]:
        assert_as_good_as_lapack(
            error(matrix, got, rhs), error(matrix, by_lapack(solve, matrix, rhs), rhs)
        )


@each_dtype
@pytest.mark.parametrize("shape", [(2, 2), (5, 3), (3, 5), (12, 12)])
def test_polar_is_backward_stable(dtype, shape):
    a = hard_members(shape, dtype)
    with kernels_only():
        u, p = values_of(linalg.polar, a)
    assert_orthonormal(u if shape[0] >= shape[1] else adjoint(u))
    assert_small(u @ p - a, np.linalg.svdvals(a)[:, 0])


@pytest.mark.parametrize("name", ["eigh", "svd"])
@each_dtype
def test_hard_members_do_not_feel_their_neighbours(name, dtype):
    a = hard_members((5, 5), dtype, symmetric=name == "eigh")
    order = np.random.default_rng(0).permutation(len(a))
    expected = [y[order] for y in values_of(by_jacobi(name), a)]
    assert_same_bits(values_of(by_jacobi(name), a[order]), expected)


# ---- expm ----


def exact_exponential(a):
    with mpmath.workdps(50):
        exact = np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), complex)
    return exact if a.dtype.kind == "c" else exact.real


def exponents(dtype):
    """Rotations, rates, clusters and graded matrices, from tiny to large."""
    x = normal((4, 4), dtype)
    rates, grades = abs(x) - np.diag(abs(x).sum(axis=1)), np.geomspace(1, 1e-2, 4)
    kinds = [x - adjoint(x), rates, 1e-9 * x - np.eye(4), (x - 4 * np.eye(4)) * grades[:, None]]
    members = [kind * size for kind in kinds for size in (0, 1e-200, 1e-8, 0.3, 2, 12)]
    members += [kind * size for kind in kinds[:2] for size in (300, 1e4)]
    return np.array([*members, np.diag([1, 1, 1], 1), np.triu(x) * 5], dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_expm_and_its_gradient_err_as_their_condition_allows(dtype):
    a = exponents(dtype)
    g = normal(a.shape, dtype, 10).conj()
    with kernels_only():
        (value,), (gradient,) = values_of(linalg.expm, a), gradients_of(linalg.expm, a)
    blocks = np.block([[adjoint(a), g], [0 * a, adjoint(a)]])
    exact = np.stack([exact_exponential(block) for block in blocks])
    condition = 1 + abs(a).sum(axis=-2).max(axis=-1)
    for got, expected in (value, adjoint(exact[:, :4, :4])), (gradient, exact[:, :4, 4:]):
        assert_small(got - expected, largest(expected) * condition, 8)


@pytest.mark.parametrize(
    "member", [[[1, 1e8], [0, -1]], [[-1e6, 0], [1, -1]], [[1, 1e8], [1e-9, -1]]]
)
def test_expm_leaves_to_scipy_what_squaring_would_spoil(member):
    a = np.tile(member, (5, 1, 1)).astype(float)
    with callbacks_seen() as seen:
        (value,) = values_of(linalg.expm, a)
    assert seen == ["expm_forward"]
    np.testing.assert_allclose(value[0], exact_exponential(a[0]), 1e-13)
