"""The primitives behind indexing with arrays and traced integers. Each index shifts a block of the
base along one axis, so that an op and its derivative cost the size of what is picked."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.convert import snapshot
from .._graph.engine import ffi, glue, lib, own
from .._graph.op import REST, SECOND, Batch, Derivatives, NativeOp, Step
from .._graph.spec import Dims, IndexMap, broadcast_dims
from .._graph.var import Var
from .elementwise import where
from .kernels import numpy_kernel
from .views import (
    align_batch_axes,
    broadcast,
    constant,
    map_of_params,
    reshape,
    with_batch_axis,
    zeros_for,
)

_FEW_PICKS = 64  # up to this many picks are compared pair by pair
_MOST_PICKS_TO_LOOK_AT = 4096


def index_dims(indices: Sequence[Var]) -> Dims:
    if len(indices) == 1:
        return indices[0]._dims
    try:
        return broadcast_dims("index", *(index._dims for index in indices))
    except ValueError as error:
        raise IndexError(str(error)) from None


class Picks(NamedTuple):
    """The blocks of an array that a gather reads or a scatter writes. The result has the axes of
    the indices, then those of the block."""

    block: Dims
    index_map: IndexMap  # of the block, before any shift
    indices: Sequence[Var]  # int64
    shifts: Sequence[tuple[int, int]]  # for each index: an axis, and a window as in hg_gather

    @property
    def dims(self) -> Dims:
        return index_dims(self.indices) + self.block

    def pattern(self) -> list[int]:
        """The params of a gather or scatter."""
        return [len(self.block), *chain(*self.index_map), *chain(*self.shifts)]

    @classmethod
    def of(cls, step: Step, blocks: Var, n_values: int) -> Picks:
        """The picks of a gather or scatter step, decoded from its `pattern`. The step's indices
        come after `n_values` other inputs."""
        rank, *numbers = step.params
        cut = 3 * step.inputs[0].ndim
        block, shifts = blocks._dims[blocks.ndim - rank :], numbers[cut:]
        return cls(
            block,
            map_of_params(numbers[:cut]),
            step.inputs[n_values:],
            list(zip(shifts[0::2], shifts[1::2])),
        )

    def batched(self, indices: Sequence[Var], mapped: Sequence[int]) -> Picks:
        """These picks for a batch of indices into one shared array."""
        ndim = len(index_dims(self.indices))
        return self._replace(indices=align_batch_axes(indices, mapped, ndim))

    def per_example(self, ndim: int, size: int) -> Picks:
        """These picks for a batch of arrays. One example's indices have `ndim` axes."""
        example = snapshot(np.arange(size).reshape((-1,) + (1,) * ndim))
        shifts = [(axis + 1 if axis >= 0 else -1, window) for axis, window in self.shifts]
        index_map = [(-1, 0, 0), *self.index_map]
        return Picks(self.block, index_map, [example, *self.indices], [(0, 0), *shifts])


class Picked(NamedTuple):
    """A sparse cotangent: `value` at the picked blocks, and zero elsewhere."""

    value: Var
    picks: Picks


class _Gather(NativeOp):
    def __call__(self, x: Var, picks: Picks) -> Var:
        handles, dims = [var._handle for var in (x, *picks.indices)], picks.dims
        return own(
            lib.hg_gather, self.native, handles, len(handles), len(dims), dims, picks.pattern()
        )

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Sequence[Picked]:
        return [Picked(cotangents[0], Picks.of(step, step.outputs[0], n_values=1))]

    def jvp(self, step: Step, tangents: Sequence[Any]) -> Derivatives:
        return [self(tangents[0], Picks.of(step, step.outputs[0], n_values=1))]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        own = Picks.of(step, step.outputs[0], n_values=1)
        picks = own.batched(inputs[1:], step.active[1:])
        if step.active[0]:
            picks = picks.per_example(len(index_dims(own.indices)), batch.size)
        return [self(inputs[0], picks)]

    def is_linear(self, step: Step) -> bool:
        return True


def _indexed_sizes(base: Dims, picks: Picks) -> Dims:
    return tuple(base[axis] if axis >= 0 else 1 for axis, _ in picks.shifts)


def _may_repeat(base: Dims, picks: Picks) -> bool:
    """Whether two picks could go to one place. Constant indices usually show that none do."""
    count, sizes = math.prod(index_dims(picks.indices)), _indexed_sizes(base, picks)
    if count <= 1:
        return False
    are_known = all(
        index._handle.flags & lib.HG_COMPUTED and not reads.is_traced(index)
        for index in picks.indices
    )
    if not are_known or count > _MOST_PICKS_TO_LOOK_AT or count > math.prod(sizes):
        return True
    places = np.ravel_multi_index(list(map(glue.value, picks.indices)), sizes, mode="wrap")
    return len(set(places.ravel().tolist())) < count


def _is_last_store(base: Dims, picks: Picks) -> Var:
    """For each pick, whether no later one goes to the same place."""
    dims = index_dims(picks.indices)
    count, sizes = math.prod(dims), _indexed_sizes(base, picks)
    order = snapshot(np.arange(count).reshape(dims))
    if count > _FEW_PICKS:  # store each pick's number, and see which ones stay
        shifts = [(axis, 0) for axis in range(len(sizes))]
        places = Picks((), [(-1, 0, 0)] * len(sizes), picks.indices, shifts)
        stored = scatter(constant(0, sizes, order.dtype), order, places)
        return gather(stored, places) == order
    rows = [reshape(broadcast(i % n, dims), (count,)) for i, n in zip(picks.indices, sizes)]
    is_same = functools.reduce(operator.and_, (row[:, None] == row for row in rows))
    return reshape(~(is_same & ~np.tri(count, dtype=bool)).any(1), dims)


class _Scatter(NativeOp):
    """A copy of `base` with `values` added or stored. Of repeated stores the last one stays."""

    def __init__(self, name: str, adds: bool) -> None:
        super().__init__(name, [0 if adds else REST, REST])
        self.adds = adds

    def __call__(self, base: Var, values: Var, picks: Picks) -> Var:
        values = broadcast(values, picks.dims, self.name)
        kernel = numpy_kernel(np.add, (base.dtype,) * 3) if self.adds else ffi.NULL
        handles = [var._handle for var in (base, values, *picks.indices)]
        return own(lib.hg_scatter, self.native, kernel, handles, len(handles), picks.pattern())

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g, (base, values) = cotangents[0], step.inputs[:2]
        picks = Picks.of(step, values, n_values=2)
        to_values = gather(g, picks) if step.active[1] else None
        if self.adds:
            return [g, to_values]
        if to_values is not None and _may_repeat(base._dims, picks):
            stays = _is_last_store(base._dims, picks)
            to_values = where(reshape(stays, stays._dims + (1,) * len(picks.block)), to_values, 0)
        return [self(g, zeros_for(values), picks) if step.active[0] else None, to_values]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        if self.adds and tangents[1] is None:  # the indices were then not kept
            return [tangents[0]]
        base, values = (zeros_for(x) if t is None else t for x, t in zip(step.inputs[:2], tangents))
        return [self(base, values, Picks.of(step, values, n_values=2))]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        base, values = with_batch_axis(inputs[:2], step, batch)
        own = Picks.of(step, step.inputs[1], n_values=2)
        picks = own.batched(inputs[2:], step.active[2:])
        return [self(base, values, picks.per_example(len(index_dims(own.indices)), batch.size))]

    def is_linear(self, step: Step) -> bool:
        return True


gather = _Gather("gather", [SECOND | REST])
scatter = _Scatter("scatter", adds=False)
scatter_add = _Scatter("scatter_add", adds=True)
