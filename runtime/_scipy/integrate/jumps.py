"""Finds a jump in a function whose place depends on what is differentiated.

Such a jump adds a term to the derivative of an integral, which no derivative of the function has.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.convert import snapshot
from ..._core.spec import Array
from ..._core.var import Var
from ..._program.program import Recording
from ..._program.tape import Linearised, or_zeros
from .piecewise import Piecewise, path_of

_HALVINGS = 45
_UNCONDITIONAL_HALVINGS = 4  # as the ends of a pulse have equal values
_NUDGES = 12  # each has an even chance of crossing a jump that moves
_NUDGE = 1e-7  # relative; far more than is left of a step after those halvings
_NEGLIGIBLE = 1e-6  # a change, over the function's size nearby


class _Point(NamedTuple):
    t: float
    y: Array
    value: Array
    side: tuple[object, ...]  # equal for points that no switch separates


def _point(function: Piecewise, t: float, y: Array, captures: Sequence[Array]) -> _Point:
    found = function.find(t, y, captures)
    if found is None:
        return _Point(t, y, np.array(np.nan), ())
    path, value = found
    inputs = [*captures[path.captures], np.array(t, float), y]
    switches = path.switches.run(inputs) if path.switches else []
    return _Point(t, y, value, (id(path), *(x.tobytes() for x in switches)))


def _moves(
    function: Piecewise, point: _Point, captures: Sequence[Array], moving: Sequence[bool]
) -> bool:
    """Whether the jump beside this point moves with the state or the `moving` captures."""
    rng = np.random.default_rng(0)

    def nudged(x: Array) -> Array:
        change = _NUDGE * rng.standard_normal(x.shape) * (abs(x) + 1e-3)
        return np.asarray(x + change, x.dtype)

    for _ in range(_NUDGES):
        others = [nudged(x) if on else x for x, on in zip(captures, moving)]
        if _point(function, point.t, nudged(point.y), others).side != point.side:
            return True
    return False


def _with_slope(
    function: Piecewise, y: Array, captures: Sequence[Array], moving: Sequence[bool]
) -> Piecewise:
    """A function that also gives its derivative in some direction, and so jumps at each kink."""

    def direction(x: Array) -> Var:
        # Paths that capture the same Var must agree on it.
        rng = np.random.default_rng(zlib.crc32(x.tobytes()))
        return snapshot(np.asarray(rng.standard_normal(x.shape) * (abs(x) + 1e-3), x.dtype))

    derived = Piecewise(function.name)
    for path in function.paths:
        point = [*captures[path.captures], np.zeros(()), y]
        active = [*moving[path.captures], False, True]
        recording = Recording(function.name, list(map(snapshot, point)))
        with recording.scope:
            linearised = Linearised(path.program.build, recording.inputs, active)
            results: Any = linearised.results
            slopes = linearised.push([direction(x) if on else None for x, on in zip(point, active)])
            both: Any = np.stack([results[0], or_zeros(slopes, results)[0]])
            guard = path.guard.build(recording.inputs) if path.guard else []
            derived.paths.append(path_of(recording, [both, *guard], path.captures.start))
    return derived


def refuse_moving_jumps(
    function: Piecewise,
    curve: Sequence[tuple[float, Array]],
    captures: Sequence[Array],
    moving: Sequence[bool],
    order: int,
) -> None:
    """Look between each two neighbours on a curve of times and states. A derivative of that `order`
    also needs the function's lower ones to be continuous."""
    for _ in range(order - 1):
        function = _with_slope(function, curve[0][1], captures, moving)
    if not function.has_switches:
        return
    what = "function" if order == 1 else "function or its slope"

    def search(low: _Point, high: _Point, size: Array, halvings: int) -> None:
        if low.side == high.side:
            return
        may_stop = halvings >= _UNCONDITIONAL_HALVINGS
        if may_stop and np.all(abs(high.value - low.value) <= _NEGLIGIBLE * size):
            return
        if halvings < _HALVINGS:
            middle = _point(function, (low.t + high.t) / 2, (low.y + high.y) / 2, captures)
            search(low, middle, size, halvings + 1)
            search(middle, high, size, halvings + 1)
        elif _moves(function, low, captures, moving):
            raise NotImplementedError(
                f"{function.name}: the {what} jumps near {low.t:.6g}, at a place that depends "
                "on what is differentiated, so the derivative would lack a term; integrate up to "
                "that place and on from it in two calls, or smooth the jump"
            )

    points = [_point(function, t, y, captures) for t, y in curve]
    for low, high in itertools.pairwise(points):
        if low.side != high.side:
            search(low, high, np.maximum(abs(low.value), abs(high.value)), 0)
