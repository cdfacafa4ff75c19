"""The tape gives what the plain graph gives, in every mode, and leaves nothing behind."""

import math
import pickle
import threading

import imperative
import numpy as np
import pytest
import random_programs
import unedited_loops
from helpers import assert_close, counters, leaves, numeric_gradient, run_script
from leak_workload import assert_flat
from programs import PROGRAMS
from scipy import optimize
from unedited import loss_of

import hatchgrad as jt
from hatchgrad._graph.engine import glue
from hatchgrad._program import tape
from hatchgrad._transforms.prospects import Work


@pytest.fixture
def taping_at_once(monkeypatch):
    """So that a short program tests the tape too."""
    monkeypatch.setattr(tape, "WARM_UP", 0)
    monkeypatch.setattr(tape, "SIGHTINGS", 1)
    monkeypatch.setattr(tape.Taping, "note", lambda *_: None)


def taped_ops_in(work):
    before = Work.so_far().taped_ops
    return work(), Work.so_far().taped_ops - before


def assert_as_in_the_graph(work, rtol=1e-10):
    """Returns how many ops went on a tape."""
    with jt.flag_scope(use_tape=0):
        expected, none = taped_ops_in(work)
    got, count = taped_ops_in(work)
    assert none == 0
    for x, y in zip(leaves(got), leaves(expected), strict=True):
        assert x.dtype == y.dtype
        assert_close(x, y, rtol, atol=1e-13)
    return count


def derivatives(f, args):
    """A sweep in each direction, and what unrolls the tape."""
    everything, ones = tuple(range(len(args))), [np.ones_like(x) for x in args]
    variables = [jt.array(x) for x in args]
    value, gradients = jt.value_and_grad(f, everything)(*variables)
    total = sum((gradient**2).sum() for gradient in gradients) + (variables[0] ** 2).sum()
    return value, gradients, jt.jvp(f, args, ones), jt.grad(total, variables[0])


@pytest.mark.usefixtures("taping_at_once")
@pytest.mark.parametrize("first", range(0, 240, 40))
def test_random_programs_with_views_and_writes(first):
    count = 0
    for seed in range(first, first + 40):
        program, args = imperative.random_program(seed).function(), imperative.inputs(seed)
        with jt.flag_scope(check_gradients=0):
            count += assert_as_in_the_graph(
                lambda f=program, args=args: derivatives(lambda *x: loss_of(f(*x)), args)
            )
    assert count > 500


@pytest.mark.usefixtures("taping_at_once")
@pytest.mark.parametrize("first", range(0, 120, 40))
def test_random_programs_with_reductions_and_matrices(first):
    count = 0
    for seed in range(first, first + 40):
        rng = np.random.default_rng(seed)
        args = [rng.standard_normal(shape) for shape in [(3, 3), (3,), (), (2, 3, 3)]]

        def f(*inputs, seed=seed):
            return loss_of(random_programs.run(seed, inputs)[:3])

        with jt.flag_scope(check_gradients=0):
            count += assert_as_in_the_graph(lambda f=f, args=args: derivatives(f, args), 1e-9)
    assert count > 500


@pytest.mark.usefixtures("taping_at_once")
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_of_scientists(name):
    function, args = PROGRAMS[name]

    def loss(*args):
        return loss_of(leaves(function(*args)))

    assert_as_in_the_graph(lambda: jt.value_and_grad(loss, tuple(range(len(args))))(*args), 1e-8)


@pytest.mark.parametrize("make", unedited_loops.PROGRAMS)
def test_the_benchmarks_against_differences_and_in_every_mode(make):
    loss, point = make(0.02 if make in unedited_loops.PROGRAMS[6:] else 0.004)
    gradient, direction = jt.grad(loss), np.cos(np.arange(point.size)).reshape(point.shape)
    gradient(point)  # from its second call on, the tape takes all
    found, count = taped_ops_in(lambda: gradient(point))
    assert count > 20
    scaled = numeric_gradient(lambda x: loss(x * point), np.ones_like(point), 1e-6)
    assert_close(found * point, scaled, 1e-5)
    assert_close(jt.jvp(loss, [point], [direction])[1], (found * direction).sum(), 1e-9)
    assert_close(jt.jacobian(lambda x: np.ones(9) * loss(x))(point)[8], found, 1e-9)
    assert_close(jt.compile(gradient)(point), found, 1e-9)


def swing(p, steps=100):
    angle, speed, path = p[0], 0.0, np.zeros(steps)
    for i in range(steps):
        speed -= 0.05 * (math.sin(angle) + p[1] * speed * abs(speed))
        angle += 0.05 * speed
        path[i] = max(angle, p[2])
    return path


P = np.array([1.0, 0.3, -0.2])


def swing_loss(p):
    return np.sum(swing(p) ** 2)


def smooth_loss(p):
    x = p[0]
    for _ in range(60):
        x = x + 0.05 * np.sin(x * p[1]) - p[2] ** 2 / 50
    return x


