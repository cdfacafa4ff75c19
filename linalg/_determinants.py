"""`det` and `slogdet`.

The gradient of the determinant is the cofactor matrix, which exists at singular matrices too.
So it is an op of its own, and so is its derivative, and neither divides by a singular value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._custom.recording import recordable
from .._graph.spec import Array, real_dtype
from .._graph.var import Var, VarLike
from ._op import (
    Cotangents,
    MatrixOp,
    add_present,
    adjoint,
    chain,
    conj,
    diagonal,
    filling,
    square_matrices,
)
from ._solvers import inverse_from_lu
from ._systems import constant_lu


class SlogdetResult(NamedTuple):
    sign: Var
    logabsdet: Var


def _parity(pivots: Array) -> Array:
    swaps = np.count_nonzero(pivots != np.arange(pivots.shape[-1]), axis=-1)
    return np.asarray(1 - 2 * (swaps % 2), np.int8)


def _product(factors: Array) -> Array:
    """The product along the last axis, by logarithms if a partial one could leave the range."""
    logs = np.log(abs(factors))
    in_range = abs(logs).sum(axis=-1) < -np.log(np.finfo(factors.dtype).tiny)
    if in_range.all():
        return np.asarray(factors.prod(axis=-1))
    by_logs = np.sign(factors).prod(axis=-1) * np.exp(logs.sum(axis=-1, dtype=float))
    return np.asarray(np.where(in_range, factors.prod(axis=-1), by_logs), factors.dtype)


def _log_determinant(outputs: list[Array], a: Array, lu: Array, pivots: Array) -> None:
    outputs[0][...] = _parity(pivots) * np.sign(diagonal(lu)).prod(axis=-1)
    outputs[1][...] = np.log(abs(diagonal(lu))).sum(axis=-1)


def _log_determinant_rule(given: Cotangents) -> Sequence[Any]:
    (sign, _), (to_sign, to_log) = given.outputs, given.douts
    turns = sign.dtype.kind == "c" and to_sign is not None
    weight = add_present(to_log, (to_sign * conj(sign)).imag * 1j if turns else None)
    if weight is None:
        return [None]
    return [chain(weight[..., None, None], adjoint(inverse_from_lu(*given.inputs)))]


def _determinant(outputs: list[Array], a: Array, lu: Array, pivots: Array) -> None:
    outputs[0][...] = _parity(pivots) * _product(diagonal(lu))


def _determinant_rule(given: Cotangents) -> Sequence[Any]:
    return [chain(given.douts[0][..., None, None], conj(_cofactors(*given.inputs)))]


def _singular_basis(a: Array) -> tuple[Array, Array, Array, Array]:
    """The svd, and the determinant of its two unitary factors. Non-finite matrices give NaN."""
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    phase = np.sign(np.linalg.det(u @ vh))[..., None, None]
    return u, s, vh, np.where(finite, phase, np.nan)


def _products_without(values: Array) -> Array:
    """For each position on the last axis, the product of the other values."""
    return _product(np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]))


def _build_cofactors(a: Var, lu: Var, pivots: Var) -> Var:
    return _COFACTORS([a, lu, pivots], [(a._dims[-2:], a.dtype)])[0]


@recordable(_build_cofactors)
def _cofactors(a: Array, lu: Array, pivots: Array) -> Any:
    # det * inverse is accurate however ill-conditioned, as long as both are representable.
    det = _parity(pivots) * _product(diagonal(lu))
    cofactors = det[..., None, None] * inverse_from_lu(a, lu, pivots).mT
    failed = ~np.isfinite(cofactors).all(axis=(-2, -1)) | (abs(det) < np.finfo(a.dtype).tiny)
    if failed.any():
        u, s, vh, phase = _singular_basis(a[failed])
        cofactors[failed] = phase * conj((u * _products_without(s)[..., None, :]) @ vh)
    return cofactors


def _cofactors_rule(given: Cotangents) -> Sequence[Any]:
    return [conj(_cofactor_slope(given.inputs[0], conj(given.douts[0])))]


def _build_cofactor_slope(a: Var, direction: Var) -> Var:
    return _COFACTOR_SLOPE([a, direction], [(a._dims[-2:], a.dtype)])[0]


@recordable(_build_cofactor_slope)
def _cofactor_slope(a: Array, direction: Array) -> Any:
    """The derivative of the cofactors along a direction, computed in the singular basis."""
    u, s, vh, phase = _singular_basis(a)
    rotated, is_diagonal = adjoint(u) @ direction @ adjoint(vh), np.eye(s.shape[-1], dtype=bool)
    without_pair = np.stack([_products_without(np.where(row, 1, s)) for row in is_diagonal], -2)
    without_pair = np.where(is_diagonal, 0, without_pair)
    slope = np.where(
        is_diagonal, without_pair @ diagonal(rotated)[..., None], -without_pair * rotated.mT
    )
    return phase * (conj(u) @ slope @ conj(vh))


def _cofactor_slope_rule(given: Cotangents) -> Sequence[Any]:
    """The third derivative of det goes through the inverse, and so needs a regular matrix."""
    (a, direction), other = given.inputs, conj(given.douts[0])
    to_direction = conj(_cofactor_slope(a, other)) if given.wanted[1] else None
    if not given.wanted[0]:
        return [None, to_direction]
    inverse = np.linalg.inv(a)
    x, y = inverse @ direction, inverse @ other
    tx, ty, txy = (diagonal(m).sum(axis=-1)[..., None, None] for m in (x, y, x @ y))
    third = (tx * ty - txy) * inverse + (x @ y + y @ x - ty * x - tx * y) @ inverse
    return [adjoint(np.linalg.det(a)[..., None, None] * third), to_direction]


_SLOGDET = MatrixOp("slogdet", _log_determinant, _log_determinant_rule)
_DET = MatrixOp("det", _determinant, _determinant_rule)
_COFACTORS = MatrixOp("cofactors", filling(_cofactors), _cofactors_rule)
_COFACTOR_SLOPE = MatrixOp("cofactor_slope", filling(_cofactor_slope), _cofactor_slope_rule)


def numpy_det(a: VarLike) -> Var:
    a = square_matrices("det", a)
    return _DET([a, *constant_lu(a)], [((), a.dtype)])[0]


def numpy_slogdet(a: VarLike) -> SlogdetResult:
    a = square_matrices("slogdet", a)
    return SlogdetResult(
        *_SLOGDET([a, *constant_lu(a)], [((), a.dtype), ((), real_dtype(a.dtype))])
    )


def _as_in_jittor(value: Var) -> Var:
    """Give a scalar the shape (1,), which Jittor's `det` and `slogdet` return for one matrix."""
    return value if value.ndim else value[None]


def det(a: VarLike) -> Var:
    """The determinant of each matrix. For a single matrix, the result has shape `(1,)`."""
    return _as_in_jittor(numpy_det(a))


def slogdet(a: VarLike) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its absolute value.

    For a single matrix, both have shape `(1,)`.
    """
    return SlogdetResult(*map(_as_in_jittor, numpy_slogdet(a)))
