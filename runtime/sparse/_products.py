"""The op that multiplies a sparse matrix by a dense one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._custom.recording import recordable
from .._graph.convert import promote
from .._graph.spec import Array, Dims
from .._graph.var import Var
from ._entries import Entries, scipy_sparse

_BLOCK = 1 << 15  # elements that are gathered at a time, so that they stay in the cache


def store_gradient(out: Any, gradient: Any) -> None:
    out[...] = gradient if out.dtype.kind == "c" else gradient.real


def sampled_product(left: Any, right: Any, rows: Array, columns: Array) -> Any:
    """`(left @ adjoint(right))[rows, columns]`, without forming the whole product."""
    if isinstance(left, Var) or isinstance(right, Var):
        return (left[rows] * right.conj()[columns]).sum(axis=1)
    result = np.empty(len(rows), np.result_type(left, right))
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right.conj())
    length = max(_BLOCK // max(left.shape[1], 1), 1)
    for start in range(0, len(rows), length):
        part = slice(start, start + length)
        np.einsum(
            "ij,ij->i", left.take(rows[part], 0), right.take(columns[part], 0), out=result[part]
        )
    return result


class Product:
    """The product of matrices of one pattern with dense ones. Its pullback is another such op."""

    def __init__(self, shape: Dims, rows: Array, columns: Array) -> None:
        self.shape, self.rows, self.columns = shape, rows, columns

    @functools.cached_property
    def _pattern(self) -> Any:
        """The pattern as a SciPy matrix, cached since SciPy takes longer to check the indices than
        to multiply. It is CSR or CSC, which are faster, if the order of the entries allows."""
        sparse, ones = scipy_sparse(), np.ones(len(self.rows), bool)
        for kind, major, minor, size in (
            (sparse.csr_array, self.rows, self.columns, self.shape[0]),
            (sparse.csc_array, self.columns, self.rows, self.shape[1]),
        ):
            if (major[1:] >= major[:-1]).all():
                starts = np.zeros(size + 1, minor.dtype)
                np.cumsum(np.bincount(major, minlength=size), out=starts[1:])
                return kind((ones, minor, starts), self.shape)
        return sparse.coo_array((ones, (self.rows, self.columns)), self.shape)

    @functools.cached_property
    def transposed(self) -> Product:
        return Product(self.shape[::-1], self.columns, self.rows)

    def on_arrays(self, values: Array, dense: Array) -> Any:
        matrix = object.__new__(type(self._pattern))
        vars(matrix).update(vars(self._pattern), data=values)
        return np.reshape(matrix @ dense, (self.shape[0], dense.shape[1]))

    def on_vars(self, values: Var, dense: Var) -> Var:
        values, dense = promote("sparse.matmul", values, dense)
        shape, inputs = (self.shape[0], dense._dims[1]), [values, dense]
        return numpy_code(
            shape, dense.dtype, inputs, self._forward, vjp=self._vjp, name="sparse.matmul"
        )

    def _forward(self, _: Any, data: dict[str, Any]) -> None:
        (out,) = data["outputs"]
        out[...] = self.on_arrays(*data["inputs"])

    def _vjp(self, _: Any, data: dict[str, Any]) -> None:
        (values, dense), (dout,) = data["inputs"], data["douts"]
        to_values, to_dense = data["outputs"]
        if to_values is not None:
            store_gradient(to_values, sampled_product(dout, dense, self.rows, self.columns))
        if to_dense is not None:
            multiply = recordable(self.transposed.on_vars)(self.transposed.on_arrays)
            store_gradient(to_dense, multiply(values.conj(), dout))


def times_dense(matrix: Entries, dense: Var, transposed: bool = False) -> Var:
    """`matrix @ dense`, or `matrix.T @ dense`."""
    rows, columns, values = matrix.coordinates()
    shape = matrix.shape
    if transposed:
        shape, rows, columns = shape[::-1], columns, rows
    product = Product(shape, rows, columns)
    if dense.ndim == 2:
        return product.on_vars(values, dense)
    return product.on_vars(values, dense[:, None])[:, 0]
