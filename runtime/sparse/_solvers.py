"""The public sparse solvers, which take SciPy's arguments and build the ops that solve."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from .._graph.convert import as_var
from .._graph.refusals import NoDerivativeError
from .._graph.spec import Array, Dims
from .._graph.var import Var, VarLike
from .._tracer.operands import lower
from ._array import opened, square_matrix
from ._entries import Entries
from ._hints import MatrixLike
from ._implicit import solve
from ._krylov import Krylov
from ._matrix_free import as_preconditioner, square_operator
from ._operators import inexact
from ._systems import Direct, Incomplete, System


def right_hand_side(op: str, size: int, rhs: Any) -> Var:
    rhs = opened(rhs)
    if isinstance(rhs, Entries):
        if rhs.shape[1:] not in ((), (1,)):
            raise NoDerivativeError(
                f"{op}: a sparse right-hand side of shape {rhs.shape} has a dense solution; pass "
                "its .toarray()"
            )
        rhs = rhs.dense()
    var = as_var(np.asarray(rhs) if isinstance(rhs, np.matrix) else rhs, op)
    if var.ndim not in (1, 2) or len(var) != size:
        raise ValueError(
            f"{op}: the right-hand side has shape {var.shape}; it needs one or two axes, and "
            f"{size} rows like the matrix"
        )
    return var


def solve_with(system: System, rhs: Var, others: list[Var], trans: str = "N") -> Var:
    if trans not in ("N", "T", "H"):
        raise ValueError(f"{system.op}: trans is {trans!r}; pass 'N', 'T' or 'H'")
    if trans == "T":
        return solve_with(system, rhs.conj(), others, "H").conj()
    if rhs.ndim == 1:
        return solve_with(system, rhs[:, None], others, trans)[:, 0]
    return system.solve(rhs, *others, adjoint=trans == "H")


class LU:
    """The factorisation that `splu` and `spilu` return. It is computed at the first solve."""

    def __init__(self, op: str, matrix: MatrixLike, **options: Any) -> None:
        entries = square_matrix(op, matrix)
        self.shape: Dims = entries.shape
        system = Incomplete if op == "spilu" else Direct
        self._values, self._system = entries.values, system(op, entries.pattern, **options)

    if not TYPE_CHECKING:  # mypy would take every misspelt name for an attribute

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(
                f"splu: a differentiable factorisation has solve and shape, but no {name}; for a "
                "determinant, use jt.sparse.logdet"
            )

    def solve(self, rhs: MatrixLike, trans: str = "N") -> Var:
        """Solve for a vector or for columns. "T" takes the transpose, and "H" the adjoint."""
        op = self._system.op
        var = right_hand_side(op, self.shape[0], rhs)
        dtype = inexact(self._values.dtype, var.dtype)
        values = as_var(self._values, op, dtype)
        return solve_with(self._system, as_var(var, op, dtype), [values], trans)


def splu(
    A: MatrixLike,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> LU:
    """Factorise a sparse matrix, for repeated solves.

    The result's `solve(rhs, trans="N")` is differentiable in `A` and `rhs`. All its solves and
    their derivatives share one factorisation. The options are SciPy's.
    """
    return LU(
        "splu",
        A,
        permc_spec=permc_spec,
        diag_pivot_thresh=diag_pivot_thresh,
        relax=relax,
        panel_size=panel_size,
        options=options,
    )


def spsolve(
    A: MatrixLike, b: MatrixLike, permc_spec: str | None = None, use_umfpack: bool = True
) -> Var:
    """Solve the sparse system `A @ x = b` by SuperLU.

    As in SciPy, a single column gives a vector. A singular matrix raises `LinAlgError`.
    """
    x = LU("spsolve", A, permc_spec=permc_spec).solve(b)
    return x[:, 0] if x._dims[1:] == (1,) else x


def iterate(op: str, A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any) -> Var:
    """Solve by the Krylov method of SciPy's that `op` names."""
    is_hermitian = op in ("cg", "minres")
    operator, inputs = square_operator(op, A, is_hermitian)
    rhs = right_hand_side(op, operator.shape[0], b)
    if rhs._dims[1:] not in ((), (1,)):
        raise ValueError(f"{op}: b has shape {rhs.shape}; pass one vector, or use spsolve")
    dtype = inexact(operator.dtype, rhs.dtype)
    rhs = as_var(rhs.reshape(-1, 1), op, dtype)
    if isinstance(x0, str):  # "Mb", which SciPy works out
        options["x0"], x0 = x0, None
    guess = np.zeros(len(rhs)) if x0 is None else right_hand_side(op, len(rhs), x0).reshape(-1)
    norm = np.sqrt(np.square(abs(rhs.detach())).sum())
    aids = [as_var(guess, op, dtype), as_var(norm)]
    preconditioner = None
    if M is not None:
        preconditioner, captured = as_preconditioner(op, M, dtype)
        aids += captured
    shift = as_var(lower(options.pop("shift", 0.0)), op, dtype)
    system = Krylov(operator, preconditioner, options)
    return solve(system, [*inputs, shift], aids, rhs)[:, 0]


def cg(
    A: MatrixLike,
    b: VarLike,
    x0: VarLike | Literal["Mb"] | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: object = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Var, int]:
    """Solve `A @ x = b` for a positive definite `A` by conjugate gradients.

    The result is `(x, 0)`, as in SciPy. A derivative is another solve, as accurate as this one. A
    solve that does not converge raises `LinAlgError`.
    """
    return iterate("cg", A, b, x0, M=M, rtol=rtol, atol=atol, maxiter=maxiter, callback=callback), 0
