"""Finds a jump in a function whose place depends on what is differentiated.

Such a jump adds a term to the derivative of an integral. crossings.py gives that term where an op
shows how the place moves, and this is for the rest. Only the function's values are used, so a jump
is found whichever ops make it: a branch cut, a loop or a callback.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import user_site
from ...._graph.spec import Array
from ...._program.program import Recording
from ...._program.subgraph import Linearised, or_zeros
from .crossings import direction_for
from .formulas import Formula
from .piecewise import Path, Piecewise

_NEGLIGIBLE = 1e-5  # a change, over the function's size nearby
_NARROW = 1e-11  # relative; a change over a shorter time than this is a jump
_NUDGE = 1e-7  # relative; it takes a jump that moves far out of so narrow a bracket
_MOST_ELEMENTS = 1 << 13  # of the segments that are searched together, to stay in the cache
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])


def _with_slope(
    function: Piecewise, y: Array, captures: Sequence[Array], active: Sequence[bool]
) -> Piecewise:
    """A function that also gives its derivative in some direction, and so jumps at each kink."""

    derived = Piecewise(function.name)
    for path in function.paths:
        point = [*captures[path.captures], np.zeros(()), y]
        is_active = [*active[path.captures], False, True]
        recording = Recording(function.name, list(map(snapshot, point)))
        with recording.scope:
            linearised = Linearised(path.program.build, recording.inputs, is_active)
            tangents = [
                snapshot(direction_for(x)) if on else None for x, on in zip(point, is_active)
            ]
            slopes = or_zeros(linearised.push(tangents), linearised.results)
            both: Any = np.stack([*linearised.results, *slopes])
            guard = path.guard.build(recording.inputs) if path.guard else []
            recording.close_over([both, *guard])
            derived.add(Path(Formula([both, *guard], recording.inputs), path.captures))
    return derived


def _roughness(values: Array, sizes: Array) -> Array:
    """The relative fourth difference of each segment, from five even points. Halving a segment
    divides it by 16 where the function is smooth and by 2 at a kink, but not at a jump."""
    relative = abs(_FOURTH_DIFFERENCE @ values) / sizes
    roughness: Array = np.where(np.isfinite(relative), relative, 0).max(1, initial=0)
    return roughness


class _Search:
    """A search for jumps along the straight segments between the `states` at some `times`."""

    def __init__(
        self,
        function: Piecewise,
        times: Array,
        states: Array,
        captures: Sequence[Array],
        active: Sequence[bool],
    ) -> None:
        self.function, self.times, self.states = function, times, states
        self.captures, self.active = captures, active
        self.size = int(np.prod(function.paths[0].program.outputs[0].dims))
        self.state_sizes = abs(states).max(0)
        self.limits = times.min(), times.max()  # the function may not be defined beyond them

    def _value(self, t: float, y: Array, captures: Sequence[Array]) -> Array:
        value = self.function.run(Path.value_if_taken, (t, y, captures))
        return np.full(self.size, np.nan) if value is None else value.reshape(-1)

    def _points(self, segments: Array, fractions: Array) -> tuple[Array, Array]:
        """The times and states, for a row of fractions in each segment."""
        times, states = self.times[:, None], self.states[:, None]
        t = times[segments] + fractions * (times[segments + 1] - times[segments])
        y = states[segments] + fractions[..., None] * (states[segments + 1] - states[segments])
        return t.ravel(), y.reshape(t.size, states.shape[-1])

    def _values(self, segments: Array, fractions: Array) -> Array:
        values = self.function.values(*self._points(segments, fractions), self.captures)
        return values.reshape(*fractions.shape, self.size)

    def moving_jump(self, segments: Array, floor: Array, may_halve: bool) -> float | None:
        """The time of a jump that depends on an active input, or None. Each segment is halved, and
        its rougher half kept, until that is smooth or narrow."""
        ends = self.times[segments], self.times[segments + 1]
        lengths, reach = abs(ends[1] - ends[0]), np.maximum(abs(ends[0]), abs(ends[1]))
        scale = np.maximum(np.minimum(reach, np.ptp(self.times)), lengths)
        narrow = np.maximum(_NARROW * scale, 16 * np.spacing(reach)) / lengths
        narrow = narrow if may_halve else np.ones(len(segments))
        starts, width = np.zeros(len(segments)), 1.0
        values = self._values(segments, starts[:, None] + np.linspace(0, 1, 5))
        sizes = abs(values).max(1) + floor
        while True:
            is_rough = _roughness(values, sizes) > _NEGLIGIBLE
            for i in np.flatnonzero(is_rough & (width <= narrow)):
                if self._is_moving_jump(segments[i], starts[i], width, sizes[i]):
                    return float(self._points(segments[i : i + 1], starts[None, i : i + 1])[0][0])
            goes_on = is_rough & (width > narrow)
            if not goes_on.any():
                return None
            segments, starts, narrow = segments[goes_on], starts[goes_on], narrow[goes_on]
            sizes, nine = sizes[goes_on], np.empty((len(segments), 9, self.size), values.dtype)
            nine[:, ::2] = values[goes_on]
            nine[:, 1::2] = self._values(segments, starts[:, None] + width * np.arange(1, 8, 2) / 8)
            is_later = _roughness(nine[:, 4:], sizes) > _roughness(nine[:, :5], sizes)
            values, width = np.where(is_later[:, None, None], nine[:, 4:], nine[:, :5]), width / 2
            starts = starts + width * is_later

    def _is_moving_jump(self, segment: int, start: float, width: float, size: Array) -> bool:
        """Whether the function jumps in this narrow bracket, and no longer does so after a nudge of
        the state and the active captures."""
        offsets = np.array([[0, 1, -30, 31, -1000, 1001]])
        t, y = self._points(np.array([segment]), start + width * offsets)
        t = t.clip(*self.limits)

        def gap(captures: Sequence[Array], shift: Any = 0) -> Any:
            before, after = (self._value(t[i], y[i] + shift, captures) for i in (0, 1))
            return after - before

        values = np.array([self._value(*point, self.captures) for point in zip(t, y)])
        jump, drift = values[1] - values[0], abs(values[2:] - values[[0, 1, 0, 1]])
        # A jump is flat on both sides. A cube root, a pole and rounding noise are not.
        jumps = (abs(jump) > _NEGLIGIBLE * size / 4) & (abs(jump) < np.inf)
        jumps &= ~(drift > 0.1 * abs(jump)).any(0)
        if not jumps.any():
            return False

        def nudged(seed: int, sign: int, floor: float) -> Any:
            rng = np.random.default_rng(seed)

            def change(size: Array) -> Any:
                size = size + floor + 1e-3 * (size == 0)
                return sign * _NUDGE * rng.standard_normal(size.shape) * size

            captures = [
                np.asarray(x + change(abs(x)), x.dtype) if on else x
                for x, on in zip(self.captures, self.active)
            ]
            return gap(captures, change(self.state_sizes))

        for seed in range(2):
            # The height of a jump that stays changes linearly, and so cancels here.
            has_left = abs(nudged(seed, 1, 0) + nudged(seed, -1, 0) - 2 * jump) > 0.1 * abs(jump)
            # A capture that is all but zero needs a nudge of more than its own size.
            has_left |= abs(nudged(seed, (-1) ** seed, 1e-3)) < 1e-6 * abs(jump)
            if (jumps & has_left).any():
                return True
        return False


def is_within(times: Array, intervals: Sequence[tuple[float, float]]) -> Array:
    starts, ends = np.sort(np.sort(np.reshape(intervals, (-1, 2)), 1), 0).T
    return np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "left")


def refuse_moving_jumps(
    function: Piecewise,
    times: Array,
    states: Array,
    captures: Sequence[Array],
    active: Sequence[bool],
    order: int,
    floor: Any,
    explained: Sequence[tuple[float, float]],
    brackets: Sequence[tuple[float, float]] = (),
) -> None:
    """Raise if a jump on a curve moves with an active input. The curve must be fine near it, as an
    adaptive integrator leaves it. A derivative of that `order` also needs the function's lower ones
    to be continuous. A jump counts against the function's size plus `floor`, its typical size.
    Segments within the `explained` intervals are left out.
    `brackets` are further intervals, already narrow, for a function without a state."""
    if function.is_smooth:
        return
    for _ in range(order - 1):
        derive = functools.partial(_with_slope, function, states[0], captures, active)
        function = function.memo(("with slope", *active), derive)
    floor = np.tile(floor, 2 ** (order - 1))
    along = _Search(function, times, states, captures, active)
    count = max(_MOST_ELEMENTS // max(along.size, 1), 1)
    segments = np.flatnonzero(~is_within((times[1:] + times[:-1]) / 2, explained))
    searches = [(along, segments[i : i + count], True) for i in range(0, len(segments), count)]
    if brackets:
        ends = np.ravel(brackets)
        within = _Search(function, ends, np.zeros((len(ends), 0)), captures, active)
        within.limits = min(ends.min(), times[0]), max(ends.max(), times[-1])
        searches.append((within, np.arange(0, len(ends), 2), False))
    for search, chosen, may_halve in searches:
        with np.errstate(all="ignore"):
            t = search.moving_jump(chosen, floor, may_halve)
        if t is not None:
            what = "function" if order == 1 else "function or its slope"
            raise NoDerivativeError(
                f"{function.name}: at {user_site()} the {what} jumps near {t:.6g}, at a place that "
                "depends on what is differentiated in a way that cannot be followed; make the jump "
                "with a comparison or np.sign, outside any loop or callback, or smooth it"
            )
