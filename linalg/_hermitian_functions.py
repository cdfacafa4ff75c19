"""`funmh` and `logm`: functions of Hermitian matrices, exact at repeated eigenvalues.

In the eigenbasis, the k-th derivative along directions `e1 .. ek` is the sum, over their orders,
of `f[w_i0, .., w_ik] e1[i0, i1] .. ek[.., ik]`, where `f[..]` is a divided difference (Daleckii
and Krein). The eigenbasis is a constant: each order is an op whose derivative is the next order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.convert import as_var
from .._core.engine import glue, lib
from .._core.flags import no_grad
from .._core.op import EVERYTHING, Batch, Derivatives, Op, Step, rule_named
from .._core.spec import Array
from .._core.var import Var
from .._ops.einsum import einsum
from .._ops.elementwise import where
from .._ops.ufuncs import log
from .._ops.views import broadcast, constant, reshape, with_batch_axis
from .._transforms.derivatives import jvp, require_callable
from .._transforms.tape import Tape
from .._transforms.vmap import traced_example
from ._op import MatrixOp, adjoint, conj, hermitian_part, require, require_finite, square_matrices
from ._spectral import eigh_any_phase

_RULE = rule_named("funmh").declare([EVERYTHING]).address


class _ScalarFunction:
    """The user's function, traced once, so that later changes to its closure cannot matter."""

    def __init__(self, function: Callable[[Any], Any], like: Var) -> None:
        example = traced_example(constant(1, (1,), like.dtype))
        result = as_var(function(example), "funmh")
        if result.ndim:
            raise ValueError(
                f"funmh: f turns one number into shape {result.shape}; make it elementwise"
            )
        self.tape = Tape([result], [example], lib.HG_FOLLOW_TRACES)
        self.constant = glue.pin(result) if self.tape.roots[0] is None else None

    def __call__(self, points: Var, order: int = 0) -> Var:
        """The derivative of that order at each point."""
        if order:
            slope: Var = jvp(lambda x: self(x, order - 1), (points,), (np.ones_like(points),))[1]
            return slope
        (values,) = self.tape.replay_batched([reshape(points, (points.size,))], int(points.size))
        result = (
            broadcast(as_var(self.constant), points._dims)
            if values is None
            else reshape(values, points._dims)
        )
        return result if result._handle.spec.is_inexact else as_var(result, "funmh", points.dtype)


def _divided_differences(f: _ScalarFunction, w: Var, order: int) -> Var:
    """`f[w_i0, .., w_ik]` for all index tuples, of ascending `w`.

    Each entry is the usual quotient, or a quadrature of the k-th derivative that is exact for
    cubics. The quadrature is taken where the two agree within the quotient's rounding error. That
    needs no scale for "close", which only `f` could tell.
    """
    table, eps = f(w), float(np.finfo(w.dtype).eps)
    if order == 0:
        return table
    reach = abs(w).max(-1, keepdims=True)
    with no_grad():
        error = eps * (abs(table) + reach * abs(f(w, 1)))
    for k in range(1, order + 1):
        indices = list(np.sort(np.indices(w._dims[-1:] * (k + 1), dtype=np.int32), axis=0))
        upper, lower = (..., *indices[1:]), (..., *indices[:-1])
        points = [w[..., index] for index in indices]
        gap = points[-1] - points[0]
        divisor = where(gap == 0, 1, gap)
        quotient = (table[upper] - table[lower]) / divisor

        at_values = f(w, k) / math.factorial(k)
        centre = f(sum(points[1:], points[0]) / (k + 1), k) / math.factorial(k)
        curvature = sum(at_values[..., index] for index in indices) / (k + 1) - centre
        quadrature = centre + curvature / (k + 2)
        with no_grad():
            rounding = (error[upper] + error[lower]) / divisor
            is_close = (gap == 0) | (abs(quadrature - quotient) < 4 * rounding) & (
                rounding < np.inf
            )
            error = where(
                is_close,
                np.fmin(abs(curvature), where(gap == 0, 0, rounding)) + eps * abs(centre),
                rounding,
            )
        table = where(is_close, quadrature, quotient)
    return table


