"""How much memory derivatives may take. See native/graph/eviction.c."""

from __future__ import annotations

import os
import resource
from pathlib import Path

from .cgroups import memory_limit
from .engine import glue, lib
from .sites import user_site

_MOST_BY_DEFAULT = 10**9


def usable_memory(root: Path) -> int:
    """The least of the machine's memory, any cgroup's limit, and the process's own limits."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(size for size in (physical, memory_limit(root) or 0, *own) if size > 0)


_usable = usable_memory(Path("/"))
lib.hg_set_default_budget(min(_MOST_BY_DEFAULT, _usable // 4))
lib.hg_set_memory_limit(_usable * 3 // 4)  # Python and its libraries need the rest
glue.configure("user_site", user_site)
