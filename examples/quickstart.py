"""Fit the damping and frequency of a Bessel signal, through SciPy and a QR factorisation.

`scipy.special.jv` becomes a differentiable op with one forward and one backward callback. For
given nonlinear parameters, the best amplitudes follow from a QR factorisation, so only the part of
the data outside the model's span is left to minimise (variable projection).
"""

from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

import hatchgrad as jt

TRUTH = np.array([0.15, 2.0])
TIMES = np.linspace(0, 8, 200)


def bessel(order: int, x: jt.Var) -> Any:
    def forward_code(np: Any, data: dict[str, Any]) -> None:
        scipy.special.jv(order, data["inputs"][0], out=data["outputs"][0])

    def backward_code(np: Any, data: dict[str, Any]) -> None:
        slope = scipy.special.jvp(order, data["inputs"][0])
        np.multiply(data["dout"], slope, out=data["outputs"][0])

    return jt.numpy_code(x.shape, x.dtype, [x], forward_code, [backward_code])


def basis(parameters: jt.Var) -> Any:
    damping, frequency = parameters
    columns = [jt.exp(-damping * TIMES) * bessel(order, frequency * TIMES) for order in (0, 1)]
    return jt.stack(columns, axis=1)


def main() -> None:
    noise = 0.002 * np.random.default_rng(0).standard_normal(len(TIMES))
    signal = basis(jt.array(TRUTH)).data @ [1.0, -0.5] + noise

    def misfit_and_gradient(values: Any) -> tuple[float, Any]:
        parameters = jt.array(values)
        q, _ = jt.linalg.qr(basis(parameters))
        misfit = ((signal - q @ (q.T @ signal)) ** 2).sum()
        return misfit.item(), jt.grad(misfit, parameters).numpy()

    fit = scipy.optimize.minimize(misfit_and_gradient, [0.4, 1.7], jac=True)
    print(f"{fit.nfev} gradients brought the misfit down to {fit.fun:.2g}")
    print(f"damping and frequency: fitted {fit.x.round(3)}, true {TRUTH}")


if __name__ == "__main__":
    main()
