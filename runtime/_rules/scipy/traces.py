"""What a rule does when a trace cannot hold its call."""

from __future__ import annotations

from collections.abc import Iterable

from ..._graph import reads
from ..._graph.refusals import LostGradientError
from ..._graph.var import Var
from ..._solvers.closures import compile_in_progress


def run_lazily() -> bool:
    """Tell `compile` to drop its plan and run the Python. Returns False if it is not tracing."""
    assumptions = compile_in_progress()
    if assumptions is None:
        return False
    assumptions.give_up()
    return True


def require_values(name: str, variables: Iterable[Var], what: str, fix: str) -> None:
    """Handle a feature that needs these Vars' values: `compile` runs lazily, other traces raise."""
    if any(map(reads.is_traced, variables)) and not run_lazily():
        raise LostGradientError(f"{name}: {what} does not work under vmap or in a loop; {fix}")
