"""Finds the user's line behind a call, and keeps our own frames out of tracebacks."""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
import warnings
from types import CodeType, FrameType

from .engine import lib

_LIBRARIES = {"hatchgrad", "numpy", "scipy", "pandas", "copy", "pickle"}
_STANDARD_FOLDER = warnings.__file__.removesuffix("warnings.py")
# By the id of code with the tracer's hooks in it: a copy of that code as the user wrote it.
CODE_AS_WRITTEN: dict[int, CodeType] = {}


@functools.lru_cache(maxsize=4096)
def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _user_frame(frame: FrameType) -> tuple[FrameType, int]:
    """The nearest frame of user code from `frame` outwards, and how far out it is."""
    distance = 0
    while frame.f_back and _is_library(frame.f_globals.get("__name__")):
        frame, distance = frame.f_back, distance + 1
    return frame, distance


def is_standard_code(code: CodeType) -> bool:
    """Whether the code is of Python's standard library. Without a virtual environment, other
    packages are installed within the standard folder."""
    file = code.co_filename
    return file.startswith((_STANDARD_FOLDER, "<frozen")) and "-packages" not in file


def is_users(frame: FrameType) -> bool:
    """Whether the frame's code is neither ours, nor Python's, NumPy's, SciPy's or pandas'."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_pythons = is_standard_code(frame.f_code) or package.startswith("namedtuple_")
    return package not in _LIBRARIES and not is_pythons


def is_called_by(packages: tuple[str, ...]) -> bool:
    """Whether one of the packages stands between here and the user's code, or is that code."""
    frame = sys._getframe(1)
    for _ in range(_user_frame(frame)[1] + 1):
        if str(frame.f_globals.get("__name__")).startswith(packages):
            return True
        frame = frame.f_back or frame
    return False


def is_called_by_us() -> bool:
    """Whether this library has called the function that asks."""
    return _is_ours(sys._getframe(2))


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


def raising_site(error: BaseException) -> str:
    """The last line of the user's that an error has come through."""
    sites = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    return sites[-1] if sites else user_site()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(message, category, stacklevel=_user_frame(sys._getframe(1))[1] + 2)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("hatchgrad.")


def shorten_traceback(error: BaseException) -> None:
    """Take out our frames, but for the one that has caught the error and the one that raised it."""
    if lib.hg_mode() & lib.HG_FULL_TRACEBACK:
        return
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry.tb_next, entry = None, entry.tb_next  # or linking would walk all that follows
    kept = [x for x in entries if x is entries[0] or x is entries[-1] or not _is_ours(x.tb_frame)]
    for entry, following in itertools.pairwise(kept):
        entry.tb_next = following
