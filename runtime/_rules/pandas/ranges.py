"""Statistics of many ranges of rows at once, which serve groups and windows alike.

A range is `start[i]:end[i]`. It is put together from blocks whose lengths are powers of two, so the
work grows with the logarithm of the longest, and no digits are lost as in differences of running
sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.convert import as_var
from ..._graph.spec import Array
from ..._graph.var import Var
from ..._ops.elementwise import where
from ..._ops.indexing import take, take_along_axis
from ..._ops.lookups import Lookup

Parts = Sequence[Any]


def _per_row(vector: Any, like: Any) -> Any:
    return vector.reshape(-1, *(1,) * (like.ndim - 1))


def fold(
    combine: Callable[[Parts, Parts], Parts], parts: Parts, neutral: Parts, start: Array, end: Array
) -> Parts:
    """Reduce each range of the arrays `parts`. `combine` must be associative. It takes the parts of
    an earlier and of a later block, and `neutral` is its identity."""
    parts = np.broadcast_arrays(*map(as_var, parts))
    lengths, position, width = np.maximum(end - start, 0), np.array(start, np.intp), 1
    total: Parts = [
        as_var(np.full((len(start), *x.shape[1:]), e, x.dtype)) for x, e in zip(parts, neutral)
    ]
    while width <= lengths.max(initial=0):
        if width > 1:
            parts = combine([x[: -width // 2] for x in parts], [x[width // 2 :] for x in parts])
        if (uses := lengths & width != 0).any():
            places = np.where(uses, position, 0)
            blocks = [
                where(_per_row(uses, x), take(x, places, 0), e) for x, e in zip(parts, neutral)
            ]
            total, position = combine(total, blocks), position + width * uses
        width *= 2
    return total


def _folded(operation: Any, neutral: float, x: Var, present: Var, start: Array, end: Array) -> Any:
    def combine(first: Parts, second: Parts) -> Parts:
        return [operation(first[0], second[0])]

    return fold(combine, [where(present, x, neutral)], [neutral], start, end)[0]


def total(x: Var, present: Var, start: Array, end: Array) -> Any:
    return _folded(np.add, 0, x, present, start, end)


def product(x: Var, present: Var, start: Array, end: Array) -> Any:
    return _folded(np.multiply, 1, x, present, start, end)


def count(present: Var, start: Array, end: Array) -> Any:
    running = np.concatenate([np.zeros((1, *present.shape[1:])), present.cumsum(0)])
    return np.maximum(running[end] - running[start], 0)


def mean(x: Var, present: Var, start: Array, end: Array) -> Any:
    return total(x, present, start, end) / np.maximum(count(present, start, end), 1)


def largest(x: Var, present: Var, start: Array, end: Array) -> Any:
    return _folded(np.maximum, -np.inf, x, present, start, end)


def smallest(x: Var, present: Var, start: Array, end: Array) -> Any:
    return _folded(np.minimum, np.inf, x, present, start, end)


def _merged_moments(first: Parts, second: Parts) -> Parts:
    """Merge the moments of two blocks. Each has a count, the means of x and y, and the sum of the
    products of their deviations."""
    (n, x, y, products), (more, other_x, other_y, others) = first, second
    share, gap_x, gap_y = more / np.maximum(n + more, 1), other_x - x, other_y - y
    return (
        n + more,
        x + share * gap_x,
        y + share * gap_y,
        products + others + n * share * gap_x * gap_y,
    )


def covariance(x: Var, y: Var, present: Var, start: Array, end: Array, ddof: int) -> Any:
    parts = (
        present.astype(x.dtype),
        where(present, x, 0),
        where(present, y, 0),
        np.zeros((), x.dtype),
    )
    n, _, _, products = fold(_merged_moments, parts, [0] * 4, start, end)
    return products / np.maximum(n - ddof, 1)


def root(square: Var) -> Any:
    """The square root of a variance, with a slope of zero where the variance is zero."""
    return where(square > 0, np.sqrt(where(square > 0, square, 1)), 0)


def _picked(
    choose: Callable[[Array], Any], size: int, x: Var, present: Var, start: Array, end: Array
) -> Var:
    """Pick `size` of the present values in each range and column. `choose` gives their indices."""

    def find(values: Array, is_present: Array) -> Array:
        places = np.zeros((size, len(start), *values.shape[1:]), np.intp)
        for row, *column in np.ndindex(places.shape[1:]):
            own = start[row] + np.flatnonzero(is_present[(slice(start[row], end[row]), *column)])
            if len(own):
                places[(slice(None), row, *column)] = own[choose(values[(own, *column)])]
        return places

    places = Lookup("places in ranges", find)(
        [x.detach(), present], (size, len(start), *x.shape[1:])
    )
    return take_along_axis(where(present, x, 0)[None], places, 1)


def nth(index: int, x: Var, present: Var, start: Array, end: Array) -> Any:
    return _picked(lambda values: [min(index, len(values) - 1)], 1, x, present, start, end)[0]


def quantile(
    q: float, x: Var, present: Var, start: Array, end: Array, interpolation: str = "linear"
) -> Any:
    def choose(values: Array) -> Array:
        place = q * (len(values) - 1)
        return values.argsort(kind="stable")[[int(np.floor(place)), int(np.ceil(place))]]

    low, high = _picked(choose, 2, x, present, start, end)
    place = q * np.maximum(count(present, start, end) - 1, 0)
    shares = {"lower": 0, "higher": 1, "midpoint": 0.5, "nearest": np.rint(place) - np.floor(place)}
    return low + shares.get(interpolation, place - np.floor(place)) * (high - low)


def recurrence(factor: Any, term: Any) -> Any:
    """`y[i] = factor[i] * y[i - 1] + term[i]`, from zero."""
    factor, term, width = *np.broadcast_arrays(as_var(factor), as_var(term)), 1
    while width < len(term):
        term = np.concatenate([term[:width], factor[width:] * term[:-width] + term[width:]])
        factor = np.concatenate([factor[:width], factor[width:] * factor[:-width]])
        width *= 2
    return term
