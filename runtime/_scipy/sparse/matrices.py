"""Between SciPy's matrices with tracked entries and the values of `jt.sparse`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ..._core import reads
from ..._unedited import operands
from ..._unedited.rules import instead_of
from ...sparse._array import SparseArray
from ...sparse._entries import LISTED, Entries
from ...sparse._listed import holds_elements, listed_of_entries

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
CLASSES = [
    getattr(scipy.sparse, f"{format}_{flavour}")
    for format in FORMATS
    for flavour in ("array", "matrix")
]


def is_active(value: Any) -> bool:
    kind = type(value)
    if kind in operands.INERT:
        return False
    if scipy.sparse.issparse(value):
        is_listed = value.format in LISTED
        return holds_elements(value) if is_listed else operands.any_active([value.data])
    if kind in (list, tuple):
        return not operands.INERT.issuperset(map(type, value)) and any(map(is_active, value))
    if kind is np.ndarray and value.dtype == object:
        return is_active(value.tolist())
    return issubclass(kind, SparseArray) or operands.any_active([value])


def for_program(result: Any) -> Any:
    """What SciPy would have given."""
    if isinstance(result, SparseArray):
        result = result._entries
    if not isinstance(result, Entries):
        return operands.track_all(result)
    if result.pattern.format in LISTED:
        return listed_of_entries(result)
    matrix = result.pattern.copy()
    matrix.data = operands.lift(result.values)
    return matrix


def enter_rule(function: Any, rule: Callable[..., Any]) -> None:
    """`when_active` would not see that a matrix is active, as that does not look into objects."""

    @instead_of(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not is_active(operands.all_of(args, kwargs)):
            return function(*args, **kwargs)
        with reads.assuming(False):
            result = rule(*args, **kwargs)
        return for_program(result)
