"""Reading values out of the graph, and noticing when that would lose a gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from .assumptions import Assumptions
from .context import context, following as following, is_following
from .engine import glue, lib
from .flags import setting
from .refusals import LostGradientError as LostGradientError, NoHigherDerivativeError, NoRuleError
from .sites import is_called_by, user_site
from .spec import Array, in_c_order

if TYPE_CHECKING:
    from .var import Var

TRACED: int = lib.HG_TRACED

# The arguments of the transforms in progress, on any thread, by the serial of the oldest.
_differentiated: dict[int, Sequence[Var]] = {}
# The recordings in progress, on any thread, by their starts.
recordings: dict[int, RecordingState] = {}
# What the engine's numbers for escapes stand for: which conversion, and at which line.
_escape_numbers: dict[str, int] = {}
_escape_texts: dict[int, str] = {}
# Packages that only look at what they convert, so that it cannot come back into a loss.
_READ_ONLY_PACKAGES = ("numpy.testing", "matplotlib")
# Called whenever a function that was being differentiated has returned.
after_differentiating: list[Callable[[], None]] = []
# By thread: the first serial of a running derivative of NumPy code that changes outside objects.
storing_calls: dict[int, int] = {}
glue.configure("storing_calls", storing_calls)


class RecordingState(NamedTuple):
    """What the code that runs within a recording needs to know of it."""

    op: str
    draws: list[tuple[list[Var], Any]]  # the Vars of each random draw, and how to make another
    traced_before: int  # older Vars will have other values when the recording is run again
    is_loop_body: bool
    own_generators: list[Any]  # the random generators that it has made from a seed
    outer: RecordingState | None


def current_recording() -> RecordingState | None:
    return recordings.get(lib.hg_recording()) if recordings else None


def enclosing_recordings() -> Iterator[RecordingState]:
    """The innermost first."""
    recording = current_recording()
    while recording is not None:
        yield recording
        recording = recording.outer


class AllowedReads:
    """The floating values that code with a gradient rule of its own has read."""

    def __init__(self) -> None:
        self.first_site: str | None = None
        self.variables: list[Var] = []


def differentiating(sources: Sequence[Var]) -> AbstractContextManager[None]:
    """A scope in which what depends on `sources` may not turn into an array implicitly. The tape of
    any outer transform is paused."""
    for source in sources:
        lib.hg_mark_source(source._handle)
    oldest = lib.hg_serial_of(sources[0]._handle) if sources else lib.hg_next_serial()
    entries = (_differentiated, oldest, sources), (context, "is_differentiating", True)
    return glue.Scope(lib.HG_TAPING, 0, 0, entries)


def showing_examples() -> AbstractContextManager[None]:
    """Let a traced Var be read, as the example that it was traced on."""
    return setting(context, "shows_examples", True)


def assumptions_entry(assumptions: Assumptions | None) -> tuple[Any, str, Any]:
    """The `glue.Scope` entry that sets a trace's assumptions. None means that it can check none."""
    return context, "assumptions", assumptions


def current_assumptions() -> Assumptions | None:
    return context.assumptions if is_following() else None


def require(assumptions: Assumptions, verdicts: Var, op: str, cases: str) -> None:
    """Raise unless the assumptions held in every example or step, as `verdicts` tells. In an outer
    trace, that becomes a condition of the outer trace."""
    verdict, outer = verdicts.all(), context.assumptions
    if outer is not None and outer.checks_errors and assumptions.has_only_checks():
        outer.add(verdict, *assumptions.sites)  # this may be in a branch that is not taken
        return
    if not glue.value(verdict) or (is_traced(verdict) and outer is None):
        raise assumptions.failure(op, cases)
    if outer is not None and is_traced(verdict):
        outer.add(verdict, *assumptions.sites)


class LeftGraphError(NoHigherDerivativeError):
    """A callback that is being recorded did something that has no derivative."""

    def __init__(self, deed: str) -> None:
        super().__init__(
            f"{user_site()}: {deed}, so this callback cannot be recorded for a higher or "
            "forward-mode derivative; write it with NumPy functions of its arrays alone, or give "
            "the op a jvp= callback, or a Function or primitive rule"
        )


def is_traced(var: Var) -> bool:
    """Whether the Var's ops are kept for a replay, so that its value is only an example."""
    if var._handle.flags & TRACED:
        return True
    recording = current_recording()
    return recording is not None and lib.hg_serial_of(var._handle) < recording.traced_before


