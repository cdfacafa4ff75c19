"""The derivatives of a minimum, with or without constraints.

x and the multipliers make the Lagrangian stationary, so the implicit function theorem gives their
derivatives. The minimum's value has the derivative of the Lagrangian at a fixed x and fixed
multipliers (the envelope theorem), which needs no solve. If those are not unique, it holds as long
as all solutions give the same derivative.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.op import Derivatives
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.joining import concatenate
from .._ops.views import constant
from .._program.custom import CustomRule, Given
from .._program.subgraph import Linearised, or_zeros
from .closures import record_closure
from .equation import Accuracy
from .implicit import Implicit
from .kkt_ops import KKTOps
from .lagrangian import Lagrangian, Terms
from .packing import Packing, pack
from .search import Outcome, Search
from .solution import record_at_solution


class Optimum(NamedTuple):
    x: Var
    value: Var
    multipliers: Var  # of the bounds, then of the constraints; zeros unless the solver gave them
    report: Any  # the solver's other results; in a trace, their numbers are Vars
    sources: list[Var]  # the Vars that the solution depends on


class _KKTPoint(Implicit):
    """The rule of x and its multipliers. Its arguments are the state, then the sides."""

    label = "kkt_point"

    def __init__(self, ops: KKTOps) -> None:
        super().__init__(ops.lagrangian)
        self.ops = ops

    def point(self, arguments: Sequence[Var], unknown: Var) -> list[Var]:
        n_state = self.ops.n_state
        return [*arguments[: n_state - 3], arguments[n_state], unknown]

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        return self.equation.residual(self.point(arguments, solution))

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        return _KKTSolve(self.ops).of([*given.arguments, *given.results], rhs)


class _KKTSolve(_KKTPoint):
    """A solve with the KKT matrix, which is symmetric. Its arguments are those of `_KKTPoint`, then
    the unknown and the right-hand side."""

    label = "kkt_solve"

    def of(self, arguments: Sequence[Var], rhs: Var, may_be_unused: bool = False) -> Var:
        solution = self.ops.solve(arguments[: self.ops.n_state], rhs, may_be_unused)
        return self([*arguments, rhs], (), [solution])[0]

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        *others, unknown, rhs = arguments
        return self.equation.product(self.point(others, unknown), solution, True) - rhs

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        return _KKTSolve(self.ops).of(given.arguments[:-1], rhs)


class _Minimum(CustomRule):
    """The rule of a solver's x, value and multipliers, whose derivatives are those of the exact KKT
    point. Its arguments are the captures, then the solver's other Vars. It keeps the rest of the
    state."""

    label = "minimum"

    def __init__(self, ops: KKTOps) -> None:
        self.ops, self.lagrangian = ops, ops.lagrangian
        self.name = self.lagrangian.op

    def _linearise(
        self, given: Given, active: Sequence[int], needs_x: bool
    ) -> tuple[Linearised, Callable[..., Var], Callable[[Derivatives], Var]]:
        """Returns three things: the Lagrangian and the KKT residual, linearised in the arguments; a
        solve with the KKT matrix; and `envelope_holds` as a function of the tangents."""
        ops, lagrangian, n_captures = (
            self.ops,
            self.lagrangian,
            self.lagrangian.n_captures,
        )
        state = [*given.arguments[:n_captures], *(x.detach() for x in given.kept)]
        side, unknown = ops.kkt_point(state)
        (unknown,) = _KKTPoint(ops)([*state, side], (), [unknown])

        def both(arguments: list[Var]) -> Derivatives:
            point = [*arguments[:n_captures], side, unknown]
            return [lagrangian.value(point), lagrangian.residual(point) if needs_x else None]

        point = [*state[:n_captures], side, unknown]
        return (
            Linearised(both, given.arguments, active),
            functools.partial(_KKTSolve(ops).of, [*state, side, unknown]),
            functools.partial(ops.envelope_holds, state, point, active),
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        of_x, of_value, of_multipliers = cotangents
        needs_x = of_x is not None or of_multipliers is not None
        linear, solve, holds = self._linearise(given, active, needs_x)
        weights = None
        if needs_x:
            parts = or_zeros([of_x, of_multipliers], given.results[::2])
            weights = -solve(concatenate(parts), may_be_unused=True)
        if of_value is not None:
            of_value = of_value * holds(())
        gradients = linear.pull([of_value, weights])
        # That a guess or an inactive bound has no effect is true only if the checks pass, so its
        # zeros are made to depend on them.
        checked: Any = of_value if weights is None else weights[0]
        return [
            gradient if gradient is not None or not on else or_zeros([None], [x])[0] + 0 * checked
            for x, on, gradient in zip(given.arguments, active, gradients)
        ]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        linear, solve, holds = self._linearise(given, [t is not None for t in tangents], True)
        of_value, change = or_zeros(linear.push(tangents), linear.results)
        unknown, n = -solve(change), self.lagrangian.n
        return [unknown[:n], of_value * holds(tangents), unknown[n:]]

    def prefers_reverse(self) -> bool:
        return any(op.prefers_reverse() for op, _ in self.lagrangian.closure.program.hosts)


def _beyond_branch(lagrangian: Lagrangian, state: list[Var]) -> Array | None:
    """The exact solution, if the function takes another path there than at the solver's x."""
    lagrangian.prepare(state[:-3], state[-3])
    with KKTOps(lagrangian).refined(list(map(glue.value, state))) as refinement:
        return refinement.at.astype(lagrangian.dtype) if refinement.has_left_path() else None


def attach_minimum_rule(
    search: Search,
    outcome: Outcome,
    terms: Callable[[Any], Terms],
    accuracy: Accuracy,
    pattern: Any = None,
) -> Optimum:
    """Give the result of `search.run_now` the derivatives of the minimum that `terms(x)` describes.

    `pattern` is given only for a linear programme, and is the sparsity pattern of its matrix.
    """
    op, packing = search.op, Packing(outcome.x)

    def of_vector(vector: Var) -> list[Var]:
        found = [as_var(term, op).astype(packing.dtype) for term in terms(packing.unpack(vector))]
        return [found[0].reshape(()), *found[1:]]

    closure, captures, outcome, x, is_traced = record_at_solution(search, outcome, of_vector)
    lagrangian = Lagrangian(op, closure, accuracy, pattern)
    value = as_var(outcome.value).astype(packing.dtype).reshape(())
    multipliers = constant(0, (lagrangian.n + lagrangian.m,), packing.dtype)
    if outcome.multipliers is not None:
        multipliers = as_var(outcome.multipliers)
    kept = [x, multipliers, as_var(outcome.converged)]
    # Away from the solution the function may fail. The derivative's own check then decides.
    with contextlib.suppress(Exception):
        may_cross = closure.has_guard and not is_traced
        if may_cross and (exact := _beyond_branch(lagrangian, [*captures, *kept])) is not None:
            closure, captures = record_closure(op, of_vector, exact, may_hold_only_here=True)
            lagrangian = Lagrangian(op, closure, accuracy, pattern)
            kept[0] = as_var(pack(exact, packing.dtype))
    sources = [*captures, *search.given]
    x, value, multipliers = _Minimum(KKTOps(lagrangian))(sources, kept, [x, value, multipliers])
    return Optimum(packing.unpack(x), value, multipliers, outcome.report, sources)
