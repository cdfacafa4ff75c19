"""Fit a Gaussian process's hyperparameters through `cholesky`, with error bars from the Hessian."""

from typing import Any

import numpy as np
import scipy.optimize
from plotting import save_plot

import hatchgrad as jt

TRUTH = {"amplitude": 1.5, "length": 0.8, "noise": 0.2}


def kernel(logs: Any, x: Any, y: Any) -> Any:
    return np.exp(2 * logs[0] - 0.5 * np.subtract.outer(x, y) ** 2 * np.exp(-2 * logs[1]))


def covariance(logs: Any, x: Any) -> Any:
    return kernel(logs, x, x) + np.exp(2 * logs[2]) * np.eye(len(x))


def negative_log_likelihood(logs: jt.Var, x: Any, y: Any) -> Any:
    factor = jt.linalg.cholesky(covariance(logs, x))
    whitened = jt.linalg.solve_triangular(factor, y, lower=True)
    return 0.5 * whitened @ whitened + jt.log(factor.diagonal()).sum()


def main(size: int = 200) -> tuple[Any, Any]:
    rng, true_logs = np.random.default_rng(0), np.log(list(TRUTH.values()))
    x = np.sort(rng.uniform(0, 20, size))
    y = np.linalg.cholesky(covariance(true_logs, x)) @ rng.standard_normal(size)

    objective = jt.interop.to_scipy(negative_log_likelihood)
    fit = scipy.optimize.minimize(
        objective, [0, 0, -1], (x, y), "trust-ncg", jac=True, hessp=objective.hessp
    )
    hessian = jt.hessian(negative_log_likelihood)(fit.x, x, y).data
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())  # of the logarithms
    for (name, true), value, error in zip(TRUTH.items(), np.exp(fit.x), errors):
        print(f"{name:>9}: {value:.3f} +- {value * error:.3f}, true {true}")

    grid = np.linspace(0, 20, 400)
    mean = kernel(fit.x, grid, x) @ np.linalg.solve(covariance(fit.x, x), y)
    save_plot("gaussian_process.png", lambda axes: axes.plot(x, y, ".", grid, mean))
    return fit.x, errors


if __name__ == "__main__":
    main()
