"""Linear systems, dense and banded, least squares and matrix equations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from .... import linalg
from ...._graph.convert import as_var
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.reductions import squared_magnitude
from ...._tracer.errors import holds
from ....linalg._least_squares import default_cutoff, truncated_inverse
from ....linalg._op import floating, in_double, matrices, square_matrices
from ....linalg._solvers import solve_general
from ....linalg._spectral import svd_any_phase
from ....linalg._triangle import as_read
from ....linalg._triangular import cholesky_factor
from .adapter import VERSION, as_typed_by, at_least, require_choice, rule_for

_DEFINITE = ("pos", "positive definite")
_HERMITIAN = ("her", "hermitian", *_DEFINITE)
_SYMMETRIC = ("sym", "symmetric")
# The lowest and the highest diagonal that is read.
_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (-1, 1),
    "upper triangular": (0, np.inf),
    "lower triangular": (-np.inf, 0),
}
_STRUCTURES = (None, "gen", "general", "banded", *_HERMITIAN, *_SYMMETRIC, *_BANDS)


def _as_assumed(op: str, a: Var, assume_a: str | None, lower: bool) -> Var:
    """The full matrix that `assume_a` implies, built from the entries that SciPy reads."""
    require_choice(op, "assume_a", assume_a, _STRUCTURES)
    a = square_matrices(op, a)
    if assume_a in _HERMITIAN:
        return as_read(op, a, lower)
    if assume_a not in (*_SYMMETRIC, *_BANDS):
        return a
    offsets = np.arange(a._dims[-1]) - np.arange(a._dims[-1])[:, None]
    if assume_a in _SYMMETRIC:
        return where(offsets <= 0 if lower else offsets >= 0, a, a.mT)
    lowest, highest = _BANDS[assume_a]
    return where((lowest <= offsets) & (offsets <= highest), a, 0)


def _solve_definite(op: str, a: Var, b: Any) -> Var:
    return linalg.cho_solve((cholesky_factor(a, upper=False, widen=False, caller=op), True), b)


@rule_for(scipy.linalg.solve, "a", "b")
def _solve(
    a: Var, b: Var, lower: bool = False, assume_a: str | None = None, transposed: bool = False
) -> Var:
    a, b = floating("solve", at_least(2, a), at_least(1, b))
    a = _as_assumed("solve", a, assume_a, lower)
    a = a.mT if transposed else a
    if a.size == 1 and b.ndim == 1:  # SciPy divides a vector of any length by a number
        return solve_general(a, b[None], False)[..., 0, :]
    if assume_a in _DEFINITE:
        return _solve_definite("solve", a, b)
    return solve_general(a, b, b.ndim == 1)


@rule_for(scipy.linalg.inv, "a")
def _inv(a: Var, assume_a: str | None = None, lower: bool = False) -> Var:
    read = _as_assumed("inv", a, assume_a, lower)
    identity = np.eye(a._dims[-1], dtype=read.dtype)
    if assume_a in _DEFINITE:
        return _solve_definite("inv", read, identity)
    if assume_a == "diagonal":  # SciPy leaves the other entries as they are
        return where(identity == 1, linalg.inv(read), a)
    return linalg.inv(read)


rule_for(scipy.linalg.solve_triangular, "a", "b")(linalg.solve_triangular)
rule_for(scipy.linalg.lu_solve, "b", pair="lu_and_piv")(linalg.lu_solve)


def _with_one_flag(op: str, factor_and_lower: tuple[Var, Any]) -> tuple[Var, bool]:
    """A factor with one `lower`, which SciPy's `cho_factor` repeats for each matrix of a stack."""
    factor, lower = factor_and_lower
    if np.any(lower) != np.all(lower):
        raise ValueError(f"{op}: lower differs within the stack; use the same triangle for all")
    return factor, bool(np.all(lower))


@rule_for(scipy.linalg.cho_solve, "b", pair="c_and_lower")
def _cho_solve(c_and_lower: tuple[Var, Any], b: Var) -> Var:
    return linalg.cho_solve(_with_one_flag("cho_solve", c_and_lower), b)


# ---- Bands ----

rule_for(scipy.linalg.solve_banded, "ab", "b")(linalg.solve_banded)
rule_for(scipy.linalg.solveh_banded, "ab", "b")(linalg.solveh_banded)
rule_for(scipy.linalg.cholesky_banded, "ab")(linalg.cholesky_banded)
rule_for(scipy.linalg.cho_solve_banded, "b", pair="cb_and_lower")(linalg.cho_solve_banded)


