"""NumPy's random draws, where the same ones follow from draws that depend on no input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph.dispatch import F, when_active
from ..._tracer import calls, operands, ufunc_calls


def _for_methods(*names: str) -> Callable[[F], F]:
    """Enter a rule by name, as importing `np.random` is slow."""
    return when_active(*(("numpy.random", name) for name in names))


def _as_array(value: Any) -> Any:
    return calls.call_library(np.asarray, value)


def _size(size: Any, *parameters: Any) -> Any:
    shape = np.broadcast_shapes(*(parameter.shape for parameter in parameters))
    if size is not None:
        return operands.plain("size", size)
    return shape or None  # which draws a number, where () would draw an array


def _stretched(draws: Any, scale: Any, shift: Any) -> Any:
    stretched = ufunc_calls.call(np.multiply, "__call__", scale, draws)
    return ufunc_calls.call(np.add, "__call__", shift, stretched)


@_for_methods("gumbel", "laplace", "logistic", "normal")
def _shifted(draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = _as_array(loc), _as_array(scale)
    return _stretched(draw(0.0, 1.0, _size(size, loc, scale)), scale, loc)


@_for_methods("exponential", "rayleigh")
def _scaled(draw: Any, scale: Any = 1.0, size: Any = None) -> Any:
    scale = _as_array(scale)
    return _stretched(draw(1.0, _size(size, scale)), scale, 0.0)


@_for_methods("uniform")
def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _as_array(low), _as_array(high)
    width = ufunc_calls.call(np.subtract, "__call__", high, low)
    return _stretched(draw(0.0, 1.0, _size(size, low, high)), width, low)


@_for_methods("lognormal")
def _lognormal(draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_shifted(lambda *given: np.log(draw(*given)), mean, sigma, size))
