"""Functions that look positions up with NumPy's compiled code, and pick values by them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from .._graph import reads
from .._graph.context import as_scope
from .._graph.convert import as_var
from .._graph.op import Batch, HostOp, Step, kernel_address
from .._graph.spec import Array, Dims, DType, Ints, as_axes, as_axis, as_ints
from .._graph.var import Var, VarLike
from .elementwise import where
from .indexing import add_at, take, take_along_axis
from .joining import concatenate, stack
from .reductions import drop_axes
from .shapes import broadcast_arrays, ravel
from .sorting import argsort, sort
from .ufuncs import as_inexact
from .views import constant, move_axis, permute, reshape, with_batch_axis

_INDEX = np.dtype(np.intp)
_MOST_DIGITS = 308  # the largest power of ten that a float can hold
_partitions_sort = ContextVar("partitions_sort", default=False)


class Lookup(HostOp):
    """An op that calls `find` on the values of its inputs, and has no gradient. Under vmap it is
    called for each example, unless only the last input varies and it `is_elementwise` in that."""

    def __init__(
        self, name: str, find: Callable[..., Any], is_elementwise: bool = False, depth: int = 0
    ) -> None:
        super().__init__(name)
        self.find = find
        self.is_elementwise = is_elementwise
        self.depth = depth  # the number of batch axes

    def __call__(self, inputs: Sequence[Var], dims: Dims, dtype: DType = _INDEX) -> Var:
        return self.build(inputs, dims, dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        for example in np.ndindex(out.shape[: self.depth]):
            out[example] = self.find(*(x[example] for x in inputs))

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        dims, dtype = (batch.size, *step.outputs[0]._dims), step.outputs[0].dtype
        if self.is_elementwise and not any(step.active[:-1]):
            return [self(inputs, dims, dtype)]
        return [self.deeper()(with_batch_axis(inputs, step, batch), dims, dtype)]

    def deeper(self) -> Lookup:
        """The same op with one more batch axis."""
        return Lookup(self.name, self.find, depth=self.depth + 1)


class _Search(Lookup):
    """The places of values in a sorted table of the same dtype."""

    def __init__(self, side: Literal["left", "right"], depth: int = 0) -> None:
        find = functools.partial(np.searchsorted, side=side)
        super().__init__("searchsorted", find, is_elementwise=not depth, depth=depth)
        self.side = side

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int]:
        return kernel_address("hg_search_sorted"), self.side == "right"

    def deeper(self) -> Lookup:
        return _Search(self.side, self.depth + 1)


def searchsorted(
    a: VarLike, v: VarLike, side: Literal["left", "right"] = "left", sorter: VarLike | None = None
) -> Var:
    table, values = as_var(a, "searchsorted"), as_var(v, "searchsorted")
    np.searchsorted(np.empty((0,) * table.ndim), 0, side)  # NumPy's checks of the arguments
    table = table if sorter is None else take(table, sorter)
    dtype = np.promote_types(table.dtype, values.dtype)
    return _Search(side)([as_var(x, "searchsorted", dtype) for x in (table, values)], values._dims)


@as_scope
def partitions_by_sorting() -> Iterator[None]:
    """Partition by sorting within a `with` block, for code that reads only the `kth` elements.
    NumPy's order of the others needs a call into Python, and a sort needs none."""
    token = _partitions_sort.set(True)
    try:
        yield
    finally:
        _partitions_sort.reset(token)


class _Partition(HostOp):
    """The positions that partition each line along the last axis. NumPy does not lend its routine,
    and nothing else gives its order on each side of `kth`."""

    def __init__(self, name: str, kth: Dims, descending: bool) -> None:
        super().__init__(name)
        self.kth = np.array(kth, _INDEX)
        self.options: dict[str, Any] = {"descending": True} if descending else {}
        np.zeros(1).partition(0, **self.options)  # before 2.6, NumPy refuses the option

    def __call__(self, lines: Var) -> Var:
        return self.build([lines], lines._dims, _INDEX)

    def run(self, task: None, inputs: list[Array], outputs: list[Array]) -> None:
        self.compute(outputs[0], inputs[0])  # there is no arithmetic that could warn

    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = inputs[0].argpartition(self.kth, **self.options)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(inputs[0])]


class _PartitionMoves(_Partition):
    """The positions from which `np.partition` takes its elements. `argpartition` may leave each
    side in another order."""

    def compute(self, out: Array, *inputs: Array) -> None:
        moved = inputs[0].copy()
        moved.partition(self.kth, **self.options)
        # The element of each rank comes from the position that has that rank.
        targets, sources = moved.argsort(kind="stable"), inputs[0].argsort(kind="stable")
        if out.ndim == 1:
            out[targets] = sources
        else:
            np.put_along_axis(out, targets, sources, -1)


