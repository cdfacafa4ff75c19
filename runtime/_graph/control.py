"""Running the engine by hand, and looking at what it holds."""

from __future__ import annotations

import gc
import weakref
from typing import Any

from . import reads, tree
from .engine import checked, glue, lib, take_text
from .var import Var

# The compiled functions, by id. Each has `plans()`, whose items have `nbytes`, and `clear()`.
plan_caches: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def live_plan_caches() -> list[Any]:
    """The compiled functions that are alive. `values()` would raise if another thread added one."""
    return [cache for held in plan_caches.valuerefs() if (cache := held()) is not None]


def _vars_in(op: str, variables: Any) -> list[Var]:
    is_flat = type(variables) in (list, tuple) and {Var}.issuperset(map(type, variables))
    if is_flat:
        return list(variables)
    roots = tree.leaves(variables)
    for root in roots:
        if not isinstance(root, Var):
            raise TypeError(f"{op}: {type(root).__name__} is not a Var; pass Vars only")
    return roots


def sync(variables: Any) -> None:
    """Compute a Var, or all those in a list or any other nest of containers."""
    roots = _vars_in("sync", variables)
    for root in roots:
        if root._handle.flags & reads.TRACED:
            reads.peek(root)
    glue.evaluate(roots)


def sync_all(device_sync: bool = False) -> None:
    """Compute every Var that is held. `device_sync` is Jittor's; the CPU is always in sync."""
    glue.evaluate(glue.held_vars())


def liveness_info() -> dict[str, int]:
    """Count the Vars that Python holds (`hold_vars`), and the vars and ops in the engine."""
    stats = lib.hg_get_stats()
    return {"hold_vars": stats.handles, "lived_vars": stats.vars, "lived_ops": stats.ops}


def memory_info() -> dict[str, int]:
    """Report the engine's memory: `active_bytes` in use, `cached_bytes` kept for reuse, and
    `peak_bytes` since the last `clean`. `plans` and `plan_bytes` count what compiled functions
    keep."""
    stats, plans = lib.hg_get_stats(), [x for cache in live_plan_caches() for x in cache.plans()]
    return {
        **{name: getattr(stats, name) for name in ("active_bytes", "cached_bytes", "peak_bytes")},
        "plans": len(plans),
        "plan_bytes": sum(plan.nbytes for plan in plans),
    }


def clean() -> None:
    """Drop all plans, collect garbage, cycles through callbacks too, and return cached memory."""
    for cache in live_plan_caches():
        cache.clear()
    glue.forget_forms()
    # A finaliser that touches a Var makes the collector spare such cycles once.
    for _ in range(2):
        if not gc.collect():
            break
    lib.hg_forget_fft_plans()
    lib.hg_empty_cache()


def dump_all_graphs() -> str:
    """Describe the graph, with one line for each live var: its name, type, op, inputs and state."""
    return take_text(checked(lib.hg_describe_graph()))


def to_dot(variables: Any) -> str:
    """Return Graphviz text for some Vars and the ops behind them. Pending ones are dashed."""
    handles = [root._handle for root in _vars_in("to_dot", variables)]
    return take_text(checked(lib.hg_draw_graph(handles, len(handles))))
