"""The engine's mathematical functions keep to docs/accuracy.md on the instruction set in use."""

import itertools
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special
from test_vector_loops import (
    DTYPES,
    assert_same_bits,
    at_the_edge,  # noqa: F401
    check_every_layout,
    mixed_values,
    vector_loop,
)

import hatchgrad as jt
from hatchgrad._ops import elementwise

TABLE = (Path(__file__).parents[2] / "docs" / "accuracy.md").read_text()
MAX_ULPS = {
    name: float(bound)
    for names, bound in re.findall(r"^\| (`.*`) \| ([\d.]+) \|$", TABLE, re.MULTILINE)
    for name in re.findall(r"`(\w+)`", names)
}
SAMPLES = 4000
LONG = np.longdouble

pytestmark = [
    pytest.mark.skipif(np.finfo(LONG).nmant <= 52, reason="the references need a long double"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def in_long_double(function):
    """Of a function of mpmath's."""

    def one(x):
        with mpmath.workprec(70):
            fraction, exponent = mpmath.frexp(function(mpmath.mpf(float(x))))
            high = float(fraction)
            return np.ldexp(LONG(high) + LONG(float(fraction - high)), max(exponent, -5000))

    return np.vectorize(one, [LONG])


BY_FORMULA = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": lambda x: np.where(x < 0.25, np.log(x / (1 - x)), 2 * np.arctanh(2 * x - 1)),
    "sech2": lambda x: 1 / np.cosh(x) ** 2,
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    "xlog1py": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log1p(y)),
}
BY_MPMATH = {
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "ndtr": mpmath.ncdf,
    "gammaln": mpmath.loggamma,
    "psi": mpmath.digamma,
}
OF_TWO = ("power", "arctan2", "hypot", "logaddexp", "xlogy", "xlog1py")


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 2, 3, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), -0.0, np.nan], dtype)


def any_bits(rng, dtype, count):
    values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.where(np.isnan(values), np.nan, values)  # no signalling NaNs


def arguments(name, dtype):
    rng, n = np.random.default_rng(0), SAMPLES
    if name in BY_MPMATH:
        reaches, n = (1e-3, 1, 3, 9, 15, 40), n // 40
        x = np.concatenate([rng.uniform(-reach, reach, n) for reach in reaches], dtype=dtype)
        if name in ("erf", "erfc", "ndtr"):
            return [np.concatenate([x, np.fmod(any_bits(rng, dtype, n), 40)])]
        near_roots = rng.choice([1, 2, 1.4616321449683623], n) + np.geomspace(1e-6, 0.1, n)
        return [abs(np.concatenate([x, any_bits(rng, dtype, n), near_roots], dtype=dtype))]
    ranges = [rng.uniform(-reach, reach, n) for reach in (1e-3, 1, 3, 10, 105, 750, 1100, 2e5)]
    near_one, turns = 1 + ranges[0], rng.integers(1, 60_000, n) * (np.pi / 2)
    x = np.concatenate([any_bits(rng, dtype, n), *ranges, near_one, turns], dtype=dtype)
    if name not in OF_TWO:
        return [np.concatenate([x, edges(dtype)])]
    y = np.concatenate([rng.permutation(part) for part in np.split(x, 11)])
    pairs = [(x, y), (x, rng.permutation(x)), zip(*itertools.product(edges(dtype), repeat=2))]
    if name == "power":
        whole_range = rng.uniform(-1.06, 1.01, len(x)) * np.log(np.finfo(dtype).max)
        pairs += [(abs(x), whole_range / np.log(abs(x))), (x, rng.integers(-36, 37, len(x)) / 2)]
    return [np.concatenate(parts, dtype=dtype) for parts in zip(*pairs)]


