"""Which eigenvalues or singular values tie, and the division by their gaps in the vectors' rules.

Rounding moves a value by a few ulps of its *scale*. That is the largest value of the matrix, unless
the value belongs to a block that no entry joins to the rest, and the solver has kept that apart.
Values *tie* if rounding could have split them, and the rules then leave out their gap.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.alarms import COUNTS, NOT_FINITE, note_tied_vectors
from .._graph.context import context
from .._graph.spec import Array, DType, real_dtype
from .._graph.var import Var
from ._inspection import inspector
from ._op import MatrixOp, adjoint, filling, input_epsilon, is_single
from ._triangle import hermitian_from_lower


def _tolerances(dtype: DType, widened: bool) -> tuple[float, float]:
    """The gaps, relative to the scale, up to which values tie and up to which they are close.

    A quotient by a relative gap `d` has an error of `eps / d`, which matters if the values are
    close. native/batched_linalg/ties.h has the second tolerance too.
    """
    return (1e-5, 1e-5) if widened or is_single(dtype) else (1e-13, 1e-8)


# ---- Scales ----


def _block_norms(a: Array, left: Array, right: Array) -> Array:
    """For each pair of vectors, the largest 1-norm among the rows and columns that they touch, and
    among those that a nonzero entry joins to these."""

    def largest(norms: Array, where: Array) -> Array:
        return np.asarray(np.where(where, norms[..., None], 0).max(axis=-2))

    sizes = abs(a)
    rows, columns, joins = sizes.sum(axis=-1), sizes.sum(axis=-2), sizes > 0
    near_rows = np.maximum(rows, largest(columns, joins.mT))
    near_columns = np.maximum(columns, largest(rows, joins))
    return np.asarray(np.maximum(largest(near_rows, left != 0), largest(near_columns, right != 0)))


def _build_scales(a: Var, values: Var, left: Var, right: Var, problem: str, widened: bool) -> Var:
    types = [(values._dims[-1:], real_dtype(values.dtype))]
    return _SCALES([a, values, left, right], types, problem=problem, widened=widened)[0]


@recordable(_build_scales)
def scales_of(a: Any, values: Any, left: Any, right: Any, problem: str, widened: bool) -> Any:
    """The scale of each value, where `a @ right = left * values`. The `problem` is "svd", "eig", or
    for a Hermitian matrix the triangle that was read, "lower" or "upper"."""
    tie, close = _tolerances(values.dtype, widened)
    largest = abs(values).max(axis=-1, keepdims=True)
    scales = np.broadcast_to(largest, values.shape).copy()
    if problem == "eig":
        gaps = abs(values[..., None] - values[..., None, :])
        is_doubtful = (gaps <= close * largest[..., None]).sum(axis=(-2, -1)) > values.shape[-1]
    else:
        # A singular value may also tie with zero.
        ends = np.concatenate([values, 0 * largest], -1) if problem == "svd" else values
        width = max(close, max(a.shape[-2:]) * input_epsilon(values.dtype, widened)) * largest
        is_doubtful = (abs(np.diff(ends)) <= width).any(axis=-1)
    if not is_doubtful.any():
        return scales

    a, values, left, right, largest = (x[is_doubtful] for x in (a, values, left, right, largest))
    if problem in ("lower", "upper"):
        a = hermitian_from_lower(a if problem == "lower" else adjoint(a))
    norms = _block_norms(a, left, right)
    residuals = abs(a @ right - left * values[..., None, :]).max(axis=-2)
    own = np.where(residuals <= tie * norms, norms, largest)
    if problem == "eig":  # rounding moves these further, by the condition of the vectors
        scales[is_doubtful] = np.fmin(own * np.linalg.cond(right)[..., None], largest * close / tie)
    else:
        scales[is_doubtful] = np.minimum(own, largest)
    return scales


_SCALES = MatrixOp("tie_scales", filling(scales_of))


# ---- Gaps ----


def gaps_between(values: Any, scales: Any, widened: bool = False) -> tuple[Any, Any]:
    """`values[j] - values[i]`, with inf on the diagonal and within ties, and which values tie."""
    widths = _tolerances(values.dtype, widened)[0] * scales
    gaps = values[..., None, :] - values[..., :, None]
    is_tie = abs(gaps) <= np.maximum(widths[..., None], widths[..., None, :])
    return np.where(is_tie, np.inf, gaps), is_tie.sum(axis=-1) > 1


@recordable(lambda turning, gaps, *_: turning / gaps)
def over_gaps(turning: Any, gaps: Any, scales: Any, cotangents: list[Any], op: str) -> Any:
    """`turning / gaps`, where `turning` says how the loss changes as two vectors rotate together.

    If the loss depends only on the vectors' span, `turning` is mere rounding, which a small gap
    would magnify. So close values count as tied there. A recorded rule must be linear in the
    cotangents, and only divides.
    """
    widths = _tolerances(gaps.dtype, widened=False)[1] * scales
    is_close = abs(gaps) <= widths[..., None]
    if is_close.any():
        sizes: Any = sum(abs(x).sum(axis=-2) for x in cotangents if x is not None)
        rounding = 16 * np.finfo(gaps.dtype).eps * np.add(sizes[..., None], sizes[..., None, :])
        is_lost = (is_close | is_close.mT) & (np.maximum(abs(turning), abs(turning.mT)) < rounding)
        if is_lost.any():
            note_tied_vectors(op)
            turning = np.where(is_lost, 0, turning)
    return turning / gaps


# ---- Alarms ----


def _inspect_cotangent(vectors: Array, tied: Array, op: str) -> None:
    if tied.any() and np.any(vectors, where=tied[..., None, :]):
        note_tied_vectors(op)
    elif tied.any():
        # The cotangent is zero but may change with the inputs, as in `v * log(w)` at the identity.
        COUNTS[NOT_FINITE.counter] += int(tied.sum())


def _inspect_tangent(vectors: Array, tied: Array, op: str) -> Array | None:
    """Raise the alarm for any tie, since forward mode cannot know which vectors will be used.

    The check of a subgraph finds that out: tied vectors get NaN tangents, and it sees which results
    they reach.
    """
    if tied.any():
        note_tied_vectors(op)
    return np.where(tied[..., None, :], np.nan, vectors) if context.traces_infinities else None


noting_ties = inspector("note_ties", _inspect_cotangent, _inspect_tangent)
