"""The solution of an ODE as an op. SciPy gives the values, and a scan the derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.engine import glue
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.joining import concatenate
from ...._transforms.loops import scan
from .deferred import Deferred, computed
from .grid import Grid, Stepper
from .jumps import refuse_moving_jumps
from .piecewise import Piecewise
from .schemes import Explicit, Implicit, Slope, Variational, explicit_step
from .switches import Look, Switch, switches_along, with_even_times

Function = Callable[[float, Array], Array]
Scheme = Explicit | Implicit
T = TypeVar("T")


class Inputs(NamedTuple, Generic[T]):
    """The inputs of an ODE solve: as Vars, as their values, or as whether each is active."""

    y0: T
    span: T
    times: T  # at which the state is reported
    captures: Sequence[T]  # of the right-hand side

    def flat(self) -> list[T]:
        return [self.y0, self.span, self.times, *self.captures]


def _named(flat: Sequence[T]) -> Inputs[T]:
    y0, span, times, *captures = flat
    return Inputs(y0, span, times, captures)


class Counts(NamedTuple):
    evaluations: int = 0
    jacobians: int = 0
    factorisations: int = 0


class Solution(NamedTuple):
    states: Array  # a row for each time
    counts: Counts
    report: Any  # what SciPy has returned


# A solver gets the right-hand side, the initial state, the span, and the times to report.
Solver = Callable[[Function, Array, Array, Array], Solution]


class Solved(NamedTuple):
    solution: Solution
    samples: Array  # the times at which the right-hand side was evaluated
    states: dict[float, Array]  # the last state at each of them, if the right-hand side branches


def solve(
    solver: Solver, function: Function, y0: Array, span: Array, times: Array, branches: bool
) -> Solved:
    samples, states, held = [], {}, [function]

    def noting(t: float, y: Array) -> Array:
        samples.append(t)
        if branches:
            states[t] = y.copy()
        return held[0](t, y).copy()  # solvers write into it

    try:
        return Solved(solver(noting, y0.copy(), span, times), np.array(samples), states)
    finally:
        held.clear()  # SciPy's solvers are cycles, which would keep the function's Vars


def switches_in_time(name: str, look: Look, solved: Solved, y0: Array, span: Array) -> list[Switch]:
    """The switches along SciPy's solution, in rising time. The state only serves to choose a
    branch, as the grid finds the switches that depend on it."""
    low, high = sorted(span.tolist())
    known = np.unique(solved.samples)
    times = with_even_times(np.unique([low, high, *known[(low < known) & (known < high)]]))

    def state_at(t: float) -> Array:
        if not solved.states:
            return y0
        index = min(int(np.searchsorted(known, t)), len(known) - 1)
        before, after = known[max(index - 1, 0)], known[index]
        fraction = min((t - before) / (after - before), 1) if after > before else 0
        state: Array = (1 - fraction) * solved.states[before] + fraction * solved.states[after]
        return state

    return list(switches_along(name, look, ((t, state_at(t)) for t in times.tolist()), 1e-10))


def _key_of(values: Inputs[Array]) -> list[bytes]:
    return [x.tobytes() for x in values.flat()]


def _values_of(inputs: Inputs[Var]) -> Inputs[Array]:
    return _named(list(map(glue.value, inputs.flat())))


class Flow:
    def __init__(self, function: Piecewise, solver: Solver, rtol: Any, atol: Any) -> None:
        self.function, self.solver = function, solver
        self.rtol = max(float(np.min(rtol)), 1e-14)
        # Below this size, errors are absolute. With atol=0, a state that is zero must still pass.
        self.floor = np.maximum(np.asarray(atol, float) / self.rtol, 1e-30)
        self._latest: tuple[list[bytes], Solved] | None = None
        self._schemes: dict[Any, Scheme] = {}

    def _solved(self, values: Inputs[Array]) -> Solved:
        key = _key_of(values)
        if self._latest is not None:
            latest_key, solved = self._latest
            if latest_key == key:
                return solved
        function = functools.partial(self.function.value, captures=values.captures)
        branches = self.function.branches
        solved = solve(self.solver, function, values.y0, values.span, values.times, branches)
        self._latest = key, solved
        return solved

    def __call__(self, inputs: Inputs[Var], solved: Solved) -> tuple[Var, Var]:
        """The states, and SciPy's counts. `solved` is the solution for the inputs' values now."""
        self._latest = _key_of(_values_of(inputs)), solved

        def compute(values: Sequence[Array]) -> tuple[Array, Counts]:
            solution = self._solved(_named(values)).solution
            return solution.states, solution.counts

        name, y0 = self.function.name, inputs.y0
        of_states = (len(inputs.times), len(y0)), y0.dtype
        of_counts = (len(Counts._fields),), np.int64
        states, counts = computed(name, compute, inputs.flat(), [of_states, of_counts])
        return Deferred(name, self._build)(inputs.flat(), (), [states])[0], counts

    def _grid(self, values: Inputs[Array], active: Inputs[bool], order: int) -> tuple[Scheme, Grid]:
        (y0, span, times, captures), solved = values, self._solved(values)
        floor, rng = np.broadcast_to(self.floor, y0.shape), np.random.default_rng(0)

        def direction(x: Array, size: Array) -> Array:
            return np.asarray(rng.standard_normal(x.shape) * size, x.dtype)

        jet = np.zeros((order + 1, len(y0)), y0.dtype)
        jet[0] = y0
        if active.y0 or active.span:  # another start is as good as another initial state
            jet[1] = direction(y0, abs(y0) + floor)
        directions = [direction(x, abs(x) + (x == 0)) for x in compress(captures, active.captures)]
        constants = [*captures, *directions]
        stops = np.unique(np.append(times, span[0]))[:: 1 if span[1] >= span[0] else -1]
        name, look = self.function.name, functools.partial(self.function.side, captures=captures)
        switches = []
        if self.function.has_switches:
            switches = switches_in_time(name, look, solved, y0, stops[[0, -1]])
        watch = look if self.function.switches_with_state else None

        def attempt(kind: type[Scheme], budget: float) -> tuple[Scheme, Any]:
            key = kind, order, *active.captures
            if key not in self._schemes:
                equation = Variational(self.function, active.captures)
                self._schemes[key] = kind(equation, jet, constants)
            scheme = self._schemes[key]
            stepper = Stepper(name, scheme, constants, stops, solved.samples, switches, watch)
            return scheme, stepper.grid(jet, self.rtol, floor, budget)

        if y0.dtype.kind == "c":
            return attempt(Explicit, np.inf)
        if not solved.solution.counts.jacobians:
            # SciPy has needed no Jacobian, but the derivatives may be stiff where the state rests.
            budget = 2000 + len(stops) + 10 * (len(solved.samples) + len(switches))
            scheme, grid = attempt(Explicit, budget)
            if grid is not None:
                return scheme, grid
        return attempt(Implicit, np.inf)

    def _build(self, arguments: list[Var], is_active: list[bool], order: int) -> list[Var]:
        inputs, active = _named(arguments), _named(is_active)
        (y0, span, times, captures), values = inputs, _values_of(inputs)
        scheme, grid = self._grid(values, active, order)
        nodes, curve = np.array(grid.times), np.array([jet[0] for jet in grid.jets])
        typical = (abs(curve).max(0) + self.floor) / (np.ptp(nodes) or 1.0)
        refuse_moving_jumps(
            self.function, nodes, curve, values.captures, active.captures, order, typical
        )

        def slope(t: Var, y: Var) -> Var:
            return self.function.build(t, y, captures)

        if active.span:
            y0 = _shifted(slope, span[0], span.detach()[0], y0)
        states = y0[None]
        if grid.saved:
            stacks, repeat = scheme.repeater(slope, grid.saved, order)

            def step(y: Var, row: list[Var]) -> tuple[Var, Var]:
                t, length, *saved = row
                new = repeat(t, length, y, *saved)
                return new, new

            rows = list(map(snapshot, [nodes[:-1], np.diff(nodes), *stacks]))
            states = concatenate([states, scan(step, y0, rows)[1]])
        rising = np.argsort(nodes)
        states = states[rising[np.searchsorted(nodes[rising], values.times)]]
        if active.times:
            ends = times.detach(), times, states
            states = scan(lambda _, row: (None, _shifted(slope, *row)), None, ends)[1]
        return [states]


def _shifted(slope: Slope, start: Var, end: Var, y: Var) -> Any:
    """A step of length zero, which adds the derivatives by its end times to a fixed grid."""
    return explicit_step(slope, start, end - start, y)[0]