def errors_in_ulps(name, dtype, loop):
    inputs = arguments(name, dtype)
    if name in BY_MPMATH:
        inputs = [inputs[0][np.isfinite(inputs[0]) & (inputs[0] != 0)]]
        reference = in_long_double(BY_MPMATH[name])
    else:
        reference = BY_FORMULA.get(name) or getattr(np, name)
    exact = reference(*(x.astype(LONG) for x in inputs))
    rounded, got = exact.astype(dtype), loop(*inputs, np.empty_like(inputs[0]))
    finite, size = np.isfinite(rounded), abs(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    if name == "logaddexp":  # its two terms may cancel
        size = np.maximum(size, abs(np.maximum(*inputs)))
    else:
        np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    ulp = np.spacing(np.minimum(size, np.nextafter(np.finfo(dtype).max, 0)))
    return (abs(got - exact) / ulp)[finite]


def own_loop(name, dtype):
    loop = vector_loop(name, dtype)
    if loop is None and not jt._graph.engine.lib.hg_instruction_set() and hasattr(np, name):
        pytest.skip("NumPy's loop serves on the portable path")
    return loop


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", MAX_ULPS)
def test_error_in_ulps(name, dtype):
    assert errors_in_ulps(name, dtype, own_loop(name, dtype)).max() <= MAX_ULPS[name]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", MAX_ULPS)
def test_a_result_does_not_depend_on_its_place(name, dtype, at_the_edge):  # noqa: F811
    loop, inputs = own_loop(name, dtype), mixed_values(dtype, 2 if name in OF_TWO else 1)
    if name == "power":
        inputs[1][::3] = np.resize([3, -2, 1.5, 12, 1], len(inputs[1][::3]))
        inputs[1][inputs[1] == -1] = -3

    def in_other_company(*arrays):
        spread = [np.stack([x, np.ones_like(x)], -1).ravel() for x in arrays]
        return loop(*spread, np.empty_like(spread[0]))[::2].copy()

    check_every_layout(loop, inputs, in_other_company, at_the_edge)


def from_parts(real, imaginary):
    return np.stack([real, imaginary], -1).view(np.result_type(real, np.complex64))[..., 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("function", [np.exp, np.sign])
def test_complex_functions(function, dtype, at_the_edge):  # noqa: F811
    z, info = from_parts(*arguments("hypot", dtype)), np.finfo(dtype)
    loop = own_loop(function.__name__, z.dtype)
    got = loop(z, np.empty_like(z)).view(dtype)
    exact = function(z.astype(np.clongdouble)).view(LONG)
    rounded = exact.astype(dtype)
    finite, ulp = np.isfinite(rounded), np.spacing(np.minimum(abs(rounded), info.max / 2))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (abs(got - exact) / ulp)[finite].max() <= 4

    def one_by_one(z):
        return np.concatenate([loop(each, np.empty_like(each)) for each in z.reshape(-1, 1)])

    check_every_layout(loop, [from_parts(*mixed_values(dtype, 2))], one_by_one, at_the_edge)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["chain", "chain_both"])
def test_complex_products_of_the_chain_rule(name, dtype, at_the_edge):  # noqa: F811
    def by_parts(x, y):
        real, imaginary = x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real
        vanishes = (x == 0) | (y == 0) & (name == "chain_both")
        return np.where(vanishes, 0, from_parts(real, imaginary))

    parts = np.random.default_rng(0).standard_normal((4, 200)).astype(dtype)
    parts[abs(parts) < 0.7] = 0
    x, y = from_parts(*parts[:2]), from_parts(*parts[2:])
    y[::7] = np.nan
    loop = vector_loop(name, x.dtype)
    if loop is not None:  # the portable path has only the plain loop
        check_every_layout(loop, [x, y], by_parts, at_the_edge)
    x, y = np.resize(x, 5000), np.resize(y, 5000)
    y[::9] = complex(np.inf, np.nan)  # of which C's product makes infinities
    op = getattr(elementwise, name)
    few_at_once = [
        op(jt.array(a), jt.array(b)).data for a, b in zip(*np.reshape([x, y], (2, 5, -1)))
    ]
    assert_same_bits(op(jt.array(x), jt.array(y)).data, np.concatenate(few_at_once))
    is_plain = ~np.isinf(y)
    assert_same_bits(np.concatenate(few_at_once)[is_plain], by_parts(x, y)[is_plain])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", [name for name in [*BY_FORMULA, *BY_MPMATH] if name != "sech2"])
def test_scipys_functions_at_edges_and_negative_numbers(name, dtype):
    ufunc = getattr(scipy.special, name)
    values = np.concatenate([edges(dtype), np.arange(-30.3, 0, 0.25), [-1e6 - 0.25]], dtype=dtype)
    inputs = np.meshgrid(*[values] * ufunc.nin)
    got = ufunc(*map(jt.array, inputs)).data
    expected, info = ufunc(*(x.astype(float) for x in inputs)).astype(dtype), np.finfo(dtype)
    if name == "gammaln":  # SciPy overflows on the way to -log(x)
        subnormal = abs(values) == info.smallest_subnormal
        expected[subnormal] = -np.log(abs(values[subnormal]))
    assert got.dtype == dtype
    np.testing.assert_allclose(got, expected, rtol=1e-12 + 8 * info.eps, atol=info.tiny)
    assert_same_bits(got[expected == 0], expected[expected == 0])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_results_that_the_dtype_can_hold_are_exact(dtype):
    def run(function, *arrays):
        return jt.compile(function)(*arrays).data.tolist()

    counts = np.arange(11, dtype=dtype)
    tens, twos = (np.array([base**n for n in range(11)], dtype) for base in (10, 2))
    assert run(lambda n: 10**n, counts) == tens.tolist()
    assert run(lambda n: 2 ** (9 * n), counts) == [2 ** (9 * n) for n in range(11)]
    assert run(lambda n: (n**4) ** 0.75, counts) == run(lambda n: n**3, counts)
    assert run(lambda n: n**3, counts) == [n**3 for n in range(11)]
    assert run(np.exp2, counts) == twos.tolist()
    assert run(np.log2, twos) == counts.tolist()
    if jt._graph.engine.lib.hg_instruction_set():  # NumPy's own loops do not promise these
        assert run(np.log10, tens) == counts.tolist()
        assert run(np.cbrt, counts * counts * counts) == counts.tolist()
    assert run(np.hypot, 3 * counts, 4 * counts) == (5 * counts).tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("exponent", [0, 0.5, -0.5, 1, -1, 2, -2, 3, 2.5, -12, 17, 0.3])
def test_one_exponent_for_all_elements(exponent, dtype):
    (x,), info = mixed_values(dtype, 1), np.finfo(dtype)
    got = own_loop("power", dtype)(x, np.broadcast_to(dtype.type(exponent), x.shape), x.copy())
    expected = np.sqrt(x) if exponent == 0.5 else np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(got, expected, rtol=2 * info.eps)
    assert_same_bits(got[expected == 0], expected[expected == 0])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("exponent", [0.25, -2.25, 1.75, 30.125])
def test_derivatives_of_a_fractional_power(exponent, dtype):
    """Also where the power itself overflows or underflows, and its slope does not."""
    info = np.finfo(dtype)
    x = np.concatenate([edges(dtype), np.geomspace(info.tiny, info.max / 2, 999)], dtype=dtype)
    slope = jt.grad(lambda x: (x**exponent).sum())
    bend = jt.grad(lambda x: slope(x).sum())
    lower = (x.astype(LONG) ** (exponent - 1)).astype(dtype)
    for version in (slope, jt.compile(slope), jt.vmap(slope)):
        np.testing.assert_allclose(version(x).data, exponent * lower, 4 * info.eps, info.tiny)
    x = np.linspace(0.5, 3, 9, dtype=dtype)
    expected = exponent * (exponent - 1) * x.astype(float) ** (exponent - 2)
    np.testing.assert_allclose(bend(x).data, expected, 4 * info.eps)
