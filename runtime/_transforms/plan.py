"""A recording of one call, which can run as an engine plan or be replayed as ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core import reads, tree
from .._core.convert import as_var
from .._core.engine import glue, lib, wrap
from .._core.op import EVERYTHING, Derivatives, Op, Step, rule_named
from .._core.var import Capture, Var, captures, identity, twin
from .._ops.indexing import copy_of
from .._ops.views import IDENTITY, broadcast
from .derivatives import Trace
from .tape import Tape, or_zeros

_RULE = rule_named("compiled").declare([EVERYTHING]).address


def _recording() -> glue.Scope:
    """Gives the list that random draws are entered in."""
    start = lib.hg_next_serial()
    draws: list[Any] = []
    return glue.Scope(lib.HG_NO_GRAD, 0, start, ((reads.compiling, start, draws),), draws)


def _capture(pin: Var) -> Capture:
    handle = glue.owner_of(pin)
    return Capture(pin._handle) if handle is None else captures.setdefault(handle, Capture(handle))


def _state_of(var: Var) -> tuple[bytes, int]:
    """What a plan assumes of a captured Var."""
    return var._handle.spec.packed, var._handle.flags & lib.HG_STOPPED


class Plan(Op):
    """Its inputs are the function's arrays, the Vars that it captured, and its random draws.

    As an op it aliases results that the engine has already computed. Its derivatives replay the
    recording, so they compute the function again.
    """

    name = "compiled function"

    def __init__(self, function: Callable[[list[Var]], Any], arguments: Sequence[Any]) -> None:
        options = lib.HG_DETACH | lib.HG_TRACE
        examples = [
            wrap(lib.hg_identity(IDENTITY.native, as_var(x, "compile")._handle, options))
            for x in arguments
        ]
        with _recording() as draws:
            result = function(list(map(identity, examples)))
            roots = [twin(x) if isinstance(x, Var) else x for x in tree.leaves(result)]
            self.is_var = [
                isinstance(x, Var) or hasattr(x, "dtype") or type(x) in (int, float, complex)
                for x in roots
            ]
            self.template = tree.refill(
                result, (Var if on else x for x, on in zip(roots, self.is_var))
            )
            roots = [as_var(x, "compile") for x, on in zip(roots, self.is_var) if on]
            self.arrays = [i for i, x in enumerate(roots) if x._handle.is_array and not x._dims]

            own = examples + [var for var, _ in draws]
            others = Tape(roots, own, lib.HG_FOLLOW_RECORDING).side_inputs()
            captured = [x for x in others if lib.hg_predates_recording(x._handle)]
            sources = examples + captured + own[len(examples) :]
            self.tape = Tape(roots, sources, lib.HG_FOLLOW_RECORDING)
            self.constants = [
                None if end is not None else glue.pin(x) for x, end in zip(roots, self.tape.roots)
            ]
            # This folds the constants: they are ordinary lazy Vars.
            glue.evaluate(self.tape.side_inputs() + [x for x in self.constants if x is not None])
            self.native = glue.plan(roots, sources)
        self.draws: list[Callable[[], Var]] = [draw for _, draw in draws]
        self.captures = list(map(_capture, captured))
        self.captured_states = list(map(_state_of, captured))
        self.has_callbacks = any(step.task is not None for step in self.tape.steps)
        self.has_user_code = any(step.op.calls_user_code() for step in self.tape.steps)
        self.idle_hosts: list[list[Any]] = []  # a run at a time has each, for the sake of `saved`
        self.pullbacks: dict[Any, Plan] = {}

    def fits_captures(self) -> bool:
        return [_state_of(capture.var) for capture in self.captures] == self.captured_states

    def call(self, arguments: list[Any], has_vars: bool) -> list[Var]:
        """`arguments` are arrays or Vars; the list is used up."""
        results = self._results(arguments, has_vars)
        for index in self.arrays:
            results[index]._handle.is_array = True
        return results

    def _results(self, arguments: list[Any], has_vars: bool) -> list[Var]:
        if self.captures:
            arguments += [capture.var for capture in self.captures]
            has_vars = True
        if has_vars:  # Vars of our own, which no other thread can point elsewhere
            arguments = [identity(x) if isinstance(x, Var) else as_var(x) for x in arguments]
        if self.draws:
            arguments += [draw() for draw in self.draws]
        if not has_vars:
            return self.run(arguments)
        # Under a transform, callbacks should not run twice, and traced Vars have no value.
        is_traced = any(x._handle.flags & reads.TRACED for x in arguments)
        if is_traced or (self.has_callbacks and reads.is_differentiating()):
            return self.replay(arguments)
        glue.evaluate(arguments)
        results = self.run(arguments)
        return results and glue.host_op(
            _RULE, self, None, arguments + results, len(arguments), len(results)
        )

    def run(self, inputs: list[Any]) -> list[Var]:
        try:
            hosts = self.idle_hosts.pop()
        except IndexError:
            twins: dict[Op, Any] = {}
            hosts = [step.op.for_another_run(step.task, twins) for step in self.tape.steps]
        results = glue.replay(self.native, inputs, hosts)
        self.idle_hosts.append(hosts)
        return results

    def _replay_batch(self, batches: Sequence[Var], size: int) -> list[Var]:
        replayed = self.tape.replay_batched(batches, size)
        return [
            broadcast(as_var(constant), (size, *as_var(constant)._dims)) if batch is None else batch
            for batch, constant in zip(replayed, self.constants)
        ]

    def replay(self, inputs: Sequence[Var]) -> list[Var]:
        """The results as ordinary ops on `inputs`, by the batching rules for a batch of one."""
        return [copy_of(y, 0) for y in self._replay_batch([copy_of(x, None) for x in inputs], 1)]

    def _tape_of_replay(self, inputs: Sequence[Var], active: Sequence[int]) -> Tape:
        def of_active(fresh: list[Var]) -> list[Var]:
            supply = iter(fresh)
            return self.replay([next(supply) if on else x for x, on in zip(inputs, active)])

        return Trace("compile", of_active, [x for x, on in zip(inputs, active) if on], False).tape

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        count, active = len(step.inputs) - len(step.outputs), step.active
        present = tuple(g is not None for g in cotangents)

        def pull_back(given: list[Var]) -> list[Var]:
            inputs, supply = given[:count], iter(given[count:])
            seeds = [next(supply) if on else None for on in present]
            gradients = self._tape_of_replay(inputs, active).pull_back(seeds)
            return or_zeros(gradients, [x for x, on in zip(inputs, active) if on])

        given = [*step.inputs[:count], *(g for g in cotangents if g is not None)]
        if lib.hg_recording():
            gradients = pull_back(given)
        else:
            if (active, present) not in self.pullbacks:
                self.pullbacks[active, present] = Plan(pull_back, given)
            gradients = self.pullbacks[active, present].call(given, has_vars=True)
        supply = iter(gradients)
        return [next(supply) if on else None for on in active]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        tape = self._tape_of_replay(step.inputs[: -len(step.outputs)], step.active)
        return tape.push_forward([tangent for tangent, on in zip(tangents, step.active) if on])

    def is_linear(self, step: Step) -> bool:
        return True  # met only where a rule hands it a cotangent

    def prefers_reverse(self) -> bool:
        return any(step.op.prefers_reverse() for step in self.tape.steps)
