"""Times the Python of a call by the user's line, including our own Python that traces the line."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .context import as_scope
from .engine import lib
from .profile import NO_LINE, Profile
from .sites import is_users


class _Timer:
    """Charges a line until the user's next line begins, less the time of the ops that run."""

    def __init__(self, report: Profile) -> None:
        self.report, self.lines = report, [NO_LINE]  # one for each frame of the user's
        self._restart()

    def _restart(self) -> None:
        self.serial = lib.hg_next_serial()
        self.start = time.perf_counter() - self.report.seconds_observed

    def charge(self) -> None:
        seconds = time.perf_counter() - self.report.seconds_observed - self.start
        self.report.add_python(
            self.lines[-1], max(seconds, 0), lib.hg_next_serial() - self.serial - 1
        )
        self._restart()

    def on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if not is_users(frame) or lib.hg_mode() & lib.HG_IN_CALLBACK:
            return None
        self.lines.append(self.lines[-1])
        return self.on_line

    def on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        self.charge()
        if event == "return":
            self.lines.pop()
        else:
            self.lines[-1] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        return self.on_line


@as_scope
def timing_lines(report: Profile) -> Iterator[None]:
    timer, earlier = _Timer(report), sys.gettrace()
    sys.settrace(timer.on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)
        timer.charge()
