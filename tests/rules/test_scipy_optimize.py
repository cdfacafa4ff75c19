"""`scipy.optimize` in followed code."""

import math
import struct

import numpy as np
import pytest
from helpers import assert_close
from scipy import integrate, optimize, sparse
from unedited import check

import hatchgrad as jt

TIMES = np.linspace(0, 2, 8)
DATA = 2 * np.exp(-1.3 * TIMES) + 0.1 * np.cos(7 * TIMES)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def gradient(function, *args):
    return jt.grad(function)(*args).numpy()


def test_keplers_equation():
    def anomaly(e, mean):
        return optimize.brentq(lambda x: x - e * math.sin(x) - mean, 0, 2 * math.pi, xtol=1e-15)

    e, mean = 0.6, np.array([0.3, 1.0, 4.0])
    x = np.array([anomaly(e, m) for m in mean])
    slope = 1 / (1 - e * np.cos(x))
    followed = anomaly
    by_e, by_mean = jt.vmap(jt.grad(followed, (0, 1)), (None, 0))(e, mean)
    assert_close(by_e, np.sin(x) * slope, 1e-13)
    assert_close(by_mean, slope, 1e-13)
    curvature = jt.hessian(followed, 1)(e, mean[1])
    assert_close(curvature, -e * np.sin(x[1]) * slope[1] ** 3, 1e-12)


class Plate:
    """It keeps the flux from the latest call, as models do."""

    def __init__(self, emissivity):
        self.emissivity = emissivity

    def imbalance(self, temperature, power):
        self.flux = self.emissivity * temperature**4
        return self.flux + temperature - power


def test_objects_and_what_the_function_leaves_in_them():
    def radiated(p):
        plate = Plate(p[0])
        temperature = optimize.brentq(plate.imbalance, 0, 2 * p[1], args=p[1], xtol=1e-15)
        return temperature, plate.flux

    check(radiated, np.array([0.8, 3.0]))


def test_a_function_that_fills_an_array_and_branches():
    def pressures(p):
        def balance(x):
            flow = np.zeros(2)
            for i, drop in enumerate([p[0] - x[0], x[0] - x[1]]):
                flow[i] = math.sqrt(drop) if drop > 0 else -math.sqrt(-drop)
            return flow[0] - flow[1], flow[1] - p[1] * x[1]

        return optimize.fsolve(balance, [1.0, 1.2], xtol=1e-13)

    check(pressures, np.array([3.0, 0.7]))


def test_compile_follows_a_solution_into_another_branch():
    def solve(a):
        return optimize.brentq(lambda x: (3 * x if x > 1 else x + 2) - a, -9, 9)

    compiled = jt.compile(jt.grad(solve))
    assert_close([compiled(a).item() for a in (6.0, 1.0, 9.0)], [1 / 3, 1, 1 / 3], 1e-12)


def test_the_program_may_catch_scipys_error_under_compile():
    def solve(a):
        try:
            return optimize.brentq(lambda x: 2 * x - a, 0, 1)
        except ValueError:
            return 3 * a

    for order in ([1.0, 5.0, 0.5], [5.0, 1.0, 6.0]):
        compiled = jt.compile(jt.grad(solve))
        assert [compiled(a).item() for a in order] == [0.5 if a < 2 else 3 for a in order]


def test_the_program_may_catch_its_functions_error_under_compile():
    def solve(a):
        try:
            return optimize.brentq(lambda x: x - math.sqrt(a), 0, 9)
        except ValueError:
            return 3 * a

    compiled = jt.compile(jt.grad(solve))
    assert_close([compiled(a).item() for a in (-1.0, 4.0)], [3, 0.25], 1e-12)


