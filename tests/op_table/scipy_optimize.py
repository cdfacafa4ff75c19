"""Solvers. Their tolerances are tight, so that differences of SciPy's results mean something."""

import importlib.util

import numpy as np
from scipy import optimize

from .row import unedited_row, uniform

POSITIVE = uniform((2,), 0.6, 1.4)
TIMES = np.array([0.0, 0.5, 1.0, 1.5])
DATA = np.array([1.1, 0.55, 0.4, 0.2])


def cubic(x, a):
    return x * x * x + a[0] * x - a[1]


def cubic_slope(x, a):
    return 3 * x * x + a[0]


def pair(x, a):
    return [3 * x[0] + np.sin(x[1]) - a[0], a[1] * x[1] + x[1] ** 3 - x[0]]


def bowl(x, a):
    return a[0] * x @ x + x[0] * x[1] / 4 - np.sin(a) @ x


def bowl_gradient(x, a):
    return 2 * a[0] * x + x[::-1] / 4 - np.sin(a)


def bowl_hessian(x, a):
    return 2 * a[0] * np.eye(2) + np.eye(2)[::-1] / 4


def design(a):
    return np.stack([np.ones(4), np.exp(-a[0] * TIMES)], axis=1)


def misfit(x, a):
    return design(a) @ x - a[1] * DATA


def bracketed(solver):
    return lambda a: solver(cubic, 0.0, 2.0, args=(a,), xtol=1e-15)


def minimum(a):
    result = optimize.minimize(
        bowl, np.zeros(2), (a,), "trust-exact", bowl_gradient, bowl_hessian, tol=1e-10
    )
    return result.x, result.fun


def scalar_minimum(a):
    """Brent's parabola is exact here, and the loose tolerance keeps it from moving on."""
    result = optimize.minimize_scalar(
        lambda x: a[0] * x * x - np.sin(a[1]) * x, bracket=(-2, 0.1, 3), tol=1e-3
    )
    return result.x, result.fun


def squares(a):
    result = optimize.least_squares(misfit, [1.0, 1.0], lambda x, a: design(a), args=(a,))
    return result.x, result.cost, result.fun


def fit(a):
    def model(t, offset, height):
        return offset + height * np.exp(-t)

    def slopes(t, offset, height):
        return np.stack([np.ones(4), np.exp(-t)], axis=1)

    return optimize.curve_fit(model, a[0] * TIMES, a[1] * DATA, sigma=1 + a[0] * DATA, jac=slopes)[
        0
    ]


def constrained_minimum(a):
    """The first unknown is on its bound, and the other two share what is left."""
    result = optimize.minimize(
        lambda x: x @ x - 9 * x[0] - a[0] * x[1],
        np.zeros(3),
        jac=lambda x: 2 * x - np.array([9, a[0], 0]),
        bounds=[(None, a[1] ** 2), (None, None), (-5, 5)],
        constraints=optimize.LinearConstraint(np.ones(3), ub=a[0] / 4),
        tol=1e-14,
    )
    return result.x, result.fun


def bounded_squares(a):
    result = optimize.lsq_linear(design(a), a[1] * DATA, ([a[0] / 2, -9], 9), "bvls")
    return result.x, result.cost, result.fun


def programme(a):
    result = optimize.linprog([-a[0], -1], [[a[0] + 2, 1], [0.1, a[1] + 1]], [3 * a[1], 1])
    return result.x, result.fun, result.slack, result.ineqlin.marginals


for name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    unedited_row(f"optimize.{name}", bracketed(getattr(optimize, name)), POSITIVE)

for name, function in [
    ("root_scalar", lambda a: optimize.root_scalar(cubic, (a,), bracket=(0, 2), xtol=1e-15).root),
    ("newton", lambda a: optimize.newton(cubic, a[1], cubic_slope, (a,))),
    ("newton", lambda a: optimize.newton(lambda x: x * x - a, np.ones(2), lambda x: 2 * x)),
    ("fsolve", lambda a: optimize.fsolve(pair, [0.5, 0.5], (a,), xtol=1e-12)),
    ("root", lambda a: optimize.root(pair, [0.5, 0.5], (a,), tol=1e-12).x),
    ("fixed_point", lambda a: optimize.fixed_point(lambda x: np.cos(a * x), [1, 1.0], xtol=1e-12)),
    ("minimize", minimum),
    ("minimize", constrained_minimum),
    ("lsq_linear", bounded_squares),
    ("nnls", lambda a: optimize.nnls(design(a), a[1] * DATA - 0.5 * TIMES)),
    ("linprog", programme),
    ("minimize_scalar", scalar_minimum),
    ("least_squares", squares),
    ("leastsq", lambda a: optimize.leastsq(misfit, [1.0, 1.0], (a,), lambda x, a: design(a))[0]),
    ("curve_fit", fit),
]:
    unedited_row(f"optimize.{name}", function, POSITIVE)


def parabola(x, a):
    return (x - np.sin(a)) ** 2 + a**3


def elementwise_minimum(a):
    """The solver's first parabola is exact, and the loose tolerance keeps it from moving on."""
    result = elementwise.find_minimum(parabola, (-2, 0.1, 3), args=(a,), tolerances={"xatol": 1e-3})
    return result.x, result.f_x


if importlib.util.find_spec("scipy.optimize.elementwise"):  # from SciPy 1.15 on
    from scipy.optimize import elementwise

    for name, function in [
        ("find_root", lambda a: elementwise.find_root(lambda x, a: x**3 - a, (0, 2), args=(a,)).x),
        ("find_minimum", elementwise_minimum),
        (
            "bracket_root",
            lambda a: elementwise.bracket_root(lambda x, a: x - a**3, 9, args=(a,)).f_bracket,
        ),
        (
            "bracket_minimum",
            lambda a: elementwise.bracket_minimum(parabola, 9, args=(a,)).f_bracket,
        ),
    ]:
        unedited_row(f"optimize.elementwise.{name}", function, POSITIVE)
