"""Unedited loops under bare `jt.value_and_grad`: time over that of NumPy's value alone, and memory.

Each program is fitted in a process of its own, for 50 calls at parameters that move. Arguments
choose the programs whose name has one of those words.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import unedited_loops
from isolated import in_a_fork, peak_megabytes
from unedited_loops import Model

import hatchgrad as jt

N_CALLS = 50
MOST_IN_FIT, MOST_FOR_ANY, MOST_AT_FIRST, MOST_MEGABYTES = 1.5, 8, 8, 400


class Fit(NamedTuple):
    plain_seconds: float
    first: float  # this and the next are over `plain_seconds`
    mean: float
    megabytes: float


def timed(function: Callable[[Any], Any], point: Any) -> tuple[float, Any]:
    """The seconds, and the results as arrays."""
    start = time.perf_counter()
    results = function(point)
    arrays = [np.asarray(x) for x in results] if type(results) is tuple else results
    return time.perf_counter() - start, arrays


def check(loss: Callable[[Any], Any], point: Any, value: Any, gradient: Any) -> None:
    """Against NumPy's value, and its central difference along a random direction."""
    np.testing.assert_allclose(value, loss(point), 1e-9)
    step = 1e-7 * point * np.random.default_rng(0).standard_normal(point.shape)
    np.testing.assert_allclose(gradient @ step, (loss(point + step) - loss(point - step)) / 2, 1e-3)


def fit(make: Callable[[], Model]) -> Fit:
    """The two versions take turns, so that both meet the same noise."""
    (loss, point), before = make(), peak_megabytes()
    both, plain, ours = jt.value_and_grad(loss), [], []
    for call in range(N_CALLS):
        seconds, (value, gradient) = timed(both, point)
        ours.append(seconds)
        if call % 5 == 0:
            plain.append(timed(loss, point)[0])
        if call in (0, N_CALLS - 1):
            check(loss, point, value, gradient)
        point = point - 1e-3 * np.abs(point) * np.sign(gradient)
    unit = statistics.median(plain)
    return Fit(unit, ours[0] / unit, statistics.mean(ours) / unit, peak_megabytes() - before)


def first_call(model: Model, **flags: Any) -> tuple[float, float]:
    """Its seconds and megabytes."""
    before = peak_megabytes()
    with jt.flag_scope(**flags):
        seconds, _ = timed(jt.value_and_grad(model[0]), model[1])
    return seconds, peak_megabytes() - before


def later_call(model: Model, n_calls: int = 2, **flags: Any) -> tuple[float, float]:
    """The least seconds of a call after the first, and the megabytes of all."""
    before, both = peak_megabytes(), jt.value_and_grad(model[0])
    with jt.flag_scope(**flags):
        seconds = [timed(both, model[1])[0] for _ in range(n_calls)]
    return min(seconds[1:]), peak_megabytes() - before


def compare_fits(words: list[str]) -> None:
    print("| program | NumPy's value | first call | mean of 50 | MB | ten times the size |")
    print("|---|---|---|---|---|---|")
    fits = []
    for make in unedited_loops.PROGRAMS:
        if not words or any(word in make.__name__ for word in words):
            fits.append(found := in_a_fork(fit, make))
            small, large = (in_a_fork(later_call, make(scale), 4)[0] for scale in (0.3, 3))
            print(
                f"| {make.__name__} | {found.plain_seconds * 1e3:.0f} ms | {found.first:.1f} "
                f"| {found.mean:.2f} | {found.megabytes:.0f} | {large / small:.1f} |",
                flush=True,
            )
    if fits:
        _, first, mean, _ = (statistics.geometric_mean(max(x, 1e-9) for x in c) for c in zip(*fits))
        print(f"| geometric mean | | {first:.1f} | {mean:.2f} | | |")
        print(
            f"| targets | | {MOST_AT_FIRST} | {MOST_IN_FIT}, and {MOST_FOR_ANY} for each "
            f"| {MOST_MEGABYTES} | 13 |"
        )


def compare_memory() -> None:
    seconds, megabytes = in_a_fork(first_call, unedited_loops.pendulum(10))
    print(f"A million steps of a pendulum: {seconds:.2f} s, {megabytes:.0f} MB (target 500)")
    plate = unedited_loops.reacting_plate
    seconds, megabytes = in_a_fork(later_call, plate(8000))
    kept, most = in_a_fork(lambda: later_call(plate(2000), memory_budget=1 << 40))
    print(
        f"8,000 steps on 220x220: {seconds:.1f} s, {megabytes:.0f} MB (target 1500). A step takes "
        f"{seconds / 8000 / (kept / 2000):.2f} times (target 1.7) as long as one of 2,000 that "
        f"keep everything, in {most:.0f} MB"
    )


def main(words: list[str]) -> None:
    with jt.flag_scope(check_gradients=1):  # the imports of a process's first gradient
        jt.grad(lambda x: np.sum(x**2))(np.ones(2))
    compare_fits(words)
    if not words or "memory" in words:
        compare_memory()


if __name__ == "__main__":
    main(sys.argv[1:])
