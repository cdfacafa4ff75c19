"""Ops that pick by index, against NumPy: partitions, and constant indices within loops."""

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt


@pytest.mark.parametrize("function", [np.partition, np.argpartition])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "complex128"])
def test_partitions_have_numpys_order(function, dtype):
    x = np.random.default_rng(0).integers(-9, 9, (3, 7, 40)).astype(dtype)
    if x.dtype.kind == "f":
        x[0, 1, 2] = np.nan
    for kth, axis in (2, -1), ((1, -2), 1), (0, 0), (5, None):
        np.testing.assert_array_equal(function(jt.array(x), kth, axis), function(x, kth, axis))
        mapped = jt.vmap(lambda x, kth=kth, axis=axis: function(x, kth, axis))(np.stack([x, -x]))
        np.testing.assert_array_equal(mapped, [function(x, kth, axis), function(-x, kth, axis)])


PICKS = {
    "constant": lambda x, i: x[[2, 0, -1], [4, 4, -5]],
    "constant rows": lambda x, i: np.take_along_axis(x, np.stack([i, i[::-1], -i]), 1),
    "constant columns": lambda x, i: np.take_along_axis(x.T[::-1].T, i[None, :1] % 3, 0),
    "broadcast": lambda x, i: np.broadcast_to(x[:1], (4, 5))[[3, 0, 1, 1], i],
    "reversed": lambda x, i: x[::-1, ::-2][[0, 2, 1, 1], i // 2],
}


@pytest.mark.parametrize("source", ["carry", "row", "table"])
@pytest.mark.parametrize("name", PICKS)
def test_constant_indices_in_a_loop(name, source):
    rng = np.random.default_rng(0)
    indices, inputs = rng.integers(-4, 5, (9, 4)), rng.uniform(-1, 1, (11, 3, 5))

    def loss(inputs, scan):
        def step(carry, rows):
            base = {"carry": np.sin(carry), "row": rows[0], "table": inputs[1]}[source]
            picked = PICKS[name](base, rows[1])
            total = (picked.ravel() * np.linspace(0.1, 0.3, picked.size)).sum()
            return carry * 0.5 + np.cos(total), total

        return scan(step, inputs[0], (inputs[2:], indices))[1].sum()

    def python_scan(step, carry, rows):
        totals = []
        for row in zip(*rows):
            carry, total = step(carry, row)
            totals.append(total)
        return carry, np.stack(totals)

    value, gradient = jt.compile(jt.value_and_grad(lambda x: loss(x, jt.scan)))(inputs)
    assert_close(value, loss(inputs, python_scan), 1e-12)
    assert_close(gradient, jt.grad(lambda x: loss(x, python_scan))(inputs), 1e-12)


def test_a_constant_index_out_of_range_raises_from_a_loop():
    with pytest.raises(IndexError):
        jt.scan(lambda x, _: (np.sin(x)[[0, 3, 1]], ()), np.ones(3), np.ones(9))[0].numpy()