def is_tainted(var: Var) -> bool:
    """Whether the Var is computed from the `dout` of a rule that is being recorded."""
    return bool(var._handle.flags & lib.HG_TAINTED) and context.records_callback


def is_unknown(var: Var) -> bool:
    """Whether the Var's value is only an example, because it is traced or tainted."""
    return is_tainted(var) or is_traced(var)


def peek(var: Var, fix: str = "") -> Array:
    """The value, for a use that no gradient could flow through: a test, an index, a printout."""
    if is_tainted(var):
        raise LeftGraphError("it branches on dout")
    if not is_traced(var) or context.shows_examples:
        return glue.value(var)
    assumptions = current_assumptions()
    if assumptions is None:
        raise LostGradientError(
            f"{user_site()}: this Var is being traced by vmap, compile or a loop, and has no "
            f"value to read or to size a result by; {fix or 'use np.where or jt.cond'}"
        )
    value = glue.value(var)
    assumptions.add_equality(var, value, fix)
    return value


def read(var: Var) -> Array:
    """The value, on the user's explicit request."""
    allowed = context.allowed
    if allowed is None:
        return peek(var)
    if var._handle.spec.is_inexact:
        allowed.first_site = allowed.first_site or user_site()
        allowed.variables.append(var)
    return in_c_order(peek(var))  # as callbacks get it, since it may go to compiled code


def is_anything_differentiated() -> bool:
    return bool(_differentiated)


def depth_of_differentiation() -> int:
    """How many derivatives are in progress. On other threads too, so it is an upper bound."""
    return len(_differentiated)


def may_be_differentiated(var: Var) -> bool:
    """A quick test that is true of every Var that is being differentiated, and of some others."""
    if not _differentiated or context.allowed is not None:
        return False
    return bool(lib.hg_newest_source(var._handle) >= min(list(_differentiated), default=0))


def is_differentiated(var: Var) -> bool:
    if not may_be_differentiated(var):
        return False
    sources = [source for group in list(_differentiated.values()) for source in group]
    return glue.Subgraph([var], sources, lib.HG_FOLLOW_GRADIENTS).ends()[0] is not None


def is_transformed(var: Var) -> bool:
    """Whether a transform in progress would lose something if this became a plain value."""
    return is_traced(var) or is_differentiated(var)


def is_convertible(var: Var) -> bool:
    """Whether `convert` would give its value."""
    if is_differentiated(var):
        return False
    if not is_traced(var) or not var._handle.spec.is_inexact or context.shows_examples:
        return True
    assumptions = current_assumptions()
    return assumptions is not None and assumptions.can_record_again


def export(var: Var, conversion: str) -> Array:
    """The value, for a conversion through which no gradient passes."""
    if not (_differentiated or recordings or var._handle.flags & TRACED or context.allowed):
        return glue.value(var)
    if is_differentiated(var):
        raise LostGradientError(
            f"{conversion}: at {user_site()} this would turn a Var that is being differentiated "
            "into a plain value, and its gradient would be lost; keep it a Var, give compiled code "
            "a rule with jt.primitive or jt.numpy_code, or say .detach() first if that is what "
            "you mean"
        )
    if not (is_traced(var) and var._handle.spec.is_inexact):
        return read(var)
    # A trace may be differentiated later. Only compile can then run the code again instead.
    if assumptions := current_assumptions():
        assumptions.converts = True
    with following(is_following() and is_convertible(var)):
        return read(var)


def convert(var: Var, conversion: str) -> Array:
    """`export`, for a conversion that the user may not know is happening. A later `grad(y, x)`
    raises if it would have needed the gradient."""
    if is_following() and not is_convertible(var):
        raise NoRuleError(conversion)
    value = export(var, conversion)
    is_harmless = context.allowed is not None or is_traced(var) or lib.hg_mode() & lib.HG_NO_GRAD
    if not (is_harmless or is_called_by(_READ_ONLY_PACKAGES)):
        text = f"{user_site()} ({conversion})"
        number = _escape_numbers.setdefault(text, len(_escape_numbers))
        _escape_texts[number] = text
        lib.hg_note_escape(var._handle, number, conversion == "float")
    return value


def numbers_for(function: str, var: Var) -> Array:
    """The value, for code through which no gradient can pass."""
    return convert(var, function) if var._handle.spec.is_inexact else peek(var)


def escape_before(source: Var, loss: Var) -> str | None:
    """Where something that depends on `source` was converted before `loss` was built."""
    return _escape_texts.get(lib.hg_escape_before(source._handle, loss._handle))
