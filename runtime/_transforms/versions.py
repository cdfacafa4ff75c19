"""One recording of a compiled function, and whether it may stand for a call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks.replays import AlarmRaised, Replays
from .._graph import reads
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.spec import Array
from .._graph.var import Capture, Var, captures, identity
from .._program.call import Call, ProgramOp
from .._program.program import Program, Recording, ResultStructure
from .outside_inputs import OutsideInput
from .signature import Arguments, are_alike, is_equal_by_value

if TYPE_CHECKING:
    from .._journal.arrays import Memory
    from .._journal.slots import Slot


def _captures_of(pins: Sequence[Var]) -> list[Capture]:
    handles = glue.held_handles() if pins else {}
    owners = (handles.get(int(pin._handle)) for pin in pins)
    return [
        Capture(pin._handle) if owner is None else captures.setdefault(owner, Capture(owner))
        for pin, owner in zip(pins, owners)
    ]


def _type_of(var: Var) -> tuple[bytes, int]:
    """What a program assumes of a captured Var."""
    return var._handle.spec.packed, var._handle.flags & lib.HG_STOPPED


def _is_traced(var: Var) -> bool:
    return bool(var._handle.flags & reads.TRACED)


class Version:
    """The program for one signature and one path. Its inputs are the captured Vars, the random
    draws, the arguments, and the outside arrays that keep changing."""

    def __init__(
        self,
        call: Arguments,
        recording: Recording,
        program: Program,
        structure: ResultStructure,
        assumptions: Assumptions,
    ) -> None:
        self.program, self.structure, self.plan = program, structure, program.plan.native
        self.draws = recording.draws
        self.generators = {each for draw in self.draws for each in draw.generators}
        self.has_guard = bool(assumptions.conditions)  # the program's last result
        self.may_fail = self.has_guard or bool(assumptions.succeed)
        self.converts = assumptions.converts
        self.captures = _captures_of(recording.captures)
        self.captured_types = list(map(_type_of, recording.captures))
        self.objects = call.objects  # held, since the signature knows some by their ids
        # A later call with the same signature may bring an equal object in the place of these.
        self.replaceable = [(i, x) for i, x in enumerate(call.objects) if is_equal_by_value(x)]
        # Without callbacks of the user's, the op has no state, and all calls can share it.
        has_state = program.calls_user_code
        self.op = None if has_state else Call("compiled", program, saves_residuals=False)
        self.idle_hosts: list[list[Any]] = []  # copies of the callback ops, one for each run
        ops = (op for op, _ in program.hosts)
        self.has_ledgers = any(isinstance(op, ProgramOp) and op.calls_user_code() for op in ops)

        # FirstCall fills in these.
        self.written: list[tuple[int, bool]] = []  # arguments, and whether they keep a history
        self.scratch: list[int] = []  # real arrays among them, whose writes went into a copy
        self.guards: tuple[Any, ...] = ()  # on the outside state
        self.outside_inputs: list[OutsideInput] = []
        self.memories: list[Memory] = []  # of the outside arrays that it has read
        self.slots_of_arrays: list[tuple[Slot, Array]] = []  # where it found those arrays
        self.is_plain = False  # a replay is no more than the guards and the plan
        self.nbytes = 0
        self.replays: Replays | None = None  # if its plan can raise alarms

        self.recorded_at = self.last_use = 0  # in the order of `budget.uses`

    def can_serve(self, call: Arguments) -> bool:
        """Whether its guard can be checked now, and no gradient could be asked of a constant."""
        variables = [x for x in call.given if isinstance(x, Var)] + [c.var for c in self.captures]
        if not variables:
            return True
        # A program takes its inputs for separate arrays.
        owners = {
            id(x._memory.outer or x._memory) if x._memory else id(x._handle) for x in variables
        }
        if self.written and len(owners) < len(variables):
            return False
        return not (self.may_fail and (self.converts or any(map(_is_traced, variables))))

    def _fits(self, call: Arguments) -> bool:
        if self.scratch and any(isinstance(call.given[index], Var) for index in self.scratch):
            return False
        if self.captures and [_type_of(c.var) for c in self.captures] != self.captured_types:
            return False
        if not all(are_alike(call.objects[index], x) for index, x in self.replaceable):
            return False
        return glue.all_hold(self.guards) and self.can_serve(call)

    def attempt(self, call: Arguments) -> tuple[Any] | None:
        """Replay, and return the result in a tuple; or None if it does not stand for this call."""
        if not self._fits(call):
            return None
        outside = [each.now() for each in self.outside_inputs]
        if any(array is None for array in outside):
            return None
        # Drawing again until the guard holds would favour some draws.
        undrawn = SavedStates(self.generators if self.may_fail or self.replays else ())
        drawn = [np.asarray(x) for draw in self.draws for x in draw.make()]
        try:
            served = self.run(call, drawn, outside)
        except AlarmRaised:
            undrawn.restore()
            raise
        if served is None:
            undrawn.restore()
        return served

    def run(
        self, call: Arguments, drawn: list[Any], outside: list[Any], is_final: bool = False
    ) -> tuple[Any] | None:
        """Run the plan, and return the result in a tuple, or None if its guard fails. If
        `is_final`, the Python has taken this path and cannot be run again."""
        first = [*(c.var for c in self.captures), *drawn]
        compute = partial(self._results, call, first, outside)
        try:
            results, alarms = self.replays.run(compute) if self.replays else (compute(), {})
        except Exception:  # on the wrong path, or else the function will meet it again
            if is_final or not self.may_fail:
                raise
            return None
        if self.has_guard and not glue.value(results.pop()) and not is_final:
            return None
        if self.replays and not is_final:
            self.replays.raise_if_due(alarms, [*first, *call.inputs, *outside])
        for index, keeps_history in reversed(self.written):
            value, target = results.pop(), call.given[index]
            if isinstance(target, Var) and keeps_history:
                target._write(value)
            elif isinstance(target, Var):
                target.update(value)
        return (self.structure.fill(results),)

    def _results(self, call: Arguments, first: list[Any], last: list[Any]) -> list[Var]:
        inputs = [*first, *call.inputs, *last]
        if not (call.has_vars or self.captures):
            return self._run_on_arrays(inputs)
        # Vars of our own, which no other thread can point elsewhere
        inputs = [identity(x) if isinstance(x, Var) else as_var(x) for x in inputs]
        op = self.op or Call("compiled", self.program, saves_residuals=True)
        return op(inputs) if any(map(_is_traced, inputs)) else op.run_now(inputs)

    def _run_on_arrays(self, inputs: list[Any]) -> list[Var]:
        try:
            hosts = self.idle_hosts.pop()
        except IndexError:
            hosts = self.program.hosts_for_another_run()
        results = glue.run(self.plan, inputs, hosts)
        if not self.has_ledgers:
            self.idle_hosts.append(hosts)
        return results
