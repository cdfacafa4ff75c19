"""Measures one piece of work in a process of its own, so that the peak of memory is its own."""

from __future__ import annotations

import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # how far the peak of resident memory rose

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(work: Callable[[], object], warm_up: Callable[[], object] = lambda: None) -> Cost:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def child() -> None:
        warm_up()
        before, start = peak_megabytes(), time.perf_counter()
        work()
        results.put(Cost(time.perf_counter() - start, peak_megabytes() - before))

    process = context.Process(target=child)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"the measured process ended with code {process.exitcode}")
    cost: Cost = results.get()
    return cost
