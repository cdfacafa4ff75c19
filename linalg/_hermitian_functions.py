"""`funmh`: functions of Hermitian matrices, exact at repeated eigenvalues.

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

from .. import _pickling
from .._graph.convert import as_var
from .._graph.flags import no_grad
from .._graph.op import Derivatives, Step
from .._graph.spec import Array
from .._graph.var import Var, VarLike, twin
from .._graph.wrapper import require_callable
from .._ops.einsum import einsum
from .._ops.elementwise import where
from .._ops.products import matmul
from .._ops.views import constant, reshape, zeros_for
from .._program.custom import CustomRule, Given
from .._program.mapping import map_over
from .._program.program import record
from .._transforms.derivatives import unchecked_tangent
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

__getattr__ = _pickling.moved(__name__, "linalg.logm")

# An elementwise function of some points, and of the Vars that it captured.
ScalarFunction = Callable[..., Var]


def _traced(function: Callable[[Var], VarLike]) -> tuple[ScalarFunction, list[Var]]:
    """The user's function, traced once so that later changes to its closure cannot matter, and
    the Vars that it captured."""

    def of_one_point(x: Var) -> Var:
        result = as_var(function(twin(x)), "funmh")
        if result.ndim:
            raise ValueError(
                f"funmh: f turns a number into shape {result.shape}; make it elementwise"
            )
        # Going through `where` makes even a constant result depend on x, and floating.
        return where(x == x, result, 0.0)

    program, captured = record("funmh", of_one_point, constant(1, (), np.dtype(float)))

    def replayed(points: Var, *captured: Var) -> Var:
        (values,) = map_over(lambda x: program.build(captured, [x]), (reshape(points, (-1,)),), 0)
        return reshape(values, points._dims)

    return replayed, captured


def _along(f: ScalarFunction, index: int) -> ScalarFunction:
    """The derivative of `f` by one argument, as a function that takes the direction as a further,
    last argument."""

    def slope(*arguments: Var) -> Var:
        *point, direction = arguments
        return unchecked_tangent(
            lambda x: f(*point[:index], x, *point[index + 1 :]), point[index], direction
        )

    return slope


def _derivative(f: ScalarFunction, points: Var, order: int) -> Var:
    """A derivative of `f` of the given order, at each point. `f` takes only the points."""
    for _ in range(order):
        f = _along(f, 0)
    return f(points, *[constant(1, points._dims, points.dtype)] * order)


def _divided_differences(f: ScalarFunction, w: Var, order: int) -> Var:
    """`f[w_i0, .., w_ik]` for all index tuples, of ascending `w`.

    Each entry is the usual quotient, or a quadrature of the k-th derivative that is exact for
    cubics. The quadrature is taken where the two agree within the quotient's rounding error, unless
    its own truncation error explains their difference. That needs no scale for "close", which only
    `f` could tell.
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

        # Beside a far larger value, `rounding` is too pessimistic to tell which estimate errs.
        difference, bend = abs(quadrature - quotient), abs(curvature)
        truncation = bend * np.fmin(10 * bend / abs(centre), 1)
        is_rounding = (truncation <= difference) & (difference < 4 * rounding) & (rounding < np.inf)
        is_close = (gap == 0) | is_rounding
        table = where(is_close, quadrature, quotient)
        error = where(is_close, np.fmin(bend, rounding) + eps * abs(centre), rounding)
    return table


def _contract(table: Var, v: Var, directions: Sequence[Var]) -> Var:
    """The derivative along `directions`, from the divided differences and the eigenvectors `v`."""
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


class _Derivative(CustomRule):
    """The k-th derivative of the matrix function. Its arguments are the matrix, the k directions
    and what `f` captured. It keeps the eigenvalues and the eigenvectors."""

    name = label = "funmh"

    def __init__(self, f: ScalarFunction, order: int) -> None:
        self.f = f
        self.order = order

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
        return cls(f, len(directions))([a, *directions, *captured], [w, v], [result])[0]

    def _split(self, given: Given) -> tuple[list[Var], list[Var], list[Var]]:
        a, *others = given.arguments
        return [a, *given.kept], others[: self.order], others[self.order :]

    def _push(self, index: int, given: Given, tangent: Var) -> Var:
        spectrum, directions, captured = self._split(given)
        if index > self.order:
            return self.build(
                _along(self.f, index - self.order), spectrum, directions, [*captured, tangent]
            )
        others = [e for place, e in enumerate(directions, 1) if place != index]
        return self.build(self.f, spectrum, [tangent, *others], captured)

    def _pull(self, index: int, given: Given, cotangent: Var) -> Var:
        spectrum, directions, captured = self._split(given)
        if index <= self.order:
            others = [adjoint(e) for place, e in enumerate(directions, 1) if place != index]
            return self.build(lambda *x: conj(self.f(*x)), spectrum, [cotangent, *others], captured)
        # A captured Var is small, so it gets one forward derivative per element.
        x = given.arguments[index]
        units = np.eye(x.size, dtype=x.dtype).reshape(x.size, *x._dims)
        gradient: Var = add_present(
            zeros_for(x),
            *(
                unit * (conj(cotangent) * self._push(index, given, as_var(unit))).real.sum()
                for unit in ([*units, *1j * units] if x.dtype.kind == "c" else units)
            ),
        )
        return gradient

    def pull(self, given: Given, active: Sequence[int], cotangents: Sequence[Any]) -> Derivatives:
        return [self._pull(i, given, cotangents[0]) if on else None for i, on in enumerate(active)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        terms = (self._push(i, given, t) for i, t in enumerate(tangents) if t is not None)
        return [add_present(*terms)]

    def is_linear(self, step: Step) -> bool:
        return sum(step.active) == 1 and any(step.active[1 : self.order + 1])


def _check_hermitian(outputs: list[Array], a: Array, caller: str) -> None:
    require_finite(caller, a)
    asymmetry, size = (abs(x).max(axis=(-2, -1)) for x in (a - adjoint(a), a))
    is_hermitian = asymmetry <= size * np.finfo(a.dtype).eps ** 0.5
    require(caller, is_hermitian, "is not Hermitian", "pass (a + a.conj().mT) / 2 if it should be")
    outputs[0][...] = hermitian_part(a)


_CHECK_HERMITIAN = MatrixOp("check_hermitian", _check_hermitian)


def funmh(a: VarLike, f: Callable[[Var], VarLike]) -> Var:
    """Apply a scalar function to the eigenvalues of Hermitian matrices.

    The result is `v @ diag(f(w)) @ v.conj().mT`, where `a` has eigenvalues `w` and vectors `v`. `f`
    is an elementwise function written with NumPy functions. It may use other small Vars, which get
    their gradients too. The gradient with respect to `a` is Hermitian.
    """
    op = "funmh"
    require_callable(op, f)
    a = square_matrices(op, a)
    (checked,) = _CHECK_HERMITIAN([a], [(a._dims[-2:], a.dtype)], caller=op)
    w, v = (factor.stop_grad() for factor in eigh_any_phase(op, checked, any_signs=True))
    w = w.astype(float).stop_grad()  # differences of float32 values would keep too few digits
    if not a._dims[-1]:
        return as_var(hermitian_part(a))
    traced, captured = _traced(f)
    return _Derivative.build(traced, [hermitian_part(a), w, v], [], captured)
