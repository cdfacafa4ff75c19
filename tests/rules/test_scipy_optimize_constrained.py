"""Minima with bounds and constraints, against answers that are known in closed form."""

import numpy as np
import pytest
from helpers import assert_close
from scipy import optimize, sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, linprog, minimize
from scipy.sparse.linalg import LinearOperator

import hatchgrad as jt

pytestmark = [
    pytest.mark.filterwarnings("ignore:delta_grad == 0.0"),
    pytest.mark.filterwarnings("ignore:Singular Jacobian matrix"),
]


def assert_derivatives(solve, exact, a, rtol=1e-8):
    """`exact` is a formula for what `solve` finds. Both modes, and second order."""
    a = np.asarray(a, float)
    direction = np.cos(1 + np.arange(a.size)).reshape(a.shape)
    jacobian = jt.jacobian(exact)(a).numpy()
    weights = np.sin(1 + np.arange(np.size(exact(a))))

    def loss(function):
        return lambda a: np.ravel(function(a)) @ weights

    def second(function):
        return jt.jvp(jt.grad(loss(function)), (a,), (direction,))

    tangent = jt.jvp(solve, (a,), (direction,))[1]
    assert_close(tangent, np.tensordot(jacobian, direction, a.ndim), rtol, atol=rtol)
    for got, expected in zip(second(solve), second(exact)):
        assert_close(got, expected, rtol, atol=rtol)


RISK = 0.04 * (0.7 * np.eye(5) + 0.3) * np.outer(*[[1.0, 1.2, 0.8, 1.5, 1.1]] * 2)
MARKET = np.array([0.12, 0.06, 0.05, 0.01, 0.055, 0.4])  # five returns, and the cap on a weight


def portfolio(p, method="SLSQP"):
    result = minimize(
        lambda w: w @ RISK @ w - p[:5] @ w,
        np.full(5, 0.2),
        jac=lambda w: 2 * RISK @ w - p[:5],
        method=method,
        bounds=[(0, p[5])] * 5,
        constraints=LinearConstraint(np.ones(5), 1, 1),
        options={"ftol": 1e-9} if method == "SLSQP" else {},
    )
    return np.append(result.x, result.fun)


def portfolio_by_hand(p):
    """The first asset is at the cap, and the fourth is not held."""
    free = [1, 2, 4]
    matrix = np.block([[2 * RISK[free][:, free], np.ones((3, 1))], [np.ones(3), 0]])
    y = np.linalg.solve(matrix, np.append(p[free] - 2 * RISK[free, 0] * p[5], 1 - p[5]))
    w = np.array([p[5], y[0], y[1], 0, y[2]])
    return np.append(w, w @ RISK @ w - p[:5] @ w)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_a_portfolio_with_active_bounds(method):
    assert_close(portfolio(MARKET, method), portfolio_by_hand(MARKET), 0, atol=2e-3)
    assert_derivatives(lambda p: portfolio(p, method), portfolio_by_hand, MARKET)


def test_the_active_set_may_change_under_compile_and_vmap():
    def solve(a):
        disc = {"type": "ineq", "fun": lambda x, r: r - x @ x, "args": (2.0,)}
        bounds = [(None, None), (0, None)]
        return minimize(
            lambda x: (x - a) @ (x - a), [0.1, 0.1], bounds=bounds, constraints=disc, tol=1e-12
        ).x

    points = np.array([[0.5, 0.3], [0.5, -1.0], [3.0, 4.0], [3.0, -1.0]])
    on_circle = 2**0.5 / 5 * (np.eye(2) - np.outer(points[2], points[2]) / 25)
    expected = [np.eye(2), np.diag([1.0, 0]), on_circle, np.zeros((2, 2))]
    compiled = jt.compile(jt.jacobian(solve))
    assert_close([compiled(a).numpy() for a in points], expected, 1e-9, atol=1e-12)
    assert_close(jt.vmap(jt.jacobian(solve))(points), expected, 1e-9, atol=1e-12)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "COBYLA"])
