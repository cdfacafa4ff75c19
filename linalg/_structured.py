"""Matrices that are put together from blocks or from vectors."""

from __future__ import annotations

import numpy as np

from .._graph.convert import as_var
from .._graph.spec import broadcast_dims
from .._graph.var import Var, VarLike
from .._ops.views import broadcast, constant
from ._op import common_stack, conj, to_stack


def block_diag(*arrays: VarLike) -> Var:
    """Build a block diagonal matrix from these blocks. A vector counts as one row."""
    op = "block_diag"
    if not arrays:
        raise ValueError(f"{op}: there are no blocks; pass at least one")
    variables = [as_var(x, op) for x in arrays]
    blocks = [x if x.ndim > 1 else x.reshape(1, x.size) for x in variables]
    stack, dtype = common_stack(op, *blocks), np.result_type(*(x.dtype for x in blocks))
    n_columns, start = sum(x._dims[-1] for x in blocks), 0
    strips = []
    for block in blocks:
        height, width = block._dims[-2:]
        before = constant(0, (*stack, height, start), dtype)
        after = constant(0, (*stack, height, n_columns - start - width), dtype)
        strips.append(
            np.concatenate([before, to_stack(as_var(block, op, dtype), stack), after], -1)
        )
        start += width
    return as_var(np.concatenate(strips, -2))


def _windows(x: Var, count: int, width: int) -> Var:
    """The matrix of `x[..., i + j]`. Copies of `x` are laid end to end, and cut into rows that are
    one entry longer. Unlike indexing, this and its gradient move whole runs of memory."""
    *stack, length = x._dims
    copies = broadcast(x[..., None, :], (*stack, count + 1, length))
    line = copies.reshape((*stack, (count + 1) * length))[..., : count * (length + 1)]
    return line.reshape((*stack, count, length + 1))[..., :width]


def toeplitz(c: VarLike, r: VarLike | None = None) -> Var:
    """Build a Toeplitz matrix, whose diagonals are constant, from its first column and row.

    The first entry of the row `r` is not used. By default `r` is the conjugate of the column `c`.
    """
    op = "toeplitz"
    column = as_var(c, op)
    row = conj(column) if r is None else as_var(r, op)
    column, row = (x if x.ndim else x[None] for x in (column, row))
    stack = broadcast_dims(op, column._dims[:-1], row._dims[:-1])
    n_rows, n_columns = column._dims[-1], row._dims[-1]
    parts = [to_stack(row[..., :0:-1], stack, 1), to_stack(column, stack, 1)]
    entries = as_var(np.concatenate(parts, -1))
    if n_rows > n_columns:
        return _windows(entries, n_columns, n_rows).mT[..., ::-1]
    return _windows(entries, n_rows, n_columns)[..., ::-1]
