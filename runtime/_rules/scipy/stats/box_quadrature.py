"""The probability that correlated standard normal variables lie in a box, on plain arrays.

Derivatives of `multivariate_normal.cdf` are made of these. SciPy's own estimate would not do: it is
random, takes one box at a time, and has an absolute tolerance, where a logarithm needs a relative
one.

Genz's separation of variables turns the probability into an integral over a unit cube of one
dimension less. A fixed sequence of ever finer rules is applied to that, until two of them agree.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, ndtr, ndtri
from scipy.stats import qmc

from ...._graph.spec import Array

# By the dimension of the cube: the most halvings of the tanh-sinh rule's step. Larger cubes get
# Sobol points.
_HALVINGS = {1: 10, 2: 5}
_FIRST_STEP, _LAST_NODE = 0.4, 3.2  # where a node is within rounding of the end
_TANH_SINH_TOLERANCE = 1e-7  # of the coarser rule; each halving about squares the error
_SOBOL_TOLERANCE = 3e-5
_SOBOL_POWERS = range(11, 17)
_NEWTON_STEPS = 8
_NUMBERS_AT_ONCE = 1 << 16
_WIDEST = 40.0  # no probability is left beyond so many standard deviations


@functools.cache
def _tanh_sinh(halvings: int) -> tuple[Array, Array]:
    """Nodes and weights on (0, 1), for an integrand that may be singular at the ends."""
    t = np.linspace(-_LAST_NODE, _LAST_NODE, round(2 * _LAST_NODE / _FIRST_STEP) * 2**halvings + 1)
    nodes = expit(math.pi * np.sinh(t))
    weights = np.cosh(t) * nodes * nodes[::-1]
    return nodes, weights / weights.sum()


@functools.lru_cache(maxsize=4)
def _sobol(dim: int) -> Array:
    points: Array = qmc.Sobol(dim, seed=0).random_base2(_SOBOL_POWERS[-1]).T.copy()
    return points


def _rules(dim: int) -> Iterator[tuple[Array, Array, float, float]]:
    """Ever finer rules on the unit cube. Each is its nodes as columns, their weights, the share of
    the previous estimate to keep, and the relative change at which the estimate is accepted."""
    if dim in _HALVINGS:
        for halvings in range(_HALVINGS[dim] + 1):
            nodes, weights = (np.array(np.meshgrid(*[x] * dim)) for x in _tanh_sinh(halvings))
            yield nodes.reshape(dim, -1), weights.prod(0).ravel(), 0, _TANH_SINH_TOLERANCE
        return
    start = 0
    for power in _SOBOL_POWERS:
        end = 2**power
        yield (
            _sobol(dim)[:, start:end],
            np.full(end - start, 1 / end),
            start / end,
            _SOBOL_TOLERANCE,
        )
        start = end


def _in_left_tail(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Mirror the intervals that lie to the right, where `ndtr` would round to 1. Returns which were
    mirrored, the probability below each interval, and that within it."""
    is_mirrored = lower + upper > 0
    lower, upper = np.minimum(lower, -upper), np.minimum(upper, -lower)
    below = ndtr(lower) if (lower > -_WIDEST).any() else np.zeros(())
    return is_mirrored, below, ndtr(upper) - below


