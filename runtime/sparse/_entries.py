"""A sparse matrix as a value: a pattern, which SciPy keeps, and a Var of the stored entries.

SciPy does all the work on patterns. To learn where a function moves entries, it is called on
matrices that hold an id for each entry, so formats, shapes and errors are SciPy's own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.optional import require
from .._graph.refusals import NoDerivativeError
from .._graph.spec import Array, Dims
from .._graph.var import Var
from .._ops.indexing import add_at
from .._ops.joining import concatenate
from .._ops.views import constant

# The formats without an array of entries. We keep their entries in the order of CSR.
LISTED = ("lil", "dok")


def scipy_sparse() -> Any:
    return require("sparse", "scipy.sparse", "scipy")


def stored(matrix: Any) -> Array:
    """The array of a SciPy matrix's entries."""
    data: Array = (matrix.tocsr() if matrix.format in LISTED else matrix).data
    return data


def holding(pattern: Any, data: Array) -> Any:
    """A SciPy matrix of these entries, with indices of its own, as SciPy sorts them in place."""
    if pattern.format in LISTED:
        return holding(pattern.tocsr(), data).asformat(pattern.format)
    matrix = pattern.copy()
    matrix.data = data
    return matrix


def entry_ids(shape: Dims, first: int = 1) -> Array:
    """An array of consecutive ids for entries. They start from 1, as 0 means no entry."""
    return np.arange(first, first + np.prod(shape, dtype=int), dtype=float).reshape(shape)


def take_by_id(values: Var, wanted: Any) -> Var:
    """The elements of a vector that have these ids. The id 0 gives a zero."""
    positions = np.asarray(wanted).astype(np.intp)
    if not positions.all():
        return concatenate([constant(0, (1,), values.dtype), values])[positions]
    if positions.shape == values._dims and (positions[1:] > positions[:-1]).all():
        return values  # all of them, in order
    positions -= 1
    return values[positions]


def ids_at(pattern: Any, rows: Array, columns: Array) -> Array:
    """The ids of the entries at these places in a CSR or CSC pattern without duplicates."""
    if not rows.size:
        return np.zeros(0, np.intp)
    found = holding(pattern, entry_ids((pattern.nnz,)))[rows, columns]
    return np.asarray(found).ravel().astype(np.intp)


class Entries:
    """An immutable sparse matrix: a SciPy matrix for the pattern alone, and a Var of entries."""

    def __init__(self, pattern: Any, values: Var) -> None:
        self.pattern, self.values = pattern, values
        self.shape: Dims = pattern.shape

    @classmethod
    def of_constant(cls, matrix: Any) -> Entries:
        return cls(matrix.copy(), as_var(stored(matrix), "sparse"))

    @property
    def is_matrix(self) -> bool:
        """Whether this is an `spmatrix`, for which `*` is the matrix product."""
        return isinstance(self.pattern, scipy_sparse().spmatrix)

    def with_values(self, values: Var) -> Entries:
        return Entries(self.pattern, values)

    def coordinates(self) -> tuple[Array, Array, Var]:
        """The rows, columns and values of the entries. A place may come more than once."""
        if len(self.shape) != 2:
            raise NoDerivativeError(
                f"sparse: shape {self.shape} is not that of a matrix; call .toarray(), or index "
                "with a list, as in a[[i], :], to keep both axes"
            )
        coo = holding(self.pattern, entry_ids(self.values._dims)).tocoo(copy=False)
        return coo.row, coo.col, take_by_id(self.values.reshape(-1), coo.data)

    def assembled(
        self, shape: Dims, rows: Array, columns: Array, values: Var, format: str | None = None
    ) -> Entries:
        """A matrix of the same kind as this one, with the values at each place summed. It is CSC if
        that is the `format`, and otherwise CSR."""
        flavour = "matrix" if self.is_matrix else "array"
        kind = getattr(scipy_sparse(), f"{'csc' if format == 'csc' else 'csr'}_{flavour}")
        pattern = kind((np.ones(len(rows), bool), (rows, columns)), shape=shape)
        pattern.sum_duplicates()  # which the constructor leaves out in SciPy 1.13
        positions = ids_at(pattern, rows, columns) - 1
        return Entries(
            pattern, add_at(constant(0, (pattern.nnz,), values.dtype), positions, values)
        )

    def without_duplicates(self) -> Entries:
        pattern = self.pattern
        if getattr(pattern, "has_canonical_format", True) or len(self.shape) != 2:
            return self
        return self.assembled(self.shape, *self.coordinates()).in_format(pattern.format)

    def in_format(self, format: str | None) -> Entries:
        if format in (None, self.pattern.format):
            return self
        source = self
        if self.pattern.format == "coo" and len(self.shape) == 2:
            source = self.assembled(self.shape, *self.coordinates(), format)
            if source.pattern.format == format:
                return source
        result: Entries = rearranged(lambda matrix: matrix.asformat(format), source)
        return result

    def canonical(self, format: str = "csr") -> Entries:
        """The same matrix with sorted indices and no duplicates."""
        return self.in_format(format).without_duplicates()

    def dense(self) -> Var:
        result: Var = rearranged(lambda matrix: matrix.toarray(), self)
        return result


def operands_as_ids(*operands: Entries | Var | Array) -> tuple[list[Any], Var]:
    """The operands as SciPy matrices and arrays of ids, and the vector of all the entries that the
    ids refer to. A constant array's zeros stay zeros."""
    given, pool, first = [], [], 1
    for operand in operands:
        if isinstance(operand, Entries):
            entries = operand.without_duplicates()
            values = entries.values
            given.append(holding(entries.pattern, entry_ids(values._dims, first)))
        else:
            values = as_var(operand, "sparse")
            is_entry = True if isinstance(operand, Var) else operand != 0
            given.append(entry_ids(values._dims, first) * is_entry)
        pool.append(values.reshape(-1))
        first += len(pool[-1])
    return given, pool[0] if len(pool) == 1 else concatenate(pool)


def rearranged(function: Callable[..., Any], *operands: Entries | Var | Array) -> Any:
    """Apply a function of SciPy matrices and arrays that moves, copies or drops entries, but does
    not compute with them. The result is Entries or a Var."""
    given, everything = operands_as_ids(*operands)
    result = function(*given)
    if scipy_sparse().issparse(result):
        return Entries(result, take_by_id(everything, stored(result)))
    return take_by_id(everything, result)