def test_a_linear_objective_on_a_ball(method):
    """All the curvature is the constraint's, so it takes the multiplier to find it."""

    def solve(p):
        ball = NonlinearConstraint(lambda x: x @ x, -np.inf, p[2] ** 2)
        result = minimize(lambda x: p[:2] @ x, [0.1, 0.1], method=method, constraints=[ball])
        return np.append(result.x, result.fun)

    def exact(p):
        length = np.sqrt(p[:2] @ p[:2])
        return np.append(-p[2] * p[:2] / length, -p[2] * length)

    assert_derivatives(solve, exact, [1.0, 2.0, 1.5])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_linear_constraint_that_depends_on_the_input(kind):
    def solve(p):
        rows = LinearConstraint(kind(np.array([p[:2], [1, -1]])), [p[2], -9], [p[2], 9])
        return minimize(lambda x: x @ x, [1, 1], method="trust-constr", constraints=rows).x

    assert_derivatives(solve, lambda p: p[2] * p[:2] / (p[:2] @ p[:2]), [1.0, 2.0, 1.5])


@pytest.mark.parametrize("method", ["L-BFGS-B", "TNC", "Powell", "Nelder-Mead", "trust-constr"])
def test_bounds_that_depend_on_the_input(method):
    def solve(p):
        def objective(x):
            return (x[0] - 3) ** 2 + (x[1] - p[0] * x[0] ** 2) ** 2

        box = Bounds([0, -5], [p[1], np.inf])
        result = minimize(objective, [0.5, 0.5], method=method, bounds=box)
        return np.append(result.x, result.fun)

    def exact(p):
        return np.array([p[1], p[0] * p[1] ** 2, (p[1] - 3) ** 2])

    assert_derivatives(solve, exact, [0.7, 1.2])


@pytest.mark.parametrize(
    ("solve", "slope"),
    [
        (lambda a: optimize.minimize_scalar(lambda x: a * x, bounds=(a * a, 9)).x, 4),
        (lambda a: optimize.minimize_scalar(lambda x: -x * x, bounds=(0, a)).fun, -4),
        (lambda a: optimize.least_squares(lambda x: x - a, 1, bounds=(0, 1.999)).x[0], 0),
        (lambda a: optimize.least_squares(lambda x: x - a, 1, bounds=(0, 2.001)).x[0], 1),
        (lambda a: optimize.least_squares(lambda x: x - 9, 1, bounds=(0, a)).cost, -7),
        (lambda a: minimize(lambda x: (x - a) ** 2, 0, bounds=[(a / 4, a / 4)]).x[0], 0.25),
        (lambda a: minimize(lambda x: (x - a) ** 2 + 5 * abs(x), 1, bounds=[(0, 3)]).fun, 4),
        (lambda a: minimize(lambda x: (x + a) ** 2 + x**0.5, 1, bounds=[(0, 3)]).fun, 4),
    ],
)
def test_one_unknown(solve, slope):
    for run in (jt.grad(solve), jt.compile(jt.grad(solve))):
        assert_close(run(2.0), slope, 1e-10, atol=1e-12)


def test_a_method_that_ignores_its_bounds():
    def solve(a):
        return minimize(lambda x: (x - a) ** 2, 0, method="BFGS", bounds=[(0, 1)]).x[0]

    with pytest.warns(RuntimeWarning, match="cannot handle bounds"):
        assert_close(jt.grad(solve)(2.0), 1, 1e-10)


def test_curve_fit_with_an_active_bound_and_units_far_apart():
    times = np.linspace(0, 2e6, 8)

    def solve(y):
        def model(t, height, rate):
            return height * np.exp(-rate * t)

        bounds = [0, 0], [np.inf, 1e-6]
        return optimize.curve_fit(model, times, y, [1e3, 5e-7], bounds=bounds, x_scale="jac")[0]

    shape = np.exp(-1e-6 * times)
    expected = [shape / (shape @ shape), np.zeros(8)]
    assert_close(jt.jacobian(solve)(2e3 * np.exp(-1.3e-6 * times)), expected, 1e-9)


