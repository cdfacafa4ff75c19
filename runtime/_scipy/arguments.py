"""What the rules of several modules do with SciPy's arguments."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from .._core.convert import as_var
from .._core.var import Var
from .._unedited import operands

signature_of = functools.cache(inspect.signature)


def arguments_of(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, with the defaults."""
    bound = signature_of(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def real(op: str, value: Any) -> Var:
    var: Var = as_var(operands.lower(value), op).astype(float, copy=False)
    return var
