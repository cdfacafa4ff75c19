"""The op that multiplies a sparse matrix by a dense one."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._custom.recording import recordable
from .._graph.convert import promote
from .._graph.spec import Array, Dims
from .._graph.var import Var
from ._entries import Entries, scipy_sparse


def store_gradient(out: Any, gradient: Any) -> None:
    out[...] = gradient if out.dtype.kind == "c" else gradient.real


def sampled_product(left: Any, right: Any, rows: Array, columns: Array) -> Any:
    """`(left @ adjoint(right))[rows, columns]`, without forming the whole product."""
    return (left[rows] * right.conj()[columns]).sum(axis=1)


class _Product:
    """The product of matrices of one pattern with dense ones. Its pullback is another such op."""

    def __init__(self, shape: Dims, rows: Array, columns: Array) -> None:
        self.shape, self.rows, self.columns = shape, rows, columns

    def on_arrays(self, values: Array, dense: Array) -> Any:
        return scipy_sparse().coo_array((values, (self.rows, self.columns)), self.shape) @ dense

    def on_vars(self, values: Var, dense: Var) -> Var:
        shape, inputs = (self.shape[0], dense._dims[1]), [values, dense]
        return numpy_code(
            shape, dense.dtype, inputs, self._forward, vjp=self._vjp, name="sparse.matmul"
        )

    def _forward(self, _: Any, data: dict[str, Any]) -> None:
        (out,) = data["outputs"]
        out[...] = np.reshape(self.on_arrays(*data["inputs"]), out.shape)

    def _vjp(self, _: Any, data: dict[str, Any]) -> None:
        (values, dense), (dout,) = data["inputs"], data["douts"]
        to_values, to_dense = data["outputs"]
        if to_values is not None:
            store_gradient(to_values, sampled_product(dout, dense, self.rows, self.columns))
        if to_dense is not None:
            transposed = _Product(self.shape[::-1], self.columns, self.rows)
            multiply = recordable(transposed.on_vars)(transposed.on_arrays)
            store_gradient(to_dense, multiply(values.conj(), dout))


def times_dense(matrix: Entries, dense: Var, transposed: bool = False) -> Var:
    """`matrix @ dense`, or `matrix.T @ dense`."""
    rows, columns, values = matrix.coordinates()
    shape = matrix.shape
    if transposed:
        shape, rows, columns = shape[::-1], columns, rows
    values, dense = promote("sparse.matmul", values, dense)
    product = _Product(shape, rows, columns)
    if dense.ndim == 2:
        return product.on_vars(values, dense)
    return product.on_vars(values, dense[:, None])[:, 0]
