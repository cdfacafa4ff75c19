"""The glue serves a step that it has seen before by itself. That must change nothing."""

import collections
import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from helpers import assert_close, numeric_gradient
from scipy import interpolate

import hatchgrad as jt

P = np.array([0.7, 1.3])
STEPS = 60


class Pair(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Pair(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Pair(factor * self.x, factor * self.y)

    @property
    def length(self):
        return math.hypot(self.x, self.y)


@dataclass
class Store:
    level: float = 1.0

    def __iadd__(self, inflow):
        self.level = math.sqrt(self.level + inflow)
        return self

    def __sub__(self, other):
        return Store(self.level - math.sin(other)) if other > 0.9 else NotImplemented


def with_objects(p):
    point, store = Pair(1.0, float(p[1])), Store(level=p[0])
    for _ in range(STEPS):
        point = point + float(-0.01 * p[0] * point.length) * point
        store += point[0] ** 2
    return (store - p[1]).level + sum(point)


def with_containers(p):
    delay, totals = collections.deque([0.0] * 3, 3), collections.defaultdict(float)
    for step in range(STEPS):
        delay.append(math.sin(delay[0] + p[0]) * float(p[1]))
        totals[step % 4] += delay[-1]
    return sum(weight * x for weight, (_, x) in zip(p, totals.items()))


def with_joins(p):
    history, rows = np.ones(1), []
    for _ in range(STEPS):
        history = np.append(history, np.sin(history[-1] * p[0]) + p[1])
        rows.append(np.concatenate([history[-2:], [p[0], 2.0], p]))
    joined = np.vstack(rows), np.stack(rows, axis=1).T, np.column_stack(rows).T
    joined[1][0] = 0  # which must not show in the others
    return sum(np.sum(x**2 * np.arange(6)) for x in joined) + np.hstack(rows)[::5].sum()


def with_temporaries(p):
    """An op may reuse an operand that only the stack holds, and no other."""
    kept = [p[0] * 2]
    for _ in range(STEPS):
        pair = (kept[-1] * p[1], 0.5)
        kept.append((named := pair[0] * 0.1) + np.cos(named) + math.prod(pair) - pair[0] / 2)
    return sum(kept)


def with_complex_numbers(p):
    total = 0.0
    for step in range(STEPS):
        z = 1 / (float(p[0]) + 1j * step * p[1])
        total += z.real**2 - z.imag
    return total


def with_splines(p):
    sites = np.linspace(0, 3, 9)
    makers = interpolate.CubicSpline, interpolate.make_interp_spline, interpolate.UnivariateSpline
    splines, y = [make(sites, np.cos(sites)) for make in makers], p[0]
    for step in range(STEPS):
        y = y + 0.01 * p[1] * sum(spline(y) for spline in splines)
        splines[0].c[-1] += 1e-3 * (step % 2)
    return y


def with_draws(p):
    rng, own, x = np.random.default_rng(0), random.Random(0), p[0]
    for _ in range(STEPS):
        x = x + 0.1 * (rng.normal(x / 9, p[1]) + rng.standard_normal() * own.random())
    return x


@pytest.mark.parametrize(
    "f",
    [
        *(with_objects, with_containers, with_joins, with_temporaries, with_complex_numbers),
        *(with_splines, with_draws),
    ],
)
def test_each_call_has_the_plain_value_and_its_slope(f):
    both = jt.value_and_grad(f)
    for point in (P, 1.01 * P, P):
        value, gradient = both(point)
        assert_close(value, f(point), 1e-12)
        assert_close(gradient, numeric_gradient(f, point), 1e-6)


def test_an_operator_that_declines_leaves_it_to_the_other_operand():
    asked = []

    class Picky:
        def __iadd__(self, other):
            asked.append(other)
            return NotImplemented

        def __add__(self, other):
            return NotImplemented if isinstance(other, Picky) else math.exp(other)

    def f(x):
        total = 0.0
        for _ in range(3):
            value = Picky()
            value += x
            total += value
        with pytest.raises(TypeError, match="unsupported operand"):
            Picky() + Picky()
        return total

    with jt.flag_scope(check_gradients=0):
        assert_close(jt.grad(f)(0.5), 3 * math.exp(0.5))
    assert len(asked) == 3


def test_a_class_that_is_changed_is_looked_at_again():
    class Box:
        def __init__(self, x):
            self.x = math.sin(x)

    def f(x):
        return Box(x).x + Box(x).x

    assert_close(jt.grad(f)(0.5), 2 * math.cos(0.5))
    Box.__init__ = lambda self, x: None
    Box.x = property(lambda self: 1.0)
    assert_close(jt.grad(lambda x: f(x) * x)(0.5), 2.0)


def test_the_extra_runs_undo_what_a_loop_writes_late():
    class Counter:
        count = 0

    logs, table = [[] for _ in range(STEPS)], {"rows": [np.zeros(2) for _ in range(STEPS)]}

    def f(x):
        for step in range(STEPS):
            own, scratch = Counter(), []
            own.count = step
            (scratch if step < STEPS - 1 else logs[step]).append(step)
            for rows in table.values():
                (np.zeros(2) if step < STEPS - 1 else rows[step]).fill(rows[step][0] + 1)
        Counter.count = Counter.count + 1
        return x * x

    assert jt.grad(f)(3.0) == 6
    assert (Counter.count, logs[-1], table["rows"][-1][0]) == (1, [STEPS - 1], 1)
