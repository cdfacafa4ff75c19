"""`scipy.linalg` in followed code: options, dtypes, errors and whole programs."""

import inspect

import numpy as np
import pytest
import scipy.linalg as sl
from helpers import assert_close, leaves
from scipy.linalg import LinAlgError
from unedited import check

import hatchgrad as jt

_rng = np.random.default_rng(0)
A = _rng.uniform(-1, 1, (4, 4)) + np.diag([4.0, 5, 7, 9])
B = _rng.uniform(-0.2, 0.2, (4, 4)) + np.eye(4)
V = _rng.uniform(-1, 1, 4)

needs_structures = pytest.mark.skipif(
    "assume_a" not in inspect.signature(sl.inv).parameters, reason="this SciPy has no such options"
)


def assert_as_scipy(function, *args, rtol=1e-11):
    got, expected = (
        leaves(jt.differentiable(function)(*map(jt.array, args))),
        leaves(function(*args)),
    )
    assert len(got) == len(expected)
    for ours, theirs in zip(got, map(np.asarray, expected)):
        assert np.result_type(getattr(ours, "dtype", ours)) == theirs.dtype
        assert_close(ours, theirs, rtol, atol=rtol)


def test_every_name_that_scipy_shares_has_a_rule():
    from hatchgrad._graph.dispatch import rule_of
    from hatchgrad._rules.loading import load_rules

    load_rules("scipy.linalg")
    shared = [getattr(sl, name) for name in jt.linalg.__all__ if hasattr(sl, name)]
    assert len(shared) >= 35
    assert [f.__name__ for f in shared if not rule_of(f).when_active] == []


# ---- Options ----


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, lower: sl.cholesky(a, lower),
        lambda a, lower: sl.solve(a, V, lower, assume_a="her"),
        lambda a, lower: sl.eigh(a, a * B, lower=lower),
        lambda a, lower: sl.pinvh(a, lower=lower),
    ],
)
def test_only_the_triangle_that_is_read_has_a_gradient_even_if_symmetric(function, lower):
    check(lambda a: function(a, lower), A + A.T, compiled=False)


@needs_structures
@pytest.mark.parametrize(
    "structure",
    ["diagonal", "tridiagonal", "upper triangular", "lower triangular", "pos", "sym", "gen", None],
)
def test_assumed_structures(structure):
    check(lambda a: sl.solve(a, V, assume_a=structure), A, compiled=False)
    check(lambda a: sl.solve(a, V, lower=True, assume_a=structure), A, compiled=False)
    if structure != "tridiagonal":
        check(lambda a: sl.inv(a, assume_a=structure, lower=True), A, compiled=False)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("imaginary", [0, 0.3j])
def test_eigenvectors_have_the_signs_of_each_driver(lower, imaginary):
    a = A + imaginary * A[::-1]
    for driver in (None, "ev", "evd", "evr", "evx"):
        assert_as_scipy(lambda a, d=driver: sl.eigh(a, lower=lower, driver=d), a)
    for driver in (None, "gv", "gvd", "gvx"):
        assert_as_scipy(lambda a, b, d=driver: sl.eigh(a, b, lower=lower, driver=d), a, B)
    assert_as_scipy(lambda a: sl.eigh(a, lower=lower, subset_by_index=(1, 2)), a)
    assert_as_scipy(lambda a, b: sl.eigh(a, b, lower=lower, subset_by_value=(4.5, 8)), a, B)


