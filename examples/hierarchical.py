"""Fit a hierarchical model written with `scipy.stats`: the lives of machines at many sites, from
records in which some are still running. The model is plain SciPy."""

from typing import Any

import numpy as np
import scipy.optimize
from plotting import save_plot
from scipy import special, stats

import hatchgrad as jt

TRUTH = {"wear (Weibull shape)": 1.8, "typical life": 5.0, "spread between sites": 0.5}
END_OF_STUDY = 6.0
QUANTILES, WEIGHTS = special.roots_hermitenorm(60)


def log_joint(logs: Any, times: Any) -> tuple[Any, Any]:
    """The log of weight times likelihood, for each site and each node of a Gauss rule over the
    site's log-normal life scale. Also returns the scales at the nodes."""
    wear, typical, spread = np.exp(logs)
    scales = typical * np.exp(spread * QUANTILES)
    life = stats.weibull_min(wear, scale=scales)
    times = times[..., None]
    each_machine = np.where(times < END_OF_STUDY, life.logpdf(times), life.logsf(END_OF_STUDY))
    return each_machine.sum(axis=1) + np.log(WEIGHTS / WEIGHTS.sum()), scales


def negative_log_posterior(logs: Any, times: Any) -> Any:
    wear, typical, spread = np.exp(logs)
    prior = stats.gamma.logpdf(wear, 2) + stats.lognorm.logpdf(typical, 2, scale=3)
    prior += stats.halfcauchy.logpdf(spread) + logs.sum()  # the last for the change to logarithms
    return -(prior + special.logsumexp(log_joint(logs, times)[0], axis=1).sum())


def main(sites: int = 60, machines: int = 6) -> tuple[Any, Any]:
    rng, (wear, typical, spread) = np.random.default_rng(0), TRUTH.values()
    true_scales = stats.lognorm.rvs(spread, scale=typical, size=sites, random_state=rng)
    lives = true_scales[:, None] * rng.weibull(wear, (sites, machines))
    times = np.minimum(lives, END_OF_STUDY)

    objective = jt.interop.to_scipy(negative_log_posterior)
    fit = scipy.optimize.minimize(objective, [0.0, 1.0, 0.0], (times,), "L-BFGS-B", jac=True)
    hessian = jt.hessian(negative_log_posterior)(fit.x, times).data
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())  # of the logarithms
    print(f"{np.mean(times == END_OF_STUDY):.0%} of {times.size} machines are still running")
    for (name, true), value, error in zip(TRUTH.items(), np.exp(fit.x), errors):
        print(f"{name:>20}: {value:.3f} +- {value * error:.3f}, true {true}")

    joint, scales = log_joint(fit.x, times)
    estimates = special.softmax(joint, axis=1) @ scales

    def draw(axes: Any) -> None:
        axes.loglog(true_scales, estimates, ".", true_scales, true_scales)
        axes.set(xlabel="true life scale of a site", ylabel="posterior mean")

    save_plot("hierarchical.png", draw)
    return fit.x, errors


if __name__ == "__main__":
    main()
