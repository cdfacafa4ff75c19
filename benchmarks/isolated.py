"""Measures one piece of work in a process of its own, so that the peak of memory is its own."""

from __future__ import annotations

import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # how far the peak of resident memory rose

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def in_a_fork(function: Callable[..., Result], *args: Any) -> Result:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=lambda: results.put(function(*args)))
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"the measured process ended with code {process.exitcode}")
    result: Result = results.get()
    return result


def measure(work: Callable[[], object], warm_up: Callable[[], object] = lambda: None) -> Cost:
    def run() -> Cost:
        warm_up()
        before, start = peak_megabytes(), time.perf_counter()
        work()
        return Cost(time.perf_counter() - start, peak_megabytes() - before)

    return in_a_fork(run)
