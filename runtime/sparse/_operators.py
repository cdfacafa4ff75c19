"""Linear operators for the iterative methods: their interface, and sparse and dense matrices.

An `Operator` holds no Var, so an op may keep it. Its *inputs* are the Vars that it depends on: a
matrix's entries, or whatever a `matvec` closes over. Solvers get it as an object of SciPy's on the
inputs' values, and derivative rules differentiate its product by the inputs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph.convert import as_var
from .._graph.op import Derivatives
from .._graph.spec import Array, Dims, DType
from .._graph.var import Var
from .._ops.joining import concatenate
from .._ops.views import zeros_for
from .._program.subgraph import Linearised, or_zeros
from ._entries import scipy_sparse
from ._factors import scipy_linalg
from ._products import Product, sampled_product


def inexact(*dtypes: Any) -> DType:
    """The dtype in which SciPy's solvers would work on operands of these dtypes."""
    floating = (x if np.dtype(x).kind in "fc" else np.float64 for x in dtypes)
    return np.result_type(np.float32, *floating)


def adjoint_of(matrix: Any) -> Any:
    """The conjugate transpose of what `Operator.on_arrays` gives."""
    if isinstance(matrix, scipy_linalg().LinearOperator):
        return matrix.H
    return matrix.T.conj() if matrix.dtype.kind == "c" else matrix.T


def by_parts(function: Callable[[Any], Any], dtype: DType, x: Any) -> Any:
    """Apply to `x` a linear function that takes only `dtype`. If `dtype` is real, a complex `x`
    goes through as its real and imaginary parts."""
    if x.dtype.kind == "c" and dtype.kind != "c":
        return function(x.real.astype(dtype)) + 1j * function(x.imag.astype(dtype))
    return function(x if x.dtype == dtype else x.astype(dtype))


class Bound(NamedTuple):
    """An operator with its inputs."""

    operator: Operator
    inputs: list[Var]


class Operator:
    """A linear map. Its methods take and give vectors as the columns of a matrix."""

    def __init__(self, op: str, shape: Dims, dtype: DType) -> None:
        self.op, self.shape, self.dtype = op, shape, dtype

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        """The operator at these inputs, as a SciPy sparse matrix, an array or a
        `LinearOperator`."""
        raise NotImplementedError

    def product(self, inputs: Sequence[Var], x: Var) -> Var:
        raise NotImplementedError

    def adjoint_product(self, inputs: Sequence[Var], y: Var) -> Var:
        zeros = as_var(np.zeros((self.shape[1], y._dims[1]), inexact(self.dtype, y.dtype)))
        linear = Linearised(lambda x: [self.product(inputs, x[0])], [zeros], [True])
        return or_zeros(linear.pull([as_var(y, self.op, zeros.dtype)]), [zeros])[0]

    def hermitian_product(self, inputs: Sequence[Var], x: Var) -> Var:
        """The product with a Hermitian operator, such that a matrix gets a Hermitian gradient."""
        return (self.product(inputs, x) + self.adjoint_product(inputs, x)) * 0.5

    def prepare_adjoint(self, inputs: Sequence[Var]) -> None:
        """Call this before an op takes the adjoint of `on_arrays`."""

    def prepare_gradients(self, inputs: Sequence[Var]) -> None:
        """Call this before an op calls `gradients`."""

    def gradients(self, inputs: Sequence[Array], x: Array, y: Array) -> list[Array]:
        """For each input, the gradient of the real part of `vdot(y, self @ x)`."""
        raise NotImplementedError

    def scaled(self, inputs: Sequence[Var], factor: Var) -> Bound:
        """The operator times a scalar, which has the dtype of the result."""
        raise NotImplementedError

    def with_tangent(self, inputs: Sequence[Var], tangents: Derivatives) -> Bound:
        """The block operator `[[A, 0], [dA, A]]`, which maps a vector and its tangent."""
        raise NotImplementedError


class Sparse(Operator):
    """A sparse matrix, whose one input is its entries."""

    def __init__(self, op: str, pattern: Any, dtype: DType) -> None:
        super().__init__(op, pattern.shape, dtype)
        self.pattern = pattern
        places = pattern.tocoo(copy=False)
        self.rows, self.columns = places.row, places.col
        self._product = Product(self.shape, self.rows, self.columns)

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        matrix = copy.copy(self.pattern)  # whose indices are canonical, so SciPy leaves them alone
        matrix.data = inputs[0]
        return matrix.tocsr() if matrix.format == "coo" else matrix

    def product(self, inputs: Sequence[Var], x: Var) -> Var:
        return self._product.on_vars(inputs[0], x)

    def adjoint_product(self, inputs: Sequence[Var], y: Var) -> Var:
        return self._product.transposed.on_vars(inputs[0].conj(), y)

    def gradients(self, inputs: Sequence[Array], x: Array, y: Array) -> list[Array]:
        return [sampled_product(y, x, self.rows, self.columns)]

    def scaled(self, inputs: Sequence[Var], factor: Var) -> Bound:
        return Bound(Sparse(self.op, self.pattern, factor.dtype), [inputs[0] * factor])

    def with_tangent(self, inputs: Sequence[Var], tangents: Derivatives) -> Bound:
        (values,), (change,), n = inputs, or_zeros(tangents, inputs), self.shape[0]
        rows = np.concatenate([self.rows, self.rows + n, self.rows + n])
        columns = np.concatenate([self.columns, self.columns, self.columns + n])
        pattern = scipy_sparse().coo_array(
            (np.ones(len(rows), bool), (rows, columns)), (2 * n,) * 2
        )
        return Bound(Sparse(self.op, pattern, self.dtype), [concatenate([values, change, values])])


class Dense(Operator):
    """An array, which is its one input."""

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        return inputs[0]

    def product(self, inputs: Sequence[Var], x: Var) -> Var:
        return inputs[0] @ x

    def adjoint_product(self, inputs: Sequence[Var], y: Var) -> Var:
        return inputs[0].conj().T @ y

    def gradients(self, inputs: Sequence[Array], x: Array, y: Array) -> list[Array]:
        return [y @ x.conj().T]

    def scaled(self, inputs: Sequence[Var], factor: Var) -> Bound:
        return Bound(Dense(self.op, self.shape, factor.dtype), [inputs[0] * factor])

    def with_tangent(self, inputs: Sequence[Var], tangents: Derivatives) -> Bound:
        (a,), (change,) = inputs, or_zeros(tangents, inputs)
        block = concatenate([concatenate([a, zeros_for(a)], 1), concatenate([change, a], 1)])
        return Bound(Dense(self.op, block._dims, self.dtype), [block])
