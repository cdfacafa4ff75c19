"""The classes of `scipy.sparse`, and the functions that build matrices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse

from ...._graph.sites import is_called_by
from ...._tracer.operands import is_instance, plain
from ....sparse import _arithmetic as arithmetic
from ....sparse._array import opened
from ....sparse._building import as_entries, as_operand, constructed, from_diagonals, in_dtype
from ....sparse._entries import LISTED, Entries, rearranged
from . import storage
from .matrices import CLASSES, converted_without_copy, enter_rule, sharing


def _construct(
    kind: Any,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
    blocksize: Any = None,
) -> Any:
    entries = constructed(kind, opened(arg1), plain(kind.__name__, shape), dtype)
    if blocksize is not None:
        entries = rearranged(lambda x: x.tobsr(blocksize), entries)
    if copy or entries.pattern.format in LISTED:
        return entries
    if scipy.sparse.issparse(arg1):
        may_share = entries.pattern.format in (arg1.format, "coo") and blocksize is None
        if may_share and entries.values.dtype == arg1.dtype:
            shared = converted_without_copy(arg1, kind)
            return entries if shared is None else shared
    elif _is_taken_as_it_is(arg1, entries):
        matrix = sharing(entries.pattern.copy(), arg1[0])
        if _construction_drops_zeros(arg1):
            storage.mark(matrix)
        return matrix
    return entries


def _construction_drops_zeros(arg1: Any, *args: Any, **kwargs: Any) -> bool:
    if isinstance(arg1, tuple):
        # SciPy's own methods pass the parts of another matrix, whose mark is not known here.
        return is_called_by(("scipy",))
    return getattr(arg1, "format", None) not in ("coo", "csc", "csr")


def _is_taken_as_it_is(parts: Any, entries: Entries) -> bool:
    """Whether SciPy's matrix would have the first of these parts as its `.data`."""
    if not isinstance(parts, tuple) or not is_instance(parts[0], np.ndarray):
        return False
    data, values = parts[0], entries.values
    is_converted = len(parts) == 2 and entries.pattern.format not in ("coo", "dia")
    return not is_converted and (data.shape, data.dtype) == (values.shape, values.dtype)


def _diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Entries:
    return from_diagonals(lambda x: scipy.sparse.diags(x, offsets, shape, format), diagonals, dtype)


def _diags_array(diagonals: Any, /, *, dtype: Any = None, **options: Any) -> Entries:
    return from_diagonals(lambda x: scipy.sparse.diags_array(x, **options), diagonals, dtype)


def _of_one_operand(function: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
    return rearranged(lambda x: function(x, *args, **kwargs), as_operand(opened(first)))


def _of_blocks(function: Any, blocks: Any, format: Any = None, dtype: Any = None) -> Entries:
    given = [as_operand(opened(block)) for block in blocks]
    return in_dtype(rearranged(lambda *x: function(x, format), *given), dtype)


def _of_grid(function: Any, blocks: Any, format: Any = None, dtype: Any = None) -> Entries:
    def build(present: Any, format: Any) -> Any:
        supply = iter(present)
        grid = [[None if block is None else next(supply) for block in row] for row in blocks]
        return function(grid, format=format)

    present = [block for row in blocks for block in row if block is not None]
    return _of_blocks(build, present, format, dtype)


def _kron(A: Any, B: Any, format: Any = None) -> Entries:
    def factor(value: Any) -> Entries:
        """A dense factor has no say in whether the result is an array."""
        given = opened(value)
        if isinstance(given, Entries):
            return given
        return constructed(scipy.sparse.coo_matrix, as_entries(given))

    return arithmetic.kron(factor(A), factor(B)).in_format(format or "coo")


for _kind in CLASSES:
    enter_rule(_kind, functools.partial(_construct, _kind), drops_zeros=_construction_drops_zeros)
for _rule, _functions in (
    (_of_one_operand, (scipy.sparse.spdiags, scipy.sparse.tril, scipy.sparse.triu)),
    (_of_blocks, (scipy.sparse.hstack, scipy.sparse.vstack, scipy.sparse.block_diag)),
    (_of_grid, (scipy.sparse.bmat, scipy.sparse.block_array)),
):
    for _function in _functions:
        enter_rule(_function, functools.partial(_rule, _function))
enter_rule(scipy.sparse.diags, _diags)
enter_rule(scipy.sparse.diags_array, _diags_array)
enter_rule(scipy.sparse.kron, _kron)
