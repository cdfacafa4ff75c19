"""Sorting and searching. Values are picked by index, which gives them their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypedDict, Unpack, overload

import numpy as np

from .._graph import reads
from .._graph.convert import as_var, snapshot
from .._graph.dispatch import implements
from .._graph.engine import glue
from .._graph.op import Batch, HostOp, Step, kernel_address
from .._graph.spec import DTYPE_CODES, Array, as_axis
from .._graph.var import Var, VarLike
from .indexing import take, take_along_axis
from .shapes import ravel
from .views import move_axis, reshape


class _Positions(HostOp):
    """Indices that a NumPy function finds along the last axis: one per element, or one in all."""

    def __init__(self, name: str, find: Callable[[Array], Array], one_per_line: bool) -> None:
        super().__init__(name)
        self.find = find
        self.one_per_line = one_per_line

    def __call__(self, x: Var, axis: int) -> Var:
        lines = move_axis(x, axis, -1)
        dims = (*lines._dims[:-1], 1) if self.one_per_line else lines._dims
        return move_axis(self.build([lines], dims, np.dtype(np.intp)), -1, axis)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int] | None:
        function = glue.line_function(self.name, DTYPE_CODES[inputs[0].dtype])
        kernel = "hg_find_extremes" if self.one_per_line else "hg_sort_positions"
        return (kernel_address(kernel), function) if function else None

    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = self.find(inputs[0])

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(inputs[0], -1)]


_ARGMAX = _Positions("argmax", lambda x: x.argmax(-1, keepdims=True), one_per_line=True)
_ARGMIN = _Positions("argmin", lambda x: x.argmin(-1, keepdims=True), one_per_line=True)
_ARGSORT = _Positions("argsort", lambda x: x.argsort(-1, kind="stable"), one_per_line=False)


def _extreme_position(op: _Positions, x: VarLike, axis: int | None, keepdims: bool) -> Var:
    var = as_var(x, op.name)
    lines = ravel(var) if axis is None or not var.ndim else var
    along = as_axis(op.name, axis or 0, lines.ndim)
    if not lines._dims[along]:
        raise ValueError(
            f"{op.name}: shape {var.shape} has no element to pick; use a non-empty axis"
        )
    reduced = [axis is None or a == along for a in range(var.ndim)]
    dims = [1 if gone else n for n, gone in zip(var._dims, reduced) if keepdims or not gone]
    return reshape(op(lines, along), dims)


@implements(np.argmax)
def argmax(x: VarLike, axis: int | None = None, *, keepdims: bool = False) -> Var:
    """The index of the first largest element."""
    return _extreme_position(_ARGMAX, x, axis, keepdims)


@implements(np.argmin)
def argmin(x: VarLike, axis: int | None = None, *, keepdims: bool = False) -> Var:
    """The index of the first smallest element."""
    return _extreme_position(_ARGMIN, x, axis, keepdims)


@implements(np.argsort)
def argsort(
    x: VarLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Var:
    """The indices that sort `x`. The sort is always stable, which satisfies every `kind`."""
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ValueError(f"argsort: there is no kind {kind!r}; leave it out")
    var = as_var(x, "argsort")
    var = ravel(var) if axis is None or not var.ndim else var
    if descending:  # NaNs still come last, as in NumPy
        var = -var if var.dtype.kind in "fc" else ~var
    return _ARGSORT(var, as_axis("argsort", axis or 0, var.ndim))


@implements(np.sort)
def sort(
    x: VarLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Var:
    """`x` in order along an axis, with NaNs last."""
    var = as_var(x, "sort")
    if axis is not None:
        as_axis("sort", axis, var.ndim)  # unlike argsort, it refuses a 0-d array
    return take_along_axis(var, argsort(var, axis, kind, descending=descending), axis)


class _UniqueOptions(TypedDict, total=False):
    axis: int | None
    equal_nan: bool
    sorted: bool


@overload
def unique(x: VarLike, **options: Unpack[_UniqueOptions]) -> Var: ...
@overload
def unique(
    x: VarLike,
    return_index: Literal[True],
    return_inverse: bool = ...,
    return_counts: bool = ...,
    **options: Unpack[_UniqueOptions],
) -> tuple[Var, ...]: ...
@overload
def unique(
    x: VarLike,
    *,
    return_inverse: Literal[True],
    return_counts: bool = ...,
    **options: Unpack[_UniqueOptions],
) -> tuple[Var, ...]: ...
@overload
def unique(
    x: VarLike, *, return_counts: Literal[True], **options: Unpack[_UniqueOptions]
) -> tuple[Var, ...]: ...
@overload
def unique(
    x: VarLike,
    return_index: bool = ...,
    return_inverse: bool = ...,
    return_counts: bool = ...,
    axis: int | None = ...,
    *,
    equal_nan: bool = ...,
    sorted: bool = ...,
) -> Var | tuple[Var, ...]: ...
@implements(np.unique)
def unique(
    x: VarLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Var | tuple[Var, ...]:
    """The sorted distinct elements. It computes `x` at once; first occurrences get the gradient."""
    var = as_var(x, "unique")
    _, first, inverse, counts = np.unique(
        reads.peek(var),
        return_index=True,
        return_inverse=True,
        return_counts=True,
        axis=axis,
        equal_nan=equal_nan,
    )
    asked = zip((first, inverse, counts), (return_index, return_inverse, return_counts))
    extras = [snapshot(extra) for extra, wanted in asked if wanted]
    return (take(var, first, axis), *extras) if extras else take(var, first, axis)
