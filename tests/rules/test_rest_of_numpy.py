"""Every function that NumPy lets us override has a derivative, or a reason in the manual."""

import re
from pathlib import Path

import numpy as np
import numpy.lib.recfunctions
import pytest
from helpers import assert_close, leaves, numeric_gradient, plain, weighted
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import overrides
from unedited import check

import hatchgrad as jt
from hatchgrad._graph.dispatch import on_vars

pytestmark = pytest.mark.filterwarnings("ignore:numpy.fix is deprecated")  # NumPy 2.5

RNG = np.random.default_rng(3)
X, Y, A = RNG.uniform(0.5, 2, 7), RNG.uniform(-1, 1, 7), RNG.uniform(-1, 1, (4, 6))
HOLES = np.where(RNG.random((4, 6)) < 0.25, np.nan, 0.0)
KNOTS = np.linspace(0.7, 1.9, 7)
P, as_strided = np.polynomial, np.lib.stride_tricks.as_strided

# Expressions in x and y of shape (7,), and a of shape (4, 6). These run on plain Vars too.
ON_VARS = """
np.apply_along_axis(lambda row: row[::-1] * row.sum(), 1, a)
np.apply_over_axes(np.sum, a**2, [0, 1])
np.bincount([0, 3, 3, 1, 0, 3, 5], x)
np.bincount((x * 3).astype(int), weights=y, minlength=9)
np.choose([0, 1, 1, 0, 2, 1, 0], [x, y, 2.0])
np.choose(np.arange(7), [x, y], mode="wrap")
np.compress(y > 0, x)
np.compress([True, False, True], a, axis=1)
[np.convolve(x, y[:n], mode) for mode in ("full", "same", "valid") for n in (1, 2, 3, 7)]
[np.convolve(y[:n], x, mode) for mode in ("full", "same", "valid") for n in (2, 3)]
[np.correlate(x, y[:n], mode) for mode in ("full", "same", "valid") for n in (2, 3, 7)]
[np.correlate(y[:n], x, mode) for mode in ("full", "same", "valid") for n in (2, 3, 4)]
np.correlate(x + 1j * y, (y + 2j * x)[:3], "full")
np.corrcoef(a)
np.corrcoef(x, y)
np.delete(x, [1, 4])
np.delete(a, 2, axis=1)
np.delete(a, slice(None, None, 2), 0)
np.diagflat(x[:3], 1)
np.dsplit(a.reshape(2, 3, 4), 2)
np.ediff1d(x, to_begin=y[:2], to_end=y[0])
np.extract(y > 0, x)
np.fix(3 * x) * x
np.geomspace(x[0], x[1], 5)
np.gradient(x)
np.gradient(y, np.cumsum(x), edge_order=2)
np.gradient(a, x[0], 0.5)
np.histogram(x, 3, weights=y)
np.histogram(x, [0, 1, 1.5, 3], weights=y)
np.histogram(x, 4, (0, 2.5), weights=x, density=True)
np.histogram2d(x, y, 2, weights=x * y)
np.histogram_bin_edges(x, 3)
np.histogramdd(a.T[:, :2], 2, weights=x[:6])
np.hsplit(a, 3)
np.i0(5 * x)
np.insert(x, [1, 4], y[:2])
np.insert(a, 1, x[:4], axis=1)
np.insert(KNOTS, 2, x[0])
np.interp(x, KNOTS, y)
np.interp(a, np.cumsum(x) / 4 - 1, y, left=x[0], right=-3.0)
np.interp(x[0], KNOTS, y + 1j * x)
np.interp(4 * x, KNOTS, y, period=1.7)
np.interp(KNOTS, KNOTS, y)
np.intersect1d(x, x[2:5])
np.logspace(y[0], y[1], 4, base=x[0] + 1)
np.median(x)
np.median(a, axis=0, keepdims=True)
np.nancumprod(a + HOLES, 1)
np.nancumsum(a + HOLES)
np.nanmax(a + HOLES, 1)
np.nanmean(a + HOLES, 1)
np.nanmedian(a + HOLES, 1)
np.nanmedian(a + HOLES)
np.nanmin(a + HOLES)
np.nanpercentile(a + HOLES, [20, 70], axis=1)
np.nanprod(a + HOLES, 0)
np.nanquantile(a + HOLES, 0.3)
np.nanstd(a + HOLES, 1, ddof=1)
np.nansum(a + HOLES, keepdims=True)
np.nanvar(a + HOLES)
np.partition(x, 3)
np.partition(a, [1, 4], axis=1)
np.percentile(a, [10, 55], axis=1)
np.piecewise(y, [y < 0, y > 0.5], [np.sin, lambda t: t * t, 2.0])
np.poly(x[:4])
np.poly(a[:3, :3])
np.polyadd(x, y[:3])
np.polyder(x, 2)
np.polydiv(x, y[:3] + 2)
np.polyfit(x, y, 2)
np.polyfit(KNOTS, y, 2, w=x, cov=True)
np.polyint(x, k=y[0])
np.polymul(x, y[:3])
np.polysub(x[:2], y)
np.polyval(x, a)
np.ptp(a, axis=0)
np.quantile(x, [0.1, 0.52])
np.quantile(x, y[0] ** 2)
[np.quantile(a, 0.3, 1, method=m) for m in ("hazen", "nearest", "midpoint", "inverted_cdf")]
np.real_if_close(x + 0j)
np.resize(x, (3, 4))
np.sort_complex(np.roots(x[:5]))
np.select([y < -0.3, y > 0.3], [x, x * y], y[0])
np.setdiff1d(x, x[2:5])
np.setxor1d(x[:4], x[2:])
np.sort_complex(x + 1j * y)
np.trapezoid(y, x)
np.trapezoid(a, dx=x[0], axis=0)
np.trim_zeros(x * [0, 0, 1, 1, 0, 1, 0])
np.union1d(x, y)
np.unique_all(x)
np.sort(np.unique_counts(x)[0])
np.unique_inverse(x)
np.sort(np.unique_values(x))
np.unwrap(5 * x)
np.vander(x, 4)
np.vsplit(a, 2)
np.fft.hfft(x + 1j * y)
np.fft.ihfft(x)
np.linalg.tensorinv((a[:, :4] + 3 * np.eye(4)).reshape(4, 2, 2), 1)
np.linalg.tensorsolve((a[:, :4] + 3 * np.eye(4)).reshape(4, 2, 2), x[:4])
[np.emath.sqrt(y), np.emath.log(y), np.emath.log2(y), np.emath.log10(y), np.emath.logn(3, y)]
[np.emath.arccos(y / 2), np.emath.arcsin(y / 2), np.emath.arctanh(y / 2), np.emath.power(y, 0.3)]
sliding_window_view(a, (2, 3))
np.frexp(9 * x)
np.add.reduceat(x, [0, 2, 2, 5, 1])
np.maximum.reduceat(a, [0, 3], axis=1)
np.multiply.reduceat(x, [1, 3])
[f.accumulate(a, 1) for f in (np.maximum, np.fmin, np.logaddexp, np.subtract, np.hypot)]
[f.reduce(a) for f in (np.fmax, np.subtract, np.hypot, np.divide, np.logaddexp2)]
changed(np.put, x * 1, [0, -1, 3], y[:2])
changed(np.put_along_axis, a * 1, np.argmax(a, 1)[:, None], x[:4, None], 1)
changed(np.putmask, x * 1, y > 0, y[:3])
changed(np.place, x * 1, y > 0, y[:2])
changed(np.multiply.at, x * 1, [0, 2, 0, 0], y[:4])
changed(np.maximum.at, y * 1, [1, 1, 5], x[:3] - 1)
changed(np.subtract.at, a * 1, ([0, 0], [1, 1]), x[:2])
changed(np.negative.at, x * 1, [0, 2, 0])
"""
IN_LATER_VERSIONS = """
np.cumulative_prod(a, axis=1, include_initial=True)
np.cumulative_sum(x, include_initial=True)
np.minmax(x)
np.minmax(a, 1, keepdims=True)
np.minmax(a, 0, initial=(y[0], x[0] / 3), where=HOLES == 0)
np.minmax(a, 1, (x[:4] * 1, y[:4] * 1))
np.minmax(np.partition(x, 2, descending=True)[:3])
np.minmax(np.sort(a, descending=True)[:, :2], 1)
np.top_k(x, 3)
np.top_k(a, 2, axis=0, mode="smallest")
np.top_k(a + HOLES, 2, axis=None)
np.unstack(a)
P.polynomial.polygrid2d(x[:2], y[:3], np.ones((2, 2)))
P.polynomial.polyval2d(x, y, np.ones((3, 2)))
P.polynomial.polyvalnd([x, y], np.ones((3, 2)))
"""
# NumPy gives a Var no turn in these, or the arguments go beyond those of the version on Vars.
UNEDITED = """
np.r_[x[0], 1.0, y[:3], 0:2]
np.r_["0,2", x, y]
np.c_[x, y, KNOTS]
np.mgrid[x[0] : x[0] + y[0] ** 2 + 1 : 4j, 0:2]
np.arange(x[0], x[0] + 2.05, x[1] / 4)
np.asfortranarray(a).ravel("K")
np.require(a.T, requirements="C")
np.asarray_chkfinite([x, y])
np.fromfunction(lambda i, j: x[0] * i + j, (2, 3))
np.full((2, 7), x)
np.fromiter((t * t for t in x), float)
np.vectorize(lambda t, u: t * u if u > 0 else t)(x, y)
np.vectorize(lambda t: t * x[0], otypes=[float])(KNOTS)
np.vectorize(lambda v: v.sum() * v, signature="(n)->(n)")(a)
np.frompyfunc(max, 2, 1)(x, 2 * y).astype(float)
as_strided(x, (3, 3), (16, 8))
np.sum(a, where=a > 0, initial=x[0])
np.max(a, axis=0, where=a < 0, initial=-5)
np.prod(a, 1, initial=2)
np.mean(a, where=a > 0)
np.std(a, axis=1, where=HOLES == 0)
np.var(a, axis=0, mean=a.mean(0, keepdims=True))
np.average(a, 0, x[:4], returned=True)
np.cov(a, aweights=x[:6], fweights=[1, 2, 1, 1, 3, 1])
np.unique(x, equal_nan=False)
np.sort(x, order=None)
[np.pad(x, (2, 3), mode) for mode in ("linear_ramp", "maximum", "mean", "median", "wrap")]
changed(np.fill_diagonal, a.T.copy(), x[:4], True)
changed(np.nan_to_num, a + HOLES, False)
np.poly1d(x[:3])(y)
(np.poly1d(x[:3]) * np.poly1d([1, 2]) + y[0]).deriv()(KNOTS)
P.polynomial.polyval(y, x)
P.polynomial.polyfit(x, y, 2)
P.polynomial.polyfromroots(x[:3])
P.polynomial.polyroots(P.polynomial.polyfromroots(x[:3]))
P.chebyshev.chebval(y, P.chebyshev.chebmul(x[:3], x[2:]))
P.chebyshev.chebder(x)
P.legendre.legval(KNOTS, P.legendre.legint(x))
P.legendre.legvander(y, 3)
P.hermite.hermval(y, x)
P.laguerre.lagfit(x, y, 2)
P.Polynomial(x[:4]).deriv()(y)
(P.Chebyshev(x[:3], domain=[0, 2]) ** 2).integ()(y)
P.Legendre.fit(x, y, 2)(KNOTS)
"""


