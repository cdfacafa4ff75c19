"""Turns arrays, numbers and nested lists into Vars."""

from __future__ import annotations

from typing import Any

import numpy as np

from .engine import glue, lib, wrap
from .methods import ArrayMethods, Size
from .spec import DTYPE_CODES, MAX_RANK, Array, DType, as_dims, as_dtype, pack
from .var import Var

_THREADED_COPY_FROM = 1 << 17  # elements


def snapshot(array: Array, op: str = "array") -> Var:
    """A new leaf with a copy of `array`."""
    dtype = array.dtype if array.dtype in DTYPE_CODES else as_dtype(op, array.dtype)
    dims = array.shape if array.ndim <= MAX_RANK else as_dims(op, array.shape)
    var, memory = glue.leaf(pack(dims, dtype))
    if array.size < _THREADED_COPY_FROM or not glue.copy_tiled(memory, array):
        memory[...] = array
    return var


def scalar(value: float, dtype: DType) -> Var:
    """A 0-d constant. `value` must be exact as a float64."""
    return wrap(lib.hg_scalar(DTYPE_CODES[dtype], value))


def holds_var(data: Any, depth: int = 0) -> bool:
    """Whether this is a Var or a nested list with one in it."""
    if not isinstance(data, (list, tuple)) or depth > MAX_RANK:
        return isinstance(data, ArrayMethods)
    kinds = set(map(type, data))  # quick for the usual long list of numbers
    if not any(issubclass(kind, (list, tuple, ArrayMethods)) for kind in kinds):
        return False
    return any(holds_var(item, depth + 1) for item in data)


def as_var(data: Any, op: str = "array", dtype: DType | None = None) -> Var:
    """`data` itself if it is a Var of that dtype, or else a Var of it."""
    if isinstance(data, Var):
        return data if dtype is None or data.dtype == dtype else data.astype(dtype)
    if isinstance(data, ArrayMethods):
        return as_var(data._as_var(), op, dtype)
    if holds_var(data):
        stacked: Var = np.stack([as_var(item, op, dtype) for item in data])  # type: ignore[assignment]
        return stacked
    if data is None or isinstance(data, (str, bytes)) or type(data).__name__ == "MaskedArray":
        raise TypeError(
            f"{op}: cannot make a Var of {type(data).__name__}; pass numbers or a plain array"
        )
    try:
        array = np.asarray(data, dtype)
    except (ValueError, OverflowError) as error:
        raise type(error)(f"{op}: cannot make a Var of this: {error}") from None
    return snapshot(array, op)


def number_or_var(data: Any, op: str) -> Any:
    """A Python number stays one, so that it takes the other operand's precision."""
    if type(data) in (int, float, complex):
        return data
    return int(data) if type(data) is Size else as_var(data, op)


def promote(op: str, *operands: Any) -> list[Var]:
    """The operands as Vars of their common dtype, by NumPy 2's rules."""
    operands = tuple(number_or_var(x, op) for x in operands)
    dtype = np.result_type(*(x.dtype if isinstance(x, Var) else x for x in operands))
    return [as_var(x, op, dtype) for x in operands]
