"""Fit a dosing model with events to 30 subjects, with standard errors from the Hessian.

An infusion reaches the blood after an unknown lag, and is stopped when the concentration reaches a
target. The model is plain SciPy: the lag is a jump in the right-hand side, and the stop an event.
"""

from typing import Any

import numpy as np
from plotting import save_plot
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import hatchgrad as jt

NAMES = ["lag", "volume", "clearance", "to tissue", "from tissue"]
TRUTH = np.array([0.4, 12.0, 3.0, 0.8, 0.3])
RATES = np.linspace(70, 160, 30)  # of each subject's infusion, in mg/h
HOURS = np.array([0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 24])
TARGET, NOISE = 8.0, 0.05  # mg/l, and the relative error of a measurement
ACCURACY = {"method": "LSODA", "rtol": 1e-7, "atol": 1e-9}


def concentrations(parameters: Any, rate: float) -> Any:
    lag, volume, clearance, to_tissue, from_tissue = parameters

    def flows(t: float, amounts: Any, inflow: float) -> Any:
        exchange = to_tissue * amounts[0] - from_tissue * amounts[1]
        arriving = inflow if t > lag else 0.0
        return [arriving - clearance / volume * amounts[0] - exchange, exchange]

    def on_target(t: float, amounts: Any, inflow: float) -> Any:
        return amounts[0] / volume - TARGET

    on_target.terminal = True  # type: ignore[attr-defined]
    infusion = solve_ivp(
        flows, (0, 24), [0, 0], t_eval=HOURS, events=on_target, args=(rate,), **ACCURACY
    )
    stop, amounts = infusion.t_events[0][0], infusion.y_events[0][0]
    later = HOURS[len(infusion.t) :]
    washout = solve_ivp(flows, (stop, 24), amounts, t_eval=later, args=(0.0,), **ACCURACY)
    return np.append(infusion.y[0], washout.y[0]) / volume


def main() -> tuple[Any, Any]:
    exact = np.array([concentrations(TRUTH, rate) for rate in RATES])
    measured = exact * np.random.default_rng(0).lognormal(0, NOISE, exact.shape)

    def residuals(logs: Any) -> Any:
        curves = [concentrations(np.exp(logs), rate) for rate in RATES]
        return np.log(np.array(curves) / measured).ravel() / NOISE

    fit = least_squares(residuals, np.log([0.3, 10, 4, 1, 0.5]), jac=jt.jacobian(residuals))
    curvature = jt.hessian(lambda logs: (residuals(logs) ** 2).sum() / 2)(fit.x)
    fitted = np.exp(fit.x)
    errors = fitted * np.sqrt(np.diag(np.linalg.inv(curvature.numpy())))
    for name, value, error, truth in zip(NAMES, fitted, errors, TRUTH):
        print(f"{name:12} {value:7.3f} ± {error:.3f}, true {truth}")
    curves = np.transpose([concentrations(fitted, rate) for rate in RATES[::10]])
    save_plot("dosing.png", lambda axes: axes.semilogy(HOURS, measured[::10].T, ".", HOURS, curves))
    return fitted, errors


if __name__ == "__main__":
    main()
