"""What the check of gradients costs: at a function's first call, and at later ones."""

from __future__ import annotations

import math
import statistics
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

import hatchgrad as jt

Model = Callable[[Any], Any]

PLAIN_RUNS_AT_FIRST = 3
MOST_SHARE_LATER = 0.02
N_ROUNDS = 41


def regression() -> tuple[Model, Any]:
    rng = np.random.default_rng(0)
    design, y = rng.standard_normal((200_000, 10)), rng.random(200_000)
    return lambda beta: np.sum(np.logaddexp(0, design @ beta) - y * (design @ beta)), np.ones(10)


def masked_distances() -> tuple[Model, Any]:
    """Each point is at distance zero from itself, which is a tie and a zero times infinity."""

    def energy(points: Any) -> Any:
        squares = ((points[:, None] - points) ** 2).sum(axis=-1)
        return np.where(squares > 0, np.exp(-np.sqrt(squares)), 0).sum()

    return energy, np.random.default_rng(0).random((400, 3))


def water_balance() -> tuple[Model, Any]:
    """The store is empty on many days, so that the test of it is tied."""
    rng = np.random.default_rng(0)
    rain = (rng.exponential(6, 3000) * (rng.random(3000) < 0.3)).tolist()

    def runoff(p: Any) -> Any:
        demand, rate = float(p[0]), float(p[1])
        store = total = 0.0
        for water in rain:
            store += water
            store -= min(store, demand)
            if store > 0:
                flow = rate * store * math.exp(-1 / (1 + store))
                store, total = store - flow, total + flow
        return total

    return runoff, np.array([2.0, 0.1])


def heat_equation() -> tuple[Model, Any]:
    def final(u: Any) -> Any:
        for _ in range(300):
            u = u + 0.2 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) - 0.01 * u**3
        return (u**2).sum()

    return final, np.sin(np.linspace(0, 6, 20_000))


def small_formula() -> tuple[Model, Any]:
    def rosenbrock(x: Any) -> Any:
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return rosenbrock, np.linspace(0.5, 1.5, 10)


def unseen(model: Any) -> Model:
    """The same function with new code, which no check has seen."""
    code = model.__code__.replace()
    return types.FunctionType(code, model.__globals__, None, None, model.__closure__)


def seconds_of(
    function: Callable[[Any], Any], point: Any, is_checked: bool, count: int = 1
) -> float:
    with jt.flag_scope(check_gradients=is_checked):
        start = time.perf_counter()
        for _ in range(count):
            function(point)
        return (time.perf_counter() - start) / count


def first_call(model: Model, point: Any) -> tuple[float, float, float]:
    """The seconds that the check adds, those of a plain run, and those of an unchecked call."""
    rounds = [
        [seconds_of(jt.value_and_grad(unseen(model)), point, on) for on in (True, False)]
        + [seconds_of(model, point, False)]
        for _ in range(9)
    ]
    checked, unchecked, plain = map(statistics.median, zip(*rounds))
    return checked - unchecked, plain, unchecked


def later_calls(model: Model, point: Any, wrap: Callable[[Any], Any], moves: float) -> float:
    """The share that the check adds. The point moves a little, as in a fit."""
    functions = {on: wrap(jt.value_and_grad(unseen(model))) for on in (True, False)}
    for on, function in functions.items():
        count = max(1, int(0.01 / min(seconds_of(function, point, on) for _ in range(4))))
    ratios = []
    for index in range(N_ROUNDS):
        moved, order = point * (1 + moves * index), (True, False)[:: (-1) ** index]
        seconds = {on: seconds_of(functions[on], moved, on, count) for on in order}
        ratios.append(seconds[True] / seconds[False])
    return statistics.median(ratios) - 1


def main() -> None:
    print(f"Targets: about {PLAIN_RUNS_AT_FIRST} plain runs at first, {MOST_SHARE_LATER:.0%} later")
    for make in (regression, masked_distances, water_balance, heat_equation, small_formula):
        model, point = make()
        added, plain, unchecked = first_call(model, point)
        lazy = later_calls(model, point, lambda function: function, moves=1e-3)
        compiled = later_calls(model, point, jt.compile, moves=0)
        print(
            f"  {make.__name__}: first {added * 1e3:.1f} ms, which is {added / plain:.1f} plain "
            f"runs or {added / unchecked:.2f} gradients; later {lazy:+.1%}, "
            f"compiled {compiled:+.1%}"
        )


if __name__ == "__main__":
    main()
