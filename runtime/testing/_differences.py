"""Central differences with an estimate of their own rounding noise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.spec import Array

# A right derivative agrees at one of these multiples of the usual step, and a wrong one at none.
_STEP_FACTORS = (1, 1 / 32, 32, 1 / 1024)
_NOISE_ULPS = 8


class Precision(NamedTuple):
    eps: float
    step: float
    rtol: float
    atol: float

    @classmethod
    def of(
        cls, arrays: Sequence[Any], step: float | None, rtol: float | None, atol: float
    ) -> Precision:
        """What the least precise of the arrays allows."""
        eps = max(float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind in "fc")
        default_rtol = 1e-5 if eps < 1e-10 else 1e-2 if eps < 1e-5 else 1e-1
        return cls(eps, step or eps ** (1 / 3) / 2, default_rtol if rtol is None else rtol, atol)


class Slope(NamedTuple):
    value: Array
    noise: float


def random_like(rng: np.random.Generator, x: Any) -> Array:
    values = rng.standard_normal(x.shape)
    if x.dtype.kind == "c":
        values = values + 1j * rng.standard_normal(x.shape)
    return np.asarray(values, x.dtype)


def magnitude(x: Any) -> float:
    sizes = np.abs(np.asarray(x))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def random_direction(rng: np.random.Generator, x: Array) -> Array:
    return np.asarray(random_like(rng, x) * (magnitude(x) or 1.0), x.dtype)


def project(weights: Any, values: Any) -> float:
    return float(np.vdot(np.asarray(weights, complex), np.asarray(values, complex)).real)


def slopes(
    function: Callable[[Array], Sequence[Array]], x: Array, direction: Array, precision: Precision
) -> Iterator[list[Slope]]:
    """The slope of each result along `direction`, for one step after another."""
    for factor in _STEP_FACTORS if precision.eps < 1e-10 else _STEP_FACTORS[:2]:
        step = precision.step * factor
        up, down = (function(np.asarray(x + sign * step * direction, x.dtype)) for sign in (1, -1))
        with np.errstate(all="ignore"):
            yield [
                Slope(
                    (high.astype(np.result_type(high, float)) - low) / (2 * step),
                    _NOISE_ULPS * precision.eps * max(magnitude(high), magnitude(low)) / step,
                )
                for high, low in zip(up, down)
            ]


def agrees(claimed: Any, slope: Slope, precision: Precision, weights: Any = None) -> bool:
    """Compare a tangent with a slope, or a number with the slope's projection on `weights`."""
    size = magnitude(slope.value)
    # Noise counts only up to a point: a step that drowns in it must not pass a wrong rule.
    noise = slope.noise if size < slope.noise else min(slope.noise, 10 * precision.rtol * size)
    allowed = precision.rtol * size + noise + precision.atol
    if weights is None:
        return bool(np.all(abs(claimed - slope.value) <= allowed))
    spread = float(np.linalg.norm(np.ravel(weights).astype(complex)))
    typical = float(np.linalg.norm(np.ravel(slope.value) / (size or 1))) * size
    allowed = precision.rtol * typical + (noise + precision.atol) * spread
    return bool(abs(claimed - project(weights, slope.value)) <= allowed)
