"""Special functions run without Python: by the engine's vector loops, or by SciPy's own."""

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from helpers import assert_close, run_script
from test_accuracy import LONG, edges, in_long_double

import hatchgrad as jt
from hatchgrad._graph.engine import lib
from hatchgrad._ops.special import _Result
from hatchgrad._rules.scipy.special.pointwise import Pointwise

DTYPES = [np.dtype(np.float32), np.dtype(np.float64)]
MAX_ULPS = 8
has_own_loops = pytest.mark.skipif(
    lib.hg_instruction_set() == lib.HG_PORTABLE or np.finfo(LONG).nmant <= 52,
    reason="SciPy's loops serve on the portable path, and the references need a long double",
)


@pytest.fixture
def natively(monkeypatch):
    """Makes it an error to call a ufunc from Python."""
    monkeypatch.setattr(_Result, "run", None)


def exact_erfcinv(y):
    """Newton's steps from SciPy's value, which has half of the digits at the least."""
    x = mpmath.mpf(sp.erfcinv(float(y)))
    for _ in range(2):
        x += (mpmath.erfc(x) - y) * mpmath.exp(x * x) * mpmath.sqrt(mpmath.pi) / 2
    return x


def spread(low, high, both_signs=False):
    def samples(rng, count):
        even = rng.uniform(low, min(high, 20), count)
        sizes = np.append(even, np.exp(rng.uniform(np.log(low), np.log(high), count)))
        return sizes * rng.choice([-1, 1], len(sizes)) if both_signs else sizes

    return samples


OWN = {
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(mpmath.fmul(x, x, exact=True)), (1e-3, 9, 1)),
    "erfinv": (mpmath.erfinv, (1e-8, 1, 1)),
    "erfcinv": (exact_erfcinv, (1e-300, 2)),
    "ndtri": (lambda p: -mpmath.sqrt(2) * exact_erfcinv(2 * p), (1e-37, 1)),
    "log_ndtr": (
        lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
        (1e-2, 1e4, 1),
    ),
    "entr": (lambda x: -x * mpmath.log(x), (1e-30, 1e30)),
    "i0": (lambda x: mpmath.besseli(0, x), (1e-3, 91, 1)),
    "i1": (lambda x: mpmath.besseli(1, x), (1e-3, 91, 1)),
    "i0e": (lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), (1e-3, 1e6, 1)),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), (1e-3, 1e6, 1)),
}


def largest_error_in_ulps(got, exact):
    return (abs(got - exact) / np.spacing(abs(exact).astype(got.dtype))).max()


@has_own_loops
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", OWN)
def test_error_in_ulps(name, dtype, natively, count=40):
    reference, reach = OWN[name]
    x = spread(*reach)(np.random.default_rng(0), count).astype(dtype)
    x = x[abs(x) > np.finfo(dtype).tiny]
    got = getattr(sp, name)(jt.array(x)).data
    assert largest_error_in_ulps(got, in_long_double(reference)(x)) <= MAX_ULPS


@has_own_loops
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("s", [1.0625, 2, 3, 4.5])
def test_the_error_of_zeta(s, dtype, natively, count=8):
    q = spread(1e-3, 1e6)(np.random.default_rng(0), count).astype(dtype)
    exact = in_long_double(lambda q: mpmath.zeta(s, q))(q)
    assert largest_error_in_ulps(sp.zeta(s, jt.array(q)).data, exact) <= MAX_ULPS


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", [*OWN, "zeta"])
def test_edges_are_scipys_in_any_company(name, dtype, natively):
    info, function = np.finfo(dtype), getattr(sp, name)
    values = [*edges(dtype), -30.25, -3.75, -0.25, 1 - info.eps, 1.5, 8, 12, 40, 1e5]
    values = np.array(values, dtype)
    if name in ("erfcinv", "ndtri", "erfinv", "i1", "i1e", "entr", "zeta"):
        values = values[abs(values) != info.smallest_subnormal]  # where SciPy loses all digits
    orders = np.array([np.nan, -1, 0.5, 1, 1.5, 2, 3, 6, 25], dtype)
    inputs = np.meshgrid(orders, values) if name == "zeta" else [values]
    got = function(*map(jt.array, inputs)).data
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(float) for x in inputs)).astype(dtype)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, expected, rtol=1e-13 + 16 * info.eps, atol=info.tiny)
    alone = [function(*map(jt.array, each)).data for each in zip(*map(np.ravel, inputs))]
    np.testing.assert_array_equal(got.ravel(), alone)


