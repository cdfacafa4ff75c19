"""The kernels for matrix functions, shared factorisations, and the threads of BLAS."""

import threading

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl
from helpers import assert_close, counters, leaves
from stacks import (
    LONG,
    adjoint,
    assert_all_close,
    assert_same_bits,
    callbacks_only,
    each_dtype,
    expected_eigh,
    gradients_of,
    kernels_only,
    normal,
    sample,
    values_of,
    with_spectrum,
)

import hatchgrad as jt
from hatchgrad import linalg
from hatchgrad._graph.engine import lib


def each_member(function):
    return lambda a: [np.stack(parts) for parts in zip(*(leaves(function(x)) for x in a))]


def exponential_by_eigh(a):
    w, v = np.linalg.eigh(a + adjoint(a))
    return [v * np.exp(w)[:, None] @ adjoint(v)]


FUNCTIONS = {
    "expm": (linalg.expm, each_member(scipy.linalg.expm)),
    "polar": (linalg.polar, each_member(scipy.linalg.polar)),
    "funmh": (lambda a: linalg.funmh(a + adjoint(a), np.exp), exponential_by_eigh),
    "eigvalsh": (linalg.eigvalsh, each_member(np.linalg.eigvalsh)),
    "svdvals": (linalg.svdvals, each_member(np.linalg.svdvals)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@each_dtype
@pytest.mark.parametrize(
    ("length", "n"), [(1, 1), (1, 3), (20, 2), (20, 7), (2, 18), (5, 18), (2, 50)]
)
def test_values_and_gradients(name, dtype, length, n):
    (function, reference), a = FUNCTIONS[name], sample(name, (length,), (n, n), dtype)
    with kernels_only():
        values, gradients = values_of(function, a), gradients_of(function, a)
    assert_all_close(values, reference(a))
    with callbacks_only():
        assert_all_close(gradients, gradients_of(function, a))


@each_dtype
@pytest.mark.parametrize("shape", [(5, 2), (2, 5), (55, 3)])
def test_polar_of_rectangles(dtype, shape):
    a = sample("polar", (20,), shape, dtype)
    with kernels_only():
        gradients = gradients_of(linalg.polar, a)
    with callbacks_only():
        assert_all_close(gradients, gradients_of(linalg.polar, a))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("length", "n"), [(5, 1), (5, 3), (1, 18)])
@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_second_derivatives_of_expm(dtype, length, n, size):
    a, weights = normal((length, n, n), dtype), size * normal((length, n, n), dtype, 1)
    slope = jt.grad(lambda x: (weights * linalg.expm(x) ** 2).real.sum())

    def both_modes():
        return gradients_of(slope, a) + values_of(lambda x: jt.jvp(slope, (x,), (a,))[1], a)

    with kernels_only():
        got = both_modes()
    with callbacks_only():
        assert_all_close(got, both_modes(), 4000)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_hessians_of_det_at_singular_members(n):
    a = np.concatenate([with_spectrum(np.arange(n) < rank, (2,)) for rank in range(n + 1)])
    steps = np.eye(n * n).reshape(-1, n, n)

    def mixed_difference(x):
        """The determinant is linear in each entry, so whole steps are exact."""
        det, first, second = np.linalg.det, steps[:, None], steps
        return det(x + first + second) - det(x + first) - det(x + second) + det(x)

    expected = np.stack([mixed_difference(x) for x in a]).reshape(-1, n, n, n, n)
    hessians = jt.vmap(jt.hessian(np.linalg.det))
    for function in hessians, jt.compile(hessians):
        assert_close(function(a), expected, 1e-13)


# ---- One factorisation ----


def four_uses(a):
    b = np.ones(a.shape[-1], a.dtype)
    uses = np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)[1]
    return sum(y.sum() for y in uses)


def factorisations_in(function, *args):
    with jt.profile() as report:
        jt.sync(function(*args))
    return sum(totals.calls for name, totals in report.ops.items() if "lu_factor" in name)


