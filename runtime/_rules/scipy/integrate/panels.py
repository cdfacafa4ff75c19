"""Splits an interval into panels on which `quad` cannot miss a part of a derivative.

QUADPACK stops as soon as its 21 nodes agree. The derivative of a step is a narrow peak, which they
may all miss. So panels end at each switch of the integrand, and are short where the value's were.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ...._graph.spec import Array
from .piecewise import Piecewise
from .switches import Look, Switch, switches_along, with_even_times

NO_STATE = np.zeros(0)
_NODES_PER_PANEL = 32  # QUADPACK leaves 21 nodes in an interval, and some of its parents'
_MOST_SWITCHES_IN_A_TAIL = 200  # abs(sin(x)) has no last one
_FAR = 4.0 ** np.arange(21)  # distances at which an infinite interval is searched
_DECADES = 10.0 ** -np.arange(1, 9)


def _inner_limits(low: float, high: float, nodes: Array) -> tuple[float, float]:
    """Finite points just inside the limits, at which the integrand may not be defined."""
    first = low + 1e-6 * (nodes[0] - low) if np.isfinite(low) else nodes[0]
    last = high - 1e-6 * (high - nodes[-1]) if np.isfinite(high) else nodes[-1]
    return float(first), float(last)


def switches_within(
    function: Piecewise, look: Look, low: float, high: float, nodes: Array
) -> list[Switch]:
    """The integrand's switches between two limits, each with its points in rising order. `nodes`
    are the sorted points at which `quad` evaluated it."""

    def along(times: Array, most: int | None) -> list[Switch]:
        curve = ((x, NO_STATE) for x in times.tolist())
        found = switches_along(function.name, look, curve, 1e-16, function.most_switches)
        return [
            Switch(a, b) if a.t < b.t else Switch(b, a) for a, b in itertools.islice(found, most)
        ]

    first, last = _inner_limits(low, high, nodes)
    if np.isfinite([low, high]).all():
        return along(with_even_times(np.union1d(nodes[::4], [first, last])), None)
    origin = first if np.isfinite(low) else last if np.isfinite(high) else 0.0
    places = []
    for limit, sign in ((low, -1), (high, 1)):
        if np.isinf(limit):
            distances = np.union1d(sign * (nodes - origin), [0, *_FAR])
            places += along(origin + sign * distances[distances >= 0], _MOST_SWITCHES_IN_A_TAIL)
    return places


def place_of(switch: Switch) -> float:
    """The roundest number in the bracket is most likely the switch itself."""
    low, high = switch.before.t, switch.after.t
    short = float(f"{low:.15g}")
    return 0.0 if low <= 0 <= high else short if low <= short <= high else low


def panel_edges(
    low: float, high: float, nodes: Array, switches: Sequence[float], points: Sequence[float]
) -> Array:
    """The edges of the panels, rising from `low` to `high`. They include the user's `points`."""
    edges = np.unique([low, high, *(x for x in points if low < x < high)])
    # Points that nearly coincide would leave a singularity just outside a panel.
    edges = _with_distinct(edges, np.unique(switches), 1e-13)
    extra = nodes[_NODES_PER_PANEL // 2 :: _NODES_PER_PANEL] if len(nodes) > 25 else nodes[:0]
    if np.isinf([low, high]).any():
        finite = np.append(edges[np.isfinite(edges)], extra)
        origin = low if np.isfinite(low) else high if np.isfinite(high) else 0.0
        far = origin + np.concatenate([-_FAR, [0], _FAR])
        extra = np.union1d(
            extra, far[(finite.min(initial=origin) <= far) & (far <= finite.max(initial=origin))]
        )
    return _with_distinct(edges, extra, 1e-7)


def _with_distinct(edges: Array, others: Array, closeness: float) -> Array:
    """The edges, and those of the rising `others` that are not within relative `closeness` of one,
    or of each other."""
    others = others[(edges[0] < others) & (others < edges[-1])]
    after = np.searchsorted(edges, others)
    distance = np.minimum(edges[after] - others, others - edges[after - 1])
    distance = np.minimum(distance, np.diff(others, prepend=-np.inf))
    return np.union1d(edges, others[distance > closeness * abs(others)])


def graded(edges: Array, switches: Sequence[float], integrand: Callable[[float], Array]) -> Array:
    """The edges, and more that close in on each switch that has a narrow feature beside it."""
    added: list[float] = []
    for index in np.flatnonzero(np.isin(edges[1:-1], switches)) + 1:
        for neighbour in edges[[index - 1, index + 1]]:
            reach = neighbour - edges[index] if np.isfinite(neighbour) else np.sign(neighbour)
            probes = edges[index] + reach * _DECADES
            with np.errstate(all="ignore"):
                values = np.array([integrand(x) for x in probes.tolist()])
                changes = abs(np.diff(values, axis=0))
                # A smooth function changes ten times less with each decade.
                lingers = (changes[1:] > 0.5 * changes[:-1]) & (
                    changes[1:] > 1e-6 * abs(values).max(0)
                )
            # One that never settles is singular, which QUADPACK's extrapolation does better.
            (decades,) = lingers[:, ~lingers[-1]].any(1).nonzero()
            added += probes[: decades[-1] + 3].tolist() if decades.size else []
    return np.union1d(edges, added)
