"""SciPy's constructors, for entries that are Vars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var, holds_var
from .._graph.var import Var
from .._tracer.operands import lower, plain
from ._entries import Entries, entry_ids, rearranged, scipy_sparse, stored, take_by_id


def as_operand(value: Any) -> Any:
    """Convert a value to Entries, a Var, or a constant array."""
    if isinstance(value, Entries):
        return value
    return as_var(value, "sparse") if holds_var(value) else np.asarray(value)


def as_entries(value: Any) -> Entries:
    """Convert to Entries. A dense Var is stored whole, as its zeros have gradients too."""
    operand = as_operand(value)
    if isinstance(operand, Entries):
        return operand
    entries: Entries = rearranged(lambda x: scipy_sparse().coo_array(np.atleast_2d(x)), operand)
    return entries


def constructed(
    kind: Any, source: Any, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
) -> Entries:
    """`kind(source, shape, dtype)` for one of SciPy's classes."""
    if not isinstance(source, tuple):
        entries = rearranged(lambda x: kind(x, shape=shape), as_operand(source))
    elif all(isinstance(size, (int, np.integer)) for size in source):
        entries = Entries.of_constant(kind(source, dtype=dtype))
    else:
        entries = _from_parts(kind, as_var(source[0], kind.__name__), source[1:], shape)
    return in_dtype(entries, dtype)


def _from_parts(
    kind: Any, values: Var, indices: tuple[Any, ...], shape: Sequence[int] | None
) -> Entries:
    """Build from `(data, (rows, columns))`, `(data, indices, indptr)` or `(data, offsets)`."""
    format, _, flavour = kind.__name__.partition("_")
    is_by_coordinates = len(indices) == 1 and format in ("csr", "csc", "bsr")
    if is_by_coordinates:  # SciPy would add up the ids of duplicates
        kind = getattr(scipy_sparse(), f"coo_{flavour}")
    source = (entry_ids(values._dims), *plain(kind.__name__, indices))
    pattern = kind(source, shape=shape, copy=True)
    return Entries(pattern, take_by_id(values.reshape(-1), stored(pattern))).in_format(format)


def in_dtype(entries: Entries, dtype: DTypeLike | None) -> Entries:
    return entries if dtype is None else entries.with_values(entries.values.astype(dtype))


def from_diagonals(build: Callable[[Any], Any], diagonals: Any, dtype: DTypeLike | None) -> Entries:
    """Build from diagonals with SciPy's function `build`, which takes one or a list of them."""
    diagonals = lower(diagonals)
    if isinstance(diagonals, (list, tuple)):
        entries = rearranged(lambda *given: build(list(given)), *map(as_operand, diagonals))
    else:
        entries = rearranged(build, as_operand(diagonals))
    return in_dtype(entries, dtype)
