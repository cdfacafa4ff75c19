"""Derivatives of gamma, beta and multivariate normal draws by their parameters."""

import numpy as np
import pytest
from helpers import assert_close, counted, numeric_gradient, weighted
from scipy import special, stats

import hatchgrad as jt

P = np.array([0.6, 1.7, 2.4])
GENERATORS = [np.random.default_rng, np.random.RandomState]


def covariance(p):
    return np.diag(p) + 0.2 * np.outer(p, p)


def every_draw(p, rng):
    return np.hstack(
        [
            rng.gamma(p, p[0]),
            rng.standard_gamma(p[1]),
            rng.normal(),
            rng.beta(p[0], b=p, size=(2, 3)).ravel(),
            rng.chisquare(p[2], 2),
            rng.multivariate_normal(p, covariance(p)),
            stats.gamma.rvs(p[0], p[1], p[2], random_state=rng),
            stats.beta(p[0], p[1]).rvs(2, random_state=rng),
            stats.multivariate_normal(p, p).rvs(random_state=rng),
        ]
    )


@pytest.mark.parametrize(("make", "wrap"), list(zip(GENERATORS, [jt.compile, lambda f: f])))
def test_values_and_the_sequence_are_numpys(make, wrap):
    own, plain = make(0), make(0)
    both = wrap(jt.value_and_grad(lambda p: weighted(every_draw(p, own))))
    for p in (P, P, 2 * P):
        assert_close(both(p)[0], weighted(every_draw(p, plain)))
        assert own.random() == plain.random()


def test_a_generator_of_the_functions_own_draws_again_for_another_shape():
    def draw(a):
        return np.random.default_rng(0).gamma(a)

    compiled = jt.compile(draw)
    assert_close([compiled(a) for a in P], [draw(a) for a in P])


def test_a_scale_and_a_covariance_compile_with_fresh_draws():
    def draws(p, rng):
        return rng.gamma(2.0, p) @ rng.multivariate_normal(p, covariance(p))

    own, plain = np.random.default_rng(0), np.random.default_rng(0)
    compiled, runs = counted(jt.value_and_grad(lambda p: draws(p, own)))
    assert_close([compiled(k * P)[0] for k in (1, 2, 3)], [draws(k * P, plain) for k in (1, 2, 3)])
    assert len(runs) == 1


@pytest.mark.parametrize("size", [5, 600])  # which are many enough for an interpolant
@pytest.mark.parametrize(
    ("name", "shapes", "cdf", "quantile"),
    [
        ("gamma", [0.05], special.gammainc, special.gammaincinv),
        ("gamma", [30.0], special.gammainc, special.gammaincinv),
        ("chisquare", [2.0], special.chdtrc, special.chdtri),
        ("beta", [0.7, 3.0], special.betainc, special.betaincinv),
    ],
)
def test_a_draw_moves_as_its_quantile_does(name, shapes, cdf, quantile, size):
    def draws(p):
        return getattr(np.random.default_rng(0), name)(*p, size=size)

    def loss(p):
        return weighted(np.log(draws(p)))

    def expected(p):
        return weighted(np.log(quantile(*p, levels)))

    p = np.array(shapes)
    levels, step = cdf(*p, draws(p)), 1e-3 * p.min()
    assert_close(jt.grad(loss)(p), numeric_gradient(expected, p, step), 1e-8)
    rows = [
        numeric_gradient(lambda p, i=i: numeric_gradient(expected, p, step)[i], p, step)
        for i in range(len(p))
    ]
    assert_close(jt.hessian(loss)(p), rows, 1e-6)


@pytest.mark.parametrize("make", GENERATORS)
def test_the_check_mends_a_shortcut_where_the_sampler_changes(make):
    """NumPy has three algorithms: for a shape below 1, at 1 and above."""

    def total(p):
        x = make(0).standard_gamma(p[0], 4)
        return (x if p[1] == 1 else x * p[1]).sum()

    x = make(0).standard_gamma(1.0, 4)
    by_shape = numeric_gradient(lambda a: special.gammaincinv(a, -np.expm1(-x)).sum(), 1.0)
    assert_close(jt.grad(total)(np.ones(2)), [by_shape, x.sum()], 1e-6)


def test_options_of_standard_gamma():
    def draws(p):
        rng, out = np.random.default_rng(0), np.zeros((2, 3))
        rng.standard_gamma(p, out=out)
        return out, rng.standard_gamma(p[0], 2, np.float32)

    for found, expected in zip(jt.jvp(draws, (P,), (P,))[0], draws(P)):
        assert found.dtype == expected.dtype
        assert_close(found, expected, 0)


@pytest.mark.parametrize("method", ["legacy", "svd", "eigh", "cholesky"])
def test_normal_draws_have_the_derivative_of_numpys_factor(method):
    def loss(p):
        if method == "legacy":
            return weighted(np.random.RandomState(0).multivariate_normal(p, covariance(p), (2, 2)))
        rng = np.random.default_rng(0)
        return weighted(rng.multivariate_normal(p, covariance(p), 2, method=method))

    assert_close(jt.grad(loss)(P), numeric_gradient(loss, P), 1e-8)


def test_at_tied_eigenvalues_normal_draws_move_with_the_symmetric_root():
    """At the identity, the root changes by half of what the covariance does."""

    def draws(cov):
        return np.random.default_rng(0).multivariate_normal(np.zeros(3), cov, 4)

    change = covariance(P)
    assert_close(jt.jvp(draws, (np.eye(3),), (change,))[1], draws(np.eye(3)) @ change / 2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda rng, p: rng.gamma(2.0, -p), ValueError, "scale < 0"),
        (lambda rng, p: rng.beta(-p, 1), ValueError, "a <= 0"),
        (lambda rng, p: jt.vmap(lambda a: rng.gamma(a))(p), jt.LostGradientError, "under vmap"),
        (
            lambda rng, p: rng.multivariate_normal(p, np.outer(p, p)),
            jt.LostGradientError,
            "positive definite",
        ),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        jt.grad(lambda p: call(np.random.default_rng(0), p).sum())(P)
