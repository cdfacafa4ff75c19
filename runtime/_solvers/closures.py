"""Records a user's function as a program, whose further inputs are the Vars that it captured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._graph import reads, tree
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var, is_number
from .._graph.spec import Array
from .._graph.var import Var, identity, twin
from .._program.program import Program, Recording


def var_like(model: Any, var: Var) -> Var:
    """A new Var with the value of `var` that behaves as `model` does: as a Python number, a NumPy
    scalar or an array."""
    fresh = identity(var)
    if is_number(model) or type(model) is bool:
        return fresh._as_number()
    fresh._is_array = model._is_array if isinstance(model, Var) else isinstance(model, np.ndarray)
    return fresh


class Closure:
    """One path through a function. It holds no Var, so an op or a rule may keep it.

    Its inputs are the captures, then the leaves of the arguments. If the function branched on a
    value, the results are right only where the guard, its last output, is true.
    """

    def __init__(self, program: Program, result: Any, assumptions: Assumptions) -> None:
        self.program = program
        self.nest = tree.outline(result)
        self.has_guard = bool(assumptions.conditions)
        self.sites = list(assumptions.sites)  # of the branches
        self.holds_only_here = assumptions.always_fails  # at the values that it was recorded on

    def build(self, inputs: Sequence[Var]) -> list[Var]:
        """Build the ops of this path, without its guard. Returns the leaves of the result."""
        outputs = self.program.build(inputs)
        return outputs[:-1] if self.has_guard else outputs

    def require_path(self, op: str, inputs: Sequence[Var]) -> None:
        """Make the enclosing trace check that these inputs take this path."""
        if self.has_guard:
            assumptions = Assumptions()
            assumptions.sites = dict.fromkeys(self.sites)
            reads.require(assumptions, self.program.build(inputs)[-1], op, "solutions")

    def run(self, inputs: Sequence[Array]) -> list[Array] | None:
        """Run this path on arrays. Returns read-only leaves, or None if the guard fails."""
        outputs = self.program.run(inputs)
        return None if self.has_guard and not outputs.pop() else outputs


def record_closure(
    op: str, function: Callable[..., Any], *args: Any, may_hold_only_here: bool = False
) -> tuple[Closure, list[Var]]:
    """Record `function(*args)`, and find what it captured, random draws included.

    The arguments are pytrees of Vars, arrays or numbers, and the function gets Vars for them.
    `may_hold_only_here` admits what would make `compile` run lazily, such as a result with a
    column for each step of an integrator.
    """
    models, assumptions = tree.leaves(args), Assumptions(can_record_again=may_hold_only_here)
    recording = Recording(op, [as_var(x, op) for x in models], assumptions=assumptions)
    with recording.scope, reads.following(True):
        given = tree.refill(args, map(var_like, models, recording.inputs))
        result = function(*given)
        roots = [twin(as_var(leaf, op)) for leaf in tree.leaves(result)]
        program = recording.program(roots + assumptions.verdict())
    if may_hold_only_here and assumptions.converts:  # this time, the conversion raises
        return record_closure(op, function, *args)
    return Closure(program, result, assumptions), recording.extras()


def compile_in_progress() -> Assumptions | None:
    """The assumptions of the innermost trace, if it is one that can fall back to running lazily, as
    `compile` can. Otherwise None."""
    with reads.following(True):
        assumptions = reads.current_assumptions()
    return assumptions if assumptions is not None and assumptions.can_record_again else None
