"""The standard form of a distribution: its `_logpdf`, `_cdf` and so on, without loc and scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.engine import glue
from ...._graph.var import Var
from ...._tracer import callees, calls, entry, operands
from ...._tracer.rules import instead_of

F = TypeVar("F", bound=Callable[..., Any])


def as_operand(value: Any) -> Any:
    """A Var if it is active, or else an array. Floats are in double precision."""
    operand = operands.lower(callees.callee(np.asarray)(value))
    return operand.astype(np.float64, copy=False) if operand.dtype.kind == "f" else operand


def may_hold(condition: Any) -> bool:
    """False if it is known to hold for no element, so that a special case can be left out. It
    leaves no guard: a condition that is being traced may always hold."""
    if not isinstance(condition, Var):
        return bool(np.any(condition))
    return reads.is_traced(condition) or bool(glue.value(condition).any())


def evaluate(distribution: Any, method: str, *arguments: Any) -> Any:
    """Follow one of its methods, on Vars and arrays."""
    function = getattr(distribution, method)
    with np.errstate(all="ignore"):
        if any(isinstance(x, Var) for x in arguments):
            return entry.differentiable(function)(*arguments)
        return function(*arguments)


def replaces(*methods: Any) -> Callable[[F], F]:
    """The decorated function of the distribution and Vars runs for active arguments."""

    def enter(formula: F) -> F:
        def replace(method: Any) -> None:
            @instead_of(method)
            def call(distribution: Any, *arguments: Any) -> Any:
                result = NotImplemented
                if operands.any_active(arguments):
                    result = formula(distribution, *(as_var(as_operand(x)) for x in arguments))
                if result is NotImplemented:
                    return calls.call_library(method, distribution, *arguments)
                return operands.track_all(result)

        for method in methods:
            replace(method)
        return formula

    return enter