def changed(write, target, *args):
    assert write(target, *args) is None or write is np.nan_to_num
    return target


def lines(text):
    return text.strip().splitlines()


def function_of(expression):
    return eval(f"lambda x, y, a: {expression}")


OVERRIDABLE = overrides.get_overridable_numpy_array_functions()


def is_overridable(expression):
    name = expression.partition("(")[0].rpartition(".")[2]
    return any(function.__name__ == name for function in OVERRIDABLE)


FOR_VARS = lines(ON_VARS) + list(filter(is_overridable, lines(IN_LATER_VERSIONS)))


@pytest.mark.parametrize("expression", FOR_VARS + lines(UNEDITED))
def test_under_differentiable(expression):
    check(function_of(expression), X, Y, A)


@pytest.mark.parametrize("expression", FOR_VARS)
def test_on_plain_vars(expression):
    function = function_of(expression)

    def loss(x, y=Y, a=A):
        results = leaves(function(x, x * 0 + y, x[0] * 0.1 * A + a))
        return sum(weighted(np.where(np.isfinite(r), r, 0)) for r in results) + 0 * x[0]

    for got, expected in zip(
        leaves(function(*map(jt.array, (X, Y, A)))), leaves(function(X, Y, A))
    ):
        assert_close(got, expected, 1e-11)
    assert_close(jt.grad(loss)(X), numeric_gradient(loss, X, 1e-5), 1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "expression",
    [
        *("np.convolve(x, y[:3], 'same')", "np.interp(x, KNOTS, y)", "np.median(x * y)"),
        *("np.quantile(x, [0.2, 0.7])", "np.gradient(x * y)", "np.nansum(x * y)"),
        *("np.interp(y, np.cumsum(x) / 4 - 1, x)", "np.bincount([0, 1, 1, 0, 2, 2, 0], x * x)"),
    ],
)
def test_they_map_and_have_second_derivatives(expression):
    def loss(x):
        return (function_of(expression)(x, Y + x / 9, A) ** 2).sum()

    batch = np.stack([X, X[::-1], X + 0.1])
    assert_close(jt.vmap(loss)(batch), [loss(x) for x in batch])
    columns = [numeric_gradient(lambda x, i=i: jt.grad(loss)(x).data[i], X, 1e-5) for i in range(7)]
    assert_close(jt.hessian(loss)(X), columns, 1e-7, atol=1e-8)


