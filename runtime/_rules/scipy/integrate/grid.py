"""Chooses the steps on which a solution is differentiated.

SciPy's own steps only suit the state, which may rest while its derivatives change. So
these also keep down the errors of the derivatives in a random direction. They end at each switch of
the right-hand side, since an estimate of the error says nothing of a piece that no stage falls on.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._graph.spec import Array
from .crossings import Crossing, Detector
from .events import Approach, Arrival, Event
from .jumps import is_within
from .peaks import MOST_ROUNDS, hidden_peaks
from .schemes import Scheme
from .step_control import SAMPLES_PER_STEP, Course, Progress, Trial, sizes_of, trials
from .switches import Point, Switch, switches_between

_LOOSEST, _TIGHTEST = 1e-5, 1e-13
_MOST_REJECTIONS = 60  # in a row
_FEWEST_STEPS = 16
_TRIALS_AT_ONCE = 32
_PROBE = 1e-3  # of a step, for differences on each side of a switch
_SHORT = 1e-6  # of the longest step, for one with a crossing


class Route(NamedTuple):
    """What is known of a solution before its steps are chosen."""

    stops: Array  # from the start to the end
    samples: Array  # the times at which SciPy has evaluated the function
    switches: Sequence[Switch]  # in time
    events: Sequence[Event]
    limit: float  # the end of the span, up to which an event is sought


class Grid(NamedTuple):
    times: Array
    jets: Array
    saved: Sequence[Array]  # with a row for each step: what the scheme needs to repeat it
    crossings: list[tuple[int, Crossing]]  # each with the node after it
    explained: list[tuple[float, float]]  # the intervals whose jumps have their terms
    arrivals: list[Arrival | None]  # for each event


class Stepper:
    """Adaptive steps along a route. Its times are multiplied by the sign, so that they rise."""

    def __init__(
        self, scheme: Scheme, captures: Sequence[Array], directions: Sequence[Array], route: Route
    ) -> None:
        self.scheme, self.function, self.route = scheme, scheme.equation.function, route
        self.captures, self.directions = captures, directions
        self.constants = [*captures, *directions]
        self.sign = 1.0 if route.limit >= route.stops[0] else -1.0
        self.samples = np.append(np.unique(self.sign * route.samples), np.inf)
        self.peaks = np.zeros(0)  # further times at which steps must end
        # Whether any switch depends on the state, so that each step must be searched.
        self.has_state_switches = self.function.switches_with_state

    def _slopes(self, t: float, jet: Array) -> Array:
        return self.scheme.equation.at_point(t, jet, self.constants)

    def _point(self, t: float, y: Array) -> Point:
        return Point(t, y, self.function.side(t, y, self.captures))

    def grid(self, jet: Array, rtol: float, floor: Array, budget: float = np.inf) -> Grid | None:
        """The accepted steps, or None past `budget`. Errors are relative to size plus `floor`."""
        rtol = self.scheme.tolerance(min(max(rtol, _TIGHTEST), _LOOSEST))
        floors = np.tile(floor, (len(jet), 1))
        rounds_for_peaks = MOST_ROUNDS
        while True:
            with np.errstate(all="ignore"):
                grid = _Pass(self, jet, rtol, floors).to_end(budget)
            if grid is None:
                return None
            peaks = hidden_peaks(self.function, grid.times, grid.jets[:, 0], self.captures)
            if peaks.size and (rounds_for_peaks := rounds_for_peaks - 1) > 0:
                self.peaks = np.append(self.peaks, self.sign * peaks)
                continue
            # A derivative's scale is arbitrary, so the floor may hide only its rounding errors. If
            # it hides more, lower the floor and start again.
            sizes = abs(grid.jets).max((0, 2))
            wanted = np.maximum(sizes, 1e-14 * sizes.max() / rtol)
            is_hidden = (sizes > 0) & (wanted < 0.1 * floors.max(1))
            is_hidden[0] = False
            if not is_hidden.any():
                return grid
            floors[is_hidden] = np.minimum(floors, wanted[:, None])[is_hidden]

    def switches_in(self, t: float, end: float, y: Array, new: Array) -> list[Switch]:
        first, last = self._point(self.sign * t, y), self._point(self.sign * end, new)
        found = switches_between(lambda t, y: self._point(t, y).side, first, last, 1e-6)
        return list(itertools.islice(found, 16))

    def safe_part(
        self, switches: list[Switch], t: float, end: float, jet: Array, new: Array, scale: Array
    ) -> float:
        """The fraction of a step to take instead, given the switches that the state passes in it.
        It is 1 if they cannot cause an error of more than `scale`."""
        t, end = self.sign * t, self.sign * end

        def slopes(fraction: float) -> Array:
            return self._slopes(t + fraction * (end - t), jet + fraction * (new - jet))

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


class _Pass:
    """One pass of adaptive steps, from the start of a route to its end."""

    def __init__(self, stepper: Stepper, jet: Array, rtol: float, floors: Array) -> None:
        self.stepper, self.rtol, self.floors = stepper, rtol, floors
        route, sign, active = stepper.route, stepper.sign, stepper.scheme.equation.active
        self.detector = Detector(
            stepper.function,
            stepper.captures,
            active,
            stepper.directions,
            stepper._slopes,
            len(jet) - 1,
            (route.stops[0], route.limit),
        )
        self.approach = Approach(
            route.events, stepper.captures, lambda t, y: stepper._slopes(t, y[None])[0], sign
        )
        brackets = [(sign * a.t, sign * b.t) for a, b in route.switches]
        wanted = np.minimum(self.approach.stops(), sign * route.limit)
        stops = sign * route.stops, np.ravel(brackets), wanted, stepper.peaks
        self.stops = np.unique(np.concatenate(stops))
        self.last = sign * route.stops[-1]  # beyond which only events are sought
        middles = (self.stops + np.append(self.stops[0], self.stops[:-1])) / 2
        self.is_forced = is_within(middles, brackets)
        self.longest = max(np.ptp(self.stops) / _FEWEST_STEPS, 4 * math.ulp(abs(self.stops).max()))
        # The switches that depend on time alone and move with the inputs, with the next one last.
        may_move = (
            bool(brackets) and not stepper.has_state_switches and self.detector.has_active_levels()
        )
        moving = [x for x in route.switches if may_move and self.detector.moves(x, jet)]
        self.moving = sorted((x[:: int(sign)] for x in moving), key=lambda x: -sign * x[1].t)
        self.now = Progress(self.stops[0], jet, np.inf, 0.0)
        self.steps = [Trial(None, self.stops[:1], jet[None], ())]
        self.n_steps = 0
        self.crossings: list[tuple[int, Crossing]] = []
        self.explained: list[tuple[float, float]] = []

    def _scale(self, jet: Array) -> Array:
        scale: Array = self.rtol * sizes_of(jet, self.floors)
        return scale

    def _course(self, count: int) -> Course:
        stepper, t = self.stepper, self.now.t
        pause = self.approach.next_start() if self.approach.is_pending else self.last
        if self.moving:
            pause = min(pause, stepper.sign * self.moving[-1][1].t)
        last = min(int(np.searchsorted(self.stops, pause)), len(self.stops) - 1)
        ahead = np.minimum(np.searchsorted(self.stops, t, "right") + np.arange(count + 1), last)
        first = np.searchsorted(stepper.samples, t, "right")
        places = first + np.arange((count + 1) * (SAMPLES_PER_STEP + 1))
        samples = stepper.samples.take(places, mode="clip")
        sign, longest, rtol = map(np.array, (stepper.sign, self.longest, self.rtol))
        return Course(
            self.stops[ahead], self.is_forced[ahead], samples, sign, longest, rtol, self.floors
        )

    def to_end(self, budget: float) -> Grid | None:
        stepper, approach = self.stepper, self.approach
        longest = approach.at_node(0, self.now.t, self.now.jet[0], self._scale(self.now.jet)[0])
        while not approach.has_ended and self.now.t < (
            self.stops[-1] if approach.is_pending else self.last
        ):
            if self.now.rejections > _MOST_REJECTIONS:
                raise self._stuck()
            if self.n_steps > budget:
                return None
            before = self.now
            is_watched = (
                stepper.has_state_switches or approach.is_near or not stepper.scheme.is_recordable
            )
            course = self._course(1 if is_watched else _TRIALS_AT_ONCE)
            start = before._replace(length=min(before.length, longest))
            try:
                self.now, tried = trials(stepper.scheme, course, stepper.constants, start)
            except np.linalg.LinAlgError:  # a Newton matrix is singular for just this length
                self._reject(before, 0.37 * min(before.length, self.longest))
                continue
            if not tried.is_accepted.any() or (is_watched and not self._passes(before, course)):
                continue
            chosen = tried.is_accepted
            saved = [rows[chosen] for rows in tried.saved]
            self.steps.append(Trial(None, tried.end[chosen], tried.jet[chosen], saved))
            self.n_steps += len(self.steps[-1].end)
            self._cross_in_time()
            if approach.is_pending:
                t, jet = float(self.now.t), self.now.jet
                longest = approach.at_node(self.n_steps, t, jet[0], self._scale(jet)[0])
        _, ends, jets, saved_rows = zip(*self.steps)
        stacks = [np.concatenate(rows) for rows in zip(*saved_rows[1:])]
        times, found = stepper.sign * np.concatenate(ends), approach.arrivals
        return Grid(times, np.concatenate(jets), stacks, self.crossings, self.explained, found)

    def _reject(self, before: Progress, length: float) -> None:
        self.now = before._replace(length=length, rejections=before.rejections + 1)

    def _passes(self, before: Progress, course: Course) -> bool:
        """Check an accurate step for events and switches. Reject it, or note its crossings."""
        stepper, t, end = self.stepper, float(before.t), float(self.now.t)
        jet, new = before.jet, self.now.jet
        part = self.approach.safe_part(t, jet[0], end, new[0])
        switches = (
            stepper.switches_in(t, end, jet[0], new[0])
            if stepper.has_state_switches and part == 1
            else []
        )
        crossed = [x for switch in switches if (x := self.detector.needing_term(switch, jet))]
        if switches:
            scale = np.maximum(self._scale(jet), self._scale(new))
            part = stepper.safe_part(switches, t, end, jet, new, scale)
        if crossed and end - t > 2 * _SHORT * self.longest:
            ahead = (stepper.sign * crossed[0].before.t - t) / (end - t)
            part = min(part, max(0.98 * ahead, _SHORT * self.longest / (end - t)))
        can_shorten = not course.is_forced[0] and before.rejections < _MOST_REJECTIONS
        if part < 1 and t + part * (end - t) > t and can_shorten:
            self._reject(before, part * (end - t))
            return False
        for switch in crossed:
            self._cross(switch, self.n_steps + 1, stepper.sign * t, stepper.sign * end)
        return True

    def _cross_in_time(self) -> None:
        if self.moving and self.now.t >= self.stepper.sign * self.moving[-1][1].t:
            a, b = (self.stepper._point(x.t, self.now.jet[0]) for x in self.moving.pop())
            if switch := self.detector.needing_term(Switch(a, b), self.now.jet):
                self._cross(switch, self.n_steps, a.t, b.t)

    def _cross(self, switch: Switch, node: int, start: float, end: float) -> None:
        jet = self.now.jet.copy()
        h = self.stepper.sign * _SHORT * self.longest
        crossing, jump = self.detector.cross(switch, jet, h, self._scale(jet)[0])
        jet[1] += jump
        self.now = self.now._replace(jet=jet)
        self.crossings += [(node, crossing)] if crossing else []
        times = start, end, switch.before.t, switch.after.t
        self.explained.append((min(times), max(times)))

    def _stuck(self) -> RuntimeError:
        return RuntimeError(
            f"{self.stepper.function.name}: the derivative cannot be integrated past t = "
            f"{self.stepper.sign * self.now.t:.6g}, where the right-hand side or its derivative is "
            "not finite, or takes a branch that SciPy's steps missed; keep the state away from "
            "such points, or limit the size of the steps"
        )
