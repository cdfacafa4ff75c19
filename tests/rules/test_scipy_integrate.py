"""`scipy.integrate` in followed code: known answers, branches, options and errors."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from helpers import assert_close, numeric_gradient
from scipy.integrate import dblquad, odeint, quad, solve_ivp
from unedited import check

import hatchgrad as jt

METHODS = ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"]
TIGHT = {"rtol": 1e-11, "atol": 1e-12}
TIMES = np.array([0.0, 0.4, 1.0])
RANDOM = np.random.default_rng(0)
RATES = np.array([0.7, 1.3])


def gradient(function, *args):
    return jt.grad(function)(*args).data


def jacobian(function, *args):
    return jt.jacobian(function)(*args).data


def final(slope, y0=1.0, end=1.0, **options):
    return solve_ivp(slope, (0, end), [y0], t_eval=[end], **{**TIGHT, **options}).y[0, 0]


def lotka_volterra(t, y, a, b):
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1] + 0.1 * math.sin(t)]


# ---- Values ----


@pytest.mark.parametrize("t_eval", [None, TIMES])
@pytest.mark.parametrize("method", METHODS)
def test_the_result_is_scipys(method, t_eval):
    def solved(k):
        result = solve_ivp(lotka_volterra, (0, 1), [1, 2], method, t_eval, args=k)
        return result.t, result.y, result.nfev, result.success

    for ours, theirs in zip(jt.differentiable(solved)(jt.array(RATES)), solved(RATES)):
        np.testing.assert_allclose(ours, theirs, 1e-12)


def test_with_nothing_active_everything_is_scipys():
    def lands(t, y):
        return y[0]

    lands.terminal = True

    def plain():
        fall = solve_ivp(lambda t, y: [y[1], -9.8], (0, 9), [1, 0], events=lands)
        blown = solve_ivp(lambda t, y: y**2, (0, 2), [1.0])
        decay, report = odeint(lambda y, t: -y, 1.0, TIMES, full_output=True)
        area = dblquad(lambda y, x: x * y, 0, 1, 0, 1)
        return fall.t_events[0], fall.y, blown.status, decay, report["nfe"], area

    for ours, theirs in zip(jt.differentiable(plain)(), plain()):
        assert type(ours) is type(theirs)
        assert np.array_equal(ours, theirs)


# ---- Known derivatives ----


@pytest.mark.parametrize("span", [(0.2, 1.5), (1.5, 0.2)])
@pytest.mark.parametrize("method", METHODS)
def test_by_rate_state_and_span(method, span):
    def solved(x):
        result = solve_ivp(lambda t, y: -x[0] * t * y, x[2:], x[1:2], method, rtol=1e-6, atol=1e-9)
        return result.y[0, -1] - result.t[-1]

    k, y0, t0, t1 = x = np.array([0.8, 2.0, *span])
    y = y0 * np.exp(-k * (t1**2 - t0**2) / 2)
    expected = [-y * (t1**2 - t0**2) / 2, y / y0, k * t0 * y, -1 - k * t1 * y]
    np.testing.assert_allclose(gradient(solved, x), expected, 5e-6)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_hessian_by_rate_and_time(method):
    def solved(x):
        return solve_ivp(lambda t, y: -x[0] * y * y, (0, 2), [1.0], method, x[1:], rtol=1e-8).y[
            0, 0
        ]

    k, t = RATES
    expected = np.array([[2 * t * t, k * t - 1], [k * t - 1, 2 * k * k]]) / (1 + k * t) ** 3
    np.testing.assert_allclose(jt.hessian(solved)(RATES), expected, atol=1e-5)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA", "odeint"])
def test_robertson(method):
    def kinetics(t, y, k):
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return np.array([back - slow, slow - fast - back, fast])

    def amounts(logs, method=method, rtol=1e-6):
        times, options = [0, 0.4, 40, 4e4], {"args": (np.exp(logs),), "rtol": rtol}
        options["atol"] = rtol * np.array([1e-2, 1e-7, 1e-2])
        if method == "odeint":
            return odeint(kinetics, [1, 0, 0], times, tfirst=True, mxstep=9999, **options)[1:]
        return solve_ivp(kinetics, (0, 4e4), [1, 0, 0], method, times, **options).y.T[1:]

    def tight(logs):
        return amounts(logs, "odeint", 1e-13)

    logs = np.log([0.04, 3e7, 1e4])
    differences = [(tight(logs + h) - tight(logs - h)) / 2e-4 for h in 1e-4 * np.eye(3)]
    error = jacobian(amounts, logs) - np.stack(differences, -1)
    assert abs(error / tight(logs)[..., None]).max() < 3e-6


@pytest.mark.parametrize("source", [0.0, 1e-14])
@pytest.mark.parametrize(("method", "rate"), [("RK45", 3.0), ("LSODA", 1e7), ("BDF", 3.0)])
def test_a_state_at_rest_lets_scipy_take_long_steps(method, rate, source):
    def solved(p):
        return solve_ivp(lambda t, y: rate * (p * np.cos(t) - y), (0, 9), [0.0], method).y[0, -1]

    expected = rate * (rate * (np.cos(9) - np.exp(-9 * rate)) + np.sin(9)) / (rate**2 + 1)
    assert gradient(solved, source) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_only_the_second_derivative_moves(method):
    def solved(p):
        return solve_ivp(lambda t, y: p * p * np.cos(t) - y, (0, 9), [0.0], method).y[0, -1]

    expected = np.cos(9) + np.sin(9) - np.exp(-9)
    assert jt.hessian(solved)(0.0).item() == pytest.approx(expected, 1e-3)


def test_a_stiff_system_of_many_states():
    laplacian = 1600 * (0.9 * np.eye(40, k=1) + np.eye(40, k=-1) - 2 * np.eye(40))
    start = np.linspace(0, 1, 40)

    def cooled(k):
        return solve_ivp(lambda t, u: k * laplacian @ u, (0, 0.3), start, "BDF", rtol=1e-6).y[9, -1]

    first = 0.3 * laplacian @ scipy.linalg.expm(0.3 * laplacian) @ start
    second = 0.3 * laplacian @ first
    assert gradient(cooled, 1.0) == pytest.approx(first[9], 1e-5)
    assert jt.hessian(cooled)(1.0).item() == pytest.approx(second[9], 1e-5)


def test_a_stiff_system_whose_jacobian_is_no_band():
    ring = np.roll(np.eye(20), 1, 0) + np.roll(np.eye(20), -1, 0) - 2 * np.eye(20)
    start, rates = np.cos(np.arange(20.0)), np.linspace(1, 2, 20)

    def solved(k):
        return solve_ivp(lambda t, y: 50 * k * (ring @ y), (0, 0.1), start, "BDF", [0.1]).y[0, 0]

    exact = numeric_gradient(lambda k: (scipy.linalg.expm(5 * k[:, None] * ring) @ start)[0], rates)
    assert_close(gradient(solved, rates), exact, 2e-5)


def test_a_complex_state():
    def rotated(w):
        return solve_ivp(lambda t, y: 1j * w * y, (0, 2), [1 + 0j], rtol=1e-8).y[0, -1].real

    assert gradient(rotated, 0.7) == pytest.approx(-2 * np.sin(1.4), 1e-5)


# ---- Programs as people write them ----


class Epidemic:
    def __init__(self, rates):
        self.infection, self.recovery = rates

    def __call__(self, state, t):
        change = np.zeros(2)
        change[0] = -self.infection * state[0] * state[1]
        change[1] = -change[0] - self.recovery * state[1]
        return change


def with_a_reused_buffer(k, start=(1.0, 0.0)):
    buffer = np.empty(2)

    def slope(y, t):
        buffer[0] = k[0] * y[1]
        buffer[1] = -k[1] * y[0] if t < 1.5 else 0
        return buffer

    first = odeint(slope, start, TIMES, **TIGHT)
    return odeint(slope, first[-1], [2, 3], **TIGHT)


def with_a_counter(k):
    given = 0

    def slope(t, y):
        nonlocal given
        given += bool(t > 0.3 * (given + 1))
        return k * given - y

    return final(slope, rtol=1e-4)


def with_a_jacobian(k):
    def by_state(t, y, k):
        return np.diag(-2 * k * y)

    options = {"args": (k,), "jac": by_state, **TIGHT}
    return solve_ivp(lambda t, y, k: -k * y * y, (0, 1), [1, 2], "LSODA", TIMES, **options).y


def dense(k):
    result = solve_ivp(lotka_volterra, (0, 1), [1, 2], "DOP853", None, True, args=k, **TIGHT)
    return result.sol(k[0]), result.sol([0.9, 0.1, 0.9])


def in_two_legs(k):
    first = odeint(lambda y, t: -k[0] * y, 1.0, [0, k[1]], **TIGHT)
    return odeint(lambda y, t: np.sin(t * y), first[-1] + 1, [k[1], 2, 2, 3], **TIGHT)


PROGRAMS = {
    "an object that fills an array": lambda k: odeint(Epidemic(k), (0.9, 0.1), TIMES, **TIGHT),
    "backward": lambda k: odeint(lotka_volterra, k, -TIMES, tuple(k), tfirst=True, **TIGHT),
    "a reused buffer": with_a_reused_buffer,
    "a buffer that the recording fills first": lambda k: with_a_reused_buffer(k, k),
    "jac": with_a_jacobian,
    "dense_output": dense,
    "two legs": in_two_legs,
    "no t_eval": lambda k: solve_ivp(lotka_volterra, (0, 1), k, args=k, **TIGHT).y[:, -1],
    "vectorized": lambda k: final(lambda t, y: -k[:1, None] * y[:, :1], k[1], vectorized=True),
    "a constant slope": lambda k: final(lambda t, y: k[0]),
    "max": lambda k: final(lambda t, y: [-k[0] * max(y[0], 0.8)]),
    "a branch on the state": lambda k: final(lambda t, y: -k[0] * (y if y[0] > 0.8 else 0.8)),
    "quad with a weight": lambda k: quad(lambda x: k[0] ** x, 0, 9, weight="cos", wvar=3)[0],
    "quad of a complex function": lambda k: quad(
        lambda x: np.exp(1j * k[0] * x), 0, k[1], complex_func=True
    )[0],
    "quad in a right-hand side": lambda k: final(
        lambda t, y: -quad(lambda x: k[0] * x * x, 0, y[0])[0], method="DOP853", end=0.1
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(PROGRAMS[name], RATES, step=1e-3, rtol=1e-9)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_parameter_that_only_a_later_branch_uses(method):
    def dosed(k):
        def slope(t, y):
            if t < 0.5:
                return -y
            return k - y

        return final(slope, method=method, rtol=1e-8)

    for transform in (jt.grad, lambda f: jt.compile(jt.grad(f))):
        slope = transform(dosed)
        assert [slope(k).item() for k in RATES] == pytest.approx([1 - np.exp(-0.5)] * 2, 1e-5)


def test_kinks():
    """Differences of SciPy's values are too noisy here."""

    def forced(k):
        return final(lambda t, y: np.interp(t, [0, 0.5, 1], [k[0], k[1], 0]) - y)

    def ramp(k):
        return quad(lambda x: x - k[0] if x > k[0] else 0, 0, k[1])[0]

    root = np.exp(-0.5)
    expected = [2 * root - 3 * root**2, 2 * (1 - root) ** 2]
    np.testing.assert_allclose(gradient(forced, RATES), expected, 1e-7)
    np.testing.assert_allclose(gradient(ramp, RATES), [-0.6, 0.6], 1e-7)


