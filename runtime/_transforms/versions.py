"""One recording of a compiled function, and whether it may stand for a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._graph import reads
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.methods import HoldsVar
from .._graph.reach import ABSENT
from .._graph.sites import warn
from .._graph.var import Capture, Var, assignment_to_capture, captures, identity
from .._program.call import Call, ProgramOp
from .._program.program import Recording, Template
from .signature import Arguments
from .state import Change, State


def _is_equal_by_value(value: Any) -> bool:
    """Whether a static argument is mutable and compared by value, so equal ones may diverge."""
    kind: Any = type(value)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    has_attributes = bool(kind.__dictoffset__ or getattr(kind, "__slots__", ()))
    return has_attributes and not is_frozen and kind.__eq__ is not object.__eq__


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


def _is_traced(value: Any) -> bool:
    return isinstance(value, HoldsVar) and bool(value._as_var()._handle.flags & reads.TRACED)


class Version:
    """The program for one signature, with the state and side effects that a replay must respect."""

    def __init__(self, function: Callable[..., Any], call: Arguments) -> None:
        self.function = function
        self.written: list[tuple[int, bool]] = []  # inputs, and whether they keep a history
        before = self._state_of(call)
        assumptions = Assumptions(can_record_again=True)
        examples = [as_var(x, "compile") for x in call.inputs]
        recording = Recording("compile", examples, is_reused=True, assumptions=assumptions)
        with recording.scope:
            roots = self._trace(call, list(map(identity, recording.inputs)))
            if assumptions.succeed:
                assumptions.require_successes(roots)
            self.program = recording.program(roots + assumptions.verdict())
        self.draws = recording.draws
        self.has_guard = bool(assumptions.conditions)  # the program's last result
        self.may_fail = self.has_guard or bool(assumptions.succeed) or assumptions.always_fails
        self.converts = assumptions.converts
        # Drawing again until the guards hold would favour some draws.
        self.always_fails = assumptions.always_fails or (self.has_guard and bool(self.draws))
        self.captures = _captures_of(recording.captures)
        self.captured_types = list(map(_type_of, recording.captures))
        self.state = self._state_of(call)
        changes = self.state.changes_since(before)
        self._check_for_stored_results(changes)
        self.state.accept(changes)
        # A later call with the same signature may bring an equal object in the place of these.
        self.replaceable = [(i, x) for i, x in enumerate(call.statics) if _is_equal_by_value(x)]
        needs_care = self.written or self.captures or self.draws or self.program.calls_user_code
        self.is_plain = not (needs_care or self.has_guard or self.always_fails)
        self.plan = self.program.plan.native
        # Without callbacks of the user's, the op has no state, and all calls can share it.
        self.op = (
            None
            if self.program.calls_user_code
            else Call("compiled", self.program, saves_residuals=False)
        )
        self.idle_hosts: list[list[Any]] = []  # copies of the callback ops, one for each run
        ops = (op for op, _ in self.program.hosts)
        self.has_ledgers = any(isinstance(op, ProgramOp) and op.calls_user_code() for op in ops)

    def _state_of(self, call: Arguments) -> State:
        return State([("the function", self.function), *(("argument", x) for x in call.statics)])

    def _trace(self, call: Arguments, inputs: list[Var]) -> list[Var]:
        for index, kind in enumerate(call.kinds):
            inputs[index]._is_array = kind == "array"
            if kind == "number":
                inputs[index] = inputs[index]._as_number()
        handles, start = [x._handle for x in inputs], lib.hg_next_serial()
        args, kwargs = call.with_inputs(inputs)
        result = self.function(*args, **kwargs)
        changed = [index for index, x in enumerate(inputs) if x._handle is not handles[index]]
        # A write into a real array went into a copy, so the program need not give its result.
        self.scratch = [index for index in changed if not isinstance(call.given[index], Var)]
        finals = [
            (index, identity(inputs[index])) for index in changed if index not in self.scratch
        ]
        for index, _ in finals:
            self.written.append((index, bool(glue.captures([inputs[index]], start))))
        self.template = Template("compile", result)
        return self.template.take_roots() + [x for _, x in finals]

    def _check_for_stored_results(self, changes: Sequence[Change]) -> None:
        """Raise or warn if the function stored a traced value, which a replay would not repeat."""
        for slot, old, new in changes:
            if not _is_traced(new) or old is ABSENT or old is None:
                continue
            if isinstance(old, Var) and any(c.var._handle is old._handle for c in self.captures):
                if slot.write is not None:
                    slot.write(old)
                raise assignment_to_capture("compile", slot.path)
            if not _is_traced(old):
                warn(
                    f"compile: the function stores a result in {slot.path}, which happens only "
                    "while it is recorded, so later calls do not see it change; return the value, "
                    "and store it outside"
                )

    def fits(self, call: Arguments) -> bool:
        if self.scratch and any(isinstance(call.given[index], Var) for index in self.scratch):
            return False
        if self.captures and [_type_of(c.var) for c in self.captures] != self.captured_types:
            return False
        if self.replaceable and any(call.statics[i] is not x for i, x in self.replaceable):
            return self.state.is_like(self._state_of(call))
        return self.state.is_untouched() or not self.state.changes()

    def _run_on_arrays(self, inputs: list[Any]) -> list[Var]:
        try:
            hosts = self.idle_hosts.pop()
        except IndexError:
            hosts = self.program.hosts_for_another_run()
        results = glue.run(self.plan, inputs, hosts)
        if not self.has_ledgers:
            self.idle_hosts.append(hosts)
        return results

    def _results(self, call: Arguments) -> list[Var]:
        inputs = [
            *(c.var for c in self.captures),
            *(draw.now() for draw in self.draws),
            *call.inputs,
        ]
        if not (call.has_vars or self.captures):
            return self._run_on_arrays(inputs)
        # Vars of our own, which no other thread can point elsewhere
        inputs = [identity(x) if isinstance(x, Var) else as_var(x) for x in inputs]
        op = self.op or Call("compiled", self.program, saves_residuals=True)
        is_traced = any(x._handle.flags & reads.TRACED for x in inputs)
        return op(inputs) if is_traced else op.run_now(inputs)

    def run(self, call: Arguments) -> Any:
        if self.written and self._has_aliased_inputs(call):
            args, kwargs = call.with_inputs(
                [as_var(x) if kind == "array" else x for x, kind in zip(call.given, call.kinds)]
            )
            return self.function(*args, **kwargs)
        return self._deliver(call, self._results(call))

    def can_serve(self, call: Arguments) -> bool:
        """Whether its guards can be checked now, and no gradient could be asked of a constant."""
        variables = [x for x in call.given if isinstance(x, Var)] + [c.var for c in self.captures]
        if not variables:
            return True
        is_aliased = self.written and self._has_aliased_inputs(call)
        return not (self.converts or is_aliased or any(map(_is_traced, variables)))

    def attempt(self, call: Arguments) -> tuple[Any] | None:
        """Replay, and return the result in a tuple; or None if this call takes another path."""
        if not self.may_fail:
            return (self.run(call),)
        if self.always_fails or not self.can_serve(call):
            return None
        try:
            results = self._results(call)
        except Exception:  # on the wrong path, or else the function will meet it again
            return None
        holds = not self.has_guard or glue.value(results.pop())
        return (self._deliver(call, results),) if holds else None

    def _deliver(self, call: Arguments, results: list[Var]) -> Any:
        if self.program.calls_user_code and not self.state.is_untouched():
            self.state.accept(self.state.changes())
        for index, keeps_history in reversed(self.written):
            value, target = results.pop(), call.given[index]
            if isinstance(target, Var) and keeps_history:
                target._write(value)
            elif isinstance(target, Var):
                target.update(value)
        return self.template.fill(results)

    def _has_aliased_inputs(self, call: Arguments) -> bool:
        """Whether some inputs share memory. A program would take them for separate arrays."""
        variables = [x for x in call.given if isinstance(x, Var)]
        variables += [c.var for c in self.captures]
        owners = {
            id(x._memory.outer or x._memory) if x._memory else id(x._handle) for x in variables
        }
        return len(owners) < len(variables)
