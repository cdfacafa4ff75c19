"""The derivatives of a minimum, with or without constraints.

x and the multipliers make the Lagrangian stationary, so the implicit function theorem gives their
derivatives. The minimum's value has the derivative of the Lagrangian at a fixed x and fixed
multipliers (the envelope theorem), which needs no solve. If those are not unique, it holds as long
as all solutions give the same derivative.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._custom.numpy_code import numpy_code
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
from .kkt_system import TooLargeError
from .lagrangian import Lagrangian, Terms
from .packing import Packing, pack
from .refinement import Refinement
from .search import Outcome, Search
from .solution import record_at_solution
from .verification import on_jump


class Optimum(NamedTuple):
    x: Var
    value: Var
    multipliers: Var  # of the bounds, then of the constraints; zeros unless the solver gave them
    report: Any  # with Vars for its numbers if it is traced
    sources: list[Var]  # all that it depends on


class _Callbacks:
    """The ops that work on a problem's `Refinement`. Their inputs start with its *state*: the
    captures, then the solver's x, its multipliers, and whether it converged."""

    def __init__(self, lagrangian: Lagrangian) -> None:
        self.lagrangian, self.n_state = lagrangian, lagrangian.n_captures + 3
        self._last: tuple[list[Array], Refinement] | None = None

    @contextlib.contextmanager
    def refined(self, inputs: Sequence[Array]) -> Iterator[Refinement]:
        """The refinement for a state. The last one is kept, with its factors, for the next op."""
        state, last = inputs[: self.n_state], self._last
        try:
            with np.errstate(all="ignore"):
                if last is None or not all(map(_is_same, last[0], state)):
                    *captures, x, multipliers, converged = copies = [x.copy() for x in state]
                    found = Refinement(self.lagrangian, captures, x, multipliers, bool(converged))
                    last = self._last = copies, found
                yield last[1]
        except TooLargeError:
            raise np.linalg.LinAlgError(
                self.lagrangian.refusal(
                    "the Hessian at the solution is singular or badly conditioned, and too large "
                    "to factorise",
                    "remove redundant unknowns, or scale them",
                )
            ) from None

    def _op(self, what: str, forward: Any, shapes: list[Any], inputs: Sequence[Var]) -> list[Var]:
        def callback(_: Any, data: dict[str, Any]) -> None:
            with self.refined(data["inputs"]) as refinement:
                results = forward(refinement, *data["inputs"][self.n_state :])
            for out, result in zip(data["outputs"], results):
                out[...] = result

        name, dtypes = f"{what} of {self.lagrangian.op}", [self.lagrangian.dtype] * len(shapes)
        return numpy_code(shapes, dtypes, [x.detach() for x in inputs], callback, name=name)

    def kkt_point(self, state: Sequence[Var]) -> list[Var]:
        """The side on which each row is active, and the exact x followed by its multipliers."""

        def forward(refinement: Refinement) -> list[Array]:
            if refinement.has_left_path():
                raise on_jump(self.lagrangian)
            return [refinement.side, refinement.unknown]

        n, m = self.lagrangian.n, self.lagrangian.m
        self.lagrangian.prepare(state[:-3], state[-3])
        return self._op("KKT point", forward, [(n + m,), (2 * n + m,)], state)

    def solve(self, state: Sequence[Var], rhs: Var) -> Var:
        def forward(refinement: Refinement, rhs: Array) -> list[Array]:
            a, b = np.split(rhs.astype(float), [self.lagrangian.n])
            return [np.concatenate(refinement.regular_system.solve(a, b))]

        return self._op("KKT solve", forward, [rhs.shape], [*state, rhs])[0]

    def _check_envelope(
        self, active: tuple[bool, ...], refinement: Refinement, *tangents: Array
    ) -> list[int]:
        if refinement.ambiguity is None:
            return [1]
        side, null, others = refinement.ambiguity
        changes, *references = (
            self.lagrangian.mixed(
                active, refinement.captures, side, refinement.unknown, np.concatenate(direction)
            )
            for direction in (null, *others)
        )
        sizes = [np.abs(first) + np.abs(second) for first, second in zip(*references)]
        if tangents:
            changes = [sum(np.vdot(c.conj(), t).real for c, t in zip(changes, tangents))]
            sizes = [sum(np.vdot(size, np.abs(t)) for size, t in zip(sizes, tangents))]
        if not all((np.abs(c) <= refinement.eps**0.45 * s).all() for c, s in zip(changes, sizes)):
            raise np.linalg.LinAlgError(
                self.lagrangian.refusal(
                    "the solution is degenerate: x or its multipliers are not unique, and they "
                    "give the minimum different slopes",
                    "remove redundant constraints, break the tie, or keep constant the data that "
                    "it depends on",
                )
            )
        return [1]

    def envelope_holds(
        self, state: Sequence[Var], point: Sequence[Var], active: Any, tangents: Derivatives = ()
    ) -> Var:
        """The number 1, as a factor. Computing it raises unless all solutions give the same
        derivative by the active captures, or along their tangents if there are any."""
        n_captures = self.lagrangian.n_captures
        active = tuple(map(bool, active[:n_captures]))
        if not any(active):
            return constant(1, (), self.lagrangian.dtype)
        self.lagrangian.prepare_mixed(point, active)
        given = [t for t in tangents[:n_captures] if t is not None]
        forward = functools.partial(self._check_envelope, active)
        return self._op("check", forward, [()], [*state, *given])[0]


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second) or first.tobytes() == second.tobytes()  # if it has NaN