def test_maximum_entropy_with_small_probabilities():
    energies = np.arange(6.0)

    def solve(beta):
        return minimize(
            lambda p: p @ np.log(p) + beta * energies @ p,
            np.full(6, 1 / 6),
            bounds=[(1e-15, 1)] * 6,
            constraints=LinearConstraint(np.ones(6), 1, 1),
        ).x

    def exact(beta):
        return np.exp(-beta * energies) / np.exp(-beta * energies).sum()

    assert_derivatives(solve, exact, 2.5)


DESIGN = np.cos(np.outer(np.arange(1.0, 7), [0.3, 1.1, 2.3]))
TARGET = DESIGN @ [1.0, -0.5, 2.0] + 0.1 * np.sin(np.arange(6))


def fit_without_the_second_column(p):
    a, b = DESIGN[:, ::2] + p[0], p[1] * TARGET
    x = np.linalg.solve(a.T @ a, a.T @ b)
    return np.array([x[0], 0, x[1], np.linalg.norm(a @ x - b)])


def test_nnls():
    def solve(p):
        return np.append(*optimize.nnls(DESIGN + p[0], p[1] * TARGET))

    assert_derivatives(solve, fit_without_the_second_column, [0.1, 1.2])


def as_operator(a):
    return LinearOperator(a.shape, lambda x: a @ x, lambda y: a.T @ y, dtype=float)


@pytest.mark.parametrize(
    ("kind", "method"),
    [(np.asarray, "bvls"), (np.asarray, "trf"), (sparse.coo_array, "trf"), (as_operator, "trf")],
)
def test_lsq_linear(kind, method):
    def solve(p):
        result = optimize.lsq_linear(kind(DESIGN + p[0]), p[1] * TARGET, (0, np.inf), method)
        return np.append(result.x, (np.sqrt(2 * result.cost) + np.linalg.norm(result.fun)) / 2)

    assert_derivatives(solve, fit_without_the_second_column, [0.1, 1.2], 1e-7)


def test_the_fields_of_a_result_may_come_in_another_order():
    """`lsq_linear` builds its result differently if no bound is active."""

    def solve(b):
        result = optimize.lsq_linear(np.eye(3, 2), b, (0, 1), "bvls")
        return result.x, result.cost, result.nit

    points = np.array([[0.5, 0.25, 1], [2, 0.25, 1]])
    for got, expected in zip(jt.vmap(solve)(points), zip(*map(solve, points))):
        assert_close(got, np.array(expected))


def test_the_norm_of_an_exact_fit():
    def norm(b, rows):
        return optimize.nnls(DESIGN[:rows], b)[1]

    assert not jt.grad(norm)(DESIGN[:3] @ [1, 2, 3], 3).numpy().any()
    with pytest.raises(np.linalg.LinAlgError, match="the fit is exact"):
        jt.grad(norm)(DESIGN @ [1, 2, 3], 6).numpy()


# The glass works of Hillier and Lieberman: two products, and three plants with limited hours.
PROFITS, HOURS = np.array([3.0, 5]), np.array([4.0, 12, 18])
USAGE = np.array([[1.0, 0], [0, 2], [3, 2]])


@pytest.mark.parametrize("method", ["highs", "highs-ipm"])
def test_the_shadow_prices_of_a_linear_programme(method):
    def profit(profits, usage, hours):
        return -linprog(-profits, usage, hours, method=method).fun

    run = jt.grad(profit, (0, 1, 2))
    for function in (run, jt.compile(run)):
        by_profits, by_usage, by_hours = function(PROFITS, USAGE, HOURS)
        assert_close(by_hours, [0, 1.5, 1], 1e-13)
        assert_close(by_profits, [2, 6], 1e-13)
        assert_close(by_usage, -np.outer([0, 1.5, 1], [2, 6]), 1e-13)
    prices = jt.vmap(jt.grad(profit, 2), (None, None, 0))(
        PROFITS, USAGE, np.array([HOURS, [4, 20, 18]])
    )
    assert_close(prices, [[0, 1.5, 1], [0, 0, 2.5]], 1e-13)


