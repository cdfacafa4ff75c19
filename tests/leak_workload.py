"""The graph of the leak test, and the loop that watches it. `make soak` runs this file."""

import sys

import numpy as np
import psutil
from helpers import counters

import hatchgrad as jt

MAX_RSS_GROWTH = 2 << 20


def forward_code(np, data):
    (a, b), (total, difference) = data["inputs"], data["outputs"]
    np.add(a, b, out=total)
    np.subtract(a, b, out=difference)


def backward_a(np, data):
    data["outputs"][0][...] = data["dout"]


def backward_b(np, data):
    data["outputs"][0][...] = -data["dout"] if data["out_index"] else data["dout"]


def build_and_check(shape=(5, 1), forward=forward_code):
    a, b = jt.random(shape), jt.random(shape)
    total, difference = jt.numpy_code(
        [shape] * 2, [a.dtype] * 2, [a, b], forward, [backward_a, backward_b]
    )
    results = [total, difference, *jt.grad(total, [a, b]), *jt.grad(difference, [a, b])]
    jt.sync(results)
    left, right, one = a.data, b.data, np.ones(shape, np.float32)
    expected = left + right, left - right, one, one, one, -one
    assert [y.data.tobytes() for y in results] == [y.tobytes() for y in expected]


def assert_flat(step, iterations, warmup=2000):
    """Returns the growth of RSS. No collection is forced, so memory must come back by itself."""
    process = psutil.Process()
    jt.clean()
    for _ in range(warmup):
        step()
    before, resident = counters(), process.memory_info().rss
    for _ in range(iterations):
        step()
    growth = process.memory_info().rss - resident
    assert counters() == before, "the engine's counters changed"
    assert growth < MAX_RSS_GROWTH, f"RSS grew by {growth} bytes"
    return growth


if __name__ == "__main__":
    count = int(sys.argv[1])
    grown = assert_flat(lambda: build_and_check((10000, 1)), count)
    print(f"{count} graphs on (10000, 1) inputs: RSS grew by {grown} bytes; counters {counters()}")
