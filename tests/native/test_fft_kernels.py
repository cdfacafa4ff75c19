"""The engine's Fourier transforms, against NumPy's in long double."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.fft
from helpers import assert_close

import hatchgrad as jt
from hatchgrad._ops.fft import Transform

NAMES = ["fft", "ifft", "rfft", "irfft"]
PRECISIONS = [np.float32, np.float64]
# Each radix, lengths that fill no vector, large prime factors, and both sides of each threshold.
LENGTHS = [*range(1, 36), 47, 49, 53, 63, 64, 66, 77, 94, 106, 121, 127, 128, 130, 169, 243, 256]
LENGTHS += [257, 360, 512, 513, 625, 1000, 1009, 1026, 2018, 2048, 2209, 4096]


@pytest.fixture
def natively(monkeypatch):
    """Makes it an error for the kernel to decline."""
    monkeypatch.delattr(Transform, "compute")


def sample(name, shape, precision, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape)).astype(precision)
    return real if name == "rfft" else real + 1j * imaginary


def errors_in_epsilons(name, x, got, *args):
    """The relative error of each line, in the 2-norm. `args` are n, axis and norm."""
    function, axis = getattr(np.fft, name), args[1]
    exact = function(x.astype(np.result_type(x, np.longdouble)), *args)
    assert (got.shape, got.dtype) == (exact.shape, function(x, *args).dtype)
    sizes = [np.sqrt((abs(y) ** 2).sum(axis)) for y in (got - exact, exact)]
    return sizes[0] / sizes[1] / np.finfo(x.dtype).eps


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_length(name, precision, natively):
    for n in LENGTHS:
        size = n // 2 + 1 if name == "irfft" else n
        for shape, axis in [((size,), 0), ((17, size), 1), ((size, 17), 0)][: 3 if n < 1030 else 1]:
            x = sample(name, shape, precision)
            got = getattr(np.fft, name)(jt.array(x), n, axis).data
            errors = errors_in_epsilons(name, x, got, n, axis)
            assert np.sqrt(np.mean(errors**2)) < 3, (n, shape)


LAYOUTS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1, :, ::-1],
    lambda x: x[:, ::2, 1::3],
    lambda x: x[:1, :1],
    lambda x: x[:, :1, 2:3],
    lambda x: np.broadcast_to(x[:, :1], x.shape),
]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(3, 18, 35), (70, 2, 75)])
def test_every_axis_of_every_layout(name, precision, shape, natively):
    x, norms = sample(name, shape, precision), itertools.cycle([None, "ortho", "forward", None])
    for layout, axis in itertools.product(LAYOUTS, range(3)):
        args = max(layout(x).shape[axis], 2), axis, next(norms)
        got = getattr(np.fft, name)(layout(jt.array(x)), *args).data
        errors = errors_in_epsilons(name, layout(x), got, *args)
        assert np.sqrt(np.mean(errors**2)) < 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n", [2**15, 3**9, 20_011])
def test_long_lines_are_as_accurate_as_numpys(name, n, natively):
    x = sample(name, (n // 2 + 1 if name == "irfft" else n,), np.float64)
    ours, numpys = (np.asarray(getattr(np.fft, name)(y, n)) for y in (jt.array(x), x))
    bound = 1.25 * errors_in_epsilons(name, x, numpys, n, 0)
    assert errors_in_epsilons(name, x, ours, n, 0) < max(bound, 1.5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(1,), (2,), (9,), (10,), (128,), (135,), (106,), (12, 9)])
def test_gradients_are_products_with_the_adjoint_matrix(name, shape, natively):
    function, n = getattr(np.fft, name), shape[0]
    x = sample(name, (n // 2 + 1 if name == "irfft" else n, *shape[1:]), np.float64)
    g = sample("rfft" if name == "irfft" else "fft", function(x, n, 0).shape, np.float64, seed=1)
    units = np.eye(len(x))
    expected = (function(units, n).conj() @ g).real
    if name != "rfft":
        expected = expected + 1j * (function(1j * units, n).conj() @ g).real

    def pulled(g):
        return jt.grad(lambda x: (function(x, n, 0) * g.conj()).real.sum())(x)

    assert_close(pulled(g), expected, atol=1e-12)
    assert_close(jt.compile(pulled)(g), expected, atol=1e-12)
    # The adjoint of the adjoint is the transform again.
    again = jt.grad(lambda g: (pulled(g) * x.conj()).real.sum())(g)
    assert_close(again, function(x, n, 0), atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(8,), (135,), (256,), (106,), (20, 12)])
def test_what_is_not_finite_spreads_as_in_numpy(name, bad, shape):
    for place in (0, 3, -1):
        x = sample(name, shape, np.float64)
        x.flat[place] = bad
        with np.errstate(all="ignore"):
            expected = getattr(np.fft, name)(x)
        got = getattr(np.fft, name)(jt.array(x)).data
        np.testing.assert_allclose(got.view(float), expected.view(float), atol=1e-12)


@pytest.mark.parametrize("n", [6, 7])
def test_a_declined_adjoint_keeps_its_weights(n):
    def pulled(g):
        return jt.grad(lambda x: np.fft.irfft(np.fft.rfft(x) * g, n)[:, 1].sum())(np.ones((2, n)))

    g = sample("fft", (2, n // 2 + 1), np.float64)
    g[1] = np.nan
    assert_close(pulled(g)[0], (np.fft.irfft(np.fft.rfft(np.eye(n)) * g[0], n)[:, 1]), atol=1e-15)


@pytest.mark.parametrize("n", [4, 7, 106, 128, 135])
def test_the_ends_of_a_real_spectrum_have_numpys_angles(n, natively):
    x = -1 - (-1.0) ** np.arange(n)
    ends = [0] if n % 2 else [0, -1]
    assert np.angle(np.fft.rfft(jt.array(x)).data[ends]).tolist() == [np.pi] * len(ends)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16, np.float32])
@pytest.mark.parametrize("name", NAMES)
def test_other_dtypes_and_no_lines(name, dtype, natively):
    x, function = (np.arange(12).reshape(2, 6) % 5).astype(dtype), getattr(np.fft, name)
    got = function(jt.array(x)).data
    np.testing.assert_allclose(got, function(x.astype(float)), atol=8 * np.finfo(got.dtype).eps)
    assert function(jt.array(x[:0])).data.shape == function(x[:0]).shape


@pytest.mark.parametrize("function", [scipy.fft.dct, scipy.fft.dst, scipy.fft.idct])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_cosine_and_sine_transforms(function, number, natively):
    for precision, n in itertools.product(PRECISIONS, [2, 5, 200]):
        x = sample("rfft", (n, 3), precision)
        got = jt.differentiable(function)(jt.array(x), number, axis=0).data
        exact = function(x.astype(np.longdouble), number, axis=0)
        assert got.dtype == precision
        assert abs(got - exact).max() < 4 * np.finfo(precision).eps * abs(exact).max()


def test_threads_share_and_drop_plans(natively):
    """There are more lengths than the cache has room for."""

    def errors(seed):
        for n in np.random.default_rng(seed).permutation(np.arange(40, 140)).tolist():
            x = sample("fft", (n,), np.float64, seed)
            yield abs(np.fft.fft(jt.array(x)).data - np.fft.fft(x)).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(lambda seed: max(errors(seed)), range(4))) < 1e-13
