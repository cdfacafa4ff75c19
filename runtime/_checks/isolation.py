"""Tells a tie that holds only at one point from a tie that holds nearby too.

The zero distances on a diagonal stay zero as the points move, so the path that handles them is the
function's own. The tie in `if angle == 0` is *isolated*: it is gone after the smallest move.
"""

from __future__ import annotations

from collections import Counter

from .._graph.alarms import Alarm, Watch
from .differences import rounding
from .limits import Neighbourhood, Walk
from .records import Record

_BEYOND_TOLERANCES = 1e-3


def _by_cause(alarms: dict[Alarm, int]) -> Counter[str]:
    """The counts by comparison, which may be tied exactly at one point and nearly at the next."""
    counts: Counter[str] = Counter()
    for alarm, count in alarms.items():
        counts[alarm.cause] += count
    return counts


def isolated_ties(near: Neighbourhood, walk: Walk, alarms: dict[Alarm, int]) -> frozenset[str]:
    """The causes of those alarms that are raised less often on both sides of the point. A count
    that only drifts, as that of a clipped quantity does, falls on one side."""

    def counts_at(distance: float) -> Counter[str] | None:
        watch = Watch(Record(), is_extra=True)
        watch.insists = True
        return _by_cause(watch.alarms()) if near.sample(walk, 0, distance, watch) else None

    step = rounding(near.problem.primals) ** (1 / 3)
    if any(alarm.has_tolerance for alarm in alarms):
        step = max(step, _BEYOND_TOLERANCES)
    here, above = _by_cause(alarms), counts_at(step)
    if above is None:
        return frozenset()
    # The call may have computed a mask twice, as a loop does for two walks, so count again.
    if any(0 < above[cause] < count for cause, count in here.items()):
        again = counts_at(0.0) or here
        here = Counter({cause: again[cause] for cause in here})
    fewer = here - above
    below = counts_at(-step) if fewer else None
    return frozenset(cause for cause in fewer if below is None or below[cause] < here[cause])
