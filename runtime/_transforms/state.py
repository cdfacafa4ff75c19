"""The Python state that a compiled function was recorded with, and whether it still holds."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._graph.reach import ABSENT, Slot, is_same, slots_within_reach

# The states with a slot that their function changes itself.
_self_changing: weakref.WeakSet[State] = weakref.WeakSet()


_QUICK_COMPARISONS = {"binding": operator.is_, "size": operator.eq, "items": is_same}


class Change(NamedTuple):
    slot: Slot
    old: Any
    new: Any

    def is_logging(self) -> bool:
        """Whether a container grew or shrank, as a log or a cache does."""
        if self.slot.kind == "items":
            return self.old is not ABSENT and len(self.old) != len(self.new)
        return self.slot.kind == "size"


class State:
    """A snapshot of the variables, attributes and items (*slots*) that some objects can reach."""

    def __init__(self, roots: Sequence[tuple[str, Any]]) -> None:
        self.slots = {slot.key: slot for slot in slots_within_reach(roots)}
        self.values = {key: slot.read() for key, slot in self.slots.items()}
        self.own: set[tuple[int, Any]] = set()  # the slots that the function changes itself
        self.logs: set[tuple[int, Any]] = set()  # and of those, the ones that are not looked at
        self._prepare_check()

    def _prepare_check(self) -> None:
        watched = [slot for key, slot in self.slots.items() if key not in self.logs]
        checks = []
        for kind, compare in _QUICK_COMPARISONS.items():
            if slots := [slot for slot in watched if slot.kind == kind]:
                reads = [slot.read for slot in slots]
                checks.append((compare, reads, [self.values[slot.key] for slot in slots]))
        self._checks = checks  # at once, since other threads read it

    def is_untouched(self) -> bool:
        """Whether no watched slot has changed. It is the quick check that every call makes."""
        for compare, reads, values in self._checks:
            if not all(map(compare, map(operator.call, reads), values)):
                return False
        return True

    def changes(self) -> list[Change]:
        found = (Change(slot, self.values[key], slot.read()) for key, slot in self.slots.items())
        return [c for c in found if c.slot.key not in self.logs and not is_same(c.old, c.new)]

    def changes_since(self, earlier: State) -> list[Change]:
        found = (
            Change(slot, earlier.values.get(key, ABSENT), self.values[key])
            for key, slot in self.slots.items()
        )
        return [change for change in found if not is_same(change.old, change.new)]

    def is_like(self, other: State) -> bool:
        """Whether the same places hold the same values, though they may be in other objects."""
        paths, other_paths = ([slot.path for slot in s.slots.values()] for s in (self, other))
        return paths == other_paths and all(
            map(is_same, self.values.values(), other.values.values())
        )

    def accept(self, changes: Sequence[Change]) -> None:
        """Adopt changes that the function made itself, so that they cause no new recording: of this
        signature, of its others, or of another function that bumps the same counter."""
        if not changes:
            return
        self.own.update(change.slot.key for change in changes)
        self.logs.update(change.slot.key for change in changes if change.is_logging())
        _self_changing.add(self)
        for state in list(_self_changing):
            shared = [change for change in changes if change.slot.key in state.own]
            for slot, old, new in shared:
                if state is self or is_same(state.values[slot.key], old):
                    state.values[slot.key] = new
            if shared:
                state._prepare_check()