def test_a_solver_in_the_body_of_a_loop():
    def implicit_euler(rate):
        def step(y, _):
            return optimize.root(lambda new: new - y + rate * new, y).x, None

        return jt.scan(step, np.ones(1), length=4)[0][0]

    assert_close(jt.grad(implicit_euler)(0.5), -4 / 1.5**5, 1e-9)


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov", "df-sane"])
def test_methods_of_root(method):
    def solve(a):
        result = optimize.root(lambda x: x + 0.1 * x**3 - a, np.ones(2), method=method, tol=1e-11)
        return result.x.sum() + result.fun.sum()

    x = np.array([0.5, 1.5])
    assert_close(gradient(solve, x + 0.1 * x**3), 1 / (1 + 0.3 * x**2), 1e-8)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: optimize.newton(lambda x: x * x - a, 1),
        lambda a: optimize.newton(lambda x: x * x - a, 1, full_output=True)[1].root,
        lambda a: optimize.newton(lambda x: x * x + a, 1 + 1j).imag,
        lambda a: optimize.newton(lambda x: x * x - a, np.ones(3), full_output=True).root.mean(),
        lambda a: optimize.newton(lambda x: x * x - a, np.ones((30, 30))).mean(),
        lambda a: optimize.toms748(f=lambda x: x * x - a, a=0, b=a, full_output=True)[0],
        lambda a: optimize.brentq(lambda x: x * x - a, 2, 3),
        lambda a: optimize.root_scalar(lambda x: (x * x - a, 2 * x), x0=1, fprime=True).root,
        lambda a: optimize.root_scalar(lambda x: x * x - a, x0=1, x1=3).root,
        lambda a: optimize.root(lambda x: (x * x - a, np.diag(2 * x)), [1], jac=True).x[0],
        lambda a: optimize.fsolve(lambda x, b: x * x - b, 1, args=a, full_output=True)[0][0],
        lambda a: optimize.fixed_point(lambda x: (x + a / x) / 2, 1, method="iteration"),
        lambda a: optimize.minimize_scalar(lambda x: x + a / x, bounds=(0.1, a)).x,
        lambda a: optimize.minimize_scalar(lambda x: x + a / x, (1, 2.5, 9), method="golden").x,
        lambda a: optimize.minimize(lambda x: (x + a / x, 1 - a / x**2), 1.5, jac=True).x[0],
        lambda a: optimize.minimize(lambda x: x + a / x, 1, bounds=optimize.Bounds(0.1, a)).x[0],
        lambda a: optimize.least_squares(lambda x, b: x * x - b, 1, kwargs={"b": a}).x[0],
    ],
)
def test_spellings_of_a_square_root(solve):
    run = jt.value_and_grad(solve)
    for value, slope in (run(4.0), jt.compile(run)(4.0)):
        assert_close(value, solve(4.0), 1e-7)
        assert_close(slope, 0.25, 1e-4)


def valley(x, a):
    return (x[0] - a[0]) ** 2 + 2 * (x[1] - a[1] * x[0] ** 2) ** 2 + a[0] * a[1]


@pytest.mark.parametrize(
    "method", ["BFGS", "CG", "L-BFGS-B", "Nelder-Mead", "Powell", "SLSQP", "TNC", "trust-constr"]
)
def test_methods_of_minimize(method):
    def solve(a):
        bounds = None if method in ("BFGS", "CG") else [(-3, 3), (None, 3)]
        result = optimize.minimize(valley, [0.5, 0.0], args=(a,), method=method, bounds=bounds)
        return np.array([*result.x, result.fun])

    a = np.array([0.8, 0.5])
    expected = [[1, 0], [2 * a[0] * a[1], a[0] ** 2], a[::-1]]
    assert_close(jt.jacobian(solve)(a), expected, 0, atol=3e-3)


def test_results_are_scipys_own():
    def solve(a):
        return optimize.minimize(valley, [0.5, 0.0], args=(a,), method="Nelder-Mead")

    a = np.array([0.8, 0.5])
    got, expected = jt.differentiable(solve)(jt.array(a)), solve(a)
    assert type(got) is optimize.OptimizeResult
    assert got.keys() == expected.keys()
    assert (got.nfev, got.success, got.message) == (expected.nfev, True, expected.message)
    assert np.array_equal(got.x.data, expected.x)

    compiled = jt.compile(lambda a: solve(a).nfev)
    assert [compiled(b).item() for b in (a, 2 * a)] == [solve(b).nfev for b in (a, 2 * a)]


def test_with_nothing_active_they_are_scipys():
    def solve():
        calls = []

        def objective(x):
            calls.append(x.copy())
            return float(np.frombuffer(x.tobytes()) @ x)

        constraint = {"type": "eq", "fun": lambda x, total: x.sum() - total, "args": (1,)}
        result = optimize.minimize(objective, [2.0, 0.0], constraints=constraint)
        return result.x, result.jac, np.array(calls), optimize.curve_fit(decay, TIMES, DATA)[1]

    for got, expected in zip(jt.differentiable(solve)(), solve(), strict=True):
        assert type(got) is np.ndarray
        assert np.array_equal(got, expected)
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        jt.differentiable(lambda: optimize.fsolve(lambda x: x * x + 1, 1.0))()


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_slopes(t, height, rate):
    return np.stack([decay(t, 1, rate), -t * decay(t, height, rate)], axis=1)


