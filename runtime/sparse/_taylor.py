"""`expm(A) @ x` on plain arrays, and its gradient, by steps of Taylor's series."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._graph.spec import Array, DType
from ._operators import adjoint_of

# The largest norm of one step's exponent. Longer steps need fewer products in all, but the terms of
# an oscillation cancel, which here costs up to 400 ulps.
_REACH = 8.0
_POWER_ITERATIONS = 12
_MOST_TERMS = 200
_MOST_KEPT_BYTES = 1 << 27  # of states, in each level of the reverse sweep


def _radius(matrix: Any, shift: Any) -> float:
    """An estimate of the largest distance of an eigenvalue from `shift`, by power iteration."""
    x, growths = np.random.default_rng(0).standard_normal(matrix.shape[0]).astype(shift.dtype), []
    for _ in range(_POWER_ITERATIONS):
        x = x / (np.linalg.norm(x) or 1)
        x = matrix @ x - shift * x
        growths.append(float(np.linalg.norm(x)))
    # Growth may go in cycles, as between a position and its velocity.
    return 1.05 * max(math.prod(g ** (1 / count) for g in growths[-count:]) for count in (4, 6))


def _shift_and_radius(matrix: Any, dtype: DType) -> tuple[Any, float]:
    """A multiple of the identity to take out, and the radius of what is left. The mean of the
    eigenvalues often halves the steps. Without a diagonal to read, it is a guess."""
    size = matrix.shape[0]
    if hasattr(matrix, "diagonal"):
        shifts = [dtype.type(matrix.diagonal().sum() / size)]
    else:
        signs = np.random.default_rng(0).choice([-1, 1], size).astype(dtype)
        shifts = [dtype.type(signs @ (matrix @ signs) / size), dtype.type(0)]
    return min(((shift, _radius(matrix, shift)) for shift in shifts), key=lambda pair: pair[1])


@functools.cache
def _quadrature(n_nodes: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return (nodes + 1) / 2, weights / 2


class Stepper:
    """Splits `expm(matrix)` into equal steps. Vectors are the columns of an array."""

    def __init__(self, op: str, matrix: Any, dtype: DType) -> None:
        self.op, self.matrix, self.eps = op, matrix, float(np.finfo(dtype).eps)
        shift, radius = _shift_and_radius(matrix, dtype)
        if not math.isfinite(radius):
            raise ValueError(f"{op}: the matrix or the times are not finite; remove inf and NaN")
        reach = _REACH if self.eps < 1e-10 else _REACH / 3
        self.n_steps = max(math.ceil(radius / reach), 1)
        self.shift, self.growth = shift, np.exp(shift / self.n_steps)
        # The least number of terms follows from the operator, and not from a vector. A small part
        # of the vector, such as a tangent beside its value, is then as accurate as the rest.
        exponent, self.least_terms, size = radius / self.n_steps, 3, 1.0
        while size > self.eps * math.exp(exponent) or self.least_terms - 3 < exponent:
            size *= exponent / (self.least_terms - 2)
            self.least_terms += 1

    @functools.cached_property
    def _adjoint(self) -> Any:
        return adjoint_of(self.matrix)

    def _terms(self, x: Array, adjoint: bool = False) -> tuple[list[Array], Array]:
        """The terms of one step's series from `x` and their sum, without the factor `growth`."""
        matrix = self._adjoint if adjoint else self.matrix
        shift = self.shift.conjugate() if adjoint else self.shift
        terms, total = [x], x.copy()
        for order in range(1, _MOST_TERMS):
            term = matrix @ terms[-1]
            term -= shift * terms[-1]
            term *= 1 / (order * self.n_steps)
            terms.append(term)
            total += term
            is_due = len(terms) >= self.least_terms
            if is_due and not (abs(term).max(axis=0) > self.eps * abs(total).max(axis=0)).any():
                return terms, total
        raise np.linalg.LinAlgError(
            f"{self.op}: the series did not converge; scale the rows and columns to like sizes"
        )

    def advance(self, x: Array, n_steps: int) -> Array:
        for _ in range(n_steps):
            x = self._terms(x)[1] * self.growth
        return x

    def _states_backward(self, x: Array, n_steps: int) -> Iterator[Array]:
        """The state before each of the steps from `x`, the last first."""
        if n_steps > 1 and n_steps * x.nbytes > _MOST_KEPT_BYTES:
            half = n_steps // 2
            yield from self._states_backward(self.advance(x, half), n_steps - half)
            yield from self._states_backward(x, half)
            return
        states = [x]
        for _ in range(n_steps - 1):
            states.append(self.advance(states[-1], 1))
        yield from reversed(states)

    def pull_back(self, x: Array, y: Array, add: Callable[[Array, Array], None] | None) -> Array:
        """The cotangent of `x`, given the cotangent `y` of `expm(matrix) @ x`.

        The gradient by the matrix is the integral of `y(t) x(t)^H` as `t` goes from 0 to 1, where
        `x(t)` moves forward and `y(t)` back. `add(xs, ys)` gets the terms of its quadrature.
        """
        states = self._states_backward(x, self.n_steps)
        for _ in range(self.n_steps):
            backward, y = self._terms(y * self.growth.conjugate(), adjoint=True)
            if add is not None:
                forward, _ = self._terms(next(states))
                nodes, weights = _quadrature(max(len(forward), len(backward)) // 3 + 3)
                ys = _at_nodes(backward, 1 - nodes, weights / self.n_steps)
                add(_at_nodes(forward, nodes, np.ones_like(nodes)), ys)
        return y


def _at_nodes(terms: list[Array], nodes: Array, weights: Array) -> Array:
    """The sums of a series at these fractions of its step, weighted, and side by side."""
    powers = weights * nodes ** np.arange(len(terms))[:, None]
    sums = np.reshape(terms, (len(terms), -1)).T @ powers.astype(terms[0].dtype)
    return np.asarray(sums.reshape(len(terms[0]), -1))