@pytest.mark.parametrize("kind", [np.array, sparse.csc_array])
def test_all_the_fields_of_a_linear_programme(kind):
    def solve(p):
        a_ub = kind(np.array([[p[0], 1, 0], [1, 1, 1]]))
        bounds = [(0, None), (0, p[3]), (None, 9)]
        r = linprog([-p[1], -3, 1], a_ub, [p[2], 50], [[1, 0, -1]], [p[0]], bounds)
        marginals = [r.ineqlin.marginals, r.eqlin.marginals, r.upper.marginals, r.lower.marginals]
        return np.concatenate([r.x, [r.fun], r.slack, r.con, r.lower.residual[:2], *marginals])

    def exact(p):
        first, price = (p[2] - p[3]) / p[0], (1 - p[1]) / p[0]
        x = [first, p[3], first - p[0]]
        values = [*x, -p[1] * x[0] - 3 * x[1] + x[2], 0, 50 - sum(x), 0, *x[:2]]
        return np.array([*values, price, 0, -1, 0, -3 - price, 0, 0, 0, 0])

    p = np.array([2.0, 2.5, 7.0, 1.5])
    assert_close(solve(p), exact(p), 1e-12, atol=1e-12)
    assert_derivatives(solve, exact, p, 1e-11)


def assignment(costs, supply=np.ones(6)):  # noqa: B008
    sums = np.vstack([np.kron(np.eye(3), np.ones(3)), np.kron(np.ones(3), np.eye(3))])
    return linprog(costs.ravel(), A_eq=sums, b_eq=supply)


def test_a_degenerate_vertex_has_a_slope_by_the_costs_alone():
    costs = np.array([[4.0, 1, 3], [2, 0, 5], [3, 2, 2]])
    chosen = np.eye(3)[optimize.linear_sum_assignment(costs)[1]]
    assert_close(jt.grad(lambda c: assignment(c).fun)(costs), chosen, 1e-13)
    for function, a in [
        (lambda c: assignment(c).x[0], costs),
        (lambda supply: assignment(costs, supply).fun, np.ones(6)),
        (lambda c: assignment(c).fun, np.ones((3, 3))),  # all assignments tie
    ]:
        with pytest.raises(np.linalg.LinAlgError, match=r"constrained\.py.* degenerate"):
            jt.grad(function)(a).numpy()


def test_a_tie_between_vertices_has_a_slope_by_the_limits_alone():
    def solve(costs, limit):
        return linprog(costs, [[1, 1]], [limit]).fun

    assert_close(jt.grad(solve, 1)(-np.ones(2), 3.0), -1, 1e-13)
    assert_close(jt.jvp(lambda c: solve(c, 3.0), (-np.ones(2),), (np.ones(2),))[1], 3, 1e-13)
    with pytest.raises(np.linalg.LinAlgError, match="not unique"):
        jt.grad(solve)(-np.ones(2), 3.0).numpy()


TWICE = [{"type": "ineq", "fun": lambda x: 1 - x[0]}, {"type": "ineq", "fun": lambda x: 2 - 2 * x}]


