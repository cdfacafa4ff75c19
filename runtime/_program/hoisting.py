"""Moves work that does not depend on the carries out of a loop.

What depends only on the constants is done once. What depends on the rows too is done for all rows
at once, so that `weights @ row` becomes one matrix product. The loop gets the results as further
constants and rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.engine import lib
from .._graph.op import HostOp, NativeOp, Step
from .._graph.var import Var
from .._ops.views import VIEW
from .call import ProgramOp
from .costs import (
    CALL,
    STORED_BYTE,
    cannot_raise,
    cost_of,
    is_alias,
    is_matrix_op,
    may_rewrite,
    spare_bytes,
    suits_loop_machine,
)
from .listing import Listing, ancestors
from .loop import Loop
from .mapping import map_over
from .min_cut import cheapest_cut
from .operands import Operands
from .program import record

_CACHED_BYTE = 0.01  # nanoseconds to read a byte of a constant at each step
_LARGEST_ROW = 1 << 12  # bytes; larger rows gain nothing from sharing a call, and leave the cache
# The nanoseconds that must be saved to pay for the rewriting. A recording pays for it only once.
_LEAST_SAVING, _LEAST_RECORDED_SAVING = 200_000, 2_000


def _is_pure(step: Step) -> bool:
    op = step.op
    is_built_in = isinstance(op, (NativeOp, HostOp, ProgramOp)) or is_matrix_op(step)
    return is_built_in and not (op.calls_user_code() or op.reads_saved())


class _Split:
    """The steps of a body that can run before the loop, and the cheapest of their results to hand
    to it. Steps on rows are among them only `with_rows`."""

    def __init__(self, body: Listing, given: Operands[Var], length: int, with_rows: bool) -> None:
        self.per_row = set(given.rows)
        inside, inner_inputs = set(given.carries), list(body.outputs)
        movable: list[Step] = []
        for step in body.steps:
            reads_rows = not self.per_row.isdisjoint(step.inputs)
            may_move = with_rows and self._suits_rows(step) if reads_rows else _is_pure(step)
            if may_move and inside.isdisjoint(step.inputs):
                movable.append(step)
                self.per_row.update(step.outputs if reads_rows else ())
            else:
                inside.update(step.outputs)
                inner_inputs += step.inputs

        prices = {x: _CACHED_BYTE * x.nbytes for x in given.constants} | dict.fromkeys(
            given.rows, 0.0
        )
        for step in movable:
            # The loop makes a contiguous copy of a view.
            per_byte = _CACHED_BYTE + (STORED_BYTE / length if step.op is VIEW else 0)
            for y in step.outputs:
                prices[y] = 1 + y.nbytes * (STORED_BYTE if y in self.per_row else per_byte)
        self.kept = cheapest_cut(movable, inner_inputs, prices, self._saving)
        before = ancestors(movable, self.kept)
        moved = [step for step in movable if not before.isdisjoint(step.outputs)]
        self.saving = length * sum(map(self._saving, moved))
        made = (y for step in moved if not is_alias(step) for y in step.outputs)
        self.nbytes = length * sum(y.nbytes for y in made if y in self.per_row)

    def _shared_factor(self, step: Step) -> Var | None:
        """The matrix by which a product multiplies every row, if the step is such a product."""
        shared = [x for x in step.inputs if x not in self.per_row and x.ndim == 2]
        return shared[0] if step.op.name == "matmul" and shared else None

    def _suits_rows(self, step: Step) -> bool:
        """Whether a step can be done for all rows at once. An error must name its step, so what may
        raise stays in the loop."""
        is_small = all(y.nbytes <= _LARGEST_ROW for y in step.outputs)
        is_worthwhile = is_small or is_alias(step) or self._shared_factor(step) is not None
        return is_worthwhile and cannot_raise(step)

    def _saving(self, step: Step) -> float:
        """The nanoseconds that each step of the loop saves if this is done before it."""
        if step.outputs[0] not in self.per_row:
            return cost_of(step) + (0.1 if is_alias(step) else CALL)
        if is_alias(step):
            return 0.0
        if (factor := self._shared_factor(step)) is not None:
            return CALL + 0.2 * factor.size
        return CALL if isinstance(step.op, NativeOp) else 5 * CALL


def run_hoisted(loop: Loop, operands: Operands[Var]) -> list[Var]:
    """`loop(operands)`, with as much of its work done beforehand as pays."""
    if loop.length is None or loop.length < 2 or not may_rewrite():
        return loop(operands)
    body = Listing(loop.program)
    if all(map(suits_loop_machine, body.steps)):  # the loop machine hoists by itself
        return loop(operands)
    given = operands.arrange(body.inputs)
    split = _Split(body, given, loop.length, with_rows=loop.checkpoints is None)
    if split.nbytes > spare_bytes():
        split = _Split(body, given, loop.length, with_rows=False)
    if split.saving < (_LEAST_RECORDED_SAVING if lib.hg_recording() else _LEAST_SAVING):
        return loop(operands)

    constants = [x for x in split.kept if x not in split.per_row]
    rows = [x for x in split.kept if x in split.per_row]
    before = body.part([*constants, *rows], [*given.constants, *given.rows])

    def for_all_rows(shared: Sequence[Var], stacks: Sequence[Var]) -> list[Var]:
        if not stacks:
            return before.build(shared)
        out_axes = [None] * len(constants) + [0] * len(rows)
        return list(map_over(before.build, (shared, stacks), (None, 0), out_axes))

    prelude, extras = record(loop.name, for_all_rows, operands.constants, operands.rows)
    values = prelude.build(extras, operands.constants, operands.rows)
    rest = loop.but(program=body.part(body.outputs, [*constants, *given.carries, *rows]))
    return rest(Operands(values[: len(constants)], operands.carries, values[len(constants) :]))
