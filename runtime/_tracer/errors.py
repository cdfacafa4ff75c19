"""Names of functions for messages, and the checks by which rules raise a library's errors."""

from __future__ import annotations

import sys
from typing import Any

from .._graph import reads
from .._graph.assumptions import Check
from .._graph.engine import glue
from .._graph.sites import user_site
from .._graph.var import Var


def module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    return str(
        getattr(function, "__module__", None) or ("" if owner is None else type(owner).__module__)
    )


def is_of_cffi(function: Any) -> bool:
    """Whether it is a pointer to a C function, which has a type but no name."""
    return type(function).__module__ == "_cffi_backend" and type(function).__name__ == "_CDataBase"


def name_of(function: Any) -> str:
    if is_of_cffi(function):
        return f"cffi function {sys.modules['_cffi_backend'].typeof(function).cname}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    package = module_of(function).partition("._")[0]
    return f"{package}.{name or type(function).__name__}".removeprefix(".")


def can_record_again() -> bool:
    assumptions = reads.current_assumptions()
    return assumptions is not None and assumptions.can_record_again


def holds(condition: Var, checked: str = "") -> bool:
    """Read a condition whose failure would raise an error. Under vmap and in a loop, where Python
    could not catch the error of one example or step, an unknown condition counts as true.

    If a failure would not show as NaN, name the argument as `checked`. The whole call then raises.
    """
    is_tainted, assumptions = reads.is_tainted(condition), reads.current_assumptions()
    if (can_record_again() and not is_tainted) or not reads.is_unknown(condition):
        return bool(condition)
    if checked and assumptions and assumptions.checks_errors and not is_tainted:
        assumptions.add(condition, Check.of(f"{checked} at {user_site()}", [ValueError]))
    return True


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
