"""Turns arrays, numbers and nested lists into Vars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .engine import glue, lib, wrap
from .foreign import is_foreign, is_masked
from .methods import HoldsVar, Size
from .number import Number, promotion_type
from .spec import DTYPE_CODES, MAX_RANK, Array, DType, as_dims, as_dtype, pack
from .var import Var, identity

_THREADED_COPY_FROM = 1 << 17  # elements


def snapshot(array: Array, op: str = "array") -> Var:
    """A new leaf with a copy of `array`."""
    dtype = array.dtype if array.dtype in DTYPE_CODES else as_dtype(op, array.dtype)
    dims = array.shape if array.ndim <= MAX_RANK else as_dims(op, array.shape)
    var, memory = glue.leaf(pack(dims, dtype))
    if array.size < _THREADED_COPY_FROM or not glue.copy_tiled(memory, array):
        memory[...] = array
    if array.ndim > 1 and not array.flags.c_contiguous:
        lib.hg_flag_leaf(var._handle, lib.HG_REORDERED)
    return var


def scalar(value: float, dtype: DType) -> Var:
    """A 0-d constant. `value` must be exact as a float64."""
    return wrap(lib.hg_scalar(DTYPE_CODES[dtype], value))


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
    return issubclass(kind, HoldsVar) or is_foreign(kind)


def as_var(data: Any, op: str = "array", dtype: DType | None = None) -> Var:
    """`data` itself if it is a Var of that dtype, or else a Var of it."""
    if isinstance(data, Var):
        if dtype is not None and data.dtype != dtype:
            return data.astype(dtype)
        return identity(data) if type(data) is Number else data
    if isinstance(data, HoldsVar):
        return as_var(data._as_var(), op, dtype)
    kind: Any = type(data)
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
            stacked: Var = np.stack([as_var(item, op, dtype) for item in data])  # type: ignore[assignment]
            return stacked
    try:
        array = np.asarray(data, dtype)
    except (ValueError, OverflowError) as error:
        raise type(error)(f"{op}: cannot make a Var of this: {error}") from None
    var = snapshot(array, op)
    var._handle.is_array = isinstance(data, np.ndarray)
    return var


def numbers_of(data: Any) -> Any:
    """For an explicit conversion: `data` without what a foreign type adds to it, masks aside."""
    if isinstance(data, (list, tuple)):
        return list(map(numbers_of, data)) if _holds(data, is_foreign) else data
    kind: Any = type(data)
    return np.asarray(data) if is_foreign(kind) and not is_masked(kind) else data


def number_or_var(data: Any, op: str) -> Any:
    """A Python number stays one, so that it takes the other operand's precision."""
    if type(data) in (int, float, complex, Number):
        return data
    return int(data) if type(data) is Size else as_var(data, op)


def result_dtype(*operands: Any) -> DType:
    """The common dtype of Vars, numbers and dtypes, by NumPy 2's rules."""
    kinds = (promotion_type(x) if isinstance(x, Var) else x for x in operands)
    dtype: DType = np.result_type(
        *(kind(0) if type(x) is Number else kind for x, kind in zip(operands, kinds))
    )
    return dtype


def promote(op: str, *operands: Any) -> list[Var]:
    """The operands as Vars of their common dtype."""
    operands = tuple(number_or_var(x, op) for x in operands)
    dtype = result_dtype(*operands)
    return [as_var(x, op, dtype) for x in operands]
