"""What the rules of several modules do with SciPy's arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.convert import as_var, promote
from ..._graph.var import Var
from ..._tracer import operands

Rule = Callable[..., Any]

signature_of = functools.cache(inspect.signature)


def arguments_of(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """By name, with the defaults."""
    bound = signature_of(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def real(op: str, value: Any) -> Var:
    """In float64."""
    return as_var(as_var(operands.lower(value), op), op, np.dtype(np.float64))


def double(op: str, value: Any) -> Var:
    """In float64, or complex128."""
    var = as_var(operands.lower(value), op)
    return as_var(var, op, np.result_type(var.dtype, np.float64))


def floating(op: str, *values: Any) -> list[Var]:
    """In their common dtype. Half precision becomes single, and whole numbers double."""
    promoted = promote(op, *(as_var(operands.lower(x), op) for x in values))
    common = promoted[0].dtype
    dtype = np.result_type(common, np.float32 if common.kind in "fc" else np.float64)
    return [as_var(x, op, dtype) for x in promoted]
