"""`assert_no_leaks`: checks that repeated calls of a function do not use ever more memory."""

from __future__ import annotations

import gc
import itertools
import sys
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

from .._graph.control import clean, liveness_info, memory_info
from .._graph.wrapper import require_callable

_ROUNDS = 4  # a leak is steady if it shows in each
_SHORTEST_ROUND = 10  # calls; fewer cannot tell a leak from a cache that fills
_MOST_TRACED_CALLS = 200


class _Usage(NamedTuple):
    resident: int
    heap: int  # bytes from malloc, in any library
    objects: int  # small blocks, which Python takes from arenas of its own


def _usage() -> _Usage:
    import psutil  # it takes 15 ms, which only this checker should cost

    clean()
    heap = psutil.heap_info()
    resident = psutil.Process().memory_info().rss
    return _Usage(resident, heap.heap_used + heap.mmap_used, sys.getallocatedblocks())


def _counters() -> dict[str, int]:
    return {**liveness_info(), "active_bytes": memory_info()["active_bytes"]}


def _repeat(fn: Callable[[], object], count: int) -> None:
    for _ in range(count):
        fn()


def _python_bytes_per_call(fn: Callable[[], object], count: int) -> float:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        before, _ = tracemalloc.get_traced_memory()
        _repeat(fn, count)
        gc.collect()
        return (tracemalloc.get_traced_memory()[0] - before) / count
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _steady_growth(fn: Callable[[], object], usages: list[_Usage], length: int) -> float:
    """The bytes that each call leaks. If Python's objects pile up, more calls measure them."""
    rounds = list(itertools.pairwise(usages))
    growth = min(after.heap - before.heap for before, after in rounds) / length
    if min(after.objects - before.objects for before, after in rounds) < length / 2:
        return growth
    return max(growth, _python_bytes_per_call(fn, min(length, _MOST_TRACED_CALLS)))


def assert_no_leaks(
    fn: Callable[[], object],
    iterations: int = 1000,
    *,
    warmup: int | None = None,
    max_rss_growth: int = 2 << 20,
    max_bytes_per_call: int = 100,
) -> None:
    """Call `fn()` many times, and raise AssertionError if it leaks memory.

    There are first `warmup` calls, by default a tenth of `iterations`. After those, the engine's
    counters must not grow, and the resident memory must grow by under `max_rss_growth` bytes. Nor
    may the heap, of C or of Python, grow by `max_bytes_per_call` in every quarter of the calls;
    that test needs at least 40 iterations.
    """
    require_callable("assert_no_leaks", fn)
    if iterations < 1:
        raise ValueError(f"assert_no_leaks: {iterations} iterations show nothing; use at least 1")
    _repeat(fn, max(iterations // 10, 3) if warmup is None else warmup)
    usages, before = [_usage()], _counters()
    length, rest = divmod(iterations, _ROUNDS)
    for count in [length + rest] + [length] * (_ROUNDS - 1):
        _repeat(fn, count)
        usages.append(_usage())
    after = _counters()
    faults = [
        f"{key} grew from {before[key]} to {after[key]}"
        for key in before
        if after[key] > before[key]
    ]
    if (growth := usages[-1].resident - usages[0].resident) >= max_rss_growth:
        faults.append(f"RSS grew by {growth / 2**20:.1f} MB")
    steady = _steady_growth(fn, usages, length) if length >= _SHORTEST_ROUND else 0
    if steady >= max_bytes_per_call:
        faults.append(f"the heap grew steadily, by {steady:.0f} bytes a call")
    if faults:
        raise AssertionError(
            f"assert_no_leaks: a leak over {iterations} calls: {', '.join(faults)}"
        )
