"""Factorisations with a triangular factor: Cholesky, LU and QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from .._graph.convert import as_var
from .._graph.spec import Array, real_dtype
from .._graph.var import Var, VarLike
from .._ops.indexing import take_along_axis
from . import _lapack
from ._complements import fold_complement, with_open_complement
from ._lapack import product
from ._op import (
    Cotangents,
    MatrixOp,
    add_present,
    adjoint,
    is_single,
    matrices,
    require,
    square_matrices,
    stored_adjoint,
)
from ._systems import LOWER, UNIT_LOWER, divide_by_upper_adjoint
from ._triangle import hermitian_from_lower, triangle_gradient

# ---- Cholesky ----


def _cholesky(outputs: list[Array], a: Array, caller: str, widened: bool) -> None:
    succeeded = _lapack.factor_cholesky(a, outputs[0])
    require(caller, succeeded, "is not positive definite", "add a small multiple of the identity")


def _cholesky_rule(given: Cotangents, caller: str, widened: bool) -> Sequence[Any]:
    """The vjp is `l^-H s l^-1 / 2`, where `s` mirrors the lower triangle of `l^H g`."""
    (lower,) = given.outputs
    inner = hermitian_from_lower(product(adjoint(lower), given.douts[0]))
    half = LOWER.solve(inner, lower, adjoint=True)
    whole = LOWER.solve(adjoint(half), lower, adjoint=True)
    hermitian = whole + stored_adjoint(whole)
    hermitian *= 0.25
    return [triangle_gradient(hermitian, given.inputs[0], lower=True, widened=widened)]


_CHOLESKY = MatrixOp("cholesky", _cholesky, _cholesky_rule)


def cholesky_factor(a: VarLike, upper: bool, widen: bool, caller: str = "cholesky") -> Var:
    a = square_matrices(caller, a)
    types = [(a._dims[-2:], a.dtype)]
    (lower,) = _CHOLESKY.in_precision(widen, adjoint(a) if upper else a, types, caller=caller)
    return adjoint(lower) if upper else lower


def cholesky(a: VarLike, *, upper: bool = False) -> Var:
    """The Cholesky factor of positive definite matrices: a lower `l` with `l @ l.conj().mT = a`.

    Only the lower triangle of `a` is read. With `upper`, the upper factor is computed from the
    upper triangle. The gradient is Hermitian if `a` is, and otherwise it is the gradient of the
    triangle that was read.
    """
    return cholesky_factor(a, upper, widen=False)


def cho_factor(a: VarLike, lower: bool = False) -> tuple[Var, bool]:
    """The Cholesky factor of `a` as the pair `(c, lower)`, which `cho_solve` takes."""
    return cholesky(a, upper=not lower), lower


# ---- LU ----


def _order_of_rows(pivots: Array, n_rows: int) -> Array:
    order = np.broadcast_to(np.arange(n_rows), (*pivots.shape[:-1], n_rows)).copy()
    for row in range(pivots.shape[-1]):
        other = pivots[..., row, None].astype(np.intp)
        displaced = order[..., row, None].copy()
        order[..., row, None] = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, displaced, -1)
    return order


def _fill_order(outputs: list[Array], lu: Array, pivots: Array) -> None:
    outputs[0][...] = _order_of_rows(pivots, lu.shape[-2])


_ROW_ORDER = MatrixOp("row_order", _fill_order)


def row_order(lu: Var, pivots: Var) -> Var:
    """Which row of the matrix each row of `l @ u` is, given LAPACK's swaps."""
    return _ROW_ORDER([lu, pivots], [(lu._dims[-2:-1], np.dtype(np.int32))])[0]


def _lu(outputs: list[Array], a: Array) -> None:
    packed, pivots, places = outputs
    in_fortran_order = np.empty_like(a.mT, order="C").mT
    _lapack.factor_lu(a, in_fortran_order, pivots)
    packed[...] = in_fortran_order
    places[...] = _order_of_rows(pivots, a.shape[-2]).argsort(axis=-1)


def _lu_rule(given: Cotangents) -> Sequence[Any]:
    """The vjp. Rows or columns beyond the square are solved for first, and then the square."""
    (packed, _, places), g = given.outputs, given.douts[0]
    rows, columns = packed.shape[-2:]
    k = min(rows, columns)
    square, to_lower, to_upper = packed[..., :k, :k], g[..., :k, :k], g[..., :k, :k]
    extra = []
    if columns > k:
        extra = [UNIT_LOWER.solve(g[..., k:], square, adjoint=True)]
        to_lower = to_lower - product(extra[0], adjoint(packed[..., k:]))
    elif rows > k:
        extra = [divide_by_upper_adjoint(g[..., k:, :], square)]
        to_upper = to_upper - product(adjoint(packed[..., k:, :]), extra[0])
    lower, upper = np.tril(square, -1) + np.eye(k, dtype=g.dtype), np.triu(square)
    inner = np.where(
        np.tri(k, k, -1, dtype=bool),
        product(adjoint(lower), np.tril(to_lower, -1)),
        product(np.triu(to_upper), adjoint(upper)),
    )
    block = UNIT_LOWER.solve(divide_by_upper_adjoint(inner, square), square, adjoint=True)
    permuted = np.concatenate([block, *extra], -1 if columns > k else -2)
    return [np.take_along_axis(permuted, places[..., None], -2)]


