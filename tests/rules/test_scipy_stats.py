"""`scipy.stats` in followed code. The op table has each distribution's usual case."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, numeric_gradient
from op_table.scipy_stats import CONTINUOUS, DISCRETE, LOC, SCALE
from scipy import special, stats
from unedited import check

import hatchgrad as jt
from hatchgrad._rules.scipy.stats import methods

TAILS = ["cdf", "logcdf", "sf", "logsf"]


def gradient(function, *args):
    return jt.grad(function)(*args).data


def assert_as_scipy(function, start, tolerance=2e-6):
    """All values, NaN and infinities too, and the gradient of a sum of the finite ones."""
    with np.errstate(all="ignore"):
        expected = function(start)
    is_finite = np.isfinite(expected)
    weights = np.cos(np.arange(is_finite.sum()))

    def loss(parameters):
        with np.errstate(all="ignore"):
            values = function(parameters)
        return values[is_finite] @ weights, values

    found, values = jt.grad(loss, has_aux=True)(start)
    np.testing.assert_allclose(values.data, expected, 1e-10, 1e-14)
    differences = numeric_gradient(lambda parameters: loss(parameters)[0], start)
    np.testing.assert_allclose(found.data, differences, tolerance, 1e-7)


def test_every_distribution_with_a_rule_is_a_row():
    assert [*CONTINUOUS, *DISCRETE] == methods.WITH_RULES


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_methods_inside_and_outside_the_support(name):
    shapes, value = CONTINUOUS[name]
    distribution = getattr(stats, name)
    lowest, highest = distribution.support(*shapes)
    x = LOC + SCALE * np.array([value, 1.2 * value, lowest - 1, highest + 1, np.nan])
    x = np.where(np.isinf(x), np.nan, x)
    q = np.array([0.2, 0.9, -0.1, 1.1, np.nan])

    def every_method(parameters):
        given = (*parameters[:-2], parameters[-2], parameters[-1])
        values = [getattr(distribution, method)(x, *given) for method in ["pdf", "logpdf", *TAILS]]
        return np.stack([*values, distribution.ppf(q, *given), distribution.isf(q, *given)])

    assert_as_scipy(every_method, np.array([*shapes, LOC, SCALE]))


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_methods_inside_and_outside_the_support(name):
    whole, shapes = DISCRETE[name]
    k, q = np.array([-3, 1, 2, 2.5, 4, 9, np.nan]), np.array([0, 0.23, 0.62, 0.93, 1, 2, np.nan])

    def every_method(parameters):
        frozen = getattr(stats, name)(*whole, *parameters, loc=1)
        values = [getattr(frozen, method)(k) for method in ["pmf", "logpmf", *TAILS]]
        return np.stack([*values, frozen.ppf(q), frozen.isf(q)])

    assert_as_scipy(every_method, np.array(shapes))


@pytest.mark.parametrize("name", ["norm", "expon", "t", "genextreme", "truncnorm", "cauchy"])
def test_infinite_values_and_the_ends_of_the_quantiles(name):
    x, q = np.array([-np.inf, 0.5, np.inf]), np.array([0, 0.5, 1])

    def every_method(parameters):
        frozen = getattr(stats, name)(*parameters)
        values = [getattr(frozen, method)(x) for method in ["pdf", "logpdf", *TAILS]]
        return np.stack([*values, frozen.ppf(q), frozen.isf(q)])

    assert_as_scipy(every_method, np.array([*CONTINUOUS[name][0], LOC, SCALE]))


def test_bad_parameters_give_nan_and_spoil_no_other_gradient():
    def densities(p):
        return stats.gamma.logpdf(
            1.5, p[0] * np.array([1, -1, 1]), scale=p[1] * np.array([1, 1, -1])
        )

    assert_as_scipy(densities, np.array([2.0, 0.7]))


@pytest.mark.parametrize("name", ["genextreme", "genpareto", "skewnorm"])
@pytest.mark.parametrize("shape", [0.0, 1e-13])
def test_a_shape_of_zero_has_its_derivative(name, shape):
    def every_method(parameters):
        frozen = getattr(stats, name)(parameters[0], scale=parameters[1])
        return np.stack([getattr(frozen, m)(0.7) for m in ["pdf", "logpdf", *TAILS, "ppf", "isf"]])

    assert_as_scipy(every_method, np.array([shape, 1.2]))


def test_parameters_at_the_edge_of_their_range():
    assert_close(gradient(lambda kappa: stats.vonmises.logpdf(0.7, kappa), 0.0), np.cos(0.7))
    assert_close(gradient(lambda k: stats.vonmises.cdf(0.7, k), 0.0), np.sin(0.7) / (2 * np.pi))
    assert_close(gradient(lambda p: stats.binom.pmf(1, 5, p), 0.0), 5.0)
    assert_close(gradient(lambda p: stats.binom.pmf(5, 5, p), 1.0), 5.0)
    assert_close(gradient(lambda mu: stats.poisson.logpmf(0, mu), 0.0), -1.0)
    assert_close(gradient(lambda x: stats.t.logpdf(x, np.inf), 0.7), -0.7)
    assert_close(gradient(lambda x: stats.t.cdf(x, np.inf), 0.7), stats.norm.pdf(0.7))


def test_a_normal_truncated_on_one_side_and_far_out():
    def log_density(p):
        a, b = (np.array([0, np.inf]) - p[0]) / p[1]
        frozen = stats.truncnorm(a, b, p[0], p[1])
        return frozen.logpdf(0.1) + frozen.logsf(0.1) + frozen.ppf(0.3)

    for start in (np.array([0.5, 1.2]), np.array([-12.0, 1.2])):
        expected = numeric_gradient(log_density, start)
        assert_close(gradient(log_density, start), expected, 1e-6)
        assert_close(jt.jvp(log_density, [start], [np.ones(2)])[1], expected.sum(), 1e-6)


@pytest.mark.parametrize("kappa", [0.3, 30.0])
def test_von_mises_beyond_one_turn(kappa):
    x = np.array([-9.0, -3.0, -0.2, 0.0, 0.1, 6.4])
    assert_as_scipy(lambda p: stats.vonmises.cdf(x, p[0]), np.array([kappa]))


def test_summed_masses_broadcast():
    k, trials = np.array([[1], [3]]), [4, 5, 2]
    assert_as_scipy(lambda a: stats.betabinom.cdf(k, trials, a, 2.0), np.array([1.3, 0.7, 3.2]))


def test_gradients_for_each_observation():
    def log_likelihood(rate, count):
        return stats.poisson.logpmf(count, rate) + stats.expon.logpdf(count - 1.5, scale=rate)

    counts = np.array([0, 2, 5])  # the first is outside the support of `expon`
    found = jt.vmap(jt.grad(log_likelihood), (None, 0))(2.0, counts)
    assert_close(found, counts / 2 - 1 + np.where(counts > 1.5, (counts - 1.5) / 4 - 0.5, 0))


def test_counts_have_no_derivative():
    assert gradient(lambda k: stats.poisson.logpmf(k, 2.5) + stats.binom.cdf(k, 5, 0.3), 2.0) == 0


def test_the_number_of_trials_is_refused():
    with pytest.raises(NotImplementedError, match=r"binom_cdf: .* `n`"):
        gradient(lambda n: stats.binom.cdf(2, n, 0.3), 5.0)


def test_one_plan_serves_values_inside_and_outside_the_support():
    calls = []

    def log_likelihood(parameters, x):
        calls.append(None)
        return stats.gamma(a=parameters[0], loc=parameters[1]).logpdf(x)

    compiled, parameters = jt.compile(log_likelihood), np.array([2.0, 0.5])
    for x in ([1.0, 2.0], [0.0, 2.0], [0.0, -1.0]):
        assert_close(compiled(parameters, np.array(x)), stats.gamma.logpdf(x, 2.0, 0.5))
    assert len(calls) == 1


def censored_regression(p):
    x, y = np.linspace(-1, 1, 4), np.array([0.0, 0.0, 0.4, 1.9])
    noise = stats.t(df=p[2], loc=p[0] + p[1] * x, scale=0.8)
    return np.where(y > 0, noise.logpdf(y), noise.logcdf(y)).sum()


def gaussian_copula(p):
    u = stats.gamma.cdf([[0.5, 1.0], [2.0, 3.0], [1.0, 0.2]], a=p[:2])
    z = stats.norm.ppf(u)
    joint = stats.multivariate_normal([0, 0], [[1, p[2] / 9], [p[2] / 9, 1]]).logpdf(z)
    return np.sum(joint - stats.norm.logpdf(z).sum(axis=1))


def mixture_of_counts(p):
    counts = np.array([[0], [2], [7]])
    each = stats.nbinom.logpmf(counts, n=p[2], p=special.expit(p[:2]))
    return special.logsumexp(each, b=special.softmax(p[:2]), axis=1).sum()


def value_at_risk(p):
    losses = stats.exponnorm(p[0], loc=p[1], scale=p[2])
    return losses.ppf([0.5, 0.99]), losses.interval(0.9)[1], losses.median()


def moments_of_a_frozen_distribution(p):
    frozen = stats.gamma(p[0], scale=p[2])
    return frozen.mean(), frozen.std(), frozen.support()[0]


def distributions_without_a_rule(p):
    return stats.gennorm.logpdf([0.3, -1.0], p[2], p[0]), stats.skellam.pmf([-1, 2], p[0], p[1])


def noncentral_distributions(p):
    frozen, x = stats.ncx2(3, p[0]), p[1] * np.array([0.2, 4])
    return frozen.pdf(x), frozen.sf(x), stats.rice.logpdf(x, p[2])


def a_quantile_of_the_users(p):
    class Power(stats.rv_continuous):
        def _cdf(self, x, power):
            return x**power

    return Power(a=0, b=1).ppf(0.3, p[0])


def other_multivariate_distributions(p):
    student = stats.multivariate_t.logpdf([1.0, 2.0], p[:2], p[0] * np.eye(2), df=p[2])
    return student, stats.multinomial.logpmf([1, 2, 3], 6, p / p.sum())


def a_distribution_of_the_users(p):
    class Ramp(stats.rv_continuous):
        def _pdf(self, x, power):
            assert np.all((x >= 0) & (x <= 1))
            return (power + 1) * x**power

    return Ramp(a=0, b=1).pdf([0.5, 7.0], p[0], scale=p[2])


def scalar_and_diagonal_covariances(p):
    normal = stats.multivariate_normal
    return (
        normal.logpdf([0.1, 0.2], p[:2], p[2]),
        normal.pdf([0.1, 0.2], [0, 0], p[:2]),
        normal(cov=p[2]).entropy(),
    )


@pytest.mark.parametrize(
    "program",
    [
        censored_regression,
        gaussian_copula,
        mixture_of_counts,
        value_at_risk,
        moments_of_a_frozen_distribution,
        distributions_without_a_rule,
        noncentral_distributions,
        a_quantile_of_the_users,
        other_multivariate_distributions,
        a_distribution_of_the_users,
        scalar_and_diagonal_covariances,
    ],
)
def test_programs(program):
    check(program, np.array([1.3, 0.7, 3.2]))


def test_the_covariance_may_be_the_identity():
    x = np.array([0.3, -1.2, 0.5])
    found = gradient(
        lambda cov: stats.multivariate_normal.logpdf(x, cov=(cov + cov.T) / 2), np.eye(3)
    )
    assert_close(found, (np.outer(x, x) - np.eye(3)) / 2)


def test_a_singular_covariance_is_refused_only_if_it_is_differentiated():
    def log_density(mean, cov):
        return stats.multivariate_normal.logpdf(
            [1.0, 1.0], mean * np.ones(2), cov, allow_singular=True
        )

    assert_close(gradient(log_density, 0.25, np.ones((2, 2))), 0.75)
    with pytest.raises(np.linalg.LinAlgError, match="must be positive definite"):
        gradient(lambda cov: log_density(0.25, cov), np.ones((2, 2)))


def test_the_hierarchical_example(monkeypatch, tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.chdir(tmp_path)
    logs, errors = runpy.run_path(str(examples / "hierarchical.py"))["main"]()
    assert np.all(abs(logs - np.log([1.8, 5.0, 0.5])) < 3 * errors) and np.all(errors < 0.25)


def one_sided(function, x, side):
    """The first two derivatives, from a polynomial through SciPy's values on one side."""
    steps = side * 2e-3 * np.arange(7)
    with np.errstate(divide="ignore"):
        coefficients = np.polynomial.polynomial.polyfit(steps, function(x + steps), 6)
    return coefficients[1], 2 * coefficients[2]


