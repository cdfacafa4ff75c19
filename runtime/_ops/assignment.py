"""Pointing a Var at a new value: `assign`, `update`, `out=` and the in-place operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph.aliasing import note_write, quietly
from .._graph.convert import as_var, number_or_var, result_dtype
from .._graph.dispatch import Implementation, assigned_value, call_with_out, implements
from .._graph.number import Number
from .._graph.spec import DType
from .._graph.var import Var, VarLike, identity
from .elementwise import where
from .views import broadcast, permutation_map


def _beside(op: str, value: VarLike, dtype: DType) -> Var:
    """A Var of `value`. A Python number gets the dtype that it would have beside `dtype`."""
    value = number_or_var(value, op)
    is_strong = isinstance(value, Var) and type(value) is not Number
    return as_var(value, op, None if is_strong else result_dtype(dtype, value))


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
    is_number = np.isscalar(value) or type(value) is Number
    return identity(broadcast(new, target._dims) if is_number else new)


def masked_store(op: str, target: Var, value: Var, mask: VarLike) -> None:
    """Store `value` where `mask` holds. Both are broadcast to the shape of `target`."""
    dims = target._dims
    chosen = as_var(mask, op, np.dtype(bool))
    target._become(broadcast(where(chosen, value, quietly(target)), dims, op))
    note_write(target, dims, permutation_map(range(len(dims))), [chosen])


@implements(call_with_out)
def _call_with_out(
    op: str, implementation: Implementation, args: Any, kwargs: dict[str, Any], out: Any
) -> Any:
    targets = out if isinstance(out, tuple) else (out,)
    if not all(isinstance(target, Var) for target in targets):
        raise TypeError(
            f"{op}: writing a Var into a NumPy array would lose its gradient; write `a = a + x` "
            "instead of `a += x` or `out=a`, wrap the function in jt.differentiable, or use x.data "
            "for the plain value"
        )
    mask = kwargs.pop("where", True)
    result = implementation(*args, **kwargs)
    for target, value in zip(targets, result if isinstance(result, tuple) else (result,)):
        value = storable(op, value, target.dtype)
        if mask is True:
            target._overwrite(identity(broadcast(value, target._dims, op)))
        else:
            masked_store(op, target, value, mask)
    return targets if len(targets) > 1 else targets[0]
