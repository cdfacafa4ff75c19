"""Reading and writing the elements of tracked arrays: by a key, by `out=` and by `.flat`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import call_with_out
from .._graph.engine import glue
from .._graph.refusals import LostGradientError
from .._graph.spec import DTYPE_CODES, Array
from .._graph.var import Var
from .._ops import offsets
from .._ops.assignment import storable
from .._ops.elementwise import where
from .._ops.indexing import copy_of, fitted, store_at
from .._ops.views import broadcast, reshape
from . import callees, operands, tracked
from .errors import can_record_again
from .memory import RealMemory, SelectedMemory, is_adoptable

_INTEGERS = frozenset((int, *(np.dtype(code).type for code in "bhilqBHILQ")))
_BASIC = _INTEGERS | {slice, NoneType, EllipsisType}
_BOUNDS = _INTEGERS | {NoneType}
_GEOMETRY = ("shape", "strides", "dtype")


def is_basic(key: Any) -> bool:
    """Whether it is made of plain integers, slices of such, None and `...` alone."""
    for item in key if type(key) is tuple else (key,):
        kind = type(item)
        if kind not in _BASIC:
            return False
        if kind is slice and not (type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS):
            return False
    return True


def _is_element(key: Any, ndim: int) -> bool:
    if type(key) is tuple:
        return len(key) == ndim and _INTEGERS.issuperset(map(type, key))
    return ndim == 1 and type(key) in _INTEGERS


def _is_constant(array: tracked.TrackedArray) -> bool:
    return type(array._memory) is RealMemory and array._memory.is_constant()


def _is_view(key: Any, result: Var) -> bool:
    """Traced integers count as the plain ones that they stand for."""
    items = key if type(key) is tuple else (key,)
    are_basic = (
        type(item) in _BASIC or (isinstance(item, (int, np.integer)) and operands.is_tracked(item))
        for item in items
    )
    return all(are_basic) and (bool(result._dims) or any(item is ... for item in items))


def _simplified(key: Any) -> Any:
    """With plain integers for members of enumerations and for the bounds of slices.

    In a loop or under vmap, a slice of fixed length may keep its traced start. It must then lie
    inside the array, where NumPy would shorten it.
    """
    kind = type(key)
    if issubclass(kind, tuple):
        return tuple(item if isinstance(item, tuple) else _simplified(item) for item in key)
    if kind is slice:
        bounds = operands.lower((key.start, key.stop))
        if not can_record_again() and offsets.distance(*bounds) is not None:
            return key
        return slice(
            *(x if x is None else operator.index(x) for x in (key.start, key.stop, key.step))
        )
    is_integer = hasattr(kind, "__index__") and kind is not bool and not hasattr(kind, "__array__")
    return operator.index(key) if is_integer else key


def get(array: tracked.TrackedArray, key: Any) -> Any:
    is_plain = is_basic(key) or is_basic(key := _simplified(key))
    if _is_constant(array):
        if array.dtype not in DTYPE_CODES or not operands.any_traced([key], "iu"):
            return array._layout[operands.plain("index", key)]
    elif _is_element(key, len(array.shape)):
        return tracked.track(copy_of(array._read(), key))
    elif is_plain:
        layout = array._blank()[key]
        return array.within(array._memory, layout, None if array._is_reordered else False)
    lowered = operands.lower(callees.unpacked(key))
    result = copy_of(array._read(), lowered)
    if not _is_view(key, result):
        return tracked.track(result)
    layout = np.empty(result._dims, result.dtype)
    return array.within(SelectedMemory(array, lowered, result, layout), layout)


def _is_same_view(layout: Array, value: Any) -> bool:
    """As in the last step of `x[1:] += y`."""
    other = value._layout if type(value) is tracked.TrackedArray else None
    if other is None or glue.address_of(other) != glue.address_of(layout):
        return False
    return all(getattr(other, name) == getattr(layout, name) for name in _GEOMETRY)


def _stays_real(array: tracked.TrackedArray, key: Any, value: Any) -> bool:
    """Integers and bools have no gradient, so only a trace needs them in a Var."""
    if array.dtype.kind in "fc" and operands.any_active([value]):
        return False
    return not (is_adoptable(array._layout) and operands.any_traced([key, value]))


def _put_real(target: Array, key: Any, value: Any) -> None:
    if target.dtype.kind == "O":
        is_array = type(value) is tracked.TrackedArray and not _is_element(key, target.ndim)
        value = as_objects(value._read()) if is_array else value
    elif target.dtype.kind in "biu" and operands.any_active([value]):
        value = as_var(operands.lower(value), "setitem", target.dtype).numpy()
    else:
        value = operands.plain("setitem", value)
    target[operands.plain("index", key)] = value


def _part_of_memory(array: tracked.TrackedArray, key: Any) -> Array | None:
    """The layout of `array[key]`, where writing there costs less than writing all of `array`."""
    if array._memory is None or not is_basic(key):
        return None
    layout = array._layout
    if _is_element(key, layout.ndim):
        if array._memory.is_whole(layout):
            return None
        key = (*key, ...) if type(key) is tuple else (key, ...)
    part: Array = layout[key]
    return part


def put(array: tracked.TrackedArray, key: Any, value: Any) -> None:
    if not operands.are_usual((value,)):
        value = callees.unpacked(value)
    key = key if is_basic(key) else _simplified(key)
    if _is_constant(array) and _stays_real(array, key, value):
        _put_real(array._layout, key, value)
    elif (part := _part_of_memory(array, key)) is None:
        new = as_var(operands.lower(value), "setitem", array.dtype)
        key = key if is_basic(key) else operands.lower(callees.unpacked(key))
        array._write(store_at(array._read(), key, new))
    elif not _is_same_view(part, value):
        assign(array.within(array._memory, part, False), value)


def assign(array: Any, value: Any) -> None:
    new = as_var(operands.lower(value), "setitem", array.dtype)
    array._write(new if new._dims == array.shape else fitted("setitem", new, array.shape))


def _as_target(op: str, target: Any) -> Any:
    if type(target) is np.ndarray:
        return tracked.TrackedArray.over(target)
    if type(target) is not tracked.TrackedArray and type(target) is not Var:
        raise LostGradientError(
            f"{op}: a {target.__class__.__name__} cannot hold a value that depends on an input; "
            "write into a plain array"
        )
    return target


def store(op: str, target: Any, value: Var, mask: Any = True, casting: str = "same_kind") -> None:
    """What `out=` does."""
    array = _as_target(op, target)
    if type(array) is Var:
        call_with_out(op, lambda: value, (), {"where": mask}, array)
        return
    dtype = array.dtype
    if value.dtype != dtype and dtype.kind != "O":
        value = as_var(value, op, dtype) if casting == "unsafe" else storable(op, value, dtype)
    if mask is not True:
        value = where(operands.lower(mask), value, array._read())
    value = broadcast(value, array.shape, op)
    if dtype.kind in "fc":
        array._write(value)
    else:
        put(array, ..., tracked.track(value, is_array=True))


def update(target: Any, change: Callable[..., Var], *args: Any, **kwargs: Any) -> None:
    """Give an array the value `change(its Var, ...)`."""
    array = _as_target("write", target)
    new = change(operands.lower(array), *operands.lower(args), **operands.lower(kwargs))
    store("write", array, new)


def as_objects(var: Var) -> Array:
    """A real array of dtype object, whose elements are tracked."""
    objects, flat = np.empty(var._dims, object), reshape(var, (var.size,))
    for position in range(objects.size):
        objects.flat[position] = tracked.track_number(copy_of(flat, position))
    return objects


def repeated(values: Var, count: int) -> Var:
    """The first `count` of them in an endless repetition."""
    flat = reshape(values, (values.size,))
    return flat if len(flat) in (1, count) else copy_of(flat, np.arange(count) % len(flat))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Flat, object], Any]:
    def method(self: Flat, other: object) -> Any:
        return compare(self.copy(), other.copy() if isinstance(other, Flat) else other)

    return method


class Flat:
    """`x.flat`."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    @property
    def coords(self) -> tuple[int, ...]:
        position = np.unravel_index(min(self.index, len(self) - 1), self.base.shape or (1,))
        return tuple(map(int, position))[: self.base.ndim]

    def _vector(self) -> Var:
        return reshape(self.base._read(), (len(self),))

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _is_quick(self, key: object) -> bool:
        """Whether a view of the base can serve, which costs only the element."""
        is_array = type(self.base) is tracked.TrackedArray
        return is_array and type(key) is int and self.base.flags.c_contiguous

    def __getitem__(self, key: Any) -> Any:
        if self._is_quick(key):
            return self.base.ravel()[key]
        return tracked.track(copy_of(self._vector(), operands.lower(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._is_quick(key):
            self.base.ravel()[key] = value
            return
        vector, key = self._vector(), operands.lower(key)
        values = as_var(operands.lower(value), "flat", vector.dtype)
        if values.size > 1:
            place = copy_of(vector, key)
            values = reshape(repeated(values, place.size), place._dims)
        if values.size:
            values = reshape(values, ()) if values.size == 1 else values
            self.base._write(reshape(store_at(vector, key, values), self.base.shape))

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.copy(), dtype, copy=copy)

    def copy(self) -> Any:
        return tracked.track(self._vector())
