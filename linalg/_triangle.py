"""Ops that read one triangle of a matrix that is meant to be Hermitian.

If the matrix is Hermitian to rounding, we give the Hermitian gradient, which is right for every
Hermitian change. If it is not, we give the gradient of the triangle that was read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.alarms import COUNTS, DIAGONAL
from .._graph.spec import Array
from .._graph.var import Var, VarLike
from ._op import (
    Cotangents,
    MatrixOp,
    adjoint,
    diagonal,
    filling,
    hermitian_part,
    input_epsilon,
    square_matrices,
    stored_adjoint,
)

_STRIP = 32  # rows that stay in the cache while they are compared with columns


def hermitian_from_lower(x: Any) -> Any:
    mirrored = np.where(np.tri(x.shape[-1], dtype=bool), x, stored_adjoint(x))
    if x.dtype.kind != "c":
        return mirrored
    return np.where(np.eye(x.shape[-1], dtype=bool), x.real, mirrored)


def is_exactly_hermitian(a: Array) -> bool:
    strips = (slice(start, start + _STRIP) for start in range(0, a.shape[-1], _STRIP))
    return all((a[..., s, : s.stop] == adjoint(a[..., : s.stop, s])).all() for s in strips)


def _raise_alarm_if_diagonal(a: Array) -> None:
    """A diagonal matrix counts as Hermitian, though its program may fill only one triangle."""
    if a.shape[-1] > 1:
        suspects = a[(a[..., 1, 0] == 0) & (a[..., 0, 1] == 0)]
        n_entries = np.count_nonzero(suspects, axis=(-2, -1))
        COUNTS[DIAGONAL.counter] += bool(
            (n_entries == np.count_nonzero(diagonal(suspects), -1)).any()
        )


def is_hermitian_to_rounding(a: Array, widened: bool) -> Array:
    """Whether each matrix is Hermitian, but for the rounding of its largest entry and an error at
    the scale of each entry's row and column. native/batched_linalg/triangle.h has the same test."""
    _raise_alarm_if_diagonal(a)
    if is_exactly_hermitian(a):
        return np.ones(a.shape[:-2], bool)
    mirrored = stored_adjoint(a)
    eps, roots = input_epsilon(a.dtype, widened), np.sqrt(abs(diagonal(a)))
    largest = abs(a).max(axis=(-2, -1), keepdims=True)
    allowed = eps ** (2 / 3) * roots[..., None] * roots[..., None, :] + 32 * eps * largest
    return np.asarray(((abs(a - mirrored) <= allowed) & (largest < np.inf)).all(axis=(-2, -1)))


_IS_HERMITIAN = MatrixOp("is_hermitian", filling(is_hermitian_to_rounding))


def _fold(gradient: Any, is_hermitian: Any, lower: bool) -> Any:
    """For each matrix that is not Hermitian, add the gradient of the triangle that was not read to
    its mirror image."""
    below = np.tri(gradient.shape[-1], k=-1, dtype=np.int8)
    weights = 1 + (below - below.T if lower else below.T - below)  # 2 where read, 0 where not
    folded = np.where(weights > 0, gradient * weights, 0)
    return np.where(is_hermitian[..., None, None], gradient, folded)


def _build_triangle_gradient(gradient: Var, a: Var, lower: bool, widened: bool = False) -> Any:
    (is_hermitian,) = _IS_HERMITIAN([a], [((), np.dtype(bool))], widened=widened)
    return _fold(gradient, is_hermitian, lower)


@recordable(_build_triangle_gradient)
def triangle_gradient(gradient: Any, a: Any, lower: bool, widened: bool = False) -> Any:
    """The gradient by `a`, given the Hermitian one of an op that read its lower or upper half."""
    is_hermitian = is_hermitian_to_rounding(a, widened)
    return gradient if is_hermitian.all() else _fold(gradient, is_hermitian, lower)


def _hermitian_rule(given: Cotangents) -> Sequence[Any]:
    return [triangle_gradient(hermitian_part(given.douts[0]), given.inputs[0], lower=True)]


_HERMITIAN = MatrixOp("hermitian", filling(hermitian_from_lower), _hermitian_rule)


def as_read(op: str, a: VarLike, lower: bool = True) -> Var:
    """The Hermitian matrix that one triangle stands for. The other one never gets a gradient."""
    a = square_matrices(op, a)
    mirrored: Var = hermitian_from_lower(a if lower else adjoint(a))
    return mirrored


def as_hermitian(op: str, a: VarLike) -> Var:
    """The Hermitian matrix that the lower triangle stands for."""
    a = square_matrices(op, a)
    return _HERMITIAN([a], [(a._dims[-2:], a.dtype)])[0]
