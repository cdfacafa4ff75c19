"""The kernels for one large matrix, and the products in tiles, against NumPy and the callbacks."""

import numpy as np
import pytest
import scipy.linalg
from stacks import (
    adjoint,
    assert_all_close,
    assert_same_bits,
    callbacks_only,
    each_dtype,
    each_real_dtype,
    gradients_of,
    in_double,
    kernels_only,
    normal,
    one_blas_thread,
    sample,
    values_of,
    with_spectrum,
)

import hatchgrad as jt
from hatchgrad import linalg

LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.copy().mT,
    lambda x: np.repeat(x, 2, -1)[..., ::2],
    lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    lambda x: x[..., ::-1, :].copy()[..., ::-1, :],
]


@pytest.fixture(autouse=True)
def _quiet_blas():
    with one_blas_thread():
        yield


def assert_small(residual, scale, dtype, ulps=200):
    assert abs(residual).max() <= ulps * np.finfo(dtype).eps * scale


@each_dtype
def test_products_of_any_shape_and_layout(dtype):
    rng = np.random.default_rng(0)
    for seed in range(80):
        n, k, m = rng.choice([1, 1, 2, 3, 7, 16, 33, 65, 71, 100, 129, 200, 259], 3)
        stack = [(), (), (), (5,)][seed % 4]
        a, b = normal((*stack, n, k), dtype, seed), normal((k, m), dtype, seed + 1)
        left, right = (LAYOUTS[i] for i in rng.integers(len(LAYOUTS), size=2))
        (got,) = values_of(lambda x, y: left(x) @ right(y), a, b)  # noqa: B023
        assert_small(got - a.astype(in_double(dtype)) @ b, k, dtype, ulps=16)


@each_dtype
def test_a_matrix_times_its_transpose_is_symmetric(dtype):
    a = normal((131, 70), dtype)
    for x in (a, a.T):
        (got,) = values_of(lambda x: x @ x.T, x)
        assert (got == got.T).all()
        assert_small(got - x @ x.T, len(a), dtype, ulps=16)


def test_inf_and_nan_stay_in_their_rows_and_columns():
    a, b = normal((70, 131)), normal((131, 75), seed=1)
    a[3, 130], b[0, 74] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(values_of(np.matmul, a, b)[0], a @ b, atol=1e-12)


OPS = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a.mT[:, :53] + 1),
    "solve for a vector": lambda a: linalg.solve(a, a[0]),
    "solve_triangular": lambda a: linalg.solve_triangular(
        a + 9 * np.eye(len(a), dtype=a.dtype), a, "C"
    ),
    "slogdet": lambda a: linalg.slogdet(a)[1],
    "cholesky": linalg.cholesky,
    "qr": linalg.qr,
    "eigh": lambda a: linalg.eigh(a, "U"),
    "svd": linalg.svd,
}


@each_dtype
@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients_are_those_of_lapack(name, dtype):
    a = sample(name, (), (139, 139), dtype)
    got = values_of(OPS[name], a) + gradients_of(OPS[name], a)
    with callbacks_only():
        expected = values_of(OPS[name], a) + gradients_of(OPS[name], a)
    # A vector's error is eps over its gap, and the gaps are below 1 / 139.
    assert_all_close(got, expected, ulps=400 * (139 if name in ("eigh", "svd") else 1))


@pytest.mark.parametrize("name", OPS)
def test_no_callback_runs(name):
    a = sample(name, (), (100, 100), np.float64)
    with kernels_only():
        gradients_of(OPS[name], a)


@each_dtype
def test_solves_are_backward_stable(dtype):
    a = with_spectrum(np.geomspace(1, np.finfo(dtype).eps ** 0.5, 270), (), dtype=dtype)
    for n, width in [(270, 1), (270, 49), (20, 1600)]:
        part, b = a[:n, :n], normal((n, width), dtype)
        (x,) = values_of(linalg.solve, part, b)
        assert_small(part @ x - b, abs(x).max(), dtype, ulps=20)


@each_real_dtype
@pytest.mark.parametrize("shape", [(150, 101), (101, 150), (300, 9), (9, 300)])
def test_rectangles(dtype, shape):
    a, k = normal(shape, dtype), min(shape)
    assert_all_close(values_of(linalg.qr, a), np.linalg.qr(a))
    u, s, vh = values_of(linalg.svd, a)
    assert_all_close([s, u * s @ vh], [np.linalg.svd(a, compute_uv=False), a])
    assert_small(np.stack([u.T @ u, vh @ vh.T]) - np.eye(k), 1, dtype)
    assert (vh.max(1) >= -0.9999 * vh.min(1)).all()


SPECIAL = {
    "identity": np.eye(100),
    "zero": np.zeros((100, 100)),
    "rank one": np.ones((100, 100)),
    "ties": with_spectrum(np.arange(100) // 25, (), symmetric=True),
    "graded": with_spectrum(np.geomspace(1, 1e-30, 100), (), symmetric=True),
    "tiny": 1e-300 * sample("eigh", (), (100, 100), np.float64),
    "huge": 1e300 * sample("eigh", (), (100, 100), np.float64),
}


@pytest.mark.parametrize("kind", SPECIAL)
def test_spectra_of_special_matrices(kind):
    a = SPECIAL[kind]
    (w, v), (u, s, vh) = values_of(linalg.eigh, a), values_of(linalg.svd, a)
    assert_small(np.stack([v * w @ v.T, u * s @ vh]) - a, s[0], float)
    assert_small(np.stack([x @ adjoint(x) for x in (v, u, vh)]) - np.eye(100), 1, float)
    assert_small(w - np.linalg.eigvalsh(a), s[0], float)


def test_a_block_keeps_its_own_accuracy():
    a = sample("eigh", (), (99, 99), np.float64)
    w, _ = values_of(linalg.eigh, scipy.linalg.block_diag(a, 1e20))
    assert_all_close([w[:-1]], [np.linalg.eigvalsh(a)])


@pytest.mark.parametrize("name", ["inv", "solve", "cholesky"])
def test_a_singular_matrix_raises(name):
    a = sample("cholesky", (), (139, 139), np.float64)
    a[77], a[:, 77] = 0, 0
    with pytest.raises(np.linalg.LinAlgError, match=r"singular|not positive definite"):
        values_of(OPS[name], a)


@pytest.mark.parametrize("name", ["eigh", "svd"])
@pytest.mark.parametrize("place", [(0, 0), (0, 99), (50, 70), (98, 99)])
def test_spectra_refuse_nan(name, place):
    a = np.eye(100)
    a[place] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="NaN or inf"):
        values_of(OPS[name], a)


@pytest.mark.parametrize("name", OPS)
def test_any_number_of_threads_gives_the_same_bits(name):
    a, results, default = sample(name, (), (265, 265), np.float64), [], jt.get_num_threads()
    try:
        for count in (1, 3):
            jt.set_num_threads(count)
            with jt.flag_scope(check_gradients=0):
                results.append(gradients_of(OPS[name], a))
    finally:
        jt.set_num_threads(default)
    assert_same_bits(*results)