class _Derivative(Op):
    """Its inputs: the matrix; the result, made of ordinary ops that are differentiable in all else;
    the eigenvalues and vectors; the directions; and the result again, which it aliases."""

    name = "funmh"

    def __init__(self, f: _ScalarFunction, conjugated: bool) -> None:
        self.f = f
        self.conjugated = conjugated

    def build(self, a: Var, w: Var, v: Var, directions: Sequence[Var]) -> Var:
        table = _divided_differences(self.f, w, len(directions))
        table = conj(table) if self.conjugated else table
        precision = np.result_type(v.dtype, 1j if table.dtype.kind == "c" else 1)
        table = as_var(
            table, "funmh", precision if table.dtype.kind == "c" else np.finfo(precision).dtype
        )
        if directions:
            rotated = [adjoint(v) @ direction @ v for direction in directions]
            path = range(len(directions) + 1)
            inner = sum(
                einsum(
                    table,
                    [..., *path],
                    *(x for i, e in enumerate(chain) for x in (e, [..., i, i + 1])),
                    [..., 0, path[-1]],
                )
                for chain in itertools.permutations(rotated)
            )
            result = v @ inner @ adjoint(v)
        else:
            result = v * table[..., None, :] @ adjoint(v)
        return self._alias([a, result, w, v, *directions, result])

    def _alias(self, inputs: Sequence[Var]) -> Var:
        return glue.host_op(_RULE, self, None, inputs, 2, 1)[0]

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        (a, _, w, v, *directions, _), (g,) = step.inputs, cotangents
        if not step.active[0]:
            return [None, g]
        return [
            _Derivative(self.f, not self.conjugated).build(a, w, v, [g, *map(adjoint, directions)]),
            g,
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (a, _, w, v, *directions, _), (moved, through_result, *_) = step.inputs, tangents
        if moved is None:
            return [through_result]
        slope = self.build(a, w, v, [moved, *directions])
        return [slope if through_result is None else slope + through_result]

    def is_linear(self, step: Step) -> bool:
        return not step.active[0]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self._alias(with_batch_axis(inputs, step, batch))]


def _check_hermitian(outputs: list[Array], a: Array, caller: str) -> None:
    require_finite(caller, a)
    asymmetry, size = (abs(x).max(axis=(-2, -1)) for x in (a - adjoint(a), a))
    is_hermitian = asymmetry <= size * np.finfo(a.dtype).eps ** 0.5
    require(caller, is_hermitian, "is not Hermitian", "pass (a + a.conj().mT) / 2 if it should be")
    outputs[0][...] = hermitian_part(a)


def _check_positive(outputs: list[Array], values: Array) -> None:
    is_positive = (values > 0).all(axis=(-2, -1))
    require("logm", is_positive, "is not positive definite", "add a multiple of the identity")
    outputs[0][...] = values


_CHECK_HERMITIAN = MatrixOp("check_hermitian", _check_hermitian)
_CHECK_POSITIVE = MatrixOp("check_positive", _check_positive)


def _apply(op: str, a: Any, function: Callable[[Any], Any]) -> Var:
    a = square_matrices(op, a)
    (checked,) = _CHECK_HERMITIAN([a], [(a._dims[-2:], a.dtype)], caller=op)
    w, v = (factor.stop_grad() for factor in eigh_any_phase(op, checked))
    if op == "logm":
        w = _CHECK_POSITIVE([w[..., None]], [((w._dims[-1], 1), w.dtype)])[0][..., 0]
    w = w.astype(float).stop_grad()  # differences of float32 values would keep too few digits
    if not a._dims[-1]:
        return hermitian_part(a)  # type: ignore[no-any-return]
    return _Derivative(_ScalarFunction(function, w), False).build(hermitian_part(a), w, v, [])


def funmh(a: Any, f: Callable[[Any], Any]) -> Var:
    """`v @ diag(f(w)) @ v.conj().mT` for Hermitian `a` with eigenvalues `w` and vectors `v`.

    `f` is an elementwise function written with NumPy functions. It may use other 0-d Vars, which
    get their gradients too. The gradient by `a` is Hermitian.
    """
    require_callable("funmh", f)
    return _apply("funmh", a, f)


def logm(a: Any) -> Var:
    """The logarithm of Hermitian positive definite matrices. Any other input raises."""
    return _apply("logm", a, log)
