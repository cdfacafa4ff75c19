"""Central differences with an estimate of their own rounding noise, and what they can tell."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.spec import Array

# A right derivative agrees at one of these multiples of the usual step, and a wrong one at none.
_STEP_FACTORS = (1, 1 / 32, 32, 1 / 1024)
# For a change that is small beside the value. These steps use a formula of fourth order.
_WIDE_STEPS = (0.001, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128, 0.256)
_NOISE_ULPS = 8
_ZERO_ULPS = 1000  # a derivative this small beside the value may be the rounding error of a zero

Function = Callable[[Array], Sequence[Array]]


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
    step: float
    variation: float  # the steepest that the function is between any two of its points


class Verdict(NamedTuple):
    outcome: Literal["agrees", "differs", "lost in rounding"]
    slope: Slope  # that decided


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


def in_double(x: Array) -> Array:
    return x.astype(np.result_type(x, float))


def _slope(values: Sequence[Array], step: float, eps: float) -> Slope:
    """From the values at `step` and `-step`, and maybe at half of those."""
    noise = _NOISE_ULPS * max(eps, float(np.finfo(values[0].dtype).eps)) / step
    noise *= max(map(magnitude, values))
    up, down, *nearer = points = list(map(in_double, values))
    value = (up - down) / (2 * step)
    if nearer:
        value, noise = (4 * (nearer[0] - nearer[1]) / step - value) / 3, 3 * noise
    return Slope(value, noise, step, max(magnitude(point - up) for point in points) / step)


def _slopes_at(
    function: Function,
    x: Array,
    direction: Array,
    eps: float,
    step: float,
    reaches: Sequence[float],
) -> list[Slope]:
    points = (np.asarray(x + reach * step * direction, x.dtype) for reach in reaches)
    results = list(map(function, points))
    with np.errstate(all="ignore"):
        return [_slope(values, step, eps) for values in zip(*results)]


def slopes(
    function: Function, x: Array, direction: Array, precision: Precision
) -> Iterator[list[Slope]]:
    """The slope of each result along `direction`, for one step after another."""
    eps = precision.eps
    steps = [precision.step * factor for factor in _STEP_FACTORS[: 4 if eps < 1e-10 else 2]]
    for step in steps:
        yield _slopes_at(function, x, direction, eps, step, (1, -1))
    for step in (step for step in _WIDE_STEPS if step > max(steps)):
        try:
            with np.errstate(all="ignore"):
                found = _slopes_at(function, x, direction, eps, step, (1, -1, 0.5, -0.5))
        except Exception:  # so far out, it has left the function's domain
            return
        yield found


def for_each_result(estimates: Iterable[list[Slope]], count: int) -> list[Iterator[Slope]]:
    """One sequence of slopes per result. No step is taken twice, or before it is needed."""

    def of_result(index: int, shared: Iterator[list[Slope]]) -> Iterator[Slope]:
        return (slopes[index] for slopes in shared)

    return list(itertools.starmap(of_result, enumerate(itertools.tee(estimates, count))))


class _Comparison(NamedTuple):
    error: float
    size: float  # of the slope
    noise: float
    slope: Slope


def judge(
    claimed: Any, estimates: Iterable[Slope], precision: Precision, weights: Any = None
) -> Verdict:
    """Compare a tangent with the slopes, or a number with their projections on `weights`.

    Only a step whose noise is within the tolerance can confirm a derivative.
    """
    spread = 1.0 if weights is None else float(np.linalg.norm(np.ravel(weights).astype(complex)))
    atol, tried = precision.atol * spread, []
    for slope in estimates:
        size = magnitude(slope.value)
        with np.errstate(all="ignore"):
            if weights is None:
                error = float(np.max(abs(claimed - slope.value), initial=0))
            else:
                error = abs(claimed - project(weights, slope.value))
                size *= float(np.linalg.norm(np.ravel(slope.value) / (size or 1)))
        allowed, noise = precision.rtol * size + atol, slope.noise * spread
        if noise <= allowed and error <= allowed + noise:
            return Verdict("agrees", slope)
        tried.append(_Comparison(error, size, noise, slope))

    claim = magnitude(claimed)
    if _is_zero(claim, tried, precision, spread):
        return Verdict("agrees", tried[0].slope)
    # The smallest step that shows anything has the least bias.
    for error, size, noise, slope in sorted(tried, key=lambda each: each.slope.step):
        if not 10 * noise >= max(size, claim, error):
            is_near = error <= precision.rtol * size + atol + noise
            return Verdict("lost in rounding" if is_near else "differs", slope)
    return Verdict("lost in rounding", tried[0].slope)


def _is_zero(claim: float, tried: list[_Comparison], precision: Precision, spread: float) -> bool:
    """A derivative of zero has no size to set a tolerance by. It stands if the function does not
    change at any step, or if some step shows it to be far less than the function's changes."""
    first = tried[0]
    rounding_of_value = first.noise * first.slope.step / _NOISE_ULPS
    if claim > min(_ZERO_ULPS * rounding_of_value, precision.eps**0.5 * spread):
        return False
    flat = [each for each in tried if each.error <= each.noise]
    variation = max(each.slope.variation for each in tried) * spread
    return len(flat) == len(tried) or any(each.noise <= precision.rtol * variation for each in flat)
