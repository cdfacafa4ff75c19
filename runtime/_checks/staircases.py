"""Finds out whether a search makes the result climb in steps, whose slope no derivative shows.

A bisection does. A search for a table's cell to interpolate in does not, and neither does one for a
start of Newton's method.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .causes import Causes
from .differences import NOISE_ULPS
from .slopes import FAR, Claim, Slopes

_WIDEST = 0.04  # the farthest that a jump is sought
_N_DISTANCES, _N_HALVINGS = 20, 10
_MOST_JUMPS = 3  # that are traced, to see whether a search makes them
# A small move changes the outcome of a good share of the comparisons of a fine search. In a search
# through a table it changes hardly any.
_LEAST_SHARE = 0.02


class Staircase(NamedTuple):
    slope: float  # over many steps
    site: str  # of the search


def staircase_of(
    sites: list[str], claim: Claim, slopes: Slopes, causes: Causes
) -> Staircase | None:
    """The staircase that a search at one of these sites makes, or None. Differences see through
    fine steps, and coarse ones are found one at a time."""
    step = slopes.usual_step
    mismatch = None if slopes.agree_closely(claim) else slopes.mismatch(claim)
    if mismatch and (site := causes.changing_site(sites, step, 30 * step, _LEAST_SHARE)):
        return Staircase(mismatch.slope, site)
    for before, after in itertools.islice(_jumps(claim, slopes), _MOST_JUMPS):
        if site := causes.changing_site(sites, before, after, 0):
            return Staircase(slopes.at(_WIDEST).slope, site)
    return None


def _parabola(distance: float, at_quarter: float, at_half: float) -> Callable[[float], float]:
    """The parabola from the origin that has these values at a quarter and a half of `distance`."""
    linear, square = 8 * at_quarter - 2 * at_half, 8 * at_half - 16 * at_quarter
    return lambda x: (linear + square * x / distance) * x / distance


def _jumps(claim: Claim, slopes: Slopes) -> Iterator[tuple[float, float]]:
    """Two close distances around each jump that is large enough to count in the slope. Jumps are
    sought at doubling distances, where the result leaves the parabola through the last two."""
    distances = [x for k in reversed(range(_N_DISTANCES)) if (x := _WIDEST / 2**k) > slopes.eps]
    noise = NOISE_ULPS * slopes.eps * (float(abs(slopes.terms).sum()) + claim.size)
    rises = list(map(slopes.rise, distances[:2]))
    for distance in distances[2:]:
        if not all(map(math.isfinite, rises)):  # it has left the function's domain
            return
        parabola = _parabola(distance, rises[-2], rises[-1])
        rises.append(slopes.rise(distance))
        gap = abs(rises[-1] - parabola(distance))
        if gap > FAR * claim.size * distance + noise:
            yield from _jump_off(slopes, parabola, distance, gap)


def _jump_off(
    slopes: Slopes, parabola: Callable[[float], float], distance: float, gap: float
) -> Iterator[tuple[float, float]]:
    """Narrow down where the result has gone part of its `gap` from the parabola. At a kink the
    change across that place shrinks with the interval, and at a jump it stays."""
    low, high, below, above = distance / 2, distance, 0.0, gap
    for _ in range(_N_HALVINGS):
        middle = (low + high) / 2
        # Half of the gap would not tell one of two equal steps from the other.
        if (found := abs(slopes.rise(middle) - parabola(middle))) < 0.4 * gap:
            low, below = middle, found
        else:
            high, above = middle, found
    if above - below > gap / 16:
        yield low, high
