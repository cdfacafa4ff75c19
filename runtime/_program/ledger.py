"""Callbacks inside programs. One op there runs many times, and a derivative runs it again.

So what a call saves is kept here, by the op and the steps of the loops around it. Its outputs are
too, and the derivative gets those instead of a second call, which might draw other random numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.engine import glue
from .._core.op import Op
from .._core.spec import Array

if TYPE_CHECKING:
    from .call import ProgramOp


class _Entry(NamedTuple):
    saved: dict[Any, Any]
    outputs: Sequence[Array] | None


class Ledger:
    """Shared by a node that runs a program and by all its derivatives."""

    def __init__(self, twins: dict[Any, Any] | None = None) -> None:
        self.entries: dict[Any, _Entry] = {}
        self.twins = {} if twins is None else twins  # of the ops around that node, in this run


class Visit:
    """One time that the engine comes to a callback."""

    def __init__(self, levels: Sequence[tuple[ProgramOp, int]]) -> None:
        outermost = levels[0][0]
        self.ledger = outermost.ledger
        self.remembers = all(op.remembers for op, _ in levels)
        self.keeps_saved = self.remembers or outermost.reads_saved()
        # Where the call is, as seen from each level. One that recomputes needs only its latest.
        self.places: list[tuple[Any, ...]] = []
        identities: tuple[object, ...] = ()
        steps: tuple[int, ...] = ()
        for op, step in levels:
            identities = (*identities, op.identity)
            steps = (*steps, step) if op.remembers else ()
            self.places.append((identities, steps))

    def call_once(
        self, identity: object, call: Callable[[dict[Any, Any]], None], outputs: list[Array]
    ) -> None:
        """`call(saved)` fills the outputs, unless it has done so for this step already."""
        key = self.places[-1], identity
        entry = self.ledger.entries.get(key)
        if entry is not None and entry.outputs is not None:
            for out, known in zip(outputs, entry.outputs):
                out[...] = known
            return
        saved: dict[Any, Any] = {}
        call(saved)
        # An output that starts with NaN may be unwritten, which must raise again on a retry.
        is_final = self.remembers and not any(np.isnan(out.flat[:1]).any() for out in outputs)
        if self.keeps_saved:
            self.ledger.entries[key] = _Entry(
                saved, [y.copy() for y in outputs] if is_final else None
            )

    def saved_by(self, forward: Any) -> dict[Any, Any]:
        for place in reversed(self.places):
            if entry := self.ledger.entries.get((place, forward.identity)):
                return entry.saved
        saved: dict[Any, Any] = self.ledger.twins.get(forward, forward).saved
        return saved


def _serve(
    levels: list[tuple[ProgramOp, int]],
    op: Op,
    task: Any,
    inputs: list[Array],
    outputs: list[Array],
) -> None:
    try:
        op.run_at(Visit(levels) if op.calls_user_code() else None, task, inputs, outputs)
    except Exception as error:
        for outer, step in reversed(levels):
            note = outer.describe_step(step)
            if note and note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        raise


glue.configure("serve", _serve)
