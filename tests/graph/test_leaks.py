import gc
import os
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, counters, run_script, unary_op
from leak_workload import assert_flat

import hatchgrad as jt


def run_afresh(script):
    """In this process, memory that earlier tests have freed could absorb a leak."""
    return run_script(script, 500, cwd=Path(__file__).parents[1])


@pytest.mark.resident
def test_a_million_graphs():
    script = """
        from leak_workload import assert_flat, build_and_check
        assert_flat(build_and_check, 1_000_000)
        print("flat")
    """
    assert run_afresh(script) == "flat\n"


@pytest.mark.parametrize(
    ("kept", "message"), [("data['inputs'][0]", "counters"), ("bytearray(b'x' * 4000)", "RSS")]
)
@pytest.mark.resident
def test_a_planted_leak_is_caught(kept, message):
    script = f"""
        from leak_workload import assert_flat, build_and_check, forward_code
        hoard = []
        def leaky(np, data):
            forward_code(np, data)
            hoard.append({kept})
        try:
            assert_flat(lambda: build_and_check(forward=leaky), 5000, warmup=10)
        except AssertionError as error:
            print(error)
    """
    assert message in run_afresh(script)


@pytest.mark.resident
def test_a_training_loop_with_update():
    w, target = jt.zeros(3), np.array([1.0, 2.0, 3.0])

    def step():
        loss = ((w - target) ** 2).sum()
        w.update(w - 0.1 * jt.grad(loss, w)).sync()

    assert_flat(step, 30_000)
    assert_close(w, target)


@pytest.mark.resident
def test_fresh_closures():
    def step():
        ballast, x = np.full(100, 2.0), jt.ones(3)
        y = unary_op(lambda x: x * ballast[0], lambda np, g, x, y: g * ballast[0])(x)
        assert jt.grad(y, x).data[0] == 2

    assert_flat(step, 100_000)


@pytest.mark.resident
def test_graphs_that_are_never_read():
    x = jt.ones(3).sync()
    assert_flat(lambda: jt.grad(unary_op(np.sin, lambda np, g, x, y: g)(x * 2), x), 50_000)


@pytest.mark.resident
@pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
def test_loops_branches_and_checkpoints(mode):
    double = unary_op(lambda x: 2 * x, lambda np, g, x, y: 2 * g)

    def f(x):
        y, _ = jt.scan(lambda c, _: (double(c), None), x, length=2)
        y = jt.while_loop(lambda c: c < 10, jt.checkpoint(double), y)
        return jt.cond(y > 0, lambda: y * x, lambda: y)

    gradient = mode(jt.grad(f))
    assert_flat(lambda: assert_close(gradient(1.0), 32), 1500, warmup=200)


class KeepsItsOutput(jt.Function):
    def execute(self, x):
        self.x, self.y = x, jt.numpy_code(x.shape, x.dtype, [x], self.forward_code)
        return self.y

    def forward_code(self, np, data):
        np.exp(-data["inputs"][0], out=data["outputs"][0])

    def grad(self, g):
        return -g * self.y


@pytest.mark.resident
def test_a_function_that_stores_its_own_output():
    x = jt.ones(3)
    assert_flat(lambda: jt.grad(KeepsItsOutput.apply(x), x).sync(), 20_000)


@pytest.mark.resident
def test_what_a_function_keeps_does_not_keep_the_history():
    state = [jt.ones(3)]
    assert_flat(lambda: state.append(KeepsItsOutput.apply(state.pop()).sync()), 5000, warmup=10)


class Owner:
    def __init__(self, x):
        self.result = jt.numpy_code(x.shape, x.dtype, [x], self.callback, [self.callback]) * 2

    def callback(self, np, data):
        data["outputs"][0][...] = 1


@pytest.mark.parametrize("is_read", [False, True])
def test_the_collector_frees_cycles_through_callbacks(is_read):
    x = jt.ones(3).sync()
    gc.collect()
    before, owner = counters(), Owner(x)
    witness, downstream = weakref.ref(owner), owner.result + 1
    if is_read:
        downstream.sync()
    del owner
    gc.collect()
    assert_close(jt.grad(downstream, x), [1, 1, 1])  # still reachable, and so still whole
    del downstream
    gc.collect()
    assert witness() is None and counters() == before


def test_a_finaliser_in_such_a_cycle_can_still_read():
    seen = []

    class Logging(Owner):
        def __del__(self):
            seen.append((self.result + 1).tolist())

    jt.clean()
    before = counters()
    Logging(jt.ones(2))
    jt.clean()
    assert seen == [[3, 3]] and counters() == before and jt.memory_info()["cached_bytes"] == 0


@pytest.mark.parametrize("is_read", [False, True])
def test_the_collector_frees_a_closure_that_captures_its_own_output(is_read):
    def build(x):
        y = unary_op(lambda x: x * len(y), lambda np, g, x, _: g * len(y))(x)
        if is_read:
            assert_close(jt.grad(y, x), [3, 3, 3])

    x = jt.ones(3).sync()
    gc.collect()
    before = counters()
    build(x)
    gc.collect()
    assert counters() == before


def test_cycles_through_callbacks_are_freed_without_asking():
    script = """
        import weakref

        class Owner:
            def __init__(self, x):
                self.result = jt.numpy_code(x.shape, x.dtype, [x], self.triple, [self.pull])

            def triple(self, np, data):
                data["outputs"][0][...] = 3 * data["inputs"][0]

            def pull(self, np, data):
                data["outputs"][0][...] = 3 * data["dout"]

        x = jt.ones(2)
        owners, most_alive, kept = weakref.WeakSet(), 0, []
        for step in range(100_000):
            owner = Owner(x)
            owners.add(owner)
            most_alive = max(most_alive, len(owners))
            if step % 1000 == 0:
                kept.append(owner.result + 1)  # only the engine leads from this to its owner
        assert most_alive < 50_000, most_alive
        for y in kept:
            assert y.tolist() == [4, 4] and jt.grad(y, x).tolist() == [3, 3]
    """
    run_script(script)


def test_a_disabled_collector_stays_idle():
    script = """
        import gc

        def forward_code(np, data):
            data["outputs"][0][...] = 1

        def build():
            return jt.numpy_code((), np.dtype(float), [], forward_code)

        kept = build(), [[] for _ in range(500_000)]  # enough growth for a full collection
        gc.disable()
        before = gc.get_stats()
        build()
        assert gc.get_stats() == before
    """
    run_script(script)


def test_a_leak_hunter_may_keep_what_a_collection_saw():
    script = """
        import gc

        class Owner:
            def __init__(self):
                self.result = jt.numpy_code((), np.dtype(float), [], self.callback)

            def callback(self, np, data):
                data["outputs"][0][...] = 1

        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        Owner()
        gc.collect()
        gc.set_debug(0)
        gc.collect()
        assert {"Owner", "Keeper"} <= {type(item).__name__ for item in gc.garbage}
        gc.garbage.clear()
        gc.collect()
        assert jt.liveness_info()["lived_ops"] == 0
    """
    run_script(script, env={**os.environ, "PYTHONMALLOC": "debug"})
