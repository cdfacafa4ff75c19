"""`funmh` and `logm`: functions of Hermitian matrices, exact at repeated eigenvalues.

In the eigenbasis, the k-th derivative along directions `e1 .. ek` is the sum, over their orders,
of `f[w_i0, .., w_ik] e1[i0, i1] .. ek[.., ik]`, where `f[..]` is a divided difference (Daleckii
and Krein). The eigenbasis is a constant: each order is an op whose derivative is the next order.
"""

from __future__ import annotations

import copy
import functools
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
from .._ops.products import matmul
from .._ops.ufuncs import log
from .._ops.views import constant, reshape, with_batch_axis, zeros_for
from .._transforms.derivatives import jvp, require_callable
from .._transforms.tape import Tape
from .._transforms.vmap import traced_example, vmap
from ._op import (
    MatrixOp,
    add_present,
    adjoint,
    conj,
    hermitian_part,
    require,
    require_finite,
    square_matrices,
)
from ._spectral import eigh_any_phase

_RULE = rule_named("funmh").declare([EVERYTHING]).address


# An elementwise function of some points, and of the Vars that it captured.
ScalarFunction = Callable[..., Var]


def _traced(function: Callable[[Any], Any]) -> tuple[ScalarFunction, list[Var]]:
    """The user's function, traced once so that later changes to its closure cannot matter, and
    the Vars that it captured."""
    example = traced_example(constant(1, (1,), np.dtype(float)))
    result = as_var(function(example), "funmh")
    if result.ndim:
        raise ValueError(f"funmh: f turns a number into shape {result.shape}; make it elementwise")
    # Going through `where` puts even a constant result on the tape, and makes it floating.
    tape = Tape([where(example == example, result, 0.0)], [example], lib.HG_FOLLOW_TRACES)

    def replayed(points: Var, *captured: Var) -> Var:
        (values,) = tape.replay_batched([points.reshape(-1)], int(points.size), captured)
        return reshape(as_var(values), points._dims)

    return replayed, tape.side_inputs()


def _along(f: ScalarFunction, index: int) -> ScalarFunction:
    """The derivative of `f` by one argument, along a direction that it takes as a last one."""

    def slope(*arguments: Var) -> Var:
        *point, direction = arguments
        result: Var = jvp(
            lambda x: f(*point[:index], x, *point[index + 1 :]), (point[index],), (direction,)
        )[1]
        return result

    return slope


def _derivative(f: ScalarFunction, points: Var, order: int) -> Var:
    """Of a function of the points alone."""
    for _ in range(order):
        f = _along(f, 0)
    return f(points, *[constant(1, points._dims, points.dtype)] * order)


def _divided_differences(f: ScalarFunction, w: Var, order: int) -> Var:
    """`f[w_i0, .., w_ik]` for all index tuples, of ascending `w`.

    Each entry is the usual quotient, or a quadrature of the k-th derivative that is exact for
    cubics. The quadrature is taken where the two agree within the quotient's rounding error. That
    needs no scale for "close", which only `f` could tell.
    """
    table, eps = f(w), float(np.finfo(w.dtype).eps)
    if order == 0:
        return table
    reach = abs(w).max(-1, keepdims=True)
    error = eps * (abs(table) + reach * abs(_derivative(f, w, 1)))
    for k in range(1, order + 1):
        indices = list(np.sort(np.indices(w._dims[-1:] * (k + 1), dtype=np.int32), axis=0))
        upper, lower = (..., *indices[1:]), (..., *indices[:-1])
        points = [w[..., index] for index in indices]
        gap = points[-1] - points[0]
        quotient = (table[upper] - table[lower]) / gap
        rounding = (error[upper] + error[lower]) / gap

        at_values = _derivative(f, w, k) / math.factorial(k)
        centre = _derivative(f, sum(points[1:], points[0]) / (k + 1), k) / math.factorial(k)
        curvature = sum(at_values[..., index] for index in indices) / (k + 1) - centre
        quadrature = centre + curvature / (k + 2)

        is_close = (gap == 0) | (abs(quadrature - quotient) < 4 * rounding) & (rounding < np.inf)
        table = where(is_close, quadrature, quotient)
        error = where(is_close, np.fmin(abs(curvature), rounding) + eps * abs(centre), rounding)
    return table


