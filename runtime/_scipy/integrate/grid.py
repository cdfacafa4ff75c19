"""Chooses the steps on which a solution is differentiated.

SciPy's own will not do. They only suit the state, which may rest while its derivatives change. So
these also keep down the errors of the derivatives in a random direction.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.spec import Array
from .schemes import Explicit, Implicit

_LOOSEST, _TIGHTEST = 1e-5, 1e-13
_MOST_SAMPLES_PER_STEP = 8  # of SciPy's, so that no pulse which it has seen is stepped over
_MOST_REJECTIONS = 60  # in a row


class Grid(NamedTuple):
    times: list[float]
    jets: list[Array]
    kept: list[Any]  # for each step


class Stepper:
    """`stops` run from the start to the end. `samples` are the times at which SciPy has looked."""

    def __init__(
        self,
        name: str,
        scheme: Explicit | Implicit,
        constants: Sequence[Array],
        stops: Array,
        samples: Array,
    ) -> None:
        self.name, self.scheme, self.constants = name, scheme, constants
        self.sign = 1.0 if stops[-1] >= stops[0] else -1.0
        # Times are multiplied by the sign, so that they rise.
        self.stops: list[float] = (self.sign * stops).tolist()
        self.samples: list[float] = np.unique(self.sign * samples).tolist()

    def grid(self, jet: Array, rtol: float, floor: Array, budget: float = np.inf) -> Grid | None:
        """Errors are relative to a value's size plus `floor`. None after `budget` steps."""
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
                if attempt is None or not error <= 1:
                    shrink = max(0.9 * error**exponent, 0.2) if error < np.inf else 0.25
                    length, rejections = (end - t) * shrink, rejections + 1
                    continue
                growth = min(0.9 * max(error, 1e-10) ** exponent, 1 if rejections else 10)
                was_cut_short = end < t + length < np.inf
                length = max((end - t) * growth, length if was_cut_short else 0)
                t, jet, scale, rejections = end, attempt.jet, new_scale, 0
                grid.times.append(sign * t)
                grid.jets.append(jet)
                grid.kept.append(attempt.kept)
                if len(grid.kept) > budget:
                    return None
        return grid

    def _stuck(self, t: float) -> RuntimeError:
        return RuntimeError(
            f"{self.name}: the derivative cannot be integrated past t = {t:.6g}, where the "
            "right-hand side or its derivative is not finite, or takes a branch that SciPy's steps "
            "missed; keep the state away from such points, or limit the size of the steps"
        )
