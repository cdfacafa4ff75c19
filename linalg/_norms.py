"""Norms, condition numbers and ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .._graph.convert import as_var
from .._graph.spec import Dims, as_axes
from .._graph.var import Var, VarLike
from .._ops import reductions
from .._ops.elementwise import where
from .._ops.reductions import drop_axes, euclidean_norm
from .._ops.shapes import moveaxis
from .._ops.views import reshape
from ._least_squares import above_cutoff, default_cutoff
from ._op import ShapeError, matrices, square_matrices
from ._solvers import inverse_or_nan
from ._spectral import constant_singular_values, svd_any_phase
from ._systems import constant_lu
from ._triangle import as_hermitian

Axes: TypeAlias = int | Sequence[int] | None
Order: TypeAlias = float | str | None  # a number, or for matrices "fro" or "nuc"


def _extreme(sizes: Var, axes: Dims, largest: bool) -> Var:
    if largest and not sizes.size:
        return reductions.sum(sizes, axes, keepdims=True)  # 0, as the norm of nothing
    return (reductions.max if largest else reductions.min)(sizes, axes, keepdims=True)


def _vector_norm(op: str, x: Var, order: Order, axes: Dims) -> Var:
    """The vector norm over `axes`, which are kept with size 1."""
    if isinstance(order, str):
        raise ValueError(f"{op}: order {order!r} is for matrices; use a number, or name two axes")
    if order is None or order == 2:
        return euclidean_norm(x, axes)
    sizes, order = abs(x), float(order)
    if order == 0:
        sizes = where(sizes == sizes, sizes.sign(), 1)  # NaN counts as not zero
    if order in (0, 1):
        return reductions.sum(sizes, axes, keepdims=True)
    extreme = _extreme(sizes, axes, order > 0)
    if math.isinf(order):
        return extreme
    # Scaled against overflow. Where the extreme is 0 or inf, it is the norm.
    is_ordinary = (extreme > 0) & (extreme < math.inf)
    scale = where(is_ordinary, extreme.detach(), 1)
    powers = reductions.sum(where(is_ordinary, sizes / scale, 1) ** order, axes, keepdims=True)
    return where(is_ordinary, scale * powers ** (1 / order), extreme)


def _matrix_norm(op: str, x: Var, order: Order, axes: Dims) -> Var:
    """The matrix norm over two `axes`, which are kept with size 1."""
    if order in (None, "fro", "f"):
        return euclidean_norm(x, axes)
    if order in (1, -1, math.inf, -math.inf):
        summed, compared = axes if order in (1, -1) else axes[::-1]
        sums = reductions.sum(abs(x), summed, keepdims=True)
        return _extreme(sums, (compared,), largest=order in (1, math.inf))
    if order not in (2, -2, "nuc"):
        raise ValueError(
            f"{op}: matrices have no norm of order {order!r}; use 'fro', 'nuc', 1, 2 or inf, or "
            "the negative of one of those numbers"
        )
    # abs gives a zero singular value the gradient 0, instead of an arbitrary pair of vectors.
    s = abs(svd_any_phase(op, moveaxis(x, axes, (-2, -1)), any_signs=True)[1])
    norms = s.sum(-1) if order == "nuc" else _extreme(s, (-1,), largest=order == 2)
    return reshape(norms, [1 if axis in axes else size for axis, size in enumerate(x._dims)])


def _operand(op: str, x: VarLike, axis: Axes) -> tuple[Var, Dims]:
    var = as_var(x, op)
    return var if var.dtype.kind in "fc" else var.astype(float), as_axes(op, axis, var.ndim)


def norm(x: VarLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Var:
    """A vector norm over one axis, or a matrix norm over two, as `np.linalg.norm` defines them."""
    var, axes = _operand("norm", x, axis)
    if len(axes) not in (1, 2) and (axis is not None or ord is not None):
        raise ValueError(
            f"norm: cannot take it over {len(axes)} axes of {var.shape}; name one or two"
        )
    kept = (_matrix_norm if len(axes) == 2 else _vector_norm)("norm", var, ord, axes)
    return drop_axes(kept, axes, keepdims)


def vector_norm(x: VarLike, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2) -> Var:
    """A vector norm over any axes."""
    var, axes = _operand("vector_norm", x, axis)
    return drop_axes(_vector_norm("vector_norm", var, ord, axes), axes, keepdims)


def matrix_norm(x: VarLike, *, keepdims: bool = False, ord: Order = "fro") -> Var:
    """A matrix norm over the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)


def jittor_norm(
    x: VarLike, p: Order = 2, dim: Axes = -1, keepdims: bool = False, *, keepdim: bool = False
) -> Var:
    """A vector norm, by default over the last axis. `linalg.norm` is NumPy's."""
    return vector_norm(x, axis=dim, keepdims=keepdims or keepdim, ord=p)


def cond(x: VarLike, p: Order = None) -> Var:
    """The condition number in a matrix norm, by default the 2-norm. A singular matrix gives inf."""
    a = matrices("cond", x)
    if 0 in a._dims[-2:]:
        raise ShapeError(f"cond: shape {a.shape} has empty matrices; pass at least 1 by 1")
    if p in (None, 2, -2):
        s = svd_any_phase("cond", a, any_signs=True)[1]
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse = inverse_or_nan(square_matrices("cond", a), *constant_lu(a))
        ratio = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
    return where((ratio != ratio) & (a == a).all((-2, -1)), math.inf, ratio)


def matrix_rank(
    A: VarLike, tol: VarLike | None = None, hermitian: bool = False, *, rtol: VarLike | None = None
) -> Var:
    """The rank: how many singular values exceed `tol`, or `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: tol and rtol are both given; give one of them")
    a = as_var(A, "matrix_rank").detach()
    if a.ndim < 2:
        return reductions.any(a).astype(np.intp)
    a = as_hermitian("matrix_rank", a) if hermitian else matrices("matrix_rank", a)
    s = constant_singular_values("matrix_rank", a)
    if tol is not None:
        return reductions.sum(s > as_var(tol, "matrix_rank")[..., None], -1)
    return reductions.sum(
        above_cutoff("matrix_rank", s, default_cutoff(a) if rtol is None else rtol), -1
    )
