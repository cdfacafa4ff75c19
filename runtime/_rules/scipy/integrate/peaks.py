"""Finds the narrow peaks and steps in the state that a solution passes between two of its nodes.

The tails of `exp(-((y - m) / w) ** 2)` vanish so fast that no estimate of an error shows the peak
from outside. Its exponent (see indicators.py) is a smooth function of time though, and does.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from ...._graph.spec import Array
from ...._graph.var import Var
from ...._program.program import Program
from .piecewise import Piecewise

MOST_ROUNDS = 12  # of adding nodes, each of which comes closer to a peak
_FADED = 8  # where an exponent is larger than this, nothing of its peak shows
_DIP = 0.25  # of the smallest exponent at three nodes, to which the parabola through them must fall


def _exponents_at(program: Program, t: Var, y: Var, captures: Sequence[Var]) -> Var:
    return program.build([*captures, t, y])[0]


def _hidden_places(times: Array, exponents: Array) -> Array:
    """The times between nodes at which an exponent seems to come near zero, though it is far from
    zero at those nodes. `exponents` has a row for each time."""
    t, is_faded = times[:, None], abs(exponents) > _FADED
    slopes = np.diff(exponents, axis=0) / np.diff(t, axis=0)
    crosses = is_faded[:-1] & is_faded[1:] & (exponents[:-1] * exponents[1:] < 0)
    zeros = t[:-1] - exponents[:-1] / slopes

    # The vertex of the parabola through each three nodes
    bends = np.diff(slopes, axis=0) / (t[2:] - t[:-2])
    vertices = (t[:-2] + t[1:-1]) / 2 - slopes[:-1] / (2 * bends)
    heights = exponents[1:-1] - bends * (vertices - t[1:-1]) ** 2
    side = np.sign(exponents[1:-1])
    least = np.minimum.reduce([side * exponents[:-2], side * exponents[1:-1], side * exponents[2:]])
    is_between = (vertices - t[:-2]) * (vertices - t[2:]) < 0
    dips = is_between & (least > _FADED) & (side * heights < np.maximum(_DIP * least, _FADED / 2))
    places = np.append(zeros[crosses], vertices[dips])
    return np.setdiff1d(places[np.isfinite(places)], times)


def hidden_peaks(
    function: Piecewise, times: Array, states: Array, captures: Sequence[Array]
) -> Array:
    """The times at which a solution needs further nodes. `states` has a row for each node."""
    found = [np.zeros(0)]
    for index, path in enumerate(function.paths):
        if (program := function.indicators_of(path).exponents) is None:
            continue
        build, own = functools.partial(_exponents_at, program), captures[path.captures]
        # An index may be out of range at the nodes that take another path.
        with contextlib.suppress(IndexError), np.errstate(all="ignore"):
            exponents = function.at_points(("exponents", index), build, times, states, own)
            found.append(_hidden_places(times, exponents))
    return np.concatenate(found)
