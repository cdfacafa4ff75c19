"""The view primitives, for functions whose results share their argument's memory, as NumPy's do.

The primitives in views.py give the same values without sharing, which is all that a rule needs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._graph.engine import glue
from .._graph.spec import Dims, IndexMap
from .._graph.var import Var
from . import views


def view(x: Var, dims: Sequence[int], index_map: IndexMap, is_writable: bool = True) -> Var:
    result = glue.view(x, dims, views.as_params(index_map))
    if not is_writable and result._memory is not None:
        result._layout.flags.writeable = False
    return result


def reshape(x: Var, dims: Sequence[int], is_ravel: bool = False) -> Var:
    """Reshape `x`, as a view where NumPy gives one. With `is_ravel`, only if it is contiguous."""
    return glue.reshape(x, views.reshape(x, dims), is_ravel)


def permute(x: Var, axes: Sequence[int]) -> Var:
    dims = x._dims
    return view(x, [dims[axis] for axis in axes], views.permutation_map(axes))


def broadcast(x: Var, dims: Dims, op: str) -> Var:
    return view(x, dims, views.broadcast_map(op, x._dims, dims), is_writable=dims == x._dims)


def whole(x: Var) -> Var:
    """A view of all of `x`, for a function that in NumPy returns its argument itself."""
    return permute(x, range(x.ndim))


def part(result: Var, x: Var, name: str) -> Var:
    """`result` as the "real" or the "imag" part of the memory of `x`."""
    layout = getattr(x._layout, name) if x._is_array else None
    return result if layout is None else result._join(x._memory, layout)


def in_order(op: str, fresh: Var, order: str | None, model: Var | None = None) -> Var:
    """A new Var with its axes in this order in memory, which decides whether a reshape is a view.
    "K" and "A" follow the model."""
    if (order := (order or "K").upper()) not in ("C", "F", "A", "K"):
        raise ValueError(f"{op}: there is no order {order!r}; use 'C', 'F', 'A' or 'K'")
    if model is not None and glue.is_reordered(model):
        layout = np.empty_like(model._layout, fresh.dtype, order, shape=fresh._dims)  # type: ignore[call-overload]
        return fresh._join(None, layout)
    is_fortran = order == "F" and fresh.ndim > 1
    return fresh._join(None, np.empty(fresh._dims, fresh.dtype, "F")) if is_fortran else fresh
