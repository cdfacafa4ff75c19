"""Functions that put arrays together from pieces, or cut them up."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._graph import reads
from .._graph.convert import as_var, result_dtype
from .._graph.dispatch import implements
from .._graph.engine import glue
from .._graph.spec import Array, IndexMap, Ints, as_axis, as_dims, as_dtype, as_ints
from .._graph.var import Var, VarLike, identity
from . import aliases
from .elementwise import where
from .hints import Casting
from .indexing import slice_along, take
from .shapes import atleast_1d, atleast_2d, atleast_3d, expand_dims, ravel
from .views import Piece, broadcast, constant, move_axis, reshape, view, write


def _operands(
    op: str,
    arrays: Iterable[VarLike],
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> list[Var]:
    parts = [as_var(x, op) for x in arrays]
    if not parts:
        raise ValueError(f"{op}: there is nothing to join; pass at least one array")
    dtype = result_dtype(*parts) if dtype is None else as_dtype(op, dtype)
    for own in {part.dtype for part in parts}:
        if not np.can_cast(own, dtype, casting):
            raise TypeError(
                f"{op}: {own} cannot be cast to {dtype} by the rule {casting!r}; use .astype"
            )
    return [as_var(part, op, dtype) for part in parts]


def _shifted(ndim: int, offsets: dict[int, int]) -> IndexMap:
    """The place of a block that starts at these offsets, by axis."""
    return [(axis, offsets.get(axis, 0), 1) for axis in range(ndim)]


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[VarLike],
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Var:
    """Join arrays along an axis that they have."""
    parts = _operands("concatenate", arrays, dtype, casting)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    first = parts[0]._dims
    axis = as_axis("concatenate", axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    pieces, length = [], 0
    for part in parts:
        dims = part._dims
        if len(dims) != len(first) or dims[:axis] != before or dims[axis + 1 :] != after:
            raise ValueError(
                f"concatenate: shapes {first} and {dims} cannot be joined along axis {axis}; "
                "all their other sizes must be equal"
            )
        pieces.append(Piece(part, _shifted(len(first), {axis: length})))
        length += dims[axis]
    return write(constant(0, (*before, length, *after), parts[0].dtype), pieces)


@implements(np.stack)
def stack(
    arrays: Iterable[VarLike],
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Var:
    """Join arrays of one shape along a new axis."""
    if dtype is None and (taped := glue.stack_on_tape(arrays)) is not None:
        return move_axis(taped, 0, as_axis("stack", axis, taped.ndim))
    parts = _operands("stack", arrays, dtype, casting)
    dims = parts[0]._dims
    if other := [part._dims for part in parts if part._dims != dims]:
        raise ValueError(f"stack: shapes {dims} and {other[0]} differ; all must be equal")
    axis = as_axis("stack", axis, len(dims) + 1)
    kept = _shifted(len(dims), {})
    pieces = [Piece(part, [*kept[:axis], (-1, i, 0), *kept[axis:]]) for i, part in enumerate(parts)]
    return write(constant(0, (*dims[:axis], len(parts), *dims[axis:]), parts[0].dtype), pieces)


@implements(np.hstack)
def hstack(
    arrays: Iterable[VarLike], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Var:
    """Join along the second axis, or along the only one."""
    parts = [atleast_1d(x) for x in _operands("hstack", arrays)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(
    arrays: Iterable[VarLike], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Var:
    """Join along the first axis, with vectors as rows."""
    return concatenate([atleast_2d(x) for x in arrays], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(arrays: Iterable[VarLike]) -> Var:
    """Join along the third axis."""
    return concatenate([atleast_3d(x) for x in arrays], 2)


@implements(np.column_stack)
def column_stack(arrays: Iterable[VarLike]) -> Var:
    """Join along the second axis, with vectors as columns."""
    if (taped := glue.stack_on_tape(arrays)) is not None and taped.ndim == 2:
        return move_axis(taped, 0, 1)
    parts = _operands("column_stack", arrays)
    return concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in parts], 1)


@implements(np.append)
def append(x: VarLike, values: VarLike, axis: int | None = None) -> Var:
    """`x` followed by `values`."""
    return concatenate([x, values], axis)


@implements(np.block)
def block(arrays: VarLike | list[Any]) -> Var:
    """Assemble an array from nested lists of blocks."""

    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) and item else 0

    def rank(item: Any) -> int:
        return max(map(rank, item), default=0) if isinstance(item, list) else np.ndim(item)

    def assemble(item: Any, level: int) -> Var:
        if isinstance(item, list) != (level > 0) or isinstance(item, tuple):
            raise ValueError("block: the lists are nested unevenly; nest every block equally deep")
        if level:
            return concatenate([assemble(part, level - 1) for part in item], -level)
        var = as_var(item, "block")
        return reshape(var, (1,) * (ndim - var.ndim) + var._dims)

    ndim = max(depth(arrays), rank(arrays))
    return assemble(arrays, depth(arrays))


@implements(np.array_split)
def array_split(x: VarLike, indices_or_sections: VarLike, axis: int = 0) -> list[Var]:
    """Cut into a number of nearly equal parts, or at given indices."""
    var = as_var(x, "split")
    axis = as_axis("split", axis, var.ndim)
    cuts: Sequence[int] = as_ints("split", "the sections or indices", indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] <= 0:
            raise ValueError(f"split: cannot make {cuts[0]} sections; ask for at least one")
        size, longer = divmod(var._dims[axis], cuts[0])
        cuts = [i * size + min(i, longer) for i in range(1, cuts[0])]
    bounds = itertools.pairwise([None, *cuts, None])
    return [slice_along(var, axis, slice(start, stop)) for start, stop in bounds]


@implements(np.split)
def split(x: VarLike, indices_or_sections: VarLike, axis: int = 0) -> list[Var]:
    """Cut into a number of equal parts, or at given indices."""
    parts = array_split(x, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"split: axis {axis} of shape {np.shape(x)} does not divide into "
            f"{len(parts)} equal parts; use array_split"
        )
    return parts


class _Run(NamedTuple):
    """Some positions along an axis: `length` of them from `start` on, by a `step` of 1, -1 or 0."""

    start: int
    length: int
    step: int = 1


def _rearranged(x: Var, runs: dict[int, list[_Run]]) -> Var:
    """`x` with these runs of positions, one after another, along some axes.

    It is one write of views, which a plan can fuse with what reads the result.
    """
    if len(runs) > 3:  # the pieces multiply with each axis
        items = list(runs.items())
        return _rearranged(_rearranged(x, dict(items[:3])), dict(items[3:]))
    by_axis = [runs.get(axis, [_Run(0, size)]) for axis, size in enumerate(x._dims)]
    placed = [
        list(zip(own, itertools.accumulate((run.length for run in own), initial=0)))
        for own in by_axis
    ]
    pieces = []
    for block in itertools.product(*placed):
        source = [(axis if r.step else -1, r.start, r.step) for axis, (r, _) in enumerate(block)]
        part = view(x, [run.length for run, _ in block], source)
        pieces.append(Piece(part, [(axis, place, 1) for axis, (_, place) in enumerate(block)]))
    dims = tuple(sum(run.length for run in own) for own in by_axis)
    return write(constant(0, dims, x.dtype), pieces)


@implements(np.roll)
def roll(x: VarLike, shift: Ints | VarLike, axis: Ints | None = None) -> Var:
    """Shift elements along axes, wrapping around."""
    var = as_var(x, "roll")
    if axis is None:
        return reshape(roll(ravel(var), shift, 0), var._dims)
    shifts, axes = as_ints("roll", "shift", shift), as_ints("roll", "axis", axis)
    totals = [0] * var.ndim
    for steps, given in np.broadcast(shifts, axes):
        totals[as_axis("roll", given, var.ndim)] += int(steps)
    runs = {
        along: [_Run(cut, size - cut), _Run(0, cut)]
        for along, (total, size) in enumerate(zip(totals, var._dims))
        if var.size and (cut := -total % size)
    }
    return _rearranged(var, runs)


@implements(np.repeat)
def repeat(x: VarLike, repeats: VarLike, axis: int | None = None) -> Var:
    """Repeat each element a number of times, which may differ along the axis."""
    var = ravel(x) if axis is None else as_var(x, "repeat")
    axis = as_axis("repeat", axis or 0, var.ndim)
    counts = np.asarray(reads.peek(repeats) if isinstance(repeats, Var) else repeats)
    if counts.size != 1:
        return take(var, np.repeat(np.arange(var._dims[axis]), counts), axis)
    (count,) = as_dims("repeat", counts.item())
    before, size, after = var._dims[:axis], var._dims[axis], var._dims[axis + 1 :]
    copies = broadcast(expand_dims(var, axis + 1), (*before, size, count, *after))
    return reshape(copies, (*before, size * count, *after))


def _borders(size: int, before: int, after: int, mode: str) -> list[_Run]:
    """The runs of positions that make up a padded axis, for borders narrower than the axis."""
    left, right = {
        "edge": (_Run(0, before, 0), _Run(size - 1, after, 0)),
        "wrap": (_Run(size - before, before), _Run(0, after)),
        "reflect": (_Run(before, before, -1), _Run(size - 2, after, -1)),
        "symmetric": (_Run(before - 1, before, -1), _Run(size - 1, after, -1)),
    }[mode]
    return [run for run in (left, _Run(0, size), right) if run.length]


def _pad_from_within(x: Var, axis: int, width: list[int], mode: Any, is_odd: bool) -> Var:
    size = x._dims[axis]
    sources = np.pad(np.arange(size), width, mode)
    padded = take(x, sources, axis)
    if not is_odd or size == 1:
        return padded
    # An odd reflection is the even one with a sign, plus whole multiples of the two edges. Padding
    # the unit vectors of the edges, and a vector of ones, shows how much of each.
    probes = np.zeros((3, size), np.int64)
    probes[0, 0] = probes[1, -1] = probes[2, 1:-1] = 1
    weights = np.pad(probes, [(0, 0), width], mode, reflect_type="odd")
    first, last, own = weights.astype(x.dtype).reshape(3, -1, *(1,) * (x.ndim - axis - 1))

    def weighted(part: Var, weight: Array) -> Var:
        return where(weight != 0, part * weight, 0)  # so that an infinite edge stays in its place

    edges = weighted(take(x, [0], axis), first) + weighted(take(x, [-1], axis), last)
    return edges + weighted(padded, own)


def _pad_with_constants(x: Var, widths: list[list[int]], fills: Var) -> Var:
    """Pad `x` in one write, so that it is copied once. As in NumPy, later axes get the corners."""
    dims, starts = list(x._dims), {axis: before for axis, (before, _) in enumerate(widths)}
    pieces = [Piece(x, _shifted(x.ndim, starts))]
    for axis, (before, after) in enumerate(widths):
        for side, (start, width) in enumerate(((0, before), (before + dims[axis], after))):
            if width:
                border = broadcast(fills[axis, side], (*dims[:axis], width, *dims[axis + 1 :]))
                pieces.append(Piece(border, _shifted(x.ndim, {**starts, axis: start})))
        dims[axis] += before + after
        starts[axis] = 0
    return write(constant(0, tuple(dims), x.dtype), pieces)


@implements(np.pad)
def pad(
    x: VarLike,
    pad_width: VarLike,
    mode: str = "constant",
    *,
    constant_values: VarLike = 0,
    reflect_type: str = "even",
) -> Var:
    """Extend each axis with constants, or by 'edge', 'reflect', 'symmetric' or 'wrap'."""
    result = identity(as_var(x, "pad"))
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(
            f"pad: mode {mode!r} is not supported; use 'constant', 'edge', 'reflect', 'symmetric' "
            "or 'wrap'"
        )
    if mode != "constant" and (type(constant_values) is not int or constant_values):
        raise ValueError(f"pad: constant_values means nothing in mode {mode!r}; leave it out")
    if reflect_type != "even" and (reflect_type != "odd" or mode not in ("reflect", "symmetric")):
        raise ValueError(
            f"pad: reflect_type {reflect_type!r} does not fit mode {mode!r}; use 'even' or 'odd', "
            "with 'reflect' or 'symmetric'"
        )
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad: pad_width {pad_width!r} is not valid; use integers >= 0")
    fills = broadcast(as_var(constant_values, "pad", result.dtype), (result.ndim, 2), "pad")
    by_axis = np.broadcast_to(widths, (result.ndim, 2)).tolist()
    if mode == "constant":
        return _pad_with_constants(result, by_axis, fills) if widths.any() else result
    runs = {}
    for axis, (size, (before, after)) in enumerate(zip(result._dims, by_axis)):
        if not (before or after):
            continue
        if reflect_type == "even" and max(before, after) < size and result.size:
            runs[axis] = _borders(size, before, after, mode)
        else:
            result = _pad_from_within(result, axis, [before, after], mode, reflect_type == "odd")
    return _rearranged(result, runs) if runs else result


@implements(np.diff)
def diff(
    x: VarLike,
    n: int = 1,
    axis: int = -1,
    prepend: VarLike | None = None,
    append: VarLike | None = None,
) -> Var:
    """The n-th difference of neighbours along an axis."""
    result = aliases.whole(as_var(x, "diff"))
    (order,), axis = as_dims("diff", n), as_axis("diff", axis, result.ndim)
    if order and (prepend is not None or append is not None):
        edge = (*result._dims[:axis], 1, *result._dims[axis + 1 :])
        parts = [as_var(part, "diff") for part in (prepend, result, append) if part is not None]
        result = concatenate([part if part.ndim else broadcast(part, edge) for part in parts], axis)
    for _ in range(order):
        later, earlier = (slice_along(result, axis, part) for part in (slice(1, None), slice(-1)))
        result = later != earlier if result.dtype == bool else later - earlier
    return result
