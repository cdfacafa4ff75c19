"""What happens when a tracked value meets code that needs its numbers, or that would raise."""

from __future__ import annotations

from typing import Any

from .._graph import reads
from .._graph.engine import glue
from .._graph.sites import user_site
from .._graph.spec import Array
from .._graph.var import Var


def module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    return str(
        getattr(function, "__module__", None) or ("" if owner is None else type(owner).__module__)
    )


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    package = module_of(function).partition("._")[0]
    return f"{package}.{name or type(function).__name__}".removeprefix(".")


class NoRuleError(reads.LostGradientError):
    def __init__(self, function: str) -> None:
        super().__init__()
        self.function, self.site = function, user_site()
        self.blame(function)

    def blame(self, caller: str) -> None:
        """Name the function of a library through which the value got there."""
        inner = "" if caller == self.function else f" ({self.function})"
        self.args = (
            f"{caller}: at {self.site} a value that depends on an input reaches compiled code that "
            f"has no derivative rule{inner}; give the call one with jt.primitive or jt.numpy_code, "
            "or say .detach() if no gradient should pass",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return reads.LostGradientError, self.args


def numbers_for(function: str, var: Var) -> Array:
    """The value, for code through which no gradient can pass."""
    if not var._handle.spec.is_inexact:
        return reads.peek(var)
    if not reads.is_convertible(var):
        raise NoRuleError(function)
    return reads.convert(var, function)


def can_record_again() -> bool:
    assumptions = reads.current_assumptions()
    return assumptions is not None and assumptions.can_record_again


def holds(condition: Var) -> bool:
    """For a check that would raise. Under vmap and in a loop, where Python could not catch the
    error of one example or step, it is left out."""
    return bool(condition) if can_record_again() or not reads.is_traced(condition) else True


def raise_now(result: Var) -> None:
    """Compute it, so that its error comes from the call, where the program may expect it."""
    if not reads.is_traced(result):
        glue.evaluate([result])
    elif (assumptions := reads.current_assumptions()) and assumptions.can_record_again:
        try:
            glue.evaluate([result])
        except Exception:
            assumptions.always_fails = True
            raise
        assumptions.succeed.append(result)
