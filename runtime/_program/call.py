"""`ProgramOp`, the base of ops that run a program, and `Call`, which runs it once."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from .._graph.engine import ffi, glue, lib
from .._graph.op import (
    FIRST,
    REST,
    SECOND,
    Batch,
    Derivatives,
    Op,
    Step,
    attach,
    rule_named,
    spread,
)
from .._graph.sites import user_site
from .._graph.var import Var
from .ledger import Ledger
from .mapping import axes_of, map_over
from .program import Program, record
from .subgraph import Linearised


@functools.cache
def rule_for(name: str, reads: int = FIRST | SECOND | REST) -> int:
    rule = rule_named(name).declare([reads])
    rule.native.is_loop = rule.native.is_impure = True
    return rule.address


class ProgramOp(Op):
    """An op that runs a program. Its derivatives are such ops too, and share its identity and its
    ledger. If it `saves_residuals`, they reuse its callbacks' outputs and do not call again."""

    has_pole = True  # any op of the program might have one

    def __init__(self, name: str, program: Program, saves_residuals: bool) -> None:
        self.name = name
        self.program = program
        self.saves_residuals = saves_residuals and not lib.hg_mode() & lib.HG_NO_GRAD
        self.recomputes = not saves_residuals and not lib.hg_mode() & lib.HG_NO_GRAD
        self.origin = f"built at {user_site()}"
        self.identity = object()
        self.ledger = Ledger()

    def but(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def rule(self) -> int:
        return rule_for(self.name)

    def node(
        self, inputs: Sequence[Var], specs: list[bytes], kept: Sequence[Var] = (), **form: Any
    ) -> list[Var]:
        """Build the node. `kept` are further inputs, which get no derivative. `form` has the fields
        of an hg_loop_form, whose plans the op must keep."""
        for body in ("forward", "backward", "original", "saving_residuals"):
            form[body] = ffi.cast("hg_plan *", form[body].address if body in form else 0)
        params = bytes(ffi.buffer(ffi.new("hg_loop_form *", form)))
        if not specs:
            return []
        return glue.host_op(self.rule(), self, None, [*inputs, *kept], len(inputs), specs, params)

    def attach(self, inputs: Sequence[Var], results: Sequence[Var]) -> list[Var]:
        """Aliases of results that were computed otherwise, with this op's derivatives."""
        return attach(self.rule(), self, inputs, (), results)

    def describe_step(self, step: int) -> str | None:
        return None

    def calls_user_code(self) -> bool:
        return self.program.calls_user_code

    def reads_state(self, task: Any) -> bool:
        return self.program.reads_state

    def reads_saved(self) -> bool:
        return self.program.reads_saved

    def prefers_reverse(self) -> bool:
        return any(op.prefers_reverse() for op, _ in self.program.hosts)

    def is_linear(self, step: Step) -> bool:
        return True  # it is only asked when a rule has passed it a derivative

    def for_another_run(self, task: Any, twins: dict[Any, Any]) -> tuple[Op, Any]:
        return self.but(ledger=twins.setdefault(self.ledger, Ledger(twins))), task


class Call(ProgramOp):
    """One run of a program. It saves only its inputs, so its derivatives run the program again."""

    def __call__(self, inputs: Sequence[Var]) -> list[Var]:
        specs = [spec.packed for spec in self.program.outputs]
        plan = self.program.plan_for_call
        return self.node(inputs, specs, forward=plan, n_constants=len(inputs), length=1)

    def run_now(self, inputs: list[Var]) -> list[Var]:
        """Call the program at once rather than lazily, which saves a copy of each result."""
        glue.evaluate(inputs)
        return self.attach(inputs, glue.run(self.program.plan.native, inputs, self))

    def _derived(
        self,
        key: Any,
        function: Callable[..., Derivatives],
        inputs: Sequence[Var],
        given: Derivatives,
    ) -> list[Var | None]:
        """Call `function(inputs, given)` as a program, which is recorded once for each key."""
        known = self.program.derived.get(key)
        extras: list[Var] = []
        if known is None:
            present: list[bool] = []

            def noting_zeros(inputs: list[Var], given: Derivatives) -> Derivatives:
                results = function(inputs, given)
                present.extend(y is not None for y in results)
                return results

            program, extras = record(self.name, noting_zeros, list(inputs), list(given))
            known = program, present
            if not extras:
                self.program.derived[key] = known
        derivatives = [d for d in given if d is not None]
        program, present = known
        return spread(self.but(program=program)([*extras, *inputs, *derivatives]), present)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        count = len(self.program.inputs)
        active = step.active[:count]

        def pull(inputs: list[Var], given: Derivatives) -> Derivatives:
            return Linearised(self.program.build, inputs, active).pull(given)

        key = "vjp", active, tuple(g is None for g in cotangents)
        return self._derived(key, pull, step.inputs[:count], cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        count = len(self.program.inputs)
        active = tuple(tangent is not None for tangent in tangents[:count])

        def push(inputs: list[Var], given: Derivatives) -> Derivatives:
            return Linearised(self.program.build, inputs, active).push(given)

        return self._derived(("jvp", active), push, step.inputs[:count], tangents[:count])

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        def of_batch(given: list[Var]) -> Any:
            return map_over(self.program.build, (given,), (axes_of(step.active),), 0, batch)

        key = "batch", tuple(step.active), batch.size
        if known := self.program.derived.get(key):
            return self.but(program=known[0])(inputs)
        program, extras = record(self.name, of_batch, list(inputs))
        if not (extras or program.calls_user_code):  # batched callbacks belong to one vmap
            self.program.derived[key] = program, []
        return self.but(program=program)([*extras, *inputs])
