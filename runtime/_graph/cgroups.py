"""The CPU time that Linux's control groups allow this process, as containers set it."""

from __future__ import annotations

import math
from pathlib import Path

# Where each version is mounted, and its files that hold the quota and then the period.
_VERSION_1 = "sys/fs/cgroup/cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")
_VERSION_2 = "sys/fs/cgroup", ("cpu.max",)


def _quota_in(group: Path, names: tuple[str, ...]) -> float:
    try:
        quota, period = (int(word) for name in names for word in (group / name).read_text().split())
    except (OSError, ValueError):  # there is no such group, or its quota is "max"
        return math.inf
    return quota / period if quota > 0 else math.inf


def cpu_quota(root: Path) -> int | None:
    """The process's quota in CPUs, rounded up, or None if it has none. A group has no more than
    each of its ancestors. Inside a container, the process's own group may be the mount itself."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return None
    least = math.inf
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, names = _VERSION_1 if controllers else _VERSION_2
        own = Path(path.lstrip("/"))
        least = min(
            least, *(_quota_in(root / mount / group, names) for group in (own, *own.parents))
        )
    return None if least == math.inf else math.ceil(least)