def assert_matches_differences(function, x):
    direction = np.cos(np.arange(x.size))
    expected = (function(x + 1e-4 * direction) - function(x - 1e-4 * direction)) / 2e-4
    assert_close(gradient(function, x) @ direction, expected, 1e-4)


def log_loss(z):
    return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan", log_loss])
def test_losses_of_least_squares(loss):
    def fit(p):
        result = optimize.least_squares(
            lambda x: decay(TIMES, *x) - p[1:],
            [2, 1],
            lambda x: decay_slopes(TIMES, *x),
            bounds=(0, 5),
            loss=loss,
            f_scale=p[0],
            **TIGHT,
        )
        return result.x[1] + result.cost + result.fun[2]

    assert_matches_differences(fit, np.array([0.08, *DATA]))


def test_curve_fit_by_data_and_a_covariance():
    def fit(p):
        sigma = np.eye(8) + p[0] * np.exp(-abs(TIMES - TIMES[:, None]))
        x, _ = optimize.curve_fit(
            decay, p[1] * TIMES, p[2:], None, sigma, jac=decay_slopes, **TIGHT
        )
        return x[0] * x[1]

    assert_matches_differences(fit, np.array([0.5, 1.1, *DATA]))


def test_a_sparse_jacobian_that_depends_on_the_input():
    def solve(a):
        def jacobian(x):
            return sparse.diags_array(a * np.exp(x))

        return optimize.least_squares(lambda x: a * np.exp(x) - 2, np.ones(3), jacobian).x[0]

    run = jt.grad(solve)
    assert_close([run(1.5).item(), jt.compile(run)(1.5).item()], [-1 / 1.5] * 2, 1e-7)
    with pytest.raises(NotImplementedError, match="a `jac` that returns a sparse matrix"):
        jt.vmap(run)(np.ones(2))


def test_nested_problems():
    def equilibrium(a):
        force = jt.grad(lambda x: x**4 / 4 - a * x)
        return optimize.brentq(force, 0.0, 5.0, xtol=1e-15)

    assert_close(gradient(equilibrium, 8.0), 1 / 12, 1e-12)

    def calibrated(a):
        def inner(b):
            return optimize.brentq(lambda x: x * x - a * b, 0, 10, xtol=1e-15)

        return optimize.newton(lambda b: inner(b) - 3, 2.0, tol=1e-13)

    assert_close(gradient(calibrated, 3.0), -1.0, 1e-11)
    assert_close(jt.vmap(jt.hessian(calibrated))(np.r_[3.0, 2]), [2 / 3, 9 / 4], 1e-9)


@pytest.mark.parametrize(
    ("field", "solve"),
    [
        ("hess_inv", lambda y: optimize.minimize(valley, [0, 0], (y[3:],)).hess_inv),
        ("jac", lambda y: optimize.least_squares(lambda x: decay(TIMES, *x) - y, [2, 1]).jac),
        (r"result\[1\]", lambda y: optimize.curve_fit(decay, TIMES, y)[1]),
    ],
)
def test_by_products_have_values_but_no_gradient(field, solve):
    assert_close(jt.differentiable(solve)(jt.array(DATA)), solve(DATA), 1e-4)
    with pytest.raises(NotImplementedError, match=f"{field}.* has no derivative"):
        gradient(lambda y: solve(y).sum(), DATA)


