"""Band storage, as in LAPACK: a row for each diagonal, and `a[i, j]` at `[upper + i - j, j]`.

The functions here take arrays and Vars alike.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph.spec import Array
from ._op import conj


def shifted(x: Any, by: int) -> Any:
    """`x[..., j + by]`, and zero where that is outside."""
    if not by:
        return x
    n = x.shape[-1]
    zeros = np.zeros((*x.shape[:-1], min(abs(by), n)), x.dtype)
    parts = [x[..., by:], zeros] if by > 0 else [zeros, x[..., : max(n + by, 0)]]
    return np.concatenate(parts, -1)


def is_entry(lower: int, upper: int, n: int) -> Array:
    """A mask of band storage that is False in the corners, which stand for no entry."""
    offsets, columns = np.arange(-upper, lower + 1)[:, None], np.arange(n)
    return np.asarray((columns >= -offsets) & (columns < n - offsets))


def adjoint_band(band: Any, upper: int) -> Any:
    """The band of the adjoint of a matrix that has `upper` diagonals above its main one."""
    rows = reversed(range(band.shape[-2]))
    return conj(np.stack([shifted(band[..., row, :], upper - row) for row in rows], -2))


def band_of_product(left: Any, right: Any, lower: int, upper: int) -> Any:
    """The band of `left @ adjoint(right)`, without the rest of that product."""
    left, right = left.mT, conj(right).mT
    rows = [(shifted(left, offset) * right).sum(axis=-2) for offset in range(-upper, lower + 1)]
    return np.stack(rows, -2)
