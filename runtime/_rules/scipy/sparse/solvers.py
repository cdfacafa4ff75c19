"""The solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np
import scipy.sparse.linalg

from ...._graph.convert import as_var
from ...._graph.var import Var
from ...._tracer.operands import shown
from ....sparse import _solvers as solvers
from ....sparse._systems import Factorised
from ..arguments import signature_of
from .matrices import computed, enter_iteration, enter_rule


def _spsolve(*args: Any, **kwargs: Any) -> Var:
    return computed(solvers.spsolve(*args, **kwargs))


def _iterate(name: str, *args: Any, **kwargs: Any) -> tuple[Var, int]:
    info = 0  # SciPy's code for success: a solve that has not converged raises
    return computed(solvers.iterate(name, *args, **kwargs)), info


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
    enter_iteration(getattr(scipy.sparse.linalg, _name), functools.partial(_iterate, _name))
for _name in ("bicg", "cgs", "gcrotmk", "lgmres", "lsmr", "lsqr", "qmr", "tfqmr"):
    enter_iteration(getattr(scipy.sparse.linalg, _name), functools.partial(_refuse, _name))
