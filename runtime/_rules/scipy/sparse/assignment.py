"""Changes to a matrix in place, and the reads that go with assembling one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...._array import adoption
from ...._graph.convert import as_var
from ...._graph.refusals import LostGradientError
from ...._graph.spec import Array, DType
from ...._graph.var import Var, identity
from ...._tracer.operands import plain
from ...._tracer.registry import callee
from ....sparse import _listed as listed
from ....sparse._array import opened, presented
from ....sparse._building import as_operand, in_dtype
from ....sparse._entries import (
    LISTED,
    Entries,
    entry_ids,
    ids_at,
    operands_as_ids,
    rearranged,
    stored,
    take_by_id,
)
from . import storage
from .matrices import for_user, is_active

_SMALL_BLOCK = 4096  # places


def _require_own(matrix: Any) -> None:
    """Refuse a write into a LIL matrix from outside the call, whose lists would keep the Vars."""
    if matrix.format == "lil" and not is_active(matrix) and not adoption.is_new(matrix.data):
        raise LostGradientError(
            f"{type(matrix).__name__}: a value that depends on an input is written into a matrix "
            "that was made outside the call; write into its .copy(), or keep it as CSR"
        )


def replace_contents(matrix: Any, entries: Entries) -> None:
    """Replace the contents of a SciPy matrix in place."""
    _require_own(matrix)
    new = for_user(in_dtype(entries, matrix.dtype).in_format(matrix.format))
    keeps_zeros = storage.keeps_zeros(matrix) or matrix.format in LISTED
    if matrix.format not in LISTED and type(matrix.data) is not Var:
        new.data = adoption.real_array(new.data)  # which gets its values if it outlives the call
    storage.unmark(matrix)
    vars(matrix).clear()
    vars(matrix).update(vars(new))
    if keeps_zeros:
        storage.mark(matrix)


def _laid_out_like(own: Entries, changed: Entries) -> Var:
    """The values of `changed`, which is `own` without duplicates, in the order of `own`."""
    if changed.pattern is own.pattern:
        return changed.values
    rows, columns, _ = own.coordinates()
    canonical = changed.canonical()
    _, firsts = np.unique(np.c_[rows, columns], axis=0, return_index=True)
    wanted = np.zeros(len(rows))  # of several entries in one place, the first takes the value
    wanted[firsts] = ids_at(canonical.pattern, rows[firsts], columns[firsts])
    return take_by_id(canonical.values, wanted)


def _change(matrix: Any, edit: Callable[..., None], *operands: Any) -> None:
    """Do to a matrix of Vars what `edit(matrix, *operands)` does to a plain one.

    SciPy writes the entries that are already stored into the old `.data`, where a transpose sees
    them. If that is not all, the matrix then gets a new `.data`.
    """
    _require_own(matrix)
    if storage.is_marked_and_shared(matrix):
        storage.require_scipys_entries(matrix, "what a write does to its transposes")
    own, given = opened(matrix), [as_operand(opened(x)) for x in operands]
    entries = own.without_duplicates()
    (with_ids, *others), pool = operands_as_ids(entries, *given)
    old = with_ids.data if matrix.format not in LISTED else None
    edit(with_ids, *others)
    if old is not None and not np.array_equal(old, entry_ids(old.shape)):
        written = _laid_out_like(own, entries.with_values(take_by_id(pool, old)))
        callee(operator.setitem)(matrix.data, ..., as_var(written, dtype=matrix.dtype))
    if old is None or with_ids.data is not old:
        replace_contents(matrix, Entries(with_ids, take_by_id(pool, stored(with_ids))))
    if storage.keeps_zeros(operands):
        storage.mark(matrix)


class _Places(NamedTuple):
    """The row and the column of each element that a key selects, in the selection's shape."""

    rows: Array | np.intp
    columns: Array | np.intp

    def pairs(self) -> Iterator[tuple[int, int]]:
        return zip(self.rows.ravel().tolist(), self.columns.ravel().tolist())


def _few_places(matrix: Any, key: Any) -> _Places | None:
    """The rows and columns that the key selects in a LIL or DOK matrix, if going through them is
    cheaper than going through the whole matrix."""
    if matrix.format not in LISTED or matrix.ndim != 2:
        return None
    height, width = matrix.shape
    if type(key) is tuple and len(key) == 2 and all(type(index) is int for index in key):
        # A range counts negative indices from the end, and raises for those beyond it.
        return _Places(np.intp(range(height)[key[0]]), np.intp(range(width)[key[1]]))
    rows = np.broadcast_to(np.arange(height)[:, None], matrix.shape)[key]
    columns = np.broadcast_to(np.arange(width), matrix.shape)[key]
    return _Places(rows, columns) if rows.size <= _SMALL_BLOCK + height + width else None


def get_item(matrix: Any, key: Any) -> Any:
    key = plain("index", key)
    places = _few_places(matrix, key)
    if places is None or places.rows.ndim == 1:  # whose shape differs among SciPy's classes
        return presented(opened(matrix))[key]
    items = [listed.get(matrix, row, column) for row, column in places.pairs()]
    if places.rows.ndim == 0:
        (item,) = items
        if isinstance(item, listed.Element):
            return item.source.reshape(-1)[item.position]
        return matrix.dtype.type(item)
    block = type(matrix)(places.rows.shape, dtype=matrix.dtype)
    for (row, column), item in zip(np.ndindex(block.shape), items):
        listed.put(block, row, column, item)
    storage.mark(block)
    return block


def set_item(matrix: Any, key: Any, x: Any) -> None:
    key = plain("index", key)
    places = _few_places(matrix, key)
    if places is None:
        _change(matrix, lambda target, value: target.__setitem__(key, value), x)
        return
    _require_own(matrix)
    storage.mark(matrix)
    rows = places.rows
    items = _items_of(as_operand(opened(x)), matrix.dtype)
    fits = items.squeeze().shape == rows.squeeze().shape
    items = items.reshape(rows.shape) if fits else np.broadcast_to(items, rows.shape)
    for (row, column), item in zip(places.pairs(), items.flat):
        listed.put(matrix, row, column, item)


def _items_of(value: Any, dtype: DType) -> Any:
    """An array of what a LIL or DOK matrix would store."""
    if isinstance(value, Var):
        elements = listed.elements_of(identity(as_var(value, dtype=dtype)))
        return np.array(elements).reshape(value.shape)
    if not isinstance(value, Entries):
        return value.astype(dtype)
    if len(value.shape) == 1:
        return _items_of(rearranged(lambda row: row.reshape(1, -1), value), dtype)[0]
    rows, columns, values = value.canonical().coordinates()
    items = np.zeros(value.shape, object)
    items[rows, columns] = _items_of(values, dtype)
    return items


def set_diagonal(matrix: Any, values: Any, k: int = 0) -> None:
    _change(matrix, lambda target, diagonal: target.setdiag(diagonal, k), values)


def resize(matrix: Any, *shape: Any) -> None:
    def resized(with_ids: Any) -> Any:
        with_ids.resize(*shape)
        return with_ids

    replace_contents(matrix, rearranged(resized, opened(matrix)))


def sum_duplicates(matrix: Any) -> None:
    """The rule of `sum_duplicates` and `sort_indices`, which both make the matrix canonical."""
    if not matrix.has_canonical_format:
        replace_contents(matrix, opened(matrix).without_duplicates())
