"""Matrices that are made of blocks or of vectors, and tests of symmetry."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from .... import linalg
from ...._graph.dispatch import instead_of
from ...._graph.var import Var
from ...._tracer import calls
from ....linalg._op import adjoint, square_matrices
from ....linalg._solvers import solve_general
from .adapter import VERSION, at_least, rule_for, to_var


def _vectors(x: Var, stacks_since: tuple[int, int]) -> Var:
    """An argument as a stack of vectors, or flattened in releases before `stacks_since`."""
    return at_least(1, x) if stacks_since <= VERSION else x.reshape(-1)


@rule_for(scipy.linalg.block_diag)
def _block_diag(arrs: tuple[Any, ...]) -> Var:
    return linalg.block_diag(*map(to_var, arrs))


@rule_for(scipy.linalg.toeplitz, "c", "r")
def _toeplitz(c: Var, r: Var | None = None) -> Var:
    row = None if r is None else _vectors(r, stacks_since=(1, 17))
    return linalg.toeplitz(_vectors(c, stacks_since=(1, 17)), row)


@rule_for(scipy.linalg.circulant, "c")
def _circulant(c: Var) -> Var:
    c = _vectors(c, stacks_since=(1, 15))
    return linalg.toeplitz(c, np.roll(c[..., ::-1], 1, -1))


@rule_for(scipy.linalg.hankel, "c", "r")
def _hankel(c: Var, r: Var | None = None) -> Var:
    c = _vectors(c, stacks_since=(1, 19))
    last_row = np.zeros_like(c) if r is None else _vectors(r, stacks_since=(1, 19))
    return linalg.toeplitz(c[..., ::-1], last_row)[..., ::-1, :]


@rule_for(scipy.linalg.solve_toeplitz, "b")
def _solve_toeplitz(c_or_cr: Any, b: Var) -> Var:
    vectors = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    a = _toeplitz(*map(to_var, vectors))
    return solve_general(a, b.astype(np.result_type(b.dtype, float)), b.ndim == 1)


def _enter_symmetry_test(function: Any, mirror: Callable[[Var], Var]) -> None:
    # Older releases compile these, and a compiled function is not asked for its rule.
    instead_of(function)(functools.partial(calls.call_library, function))

    @rule_for(function, "a")
    def is_own_mirror(a: Var, atol: float | None = None, rtol: float | None = None) -> Any:
        a = square_matrices(function.__name__, a)
        close: Any = np.isclose(a, mirror(a), rtol=rtol or 0, atol=atol or 0)
        return close.all((-2, -1))


_enter_symmetry_test(scipy.linalg.issymmetric, lambda a: a.mT)
_enter_symmetry_test(scipy.linalg.ishermitian, adjoint)
