"""The reverse walk in C, with its templates, against a walk that asks every rule in Python."""

import gc
import itertools
import signal
import threading
import weakref

import numpy as np
import pytest
from helpers import assert_close, counters, numeric_gradient, unary_op

import hatchgrad as jt
from hatchgrad._graph.engine import glue, lib
from hatchgrad._ops import ufuncs
from hatchgrad._ops.gather import Picked, scatter_add
from hatchgrad._ops.reductions import conform
from hatchgrad._ops.views import Piece, write, zeros_for
from hatchgrad._program.subgraph import Subgraph

sin = unary_op(np.sin, lambda np, g, x, y: g * np.cos(x))


def walk_in_python(subgraph, seed):
    totals = {subgraph.roots[0]: seed}
    for step in reversed(subgraph.steps):
        arrived = [totals.get(y) for y in step.outputs]
        if all(g is None for g in arrived):
            continue
        for x, is_active, term in zip(step.inputs, step.active, step.op.vjp(step, arrived)):
            if term is None or not is_active:
                continue
            if isinstance(term, Piece):
                term = write(zeros_for(x), [term], add=True)
            elif isinstance(term, Picked):
                term = scatter_add(zeros_for(x), *term)
            term = conform(term, x)
            totals[x] = totals[x] + term if x in totals else term
    return [totals.get(x) for x in subgraph.sources]


