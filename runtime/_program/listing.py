"""A program as a list of steps, for the passes that study it or cut it into parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._graph.engine import lib
from .._graph.flags import enable_grad
from .._graph.op import Step
from .._graph.var import Var
from .._ops.views import constant
from .program import Program, Recording
from .subgraph import Subgraph


def descendants(steps: Sequence[Step], start: Iterable[Var | None]) -> set[Var | None]:
    found = set(start) - {None}
    for step in steps:
        if not found.isdisjoint(step.inputs):
            found.update(step.outputs)
    return found


def ancestors(steps: Sequence[Step], start: Iterable[Var | None]) -> set[Var | None]:
    found = set(start) - {None}
    for step in reversed(steps):
        if not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found


def as_in_steps(ends: Sequence[Var | None], given: Sequence[Var]) -> list[Var]:
    """A subgraph's roots or sources: the Var that its steps use for each, or else the given one."""
    return [x if end is None else end for end, x in zip(ends, given)]


class Listing:
    """The steps of a program, built on placeholders in a recording of their own."""

    def __init__(self, program: Program) -> None:
        with enable_grad():
            examples = [constant(0, spec.dims, spec.dtype) for spec in program.inputs]
            self._recording = recording = Recording("listing", examples, is_closed=True)
        with recording.scope:
            results = program.build(recording.inputs)
            subgraph = Subgraph(results, recording.inputs, lib.HG_FOLLOW_RECORDING)
        self._held = subgraph, results
        self.steps = subgraph.steps
        self.inputs = as_in_steps(subgraph.sources, recording.inputs)
        self.outputs = as_in_steps(subgraph.roots, results)

    def part(self, outputs: Sequence[Var], inputs: Sequence[Var]) -> Program:
        """The program between some of its values."""
        with self._recording.scope:
            return Program(outputs, inputs)
