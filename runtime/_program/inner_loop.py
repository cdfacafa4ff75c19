"""A small loop within another, which also stacks its carries for the sake of its gradient.

A loop's history cannot outlive one step of an outer loop. So the outer gradient would run each
inner loop forward a second time. Stacks of the carries are ordinary values, which it can keep.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.op import EVERYTHING, Batch, Derivatives, Step
from .._graph.var import Var
from .call import rule_for
from .costs import suits_loop_machine
from .gradient import pull_back
from .inlining import is_in_a_body
from .listing import Listing
from .loop import Loop
from .operands import Counts, Operands
from .program import Program

_MOST_STACKED_BYTES = 1 << 22  # they are written even if no gradient is taken


class _StackingLoop(Loop):
    """Gives the results of a `plain` loop, and then the value of each carry before each step.

    The stacks have no derivatives. Only its own gradient reads them, and the derivatives of that
    start again from the plain loop's inputs.
    """

    def __init__(self, plain: Loop, program: Program) -> None:
        super().__init__(plain.name, program, plain.length, plain.reverse)
        self.plain, self.origin = plain, plain.origin
        self.n_results = len(plain.program.outputs)

    def rule(self) -> int:
        return rule_for(f"inner {self.name}", EVERYTHING)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        stacks = step.outputs[self.n_results :]
        return pull_back(self.plain, step.inputs, step.active, cotangents[: self.n_results], stacks)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return [*self.plain.jvp(step, tangents), *[None] * self.counts.carries]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        # A batched gradient reads no stacks. They come from a second loop, which then never runs.
        stacks = self.plain.but(program=self.program).batch(step, inputs, batch)[self.n_results :]
        return [*self.plain.batch(step, inputs, batch), *stacks]


def with_carry_stacks(loop: Loop, operands: Operands[Var]) -> list[Var] | None:
    """`loop(operands)`, or None unless the loop is within another and suits the loop machine. The
    carries are then all that its gradient needs."""
    if not loop.length or loop.checkpoints or loop.calls_user_code() or not is_in_a_body():
        return None
    if not 0 < loop.length * sum(x.nbytes for x in operands.carries) <= _MOST_STACKED_BYTES:
        return None
    body = Listing(loop.program)
    if not all(map(suits_loop_machine, body.steps)):
        return None
    program = body.part([*body.outputs, *operands.arrange(body.inputs).carries], body.inputs)
    stacking = _StackingLoop(loop.but(counts=Counts(*map(len, operands))), program)
    return stacking(operands)[: stacking.n_results]
