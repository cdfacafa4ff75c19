"""The kernels of native/sequences/, against NumPy and SciPy on random shapes and layouts."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal

import hatchgrad as jt
from hatchgrad._graph.op import HostOp
from hatchgrad._ops import interpolation, lookups, sliding
from hatchgrad._ops.elementwise import Ufunc

INEXACT = ["float32", "float64", "complex64", "complex128"]
EVERY = [*INEXACT, "float16", "bool", "int8", "int32", "int64", "uint64"]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


@pytest.fixture
def rng():
    with np.errstate(all="ignore"):
        yield np.random.default_rng(0)


@pytest.fixture
def without_python(monkeypatch):
    def refuse(op, *_):
        raise AssertionError(f"{op.name} called Python")

    monkeypatch.setattr(HostOp, "run", refuse)


def values(rng, shape, dtype, special=0.0):
    """Small whole numbers, which tie often, and whose sums are exact in any order."""
    x = np.asarray(rng.integers(-4, 5, shape)).astype(dtype)
    if x.dtype.kind == "c":
        x += 1j * rng.integers(-4, 5, shape)
    if x.dtype.kind in "fc":
        is_special = np.asarray(rng.random(shape) < special)
        x[is_special] = rng.choice(SPECIAL, is_special.sum())
    return x


def laid_out(rng, x):
    """A Var with the values of `x`, with its axes in any order, and any steps."""
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, -1, 2], x.ndim)
    stored = np.zeros([x.shape[axis] * abs(step) for axis, step in zip(order, steps)], x.dtype)
    key = (*(slice(None, None, step) for step in steps), ...)
    stored[key] = x.transpose(order)
    return jt.array(stored)[key].transpose(np.argsort(order).tolist())


def any_shape(rng, sizes=(0, 1, 2, 3, 5, 9, 40)):
    return tuple(rng.choice(sizes, rng.integers(1, 4)).tolist())


def assert_equal(got, expected):
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def assert_near(got, expected):
    tolerance = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(np.asarray(got), expected, 0, tolerance, strict=True)


# ---- Scans ----


@pytest.mark.parametrize("dtype", EVERY)
def test_accumulations_have_numpys_values(dtype, rng, without_python):
    ufuncs = [np.add, np.maximum, np.minimum, np.fmax, np.logical_xor]
    ufuncs += [] if "complex" in dtype else [np.multiply]
    ufuncs += [np.logaddexp, np.hypot] if "float" in dtype else []
    for ufunc, special in itertools.product(ufuncs, (0, 0, 0.1)):
        x = values(rng, any_shape(rng), dtype, special)
        axis = int(rng.integers(x.ndim))
        got = jt.differentiable(lambda x: ufunc.accumulate(x, axis))(laid_out(rng, x))  # noqa: B023
        assert_equal(got, ufunc.accumulate(x, axis))


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.fmin, np.logaddexp])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_derivatives_of_accumulations_are_those_of_the_loop(ufunc, axis, rng, without_python):
    x, weights, direction = rng.standard_normal((3, 3, 6, 4))
    x[1, 2, 1] = 0
    x[2, 2:4, 1] = x[2, 3, 2] = 3  # ties

    def by_loop(x):
        return np.stack(list(itertools.accumulate(np.moveaxis(x, axis, 0), ufunc)), axis)

    def derivatives(scan):
        gradient = jt.grad(lambda x: (np.sin(scan(x)) * weights).sum())
        second = jt.grad(lambda x: (gradient(x) * direction).sum())(x)
        return jt.jvp(scan, (x,), (direction,))[1], *jt.jvp(gradient, (x,), (direction,)), second

    with jt.flag_scope(check_gradients=0):
        pairs = zip(derivatives(lambda x: ufunc.accumulate(x, axis)), derivatives(by_loop))
    for got, expected in pairs:
        assert_near(got, np.asarray(expected))


def test_what_a_scan_does_not_use_cannot_spoil_its_gradient():
    x = np.array([2.0, 3.0, np.inf, 5.0])
    assert_equal(jt.grad(lambda x: np.cumprod(x)[1])(x), np.array([3.0, 2, 0, 0]))
    gradient = jt.grad(lambda x: np.sqrt(np.maximum.accumulate(np.sqrt(x)))[2])
    assert_equal(gradient(np.array([0.0, 16, 1])), np.array([0, 1 / 32, 0]))


# ---- Sorts and searches ----


@pytest.mark.parametrize("dtype", EVERY)
def test_positions_break_ties_and_place_nans_as_numpy_does(dtype, rng, without_python):
    for special in (0, 0, 0, 0.05, 0.05, 0.5):
        x = values(rng, any_shape(rng, (1, 2, 17, 70))[:2], dtype, special)
        var, axis = laid_out(rng, x), int(rng.integers(x.ndim))
        assert_equal(np.argmax(var, axis), x.argmax(axis))
        assert_equal(np.argmin(var, axis), x.argmin(axis))
        assert_equal(np.argsort(var, axis), x.argsort(axis, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_in_even_and_uneven_tables(dtype, side, rng, without_python):
    for length, n_keys in itertools.product((0, 1, 2, 3, 8, 100), (0, 1, 9, 1300)):
        even, uneven = np.arange(length) - 4, rng.integers(0, 9, length) ** 2 - 4
        for table in (even.astype(dtype), uneven.astype(dtype), values(rng, length, dtype, 0.3)):
            table, keys = np.sort(table), values(rng, n_keys, dtype, 0.1)
            keys += (rng.integers(0, 2 * length + 1, n_keys) / 2).astype(dtype)
            got = lookups.searchsorted(laid_out(rng, table), laid_out(rng, keys), side)
            assert_equal(got, table.searchsorted(keys, side))


def test_each_example_searches_its_own_table(rng, without_python):
    tables, keys = np.sort(values(rng, (2, 3, 7), "float64")), values(rng, (3, 4, 2), "int64")
    got = jt.vmap(lambda row: jt.vmap(lookups.searchsorted)(row, keys))(tables)
    assert_equal(got, np.array([list(map(np.searchsorted, row, keys)) for row in tables]))


def test_interp_has_numpys_values(rng, without_python):
    for length, special in itertools.product((1, 2, 3, 9), (0, 0, 0.3, 0.3)):
        xp, fp = np.sort(values(rng, length, "float64")), values(rng, length, "float64", special)
        x = values(rng, (5, 9), "float64", 0.1 * (length > 1)) / rng.choice([1, 2], (5, 9))
        got = interpolation.interp(*(laid_out(rng, each) for each in (x, xp, fp)))
        np.testing.assert_allclose(got.numpy(), np.interp(x, xp, fp), 1e-15, 1e-15)


def test_interp_gives_the_gradient_to_the_knot_whose_value_it_takes():
    x, xp = np.array([-1, 0, 1, 1.5, 2, np.inf]), np.array([0.0, 0, 1, 1, 2, 2])
    by_fp = jt.jacobian(lambda fp: np.interp(x, xp, fp))(np.arange(6.0))
    assert_equal(by_fp, np.transpose([np.interp(x, xp, unit) for unit in np.eye(6)]))


# ---- Correlations and filters ----


@pytest.mark.parametrize("dtype", INEXACT)
def test_correlations_with_any_padding(dtype, rng, without_python):
    for _ in range(40):
        rank = rng.integers(1, 4)
        sizes = [(1, 2, 7, 33, 70, 300), (1, 2, 9, 37), (1, 2, 5)][rank - 1]
        kernel_shape, out_shape = rng.choice(sizes, (2, rank))
        padded = values(rng, kernel_shape + out_shape - 1, dtype)
        kernel, signal, widths = values(rng, kernel_shape, dtype), padded, []
        for axis, n in enumerate(padded.shape):
            widths.append(
                rng.integers(-2, n // 2 + 1, 2).tolist() if rng.random() < 0.6 else [0, 0]
            )
            before, after = np.maximum(widths[-1], 0)
            inside = range(before, n - after)
            np.moveaxis(padded, axis, 0)[np.setdiff1d(range(n), inside)] = 0
            dropped = [np.maximum(np.negative(widths[-1]), 0) * (a == axis) for a in range(rank)]
            signal = np.pad(signal.take(inside, axis), dropped, constant_values=np.nan)
        got = sliding.slide(laid_out(rng, signal), laid_out(rng, kernel), widths)
        assert_equal(got, scipy.signal.correlate(padded, kernel.conj(), "valid", "direct"))


@pytest.mark.parametrize("taps", [200, 19_900])
def test_long_correlations_are_accurate_and_the_same_for_any_threads(taps, rng, without_python):
    signal, kernel = (rng.uniform(1, 2, n).astype(np.float32) for n in (20_100, taps))
    default, results = jt.get_num_threads(), []
    try:
        for count in (1, 3):
            jt.set_num_threads(count)
            results.append(sliding.slide(jt.array(signal), jt.array(kernel)).numpy())
    finally:
        jt.set_num_threads(default)
    assert_equal(*results)
    np.testing.assert_allclose(results[0], np.correlate(signal.astype(float), kernel), 1e-6)


def test_the_reference_pads_integers_too(rng):
    signal, kernel = values(rng, 9, "int8"), values(rng, 3, "int8")
    got = sliding.slide(jt.array(signal), jt.array(kernel), [(-2, 1)])
    assert_equal(got, np.correlate(np.append(signal[2:], np.int8(0)), kernel))


@pytest.mark.parametrize("dtype", INEXACT)
def test_recursive_filters_of_any_order(dtype, rng, without_python):
    for n_b, n_a in itertools.product((1, 2, 3, 6, 70), (1, 2, 3, 5)):
        b, a = values(rng, n_b, dtype), values(rng, n_a, dtype) / 32
        a[0] = 1
        x = values(rng, any_shape(rng, (1, 2, 9)), dtype)
        state = values(rng, (*x.shape[:-1], max(n_a, n_b) - 1), dtype)
        for options in ([], [state])[: 1 + bool(state.size)]:
            function = lambda b, a, x, *zi: scipy.signal.lfilter(b, a, x, -1, *zi)  # noqa: E731
            got = jt.differentiable(function)(*(laid_out(rng, v) for v in (b, a, x, *options)))
            expected = function(b, a, x, *options)
            for pair in zip(got, expected) if options else [(got, expected)]:
                assert_near(*pair)


@pytest.mark.parametrize("dtype", INEXACT)
def test_tridiagonal_systems_that_need_pivoting(dtype, rng, without_python):
    solve = jt.differentiable(lambda bands, b: scipy.linalg.solve_banded((1, 1), bands, b))
    for n, width in itertools.product((2, 3, 4, 60), (1, 3)):
        bands, b = values(rng, (3, n), dtype) + np.array(0.3, dtype), values(rng, (n, width), dtype)
        bands[1, 0] = 0
        matrix = np.diag(bands[0, 1:], 1) + np.diag(bands[1]) + np.diag(bands[2, :-1], -1)
        x = np.asarray(solve(laid_out(rng, bands), laid_out(rng, b)))
        assert abs(matrix @ x - b).max() <= 100 * np.finfo(dtype).eps * abs(x).max()


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integer_powers_wrap_and_call_python_only_to_raise(dtype, rng, monkeypatch):
    bases, exponents = values(rng, (9, 1), dtype), rng.integers(0, 70, 11).astype(dtype)
    with pytest.raises(ValueError, match="negative"):
        (jt.array(bases) ** laid_out(rng, np.append(exponents, np.int8(-1)))).numpy()
    monkeypatch.delattr(Ufunc, "run")
    assert_equal(laid_out(rng, bases) ** laid_out(rng, exponents), bases**exponents)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integer_powers_in_a_loop(dtype, rng):
    bases, exponents = values(rng, (5,), dtype), rng.integers(0, 70, (9, 5)).astype(dtype)

    @jt.compile
    def run(exponents):
        return jt.scan(lambda last, n: ((last + bases) ** n, 3**n), bases, exponents)

    expected = bases
    for n in exponents:
        expected = (expected + bases) ** n
    last, rows = run(exponents)
    assert_equal(last, expected)
    assert_equal(rows, 3**exponents)
    exponents[6, 2] = -1
    with pytest.raises(ValueError, match="negative"):
        run(exponents)[0].numpy()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_constant_integer_powers_wrap(dtype, rng):
    bases = values(rng, (9,), dtype)
    for exponent in 0, 1, 2, 3, 6, 13, 127:
        assert_equal(laid_out(rng, bases) ** exponent, bases**exponent)


# ---- In plans ----

TAPS = np.array([1.0, -0.5, 0.25])
COMMON_OPS = {
    "scans": lambda x: np.cumsum(x) + np.cumprod(x) + np.logaddexp.accumulate(x) + x.prod(),
    "sorts": lambda x: np.sort(x) + x[np.argmax(x)] + x[np.argmin(x)] + np.argsort(x),
    "order statistics": lambda x: np.median(x) + np.quantile(x, 0.3) + x,
    "searches": lambda x: np.digitize(x, np.sort(TAPS)) + np.searchsorted(np.sort(x), x[0]) + x,
    "interp": lambda x: np.interp(x, np.linspace(-1, 1, 8), x),
    "convolutions": lambda x: np.convolve(x, x[:3], "same") + np.correlate(x, TAPS, "same"),
    "images": lambda x: scipy.ndimage.gaussian_filter(x.reshape(2, 4), 0.7).ravel(),
    "filters": lambda x: scipy.signal.lfilter(x[:2], TAPS, x),
    "sections": lambda x: scipy.signal.sosfilt(np.tile(TAPS, (2, 2)), x),
    "tridiagonal": lambda x: scipy.linalg.solve_banded((1, 1), np.stack([x, x + 9, x]), x),
}


@pytest.mark.parametrize("name", COMMON_OPS)
def test_a_plan_runs_common_ops_and_their_gradients_without_python(name, rng, without_python):
    op, x = COMMON_OPS[name], rng.uniform(-1, 1, 8)

    def by_scan(x):
        return jt.fori_loop(0, 3, lambda _, x: np.sin(op(x)), x).sum()

    def unrolled(x):
        return np.sin(op(np.sin(op(np.sin(op(x)))))).sum()

    with jt.flag_scope(check_gradients=0):
        compiled = jt.compile(jt.value_and_grad(by_scan))
        compiled(x + 0.01)
        value, gradient = compiled(x)
        np.testing.assert_allclose(gradient, jt.grad(unrolled)(x), 1e-10, 1e-13)
    np.testing.assert_allclose(value, unrolled(x), 1e-11)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64"])
def test_short_exact_reductions_in_a_loop(dtype, rng):
    def reductions(x):
        return [f(x + x[::-1]) for f in (np.sum, np.prod, np.max, np.min, np.any, np.all)]

    rows = rng.integers(-3, 4, (9, 13)).astype(dtype)
    _, results = jt.scan(lambda carry, x: (carry, reductions(x)), 0.0, rows)
    np.testing.assert_array_equal(results, np.transpose([reductions(x) for x in rows]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_short_counts_in_a_loop(axis, dtype, rng):
    def counts(x):
        masks = x, x != x[::-1], x.real > 0, np.isnan(x), x.real < 1
        return [f(mask, axis) for f in (np.any, np.all, np.count_nonzero) for mask in masks]

    rows = rng.choice([0, -0.0, 0, 1, -2, np.nan, np.inf], (40, 2, 5)).astype(dtype)
    rows[:2] = np.reshape([0, 1], (2, 1, 1))
    _, results = jt.scan(lambda carry, x: (carry, counts(x)), 0.0, rows)
    for got, expected in zip(results, zip(*map(counts, rows)), strict=True):
        assert_equal(got, np.array(expected))
