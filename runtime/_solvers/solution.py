"""Gives a solver's result the derivative rule of the equation that it solves."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .._graph import reads, tree
from .._graph.convert import as_var
from .._graph.var import Var
from .closures import Closure, compile_in_progress, record_closure
from .equation import Accuracy, Equation
from .implicit import Root
from .packing import Packing, pack
from .search import Outcome, Search
from .verification import is_near_a_branch, is_on_jump_across_branches


class Solution(NamedTuple):
    x: Any  # a pytree of Vars
    report: Any  # the solver's other results; in a trace, their numbers are Vars
    sources: list[Var]  # the Vars that the solution depends on


def record_at_solution(
    search: Search, outcome: Outcome, of_vector: Callable[[Var], Any]
) -> tuple[Closure, list[Var], Outcome, Var, bool]:
    """Record a function at the x that `search.run_now` found, so that it takes the solution's
    branches.

    Returns the closure, its captures, the outcome, x as a vector, and whether a trace will run the
    solver again. If so, the numbers in the outcome are the outputs of the op that runs it.
    """
    op, packing = search.op, Packing(outcome.x)
    example = pack(outcome.x, packing.dtype)
    closure, captures = record_closure(op, of_vector, example, may_hold_only_here=True)
    is_traced = search.is_traced or any(map(reads.is_traced, captures))
    if is_traced and (compiling := compile_in_progress()):
        if closure.holds_only_here:
            compiling.give_up()
        is_traced = not compiling.always_fails  # or else nothing will be replayed
    elif is_traced and closure.holds_only_here:
        closure, captures = record_closure(op, of_vector, example)
    if is_traced:
        outcome = search.as_op(outcome)
    x = as_var(pack(outcome.x, packing.dtype) if is_traced else example)
    if is_traced:
        closure.require_path(op, [*captures, x])
    return closure, captures, outcome, x, is_traced


def attach_rule(
    search: Search,
    outcome: Outcome,
    residual: Callable[[Any], Any],
    accuracy: Accuracy,
) -> Solution:
    """Give the x that `search.run_now` found the derivatives of a zero of `residual`."""
    op, packing = search.op, Packing(outcome.x)

    def of_vector(vector: Var) -> Var:
        leaves = [as_var(leaf, op) for leaf in tree.leaves(residual(packing.unpack(vector)))]
        packed: Var = pack(leaves, packing.dtype)
        require_square(op, packed.size, vector.size)
        return packed

    closure, captures, outcome, x, is_traced = record_at_solution(search, outcome, of_vector)
    sources, kept = [*captures, *search.given], [as_var(outcome.converged)]
    if x.size:
        equation, point = Equation(op, closure, accuracy, "Jacobian"), [*captures, x]
        # Away from the solution the function may fail. The derivative's own check then decides.
        with contextlib.suppress(Exception):
            if not is_traced and is_near_a_branch(equation, point):
                record = functools.partial(record_closure, op, of_vector, may_hold_only_here=True)
                equation.is_on_jump = is_on_jump_across_branches(equation, point, record)
        (x,) = Root(equation)(sources, kept, [x])
    return Solution(packing.unpack(x), outcome.report, sources)


def require_square(op: str, n_equations: int, n_unknowns: int) -> None:
    if n_equations != n_unknowns:
        raise ValueError(
            f"{op}: there are {n_equations} real equations for {n_unknowns} real unknowns; return "
            "one number for each unknown, complex where it is complex, or use least squares"
        )
