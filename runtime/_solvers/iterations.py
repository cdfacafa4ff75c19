"""The solvers that `root` and `fixed_point` use by default, on plain real vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from .._core.spec import Array
from . import krylov

Function = Callable[[Array], Array]

_MOST_NEWTON_STEPS = 100
_MOST_HALVINGS = 30
_MOST_PASSES = 1000


def _size(vector: Array) -> float:
    return float(np.abs(vector).max())


def _powell(f: Function, guess: Array) -> tuple[Array, bool]:
    import scipy.optimize

    eps = float(np.finfo(guess.dtype).eps)
    result = scipy.optimize.root(
        lambda x: f(x.astype(guess.dtype)).astype(float),
        guess.astype(float),
        options={"xtol": eps**0.75, "eps": eps},
    )
    return result.x.astype(guess.dtype), result.success


def _difference(f: Function, x: Array, direction: Array) -> Array:
    """A central one, as the errors of a one-sided one would stall the Krylov iteration."""
    if not direction.any():
        return direction
    step = float(np.finfo(x.dtype).eps) ** (1 / 3) * (_size(x) or 1) / _size(direction)
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def _newton_krylov(f: Function, x: Array) -> tuple[Array, bool]:
    residual, eps = f(x), float(np.finfo(x.dtype).eps)
    for _ in range(_MOST_NEWTON_STEPS):
        step, error = krylov.solve(functools.partial(_difference, f, x), residual, eps**0.25)
        if not error < 1:
            break
        if _size(step) <= eps**0.55 * _size(x):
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


def find_root(f: Function, guess: Array) -> tuple[Array, bool]:
    """A root, and whether it is one."""
    x, converged = (_powell if guess.size <= krylov.MOST_DENSE else _newton_krylov)(f, guess)
    # Both stop by the relative size of a step, which says nothing at a root of zero.
    negligible = float(np.finfo(x.dtype).eps) ** 0.75
    return x, converged or _size(f(x)) <= negligible * _size(f(guess)) < np.inf


def find_fixed_point(change: Function, guess: Array) -> tuple[Array, bool]:
    """`change(x)` is `f(x) - x`. Plain iteration comes first, as it finds the fixed point that
    attracts the guess. If that is slow or diverges, a root finder goes on from its best iterate."""
    x, best, least = guess, guess, np.inf
    for _ in range(_MOST_PASSES):
        step = change(x)
        if _size(step) <= 4 * np.finfo(x.dtype).eps * _size(x):
            return x + step, True
        if _size(step) < least:
            best, least = x, _size(step)
        elif not _size(step) < 1e6 * least:
            break
        x = x + step
    return find_root(change, best)
