"""Small loops, whose recurrences the loop machine runs, against the same loops in NumPy."""

import random

import numpy as np
import pytest
from helpers import assert_close, leaves
from test_groups import SPECIALS, assert_all_close, both_ways, with_gradients

import hatchgrad as jt

COMPARISONS = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]
EXACT = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.copysign]


def in_numpy(step, carries, rows):
    stacks = []
    with np.errstate(all="ignore"):
        for row in zip(*rows):
            carries, new = step(carries, row)
            stacks.append(new)
    return [*map(np.asarray, carries), *map(np.array, zip(*stacks))]


def assert_same_bits(step, carries, rows):
    results = leaves(jt.compile(lambda *given: jt.scan(step, *given))(carries, rows))
    for result, wanted in zip(results, in_numpy(step, carries, rows), strict=True):
        got = result.numpy()
        np.testing.assert_array_equal(got, wanted, strict=True)
        if got.dtype.kind == "f":
            assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


def exact_step(seed):
    """A random chain of the ops that give NumPy's bits. A row's flag restarts the first carry, so
    that it does not stay NaN."""

    def step(carries, row):
        pick = random.Random(seed)
        restarts, *numbers = row
        values = [*numbers, *carries, np.where(restarts, numbers[0], carries[0])]
        for _ in range(pick.randint(2, 8)):
            x, y, z = pick.sample([values[-1], *pick.choices(values, k=2)], 3)
            test = pick.choice(COMPARISONS)(x, y)
            choices = [
                lambda x, y, z, test: pick.choice(EXACT)(x, y),
                lambda x, y, z, test: pick.choice(EXACT)(y, z),
                lambda x, y, z, test: x * y + z,
                lambda x, y, z, test: pick.choice([np.negative, np.abs, np.sqrt, np.floor])(x),
                lambda x, y, z, test: np.where(test, z, x),
                lambda x, y, z, test: np.where(~test, np.where(test, x, y), np.where(test, z, x)),
                lambda x, y, z, test: np.where(test & restarts | np.isnan(z), y, z),
            ]
            values.append(pick.choice(choices)(x, y, z, test))
        return (values[-1], *pick.choices(values, k=2)), (*values[2:], test)

    return step


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_random_recurrences_keep_numpys_bits(dtype):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        length = [5, 64, 65, 150][seed % 4]
        pool = np.concatenate([SPECIALS[:7], rng.standard_normal(7)]).astype(dtype)
        rows = rng.random(length) < 0.7, *rng.choice(pool, (2, length))
        assert_same_bits(exact_step(seed), tuple(rng.choice(pool, 3)), rows)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", EXACT + COMPARISONS)
def test_each_pair_of_special_numbers(function, dtype):
    def step(carries, row):
        x = np.where(row[0], row[1], carries[0])
        first, second = function(x, row[2]), function(row[2], x)
        return (np.where(first, x, second),), (first, second)

    with np.errstate(over="ignore"):
        grid = np.array(np.meshgrid(SPECIALS, SPECIALS)).reshape(2, -1).astype(dtype)
    assert_same_bits(step, (grid[0, 0],), (np.ones(grid.shape[1], bool), *grid))


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "f2", "f4", "c8", "c16"])
def test_a_recurrence_through_other_dtypes(dtype):
    """Its carries are also a flag, two that take one value, and one that only takes a row. It is
    longer than a chunk."""

    def step(carries, row):
        level, other, is_on, twin, _, late = carries
        is_on = is_on ^ (level > row[0])
        other = np.where(is_on, other + row[1], (level * 8).astype(dtype))
        level = np.abs(other.real.astype("f8") / 64 - twin) / 2
        return (level, other, is_on, level, row[0], carries[4]), (other, is_on, twin, late)

    rng = np.random.default_rng(0)
    rows = rng.random(1100) / 8, rng.integers(0, 4, 1100).astype(dtype)
    first = np.float64(0.5), rows[1][0], np.True_, np.float64(0.25), np.float64(3), np.float64(4)
    assert_same_bits(step, first, rows)


