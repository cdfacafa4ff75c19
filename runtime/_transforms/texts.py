"""Refuses a use of a number's text under `vmap` and in loops, where it is that of the first example
or step. Printing it is harmless, so a function that formats a number is run again to tell which."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .._checks.extra_runs import ExtraRuns
from .._checks.records import Record
from .._graph import dispatch, tree
from .._graph.assumptions import Assumptions
from .._graph.context import context
from .._graph.engine import lib
from .._graph.generators import SavedStates
from .._graph.refusals import CannotRunAgain, LostGradientError
from .._graph.var import Var, twin
from .._program.program import Recording


def call_without_using_text(op: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function on traced arguments, and raise if it uses the text of a traced value."""
    n_texts = context.n_texts
    result = function(*args)
    if context.n_texts != n_texts and not lib.hg_mode() & lib.HG_EXTRA_RUN:
        _require_only_shown(op, function, args)
    return result


def _require_only_shown(op: str, function: Callable[..., Any], args: Any) -> None:
    journal = dispatch.new_text_journal([function, *tree.leaves(args)])

    def run() -> None:
        with Recording(op, (), assumptions=Assumptions(checks_errors=True)).scope:
            function(*tree.map_leaves(lambda x: twin(x) if type(x) is Var else x, args))

    try:
        with contextlib.suppress(Exception, CannotRunAgain):  # the real call has succeeded
            ExtraRuns(Record(), SavedStates()).run(lambda: journal.run(run), None)
    finally:
        journal.undo()
    if journal.site_of_use:
        raise LostGradientError(
            f"{op}: at {journal.site_of_use}, the function uses the text of a number that differs "
            "between examples or steps, and only the first has a text; compute with the number "
            "itself, and only print the text"
        )