LAYOUTS = [
    lambda x, y: (x, y),
    lambda x, y: (x.T, y.T),
    lambda x, y: (x[:, :1], y[::-1, ::2]),
    lambda x, y: (x[0, 0, 0], y[:, 1:2, :1]),
    lambda x, y: (x[0, :, ::3], y[:1, :, :2]),
    lambda x, y: (x[0, 0, 0], y[1, 1, 1]),
    lambda x, y: (x[:0], y[0]),
]
BORROWED = {
    "betaln": sp.betaln,
    "gammainc": sp.gammainc,
    "j0": lambda x, y: sp.j0(x),
    "complex jv": lambda x, y: sp.jv(x, y + 1j),
    "hyp2f1": lambda x, y: sp.hyp2f1(x, y, 3, 0.25),
    "airy": lambda x, y: np.stack(sp.airy(y)),
    "whole order": lambda x, y: sp.eval_legendre((3 * x).astype(int), y),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", BORROWED)
def test_borrowed_loops_give_scipys_bits_on_every_layout(name, dtype, natively):
    def results(x, y):
        return [BORROWED[name](*layout(x, y)) for layout in LAYOUTS]

    x, y = np.random.default_rng(0).uniform(0.1, 2, (2, 3, 4, 5)).astype(dtype)
    for found in (results(jt.array(x), jt.array(y)), jt.compile(results)(x, y)):
        for got, expected in zip(found, results(x, y), strict=True):
            np.testing.assert_array_equal(got.data, expected, strict=True)


def test_a_borrowed_loop_heeds_the_error_state():
    @jt.compile
    def steps(x):
        return jt.fori_loop(0, 3, lambda i, x: x + 0 * sp.k0(x), x)

    good, bad = np.ones(5000), -np.ones(5000)
    assert np.isnan(steps(bad).data).all()
    with sp.errstate(all="raise"):
        for function in (steps, lambda x: sp.k0(jt.array(x[:1]))):
            with pytest.raises(sp.SpecialFunctionError, match="domain"):
                function(bad).numpy()
        assert_close(steps(good), good)
    with sp.errstate(all="warn"), pytest.warns(sp.SpecialFunctionWarning, match="domain"):
        assert np.isnan(sp.k0(jt.array([-1.0])).data).all()


def test_a_fork_waits_for_a_loop_that_needs_the_gil():
    script = """
        import os, threading, warnings, scipy.special as sp
        warnings.simplefilter("ignore")
        started, done = threading.Event(), threading.Event()
        def warn():
            with sp.errstate(all="warn"):
                while not done.is_set():
                    sp.k0(jt.full(3000, -1.0)).numpy()
                    started.set()
        thread = threading.Thread(target=warn)
        thread.start()
        started.wait()
        for _ in range(5):
            if not (child := os.fork()):
                os._exit(0)
            os.waitpid(child, 0)
        done.set()
        thread.join()
        print("forked")
    """
    assert run_script(script, 60) == "forked\n"


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("j1", lambda x: mpmath.besselj(1, x)),
        ("i1", lambda x: mpmath.besseli(1, x)),
        ("i1e", lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x))),
        ("psi", mpmath.digamma),
    ],
)
def test_first_and_second_derivatives(name, exact, natively):
    x = np.array([-7.25, -0.3, 1e-12, 1e-5, 0.7, 3, 12])
    slope = jt.grad(lambda x: getattr(sp, name)(x).sum())
    for order, function in enumerate([slope, jt.grad(lambda x: slope(x).sum())], 1):
        with mpmath.workdps(30):
            expected = [float(mpmath.diff(exact, each, order)) for each in x]
        assert_close(function(x), expected, 1e-12)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (sp.gammainc, lambda a, x: mpmath.gammainc(a, 0, x, regularized=True)),
        (lambda a, x: sp.betainc(a, 2.5, x), lambda a, x: mpmath.betainc(a, 2.5, 0, x, True)),
    ],
)
def test_a_plan_differentiates_by_a_shape_without_python(function, exact, natively, monkeypatch):
    a, x = np.array([0.01, 0.6, 3, 40]), np.array([0.5, 0.9, 0.2, 0.95])
    compiled = jt.compile(jt.grad(lambda a: function(a, x).sum()))
    compiled(a + 1)  # the check of the first call takes an uncompiled derivative
    monkeypatch.setattr(Pointwise, "compute", None)
    expected = [float(mpmath.diff(lambda a, x=x: exact(a, x), a)) for a, x in zip(a, x)]
    assert_close(compiled(a), expected, 1e-12)
