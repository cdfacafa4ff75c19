"""Running out of memory, at every allocation in turn."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, counters, run_script, unary_op

import hatchgrad as jt
from hatchgrad._graph.engine import glue, lib

X = np.linspace(0.1, 1, 6000).reshape(300, 20)
sin = unary_op(np.sin, lambda np, g, x, y: g * np.cos(x))


def loss(x, sin=sin):
    product = np.exp(sin(x) * 2).T @ np.broadcast_to(x[:, :1], (300, 20))
    return np.concatenate([product[:2].ravel(), (x * x + 1).sum(0), x[[1, 1], 0]]).sum()


def eagerly(x):
    with jt.flag_scope(lazy_execution=0):
        return jt.value_and_grad(loss)(x)


def with_loops(x):
    def step(total, row):
        return jt.while_loop(lambda t: t.max() > 1, lambda t: t * t / 4, total + sin(row)), total

    last, totals = jt.scan(step, x[0], x[-2:], checkpoints=1)
    return last.sum() + totals[1, 0]


def with_python_loops(x):
    totals = [x[0]]
    for row in x[-2:]:
        totals.append(totals[-1] + np.sin(row))
        while totals[-1].max() > 1:
            totals[-1] = totals[-1] ** 2 / 4
    return totals[2].sum() + totals[1][0]


def on_a_tape(x, steps=20):
    row, total, path = x[0, :4], 0.0, np.zeros(steps)
    for i in range(steps):
        row = row + 0.1 * np.sin(row[::-1]) / np.linalg.norm(row)
        total = path[i] = total + max(row[0], 0.2) ** 2
    return total + path.sum()


def unrolling(x):
    x = jt.array(x)
    value, gradient = jt.value_and_grad(on_a_tape)(x, 8)
    return value, jt.grad(gradient[0, 0], x)


def with_a_budget(x):
    for _ in range(12):
        x = np.sin(x * x) + x / 2
    return x.sum()


def evicting(x):
    with jt.flag_scope(memory_budget=1):
        return jt.value_and_grad(with_a_budget)(np.tile(x, 2))


WORKLOADS = {
    "tape": (lambda x: jt.value_and_grad(on_a_tape)(x), on_a_tape(X)),
    "unrolling": (unrolling, on_a_tape(X, 8)),
    "evicting": (evicting, 2 * with_a_budget(X)),
    "lazy": (jt.value_and_grad(loss), loss(X, np.sin)),
    "eager": (eagerly, loss(X, np.sin)),
    "compiled": (lambda x: jt.compile(jt.value_and_grad(loss))(x), loss(X, np.sin)),
    "loops": (jt.value_and_grad(with_loops), with_python_loops(X)),
}


@pytest.mark.parametrize(("workload", "value"), WORKLOADS.values(), ids=WORKLOADS)
@jt.flag_scope(auto_compile=0)
def test_each_failed_allocation_raises_and_leaks_nothing(workload, value):
    jt.clean()
    expected = workload(X)[1].numpy()
    jt.clean()
    before = counters()
    for count in itertools.count():
        lib.hg_fail_allocation_after(count)
        try:
            results = [y.numpy() for y in workload(X)]
        except MemoryError:
            results = None
        finally:
            was_reached = lib.hg_fail_allocation_after(-1) < 0
        glue.forget_forms()  # which are a cache
        assert counters() == before, count
        if not was_reached:
            break
        # The shortest way to build an op retries by the general one, which may then succeed.
        assert results is None or np.array_equal(results[1], expected), count
    assert count > 100
    assert_close(results[0], value)
    assert_close(results[1], expected)


def test_a_read_that_ran_out_of_memory_can_be_repeated():
    x, failures = jt.array(X), 0
    expected = jt.grad(loss(x), x).numpy()
    for count in itertools.count():
        gradient = jt.grad(loss(x), x)
        lib.hg_fail_allocation_after(count)
        try:
            gradient.sync()
        except MemoryError:
            failures += 1
        finally:
            was_reached = lib.hg_fail_allocation_after(-1) < 0
        assert_close(gradient, expected)
        if not was_reached:
            break
    assert failures == count > 20


@pytest.mark.resident
def test_an_impossible_size_is_refused_when_built():
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        column = jt.ones(2**19, 1)
        for build in (
            lambda: jt.zeros(2**37),
            lambda: column * column.T,
            lambda: column @ column.T,
            lambda: jt.numpy_code((2**31,), float, [], print),
        ):
            try:
                build()
            except MemoryError:
                print("refused")
        print(column.sum().item())
    """
    assert run_script(script).split() == ["refused"] * 4 + ["524288.0"]