def _partitioning(
    op: str, kind: type[_Partition], a: VarLike, kth: Ints, axis: int | None, descending: bool
) -> tuple[Var, Var, int]:
    """The operand, the positions that this kind of op gives, and the axis that they are along."""
    var = ravel(a) if axis is None else as_var(a, op)
    axis, places = as_axis(op, axis or 0, var.ndim), as_ints(op, "kth", kth)
    if var.size and not all(-var._dims[axis] <= k < var._dims[axis] for k in places):
        raise ValueError(
            f"{op}: kth={kth} is out of bounds for shape {var.shape}; use a smaller one"
        )
    if _partitions_sort.get():
        return var, argsort(var, axis, descending=descending), axis
    positions = kind(op, places, descending)(move_axis(var, axis, -1))
    return var, move_axis(positions, -1, axis), axis


def argpartition(
    a: VarLike,
    kth: Ints,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    descending: bool = False,
) -> Var:
    _, positions, _ = _partitioning("argpartition", _Partition, a, kth, axis, descending)
    return positions


def partition(
    a: VarLike,
    kth: Ints,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    descending: bool = False,
) -> Var:
    return take_along_axis(*_partitioning("partition", _PartitionMoves, a, kth, axis, descending))


def nanmedian(a: VarLike, axis: Ints | None = None, keepdims: bool = False) -> Var:
    var = as_inexact("nanmedian", a)
    axes = as_axes("nanmedian", axis, var.ndim)
    kept = [1 if i in axes else n for i, n in enumerate(var._dims)]
    moved = permute(var, [*(i for i in range(var.ndim) if i not in axes), *axes])
    lines = reshape(moved, (math.prod(kept), math.prod(var._dims[i] for i in axes)))
    # NaNs sort last. One more is appended, for a line without any number to pick.
    lines = sort(concatenate([lines, constant(np.nan, (len(lines), 1), var.dtype)], 1))
    count = (lines == lines).sum(1, keepdims=True)
    low, high = (take_along_axis(lines, middle, 1) for middle in ((count - 1) // 2, count // 2))
    return drop_axes(reshape(where(count % 2 == 1, low, (low + high) / 2), kept), axes, keepdims)


def lexsort(keys: VarLike, axis: int = -1) -> Var:
    stacked = as_var(keys, "lexsort")
    return Lookup("lexsort", lambda x: np.lexsort(x, axis))([stacked], stacked._dims[1:])


def frexp(x: VarLike) -> tuple[Var, Var]:
    var = as_inexact("frexp", x)
    lookup = Lookup("frexp", lambda x: np.frexp(x)[1], is_elementwise=True)
    exponent = lookup([var], var._dims, np.dtype(np.intc))
    return as_var(np.ldexp(var, -exponent)), exponent


def round_as_python(x: Var, ndigits: int) -> Var:
    """`round` of a Python number, which goes by its exact value. NumPy scales it first, which makes
    a tie of the float 0.15, though that is a little less."""
    each = np.frompyfunc(lambda number: round(number, ndigits), 1, 1)
    exact = Lookup("round", each, is_elementwise=True)([x.detach()], x._dims, x.dtype)
    # NumPy's rounding stays in the graph, where solvers look for jumps.
    scaled = x.round(max(min(ndigits, _MOST_DIGITS), -_MOST_DIGITS))
    return where(scaled == exact, scaled, exact)


def choose(a: VarLike, choices: Iterable[VarLike], mode: str | None = "raise") -> Var:
    picks, *options = broadcast_arrays(as_var(a, "choose", _INDEX), *choices)
    if mode == "wrap":
        picks = picks % len(options)
    elif mode == "clip":
        picks = picks.clip(0, len(options) - 1)
    elif mode in ("raise", None):  # a gather would count a negative index from the end
        picks = where(picks < 0, len(options), picks)
    else:
        raise ValueError(f"choose: there is no mode {mode!r}; use 'raise', 'wrap' or 'clip'")
    return take_along_axis(stack(options), picks[None], 0)[0]


def compress(condition: VarLike, a: VarLike, axis: int | None = None) -> Var:
    chosen = as_var(condition, "compress", np.dtype(bool))
    if chosen.ndim != 1:
        raise ValueError(f"compress: the condition has shape {chosen.shape}; give it one axis")
    return take(a, reads.peek(chosen).nonzero()[0], axis)


def bincount(x: VarLike, /, weights: VarLike | None = None, minlength: int = 0) -> Var:
    bins = as_var(x, "bincount")
    if bins.ndim != 1 or bins.dtype.kind not in "biu" or (bins < 0).any():
        raise ValueError("bincount: the bins must be a vector of integers that are not negative")
    counted = constant(1, bins._dims, _INDEX) if weights is None else as_var(weights, "bincount")
    if counted._dims != bins._dims:
        raise ValueError(
            f"bincount: there are {len(bins)} bins but weights of shape {counted.shape}"
        )
    bins, dtype = bins.astype(_INDEX), _INDEX if weights is None else np.dtype(float)
    length = int(np.maximum(bins.max() + 1, minlength)) if bins.size else minlength
    return add_at(constant(0, (length,), dtype), bins, counted)
