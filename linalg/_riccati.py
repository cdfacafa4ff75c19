"""The algebraic Riccati equations. SciPy solves them, and a derivative is a Lyapunov equation in
the closed loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.convert import as_var
from .._graph.spec import Array
from .._graph.var import Var, VarLike
from . import _lapack
from ._op import (
    Cotangents,
    MatrixOp,
    adjoint,
    common_stack,
    floating,
    hermitian_part,
    in_double,
    matrices,
    require,
    require_finite,
    square_matrices,
    to_stack,
)
from ._solvers import solve_continuous_lyapunov, solve_discrete_lyapunov
from ._triangle import is_hermitian_to_rounding


def _for_rules(solver: Callable[[Var, Var], Var]) -> Callable[..., Any]:
    """Wrap a solver of Vars so that a rule can call it on arrays too."""
    return recordable(solver)(lambda a, q: solver(as_var(a), as_var(q)).data)


_continuous_lyapunov = _for_rules(solve_continuous_lyapunov)
_discrete_lyapunov = _for_rules(solve_discrete_lyapunov)


def _name(discrete: bool) -> str:
    return "solve_discrete_are" if discrete else "solve_continuous_are"


def _gain(inputs: Sequence[Any], x: Any, discrete: bool) -> Any:
    a, b, _, r, e, s = inputs
    b_x = adjoint(b) @ x
    if discrete:
        return np.linalg.solve(r + b_x @ b, b_x @ a + adjoint(s))
    return np.linalg.solve(r, b_x @ e + adjoint(s))


def _solve_one(inputs: Sequence[Array], discrete: bool, balanced: bool) -> Array:
    import scipy.linalg

    a, b, q, r, e, s = inputs
    given_e = None if np.array_equal(e, np.eye(len(e))) else e
    given_s = s if s.any() else None
    solver = getattr(scipy.linalg, _name(discrete))
    x: Array = solver(a, b, hermitian_part(q), hermitian_part(r), given_e, given_s, balanced)
    # Where there is no solution, SciPy may return huge numbers instead of raising.
    poles = np.linalg.eigvals(np.linalg.solve(e, a - b @ _gain(inputs, x, discrete)))
    growth, scale = (abs(poles) - 1, 1) if discrete else (poles.real, abs(poles).max())
    if growth.max() > scale * np.finfo(float).eps ** 0.5:
        raise np.linalg.LinAlgError("the closed loop is unstable")
    return x


def _solve(outputs: list[Array], *inputs: Array, discrete: bool, balanced: bool) -> None:
    op = _name(discrete)
    for x in inputs:
        require_finite(op, x)
    _, _, q, r, _, _ = inputs
    for name, weights in (("q", q), ("r", r)):
        is_hermitian = is_hermitian_to_rounding(weights, widened=False)
        require(op, is_hermitian, f"has a {name} that is not Hermitian", "symmetrise it")
    solved = np.ones(inputs[0].shape[:-2], bool)
    wide = [x.astype(in_double(x.dtype)) for x in inputs]
    for *member, out, flag in _lapack.members(*wide, *outputs, solved):
        try:
            out[...] = _solve_one(member, discrete, balanced)
        except ValueError as error:  # which includes LinAlgError
            flag[...] = False
            fix = "(a, b) must be stabilisable, with no mode on the edge of stability that q misses"
            require(op, solved, f"has no stabilising solution ({str(error).rstrip('.')})", fix)


def _rule(given: Cotangents, discrete: bool, balanced: bool) -> Sequence[Any]:
    """The vjp. The gain is optimal, so its own change drops out of the derivative."""
    (a, b, _, _, e, _), (x,) = given.inputs, given.outputs
    gain = _gain(given.inputs, x, discrete)
    closed = a - b @ gain
    loop = np.linalg.solve(e, closed)
    source = np.linalg.solve(e, adjoint(np.linalg.solve(e, hermitian_part(given.douts[0]))))
    to_q = _discrete_lyapunov(loop, source) if discrete else _continuous_lyapunov(loop, -source)
    through_e, through_loop = 2 * x @ e @ to_q, 2 * x @ closed @ to_q
    to_a, to_e = (through_loop, -through_e) if discrete else (through_e, through_loop)
    to_r, to_s = gain @ to_q @ adjoint(gain), -2 * to_q @ adjoint(gain)
    return [to_a, -to_a @ adjoint(gain), to_q, to_r, to_e, to_s]


_RICCATI = MatrixOp("riccati", _solve, _rule)


def _riccati(
    a: VarLike,
    b: VarLike,
    q: VarLike,
    r: VarLike,
    e: VarLike | None,
    s: VarLike | None,
    **options: bool,
) -> Var:
    op = _name(options["discrete"])
    a, b = square_matrices(op, a), matrices(op, b)
    n, m = a._dims[-1], b._dims[-1]
    e = np.eye(n, dtype=a.dtype) if e is None else e
    s = np.zeros((n, m), a.dtype) if s is None else s
    operands = floating(op, a, b, q, r, e, s)
    cores = {"a": (n, n), "b": (n, m), "q": (n, n), "r": (m, m), "e": (n, n), "s": (n, m)}
    for x, (name, core) in zip(operands, cores.items()):
        if x._dims[-2:] != core:
            raise ValueError(
                f"{op}: {name} has shape {x.shape}; for {n} states and {m} controls it must be "
                f"{core[0]} by {core[1]}"
            )
    stack = common_stack(op, *operands)
    stacked = [to_stack(x, stack) for x in operands]
    return _RICCATI(stacked, [((n, n), operands[0].dtype)], **options)[0]


def solve_continuous_are(
    a: VarLike,
    b: VarLike,
    q: VarLike,
    r: VarLike,
    e: VarLike | None = None,
    s: VarLike | None = None,
    balanced: bool = True,
) -> Var:
    """Solve the continuous-time algebraic Riccati equation.

    The result is the stabilising `x` with `e^H x a + a^H x e - k^H r k + q = 0`, where
    `r k = b^H x e + s^H`. By default `e` is the identity and `s` is zero. `q`, `r` and their
    gradients are Hermitian.
    """
    return _riccati(a, b, q, r, e, s, discrete=False, balanced=balanced)


def solve_discrete_are(
    a: VarLike,
    b: VarLike,
    q: VarLike,
    r: VarLike,
    e: VarLike | None = None,
    s: VarLike | None = None,
    balanced: bool = True,
) -> Var:
    """Solve the discrete-time algebraic Riccati equation.

    The result is the stabilising `x` with `a^H x a - e^H x e - (a^H x b + s) k + q = 0`, where
    `(r + b^H x b) k = b^H x a + s^H`. By default `e` is the identity and `s` is zero. `q`, `r` and
    their gradients are Hermitian.
    """
    return _riccati(a, b, q, r, e, s, discrete=True, balanced=balanced)
