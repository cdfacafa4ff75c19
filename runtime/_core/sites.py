"""Finds the user's line behind a call, for errors that surface far from it."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

_LIBRARIES = ("hatchgrad.", "numpy.")


def is_library_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_LIBRARIES)


def _user_frame() -> tuple[FrameType, int]:
    """The nearest frame of user code, and its distance from this function's caller."""
    frame, distance = sys._getframe(2), 1
    while frame.f_back is not None and is_library_frame(frame):
        frame, distance = frame.f_back, distance + 1
    return frame, distance


def user_site() -> str:
    frame, _ = _user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(message, category, stacklevel=_user_frame()[1] + 1)
