"""How a quantile of the gamma or the beta distribution moves with the shape parameters.

At a fixed probability, u = log(x) or logit(x) moves by minus the derivative of the distribution
function by the shape, over the density of u. That density, unlike that of x, cannot overflow.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from ..._graph.spec import Array
from ..scipy.special.derived import sp
from ..scipy.special.pointwise import Pointwise, slope
from ..scipy.special.shape_derivatives import BETA, GAMMA, by_shapes, by_shapes_on_arrays

_TINY = 1e-290  # below this, the second derivative overflows on the way
_DEGREES = (24, 48, 96, 192)
_TOLERANCE = 1e-11  # of the last Chebyshev coefficients, relative to the largest
_DRAWS_PER_NODE = 4  # with fewer, an interpolant would not pay


def _drift(derivative: Callable[..., Any], index: int, *shapes_and_x: Any) -> Any:
    """The derivative of u by shape number `index`. `derivative` differentiates the distribution
    function, on Vars or on arrays."""
    *shapes, x = shapes_and_x
    if len(shapes) == 1:
        family, log_density = GAMMA, shapes[0] * np.log(x) - x - sp.gammaln(*shapes)
    else:
        powers = shapes[0] * np.log(x) + shapes[1] * np.log1p(-x)
        family, log_density = BETA, powers - sp.betaln(*shapes)
    return -derivative(family, (index,), *shapes, x) * np.exp(-log_density)


def _drift_of_draws(index: int, *shapes_and_x: Array) -> Any:
    """`_drift` on arrays. Each exact value takes a quadrature, so where many draws share their
    shapes, a Chebyshev interpolant in u is built from a few."""
    *shapes, x = shapes_and_x
    exact = functools.partial(_drift, by_shapes_on_arrays, index, *shapes)
    shared = np.broadcast_shapes(*(each.shape for each in shapes), (1,) * x.ndim)
    axes = tuple(axis for axis, length in enumerate(shared) if length == 1)
    degrees = [n for n in _DEGREES if x.size > n * _DRAWS_PER_NODE * np.prod(shared)]
    if not degrees or len(shared) > x.ndim:
        return exact(x)
    to_u, to_x = (np.log, np.exp) if len(shapes) == 1 else (sp.logit, sp.expit)
    u = to_u(x)
    lowest, highest = u.min(axes, keepdims=True), u.max(axes, keepdims=True)
    middle, radius = (highest + lowest) / 2, (highest - lowest) / 2
    for degree in degrees:
        nodes = chebyshev.chebpts1(degree + 1)
        values = exact(to_x(middle + np.multiply.outer(nodes, radius)))
        series = np.tensordot(chebyshev.chebvander(nodes, degree), values, (0, 0)) * 2 / len(nodes)
        series[0] /= 2
        if (radius > 0).all() and (abs(series[-3:]) <= _TOLERANCE * abs(series).max(0)).all():
            return chebyshev.chebval((u - middle) / radius, series, tensor=False)
    return exact(x)


def _by_shape(position: int, _: Any, *shapes_and_x: Any) -> Any:
    *shapes, x = shapes_and_x
    is_gamma, index = len(shapes) == 1, position - 1
    is_inside = (x >= _TINY) & (x < (np.inf if is_gamma else 1))  # others are rounded to an end
    x, shapes = np.where(is_inside, x, 0.5), [np.where(each > 0, each, 1) for each in shapes]

    def higher(by: int, *inputs_and_out: Any) -> Any:
        return slope(functools.partial(_drift, by_shapes, index), inputs_and_out[:-1], by)

    drift = Pointwise("drift of a quantile", functools.partial(_drift_of_draws, index), higher)
    return np.where(is_inside, drift(*shapes, x) * (x if is_gamma else x * (1 - x)), 0)


# Takes the constant values of the quantiles, and then one shape for gamma or two for beta.
at_fixed_probability = Pointwise("quantile at a fixed probability", lambda x, *_: x, _by_shape)
