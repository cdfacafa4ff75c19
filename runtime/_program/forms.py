"""What a tape runs in C, recorded from the rules in Python: partials, and forms.

A *form* is a pure function for one signature, as a program. The programs of its derivatives are
made when a sweep first needs them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads, tree
from .._graph.alarms import Alarm
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.op import Step
from .._graph.spec import DTYPE_CODES, Dims, Spec
from .._graph.var import Var, twin
from .._ops.elementwise import Elementwise, Ufunc
from .._ops.views import constant
from .program import Program, Recording
from .subgraph import ChecksCotangent, Linearised, or_zeros

NUMBER, SCALAR, ARRAY = range(3)  # what a value stands for; `glue_kind` in native/python/taping.h
_FLOAT64 = np.dtype(float)
_ALL_MODES = 2**32 - 1


def apart() -> glue.Scope:
    """A scope with no modes, watch or assumptions. What is learned there serves all later calls, so
    it must not depend on the call that is running."""
    entries = (context, "watch", None), reads.assumptions_entry(None)
    return glue.Scope(_ALL_MODES, 0, 0, entries)


def _program_of(function: Any, examples: list[Var]) -> Program:
    recording = Recording("grad", examples, is_closed=True)
    with recording.scope:
        return recording.program(list(map(twin, function(recording.inputs))))


def _term(op: Elementwise, index: int, inputs: list[Var]) -> list[Var]:
    derivative, *operands, result = inputs
    active = tuple(i == index for i in range(len(operands)))
    step = Step(op, tuple(operands), (result,), active, (), None, None, len(operands))
    return [term for term in op.vjp(step, [derivative]) if term is not None]


def _learn_partials(op: Ufunc) -> None:
    with apart():
        numbers = [constant(1, (), _FLOAT64) for _ in range(op.ufunc.nin + 2)]
        with contextlib.suppress(TypeError):
            op(*numbers[2:])  # this registers its float64 kernel
        kernel = op.native.by_dtype[DTYPE_CODES[_FLOAT64]]
        if not (kernel and op.scalers and kernel.output_dtype == DTYPE_CODES[_FLOAT64]):
            op.native.on_tape = -1
            return
        terms = (functools.partial(_term, op, index) for index in range(op.ufunc.nin))
        glue.learn_partials(op.rule.address, *[_program_of(x, numbers).native for x in terms])


glue.configure("learn_partials", lambda op: glue.call_at_full_speed(_learn_partials, op))


class Operand(NamedTuple):
    dims: Dims
    code: int  # of its dtype
    is_active: bool  # whether derivatives pass through it
    kind: int


class Form(glue.FormBase):
    """A pure function for one signature, with the programs by which a tape runs it."""

    def __init__(
        self,
        program: Program,
        inputs: list[Operand],
        outputs: list[Operand],
        nest: Any,
        alarms: Sequence[Alarm],
    ) -> None:
        """`nest` is the result, with the class `Var` for each output. Any further output of the
        program is its guard. `alarms` are those that its kernels may raise."""
        has_guard = len(program.outputs) > len(outputs)
        super().__init__(program.native, inputs, outputs, has_guard, nest is not Var)
        self.program, self.nest, self.alarms = program, nest, alarms
        self.active_inputs = [x.is_active for x in inputs]
        self.active_outputs = [y.is_active for y in outputs]
        self._can_sweep: dict[bool, bool] = {}
        self._set_program(lib.HG_VALUE_BODY, program)

    def _set_program(self, part: int, program: Program) -> None:
        self.set_body(part, program.plan_for_call.native, program.hosts)

    def assemble(self, outputs: list[Any]) -> Any:
        supply = iter(outputs)
        return tree.map_leaves(lambda leaf: next(supply) if leaf is Var else leaf, self.nest)

    def _derivatives(self, is_forward: bool, given: list[Var]) -> list[Var]:
        """`given` has the inputs, and then the derivatives of the active operands on one side."""
        count, active = len(self.active_inputs), self.active_inputs
        inputs, derivatives = given[:count], given[count:]
        linear = Linearised(
            lambda x: list(compress(self.program.build(x), self.active_outputs)), inputs, active
        )
        if not is_forward:
            return list(compress(or_zeros(linear.pull(derivatives), inputs), active))
        if any(isinstance(op, ChecksCotangent) for op in linear.subgraph.ops()):
            raise NotImplementedError("only the whole graph shows how its results are used")
        return or_zeros(linear.subgraph.push_forward(derivatives), linear.results)

    def can_sweep(self, is_forward: bool) -> bool:
        """Whether the form has a derivative in this mode, whose program is made on first use. If a
        rule raises, the answer is no, and the graph will then raise the error in its usual way."""
        if is_forward not in self._can_sweep:
            program = self.program
            side: Iterator[Spec] = (
                compress(program.inputs, self.active_inputs)
                if is_forward
                else compress(program.outputs, self.active_outputs)
            )
            examples = [constant(1, spec.dims, spec.dtype) for spec in (*program.inputs, *side)]
            try:
                with apart():
                    derived = _program_of(
                        functools.partial(self._derivatives, is_forward), examples
                    )
                    self._set_program(lib.HG_PUSH_BODY if is_forward else lib.HG_PULL_BODY, derived)
            except MemoryError:
                raise
            except Exception:
                self._can_sweep[is_forward] = False
        return self._can_sweep.setdefault(is_forward, True)
