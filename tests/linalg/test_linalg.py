"""Conventions, errors and accuracy of `jt.linalg`. Values and gradients are in the op table."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from helpers import assert_close, weighted
from op_table.row import hermitian, symmetrised, uniform, with_singular_values

import hatchgrad as jt

linalg, LinAlgError = jt.linalg, np.linalg.LinAlgError


def make(maker, dtype="float64"):
    return maker(np.random.default_rng(0), np.dtype(dtype))


def test_jittors_conventions_and_numpys():
    tall, square, stack = (jt.array(make(uniform(shape))) for shape in ((5, 3), (3, 3), (3, 3, 3)))
    assert [y.shape for y in linalg.svd(tall)] == [(5, 3), (3,), (3, 3)]
    assert np.linalg.svd(tall).U.shape == (5, 5) and np.linalg.qr(tall).R.shape == (3, 3)
    assert linalg.det(square).shape == linalg.slogdet(square)[1].shape == (1,)
    assert np.linalg.det(square).shape == np.linalg.slogdet(square).logabsdet.shape == ()
    assert linalg.det(stack).shape == (3,)
    assert linalg.solve(stack, square).shape == (3, 3) and np.linalg.solve(stack, square).shape == (
        3,
        3,
        3,
    )
    assert np.linalg.eig(square + square.T).eigenvalues.dtype == np.complex128


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "function", [linalg.cholesky, linalg.eigvalsh, lambda a: abs(linalg.eigh(a)[1])]
)
def test_only_the_lower_triangle_is_read_and_only_it_gets_a_gradient(function, dtype):
    a = make(hermitian((4, 4)), dtype)
    spoiled = np.where(np.tri(4, dtype=bool), a, np.nan)
    assert_close(function(spoiled), function(a))
    expected = jt.grad(lambda a: weighted(function(symmetrised(a))))(a)
    gradient = jt.grad(lambda a: weighted(function(a)))
    assert_close(gradient(a), expected)
    assert_close(gradient(spoiled), np.tril(expected) + np.tril(expected, -1))


def test_a_failure_comes_at_the_read_and_can_be_retried_with_jitter():
    a = jt.array(np.ones((2, 2)))
    for function, fault in ((linalg.cholesky, "not positive definite"), (linalg.inv, "singular")):
        result = function(a)
        with pytest.raises(LinAlgError, match=f"{function.__name__}: the matrix is {fault}"):
            result.sync()
        assert_close(function(a + np.eye(2)), getattr(np.linalg, function.__name__)(1 + np.eye(2)))


ONES = np.ones(2)


@pytest.mark.parametrize(
    ("name", "rest", "bad"),
    [
        ("inv", (), 0),
        ("solve", (ONES,), 0),
        ("solve_triangular", (ONES,), 0),
        ("cholesky", (), -1),
        ("sqrtm", (), -1),
        ("logm", (), -1),
        ("logm", (), [[1, 1], [0, 0]]),
        ("solve_continuous_lyapunov", (np.eye(2),), 0),
        ("solve_discrete_lyapunov", (np.eye(2),), 1),
        ("solve_discrete_lyapunov", (np.eye(2),), -1),
    ],
)
def test_an_error_names_the_function_and_the_member(name, rest, bad):
    a = np.tile(np.eye(2) / 2, (2, 3, 1, 1))
    a[1, 2] = bad * np.eye(2) if np.isscalar(bad) else bad
    with pytest.raises(LinAlgError, match=rf"{name}: matrix \(1, 2\) of the stack"):
        getattr(linalg, name)(a, *rest).sync()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *(
            (lambda a, n=name: getattr(linalg, n)(a), rf"{name}: shape \(2, 3\) is not square")
            for name in (
                "inv",
                "det",
                "slogdet",
                "cholesky",
                "eigh",
                "eig",
                "expm",
                "sqrtm",
                "logm",
            )
        ),
        (lambda a: linalg.svd(a[0]), "svd: .*at least two axes"),
        (lambda a: linalg.solve(a[:, :2], a.T), r"solve: .*\(3, 2\)"),
        (
            lambda a: linalg.solve(np.ones((4, 2, 2)), np.ones((5, 2, 1))),
            "solve: .*do not broadcast",
        ),
        (lambda a: linalg.lstsq(a, a.T), "lstsq: .*2 rows"),
        (lambda a: linalg.solve_sylvester(a[:, :2], a[:, :2], a), "must be 2 by 2"),
        (lambda a: linalg.qr(a, "raw"), "qr: mode"),
        (lambda a: linalg.norm(a, 3), "norm: .*order 3"),
        (lambda a: linalg.multi_dot([a]), "multi_dot: "),
        (
            lambda a: jt.stats.multivariate_normal.logpdf(a, ONES, np.eye(2)),
            "multivariate_normal: shapes",
        ),
    ],
)
def test_bad_shapes_raise_when_the_op_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build(jt.ones(2, 3))


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (3, 0), (0, 3)])
def test_empty_matrices(shape):
    a = np.zeros(shape)
    functions = [np.linalg.qr, np.linalg.svd, np.linalg.pinv, lambda a: np.linalg.qr(a, "complete")]
    if shape[-1] == shape[-2]:
        functions += [
            np.linalg.inv,
            np.linalg.det,
            np.linalg.slogdet,
            np.linalg.eigh,
            np.linalg.cholesky,
        ]
    for function in functions:
        x = jt.array(a)
        got, expected = (y if isinstance(y, tuple) else (y,) for y in (function(x), function(a)))
        for ours, theirs in zip(got, expected, strict=True):
            assert_close(ours, theirs)
        assert jt.grad(sum(y.sum() for y in got), x).data.shape == shape


def adjoint(x):
    return x.conj().mT


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("condition", [1e3, 1e8, 1e12])
@pytest.mark.parametrize("n", [6, 70])
def test_residuals_and_orthogonality(n, condition, dtype):
    values, eye, rtol = np.geomspace(1, 1 / condition, n), np.eye(n), 100 * n * np.finfo(float).eps
    a, definite, tall = (
        make(m, dtype)
        for m in (
            with_singular_values((n, n), values),
            hermitian((n, n), values),
            with_singular_values((n + 9, n), values),
        )
    )
    x = make(uniform((n, 2)), dtype)

    for matrix in (a, tall, tall.T):
        (q, r), (u, s, vh), (p, lower, upper), (turn, stretch) = (
            linalg.qr(matrix),
            linalg.svd(matrix),
            linalg.lu(matrix),
            linalg.polar(matrix),
        )
        for product in (q @ r, u * s @ vh, p @ lower @ upper, turn @ stretch):
            assert_close(product, matrix, rtol)
        for basis in (
            q,
            u,
            vh.T,
            turn if len(matrix) >= matrix.shape[1] else turn.T,
            linalg.qr(matrix, "complete")[0],
        ):
            assert_close(adjoint(basis) @ basis, np.eye(basis.shape[1]), rtol)
        assert_close(r, np.linalg.qr(matrix).R, rtol * condition)
    (w, v), factor, root = linalg.eigh(definite), linalg.cholesky(definite), linalg.sqrtm(definite)
    for product in (
        v * w @ adjoint(v),
        factor @ adjoint(factor),
        root @ root,
        linalg.expm(linalg.logm(definite)),
    ):
        assert_close(product, definite, 10 * rtol)
    assert_close(adjoint(v) @ v, eye, rtol)
    w, v = linalg.eig(a)
    assert_close(a @ v - v * w, np.zeros((n, n)), atol=rtol)

    assert_close(a @ linalg.solve(a, a @ x), a @ x, rtol)
    assert_close(a @ linalg.lu_solve(linalg.lu_factor(a), a @ x), a @ x, rtol)
    assert_close(definite @ linalg.cho_solve((factor, True), definite @ x), definite @ x, rtol)
    assert_close(tall @ linalg.lstsq(tall, tall @ x).x, tall @ x, rtol)
    for inverse in (linalg.inv(a), linalg.pinv(a)):
        assert_close(inverse @ a, eye, rtol * condition)
    solution = linalg.solve_sylvester(definite, definite, a).data
    assert_close(definite @ solution + solution @ definite, a, atol=rtol * abs(solution).max())


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "function",
    [
        linalg.inv,
        linalg.slogdet,
        linalg.qr,
        lambda a: linalg.qr(a[:, :80]),
        lambda a: linalg.solve(a, a.T),
        lambda a: linalg.lu(a)[1:],
        lambda a: linalg.cholesky(a @ adjoint(a)),
    ],
)
def test_gradients_of_large_matrices(function, dtype):
    jt.testing.check_grads(function, (make(with_singular_values((130, 130)), dtype),), order=1)


def test_a_backward_reuses_the_factorisation_and_runs_once():
    names, a, b = [], make(with_singular_values((20, 20))), np.ones(20)
    gradients = jt.grad(
        lambda a, b: linalg.solve(a, b).sum() + sum(y.sum() for y in linalg.svd(a)), (0, 1)
    )
    with jt.op_hook(lambda name, inputs, outputs: names.append(name)):
        jt.sync(gradients(a, b))
    assert [names.count(name) for name in ("lu_factor", "vjp of solve", "svd", "vjp of svd")] == [
        1
    ] * 4


def test_lu_with_indices_and_the_rank_of_lstsq():
    a = make(uniform((4, 3)))
    for ours, theirs in zip(linalg.lu(a, p_indices=True), scipy.linalg.lu(a, p_indices=True)):
        assert_close(ours, theirs)
    _, residuals, rank, _ = linalg.lstsq(np.ones((4, 2)), np.arange(4))
    assert (residuals.shape, rank.item()) == ((0,), 1)
    assert linalg.cond(np.ones((2, 2)), 1).item() == np.inf


def test_multivariate_normal_takes_scipys_short_forms():
    from hatchgrad.stats import multivariate_normal

    x = make(uniform((4, 3)))
    for arguments in (
        (x, x[0], 2.0),
        (x, x[1], [1.0, 2.0, 3.0]),
        (x, None, np.eye(3)),
        (x[0], 0.5, 2.0),
        (0.3, [1.0], [[2.0]]),
    ):
        assert_close(
            multivariate_normal.logpdf(*arguments),
            scipy.stats.multivariate_normal.logpdf(*arguments),
        )
