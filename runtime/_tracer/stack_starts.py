"""Where in a listing of bytecode the code for each entry of the stack begins.

A hook must lie under its arguments. If it is loaded before their code, no swaps are needed.
"""

from __future__ import annotations

import re
from typing import Any

_LOADS = re.compile(r"LOAD_(CONST|DEREF|FAST(_BORROW)?(_LOAD_FAST(_BORROW)?)?|GLOBAL|SMALL_INT)")
# These use only the entries that they take off the stack.
_OF_EXPRESSIONS = re.compile(
    r"BINARY_\w+|BUILD_(LIST|SLICE|TUPLE)|COMPARE_OP|LOAD_(ATTR|METHOD)|(PRE)?CALL|UNARY_NEGATIVE"
)


class StackStarts:
    def __init__(self) -> None:
        self._starts: list[int | None] = []  # for the topmost entries, as far as they are known
        self._n_claimed = 0  # since the last instruction that is no part of an expression
        self.most_claimed = 0  # which bounds the extra entries on the stack

    def claim(self, count: int) -> int | None:
        """The place at which to insert a load so that it lies under the top `count` entries, or
        None if that is not known."""
        place = self._starts[-count] if 0 < count <= len(self._starts) else None
        self._n_claimed += place is not None
        self.most_claimed = max(self.most_claimed, self._n_claimed)
        return place

    def note(self, entry: Any, place: int) -> None:
        """Track the stack over one entry of the original listing, which went to `place` in the new
        one."""
        name = getattr(entry, "name", "")
        is_load = bool(_LOADS.fullmatch(name) or name == "PUSH_NULL")
        if not (is_load or _OF_EXPRESSIONS.fullmatch(name)):
            self._starts, self._n_claimed = [], 0
        elif (effect := entry.stack_effect()) < 0:
            del self._starts[effect:]
        elif effect > 0:
            self._starts += [place if is_load else None] + [None] * (effect - 1)
