"""Events, jumps that move, failed solves, `quad_vec` and `ode`, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import integrate
from scipy.integrate import odeint, quad, quad_vec, solve_ivp

import hatchgrad as jt

METHODS = ["RK45", "Radau", "LSODA"]
TIGHT = {"rtol": 1e-8, "atol": 1e-10}


def agrees(solved, exact, point, rtol=1e-5):
    """`exact` is a closed form. Values, both modes, and the second order."""
    point = np.asarray(point, float)
    assert_close(jt.vjp(solved, point)[0], solved(point), 1e-12, 1e-13)
    assert_close(solved(point), exact(point), 1e-5)
    jacobian, direction = jt.jacobian(exact)(point).numpy(), np.cos(np.arange(len(point)))
    assert_close(jt.jvp(solved, [point], [direction])[1], jacobian @ direction, rtol)
    total, exact_total = (lambda p, f=f: np.sum(f(p) ** 2) for f in (solved, exact))
    assert_close(jt.grad(total)(point), jt.grad(exact_total)(point), rtol)
    assert_close(jt.hessian(total)(point), jt.hessian(exact_total)(point), 10 * rtol)


def event(function, terminal=True, direction=0):
    function.terminal, function.direction = terminal, direction
    return function


# ---- Events ----


@pytest.mark.parametrize("method", METHODS)
def test_the_times_of_a_bouncing_ball(method):
    def solved(p):
        height, gravity, restitution = p
        t, y, times = 0.0, [height, 0.0], []
        floor = event(lambda t, y: y[0], direction=-1)
        for _ in range(3):
            flight = solve_ivp(
                lambda t, y: [y[1], -gravity], (t, 9), y, method, events=floor, **TIGHT
            )
            t, y = flight.t[-1], [0.0, -restitution * flight.y_events[0][0, 1]]
            times.append(t)
        return np.array(times)

    def exact(p):
        return np.sqrt(2 * p[0] / p[1]) * (1 + 2 * np.array([0, p[2], p[2] + p[2] ** 2]))

    agrees(solved, exact, [2, 9.8, 0.8])


@pytest.mark.parametrize("sign", [1, -1])
def test_events_that_do_not_end_the_solve(sign):
    def solved(p):
        events = [lambda t, y, w: y[0] - p[1], lambda t, y, w: 1.0]
        found = solve_ivp(
            lambda t, y, w: [y[1], -w * w * y[0]],
            (0, 4 * sign),
            [1, 0],
            events=events,
            args=[p[0]],
            **TIGHT,
        )
        assert found.t_events[1].shape == (0,) and found.status == 0
        return np.r_[found.t_events[0], found.y_events[0][:, 1], found.y[0, -1]]

    def exact(p):
        w, phases = p[0], np.arccos(p[1]) * np.array([1, -1, 1]) + 2 * np.pi * np.array([0, 1, 1])
        return np.r_[sign * phases / w, -sign * w * np.sin(phases), np.cos(4 * w)]

    agrees(solved, exact, [2, 0.3])


def test_a_terminal_event_cuts_t_eval_and_dense_output_short():
    def solved(p):
        half = event(lambda t, y: y[0] - p[1])
        found = solve_ivp(
            lambda t, y: -p[0] * y, (0, 5), [1], "RK45", np.arange(5), True, half, **TIGHT
        )
        assert found.status == 1
        return np.r_[found.y[0], found.sol.t_max, found.sol(found.t_events[0][0] / 2)]

    def exact(p):
        return np.r_[np.exp(-p[0] * np.arange(3)), -np.log(p[1]) / p[0], np.sqrt(p[1])]

    agrees(solved, exact, [0.3, 0.5])


def test_an_event_is_as_accurate_as_the_other_derivatives_at_scipys_loose_default():
    def time(k):
        return solve_ivp(
            lambda t, y: -k * y * y, (0, 99), [1], events=event(lambda t, y: y[0] - 0.1)
        )

    assert_close(jt.grad(lambda k: time(k).t_events[0][0])(2.0), -9 / 4, 2e-5)


def test_friction_stops_a_block_at_an_event():
    def solved(p):
        def slope(t, y):
            return [y[1], -p[1] * np.sign(y[1])]

        found = solve_ivp(slope, (0, 9), [0, p[0]], events=event(lambda t, y: y[1] - 1e-7), **TIGHT)
        return np.r_[found.t[-1], found.y[0, -1]]

    agrees(solved, lambda p: np.r_[p[0] / p[1], p[0] ** 2 / (2 * p[1])], [3, 2])


@pytest.mark.filterwarnings("ignore:compile")
def test_a_compiled_function_finds_its_events_anew():
    def time(k):
        half = event(lambda t, y: y[0] - 0.5)
        return solve_ivp(lambda t, y: -k * y, (0, 9), [1], t_eval=[0], events=half).t_events[0][0]

    gradient = jt.compile(jt.grad(time))
    for k in (1.0, 2.0, 0.5):
        assert_close(gradient(k), -np.log(2) / k**2, 1e-4)


def test_only_a_grazing_event_itself_has_no_derivative():
    def thrown(v):
        top = event(lambda t, y: y[0] - 0.5 + 1e-9, terminal=False)
        return solve_ivp(
            lambda t, y: [y[1], -1], (0, 2), [0, v], events=top, max_step=1, first_step=1
        )

    assert_close(jt.grad(lambda v: thrown(v).y[0, -1])(1.0), 2, 1e-6)
    with pytest.raises(jt.LostGradientError, match=r"events.py:\d+ the event near .* grazes"):
        jt.grad(lambda v: thrown(v).t_events[0][0])(1.0)


# ---- Jumps ----

INFUSIONS = {
    "if": lambda t, lag: 1.0 if t > lag else 0.0,
    "where": lambda t, lag: np.where(t >= lag, 1.0, 0.0),
    "heaviside": lambda t, lag: np.heaviside(t - lag, 0.5),
    "floor": lambda t, lag: np.floor((t - lag) / 20) + 1,
    "table": lambda t, lag: np.array([0.0, 1.0])[np.searchsorted(np.array([lag]), t)],
}


@pytest.mark.parametrize(
    ("name", "method"), [*((name, "RK45") for name in INFUSIONS), ("if", "Radau"), ("if", "odeint")]
)
def test_a_dose_with_a_lag(name, method):
    times = np.array([0, 0.4, 1, 3])

    def solved(p):
        def slope(t, y):
            return p[1] * INFUSIONS[name](t, p[0]) - p[2] * y

        if method == "odeint":
            return odeint(slope, 0.0, times, tfirst=True, **TIGHT)[:, 0]
        return solve_ivp(slope, (0, 3), [0], method, times, **TIGHT).y[0]

    agrees(
        solved,
        lambda p: -p[1] / p[2] * np.expm1(-p[2] * np.maximum(times - p[0], 0)),
        [0.5, 2, 0.7],
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "is_above", [lambda y, c: 1 if y > c else 0, lambda y, c: (y - c) / abs(y - c) / 2 + 0.5]
)
def test_a_threshold_in_the_state(is_above, method):
    def solved(p):
        def slope(t, y):
            return -y * (1 + p[1] * is_above(y[0], p[2]))

        return solve_ivp(slope, (0, 2), p[:1], method, [2], **TIGHT).y[0]

    def exact(p):
        return p[2:] * np.exp(np.log(p[0] / p[2]) / (1 + p[1]) - 2)

    agrees(solved, exact, [2, 1.5, 0.7])


def test_dry_friction_that_reverses():
    def solved(p):
        def slope(t, y):
            return [y[1], -y[0] - p[1] * np.sign(y[1])]

        return solve_ivp(slope, (0, 8), [p[0], 0], t_eval=[8], **TIGHT).y[0]

    agrees(solved, lambda p: p[1:] + (p[0] - 5 * p[1]) * np.cos(8), [3, 0.2])


def test_switches_that_coincide_and_move_apart():
    def solved(p):
        def slope(t, y):
            return [1.0 * (t > p[0]) + 2.0 * (t > p[1]) + 4.0 * (t > 1)]

        return solve_ivp(slope, (0, 2), [0], t_eval=[2], **TIGHT).y[0]

    agrees(solved, lambda p: 10 - p[:1] - 2 * p[1], [1, 1])


def test_a_jump_backwards_in_time_and_under_every_transform():
    def solved(lag):
        return odeint(lambda y, t: np.where(t > lag, y, 0), 1.0, [2, 0], **TIGHT)[1, 0]

    lags = np.array([0.5, 1.2])
    assert_close(jt.vmap(jt.grad(solved))(lags), np.exp(lags - 2), 1e-5)
    gradient = jt.compile(jt.grad(solved))
    assert_close([gradient(lag) for lag in lags], np.exp(lags - 2), 1e-5)


def test_sliding_raises():
    def solved(mu):
        return solve_ivp(lambda t, v: -mu * np.sign(v), (0, 0.52), [1], atol=1e-4).y[0, -1]

    with pytest.raises(jt.LostGradientError, match=r"events.py:\d+ .*near 0\.500.*slides"):
        jt.grad(solved)(2.0)


@pytest.mark.parametrize("name", INFUSIONS)
@pytest.mark.parametrize("limits", [(0, 3), (3, 0)])
def test_the_jump_of_an_integrand(name, limits):
    def solved(p):
        return np.r_[quad(lambda x: INFUSIONS[name](x, p[0]) * np.exp(p[1] * x), *limits)[0]]

    sign = np.sign(limits[1] - limits[0])
    agrees(solved, lambda p: sign * (np.exp(3 * p[1:]) - np.exp(p[0] * p[1])) / p[1], [0.5, 0.3])


def test_a_kink_of_an_integrand_at_second_order_up_to_infinity():
    def solved(p):
        return np.r_[quad(lambda x: max(x - p[0], 0) * np.exp(-p[1] * x), 0, np.inf)[0]]

    agrees(solved, lambda p: np.exp(-p[:1] * p[1]) / p[1] ** 2, [1.3, 0.8])


@pytest.mark.parametrize("hold", [np.array, list, pd.Series, lambda x: pd.Series(x).iloc])
def test_a_long_table_that_python_indexes(hold):
    values = np.sin(np.arange(601) / 50)
    forcing = hold(values)

    def solved(k):
        return solve_ivp(lambda t, y: [k * forcing[int(t)]], (0, 600), [0], t_eval=[600]).y[0, 0]

    assert_close(jt.grad(solved)(1.0), values[:-1].sum(), 1e-6)


# ---- Failures, and the other integrators ----


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("wrap", [lambda f: f, jt.compile])
def test_a_failed_solve_raises_only_for_its_gradient(wrap):
    def blowing_up(k):
        return solve_ivp(lambda t, y: k * y * y, (0, 1), [1], t_eval=[0.1, 1], **TIGHT)

    def guarded(k):
        found = blowing_up(k)
        return found.y[0, -1] if found.success else k * k

    gradient = wrap(jt.grad(guarded))
    assert_close([gradient(k) for k in (0.5, 3.0, 0.5)], [4, 6, 4], 1e-6)
    with pytest.raises(RuntimeError, match="the solver failed"):
        wrap(jt.grad(lambda k: blowing_up(k).y[0, 0]))(3.0)


def test_odeint_and_quad_warn_of_a_failure_as_scipy_does():
    def unused(k):
        odeint(lambda y, t: np.cos(k * t), 0.0, [0, 999], mxstep=5)
        quad(lambda x: np.cos(k * x), 0, 999, limit=2)
        return k * k

    with pytest.warns(Warning) as said:
        assert jt.grad(unused)(3.0) == 6
    assert {x.category for x in said} == {integrate.ODEintWarning, integrate.IntegrationWarning}


def test_quad_vec():
    powers = np.arange(1.0, 5).reshape(2, 2)

    def solved(p):
        return quad_vec(lambda x, k: k * x**powers * (x > p[2]), 0, p[0], args=(p[1],))[0].ravel()

    def exact(p):
        return (p[1] * (p[0] ** (powers + 1) - p[2] ** (powers + 1)) / (powers + 1)).ravel()

    agrees(solved, exact, [1.5, 2, 0.4])


@pytest.mark.parametrize("integrator", ["vode", "lsoda", "dopri5"])
def test_the_class_ode(integrator):
    def solved(p):
        solver = integrate.ode(lambda t, y, k: -k * y).set_integrator(integrator, **TIGHT)
        solver.set_initial_value(p[0], 0).set_f_params(p[1])
        states = []
        while solver.successful() and solver.t < 1.4:
            states.append(solver.integrate(solver.t + 0.5)[0])
        return np.array(states)

    agrees(solved, lambda p: p[0] * np.exp(-p[1] * np.array([0.5, 1, 1.5])), [2, 0.7])


def test_solves_that_differ_only_in_their_constants_do_not_share_them():
    def solved(k, weight, table):
        return odeint(lambda y, t: -k * weight * table * y, [1.0, 1.0], [0, 1])[1].sum()

    for weight, table in [(1.0, [1, 2]), (3.0, [1, 2]), (3.0, [2, 5]), (1.0, [1, 2])]:
        rates = weight * np.array(table)
        assert_close(
            jt.grad(solved)(0.3, weight, np.array(table)), -rates @ np.exp(-0.3 * rates), 1e-6
        )
