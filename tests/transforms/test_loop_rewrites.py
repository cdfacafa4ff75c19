"""The rewrites of a loop and of its gradient, against the same programs as Python loops."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_close, unary_op, weighted
from test_loops import PYTHON

import hatchgrad as jt
from hatchgrad._graph.alarms import COUNTS
from hatchgrad._program.min_cut import cheapest_cut

RNG = np.random.default_rng(0)
N, STEPS = 18, 5  # too wide for the loop machine, and long enough to defer terms
A, B = RNG.standard_normal((2, N, N)) / N
ROWS, TOKENS = RNG.standard_normal((STEPS, N)), np.array([3, -1, 3, 0, 7])
GAPS = np.array([0.3, np.nan, -1.2, np.inf, 0.0])
W, V = np.array([0.4, -0.7, 0.9]), np.array([0.3, 1.0, -2.0])
TIMES = np.linspace(0, 1, 140)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def recurrent_network(lax, w):
    a, b = A * w[0], B * w[1]

    def step(h, x):
        h = np.tanh(a @ h + np.sin(x * w[2]) @ b.T) + np.cos(h) @ a + a[2] * a.sum()
        return h, b @ x

    last, ys = lax.scan(step, ROWS[0], ROWS * w[1], reverse=True)
    return weighted(last) + weighted(ys**2)


@program
def complex_matrix_in_a_flat_vector(lax, w):
    flat = np.concatenate([w, (A * w[0] + 1j * B * w[1]).ravel()])

    def step(z, x):
        matrix = flat[3:].reshape(N, N)
        return np.sin(matrix.T @ z) + (z[:, None] * matrix).sum(0) + x * flat[2], None

    return weighted(lax.scan(step, ROWS[0] + 0j, ROWS)[0])


@program
def stacked_matrices(lax, w):
    stack = np.stack([A * w[0], B * w[1]])
    return weighted(
        lax.scan(lambda h, x: (np.sin(stack @ h + x[:, None]), None), np.ones((2, N, 1)), ROWS)[0]
    )


@program
def tables(lax, w):
    table, wide = np.outer(ROWS[0], w), A * w[0]

    def step(total, token):
        picked = table[token] * table[np.array([1, 1, 2]), token % 3] + table[0]
        return np.sin(total) * picked.sum() + np.tanh(wide[token]).sum() * wide[token, 1], None

    return lax.scan(step, w[0], TOKENS)[0]


@program
def costly_steps(lax, w):
    grid = np.linspace(-3, 3, N)

    def step(u, x):
        u = np.linalg.solve(np.eye(N) + A * np.exp(w[0]), u + np.cumsum(x * w[1]))
        return np.interp(np.sin(u), grid, np.fft.irfft(np.fft.rfft(np.tanh(u)) ** 2) / N), None

    return weighted(lax.scan(step, ROWS[0] * w[2], ROWS)[0])


@program
def branches_that_fail_where_not_taken(lax, w):
    def step(state, y):
        def update():
            matrix = np.eye(2) * y * y + np.outer(w[:2], w[:2]) * y**4
            root = lax.cond(y > 0, lambda: np.sqrt(y * w[0]), lambda: np.log(y * w[1]))
            return np.linalg.solve(matrix, state) * root + w[(y * 2).astype(int)] / y

        return lax.cond(np.isfinite(y) & (y != 0), update, lambda: np.sin(state) * w[2]), None

    return weighted(lax.scan(step, w[:2], GAPS)[0])


@program
def short_inner_loops(lax, w):
    def step(u, x):
        u = lax.fori_loop(0, 2, lambda i, v: v - (v**3 + v - u - x[0] * i) / (3 * v * v + 1), u)
        u, ys = lax.scan(lambda v, y: (np.sin(v * y), v * w), u, x[:3] * w, reverse=True)
        return u, weighted(ys)

    return weighted(lax.scan(step, w, ROWS[:3])[1])


@program
def long_inner_loops(lax, w):
    """Too long to unroll. One has a counter, a total, and a table whose cotangent is deferred."""
    table = np.outer(ROWS[0], w)

    def sweep(state, x):
        count, level, total = state
        level = np.sin(level * w[0] + x) + table[count % 5].sum()
        return (count + 1, level, total + level), level * x

    def step(u, x):
        (_, last, total), ys = lax.scan(sweep, (0, u[0], 0.0), u[:6] + x[:6], reverse=True)
        relaxed = lax.fori_loop(0, 70, lambda i, v: v - np.tanh(v * w[1] - last) / 50, ys)
        return relaxed, total

    last, totals = lax.scan(step, ROWS[0, :6] * w[2], ROWS[:2])
    return weighted(last) + weighted(totals)


each_program = pytest.mark.parametrize("function", PROGRAMS, ids=lambda f: f.__name__)


def versions(function):
    return lambda w: function(jt, w), lambda w: function(PYTHON, w)


def along_v(f):
    return lambda w: jt.jvp(f, (w,), (V,))[1]


@pytest.fixture
def unchecked():
    with jt.flag_scope(check_gradients=0):
        yield


@each_program
def test_derivatives(function, unchecked):
    ours, plain = versions(function)
    value, gradient = jt.value_and_grad(plain)(W)
    for got, expected in zip(jt.compile(jt.value_and_grad(ours))(W), (value, gradient)):
        assert_close(got, expected)
    assert_close(jt.grad(ours)(W), gradient)
    assert_close(jt.compile(along_v(ours))(W), gradient @ V)
    curvature = along_v(jt.grad(plain))(W)
    assert_close(jt.compile(along_v(jt.grad(ours)))(W), curvature, 1e-10)
    assert_close(jt.grad(lambda w: jt.grad(ours)(w) @ V)(W), curvature, 1e-10)


@each_program
def test_batches(function, unchecked):
    ours, plain = versions(function)
    points, seeds = np.array([W, W * 0.8]), np.array([1.0, -2.0])
    gradients = [jt.grad(plain)(w).numpy() for w in points]
    assert_close(jt.compile(jt.vmap(jt.grad(ours)))(points), gradients)
    pull = jt.vjp(ours, W)[1]
    assert_close(jt.vmap(lambda seed: pull(seed)[0])(seeds), np.outer(seeds, gradients[0]))


def test_a_branch_that_is_not_taken_raises_no_alarm(unchecked):
    def loss(w):
        def step(total, y):
            return jt.cond(
                np.isfinite(y) & (y > 0), lambda: total * np.sqrt(w * y), lambda: total
            ), y

        return jt.scan(step, w, GAPS)[0]

    before = COUNTS[0]
    assert_close(jt.grad(loss)(2.0), 1.5 * np.sqrt(0.6))
    assert COUNTS[0] == before


@pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
def test_an_index_out_of_range_names_its_step(mode, unchecked):
    def in_a_branch(table):
        def step(total, i):
            return total + jt.cond(i != 50, lambda: table[i, 0], lambda: 0.0), None

        return jt.scan(step, 0.0, np.array([1, 50, 2, 99, 3]))[0]

    def before_a_product(table):
        rows = np.array([1, 5, 2, 99, 3])
        return jt.scan(lambda h, i: (np.tanh(h + table @ table[i]), None), ROWS[0], rows)[0].sum()

    for loss in (in_a_branch, before_a_product):
        with pytest.raises(IndexError, match="step 3"):
            mode(jt.grad(loss))(A).sync()


def test_a_callback_runs_only_in_its_steps_and_branches(unchecked):
    seen = []
    noted = unary_op(lambda x: seen.append(float(x)) or x, lambda np, g, x, y: g)

    def loss(w):
        def step(h, x):
            return A @ h * noted(w) + jt.cond(x > 0, noted, np.negative, x), None

        return jt.scan(step, ROWS[0], np.array([1.0, -2.0, 3.0, -4.0]))[0].sum()

    jt.sync(jt.compile(jt.value_and_grad(loss))(7.0))
    assert sorted(seen) == [1, 3, 7, 7, 7, 7]


def test_a_zero_cotangent_wins_in_a_deferred_product(unchecked):
    rows = ROWS.copy()
    rows[-1] = np.inf

    def loss(a, lax):
        return lax.scan(lambda h, x: (h * 0.5 + x, a @ (h + x)), ROWS[0], rows)[1][:-1].sum()

    gradient = jt.grad(loss)(A, jt).numpy()
    assert np.isfinite(gradient).all()
    assert_close(gradient, jt.grad(loss)(A, PYTHON))


def profiled(function, *args):
    with jt.profile() as report:
        jt.sync(jt.compile(function)(*args))
    return report


def calls_in(report, name):
    (line,) = (line for line in str(report).splitlines() if line.split()[:1] == [name])
    return int(line.split()[2])


def test_costly_work_is_done_once(unchecked):
    def loss(a):
        def step(h, x):
            return np.sin(np.linalg.solve(np.eye(N) + a, h) + a @ h + a @ x), None

        return jt.scan(step, ROWS[0], np.tile(ROWS, (20, 1)))[0].sum()

    report = profiled(jt.value_and_grad(loss), A)
    assert calls_in(report, "linalg.lu_factor") == 1
    assert calls_in(report, "linalg.solve") == 100
    assert 200 <= calls_in(report, "matmul") < 210  # with the state, forward and backward


def test_an_inner_loop_runs_forward_once(unchecked):
    def loss(rate):
        def step(x, _):
            return jt.fori_loop(0, 500, lambda i, y: np.sin(y * rate), x) + 1, None

        return jt.scan(step, 0.5, length=3)[0]

    assert calls_in(profiled(jt.value_and_grad(loss), 1.1), "sin") == 3 * 500


def test_a_gradient_of_an_inner_loop_within_the_outer_body(unchecked):
    def descend(lax, rate):
        def energy(x):
            return lax.scan(lambda y, c: (y + np.sin(y * rate + c) / 99, None), x, TIMES)[0]

        return lax.scan(lambda x, _: (x - 0.5 * jt.grad(energy)(x), None), 0.3, length=2)[0]

    ours, rates = jt.value_and_grad(lambda rate: descend(jt, rate)), np.array([0.9, 1.05])
    expected = np.array([jt.value_and_grad(descend, 1)(PYTHON, rate) for rate in rates])
    assert_close(np.array(jt.compile(ours)(rates[0])), expected[0], 1e-10)
    assert_close(np.array(jt.compile(jt.vmap(ours))(rates)).T, expected, 1e-10)


def test_time_is_bought_with_memory_only_within_the_budget(unchecked):
    def loss(u):
        def step(u, _):
            for _ in range(8):
                u = np.fft.irfft(np.fft.rfft(np.sin(u)) * 0.9)
            return u, None

        return jt.scan(step, u, length=50)[0].sum()

    start = np.linspace(0, 1, 1024)
    carries = 50 * start.nbytes
    with jt.flag_scope(memory_budget=carries):
        frugal = profiled(jt.value_and_grad(loss), start)
    ample = profiled(jt.value_and_grad(loss), start)
    assert frugal.peak_bytes < 3 * carries < ample.peak_bytes
    assert calls_in(ample, "sin") == 400 < calls_in(frugal, "sin")


@pytest.mark.parametrize("seed", range(30))
def test_the_cut_is_the_cheapest(seed):
    rng = np.random.default_rng(seed)
    values, steps = [0, 1], []
    while len(values) < 9:
        outputs = tuple(range(len(values), len(values) + rng.integers(1, 3)))
        inputs = tuple(rng.choice(values, 2).tolist())
        steps.append(SimpleNamespace(inputs=inputs, outputs=outputs, cost=rng.integers(6)))
        values += outputs
    prices, wanted = {x: rng.integers(12) for x in values}, rng.choice(values, 3).tolist()

    def total(kept):
        missing, cost = set(wanted) - set(kept), sum(prices[x] for x in kept)
        for step in reversed(steps):
            if missing & set(step.outputs):
                missing = (missing - set(step.outputs)) | (set(step.inputs) - set(kept))
                cost += step.cost
        return np.inf if missing else cost

    subsets = (kept for n in range(len(values) + 1) for kept in itertools.combinations(values, n))
    assert total(cheapest_cut(steps, wanted, prices, lambda s: s.cost)) == min(map(total, subsets))
