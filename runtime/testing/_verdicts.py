"""Judges a derivative by finite differences along a random direction, allowing for their noise."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._checks.differences import NOISE_ULPS, Differences, Function, Slope, magnitude, rounding
from .._graph.spec import Array
from .._graph.var import Var

_ZERO_ULPS = 1000  # a derivative this small beside the value may be the rounding error of a zero


def _default_rtol(eps: float) -> float:
    if eps <= np.finfo(np.float64).eps:
        return 1e-5
    return 1e-2 if eps <= np.finfo(np.float32).eps else 1e-1


class Precision(NamedTuple):
    eps: float
    step: float
    rtol: float
    atol: float

    @classmethod
    def of(
        cls,
        arrays: Sequence[Array | Var],
        step: float | None = None,
        rtol: float | None = None,
        atol: float = 0.0,
    ) -> Precision:
        """The step and tolerances that suit the least precise of the arrays."""
        eps = rounding(arrays)
        if rtol is None:
            rtol = _default_rtol(eps)
        return cls(eps, step or eps ** (1 / 3) / 2, rtol, atol)


class Verdict(NamedTuple):
    outcome: Literal["agrees", "differs", "lost in rounding"]
    slope: Slope  # the estimate that decided the outcome


def random_like(rng: np.random.Generator, x: Array | Var) -> Array:
    values = rng.standard_normal(x.shape)
    if x.dtype.kind == "c":
        values = values + 1j * rng.standard_normal(x.shape)
    return np.asarray(values, x.dtype)


def random_direction(rng: np.random.Generator, x: Array) -> Array:
    return np.asarray(random_like(rng, x) * (magnitude(x) or 1.0), x.dtype)


def project(weights: Array, values: Array) -> float:
    return float(np.vdot(np.asarray(weights, complex), np.asarray(values, complex)).real)


def slopes(
    function: Function, x: Array, direction: Array, precision: Precision
) -> Iterator[list[Slope]]:
    """The slope of each result along `direction`, for one step after another."""
    return Differences(function, x).estimates(direction, precision.step, precision.eps)


def for_each_result(estimates: Iterable[list[Slope]], count: int) -> list[Iterator[Slope]]:
    """One sequence of slopes per result. No step is taken twice, or before it is needed."""

    def of_result(index: int, shared: Iterator[list[Slope]]) -> Iterator[Slope]:
        return (slopes[index] for slopes in shared)

    copies = itertools.tee(estimates, count)
    return [of_result(index, shared) for index, shared in enumerate(copies)]


class _Comparison(NamedTuple):
    error: float
    size: float  # of the slope
    noise: float
    slope: Slope


def judge(
    claimed: Array | float,
    estimates: Iterable[Slope],
    precision: Precision,
    weights: Array | None = None,
) -> Verdict:
    """Compare a tangent with the slopes, or a number with their projections on `weights`.

    Only a step whose noise is within the tolerance can confirm a derivative.
    """
    weights_norm = (
        1.0 if weights is None else float(np.linalg.norm(np.ravel(weights).astype(complex)))
    )
    atol, tried = precision.atol * weights_norm, []
    for slope in estimates:
        size = magnitude(slope.value)
        with np.errstate(all="ignore"):
            if weights is None:
                error = float(np.max(abs(claimed - slope.value), initial=0))
            else:
                error = abs(float(claimed) - project(weights, slope.value))
                size *= float(np.linalg.norm(np.ravel(slope.value) / (size or 1)))
        allowed, noise = precision.rtol * size + atol, slope.noise * weights_norm
        if noise <= allowed and error <= allowed + noise:
            return Verdict("agrees", slope)
        tried.append(_Comparison(error, size, noise, slope))

    claim = magnitude(claimed)
    if _is_zero(claim, tried, precision, weights_norm):
        return Verdict("agrees", tried[0].slope)
    # The smallest step that shows anything has the least bias.
    for error, size, noise, slope in sorted(tried, key=lambda each: each.slope.step):
        is_all_noise = 10 * noise >= max(size, claim, error)
        if not is_all_noise:
            is_near = error <= precision.rtol * size + atol + noise
            return Verdict("lost in rounding" if is_near else "differs", slope)
    return Verdict("lost in rounding", tried[0].slope)


def _is_zero(
    claim: float, tried: list[_Comparison], precision: Precision, weights_norm: float
) -> bool:
    """Whether a claimed derivative of about zero is right, which no relative tolerance can tell. It
    is right if no step changes the function, or if some step shows the derivative to be far less
    than the function's changes."""
    first = tried[0]
    rounding_of_value = first.noise * first.slope.step / NOISE_ULPS
    if claim > min(_ZERO_ULPS * rounding_of_value, precision.eps**0.5 * weights_norm):
        return False
    flat = [each for each in tried if each.error <= each.noise]
    variation = max(each.slope.variation for each in tried) * weights_norm
    return len(flat) == len(tried) or any(each.noise <= precision.rtol * variation for each in flat)
