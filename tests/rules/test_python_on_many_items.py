"""Python's own functions on many numbers, which take quicker ways than they do on a few."""

import collections
import copy
import math
import statistics

import numpy as np
import pytest
from helpers import assert_close
from unedited import check

import hatchgrad as jt

LENGTHS = (3, 17, 40, 301)  # on either side of the lengths at which the way changes


def numbers(count):
    """They stay in their order when `check` moves them by up to 2%."""
    return np.random.default_rng(count).permutation(1.025 ** np.arange(count)) / 100


def last_five(x):
    window, peaks = collections.deque(maxlen=5), []
    for value in x:
        window.append(value)
        peaks.append(max(window))
    return np.array(peaks)


def sorted_in_place(x):
    items = list(x)
    items.sort(key=lambda value: -value, reverse=True)
    return np.array(items)


def picked_by_a_list(x):
    """As in assembling finite elements, the indices are NumPy's integers in a list."""
    totals = np.zeros(len(x))
    for first in np.arange(len(x) - 1):
        totals[[first, first + 1]] += x[[first + 1, first]] ** 2
    return totals


def picked_columns(x):
    matrix = np.outer(x[:3], x[::-1][:3])
    return np.array([(matrix * step)[:, [2, 0]].ravel("K") for step in range(60)])


BODIES = {
    "extremes": lambda x: (max(x), min(x), max(-x), min(x[::-1])),
    "of generators": lambda x: (max(v * v for v in x), min(map(math.log, x)), max([*x, 0.5])),
    "by a key": lambda x: (max(x, key=lambda v: -v), min(zip(x, range(len(x))))[0]),
    "of a deque": last_five,
    "sorted": lambda x: np.array([sorted(x), sorted(x, reverse=True)]),
    "sorted in place": sorted_in_place,
    "truth": lambda x: x * [[any(x > 1e9)], [any(x > 0)], [all(x > 0)], [all(x < 0)]],
    "a count": lambda x: x[0] * sum(x > x[0], 2),
    "exact sums": lambda x: (math.fsum(x), statistics.fmean(x), statistics.mean(v for v in x)),
    "spreads": lambda x: (statistics.stdev(x), statistics.pstdev(x), statistics.variance(x)),
    "about a centre": lambda x: statistics.pvariance(x.tolist(), mu=x.mean().item()),
    "lists": lambda x: np.array(x[:, None].tolist()) * x.item(1),
    "flat": lambda x: np.array([v * v for v in np.outer(x[:2], x).T.flat]),
    "vectorize": lambda x: np.vectorize(lambda v: v * v if v > x[0] else v)(x),
    "picked by a list": picked_by_a_list,
    "picked columns": picked_columns,
}


@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize("name", BODIES)
def test_values_and_gradients_are_those_of_plain_python(name, count):
    check(BODIES[name], numbers(count), step=1e-6)


def chosen_by_python(function, x):
    """The position of the very item that the builtin returns."""
    items = x.tolist()
    chosen = function(items)
    return next(position for position, item in enumerate(items) if item is chosen)


@pytest.mark.parametrize("function", [max, min])
@pytest.mark.parametrize("count", LENGTHS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@jt.flag_scope(check_gradients=0)
def test_the_first_of_tied_extremes_wins_and_nan_only_if_it_comes_first(function, count, dtype):
    rng = np.random.default_rng(count)
    kinds = np.array([np.nan, -np.inf, np.inf, -1, 0, 1], dtype)
    rows = np.array([rng.choice(rng.choice(kinds, 3), count) for _ in range(30)])
    expected = np.eye(count)[[chosen_by_python(function, row) for row in rows]]
    assert_close(np.array([jt.grad(function)(row) for row in rows]), expected)
    assert_close(jt.vmap(jt.grad(function))(rows), expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("has_nan", [False, True])
@jt.flag_scope(check_gradients=0)
def test_sorting_is_stable_and_treats_nan_as_python_does(reverse, has_nan):
    x = np.random.default_rng(0).integers(0, 4, 50).astype(float)
    x[7] = np.nan if has_nan else x[7]
    order = sorted(range(50), key=x.__getitem__, reverse=reverse)
    jacobian = jt.jacobian(lambda x: np.array(sorted(x, reverse=reverse)))(x)
    assert_close(jacobian, np.eye(50)[order])


def test_a_tie_is_seen_where_many_comparisons_share_a_line():
    """The sum of the larger and the smaller is smooth, though each picks the first at a tie."""

    def total(x):
        for step in range(200):  # enough for the tape to start
            x = x * 1.0 + min((x[0], step), (x[1] + 1, step))[1] * 0
        return max(x, key=abs) + min(x, key=abs)

    assert_close(jt.grad(total)(np.ones(2)), [1, 1], 1e-5)


def test_too_few_numbers_raise_the_error_of_statistics():
    with pytest.raises(statistics.StatisticsError, match="two data points"):
        jt.grad(statistics.stdev)(np.ones(1))


def test_a_deep_copy_does_not_search_what_it_has_copied():
    class Memo(dict):
        def values(self):
            raise AssertionError("each copy would take longer than the last")

        items = values

    def total(x):
        return sum(copy.deepcopy(list(x), Memo()))

    assert_close(jt.grad(total)(np.ones(3)), np.ones(3))
