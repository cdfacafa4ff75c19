"""`scipy.linalg.blas`. Each formula has the names and defaults of SciPy's wrapper."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.linalg import blas

from .... import linalg
from ...._graph.var import Var
from ...._ops.elementwise import where
from ....linalg._op import adjoint, conj
from ....linalg._systems import Triangular
from ....linalg._triangle import as_read
from .adapter import unsupported
from .routines import formula_of

formula = functools.partial(formula_of, blas)


def _elements(x: Var, n: int | None, offset: int, step: int) -> slice:
    """Where a vector lies in its array. With a negative step, BLAS starts from the far end."""
    n = (len(x) - offset) // abs(step) if n is None else n
    if n <= 0:
        return slice(0)
    last = offset + (n - 1) * abs(step)
    return (
        slice(offset, last + 1, step)
        if step > 0
        else slice(last, offset - 1 if offset else None, step)
    )


def _vector(x: Var, n: int | None, offset: int, step: int) -> Var:
    return x if (n, offset, step) == (None, 0, 1) else x[_elements(x, n, offset, step)]


def _with_vector(x: Var, vector: Var, offset: int, step: int) -> Var:
    """A copy of `x` with a new vector in it."""
    if len(vector) == len(x) and step == 1:
        return vector
    x = x.copy()
    x[_elements(x, len(vector), offset, step)] = vector
    return x


def _require_forward(op: str, step: int) -> None:
    if step < 0:  # builds of BLAS disagree on a negative step
        raise unsupported(f"blas.{op}", f"incx={step}", "use a positive one")


def _transposed(a: Var, trans: int) -> Var:
    return adjoint(a) if trans == 2 else a.T if trans else a


def _accumulated(term: Var, beta: Var | None, c: Var | None) -> Var:
    """`term + beta * c`. Where beta is 0, `c` may hold anything, as from `np.empty`."""
    if beta is None or c is None:
        return term
    return term + beta * where((beta != 0) | np.isfinite(c), c, 0)


def is_in_triangle(a: Var, lower: int) -> Any:
    mask = np.tri(len(a), dtype=bool)
    return mask if lower else mask.T


def _symmetric(a: Var, lower: int) -> Var:
    return where(is_in_triangle(a, lower), a, a.T)


def _triangular(a: Var, lower: int, diag: int) -> Var:
    a = a[: min(a._dims), : min(a._dims)]
    a = where(is_in_triangle(a, lower), a, 0)
    return where(np.eye(len(a), dtype=bool), 1, a) if diag else a


def substitute(a: Var, b: Var, lower: int, trans: int = 0, unit: int = 0) -> Var:
    """Solve with a triangle of `a`. As in BLAS, a zero on its diagonal gives inf or NaN."""
    system = Triangular(None, bool(lower), bool(unit))
    return system.build(b, conj(a) if trans == 1 else a, adjoint=bool(trans))


# ---- Vectors ----


@formula("dot dotu")
def _dot(
    x: Var, y: Var, n: Any = None, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1
) -> Var:
    x = _vector(x, n, offx, incx)
    return x @ _vector(y, len(x), offy, incy)


@formula("dotc")
def _dotc(
    x: Var, y: Var, n: Any = None, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1
) -> Var:
    return _dot(conj(x), y, n, offx, incx, offy, incy)


@formula("axpy")
def _axpy(
    x: Var,
    y: Var,
    n: Any = None,
    a: Any = 1,
    offx: int = 0,
    incx: int = 1,
    offy: int = 0,
    incy: int = 1,
) -> Var:
    x = _vector(x, n, offx, incx)
    return _with_vector(y, a * x + _vector(y, len(x), offy, incy), offy, incy)


@formula("scal")
def _scal(a: Var, x: Var, n: Any = None, offx: int = 0, incx: int = 1) -> Var:
    _require_forward("scal", incx)
    return _with_vector(x, a * _vector(x, n, offx, incx), offx, incx)


@formula("nrm2")
def _nrm2(x: Var, n: Any = None, offx: int = 0, incx: int = 1) -> Var:
    _require_forward("nrm2", incx)
    x = _vector(x, n, offx, incx)
    largest = abs(x.detach()).max() if x.size else 1  # dividing by it keeps squares in range
    scale = where((largest > 0) & np.isfinite(largest), largest, 1)
    return scale * linalg.norm(x / scale)


@formula("asum")
def _asum(x: Var, n: Any = None, offx: int = 0, incx: int = 1) -> Var:
    _require_forward("asum", incx)
    x = _vector(x, n, offx, incx)
    return (abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)).sum()


# ---- A matrix and vectors ----


@formula("gemv")
def _gemv(
    alpha: Var,
    a: Var,
    x: Var,
    beta: Var | None = None,
    y: Any = None,
    offx: int = 0,
    incx: int = 1,
    offy: int = 0,
    incy: int = 1,
    trans: int = 0,
) -> Var:
    a = _transposed(a, trans)
    rows, columns = a._dims
    term = alpha * (a @ _vector(x, columns, offx, incx))
    if y is None:
        y = np.zeros_like(term, shape=offy + 1 + (rows - 1) * abs(incy))
    return _with_vector(y, _accumulated(term, beta, _vector(y, rows, offy, incy)), offy, incy)


def _enter_with_full_matrix(names: str, general: Any, full: Any) -> None:
    """Enter routines that equal `general` on the matrix that `full` builds from a triangle of
    `a`."""

    @formula(names)
    def of_triangle(a: Var, lower: int = 0, **others: Any) -> Any:
        return general(a=full(a, lower), **others)


def _hermitian(a: Var, lower: int) -> Var:
    return as_read("blas", a, bool(lower))


_enter_with_full_matrix("symv", _gemv, _symmetric)
_enter_with_full_matrix("hemv", _gemv, _hermitian)


@formula("ger geru")
def _ger(alpha: Var, x: Var, y: Var, incx: int = 1, incy: int = 1, a: Var | None = None) -> Var:
    term = (alpha * x[::incx])[:, None] * y[::incy]
    return term if a is None else a + term


@formula("gerc")
def _gerc(y: Var, **others: Any) -> Var:
    return _ger(y=conj(y), **others)


@formula("trmv")
def _trmv(
    a: Var, x: Var, offx: int = 0, incx: int = 1, lower: int = 0, trans: int = 0, diag: int = 0
) -> Var:
    product = _transposed(_triangular(a, lower, diag), trans) @ _vector(x, len(a), offx, incx)
    return _with_vector(x, product, offx, incx)


@formula("trsv")
def _trsv(
    a: Var, x: Var, offx: int = 0, incx: int = 1, lower: int = 0, trans: int = 0, diag: int = 0
) -> Var:
    solution = substitute(a, _vector(x, len(a), offx, incx)[:, None], lower, trans, diag)
    return _with_vector(x, solution[:, 0], offx, incx)


# ---- Matrices ----


@formula("gemm")
def _gemm(
    alpha: Var,
    a: Var,
    b: Var,
    beta: Var | None = None,
    c: Var | None = None,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Var:
    return _accumulated(alpha * (_transposed(a, trans_a) @ _transposed(b, trans_b)), beta, c)


def _on_one_side(a: Var, b: Var, side: int = 0, **others: Any) -> Var:
    return _gemm(a=b, b=a, **others) if side else _gemm(a=a, b=b, **others)


_enter_with_full_matrix("symm", _on_one_side, _symmetric)
_enter_with_full_matrix("hemm", _on_one_side, _hermitian)


@formula("syrk")
def _syrk(
    alpha: Var,
    a: Var,
    beta: Var | None = None,
    c: Var | None = None,
    trans: int = 0,
    lower: int = 0,
) -> Var:
    full = _accumulated(alpha * (a.T @ a if trans else a @ a.T), beta, c)
    return where(is_in_triangle(full, lower), full, 0 if c is None else c)


@formula("trmm")
def _trmm(
    alpha: Var, a: Var, b: Var, side: int = 0, lower: int = 0, trans_a: int = 0, diag: int = 0
) -> Var:
    n = b._dims[side]
    a = _transposed(_triangular(a[:n, :n], lower, diag), trans_a)
    return alpha * (b @ a if side else a @ b)


@formula("trsm")
def _trsm(
    alpha: Var, a: Var, b: Var, side: int = 0, lower: int = 0, trans_a: int = 0, diag: int = 0
) -> Var:
    if side:
        return substitute(a.T, alpha * b.T, not lower, trans_a, diag).T
    return substitute(a, alpha * b, lower, trans_a, diag)
