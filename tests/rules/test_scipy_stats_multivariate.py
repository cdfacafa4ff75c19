"""`multivariate_normal.cdf`, `gaussian_kde` and the Wishart densities."""

import numpy as np
import pytest
from helpers import assert_close, counted, derivatives_in_both_modes, numeric_gradient, run_script
from scipy import special, stats
from unedited import check

import hatchgrad as jt

normal = stats.multivariate_normal
RNG = np.random.default_rng(0)
SAMPLES, WEIGHTS, POINTS = RNG.normal(size=(2, 9)), RNG.uniform(0.5, 2, 9), RNG.normal(size=(2, 4))


def correlations(r):
    return np.array([[1, r[0], r[1]], [r[0], 1, r[2]], [r[1], r[2], 1]])


def test_the_orthant_probability_in_three_dimensions():
    """It is 1/8 + sum(arcsin(r)) / (4 pi)."""
    r = np.array([0.5, -0.3, 0.0])

    def orthant(r):
        return normal.cdf(np.zeros(3), cov=correlations(r))

    for found in derivatives_in_both_modes(orthant, r):
        assert_close(found, 1 / (4 * np.pi * np.sqrt(1 - r**2)))
    assert_close(jt.hessian(orthant)(r), np.diag(r / (4 * np.pi * (1 - r**2) ** 1.5)))


@pytest.mark.parametrize(
    ("dim", "level", "tolerance"), [(2, -7, 1e-7), (3, -6, 1e-7), (3, 1, 1e-7), (5, -6, 1e-4)]
)
def test_the_logarithm_has_its_derivative_far_into_the_tail(dim, level, tolerance):
    """With equal correlations, the probability is an integral over one common factor."""
    factor = np.linspace(-25, 25, 1001)

    def by_factor(p):
        given = special.ndtr((p[1:, None] - np.sqrt(p[0]) * factor) / np.sqrt(1 - p[0]))
        return np.log(given.prod(0) @ stats.norm.pdf(factor))

    def by_scipy(p):
        return normal(cov=np.eye(dim) * (1 - p[0]) + p[0]).logcdf(p[1:])

    p = np.r_[0.4, level + np.cos(np.arange(dim))]
    assert_close(jt.grad(by_scipy)(p), numeric_gradient(by_factor, p), tolerance)


@pytest.mark.skipif("rng" not in normal.cdf.__code__.co_varnames, reason="SciPy has no rng= yet")
@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])
def test_a_random_estimate_is_scipys_and_advances_its_generator(wrap):
    def f(x, rng):
        return normal.cdf(x, cov=correlations([0.5, 0.2, 0.1]), abseps=1e-3, rng=rng) * rng.random()

    own, plain, both = (
        np.random.default_rng(1),
        np.random.default_rng(1),
        wrap(jt.value_and_grad(f)),
    )
    for x in WEIGHTS.reshape(3, 3):
        assert_close(both(x, own)[0], f(x, plain))


def test_limits_that_are_infinite_or_swapped():
    def program(p):
        cov = [[p[0], 0.3 * p[1]], [0.3 * p[1], 2]]
        lower = [[-np.inf, -p[1]], [2, 0], [2, 3]]
        return (
            normal.logcdf([[p[2], np.inf], [p[2], 1], [0, 1]], [0, p[1]], cov, lower_limit=lower),
            normal.cdf(p, p[1], p[0]),
            normal(cov=stats.Covariance.from_diagonal(p[:2])).cdf(0.3 * p[1:]),
        )

    check(program, np.array([1.3, 0.7, 0.4]))


def test_a_singular_covariance_has_a_value_but_no_derivative():
    def f(x):
        return normal.cdf(x, cov=np.ones((2, 2)), allow_singular=True)

    assert_close(jt.compile(f)(np.array([0.3, 0.8])), special.ndtr(0.3), 1e-7)
    with pytest.raises(jt.LostGradientError, match="covariance is singular"):
        jt.grad(f)(np.array([0.3, 0.8]))


def test_the_integrals_of_a_kernel_density():
    fixed = stats.gaussian_kde(POINTS)

    def integrals(samples, weights, p):
        kde = stats.gaussian_kde(samples, "silverman", weights)
        line = stats.gaussian_kde(samples[0], lambda kde: kde.neff ** -p[0])
        return (
            kde.integrate_gaussian(p, np.diag(p)),
            kde.integrate_kde(fixed) + fixed.integrate_kde(kde) + fixed(p),
            line.integrate_box_1d(-np.inf, p[1]) + line.logpdf(60 * p),
        )

    check(integrals, SAMPLES, WEIGHTS, np.array([0.3, 0.8]))


def test_a_kernel_density_over_a_half_plane_is_that_of_its_marginal():
    def over_box(h):
        return stats.gaussian_kde(SAMPLES, h[0]).integrate_box([-np.inf, -np.inf], [0.4, np.inf])

    def over_line(h):
        return stats.gaussian_kde(SAMPLES[0], h[0]).integrate_box_1d(-np.inf, 0.4)

    expected = numeric_gradient(over_line, [0.6])
    for f in (over_box, over_line):
        assert_close(derivatives_in_both_modes(f, [0.6]), [expected] * 2, 1e-9)


def test_a_weight_of_zero_has_its_gradient():
    def log_density(weights):
        return stats.gaussian_kde(SAMPLES, 0.5, weights).logpdf(SAMPLES[:, -1])[0]

    weights, step = np.r_[WEIGHTS[:-1], 0], np.eye(9)[-1] * 1e-7
    expected = (log_density(weights + 2 * step) - log_density(weights + step)) / 1e-7
    assert_close(jt.grad(log_density)(weights)[-1], expected, 1e-4)


def test_a_large_kernel_density_never_holds_all_pairs():
    """They would take 128 MB for each array."""
    run_script(
        """
import resource
import numpy as np
from scipy import stats
import hatchgrad as jt

jt.flags.check_gradients = 0
x = np.random.default_rng(0).normal(size=4001)
f = lambda h: stats.gaussian_kde(x, h)(x).sum()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
slope = jt.grad(f)(0.3).item()
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100_000
assert np.isclose(slope, (f(0.30001) - f(0.29999)) / 2e-5, rtol=1e-6)
"""
    )


@pytest.mark.parametrize("distribution", [stats.wishart, stats.invwishart])
def test_wishart_densities_in_all_their_forms(distribution):
    stack = stats.wishart.rvs(5, np.eye(2), 3, random_state=0).T

    def densities(p, x):
        frozen = distribution(2 + p[0], [[p[1], 0.2 * p[2]], [0.2 * p[2], 1]])
        return frozen.logpdf(x), frozen.pdf(p[:2]), distribution.pdf(p, p[0], p[1])

    check(densities, np.array([1.3, 0.7, 0.9]), stack)


def test_the_wishart_score_by_its_scale():
    x, scale = np.array([[2.0, 0.4], [0.4, 1.5]]), np.array([[1.0, 0.2], [0.2, 0.5]])
    inverse = np.linalg.inv(scale)
    compiled, runs = counted(jt.grad(lambda s, x: stats.wishart.logpdf(x, 4.5, (s + s.T) / 2)))
    for matrix in (x, 2 * x):
        assert_close(compiled(scale, matrix), (inverse @ matrix @ inverse - 4.5 * inverse) / 2)
    assert len(runs) == 1
    with pytest.raises(np.linalg.LinAlgError):
        compiled(scale, -x)