@pytest.mark.parametrize(
    "loss",
    [
        lambda c: np.poly1d(c)(KNOTS) @ X,
        lambda c: np.polyval(np.polymul(c, [1, 2]), KNOTS) @ X,
        lambda c: (P.Polynomial(c) * P.Polynomial([1, 2]) + 1)(KNOTS) @ X,
        lambda c: P.polynomial.polyroots([*(c[:2] + 1), 0])[0],
        lambda c: np.gradient(X[:4], np.arange(4) + c) @ Y[:4],
    ],
)
def test_numpys_shortcuts_at_special_values_lose_no_gradient(loss):
    start = np.zeros(4)
    assert_close(jt.grad(loss)(start), numeric_gradient(loss, start), 1e-9)


@pytest.mark.parametrize(
    ("values", "order"),
    [
        ([2, np.nan, -np.inf, 2, 5], [4, 0, 3, 2, 1]),
        (np.uint8([0, 255, 7, 0]), [1, 2, 0, 3]),
        (np.int8([-128, 127, 0]), [1, 2, 0]),
        ([False, True, False], [1, 0, 2]),
        ([1 + 1j, complex(2, np.nan), 1 + 2j, 3], [3, 2, 0, 1]),
    ],
)
def test_a_descending_sort_is_stable_and_leaves_nans_last(values, order):
    x = jt.array(np.asarray(values))
    assert x.argsort(descending=True).tolist() == order
    assert jt.argsort(x, descending=True)[0].tolist() == order
    assert x.__array_namespace__().argsort(x, descending=True).tolist() == order
    x.sort(descending=True)
    np.testing.assert_array_equal(x.data, np.asarray(values)[order])


