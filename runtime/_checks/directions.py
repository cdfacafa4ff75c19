"""The directions in which a check moves away from a point. They are the same at every call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var
from .differences import scales


def factors(models: Sequence[Array | Var], turn: int = 0) -> list[Array]:
    """Irregular numbers between 0.5 and 1.5, shaped like `models`. Being positive, they lead into a
    domain such as `x >= 0`. Another `turn` gives the same numbers in other places, and so another
    order."""
    sizes = [int(x.size) for x in models]
    rng = np.random.default_rng(0)
    flat = rng.uniform(0.5, 1.5, max(sum(sizes), 2))
    flat = (np.roll(flat, turn) if turn else flat)[: sum(sizes)]
    parts = np.split(flat, np.cumsum(sizes)[:-1])
    return [
        (part + 1j * rng.uniform(0.5, 1.5, part.size) if x.dtype.kind == "c" else part).reshape(
            x.shape
        )
        for part, x in zip(parts, models)
    ]


def is_hermitian(x: Array) -> bool:
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    return is_square and bool(np.allclose(x, x.conj().mT, 1e-6, 1e-7 * abs(x).max(initial=0)))


def _joins_scales(x: Array) -> Array:
    """The zeros of a matrix between diagonal entries of vastly different sizes. Filling them would
    drown the smaller eigenvalues in the rounding of the larger."""
    sizes = abs(np.diagonal(x, axis1=-2, axis2=-1))
    rows, columns = sizes[..., :, None], sizes[..., None, :]
    larger, smaller = np.maximum(rows, columns), np.minimum(rows, columns)
    return np.asarray((x == 0) & (smaller > 0) & (larger > 1e10 * smaller))


def direction(
    values: Sequence[Array], keeps_symmetry: bool, is_relative: bool = False, turn: int = 0
) -> list[Array]:
    """A direction in which to move the values. If `is_relative`, a small element moves by little,
    which suits a small parameter but does not get away from a special case for zero."""
    found = []
    for x, factor in zip(values, factors(values, turn)):
        is_finite = np.isfinite(x)
        if not is_finite.all():
            x, factor = np.where(is_finite, x, 0), factor * is_finite
        size: Any = abs(x) if is_relative else scales(x)
        moves = factor * (size if size.all() else np.where(x == 0, scales(x), size))
        if keeps_symmetry and is_hermitian(x):
            moves = (moves + moves.conj().mT) / 2 * ~_joins_scales(x)
        found.append(np.asarray(moves, x.dtype))
    return found
