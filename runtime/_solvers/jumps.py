"""Tells whether a solver has stopped on a jump of its residual, which is a kink of an objective.

There the residual changes sign without passing through zero, and the solution does not move as the
implicit function theorem says. Newton's method shows it: near a true root its steps shrink at once,
but at a jump they lead back and forth across it for ever. This needs no list of the ops that jump.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._graph.spec import Array
from . import krylov
from .krylov import max_norm

# The residual at a point, or None if the point takes a path that has not been recorded.
Residual = Callable[[Array], "Array | None"]
Solve = Callable[[Array], Array]  # a linear solve with the Jacobian at the solution

_N_STEPS = 6


def _is_smooth_along(residual: Residual, solve: Solve, x: Array, step: Array) -> bool:
    """Whether the residual follows its Jacobian for a small part of the Newton step from x.
    Rounding errors also keep Newton's steps from shrinking, but they fail this."""
    for part in (step / 16, -step / 16):  # one of them may cross the jump
        moved = residual(x + part)
        if moved is not None and max_norm(solve(moved) - step - part) <= max_norm(part) / 4:
            return True
    return False


def is_on_jump(residual: Residual, solve: Solve, x: Array, step: Array, weights: Array) -> bool:
    """Whether Newton's method, whose step at x is `step`, keeps crossing a jump or leaves the
    recorded paths. `weights @ r` equals `krylov.probe(x) @ solve(r)`, which saves a solve."""
    eps, direction = float(np.finfo(x.dtype).eps), krylov.probe(x)
    scale = max_norm(x) + max_norm(step) or 1.0
    negligible = eps**0.5 * np.abs(x) + eps**0.7 * scale
    # Exactly on a jump, `sign` gives a value between the two sides, which may even be a root.
    aside = eps**0.8 * scale * direction
    x = x - step + aside
    sizes: list[float] = []
    for _ in range(_N_STEPS):
        value = residual(x)
        if value is None:
            return bool((np.abs(step) > negligible).any())
        if not np.isfinite(value).all():
            return False  # beyond the function's domain, which says nothing about a jump
        if not sizes and abs(weights @ value - direction @ aside) <= eps**0.7 * scale:
            return False
        step = solve(value)
        sizes.append(max_norm(np.where(np.abs(step) > negligible, step, 0)))
        if not sizes[-1]:
            return False
        x = x - step
    is_shrinking = max(sizes[-2:]) < max(sizes[-4:-2]) / 4
    return not is_shrinking and _is_smooth_along(residual, solve, x + step, step)
