"""The view primitives, for functions whose results NumPy would give as views."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.aliasing import note_reshape, note_view, quietly
from .._graph.regions import IndexMap
from .._graph.spec import Dims
from .._graph.var import Var
from . import views


def view(x: Var, dims: Sequence[int], index_map: IndexMap, is_writable: bool = True) -> Var:
    return note_view(views.view(quietly(x), dims, index_map), x, index_map, is_writable)


def reshape(x: Var, dims: Sequence[int], is_ravel: bool = False) -> Var:
    return note_reshape(views.reshape(quietly(x), dims), x, is_ravel)


def permute(x: Var, axes: Sequence[int]) -> Var:
    return view(x, [x._dims[axis] for axis in axes], views.permutation_map(axes))


def broadcast(x: Var, dims: Dims, op: str) -> Var:
    return view(x, dims, views.broadcast_map(op, x._dims, dims), is_writable=dims == x._dims)


def whole(x: Var) -> Var:
    """For a function that returns its argument itself in NumPy."""
    return permute(x, range(x.ndim))


def part(result: Var, x: Var) -> Var:
    """`result` as a view of each element of `x`, as its real part is."""
    return note_view(result, x, views.permutation_map(range(x.ndim)))