def test_an_operator_among_the_by_products_is_withheld():
    def solve(a):
        return optimize.minimize(valley, [0, 0], (a,), "L-BFGS-B").hess_inv.todense().sum()

    with pytest.raises(NotImplementedError, match=r"hess_inv.* has no derivative"):
        gradient(solve, np.ones(2))


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: optimize.bisect(lambda x: x * x - a, 0, 3, maxiter=20, disp=False),
        lambda a: optimize.brentq(lambda x: x - a + (1 if x > a else -1), 0, 3),
        lambda a: optimize.root(lambda x: x * x + a, 1.0).x[0],
        lambda a: optimize.fsolve(lambda x: x * x + a, 1.0, full_output=True)[0][0],
        lambda a: optimize.minimize(valley, [0, 0], ([a, a],), options={"maxiter": 2}).fun,
        lambda a: optimize.least_squares(lambda x: np.exp(x) - a, 5.0, max_nfev=2).x[0],
        lambda a: optimize.minimize(optimize.rosen, [a, a], options={"maxiter": 2}).x[0],
    ],
)
def test_no_gradient_without_convergence(solve):
    assert_close(jt.differentiable(solve)(jt.array(2.0)), solve(2.0), 1e-5)
    with pytest.raises(RuntimeError, match=r"test_scipy_optimize.* did not converge"):
        gradient(solve, 2.0)


def test_a_failed_attempt_may_be_thrown_away():
    def solve(a):
        for limit in (1, 100):
            result = optimize.least_squares(lambda x: np.exp(x) - a, 3.0, max_nfev=limit)
            if result.success:
                return result.x[0]

    assert_close(gradient(solve, 2.0), 0.5, 1e-7)


@pytest.mark.parametrize(
    ("matrix", "solve"),
    [
        ("Jacobian", lambda a: optimize.bisect(lambda x: x**3 - (a - 2), -1, 2)),
        ("Hessian", lambda a: optimize.minimize(lambda x: (x.sum() - a) ** 2, [0, 0]).x[0]),
        ("Hessian", lambda a: optimize.least_squares(lambda x: x.prod() * TIMES - a, [1, 2]).x[0]),
    ],
)
def test_no_gradient_at_a_singular_solution(matrix, solve):
    with pytest.raises(np.linalg.LinAlgError, match=f"{matrix} at the solution is singular"):
        gradient(solve, 2.0)


def test_a_callback_sees_each_call_once():
    def solve(a):
        seen = []
        result = optimize.minimize(valley, [0, 0], (a,), callback=seen.append)
        return result.x[0] + len(seen)

    a, compiled = np.array([0.8, 0.5]), jt.compile(solve)
    for b in (a, 3 * a):
        assert_close(compiled(b), solve(b), 1e-6)
    with pytest.raises(NotImplementedError, match="`callback` cannot run under vmap"):
        jt.vmap(solve)(np.stack([a, a]))


@pytest.mark.parametrize("holds_input", [False, True])
def test_a_work_array_and_a_history_that_the_function_captured(holds_input):
    def chain(p):
        nodes, history = np.zeros(4), []
        nodes[-1] = p[0] if holds_input else 2.0

        def forces(x):
            nodes[1:-1] = x
            history.append(x[0])
            return np.diff(np.diff(nodes) ** 3 + np.diff(nodes)) - p[1]

        optimize.fsolve(forces, [0.5, 1.0], xtol=1e-13)
        return nodes, history[-1]

    check(chain, np.array([2.0, 0.7]))


class Cached:
    def __init__(self, a):
        self.a, self.x = a, None

    def __call__(self, x):
        if x != self.x:
            self.x, self.cube = x, self.a * x**3
        return self.cube + x - 2


def test_a_function_that_caches_its_last_point():
    check(lambda a: optimize.brentq(Cached(a), 0, 2, xtol=1e-15), np.array(0.7))
    assert_close(gradient(lambda a: optimize.brentq(Cached(a), 0, 1), 1.0), -1 / 4, 1e-12)


def test_an_inner_solver_that_starts_from_its_last_solution():
    def solve(a):
        start = 1.0

        def outer(b):
            nonlocal start
            start = optimize.newton(lambda x: x * x - a * b, start, lambda x: 2 * x)
            return start - 3

        return optimize.brentq(outer, 1, 9, xtol=1e-14) + start

    assert_close(gradient(solve, 3.0), -1.0, 1e-10)


def test_shooting_with_an_integrator_that_chooses_its_steps():
    def slope_at_start(k):
        def miss(slope):
            y = integrate.solve_ivp(
                lambda t, y: [y[1], -k * k * y[0]], (0, 1), [0, slope], rtol=1e-8, atol=1e-10
            ).y
            return y[0, -1] - 1

        return optimize.brentq(miss, 0, 5)

    run = jt.grad(slope_at_start)
    compiled = jt.compile(run)
    for function, k in [(run, 1.0), (compiled, 1.0), (compiled, 1.2)]:
        assert_close(function(k), 1 / np.sin(k) - k * np.cos(k) / np.sin(k) ** 2, 1e-6)


