"""Runs the user's function once more, in a way that leaves no side effect."""

from __future__ import annotations

import contextvars
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._graph import dispatch, reads, refusals
from .._graph.alarms import Watch
from .._graph.context import as_scope, context
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.refusals import CannotRunAgain
from .records import Record

if TYPE_CHECKING:
    from .._journal.extra_run import Seen

Result = TypeVar("Result")

_UNSEEN: int = (
    (lib.HG_HOOKED | lib.HG_PROFILED | lib.HG_CHECK_FINITE | lib.HG_JOURNALING | lib.HG_FOLLOWING)
    | lib.HG_IN_CALLBACK
    | lib.HG_TAPING
)


class _OnThisThread:
    """Matches any warning on this thread. It takes the place of a filter's message pattern."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, _: str) -> bool:
        return threading.get_ident() == self.thread


@as_scope
def without_warnings() -> Iterator[None]:
    """Silence this thread's warnings. `catch_warnings` would silence other threads too, and forget
    which warnings were shown."""
    filters: Any = warnings.filters
    entry = "ignore", _OnThisThread(), Warning, None, 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters[:] = [other for other in filters if other is not entry]


@as_scope
def on_examples() -> Iterator[None]:
    """Step out of all tracing. A traced Var then reads as the example that it was traced on."""
    recording = lib.hg_recording()
    with glue.Scope(entries=(reads.assumptions_entry(None),)), reads.showing_examples():
        try:
            lib.hg_set_recording(0)
            yield
        finally:
            lib.hg_set_recording(recording)


class ExtraRuns:
    """The extra runs for one call. Each gets the random numbers that the call got."""

    def __init__(self, record: Record, draws: SavedStates) -> None:
        self.record, self.draws = record, draws
        self.seen: Seen | None = None  # in the latest run that has kept a journal
        self.has_other_draws = False  # from a generator whose earlier state was not saved

    def run(
        self,
        function: Callable[[], Result],
        roots: Sequence[Any] | None,
        watch: Watch | None = None,
    ) -> Result:
        """Call `function` as an extra run. `roots` are the objects that it can reach. Without them
        no journal is kept, which is for a run that is known to change nothing. It raises
        `CannotRunAgain` before an effect that cannot be undone."""
        if self.record.obstacle:
            raise CannotRunAgain(self.record.obstacle)
        watch = watch or Watch(is_extra=True)
        noting = refusals.noting()  # apart from those of the call
        entries = (context, "watch", watch), (context, "allowed", None), noting
        scope = glue.Scope(_UNSEEN | lib.HG_EXTRA_RUN, lib.HG_EXTRA_RUN, 0, entries)
        after_call = SavedStates(self.draws.states)
        try:
            self.draws.restore()
            with scope, without_warnings():
                if roots is None:
                    return contextvars.copy_context().run(function)
                return self._run_and_undo(function, roots)
        finally:
            after_call.restore()
            noting[-1].clear()  # their tracebacks lead back to this frame

    def _run_and_undo(self, function: Callable[[], Result], roots: Sequence[Any]) -> Result:
        journal = dispatch.new_journal(roots, is_extra=True)
        try:
            return contextvars.copy_context().run(journal.run, function)
        finally:
            seen = self.seen = journal.take_back()
            if seen.drawn_from:
                self.has_other_draws |= any(x not in self.draws.states for x in seen.drawn_from)
                self.record.generators = seen.drawn_from
            if seen.obstacle:  # even if the function has caught the error
                self.record.obstacle = seen.obstacle
                raise CannotRunAgain(seen.obstacle) from None
