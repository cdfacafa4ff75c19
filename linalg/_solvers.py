"""Square systems: `inv`, `solve` and its variants, and the Sylvester and Lyapunov equations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .._custom.recording import recordable
from .._graph.convert import as_var
from .._graph.spec import Array
from .._graph.var import Var, VarLike
from .._ops.indexing import take_along_axis
from . import _definite, _lapack
from ._lapack import product
from ._op import (
    Cotangents,
    MatrixOp,
    adjoint,
    common_stack,
    conj,
    diagonal,
    floating,
    identity_like,
    require,
    square_matrices,
    store,
    to_stack,
)
from ._systems import (
    SINGULAR_FIX,
    General,
    Sylvester,
    System,
    Triangular,
    constant_lu,
    constant_schur,
)
from ._triangular import row_order

Pair = TypeVar("Pair", bound=tuple[object, object])

_SOLVE = General("solve")


def _invert(outputs: list[Array], a: Array, lu: Array, pivots: Array, strict: bool) -> None:
    if strict:
        require("inv", diagonal(lu).all(axis=-1), "is singular", SINGULAR_FIX)
    store(outputs[0], inverse_from_lu(a, lu, pivots))


def _inverse_rule(given: Cotangents, strict: bool) -> Sequence[Any]:
    inverse = adjoint(given.outputs[0])
    return [-product(product(inverse, given.douts[0]), inverse)]


_INV = MatrixOp("inv", _invert, _inverse_rule)


def inverse_or_nan(a: Var, lu: Var, pivots: Var, strict: bool = False) -> Var:
    return _INV([a, lu, pivots], [(a._dims[-2:], a.dtype)], strict=strict)[0]


@recordable(inverse_or_nan)
def inverse_from_lu(a: Array, lu: Array, pivots: Array) -> Array:
    inverse = _definite.invert_lu(a, lu, pivots)
    return _lapack.invert_lu(lu, pivots) if inverse is None else inverse


def inv(a: VarLike) -> Var:
    """The inverse of each matrix."""
    a = square_matrices("inv", a)
    return inverse_or_nan(a, *constant_lu(a), strict=True)


def _operands(op: str, a: VarLike, b: VarLike, is_vector: bool) -> tuple[Var, Var]:
    return fitting_columns(op, square_matrices(op, a), b, is_vector)


def fitting_columns(op: str, a: Var, b: VarLike, is_vector: bool) -> tuple[Var, Var]:
    """Check that `b` fits the matrices or bands `a`. Return both in one dtype, `b` as columns."""
    a, b = floating(op, a, b)
    if not b.ndim or b._dims[-1 if is_vector else -2] != a._dims[-1]:
        raise ValueError(
            f"{op}: a right-hand side of shape {b.shape} does not fit matrices of shape {a.shape}; "
            f"it needs {a._dims[-1]} rows, or to be a vector of that length"
        )
    columns = b[..., None] if is_vector else b
    common_stack(op, a, columns)
    return a, columns


def solve_stack(system: System, b: Var, *parts: Var, adjoint: bool = False) -> Var:
    """Solve a system, broadcasting the stack axes of `b` and the parts. A single matrix takes a
    whole stack of right-hand sides as further columns."""
    a = parts[0]
    if a.ndim == 2 and b.ndim > 2:
        return system.build_wide(b, *parts, adjoint=adjoint)
    stack = common_stack("solve", a, b)
    stacked = (to_stack(part, stack, part.ndim - a.ndim + 2) for part in parts)
    return system.build(to_stack(b, stack), *stacked, adjoint=adjoint)


def solve_general(a: VarLike, b: VarLike, is_vector: bool) -> Var:
    a, columns = _operands("solve", a, b, is_vector)
    x = solve_stack(_SOLVE, columns, a, *constant_lu(a))
    return x[..., 0] if is_vector else x


def solve(a: VarLike, b: VarLike) -> Var:
    """Solve `a @ x = b`. `b` holds vectors if it is 1-D or has the shape `a.shape[:-1]`."""
    a, b = as_var(a, "solve"), as_var(b, "solve")
    return solve_general(a, b, b.ndim == 1 or b._dims == a._dims[:-1])


def _transposition(op: str, trans: int | str) -> str:
    letters = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
    if trans not in letters:
        raise ValueError(f"{op}: there is no trans={trans!r}; use 0 or 'N', 1 or 'T', 2 or 'C'")
    return letters[trans]


def _substitute(op: str, a: Var, b: Var, trans: str, lower: bool, unit: bool = False) -> Var:
    system = Triangular(op, bool(lower), bool(unit))
    return solve_stack(system, b, conj(a) if trans == "T" else a, adjoint=trans != "N")


def solve_triangular(
    a: VarLike, b: VarLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Var:
    """Solve `a @ x = b` for a triangular `a`. The other triangle is not read.

    `trans="T"` solves with the transpose, and `trans="C"` with the conjugate transpose.
    """
    op, is_vector = "solve_triangular", np.ndim(b) == 1
    x = _substitute(
        op, *_operands(op, a, b, is_vector), _transposition(op, trans), lower, unit_diagonal
    )
    return x[..., 0] if is_vector else x


def as_pair(op: str, factors: Pair, spelling: str) -> Pair:
    if not isinstance(factors, (tuple, list)) or len(factors) != 2:
        raise TypeError(f"{op}: the first argument must be a pair; write {op}({spelling}, b)")
    return factors


def cho_solve(c_and_lower: tuple[VarLike, bool], b: VarLike) -> Var:
    """Solve `a @ x = b`, given `(c, lower)`: a Cholesky factor, and which triangle holds it."""
    (factor, lower), is_vector = as_pair("cho_solve", c_and_lower, "(c, lower)"), np.ndim(b) == 1
    factor, x = _operands("cho_solve", factor, b, is_vector)
    for trans in ("N", "C") if lower else ("C", "N"):
        x = _substitute("cho_solve", factor, x, trans, lower)
    return x[..., 0] if is_vector else x


def lu_solve(lu_and_piv: tuple[VarLike, VarLike], b: VarLike, trans: int | str = 0) -> Var:
    """Solve `a @ x = b`, given the result of `lu_factor(a)`."""
    op, is_vector = "lu_solve", np.ndim(b) == 1
    (lu, pivots), trans = as_pair(op, lu_and_piv, "(lu, piv)"), _transposition(op, trans)
    lu, x = _operands(op, lu, b, is_vector)
    pivots = as_var(pivots, op)
    if pivots.dtype.kind not in "iu" or pivots._dims != lu._dims[:-1]:
        raise ValueError(
            f"{op}: pivots of {pivots.dtype}{pivots.shape} do not fit factors of shape {lu.shape}; "
            "pass both as lu_factor returned them"
        )
    stack = common_stack(op, lu, x)
    order = to_stack(row_order(lu, pivots)[..., None], stack)
    if trans == "N":
        x = take_along_axis(to_stack(x, stack), order, -2)
    for lower in (True, False) if trans == "N" else (False, True):
        x = _substitute(op, lu, x, trans, lower, unit=lower)
    if trans != "N":
        x = take_along_axis(x, order.argsort(-2), -2)
    return x[..., 0] if is_vector else x


def _sylvester(op: str, a: Var, b: Var, q: Var, factors: Sequence[Var]) -> Var:
    stack = common_stack(op, a, b, q)
    return Sylvester(op).build(*(to_stack(x, stack) for x in (q, a, b, *factors)))


def _equation(op: str, a: VarLike, b: VarLike, q: VarLike) -> list[Var]:
    a, b, q = floating(op, square_matrices(op, a), square_matrices(op, b), q)
    if q._dims[-2:] != (a._dims[-1], b._dims[-1]):
        raise ValueError(
            f"{op}: q has shape {q.shape}, which does not fit shapes {a.shape} and {b.shape}; it "
            f"must be {a._dims[-1]} by {b._dims[-1]}"
        )
    return [a, b, q]


def solve_sylvester(a: VarLike, b: VarLike, q: VarLike) -> Var:
    """Solve the Sylvester equation `a @ x + x @ b = q`."""
    op = "solve_sylvester"
    a, b, q = _equation(op, a, b, q)
    return _sylvester(op, a, b, q, constant_schur(op, a) + constant_schur(op, b))


def _lyapunov(op: str, a: Var, q: Var) -> Var:
    form, basis = constant_schur(op, a)
    # Reversing rows and columns makes the adjoint of a Schur form upper triangular again.
    return _sylvester(
        op, a, adjoint(a), q, [form, basis, adjoint(form)[..., ::-1, ::-1], basis[..., ::-1]]
    )


def solve_continuous_lyapunov(a: VarLike, q: VarLike) -> Var:
    """Solve the continuous Lyapunov equation `a @ x + x @ a.conj().mT = q`."""
    a, _, q = _equation("solve_continuous_lyapunov", a, a, q)
    return _lyapunov("solve_continuous_lyapunov", a, q)


def solve_discrete_lyapunov(a: VarLike, q: VarLike) -> Var:
    """Solve the discrete Lyapunov equation `a @ x @ a.conj().mT - x + q = 0`.

    A Cayley transform turns it into the continuous equation.
    """
    op = "solve_discrete_lyapunov"
    a, _, q = _equation(op, a, a, q)
    shifted, system = a + identity_like(a), General(op)
    parts = (shifted, *constant_lu(shifted))
    rhs = adjoint(solve_stack(system, adjoint(solve_stack(system, q, *parts)), *parts))
    return _lyapunov(op, solve_stack(system, a - identity_like(a), *parts), -2 * rhs)
