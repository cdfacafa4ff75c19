"""The one loop op, under `scan`, `while_loop` and `cond`, with its forward and batching rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from .._graph.convert import snapshot
from .._graph.engine import lib
from .._graph.op import Batch, Derivatives, Step, spread
from .._graph.spec import pack
from .._graph.var import Var
from .._ops.elementwise import where
from .._ops.indexing import copy_of
from .._ops.views import broadcast, move_axis, reshape
from .call import ProgramOp
from .gradient import pull_back
from .mapping import axes_of, map_over
from .operands import Counts, Operands, of_one_step
from .program import Plan, Program, record
from .subgraph import Linearised, or_zeros

T = TypeVar("T")
_Body = Callable[[Operands[Var]], list[Var]]


class Loop(ProgramOp):
    """A loop whose body is a program, from constants, carries and one row of each stack to the next
    carries and new rows. Without a `length`, it goes on while its first carry is true."""

    def __init__(
        self,
        name: str,
        program: Program,
        length: int | None,
        reverse: bool = False,
        checkpoints: int | None = None,
    ) -> None:
        super().__init__(name, program, saves_residuals=checkpoints is None)
        self.length = length
        self.reverse = reverse
        self.checkpoints = checkpoints
        self.counts = Counts(0, 0, 0)
        self.plan: Plan | None = None  # of the body, once the op has a node

    def __call__(self, operands: Operands[Var]) -> list[Var]:
        """Build this op's only node. Returns the last carries, then the stacks of new rows."""
        self.counts = Counts(*map(len, operands))
        self.plan = self.program.plan_for_loop(self.counts.constants, self.counts.carries)
        specs = self.output_specs(self.program, self.counts.carries)
        return self.node(operands.flat(), specs, forward=self.plan, **self.form())

    def output_specs(self, body: Program, n_carries: int) -> list[bytes]:
        stacks = [pack((self.length, *row.dims), row.dtype) for row in body.outputs[n_carries:]]
        return [carry.packed for carry in body.outputs[:n_carries]] + stacks

    def form(self) -> dict[str, Any]:
        return {
            "n_constants": self.counts.constants,
            "n_carries": self.counts.carries,
            "n_rows": self.counts.rows,
            "length": -1 if self.length is None else self.length,
            "reverse": self.reverse,
        }

    def describe_step(self, step: int) -> str | None:
        where = f"{self.name}, {self.origin}"
        return f"in {where}" if self.name == "cond" else f"in step {step} of {where}"

    def split(self, items: Sequence[T]) -> Operands[T]:
        first, second = self.counts.constants, self.counts.constants + self.counts.carries
        return Operands(
            list(items[:first]), list(items[first:second]), list(items[second : sum(self.counts)])
        )

    def spread_through_carries(
        self, chosen: Sequence[int], follow: int
    ) -> tuple[Operands[bool], list[bool]]:
        """Which inputs of the body, and which new rows, come to depend on the chosen inputs."""
        reached = self.split(list(map(bool, chosen)))
        while True:
            outputs = self.program.reach(reached.flat(), follow)
            carries = [old or new for old, new in zip(reached.carries, outputs)]
            if carries == reached.carries:
                return reached, outputs[len(carries) :]
            reached = reached._replace(carries=carries)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return pull_back(self, step.inputs, step.active, cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return self.push(step.inputs, tangents)

    def push(self, inputs: Sequence[Var], tangents: Derivatives) -> Derivatives:
        """The output tangents, from one loop that carries primals and tangents together."""
        given = [tangent is not None for tangent in tangents]
        active, active_rows = self.spread_through_carries(given, lib.HG_FOLLOW_GRADIENTS)
        values, n_carries = self.split(inputs), self.counts.carries
        seeds = self.split(or_zeros(tangents, inputs)).where(active)
        both = Operands(*(primals + derivatives for primals, derivatives in zip(values, seeds)))
        active_outputs = active.carries + active_rows

        def step(both: Operands[Var]) -> list[Var]:
            primals = [x for group, count in zip(both, self.counts) for x in group[:count]]
            derivatives = [x for group, count in zip(both, self.counts) for x in group[count:]]
            body = Linearised(self.program.build, primals, active.flat())
            pushed = or_zeros(body.push(spread(derivatives, active.flat())), body.results)
            return [*body.results[:n_carries], *compress(pushed, active_outputs)]

        return spread(self.like(step, both)[n_carries:], active_outputs)

    def like(self, step: _Body, operands: Operands[Var]) -> list[Var]:
        """The same loop around another body."""
        loop, operands = self.around(step, operands)
        return loop(operands)

    def around(self, step: _Body, operands: Operands[Var]) -> tuple[Loop, Operands[Var]]:
        """The op and the operands of `like`."""
        program, extras = record(self.name, step, of_one_step(operands))
        return self.but(program=program), operands._replace(constants=extras + operands.constants)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return self.on_batch(inputs, step.active, batch)

    def on_batch(self, inputs: Sequence[Var], given: Sequence[int], batch: Batch) -> list[Var]:
        varies, _ = self.spread_through_carries(given, lib.HG_FOLLOW_TRACES)
        is_ragged = self.length is None and varies.carries[0]
        if is_ragged:
            varies = varies._replace(carries=[True] * len(varies.carries))
        widened = [
            broadcast(x, (batch.size, *x._dims)) if on and not was else x
            for x, on, was in zip(inputs, varies.flat(), given)
        ]
        constants, carries, rows = self.split(widened)
        rows = [move_axis(x, 0, 1) if on else x for x, on in zip(rows, varies.rows)]
        n_new_rows = len(self.program.outputs) - len(carries)
        in_axes, out_axes = axes_of(varies.flat()), axes_of(varies.carries) + [0] * n_new_rows

        def step(operands: Operands[Var]) -> Any:
            return map_over(self.program.build, (operands.flat(),), (in_axes,), out_axes, batch)

        if is_ragged:
            return self._while_any(step, Operands(constants, carries, rows), varies)
        results = self.like(step, Operands(constants, carries, rows))
        last = [
            y if on else broadcast(y, (batch.size, *y._dims))
            for y, on in zip(results, varies.carries)
        ]
        return last + [move_axis(y, 1, 0) for y in results[len(last) :]]

    def _while_any(self, step: _Body, operands: Operands[Var], varies: Operands[bool]) -> list[Var]:
        """Run a batched while loop until all examples have finished. Finished ones keep their
        carries. The body might raise on those, so it gets copies of a running example instead."""
        size = len(operands.carries[0])
        if not size:
            return operands.carries

        def masked_step(given: Operands[Var]) -> list[Var]:
            old, examples = given.carries[1:], snapshot(np.arange(size))
            is_running = old[0]
            donors = where(is_running, examples, where(is_running, examples, 0).max())
            constants = [
                copy_of(x, donors) if on else x for x, on in zip(given.constants, varies.constants)
            ]
            new = step(Operands(constants, [copy_of(x, donors) for x in old], []))
            masks = (reshape(is_running, (size,) + (1,) * (x.ndim - 1)) for x in old)
            carries = list(map(where, masks, new, old))
            return [carries[0].any(), *carries]

        carries = [operands.carries[0].any(), *operands.carries]
        return self.like(masked_step, operands._replace(carries=carries))[1:]