@pytest.mark.parametrize("links", [1, 60, 130, 200])
def test_long_chains(links):
    """The longer a record, the fewer steps are in a block. The longest runs as bundles."""

    def step(carries, row):
        (x,) = carries
        for k in range(links):
            x = np.abs(x - k / 256) - row[0]
        return (x,), (x,)

    assert_same_bits(step, (np.float64(1),), (np.linspace(0, 0.1, 23),))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gradients_through_branches_and_masked_infinite_slopes(dtype):
    def function(inputs):
        rate, start, rows = inputs

        def body(state, row):
            x = state[0]
            for other in state[1:]:
                x = jt.cond(x < row, lambda x: np.tanh(x * rate), lambda x: np.exp(-x), x + other)
                x = np.where(x > 0.3, np.sqrt(np.where(x > 0.3, x - 0.3, 0)), x)
            return [x, *state[:-1]], x

        return jt.scan(body, list(start), rows)

    rng = np.random.default_rng(0)
    for count in 2, 5:
        inputs = [rng.uniform(-0.5, 0.5, shape).astype(dtype) for shape in ((), count, 12)]
        with jt.flag_scope(check_gradients=0):
            assert_all_close(*both_ways(with_gradients(function), inputs))


@pytest.mark.parametrize("width", [1, 16], ids=["accumulator code", "bundles"])
def test_a_while_loop_stops_at_any_step_of_a_batch(width):
    def loss(rate, start, count):
        def body(state):
            i, x, total = state
            return i + 1, x - np.sin(x * rate) / 512, total + x[0] * x[-1]

        _, x, total = jt.while_loop(lambda state: state[0] < count, body, (0, start, 0.0))
        return x.sum() + total

    def by_complex_step(count):
        x, total = start + 0j, 0
        for _ in range(count):
            x, total = x - np.sin(x * (0.7 + 1e-30j)) / 512, total + x[0] * x[-1]
        return (x.sum() + total).real, (x.sum() + total).imag * 1e30

    start, lazy = np.linspace(1, 2, width), jt.value_and_grad(loss)
    compiled = jt.compile(lazy)
    with jt.flag_scope(check_gradients=0):
        for count in [*range(19), 63, 64, 65, 129, 1500]:
            assert_close(np.array(compiled(0.7, start, np.array(count))), by_complex_step(count))
        assert_close(np.array(lazy(0.7, start, 70)), by_complex_step(70))


def test_a_while_loop_takes_no_step_after_its_last():
    """Each step writes at its index, so one more would be out of range."""

    def fill(count):
        def body(state):
            i, sums = state
            sums[i] = sums[i - 1] + i
            return i + 1, sums

        return jt.while_loop(lambda state: state[0] < count, body, (0, np.zeros(21)))[1].numpy()

    np.testing.assert_array_equal(fill(21), np.cumsum(np.arange(21)))
    with pytest.raises(IndexError, match="21 is out of bounds"):
        fill(22)


def test_a_while_loop_goes_on_after_a_batch_that_declines():
    """The tiny matrix of step 11 is left to the op itself."""

    def loss(x):
        def body(state):
            i, total = state
            matrix = np.eye(2) * x * np.where(i == 11, 1e-200, 1.0)
            return i + 1, total + np.linalg.slogdet(matrix)[1]

        return jt.while_loop(lambda state: state[0] < 40, body, (0, 0.0))[1]

    expected = 80 * np.log(3) + 2 * np.log(1e-200), 80 / 3
    assert_close(np.array(jt.compile(jt.value_and_grad(loss))(3.0)), expected)


def test_a_scan_does_not_stop_by_a_first_carry_that_is_a_bool():
    def step(state, _):
        return (~state[0], state[1] + np.where(state[0], 1.0, 0.25)), state[1]

    totals = jt.scan(step, (np.True_, 0.0), length=11)[1]
    np.testing.assert_array_equal(totals.numpy(), np.cumsum([0, *[1, 0.25] * 5]))


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
@pytest.mark.parametrize("is_a_carry", [False, True])
def test_a_recurrence_through_a_table(dtype, is_a_carry):
    rng = np.random.default_rng(0)
    table, rows = rng.integers(0, 3, (7, 5)).astype(dtype), rng.random(150)

    def step(carries, row):
        x, own = carries
        source = own if is_a_carry else jt.array(table) if isinstance(x, jt.Var) else table
        i = (x * 2).astype(int)
        x = np.abs(source[i - 7, i % 5] + source[2:, 3][i % 4] / 2 - row[0]) % 3.5
        return (x, own), (x,)

    assert_same_bits(step, (np.float64(1), table), (rows,))


def test_an_index_that_a_recurrence_takes_out_of_range_names_its_step():
    table = jt.arange(1, 101)
    with pytest.raises(IndexError, match="in step 100"):
        jt.scan(lambda i, _: (table[i], None), 0, length=200)[0].sync()