def saving_cube(x):
    def forward(np, data):
        data["saved"]["square"] = data["inputs"][0] ** 2
        data["outputs"][0][...] = data["inputs"][0] ** 3

    def backward(np, data):
        data["outputs"][0][...] = 3 * data["saved"]["square"] * data["dout"]

    def jvp(np, data):
        data["outputs"][0][...] = 3 * data["saved"]["square"] * data["tangents"][0]

    return jt.numpy_code(x.shape, x.dtype, [x], forward, [backward], jvp=jvp)


@jt.primitive
def primitive_cube(x):
    return x**3


primitive_cube.defvjp(lambda ans, x: lambda g: 3 * g * x * x)


def cube_in_a_cond(x):
    return jt.cond(x[0] > 0, primitive_cube, np.zeros_like, x)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize("cube", [saving_cube, primitive_cube, cube_in_a_cond])
def test_callbacks_in_a_right_hand_side_run_at_every_stage(cube, method):
    def decayed(k):
        return final(lambda t, y: -k * cube(y) / 2, method=method, rtol=1e-7)

    assert gradient(decayed, 0.7) == pytest.approx(-0.5 * 1.7**-1.5, 1e-6)


def test_a_narrow_pulse_that_scipy_was_told_of():
    def dosed(k):
        def slope(t, y):
            return [k * np.exp(-(((t - 6.3) / 0.02) ** 2))]

        return final(slope, 0.0, 10.0, rtol=1e-6, atol=1e-9, max_step=0.05)

    assert gradient(dosed, 2.0) == pytest.approx(0.02 * np.sqrt(np.pi), 1e-5)


