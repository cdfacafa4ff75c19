"""`scipy.stats`: a row for each distribution, which takes its methods by all their parameters."""

import numpy as np
import scipy.stats

from .row import hermitian, unedited_row, uniform

# The shapes, and a value that is well inside the support.
CONTINUOUS = {
    "beta": ((2.3, 0.8), 0.4),
    "betaprime": ((2.3, 3.1), 0.8),
    "burr": ((2.3, 1.4), 0.8),
    "burr12": ((2.3, 1.4), 0.8),
    "cauchy": ((), 0.6),
    "chi": ((2.6,), 1.2),
    "chi2": ((3.4,), 2.0),
    "expon": ((), 0.9),
    "exponnorm": ((1.4,), 0.7),
    "exponweib": ((1.4, 1.7), 0.8),
    "f": ((4.5, 7.5), 1.1),
    "fatiguelife": ((0.7,), 1.3),
    "fisk": ((2.6,), 1.3),
    "gamma": ((2.2,), 1.4),
    "genextreme": ((-0.2,), 0.7),
    "genlogistic": ((1.6,), 0.7),
    "genpareto": ((0.3,), 0.9),
    "gompertz": ((0.8,), 0.7),
    "gumbel_l": ((), 0.5),
    "gumbel_r": ((), 0.5),
    "halfcauchy": ((), 0.8),
    "halflogistic": ((), 0.8),
    "halfnorm": ((), 0.8),
    "hypsecant": ((), 0.6),
    "invgamma": ((3.2,), 0.5),
    "invgauss": ((0.9,), 0.8),
    "invweibull": ((2.4,), 1.3),
    "johnsonsu": ((0.6, 1.4), 0.5),
    "laplace": ((), -0.7),
    "laplace_asymmetric": ((1.4,), 0.7),
    "levy": ((), 1.5),
    "logistic": ((), 0.6),
    "loglaplace": ((2.5,), 0.6),
    "lognorm": ((0.7,), 1.3),
    "loguniform": ((0.3, 4.0), 1.3),
    "lomax": ((2.5,), 0.7),
    "maxwell": ((), 1.3),
    "moyal": ((), 0.7),
    "nakagami": ((1.7,), 0.8),
    "norm": ((), 0.6),
    "pareto": ((2.5,), 1.7),
    "powerlaw": ((1.7,), 0.5),
    "rayleigh": ((), 1.1),
    "skewnorm": ((1.8,), 0.5),
    "t": ((4.3,), -0.8),
    "triang": ((0.7,), 0.4),
    "truncexpon": ((2.5,), 0.8),
    "truncnorm": ((-0.7, 1.8), 0.5),
    "uniform": ((), 0.5),
    "vonmises": ((1.8,), 0.7),
    "wald": ((), 0.8),
    "weibull_max": ((1.7,), -0.8),
    "weibull_min": ((1.7,), 0.8),
}
# The shapes that are whole numbers, and the others.
DISCRETE = {
    "bernoulli": ((), (0.3,)),
    "betabinom": ((6,), (2.3, 1.4)),
    "binom": ((6,), (0.3,)),
    "dlaplace": ((), (0.8,)),
    "geom": ((), (0.3,)),
    "logser": ((), (0.6,)),
    "nbinom": ((), (3.4, 0.6)),
    "planck": ((), (0.5,)),
    "poisson": ((), (2.4,)),
    "zipf": ((), (2.6,)),
}
LOC, SCALE, PROBABILITY = 0.1, 1.3, 0.35
COUNTS = np.array([0, 1, 3])


def near(*values):
    return lambda rng, dtype: np.array(values) * rng.uniform(0.97, 1.03, len(values))


def continuous(name):
    def methods(parameters):
        x, q, *given = parameters
        distribution = getattr(scipy.stats, name)
        tails = [distribution.cdf(x, *given), distribution.logsf(x, *given)]
        return np.stack([distribution.logpdf(x, *given), *tails, distribution.ppf(q, *given)])

    return methods


def discrete(name, whole):
    def methods(shapes):
        distribution = getattr(scipy.stats, name)
        masses = distribution.pmf(COUNTS, *whole, *shapes)
        tails = [distribution.cdf(COUNTS, *whole, *shapes), distribution.sf(0, *whole, *shapes)]
        return np.hstack([masses, distribution.logpmf(1, *whole, *shapes), *tails])

    return methods


for name, (shapes, value) in CONTINUOUS.items():
    parameters = near(LOC + SCALE * value, PROBABILITY, *shapes, LOC, SCALE)
    unedited_row(f"stats.{name}", continuous(name), parameters)
for name, (whole, shapes) in DISCRETE.items():
    unedited_row(f"stats.{name}", discrete(name, whole), near(*shapes))

normal = scipy.stats.multivariate_normal
unedited_row("stats.multivariate_normal", normal.logpdf, (4, 3), (3,), hermitian((3, 3)))
unedited_row(
    "stats.multivariate_normal",
    lambda x, cov: normal(cov=cov).pdf(x),
    (2,),
    hermitian((2, 2), [2, 2]),
)


def dirichlet(weights, alpha):
    x = weights / weights.sum(0)
    return scipy.stats.dirichlet.logpdf(x, alpha), scipy.stats.dirichlet(alpha).pdf(x[:-1])


unedited_row("stats.dirichlet", dirichlet, uniform((3, 4), 0.5, 2), uniform(3, 0.5, 3))


def covariance(root):
    return root @ root.T / 8 + np.eye(len(root))


unedited_row(
    "stats.multivariate_normal",
    lambda x, mean, root: normal.cdf(x, mean, covariance(root)),
    (3, 2),
    (2,),
    (2, 2),
)
unedited_row(
    "stats.multivariate_normal",
    lambda x, root: normal(cov=covariance(root)).logcdf(x, lower_limit=[x[0] - 1, -np.inf]),
    (2,),
    (2, 2),
)
unedited_row(
    "stats.multivariate_normal",
    lambda mean, root: normal.rvs(mean, covariance(root), 2, np.random.default_rng(0)),
    (2,),
    (2, 2),
)


def kde(dataset, weights, bandwidth, points):
    estimate = scipy.stats.gaussian_kde(dataset, bandwidth[0], weights)
    return estimate.pdf(points), estimate.logpdf(points)


unedited_row("stats.gaussian_kde", kde, (2, 5), uniform(5, 0.5, 2), near(0.8), (2, 3))


def wishart_density(name):
    distribution = getattr(scipy.stats, name)
    return lambda x, df, root: distribution.logpdf(covariance(x), 2 + df[0], covariance(root))


for name in ("invwishart", "wishart"):
    unedited_row(f"stats.{name}", wishart_density(name), (2, 2), near(1.4), (2, 2))