def roots(p):
    found = (optimize.brentq(lambda x, k=k: x**3 + p[0] * x - k * p[1], 0, 9) for k in range(1, 30))
    return sum(found) * p[2]


@pytest.mark.parametrize("f", [swing_loss, roots])
def test_a_gradient_from_a_tape_has_derivatives_itself(f):
    x = jt.array(P)
    gradient, count = taped_ops_in(lambda: jt.grad(f)(x))
    assert count > 100
    assert_close(gradient, numeric_gradient(f, P, 1e-5), 1e-6)
    expected = numeric_gradient(lambda p: jt.grad(f)(p).data[1], P, 1e-5)
    assert_close(jt.grad(gradient[1], x), expected, 1e-6)
    assert_close(jt.hessian(f)(P)[1], expected, 1e-6)


def test_under_vmap_and_with_a_captured_var():
    points = np.stack([P, 1.1 * P])
    expected = [numeric_gradient(smooth_loss, p) for p in points]
    assert_close(jt.vmap(jt.grad(smooth_loss))(points), expected, 1e-8)
    k = jt.array(1.1)
    value, _ = jt.value_and_grad(lambda p: smooth_loss(k * p))(P)
    assert_close(jt.grad(value, k), expected[1] @ P, 1e-8)


def test_a_pullback_serves_many_cotangents():
    path, pull = jt.vjp(swing, P)
    assert_close(path, swing(P))
    for i in (3, 50, 99):
        assert_close(pull(np.eye(100)[i])[0], numeric_gradient(lambda p, i=i: swing(p)[i], P), 1e-7)


def test_values_that_outlive_the_call_are_ordinary_vars():
    kept = []

    def f(p):
        kept.extend([path := swing(p), path[70] * 2])
        return path.sum()

    jt.grad(f)(P)
    path, number = pickle.loads(pickle.dumps(kept[-2:]))
    assert_close(path, swing(P))
    assert_close(number + kept[-1], 4 * swing(P)[70])


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda x: math.log(x - 9), ValueError),
        (lambda x: float(x) / 0.0, ZeroDivisionError),
        (lambda x: math.exp(1e4 * x), OverflowError),
        (lambda x: np.array([x, x])[2], IndexError),
        (lambda x: np.array([x, x]) + np.ones(3), ValueError),
    ],
)
def test_errors_are_pythons_and_leave_nothing(step, error):
    def f(p):
        return step(smooth_loss(p))

    with pytest.raises(error):
        f(P)
    jt.clean()
    before = counters()
    with pytest.raises(error):
        jt.grad(f)(P)
    jt.clean()
    assert counters() == before and glue.running_tape() is None


def test_threads_have_tapes_of_their_own():
    gradient, results = jt.grad(swing_loss), {}

    def work(k):
        results[k] = [gradient(P * k).numpy() for _ in range(20)]

    threads = [threading.Thread(target=work, args=(k,)) for k in (1.0, 1.1, 1.2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(results) == 3
    for k, found in results.items():
        assert_close(found, [numeric_gradient(swing_loss, P * k, 1e-6)] * 20, 1e-7)


def test_a_scalar_op_takes_32_bytes():
    loss, point = unedited_loops.pendulum(5)
    gradient = jt.grad(loss)
    gradient(point)
    jt.clean()
    before = jt.memory_info()["active_bytes"]
    _, count = taped_ops_in(lambda: gradient(point))
    assert count > 100_000 and jt.memory_info()["peak_bytes"] - before < 32 * count


@pytest.mark.resident
@jt.flag_scope(auto_compile=0)
def test_many_tapes_leak_nothing():
    def f(p):
        return swing_loss(p) + sum(np.linalg.norm(p * k) for k in range(1, 20))

    gradient, x = jt.grad(f), jt.array(P)
    assert_flat(lambda: gradient(P).sync(), 3000, warmup=300)
    assert_flat(lambda: jt.grad(gradient(x)[0], x).sync(), 100, warmup=20)


def test_ctrl_c_leaves_no_trace():
    script = """
        import math, signal
        from hatchgrad._graph.engine import glue, lib

        def f(p):
            x, path = p[0], np.zeros(300)
            for i in range(300):
                x = path[i] = x + 0.01 * math.sin(x) * np.linalg.norm(p)
            return path.sum()

        point, gradient = np.array([0.5, 0.2]), jt.grad(f)
        expected, mode = gradient(point).numpy(), lib.hg_mode()
        jt.clean()
        before, n_interrupted = jt.liveness_info(), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for count in range(1, 400):
            try:
                signal.setitimer(signal.ITIMER_REAL, 5e-6 * count)
                while True:
                    gradient(point).sync()
            except KeyboardInterrupt:
                n_interrupted += 1
            assert glue.running_tape() is None and lib.hg_mode() == mode
        assert np.allclose(gradient(point).numpy(), expected, 1e-12)
        jt.clean()
        print(n_interrupted, jt.liveness_info() == before)
    """
    assert run_script(script, quiet=False).split() == ["399", "True"]
