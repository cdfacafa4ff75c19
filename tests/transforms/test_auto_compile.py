"""A transform that is called again and again replays a plan, and only the clock can tell."""

import logging
import time
import warnings

import imperative
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, counters, leaves, numeric_gradient, unary_op
from leak_workload import assert_flat
from unedited import loss_of

import hatchgrad as jt
from hatchgrad._transforms.prospects import Work

X = np.array([0.3, 0.7, 1.1])
N_CALLS = 40


def ops_built_by(work):
    before = Work.so_far()
    jt.sync(leaves(work()))
    after = Work.so_far()
    return after.ops - before.ops + after.taped_ops - before.taped_ops


def is_replayed(function, *args):
    """With Vars among its inputs, a replay is an op, and so is each input."""
    return ops_built_by(lambda: function(*args)) <= 3


def points(count=N_CALLS):
    return [X * (1 + 0.01 * i) for i in range(count)]


def energy(x):
    return np.sum(np.sin(x) * x**2)


def slope(x):
    return np.cos(x) * x**2 + 2 * x * np.sin(x)


@pytest.mark.parametrize(
    ("transformed", "expected"),
    [
        (lambda: jt.grad(energy), slope),
        (lambda: jt.value_and_grad(lambda x: (energy(x), x * 2), has_aux=True), None),
        (lambda: jt.jacobian(lambda x: np.sin(x) * x**2), lambda x: np.diag(slope(x))),
        (lambda: jt.hessian(lambda x: np.sum(x**3)), lambda x: np.diag(6 * x)),
        (lambda: jt.vmap(jt.grad(energy)), slope),
    ],
)
@pytest.mark.parametrize("wrap", [np.array, jt.array])
def test_each_transform_comes_to_replay(transformed, expected, wrap):
    function = transformed()
    for x in points():
        wanted = [expected(x)] if expected else [energy(x), 2 * x, slope(x)]
        for got, each in zip(leaves(function(wrap(x))), wanted, strict=True):
            assert_close(got, each)
    assert is_replayed(function, wrap(X))
    with jt.flag_scope(auto_compile=0):
        assert not is_replayed(function, wrap(X))


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_give_the_plain_results(seed):
    program = imperative.random_program(seed).function()

    def loss(*args):
        return loss_of(program(*args))

    both = jt.value_and_grad(loss, (0, 1, 4))
    for call in range(N_CALLS):
        args = [x * (1 + 1e-3 * call) for x in imperative.inputs(seed)]
        copies = [np.copy(x)[()] if np.ndim(x) else x for x in args]
        got = both(*args)
        with jt.flag_scope(auto_compile=0, use_tape=0):
            expected = both(*copies)
        for x, y in zip(leaves([got, args]), leaves([expected, copies]), strict=True):
            assert_close(x, y, 1e-10, 1e-13)


def test_a_few_calls_are_not_recorded_and_nor_is_a_long_loop():
    def long_loop(x):
        for _ in range(3000):
            x = x + 1e-4 * np.sin(x)
        return x

    jt.clean()
    short, long = jt.grad(energy), jt.grad(long_loop)
    for x in points(3):
        short(x)
    for x in points():
        long(x[0])
    assert jt.memory_info()["plans"] == 0


class Model:
    def __init__(self):
        self.n_calls, self.log, self.last, self.table = 0, [], None, pd.DataFrame({"n": [0]})
        self.buffer, self.cache = np.zeros(3), {}

    def counts(self, x):
        self.n_calls += 1
        return self.n_calls

    def appends(self, x):
        self.log.append("called")
        return len(self.log)

    def appends_only(self, x):
        self.log.append("called")

    def counts_only(self, x):
        self.n_calls += 1

    def keeps(self, x):
        self.last = x * 2

    def fills(self, x):
        self.buffer += 1

    def writes_a_table(self, x):
        self.table.loc[0, "n"] += 1

    def prints(self, x):
        print("called")

    def logs(self, x):
        logging.getLogger("model").warning("called")

    def warns(self, x):
        warnings.warn("called", stacklevel=1)

    def reads_the_clock(self, x):
        return 1 + (time.time() < 0)

    def calls_back(self, x):
        return unary_op(lambda x: self.log.append("called") or x)(x.detach()).sum() * 0 + 1


@pytest.mark.parametrize("deed", [name for name in vars(Model) if name[0] != "_"])
def test_no_effect_is_skipped_or_repeated(deed, capsys, caplog):
    def outcome(auto_compile):
        model = Model()
        act = getattr(model, deed)

        def loss(x):
            factor = act(x)
            return energy(x) * (1 if factor is None else factor)

        gradient = jt.grad(loss)
        caplog.clear()
        with jt.flag_scope(auto_compile=auto_compile), warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            results = [gradient(x).numpy().tolist() for x in points()]
        last = None if model.last is None else model.last.tolist()
        state = model.n_calls, model.log, last, model.buffer.tolist(), model.table.n[0]
        return results, state, capsys.readouterr().out, len(caplog.records), len(said)

    assert outcome(1) == outcome(0)


