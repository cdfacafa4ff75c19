"""The body of a primitive, which a recording runs for its shapes and each plan runs again.

The plan runs the body after all of the function's Python, and not where the call stood. That is
exact only if the body and the function do not communicate through outside state.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from .._graph.engine import glue
from .._graph.sameness import is_same
from .outcome import value_of
from .positions import Position, position

if TYPE_CHECKING:
    from .journal import Journal

Result = TypeVar("Result")


class Bodies:
    """The bodies that one call runs. They share a journal of their own, which leaves no guards,
    since a body reads its state anew at each replay."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._as_left: tuple[Any, ...] = ()  # guards on what the bodies have used
        self._position: Position = position()
        self._was_disturbed = False
        self._is_first: dict[Hashable, bool] = {}  # by key: whether they met it before the caller

    def run(self, caller: Journal, roots: list[Any], body: Callable[[], Result]) -> Result:
        self._was_disturbed |= not glue.all_hold(self._as_left)
        journal = self.journal
        for root in roots:
            journal.mark(root)
        result = journal.run(body)
        for key in journal.entries:
            self._is_first.setdefault(key, key not in caller.entries)
        for key in journal.arrays.memories:
            known = caller.arrays.memories.get(key)
            self._is_first.setdefault(key, not (known and known.readings))
        for generator, state in journal.generators.states.items():
            caller.generators.states.setdefault(generator, state)
        slots = (entry.slot for entry in journal.entries.values())
        self._as_left = (
            *((slot.read, slot.arguments, value_of(slot)) for slot in slots),
            *(
                guard
                for memory in journal.arrays.memories.values()
                if not memory.has_changed()
                for guard in memory.guards()
            ),
        )
        return result

    def obstacle_with(self, caller: Journal, generators: set[Any]) -> str | None:
        """Why the bodies cannot be replayed apart from their caller, or None. `generators` are
        those that the caller's own Python draws from."""
        journal = self.journal
        changed = [k for k, x in journal.entries.items() if not is_same(x.before, value_of(x.slot))]
        written = [k for k, memory in journal.arrays.memories.items() if memory.has_changed()]
        is_shared = (
            any(key in caller.entries and caller.entries[key].is_read for key in changed)
            or any(key in caller.arrays.memories for key in written)
            or not generators.isdisjoint(journal.generators.moved())
        )
        if is_shared or self._was_disturbed or not glue.all_hold(self._as_left):
            return f"at {self._position}, a primitive uses state that its caller changes or uses"
        return None

    def undo(self) -> None:
        """Undo the bodies' changes as far as possible, since they will run again in any case."""
        self.journal.can_be_undone = True
        self.journal.undo()

    def undo_after_caller(self) -> None:
        """Undo only what the bodies met before their caller did. The caller's journal has put back
        the rest, and every generator."""
        journal, is_first = self.journal, self._is_first
        journal.entries = {key: x for key, x in journal.entries.items() if is_first.get(key)}
        memories = journal.arrays.memories
        journal.arrays.memories = {key: x for key, x in memories.items() if is_first.get(key)}
        journal.generators.states.clear()
        self.undo()
