"""Reductions, short rows, products, gathers and scatters on both sides of each kernel's limits."""

import itertools
import math

import numpy as np
import pytest

import hatchgrad as jt

FLOATS = ["float32", "float64"]


def whole_numbers(shape, dtype, seed=0):
    """Small ones, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def assert_equal(got, expected):
    np.testing.assert_array_equal(got.data, expected, strict=True)


def subsets_of_axes(ndim):
    return [axes for n in range(1, ndim + 1) for axes in itertools.combinations(range(ndim), n)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_sums_along_one_axis_have_numpys_bits(dtype):
    rng = np.random.default_rng(0)
    for length in (*range(2, 20), 31, 63, 64, 79, 128, 129, 1000):
        x = rng.standard_normal((37, length)).astype(dtype)
        assert_equal(jt.array(x).sum(1), x.sum(1))
        assert_equal(jt.array(x).sum(0), x.sum(0))


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "complex64"])
@pytest.mark.parametrize("shape", [(70, 33, 20), (1100, 25, 20), (180_001, 3), (3, 2, 90_001)])
def test_reductions_over_any_axes(shape, dtype):
    x = whole_numbers(shape, dtype)
    x[..., 0] *= np.arange(shape[-2]) % 50  # so that maxima differ
    for layout in (lambda x: x, lambda x: x.T[::-1]):
        for axes in subsets_of_axes(len(shape)):
            assert_equal(layout(jt.array(x)).sum(axes), layout(x).sum(axes))
            if dtype == "float64":
                assert_equal(layout(jt.array(x)).max(axes), layout(x).max(axes))


def test_shared_sums_are_pairwise_and_the_same_for_any_threads():
    x = np.random.default_rng(0).uniform(1, 2, (400_000, 3)).astype(np.float32)
    exact = [math.fsum(column.tolist()) for column in x.T]
    default, outcomes = jt.get_num_threads(), set()
    try:
        for count in (1, 2, 5):
            jt.set_num_threads(count)
            v = jt.array(x)
            results = v.sum(0), v.sum(1), v.reshape(40, -1).sum(0), v @ v[:3], v[::-1].min(0)
            outcomes.add(tuple(y.data.tobytes() for y in results))
    finally:
        jt.set_num_threads(default)
    assert len(outcomes) == 1
    np.testing.assert_allclose(results[0].data, exact, rtol=3e-7)


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "float16", "complex128"])
@pytest.mark.parametrize("width", [2, 3, 5, 9, 48, 49])
def test_broadcasts_against_short_rows(width, dtype):
    shapes = [(3, 701, width), (3, 701, 1), (3, 1, width), (width,), (701, 1), ()]
    arrays = [whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    for x, y in itertools.product(arrays, repeat=2):
        assert_equal(jt.array(x) - jt.array(y), x - y)
    for mask, x, y in itertools.permutations(arrays[:4], 3):
        assert_equal(np.where(jt.array(mask != 0), x, y), np.where(mask != 0, x, y))


def with_transposed_memory(x):
    return jt.array(x.swapaxes(-1, -2).copy()).swapaxes(-1, -2)


def with_gaps(x):
    return jt.array(np.repeat(x[..., ::-1, :], 2, -1))[..., ::-1, ::2]


def check_product(a, b):
    for left, right in itertools.product([jt.array, with_transposed_memory, with_gaps], repeat=2):
        assert_equal(left(a) @ right(b), a @ b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_every_width(dtype):
    sizes = [(n, k, m) for n, k in [(1, 9), (11, 2)] for m in (*range(1, 35), 49, 63, 64, 65)]
    for n, k, m in sizes + [(n, k, 1) for n in (1, 9, 70) for k in (*range(1, 18), 31, 64, 65)]:
        check_product(whole_numbers((n, k), dtype), whole_numbers((k, m), dtype, 1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("n", "m"), [(1, 2), (1, 64), (30, 1), (3, 3), (7, 33), (8, 13), (64, 64)])
def test_small_products_with_long_sums(n, m, dtype):
    for k in (65, 256, 257, 300_007 // (n + m)):
        check_product(whole_numbers((n, k), dtype), whole_numbers((k, m), dtype, 1))


def test_a_long_sum_of_products_is_accurate_and_the_same_on_any_number_of_threads():
    a, b = np.random.default_rng(0).random((2, 1_000_000, 3), np.float32)
    default, results = jt.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            jt.set_num_threads(count)
            results.append((jt.array(a).T @ b).sync())
    finally:
        jt.set_num_threads(default)
    np.testing.assert_allclose(results[0].data, a.T.astype(float) @ b, 1e-6)
    assert_equal(results[1], results[0].data)
    assert_equal(results[2], results[0].data)


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64", "int64"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 20, 21), (30, 5, 21, 1)),
        ((30, 5, 1, 20), (5, 20, 21)),
        ((70, 20), (9, 20, 1)),
        ((20, 70), (9, 70, 1)),
        ((9, 1, 70), (70, 20)),
        ((9, 1, 20), (20, 1)),
        ((1, 20), (9, 20, 1)),
        ((20, 1), (9, 1, 1)),
        ((9, 20, 1), (9, 1, 20)),
        ((9, 1, 1, 12), (10, 12, 13)),
        ((7, 701, 30), (7, 30, 31)),
        ((5001, 30), (30, 31)),
        ((25, 20, 1000), (25, 1000, 21)),
        ((3, 2, 2048), (2048, 64)),
    ],
    ids=str,
)
def test_stacks_of_products(shapes, dtype):
    check_product(*(whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize("dtype", [*FLOATS, "float16", "complex64", "int16"])
@pytest.mark.parametrize("count", [1, 33, 257, 700])
def test_gathers_and_scatters_over_several_chunks(count, dtype):
    rng = np.random.default_rng(0)
    i, j = rng.integers(0, 40, count), rng.integers(-5, 5, count)
    cases = [((40, width), i) for width in (1, 2, 3, 4, 5)] + [
        ((40,), j),
        ((20_000, 3), i),
        ((40, 5), (i, j)),
        ((3, 40), (slice(None), i)),
        ((40, 5, 2), (i[:, None], j[:3])),
        ((40, 50, 4), (i, slice(None), slice(0, 2))),
    ]
    for shape, key in cases:
        x = whole_numbers(shape, dtype)
        assert_equal(jt.array(x)[key], x[key])
        values = whole_numbers(x[key].shape, dtype, 1)
        for given in (values, values[:1]):
            added, stored = jt.array(x), jt.array(x)
            np.add.at(added, key, given)
            stored[key] = given
            expected = x.copy()
            np.add.at(expected, key, given)
            assert_equal(added, expected)
            expected = x.copy()
            expected[key] = given
            assert_equal(stored, expected)


def test_a_gather_that_threads_share():
    x, i = whole_numbers((800, 3), "float64"), np.random.default_rng(0).integers(-9, 800, 100_001)
    assert_equal(jt.array(x)[i], x[i])


@pytest.mark.parametrize("bad", [40, -41, 2**63 - 1, -(2**63)])
def test_a_bad_index_in_a_late_chunk(bad):
    index = np.arange(1000) % 40
    index[777] = bad
    with pytest.raises(IndexError, match=f"{bad} is out of bounds"):
        jt.zeros(40)[jt.array(index)].sync()


def test_an_array_that_is_its_own_index():
    def scatter(x):
        x = x + 0
        x[x] = np.arange(5000, 6000)
        return x

    order = np.random.default_rng(0).permutation(1000)
    expected = np.argsort(order) + 5000
    assert_equal(scatter(jt.array(order)), expected)
    assert_equal(jt.compile(scatter)(order), expected)
