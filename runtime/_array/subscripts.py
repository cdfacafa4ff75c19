"""`x[key]` and `x[key] = value`. The glue serves the usual keys of integers and slices itself."""

from __future__ import annotations

import contextlib
import math
import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.engine import glue, lib
from .._graph.var import Var, VarLike, as_array, identity, within
from .._ops import aliases
from .._ops.assignment import storable
from .._ops.hints import Key
from .._ops.indexing import fitted, gathered, store_at, updated
from .._ops.keys import Selection, select
from .adoption import over
from .memory import SelectedMemory, geometry_of

INTEGERS = frozenset((int, *(np.dtype(code).type for code in "bhilqBHILQ")))
_BASIC = INTEGERS | {slice, NoneType, EllipsisType}
_BOUNDS = INTEGERS | {NoneType}


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def is_basic(key: Any) -> bool:
    """Whether it is made of plain integers, slices of such, None and `...` alone."""
    for item in _items(key):
        kind = type(item)
        if kind not in _BASIC:
            return False
        if kind is slice and not (type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS):
            return False
    return True


@implements(operator.getitem)
def getitem(x: Var, key: Key) -> Var:
    selection = select(x._dims, key)
    if selection.is_view and not selection.unknowns:
        return as_array(aliases.view(x, selection.dims, selection.index_map))
    result = gathered(x, selection)
    if not (selection.is_view and x._is_array):
        return as_array(result) if selection.is_view else _laid_out(result, x, key, selection)
    layout, root = x._layout, np.empty(result._dims, result.dtype)
    root.flags.writeable = layout.flags.writeable
    return result._join(SelectedMemory(within(x._memory, layout), key, root), root)


def _laid_out(result: Var, x: Var, key: Key, selection: Selection) -> Var:
    """Give a result of indexing with arrays NumPy's order in memory. The axes of the indices come
    first there, wherever they are in the shape, and the others keep their order."""
    indices, position = selection.indices, selection.position
    if len(selection.dims) == len(indices):
        return glue.lay_out(result, *_items(key))
    if result.ndim < 2 or not (position or glue.is_reordered(x)):
        return result
    n_own = result.ndim - len(selection.dims) + len(indices)  # the axes of the broadcast indices
    strides = [0] * len(selection.dims)
    in_x = x._layout.strides if x._memory else [math.prod(x._dims[i + 1 :]) for i in range(x.ndim)]
    for (place, _, step), stride in zip(selection.index_map, in_x):
        if place >= 0:
            strides[place] = abs(step * stride)
    others = [*range(position), *range(position + n_own, result.ndim)]
    by_axis = dict(zip(others, strides[len(indices) :]))
    own = list(range(position, position + n_own))
    order = own + sorted(others, key=lambda axis: -by_axis[axis])
    blank = np.empty([result._dims[axis] for axis in order], result.dtype)
    blank = blank.transpose([order.index(axis) for axis in range(result.ndim)])
    return result._join(None, blank) if glue.is_reordered(blank) else result


def require_array(op: str, target: Var) -> Var:
    if not target._is_array:
        raise TypeError(
            f"{op}: this Var is a scalar, which is immutable as NumPy's are; bind the name to a "
            "new value, or make it an array with jt.array"
        )
    return target


def _is_same_part(x: Var, key: Any, value: Any) -> bool:
    """Whether `value` is the view `x[key]`, as in the last step of `x[i] += y`."""
    memory = getattr(value, "_memory", None) if type(value) is Var else None
    if type(memory) is SelectedMemory and value._array is memory.root:
        own, other = _items(key), _items(memory.key)
        is_same_key = len(own) == len(other) and all(map(operator.is_, own, other))
        return is_same_key and memory.base._array is x._array
    if memory is None or memory is not x._memory or not is_basic(key):
        return False
    part, layout = _part_at(x, key)._layout, value._layout
    is_same = glue.address_of(part) == glue.address_of(layout) and part.dtype == layout.dtype
    return is_same and part.flags.writeable and geometry_of(part) == geometry_of(layout)


def _part_at(x: Var, key: Any) -> Var:
    """`x[key]` for a basic key, as a view even of one element, and without reading it."""
    items = _items(key)
    select(x._dims, items)  # this raises our own error for a bad key
    return within(x._memory, x._layout[items if any(i is ... for i in items) else (*items, ...)])


def _write(x: Var, key: Key, value: Var, adds: bool) -> None:
    if adds:
        x._write(updated("add_at", x, select(x._dims, key), value, adds=True))
    elif x._memory is not None and is_basic(key):  # which costs only the part
        part = _part_at(x, key)
        part._write(identity(fitted("setitem", value, part._dims)))
    else:
        x._write(identity(new) if (new := store_at(x, key, value)) is value else new)


def _write_in_place(x: Var, key: Key, value: Var, adds: bool) -> None:
    is_eager = lib.hg_mode() & lib.HG_EAGER
    if is_eager and (selection := select(x._dims, key)).indices:
        gathered(x, selection)  # a bad index raises here, and leaves `x` as it is
    # The write waits until `x` has let go of its old value, which it can then overwrite.
    with glue.Scope(lib.HG_EAGER, 0) if is_eager else contextlib.nullcontext():
        _write(x, key, value, adds)
    if is_eager and not x._handle.flags & lib.HG_TRACED:
        glue.evaluate([x])


@implements(operator.setitem)
def setitem(x: Var, key: Key, value: VarLike) -> None:
    if not _is_same_part(require_array("setitem", x), key, value):
        _write_in_place(x, key, as_var(value, "setitem", x.dtype), adds=False)
    x._earlier = None


@implements((np.add, "at"))
def _add_at(x: Any, key: Key, values: VarLike) -> None:
    target = require_array("add.at", x) if isinstance(x, Var) else over(x)
    _write_in_place(target, key, storable("add_at", values, x.dtype), adds=True)
