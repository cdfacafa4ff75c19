"""`scipy.integrate`. Tolerances are tight, so that differences of SciPy's values are smooth."""

import numpy as np
from scipy import integrate

from .row import unedited_row, uniform

RATES, STATE, SCALAR = uniform(2, 0.5, 1.5), uniform(2, 0.5, 1.0), uniform((), 0.5, 1.0)
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def rising(rng, dtype):
    return np.cumsum(rng.uniform(0.5, 1.0, 6)).astype(dtype)


def pendulum(t, y, k):
    return k * np.sin(y[::-1] + t)


def by_solve_ivp(k, end):
    span, times = (0, 0.25), end * np.array([0.1, 0.2])
    return integrate.solve_ivp(pendulum, span, k / 2, "DOP853", times, args=(k,), **TIGHT).y


def by_odeint(k):
    return integrate.odeint(pendulum, k / 2, [0, 0.1, 0.2], (k,), tfirst=True, **TIGHT)


def to_an_event(k):
    def level(t, y, k):
        return y[0] - k[0] - 0.01

    found = integrate.solve_ivp(pendulum, (0, 0.2), k, "DOP853", events=level, args=(k,), **TIGHT)
    return found.t_events[0], found.y_events[0]


def by_ode(k):
    solver = integrate.ode(pendulum).set_integrator("dop853", **TIGHT)
    return solver.set_initial_value(k / 2).set_f_params(k).integrate(0.2)


def by_quad_vec(k, end):
    return integrate.quad_vec(lambda x: np.exp(-k * x * x), 0, end)[0]


def by_quad(k, end):
    return integrate.quad(lambda x: np.exp(-k[0] * x * x) * k[1], -end, 2 * end)[0]


def to_infinity(k, start):
    return integrate.quad(lambda x, k: np.exp(-k * x), start, np.inf, k, epsabs=1e-11)[0]


def by_dblquad(k):
    return integrate.dblquad(lambda y, x: np.sin(k * x + y), 0, 1, 0, lambda x: k * x)[0]


def by_fixed_quad(k, end):
    return integrate.fixed_quad(lambda x: np.sin(k * x), 0, end)[0]


unedited_row("integrate.solve_ivp", by_solve_ivp, RATES, SCALAR)
unedited_row("integrate.odeint", by_odeint, RATES)
unedited_row("integrate.solve_ivp", to_an_event, RATES, maps=False)
unedited_row("integrate.ode", by_ode, RATES, maps=False)
unedited_row("integrate.quad_vec", by_quad_vec, RATES, SCALAR)
unedited_row("integrate.quad", by_quad, RATES, SCALAR)
unedited_row("integrate.quad", to_infinity, SCALAR, SCALAR)
unedited_row("integrate.dblquad", by_dblquad, SCALAR)
unedited_row("integrate.fixed_quad", by_fixed_quad, SCALAR, SCALAR)
unedited_row("integrate.trapezoid", lambda y, x: integrate.trapezoid(y, x), (2, 6), rising)
unedited_row(
    "integrate.cumulative_trapezoid",
    lambda y, x: integrate.cumulative_trapezoid(y, x, initial=0),
    (2, 6),
    rising,
)
unedited_row("integrate.simpson", lambda y, x: integrate.simpson(y, x=x), (2, 6), rising)
unedited_row("integrate.simpson", lambda y: integrate.simpson(y, dx=0.3, axis=0), (5, 2))