SQUARE = [
    *(sl.cholesky, sl.det, sl.eig, sl.eigh, sl.eigvals, sl.eigvalsh, sl.expm, sl.inv, sl.lu),
    *(sl.lu_factor, sl.norm, sl.pinv, sl.polar, sl.qr, sl.svd, sl.svdvals, sl.block_diag),
    lambda a: sl.solve(a, a[0]),
    lambda a: sl.solve_triangular(a, a[0]),
    lambda a: sl.lstsq(a[:, :2], a[0]),
    lambda a: sl.lstsq(a[:2], a[:2]),
    lambda a: sl.lstsq(a[:, :2], a, lapack_driver="gelsy")[:3],
    lambda a: sl.solve_sylvester(a, a, a),
    lambda a: sl.solve_discrete_lyapunov(a, a),
    lambda a: sl.solve_continuous_are(a, a, a + a.T.conj(), a + a.T.conj()),
    lambda a: sl.solve_banded((3, 0), a, a),
    lambda a: sl.solve_toeplitz(a[0], a[1]),
]


@pytest.mark.parametrize("function", SQUARE)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_dtypes_and_shapes_are_scipys(function, dtype):
    a = (A + 0.3j * A[::-1] if dtype == "complex128" else A).astype(dtype)
    assert_as_scipy(function, a, rtol=1e-4 if dtype == "float32" else 1e-10)


def test_a_fit_of_deficient_rank():
    assert_as_scipy(lambda a: sl.lstsq(a[:, [0, 1, 1]], V, cond=1e-8), A)


def test_numbers_and_lists_are_taken_for_arrays():
    def function(x):
        return (
            sl.solve([[x[0], 1], [2, x[1]]], [1, x[2]]),
            sl.solve(x[0], x),
            sl.toeplitz([x[0], 0, 1]),
            sl.block_diag(1, x[1], [[x[2], 2]]),
            sl.expm([[0, x[0]], [-x[0], 0]]),
        )

    check(function, V)


def test_stacks_broadcast():
    def solved(a):
        return sl.cho_solve(sl.cho_factor(a), B)

    stack = np.stack([A, 2 * A])
    assert_close(jt.differentiable(solved)(jt.array(stack)), np.stack([*map(solved, stack)]), 1e-12)


def test_a_result_can_be_written_to_and_leaves_the_argument_alone():
    def function(a):
        factor = sl.cholesky(a, lower=True)
        factor[0] *= 2
        single = sl.block_diag(a)
        single[0, 0] = 0
        return factor, single, a

    check(function, A)


def test_a_fractional_power_is_differentiable_in_its_exponent():
    check(sl.fractional_matrix_power, A + A.T, np.float64(0.4))


def test_a_compiled_root_turns_complex_when_an_eigenvalue_turns_negative():
    root = jt.compile(sl.sqrtm)
    for corner in (4.0, -4.0, 9.0):
        a = np.array([[1, 2], [0, corner]])
        assert_close(root(a), sl.sqrtm(a), 1e-12, atol=1e-14)


def test_a_compiled_subset_by_value_follows_the_number_of_values():
    def below_five(a):
        return sl.eigvalsh(a, subset_by_value=(0, 5))

    compiled = jt.compile(below_five)
    for a in (A, A / 2, A):
        assert_close(compiled(a), below_five(a), 1e-12)


def test_a_program_can_ask_about_symmetry():
    def answers(a):
        nearly = a + a.T + 1e-6 * a
        tests = sl.issymmetric(nearly), sl.issymmetric(nearly, atol=1e-3), sl.ishermitian(a + a.T)
        return [a if is_so else -a for is_so in tests]

    check(answers, A)


