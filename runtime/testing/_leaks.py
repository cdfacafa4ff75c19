"""`assert_no_leaks`."""

from __future__ import annotations

import os
import resource
from collections.abc import Callable
from pathlib import Path

from .._core.control import clean, liveness_info, memory_info
from .._transforms.derivatives import require_callable


def _resident_bytes() -> int:
    statm = Path("/proc/self/statm")
    if statm.exists():
        return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS: the peak, in bytes


def _counters() -> dict[str, int]:
    clean()
    return {**liveness_info(), "active_bytes": memory_info()["active_bytes"]}


def assert_no_leaks(
    fn: Callable[[], object],
    iterations: int = 1000,
    *,
    warmup: int | None = None,
    max_rss_growth: int = 2 << 20,
) -> None:
    """Call `fn()` many times. After `warmup` calls, by default a tenth as many, the engine's
    counters must not grow, and the resident memory must grow by under `max_rss_growth` bytes."""
    require_callable("assert_no_leaks", fn)
    if iterations < 1:
        raise ValueError(f"assert_no_leaks: {iterations} iterations show nothing; use at least 1")
    for _ in range(max(iterations // 10, 3) if warmup is None else warmup):
        fn()
    before, resident = _counters(), _resident_bytes()
    for _ in range(iterations):
        fn()
    after, growth = _counters(), _resident_bytes() - resident
    faults = [
        f"{key} grew from {before[key]} to {after[key]}"
        for key in before
        if after[key] > before[key]
    ]
    if growth >= max_rss_growth:
        faults.append(f"RSS grew by {growth / 2**20:.1f} MB")
    if faults:
        raise AssertionError(
            f"assert_no_leaks: a leak over {iterations} calls: {', '.join(faults)}"
        )
