"""Checks and shapes that the rules for SciPy's interpolating objects share."""

from __future__ import annotations

from typing import Any

from ...._graph.spec import Dims
from ...._graph.var import Var
from ...._ops.shapes import moveaxis
from ...._tracer.operands import as_result


def guard(verdict: Any) -> None:
    """Read a condition that SciPy has checked on the values at hand. If it is traced, that makes it
    a guard, so that a plan's later calls and vmap's other examples are checked too."""
    bool(verdict.all())


def guard_increasing(x: Var) -> None:
    guard(x[1:] > x[:-1])


def shaped_as_query(values: Var, query: Dims, axis: int = 0) -> Any:
    """Reshape a row for each point into the result, with the query's axes in place of `axis`."""
    values = values.reshape((*query, *values.shape[1:]))
    if axis:
        values = moveaxis(values, range(len(query)), range(axis, axis + len(query)))
    return as_result(values, is_array=True)
