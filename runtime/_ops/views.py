"""The primitives that move elements without arithmetic: identity, reshape, view and write."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._graph.convert import scalar
from .._graph.engine import ffi, glue, lib, own
from .._graph.op import Batch, Derivatives, NativeOp, Step
from .._graph.spec import Dims, DType, IndexMap
from .._graph.var import Var, identity
from .kernels import cast, numpy_kernel


def as_params(index_map: Iterable[tuple[int, int, int]]) -> list[int]:
    return list(chain.from_iterable(index_map))


def map_of_params(params: Sequence[int]) -> IndexMap:
    return list(zip(params[0::3], params[1::3], params[2::3]))


def _batched_map(index_map: IndexMap) -> IndexMap:
    shifted = ((axis + 1 if axis >= 0 else -1, start, step) for axis, start, step in index_map)
    return [(0, 0, 1), *shifted]


def view(x: Var, dims: Sequence[int], index_map: IndexMap) -> Var:
    return own(lib.hg_view, VIEW.native, x._handle, len(dims), dims, as_params(index_map))


def reshape(x: Var, dims: Sequence[int]) -> Var:
    return own(lib.hg_reshape, RESHAPE.native, x._handle, len(dims), dims)


def in_shape(x: Var, dims: Dims) -> Var:
    return x if x._dims == dims else reshape(x, dims)


def permutation_map(axes: Sequence[int]) -> IndexMap:
    return [(axes.index(axis), 0, 1) for axis in range(len(axes))]


def permute(x: Var, axes: Sequence[int]) -> Var:
    dims = x._dims
    return view(x, [dims[axis] for axis in axes], permutation_map(axes))


def move_axis(x: Var, source: int, destination: int) -> Var:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return permute(x, axes)


def broadcast_map(op: str, own: Dims, dims: Dims) -> IndexMap:
    lead = len(dims) - len(own)
    if lead < 0 or any(size not in (1, target) for size, target in zip(own, dims[lead:])):
        raise ValueError(
            f"{op}: shape {own} does not broadcast to {dims}; counting from the last axis, its "
            "sizes must be equal to those or 1"
        )
    kept = [size == target for size, target in zip(own, dims[lead:])]
    return [(lead + axis, 0, 1) if keep else (-1, 0, 0) for axis, keep in enumerate(kept)]


def broadcast(x: Var, dims: Dims, op: str = "broadcast_to") -> Var:
    """`x` in the shape `dims`; `x` itself if it has that shape."""
    own = x._dims
    return x if own == dims else view(x, dims, broadcast_map(op, own, dims))


def constant(value: float, dims: Dims, dtype: DType) -> Var:
    """One value in any shape, without memory for the shape."""
    return broadcast(scalar(value, dtype), dims)


def zeros_for(x: Var) -> Var:
    return constant(0, x._dims, x.dtype)


def with_batch_axis(inputs: Sequence[Var], step: Step, batch: Batch) -> list[Var]:
    """A step's inputs, with the batch axis broadcast onto those that lack it."""
    return [
        x if mapped else broadcast(x, (batch.size, *x._dims))
        for x, mapped in zip(inputs, step.active)
    ]


def align_batch_axes(inputs: Sequence[Var], mapped: Sequence[int], ndim: int) -> list[Var]:
    """Pad mapped inputs to `ndim` axes after the batch axis, so that they broadcast as before."""
    return [
        reshape(x, (x._dims[0], *(1,) * (ndim + 1 - x.ndim), *x._dims[1:]))
        if is_mapped and x.ndim <= ndim
        else x
        for x, is_mapped in zip(inputs, mapped)
    ]


class Piece(NamedTuple):
    """A value and its place in a larger array. As a cotangent it means zero elsewhere, so that the
    gradients of many slices are added up in one pass."""

    value: Var
    index_map: IndexMap


def write(base: Var, pieces: Sequence[Piece], add: bool = False) -> Var:
    """`base` with the pieces stored, in which case they must not overlap, or added."""
    op = ADD_PIECES if add else STORE_PIECES
    kernel = numpy_kernel(np.add, (base.dtype,) * 3) if add else ffi.NULL
    handles = [base._handle, *(piece.value._handle for piece in pieces)]
    maps = as_params(chain.from_iterable(piece.index_map for piece in pieces))
    return own(lib.hg_write, op.native, kernel, handles, len(handles), maps)


