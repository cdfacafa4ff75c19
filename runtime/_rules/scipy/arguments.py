"""Conversions of SciPy's arguments that the rules of several modules share."""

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
    """The arguments of a call by name, with the defaults filled in."""
    bound = signature_of(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def real(op: str, value: Any) -> Var:
    """An argument as a Var of float64."""
    return as_var(as_var(operands.lower(value), op), op, np.dtype(np.float64))


def double(op: str, value: Any) -> Var:
    """An argument as a Var of float64, or of complex128 if it is complex."""
    var = as_var(operands.lower(value), op)
    return as_var(var, op, np.result_type(var.dtype, np.float64))


def floating(op: str, *values: Any) -> list[Var]:
    """Arguments as Vars of one dtype. Half precision becomes single, and integers double."""
    promoted = promote(op, *(as_var(operands.lower(x), op) for x in values))
    common = promoted[0].dtype
    dtype = np.result_type(common, np.float32 if common.kind in "fc" else np.float64)
    return [as_var(x, op, dtype) for x in promoted]