def test_vmap_of_gradients_and_a_solve_in_a_loop():
    def decayed(k, y0=1.0):
        return final(lambda t, y: -k * y, y0, rtol=1e-8)

    np.testing.assert_allclose(jt.vmap(jt.grad(decayed))(RATES), -np.exp(-RATES), 1e-6)
    thrice = jt.grad(lambda k: jt.fori_loop(0, 3, lambda _, y: decayed(k, y), 1.0))
    assert thrice(0.5).item() == pytest.approx(-3 * np.exp(-1.5), 1e-6)


def test_a_compiled_function_takes_new_branches_but_vmap_says_that_it_cannot():
    def decayed(k):
        return final(lambda t, y: -k * (y if y[0] > 0.5 else 0.5), rtol=1e-9)

    compiled = jt.compile(jt.grad(decayed))
    assert [compiled(k).item() for k in (0.1, 1.0)] == pytest.approx([-np.exp(-0.1), -0.5], 1e-6)
    with pytest.raises(TypeError, match=r"solve_ivp: .*takes a path.*np\.where"):
        jt.vmap(decayed)(np.array([0.1, 1.0])).sync()


# ---- quad ----


def test_the_gamma_function_as_an_integral_with_a_singular_end():
    def gamma(s):
        return quad(lambda x: x ** (s - 1) * math.exp(-x), 0, np.inf)[0]

    expected = scipy.special.gamma(0.6) * scipy.special.digamma(0.6)
    assert gradient(gamma, 0.6) == pytest.approx(expected, 1e-7)
    assert gradient(lambda s: 1e-20 * gamma(s), 0.6) == pytest.approx(1e-20 * expected, 1e-7, 0)


