"""Entries of the inverse Z of `L D L^T`, by Takahashi's recurrence on blocks.

The elimination tree is cut into connected *blocks* of columns. Below a block's columns J, L has
entries only in a set of rows R, all of which belong to the parent block's J or R. With
`W = L[R, J] inv(L[J, J])`,

    Z[R, J] = -Z[R, R] W        Z[J, J] = inv(L[J, J] D[J] L[J, J]^T) - W^T Z[R, J]

So going down from the root, each block takes a few dense products with a part of its parent's
result. The tree comes from the matrix's pattern, since SciPy leaves out the zeros of L.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from .._graph.spec import Array

# The most columns in a block. Smaller blocks cost more Python, and larger ones multiply more zeros.
_MOST_COLUMNS = 48
_UNTHREADED, _WORTH_THREADS = 1 << 18, 1 << 25  # multiplications in a product


def _elimination_tree(size: int, rows: Array, columns: Array) -> list[int]:
    """Each column's parent, or `size` for a root, by Liu's algorithm. `rows >= columns`."""
    parents, ancestors = [size] * size, [size] * size
    order = np.argsort(rows, kind="stable")
    order = order[rows[order] > columns[order]]
    for row, column in zip(rows[order].tolist(), columns[order].tolist()):
        while column < row:
            above, ancestors[column] = ancestors[column], row
            if above == size:
                parents[column] = row
            column = above
    return parents


def _cut_into_blocks(parents: list[int]) -> tuple[Array, Array]:
    """Each column's block, and each block's parent or -1. Children come before their parents."""
    size = len(parents)
    counts, joins_parent = [1] * size, [False] * size
    for column, parent in enumerate(parents):
        if parent < size and counts[parent] + counts[column] <= _MOST_COLUMNS:
            counts[parent] += counts[column]
            joins_parent[column] = True
    top_of = list(range(size))
    for column in reversed(range(size)):
        if joins_parent[column]:
            top_of[column] = top_of[parents[column]]
    tops, block_of = np.unique(top_of, return_inverse=True)
    return block_of, np.append(block_of, -1)[np.array(parents)[tops]]


def _members(groups: Array, count: int) -> list[Array]:
    """For each group, the positions that belong to it, in order."""
    ends = np.cumsum(np.bincount(groups, minlength=count))
    return np.split(np.argsort(groups, kind="stable"), ends[:-1])


def _rows_below(columns: list[Array], own_rows: list[Array], parents: Array) -> list[Array]:
    """R of each block: the rows of its own entries and of its children's, past its last column."""
    candidates, below = [[rows] for rows in own_rows], []
    for block, parent in enumerate(parents):
        rows = np.concatenate(candidates[block])
        below.append(np.unique(rows[rows > columns[block][-1]]))
        if parent >= 0:
            candidates[parent].append(below[block])
    return below


def _linalg() -> Any:
    """`scipy.linalg`, whose BLAS is SuperLU's too. The threads of NumPy's would compete with it."""
    return importlib.import_module("scipy.linalg")


def _product(left: Array, right: Array) -> Array:
    """`left @ right`. A small product goes a few rows at a time, which BLAS does on the calling
    thread: on busy cores, waiting for its threads can cost many times the product."""
    if len(left) * right.size >= _WORTH_THREADS:
        whole: Array = _linalg().blas.dgemm(1.0, right.T, left.T).T
        return whole
    result, step = np.empty((len(left), right.shape[1])), max(_UNTHREADED // right.size, 1)
    for first in range(0, len(left), step):
        np.matmul(left[first : first + step], right, out=result[first : first + step])
    return result


def _extended(inverse_below: Array, factor: Array, pivots: Array) -> Array:
    """Z at J and R, from `Z[R, R]` and the columns J of L at J and R."""
    width = len(pivots)
    inverted, _ = _linalg().lapack.dtrtri(factor[:width], lower=True, unitdiag=True)
    result = np.empty((len(factor), len(factor)))
    result[:width, :width] = _product(inverted.T, inverted / pivots[:, None])
    if len(inverse_below):
        weights = _product(factor[width:], inverted)
        side = -_product(inverse_below, weights)
        result[:width, :width] -= _product(weights.T, side)
        result[width:, :width], result[:width, width:] = side, side.T
        result[width:, width:] = inverse_below
    return result


def selected_inverse(lu: Any, rows: Array, columns: Array) -> Array:
    """The inverse at the matrix's entries. `lu` is SuperLU's, with diagonal pivots."""
    size, pivots = lu.shape[0], lu.U.diagonal()
    permuted = lu.perm_c[rows], lu.perm_c[columns]
    rows, columns = np.maximum(*permuted), np.minimum(*permuted)
    block_of, parents = _cut_into_blocks(_elimination_tree(size, rows, columns))
    columns_of, wanted = (_members(x, len(parents)) for x in (block_of, block_of[columns]))
    below = _rows_below(columns_of, [rows[entries] for entries in wanted], parents)
    roots, *children = _members(parents + 1, len(parents) + 1)

    lower = lu.L[:, np.concatenate(columns_of)]  # so that the columns of a block are adjacent
    lower.eliminate_zeros()
    firsts = np.cumsum([0, *map(len, columns_of)])
    result, local = np.empty(len(rows), pivots.dtype), np.empty(size, np.intp)
    pending = [(root, np.empty((0, 0)), below[root]) for root in roots]
    while pending:
        block, of_parent, in_parent = pending.pop()
        own = columns_of[block]
        involved = np.concatenate([own, below[block]])
        local[involved] = np.arange(len(involved))
        starts = lower.indptr[firsts[block] : firsts[block + 1] + 1]
        part, factor = slice(starts[0], starts[-1]), np.zeros((len(involved), len(own)))
        in_block = np.repeat(np.arange(len(own)), np.diff(starts))
        factor[local[lower.indices[part]], in_block] = lower.data[part]
        inverse = _extended(of_parent[in_parent[:, None], in_parent], factor, pivots[own])
        entries = wanted[block]
        result[entries] = inverse[local[rows[entries]], local[columns[entries]]]
        pending += [(child, inverse, local[below[child]]) for child in children[block]]
    return result
