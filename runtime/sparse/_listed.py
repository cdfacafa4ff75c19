"""SciPy's LIL and DOK matrices with differentiable entries, which are assembled one by one.

Such an entry is an `Element` in the place of the number. It is no number itself, so code of SciPy's
that has no rule raises when it meets one.
"""

from __future__ import annotations

import bisect
from typing import Any, NoReturn

import numpy as np

from .._graph.convert import as_var
from .._graph.optional import missing_private_name
from .._graph.refusals import NoRuleError
from .._graph.spec import DType
from .._graph.var import Var
from .._ops.joining import concatenate
from ._entries import Entries, scipy_sparse

# An attribute that marks a matrix with Elements, to save a search at each assignment.
_MARK = "_holds_elements"


class Element:
    """A reference to `source.ravel()[position]`, which costs no op."""

    __slots__ = ("position", "source")

    def __init__(self, source: Var, position: int) -> None:
        self.source, self.position = source, position

    def __float__(self) -> NoReturn:
        raise NoRuleError("a LIL or DOK matrix")


def holds_elements(matrix: Any) -> bool:
    return hasattr(matrix, _MARK)


def elements_of(values: Var) -> list[Element]:
    return [Element(values, position) for position in range(values.size)]


def _dict_of(matrix: Any) -> Any:
    """The storage of a DOK matrix. Its public methods would convert an `Element` to a number."""
    try:
        return matrix._dict
    except AttributeError:
        raise missing_private_name("SciPy", "_dict") from None


def get(matrix: Any, row: int, column: int) -> Any:
    if matrix.format == "dok":
        return _dict_of(matrix).get((row, column), 0)
    columns = matrix.rows[row]
    at = bisect.bisect_left(columns, column)
    return matrix.data[row][at] if columns[at : at + 1] == [column] else 0


def put(matrix: Any, row: int, column: int, item: Any) -> None:
    """Store an Element or a number. As in SciPy, a constant zero removes the entry."""
    setattr(matrix, _MARK, True)
    is_kept = isinstance(item, Element) or item != 0
    if matrix.format == "dok":
        _dict_of(matrix)[row, column] = item
        if not is_kept:
            del _dict_of(matrix)[row, column]
        return
    columns = matrix.rows[row]
    start, stop = bisect.bisect_left(columns, column), bisect.bisect_right(columns, column)
    columns[start:stop] = [column] if is_kept else []
    matrix.data[row][start:stop] = [item] if is_kept else []


def gathered(items: list[Any], dtype: DType) -> Var:
    """Join Elements and numbers into one vector."""
    constants = [0 if isinstance(item, Element) else item for item in items]
    pool, size = [as_var(np.array(constants, dtype))], len(items)
    positions, starts = np.arange(size), {}
    for index, item in enumerate(items):
        if isinstance(item, Element):
            if id(item.source) not in starts:
                starts[id(item.source)] = size
                pool.append(as_var(item.source.reshape(-1), dtype=dtype))
                size += len(pool[-1])
            positions[index] = starts[id(item.source)] + item.position
    return concatenate(pool)[positions]


def entries_of_listed(matrix: Any) -> Entries:
    if not holds_elements(matrix):
        return Entries.of_constant(matrix)
    if matrix.format == "dok":
        places = sorted(matrix.keys())
    else:
        places = [(row, column) for row, columns in enumerate(matrix.rows) for column in columns]
    rows, columns = np.array(places, int).reshape(-1, 2).T
    pattern = scipy_sparse().coo_array((np.ones(len(places)), (rows, columns)), matrix.shape)
    items = [get(matrix, row, column) for row, column in places]
    return Entries(type(matrix)(pattern), gathered(items, matrix.dtype))


def listed_of_entries(entries: Entries) -> Any:
    rows, columns, values = entries.coordinates()
    matrix = type(entries.pattern)(entries.shape, dtype=values.dtype)
    for row, column, element in zip(rows.tolist(), columns.tolist(), elements_of(values)):
        put(matrix, row, column, element)
    return matrix
