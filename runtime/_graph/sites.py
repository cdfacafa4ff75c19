"""Finds the user's line behind a call, for errors that surface far from it."""

from __future__ import annotations

import sys
import warnings
from types import CodeType, FrameType

_LIBRARIES = {"hatchgrad", "numpy", "scipy", "pandas", "copy", "pickle"}


def _user_frame(frame: FrameType) -> tuple[FrameType, int]:
    """The nearest frame of user code from `frame` outwards, and how far out it is."""
    distance = 0
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame, distance = frame.f_back, distance + 1
    return frame, distance


def is_called_by(packages: tuple[str, ...]) -> bool:
    """Whether one of them stands between here and the user's code, or is that code."""
    frame = sys._getframe(1)
    for _ in range(_user_frame(frame)[1] + 1):
        if str(frame.f_globals.get("__name__")).startswith(packages):
            return True
        frame = frame.f_back or frame
    return False


def library_callers() -> list[str]:
    """The names of the functions between here and the user's code."""
    frame, names = sys._getframe(1), []
    for _ in range(_user_frame(frame)[1]):
        names.append(frame.f_code.co_qualname)
        frame = frame.f_back or frame
    return names


def user_position() -> tuple[CodeType, int]:
    """The user's code and the offset in it, which are cheaper to take than a line number."""
    frame, _ = _user_frame(sys._getframe(1))
    return frame.f_code, frame.f_lasti


def describe_position(code: CodeType, offset: int) -> str:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return f"{code.co_filename}:{next(lines, None) or code.co_firstlineno}"


def user_site() -> str:
    frame, _ = _user_frame(sys._getframe(1))
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(message, category, stacklevel=_user_frame(sys._getframe(1))[1] + 2)


def warn_once(message: str, category: type[Warning]) -> None:
    """As `warn`, but once per line even where the filters say "always", until they next change."""
    frame, distance = _user_frame(sys._getframe(1))
    warnings.warn(message, category, stacklevel=distance + 2)
    shown = frame.f_globals.get("__warningregistry__", {})  # Python's own record, which it resets
    shown[message, category, frame.f_lineno] = True
