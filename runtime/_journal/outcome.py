"""What follows from a finished journal: the guards of a plan, or the reason that there is none."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._graph.engine import glue
from .._graph.generators import SavedStates
from .._graph.sameness import MISSING, is_same
from .positions import Position, position
from .slots import Slot

if TYPE_CHECKING:
    from .journal import Entry, Journal


class Change(NamedTuple):
    """A change to a slot or an array whose earlier value the call has used."""

    key: Hashable
    name: str
    position: Position
    is_count: bool = False  # it was counted up, so every call will change it

    def as_obstacle(self) -> str:
        what = f"`{self.name}`" if self.name else "outside state"
        return f"at {self.position}, it uses {what}, which it also changes"


class Written(NamedTuple):
    """What a call has left in a slot."""

    values: Sequence[Any]
    name: str
    position: Position
    is_log: bool


class Tally(NamedTuple):
    """A counter or a list that a call has updated without reading it, and that a replay would leave
    as it is."""

    owner: Any
    slot: Slot
    position: Position

    @property
    def name(self) -> str:
        return f"`{self.slot.name}`" if self.slot.name else "a list or counter"


class Outcome(NamedTuple):
    guards: dict[Hashable, tuple[Any, ...]]  # for `glue.all_hold`, in the order of checking
    changes: list[Change]
    obstacle: str | None
    tallies: list[Tally]


def value_of(slot: Slot) -> Any:
    try:
        return slot.value()
    except IndexError:  # its list has shrunk
        return MISSING


def _is_skipped(entry: Entry, now: Any) -> bool:
    """Whether it is a counter or a log, which a replay need neither check nor change."""
    is_counter = all(type(x) is int or x is MISSING for x in (entry.before, now))
    return entry.is_tally and not entry.is_read and (entry.slot.is_contents or is_counter)


def keep_imports(journal: Journal) -> None:
    """Count the modules that the call has imported as if they had been there before. Python
    would not bind one in its package a second time, so that must never be undone."""
    for entry in journal.entries.values():
        slot = entry.slot
        if slot.arguments and slot.arguments[0] is sys.modules:
            entry.before = value_of(slot)
        elif entry.before is MISSING and slot.read is glue.entry:
            package, now = glue.entry(slot.arguments[0], "__name__"), slot.value()
            if type(package) is str and sys.modules.get(f"{package}.{slot.name}", ...) is now:
                entry.before = now


def written_values(journal: Journal) -> list[Written]:
    found = []
    for entry in journal.entries.values():
        slot, now = entry.slot, value_of(entry.slot)
        if not is_same(entry.before, now):
            old = set(map(id, entry.before)) if slot.is_contents else ()
            values = [x for x in now if id(x) not in old] if slot.is_contents else [now]
            # A new list, where the call found none, may be a log that the next call appends to.
            is_new_list = entry.before is MISSING and entry.is_read and type(now) is list
            is_log = is_new_list or _is_skipped(entry, now)
            found.append(Written(values, slot.name, entry.position, is_log))
    return found


def _has_hidden_draws(journal: Journal, draws: Sequence[Any]) -> bool:
    """Whether the generators have moved otherwise than by the draws that a replay would make."""
    if not draws:
        return not journal.generators.are_current()
    final = SavedStates(journal.generators.states)
    try:
        journal.generators.restore()
        for draw in draws:
            draw.make()
        return not final.are_current()
    finally:
        final.restore()


def close(journal: Journal, draws: Sequence[Any]) -> Outcome:
    """Make the guards of a finished journal. A slot that was only written is guarded too, with all
    that is in its new value, since a replay can leave out the write while that value is still
    there."""
    obstacle = journal.obstacle
    for entry in list(journal.entries.values()):
        now = value_of(entry.slot)
        if not (is_same(entry.before, now) or entry.is_read or _is_skipped(entry, now)):
            journal.mark(now)
            journal.read_whole(now)
    for memory in list(journal.arrays.memories.values()):
        for array, _ in () if memory.has_known_use else list(memory.arrays.values()):
            journal.read_whole(array)

    guards: dict[Hashable, tuple[Any, ...]] = {}
    changes, tallies = [], []
    for key, entry in journal.entries.items():
        slot, now = entry.slot, value_of(entry.slot)
        if _is_skipped(entry, now):
            if not is_same(entry.before, now):
                tallies.append(Tally(entry.owner, slot, entry.position))
            continue
        if now is not MISSING or slot.read is not list.__getitem__:
            guards[key] = slot.read, slot.arguments, now
        was_used = entry.is_read or entry.is_tally or (entry.is_shown and not entry.is_written)
        if was_used and not is_same(entry.before, now):
            is_count = entry.is_tally and isinstance(entry.before, (int, float))
            changes.append(Change(key, slot.name, entry.position, is_count))
    for key, slot in journal.pins.items():
        if key not in journal.entries:
            guards[key] = slot.read, slot.arguments, slot.value()
    for key, memory in journal.arrays.memories.items():
        guards.update({(key, index): guard for index, guard in enumerate(memory.guards())})
        if memory.has_changed():
            changes.append(Change(key, "", next(iter(memory.readings.values())).position))

    obstacle = obstacle or journal.obstacle
    if obstacle is None and _has_hidden_draws(journal, draws):
        site = journal.site_of_hidden_draw or position()
        obstacle = f"at {site}, compiled code draws random numbers"
    return Outcome(guards, changes, obstacle, tallies)


def has_changes(journal: Journal) -> bool:
    """Whether any slot or array differs from what the call found."""
    memories, entries = journal.arrays.memories.values(), journal.entries.values()
    return any(memory.has_changed() for memory in memories) or not all(
        is_same(entry.before, value_of(entry.slot)) for entry in entries
    )


def _changed_entries(journal: Journal) -> list[Entry]:
    entries = journal.entries.values()
    return [entry for entry in entries if not is_same(entry.before, value_of(entry.slot))]


def can_undo(journal: Journal) -> bool:
    """Whether all of the call's changes can be undone. A slot that cannot be written, such as a
    length, changes back along with its container."""
    changed = _changed_entries(journal)
    owners = {id(entry.slot.arguments[0]) for entry in changed if entry.slot.write}
    return journal.can_be_undone and all(id(x.slot.arguments[0]) in owners for x in changed)


def undo(journal: Journal) -> bool:
    """Put back all that the call has changed, if that can be done."""
    if not can_undo(journal):
        return False
    entries, changed = journal.entries.values(), _changed_entries(journal)
    # The items of a list have their places again once its contents are back. An item that was first
    # met after the contents may have been changed by then, so the contents have the last word.
    whole: set[int] = set()
    later = set()
    for entry in entries:
        owner = id(entry.slot.arguments[0]) if entry.slot.arguments else 0
        later.update([entry] * (owner in whole))
        whole.update([owner] * entry.slot.is_contents)
    changed.reverse()
    for entry in sorted(changed, key=lambda entry: not entry.slot.is_contents):
        is_item = entry.slot.read in (glue.entry, list.__getitem__)
        if entry.slot.write and not (is_item and entry in later):
            entry.slot.write(entry.before)
    for memory in journal.arrays.memories.values():
        memory.restore()
    journal.generators.restore()
    return True
