"""Linear systems `L(x) = rhs`, differentiated implicitly.

A system has operators, which get gradients, and a factorisation of them, which is a constant.
Its derivative is a solve with the adjoint and the same factors, so one factorisation serves every
order and both modes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.engine import glue, lib
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.views import permute, reshape
from . import _definite, _lapack, _schur
from ._lapack import chain_product, product
from ._op import Cotangents, MatrixOp, adjoint, diagonal, require, require_finite, store


class System:
    """A kind of linear system. Its `parts` are the operators that define `L`, then their factors. A
    singular system raises an error that starts with `name`, or gives inf or NaN if `name` is
    None."""

    kernel: str  # its name in native/batched_linalg/dispatch.c, and the default name of its op
    n_operators = 1
    solves_by_column = False  # whether columns are independent, so that stacks can become columns

    def __init__(self, name: str | None = None, **fixed: bool) -> None:
        self.name = name
        self._op = MatrixOp(name or self.kernel, self._forward, self._rule, self.kernel, **fixed)
        self.solve = recordable(self.build)(self._solve_arrays)
        if self.solves_by_column:
            self._op.for_first_input = lambda *inputs, **options: [
                self.build_wide(*inputs, **options)
            ]

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        """Solve `L(x) = rhs`, or the adjoint system, on arrays."""
        raise NotImplementedError

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        """The gradient of `real(vdot(weight, L(x)))` with respect to each operator."""
        raise NotImplementedError

    def build(self, rhs: Var, *parts: Var, adjoint: bool = False) -> Var:
        return self._op([rhs, *parts], [(rhs._dims[-2:], rhs.dtype)], adjoint=adjoint)[0]

    def build_wide(self, rhs: Var, *parts: Var, adjoint: bool = False) -> Var:
        """Like `build`, but the stack axes that only `rhs` has are solved as further columns."""
        extra = range(rhs.ndim - parts[0].ndim)
        order = [*range(len(extra), rhs.ndim - 1), *extra, rhs.ndim - 1]
        moved = permute(rhs, order)
        kept = moved._dims[: parts[0].ndim - 1]
        wide = reshape(moved, (*kept, math.prod(moved._dims[len(kept) :])))
        solved = reshape(self.build(wide, *parts, adjoint=adjoint), moved._dims)
        return permute(solved, [order.index(axis) for axis in range(rhs.ndim)])

    def _forward(self, outputs: list[Array], *inputs: Array, adjoint: bool) -> None:
        store(outputs[0], self._solve_arrays(*inputs, adjoint=adjoint))

    def _rule(self, given: Cotangents, adjoint: bool) -> Sequence[Any]:
        parts, (x,) = given.inputs[1:], given.outputs
        to_rhs = self.solve(given.douts[0], *parts, adjoint=not adjoint)
        if not any(given.wanted[1:]):
            return [to_rhs]
        pair = (-to_rhs, x) if adjoint else (x, -to_rhs)
        return [to_rhs, *self.operator_gradients(*pair, *parts[: self.n_operators])]

    def _require_regular(self, regular: Array | np.bool_, fix: str) -> None:
        if self.name:
            require(self.name, regular, "is singular", fix)


SINGULAR_FIX = "add a small multiple of the identity, or use pinv or lstsq"


class General(System):
    """`L(x) = a x`. Parts: a, then its LU factors and pivots."""

    kernel = "general"
    solves_by_column = True

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        _, lu, pivots = parts
        self._require_regular(diagonal(lu).all(axis=-1), SINGULAR_FIX)
        return _lapack.solve_lu(lu, pivots, rhs, adjoint)

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        return [chain_product(weight, adjoint(x))]


class Triangular(System):
    """`L(x) = a x`, reading one triangle of `a`, which is its only part."""

    kernel = "triangular"
    solves_by_column = True

    def __init__(self, name: str | None, lower: bool, unit: bool = False) -> None:
        super().__init__(name, lower=lower, unit=unit)
        self.lower = lower
        self.unit = unit

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        if self.name and not self.unit:
            self._require_regular(
                diagonal(parts[0]).all(axis=-1), "remove the zero on its diagonal"
            )
        return _lapack.solve_triangular(parts[0], rhs, self.lower, self.unit, adjoint)

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        full = chain_product(weight, adjoint(x))
        first_read = 1 if self.unit else 0  # counted from the main diagonal
        return [np.tril(full, -first_read) if self.lower else np.triu(full, first_read)]


class Sylvester(System):
    """`L(x) = a x + x b`. Parts: a and b, then the Schur form and basis of each."""

    kernel = "sylvester"
    n_operators = 2

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        _, _, left_form, left, right_form, right = parts
        rotated = product(product(left.conj().mT, rhs), right)
        x, regular = _schur.solve_sylvester(left_form, right_form, rotated, adjoint)
        self._require_regular(regular, "shift the eigenvalues so that the solution is unique")
        return np.asarray(product(product(left, x), right.conj().mT))

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        return [product(weight, adjoint(x)), product(adjoint(x), weight)]


LOWER, UPPER = Triangular(None, lower=True), Triangular(None, lower=False)
UNIT_LOWER = Triangular(None, lower=True, unit=True)
SYLVESTER = Sylvester()


def divide_by_upper_adjoint(x: Any, upper: Any) -> Any:
    """`x @ inv(adjoint(upper))`."""
    return adjoint(UPPER.solve(adjoint(x), upper))


def _factor_lu(outputs: list[Array], a: Array) -> None:
    transposed, pivots = outputs
    if not (_definite.factor_lu(a, transposed.mT, pivots) or _LU.retry_in_parts(outputs, a)):
        _lapack.factor_lu(a, transposed.mT, pivots)


def _factor_schur(outputs: list[Array], a: Array, caller: str) -> None:
    require_finite(caller, a)
    _schur.factor(caller, a, *outputs)


_LU = MatrixOp("lu_factor", _factor_lu)
_SCHUR = MatrixOp("schur", _factor_schur)


def constant_lu(a: Var) -> tuple[Var, Var]:
    """The packed LU factors, stored in LAPACK's order, and the pivots. No gradient reaches them.
    All ops on one matrix share them."""
    if found := glue.find_factors(a):
        return found[0], found[1]
    rows, columns = a._dims[-2:]
    types = [((columns, rows), a.dtype), ((min(rows, columns),), np.dtype(np.int32))]
    transposed, pivots = _LU([a], types)
    lu = transposed.mT.stop_grad()
    lib.hg_note_factors(a._handle, [int(lu._handle), int(pivots._handle)])
    return lu, pivots


def constant_schur(caller: str, a: Var) -> list[Var]:
    """The Schur form and its basis. No gradient reaches them."""
    return _SCHUR([a], [(a._dims[-2:], a.dtype)] * 2, caller=caller)
