"""The standard form of a distribution: its `_logpdf`, `_cdf` and so on, without loc and scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...._graph import reads
from ...._graph.convert import as_var
from ...._graph.dispatch import follow, instead_of, on_attribute
from ...._graph.engine import glue
from ...._graph.optional import missing_private_name
from ...._graph.var import Var
from ...._tracer import calls, operands, registry
from .. import private

F = TypeVar("F", bound=Callable[..., Any])

# By the class of a distribution: a method that we have a formula for, but that SciPy lacks.
_NOT_REPLACED: dict[type, str] = {}


def as_operand(value: Any) -> Any:
    """An argument as a Var if it is active, or else as an array. Floats become float64."""
    operand = operands.lower(registry.callee(np.asarray)(value))
    return operand.astype(np.float64, copy=False) if operand.dtype.kind == "f" else operand


def may_hold(condition: Any) -> bool:
    """Whether a condition may hold for any element, so that its special case is needed. It leaves
    no guard: a condition that is being traced may always hold."""
    if not isinstance(condition, Var):
        return bool(np.any(condition))
    return reads.is_traced(condition) or bool(glue.value(condition).any())


def evaluate(distribution: Any, method: str, *arguments: Any) -> Any:
    """Call a private method of a distribution on Vars and arrays, following its Python."""
    _check_formulas(distribution, method)
    function = private.require(method, distribution)
    with np.errstate(all="ignore"):
        if any(isinstance(x, Var) for x in arguments):
            return follow(function)(*arguments)
        return function(*arguments)


def _check_formulas(distribution: Any, attribute: str) -> None:
    """Refuse any use of a distribution for which one of our formulas could not be entered."""
    if type(distribution) in _NOT_REPLACED:
        raise missing_private_name("SciPy", _NOT_REPLACED[type(distribution)])


def replaces(kind: type, name: str, is_optional: bool = False) -> Callable[[F], F]:
    """A decorator that enters `formula(distribution, *vars)` for a private method of `kind`.

    It runs if an argument is active. If SciPy lacks the method, the distribution is refused, unless
    `is_optional` says that following SciPy's own Python cannot give a wrong derivative.
    """
    method = private.find(name, kind)

    def enter(formula: F) -> F:
        def call(distribution: Any, *arguments: Any) -> Any:
            result = NotImplemented
            if operands.any_active(arguments):
                result = formula(distribution, *(as_var(as_operand(x)) for x in arguments))
            if result is NotImplemented:
                return calls.call_library(method, distribution, *arguments)
            return operands.as_results(result)

        if method is not None:
            instead_of(method)(call)
        elif not is_optional:
            _NOT_REPLACED[kind] = f"{kind.__name__}.{name}"
            on_attribute(kind)(_check_formulas)
        return formula

    return enter
