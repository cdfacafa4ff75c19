"""What a value and gradient through each tested package costs, in plain runs, as in a fit."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

from packages import USES

import hatchgrad as jt

N_CALLS = 12


def seconds_of(function: Callable[[Any], Any], start: Any) -> list[float]:
    seconds = []
    for index in range(N_CALLS):
        point, before = start * (1 + 1e-3 * index), time.perf_counter()
        function(point)
        seconds.append(time.perf_counter() - before)
    return seconds


def main() -> None:
    warnings.simplefilter("ignore")  # those that `compile` gains nothing
    print("| use | plain run, ms | first call, s | later | compiled |")
    for name, make in USES.items():
        function, start = make()
        plain = statistics.median(seconds_of(function, start))
        first, *later = seconds_of(jt.value_and_grad(function), start * 1.02)
        compiled = seconds_of(jt.compile(jt.value_and_grad(function)), start * 1.04)
        ratios = " | ".join(f"{statistics.median(x) / plain:.2g}" for x in (later, compiled))
        print(f"| {name} | {plain * 1e3:.2g} | {first:.2g} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
