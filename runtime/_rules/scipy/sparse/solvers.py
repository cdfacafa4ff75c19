"""The solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np
import scipy.sparse.linalg

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.var import Var
from ...._tracer.errors import raise_now
from ...._tracer.operands import shown
from ....sparse import _solvers as solvers
from ....sparse._preconditioners import depends_on_inputs
from ....sparse._systems import Factorised
from ..arguments import signature_of
from .matrices import enter_rule, is_active


def _computed(x: Var) -> Var:
    """Compute a solution now, since a program may expect its error from the call."""
    with reads.following(True):
        raise_now(x)
    return x


def _spsolve(*args: Any, **kwargs: Any) -> Var:
    return _computed(solvers.spsolve(*args, **kwargs))


def _iterate(name: str, *args: Any, **kwargs: Any) -> tuple[Var, int]:
    info = 0  # SciPy's code for success: a solve that has not converged raises
    return _computed(solvers.iterate(name, *args, **kwargs)), info


def _holds_input(A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any) -> bool:
    """Whether a solve is active, counting a preconditioner that closes over an input."""
    if is_active([A, b, x0, M, *options.values()]):
        return True
    return hasattr(M, "matvec") and depends_on_inputs(M, np.ones(M.shape[1], np.asarray(b).dtype))


class _Factors(solvers.LU):
    """The result of `splu`. Its `solve` is a `functools.partial`, as the hooks then follow
    `LinearOperator(shape, lu.solve)`, which they would not for a method of one of our classes."""

    @property
    def solve(self) -> Any:
        return functools.partial(solvers.LU.solve, self)


def _factorise(name: str, *args: Any, **kwargs: Any) -> _Factors:
    options = signature_of(getattr(scipy.sparse.linalg, name)).bind(*args, **kwargs).arguments
    matrix = options.pop("A")
    return _Factors(name, matrix, **shown(options))  # a threshold changes only the rounding


def _solve_constant(lu: Any, rhs: Any, trans: str = "N") -> Var:
    var = solvers.right_hand_side("splu", lu.shape[0], rhs)
    # SuperLU tells its dtype only through its results. With no columns, that costs nothing.
    dtype = lu.solve(np.zeros((lu.shape[0], 0), np.float32)).dtype
    if not np.can_cast(var.dtype, dtype):
        raise TypeError(
            f"splu: cannot solve for {var.dtype} with factors of {dtype}; cast the matrix"
        )
    return solvers.solve_with(Factorised(lu), as_var(var, "splu", dtype), [], trans)


def _refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        f"{name}: its iteration stops when the value has converged, so following it could give a "
        "wrong derivative; use spsolve, cg, minres, gmres or bicgstab, or give it a rule with "
        "jt.primitive"
    )


enter_rule(scipy.sparse.linalg.spsolve, _spsolve)
enter_rule(scipy.sparse.linalg.splu, functools.partial(_factorise, "splu"))
enter_rule(scipy.sparse.linalg.spilu, functools.partial(_factorise, "spilu"))
enter_rule(scipy.sparse.linalg.factorized, lambda A: _Factors("splu", A).solve)
enter_rule(scipy.sparse.linalg.SuperLU.solve, _solve_constant)
for _name in ("bicgstab", "cg", "gmres", "minres"):
    enter_rule(
        getattr(scipy.sparse.linalg, _name), functools.partial(_iterate, _name), _holds_input
    )
for _name in (
    *("bicg", "cgs", "expm_multiply", "gcrotmk", "lgmres"),
    *("lobpcg", "lsmr", "lsqr", "qmr", "tfqmr"),
):
    enter_rule(getattr(scipy.sparse.linalg, _name), functools.partial(_refuse, _name))
