"""Derivatives of a matrix function, of every order, from its first derivative on arrays.

The derivative of `f` at `a` along `e` is the corner of `f([[a, e], [0, a]])`. So its own derivative
is the first derivative of `f` at that block matrix. No eigenvectors are used, and ties do no harm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._custom.recording import recordable
from .._graph.spec import Array
from .._graph.var import Var
from ._op import Cotangents, MatrixOp, adjoint, filling


def _largest_entry(x: Any) -> Any:
    """The size of each matrix's largest entry, or 1 for a zero matrix. A direction is divided by
    this, so that a large direction adds no squarings to `expm`."""
    size = abs(x).max(axis=(-2, -1), keepdims=True)
    return np.where(size > 0, size, 1)


@recordable(lambda x: _largest_entry(x.detach()))
def _scale_of(x: Array) -> Any:
    return _largest_entry(x)


def upper_block(diagonal: Any, corner: Any) -> Any:
    return np.block([[diagonal, corner], [np.zeros(corner.shape, corner.dtype), diagonal]])


class MatrixFunction:
    """A differentiable matrix function, made from its `value(a)` and its Frechet derivative
    `slope(a, direction)` on stacks of arrays. Directions are finite, with entries of at most 1."""

    def __init__(
        self, name: str, value: Callable[[Array], Array], slope: Callable[[Array, Array], Array]
    ) -> None:
        self._slope = slope
        self._value_op = MatrixOp(name, filling(value), self._value_rule)
        self._slope_op = MatrixOp(f"{name}_frechet", filling(self._scaled_slope), self._slope_rule)
        self._along = recordable(self._build_slope)(self._scaled_slope)

    def __call__(self, a: Var) -> Var:
        return self._value_op([a], [(a._dims[-2:], a.dtype)])[0]

    def _build_slope(self, a: Var, direction: Var) -> Var:
        return self._slope_op([a, direction], [(a._dims[-2:], a.dtype)])[0]

    def _scaled_slope(self, a: Array, direction: Array) -> Array:
        scale = _largest_entry(direction)
        finite = np.isfinite(scale)
        slope = self._slope(a, np.where(finite, direction / scale, 0))
        return np.asarray(slope * np.where(finite, scale, np.nan), a.dtype)

    def _pull_back(self, a: Any, cotangent: Any) -> Any:
        """The vjp. It avoids the slope at the adjoint of `a`, which may lie across a branch cut."""
        return adjoint(self._along(a, adjoint(cotangent)))

    def _value_rule(self, given: Cotangents) -> Sequence[Any]:
        return [self._pull_back(given.inputs[0], given.douts[0])]

    def _slope_rule(self, given: Cotangents) -> Sequence[Any]:
        (a, direction), (g,), n = given.inputs, given.douts, given.inputs[0].shape[-1]
        to_direction = self._pull_back(a, g) if given.wanted[1] else None
        if not given.wanted[0]:
            return [None, to_direction]
        scale = _scale_of(direction)
        to_block = self._pull_back(
            upper_block(a, direction / scale), upper_block(np.zeros(g.shape, g.dtype), g)
        )
        return [(to_block[..., :n, :n] + to_block[..., n:, n:]) * scale, to_direction]
