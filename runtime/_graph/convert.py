"""Turns arrays, numbers and nested lists into Vars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .dispatch import CALLS, var_in
from .engine import glue, lib, own
from .foreign import is_foreign, is_masked
from .methods import HoldsVar, Size
from .spec import DTYPE_CODES, MAX_RANK, Array, DType, as_dims, as_dtype, pack
from .var import Var, identity

_THREADED_COPY_FROM = 1 << 17  # elements
# The memories whose contents have moved into a Var, by the id of the real array that owns each.
adopted: dict[int, Any] = {}
glue.configure("adopted", adopted)


def snapshot(array: Array, op: str = "array") -> Var:
    """A new leaf with a copy of `array`."""
    if adopted and (var := var_in(array)) is not None:
        return identity(var)
    dtype = array.dtype if array.dtype in DTYPE_CODES else as_dtype(op, array.dtype)
    dims = array.shape if array.ndim <= MAX_RANK else as_dims(op, array.shape)
    is_large = array.nbytes >= lib.HG_LARGE_BYTES
    if is_large and (var := glue.shared_snapshot(array)) is not None:
        return var
    var, memory = glue.leaf(pack(dims, dtype))
    if array.size < _THREADED_COPY_FROM or not glue.copy_tiled(memory, array):
        memory[...] = array
    if is_large:
        lib.hg_note_snapshot(var._handle)
    return var


def scalar(value: float, dtype: DType) -> Var:
    """A 0-d constant. `value` must be exact as a float64."""
    return own(lib.hg_scalar, DTYPE_CODES[dtype], value)


def _holds(data: Any, is_sought: Callable[[type], bool], depth: int = 0) -> bool:
    if not isinstance(data, (list, tuple)) or depth > MAX_RANK:
        return is_sought(type(data))
    kinds = set(map(type, data))  # quick for the usual long list of numbers
    if any(map(is_sought, kinds)):
        return True
    is_nested = any(issubclass(kind, (list, tuple)) for kind in kinds)
    return is_nested and any(_holds(item, is_sought, depth + 1) for item in data)


def holds_var(data: Any) -> bool:
    """Whether this is a Var or a nested list with one in it."""
    return _holds(data, lambda kind: issubclass(kind, HoldsVar))


def _is_not_plain(kind: Any) -> bool:
    may_be_adopted = bool(adopted) and issubclass(kind, np.ndarray)
    return may_be_adopted or issubclass(kind, HoldsVar) or is_foreign(kind)


def as_var(data: Any, op: str = "array", dtype: DType | None = None) -> Var:
    """`data` itself if it is a Var of that dtype, or else a Var of it."""
    if isinstance(data, Var):
        if dtype is not None and data.dtype != dtype:
            return data.astype(dtype)
        return identity(data) if data._is_number else data
    if isinstance(data, HoldsVar):
        return as_var(data._as_var(), op, dtype)
    kind: Any = type(data)
    if adopted and issubclass(kind, np.ndarray) and (var := var_in(data)) is not None:
        return as_var(var, op, dtype)
    if kind is np.ndarray and data.dtype.hasobject and holds_var(items := data.tolist()):
        return as_var(items, op, dtype)
    if kind is not np.ndarray:
        if data is None or isinstance(data, (str, bytes)):
            raise TypeError(
                f"{op}: cannot make a Var of {type(data).__name__}; pass numbers or a plain array"
            )
        if is_foreign(kind):
            fix = ".filled(value)" if is_masked(kind) else "np.asarray of it"
            raise TypeError(
                f"{op}: a {type(data).__name__} means more than its numbers, which a Var would "
                f"drop; pass {fix} if the numbers are all that you need"
            )
        if _holds(data, _is_not_plain):
            if dtype in (None, float) and (taped := glue.stack_on_tape(data)) is not None:
                return taped
            stacked: Var = CALLS[np.stack].on_vars([as_var(item, op, dtype) for item in data])
            return stacked
    try:
        array = np.asarray(data, dtype)
    except (ValueError, OverflowError) as error:
        raise type(error)(f"{op}: cannot make a Var of this: {error}") from None
    var = snapshot(array, op)
    var._is_array = isinstance(data, np.ndarray)
    return var


def numbers_of(data: Any) -> Any:
    """For an explicit conversion: `data` without what a foreign type adds to it, masks aside."""
    if isinstance(data, (list, tuple)):
        return list(map(numbers_of, data)) if _holds(data, is_foreign) else data
    kind: Any = type(data)
    return np.asarray(data) if is_foreign(kind) and not is_masked(kind) else data


def is_number(value: Any) -> bool:
    """Whether it is a Python number, or a Var that stands for one. Such a number takes the
    precision of the array beside it."""
    kind = type(value)
    return bool(value._is_number) if kind is Var else kind in (int, float, complex)


def number_or_var(data: Any, op: str) -> Any:
    if is_number(data):
        return data
    return int(data) if type(data) is Size else as_var(data, op)


def promotion_type(operand: Any) -> Any:
    """What decides the dtype of a result: a Var's dtype, or the type of a Python number."""
    if not isinstance(operand, Var):
        return type(operand)
    is_weak = operand._is_number and operand.dtype.kind != "b"
    return type(operand.dtype.type(0).item()) if is_weak else operand.dtype


def result_dtype(*operands: Any) -> DType:
    """The common dtype of Vars, numbers and dtypes, by NumPy 2's rules."""
    kinds = ((x._blank() if x._is_number else x.dtype) if type(x) is Var else x for x in operands)
    dtype: DType = np.result_type(*kinds)
    return dtype


def promote(op: str, *operands: Any) -> list[Var]:
    """The operands as Vars of their common dtype."""
    operands = tuple(number_or_var(x, op) for x in operands)
    dtype = result_dtype(*operands)
    return [as_var(x, op, dtype) for x in operands]
