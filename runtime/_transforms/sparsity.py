"""Finds the entries of a sparse matrix that is known only by its products with vectors.

Columns that share no row get one colour, and one product gives the entries of them all. The pattern
is found in the same way, for ever narrower blocks of columns. That needs nothing of an op but its
derivative, so it also sees through callbacks, loops and the zeros of a constant matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._graph.spec import Array

_SPLIT = 4  # parts of a block, in each round
_BATCH = 1 << 20  # elements of the vectors that are multiplied at once
_ALIKE = 1e4  # the largest ratio between the sizes of columns that one check serves
_LEAST_WEIGHT = 1e-25  # of a column in a check, which is still far from underflow in float32


class Operator(NamedTuple):
    """A matrix that is known only by its products. `times` takes vectors as the rows of a matrix,
    and gives the products in the same way."""

    shape: tuple[int, int]
    times: Callable[[Array], Array]
    transposed_times: Callable[[Array], Array] | None

    @property
    def batch_size(self) -> int:
        return max(_BATCH // max(*self.shape, 1), 1)


class Pattern(NamedTuple):
    """The positions of a matrix's entries. Rows so full that they are cheaper alone are apart."""

    rows: Array
    columns: Array
    colours: Array  # of each column
    full_rows: Array


def _incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    import scipy.sparse

    # `tocsr` merges repeated entries, which the CSR constructor of SciPy 1.13.0 keeps.
    return scipy.sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape).tocsr()


def _greedy_colours(conflicts: Any) -> Array:
    starts, neighbours = conflicts.indptr.tolist(), conflicts.indices
    colours = [-1] * conflicts.shape[0]
    for column in range(len(colours)):
        others = neighbours[starts[column] : starts[column + 1]].tolist()
        taken, colour = {colours[other] for other in others}, 0
        while colour in taken:
            colour += 1
        colours[column] = colour
    return np.array(colours)