def _truncated_moments(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The mean of a standard normal variable within these limits, and 1 minus its variance."""
    within = _in_left_tail(lower, upper)[2] * math.sqrt(2 * math.pi)
    at_lower, at_upper = (np.exp(-x * x / 2) / within for x in (lower, upper))
    mean = at_lower - at_upper
    return mean, mean * mean + upper * at_upper - lower * at_lower


def _tilts(lower: Array, upper: Array, factor: Array) -> Array:
    """Means for the draws that keep the integrand nearly flat far into the tails: Botev's minimax
    tilting, by Newton's method. Any means give the same integral, so a failure gives zeros."""
    deviations, identity = factor.diagonal(0, 1, 2), np.eye(lower.shape[1])
    unit = factor / deviations[..., None]
    coupling, means = unit @ unit.mT - identity, np.zeros(lower.shape)
    for _ in range(_NEWTON_STEPS):
        shifts = (coupling @ means[..., None])[..., 0]
        moments = _truncated_moments(lower / deviations - shifts, upper / deviations - shifts)
        wanted, slopes = np.nan_to_num(moments, posinf=0, neginf=0)
        jacobians = identity + slopes.clip(0, 1)[..., None] * coupling
        means += np.linalg.solve(jacobians, (wanted - means)[..., None])[..., 0]
    tilts = (means[:, None] @ (unit - identity))[:, 0]
    is_sound = (abs(moments[0] - means) < 0.01) & (abs(tilts) < _WIDEST / 2)
    return np.where(is_sound.all(1, keepdims=True), tilts, 0)


def _integrand(lower: Array, upper: Array, factor: Array, tilts: Array, nodes: Array) -> Array:
    """For each box and node: the product of each variable's probability, given those before it."""
    product = np.ones(())
    draws = np.empty((len(lower), *nodes.shape))
    for k in range(lower.shape[1]):
        mean = (factor[:, k, None, :k] @ draws[:, :k])[:, 0] if k else 0
        deviation, tilt = factor[:, k, k, None], tilts[:, k, None]
        mean = mean + tilt * deviation
        is_mirrored, below, within = _in_left_tail(
            (lower[:, k, None] - mean) / deviation, (upper[:, k, None] - mean) / deviation
        )
        product = product * within
        if k < len(nodes):
            shares = np.where(is_mirrored, 1 - nodes[k], nodes[k])
            quantiles = ndtri(np.minimum(below + shares * within, 1)).clip(-_WIDEST, _WIDEST)
            draws[:, k] = np.where(is_mirrored, -quantiles, quantiles) + tilt
            if tilt.any():
                product = product * np.exp(tilt * (tilt / 2 - draws[:, k]))
    return product


def _integrals(lower: Array, upper: Array, factor: Array) -> Array:
    estimates, pending = np.zeros(len(lower)), np.arange(len(lower))
    dim = lower.shape[1] - 1
    tilts = np.zeros(lower.shape) if dim in _HALVINGS else _tilts(lower, upper, factor)
    for nodes, weights, kept, tolerance in _rules(dim):
        previous = estimates[pending]
        length = max(_NUMBERS_AT_ONCE // nodes.size, 1)
        for start in range(0, len(pending), length):
            part = pending[start : start + length]
            values = _integrand(lower[part], upper[part], factor[part], tilts[part], nodes)
            estimates[part] = kept * estimates[part] + values @ weights
        pending = pending[abs(estimates[pending] - previous) > tolerance * estimates[pending]]
        if not len(pending):
            break
    return estimates


def box_probability(lower: Array, upper: Array, correlation: Array) -> Array:
    """The probability of each box. The limits must be finite, with one variable for each entry of
    their last axis. The leading axes of all three arguments broadcast."""
    *batch, dim = np.broadcast_shapes(lower.shape, upper.shape, correlation.shape[:-1])
    lower, upper = (np.broadcast_to(x, (*batch, dim)).reshape(-1, dim) for x in (lower, upper))
    marginals = _in_left_tail(lower, upper)[2]
    result = marginals.min(1)  # which is the answer if it is 0 or NaN, or there is one variable
    (boxes,) = np.nonzero((result > 0) & (dim > 1))
    matrices = np.broadcast_to(correlation, (1, *batch, dim, dim))
    length = max(_NUMBERS_AT_ONCE // dim**2, 1)
    for start in range(0, len(boxes), length):
        part = boxes[start : start + length]
        # With the least likely variable first, the integrand varies least.
        order = marginals[part].argsort(1)
        position = (x[:, None, None] for x in np.unravel_index(part, (1, *batch)))
        factor = np.linalg.cholesky(matrices[(*position, order[:, :, None], order[:, None, :])])
        result[part] = _integrals(lower[part[:, None], order], upper[part[:, None], order], factor)
    probabilities: Array = result.reshape(batch)
    return probabilities
