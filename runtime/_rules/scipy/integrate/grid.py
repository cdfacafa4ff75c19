"""Chooses the steps on which a solution is differentiated.

SciPy's own steps only suit the state, which may rest while its derivatives change. So
these also keep down the errors of the derivatives in a random direction. They end at each switch of
the right-hand side, since an estimate of the error says nothing of a piece that no stage falls on.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.spec import Array
from .schemes import Explicit, Implicit
from .switches import Look, Point, Switch, switches_between

_LOOSEST, _TIGHTEST = 1e-5, 1e-13
_MOST_SAMPLES_PER_STEP = 8  # of SciPy's, so that no pulse which it has seen is stepped over
_MOST_REJECTIONS = 60  # in a row
_FEWEST_STEPS = 16
_PROBE = 1e-3  # of a step, for differences on each side of a switch


class Grid(NamedTuple):
    times: list[float]
    jets: list[Array]
    saved: list[Any]  # for each step, what the scheme needs to repeat it


class Stepper:
    """Adaptive steps through `stops`, from start to end. SciPy evaluated the function at `samples`.
    `switches` are those that are known beforehand. `look` is given if some depend on the state."""

    def __init__(
        self,
        name: str,
        scheme: Explicit | Implicit,
        constants: Sequence[Array],
        stops: Array,
        samples: Array,
        switches: Sequence[Switch],
        look: Look | None,
    ) -> None:
        self.name, self.scheme, self.constants = name, scheme, constants
        self.sign = 1.0 if stops[-1] >= stops[0] else -1.0
        # Times are multiplied by the sign, so that they rise.
        brackets = [sorted((self.sign * a.t, self.sign * b.t)) for a, b in switches]
        self.stops: list[float] = np.union1d(self.sign * stops, brackets).tolist()
        self.bracket_ends: dict[float, float] = dict(brackets)  # type: ignore[arg-type]
        self.longest = (self.stops[-1] - self.stops[0]) / _FEWEST_STEPS
        self.look = look
        self.samples: list[float] = np.unique(self.sign * samples).tolist()

    def grid(self, jet: Array, rtol: float, floor: Array, budget: float = np.inf) -> Grid | None:
        """The accepted steps, or None past `budget`. Errors are relative to size plus `floor`."""
        rtol = self.scheme.tolerance(min(max(rtol, _TIGHTEST), _LOOSEST))
        floors = np.tile(floor, (len(jet), 1))
        while True:
            with np.errstate(all="ignore"):
                grid = self._march(jet, rtol, floors, budget)
            if grid is None:
                return None
            # The size of a derivative means nothing, so its floor must not hide it, but only its
            # rounding errors.
            sizes = abs(np.array(grid.jets)).max((0, 2))
            wanted = np.maximum(sizes, 1e-14 * sizes.max() / rtol)
            is_hidden = (sizes > 0) & (wanted < 0.1 * floors.max(1))
            is_hidden[0] = False
            if not is_hidden.any():
                return grid
            floors[is_hidden] = np.minimum(floors, wanted[:, None])[is_hidden]

    def _limit(self, t: float, stop: float) -> float:
        index = bisect.bisect_right(self.samples, t) + _MOST_SAMPLES_PER_STEP
        if t + 1.5 * self.longest < stop:
            stop = max(t + self.longest, float(np.nextafter(t, stop)))
        return min(stop, self.samples[index]) if index < len(self.samples) else stop

    def _march(self, jet: Array, rtol: float, floors: Array, budget: float) -> Grid | None:
        t, sign, exponent = self.stops[0], self.sign, -1 / self.scheme.error_order
        grid, length, rejections = Grid([sign * t], [jet], []), np.inf, 0
        scale = rtol * (floors + abs(jet))
        for stop in self.stops:
            while t < stop:
                end = min(self._limit(t, stop), t + length)
                if end == t or rejections > _MOST_REJECTIONS:
                    raise self._stuck(sign * t)
                attempt = self.scheme.attempt(
                    sign * t, sign * (end - t), jet, self.constants, scale
                )
                error = np.inf
                if attempt is not None:
                    new_scale = rtol * (floors + abs(attempt.jet))
                    error = float((abs(attempt.error) / np.maximum(scale, new_scale)).max())
                # A step across a located switch is as short as it can usefully be.
                is_crossing = self.bracket_ends.get(t) == end
                if attempt is None or not (error < np.inf if is_crossing else error <= 1):
                    shrink = max(0.9 * error**exponent, 0.2) if error < np.inf else 0.25
                    length, rejections = (end - t) * shrink, rejections + 1
                    continue
                if self.look is not None and not is_crossing:
                    larger = np.maximum(scale, new_scale)
                    part = self._safe_part(
                        self.look, sign * t, sign * end, jet, attempt.jet, larger
                    )
                    if part < 1 and t + part * (end - t) > t and rejections < _MOST_REJECTIONS:
                        length, rejections = part * (end - t), rejections + 1
                        continue
                growth = min(0.9 * max(error, 1e-10) ** exponent, 1 if rejections else 10)
                growth = max(growth, 1) if is_crossing else growth
                was_cut_short = end < t + length < np.inf
                length = max((end - t) * growth, length if was_cut_short else 0)
                t, jet, scale, rejections = end, attempt.jet, new_scale, 0
                grid.times.append(sign * t)
                grid.jets.append(jet)
                grid.saved.append(attempt.saved)
                if len(grid.saved) > budget:
                    return None
        return grid

    def _safe_part(
        self, look: Look, t: float, end: float, jet: Array, new: Array, scale: Array
    ) -> float:
        """The fraction of a step to take in its place, for the switches that the state passes in
        it. 1 if they cannot cause an error of more than `scale`."""
        first, last = Point(t, jet[0], look(t, jet[0])), Point(end, new[0], look(end, new[0]))
        found = switches_between(look, first, last, 1e-6)
        switches = list(itertools.islice(found, 2))
        if not switches:
            return 1

        def slopes(fraction: float) -> Array:
            point = [np.array(t + fraction * (end - t)), jet + fraction * (new - jet)]
            return self.scheme.at_point.run([*point, *self.constants])[0]

        def error(change: Array) -> float:
            return float((abs((end - t) * change) / scale).max())

        places = [((a.t - t) / (end - t), (b.t - t) / (end - t)) for a, b in switches]
        before, after = places[0]
        left, right = slopes(before), slopes(after)
        jump = error(right - left)
        if jump > 1:  # stop short of the switch, or else cross it in a step that is short enough
            return max(0.95 * before, 0.9 / jump)
        # At a kink, the scheme's own estimate is far too small. The error is about a tenth of the
        # change in the slope's rate, times the distance to the nearer end, up to the first stage.
        rates = (slopes(after + _PROBE) - right - left + slopes(before - _PROBE)) / _PROBE
        if 0.1 * min(before, 1 - after, 0.2) * error(rates) > 1:
            return max(before, 0.1)
        if len(places) > 1:  # the piece between two switches may lie between two stages
            middle = (after + places[1][0]) / 2
            if error(slopes(middle) - (1 - middle) * slopes(0) - middle * slopes(1)) > 1:
                return middle
        return 1

    def _stuck(self, t: float) -> RuntimeError:
        return RuntimeError(
            f"{self.name}: the derivative cannot be integrated past t = {t:.6g}, where the "
            "right-hand side or its derivative is not finite, or takes a branch that SciPy's steps "
            "missed; keep the state away from such points, or limit the size of the steps"
        )