class _KKTPoint(Implicit):
    """The rule of x and its multipliers. Its arguments are the state, then the sides."""

    label = "kkt_point"

    def __init__(self, callbacks: _Callbacks) -> None:
        super().__init__(callbacks.lagrangian)
        self.callbacks = callbacks

    def point(self, arguments: Sequence[Var], unknown: Var) -> list[Var]:
        n_state = self.callbacks.n_state
        return [*arguments[: n_state - 3], arguments[n_state], unknown]

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        return self.equation.residual(self.point(arguments, solution))

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        return _KKTSolve(self.callbacks).of([*given.arguments, *given.results], rhs)


class _KKTSolve(_KKTPoint):
    """A solve with the KKT matrix, which is symmetric. Its arguments are those of `_KKTPoint`, then
    the unknown and the right-hand side."""

    label = "kkt_solve"

    def of(self, arguments: Sequence[Var], rhs: Var) -> Var:
        solution = self.callbacks.solve(arguments[: self.callbacks.n_state], rhs)
        return self([*arguments, rhs], (), [solution])[0]

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        *others, unknown, rhs = arguments
        return self.equation.product(self.point(others, unknown), solution, True) - rhs

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        return _KKTSolve(self.callbacks).of(given.arguments[:-1], rhs)


class _Minimum(CustomRule):
    """The rule of a solver's x, value and multipliers, whose derivatives are those of the exact KKT
    point. Its arguments are the captures, then the solver's other Vars. It keeps the rest of the
    state."""

    label = "minimum"

    def __init__(self, callbacks: _Callbacks) -> None:
        self.callbacks, self.lagrangian = callbacks, callbacks.lagrangian
        self.name = self.lagrangian.op

    def _linearise(
        self, given: Given, active: Sequence[int], needs_x: bool
    ) -> tuple[Linearised, Callable[[Var], Var], Callable[[Derivatives], Var]]:
        """The Lagrangian and the KKT residual as functions of the arguments, a solve with the KKT
        matrix, and `envelope_holds` for given tangents."""
        callbacks, lagrangian, n_captures = (
            self.callbacks,
            self.lagrangian,
            self.lagrangian.n_captures,
        )
        state = [*given.arguments[:n_captures], *(x.detach() for x in given.kept)]
        side, unknown = callbacks.kkt_point(state)
        (unknown,) = _KKTPoint(callbacks)([*state, side], (), [unknown])

        def both(arguments: list[Var]) -> Derivatives:
            point = [*arguments[:n_captures], side, unknown]
            return [lagrangian.value(point), lagrangian.residual(point) if needs_x else None]

        point = [*state[:n_captures], side, unknown]
        return (
            Linearised(both, given.arguments, active),
            functools.partial(_KKTSolve(callbacks).of, [*state, side, unknown]),
            functools.partial(callbacks.envelope_holds, state, point, active),
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        of_x, of_value, of_multipliers = cotangents
        needs_x = of_x is not None or of_multipliers is not None
        linear, solve, holds = self._linearise(given, active, needs_x)
        weights = None
        if needs_x:
            parts = or_zeros([of_x, of_multipliers], given.results[::2])
            weights = -solve(concatenate(parts))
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
    with _Callbacks(lagrangian).refined(list(map(glue.value, state))) as refinement:
        return refinement.at.astype(lagrangian.dtype) if refinement.has_left_path() else None


def attach_minimum_rule(
    search: Search,
    outcome: Outcome,
    terms: Callable[[Any], Terms],
    accuracy: Accuracy,
    pattern: Any = None,
) -> Optimum:
    """Give what `search.run_now` found the derivatives of the minimum that `terms(x)` describes.

    `pattern` marks a linear programme, and is that of its matrix.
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
    x, value, multipliers = _Minimum(_Callbacks(lagrangian))(sources, kept, [x, value, multipliers])
    return Optimum(packing.unpack(x), value, multipliers, outcome.report, sources)
