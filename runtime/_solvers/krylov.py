"""Large linear systems of plain arrays, known only by their products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._graph.spec import Array

Product = Callable[[Array], Array]

MOST_DENSE = 500  # the most unknowns for which the Jacobian is formed as a dense matrix
_MOST_RESTARTS = 200
_MOST_REFINEMENTS = 4


def max_norm(vector: Array) -> float:
    return float(np.abs(vector).max(initial=0))


def probe(like: Array) -> Array:
    """A pseudo-random vector with the shape and dtype of `like`, the same at each call."""
    return np.asarray(np.random.default_rng(0).standard_normal(like.shape), like.dtype)


def _diagonal(product: Product, like: Array) -> Array | None:
    """The matrix's diagonal if it has no other entries, as with independent equations, or None."""
    diagonal, vector = product(np.ones_like(like)), probe(like)
    rounding = 100 * np.finfo(like.dtype).eps
    return diagonal if np.allclose(product(vector), diagonal * vector, rounding, atol=0) else None


def solve(product: Product, rhs: Array, rtol: float) -> tuple[Array, float]:
    """Solve `product(x) = rhs` by GCROT with iterative refinement. Returns x and its residual
    relative to `rhs`, which may have stayed above `rtol`."""
    from scipy.sparse.linalg import LinearOperator, gcrotmk

    scale = np.abs(rhs).max()
    if scale == 0 or not np.isfinite(scale):
        return rhs * scale, 0.0  # all zero, or none finite
    rhs = rhs / scale
    if (diagonal := _diagonal(product, rhs)) is not None:
        return (scale * rhs / diagonal, 0.0) if diagonal.all() else (rhs, np.inf)

    operator = LinearOperator(
        (rhs.size, rhs.size), lambda v: np.array(product(v.astype(rhs.dtype))), dtype=rhs.dtype
    )
    # No pass asks for more than half the digits, so that rounding cannot keep it from ending.
    within_reach = np.finfo(rhs.dtype).eps ** 0.45
    solution, residual, error = np.zeros_like(rhs), rhs, 1.0
    for _ in range(_MOST_REFINEMENTS):
        wanted = max(rtol / error, within_reach)
        step, failure = gcrotmk(
            operator, residual, rtol=wanted, atol=0, maxiter=_MOST_RESTARTS, m=40
        )
        solution = solution + step
        residual, before = rhs - product(solution), error
        error = float(np.linalg.norm(residual) / np.linalg.norm(rhs))
        if failure or not rtol < error < before / 2:
            break
    return scale * solution, error
