"""Lazy runs, which plan and fuse windows of their ops, against runs of one op at a time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import random_programs
from helpers import assert_close, leaves
from test_groups import assert_all_close, random_inputs, unoptimised, with_gradients

import hatchgrad as jt
from hatchgrad._graph.engine import lib

SHAPES = [(4100,), (1400, 3), (2, 2100), (65, 67), (3, 20, 70), (8200, 2, 2)]
SHAPES += [(6, 5, 6, 5, 6)]
LAYOUTS = [lambda x: x, lambda x: x[::-1], lambda x: x.T.copy().T, lambda x: x[:1] + 0 * x[..., :1]]
STACK = np.eye(3) + np.random.default_rng(0).uniform(-0.2, 0.2, (10_000, 3, 3))


@pytest.fixture(autouse=True)
def nothing_but_lazy_runs():
    with jt.flag_scope(auto_compile=0, check_gradients=0):
        yield


def computed(results):
    jt.sync(results)
    return [y.numpy() for y in leaves(results)]


def rise_of_peak(results):
    lib.hg_empty_cache()
    before = jt.memory_info()["active_bytes"]
    jt.sync(results)
    return jt.memory_info()["peak_bytes"] - before


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_programs(shape):
    """Each program meets every layout, so a plan that was found for the wrong one would show."""
    for seed in range(7):
        function = with_gradients(
            lambda xs, seed=seed: random_programs.run(seed + shape[0], xs)[:7:3]
        )
        for layout in LAYOUTS:
            arrays = random_inputs(seed, [shape[1:], shape, shape])
            inputs = [jt.array(arrays[0]), layout(jt.array(arrays[1])).sync(), jt.array(arrays[2])]
            with unoptimised():
                expected = computed(function(inputs))
            assert_all_close(computed(function(inputs)), expected)


def energy(f):
    stretch = f.swapaxes(-1, -2) @ f
    return ((stretch * stretch).sum((-1, -2)) + np.log(np.linalg.det(f)) ** 2).sum()


def test_small_matrices_are_fused():
    total = energy(jt.array(STACK).detach())
    assert rise_of_peak(total) < STACK.nbytes / 2
    assert_close(total, energy(STACK))
    stretch, log_volume = STACK.mT @ STACK, np.log(np.linalg.det(STACK))[:, None, None]
    assert_close(
        jt.grad(energy)(STACK), 4 * STACK @ stretch + 2 * log_volume * np.linalg.inv(STACK).mT
    )


def test_a_stack_whose_factors_are_kept():
    weights = np.random.default_rng(1).standard_normal(STACK.shape)
    a, w = jt.array(STACK), jt.array(weights)
    total = (np.linalg.inv(a * 2) * w).sum()
    inverse = np.linalg.inv(STACK * 2)
    assert_close(total, (inverse * weights).sum())
    assert_close(jt.grad(total, a), -2 * inverse.mT @ weights @ inverse.mT)


def test_a_few_ops_that_could_work_in_place_take_no_more_memory():
    x = np.random.default_rng(0).standard_normal((2000, 30))
    with jt.no_grad():
        result = (jt.array(x) - x.mean(0)) / x.std(0)
    assert rise_of_peak(result) < x.nbytes / 2
    assert_close(result, (x - x.mean(0)) / x.std(0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_strided_copies_keep_every_bit(dtype):
    """The integers have the bits of signalling NaNs, which a move of floats must not change."""
    item = np.dtype(dtype).itemsize
    signalling = np.array(np.inf, f"f{item}").view(f"i{item}") + 1
    x = np.arange(3 * 4099).astype(dtype) + (signalling if dtype[0] == "i" else 0)
    assert (jt.array(x)[::3] + 1 - 1).numpy().tobytes() == x[::3].tobytes()


def test_arrays_that_are_large_enough_to_prefetch():
    x = np.random.default_rng(0).standard_normal((731, 733))
    a = jt.array(x)
    assert_close((a * 2 + 1) * a - 3, (x * 2 + 1) * x - 3)
    assert_close((a[1:, 1:] * 2 + 1) * a[:-1, :-1] - 3, (x[1:, 1:] * 2 + 1) * x[:-1, :-1] - 3)


def test_an_op_that_cannot_finish_raises_its_own_error_at_each_read():
    singular, indices = STACK.copy(), np.arange(5000)
    singular[7777], indices[4321] = 1, 10_000
    scaled = jt.array(singular) * 2
    inverse = (np.linalg.inv(scaled) + 1).sum()
    picked = (scaled[jt.array(indices), 0, 0] + 1).sum()
    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError, match="ingular"):
            inverse.sync()
        with pytest.raises(IndexError, match="10000"):
            picked.sync()
    assert_close(scaled, singular * 2)


def test_a_matrix_that_a_formula_declines_gets_numpys_result():
    stack = STACK.copy()
    stack[5], stack[9000, 1, 1] = 0, np.nan
    with np.errstate(invalid="ignore"):
        assert_close(np.linalg.det(jt.array(stack) * 2) + 1, np.linalg.det(stack * 2) + 1)


def test_a_plan_from_the_cache_gives_the_same_bits():
    lib.hg_empty_cache()
    first, second = (computed(jt.value_and_grad(energy)(STACK)) for _ in range(2))
    assert [y.tobytes() for y in first] == [y.tobytes() for y in second]


def test_many_inputs_are_freed_as_their_updates_are_made():
    arrays = np.random.default_rng(0).standard_normal((30, 20_000))
    with jt.no_grad():
        updated = [jt.array(x) * 0.9 + 1 for x in arrays]
    assert rise_of_peak(updated) < 3 * arrays[0].nbytes
    assert_close(updated, arrays * 0.9 + 1)


def test_a_group_does_not_compute_many_large_values_ahead_of_their_readers():
    x = np.random.default_rng(0).standard_normal((200, 200))
    with jt.no_grad():
        shared = np.exp(jt.array(x))
        totals = [(shared * k).sum(0) for k in range(30)]
    assert rise_of_peak(totals) < 4 * x.nbytes
    assert_close(totals, [np.exp(x).sum(0) * k for k in range(30)])


def test_threads_share_plans_while_the_cache_is_emptied():
    x = np.linspace(0, 1, 5000)

    def work(k):
        if k % 7 == 0:
            lib.hg_empty_cache()
        return (np.sin(jt.array(x[k % 3 :])) * k + 1).sum().item()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(300)))
    assert_close(results, [(np.sin(x[k % 3 :]) * k + 1).sum() for k in range(300)])
