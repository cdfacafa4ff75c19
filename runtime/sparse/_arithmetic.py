"""Sums and products, where an operand is Entries and the other is Entries, a Var or a number.

A result's pattern follows from the operands' patterns alone, so entries that cancel stay stored.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._graph.convert import as_var, result_dtype
from .._graph.refusals import NoDerivativeError
from .._graph.spec import Dims, broadcast_dims
from .._graph.var import Var
from .._ops.indexing import add_at
from .._ops.joining import concatenate
from .._ops.scans import accumulator_dtype
from .._ops.shapes import expand_dims
from .._ops.views import broadcast, constant
from ._entries import Entries, ids_at, rearranged, scipy_sparse
from ._products import times_dense


def _is_scalar(operand: Any) -> bool:
    return not isinstance(operand, Entries) and not np.ndim(operand)


def _compressed_like(result: Entries, model: Entries) -> Entries:
    return result.in_format("csc" if model.pattern.format == "csc" else "csr")


def negative(operand: Any) -> Any:
    return operand.with_values(-operand.values) if isinstance(operand, Entries) else -operand


def add(left: Any, right: Any) -> Any:
    if not isinstance(left, Entries):
        left, right = right, left
    if _is_scalar(right):
        if isinstance(right, Var) or right != 0:  # Python's `sum` starts from 0
            raise NoDerivativeError(
                "add: a scalar would fill the sparse matrix; add it to .data or to .toarray(), or "
                "add a multiple of the identity"
            )
        return left
    if not isinstance(right, Entries):
        return left.dense() + right
    if left.shape != right.shape:
        raise ValueError(f"add: sparse shapes {left.shape} and {right.shape} must be equal")
    (rows, columns, values), (i, j, added) = left.coordinates(), right.coordinates()
    joined = np.append(rows, i), np.append(columns, j), concatenate([values, added])
    result = left.assembled(left.shape, *joined, left.pattern.format)
    # DOK stays DOK, to be assembled further.
    if left.pattern.format == right.pattern.format == "dok":
        return result.in_format("dok")
    return _compressed_like(result, left)


def subtract(left: Any, right: Any) -> Any:
    # In the common dtype, since the negative of an unsigned integer would wrap around in its own.
    dtype = result_dtype(*(x.values if isinstance(x, Entries) else x for x in (left, right)))
    if isinstance(right, Entries):
        right = right.with_values(as_var(right.values, "subtract", dtype))
    elif isinstance(right, Var):
        right = as_var(right, "subtract", dtype)
    return add(left, negative(right))


def _stretched(matrix: Entries, shape: Dims) -> Entries:
    """`matrix` broadcast to a shape."""
    if matrix.shape == shape:
        return matrix
    rows, columns = (np.arange(new) % old for new, old in zip(shape, matrix.shape))
    result: Entries = rearranged(lambda x: x.tocsr()[rows, :][:, columns], matrix)
    return result


def multiply(left: Any, right: Any) -> Entries:
    """The elementwise product, with broadcasting."""
    matrix, other = (left, right) if isinstance(left, Entries) else (right, left)
    if _is_scalar(other):
        scaled: Entries = matrix.with_values(matrix.values * other)
        return scaled
    shape = broadcast_dims("multiply", matrix.shape, tuple(other.shape))
    own = _stretched(matrix, shape).canonical()
    rows, columns, values = own.coordinates()
    if not isinstance(other, Entries):
        return own.with_values(values * broadcast(other, shape)[rows, columns]).in_format("coo")
    other = _stretched(other, shape).canonical()
    found = ids_at(other.pattern, rows, columns)
    (shared,) = np.nonzero(found)
    products = values[shared] * other.values[found[shared] - 1]
    return _compressed_like(own.assembled(shape, rows[shared], columns[shared], products), matrix)


def divide(left: Any, right: Any) -> Entries:
    if isinstance(right, Entries):
        raise NoDerivativeError(
            "divide: a sparse divisor is zero wherever it has no entry; divide by its .toarray(), "
            "or multiply by its .power(-1)"
        )
    return multiply(left, 1 / right)


def _times_sparse(left: Entries, right: Entries) -> Entries:
    """The product of two sparse matrices: each entry of `left` times a row of `right`."""
    rows, inner, values = left.canonical().coordinates()
    right = right.canonical()
    starts, counts = right.pattern.indptr[inner], np.diff(right.pattern.indptr)[inner]
    of_left = np.repeat(np.arange(len(inner)), counts)
    of_right = np.arange(len(of_left)) + (starts + counts - np.cumsum(counts))[of_left]
    places = rows[of_left], right.pattern.indices[of_right]
    products = values[of_left] * right.values[of_right]
    shape = left.shape[0], right.shape[1]
    return _compressed_like(left.assembled(shape, *places, products), left)


def matmul(left: Any, right: Any) -> Any:
    first, second = (tuple(getattr(x, "shape", ())) for x in (left, right))
    if not {len(first), len(second)} <= {1, 2} or first[-1] != second[0]:
        raise ValueError(
            f"matmul: cannot multiply shapes {first} and {second} with a sparse operand; each "
            "needs one or two axes, the inner sizes must be equal, and scalars need `*`"
        )
    left, right = (  # a row of a sparse array
        x.dense() if isinstance(x, Entries) and len(x.shape) == 1 else x for x in (left, right)
    )
    if isinstance(left, Entries):
        is_sparse = isinstance(right, Entries)
        return _times_sparse(left, right) if is_sparse else times_dense(left, right)
    if isinstance(right, Entries):
        return times_dense(right, left.T, transposed=True).T
    return left @ right


def star(left: Any, right: Any) -> Any:
    """`left * right`: a matrix product if the first sparse operand is an `spmatrix`."""
    is_matrix = (left if isinstance(left, Entries) else right).is_matrix
    is_product = is_matrix and not _is_scalar(left) and not _is_scalar(right)
    return matmul(left, right) if is_product else multiply(left, right)


def power(matrix: Entries, exponent: Any) -> Entries:
    """Each stored entry to the power `exponent`."""
    if not _is_scalar(exponent) or (not isinstance(exponent, Var) and exponent == 0):
        raise NoDerivativeError(
            "power: the exponent of a sparse matrix must be one number, and not 0; use .toarray()"
        )
    matrix = matrix.without_duplicates()
    return matrix.with_values(matrix.values**exponent)


def double_star(matrix: Entries, exponent: Any) -> Entries:
    """`matrix ** exponent`: a matrix power for an `spmatrix`, and elementwise for an array."""
    if not matrix.is_matrix:
        return power(matrix, exponent)
    if operator.index(exponent) < 0 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"power: cannot raise shape {matrix.shape} to {exponent}; the matrix must be square "
            "and the exponent not negative"
        )
    identity = scipy_sparse().identity(matrix.shape[0], matrix.values.dtype)
    result = Entries.of_constant(identity)
    for _ in range(exponent):
        result = _times_sparse(result, matrix)
    return result


def kron(left: Entries, right: Entries) -> Entries:
    (rows, columns, values), (i, j, block) = left.coordinates(), right.coordinates()
    height, width = right.shape
    rows = (rows.astype(np.int64)[:, None] * height + i).ravel()
    columns = (columns.astype(np.int64)[:, None] * width + j).ravel()
    shape = left.shape[0] * height, left.shape[1] * width
    model = right if left.is_matrix else left  # SciPy gives an array if either is one
    return model.assembled(shape, rows, columns, (values[:, None] * block).reshape(-1))


def total(matrix: Entries, axis: int | None) -> Var:
    if axis is None or len(matrix.shape) == 1:
        values = matrix.values if len(matrix.shape) == 1 else matrix.coordinates()[2]
        return values.sum(axis)
    if axis not in (-2, -1, 0, 1):
        raise ValueError(f"sum: a sparse matrix has no axis {axis}; pass 0, 1 or None")
    rows, columns, values = matrix.coordinates()
    kept = 1 - axis % 2
    zeros = constant(0, (matrix.shape[kept],), accumulator_dtype("sum", values.dtype, None))
    sums = add_at(zeros, rows if kept == 0 else columns, values)
    return expand_dims(sums, axis) if matrix.is_matrix else sums
