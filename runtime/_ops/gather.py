"""The primitives behind indexing with arrays. The index arrays address the leading axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.convert import snapshot
from .._core.op import REST, SECOND, Batch, Derivatives, HostOp, Step
from .._core.spec import Array, Dims, broadcast_dims
from .._core.var import Var
from .elementwise import where
from .views import align_batch_axes, broadcast, constant, reshape, with_batch_axis, zeros_for


def index_dims(indices: Sequence[Var]) -> Dims:
    try:
        return broadcast_dims("index", *(index._dims for index in indices))
    except ValueError as error:
        raise IndexError(str(error)) from None


def _batched_indices(indices: Sequence[Var], n_values: int, step: Step, batch: Batch) -> list[Var]:
    """The same indices for each example, behind one that picks the example."""
    ndim = len(index_dims(step.inputs[n_values:]))
    example = snapshot(np.arange(batch.size).reshape((-1,) + (1,) * ndim))
    return [example, *align_batch_axes(indices, step.active[n_values:], ndim)]


class _Gather(HostOp):
    def __call__(self, x: Var, indices: Sequence[Var]) -> Var:
        return self.build([x, *indices], index_dims(indices) + x._dims[len(indices) :], x.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = inputs[0][inputs[1:]]

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        return [scatter_add(zeros_for(step.inputs[0]), cotangents[0], step.inputs[1:])]

    def jvp(self, step: Step, tangents: Sequence[Any]) -> Derivatives:
        return [self(tangents[0], step.inputs[1:])]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        (x,) = with_batch_axis(inputs[:1], step, batch)
        return [self(x, _batched_indices(inputs[1:], 1, step, batch))]

    def is_linear(self, step: Step) -> bool:
        return True


class _Scatter(HostOp):
    """A copy of `base` with `values` added or stored. Of repeated stores the last one stays."""

    def __init__(self, name: str, adds: bool) -> None:
        super().__init__(name, [0 if adds else REST, REST])
        self.adds = adds

    def __call__(self, base: Var, values: Var, indices: Sequence[Var]) -> Var:
        values = broadcast(values, index_dims(indices) + base._dims[len(indices) :], self.name)
        return self.build([base, values, *indices], base._dims, base.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        base, values, *indices = inputs
        if self.adds:
            # A running sum in single precision drifts when an index repeats many times.
            wide = np.result_type(out.dtype, float) if out.dtype.kind in "fc" else out.dtype
            sums = out if wide == out.dtype else np.empty(out.shape, wide)
            sums[...] = base
            np.add.at(sums, tuple(indices), values.astype(wide, copy=False))
            if sums is not out:
                out[...] = sums
        else:  # NumPy stores in memory order, which for contiguous operands is the logical one
            out[...] = base
            out[tuple(index.copy() for index in indices)] = values.copy()

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g, (base, values, *indices) = cotangents[0], step.inputs
        to_values = gather(g, indices) if step.active[1] else None
        if self.adds:
            return [g, to_values]
        if to_values is not None:
            dims = index_dims(indices)
            order = snapshot(np.arange(np.prod(dims, dtype=int)).reshape(dims))
            last = self(constant(0, base._dims[: len(indices)], order.dtype), order, indices)
            stays = gather(last, indices) == order
            to_values = where(reshape(stays, dims + (1,) * (values.ndim - len(dims))), to_values, 0)
        return [self(g, zeros_for(values), indices) if step.active[0] else None, to_values]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        base, values = (zeros_for(x) if t is None else t for x, t in zip(step.inputs[:2], tangents))
        return [self(base, values, step.inputs[2:])]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        base, values = with_batch_axis(inputs[:2], step, batch)
        return [self(base, values, _batched_indices(inputs[2:], 2, step, batch))]

    def is_linear(self, step: Step) -> bool:
        return True


gather = _Gather("gather", [SECOND | REST])
scatter = _Scatter("scatter", adds=False)
scatter_add = _Scatter("scatter_add", adds=True)
