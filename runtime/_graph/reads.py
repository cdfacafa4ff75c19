"""Reading values out of the graph, and noticing when that would lose a gradient."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from .assumptions import Assumptions
from .engine import glue, lib
from .flags import setting
from .refusals import LostGradientError as LostGradientError
from .refusals import NoHigherDerivativeError
from .refusals import call_transformed as call_transformed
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
_ONLOOKERS = ("numpy.testing", "matplotlib")
# Called whenever a function that was being differentiated has returned.
after_differentiating: list[Callable[[], None]] = []


class RecordingState(NamedTuple):
    op: str
    draws: list[Any]  # each random Var made so far, and how to draw another
    traced_before: int  # older Vars will have other values when the recording is run again


def current_recording() -> RecordingState | None:
    return recordings.get(lib.hg_recording()) if recordings else None


class AllowedReads:
    """The floating values that code with a gradient rule of its own has read."""

    def __init__(self) -> None:
        self.first_site: str | None = None
        self.variables: list[Var] = []


class _ThreadState(threading.local):
    allowed: AllowedReads | None = None  # see `allowing`
    recording = False  # see `recording`
    shows_examples = False  # see `showing_examples`
    assumptions: Assumptions | None = None  # of the innermost trace, if it can check them
    may_assume = False  # see `assuming`


_thread = _ThreadState()


def differentiating(sources: Sequence[Var]) -> AbstractContextManager[None]:
    """Meanwhile, refuse to turn what depends on `sources` into an array implicitly."""
    for source in sources:
        lib.hg_mark_source(source._handle)
    oldest = lib.hg_serial_of(sources[0]._handle) if sources else lib.hg_next_serial()
    return setting(_differentiated, oldest, sources)


def allowing(allowed: AllowedReads) -> AbstractContextManager[None]:
    """For code with a gradient rule of its own: allow every read, but note it."""
    return setting(_thread, "allowed", allowed)


def recording(on: bool) -> AbstractContextManager[None]:
    """While a callback is recorded, whatever it read would be taken for a constant."""
    return setting(_thread, "recording", on)


def showing_examples() -> AbstractContextManager[None]:
    """Let a traced Var be read, as the example that it was traced on."""
    return setting(_thread, "shows_examples", True)


def assumptions_entry(assumptions: Assumptions | None) -> tuple[Any, str, Any]:
    """For the scope of a trace. None is for one that cannot check any."""
    return _thread, "assumptions", assumptions


def assuming(on: bool) -> AbstractContextManager[None]:
    """Let a traced Var be read, on the assumption that it will have that value again."""
    return setting(_thread, "may_assume", on)


def may_assume() -> bool:
    """Whether the running code is followed by `differentiable`."""
    return _thread.may_assume


def current_assumptions() -> Assumptions | None:
    return _thread.assumptions if _thread.may_assume else None


def require(assumptions: Assumptions, verdicts: Var, op: str, cases: str) -> None:
    """`verdicts` says of each example or step whether the assumptions held in it."""
    verdict, outer = verdicts.all(), _thread.assumptions
    if outer is not None and outer.checks_errors and assumptions.has_only_checks():
        outer.add(verdict, *assumptions.sites)  # this may be in a branch that is not taken
        return
    if not glue.value(verdict) or (is_traced(verdict) and outer is None):
        raise assumptions.failure(op, cases)
    if outer is not None and is_traced(verdict):
        outer.add(verdict, *assumptions.sites)


class LeftGraphError(NoHigherDerivativeError):
    """A callback did something with its stand-ins that cannot be recorded."""

    def __init__(self, deed: str) -> None:
        super().__init__(
            f"{user_site()}: {deed}, so this callback cannot be recorded for a higher or "
            "forward-mode derivative; write it with NumPy functions of its arrays alone, or give "
            "the op a jvp= callback, or a Function or primitive rule"
        )


def is_traced(var: Var) -> bool:
    """Whether it stands in for values to come."""
    if var._handle.flags & TRACED:
        return True
    recording = current_recording()
    return recording is not None and lib.hg_serial_of(var._handle) < recording.traced_before


def peek(var: Var, fix: str = "use np.where or jt.cond") -> Array:
    """The value, for a use that no gradient could flow through: a test, an index, a printout."""
    if _thread.recording:
        raise LeftGraphError("a value is read out of a Var, or decides a size")
    if not is_traced(var) or _thread.shows_examples:
        return glue.value(var)
    assumptions = current_assumptions()
    if assumptions is None:
        raise LostGradientError(
            f"{user_site()}: this Var is being traced by vmap, compile or a loop, and has no "
            f"value to read or to size a result by; {fix}, or wrap the code in jt.differentiable "
            "or jt.numpy_code"
        )
    value = glue.value(var)
    assumptions.add_equality(var, value)
    return value


def read(var: Var) -> Array:
    """The value, on the user's explicit request."""
    allowed = _thread.allowed
    if allowed is None:
        return peek(var)
    if var._handle.spec.is_inexact:
        allowed.first_site = allowed.first_site or user_site()
        allowed.variables.append(var)
    return in_c_order(peek(var))  # as callbacks get it, since it may go to compiled code


def is_anything_differentiated() -> bool:
    return bool(_differentiated)


def is_differentiated(var: Var) -> bool:
    if not _differentiated or _thread.allowed is not None:
        return False
    if lib.hg_newest_source(var._handle) < min(list(_differentiated), default=0):
        return False
    sources = [source for group in list(_differentiated.values()) for source in group]
    return glue.Tape([var], sources, lib.HG_FOLLOW_GRADIENTS).ends()[0] is not None


def is_transformed(var: Var) -> bool:
    """Whether a transform in progress would lose something if this became a plain value."""
    return is_traced(var) or is_differentiated(var)


def is_convertible(var: Var) -> bool:
    """Whether `convert` would give its value."""
    if is_differentiated(var):
        return False
    if not is_traced(var) or not var._handle.spec.is_inexact or _thread.shows_examples:
        return True
    assumptions = current_assumptions()
    return assumptions is not None and assumptions.can_record_again


def convert(var: Var, conversion: str) -> Array:
    """The value, for a conversion that the user may not know is happening."""
    if is_differentiated(var):
        raise LostGradientError(
            f"{conversion}: at {user_site()} this would turn a Var that is being differentiated "
            "into a plain value, and its gradient would be lost; wrap the function in "
            "jt.differentiable, give compiled code a rule with jt.primitive or jt.numpy_code, or "
            "say .detach() or .numpy() if that is what you mean"
        )
    # A trace may be differentiated later. Only compile can then run the code again instead.
    assumptions = current_assumptions()
    is_assumed = assumptions is not None and is_traced(var) and var._handle.spec.is_inexact
    if assumptions is not None and is_assumed:
        assumptions.converts = True
    with assuming(_thread.may_assume and is_convertible(var)):
        value = read(var)
    is_harmless = _thread.allowed is not None or is_assumed or lib.hg_mode() & lib.HG_NO_GRAD
    if not (is_harmless or is_called_by(_ONLOOKERS)):
        text = f"{user_site()} ({conversion})"
        number = _escape_numbers.setdefault(text, len(_escape_numbers))
        _escape_texts[number] = text
        lib.hg_note_escape(var._handle, number, conversion == "float")
    return value


def escape_before(source: Var, loss: Var) -> str | None:
    """Where something that depends on `source` was converted before `loss` was built."""
    return _escape_texts.get(lib.hg_escape_before(source._handle, loss._handle))
