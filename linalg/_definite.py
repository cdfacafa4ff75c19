"""LU factors and inverses of large positive definite matrices by Cholesky, in half the time.

Such a matrix needs no pivoting: with `a = r^H r` and `d` the diagonal of `r`, its factors are
`l = r^H / d` and `u = d r`. Covariances and kernel matrices are of this kind.
"""

from __future__ import annotations

import numpy as np

from .._graph.spec import Array
from ._lapack import routine
from ._op import adjoint, conj
from ._triangle import is_exactly_hermitian

_SMALLEST_ORDER = 129  # the C kernels take the others
_STRIP = 64  # columns that stay in the cache while they are turned into rows


def _mirror_upper(m: Array, factors: Array) -> None:
    """Fill the lower triangle from the upper one, with a factor for each column."""
    below = np.tri(_STRIP, k=-1, dtype=bool)
    for start in range(0, len(m), _STRIP):
        strip, rest = slice(start, start + _STRIP), slice(start + _STRIP, None)
        np.multiply(conj(m[strip, rest]), factors[strip, None], out=m[rest, strip].T, order="C")
        block = m[strip, strip]
        np.copyto(block, adjoint(block) * factors[strip], where=below[: len(block), : len(block)])


def _may_be_definite(a: Array) -> bool:
    if not (a.ndim == 2 and a.shape[0] == a.shape[1] >= _SMALLEST_ORDER):
        return False
    is_coupled = a[0, 1:].any()  # LU is exact for a diagonal matrix, and square roots are not
    return bool(is_coupled and (a.diagonal().real > 0).all() and is_exactly_hermitian(a))


def _has_no_tiny_pivot(pivots: Array, a: Array) -> bool:
    """Whether no pivot is tiny. Only LAPACK's own LU may judge a nearly singular matrix."""
    info = np.finfo(a.dtype)
    return bool((pivots.real > info.eps**0.5 * a.diagonal().real + info.tiny).all())


def factor_lu(a: Array, lu: Array, pivots: Array) -> bool:
    """Fill `lu` and `pivots`, or return False if `a` is not large and positive definite."""
    if not _may_be_definite(a):
        return False
    lu.T[...] = conj(a)
    failed = routine("potrf", a.dtype)(lu, clean=False, overwrite_a=True)[1]
    roots = lu.diagonal().real.copy()
    if failed or not _has_no_tiny_pivot(roots**2, a):
        return False
    lu *= roots[:, None]
    _mirror_upper(lu, roots**-2)
    pivots[...] = np.arange(len(a))
    return True


def invert_lu(a: Array, lu: Array, pivots: Array) -> Array | None:
    """The inverse, or None if `factor_lu` did not make these factors."""
    is_unpivoted = a.ndim == 2 and (pivots == np.arange(len(a))).all()
    if not (is_unpivoted and _may_be_definite(a) and _has_no_tiny_pivot(lu.diagonal(), a)):
        return None
    factor = np.multiply(lu, lu.diagonal().real[:, None] ** -0.5, order="F")
    inverse: Array = routine("potri", a.dtype)(factor, overwrite_c=True)[0]
    _mirror_upper(inverse, np.ones(len(a), a.real.dtype))
    return inverse