def colour(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    fewest = int(np.bincount(rows).max(initial=1))
    if 2 * fewest > shape[1]:
        return np.arange(shape[1])
    incidence = _incidence(rows, columns, shape)
    conflicts = (incidence.T @ incidence).tocoo()
    # In bands and grids the conflicts lie at a few distances, and colours can simply repeat.
    distances = np.flatnonzero(np.bincount(abs(conflicts.row - conflicts.col)))[1:]
    for period in range(fewest, fewest + fewest // 2 + 2):
        if (distances % period).all():
            return np.arange(shape[1]) % period
    return _greedy_colours(conflicts.tocsr())


def _sums(matrix: Operator, groups: Array, weights: Array, rows: Array, own: Array) -> Array:
    """For each of `rows`, the weighted sum over the columns of one group, which `own` names."""
    count, step = int(own.max(initial=-1)) + 1, matrix.batch_size
    order = np.argsort(own.astype(np.min_scalar_type(count)), kind="stable")
    ends = np.r_[0, np.cumsum(np.bincount(own))]
    sums = np.empty(len(rows))
    for first in range(0, count, step):
        batch = np.arange(first, min(first + step, count))
        products = matrix.times((groups == batch[:, None]) * weights)
        wanted = order[ends[first] : ends[batch[-1] + 1]]
        sums[wanted] = products[own[wanted] - first, rows[wanted]]
    return sums


def _too_full(rows: Array, n_rows: int) -> Array:
    """The rows that it pays to take out: each then costs one product, and saves many colours."""
    counts = np.bincount(rows, minlength=n_rows)
    # For each count, how many rows have more entries.
    n_fuller = n_rows - np.cumsum(np.bincount(counts, minlength=1))
    costs = np.arange(len(n_fuller)) + n_fuller
    halves_the_cost = 2 * costs.min() < costs[-1]
    return np.flatnonzero(counts > costs.argmin()) if halves_the_cost else np.arange(0)


def random_weights(count: int, seed: int) -> Array:
    """Random weights, under which a sum of entries cancels only by a chance of one in 2**52."""
    return np.random.default_rng(seed).uniform(1, 2, count)


def find_pattern(matrix: Operator, known: Pattern | None = None) -> Pattern:
    """Find a matrix's sparsity pattern. It includes the `known` entries, which may now be zero."""
    n_rows, n_columns = matrix.shape
    positions, weights = np.arange(n_columns), random_weights(n_columns, 0)
    rows = np.arange(n_rows if n_columns else 0)
    blocks = np.zeros_like(rows)  # at first, one block holds all the columns
    full_rows = np.arange(0) if known is None else known.full_rows
    width = _SPLIT
    while width < n_columns:
        width *= _SPLIT
    while width > 1:
        colours = colour(rows, blocks, (n_rows, math.ceil(n_columns / width)))
        width //= _SPLIT
        groups = colours[positions // (width * _SPLIT)] * _SPLIT + positions // width % _SPLIT
        parts = np.tile(np.arange(_SPLIT), len(rows))
        rows, blocks = rows.repeat(_SPLIT), blocks.repeat(_SPLIT)
        is_hit = _sums(matrix, groups, weights, rows, colours[blocks] * _SPLIT + parts) != 0
        rows, blocks = rows[is_hit], (blocks * _SPLIT + parts)[is_hit]
        if matrix.transposed_times is not None:
            full_rows = np.union1d(full_rows, _too_full(rows, n_rows))
            is_kept = ~np.isin(rows, full_rows)
            rows, blocks = rows[is_kept], blocks[is_kept]
    if known is not None:
        both = np.r_[rows, known.rows], np.r_[blocks, known.columns]
        rows, blocks = _incidence(*both, matrix.shape).nonzero()
        is_kept = ~np.isin(rows, full_rows)
        rows, blocks = rows[is_kept], blocks[is_kept]
    return Pattern(rows, blocks, colour(rows, blocks, matrix.shape), full_rows)


def evaluate(matrix: Operator, pattern: Pattern) -> Any:
    """The matrix as a SciPy array. It is wrong if there are entries outside the pattern."""
    import scipy.sparse

    rows, columns, colours, full_rows = pattern
    parts = [(_sums(matrix, colours, np.ones(1), rows, colours[columns]), rows, columns)]
    for first in range(0, len(full_rows), matrix.batch_size):
        assert matrix.transposed_times is not None
        batch = full_rows[first : first + matrix.batch_size]
        dense = matrix.transposed_times(np.arange(matrix.shape[0]) == batch[:, None])
        places = dense.nonzero()
        parts.append((dense[places], batch[places[0]], places[1]))
    values, rows, columns = map(np.concatenate, zip(*parts))
    return scipy.sparse.csr_array((values, (rows, columns)), matrix.shape)


def _misfit_under(matrix: Operator, entries: Any, weights: Array) -> float:
    with np.errstate(all="ignore"):
        product, expected = matrix.times(weights[None])[0], entries @ weights
        errors = abs(product - expected) / (abs(entries) @ weights)
    if (np.isfinite(product) != np.isfinite(expected)).any():
        return np.inf
    return float(errors[~np.isnan(errors)].max(initial=0))


def misfit(matrix: Operator, entries: Any, seed: int) -> float:
    """How far one more product is from what the entries give, relative to each row's size.

    A large entry hides a small one in its row. So if the columns differ much in size, a second
    product is taken with the large columns scaled down to the size of the smallest.
    """
    weights = random_weights(matrix.shape[1], seed)
    worst = _misfit_under(matrix, entries, weights)
    sizes = abs(entries).sum(axis=0)
    is_sized = (sizes > 0) & np.isfinite(sizes)
    largest = sizes.max(initial=0, where=is_sized)
    smallest = max(sizes.min(initial=np.inf, where=is_sized), largest * _LEAST_WEIGHT)
    if largest > _ALIKE * smallest:
        scales = smallest / np.where(is_sized, np.maximum(sizes, smallest), smallest)
        worst = max(worst, _misfit_under(matrix, entries, weights * scales))
    return worst
