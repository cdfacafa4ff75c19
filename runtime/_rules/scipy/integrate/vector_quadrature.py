"""Integrates each element of a vector over some panels, each to its own tolerance."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from ...._graph.spec import Array

DEFAULT_TOLERANCE = 1.49e-8
_FEWEST_INTERVALS = 200  # a derivative is rougher than its function, and may need more
_COARSE, _FINE = np.polynomial.legendre.leggauss(10), np.polynomial.legendre.leggauss(15)
_LOGARITHMS = {(0, 0): "alg", (1, 0): "alg-loga", (0, 1): "alg-logb", (1, 1): "alg-log"}

Vector = Callable[[float], Array]


def not_converged(message: str) -> RuntimeError:
    reason = " ".join(message.split())
    return RuntimeError(f"quad: the integral or its derivative has not converged ({reason})")


def _by_gauss(function: Vector, a: float, b: float) -> tuple[Array, Array, Array]:
    """The integral, an estimate of its error, and the integral of the absolute value."""
    half, areas = (b - a) / 2, []
    for nodes, weights in (_COARSE, _FINE):
        values = np.array([function(x) for x in (a + half * (1 + nodes)).tolist()])
        areas.append(half * weights @ values)
    return areas[1], abs(areas[1] - areas[0]), half * weights @ abs(values)


def _on_panel(
    function: Vector, a: float, b: float, edges: Array, options: dict[str, Any]
) -> tuple[Vector, float, float, dict[str, Any]]:
    """The integrand, limits and options with which QUADPACK gives this panel's part."""
    low, high, weight = float(edges[0]), float(edges[-1]), options.get("weight")
    if weight is None and np.isinf([a, b]).sum() == 1:
        # QUADPACK expects a tail to decay over a length of 1, but a far one is longer.
        start, sign = (a, 1) if np.isfinite(a) else (b, -1)
        scale = max(float(np.ptp(edges[np.isfinite(edges)])), 1.0)
        return lambda u: scale * function(start + sign * scale * u), 0, np.inf, options
    if weight not in _LOGARITHMS.values():
        return function, a, b, options
    # This weight is measured from the limits. A panel keeps the factors of those that it touches.
    logs = next(key for key, name in _LOGARITHMS.items() if name == weight)
    powers, touches = options["wvar"], (a == low, b == high)

    def weighted(x: float) -> Array:
        value = function(x)
        for distance, power, log, is_kept in zip((x - low, high - x), powers, logs, touches):
            value = value if is_kept else value * distance**power * np.log(distance) ** log
        return value

    own = {
        "weight": _LOGARITHMS[logs[0] * touches[0], logs[1] * touches[1]],
        "wvar": (powers[0] * touches[0], powers[1] * touches[1]),
    }
    return weighted, a, b, options | own


def integrate_elements(
    function: Vector, size: int, edges: Array, options: dict[str, Any], epsabs: float
) -> Array:
    """Integrate `function` from the first edge to the last. `options` are those of `quad`."""
    epsrel = max(options.get("epsrel", DEFAULT_TOLERANCE), 1e-13)
    options = {key: value for key, value in options.items() if key not in ("points", "wopts")}
    options.update(limit=max(options.get("limit", 0), _FEWEST_INTERVALS), epsrel=epsrel)
    panels = list(itertools.pairwise(edges.tolist()))
    total, magnitude, doubt = np.zeros((3, size))
    share, message = epsabs / len(panels), ""

    # Most elements are smooth or zero on most panels, so one rule for all of them settles those.
    unsettled = []
    for a, b in panels:
        if options.get("weight") is not None or np.isinf([a, b]).any():
            unsettled.append((a, b, np.arange(size)))
            continue
        with np.errstate(all="ignore"):
            area, error, absolute = _by_gauss(function, a, b)
        allowed = epsrel * np.maximum(absolute, magnitude / len(panels))
        is_settled = np.isfinite(area) & (error <= allowed)
        total[is_settled] += area[is_settled]
        magnitude += np.where(np.isfinite(absolute), absolute, 0)
        unsettled.append((a, b, np.flatnonzero(~is_settled)))

    # An integrand in small units must not pass on the absolute tolerance alone.
    options["epsabs"] = min(share, epsrel * magnitude.max(initial=0) / len(panels)) or share
    for a, b, elements in unsettled:
        integrand, a, b, own = _on_panel(function, a, b, edges, options)
        at = functools.cache(integrand)  # the elements take much the same nodes
        for i in elements:
            area, error, _, *failure = scipy.integrate.quad(
                lambda x, at=at, i=i: at(x)[i], a, b, full_output=True, **own
            )
            total[i] += area
            if failure:
                message = failure[0]
                doubt[i] += np.inf if "divergent," in message else error
    # A panel may miss its own share of the tolerance, as long as the sum meets the whole.
    if message and not ((doubt == 0) | (doubt <= np.maximum(epsabs, epsrel * abs(total)))).all():
        raise not_converged(message)
    return total
