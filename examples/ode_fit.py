"""Fit the rates of a predator-prey model through `scipy.integrate.solve_ivp`.

First with an op of our own: its forward integrates the sensitivities to the rates beside the state,
and its backward uses them. Then with the plain SciPy program, which needs no rule.
"""

from typing import Any

import numpy as np
import scipy.integrate
import scipy.optimize
from plotting import save_plot

import hatchgrad as jt

TRUTH, START, TIMES = np.array([1.1, 0.4, 0.4, 0.1]), [10.0, 2.0], np.linspace(0, 15, 60)


def with_sensitivities(time: float, state: Any, a: float, b: float, c: float, d: float) -> Any:
    prey, predators = state[:2]
    by_state = np.array([[a - b * predators, -b * prey], [d * predators, d * prey - c]])
    by_rates = np.array([[prey, -prey * predators, 0, 0], [0, 0, -predators, prey * predators]])
    return np.append(by_rates @ [a, b, c, d], by_state @ state[2:].reshape(2, 4) + by_rates)


def forward_code(np: Any, data: dict[str, Any]) -> None:
    path = scipy.integrate.solve_ivp(
        with_sensitivities,
        TIMES[[0, -1]],
        START + [0.0] * 8,
        "DOP853",
        TIMES,
        args=data["inputs"][0],
        rtol=1e-9,
        atol=1e-9,
    ).y.T
    data["outputs"][0][...] = path[:, :2]
    data["saved"]["sensitivities"] = path[:, 2:].reshape(-1, 2, 4)


def backward_code(np: Any, data: dict[str, Any]) -> None:
    np.einsum("ts,tsr->r", data["dout"], data["saved"]["sensitivities"], out=data["outputs"][0])


def populations(rates: Any) -> Any:
    return jt.numpy_code((len(TIMES), 2), float, [rates], forward_code, [backward_code])


def plain_populations(rates: Any) -> Any:
    a, b, c, d = rates

    def growth(time: float, state: Any) -> Any:
        prey, predators = state
        return [prey * (a - b * predators), predators * (d * prey - c)]

    return scipy.integrate.solve_ivp(
        growth, TIMES[[0, -1]], START, "DOP853", TIMES, rtol=1e-9, atol=1e-9
    ).y.T


def fit(model: Any, counts: Any) -> Any:
    misfit = jt.interop.to_scipy(lambda logs: (np.log(model(np.exp(logs)) / counts) ** 2).mean())
    return np.exp(scipy.optimize.minimize(misfit, np.log([1.0, 0.5, 0.5, 0.12]), jac=True).x)


def main() -> Any:
    counts = populations(TRUTH).data * np.random.default_rng(0).lognormal(0, 0.03, (len(TIMES), 2))
    fitted, unedited = fit(populations, counts), fit(plain_populations, counts)
    np.testing.assert_allclose(unedited, fitted, rtol=1e-5)
    print(f"rates: fitted {fitted.round(3)}, true {TRUTH}")
    print(f"the unedited program's fit differs by {abs(unedited - fitted).max():.0e}")
    save_plot(
        "ode_fit.png", lambda axes: axes.plot(TIMES, counts, ".", TIMES, populations(fitted).data)
    )
    return fitted


if __name__ == "__main__":
    main()
