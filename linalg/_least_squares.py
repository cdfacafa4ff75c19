"""`pinv` and `lstsq`.

Their derivative is that of the truncated inverse at a fixed rank, including the coupling to the
singular values that were dropped. It is written without singular vectors, so ties among the kept
or among the dropped values do no harm at any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.convert import as_var
from .._graph.spec import Array, real_dtype
from .._graph.var import Var, VarLike
from .._ops.elementwise import where
from .._ops.reductions import squared_magnitude
from .._ops.views import broadcast, constant
from ._op import Cotangents, MatrixOp, add_present, adjoint, common_stack, floating, matrices
from ._spectral import svd_any_phase
from ._systems import System
from ._triangle import as_hermitian

_UNSET: Any = object()


class LstsqResult(NamedTuple):
    x: Var
    residuals: Var
    rank: Var
    s: Var


class _Coupling(System):
    """`L(w) = w - n n^H w x x^H`, for a matrix's dropped part `n` and its truncated inverse `x`.

    Parts: n and x, then the svd and which of its values are kept.
    """

    kernel = "coupling"
    n_operators = 2

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        _, _, u, s, vh, kept = parts
        if kept.all():
            return rhs
        ratios = np.where(~kept[..., None] & kept[..., None, :], s[..., None] / s[..., None, :], 0)
        gain = ratios**2 / ((1 - ratios) * (1 + ratios))
        return np.asarray(rhs + u @ (u.conj().mT @ rhs @ vh.conj().mT * gain) @ vh)

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        dropped, inverse = operators
        x_right, weight_right = x @ inverse, weight @ inverse
        x_left, weight_left = adjoint(dropped) @ x, adjoint(dropped) @ weight
        return [
            -(
                weight_right @ (adjoint(x_right) @ dropped)
                + x_right @ (adjoint(weight_right) @ dropped)
            ),
            -(adjoint(x_left) @ weight_left + adjoint(weight_left) @ x_left) @ inverse,
        ]


_COUPLING = _Coupling()


def _truncate(outputs: list[Array], a: Array, u: Array, s: Array, vh: Array, kept: Array) -> None:
    outputs[0][...] = adjoint(vh) * np.where(kept, 1 / s, 0)[..., None, :] @ adjoint(u)
    outputs[1][...] = 0 if kept.all() else u * np.where(kept, 0, s)[..., None, :] @ vh


def _truncate_rule(given: Cotangents) -> Sequence[Any]:
    """The vjp for a tall matrix. The products are ordered so that none exceeds its size."""
    (a, u, s, vh, kept), (x, dropped), (g, to_dropped) = given.inputs, given.outputs, given.douts
    row_projector, direct = x @ a, None

    def off_columns(m: Any) -> Any:
        return m - a @ (x @ m)

    if to_dropped is not None:  # dropped = a - a x a
        to_dropped = np.where(kept.all(axis=-1)[..., None, None], 0, to_dropped)
        direct = off_columns(to_dropped) - to_dropped @ row_projector
        g = add_present(g, -(adjoint(a) @ to_dropped) @ adjoint(a))
    g_x = g @ adjoint(x)
    weight = _COUPLING.solve(adjoint(g) + dropped @ g_x, dropped, x, u, s, vh, kept)
    off_rows = adjoint(g_x) - adjoint(g_x) @ row_projector
    small = off_rows - g_x + x @ (adjoint(x) @ (adjoint(weight) @ dropped))
    in_range = off_columns(weight)
    size = abs(s[..., :1, None])  # scaling by it keeps x x^H from overflowing
    size = np.where(size > 0, size, 1)
    outside = in_range / size @ ((x * size) @ adjoint(x))
    return [add_present(direct, adjoint(x) @ small + outside)]


_TRUNCATE = MatrixOp("pinv", _truncate, _truncate_rule)


def truncated_inverse(a: Var, factors: Sequence[Var], kept: Var) -> Var:
    """The pseudo-inverse of `a` from its svd `factors`, using the `kept` singular values."""
    u, s, vh = (factor.detach().stop_grad() for factor in factors)
    rows, columns = a._dims[-2:]
    if rows < columns:
        return adjoint(truncated_inverse(adjoint(a), [adjoint(vh), s, adjoint(u)], kept))
    types = [((columns, rows), a.dtype), ((rows, columns), a.dtype)]
    inverse, _dropped = _TRUNCATE([a, u, s, vh, kept], types)
    return inverse


def above_cutoff(op: str, s: Var, relative: VarLike) -> Var:
    """Which singular values are more than `relative` times the largest."""
    return broadcast(s > as_var(relative, op)[..., None] * s[..., :1], s._dims, op)


def default_cutoff(a: Var) -> float:
    return max(a._dims[-2:]) * float(np.finfo(a.dtype).eps)


def pinv(
    a: VarLike,
    rcond: VarLike | None = None,
    hermitian: bool = False,
    *,
    rtol: VarLike | None = _UNSET,
) -> Var:
    """The Moore-Penrose pseudo-inverse of each matrix.

    Singular values up to `rtol` or `rcond` times the largest are dropped. As in NumPy, that cutoff
    is 1e-15 by default, and `max(M, N) * eps` for `rtol=None`.
    """
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: rcond and rtol mean the same; give one of them")
    a = as_hermitian("pinv", a) if hermitian else matrices("pinv", a)
    if rtol is not _UNSET:
        rcond = default_cutoff(a) if rtol is None else rtol
    elif rcond is None:
        rcond = 1e-15
    factors = svd_any_phase("pinv", a.detach(), any_signs=True)
    return truncated_inverse(a, factors, above_cutoff("pinv", factors[1], rcond))


def lstsq(a: VarLike, b: VarLike, rcond: float | None = None) -> LstsqResult:
    """The least-squares solution of `a @ x = b`, as `(x, residuals, rank, s)`.

    `x` is the smallest vector that minimises `|a @ x - b|`, and `s` holds the singular values. As
    in NumPy, `residuals` is empty unless `a` is tall and has full rank. To know its rank, a single
    tall matrix is factorised at once. For stacks, and inside `vmap`, being tall is enough.
    """
    a, b = floating("lstsq", matrices("lstsq", a), b)
    rows, columns = a._dims[-2:]
    if not b.ndim or b._dims[-min(b.ndim, 2)] != rows:
        raise np.linalg.LinAlgError(
            f"lstsq: b of shape {b.shape} does not fit a of shape {a.shape}; it needs {rows} rows"
        )
    rhs = b[:, None] if b.ndim == 1 else b
    stack = common_stack("lstsq", a, rhs)
    if rcond is None:
        rcond = default_cutoff(a)
    elif not 0 < rcond < 1:  # LAPACK then takes the unit roundoff
        rcond = float(np.finfo(a.dtype).eps) / 2
    u, s, vh = factors = svd_any_phase("lstsq", a, any_signs=True)
    kept = above_cutoff("lstsq", s, rcond)
    x = truncated_inverse(a, factors, kept) @ rhs
    # An explicit inverse is not backward stable, so the value comes from the factors.
    weights = where(kept, 1 / s, 0)
    x = x + (adjoint(vh) @ (weights[..., None] * (adjoint(u) @ rhs)) - x).detach()

    rank = kept.sum(-1).astype(np.int32)
    can_read_rank = not stack and not s._handle.flags & reads.TRACED
    if rows > columns and (not can_read_rank or reads.peek(rank) == columns):
        residuals = squared_magnitude(rhs - a @ x).sum(-2)
    else:
        residuals = constant(0, (*stack, 0), real_dtype(a.dtype))
    return LstsqResult(x[..., 0] if b.ndim == 1 else x, residuals, rank, s)
