"""Names of functions for messages, and the checks by which rules raise a library's errors."""

from __future__ import annotations

from typing import Any

from .._graph import reads
from .._graph.engine import glue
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


def can_record_again() -> bool:
    assumptions = reads.current_assumptions()
    return assumptions is not None and assumptions.can_record_again


def holds(condition: Var) -> bool:
    """Read a condition whose failure would raise an error. Under vmap and in a loop, where Python
    could not catch the error of one example or step, an unknown condition counts as true."""
    can_be_read = can_record_again() and not reads.is_tainted(condition)
    return bool(condition) if can_be_read or not reads.is_unknown(condition) else True


def raise_now(result: Var) -> None:
    """Compute `result` now, so that any error comes from the call, where the program may catch
    it."""
    if not reads.is_traced(result):
        glue.evaluate([result])
    elif (assumptions := reads.current_assumptions()) and assumptions.can_record_again:
        try:
            glue.evaluate([result])
        except Exception:
            assumptions.give_up()
            raise
        assumptions.succeed.append(result)
