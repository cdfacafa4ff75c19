"""Running out of memory, at every allocation in turn."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, counters, run_script, unary_op

import hatchgrad as jt
from hatchgrad._core.engine import lib

X = np.linspace(0.1, 1, 6000).reshape(300, 20)
sin = unary_op(np.sin, lambda np, g, x, y: g * np.cos(x))


def loss(x, sin=sin):
    product = np.exp(sin(x) * 2).T @ np.broadcast_to(x[:, :1], (300, 20))
    return np.concatenate([product[:2].ravel(), (x * x + 1).sum(0), x[[1, 1], 0]]).sum()


def eagerly(x):
    with jt.flag_scope(lazy_execution=0):
        return jt.value_and_grad(loss)(x)


@pytest.mark.parametrize(
    "workload",
    [jt.value_and_grad(loss), eagerly, lambda x: jt.compile(jt.value_and_grad(loss))(x)],
    ids=["lazy", "eager", "compiled"],
)
def test_each_failed_allocation_raises_and_leaks_nothing(workload):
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
        assert counters() == before, count
        if not was_reached:
            break
        # The shortest way to build an op retries by the general one, which may then succeed.
        assert results is None or np.array_equal(results[1], expected), count
    assert count > 100
    assert_close(results[0], loss(X, np.sin))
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
