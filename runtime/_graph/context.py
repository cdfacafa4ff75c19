"""The trace context: what the running thread is tracing, following or recording."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ParamSpec

from .engine import glue, lib

if TYPE_CHECKING:
    from .._journal.journal import Journal
    from .alarms import Watch
    from .assumptions import Assumptions
    from .reads import AllowedReads
    from .var import Var

P = ParamSpec("P")
FOLLOWING: int = lib.HG_FOLLOWING
BOTH_MODES: int = FOLLOWING | lib.HG_IN_CALLBACK


class TraceContext(threading.local):
    """The state of one thread, whose fields are set by a `glue.Scope`. Two more flags are bits of
    the engine's mode, because the hooks in C need them: whether the running code is followed, and
    whether it is a custom op's body."""

    # The guards of the innermost trace, if that can check any.
    assumptions: Assumptions | None = None
    # In a `Function`, which has a gradient rule of its own: every read is allowed, and noted here.
    allowed: AllowedReads | None = None
    # Whether a traced Var reads as the example that it was traced on, as a solver's search needs.
    shows_examples = False
    # Whether a callback is being recorded, so that what is computed from `dout` is tainted.
    records_callback = False
    # Whether a rule is being transposed, so that its `dout` is a probe whose value means nothing.
    is_transposing = False
    # The positions of real arguments that overlap, until the function gets its copies of them.
    overlaps: tuple[tuple[int, int], ...] = ()
    # The journal of the innermost recording by `compile`. It is off unless the mode has
    # HG_JOURNALING.
    journal: Journal | None = None
    # If `explain` asks: the calls that have been differentiated by differences, with their lines.
    differences: dict[str, None] | None = None
    # How often a traced value has been formatted as text.
    n_texts = 0
    # The watch of the innermost transform, which collects the signs of special points.
    watch: Watch | None = None
    # Whether forward mode is finding out which results an infinite slope reaches. A constant factor
    # of zero then wins over it.
    traces_infinities = False
    # Whether a derivative is being taken of the running code.
    is_differentiating = False
    # In a walk through a tape: the sweep, and the zero that its ops pass to each other.
    sweep: Any = None
    # The mark on the arrays that the innermost followed call has allocated.
    mark: object = None
    # The start of a recording whose writes will be undone, and what each Var or memory held.
    undone: tuple[int, dict[int, tuple[Any, Var]]] = (0, {})


context = TraceContext()


def is_following() -> bool:
    """Whether the tracer follows the running code. That code may branch on a traced Var, which
    leaves a guard, and it gets a Var from `.item()`."""
    return bool(lib.hg_mode() & FOLLOWING)


def current_journal() -> Journal | None:
    return context.journal if context.journal and lib.hg_mode() & lib.HG_JOURNALING else None


def text_of_traced(text: str) -> str:
    """Note that a traced value has been formatted. Returns the text that the program gets."""
    context.n_texts += 1
    return journal.note_text(text) if (journal := current_journal()) else text


def unjournaled() -> AbstractContextManager[None]:
    """Pause the journal, for code that cannot change a result, or that will run again at each
    replay."""
    return glue.Scope(lib.HG_JOURNALING, 0)


def following(on: bool) -> AbstractContextManager[None]:
    return glue.Scope(BOTH_MODES, FOLLOWING) if on else glue.Scope(FOLLOWING, 0)


def in_custom_op(allowed: AllowedReads | None = None) -> AbstractContextManager[None]:
    """The scope for the body of a custom op, which is not followed."""
    return glue.Scope(BOTH_MODES, lib.HG_IN_CALLBACK, 0, ((context, "allowed", allowed),))


def as_scope(function: Callable[P, Iterator[None]]) -> Callable[P, AbstractContextManager[None]]:
    """Like `contextlib.contextmanager`, for a generator that cleans up by `finally` or `with`.
    Ctrl-C can leave contextlib's generator suspended, so that it cleans up after the scopes around
    it have, and brings their state back."""

    @functools.wraps(function)
    def scope(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[None]:
        return glue.Scope(steps=function(*args, **kwargs))

    return scope
