"""Fused passes and the thread pool."""

import os

import numpy as np
import pytest
from helpers import assert_close, leaves, run_script
from hypothesis import given, settings, strategies as st
from op_table import ROWS
from scipy import special
from test_properties import PROGRAMS, run_program, seeded

import hatchgrad as jt


def op_by_op():
    return jt.op_hook(lambda *_: None)


def test_a_fused_pass_stores_no_intermediate():
    x = jt.array(np.linspace(0, 1, 1 << 18))
    for function in (lambda f: f, jt.compile):
        with jt.no_grad():
            total = function(lambda x: (np.sin(x) * np.cos(x) + np.exp(x)).sum())
            jt.clean()
            before = jt.memory_info()["active_bytes"]
            assert_close(total(x), (np.sin(x.data) * np.cos(x.data) + np.exp(x.data)).sum())
        assert jt.memory_info()["peak_bytes"] - before < x.nbytes / 4


def test_scipys_common_functions_are_fused_too():
    def function(x):
        return (special.erf(x) * special.expit(x) + special.gammaln(x) * special.xlogy(x, x)).sum()

    x = jt.array(np.linspace(0.1, 9, 1 << 18))
    with jt.no_grad():
        jt.clean()
        before = jt.memory_info()["active_bytes"]
        assert_close(function(x), function(x.data))
    assert jt.memory_info()["peak_bytes"] - before < x.nbytes / 4


@settings(seeded, max_examples=150)
@given(
    PROGRAMS,
    st.sampled_from([((5000,), ()), ((70, 71), (70, 71)), ((4, 1500), (1500,)), ((3,), (2, 1))]),
)
def test_random_graphs_op_by_op_fused_and_compiled(program, shapes):
    inputs = [np.asarray(np.random.default_rng(0).uniform(-0.01, 0.01, shape)) for shape in shapes]

    def function(xs):
        value, pullback = jt.vjp(lambda xs: run_program(program, xs), xs)
        return value, value.max(), pullback(value)

    with op_by_op():
        expected = [y.data for y in leaves(function(inputs))]
    for version in (function, jt.compile(function)):
        results = leaves(version(inputs))
        jt.sync(results)
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted, 1e-9, 1e-11)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.maps and "lstsq" not in row.name], ids=lambda row: row.name
)
def test_the_op_table_compiled(row):
    def function(*args):
        results = leaves(row.function(*args))
        if not row.differentiable:
            return results
        return results + leaves(
            jt.vjp(lambda x: leaves(row.function(x, *args[1:])), args[0])[1](results)
            if args[0].dtype.kind in "fc"
            else []
        )

    compiled = jt.compile(function)
    for seed in range(2):
        arrays = row.inputs(row.dtypes[0], seed)
        expected = leaves(function(*map(jt.array, arrays)))
        for got, wanted in zip(leaves(compiled(*arrays)), expected, strict=True):
            assert got.dtype == wanted.dtype
            assert_close(got, wanted, 1e-11, 1e-12)


def twins_and_products(x, y):
    wave, product = np.sin(x), x * y
    slope = jt.grad(lambda x: (np.tanh(x) * y).sum())(x)
    results = [np.cos(y) * 3 + np.sin(y), wave * np.cos(x) + np.tanh(x) + slope, wave]
    square = y * y
    return [*results, square + square, product + x, product, 2 + x * x, x / 4 + x / 3, np.cos(x)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_steps_that_share_a_loop_keep_their_bits(dtype):
    x, y = np.random.default_rng(0).standard_normal((2, 4103)).astype(dtype)
    x[::50] *= 300
    with op_by_op():
        expected = [result.data for result in twins_and_products(jt.array(x), jt.array(y))]
    for version in (twins_and_products, jt.compile(twins_and_products)):
        results = version(jt.array(x), jt.array(y))
        jt.sync(results)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got.data, wanted)


def has_ops_to_fuse(row):
    """The rest of SciPy's rows would spend their time in SciPy, or repeat NumPy's ops."""
    is_scipys = row.name.startswith("scipy.") and not row.name.startswith("scipy.special.")
    return row.maps and not row.is_linalg and not is_scipys


@pytest.mark.parametrize("row", list(filter(has_ops_to_fuse, ROWS)), ids=lambda row: row.name)
def test_the_op_table_fused(row):
    """A batch of 4200 equal examples is large enough for every op to be fused."""
    for dtype in row.dtypes[:3:2]:
        arrays = row.inputs(dtype)
        expected = leaves(row.function(*map(jt.array, arrays)))
        results = leaves(
            jt.vmap(row.function)(*(np.stack([x] * 2).repeat(2100, 0) for x in arrays))
        )
        jt.sync(results)
        for got, wanted in zip(results, expected, strict=True):
            rtol = 1e-12 if wanted.dtype.kind not in "fc" else np.finfo(wanted.dtype).eps * 50
            assert_close(got.data[::4199], [wanted.data] * 2, rtol, rtol)


def test_any_number_of_threads_gives_the_same_bits():
    x = np.random.default_rng(0).standard_normal((700, 1001)).astype(np.float32)
    function = jt.value_and_grad(
        lambda x: (np.tanh(x.T) * np.exp(x[0])[:, None]).sum() + np.sin(x).sum(0).max()
    )
    function(x)  # the check of a first call computes in another order, and so fuses other ops
    default, outcomes = jt.get_num_threads(), set()
    try:
        for count in (1, 2, 7):
            jt.set_num_threads(count)
            with jt.flag_scope(auto_compile=0):
                results = *function(x), *jt.compile(function)(x)
            outcomes.add(tuple(y.data.tobytes() for y in results))
    finally:
        jt.set_num_threads(default)
    assert len(outcomes) == 1
    with pytest.raises(ValueError, match="at least 1"):
        jt.set_num_threads(0)


def test_the_pool_respects_its_limits_and_sleeps():
    script = """
        import os, time, psutil
        {}
        process = psutil.Process()
        before = {{thread.id for thread in process.threads()}}
        jt.exp(jt.ones(4_000_000)).sum().sync()
        workers = {{thread.id for thread in process.threads()}} - before
        time.sleep(0.5)
        states = [psutil.Process(worker).status() for worker in workers]
        print(jt.get_num_threads(), states)
    """
    assert run_script(script.format("jt.set_num_threads(3)")) == "3 ['sleeping', 'sleeping']\n"
    one_cpu = "os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])"
    assert run_script(script.format(one_cpu)) == "1 []\n"
    assert run_script(script.format(""), env={**os.environ, "OMP_NUM_THREADS": "1"}) == "1 []\n"
