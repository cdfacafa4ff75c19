"""Tries steps, and chooses each length by the error of the one before.

This is NumPy code that also runs on Vars, so many trials can be one run of a program. Times are
multiplied by the direction of the integration, so that they rise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph import tree
from ...._transforms.loops import scan
from .schemes import Scheme

# The most of SciPy's sample times that one step may pass, so that it skips no pulse that SciPy saw.
SAMPLES_PER_STEP = 8


class Progress(NamedTuple):
    t: Any
    jet: Any
    length: Any  # of the next trial
    rejections: Any  # in a row


class Course(NamedTuple):
    """The stops, limits and tolerances for a batch of trial steps."""

    stops: Any  # times at which steps must end; the steps go no further than the last
    is_forced: Any  # for each stop: whether the step to it is too short to be made shorter
    samples: Any  # the times at which SciPy has evaluated the function
    sign: Any
    longest: Any
    rtol: Any
    floors: Any  # errors are relative to the jet's size plus these


class Trial(NamedTuple):
    is_accepted: Any
    end: Any
    jet: Any
    saved: Sequence[Any]


def sizes_of(jet: Any, floors: Any) -> Any:
    """The sizes that errors are relative to. A derivative that passes through zero should not
    shorten the steps, so its size is at least the state's, times the ratio of its row to that."""
    state = abs(jet[0])
    ratios = abs(jet).sum(1, keepdims=True) / (state + floors[0]).sum()
    return floors + np.maximum(abs(jet), ratios * state)


def _trial(
    scheme: Scheme, course: Course, constants: Sequence[Any], now: Progress
) -> tuple[Progress, Trial]:
    t, jet, length, rejections = now
    index = (course.stops[:-1] <= t).sum()
    stop, sample = (
        course.stops[index],
        course.samples[(course.samples <= t).sum() + SAMPLES_PER_STEP],
    )
    limit = np.where(t + 1.5 * course.longest < stop, t + course.longest, stop)
    end = np.minimum(np.minimum(limit, sample), t + length)
    is_forced = course.is_forced[index]
    end = np.where(is_forced & (rejections == 0), stop, end)
    scale = course.rtol * sizes_of(jet, course.floors)
    new, errors, saved = scheme.attempt(
        course.sign * t, course.sign * (end - t), jet, constants, scale
    )
    error = (abs(errors) / np.maximum(scale, course.rtol * abs(new))).max()
    is_accepted = (end > t) & np.where(is_forced, error < np.inf, error <= 1)
    factor = 0.9 * np.maximum(error, 1e-10) ** (-1 / scheme.error_order)
    shorter = (end - t) * np.where(error < np.inf, np.maximum(factor, 0.2), 0.25)
    longer = (end - t) * np.minimum(factor, np.where(rejections > 0, 1.0, 10.0))
    was_cut_short = is_forced | ((end < t + length) & (length < np.inf))
    longer = np.where(was_cut_short, np.maximum(longer, length), longer)
    has_arrived = t >= stop
    after = Progress(
        np.where(is_accepted, end, t),
        np.where(is_accepted, new, jet),
        np.where(has_arrived, length, np.where(is_accepted, longer, shorter)),
        np.where(is_accepted | has_arrived, 0.0, rejections + 1),
    )
    return after, Trial(is_accepted, end, new, tuple(saved))


def trials(
    scheme: Scheme, course: Course, constants: Sequence[Any], now: Progress
) -> tuple[Progress, Trial]:
    """Try `len(course.stops) - 1` steps, and stack their results."""
    if not scheme.is_recordable:
        after, trial = _trial(scheme, course, constants, now)
        return after, tree.map_leaves(lambda leaf: np.asarray(leaf)[None], trial)

    def many(*inputs: Any) -> Any:
        own, rest = inputs[: len(now)], inputs[len(now) :]
        given = Course(*rest[: len(course)]), rest[len(course) :]
        count = len(course.stops) - 1
        return scan(lambda now, _: _trial(scheme, *given, now), Progress(*own), None, count)

    inputs = [*map(np.asarray, now), *course, *constants]
    results = scheme.equation.run(type(scheme).__name__, many, inputs)
    is_accepted, end, jet, *saved = results[len(now) :]
    return Progress(*results[: len(now)]), Trial(is_accepted, end, jet, saved)
