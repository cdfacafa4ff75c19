"""A search of one's own, such as a bisection, raises unless its result is refined smoothly."""

import bisect
import math
import os

import numpy as np
import pytest
from helpers import assert_close, fresh
from scipy import optimize

import hatchgrad as jt


def root(a, tolerance=1e-14):
    low, high = 0.0, 2.0
    while high - low > tolerance:
        middle = (low + high) / 2
        if middle * middle < a:
            low = middle
        else:
            high = middle
    return middle


LINE = rf"comparison at .*:{root.__code__.co_firstlineno + 4};.*primitive"
WAYS = {
    "grad": jt.grad,
    "jvp": lambda f: lambda x: jt.jvp(f, (x,), (1.0,)),
    "vjp": lambda f: lambda x: jt.vjp(f, x)[1](1.0),
    "compile": lambda f: jt.compile(jt.grad(f)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("tolerance", [1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-14])
def test_a_bisection_raises_at_every_call(tolerance, way):
    derivative = WAYS[way](fresh(lambda a: root(a, tolerance) + a * a))
    for a in (2.0, 3.0):
        with pytest.raises(jt.LostGradientError, match=LINE):
            derivative(a)


def by_signs(a):
    low, high = 0.0, 2.0
    for _ in range(12):
        middle = (low + high) / 2
        is_below = np.sign(math.exp(middle) - a) == np.sign(math.exp(low) - a)
        low, high = (middle, high) if is_below else (low, middle)
    return low


def by_masks(a, size=()):
    low, high = np.zeros(size), np.full(size, 2.0)
    for _ in range(12):
        middle = (low + high) / 2
        is_below = middle**2 < a
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return low.sum()


def by_golden_section(a):
    low, high = 0.0, 5.0
    while high - low > 1e-3:
        left, right = high - 0.618 * (high - low), low + 0.618 * (high - low)
        low, high = (low, right) if (left - a) ** 2 < (right - a) ** 2 else (left, high)
    return low


@jt.primitive
def doubled(x):
    return 2 * x


doubled.defvjp(lambda y, x: lambda g: 2 * g)

SEARCHES = {
    "signs": by_signs,
    "golden section": by_golden_section,
    "a few side by side": lambda a: by_masks(a * np.linspace(1, 1.5, 3), 3),
    "many side by side": lambda a: by_masks(a * np.linspace(1, 1.5, 5000), 5000),
    "vmap": lambda a: jt.vmap(by_masks)(a * np.array([1, 1.5])).sum(),
    "single precision": lambda a: root(np.float32(a), 1e-3),
    "on the tape": lambda a: sum(a / k for k in range(1, 40)) + root(a, 1e-3),
    "beside a solver": lambda a: root(a) + optimize.brentq(lambda x: x - a, 0, 5),
    "beside one triangle": lambda a: root(a) + np.linalg.cholesky(a * np.eye(2))[0, 0],
    "beside a rule": lambda a: root(a) + doubled(a),
    "beside a file": lambda a: open(os.devnull).close() or root(a),
}


@pytest.mark.parametrize("case", SEARCHES)
def test_other_searches_raise(case):
    with pytest.raises(jt.LostGradientError, match=r"comparison at .*test_searches\.py:\d+"):
        jt.grad(fresh(SEARCHES[case]))(2.1)


@pytest.mark.parametrize("way", ["grad", "compile"])
def test_a_search_that_only_a_later_call_makes_raises(way):
    gradient = WAYS[way](fresh(lambda a: a + root(a) if a > 1 else a))
    assert gradient(0.5) == 1
    with pytest.raises(jt.LostGradientError, match=LINE):
        gradient(2.0)


def test_the_flag_and_explain():
    assert "differences of the function give" in jt.explain(root, 2.0).refusal
    with jt.flag_scope(check_gradients=0):
        assert jt.grad(lambda a: root(a))(2.0) == 0


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-14])
def test_a_search_that_starts_newtons_method_is_right(tolerance):
    def refined(a):
        x = root(a, tolerance)
        for _ in range(3):
            x = (x + a / x) / 2
        return x

    assert_close(jt.grad(fresh(refined))(2.0), 0.5 / math.sqrt(2), 1e-9)


def cell_by_hand(knots, x):
    low, high = 0, len(knots)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if knots[middle] <= x else (low, middle)
    return high


@pytest.mark.parametrize("find", [cell_by_hand, bisect.bisect])
@pytest.mark.parametrize("size", [200, 100_000])
def test_a_search_for_the_cell_of_a_rough_table_is_right(size, find):
    knots, values = np.linspace(0, 4, size), np.random.default_rng(0).random(size).cumsum()

    def interpolated(x):
        i = find(knots, x)
        return values[i - 1] + (x - knots[i - 1]) * (values[i] - values[i - 1]) / (4 / (size - 1))

    expected = np.diff(values)[np.searchsorted(knots, 1.2345) - 1] * (size - 1) / 4
    assert_close(jt.grad(fresh(interpolated))(1.2345), expected, 1e-9)


def test_a_payoff_that_jumps_is_no_search():
    for shocks in np.random.default_rng(0).standard_normal((30, 12)):

        def paid(spot):
            return sum(spot if spot * math.exp(0.1 * z) > 1 else 0 for z in shocks)  # noqa: B023

        assert jt.grad(fresh(paid))(1.0) == (shocks > 0).sum()
