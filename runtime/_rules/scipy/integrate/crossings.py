"""The jump terms of a derivative, at switches whose place depends on what is differentiated.

If a switch comes later by `tau`, the solution follows the old formula for that much longer. So each
*crossing* adds two steps of length `tau`: one forward on the near side, and one back on the far
side. Their length is zero, and only its derivatives count. Those come from Newton's method on the
switch's level (see indicators.py), so every order is right.
"""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.engine import lib
from ...._graph.op import spread
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import user_site
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._program.subgraph import Linearised, or_zeros
from .piecewise import Path, Piecewise
from .schemes import Slope, explicit_step
from .switches import Point, Switch

# A function from the time, the state and the captures to some levels, and any marks of theirs.
Build = Callable[[Var, Var, Sequence[Var]], list[Var]]
Field = Callable[[float, Array], Array]  # the slope of the state

_CLEAR = 1e-11  # relative: far above rounding, and far below a nudge


class Levels:
    """Evaluates some levels, and their derivatives, on numbers."""

    def __init__(
        self,
        owner: Piecewise,
        key: Any,
        build: Build,
        captures: Sequence[Array],
        active: Sequence[bool],
    ) -> None:
        self.owner, self.key, self.build = owner, key, build
        self.captures, self.active = captures, tuple(active)
        self._zeros = [np.zeros_like(x) for x in compress(captures, active)]

    def along(
        self, t: float, y: Array, dt: float, dy: Array, directions: Sequence[Array] = ()
    ) -> list[Array]:
        """The derivative of the levels in this direction, then all that `build` gives."""
        count = len(self.captures)

        def with_change(t: Var, y: Var, dt: Var, dy: Var, *rest: Var) -> list[Var]:
            inputs, active = [t, y, *rest[:count]], [True, True, *self.active]
            linear = Linearised(lambda xs: self.build(xs[0], xs[1], xs[2:]), inputs, active)
            changes = linear.push([dt, dy, *spread(rest[count:], self.active)])
            return [or_zeros(changes, linear.results)[0], *linear.results]

        point = np.array(t, float), y, np.array(dt, float), np.asarray(dy[: len(y)], y.dtype)
        inputs = [*point, *self.captures, *(directions or self._zeros)]
        return self.owner.program(("levels", self.key, self.active), with_change, inputs).run(
            inputs
        )

    def grazes(self, index: int, t: float, y: Array, field: Field, h: float, scale: Array) -> bool:
        """Whether the solution meets this level so flatly that an error of `scale` in the state
        could make it turn back. `h` is a short time."""
        slope = field(t, y)
        rate = self.along(t, y, 1, slope)[0][index]
        if not len(y):
            return not abs(rate) > 0
        earlier = y - h * slope
        bend = (rate - self.along(t - h, earlier, 1, field(t - h, earlier))[0][index]) / h
        doubt = abs(self.along(t, y, 0, scale)[0][index])
        return not rate**2 > 10 * abs(np.nan_to_num(bend)) * doubt


class Crossing(NamedTuple):
    before: Point
    after: Point
    level: int  # the index of the crossed level, among those of the path before
    rate: float  # the time derivative of that level


class CoincidenceError(NoDerivativeError):
    """Two switches lie at one place, but move differently. Nudging the inputs separates them."""


def factors_for(x: Array) -> Array:
    """Pseudo-random factors in the shape of `x`. They depend only on its bytes, since two paths may
    capture one Var and must agree."""
    phases = (zlib.crc32(x.tobytes()) % 1000 + np.arange(x.size)) ** 2 * 0.6180339887 % 1
    return np.where(phases < 0.5, -0.5 - 2 * phases, 2 * phases - 0.5).reshape(x.shape)


def direction_for(x: Array) -> Array:
    return np.asarray(factors_for(x) * (abs(x) + (x == 0)), x.dtype)


def nudges(values: Sequence[Array], active: Sequence[bool]) -> list[Array]:
    """Offsets for the active values, far too small to change a derivative. A zero is only raised,
    since it is often a bound."""
    return [
        np.asarray(1e-7 * np.where(x == 0, abs(direction_for(x)), direction_for(x)) * on, x.dtype)
        for x, on in zip(values, active)
    ]


def _levels_of(function: Piecewise, path: Path) -> Build | None:
    program = function.indicators_of(path).levels
    if program is None:
        return None
    return lambda t, y, captures: program.build(captures[path.captures], [t, y])


