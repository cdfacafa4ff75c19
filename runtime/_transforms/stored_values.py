"""Traced values that a recorded call has left outside itself. They get their real values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._array.adoption import root_of
from .._graph import reads
from .._graph.convert import adopted, snapshot
from .._graph.engine import glue
from .._graph.holdings import held_by
from .._graph.var import Var
from .._program.call import Call
from .._program.program import Recording

if TYPE_CHECKING:
    from .._journal.journal import Journal


def traced_in(journal: Journal, values: Iterable[Any]) -> list[Any]:
    """The traced Vars that `values` hold, and the memories of the arrays that traced Vars were
    written into. An outside object is left out, as the journal has an entry for each of its
    changes."""
    found = []
    for value in held_by(values, journal.is_outside):
        memory = adopted.get(id(root_of(value))) if issubclass(type(value), np.ndarray) else None
        var = memory.contents if memory else value
        if type(var) is Var and var._handle.flags & reads.TRACED:
            found.append(memory or var)
    return found


def make_real(recording: Recording, holders: Sequence[Any], examples: list[Var]) -> None:
    """Give traced Vars and memories the values and histories that the plain call would have.
    `examples` are the Vars that the recording's first inputs stood for."""
    variables = [x if type(x) is Var else x.contents for x in holders]
    with recording.scope:
        program = recording.program(variables)
    drawn, outside = (
        [snapshot(glue.value(x)) for x in leaves]
        for leaves in (recording.drawn, recording.inputs[len(examples) :])
    )
    inputs = [*recording.captures, *drawn, *examples, *outside]
    op = Call("compiled", program, saves_residuals=True)
    for holder, var, real in zip(holders, variables, op(inputs)):
        var._handle = real._handle
        for reader in () if holder is var else holder.readers(None):
            reader._forget_handle()
