"""Where in the program something has happened."""

from __future__ import annotations

import sys
from types import CodeType
from typing import NamedTuple

from .._graph.sites import describe_position, is_users


class Position(NamedTuple):
    code: CodeType
    offset: int

    def __str__(self) -> str:
        return describe_position(self.code, self.offset)


def position() -> Position:
    """The place in the user's code that is running now."""
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return Position(frame.f_code, frame.f_lasti)