# ---- Least squares ----


@rule_for(scipy.linalg.lstsq, "a", "b")
def _lstsq(a: Var, b: Var, cond: float | None = None, lapack_driver: str | None = None) -> Any:
    require_choice("lstsq", "lapack_driver", lapack_driver, (None, "gelsd", "gelsy", "gelss"))
    a, b = floating("lstsq", a, b)
    x, _, rank, s = linalg.lstsq(a, b, float(np.finfo(a.dtype).eps) if cond is None else cond)
    rows, columns = a._dims[-2:]
    has_residues, rank = rows > columns and lapack_driver != "gelsy", rank.astype(int)
    # Since SciPy 1.18, the shape of the residues does not depend on the rank.
    if has_residues and (VERSION >= (1, 18) or holds((rank == columns).all())):
        misfit = b[:, None] - a @ x[..., None] if b.ndim == 1 else b - a @ x
        residues = where(rank[..., None] == columns, squared_magnitude(misfit).sum(-2), np.nan)
        residues = residues[..., 0][()] if b.ndim == 1 else residues
        residues = residues.astype(x.dtype) if VERSION >= (1, 18) else residues
    else:
        residues = as_var(np.empty((*rank._dims, 0), x.dtype))
    return x, residues, rank, None if lapack_driver == "gelsy" else s


def _pseudo_inverse(op: str, a: Var, atol: Any, rtol: Any, return_rank: bool) -> Any:
    atol, rtol = 0.0 if atol is None else atol, default_cutoff(a) if rtol is None else rtol
    if atol < 0 or rtol < 0:
        raise ValueError(f"{op}: atol is {atol} and rtol is {rtol}; neither may be negative")
    factors = svd_any_phase(op, a.detach())
    _, singular_values, _ = factors
    kept = singular_values > atol + rtol * singular_values[..., :1]
    inverse = truncated_inverse(a, factors, kept)
    return (inverse, kept.sum(-1)) if return_rank else inverse


@rule_for(scipy.linalg.pinv, "a")
def _pinv(a: Var, atol: Any = None, rtol: Any = None, return_rank: bool = False) -> Any:
    return _pseudo_inverse("pinv", matrices("pinv", a), atol, rtol, return_rank)


@rule_for(scipy.linalg.pinvh, "a")
def _pinvh(
    a: Var, atol: Any = None, rtol: Any = None, lower: bool = True, return_rank: bool = False
) -> Any:
    return _pseudo_inverse("pinvh", as_read("pinvh", a, lower), atol, rtol, return_rank)


# ---- Matrix equations ----

rule_for(scipy.linalg.solve_sylvester, "a", "b", "q")(linalg.solve_sylvester)


@rule_for(scipy.linalg.solve_continuous_lyapunov, "a", "q")
def _solve_continuous_lyapunov(a: Var, q: Var) -> Var:
    return linalg.solve_continuous_lyapunov(at_least(2, a), at_least(2, q))


@rule_for(scipy.linalg.solve_discrete_lyapunov, "a", "q")
def _solve_discrete_lyapunov(a: Var, q: Var, method: str | None = None) -> Var:
    choices = (None, "direct", "bilinear")
    require_choice("solve_discrete_lyapunov", "method", method and method.lower(), choices)
    a, q = as_typed_by(scipy.linalg.solve_discrete_lyapunov, a, q)
    return linalg.solve_discrete_lyapunov(at_least(2, a), at_least(2, q))


def _enter_riccati(function: Any, solver: Any) -> None:
    @rule_for(function, "a", "b", "q", "r", "e", "s")
    def in_double_precision(
        a: Var,
        b: Var,
        q: Var,
        r: Var,
        e: Var | None = None,
        s: Var | None = None,
        balanced: bool = True,
    ) -> Any:
        given = (None if x is None else at_least(2, x) for x in (b, q, r, e, s))
        return solver(at_least(2, a.astype(in_double(a.dtype))), *given, balanced)


_enter_riccati(scipy.linalg.solve_continuous_are, linalg.solve_continuous_are)
_enter_riccati(scipy.linalg.solve_discrete_are, linalg.solve_discrete_are)