def stored(x, y, i):
    x = x.copy()
    x[i % 3, i // 3 % 3] = y[i % 2, 0]
    x[i // 2 % 3, 1:] = y[1, :2]
    return x


# Each takes two 3x3 operands, which may be one Var, and a small number.
STEPS = [
    lambda x, y, i: x + y,
    lambda x, y, i: x - y[i % 3],
    lambda x, y, i: x * y * 0.5,
    lambda x, y, i: x * y[i % 3, i // 3 % 3] * 0.5,
    lambda x, y, i: x / (2 + abs(y)),
    lambda x, y, i: -np.sin(x.real) * (i / 8),
    lambda x, y, i: np.tanh(x.real) + sin(y.real),
    lambda x, y, i: np.exp(-(abs(x) ** 2)) * y,
    lambda x, y, i: (1 + abs(x)) ** (i / 8) * 0.5,
    lambda x, y, i: np.maximum(x.real, y.imag),
    lambda x, y, i: np.where(x.real > 0, x, y.conj()),
    lambda x, y, i: x @ y.T * 0.25,
    lambda x, y, i: np.outer(x[i % 3], y[:, 0]) * 0.5 + x @ y[0] * 0.25,
    lambda x, y, i: x[::-1, :: (-1) ** i].T,
    lambda x, y, i: x * 0.5 + y.sum(i % 2, keepdims=i % 3 == 0) * 0.25,
    lambda x, y, i: x + y.real.max(i % 2) * 0.5,
    lambda x, y, i: np.concatenate([x[: i % 3], y[i % 3 :]]),
    lambda x, y, i: np.broadcast_to(x[i % 3, :, None], (3, 3)) + y.diagonal(),
    lambda x, y, i: x[[0, 0, i % 3]].reshape(9).reshape(3, 3),
    lambda x, y, i: x.astype(np.complex128) * 1j,
    lambda x, y, i: stored(x + 0 * y, y, i),
]


def random_loss(rng, values):
    values = list(values)
    for _ in range(12):
        x, y = (values[-1 - rng.integers(min(3, len(values)))] for _ in range(2))
        values.append(STEPS[rng.integers(len(STEPS))](x, y, int(rng.integers(9))))
    return sum((abs(x) ** 2 * rng.random((3, 3))).sum() for x in values[-3:])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
def test_random_programs_get_what_their_rules_give_at_two_orders(dtype):
    """The programs share templates, so one that fits too many steps shows in a later program."""
    for seed in range(40):
        rng = np.random.default_rng(seed)
        sources = [jt.array(rng.uniform(-1, 1, (3, 3)).astype(dtype)) for _ in range(2)]
        loss = random_loss(rng, sources)
        for _ in range(2):
            subgraph, one = Subgraph([loss], sources), jt.ones((), loss.dtype)
            got, expected = subgraph.pull_back([one]), walk_in_python(subgraph, one)
            assert [g is None for g in got] == [g is None for g in expected]
            pairs = [pair for pair in zip(got, expected) if pair[0] is not None]
            for own, other in pairs:
                assert own.dtype == dtype
                assert_close(own, other, 1000 * np.finfo(dtype).eps)
            loss = sum((abs(own) ** 2).sum() for own, _ in pairs)


def test_a_rule_is_asked_once_for_each_type(monkeypatch):
    asked, rule = [], ufuncs.sin.vjp
    monkeypatch.setattr(ufuncs.sin, "vjp", lambda *args: asked.append(1) or rule(*args))
    jt.clean()
    for dtype in (np.float32, np.float64, np.float32):
        x = np.linspace(0, 1, 4, dtype=dtype)
        gradient = jt.grad(lambda x: np.sin(np.sin(x)).sum())(x)
        assert_close(gradient, np.cos(np.sin(x)) * np.cos(x), 1e-6)
    assert len(asked) == 2


def test_what_is_learned_under_no_grad_does_not_cut_a_later_gradient():
    jt.clean()
    x = jt.array(0.5)
    y = np.sin(x)
    with jt.no_grad():
        jt.grad(y, x)
    assert_close(jt.grad(jt.grad(y, x), x), -np.sin(0.5))


def test_a_known_rule_still_names_its_line_under_check_finite():
    assert jt.grad(np.sqrt)(4.0).item() == 0.25
    with jt.flag_scope(check_finite=1), pytest.raises(FloatingPointError, match=r"of sqrt.*_walk"):
        jt.grad(lambda x: np.sqrt(x))(0.0).sync()


def test_a_zero_wins_in_the_outer_product_of_a_gradient():
    x, a = np.array([1.0, np.inf]), np.ones((2, 2))
    for _ in range(2):
        assert_close(jt.grad(lambda a: (a @ x)[0])(a), [x, [0, 0]])
        assert_close(jt.grad(lambda a: (x @ a)[0])(a), np.transpose([x, [0, 0]]))


def test_the_pieces_of_a_gradient_are_added_as_they_come():
    def loss(a):
        return sum((a[:, i:] @ np.arange(100.0 - i)).sum() for i in range(100))

    a = np.ones((100, 100))
    jt.clean()
    before = jt.memory_info()["active_bytes"]
    assert_close(jt.grad(loss)(a), a * np.cumsum(np.arange(100.0)))
    assert jt.memory_info()["peak_bytes"] - before < 20 * a.nbytes


def test_more_signatures_than_are_kept():
    x = np.arange(140.0)

    def loss(x):
        row = x * np.ones((130, 1))
        return sum((-row[:m, :n])[0, 0] * 2 for m in range(1, 131) for n in range(1, 141))

    assert_close(jt.grad(loss)(x), -2.0 * 130 * 140 * (x == 0))


def scalar_loop(x):
    y = np.zeros(3)
    for i in range(3):
        y[i] = np.sin(x[i]) * x[i - 1] / 3.0 - y[i - 1]
        x[1:] += y[:2] * (x[:2] @ y[1:])
    return -(y[2] ** 2) + x[1]


def with_callbacks(x):
    def forward(np, data):
        data["outputs"][0][...] = data["inputs"][0] * data["inputs"][1]

    def vjp(np, data):
        for gradient, other in zip(data["outputs"], data["inputs"][::-1]):
            gradient[...] = data["douts"][0] * other

    if isinstance(x, np.ndarray):
        return (x * np.sin(x))[[0, 0, 1]].sum() + x[2]
    y = jt.numpy_code(x.shape, x.dtype, [x, sin(x)], forward, vjp=vjp, name="product")
    return y[[0, 0, 1]].sum() + x[2]


X = np.array([0.3, -0.7, 1.1])


@pytest.mark.parametrize("forgets", [False, True], ids=["known", "learning"])
@pytest.mark.parametrize(
    ("f", "plain"), [(jt.differentiable(scalar_loop), scalar_loop), (with_callbacks,) * 2]
)
@jt.flag_scope(auto_compile=0)
def test_each_failed_allocation_raises_and_leaks_nothing(f, plain, forgets):
    expected, gradient = numeric_gradient(lambda x: plain(x.copy()), X), jt.grad(f)
    assert_close(gradient(X), expected, 1e-9)
    jt.clean()
    before = counters()
    for count in itertools.count():
        lib.hg_empty_cache() if forgets else gradient(X)
        lib.hg_fail_allocation_after(count)
        try:
            result = gradient(X).numpy()
        except MemoryError:
            result = expected
        finally:
            was_reached = lib.hg_fail_allocation_after(-1) < 0
        assert counters() == before, count
        assert_close(result, expected, 1e-9)
        if not was_reached:
            break
    assert count > 30


def test_a_rule_that_raises_leaks_nothing_and_leaves_the_subgraph_whole():
    class Fragile(jt.Function):
        fails = True

        def execute(self, x):
            return x * 2

        def grad(self, g):
            if Fragile.fails:
                raise KeyboardInterrupt
            return g * 2

    _, pull = jt.vjp(lambda x: Fragile.apply(x)[0] * x[1] + x[[2]].sum(), X)
    before = counters()
    with pytest.raises(KeyboardInterrupt):
        pull(1.0)
    assert counters() == before
    Fragile.fails = False
    assert_close(pull(1.0)[0], [2 * X[1], 2 * X[0], 1])


def test_a_signal_is_handled_within_a_long_walk():
    x = y = jt.array(1.0)
    for _ in range(30_000):
        y = y * 1.0
    subgraph, seed, built = Subgraph([y], [x]), jt.array(1.0), []
    subgraph.pull_back([seed])
    start = lib.hg_next_serial()
    outer = signal.signal(signal.SIGALRM, lambda *_: built.append(lib.hg_next_serial()))
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        (gradient,) = subgraph.pull_back([seed])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer)
    end = lib.hg_next_serial()
    assert np.diff([start, *built, end]).max() < (end - start) / 10
    assert gradient.item() == 1


def test_a_cycle_through_a_subgraph_is_collected():
    class Model:
        def forward(self, np, data):
            data["outputs"][0][...] = data["inputs"][0]

        def backward(self, np, data):
            data["outputs"][0][...] = data["dout"]

        def __call__(self, x):
            return jt.numpy_code(x.shape, x.dtype, [x], self.forward, [self.backward]) ** 2

    gc.collect()
    before, model = counters(), Model()
    model.pull = jt.vjp(model, X)[1]
    gc.collect()
    assert_close(model.pull(np.ones(3))[0], 2 * X)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None and counters() == before


def test_threads_walk_one_subgraph_while_templates_are_forgotten():
    _, pull = jt.vjp(scalar_loop, X)
    results = []

    def work():
        for _ in range(30):
            results.append(pull(1.0)[0].numpy())
            lib.hg_empty_cache()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, [numeric_gradient(lambda x: scalar_loop(x.copy()), X)] * 90, 1e-9)


def test_a_step_hashes_as_the_tuple_that_it_is():
    x = jt.ones(2)
    (step,) = glue.Subgraph([x * x], [x], lib.HG_FOLLOW_GRADIENTS).steps()
    assert hash(step) == hash(tuple(step))
