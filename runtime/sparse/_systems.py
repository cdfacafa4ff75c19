"""The op that solves `A x = rhs` by a factorisation, differentiated implicitly.

Its derivative is a solve with the adjoint, which is this op again.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._custom.recording import recordable
from .._graph.reads import LostGradientError
from .._graph.spec import Array
from .._graph.var import Var
from ._entries import holding
from ._factors import Factoriser, singular
from ._operators import adjoint_of
from ._products import sampled_product, store_gradient


class System:
    """A linear system as an op. Its inputs are the right-hand sides as columns, and the entries of
    a canonical CSC pattern."""

    def __init__(self, op: str, pattern: Any) -> None:
        self.op, self.pattern = op, pattern

    def compute(self, inputs: list[Array], adjoint: bool, saved: dict[str, Any]) -> Any:
        """The solutions as columns. What goes into `saved` lives as long as the op."""
        raise NotImplementedError

    def solve(self, *inputs: Var, adjoint: bool = False) -> Var:
        def forward(_: Any, data: dict[str, Any]) -> None:
            if data["outputs"][0].size:
                x = self.compute(data["inputs"], adjoint, data["saved"])
                data["outputs"][0][...] = x

        rhs, vjp = inputs[0], functools.partial(self._vjp, adjoint)
        return numpy_code(
            rhs.shape, rhs.dtype, inputs, forward, vjp=vjp, name=self.op, contiguous=False
        )

    def _vjp(self, adjoint: bool, _: Any, data: dict[str, Any]) -> None:
        def on_arrays(*inputs: Array) -> Any:
            return self.compute(list(inputs), not adjoint, saved={})

        on_vars = functools.partial(self.solve, adjoint=not adjoint)
        (x,), (dout,), outputs = data["f_outputs"], data["douts"], data["outputs"]
        if not x.size:
            return
        to_rhs = recordable(on_vars)(on_arrays)(dout, *data["inputs"][1:])
        if outputs[0] is not None:
            store_gradient(outputs[0], to_rhs)
        if len(outputs) > 1 and outputs[1] is not None:
            places = self.pattern.tocoo()
            left, right = (x, to_rhs) if adjoint else (to_rhs, x)
            store_gradient(outputs[1], -sampled_product(left, right, places.row, places.col))


class Factorised(System):
    """A constant matrix that SciPy has factorised, so the right-hand side is the only input."""

    def __init__(self, lu: Any) -> None:
        super().__init__("splu", None)
        self.lu = lu

    def compute(self, inputs: list[Array], adjoint: bool, saved: dict[str, Any]) -> Any:
        return self.lu.solve(inputs[0], "H" if adjoint else "N")


class Direct(System):
    """A solve by SuperLU's factors."""

    method = "splu"

    def __init__(self, op: str, pattern: Any, **options: Any) -> None:
        super().__init__(op, pattern)
        self.factorise = Factoriser(op, pattern, self.method, **options)

    def compute(self, inputs: list[Array], adjoint: bool, saved: dict[str, Any]) -> Any:
        rhs, values = inputs
        saved["factors"] = self.factorise(values)
        x = saved["factors"].lu.solve(rhs, "H" if adjoint else "N")
        self._require_solved(values, adjoint, x, rhs)
        return x

    def _require_solved(self, values: Array, adjoint: bool, x: Array, rhs: Array) -> None:
        """Raise if the matrix is singular. Rounding hides that from SuperLU, but not from the
        residual. Rows are scaled first, so that units and penalty terms do not count."""
        matrix = holding(self.pattern, values)
        matrix = adjoint_of(matrix) if adjoint else matrix
        with np.errstate(all="ignore"):
            scales = abs(matrix) @ np.ones((len(x), 1))
            residual, size = ((abs(y) / scales).max(axis=0) for y in (matrix @ x - rhs, rhs))
            if (residual > np.finfo(x.dtype).eps ** 0.2 * size).any():
                raise singular(self.op)


class Incomplete(Direct):
    """The factors of `spilu`. They are not a smooth function of the matrix, so they have no
    derivative by it, which a preconditioner does not need."""

    method = "spilu"

    def _require_solved(self, values: Array, adjoint: bool, x: Array, rhs: Array) -> None:
        """Incomplete factors are not meant to solve the system."""

    def _vjp(self, adjoint: bool, _: Any, data: dict[str, Any]) -> None:
        if data["outputs"][1] is not None:
            raise LostGradientError(
                "spilu: incomplete factors have no derivative rule by the matrix; use them only "
                "in the M of cg, gmres, bicgstab or minres, or use splu"
            )
        super()._vjp(adjoint, _, data)