def _contract(table: Var, v: Var, directions: Sequence[Var]) -> Var:
    precision = np.finfo(v.dtype).dtype
    is_complex = table.dtype.kind == "c"
    table = as_var(table, "funmh", np.result_type(precision, 1j) if is_complex else precision)
    if not directions:
        return matmul(v * table[..., None, :], adjoint(v))
    rotated, path = [adjoint(v) @ e @ v for e in directions], range(len(directions) + 1)
    terms = []
    for ordered in itertools.permutations(rotated):
        links = (item for i, e in enumerate(ordered) for item in (e, [..., i, i + 1]))
        terms.append(einsum(table, [..., *path], *links, [..., 0, path[-1]]))
    return v @ sum(terms[1:], terms[0]) @ adjoint(v)


class _Derivative(Op):
    """The k-th derivative of the matrix function. Its inputs are the matrix, the k directions and
    what `f` captured; then the eigenvalues, the eigenvectors and the result, which it aliases."""

    name = "funmh"

    def __init__(self, f: ScalarFunction, order: int) -> None:
        self.f = f
        self.order = order
        self.n_batch_axes = 0

    @classmethod
    def build(
        cls,
        f: ScalarFunction,
        spectrum: Sequence[Var],
        directions: Sequence[Var],
        captured: Sequence[Var],
    ) -> Var:
        a, w, v = spectrum
        with no_grad():
            table = _divided_differences(lambda points: f(points, *captured), w, len(directions))
            result = _contract(table, v, directions)
        return cls(f, len(directions))._alias([a, *directions, *captured, w, v, result])

    def _alias(self, inputs: Sequence[Var]) -> Var:
        return glue.host_op(_RULE, self, None, inputs, len(inputs) - 3, 1)[0]

    def _split(self, inputs: Sequence[Var]) -> tuple[list[Var], list[Var], list[Var]]:
        a, *others, w, v, _ = inputs
        return [a, w, v], others[: self.order], others[self.order :]

    def _push(self, index: int, inputs: Sequence[Var], tangent: Var) -> Var:
        spectrum, directions, captured = self._split(inputs)
        if index > self.order:
            return self.build(
                _along(self.f, index - self.order), spectrum, directions, [*captured, tangent]
            )
        others = [e for place, e in enumerate(directions, 1) if place != index]
        return self.build(self.f, spectrum, [tangent, *others], captured)

    def _pull(self, index: int, inputs: Sequence[Var], cotangent: Var) -> Var:
        spectrum, directions, captured = self._split(inputs)
        if index <= self.order:
            others = [adjoint(e) for place, e in enumerate(directions, 1) if place != index]
            return self.build(lambda *x: conj(self.f(*x)), spectrum, [cotangent, *others], captured)
        x = inputs[index]  # a captured Var, which is small: one forward derivative per element
        units = np.eye(x.size, dtype=x.dtype).reshape(x.size, *x._dims)
        gradient: Var = add_present(
            zeros_for(x),
            *(
                unit * (conj(cotangent) * self._push(index, inputs, as_var(unit))).real.sum()
                for unit in ([*units, *1j * units] if x.dtype.kind == "c" else units)
            ),
        )
        return gradient

    def _each(self, rule: Callable[..., Var], step: Step, index: int, derivative: Var) -> Var:
        rule = functools.partial(rule, index)
        for _ in range(self.n_batch_axes):
            rule = vmap(rule)
        return rule(step.inputs, derivative)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        return [
            self._each(self._pull, step, i, cotangents[0]) if on else None
            for i, on in enumerate(step.active)
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return [
            add_present(
                *(
                    self._each(self._push, step, i, t)
                    for i, t in enumerate(tangents)
                    if t is not None
                )
            )
        ]

    def is_linear(self, step: Step) -> bool:
        return sum(step.active) == 1 and any(step.active[1 : self.order + 1])

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        batched = copy.copy(self)
        batched.n_batch_axes += 1
        return [batched._alias(with_batch_axis(inputs, step, batch))]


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
    f, captured = _traced(function)
    return _Derivative.build(f, [hermitian_part(a), w, v], [], captured)


def funmh(a: Any, f: Callable[[Any], Any]) -> Var:
    """`v @ diag(f(w)) @ v.conj().mT` for Hermitian `a` with eigenvalues `w` and vectors `v`.

    `f` is an elementwise function written with NumPy functions. It may use other small Vars, which
    get their gradients too. The gradient by `a` is Hermitian.
    """
    require_callable("funmh", f)
    return _apply("funmh", a, f)


def logm(a: Any) -> Var:
    """The logarithm of Hermitian positive definite matrices. Any other input raises."""
    return _apply("logm", a, log)
