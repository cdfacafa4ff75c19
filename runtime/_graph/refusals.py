"""The errors that we raise in place of a wrong gradient, and how they survive an `except`.

A model may guard itself with `except Exception: return 1e10`. That would turn a refusal into a
gradient of zero, so each refusal is noted, and the transform raises it again.
"""

from __future__ import annotations

import threading
from typing import Any

from .sites import user_site

GIVE_A_RULE = (
    "give the call a rule with jt.primitive or jt.numpy_code, which jt.override can put in its "
    "place inside a library"
)
# By thread, while it is in a transform: the refusals that have been raised there.
_raised: dict[int, list[LostGradientError]] = {}


class LostGradientError(TypeError):
    """A part of a gradient would be lost. The message names the line and the fix.

    If the function that is being transformed catches this error, the transform raises it again.
    """

    _may_come_from_a_worker = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        noted = _raised.get(threading.get_ident())
        # A thread that is in no transform can only have met the values of one that is.
        if noted is None and self._may_come_from_a_worker and len(_raised) == 1:
            noted = next(iter(_raised.copy().values()), None)
        if noted is not None:
            noted.append(self)


LostGradientError.__module__ = "hatchgrad"


class LateRefusalError(LostGradientError):
    """A refusal that is raised while a derivative is taken, after the user's code has run."""

    _may_come_from_a_worker = False


class NoDerivativeError(LostGradientError, NotImplementedError):
    """A call that works on plain arrays has an option or a case that we cannot differentiate."""


class NoRuleError(LostGradientError):
    """A value that depends on an input has reached compiled code that has no rule."""

    def __init__(self, function: str, why: str = "") -> None:
        """`why` says why differences will not do either."""
        super().__init__()
        self.function, self.site, self.why = function, user_site(), why and f", and {why}"
        self.blame(function)

    def blame(self, caller: str) -> None:
        """Name the function of a library through which the value got there."""
        inner = "" if caller == self.function else f" ({self.function})"
        self.args = (
            f"{caller}: at {self.site} a value that depends on an input reaches compiled code that "
            f"has no derivative rule{inner}{self.why}, so its gradient would be lost; "
            f"{GIVE_A_RULE}, or say .detach() if no gradient should pass",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return LostGradientError, self.args


class NoHigherDerivativeError(TypeError):
    """A custom op's rule gives first derivatives in its own mode, and cannot give this one."""


class CannotRunAgain(BaseException):
    """Stops an extra run of the check before an effect that could not be undone. It is no
    `Exception`, so that the function's own handlers let it pass."""


class TooMuchToWatch(CannotRunAgain):
    """Stops a rehearsal on plain arrays. On Vars, the same code is followed, which is cheaper."""


class _ElementError(LostGradientError, ValueError):
    """A refusal in `array[i] = var`, which NumPy had turned into a ValueError."""


def _was_swallowed(error: LostGradientError) -> bool:
    """Whether code other than ours has caught the error. A traceback starts at the frame that
    caught the error. Our own handlers go on in a way that is right, or raise again. A frame without
    a handler shows that compiled code caught it."""
    if error.__traceback__ is None:
        return False  # it was never raised
    frame = error.__traceback__.tb_frame
    is_ours = str(frame.f_globals.get("__name__")).startswith("hatchgrad.")
    return not (is_ours and frame.f_code.co_exceptiontable)


def noting() -> tuple[Any, int, list[LostGradientError]]:
    """The entry of a `glue.Scope` within which this thread's refusals are noted, in its list."""
    return _raised, threading.get_ident(), []


def is_beside_other_threads() -> bool:
    """Whether other threads are likely to be running the same function as this one."""
    is_worker = threading.current_thread() is not threading.main_thread()
    return is_worker or bool(_raised.keys() - {threading.get_ident()})


def raise_swallowed(noted: list[LostGradientError]) -> None:
    """Raise the first refusal that a transform's function caught. Call it once that has
    returned."""
    for error in filter(_was_swallowed, noted):
        error.add_note("The function caught this error, and went on without that gradient.")
        raise error


def pass_on(error: Exception) -> None:
    """Prepare an error of a transform's function to go on: an outer transform notes a refusal."""
    cause = error.__cause__
    # NumPy reports any fault in `array[i] = var` as "setting an array element with a sequence".
    if isinstance(cause, LostGradientError) and "with a sequence" in str(error):
        text = f"setitem: a NumPy array cannot hold a Var; {str(cause).partition(': ')[2]}"
        raise _ElementError(text).with_traceback(error.__traceback__) from None
    if isinstance(error, LostGradientError):
        _raised.get(threading.get_ident(), []).append(error)
