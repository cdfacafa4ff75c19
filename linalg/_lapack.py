"""Factorisations and solves on stacks of arrays, through SciPy's LAPACK.

NumPy and SciPy each bring an OpenBLAS whose idle threads spin, and alternating between the two is
slow. So an op that uses this module also multiplies by its `product`, which calls SciPy's BLAS.

LAPACK's `info` is ignored only where it can report nothing but a malformed call, or a zero pivot,
which stays on the diagonal for whoever uses the factors.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.convert import as_var
from .._graph.spec import Array, DType
from .._ops import products
from ._op import conj, store

NO_TRANSPOSE, CONJUGATE_TRANSPOSE = 0, 2  # the codes of SciPy's wrappers
_QR_BLOCK = 64
_THREADED_FROM = 48  # smaller products use one thread, so either library will do


@functools.cache
def routine(name: str, dtype: DType) -> Any:
    """A BLAS or LAPACK routine by its name without the type letter."""
    from scipy.linalg import blas, lapack  # on first use: the import takes 0.3 s

    is_blas = name in ("gemm", "trsm", "trmm")
    return (blas.get_blas_funcs if is_blas else lapack.get_lapack_funcs)(name, dtype=dtype)


def members(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """Iterate over stacks together, one *member* (a matrix, vector or number) of each at a time.

    The first stack holds matrices. Each member is a view, so a single number has shape (1,).
    """
    depth = arrays[0].ndim - 2
    tuples: Iterator[tuple[Array, ...]] = iter(
        [tuple(x if x.ndim > depth else x[..., None] for x in arrays)]
    )
    for _ in range(depth):
        tuples = itertools.chain.from_iterable(itertools.starmap(zip, tuples))
    return tuples


def _in_fortran_order(x: Array) -> tuple[Array, bool]:
    """`x` or its transpose, whichever BLAS takes without a copy, and whether it is the latter."""
    return (x, False) if x.flags.f_contiguous else (np.ascontiguousarray(x).T, True)


def _product_of_matrices(a: Array, b: Array) -> Any:
    """`a @ b` by gemm, as the transpose of `b.T @ a.T` so that it comes out in C order."""
    (left, flip_left), (right, flip_right) = _in_fortran_order(b.T), _in_fortran_order(a.T)
    return routine("gemm", a.dtype)(1, left, right, trans_a=flip_left, trans_b=flip_right).T


@recordable(products.matmul)
def product(a: Any, b: Any) -> Any:
    """`a @ b` for operands of one dtype."""
    if a.ndim == b.ndim == 2 and max(*a.shape, *b.shape) >= _THREADED_FROM and a.size * b.size:
        return _product_of_matrices(a, b)
    if a.shape[-2] * a.shape[-1] * b.shape[-1] < _THREADED_FROM**3:
        return a @ b
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.empty((*stack, a.shape[-2], b.shape[-1]), a.dtype)
    factors = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    for out, left, right in members(result, *factors):
        out[...] = _product_of_matrices(left, right)
    return result


@recordable(products.chain_matmul)
def chain_product(derivative: Any, partial: Any) -> Any:
    """`product`, except that a zero in the derivative times inf or NaN gives zero."""
    if np.isfinite(partial).all():
        return product(derivative, partial)
    return products.chain_matmul(as_var(derivative), as_var(partial)).data


def factor_lu(a: Array, lu: Array, pivots: Array) -> None:
    """Fill `lu`, whose matrices must be in Fortran order, and the row swaps."""
    store(lu, a)
    for matrix, swaps in members(lu, pivots) if a.size else ():
        swaps[...] = routine("getrf", a.dtype)(matrix, overwrite_a=True)[1]


def solve_lu(lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
    x = np.empty_like(b.mT, order="C").mT
    store(x, b)
    trans = CONJUGATE_TRANSPOSE if adjoint else NO_TRANSPOSE
    for matrix, swaps, out in members(lu, pivots, x) if b.size else ():
        # SciPy's wrapper shifts the pivots in place for the length of the call.
        routine("getrs", b.dtype)(matrix, swaps.copy(), out, trans=trans, overwrite_b=True)
    return x


def invert_lu(lu: Array, pivots: Array) -> Array:
    """The inverse of each matrix, from its LU factors. A singular matrix gives NaN."""
    inverse = np.array(lu.mT, order="C").mT
    for matrix, swaps in members(inverse, pivots) if lu.size else ():
        workspace = 64 * len(swaps)  # for blocks of 64 columns
        if routine("getri", lu.dtype)(matrix, swaps.copy(), workspace, overwrite_lu=True)[1]:
            matrix[...] = np.nan
    return inverse


def solve_triangular(a: Array, b: Array, lower: bool, unit: bool, adjoint: bool) -> Array:
    """Solve with one triangle of `a`. A zero on its diagonal gives inf or NaN, not an error."""
    if adjoint:
        a, lower = conj(a).mT, not lower
    by_rows = b.strides[-1] == b.itemsize  # solve in the order that `b` has, to save transposing
    x = np.array(b, order="C") if by_rows else np.array(b.mT, order="C").mT
    for matrix, out in members(a, x) if b.size else ():
        stored, flipped = _in_fortran_order(matrix)
        options = {"lower": lower != flipped, "trans_a": flipped != by_rows, "diag": unit}
        routine("trsm", b.dtype)(
            1, stored, out.T if by_rows else out, side=by_rows, overwrite_b=True, **options
        )
    return x


def factor_cholesky(a: Array, lower: Array) -> Array:
    """Fill `lower` from the lower triangles of `a`, and return which were positive definite."""
    lower[...] = a
    succeeded = np.ones(a.shape[:-2], bool)
    # Seen in Fortran order, the lower triangle is the upper one of the conjugate matrix.
    for matrix, flag in members(lower.mT, succeeded):
        flag[...] = not routine("potrf", a.dtype)(matrix, clean=True, overwrite_a=True)[1]
    return np.asarray(succeeded & np.isfinite(lower.diagonal(0, -2, -1)).all(axis=-1))


def factor_qr(a: Array, q: Array, r: Array) -> None:
    """Fill `q` and `r`, whose shapes say whether the reduced or the complete form is wanted."""
    if a.ndim > 2 or min(a.shape) < _THREADED_FROM:
        q[...], r[...] = np.linalg.qr(a, "complete" if q.shape[-1] > a.shape[-1] else "reduced")
        return
    # The recursive form works in matrix products, and forms Q faster than orgqr does.
    packed, k = np.empty_like(a, order="F"), min(a.shape)
    store(packed, a)
    packed, blocks, _ = routine("geqrt", a.dtype)(min(k, _QR_BLOCK), packed, overwrite_a=True)
    store(r, packed[: len(r)])
    r[np.tri(len(r), r.shape[1], -1, dtype=bool)] = 0
    basis = np.eye(*q.shape, dtype=a.dtype, order="F")
    # Later reflectors leave the leading rows and columns of the identity alone.
    for start in reversed(range(0, k, _QR_BLOCK)):
        stop = min(start + _QR_BLOCK, k)
        basis[start:, start:] = routine("gemqrt", a.dtype)(
            packed[start:, start:stop],
            blocks[: stop - start, start:stop],
            basis[start:, start:],
            overwrite_c=True,
        )[0]
    store(q, basis)