class Detector:
    """Finds which switches of a function need a jump term, along a jet (see schemes.py).

    `slopes(t, jet)` gives the time derivatives of the jet's rows. A derivative of order `order`
    needs a term wherever one of the first `order` rows of those jumps.
    """

    def __init__(
        self,
        function: Piecewise,
        captures: Sequence[Array],
        active: Sequence[bool],
        directions: Sequence[Array],
        slopes: Callable[[float, Array], Array],
        order: int,
        limits: Sequence[float],
    ) -> None:
        self.function, self.captures, self.active = function, captures, active
        self.limits, self.duration = limits, min(abs(limits[1] - limits[0]), 1.0)
        self._latest: Switch | None = None  # the switch that was crossed last
        self.directions, self.slopes, self.order = directions, slopes, order

    def has_active_levels(self) -> bool:
        """Whether any level depends on an active capture."""

        def reaches(path: Path) -> bool:
            program = self.function.indicators_of(path).levels
            chosen = [*self.active[path.captures], False, False]
            return bool(program and any(chosen) and program.reach(chosen, lib.HG_FOLLOW_TRACES)[0])

        key = ("has active levels", *self.active)
        return self.function.memo(key, lambda: any(map(reaches, self.function.paths)))

    def _flipped(self, switch: Switch, jet: Array) -> tuple[Levels, Array, Array, Array] | None:
        """The levels of the path before a switch, their values, their derivatives along the
        directions, and the indices of the crossed ones. None unless a crossed level moves."""
        a, b = switch
        build = a.side.path and _levels_of(self.function, a.side.path)
        if a.side.path is None or build is None:
            return None
        key = self.function.paths.index(a.side.path)
        levels = Levels(self.function, key, build, self.captures, self.active)
        try:
            shifts, values, marks = levels.along(a.t, a.y, 0, jet[1:].sum(0), self.directions)
            changes, others, other_marks = levels.along(b.t, b.y, b.t - a.t, b.y - a.y)
        except IndexError:  # that path does not reach across
            return None
        # A level that jumps here is only reacting to another level's switch.
        is_smooth = abs(others - values) <= 1000 * abs(changes) + 1e-12 * (1 + abs(values))
        flipped = np.flatnonzero((marks != other_marks) & is_smooth)
        return (levels, values, shifts, flipped) if shifts[flipped].any() else None

    def moves(self, switch: Switch, jet: Array) -> bool:
        return self._flipped(switch, jet) is not None

    def _at(self, switch: Switch, jet: Array, fraction: float) -> Array:
        (a, b), point = switch, jet.copy()
        point[0] = b.y if fraction == 1 else a.y + fraction * (b.y - a.y)
        return self.slopes(b.t if fraction == 1 else a.t + fraction * (b.t - a.t), point)

    def _jumping_rows(self, switch: Switch, jet: Array) -> Array:
        """Whether each of the first `order` slopes jumps at the switch. A jump is far larger than
        the changes beside it, unlike the change across a kink or a square root."""
        left, right = self._at(switch, jet, 0), self._at(switch, jet, 1)
        drift = 1e-10 * (abs(left) + abs(right))
        for near, far in ((-16, -32), (16, 32)):
            with contextlib.suppress(IndexError):
                change = self._at(switch, jet, near) - self._at(switch, jet, far)
                drift = drift + np.nan_to_num(abs(change), posinf=0)
        jumps = (abs(right - left) > 10 * drift).any(1)
        return np.append(jumps, [True] * self.order)[: self.order]

    def _off_level(self, point: Point, other: Point, jet: Array) -> Point:
        """`point`, moved away from `other` if it lies exactly on the switch. There it would have
        the formula of neither side, as with `heaviside` or the slope of `maximum`."""
        found = self._flipped(Switch(point, other), jet)
        if found is None or found[1][found[3]].all() or point.t in self.limits:
            return point
        step = math.copysign(_CLEAR * (abs(point.t) + self.duration), point.t - other.t)
        slope = self.slopes(point.t, np.vstack([point.y, jet[1:]]))[0]
        t, y = point.t + step, point.y + step * slope[: len(point.y)].astype(point.y.dtype)
        return Point(t, y, self.function.side(t, y, self.captures))

    def needing_term(self, switch: Switch, jet: Array) -> Switch | None:
        """The switch with a point on each side, if it moves and the derivative needs its term."""
        if not self.moves(switch, jet):
            return None
        a, b = switch
        clear = Switch(self._off_level(a, b, jet), self._off_level(b, a, jet))
        is_needed = self.moves(clear, jet) and self._jumping_rows(clear, jet).any()
        return clear if is_needed else None

    def cross(
        self, switch: Switch, jet: Array, h: float, scale: Array
    ) -> tuple[Crossing | None, Array]:
        """The crossing of a switch that needs a term, and the jump of the jet's second row there.
        `h` is the length of a short step. A kink that the state has been resting on gives None."""
        found, latest, self._latest = self._flipped(switch, jet), self._latest, switch
        assert found is not None
        (levels, values, shifts, flipped), (a, b) = found, switch
        left, right = self._at(switch, jet, 0)[0], self._at(switch, jet, 1)[0]
        rates, far_rates = (levels.along(a.t, a.y, 1, slope)[0] for slope in (left, right))
        is_jump = self._jumping_rows(switch, jet)[0]
        moving = [i for i in flipped if shifts[i]]
        index = next((i for i in moving if rates[i]), moving[0])
        # Where a step ends exactly on a switch, that is found from both sides.
        is_again = latest and (a.t - latest.after.t) * (b.t - a.t) < 0
        if is_again or not (is_jump or values[index] or rates[index]):
            return None, 0 * left

        def field(t: float, y: Array) -> Array:
            return self.slopes(t, np.vstack([y, jet[1:]]))[0]  # type: ignore[no-any-return]

        if levels.grazes(index, a.t, a.y, field, h, scale):
            raise self._refusal(a.t, "the solution only grazes a switch")
        if not rates[index] * far_rates[index] > 0:
            raise self._refusal(a.t, "the solution slides along a switch, as friction does at rest")
        flipped = flipped[rates[flipped] != 0]
        delays, delay = -shifts[flipped] / rates[flipped], -shifts[index] / rates[index]
        if (abs(delays - delay) > 1e-3 * abs(delay)).any():
            raise CoincidenceError(*self._refusal(a.t, "two switches coincide").args)
        return Crossing(a, b, int(index), float(rates[index])), (left - right) * delay

    def _refusal(self, t: float, cause: str) -> NoDerivativeError:
        return NoDerivativeError(
            f"{self.function.name}: at {user_site()} there is no derivative, because near {t:.6g} "
            f"{cause}; end the integration there with an event, or smooth the function"
        )