@pytest.mark.parametrize(
    ("solve", "slope", "cause"),
    [
        (lambda a: minimize(lambda x: (x.sum() - a) ** 2 + a**3, [0, 0]), 12, "singular"),
        (lambda a: minimize(lambda x: (x.prod() - a) ** 2 + a**3, [1, 3]), 12, "singular"),
        (lambda a: minimize(lambda x: (x - a) ** 4 + a**3, 0), 12, "singular"),
        (lambda a: minimize(lambda x: (x - a) ** 2 + a, 0, bounds=[(0, 2)]), 1, "degenerate"),
        (lambda a: minimize(lambda x: (x - a) ** 2, 0, constraints=TWICE), 2, "degenerate"),
        (
            lambda a: minimize(
                lambda x: a * x.sum(),
                [2, 1],
                method="trust-constr",
                bounds=[(0, 5)] * 2,
                constraints=LinearConstraint([1, 1], a),
            ),
            4,
            "singular",
        ),
    ],
)
def test_the_value_has_a_slope_where_x_has_none(solve, slope, cause):
    def value(a):
        return solve(a).fun

    for got in (jt.grad(value)(2.0), jt.jvp(value, (2.0,), (1.0,))[1]):
        assert_close(got, slope, 1e-9)
    with pytest.raises(np.linalg.LinAlgError, match=cause):
        jt.grad(lambda a: solve(a).x[0])(2.0).item()


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: minimize(lambda x: (a - 2) * x, 0.5, bounds=[(0, 1)]),
        lambda a: minimize(lambda x: -x, 0, bounds=[(0, a - 1)], constraints=TWICE[0]),
        lambda a: minimize(lambda x: (x.prod() - 2) ** 2 + (a - 2) * x[0], [1, 3]),
        lambda a: minimize(lambda x: (x - 2.1) ** 2 + abs(x - a), 0, method="Powell"),
    ],
)
def test_a_kink_of_the_value_raises(solve):
    with pytest.raises((np.linalg.LinAlgError, RuntimeError), match=r"not unique|on a kink"):
        jt.grad(lambda a: solve(a).fun)(2.0).item()


def test_a_programme_without_a_solution_says_so_as_scipy_does():
    def solve(a):
        result = linprog([1], [[1]], [a], bounds=(1, None))
        return a * result.fun if result.success else -a

    compiled = jt.compile(jt.grad(solve))
    assert [compiled(a).item() for a in (2.0, 0.5, 3.0)] == [1, -1, 1]


def test_integer_programmes_are_named():
    with pytest.raises(NotImplementedError, match=r"linprog: .*`integrality`"):
        jt.grad(lambda c: linprog(c, USAGE, HOURS, integrality=1).fun)(-PROFITS)


def test_many_unknowns_need_no_dense_matrix():
    target = np.cos(np.arange(30_000.0)) + 1e-5

    def solve(target):
        def objective(x):
            return (x - target) @ (x - target), 2 * (x - target)

        bounds = Bounds(0, np.inf)
        return minimize(objective, np.ones(len(target)), jac=True, bounds=bounds).x.sum()

    assert_close(jt.grad(solve)(target), 1.0 * (target > 0), 1e-9)


def test_a_large_sparse_programme_with_redundant_rows():
    k = 40
    ones, eye = np.ones((1, k)), sparse.eye_array(k)
    sums = sparse.vstack([sparse.kron(eye, ones), sparse.kron(ones, eye)])
    costs = np.random.default_rng(0).random((k, k))
    slope = jt.grad(lambda c: linprog(c.ravel(), A_eq=sums, b_eq=np.ones(2 * k)).fun)(costs)
    assert_close(slope, np.eye(k)[optimize.linear_sum_assignment(costs)[1]], 1e-12)


def test_an_x_that_is_not_unique_may_go_unused():
    """Any b in the cone of these columns is fitted exactly, in many ways."""
    rng = np.random.default_rng(3)
    matrix = rng.standard_normal((4, 30))

    def misfit(b):
        x, norm = optimize.nnls(matrix, b)
        return np.sum(2 * optimize.OptimizeResult(x=x, fun=norm)["fun"]) + b[0]

    run = jt.grad(misfit)
    for b in rng.standard_normal((3, 4)):
        assert_close(run(b), [1, 0, 0, 0], 1e-12)
