"""Rules for `np.linalg` in followed code, which must give NumPy's signs, dtypes and errors."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from ..._graph import tree
from ..._graph.dispatch import when_active
from ..._graph.var import Var
from ..._tracer import calls, operands
from ..._tracer.errors import raise_now
from ...linalg._small import with_lapacks_signs
from ...linalg._triangle import as_read


def _computed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the version on Vars, and raise its errors at once, so that the user's code can catch
    them."""
    has_signs = function is np.linalg.eigh or function is np.linalg.svd
    with with_lapacks_signs() if has_signs else contextlib.nullcontext():
        result = calls.from_table(function, args, kwargs)
    first = result if type(result) is Var else result[0]
    if type(first) is Var:
        raise_now(first)
    return result


def _as_read(op: str, a: Any, is_upper: bool = False) -> Var:
    """The Hermitian matrix that one triangle of `a` defines. The other triangle gets no
    gradient."""
    return as_read(op, operands.as_vars(a), lower=not is_upper)


for _function in (
    np.linalg.inv,
    np.linalg.lstsq,
    np.linalg.matrix_power,
    np.linalg.solve,
    np.linalg.svdvals,
):
    when_active(_function)(functools.partial(_computed, _function))


@when_active(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    return _computed(np.linalg.cholesky, _as_read("cholesky", a, upper), upper=upper)


def _of_hermitian(function: Any, a: Any, UPLO: str = "L") -> Any:
    return _computed(function, _as_read(function.__name__, a, UPLO in ("U", "u")), UPLO)


when_active(np.linalg.eigh)(functools.partial(_of_hermitian, np.linalg.eigh))
when_active(np.linalg.eigvalsh)(functools.partial(_of_hermitian, np.linalg.eigvalsh))


@when_active(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:  # NumPy's Python then calls eigh
        return calls.run_through(np.linalg.svd, (a, full_matrices, compute_uv, True), {})
    if not compute_uv:
        return _computed(np.linalg.svdvals, a)
    return _computed(np.linalg.svd, a, full_matrices, compute_uv)


@when_active(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, **options: Any) -> Any:
    return _computed(np.linalg.pinv, _as_read("pinv", a) if hermitian else a, rcond, **options)


@functools.cache
def _gives_real_results(function: Any) -> bool:
    """Whether `eig` or `eigvals` gives real arrays for a real spectrum, as before NumPy 2.5."""
    return bool(function(np.eye(1))[0].dtype.kind == "f")


def _real_if_possible(function: Any, a: Any) -> Any:
    result = _computed(function, a)
    parts = tree.leaves(result)
    may_be_real = _gives_real_results(function) and not np.iscomplexobj(operands.blank(a))
    if may_be_real and (parts[0].imag == 0).all():
        return tree.refill(result, (part.real.copy() for part in parts))
    return result


when_active(np.linalg.eig)(functools.partial(_real_if_possible, np.linalg.eig))
when_active(np.linalg.eigvals)(functools.partial(_real_if_possible, np.linalg.eigvals))
