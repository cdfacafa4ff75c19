"""The log-determinant of a positive definite matrix, and its derivatives of every order.

With Z the inverse, each derivative is a sum of *chains*: the transpose of `Z D1 Z ... Dk Z` at the
matrix's pattern, where each D has that pattern too. The gradient is the chain without a D.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._custom.recording import recordable
from .._graph.convert import as_var
from .._graph.spec import Array
from .._graph.var import Var
from ._array import square_matrix
from ._entries import holding
from ._factors import Factoriser
from ._hints import MatrixLike
from ._operators import inexact
from ._selected_inverse import selected_inverse

_COLUMNS_AT_ONCE = 32


class _LogDeterminant:
    def __init__(self, pattern: Any) -> None:
        self.pattern = pattern
        # With every pivot on the diagonal, LU is L D L^T.
        self.factorise = Factoriser(
            "logdet",
            pattern,
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            options={"SymmetricMode": True},
        )
        self.chain = recordable(self._chain_of_vars)(self._chain_of_arrays)

    def forward(self, _: Any, data: dict[str, Any]) -> None:
        (values,) = data["inputs"]
        matrix, epsilon = holding(self.pattern, values), np.finfo(values.dtype).eps
        diagonal, skew = matrix.diagonal(), (matrix - matrix.T).tocoo()
        roots = np.sqrt(abs(diagonal))
        if (abs(skew.data) > np.sqrt(epsilon) * roots[skew.row] * roots[skew.col]).any():
            raise np.linalg.LinAlgError("logdet: the matrix is not symmetric; pass (a + a.T) / 2")
        data["saved"]["factors"] = self.factorise(values)
        lu = data["saved"]["factors"].lu
        pivots = lu.U.diagonal()[lu.perm_c]
        # A pivot that should be zero comes out as the rounding of all the steps before it.
        noise = min(len(pivots) * epsilon, np.sqrt(epsilon)) * abs(diagonal)
        if not (np.array_equal(lu.perm_r, lu.perm_c) and (pivots > noise).all()):
            raise np.linalg.LinAlgError(
                "logdet: the matrix is not positive definite to working precision; add a small "
                "multiple of the identity"
            )
        data["outputs"][0][...] = np.log(pivots).sum()

    def vjp(self, _: Any, data: dict[str, Any]) -> None:
        data["outputs"][0][...] = data["douts"][0] * self.chain(data["inputs"][0])

    def _chain_of_arrays(self, values: Array, *directions: Array) -> Array:
        lu, places = self.factorise(values).lu, self.pattern.tocoo()
        if not directions:
            return selected_inverse(lu, places.row, places.col)
        # A few columns at a time, so that no dense matrix is formed. Z is symmetric.
        size, starts = lu.shape[0], self.pattern.indptr
        transposes = [holding(self.pattern, direction).T for direction in directions]
        result = np.empty_like(values)
        for first in range(0, size, _COLUMNS_AT_ONCE):
            last = min(first + _COLUMNS_AT_ONCE, size)
            block = lu.solve(np.eye(size, last - first, -first, values.dtype))
            for transpose in transposes:
                block = lu.solve(transpose @ block)
            part = slice(starts[first], starts[last])
            result[part] = block[places.row[part], places.col[part] - first]
        return result

    def _chain_of_vars(self, *inputs: Var) -> Var:
        def forward(_: Any, data: dict[str, Any]) -> None:
            data["outputs"][0][...] = self._chain_of_arrays(*data["inputs"])

        like = inputs[0]
        return numpy_code(
            like.shape, like.dtype, inputs, forward, vjp=self._chain_vjp, name="logdet derivative"
        )

    def _chain_vjp(self, _: Any, data: dict[str, Any]) -> None:
        """The pullback of a chain. With the cotangent as D0, that of `trace(D0 Z D1 ... Dk Z)`."""
        values, *directions = data["inputs"]
        cycle = [data["douts"][0], *directions]
        rotations = [cycle[start:] + cycle[:start] for start in range(len(cycle))]
        to_values, *to_directions = data["outputs"]
        if to_values is not None:
            to_values[...] = -sum(self.chain(values, *rotation) for rotation in rotations)
        for out, rotation in zip(to_directions, rotations[1:]):
            if out is not None:
                out[...] = self.chain(values, *rotation[1:])


def logdet(A: MatrixLike) -> Var:
    """The logarithm of the determinant of a real, symmetric, positive definite matrix.

    Its gradient is the inverse at the stored entries, which costs about as much as factorising.
    Higher derivatives take a few solves for each column. Other matrices raise `LinAlgError`.
    """
    matrix = square_matrix("logdet", A)
    if matrix.values.dtype.kind == "c":
        raise TypeError("logdet: the matrix is complex; pass a real one, or use jt.linalg.slogdet")
    values = as_var(matrix.values, "logdet", inexact(matrix.values.dtype))
    op = _LogDeterminant(matrix.pattern)
    return numpy_code((), values.dtype, [values], op.forward, vjp=op.vjp, name="logdet")