def test_changed_state_is_seen():
    data, settings = X.copy(), {"power": 2}
    gradient = jt.grad(lambda x: np.sum(data * x ** settings["power"]))
    for change in (lambda: data.__imul__(2), lambda: settings.update(power=3), lambda: None):
        for x in points(3 * N_CALLS):
            assert_close(gradient(x), settings["power"] * data * x ** (settings["power"] - 1))
        assert is_replayed(gradient, X)
        change()


def test_other_arguments_branches_and_shapes():
    def loss(x, data, *, power):
        return np.sum((x - data) ** power) if x[0] > 0.35 else np.sum(x * data)

    gradient = jt.grad(loss)
    for i, x in enumerate(points(150)):
        x, data, power = x[: 2 + i % 2], np.full(2 + i % 2, i / 7), 2 + i // 100
        expected = power * (x - data) ** (power - 1) if x[0] > 0.35 else data
        assert_close(gradient(x, data, power=power), expected)


def test_a_subclass_and_plain_results_stay_what_they_are():
    masked = np.ma.array(X, mask=[0, 1, 0])
    gradient = jt.grad(lambda x, data: (energy(x) * data.mean(), 7), has_aux=True)
    for x in points():
        found, aux = gradient(x, masked)
        assert_close(found, slope(x) * 0.7)
        assert type(gradient(x, X)[1]) is type(aux) is int


def test_draws_keep_their_sequence():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    gradient = jt.grad(lambda x: np.sum(rng.normal(size=3) * x**2))
    for x in points():
        assert_close(gradient(x), 2 * x * twin.normal(size=3))
    assert is_replayed(gradient, X)


def test_errors_and_special_points_after_replays():
    def loss(x):
        if x[0] == 0:
            return x[1] * x[2]
        return np.linalg.cholesky(np.diag(x + 1)).sum() * x[0] + x[1] * x[2]

    gradient = jt.grad(loss)
    for x in points():
        gradient(x)
    assert is_replayed(gradient, X)
    special = X * [0, 1, 1]
    assert_close(gradient(special), numeric_gradient(loss, special), 1e-6)
    with pytest.raises(np.linalg.LinAlgError):
        gradient(X - 5).sync()


def test_a_replayed_gradient_has_derivatives_and_follows_updates():
    k, x = jt.array(2.0), jt.array(X)
    gradient = jt.grad(lambda x: k * np.sum(x**3))
    for step in range(N_CALLS):
        k.update(jt.array(1.0 + step))
        assert_close(gradient(x), 3 * (1 + step) * X**2)
    assert is_replayed(gradient, x)
    by_x, by_k = jt.grad(gradient(x), [x, k])
    assert_close(by_x, 6 * N_CALLS * X)
    assert_close(by_k, 3 * X @ X)


def test_paths_that_never_repeat_are_seldom_recorded():
    rng = np.random.default_rng(1)
    gradient = jt.grad(lambda x: sum(v**2 if v > 0 else np.sin(v) for v in x))
    inputs = rng.standard_normal((600, 14))
    with jt.flag_scope(use_tape=0):
        automatic = ops_built_by(lambda: [gradient(x) for x in inputs])
        with jt.flag_scope(auto_compile=0):
            assert automatic < 1.05 * ops_built_by(lambda: [gradient(x) for x in inputs])


@pytest.mark.resident
def test_replays_leak_nothing_and_plans_go_with_their_function():
    jt.clean()
    before, gradient = counters(), jt.grad(energy)
    assert_flat(lambda f=gradient: f(X).sync(), 50_000)
    assert jt.memory_info()["plans"] == 1
    del gradient
    assert jt.memory_info()["plans"] == 0 and counters() == before


def test_a_compiled_derivative_with_many_branches_is_recorded_only_when_its_path_repeats():
    levels, log = np.linspace(0, 1, 200).tolist(), []

    def excess(x):
        log.append(1)
        return sum((x - level) ** 2 for level in levels if x > level)

    def n_plans_after(*points):
        jt.clean()
        gradient = jt.compile(jt.grad(excess))
        for x in points:
            assert_close(gradient(x), 2 * np.maximum(x - np.array(levels), 0).sum())
        return jt.memory_info()["plans"]

    assert n_plans_after(*np.linspace(0.501, 0.9, 30).tolist()) == 0
    assert len(log) == 30
    assert n_plans_after(0.7, 0.7) == n_plans_after(2.0, 3.0, 4.0, 5.0) == 1
