"""Functions that rearrange one array. Almost all give views."""

from __future__ import annotations

import math
from typing import overload

import numpy as np

from .._graph.convert import as_var, result_dtype
from .._graph.dispatch import implements
from .._graph.spec import Array, Ints, as_axes, as_axis, as_dims, as_ints, broadcast_dims
from .._graph.var import Var, VarLike, as_array, identity, twin
from . import aliases, views
from .aliases import permute, view
from .elementwise import where
from .views import Piece, broadcast, constant, write


def _with_axes(op: str, x: VarLike, least: int) -> Var:
    var = as_var(x, op)
    if var.ndim < least:
        raise ValueError(f"{op}: shape {var.shape} has too few axes; it needs at least {least}")
    return var


def _axes_in(op: str, x: Var, order: str | None) -> list[int]:
    """The axes as the memory order `order` goes through them, the slowest first."""
    axes, order = list(range(x.ndim)), (order or "C").upper()
    if order not in ("C", "F", "A", "K" if op == "ravel" else "A"):
        raise ValueError(f"{op}: there is no order {order!r}; use 'C', 'F' or 'A'")
    if order == "K" and x._memory is not None:
        return sorted(axes, key=lambda axis: -abs(x._layout.strides[axis]))
    is_fortran = order == "F" or (order == "A" and x._memory is not None and x._layout.flags.fnc)
    return axes[::-1] if is_fortran else axes


@implements(np.reshape)
def reshape(
    x: VarLike,
    shape: Ints | None = None,
    order: str = "C",
    *,
    newshape: Ints | None = None,
    copy: bool | None = None,
) -> Var:
    """The same elements in a new shape. One size may be -1."""
    var = as_var(x, "reshape")
    dims = as_ints("reshape", "a shape", newshape if shape is None else shape)
    source = twin(var) if copy else var
    if order == "F" or (order != "C" and _axes_in("reshape", var, order)[:2] > [0, 1]):
        result = transpose(aliases.reshape(transpose(source), dims[::-1]))
    else:
        result = aliases.reshape(source, dims)
    if copy is False and result._memory is not var._memory:
        raise ValueError("reshape: a copy cannot be avoided here; leave out copy=False")
    return result


@implements(np.ravel)
def ravel(x: VarLike, order: str = "C") -> Var:
    """All elements along one axis."""
    var = as_var(x, "ravel")
    ordered = var if order == "C" else permute(var, _axes_in("ravel", var, order))
    return aliases.reshape(ordered, (var.size,), is_ravel=True)


@implements(np.transpose)
def transpose(x: VarLike, axes: Ints | None = None) -> Var:
    """Permute the axes; by default, reverse them."""
    var = as_var(x, "transpose")
    order = as_axes("transpose", axes, var.ndim)
    if len(order) != var.ndim:
        raise ValueError(
            f"transpose: axes {axes} do not fit shape {var.shape}; name each axis once"
        )
    return permute(var, order[::-1] if axes is None else order)


@implements(np.swapaxes)
def swapaxes(x: VarLike, axis1: int, axis2: int) -> Var:
    """Exchange two axes."""
    var = as_var(x, "swapaxes")
    order = list(range(var.ndim))
    first, second = as_axis("swapaxes", axis1, var.ndim), as_axis("swapaxes", axis2, var.ndim)
    order[first], order[second] = second, first
    return permute(var, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: VarLike) -> Var:
    """Exchange the last two axes."""
    return swapaxes(_with_axes("matrix_transpose", x, 2), -1, -2)