# ---- Errors ----


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: sl.cholesky(-a), LinAlgError),
        (lambda a: sl.solve(0 * a, V), LinAlgError),
        (lambda a: sl.solve(-a, V, assume_a="pos"), LinAlgError),
        (lambda a: sl.inv(0 * a), LinAlgError),
        (lambda a: sl.eigh(a, -a), LinAlgError),
        (lambda a: sl.solveh_banded(-a, V), LinAlgError),
        (lambda a: sl.solve_continuous_are(a[0, 0], 0, 1, 1), LinAlgError),
        (lambda a: sl.solve(a, V * np.inf), ValueError),
        (lambda a: sl.cho_solve((a * np.nan, True), V), ValueError),
        (lambda a: sl.norm(a * np.inf), ValueError),
        (lambda a: sl.solve(a, V, assume_a="round"), ValueError),
        (lambda a: sl.eigh(a, driver="gvd"), ValueError),
        (lambda a: sl.eigh(a, driver="evd", subset_by_index=(0, 1)), ValueError),
        (lambda a: sl.qr(a, mode="reduced"), ValueError),
        (lambda a: sl.pinv(a, rtol=-1), ValueError),
    ],
)
def test_an_error_comes_from_the_call_as_in_scipy(function, error):
    def program(a):
        with pytest.raises(error):
            function(a)
        return a.sum()

    assert jt.differentiable(program)(jt.array(A)).item() == pytest.approx(program(A))


def test_check_finite_can_be_turned_off_and_holds_when_compiled():
    spoilt = np.where(np.tri(4, k=-1), np.nan, A)
    assert_as_scipy(lambda a: sl.solve_triangular(a, V, check_finite=False), spoilt)
    checked = jt.compile(lambda a: sl.solve_triangular(a, V))
    checked(A)
    with pytest.raises(ValueError, match="solve_triangular: array must not contain infs or NaNs"):
        checked(spoilt)


def test_a_singular_lu_warns():
    with pytest.warns(sl.LinAlgWarning, match="Singular matrix"):
        jt.differentiable(sl.lu_factor)(jt.array(np.ones((2, 2))))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda a: sl.qr(a, mode="raw"), "mode='raw'"),
        (lambda a: sl.eig(a, homogeneous_eigvals=True), "homogeneous_eigvals"),
        (lambda a: sl.eig(a - a.T, B), "complex eigenvector with b="),
    ],
)
def test_an_option_without_a_rule_is_named(function, named):
    with pytest.raises(NotImplementedError, match=named):
        jt.differentiable(function)(jt.array(A))


# ---- Programs ----


def test_gaussian_process_with_a_retry_on_jitter():
    t, y = np.array([0, 0.3, 0.7, 1.5]), V

    def evidence(p):
        kernel = p[0] * np.exp(-(np.subtract.outer(t, t) ** 2) / p[1])
        try:
            factor = sl.cho_factor(kernel - p[2] * np.eye(4), lower=True)
        except LinAlgError:
            factor = sl.cho_factor(kernel + 0.1 * np.eye(4), lower=True)
        return y @ sl.cho_solve(factor, y) + 2 * np.log(np.diag(factor[0])).sum()

    check(evidence, np.array([1.0, 0.2, -0.1]))
    check(evidence, np.array([1.0, 0.2, 5.0]))


def test_regulator_of_a_discretised_pendulum():
    def cost(p):
        a, b = np.array([[0, 1], [p[0], -p[1]]]), np.array([[0], [1.0]])
        step = sl.expm(0.1 * np.block([[a, b], [np.zeros((1, 3))]]))
        a, b, r = step[:2, :2], step[:2, 2:], np.array([[p[2]]])
        x = sl.solve_discrete_are(a, b, sl.block_diag(1, p[1]), r)
        closed = a - b @ sl.solve(r + b.T @ x @ b, b.T @ x @ a)
        return np.trace(sl.solve_discrete_lyapunov(closed, np.eye(2))), abs(
            sl.eigvals(closed)
        ).max()

    check(cost, np.array([9.8, 0.3, 0.5]))


def test_implicit_steps_of_heat():
    def temperatures(conductivity):
        ab, u = np.zeros((3, 4)), V.copy()
        ab[0, 1:] = ab[2, :-1] = -conductivity[1:-1]
        ab[1] = 1 + conductivity[:-1] + conductivity[1:]
        for _ in range(3):
            u = sl.solve_banded((1, 1), ab, u, overwrite_b=True)
        return u

    check(temperatures, np.linspace(0.5, 1.5, 5))
