"""Keeps the user's code from seeing that a matrix of Vars stores more entries than SciPy's would.

Many of SciPy's functions drop the entries that come out as zero. Ours keep them, since an entry
that is zero now still has a gradient. Results of arithmetic are the same either way, but `.data`,
`.nnz` and the like are not. So such a matrix is marked, and showing its storage raises while it
holds a zero.
"""

from __future__ import annotations

import weakref
from typing import Any

from ...._graph import reads
from ...._graph.sites import user_site
from ....sparse._array import SparseArray, opened

_MARK = "_keeps_zeros"


class _Sharers:
    """The mark on a matrix. It lists the marked ones that share a `.data`, as `a` and `a.T` do."""

    def __init__(self) -> None:
        self.by_id: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sharers, ()  # a deep copy shares nothing


def keeps_zeros(value: Any) -> bool:
    """Whether a matrix, or one in a list, may store zeros that SciPy would have dropped."""
    if type(value) in (list, tuple):
        return any(map(keeps_zeros, value))
    return isinstance(value, SparseArray) or _MARK in getattr(value, "__dict__", ())


def mark(matrix: Any, sharing_with: Any = None) -> None:
    sharers = getattr(matrix if sharing_with is None else sharing_with, _MARK, None) or _Sharers()
    sharers.by_id[id(matrix)] = matrix
    setattr(matrix, _MARK, sharers)


def unmark(matrix: Any) -> None:
    if sharers := vars(matrix).pop(_MARK, None):
        sharers.by_id.pop(id(matrix), None)


def is_marked_and_shared(matrix: Any) -> bool:
    return keeps_zeros(matrix) and len(getattr(matrix, _MARK).by_id) > 1


def require_scipys_entries(matrix: Any, use: str) -> None:
    """Raise unless the matrix stores just what SciPy would. In a trace, this leaves a guard."""
    if not keeps_zeros(matrix) or matrix.format == "dia":  # whose diagonals are stored whole
        return
    with reads.following(True):
        holds_zero = bool((opened(matrix).values == 0).any())
    if holds_zero:
        raise reads.LostGradientError(
            f"{type(matrix).__name__}: at {user_site()} {use} depends on which entries are stored, "
            "and this matrix keeps zeros that SciPy may drop, as they can have a gradient; use "
            ".toarray() or the matrix's own methods, or build it from (data, (rows, columns))"
        )
    unmark(matrix)
