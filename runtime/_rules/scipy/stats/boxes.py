"""The probability that normal variables lie in a box, as an op with derivatives of every order.

The derivative by a limit is the density on that face of the box, times the probability that the
other variables lie within the face. By Plackett's identity, the derivative by a correlation is the
mixed derivative by the limits of its two variables. Both are this op again, with fewer variables.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.convert import as_var
from ...._graph.op import EVERYTHING, Batch, Derivatives, HostOp, Step
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import scaled
from ...._ops.views import with_batch_axis
from .box_quadrature import box_probability

_FAR = 1e4  # standard deviations; it stands for an infinite limit, and has a density of exactly 0
_SIGNS = np.array([-1.0, 1.0])  # of the lower and the upper limit


def probability(limits: Any, cov: Any) -> Any:
    """The probability that normal variables of mean zero lie in a box. `limits` has shape (..., 2,
    d): the lower limits, then the upper ones. `cov` is symmetric. Leading axes broadcast."""
    if limits.shape[-1] == 0:
        return np.ones(limits.shape[:-2])
    deviations = np.sqrt(cov.diagonal(0, -2, -1))[..., None, :]
    is_far = abs(limits) > _FAR * deviations
    standard = np.where(is_far, np.sign(limits) * _FAR, np.where(is_far, 0, limits) / deviations)
    return _Box()(as_var(standard), as_var(cov / (deviations * deviations.mT)))


def _on_faces(limits: Any, cov: Any, fixed: Array) -> Any:
    """For each row of `fixed`, which lists k variables: the mixed derivative of the probability by
    their limits. The result has shape (..., rows) and then k axes that choose the side."""
    dim, (count, k) = limits.shape[-1], fixed.shape
    order = np.array([[*row, *np.setdiff1d(np.arange(dim), row)] for row in fixed])
    limits = np.moveaxis(limits[..., order], -2, -3)
    cov = cov[..., order[:, :, None], order[:, None, :]]
    density: Any = np.ones(count)
    for _ in range(k):  # condition on the first variable being at either of its limits
        at, variance = limits[..., 0], cov[..., :1, 0]
        on_face = np.exp(-at * at / (2 * variance)) / np.sqrt(2 * math.pi * variance)
        density = density[..., None] * on_face * _SIGNS
        slopes = cov[..., 0, 1:] / variance
        limits = limits[..., None, :, 1:] - at[..., None, None] * slopes[..., None, None, :]
        cov = (cov[..., 1:, 1:] - cov[..., 1:, :1] * slopes[..., None, :])[..., None, :, :]
    # An empty box costs nothing to integrate.
    return density * probability(np.where(density[..., None, None] == 0, 0, limits), cov)


class _Box(HostOp):
    """`probability` for finite limits and a correlation matrix, whose diagonal is constant."""

    def __init__(self) -> None:
        super().__init__("normal probability of a box", [EVERYTHING])

    def __call__(self, limits: Var, correlation: Var) -> Var:
        dims = np.broadcast_shapes(limits.shape[:-2], correlation.shape[:-2])
        return self.build([limits, correlation], dims, limits.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        limits, correlation = inputs
        out[...] = box_probability(limits[..., 0, :], limits[..., 1, :], correlation)

    @staticmethod
    def _partials(step: Step, index: int) -> Any:
        limits, correlation = step.inputs
        dim = limits.shape[-1]
        if index == 0:
            return _on_faces(limits, correlation, np.arange(dim)[:, None]).mT
        if dim == 1:
            return as_var(np.zeros((1, 1)))
        rows, columns = np.tril_indices(dim, -1)
        by_pair = _on_faces(limits, correlation, np.stack([rows, columns], 1)).sum((-2, -1))
        pair_at = np.zeros((dim, dim), int)
        pair_at[rows, columns] = np.arange(len(rows))
        return np.tril(by_pair[..., pair_at], -1)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        cotangent: Any = cotangents[0]
        return [
            scaled(cotangent[..., None, None], self._partials(step, index), True) if on else None
            for index, on in enumerate(step.active)
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        terms = [
            scaled(tangent, self._partials(step, index), False).sum((-2, -1))
            for index, tangent in enumerate(tangents)
            if tangent is not None
        ]
        return [sum(terms[1:], terms[0])]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        ndim = step.outputs[0].ndim + 3
        stacked = with_batch_axis(inputs, step, batch)
        return [self(*(x.reshape(len(x), *(1,) * (ndim - x.ndim), *x.shape[1:]) for x in stacked))]
