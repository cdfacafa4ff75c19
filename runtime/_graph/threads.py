"""The size of the engine's pool of threads."""

from __future__ import annotations

from pathlib import Path

import threadpoolctl

from .cgroups import cpu_quota
from .engine import lib
from .spec import as_ints


def set_num_threads(count: int) -> None:
    """Set how many threads the engine's own kernels may use. BLAS has a setting of its own."""
    (threads,) = as_ints("set_num_threads", "the count", [count])
    if threads < 1:
        raise ValueError(f"set_num_threads: {threads} threads cannot do any work; use at least 1")
    lib.hg_set_thread_count(min(threads, 2**30))


def get_num_threads() -> int:
    """Return how many threads the engine's own kernels may use.

    The default is the least of the CPU count, the cgroup's quota and OMP_NUM_THREADS.
    """
    return int(lib.hg_thread_count())


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "hatchgrad"
    filename_prefixes = ("_native",)
    check_symbols = ("hatchgrad_thread_pool",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        set_num_threads(max(num_threads, 1))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_PoolController)
lib.hg_limit_default_threads(cpu_quota(Path("/")) or 0)
