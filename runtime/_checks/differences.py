"""Finite differences of functions of arrays, for the checks and for `backward="numeric"`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var

Function = Callable[[Array], Sequence[Array]]

NOISE_ULPS = 8
# A right derivative agrees at one of these multiples of the usual step, and a wrong one at none.
_STEP_FACTORS = (1, 1 / 32, 32, 1 / 1024)
# For a change that is small beside the value. These steps use a formula of fourth order.
_WIDE_STEPS = (0.001, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128, 0.256)


def rounding(arrays: Iterable[Array | Var]) -> float:
    """The machine epsilon of the least precise floating array."""
    return max(float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind in "fc")


def magnitude(x: Array | complex) -> float:
    sizes = np.abs(np.asarray(x))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def in_double(x: Array) -> Array:
    return x.astype(np.result_type(x, float))


def scales(x: Any) -> Any:
    """How large a change of each element counts as being of order one."""
    largest = np.abs(x).max() if x.size else 0
    return np.maximum(np.abs(x), np.minimum(np.maximum(largest + (largest == 0), 1e-3), 1))


def _quotients(up: Sequence[Array], down: Sequence[Array], distance: float) -> list[Array | None]:
    return [(a - b) / distance if a.dtype.kind in "fc" else None for a, b in zip(up, down)]


class Slope(NamedTuple):
    value: Array
    noise: float
    step: float
    variation: float  # the steepest that the function is between any two of its points
    middle: Array  # the mean of the values at both ends


def _slope_with_noise(values: Sequence[Array], step: float, eps: float) -> Slope:
    """A central difference and its noise, from the values at ±`step` and maybe at ±`step / 2`."""
    noise = NOISE_ULPS * max(eps, rounding(values)) / step * max(map(magnitude, values))
    points = list(map(in_double, values))
    up, down, *nearer = points
    value = (up - down) / (2 * step)
    if nearer:
        value, noise = (4 * (nearer[0] - nearer[1]) / step - value) / 3, 3 * noise
    variation = max(magnitude(point - up) for point in points) / step
    return Slope(value, noise, step, variation, (up + down) / 2)


class Differences:
    """Central differences of `function` at `x`. A result that is not floating has no slope."""

    def __init__(self, function: Function, x: Array) -> None:
        self.function = function
        self.x = x

    def _at(self, shift: Array) -> Sequence[Array]:
        return self.function(np.asarray(self.x + shift, self.x.dtype))

    def _along(self, direction: Array, step: float) -> list[Array | None]:
        return _quotients(self._at(step * direction), self._at(-step * direction), 2 * step)

    def tangents(self, direction: Array, relative_step: float) -> list[Array | None]:
        speed = (np.abs(direction) / scales(self.x)).max(initial=0) or 1
        return self._along(direction, relative_step / speed)

    def gradient_element(
        self, cotangents: Sequence[Array], position: tuple[int, ...], step: float
    ) -> complex:
        def projected(unit: complex) -> float:
            direction = np.zeros_like(self.x)
            direction[position] = unit
            # Where a cotangent is zero, a slope that is not finite does no harm.
            return sum(
                np.vdot(g[g != 0], slope[g != 0]).real
                for g, slope in zip(cotangents, self._along(direction, step))
                if slope is not None
            )

        return complex(projected(1), projected(1j)) if self.x.dtype.kind == "c" else projected(1)

    def gradient(self, cotangents: Sequence[Array], relative_step: float) -> Array:
        gradient = np.zeros_like(self.x)
        for position, scale in np.ndenumerate(scales(self.x)):
            gradient[position] = self.gradient_element(cotangents, position, relative_step * scale)
        return gradient

    def estimate(self, direction: Array, step: float, eps: float, is_wide: bool) -> list[Slope]:
        """The slope of each result with its rounding noise. A wide step takes four calls."""
        reaches = (1, -1, 0.5, -0.5) if is_wide else (1, -1)
        results = [self._at(reach * step * direction) for reach in reaches]
        with np.errstate(all="ignore"):
            return [_slope_with_noise(values, step, eps) for values in zip(*results)]

    def estimates(self, direction: Array, usual_step: float, eps: float) -> Iterator[list[Slope]]:
        """`estimate`, for one step after another."""
        is_double = eps < 1e-10
        steps = [usual_step * factor for factor in _STEP_FACTORS[: 4 if is_double else 2]]
        for step in steps:
            yield self.estimate(direction, step, eps, is_wide=False)
        for step in (step for step in _WIDE_STEPS if step > max(steps)):
            try:
                with np.errstate(all="ignore"):
                    found = self.estimate(direction, step, eps, is_wide=True)
            except Exception:  # so wide a step has left the function's domain
                return
            yield found


class AffineDifferences(Differences):
    """Exact differences of an affine function. All steps start at zero, and share that call."""

    @functools.cached_property
    def _at_zero(self) -> Sequence[Array]:
        return self.function(np.zeros_like(self.x))

    def _along(self, direction: Array, step: float) -> list[Array | None]:
        end = self.function(np.asarray(step * direction, self.x.dtype))
        return _quotients(end, self._at_zero, step)
