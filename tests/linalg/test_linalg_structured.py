"""Bands, parts of a spectrum, general logarithms and Riccati equations: known answers, errors."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import hatchgrad as jt
from hatchgrad import linalg

ONES = np.ones(2)


def random(shape, dtype=float, seed=0):
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def assert_slope(function, reference, x, step=1e-6):
    """Both modes, against differences of the reference."""
    direction = random(x.shape, complex if x.dtype.kind == "c" else float, seed=1)
    slope = (reference(x + step * direction) - reference(x - step * direction)) / (2 * step)
    value, tangent = jt.jvp(function, (x,), (direction,))
    assert_allclose(value, reference(x), 1e-11, 1e-12)
    assert_allclose(tangent, slope, 1e-6, 1e-7)
    gradient = jt.grad(lambda x: (function(x) * slope.conj()).real.sum())(x)
    assert np.vdot(gradient.data, direction).real == pytest.approx(np.vdot(slope, slope).real, 1e-6)


# ---- Bands ----


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("reach", "n"), [(0, 40), (1, 64), (4, 20), (5, 70), (35, 100), (4, 3), (6, 3), (2, 1)]
)
def test_banded_cholesky_over_several_panels(reach, n, dtype):
    band = random((reach + 1, n), dtype)
    band[-1] += 3 * reach + 2
    assert_slope(linalg.cholesky_banded, scipy.linalg.cholesky_banded, band)


def test_second_derivative_of_banded_cholesky_over_several_panels():
    band = random((3, 35), complex) + np.array([[7], [0], [0]])
    jt.testing.check_grads(lambda x: linalg.cholesky_banded(x, lower=True), (band,), order=2)


def test_a_long_band_is_never_made_dense():
    """The inverse of the second difference has the diagonal j (n + 1 - j) / (n + 1)."""
    n = 5000
    j, band = np.arange(1, n + 1), np.outer([-1.0, 2.0, -1.0], np.ones(n))
    tracemalloc.start()
    try:
        of_logdet = jt.grad(lambda x: 2 * np.log(linalg.cholesky_banded(x)[1]).sum())(band[:2]).data
        of_sum = jt.grad(lambda x: linalg.solve_banded((1, 1), x, np.ones(n)).sum())(band).data
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * n / 20
    assert_allclose(of_logdet[1], j * (n + 1 - j) / (n + 1), 1e-8)
    assert_allclose(of_sum[1], -((j * (n + 1 - j) / 2) ** 2), 1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda ab: linalg.solve_banded((1, 0), ab, np.ones(3)),
        lambda ab: linalg.solveh_banded(ab, np.ones(3), lower=True),
        lambda ab: linalg.cho_solve_banded(
            (linalg.cholesky_banded(ab, lower=True), True), [1, 1, 1]
        ),
    ],
)
def test_the_corner_of_a_band_is_not_read(function):
    results = []
    for corner in (0, np.nan):
        band = np.array([[3, 4, 5], [1, 2, corner]], float)
        gradient = jt.grad(lambda x: function(x).sum())
        results.append([gradient(band), jt.grad(lambda x, g=gradient: g(x).sum())(band)])
    assert_allclose(results[1], results[0], equal_nan=False)
    assert results[0][0].data[1, 2] == 0


def test_one_band_serves_a_stack_of_right_hand_sides():
    band, b = random((3, 5)) + np.array([[0], [3], [0]]), random((4, 5, 2))
    expected = [scipy.linalg.solve_banded((1, 1), band, member) for member in b]
    assert_allclose(linalg.solve_banded((1, 1), band, b), expected)


# ---- Parts of a spectrum ----


def test_ties_outside_a_subset_do_no_harm_at_any_order():
    def projector(a, eigh=linalg.eigh):
        vector = eigh((a + a.T) / 2, subset_by_index=(0, 0))[1]
        return vector @ vector.T

    a = np.diag([1.0, 3, 3, 3])
    assert_slope(projector, lambda a: projector(a, scipy.linalg.eigh), a)
    jt.testing.check_grads(projector, (a,), order=2)


def test_a_tie_across_the_edge_of_a_subset_raises():
    gradient = jt.grad(lambda a: linalg.eigh(a, subset_by_index=(0, 0))[1].sum())
    with pytest.raises(jt.LostGradientError, match="values tie"):
        gradient(np.diag([1.0, 1, 3])).sync()


def test_modes_of_a_string_scale_with_its_stiffness_and_mass():
    n = 6
    stiffness = scipy.linalg.toeplitz([2.0, -1, 0, 0, 0, 0])
    mass, cosines = (
        scipy.linalg.toeplitz([4.0, 1, 0, 0, 0, 0]),
        np.cos(np.pi * np.r_[1:3] / (n + 1)),
    )
    squares = (1 - cosines) / (2 + cosines)

    def lowest(p):
        return linalg.eigvalsh(p[0] * stiffness, b=p[1] * mass, subset_by_index=(0, 1))

    assert_allclose(jt.jacobian(lowest)(np.array([3.0, 2])), np.outer(squares, [1 / 2, -3 / 4]))


def test_a_subset_by_value_is_open_below_and_may_be_empty():
    a = np.diag([1.0, 2, 3])
    assert linalg.eigvalsh(a, subset_by_value=(1, 3)).data.tolist() == [2, 3]
    values, vectors = linalg.eigh(a, subset_by_value=(5, np.inf))
    assert (values.data.shape, vectors.data.shape) == ((0,), (3, 0))


@pytest.mark.parametrize("uplo", "LU")
def test_a_generalised_problem_reads_one_triangle_of_each(uplo):
    assert_slope(
        lambda x: linalg.eigvalsh(x[0], uplo, b=x[1]),
        lambda x: scipy.linalg.eigvalsh(x[0], x[1], lower=uplo == "L"),
        random((2, 3, 3), complex) + 4 * np.eye(3),
    )


# ---- logm ----


@pytest.mark.parametrize(
    "a",
    [
        np.eye(2),
        [[2, 1], [0, 2]],
        [[1, 300], [0, 1.5]],
        [[-1, 0.5], [-0.5, -1]],
        [[1j, 1], [2, -3]],
    ],
    ids=["identity", "defective", "skewed", "near half a turn", "complex"],
)
def test_logm_is_undone_by_expm_with_its_derivative(a):
    a = np.array(a) * 1.0
    assert_slope(lambda x: linalg.expm(linalg.logm(x)), lambda x: x, a)


def test_logm_of_a_rotation_gives_its_angle():
    def angle(t):
        return linalg.logm(np.cos(t) * np.eye(2) + np.sin(t) * np.array([[0, -1], [1, 0]]))[1, 0]

    value, slope = jt.value_and_grad(angle)(np.float64(3))
    assert (value.item(), slope.item()) == pytest.approx((3, 1), 1e-12)


def test_logm_of_a_larger_matrix_is_scipys():
    a = random((50, 50)) + 6 * np.eye(50)
    assert_slope(linalg.logm, scipy.linalg.logm, a, step=1e-5)


# ---- Riccati ----


def test_scalar_riccati_equations_have_their_closed_forms():
    def continuous(a, b, q, r):
        return r * (a + np.sqrt(a * a + b * b * q / r)) / (b * b)

    def discrete(a, b, q, r):
        half = (r * (a * a - 1) / (b * b) + q) / 2
        return half + np.sqrt(half * half + q * r / (b * b))

    point = np.array([1.2, 0.7, 2.0, 0.5]).reshape(4, 1, 1)
    assert_slope(lambda p: linalg.solve_continuous_are(*p), lambda p: continuous(*p), point)
    assert_slope(lambda p: linalg.solve_discrete_are(*p), lambda p: discrete(*p), point)


def test_a_riccati_equation_without_control_has_no_solution():
    a = random((4, 4)) + np.diag([4.0, 5, 7, 9])
    with pytest.raises(LinAlgError, match="no stabilising solution"):
        linalg.solve_continuous_are(a, 0 * a, np.eye(4), np.eye(4)).sync()


# ---- Errors ----

GOOD_AND_ZERO = np.stack([np.ones((1, 2)), np.zeros((1, 2))])
EYE = np.eye(2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: linalg.solve_banded((0, 0), GOOD_AND_ZERO, ONES), "solve_banded: matrix 1 .*sing"),
        (lambda: linalg.solveh_banded(GOOD_AND_ZERO, ONES), "solveh_banded: matrix 1 .*definite"),
        (lambda: linalg.cholesky_banded(GOOD_AND_ZERO), "cholesky_banded: matrix 1 .*definite"),
        (lambda: linalg.cho_solve_banded((GOOD_AND_ZERO, True), ONES), "banded: matrix 1 .*sing"),
        (lambda: linalg.eigh(EYE, b=np.stack([EYE, -EYE])), "eigh, for b: matrix 1 .*definite"),
        (lambda: linalg.logm(np.diag([1.0, -1])), "logm: .*cast it to a complex dtype"),
        (
            lambda: linalg.solve_continuous_are(np.diag([1.0, 2]), GOOD_AND_ZERO.mT, EYE, [[1]]),
            "solve_continuous_are: matrix 1 .*no stabilising solution",
        ),
        (
            lambda: linalg.solve_discrete_are(EYE, EYE, np.tri(2), EYE),
            "solve_discrete_are: .*q that is not Hermitian",
        ),
    ],
)
def test_a_bad_matrix_is_named(build, message):
    with pytest.raises(LinAlgError, match=message):
        jt.sync(build())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: linalg.solve_banded((1, 1), EYE, ONES), r"solve_banded: .*l \+ u \+ 1 rows"),
        (lambda: linalg.solveh_banded(EYE, np.ones(3)), "solveh_banded: .*needs 2 rows"),
        (lambda: linalg.eigh(EYE, b=np.eye(3)), r"eigh: b of shape \(3, 3\)"),
        (lambda: linalg.eigh(EYE, subset_by_index=(0, 2)), "eigh: .*between 0 and 1"),
        (lambda: linalg.eigh(EYE, subset_by_value=(1, 0)), "eigh: .*low end first"),
        (lambda: linalg.eigh(EYE, subset_by_index=(0, 1), subset_by_value=(0, 1)), "give one"),
        (lambda: linalg.eigh(np.stack([EYE, -EYE]), subset_by_value=(0, 2)), "use subset_by_index"),
        (lambda: linalg.solve_discrete_are(EYE, EYE, EYE, [[1]]), "r has shape .*2 by 2"),
        (lambda: linalg.block_diag(), "block_diag: there are no blocks"),
    ],
)
def test_a_bad_argument_raises_when_the_op_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()
