"""Every row of the op table: values, gradients, higher orders, batching and leaks."""

import gc

import numpy as np
import pytest
from helpers import assert_close, counters, leaves
from op_table import ROWS

import hatchgrad as jt
from hatchgrad._graph.control import live_plan_caches

VALUE_RTOL = {16: 4e-3, 32: 2e-5, 64: 1e-12}


def cases(rows, dtypes=None):
    pairs = [
        (row, dtype) for row in rows for dtype in row.dtypes if dtypes is None or dtype in dtypes
    ]
    return pytest.mark.parametrize(("row", "dtype"), pairs, ids=[f"{r.name}-{d}" for r, d in pairs])


DIFFERENTIABLE = [row.for_derivatives() for row in ROWS if row.differentiable]
DOUBLE = ("float64", "complex128")


def reference(row, arrays):
    with np.errstate(all="ignore"):
        return [np.asarray(y) for y in leaves(row.reference(*arrays))]


def assert_same_results(got, expected, dtype):
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected):
        assert isinstance(ours, jt.Var)
        assert ours.dtype == theirs.dtype
        bits = [
            np.finfo(kind).bits for kind in (theirs.dtype, np.dtype(dtype)) if kind.kind in "fc"
        ]
        rtol = VALUE_RTOL[min(bits, default=64)]
        assert_close(ours, theirs, rtol, atol=rtol / 10)


def is_floating(x):
    return x.dtype.kind in "fc"


def random_like(rng, x):
    values = rng.standard_normal(x.shape) + 1j * rng.standard_normal(x.shape)
    return np.asarray(values if x.dtype.kind == "c" else values.real, x.dtype)


def strided(array):
    """A Var of these values that is a reversed view, with gaps, of transposed memory."""
    spread = np.stack([array.T, array.T], -1)[(slice(None, None, -1),) * array.ndim]
    return np.flip(jt.array(spread)[..., 0]).T


@cases(ROWS)
def test_values_and_dtypes_match_numpy(row, dtype):
    arrays = row.inputs(dtype)
    for make in (jt.array, strided):
        got = leaves(row.function(*map(make, arrays)))
        assert_same_results(got, reference(row, arrays), dtype)


def test_a_result_is_a_scalar_where_numpy_gives_one():
    """Otherwise `y += 1` would change every other name of `y`, or fail to."""
    differing = []
    for row in ROWS:
        arrays = row.inputs(row.dtypes[0])
        with np.errstate(all="ignore"):
            expected = leaves(row.reference(*arrays))
        if any(np.ndim(y) == 0 for y in expected):
            for ours, theirs in zip(leaves(row.function(*map(jt.array, arrays))), expected):
                if ours.ndim == 0 and ours._is_array != isinstance(theirs, np.ndarray):
                    differing.append(row.name)
    assert differing == []


@cases(DIFFERENTIABLE, DOUBLE)
def test_gradient_matches_differences_of_numpy(row, dtype):
    rng, arrays = np.random.default_rng(1), row.inputs(dtype)
    weights = [random_like(rng, y) if is_floating(y) else None for y in reference(row, arrays)]

    def loss(results):
        return sum((np.conj(w) * y).real.sum() for w, y in zip(weights, results) if w is not None)

    for index, x in enumerate(arrays):
        if not is_floating(x):
            continue
        direction = random_like(rng, x)

        def at(value, index=index):
            return [*arrays[:index], value, *arrays[index + 1 :]]

        gradient = jt.grad(lambda v: loss(leaves(row.function(*map(jt.array, at(v))))))(strided(x))
        up, down = (loss(reference(row, at(np.asarray(x + h * direction)))) for h in (1e-6, -1e-6))
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        assert np.vdot(gradient.data, direction).real == pytest.approx(
            (up - down) / 2e-6, 1e-6, 1e-7
        )


@cases(DIFFERENTIABLE, DOUBLE)
def test_second_order_in_every_mix_of_modes(row, dtype):
    def function(*args):
        return row.function(*map(jt.array, args))

    jt.testing.check_grads(function, row.inputs(dtype), order=2, atol=1e-8)


@cases(DIFFERENTIABLE, ("float32", "complex64"))
def test_single_precision_derivatives_match_double(row, dtype):
    def derivatives(arrays):
        moving = [x for x in arrays if is_floating(x)]

        def function(*variables):
            supply = iter(variables)
            args = (next(supply) if is_floating(x) else jt.array(x) for x in arrays)
            return [y for y in leaves(row.function(*args)) if is_floating(y)]

        rng = np.random.default_rng(2)
        results, tangents = jt.jvp(function, moving, [random_like(rng, x) for x in moving])
        gradients = jt.vjp(function, *moving)[1]([random_like(rng, y) for y in results])
        assert [d.dtype for d in (*tangents, *gradients)] == [x.dtype for x in (*results, *moving)]
        return [*tangents, *gradients]

    arrays = row.inputs(dtype)
    wide = [x.astype(np.result_type(x, float)) if is_floating(x) else x for x in arrays]
    for single, double in zip(derivatives(arrays), derivatives(wide)):
        assert_close(single, double, 1e-3, 1e-4)


@cases([row for row in ROWS if row.maps], (*DOUBLE, "int64"))
def test_vmap_equals_a_loop(row, dtype):
    examples = [row.inputs(dtype, seed) for seed in range(3)]
    n = len(row.makers)
    for mapped in {(True,) * n, *(tuple(i == j for i in range(n)) for j in range(n))}:
        calls = [[x if on else x0 for x, x0, on in zip(e, examples[0], mapped)] for e in examples]
        batch = [np.stack(xs, -1) if on else xs[0] for xs, on in zip(zip(*calls), mapped)]
        function = jt.vmap(row.function, tuple(-1 if on else None for on in mapped))
        expected = [np.stack(ys) for ys in zip(*(reference(row, call) for call in calls))]
        assert_same_results(leaves(function(*map(jt.array, batch))), expected, dtype)


def test_no_row_leaks_even_without_the_collector():
    jt.clean()
    before = counters()
    gc.disable()
    try:
        for row in DIFFERENTIABLE:
            variables = [jt.array(x) for x in row.inputs("float64")]
            results = [y for y in leaves(row.function(*variables)) if is_floating(y)]
            loss = sum(y.real.sum() for y in results) + variables[0].sum()
            jt.sync([loss, jt.grad(loss, variables[0]) if is_floating(variables[0]) else None])
            del variables, results, loss
            if counters() != before:  # an integrator keeps its plans, with their constants
                for cache in live_plan_caches():
                    cache.clear()
            assert counters() == before, row.name
    finally:
        gc.enable()


@cases([row for row in ROWS if row.maps], ("float64", "int64"))
def test_an_empty_batch_gives_empty_results_and_gradients(row, dtype):
    arrays = row.inputs(dtype)
    batch = [jt.array(np.empty((0, *x.shape), x.dtype)) for x in arrays]
    results = leaves(jt.vmap(row.function)(*batch))
    assert [len(y.data) for y in results] == [0] * len(reference(row, arrays))
    if row.differentiable and dtype == "float64":
        moving = list(filter(is_floating, batch))
        loss = sum(y.real.sum() for y in [*filter(is_floating, results), *moving])
        assert [g.data.shape for g in jt.grad(loss, moving)] == [x.shape for x in moving]
