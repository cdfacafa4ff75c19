"""SciPy's Krylov methods as the solver of a linear system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var
from ._factors import scipy_linalg
from ._implicit import LinearSystem
from ._operators import Operator, adjoint_of

_DEFAULT_RTOL = 1e-5  # SciPy's


@dataclass(eq=False)
class Krylov(LinearSystem):
    """A system with one column, solved by the method of SciPy's that the operator's `op` names.

    The inputs are the operator's, then the `shift` of `minres`. The aids are the first guess, the
    norm of the original right-hand side, and the inputs of the preconditioner. An `x0` among the
    options replaces the guess.
    """

    operator: Operator
    preconditioner: Operator | None
    options: dict[str, Any]
    is_derivative: bool = False

    def __post_init__(self) -> None:
        self.op = self.operator.op

    def product(self, inputs: Sequence[Var], aids: Sequence[Var], x: Var) -> Var:
        y = self.operator.product(inputs[:-1], x)
        return y - inputs[-1] * x if self.op == "minres" else y

    def prepare_adjoint(self, inputs: Sequence[Var], aids: Sequence[Var]) -> None:
        self.operator.prepare_adjoint(inputs[:-1])
        if self.preconditioner:
            self.preconditioner.prepare_adjoint(aids[2:])

    def for_derivative(self, is_reverse: bool) -> LinearSystem:
        return replace(self, is_derivative=True)

    def _options_for_derivative(self, norm: Array) -> dict[str, Any]:
        """The options for a derivative's solve, without the guess and `atol` of the original one.
        If `rtol` is too small to be reached, `atol` ended that solve, and is made relative."""
        left_out = ("x0", "atol", "callback", "callback_type", "show")
        options = {name: value for name, value in self.options.items() if name not in left_out}
        eps, atol = float(np.finfo(norm.dtype).eps), self.options.get("atol")
        if atol and options.get("rtol", _DEFAULT_RTOL) < eps**0.8:
            relative = min(atol / norm, _DEFAULT_RTOL) if atol < norm else eps**0.5
            options["rtol"] = max(float(relative), eps**0.8)
        return options

    def compute(self, inputs: list[Array], aids: list[Array], rhs: Array, adjoint: bool) -> Array:
        guess, norm, *captured = aids
        matrix = self.operator.on_arrays(inputs[:-1])
        options, scale = {"x0": guess.copy(), **self.options}, 1.0
        if self.is_derivative:
            options, scale = self._options_for_derivative(norm), abs(rhs).max() or 1.0
        if self.preconditioner:
            inverse = self.preconditioner.on_arrays(captured)
            options["M"] = adjoint_of(inverse) if adjoint else inverse
        if self.op == "minres":
            options["shift"] = inputs[-1][()]
        method = getattr(scipy_linalg(), self.op)
        with np.errstate(all="ignore"):
            x, status = method(
                adjoint_of(matrix) if adjoint else matrix, rhs[:, 0] / scale, **options
            )
        if status != 0:
            solve = "the solve for the derivative" if self.is_derivative else "the solve"
            raise np.linalg.LinAlgError(
                f"{self.op}: {solve} did not converge (info={status}); raise maxiter or rtol, "
                "pass a preconditioner M, or use spsolve"
            )
        return np.asarray(x[:, None] * scale)
