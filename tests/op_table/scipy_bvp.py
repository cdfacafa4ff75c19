"""`solve_bvp`. The first mesh is fine enough, so that differences of SciPy's values are smooth."""

import numpy as np
from scipy import integrate

from .row import unedited_row, uniform


def string(k):
    """The lowest mode of a string of length `k[0]`, whose density rises by `k[1]`."""
    s = np.linspace(0, 1, 385)
    found = integrate.solve_bvp(
        lambda x, y, p: np.vstack([y[1], -p[0] * (1 + k[1] * x) * y[0]]),
        lambda ya, yb, p: np.array([ya[0], yb[0], ya[1] - 1]),
        k[0] * s,
        np.vstack([np.sin(np.pi * s) / np.pi, np.cos(np.pi * s)]),
        p=[7.0],
        tol=1e-7,
    )
    return found.p, found.y[:, 40], found.yp[:, 40], found.sol(k[0] / 2)


unedited_row("integrate.solve_bvp", string, uniform(2, 0.8, 1.1), maps=False)
