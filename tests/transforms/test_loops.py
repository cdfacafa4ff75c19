"""Loops, branches and checkpoints, against the same programs written in plain Python."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_close, numeric_gradient, unary_op, weighted

import hatchgrad as jt


def python_scan(f, init, xs=None, length=None, reverse=False, checkpoints=None):
    steps = range(len(xs) if length is None else length)
    carry, ys = init, {}
    for i in reversed(steps) if reverse else steps:
        carry, ys[i] = f(carry, None if xs is None else xs[i])
    return carry, None if ys[0] is None else np.stack([ys[i] for i in steps])


def python_fori(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def python_while(cond, body, carry):
    while cond(carry):
        carry = body(carry)
    return carry


PYTHON = SimpleNamespace(
    scan=python_scan,
    fori_loop=python_fori,
    while_loop=python_while,
    cond=lambda pred, if_true, if_false, *xs: if_true(*xs) if pred else if_false(*xs),
    checkpoint=lambda f: f,
)
ROWS = np.random.default_rng(0).uniform(-1, 1, (5, 3))
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def forward_with_saved(np, data):
    data["saved"]["slope"] = np.cos(data["inputs"][0])
    np.sin(data["inputs"][0], out=data["outputs"][0])


def backward_with_saved(np, data):
    data["outputs"][0][...] = data["dout"] * data["saved"]["slope"]


def sin_with_saved(x):
    return jt.numpy_code(x.shape, x.dtype, [x], forward_with_saved, [backward_with_saved])


callback_sin = unary_op(np.sin, lambda np, g, x, y: g * np.cos(x))


class Sine(jt.Function):
    def execute(self, x):
        self.x = x
        return np.sin(x)

    def grad(self, g):
        return g * np.cos(self.x)


def recurrence(lax, w, sin=np.sin, **options):
    def step(h, x):
        h = sin(h * w + x)
        return h, h @ w

    last, ys = lax.scan(step, w * w, ROWS * w[0], **options)
    return weighted(last) + weighted(ys**2)


program(recurrence)


@program
def reversed_scan(lax, w):
    return recurrence(lax, w, reverse=True)


@program
def with_checkpoints(lax, w):
    return recurrence(lax, w, checkpoints=1) * recurrence(lax, w, checkpoints=2, reverse=True)


@program
def with_callback(lax, w):
    return recurrence(lax, w, callback_sin if lax is jt else np.sin)


@program
def with_function(lax, w):
    return recurrence(lax, w, Sine.apply if lax is jt else np.sin)


@program
def nested_carries(lax, w):
    def step(state, _):
        (a, b), count = state["pair"], state["count"]
        return {"count": count + 1, "pair": (b, np.cos(a) * w + count), "same": state["same"]}, None

    state, _ = lax.scan(step, {"pair": (w, np.ones(3)), "count": 0, "same": w}, length=4)
    return weighted(state["pair"][0] * state["pair"][1] * state["same"])


@program
def complex_carry(lax, w):
    last, ys = lax.scan(lambda z, x: (z * np.exp(1j * w * x), abs(z + 1)), w + 0.5j, ROWS)
    return weighted(last) + weighted(ys)


@program
def with_linalg(lax, w):
    def step(a, x):
        b = np.linalg.solve(a + 3 * np.eye(3), np.outer(w, x))
        return b @ b.T + np.eye(3), np.linalg.eigvalsh(a + np.diag([0, 2, 4.0]))[0]

    last, ys = lax.scan(step, np.outer(w, w), ROWS[:3])
    return np.linalg.slogdet(last)[1] + weighted(ys)


@program
def fills_an_array(lax, w):
    def body(i, x):
        x[i] = np.sin(x[i - 1]) * w[i % 3] + x[i]
        return x

    return weighted(lax.fori_loop(1, 6, body, np.concatenate([w, w * w])))


@program
def moves_a_window(lax, w):
    def body(i, x):
        x[i + 1 : i + 4, 1] += np.tanh(x[i : i + 3, 0] * x[i : i + 3, 1]) * w
        return x

    return weighted(lax.fori_loop(0, 3, body, np.outer(np.concatenate([w, w]), [1, 0.5])))


@program
def until_converged(lax, w):
    def body(state):
        return state[0] * np.sin(w) * 0.5, state[1] + state[0] ** 2

    return weighted(lax.while_loop(lambda s: abs(s[0]).max() > 0.01, body, (w, np.zeros(3)))[1])


@program
def branches(lax, w):
    roots = lax.cond(w[0] > 0, lambda x: np.sqrt(x[0]) * x, lambda x: np.log(-x[0]) * w**2, w)
    return weighted(roots**3)


@program
def checkpointed(lax, w):
    layer = lax.checkpoint(lambda h, scale: np.tanh(h * w) * scale)
    return weighted(layer(lax.checkpoint(lambda h: layer(h, 2) * h)(w), scale=3))


@program
def everything_nested(lax, w):
    def inner(i, h):
        return lax.cond(h[i] > 0, lambda: np.sin(h * w), lambda: lax.checkpoint(np.cos)(h) * h[i])

    def step(h, x):
        h = lax.fori_loop(0, 2, inner, h + x)
        return lax.while_loop(lambda h: h @ h > 0.2, lambda h: h * 0.6 * np.cos(w), h), h[0]

    last, ys = lax.scan(step, w, ROWS[:3], checkpoints=2)
    return weighted(last) + weighted(ys)


@program
def transforms_in_the_body(lax, w):
    def step(q, x):
        if lax is PYTHON:
            return q - 0.1 * np.cos(q * w) * w + np.sin(q) * x, None
        force = jt.grad(lambda q: np.sin(q * w).sum())(q)
        return q - 0.1 * force + jt.vmap(jt.compile(lambda a, b: np.sin(a) * b))(q, x), None

    return weighted(lax.scan(step, w, ROWS)[0])


W = np.array([0.4, -0.7, 0.9])
BATCH = np.array([W, [-0.3, 0.2, 0.5], [1.1, 0.6, -0.1]])
V = np.array([0.3, 1.0, -2.0])
each_program = pytest.mark.parametrize("function", PROGRAMS, ids=lambda f: f.__name__)
each_mode = pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])


def by_forward_mode(f):
    return lambda w: jt.vmap(lambda v: jt.jvp(f, (w,), (v,))[1])(np.eye(3))


def by_reverse_mode(f):
    def derivative(w):
        y, pull = jt.vjp(f, w)
        return jt.vmap(lambda g: pull(g)[0])(np.eye(3)) if y.ndim else pull(1.0)[0]

    return derivative


def versions(function):
    return lambda w: function(jt, w), lambda w: function(PYTHON, w)


@each_mode
@each_program
def test_value_and_first_order(function, mode):
    ours, plain = versions(function)
    both, pushed = mode(jt.value_and_grad(ours)), mode(lambda w: jt.jvp(ours, (w,), (V,))[1])
    for w in BATCH[:2]:
        gradient = jt.grad(plain)(w).numpy()
        assert_close(gradient, numeric_gradient(plain, w), 1e-8)
        assert_close(both(w)[0], plain(w.copy()))
        assert_close(both(w)[1], gradient)
        assert_close(jt.grad(mode(ours))(w), gradient)
        assert_close(pushed(w), gradient @ V)


@each_mode
@each_program
def test_second_order(function, mode):
    ours, plain = versions(function)
    expected = jt.hessian(plain)(W)
    assert_close(mode(jt.hessian(ours))(W), expected, 1e-11)
    for outer in (by_forward_mode, by_reverse_mode):
        for inner in (by_forward_mode, by_reverse_mode):
            assert_close(outer(inner(mode(ours)))(W), expected, 1e-11)


@each_mode
@each_program
def test_vmap(function, mode):
    ours, plain = versions(function)
    gradients = [jt.grad(plain)(w) for w in BATCH]
    assert_close(mode(jt.vmap(ours))(BATCH), [plain(w.copy()) for w in BATCH])
    assert_close(mode(jt.vmap(jt.grad(ours)))(BATCH), gradients)
    assert_close(jt.grad(lambda ws: jt.vmap(mode(ours))(ws).sum())(BATCH), gradients)

    def shared(w):
        return jt.vmap(lambda shift: ours(w + shift))(BATCH - W).sum()

    assert_close(mode(jt.grad(shared))(W), sum(gradients))


@each_program
def test_third_order_and_eager_mode(function):
    def third(f):
        return jt.grad(lambda w: jt.jvp(lambda u: jt.grad(f)(u) @ V, (w,), (V,))[1])(W)

    ours, plain = versions(function)
    assert_close(third(ours), third(plain), 1e-10)
    with jt.flag_scope(lazy_execution=0):
        assert_close(jt.grad(ours)(W), jt.grad(plain)(W))


@each_mode
@pytest.mark.parametrize("checkpoints", [None, 2])
def test_each_step_has_its_own_saved(mode, checkpoints):
    def ours(w):
        return recurrence(jt, w, sin_with_saved, checkpoints=checkpoints)

    def plain(w):
        return recurrence(PYTHON, w)

    assert_close(mode(jt.grad(ours))(W), jt.grad(plain)(W))
    assert_close(jt.grad(mode(ours))(W), jt.grad(plain)(W))
    assert_close(mode(jt.vmap(jt.grad(ours)))(BATCH), [jt.grad(plain)(w) for w in BATCH])


def noisy_scale(x):
    def forward(np, data):
        data["saved"]["factor"] = np.random.default_rng().uniform(1, 2)
        data["outputs"][0][...] = data["inputs"][0] * data["saved"]["factor"]

    def backward(np, data):
        data["outputs"][0][...] = data["dout"] * data["saved"]["factor"]

    return jt.numpy_code(x.shape, x.dtype, [x], forward, [backward])


def drawn_scale(x):
    return x * (1 + jt.rand((), dtype=float))


def four_times(scale, **options):
    return lambda x: jt.scan(lambda c, _: (scale(c), None), x, length=4, **options)[0]


RANDOM = {
    "compile, callback": jt.compile(noisy_scale),
    "scan, callback": four_times(noisy_scale),
    "compile, scan, callback": jt.compile(four_times(noisy_scale)),
    "scan": four_times(drawn_scale),
    "checkpoints": four_times(drawn_scale, checkpoints=1),
    "compile, scan, scan": jt.compile(four_times(four_times(drawn_scale))),
    "checkpoint": jt.checkpoint(drawn_scale),
    "while": lambda x: jt.while_loop(lambda c: c < 50, drawn_scale, x),
    "cond": lambda x: jt.cond(x > 0, drawn_scale, np.negative, x),
}


@pytest.mark.parametrize("f", RANDOM.values(), ids=RANDOM)
def test_a_gradient_is_that_of_the_draw_that_was_returned(f):
    results = [jt.value_and_grad(f)(2.0) for _ in range(3)]
    for value, gradient in results:
        assert_close(2 * gradient, value)
    assert len({value.item() for value, _ in results}) == 3


@pytest.mark.parametrize("checkpoints", [None, 3])
def test_each_step_draws_anew(checkpoints):
    _, ys = jt.scan(
        lambda c, _: (c, jt.randn(dtype=float)), 0, length=2000, checkpoints=checkpoints
    )
    assert len(np.unique(ys.data)) == 2000 and abs(ys.data.std() - 1) < 0.2


def test_a_body_is_recorded_once_and_makes_no_node_per_step():
    calls, x, before = [], jt.array(1.0), jt.liveness_info()["lived_ops"]
    y = jt.fori_loop(0, 100_000, lambda i, c: calls.append(i) or c + x, x)
    assert len(calls) == 1 and jt.liveness_info()["lived_ops"] - before < 10
    assert y.item() == jt.grad(y, x).item() == 100_001


@pytest.mark.parametrize(("checkpoints", "repeats"), [(1, 99), (2, 7), (10, 2), (100, 1)])
def test_checkpoints_bound_the_recomputation(checkpoints, repeats):
    calls = []
    counted = unary_op(lambda x: calls.append(1) or np.sin(x), lambda np, g, x, y: g * np.cos(x))

    def loss(x, lax=jt, sin=counted):
        return lax.scan(lambda c, _: (sin(c), None), x, length=100, checkpoints=checkpoints)[0]

    assert_close(jt.grad(loss)(1.0), jt.grad(loss)(1.0, PYTHON, np.sin))
    assert 100 <= len(calls) <= 100 * (repeats + 2)


def test_only_the_branch_taken_runs():
    seen = []
    watched = unary_op(lambda x: seen.append(float(x)) or x)

    def f(x):
        return jt.cond(x > 0, watched, np.negative, x)

    assert jt.compile(f)(-1.0).item() == 1 and not seen
    assert_close(jt.vmap(f)(np.array([-1.0, 2, -3])), [1, 2, 3])
    assert set(seen) == {2}


def test_traced_bounds_and_empty_loops():
    def power(x, n):
        return jt.fori_loop(0, n, lambda i, c: c * x, 1)

    counts = np.array([0, 1, 4])
    assert_close(jt.vmap(jt.grad(power), (None, 0))(2.0, counts), [0, 1, 32])
    assert_close([jt.compile(power)(2.0, np.array(n)) for n in counts], [1, 2, 16])
    last, ys = jt.scan(lambda c, x: (c + x, c), W, np.zeros((0, 3)))
    assert_close(last, W)
    assert ys.shape == (0, 3) and jt.grad(power)(2.0, -3).item() == 0


def test_a_number_takes_the_dtype_of_the_body():
    xs = np.ones(3, np.float32)
    for init in (0, 0.0):
        total, ys = jt.scan(lambda c, x: (c + x, c), init, xs)
        assert total.dtype == ys.dtype == np.float32 and total.item() == 3


def test_a_body_does_not_change_init():
    def body(i, x):
        x[i] = 0
        return x

    init = jt.array(W)
    assert_close([jt.fori_loop(0, 2, body, init), init], [[0, 0, 0.9], W])
