"""A journal that finds out whether a function does more with a number's text than show it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._graph.refusals import CannotRunAgain
from .journal import Journal
from .positions import Position, position

_MARK = "\U0010fffd"  # of Unicode's private use, so that no string of the program has it


class TextJournal(Journal):
    """Gives the program marks in the place of each traced value's text, and stops it where a string
    with a mark is used. The run prints nothing, and also stops before any lasting effect."""

    marks_text = True

    def __init__(self, roots: Sequence[Any]) -> None:
        super().__init__(roots)
        self.is_trial = self.is_muted = True
        self.site_of_use: Position | None = None

    def block(self, cause: str, can_be_undone: bool = False) -> None:
        if not can_be_undone:
            super().block(cause)

    def note_text(self, text: str) -> str:
        return super().note_text(_MARK) * len(text)

    def use_text(self, *values: Any) -> None:
        if any(issubclass(type(value), str) and _MARK in value for value in values):
            self.site_of_use = self.site_of_use or position()
            raise CannotRunAgain("it uses a number's text")
