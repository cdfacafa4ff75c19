"""The solvers that `root` and `fixed_point` use by default, on plain real vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from .._graph.spec import Array
from . import krylov
from .krylov import max_norm

Function = Callable[[Array], Array]

_MOST_NEWTON_STEPS = 100
_MOST_HALVINGS = 30
_MOST_PASSES = 1000


def scale_of(guess: Array) -> float:
    """The scale for absolute errors, taken from the guess, since a root may be zero."""
    return min(max_norm(guess), 1.0) or 1.0


def _is_negligible(step: Array, x: Array, scale: float) -> bool:
    eps = float(np.finfo(x.dtype).eps)
    return bool(max_norm(step) <= eps**0.55 * max_norm(x) + eps**0.75 * scale)


def _powell(f: Function, guess: Array, scale: float) -> tuple[Array, bool]:
    """Powell's hybrid method. A Newton step decides whether it has converged, since MINPACK's
    status is wrong both at a root of zero and at a minimum of `abs(f)`."""
    import scipy.optimize

    def in_double(x: Array) -> Array:
        return f(x.astype(guess.dtype)).astype(float)

    eps = float(np.finfo(guess.dtype).eps)
    options = {"xtol": eps**0.75, "eps": eps}
    result = scipy.optimize.root(in_double, guess.astype(float), options=options)
    x = result.x.astype(guess.dtype)
    if not result.fun.any():
        return x, True
    jacobian = scipy.optimize.approx_fprime(result.x, in_double, eps**0.5 * (np.abs(x) + scale))
    try:
        step = np.linalg.solve(np.reshape(jacobian, (x.size, x.size)), result.fun)
    except np.linalg.LinAlgError:
        return x, False
    return x, _is_negligible(step, x, scale)


def _difference(f: Function, x: Array, scale: float, direction: Array) -> Array:
    """A directional derivative by central differences. One-sided ones would stall Krylov solves."""
    if not direction.any():
        return direction
    relative_step: float = float(np.finfo(x.dtype).eps) ** (1 / 3)
    step = relative_step * (max_norm(x) + scale) / max_norm(direction)
    slope: Array = (f(x + step * direction) - f(x - step * direction)) / (2 * step)
    return slope


def _newton_krylov(f: Function, x: Array, scale: float) -> tuple[Array, bool]:
    residual, rtol = f(x), float(np.finfo(x.dtype).eps) ** 0.25
    for _ in range(_MOST_NEWTON_STEPS):
        step, error = krylov.solve(functools.partial(_difference, f, x, scale), residual, rtol)
        if not error < 1:
            break
        if _is_negligible(step, x, scale):
            return x - step, error < 0.1
        for _ in range(_MOST_HALVINGS):
            trial = f(x - step)
            if np.linalg.norm(trial) < np.linalg.norm(residual):
                break
            step = step / 2
        else:
            break
        x, residual = x - step, trial
    return x, False


def find_root(f: Function, guess: Array, scale: float) -> tuple[Array, bool]:
    """Search for a root of `f`. Returns the last iterate, and whether it is a root."""
    if guess.size <= krylov.MOST_DENSE:
        x, converged = _powell(f, guess, scale)
    else:
        x, converged = _newton_krylov(f, guess, scale)
    if not converged and scale < 1:  # the guess may be a rounded zero, too small for differences
        return _newton_krylov(f, guess, 1.0)
    return x, converged


def find_fixed_point(change: Function, guess: Array, scale: float) -> tuple[Array, bool]:
    """Solve `change(x) = f(x) - x = 0`. Plain iteration comes first, to find the fixed point that
    attracts the guess. If it is slow or diverges, a root finder goes on from its best iterate."""
    x, best, least = guess, guess, np.inf
    for _ in range(_MOST_PASSES):
        step = change(x)
        if max_norm(step) <= 4 * np.finfo(x.dtype).eps * max_norm(x) < np.inf:
            return x + step, True
        if max_norm(step) < least:
            best, least = x, max_norm(step)
        elif _is_negligible(step, x, 0.0) or not max_norm(step) < 1e6 * least:
            break  # it has reached the rounding errors of f, or diverges
        x = x + step
    return find_root(change, best, scale)
