"""Compares a derivative with differences of plain runs, along one direction."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._graph.spec import Array
from .differences import NOISE_ULPS, Differences, magnitude, rounding

_RTOL = 1e-5  # within which a slope confirms a derivative
FAR = 1e-3  # the relative gap beyond which slopes may contradict a derivative
_CONSENSUS = 0.01  # the spread of those slopes, as a part of their distance from it
_WIDE_STEPS = (1e-3, 4e-3)


def _products(weights: Array, values: Array) -> Array:
    """The terms of their real inner product. A weight of zero leaves out a NaN too."""
    terms = np.multiply(weights.conj(), values, dtype=np.result_type(weights, values, float)).real
    return np.ravel(terms if weights.all() else terms[weights != 0])


class Claim(NamedTuple):
    """What a derivative says: the slope of a weighted sum of the results."""

    slope: float
    size: float  # the 2-norm of its terms

    @classmethod
    def of(cls, weights: Sequence[Array], derivatives: Sequence[Array]) -> Claim:
        terms = list(map(_products, weights, derivatives))
        return cls(float(sum(x.sum() for x in terms)), math.hypot(*map(np.linalg.norm, terms)))


class _Estimate(NamedTuple):
    slope: float
    noise: float
    bend: float  # half the difference between the slopes on the two sides
    change: float  # of the weighted sum, over the step


class Mismatch(NamedTuple):
    slope: float  # on which several steps agree
    is_at_all_steps: bool  # or else the smallest ones agree with the derivative


class Slopes:
    """Central differences along one direction. `run` gives the results at values of the primals."""

    def __init__(
        self,
        run: Callable[[list[Array]], list[Array]],
        values: list[Array],
        direction: list[Array],
        results: list[Array],
        weights: list[Array],
    ) -> None:
        self.run, self.values, self.direction, self.weights = run, values, direction, weights
        self.shapes = [y.shape for y in results]
        self.eps = rounding([*values, *results])
        self.usual_step: float = self.eps ** (1 / 3) / 2
        self.terms = self._terms(results)
        self._known: dict[float, _Estimate] = {}

    def _terms(self, results: Sequence[Array]) -> Array:
        return np.concatenate(list(map(_products, self.weights, results)))

    def _terms_at(self, distance: Array) -> list[Array]:
        moved = [np.asarray(x + distance * v, x.dtype) for x, v in zip(self.values, self.direction)]
        with contextlib.suppress(Exception):  # it may have left the function's domain
            results = self.run(moved)
            if [y.shape for y in results] == self.shapes:
                return [self._terms(results)]
        return [self.terms * np.nan]

    def at(self, step: float) -> _Estimate:
        if step not in self._known:
            differences = Differences(self._terms_at, np.zeros(()))
            (slope,) = differences.estimate(np.ones(()), step, self.eps, step in _WIDE_STEPS)
            noise = slope.noise * math.sqrt(self.terms.size)
            noise += NOISE_ULPS * self.eps / step * magnitude(slope.value)  # of the moved values
            total, bend = float(slope.value.sum()), abs(float((slope.middle - self.terms).sum()))
            self._known[step] = _Estimate(total, noise, bend / step, abs(total) * step + bend)
        return self._known[step]

    @functools.cached_property
    def _rtol(self) -> float:
        return max(_RTOL, 10 * math.sqrt(self.eps))

    def _agrees(self, claim: Claim, step: float, allows_kink: bool, rtol: float) -> bool:
        found = self.at(step)
        allowed = rtol * claim.size + found.noise + 1.01 * found.bend * allows_kink
        return math.isfinite(claim.slope) and abs(claim.slope - found.slope) <= allowed

    def confirm(self, claim: Claim, width: float, allows_kink: bool, is_exact: bool) -> bool:
        """Whether a step that is beyond `width`, and not lost in rounding, agrees with the claim.
        At an exact tie it must do so closely, since a wrong element may be a small part of the
        sum."""
        rtol = self._rtol * (1e-3 if is_exact and self.eps < 1e-10 else 1)
        steps = [max(self.usual_step, 4 * width)]
        steps += [self.usual_step / 32] * (32 * 4 * width < self.usual_step and self.eps < 1e-10)
        return any(
            self._agrees(claim, step, allows_kink, rtol)
            and self.at(step).noise <= 10 * self._rtol * claim.size
            for step in steps
        )

    def agree_at_first(self, claim: Claim) -> bool:
        """Whether the usual step leaves no room for a mismatch. Single precision is never sure
        enough for one."""
        return self.eps >= 1e-10 or self.agree_closely(claim)

    def agree_closely(self, claim: Claim) -> bool:
        """Whether the usual step agrees with the claim, or leaves the function's domain."""
        usual = self.usual_step
        return math.isnan(self.at(usual).slope) or self._agrees(claim, usual, True, FAR)

    def rise(self, distance: float) -> float:
        """The change of the weighted sum at this distance along the direction."""
        return float((self._terms_at(np.asarray(distance))[0] - self.terms).sum())

    def mismatch(self, claim: Claim) -> Mismatch | None:
        """A mismatch if three steps in a row agree with each other and not with the claim, or else
        None."""
        usual = self.usual_step
        steps = [usual, 32 * usual, *_WIDE_STEPS]
        if any(self._agrees(claim, step, False, FAR) for step in steps[1:]):
            return None
        for start in (0, 1):
            if _have_consensus(claim, found := [self.at(x) for x in steps[start : start + 3]]):
                tiny = (usual / 32, usual / 1024)
                agrees = any(self._agrees(claim, step, True, FAR) for step in tiny)
                return Mismatch(found[-1].slope, not agrees)
        return None

    def gap_to(self, results: Sequence[Array], floor: float) -> tuple[float, float] | None:
        """The weighted sums of these results and of the plain run's, if they are further apart than
        rounding or a sensitive function could explain."""
        if [y.shape for y in results] != self.shapes:
            return None
        terms = self._terms(results)
        gap = abs(float((terms - self.terms).sum()))
        is_far = gap > max(floor, 100 * self._rtol * math.sqrt(terms.size) * magnitude(self.terms))
        if is_far and gap > 100 * self.at(self.usual_step).change:
            return float(terms.sum()), float(self.terms.sum())
        return None


def _have_consensus(claim: Claim, found: Sequence[_Estimate]) -> bool:
    slopes = [each.slope for each in found]
    is_finite = math.isfinite(claim.slope)
    gap = abs(claim.slope - slopes[-1]) if is_finite else abs(slopes[-1]) + 100 * found[0].noise
    first, last = found[0], found[-1]
    # A smooth function bends less over a shorter step, and a chaotic one more.
    is_smooth = first.bend <= max(last.bend + first.noise, 10 * _CONSENSUS * abs(first.slope))
    is_clear = max(first.bend, first.noise) <= 10 * _CONSENSUS * gap
    return is_smooth and is_clear and bool(np.ptp(slopes) <= _CONSENSUS * gap)
