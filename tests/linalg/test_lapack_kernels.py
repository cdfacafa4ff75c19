"""The C kernels that call SciPy's drivers, and the one for singular values alone."""

import numpy as np
import pytest
import scipy.linalg
from stacks import (
    assert_all_close,
    assert_same_bits,
    callbacks_only,
    callbacks_seen,
    each_dtype,
    gradients_of,
    kernels_only,
    normal,
    one_blas_thread,
    sample,
    values_of,
)

import hatchgrad as jt
from hatchgrad.linalg._spectral import constant_singular_values, eigh_any_phase, svd_any_phase

SHAPES = [(1, 1), (3, 3), (6, 3), (3, 6), (1, 4), (20, 9), (9, 40), (45, 36)]


@pytest.fixture(autouse=True)
def _one_blas_thread():
    with one_blas_thread():
        yield


def stacks_of(shape, dtype):
    """A transposed matrix, one with ties, whose signs depend on rounding, and a strided stack."""
    yield normal(shape[::-1], dtype).T
    yield (np.ones(shape) + np.eye(*shape)).astype(dtype)
    yield normal((38 if max(shape) < 9 else 4, *shape), dtype)[::-2]


def on_each_member(function, a):
    results = [function(matrix) for matrix in a.reshape(-1, *a.shape[-2:])]
    return [np.stack(parts) for parts in zip(*results)]


@each_dtype
@pytest.mark.parametrize("n", [1, 2, 3, 9, 45])
@pytest.mark.parametrize("uplo", "LU")
def test_eigh_has_scipys_bits(dtype, n, uplo):
    for a in stacks_of((n, n), dtype):
        with callbacks_seen() as seen:
            got = values_of(lambda a: eigh_any_phase("eigh", a, uplo, driver="evr"), a)
            expected = on_each_member(lambda a: scipy.linalg.eigh(a, lower=uplo == "L"), a)
        assert not seen
        assert_same_bits(got, expected)


@each_dtype
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("driver", ["gesdd", "gesvd"])
def test_svd_has_scipys_bits(dtype, full, driver):
    for a in (a for shape in SHAPES for a in stacks_of(shape, dtype)):
        with callbacks_seen() as seen:
            got = values_of(lambda a: svd_any_phase("svd", a, full, driver=driver), a)
            expected = on_each_member(lambda a: scipy.linalg.svd(a, full, lapack_driver=driver), a)
        assert not seen
        assert_same_bits(got, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("function", [scipy.linalg.eigh, scipy.linalg.svd])
def test_scipys_functions_run_in_kernels_in_both_directions(function, dtype):
    a = sample("eigh", (5,), (3, 3), dtype)
    mapped = jt.vmap(jt.differentiable(function))
    with callbacks_seen() as seen:
        got = gradients_of(mapped, a)
    assert not {"eigh_forward", "eigh_vjp", "svd_forward", "svd_vjp"} & set(seen)
    with callbacks_only():
        assert_all_close(got, gradients_of(mapped, a))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("function", [scipy.linalg.eigh, scipy.linalg.svd])
def test_a_member_that_is_not_finite_raises(function, dtype):
    a = sample("eigh", (5,), (3, 3), dtype)
    a[3, 2, 2] = np.inf
    with pytest.raises(np.linalg.LinAlgError, match="matrix 3 of the stack"):
        values_of(jt.vmap(jt.differentiable(lambda a: function(a, check_finite=False))), a)


@each_dtype
def test_singular_values_alone(dtype):
    stacks = (a for shape in SHAPES for a in stacks_of(shape, dtype))
    for a in *stacks, normal((104, 100), dtype):
        with kernels_only():
            got = values_of(lambda a: constant_singular_values("rank", a), a)
        assert_all_close(got, [np.linalg.svdvals(a)])


@pytest.mark.parametrize("shape", [(400, 3), (3, 400), (140, 30)])
def test_a_long_and_narrow_matrix_runs_in_kernels(shape):
    a = sample("svd", (), shape, np.float64)
    for function in jt.linalg.svd, jt.linalg.pinv:
        with kernels_only():
            got = gradients_of(function, a)
        with callbacks_only():
            assert_all_close(got, gradients_of(function, a))
