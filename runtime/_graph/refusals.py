"""The errors that we raise in place of a wrong gradient, and how they survive an `except`.

A model may guard itself with `except Exception: return 1e10`. That would turn a refusal into a
gradient of zero, so each refusal is noted, and the transform raises it again.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from .flags import setting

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
    """It is raised while a derivative is taken, and not by the code that loses the gradient."""

    _may_come_from_a_worker = False


class NoDerivativeError(LostGradientError, NotImplementedError):
    """A call that works on plain arrays has an option or a case that we cannot differentiate."""


class NoHigherDerivativeError(TypeError):
    """A custom op's rule gives first derivatives in its own mode, and cannot give this one."""


class _ElementError(LostGradientError, ValueError):
    """NumPy had made a ValueError of it."""


def _was_swallowed(error: LostGradientError) -> bool:
    """A traceback starts at the frame that caught the error. Our own handlers go on in a way that
    is right, or raise again. A frame without a handler shows that compiled code caught it."""
    if error.__traceback__ is None:
        return False  # it was never raised
    frame = error.__traceback__.tb_frame
    is_ours = str(frame.f_globals.get("__name__")).startswith("hatchgrad.")
    return not (is_ours and frame.f_code.co_exceptiontable)


def _call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy reports any fault in `array[i] = var` as "setting an array element with a sequence".
    This tells the real one."""
    try:
        return function(*args, **kwargs)
    except ValueError as error:
        cause = error.__cause__
        if not (isinstance(cause, LostGradientError) and "with a sequence" in str(error)):
            raise
        text = f"setitem: a NumPy array cannot hold a Var; {str(cause).partition(': ')[2]}"
        raise _ElementError(text).with_traceback(error.__traceback__) from None


def call_transformed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function that a transform was given, and raise any refusal that it has caught."""
    thread = threading.get_ident()
    outer, noted = _raised.get(thread), list[LostGradientError]()
    try:
        with setting(_raised, thread, noted):
            result = _call(function, args, kwargs)
        for error in filter(_was_swallowed, noted):
            error.add_note("The function caught this error, and went on without that gradient.")
            raise error
        return result
    except LostGradientError as error:
        if outer is not None:
            outer.append(error)
        raise
    finally:
        noted.clear()  # their tracebacks lead back to this frame