def shifted(slope: Slope, start: Var, end: Var, y: Var) -> Any:
    """A step of length zero, which adds the derivatives by its end times to a fixed grid."""
    return explicit_step(slope, start, end - start, y)[0]


def _change(x: Any) -> Any:
    """Zero, with the derivatives of x."""
    return x - x.detach()


def until_level(
    slope: Slope, level: Slope, t: Var, y: Var, rate: Var, order: int
) -> tuple[Var, Var]:
    """The time and the state at which the level keeps its current value, as the inputs vary."""
    end = t - _change(level(t, y)) / rate
    for _ in range(order - 1):
        end = end - _change(level(end, shifted(slope, t, end, y))) / rate
    return end, shifted(slope, t, end, y)


def crossed(
    function: Piecewise, crossing: Crossing, y: Var, captures: Sequence[Var], order: int
) -> Var:
    """`y` with a crossing's jump terms. For an integrand, `y` is the flattened integral."""
    a, b, index, rate = crossing
    assert a.side.path is not None
    build = _levels_of(function, a.side.path)

    def across(y: Var, near: Var, far: Var, ends: Var, index: Var, rate: Var, *rest: Var) -> Any:
        def state(y: Var) -> Var:
            return y if near.size else near

        def slope(t: Var, y: Var) -> Var:
            return function.build(t, state(y), rest).reshape(-1)

        def level(t: Var, y: Var) -> Any:
            return build and build(t, state(y), rest)[0][index]

        start, end = (point if point.size else 0 for point in (near, far))
        t, there = until_level(slope, level, ends[0], start + _change(y), rate, order)
        back = shifted(slope, ends[1] + _change(t), ends[1], end + _change(there))
        return y.detach() + _change(back)

    numbers = a.y, b.y, np.array([a.t, b.t]), np.array(index), np.array(rate)
    key = "crossing", function.paths.index(a.side.path), order
    return function.call(key, across, [y, *map(snapshot, numbers), *captures])[0]