def test_limits_that_are_infinite_equal_or_reversed():
    def area(limits):
        return quad(lambda x: np.exp(-x * x), *limits)[0]

    for limits in np.array([[-np.inf, 0.5], [0.5, 0.5], [np.inf, -1.0]]):
        np.testing.assert_allclose(gradient(area, limits), [-1, 1] * np.exp(-(limits**2)))


# ---- Jumps and kinks that move. See also test_scipy_integrate_events.py. ----

JUMPS = {
    "if on a time": lambda k: final(lambda t, y: [1.0 if t < k else 0.0], max_step=0.02),
    "where on a time": lambda k: final(lambda t, y: np.where(t < k, -y, y), max_step=0.02),
    "if on the state": lambda k: final(lambda t, y: [k if y[0] < 1.3 else 0.1], max_step=0.02),
    "floor of the state": lambda k: final(lambda t, y: k * np.floor(2 * y), max_step=0.02),
    "a period": lambda k: final(lambda t, y: t % k - y, max_step=0.02),
    "an integrand": lambda k: quad(lambda x: x if x < k else 0.0, 0, 1)[0],
    "an inner integrand, with the outer variable": lambda k: dblquad(
        lambda y, x: np.where(x < k, y, 0), 0, 1, 0, 1
    )[0],
    "the same with if": lambda k: dblquad(lambda y, x: y if x < k else 0, 0, 1, 0, 1)[0],
    "an inner integrand": lambda k: dblquad(lambda y, x: np.where(y < k, x, 0), 0, 1, 0, 1)[0],
}


