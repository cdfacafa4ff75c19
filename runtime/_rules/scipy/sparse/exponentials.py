"""`expm_multiply` and the sparse `expm`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as spla
from scipy.sparse.csgraph import connected_components

from .... import linalg
from ...._graph.convert import as_var
from ...._graph.var import Var
from ...._ops.indexing import add_at
from ...._ops.joining import concatenate
from ...._ops.views import constant
from ...._tracer.operands import lower
from ....sparse._array import opened, square_matrix
from ....sparse._building import constructed
from ....sparse._entries import Entries
from ....sparse._exponential import exponential_orbit
from ....sparse._matrix_free import square_operator
from ....sparse._operators import inexact
from .matrices import computed, enter_iteration, enter_rule


def _compressed(matrix: Entries) -> Entries:
    return matrix.in_format("csc" if matrix.pattern.format == "csc" else "csr")


def _expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: Any = None,
) -> Any:
    """The rule for `expm_multiply`. It ignores `traceA`, which changes only SciPy's speed."""
    op, given = "expm_multiply", opened(B)
    a, inputs = square_operator(op, A)
    is_sparse = isinstance(given, Entries)
    b = (
        given.dense()
        if is_sparse
        else as_var(np.asarray(B) if isinstance(B, np.matrix) else given, op)
    )
    if b.ndim not in (1, 2) or len(b) != a.shape[0]:
        raise ValueError(
            f"{op}: B has shape {b.shape}; it needs one or two axes, and {a.shape[0]} rows like A"
        )
    has_times = any(x is not None for x in (start, stop, num, endpoint))
    dtype = inexact(a.dtype, b.dtype, *[float] * has_times)

    def advanced(x: Var, time: Any, count: int) -> Var:
        scaled = a.scaled(inputs, as_var(lower(time), op, dtype))
        return exponential_orbit(*scaled, x, count)

    x = as_var(b if b.ndim == 2 else b[:, None], op, dtype)
    if not has_times:
        result = computed(advanced(x, 1.0, 1).reshape(b.shape))
        return constructed(type(_compressed(given).pattern), result) if is_sparse else result
    count = 50 if num is None else operator.index(num)
    if count < 2 or start is None or stop is None:
        raise ValueError(
            f"{op}: at least two time points are required; pass start, stop and num > 1"
        )
    start, stop = lower(start), lower(stop)
    step = (stop - start) / (count - 1 if endpoint or endpoint is None else count)
    first = advanced(x, start, 1) if isinstance(start, Var) or start != 0 else x[None]
    return computed(
        concatenate([first, advanced(first[0], step, count - 1)]).reshape(count, *b.shape)
    )


def _expm(A: Any) -> Any:
    """The rule for `expm`. The exponential fills each connected block of the matrix, and nothing
    else. So each block is made dense, and blocks of one size are computed as a stack."""
    given = opened(A)
    if not isinstance(given, Entries):
        return linalg.expm(as_var(given, "expm"))
    matrix = square_matrix("expm", A, "csr")
    if not matrix.shape[0]:
        return given
    rows, columns, values = matrix.coordinates()
    joins = scipy.sparse.coo_array((np.ones(len(rows)), (rows, columns)), matrix.shape)
    _, blocks = connected_components(joins, directed=False)
    sizes = np.bincount(blocks)[blocks]  # for each unknown, that of its block
    order, places = np.lexsort((blocks, sizes)), np.empty(len(blocks), np.intp)
    parts = []
    for size in map(int, np.unique(sizes)):
        members = order[sizes[order] == size].reshape(-1, size)
        places[members.ravel()] = np.arange(members.size)
        (inside,) = np.nonzero(sizes[rows] == size)
        positions = places[rows[inside]] * size + places[columns[inside]] % size
        zeros = constant(0, (members.size * size,), inexact(values.dtype))
        stack = add_at(zeros, positions, values[inside]).reshape(-1, size, size)
        i, j = np.broadcast_arrays(members[:, :, None], members[:, None, :])
        parts.append((i.ravel(), j.ravel(), linalg.expm(stack).reshape(-1)))
    all_rows, all_columns, entries = zip(*parts)
    joined = np.concatenate(all_rows), np.concatenate(all_columns), concatenate(entries)
    return matrix.assembled(matrix.shape, *joined, given.pattern.format)


enter_iteration(spla.expm_multiply, _expm_multiply)
enter_rule(spla.expm, _expm)