MODES = {
    "values": lambda f: lambda a: f(jt.array(a)),
    "gradient": jt.value_and_grad,
    "compiled": lambda f: jt.compile(jt.value_and_grad(f)),
    "vmap": jt.vmap,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_is_factorised_once(mode, dtype):
    a = sample("inv", (2,), (7, 7), dtype)
    jt.clean()
    before = counters()
    # `np.linalg` raises at the call, so a recording computes it on its example too.
    assert factorisations_in(MODES[mode](four_uses), a) == 1 + (mode == "compiled")
    assert_close(leaves(MODES[mode](four_uses)(a))[0].sum(), four_uses(a), 1e-5)
    jt.clean()
    assert counters() == before


def test_factors_are_not_shared_after_a_write():
    a = sample("inv", (), (3, 3), np.float64)
    x = jt.array(a)
    first = np.linalg.det(x)
    x[0] *= 2
    assert_close(np.linalg.det(x), 2 * np.linalg.det(a))
    assert_close(first, np.linalg.det(a))


def test_a_compiled_function_does_not_capture_old_factors():
    a = sample("inv", (), (3, 3), np.float64)
    x = jt.array(a)
    pending = np.linalg.det(x)
    scaled = jt.compile(lambda factor: factor * np.linalg.det(x))
    assert_close(scaled(np.ones(())), np.linalg.det(a))
    assert_close(np.linalg.inv(x), np.linalg.inv(a))
    x.update(2 * a)
    assert_close(scaled(np.ones(())), 8 * np.linalg.det(a))
    assert_close(pending, np.linalg.det(a))


def test_arguments_with_one_example_keep_their_own_factors():
    a = jt.array(sample("inv", (4,), (3, 3), np.float64))
    ratio = jt.compile(lambda x, y: np.linalg.det(x) / np.linalg.det(y))
    ratio(a, a)
    assert_close(ratio(2 * a, a), np.full(4, 8.0))


# ---- Threads ----


def blas_threads():
    return [each["num_threads"] for each in threadpoolctl.threadpool_info()]


def test_blas_gets_its_threads_back():
    a, before = sample("eigh", (40,), (50, 50), np.float64), blas_threads()
    expected, results = np.linalg.eigvalsh(a), []

    def work():
        for _ in range(3):
            results.append(linalg.eigh(linalg.inv(linalg.inv(a)))[0].numpy())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert blas_threads() == before
    assert_close(np.stack(results), np.stack([expected] * 9))


@pytest.mark.parametrize("function", [linalg.inv, linalg.qr, linalg.eigh, linalg.svd, linalg.expm])
@pytest.mark.parametrize(("length", "n"), [(LONG, 20), (12, 70)])
def test_bits_do_not_depend_on_threads(function, length, n):
    a, before = sample("eigh", (length,), (n, n), np.complex128), lib.hg_thread_count()
    try:
        outcomes = []
        for count in (1, 3):
            lib.hg_set_thread_count(count)
            outcomes.append(values_of(function, a))
    finally:
        lib.hg_set_thread_count(before)
    assert_same_bits(*outcomes)


# ---- Large positive definite matrices ----


def large_members(dtype):
    """Hermitian ones that Cholesky serves, and their neighbours that it must not."""
    definite = with_spectrum(np.geomspace(1, 1e-2, 150), (), dtype=dtype, symmetric=True)
    definite = (definite + adjoint(definite)) / 2
    indefinite, skewed = definite.copy(), definite.copy()
    indefinite[-1, 0] = indefinite[0, -1] = 3
    skewed[-1, -2] += 0.01
    return definite, indefinite, skewed


@each_dtype
@pytest.mark.parametrize("index", range(3))
def test_large_hermitian_systems(dtype, index):
    a, b = large_members(dtype)[index], normal((150, 2), dtype)
    wide, tolerance = a.astype(np.result_type(dtype, float)), 1000 * np.finfo(dtype).eps
    inverse = np.linalg.inv(wide)
    assert_close(linalg.inv(a), inverse, tolerance)
    assert_close(linalg.solve(a, b), inverse @ b, tolerance)
    assert_close(np.stack(linalg.slogdet(a))[:, 0], np.array(np.linalg.slogdet(wide)), tolerance)
    assert_close(jt.grad(lambda a: linalg.slogdet(a)[1].sum())(a), adjoint(inverse), tolerance)
    to_b = jt.grad(lambda b: linalg.solve(a, b).real.sum())(b)
    assert_close(to_b, adjoint(inverse) @ np.ones(b.shape), tolerance)


def test_a_large_kernel_matrix_with_a_repeated_point_is_singular():
    points = np.append(np.arange(1.0, 150), 7)  # LU is exact on these, and Cholesky is not
    with pytest.raises(np.linalg.LinAlgError, match="inv: the matrix is singular"):
        linalg.inv(2 * np.minimum.outer(points, points)).sync()


# ---- Phases ----


def test_numpy_picks_between_equal_anchors():
    a = np.tile([[5, 0, 0], [0, 1, 1j], [0, -1j, 1]], (6, 1, 1))
    with kernels_only(but=["phases_forward"]):
        got = values_of(linalg.eigh, a)
    assert_all_close(got, expected_eigh(a))


# ---- Stacks of a few large matrices ----


@each_dtype
def test_a_few_large_systems_with_a_shared_side(dtype):
    a, b = sample("solve", (2, 1), (170, 170), dtype), normal((170, 170), dtype)
    inverse = np.linalg.inv(a.astype(np.result_type(dtype, float)))
    to_a = jt.grad(lambda a: np.linalg.solve(a, b).real.sum())(a)
    expected = -adjoint(inverse) @ np.ones(b.shape) @ adjoint(inverse @ b)
    assert_close(to_a, expected, 1000 * np.finfo(dtype).eps)