@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_that_moves_has_its_term(name):
    assert_close(gradient(JUMPS[name], 0.7), numeric_gradient(JUMPS[name], 0.7, 3e-3), 1e-4)


KINKS = {
    "maximum": lambda k: final(lambda t, y: -k * np.maximum(y, 0.8), max_step=0.02),
    "if": lambda k: final(lambda t, y: -k * (y if y[0] > 0.8 else 0.8), max_step=0.02),
    "abs": lambda k: quad(lambda x: abs(x - k), 0, 1)[0],
    "max": lambda k: quad(lambda x: max(x, k), 0, 1)[0],
    "clip": lambda k: quad(lambda x: np.clip(x, k, 2), 0, 1)[0],
    "interp": lambda k: quad(lambda x: np.interp(x * k, [0, 0.5, 1], [0, 1, 0]), 0, 1)[0],
}


@pytest.mark.parametrize("name", KINKS)
def test_a_kink_that_moves_has_its_term_at_second_order(name):
    values = [KINKS[name](0.7 + 0.01 * i) for i in range(-2, 3)]
    assert_close(
        jt.hessian(KINKS[name])(0.7), np.dot([-1, 16, -30, 16, -1], values) / 12e-4, 2e-4, 1e-5
    )


def test_a_smooth_join_has_none():
    def area(k):
        return quad(lambda x: (x - k) ** 3 if x > k else 0, 0, 1)[0]

    assert jt.hessian(area)(0.7).item() == pytest.approx(3 * 0.3**2, 1e-6)


def test_a_jump_that_stays_has_none():
    def dosed(k, stop):
        return final(lambda t, y: [k if t < stop else 0.0], rtol=1e-9)

    assert gradient(dosed, 2.0, jt.array(0.7)) == pytest.approx(0.7, 1e-6)


# ---- Errors ----

ERRORS = {
    "odeint: the solver failed.*Excess work": lambda k: odeint(
        lambda y, t: k * np.cos(t), 0, [0, 99], mxstep=5
    )[1, 0],
    "has 2 elements, and the state has 1": lambda k: final(lambda t, y: [k, k]),
    "dense_output has no derivative outside": lambda k: dense(k * RATES * 3)[0][0],
    "derivative cannot be integrated": lambda k: final(lambda t, y: np.sqrt(y), k - 0.7),
    "solve_ivp: .*keeps a state": with_a_counter,
    "quad: .*draws random": lambda k: quad(lambda x: k * RANDOM.random(), 0, 1)[0],
    "solve_ivp: .*write into a copy": lambda k: final(lambda t, y: np.multiply(y, k, out=y)),
    "quad: .*not converged": lambda k: quad(lambda x: k / x, 0, 1)[0],
    "quad: wvar": lambda k: quad(np.exp, 0, 1, weight="sin", wvar=k)[0],
    "quad: with weight=": lambda k: quad(np.exp, 0, k, weight="sin", wvar=1)[0],
}


@pytest.mark.filterwarnings("ignore:Excess work", "ignore:The maximum number")
@pytest.mark.parametrize("text", ERRORS)
def test_what_has_no_derivative_is_named(text):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=text):
        gradient(ERRORS[text], 0.7)


def test_vmap_needs_t_eval():
    with pytest.raises(TypeError, match=r"solve_ivp: .*vmap.*give t_eval"):
        jt.vmap(PROGRAMS["no t_eval"])(RATES[None])