def test_compiled_code_on_the_unknown_is_no_constant():
    def solve(a):
        return optimize.brentq(
            lambda x: x + struct.unpack("d", np.float64(x).tobytes())[0] - a, 0, 5
        )

    with pytest.raises(TypeError, match="no derivative rule"):
        gradient(solve, 2.0)


@pytest.mark.parametrize(
    ("name", "solve"),
    [
        ("fmin", lambda a: optimize.fmin(lambda x: (x[0] - a) ** 2, [0.0], disp=False)[0]),
        ("golden", lambda a: optimize.golden(func=lambda x, b: (x - b) ** 2, args=(a,))),
        ("broyden1", lambda a: optimize.broyden1(lambda x: x - a, [0.0])[0]),
    ],
)
def test_other_solvers_are_not_unrolled(name, solve):
    assert jt.differentiable(solve)(2.0) == solve(2.0)
    with pytest.raises(TypeError, match=rf"optimize\.{name}: .* use scipy\.optimize\."):
        gradient(solve, 2.0)


def test_curve_fit_that_omits_nan_is_named():
    def fit(a):
        data = a * np.r_[np.nan, DATA[1:]]
        return optimize.curve_fit(decay, TIMES, data, nan_policy="omit")[0][0]

    assert jt.differentiable(fit)(2.0) == fit(2.0)
    with pytest.raises(NotImplementedError, match=r"curve_fit: .*nan_policy"):
        gradient(fit, 2.0)


def lasso(penalty):
    def second(a):
        def objective(p):
            return (p[0] - 50) ** 2 + (p[1] - a) ** 2 + 0.5 * penalty(p[1])

        return optimize.minimize(objective, [0.0, 0.0], method="Powell").x[1]

    return second


def stepped(solver, jump):
    return lambda a: solver(lambda x: x - 100 - a + jump(x - 100), 0.0, 300.0)


@pytest.mark.parametrize(
    ("solution", "a"),
    [
        (lasso(abs), 0.1),
        (lasso(abs), 0.0),  # where the subgradient that `abs` picks is a root
        (lasso(lambda p: np.maximum(p, 0)), 0.1),
        (lasso(lambda p: p if p > 0 else -p), 0.1),
        (lambda a: optimize.minimize_scalar(lambda x: (x - a) ** 2 + abs(x - 100)).x, 100.1),
        (stepped(optimize.brentq, lambda x: 0.01 * np.sign(x)), 0.003),
        (stepped(optimize.brentq, lambda x: 1e-4 if x > 0 else 0), 5e-5),
        (stepped(optimize.bisect, lambda x: 0.01 * np.floor(x)), -0.005),
    ],
)
@pytest.mark.parametrize("transform", [lambda f: f, jt.compile])
def test_a_solution_on_a_kink_or_jump_has_no_gradient(solution, a, transform):
    assert_close(jt.differentiable(solution)(jt.array(a)), solution(a), 1e-9, 1e-9)
    with pytest.raises(RuntimeError, match=r"stopped on a (kink or )?jump"):
        transform(jt.grad(solution))(a).item()


@pytest.mark.parametrize("penalty", [abs, lambda p: p if p > 0 else -p])
def test_a_solution_beside_a_kink_has_its_gradient(penalty):
    plan = jt.compile(jt.grad(lasso(penalty)))
    assert_close(plan(0.251), 1.0, 1e-9)
    with pytest.raises(RuntimeError, match="stopped on a kink"):
        plan(0.249).item()


def test_a_branch_at_the_solution_is_harmless_where_the_function_is_smooth():
    def minimum(a):
        def objective(p):
            return (p[0] - a) ** 2 + (p[0] ** 4 if p[0] > 0 else -(p[0] ** 3))

        return optimize.minimize(objective, [1.0], method="Nelder-Mead").x[0]

    for a in (-3e-5, -1e-5, 1e-5, 3e-5):
        assert_close(gradient(minimum, a), 1.0, 1e-3)


def test_rounding_errors_are_not_taken_for_a_jump():
    def root(a):
        return optimize.brentq(lambda x: (x + 1e10) - 1e10 - a, 0.0, 3.0)

    assert_close(gradient(root, 1.2345678), 1.0)
