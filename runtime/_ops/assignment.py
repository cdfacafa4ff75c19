"""The value that `assign`, `update` or `out=` stores, in the dtype of its target."""

from __future__ import annotations

import numpy as np

from .._graph.convert import as_var, is_number, number_or_var, result_dtype
from .._graph.dispatch import assigned_value, implements
from .._graph.spec import DType
from .._graph.var import Var, VarLike, identity
from .views import broadcast


def _beside(op: str, value: VarLike, dtype: DType) -> Var:
    """A Var of `value`. A Python number gets the dtype that it would have beside `dtype`."""
    value = number_or_var(value, op)
    return as_var(value, op, result_dtype(dtype, value) if is_number(value) else None)


def storable(op: str, value: VarLike, dtype: DType) -> Var:
    """`value` in `dtype`, if that changes at most its precision."""
    var = _beside(op, value, dtype)
    if not np.can_cast(var.dtype, dtype, "same_kind"):
        raise TypeError(
            f"{op}: a {var.dtype} value cannot be stored in {dtype} without losing its kind; cast "
            "one of them with .astype"
        )
    return as_var(var, op, dtype)


@implements(assigned_value)
def _assigned_value(op: str, target: Var, value: VarLike) -> Var:
    new = _beside(op, value, target.dtype)
    return identity(broadcast(new, target._dims) if np.isscalar(value) or is_number(value) else new)