def test_whole_numbers_from_plain_vars_are_still_arrays():
    x = jt.array(X)
    for result in (np.searchsorted(KNOTS, x), np.histogram(x)[0], np.isin(x, X), np.argwhere(x)):
        assert type(result) is np.ndarray
    assert np.allclose(x, X) is True


def test_a_write_shows_in_a_window():
    x = jt.array(X)
    windows = sliding_window_view(x, 2)
    x[0] = 5.0
    assert plain(windows + 0)[0, 0] == 5


def listed_without_derivative():
    page = (Path(__file__).parents[2] / "docs/numpy.md").read_text()
    return set(re.findall(r"`([\w.]+)`", page.split("### Without a derivative")[1].split("\n#")[0]))


def test_every_overridable_function_has_a_derivative_or_a_reason():
    called = "\n".join(FOR_VARS + lines(UNEDITED))
    reasons, unaccounted = listed_without_derivative(), set()
    for function in OVERRIDABLE:
        name, module = function.__name__, function.__module__.removeprefix("numpy.")
        spelled = f"emath.{name}" if "scimath" in module else name
        is_checked = on_vars(function) or re.search(rf"\b{spelled}[(,]", called)
        if not (is_checked or name in reasons or module.removeprefix("_core.") in reasons):
            unaccounted.add(f"{module}.{name}")
    assert not unaccounted


def test_every_ufunc_of_floats_has_a_rule():
    public = (ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc))
    of_floats = {u for u in public if any("d" in loop.partition("->")[2] for loop in u.types)}
    assert {f for f in of_floats if not on_vars(f)} == {np.frexp}  # which is checked above


@pytest.mark.parametrize("ufunc", [np.subtract, np.divide, np.power, np.fmax, np.hypot])
@pytest.mark.parametrize("axis", [0, 1])
def test_reduce_leaves_out_what_is_masked(ufunc, axis):
    def reduced(a):
        return ufunc.reduce(a, axis, where=[True, False, True], initial=1.25)

    a = np.array([[0.5, 2.0, 1.5], [1.75, 0.25, 0.75]])
    np.testing.assert_allclose(plain(jt.differentiable(reduced)(jt.array(a))), reduced(a), 1e-14)
    jt.testing.check_grads(reduced, (a,))


def test_hypot_of_one_element_drops_its_sign_in_reduce_but_not_in_reduceat():
    def reduced(x):
        return np.append(np.hypot.reduce(x[:1]), np.hypot.reduceat(x, [0, 1]))

    x = np.array([-2.0, -3.0, 4.0])
    np.testing.assert_allclose(plain(jt.differentiable(reduced)(jt.array(x))), reduced(x), 1e-14)


def test_interp_beside_knots_that_are_not_finite():
    def interpolated(x):
        return np.interp(x, np.arange(7.0), [-np.inf, -np.inf, 1, 3, np.inf, 2, np.nan])

    x = np.append(np.arange(-0.5, 7, 0.5), np.nan)
    function = interpolated
    np.testing.assert_array_equal(plain(function(jt.array(x))), interpolated(x))
    assert jt.grad(lambda x: function(x)[6])(x).tolist() == (2 * (x == 2.5)).tolist()


def test_arguments_that_numpy_refuses_are_not_taken_for_others():
    with pytest.raises(np.exceptions.AxisError, match="linspace"):
        jt.linspace(0.0, 1.0, 3, axis=1)
    with pytest.raises(ValueError, match="choose: there is no mode"):
        jt.differentiable(lambda x: np.choose([0, 1], [x, -x], mode="warp"))(jt.ones(2))
