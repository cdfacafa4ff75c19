"""Finds SciPy's events again on the steps that are differentiated, which are more accurate.

The steps close in on an event from before it, since the right-hand side may change there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._graph.spec import Array
from .crossings import Field, Levels
from .piecewise import Piecewise

_NEAR = 1e-6  # the distance, as a fraction of its window, at which an event counts as reached
_APPROACH = 0.98  # the fraction of the estimated distance to an event that the next step covers


class Event(NamedTuple):
    """One zero of an event function, as SciPy has found it."""

    function: Piecewise
    t: float
    y: Array
    window: float  # how far from `t` the same zero is sought
    is_terminal: bool


def events_of(
    function: Piecewise, times: Array, states: Array, span: Array, ends_solve: bool
) -> list[Event]:
    gaps = np.r_[np.inf, abs(np.diff(times)), np.inf][: len(times) + 1]
    windows = np.minimum(0.25 * np.minimum(gaps[1:], gaps[:-1]), 0.1 * abs(times - span[0]))
    return [
        Event(function, t, y, window, ends_solve and index == len(times) - 1)
        for index, (t, y, window) in enumerate(zip(times.tolist(), states, windows.tolist()))
    ]


class Arrival(NamedTuple):
    node: int
    rate: float  # at which the event's function changes in time


class Approach:
    """Guides the steps to each event in turn. Its times are multiplied by `sign`, so they rise."""

    def __init__(
        self, events: Sequence[Event], captures: Sequence[Array], field: Field, sign: float
    ) -> None:
        self.events, self.captures, self.field, self.sign = events, captures, field, sign
        self.arrivals: list[Arrival | None] = [None] * len(events)  # None at a grazing contact
        self.has_ended = False  # at a terminal event
        self._starts = [sign * event.t - event.window for event in events]
        self._waiting = sorted(range(len(events)), key=self._starts.__getitem__, reverse=True)
        self._open: dict[int, float] = {}  # for each event in reach, its function's sign afterwards

    def stops(self) -> list[float]:
        return [*self._starts, *(self.sign * event.t + event.window for event in self.events)]

    @property
    def is_pending(self) -> bool:
        return bool(self._waiting or self._open)

    @property
    def is_near(self) -> bool:
        return bool(self._open)

    def next_start(self) -> float:
        """Where the next event's window opens."""
        return self._starts[self._waiting[-1]] if self._waiting else np.inf

    def _levels(self, index: int) -> Levels:
        function = self.events[index].function
        active = [False] * len(self.captures)
        return Levels(function, "event", lambda *x: [function.build(*x)], self.captures, active)

    def _distance(self, index: int, t: float, y: Array) -> tuple[float, float]:
        """How far ahead the event is, by its function's tangent, and that function's rate."""
        rate, value = self._levels(index).along(self.sign * t, y, 1, self.field(self.sign * t, y))
        toward = self._open[index] * self.sign * rate[0]
        lack = -self._open[index] * value[0]
        return lack / toward if toward > 0 else math.copysign(np.inf, lack), float(rate[0])

    def _near(self, index: int) -> float:
        event = self.events[index]
        return max(_NEAR * event.window, 16 * math.ulp(event.t))

    def at_node(self, node: int, t: float, y: Array, scale: Array) -> float:
        """Note any event reached at this node. Returns the longest that the next step may be."""
        while self._waiting and self._starts[self._waiting[-1]] <= t:
            event = self.events[index := self._waiting.pop()]
            before = event.y - self.sign * self._near(index) * self.field(self.sign * t, y)
            slope = self.field(event.t, before)
            rate = self._levels(index).along(event.t, event.y, 1, slope)[0][0]
            self._open[index] = math.copysign(1, self.sign * rate)
        longest = np.inf
        for index in list(self._open):
            event, (distance, rate) = self.events[index], self._distance(index, t, y)
            if abs(distance) <= self._near(index) or not event.window:
                h = self.sign * max(self._near(index), 1e-12)
                if not self._levels(index).grazes(0, self.sign * t, y, self.field, h, scale):
                    self.arrivals[index] = Arrival(node, rate)
                    self.has_ended |= event.is_terminal
            elif distance > 0 and t < self.sign * event.t + event.window:
                longest = min(longest, _APPROACH * distance)
                continue
            del self._open[index]
        return longest

    def safe_part(self, t: float, y: Array, end: float, new: Array) -> float:
        """The fraction of a step that can be taken without passing an event."""
        part = 1.0
        for index in self._open:
            if (beyond := -self._distance(index, end, new)[0]) > self._near(index):
                part = min(part, _APPROACH * max(1 - beyond / (end - t), 0.3))
        return part
