"""Replaces small control flow within a loop's body by plain ops, which the loop machine can run.

A short inner loop is unrolled. A cheap branch of `cond` is computed whether or not it is taken,
and its results are then selected.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._graph import reads
from .._graph.convert import scalar, snapshot
from .._graph.op import Step
from .._graph.var import Var, identity
from .._ops.elementwise import where
from .._ops.gather import gather
from .._ops.indexing import copy_of
from .._ops.joining import stack
from .costs import (
    cannot_raise,
    cost_of,
    is_alias,
    is_matrix_formula,
    may_rewrite,
    suits_loop_machine,
)
from .listing import Listing
from .loop import Loop
from .operands import Operands
from .program import Program

_MOST_UNROLLED_OPS = 400
_LONGEST_ROWS = 64  # longer stacks keep the outer loop off the loop machine in any case
_MOST_WASTED = 1500.0  # nanoseconds in a branch; running it as a loop adds about as much
_HARMLESS = 0.75  # in the domain of nearly every function, and at no pole
_POLYNOMIAL = frozenset(("multiply", "square", "matmul", "chain", "chain_both"))


def is_in_a_body() -> bool:
    return may_rewrite() and any(each.is_loop_body for each in reads.enclosing_recordings())


def unrolled(loop: Loop, operands: Operands[Var]) -> list[Var] | None:
    """The results of a loop as plain ops, or None unless it is short, small and within another."""
    length = loop.length
    if not length or length > _MOST_UNROLLED_OPS or loop.checkpoints or not is_in_a_body():
        return None
    has_rows = operands.rows or len(loop.program.outputs) > len(operands.carries)
    if has_rows and length > _LONGEST_ROWS:
        return None
    steps = Listing(loop.program).steps
    work = [step for step in steps if not is_alias(step)]
    # An index that is out of range must name its step.
    is_plain = all(suits_loop_machine(step) and step.op is not gather for step in work)
    if not is_plain or loop.calls_user_code() or length * len(work) > _MOST_UNROLLED_OPS:
        return None
    carries, new_rows = operands.carries, {}
    for index in reversed(range(length)) if loop.reverse else range(length):
        rows = [copy_of(x, index) for x in operands.rows]
        results = loop.program.build(operands.constants, carries, rows)
        carries, new_rows[index] = results[: len(carries)], results[len(carries) :]
    stacks = zip(*(new_rows[index] for index in range(length)))
    return [*map(identity, carries), *map(stack, stacks)]


class Speculation:
    """A branch that is computed at every step, and made harmless where it is not taken.

    There it might raise, or meet inf and NaN, which would spoil a gradient or raise an alarm of the
    check. So where it is not taken, each op that is not linear gets harmless operands instead of
    its own. That also keeps any derivative from flowing through the op.
    """

    def __init__(self, program: Program) -> None:
        self.listing = Listing(program)

    @classmethod
    def of(cls, programs: Sequence[Program]) -> list[Speculation] | None:
        """One for each branch, or None unless all are cheap and within a loop."""
        if not is_in_a_body() or any(program.calls_user_code for program in programs):
            return None
        branches = list(map(cls, programs))
        return branches if all(branch._is_cheap() for branch in branches) else None

    def _is_cheap(self) -> bool:
        steps = self.listing.steps
        if not all(map(_can_be_harmless, steps)):
            return False
        # The loop machine's time is far below the estimates, which are for a step by itself.
        limit = _MOST_WASTED * (4 if all(map(suits_loop_machine, steps)) else 1)
        return sum(map(cost_of, steps)) <= limit

    def build(self, is_taken: Var, inputs: Sequence[Var]) -> list[Var]:
        """The branch's results, which mean nothing unless it `is_taken`."""
        values = dict(zip(self.listing.inputs, inputs))
        wild = set(values)  # the values that may be anything where the branch is not taken
        for step in self.listing.steps:
            stand_ins = _stand_ins(step, [x for x in step.inputs if x in values], wild)
            values.update({x: x for x in stand_ins if x not in values})  # the program's literals
            own = [x for x in dict.fromkeys(step.inputs) if x in values]
            given = [
                where(is_taken, values[x], stand_ins[x]) if x in stand_ins else values[x]
                for x in own
            ]
            values.update(zip(step.outputs, self.listing.part(step.outputs, own).build(given)))
            if any(x in wild and x not in stand_ins for x in own):
                wild.update(step.outputs)
        known = [y for y in dict.fromkeys(self.listing.outputs) if y in values]
        return self.listing.part(self.listing.outputs, known).build([values[y] for y in known])


def _can_be_harmless(step: Step) -> bool:
    if step.op is gather:  # its indices become 0
        return step.inputs[0].size > 0
    if is_matrix_formula(step):
        return suits_loop_machine(step)
    return cannot_raise(step)


def _stand_ins(step: Step, operands: list[Var], wild: set[Var]) -> dict[Var, Var]:
    """What to use instead of some of a step's operands where its branch is not taken."""
    if step.op is gather:
        return {index: scalar(0, index.dtype) for index in step.inputs[1:]}
    if step.op.name == "count_ties":  # it raises an alarm for each tie in its second input
        return {step.inputs[1]: scalar(0, step.inputs[1].dtype)}
    inexact = dict.fromkeys(x for x in operands if x._handle.spec.is_inexact)
    if is_matrix_formula(step):
        matrices = (x for x in step.inputs if x._handle.spec.is_inexact)
        return {x: snapshot(np.eye(*x._dims[-2:], dtype=x.dtype)) for x in matrices}
    has_derivative = any(y._handle.spec.is_inexact for y in step.outputs)
    is_linear = step.op.is_linear(step._replace(active=tuple(x in inexact for x in step.inputs)))
    if not has_derivative or is_linear:
        return {}
    is_polynomial = step.op.name in _POLYNOMIAL
    return {x: scalar(_HARMLESS, x.dtype) for x in inexact if x in wild or not is_polynomial}
