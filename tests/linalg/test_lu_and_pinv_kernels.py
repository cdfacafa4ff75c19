"""The C kernels of `lu_factor`, `lu_solve` and `pinv`, against SciPy, NumPy and the callbacks."""

import numpy as np
import pytest
import scipy.linalg
from stacks import (
    assert_all_close,
    callbacks_only,
    each_dtype,
    gradients_of,
    kernels_only,
    normal,
    sample,
    values_of,
    with_spectrum,
)

from hatchgrad import linalg

SHAPES = [(1, 1), (3, 3), (4, 1), (1, 4), (5, 3), (3, 5), (9, 9), (34, 34), (35, 20), (20, 35)]
each_shape = pytest.mark.parametrize("shape", SHAPES)


def stacks_for(shape):
    return [(1,), (17,)] if max(shape) < 9 else [(1,), (4,)]


def check_gradients(f, *arrays):
    with kernels_only():
        got = gradients_of(f, *arrays)
    with callbacks_only():
        assert_all_close(got, gradients_of(f, *arrays))


@each_dtype
@each_shape
def test_lu_factor(dtype, shape):
    for stack in stacks_for(shape):
        a = sample("lu", stack, shape, dtype)
        p, lower, upper = values_of(linalg.lu, a)
        for i, matrix in enumerate(a):
            expected = scipy.linalg.lu(matrix)
            assert np.array_equal(p[i], expected[0])
            assert_all_close([lower[i], upper[i]], expected[1:])
        # In single precision some member has a rival pivot, and goes to LAPACK.
        if np.finfo(dtype).bits == 64 or max(shape) < 5:
            check_gradients(lambda x: linalg.lu_factor(x)[0], a)


@pytest.mark.parametrize("n", [3, 4, 6])
def test_tied_pivots_are_scipys(n):
    for a in np.random.default_rng(n).integers(-3, 4, (150, n, n)) / 3 + np.eye(n) * 0.7:
        assert np.array_equal(values_of(linalg.lu_factor, a)[1], scipy.linalg.lu_factor(a)[1])


@pytest.mark.parametrize("trans", [0, 1])
@pytest.mark.parametrize("n", [1, 5, 40])
def test_lu_solve(n, trans):
    a, b = sample("lu", (5,), (n, n), np.float64), normal((5, n, 2))
    with kernels_only():
        got = values_of(lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b, trans), a, b)
    assert_all_close(got, [np.linalg.solve(a.mT if trans else a, b)])


def test_a_pivot_that_names_no_row_raises():
    with pytest.raises(IndexError):
        linalg.lu_solve((np.eye(2), np.array([0, 2], np.int32)), np.ones(2)).numpy()


@each_dtype
@each_shape
def test_pinv(dtype, shape):
    for stack in stacks_for(shape):
        a = sample("pinv", stack, shape, dtype)
        with kernels_only():
            assert_all_close(values_of(linalg.pinv, a), [np.linalg.pinv(a)])
        check_gradients(linalg.pinv, a)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_gradient_of_a_truncated_pinv_is_left_to_the_callback(dtype):
    a = with_spectrum([2, 1, 0.1], (5,), (4, 3), dtype)

    def f(x):
        return linalg.pinv(x, rtol=0.2)

    with kernels_only(but=["pinv_vjp"]):
        got = values_of(f, a) + gradients_of(f, a)
    with callbacks_only():
        assert_all_close(got, [np.linalg.pinv(a, rtol=0.2), *gradients_of(f, a)])