class Linear(NativeOp):
    """An op that is its own derivative."""

    def rebuild(self, step: Step, inputs: Sequence[Var]) -> Var:
        raise NotImplementedError

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        filled = [zeros_for(x) if t is None else t for x, t in zip(step.inputs, tangents)]
        return [self.rebuild(step, filled)]

    def is_linear(self, step: Step) -> bool:
        return True


class _Identity(Linear):
    def rebuild(self, step: Step, inputs: Sequence[Var]) -> Var:
        return inputs[0]

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return cotangents

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [identity(inputs[0])]


class _Reshape(Linear):
    def rebuild(self, step: Step, inputs: Sequence[Var]) -> Var:
        return reshape(inputs[0], step.outputs[0]._dims)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        return [reshape(cotangents[0], step.inputs[0]._dims)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [reshape(inputs[0], (batch.size, *step.outputs[0]._dims))]


class _View(Linear):
    def rebuild(self, step: Step, inputs: Sequence[Var]) -> Var:
        return view(inputs[0], step.outputs[0]._dims, map_of_params(step.params))

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Sequence[Var | Piece]:
        g, dims, index_map = cotangents[0], step.inputs[0]._dims, map_of_params(step.params)
        used = {axis for axis, _, _ in index_map}
        repeated = [axis for axis, size in enumerate(g._dims) if axis not in used and size != 1]
        if repeated:
            g = g.sum(repeated, keepdims=True)
        if g.size != step.inputs[0].size or not g.size:
            return [Piece(g, index_map)]
        # The view holds every element once, so the way back is a view too.
        inverse = [(-1, 0, 0)] * g.ndim
        for base_axis, (axis, start, stride) in enumerate(index_map):
            if dims[base_axis] > 1:
                inverse[axis] = (base_axis, start, stride)
        return [view(g, dims, inverse)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        dims = (batch.size, *step.outputs[0]._dims)
        return [view(inputs[0], dims, _batched_map(map_of_params(step.params)))]


class _Write(Linear):
    def __init__(self, name: str, adds: bool) -> None:
        super().__init__(name)
        self.adds = adds

    def _maps(self, step: Step) -> list[IndexMap]:
        ndim, entries = step.outputs[0].ndim, map_of_params(step.params)
        return [entries[i * ndim : (i + 1) * ndim] for i in range(len(step.inputs) - 1)]

    def rebuild(self, step: Step, inputs: Sequence[Var]) -> Var:
        return write(inputs[0], list(map(Piece, inputs[1:], self._maps(step))), self.adds)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g = cotangents[0]
        pieces = [
            view(g, piece._dims, index_map) if active else None
            for piece, index_map, active in zip(step.inputs[1:], self._maps(step), step.active[1:])
        ]
        if step.active[0] and not self.adds:
            g = self.rebuild(step, [g, *map(zeros_for, step.inputs[1:])])
        return [g if step.active[0] else None, *pieces]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        base, *values = with_batch_axis(inputs, step, batch)
        pieces = [Piece(x, _batched_map(own)) for x, own in zip(values, self._maps(step))]
        return [write(base, pieces, self.adds)]


class _Cast(Linear):
    def rebuild(self, step: Step, inputs: Sequence[Var]) -> Var:
        return cast(inputs[0], step.outputs[0].dtype)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return cotangents

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self.rebuild(step, inputs)]


_IDENTITY = _Identity("identity")
CAST = _Cast("cast")
RESHAPE = _Reshape("reshape")
VIEW = _View("view")
STORE_PIECES = _Write("setitem", adds=False)
ADD_PIECES = _Write("add_slices", adds=True)
glue.configure("cast", CAST.rule.address)
glue.configure("reshape", RESHAPE.rule.address)
glue.configure("view", VIEW.rule.address)
glue.configure("store_pieces", STORE_PIECES.rule.address)
glue.configure("add_pieces", ADD_PIECES.rule.address)
