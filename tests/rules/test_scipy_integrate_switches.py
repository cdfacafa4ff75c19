"""Derivatives of integrals and ODEs that have features which the value does not show."""

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from helpers import assert_close
from scipy.integrate import dblquad, odeint, quad, solve_ivp
from scipy.special import erf, expit

import hatchgrad as jt

METHODS = ["RK45", "DOP853", "Radau", "LSODA"]


def gradient(function, x):
    return jt.grad(function)(np.asarray(x, float)).data


def final(slope, y0, end, **options):
    return solve_ivp(slope, (0, end), [y0], t_eval=[end], **options).y[0, 0]


def in_a_loop(function, x):
    return jt.fori_loop(0, 2, lambda _, total: total + 0.5 * function(x), 0 * x)


# ---- quad ----


def ramp(m):
    return quad(lambda t: np.clip(5 * (t - m), 0, 1), 0, 10)[0]


def window(inside, low=0, high=10, **options):
    """An integrand that is `p` in a window and 0 outside, so that it is flat at p = 0."""
    return lambda p: quad(lambda t: np.where(inside(t), p, 0), low, high, **options)[0]


def fermi(m):
    return quad(lambda e: np.sqrt(e) * expit((m - e) / 0.002), 0, 5)[0]


# The integral, the point, and the derivative in closed form.
INTEGRALS = {
    "clip": (ramp, 3.3, -1),
    "reversed": (lambda m: quad(lambda t: np.clip(5 * (t - m), 0, 1), 10, 0)[0], 3.3, 1),
    "min and max": (lambda m: quad(lambda t: min(max(50 * (t - m), 0), 1), 0, 10)[0], 3.3, -1),
    "clip in a loop": (
        lambda m: quad(lambda t: in_a_loop(lambda x: np.clip(5 * x, 0, 1), t - m), 0, 10)[0],
        3.3,
        -1,
    ),
    "clip in a checkpoint": (
        lambda m: quad(jt.checkpoint(lambda t: np.clip(5 * (t - m), 0, 1)), 0, 10)[0],
        3.3,
        -1,
    ),
    "a Fermi step": (fermi, 1.3, 1.3**0.5 * (1 - (np.pi * 0.002 / 1.3) ** 2 / 24)),
    "a step to infinity": (
        lambda m: quad(lambda e: np.exp(-e) * expit((m - e) / 1e-4), 0, np.inf)[0],
        1.3,
        np.exp(-1.3) * np.pi * 1e-4 / np.sin(np.pi * 1e-4),
    ),
    "a steep tanh": (lambda m: quad(lambda t: np.tanh((t - m) / 1e-5), 0, 10)[0], 3.3, -2),
    "a peak of size 0": (
        lambda p: quad(lambda t: 1 + p * np.exp(-(((t - 3.3) / 1e-3) ** 2)), 0, 10)[0],
        0,
        1e-3 * np.sqrt(np.pi),
    ),
    "two comparisons": (window(lambda t: (t > 3.3) & (t < 3.301)), 0, 1e-3),
    "one, of abs": (window(lambda t: abs(t - 3.3) < 1e-3), 0, 2e-3),
    "one, of a parabola": (window(lambda t: t * t - 6.6 * t + 3.3**2 < 1e-4), 0, 2e-2),
    "one, of a sine": (window(lambda t: np.sin(t) > np.cos(0.01)), 0, 0.04),
    "one, of a fast sine": (window(lambda t: np.sin(40 * np.pi * t) > np.cos(0.1)), 0, 1 / np.pi),
    "one, of the tips of a sine": (
        window(lambda t: np.sin(42.875 * t) > np.cos(0.02)),
        0,
        68 * 0.04 / 42.875,
    ),
    "a remainder": (window(lambda t: t % 1 < 0.01), 0, 0.1),
    "floor": (window(lambda t: np.floor(100 * t) == 330), 0, 0.01),
    "far out": (window(lambda t: (t > 5e3) & (t < 5001), -np.inf, np.inf), 0, 1),
    "if": (lambda p: quad(lambda t: p if 3.3 < t < 3.31 else 0.0, 0, 10)[0], 0, 0.01),
    "a cosine weight": (
        window(lambda t: abs(t - 3.3) < 0.01, weight="cos", wvar=2),
        0,
        (np.sin(6.62) - np.sin(6.58)) / 2,
    ),
    "an algebraic weight": (
        window(lambda t: (t < 0.01) | (abs(t - 3.3) < 0.01), weight="alg", wvar=(-0.5, 0)),
        0,
        2 * (0.1 + 3.31**0.5 - 3.29**0.5),
    ),
    "a Cauchy weight": (
        window(lambda t: (t > 3.29) & (t < 3.32), weight="cauchy", wvar=3.3),
        0,
        np.log(2),
    ),
    "kinks without end": (
        lambda k: quad(lambda t: k * np.exp(-3 * t) * abs(np.sin(t)), 0, np.inf)[0],
        1,
        0.1 / np.tanh(1.5 * np.pi),
    ),
    "a slow tail": (
        lambda k: quad(lambda t: max(t, 1e3) ** -k, 1, np.inf)[0],
        2,
        -np.log(1e3) * 1999e-6 - 1e-3,
    ),
    "a cusp that moves": (
        lambda k: quad(lambda t: np.sqrt(abs(t - k)), 0, 1)[0],
        0.3,
        0.3**0.5 - 0.7**0.5,
    ),
    "a pole that stays": (
        lambda k: quad(lambda t: k / np.sqrt(abs(t - 0.3)), 0, 1, points=[0.3])[0],
        2,
        2 * (0.3**0.5 + 0.7**0.5),
    ),
    "a jump that stays": (lambda k: quad(lambda t: k * (t - 0.3) / abs(t - 0.3), 0, 1)[0], 2, 0.4),
    "rounding noise around 0 / 0": (
        lambda k: quad(lambda t: (np.exp(k * t) - 1 - k * t) / t**2, -1, 2)[0],
        0.7,
        scipy.special.expi(1.4) - scipy.special.expi(-0.7) - np.log(2),
    ),
    "an inner integrand": (
        lambda m: dblquad(lambda t, x: x * np.clip(5 * (t - m), 0, 1), 0, 1, 0, 10)[0],
        3.3,
        -0.5,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_the_derivative_of_an_integral_is_resolved(name):
    function, x, expected = INTEGRALS[name]
    assert gradient(function, x) == pytest.approx(expected, 1e-7)


def test_in_every_transform():
    area, points = ramp, np.array([3.3, 7.1])
    compiled = jt.compile(jt.grad(area))
    np.testing.assert_allclose([compiled(m).item() for m in points], -1)
    np.testing.assert_allclose(jt.vmap(jt.grad(area))(points), -1)
    assert jt.jvp(area, [3.3], [1.0])[1].item() == pytest.approx(-1)
    assert jt.hessian(fermi)(1.3).item() == pytest.approx(0.5 / 1.3**0.5, 1e-5)


KNOTS = np.linspace(0, 10, 101)
TABLES = {
    "quad": lambda u: quad(lambda t: np.interp(t, KNOTS, u), 0, 10)[0],
    "solve_ivp": lambda u: final(lambda t, y: [np.interp(t, KNOTS, u)], 0.0, 10),
    "odeint": lambda u: odeint(lambda y, t: np.interp(t, KNOTS, u), 0.0, [0, 10])[1, 0],
    "backward": lambda u: -odeint(lambda y, t: np.interp(t, KNOTS, u), 0.0, [10, 0])[1, 0],
}


@pytest.mark.parametrize("name", TABLES)
def test_a_constant_table_has_the_trapezoid_weights(name):
    weights = np.r_[0.05, np.full(99, 0.1), 0.05]
    np.testing.assert_allclose(gradient(TABLES[name], np.ones(101)), weights, 1e-7)


def test_a_control_that_python_indexes():
    def steered(u):
        return final(lambda t, y: [u[min(int(t), 39)]], 0.0, 40)

    np.testing.assert_allclose(gradient(steered, np.zeros(40)), 1, 1e-7)


# ---- ODEs ----

RATES = {
    "where": lambda t, p: np.where((t > 30) & (t < 33), p[1], p[0]),
    "if": lambda t, p: p[1] if 30 < t < 33 else p[0],
    "one if": lambda t, p: p[1] if (t - 31.5) ** 2 < 2.25 else p[0],
    "cond": lambda t, p: jt.cond(abs(t - 31.5) < 1.5, lambda: p[1], lambda: p[0]),
    "a period": lambda t, p: np.where(t % 20 < 1, p[1], p[0]),
    "heaviside": lambda t, p: (
        p[0] + (p[1] - p[0]) * (np.heaviside(t - 30, 0) - np.heaviside(t - 33, 0))
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", RATES)
def test_a_pulse_that_the_value_cannot_see(name, method):
    def decayed(p):
        return final(lambda t, y: -RATES[name](t, p) * y, 1.0, 60, method=method)

    expected = -np.exp(-0.6) * np.array([57, 3])
    np.testing.assert_allclose(gradient(decayed, [0.01, 0.01]), expected, 2e-5)


def test_a_pulse_at_second_order_and_compiled():
    def decayed(p):
        return final(lambda t, y: -RATES["if"](t, p) * y, 1.0, 60)

    p, lengths = np.array([0.01, 0.01]), np.array([57, 3])
    expected = np.exp(-0.6) * np.outer(lengths, lengths)
    np.testing.assert_allclose(jt.hessian(decayed)(p), expected, 2e-5)
    np.testing.assert_allclose(jt.compile(jt.grad(decayed))(p), -np.exp(-0.6) * lengths, 2e-5)


# Each has this area, over the time or over a state that rises at the rate 1.
SHAPES = {
    "where": (lambda x: np.where((x > 30) & (x < 30.1), 1.0, 0.0), 0.1),
    "if": (lambda x: 1.0 if 30 < x < 30.1 else 0.0, 0.1),
    "a hat": (lambda x: np.maximum(0, 1 - 10 * abs(x - 30)), 0.1),
    "a table": (lambda x: np.interp(x, [30, 30.1, 30.2], [0, 1, 0]), 0.1),
}


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize("of_state", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_a_pulse_of_size_zero(name, of_state, method):
    shape, area = SHAPES[name]

    def dosed(p):
        return final(lambda t, y: [1 + p * shape(y[0] if of_state else t)], 0.0, 60, method=method)

    assert gradient(dosed, 0) == pytest.approx(area, 2e-4)


@pytest.mark.parametrize("method", ["RK45", "odeint"])
def test_an_input_that_only_a_skipped_branch_uses(method):
    class Patient:
        def __init__(self, dose):
            self.dose = dose

        def slope(self, t, y):
            if 30 < t < 30.1:
                return [self.dose]
            return [0.0]

    def dosed(p):
        if method == "odeint":
            return odeint(Patient(p).slope, 1.0, [0, 60], tfirst=True)[1, 0]
        return final(Patient(p).slope, 1.0, 60)

    assert gradient(dosed, 0) == pytest.approx(0.1, 1e-6)


def test_a_function_that_could_name_an_input_but_does_not_stays_scipys():
    def area(p, use=False):
        value = quad(lambda t: p if use else scipy.special.kelvin(t)[0].real, 0, 1)[0]
        assert type(value) is float
        return p * value

    assert gradient(area, 2) == area(1.0)


def test_a_smooth_pulse_of_size_zero():
    def dosed(p):
        return final(lambda t, y: p * np.exp(-(((t - 31) / 0.05) ** 2)) - 0.01 * y, 1.0, 60)

    expected = 0.05 * np.sqrt(np.pi) * np.exp(-0.29 + 0.00025**2)
    assert gradient(dosed, 0) == pytest.approx(expected, 1e-4)


# ---- Jumps ----


def by_a_callback(x):
    def forward(np, data):
        data["outputs"][0][...] = np.sign(data["inputs"][0])

    def zero(np, data):
        data["outputs"][0][...] = 0

    return jt.numpy_code(x.shape, x.dtype, [x], forward, [zero], jvp=zero)


SIGNS = {
    "sqrt": lambda x: x / np.sqrt(x * x),
    "norm": lambda x: x / np.linalg.norm(np.array([0.6 * x, 0.8 * x])),
    "arctan2": lambda x: np.arctan2(x, -1) / np.pi,
    "arctan": lambda x: np.arctan(1 / x) / 2,
    "a branch cut": lambda x: np.sqrt(-1 + 1j * x).imag,
    "a loop": lambda x: in_a_loop(lambda x: x / abs(x), x),
    "where in a loop": lambda x: in_a_loop(lambda x: np.where(x > 0, 1.0, -1.0), x),
    "a callback": by_a_callback,
    "a small one on a slope": lambda x: erf(x) + 1e-3 * x / np.sqrt(x * x),
}


@pytest.mark.parametrize("name", SIGNS)
def test_a_jump_whose_place_cannot_be_followed_is_refused(name):
    sign = SIGNS[name]
    for function in (
        lambda v: odeint(lambda y, t: -1 - 0.5 * sign(y[0]), v, [0, 2])[1, 0],
        lambda v: final(lambda t, y: [-1 - 0.5 * sign(y[0])], v, 2),
        lambda v: quad(lambda t: sign(t - v), 0, 2.3)[0],
    ):
        with pytest.raises(jt.LostGradientError, match=r"switches.py:\d+ the function jumps near"):
            gradient(function, 1.0)


def test_a_direction_that_reverses_in_a_plane_is_a_jump():
    def slid(v):
        slope = lambda y, t: -np.array([0.6, 0.8]) - 0.5 * y / np.linalg.norm(y)  # noqa: E731
        return odeint(slope, v * np.array([0.6, 0.8]), [0, 2])[1, 0]

    with pytest.raises(jt.LostGradientError, match=r"jumps near 0\.66"):
        gradient(slid, 1.0)


def test_a_quotient_whose_jump_is_multiplied_away_is_none():
    def dragged(v):
        return odeint(lambda y, t: -1 - y**2 * (y / abs(y)), v, [0, 2])[1, 0]

    # It stops at the time arctan(v), and then follows -tanh.
    assert gradient(dragged, 1.0) == pytest.approx(0.5 / np.cosh(2 - np.pi / 4) ** 2, 1e-6)


# ---- Powers of zero ----


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize("scaled", [lambda t, s: t / s, lambda t, s: t * (1 / s)])
def test_a_stretched_exponential_from_time_zero(scaled, method):
    def filled(p):
        return final(lambda t, y: np.exp(-(scaled(t, p[1]) ** p[0])) - y, 0.0, 3, method=method)

    def by(factor):
        return quad(lambda t: np.exp(t - 3 - (2 * t) ** 0.7) * (2 * t) ** 0.7 * factor(t), 0, 3)[0]

    expected = [by(lambda t: -np.log(2 * t)), by(lambda t: 0.7 / 0.5)]
    np.testing.assert_allclose(gradient(filled, [0.7, 0.5]), expected, 1e-4)


def test_a_stretched_exponential_after_a_delay_at_second_order():
    def filled(k):
        return final(lambda t, y: [(k * max(t - 1, 0)) ** 0.7], 0.0, 2, rtol=1e-8)

    assert gradient(filled, 2) == pytest.approx(0.7 * 2**-0.3 / 1.7, 1e-5)
    curvature = jt.hessian(filled)(2.0).item()
    assert curvature == pytest.approx(-0.21 * 2**-1.3 / 1.7, 1e-5)


def hill(y, p):
    return (y / p[0]) ** p[1] / (1 + (y / p[0]) ** p[1])


HILL_TERMS = {
    "alone": lambda p: odeint(lambda y, t: p[2] - hill(y, p), 0.0, [0, 2], rtol=1e-11)[1, 0],
    "in a cascade": lambda p: odeint(
        lambda y, t: [1 - y[0], p[2] * y[0], hill(y[1], p)], [0, 0, 0], [0, 2], rtol=1e-11
    )[1, 2],
    "after a delay": lambda p: odeint(
        lambda y, t: [p[2] * max(t - 1, 0) ** 2, hill(y[0], p)], [0, 0], [0, 2], rtol=1e-11
    )[1, 1],
}


@pytest.mark.parametrize("exponent", [0.7, 1.0, 2.5])
@pytest.mark.parametrize("name", HILL_TERMS)
def test_a_hill_term_from_zero(name, exponent):
    solved, p = HILL_TERMS[name], np.array([0.5, exponent, 1.2])
    differences = [(solved(p + h) - solved(p - h)) / 2e-3 for h in 1e-3 * np.eye(3)]
    np.testing.assert_allclose(gradient(solved, p), differences, 1e-3)


def test_a_zero_that_stays_zero_has_no_slope_but_one_that_varies_is_not_hidden():
    t = np.array([0.0, 4.0])
    for function in (lambda s: t / s, lambda s: t**s):
        assert np.isfinite(gradient(lambda s, f=function: np.sqrt(f(s)).sum(), 1.0))
    assert gradient(lambda s: np.sqrt(t / s).sum(), 1.0) == -1
    assert gradient(lambda x: np.cbrt(x * x * x), 0.0) == pytest.approx(1)


# ---- SciPy's other integrators ----


def stepped(stepper, y0=1.0, k=1.0):
    solver = stepper(lambda t, y: np.array([y[1], -k * y[0]]), 0, np.array([y0, 0]), 10)
    while solver.status == "running":
        solver.step()
    return solver.y[0]


class OwnStepper(scipy.integrate.RK23):
    pass


OTHERS = {
    "RK45": lambda a: stepped(scipy.integrate.RK45, y0=a),
    "DOP853": lambda a: stepped(scipy.integrate.DOP853, k=a),
    "Radau": lambda a: stepped(scipy.integrate.Radau, k=a),
    "OwnStepper": lambda a: stepped(OwnStepper, y0=a),
    "cubature": lambda a: scipy.integrate.cubature(
        lambda x: 1 + a * np.cos(99 * x), [0], [9]
    ).estimate[0],
    "tanhsinh": lambda a: scipy.integrate.tanhsinh(lambda x: 1 + a * np.cos(9 * x), 0, 9).integral,
}


@pytest.mark.parametrize("name", [x for x in OTHERS if hasattr(scipy.integrate, x) or "Own" in x])
def test_steps_that_scipy_chose_for_the_value_are_not_differentiated(name):
    with pytest.raises(jt.LostGradientError, match=rf"{name}: at .*switches.py:\d+ .*; use "):
        gradient(OTHERS[name], 0.0)
    assert gradient(lambda x: x * OTHERS[name](0.5), 1.0) == OTHERS[name](0.5)


# ---- Options ----

JACOBIANS = {
    "a matrix": lambda k: -k * scipy.sparse.eye(2, format="csc"),
    "a function": lambda k: lambda t, y: scipy.sparse.diags(-k * np.ones(2)),
    "a function that gives an array": lambda k: lambda t, y: scipy.sparse.csr_array(-k * np.eye(2)),
    "a constant": lambda k: -0.7 * scipy.sparse.eye_array(2, format="lil"),
}


@pytest.mark.parametrize("method", ["BDF", "Radau"])
@pytest.mark.parametrize("name", JACOBIANS)
def test_a_sparse_jacobian(name, method):
    def decayed(k, rate=None):
        slope = lambda t, y: -(rate or k) * y  # noqa: E731
        return solve_ivp(slope, (0, 1), [1, 2], method, [1], jac=JACOBIANS[name](k)).y[0, 0]

    compiled = jt.compile(jt.value_and_grad(decayed))
    for k in (0.7, 0.8):
        np.testing.assert_allclose(compiled(k), (decayed(k), -np.exp(-k)), 1e-5)
    assert gradient(lambda k: decayed(k, 0.7), 0.7) == 0


CHECKED = {
    "RK45": lambda k: final(lambda t, y: -k * y, 1.0, 1),
    "BDF": lambda k: final(lambda t, y: -k * y, 1.0, 1, method="BDF"),
    "branches": lambda k: final(lambda t, y: -k * y if t < 0.5 else -y, 1.0, 1),
    "a power of zero": lambda k: final(lambda t, y: (t / k) ** k - y, 0.0, 1),
    "many states": lambda k: solve_ivp(lambda t, y: -k * y, (0, 1), np.ones(40), "BDF").y[0, -1],
    "quad": lambda k: quad(lambda x: np.exp(-k * abs(x)), -1, np.inf)[0],
}


@pytest.mark.parametrize("name", CHECKED)
def test_check_finite_changes_nothing(name):
    expected = gradient(CHECKED[name], 0.7)
    with jt.flag_scope(check_finite=1):
        assert gradient(CHECKED[name], 0.7) == pytest.approx(expected, 1e-12)


def test_check_finite_finds_a_nan_in_a_right_hand_side():
    with jt.flag_scope(check_finite=1), pytest.raises(FloatingPointError, match="log"):
        gradient(lambda k: final(lambda t, y: np.log(-k * y), 1.0, 1), 0.7)


# ---- Features that are narrower than any step, and of height zero ----

WIDTH = 1e-3
# Each shape, around 7.3, and its area in widths.
NARROW = {
    "Gauss": (lambda u: np.exp(-(((u - 7.3) / WIDTH) ** 2)), np.sqrt(np.pi)),
    "log-normal": (lambda u: np.exp(-((np.log((u + 1) / 8.3) / WIDTH) ** 2)), 8.3 * np.sqrt(np.pi)),
    "sech": (lambda u: 1 - np.tanh((u - 7.3) / WIDTH) ** 2, 2),
    "box": (lambda u: (u > 7.3) * (u < 7.3 + WIDTH), 1),
}


@pytest.mark.parametrize("problem", ["initial", "boundary", "boundary, in x"])
@pytest.mark.parametrize("shape", NARROW)
def test_a_narrow_feature_in_the_state_has_its_area_as_its_slope(shape, problem):
    feature, area = NARROW[shape]

    def end(height):
        def rate(t, y):
            return 1 + 0 * y + height * feature(t if problem == "boundary, in x" else y)

        if problem == "initial":
            return solve_ivp(rate, (0, 20), [0.0]).y[0, -1]
        mesh = np.linspace(0, 20, 5)
        return scipy.integrate.solve_bvp(rate, lambda a, b: a, mesh, np.zeros((1, 5))).y[0, -1]

    assert_close(jt.grad(end)(0.0) / WIDTH, area, 2e-4)


def test_an_orbit_passes_through_a_narrow_peak():
    def end(height):
        def rates(t, y):
            distance = (y[0] - 0.6) ** 2 + (y[1] + 0.8) ** 2
            return [y[1], height * np.exp(-distance / WIDTH**2) - y[0]]

        return solve_ivp(rates, (0, 3), [1.0, 0], rtol=1e-8).y[0, -1]

    assert_close(jt.grad(end)(0.0) / WIDTH, np.sqrt(np.pi) * np.sin(3 - np.arccos(0.6)), 1e-5)
