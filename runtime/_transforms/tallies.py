"""The counters and lists that a compiled function's plans leave out of date.

A replay does not count or append. That is harmless until the function takes another branch which
reads the counter or the list, so each later run of its Python is watched for such a read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._journal.journal import Journal
    from .._journal.outcome import Tally

_MOST_OWNERS = 256  # they are kept alive, so past this many no plan may leave out another


class Tallies:
    """The tallies that the plans of one compiled function leave out, or have left out."""

    def __init__(self) -> None:
        self.n_replays = 0
        self._left_out: dict[Hashable, tuple[Tally, int]] = {}  # with `n_replays` when it was added
        self._read: dict[Hashable, Tally] = {}  # some branch reads these, so they must stay right

    @property
    def are_out_of_date(self) -> bool:
        return any(since < self.n_replays for _, since in list(self._left_out.values()))

    def watch(self, journal: Journal) -> Journal:
        """Make a new journal note any read of these tallies. Returns the journal."""
        for tally, _ in list(self._left_out.values()):
            with contextlib.suppress(IndexError):  # its list has shrunk
                journal.tally(tally.owner, tally.slot)
        return journal

    def note_reads(self, journal: Journal) -> bool:
        """Undo a watched call and raise, if it has read a tally that is out of date. Returns
        whether it has read one that is still right, so that the plans must go before they run."""
        read = {key: x for key in journal.tallies_read if (x := self._left_out.get(key))}
        for tally, since in read.values():
            if since < self.n_replays:
                journal.undo()
                raise RuntimeError(
                    f"compile: this call reads {tally.name}, which replays of earlier calls did "
                    f"not update at {tally.position}; update it outside the function and pass in "
                    "what you need, or do not compile the function"
                )
        for key, (tally, _) in read.items():
            self._read[key] = tally
            self._left_out.pop(key, None)
        return bool(read)

    def obstacle_to(self, tallies: list[Tally]) -> str | None:
        """Why no plan may leave out these tallies, or None if one may."""
        for tally in tallies:
            if tally.slot.key in self._read:
                return f"at {tally.position}, it changes {tally.name}, which another branch uses"
        known = (tally for tally, _ in list(self._left_out.values()))
        if len({id(tally.owner) for tally in (*known, *tallies)}) > _MOST_OWNERS:
            return f"at {tallies[0].position}, it updates too many different lists or counters"
        return None

    def add(self, tallies: list[Tally]) -> list[Tally]:
        """Note that a new plan leaves these out. Returns those that no plan did before."""
        new = [tally for tally in tallies if tally.slot.key not in self._left_out]
        self._left_out.update({tally.slot.key: (tally, self.n_replays) for tally in new})
        return new

    def forget_those_up_to_date(self) -> None:
        """Call this once there are no plans."""
        self._left_out = {key: x for key, x in self._left_out.items() if x[1] < self.n_replays}
        self._read = {}
