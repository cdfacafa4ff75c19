"""Tells a tie that holds only at one point from a tie that holds nearby too.

The zero distances on a diagonal stay zero as the points move, so the path that handles them is the
function's own. The tie in `if angle == 0` is *isolated*: it is gone after the smallest move.
"""

from __future__ import annotations

from .._graph.alarms import Alarm, Watch
from .differences import rounding
from .limits import Neighbourhood, Walk
from .records import Record

_BEYOND_TOLERANCES = 1e-3


def _most_by_cause(alarms: dict[Alarm, int]) -> dict[str, int]:
    """The counts by comparison, which may be tied exactly at one point and nearly at the next."""
    counts: dict[str, int] = {}
    for alarm, count in alarms.items():
        counts[alarm.cause] = max(count, counts.get(alarm.cause, 0))
    return counts


def isolated_ties(near: Neighbourhood, walk: Walk, alarms: dict[Alarm, int]) -> frozenset[str]:
    """The causes of those alarms that a derivative at a nearby point raises less often."""

    def counts_at(distance: float) -> dict[str, int] | None:
        watch = Watch(Record(), is_extra=True)
        watch.insists = True
        return _most_by_cause(watch.alarms()) if near.sample(walk, 0, distance, watch) else None

    step = rounding(near.problem.primals) ** (1 / 3)
    if any(alarm.has_tolerance for alarm in alarms):
        step = max(step, _BEYOND_TOLERANCES)
    here, nearby = _most_by_cause(alarms), counts_at(step)
    if nearby is None:
        return frozenset()
    # The call may have computed a mask twice, as a loop does for two walks, so count again.
    if any(0 < nearby.get(cause, 0) < count for cause, count in here.items()):
        here = counts_at(0.0) or here
    return frozenset(cause for cause, count in here.items() if nearby.get(cause, 0) < count)