@implements(np.moveaxis)
def moveaxis(x: VarLike, source: Ints, destination: Ints) -> Var:
    """Move axes to new positions; the others keep their order."""
    var = as_var(x, "moveaxis")
    sources, places = (as_axes("moveaxis", axes, var.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: {source} and {destination} differ in length; pair them up")
    placed, others = dict(zip(places, sources)), (a for a in range(var.ndim) if a not in sources)
    return permute(var, [placed[a] if a in placed else next(others) for a in range(var.ndim)])


@implements(np.rollaxis)
def rollaxis(x: VarLike, axis: int, start: int = 0) -> Var:
    """Move an axis to just before position `start`."""
    var = as_var(x, "rollaxis")
    axis = as_axis("rollaxis", axis, var.ndim)
    start = start if start == var.ndim else as_axis("rollaxis", start, var.ndim)
    return moveaxis(var, axis, start - (axis < start))


@implements(np.squeeze)
def squeeze(x: VarLike, axis: Ints | None = None) -> Var:
    """Remove axes of size 1."""
    var = as_var(x, "squeeze")
    is_ignored = not var.ndim and isinstance(axis, int) and axis in (0, -1)  # as in NumPy
    axes = as_axes("squeeze", None if is_ignored else axis, var.ndim)
    if axis is not None and any(var._dims[a] != 1 for a in axes):
        raise ValueError(
            f"squeeze: axis {axis} of shape {var.shape} is not of size 1; index it instead"
        )
    return aliases.reshape(var, [n for a, n in enumerate(var._dims) if n != 1 or a not in axes])


@implements(np.expand_dims)
def expand_dims(x: VarLike, axis: Ints) -> Var:
    """Insert axes of size 1."""
    var = as_var(x, "expand_dims")
    ndim = var.ndim + len(as_ints("expand_dims", "axis", axis))
    new, sizes = as_axes("expand_dims", axis, ndim), iter(var._dims)
    return aliases.reshape(var, [1 if a in new else next(sizes) for a in range(ndim)])


def _at_least(ndim: int, arrays: tuple[VarLike, ...]) -> Var | tuple[Var, ...]:
    results = []
    for x in arrays:
        var = as_var(x, f"atleast_{ndim}d")
        # New axes go in front, except that a third one goes last.
        dims = (*var._dims, 1) if ndim == 3 and var.ndim < 3 else var._dims
        results.append(aliases.reshape(var, (1,) * (ndim - len(dims)) + dims))
    return results[0] if len(results) == 1 else tuple(results)


@overload
def atleast_1d(x: VarLike, /) -> Var: ...
@overload
def atleast_1d(x: VarLike, y: VarLike, /, *others: VarLike) -> tuple[Var, ...]: ...
@implements(np.atleast_1d)
def atleast_1d(*arrays: VarLike) -> Var | tuple[Var, ...]:
    """Each array with at least one axis."""
    return _at_least(1, arrays)


@overload
def atleast_2d(x: VarLike, /) -> Var: ...
@overload
def atleast_2d(x: VarLike, y: VarLike, /, *others: VarLike) -> tuple[Var, ...]: ...
@implements(np.atleast_2d)
def atleast_2d(*arrays: VarLike) -> Var | tuple[Var, ...]:
    """Each array with at least two axes."""
    return _at_least(2, arrays)


@overload
def atleast_3d(x: VarLike, /) -> Var: ...
@overload
def atleast_3d(x: VarLike, y: VarLike, /, *others: VarLike) -> tuple[Var, ...]: ...
@implements(np.atleast_3d)
def atleast_3d(*arrays: VarLike) -> Var | tuple[Var, ...]:
    """Each array with at least three axes."""
    return _at_least(3, arrays)


@implements(np.broadcast_to)
def broadcast_to(x: VarLike, shape: Ints) -> Var:
    """Repeat `x` to a shape, without copying."""
    op = "broadcast_to"
    return as_array(aliases.broadcast(as_var(x, op), as_dims(op, shape), op))


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: VarLike) -> tuple[Var, ...]:
    """The arrays, broadcast against each other."""
    variables = [as_var(x, "broadcast_arrays") for x in arrays]
    dims = broadcast_dims("broadcast_arrays", *(var._dims for var in variables))
    return tuple(broadcast_to(var, dims) for var in variables)


@implements(np.meshgrid)
def meshgrid(
    *axes: VarLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Var, ...]:
    """Coordinate arrays from coordinate vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: there is no indexing {indexing!r}; use 'xy' or 'ij'")
    places = list(range(len(axes)))
    if indexing == "xy" and len(axes) > 1:
        places[:2] = 1, 0
    lines = [
        aliases.reshape(line, [line.size if a == place else 1 for a in range(len(axes))])
        for line, place in zip(map(ravel, axes), places)
    ]
    grids = lines if sparse else broadcast_arrays(*lines)
    return tuple(map(identity, grids) if copy else grids)


@implements(np.flip)
def flip(x: VarLike, axis: Ints | None = None) -> Var:
    """Reverse the order along some axes; by default, along all."""
    var = as_var(x, "flip")
    axes = as_axes("flip", axis, var.ndim)
    if not var.ndim:
        return identity(var)
    index_map = [(a, n - 1, -1) if a in axes else (a, 0, 1) for a, n in enumerate(var._dims)]
    return view(var, var._dims, index_map)


@implements(np.flipud)
def flipud(x: VarLike) -> Var:
    """Reverse the first axis."""
    return flip(x, 0)


@implements(np.fliplr)
def fliplr(x: VarLike) -> Var:
    """Reverse the second axis."""
    return flip(x, 1)


@implements(np.rot90)
def rot90(x: VarLike, k: int = 1, axes: Ints = (0, 1)) -> Var:
    """Rotate by quarter turns, from the first of two axes towards the second."""
    var = as_var(x, "rot90")
    plane = as_axes("rot90", axes, var.ndim)
    if len(plane) != 2:
        raise ValueError(f"rot90: axes {axes} are not a plane; give two")
    first, second = plane
    reversed_axes = {0: (), 1: (second,), 2: (first, second), 3: (first,)}  # by quarter turns
    flipped = flip(var, reversed_axes[k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.tile)
def tile(x: VarLike, reps: Ints) -> Var:
    """Repeat the whole array along each axis."""
    var, counts = as_var(x, "tile"), as_dims("tile", reps)
    ndim = max(var.ndim, len(counts))
    dims, counts = ((1,) * (ndim - len(sizes)) + sizes for sizes in (var._dims, counts))
    spread = views.reshape(var, [size for n in dims for size in (1, n)])
    copies = broadcast(spread, tuple(size for pair in zip(counts, dims) for size in pair))
    return views.reshape(copies, [count * n for count, n in zip(counts, dims)])


@implements(np.diagonal)
def diagonal(x: VarLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Var:
    """A diagonal of two axes, as a new last axis."""
    var = _with_axes("diagonal", x, 2)
    row, column = as_axes("diagonal", (axis1, axis2), var.ndim)
    starts = {row: max(-offset, 0), column: max(offset, 0)}
    length = max(min(var._dims[a] - start for a, start in starts.items()), 0)
    others = [a for a in range(var.ndim) if a not in starts]
    index_map = [
        (len(others), starts[a], 1) if a in starts else (others.index(a), 0, 1)
        for a in range(var.ndim)
    ]
    return view(var, [*(var._dims[a] for a in others), length], index_map, is_writable=False)


@implements(np.diag)
def diag(x: VarLike, k: int = 0) -> Var:
    """A matrix's diagonal, or the matrix with a vector on its diagonal."""
    var = as_var(x, "diag")
    if var.ndim == 2:
        return diagonal(var, k)
    if var.ndim != 1:
        raise ValueError(f"diag: shape {var.shape} is no vector or matrix; use diagonal for stacks")
    base = constant(0, (len(var) + abs(k),) * 2, var.dtype)
    return write(base, [Piece(var, [(0, max(-k, 0), 1), (0, max(k, 0), 1)])])


def _on_or_below(x: Var, k: int) -> Array:
    rows = x._dims[-2] if x.ndim > 1 else len(x)  # a vector is repeated to a square
    return np.tri(rows, x._dims[-1], k, dtype=bool)


@implements(np.tril)
def tril(x: VarLike, k: int = 0) -> Var:
    """Zero all above the k-th diagonal of the last two axes."""
    var = _with_axes("tril", x, 1)
    return where(_on_or_below(var, k), var, var.dtype.type(0))


@implements(np.triu)
def triu(x: VarLike, k: int = 0) -> Var:
    """Zero all below the k-th diagonal of the last two axes."""
    var = _with_axes("triu", x, 1)
    return where(_on_or_below(var, k - 1), var.dtype.type(0), var)


# Questions about the type need no value.
implements(np.shape)(lambda x: x.shape)
implements(np.ndim)(lambda x: x.ndim)
implements(np.size)(
    lambda x, axis=None: math.prod(x.shape[a] for a in as_axes("size", axis, x.ndim))
)
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")
implements(np.result_type)(result_dtype)
implements(np.tril_indices_from)(lambda x, k=0: np.tril_indices(x.shape[0], k, x.shape[1]))
implements(np.triu_indices_from)(lambda x, k=0: np.triu_indices(x.shape[0], k, x.shape[1]))
implements(np.diag_indices_from)(lambda x: np.diag_indices(len(x), x.ndim))
