"""Whether a variable still holds what it held."""

from __future__ import annotations

import operator
from types import BuiltinFunctionType, CellType, MethodType
from typing import Any

import numpy as np

from .engine import glue

MISSING: Any = object()  # the value of a variable, attribute or item that does not exist


def is_same(a: Any, b: Any) -> bool:
    """Whether code that reads `a` or `b` could not tell the two apart."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    if kind in (int, str, bytes, MethodType, BuiltinFunctionType):
        return bool(a == b)
    # The text tells -0.0 from 0.0, and makes NaN equal to itself.
    if kind is float or kind is complex:
        return repr(a) == repr(b)
    is_scalar = issubclass(kind, np.generic) and kind is not np.void  # which is a view
    return is_scalar and a.dtype == b.dtype and a.tobytes() == b.tobytes()


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING


glue.configure("missing", MISSING)
glue.configure("is_same", is_same)