ENDS = [
    *(("gamma", (a,), 0) for a in (1, 2, 3)),
    *(("beta", shapes, side) for shapes in ((1, 2), (2, 3), (3, 1)) for side in (0, 1)),
    *((name, (), 0) for name in ("expon", "halfnorm", "maxwell", "rayleigh")),
    *((name, (2,), 0) for name in ("chi", "fisk", "loglaplace", "powerlaw", "weibull_min")),
    *((name, (2, 1), 0) for name in ("betaprime", "burr", "burr12", "exponweib")),
    *(("chi", (1,), 0), ("chi2", (4,), 0), ("f", (4, 5), 0), ("nakagami", (1,), 0)),
    *(("genpareto", (-0.5,), 1), ("genextreme", (0.5,), 1), ("weibull_max", (2,), 1)),
    *(("uniform", (), 1), ("pareto", (2,), 0), ("truncnorm", (-1, 1), 1), ("triang", (1,), 1)),
]


@pytest.mark.parametrize(("name", "shapes", "side"), ENDS)
def test_derivatives_at_the_end_of_a_support_are_those_from_inside(name, shapes, side):
    frozen = getattr(stats, name)(*shapes, loc=1, scale=2)
    end = frozen.support()[side]
    cases = [(method, end) for method in ("pdf", "cdf", "sf", ("logsf", "logcdf")[side])]
    for method, x in cases + [("ppf", side)] * bool(frozen.pdf(end)):
        function = getattr(frozen, method)
        first = jt.grad(function)
        got = [first(float(x)).item(), jt.grad(first)(float(x)).item()]
        assert_close(np.array(got), np.array(one_sided(function, x, 1 - 2 * side)), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("function", "x", "side"),
    [
        *((lambda mu, k=k: stats.poisson.pmf(k, mu), 0.0, 1) for k in range(3)),
        (lambda mu: stats.poisson.sf(1, mu), 0.0, 1),
        (lambda p: stats.binom.sf(1, 3, p), 0.0, 1),
        (lambda p: stats.nbinom.cdf(1, 2, p), 1.0, -1),
        (lambda p: stats.geom.cdf(1, p), 1.0, -1),
        (lambda p: stats.geom.sf(2.5, p), 1.0, -1),
        (lambda c: stats.triang.cdf(0.3, c), 1.0, -1),
        (lambda x: stats.gamma.pdf(x, 2), 0.0, 1),
        (lambda x: stats.expon.cdf(x), 0.0, 1),
        (lambda q: stats.expon.isf(q), 1.0, -1),
        (lambda b: stats.truncexpon.cdf(1, b), 1.0, 1),
        (lambda x: stats.dirichlet.pdf(np.array([x, 0.4 - x, 0.6 + 0 * x]), [2, 3, 2]), 0.0, 1),
        (lambda x: special.gammainc(2, x), 0.0, 1),
    ],
)
def test_derivatives_at_the_end_of_a_range_in_every_mode(function, x, side):
    followed, (slope, curvature) = function, one_sided(function, x, side)
    plan = jt.compile(jt.grad(followed))
    plan(x + side * 0.1)
    slopes = plan(x), jt.jvp(followed, (x,), (1.0,))[1], jt.vmap(jt.grad(followed))(np.r_[x, x])[1]
    for got in slopes:
        assert_close(got, slope, 1e-6, 1e-7)
    assert_close(jt.hessian(followed)(x), curvature, 1e-4, 1e-5)


@pytest.mark.parametrize("method", ["pdf", "cdf"])
@pytest.mark.parametrize("name", ["gamma", "weibull_min"])
@pytest.mark.parametrize("shape", [0.5, 1.5, 2.0, 2.5])
def test_a_sample_at_the_end_of_a_support_spoils_no_gradient(method, name, shape):
    def total(p, times):
        function = getattr(getattr(stats, name), method)
        values = function(times, p[0], scale=p[1]) + function(times * p[1], p[0])
        return np.where(np.isfinite(values), values, 0).sum()

    p, times = np.array([shape, 1.3]), np.arange(4.0)
    assert_close(gradient(total, p, times), gradient(total, p, times[1:]), 1e-12)


@pytest.mark.parametrize("shape", [0.1, 0.0, -0.3])
def test_a_distribution_whose_formulas_index_their_scalar_arguments(shape):
    def density(h):
        return stats.kappa4.logpdf(0.5, h, 0.2)

    slope = (density(shape + 1e-4) - density(shape - 1e-4)) / 2e-4
    assert_close(jt.grad(density)(shape), slope, 1e-6)
