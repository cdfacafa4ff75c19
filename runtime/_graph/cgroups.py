"""The CPU time and the memory that Linux's control groups allow this process, as in a container."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

# By controller: the files with the limit and any period, for cgroups v2 and then for v1.
_FILES = {
    "cpu": (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")),
    "memory": (("memory.max",), ("memory.limit_in_bytes",)),
}


def _limits(root: Path, controller: str) -> Iterator[list[int]]:
    """The limits of the process's cgroup and of its ancestors, all of which apply. Inside a
    container, the process's own cgroup may be the mount itself."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        mount, own = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
        for group in (own, *own.parents):
            files = (mount / group / name for name in _FILES[controller][bool(controllers)])
            try:
                numbers = [int(word) for file in files for word in file.read_text().split()]
            except (OSError, ValueError):  # there is no such group, or its limit is "max"
                continue
            if numbers and numbers[0] > 0:
                yield numbers


def cpu_quota(root: Path) -> int | None:
    """The process's quota in CPUs, rounded up, or None if it has none."""
    quotas = (numbers for numbers in _limits(root, "cpu") if len(numbers) == 2)
    return min((math.ceil(quota / period) for quota, period in quotas), default=None)


def memory_limit(root: Path) -> int | None:
    """The process's memory limit in bytes, or None if it has none."""
    return min((numbers[0] for numbers in _limits(root, "memory")), default=None)