_LU = MatrixOp("lu", _lu, _lu_rule)


def _packed_lu(a: Var) -> list[Var]:
    rows, columns = a._dims[-2:]
    index = np.dtype(np.int32)
    return _LU([a], [((rows, columns), a.dtype), ((min(rows, columns),), index), ((rows,), index)])


def lu_factor(a: VarLike) -> tuple[Var, Var]:
    """The LU factorisation for `lu_solve`: both factors in one matrix, and the row swaps."""
    packed, pivots, _ = _packed_lu(matrices("lu_factor", a))
    return packed, pivots


@overload
def lu(
    a: VarLike, permute_l: Literal[False] = False, *, p_indices: bool = False
) -> tuple[Var, Var, Var]: ...
@overload
def lu(a: VarLike, permute_l: Literal[True], *, p_indices: bool = False) -> tuple[Var, Var]: ...
@overload
def lu(a: VarLike, permute_l: bool, *, p_indices: bool = False) -> tuple[Var, ...]: ...
def lu(a: VarLike, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Var, ...]:
    """The LU factorisation `(p, l, u)`, with `a = p @ l @ u`.

    With `permute_l`, the result is `(p @ l, u)`. With `p_indices`, `p` holds row indices, and
    `a = l[p] @ u`.
    """
    a = matrices("lu", a)
    packed, _, places = _packed_lu(a)
    rows, k = a._dims[-2], min(a._dims[-2:])
    lower = as_var(np.tril(packed[..., :k], -1)) + np.eye(rows, k, dtype=a.dtype)
    upper = as_var(np.triu(packed[..., :k, :]))
    if permute_l:
        return take_along_axis(lower, places[..., None], -2), upper
    permutation = (places[..., None] == np.arange(rows)).astype(real_dtype(a.dtype))
    return places if p_indices else permutation, lower, upper


# ---- QR ----


class QRResult(NamedTuple):
    Q: Var
    R: Var


def _qr(outputs: list[Array], a: Array) -> None:
    # In single precision, a long stack nearly always has a matrix whose signs depend on rounding.
    is_reduced = outputs[0].shape[-1] == min(a.shape[-2:])
    if not (is_single(a.dtype) and is_reduced and _QR.retry_in_parts(outputs, a)):
        _lapack.factor_qr(a, *outputs)


def _qr_rule(given: Cotangents) -> Sequence[Any]:
    """For a regular square `r`: `(gq + q herm(r gr^H - gq^H q)) r^-H`, where `herm` mirrors the
    lower triangle. The other shapes are reduced to that."""
    (a,), (q, r), (to_q, to_r) = given.inputs, given.outputs, given.douts
    k = min(a.shape[-2:])
    q, to_q = fold_complement("qr", q, to_q, k)
    beyond = []
    if a.shape[-1] > k:
        to_rest = np.zeros_like(r[..., k:]) if to_r is None else to_r[..., k:]
        beyond = [product(q, to_rest)]
        to_q = add_present(to_q, product(a[..., k:], adjoint(to_rest)))
    r = r[..., :k, :k]
    inner = add_present(
        None if to_r is None else product(r, adjoint(to_r[..., :k, :k])),
        None if to_q is None else -product(adjoint(to_q), q),
    )
    block = divide_by_upper_adjoint(add_present(to_q, product(q, hermitian_from_lower(inner))), r)
    return [np.concatenate([block, *beyond], -1) if beyond else block]


_QR = MatrixOp("qr", _qr, _qr_rule)


@overload
def qr(a: VarLike, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: VarLike, mode: Literal["r"]) -> Var: ...
@overload
def qr(a: VarLike, mode: str) -> QRResult | Var: ...
def qr(a: VarLike, mode: str = "reduced") -> QRResult | Var:
    """The QR factorisation `(q, r)`: `q` has orthonormal columns, and `r` is upper triangular.

    The mode is 'reduced', 'complete' for a square `q`, or 'r' for `r` alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode {mode!r} is not supported; use 'reduced', 'complete' or 'r'")
    a = matrices("qr", a)
    rows, columns = a._dims[-2:]
    k = rows if mode == "complete" else min(rows, columns)
    q, r = _QR([a], [((rows, k), a.dtype), ((k, columns), a.dtype)])
    return r if mode == "r" else QRResult(with_open_complement("qr", q, min(rows, columns)), r)
