"""The solution of an ODE as an op. SciPy gives the values, and a scan the derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.engine import glue
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import user_site
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._solvers.closures import compile_in_progress
from .crossings import CoincidenceError, direction_for, factors_for, nudges
from .deferred import Deferred, computed
from .events import Event
from .grid import Grid, Route, Stepper
from .jumps import refuse_moving_jumps
from .piecewise import Piecewise
from .repetition import Repetition
from .schemes import Radau, Scheme, Variational
from .sparse_radau import MOST_DENSE_STATES, SparseRadau
from .switches import Look, Switch, switches_along, with_even_times

Function = Callable[[float, Array], Array]
T = TypeVar("T")

# Forward mode takes all directions at once, up to this many directions and tangent elements.
_MOST_DIRECTIONS, _MOST_TANGENTS = 24, 256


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
    end: float  # of the solve, which an event may have cut short
    failure: str | None = None  # SciPy's message


# A solver gets the right-hand side, the initial state, the span, and the times to report.
Solver = Callable[[Function, Array, Array, Array], Solution]


class Solved(NamedTuple):
    solution: Solution
    samples: Array  # the times at which the right-hand side was evaluated
    states: dict[float, Array]  # the last state at each of them, if the right-hand side branches
    switches: list[Switch] | None = None  # in time, up to the end of the solve, if they are known


def solve(solver: Solver, function: Piecewise, values: Inputs[Array], at: Function) -> Solved:
    """Run SciPy's solver, and note where it calls the function. `at` evaluates the function on any
    path, and may add to the captures."""
    samples: list[float] = []
    states: dict[float, Array] = {}

    def with_state(t: float, y: Array) -> None:
        samples.append(t)
        states[t] = y.copy()

    branches = bool(function.paths) and function.branches
    note = with_state if branches else lambda t, _: samples.append(t)
    held = [function.for_solver(values.captures, note, at)]
    try:
        solution = solver(lambda t, y: held[0](t, y), values.y0.copy(), values.span, values.times)
        return Solved(solution, np.array(samples), states)
    finally:
        # SciPy's solvers are reference cycles, which would keep the function's Vars alive.
        held.clear()


def switches_in_time(
    function: Piecewise, look: Look, solved: Solved, y0: Array, span: Array
) -> list[Switch]:
    """The switches along SciPy's solution, in rising time. The state only serves to choose a
    branch, as the grid finds the switches that depend on it."""
    low, high = sorted(span.tolist())
    known = np.unique(solved.samples)

    def state_at(t: float) -> Array:
        if not solved.states:
            return y0
        index = min(int(np.searchsorted(known, t)), len(known) - 1)
        before, after = known[max(index - 1, 0)], known[index]
        fraction = min((t - before) / (after - before), 1) if after > before else 0
        state: Array = (1 - fraction) * solved.states[before] + fraction * solved.states[after]
        return state

    def along(times: Array) -> list[Switch]:
        curve = ((t, state_at(t)) for t in times.tolist())
        return list(switches_along(function.name, look, curve, 1e-10, function.most_switches))

    # The search may record further paths, so `switches_are_linear` is tested again.
    found = along(np.unique([low, high])) if function.switches_are_linear else []
    if function.switches_are_linear:
        return found
    return along(with_even_times(np.unique([low, high, *known[(low < known) & (known < high)]])))


def _key_of(values: Inputs[Array]) -> list[bytes]:
    return [x.tobytes() for x in values.flat()]


def _values_of(inputs: Inputs[Var]) -> Inputs[Array]:
    return _named(list(map(glue.value, inputs.flat())))


def failure(name: str, message: str) -> RuntimeError:
    return RuntimeError(
        f"{name}: the solver failed, so there is no derivative ({message}); shorten the interval, "
        "or change the method, its limits or its tolerances"
    )


class _Steps(NamedTuple):
    scheme: Scheme
    grid: Grid
    offsets: Sequence[Array] = ()  # of the initial state and the captures, if they were nudged


class Flow:
    def __init__(
        self,
        function: Piecewise,
        solver: Solver,
        rtol: Any,
        atol: Any,
        events: Sequence[Event] = (),
    ) -> None:
        """If there are `events`, the inputs must keep the values for which those were found."""
        self.function, self.solver, self.events = function, solver, events
        self.rtol = max(float(np.min(rtol)), 1e-14)
        # Below this size, errors are absolute. With atol=0, a state that is zero must still pass.
        self.floor = np.maximum(np.asarray(atol, float) / self.rtol, 1e-30)
        self._latest: tuple[list[bytes], Solved, dict[Any, _Steps]] | None = None

    def _solved(self, values: Inputs[Array]) -> tuple[Solved, dict[Any, _Steps]]:
        """SciPy's solution for these values, and a cache of the steps chosen for it so far."""
        key, latest = _key_of(values), self._latest
        if latest is None or latest[0] != key:
            at = functools.partial(self.function.value, captures=values.captures)
            solved = solve(self.solver, self.function, values, at)
            if solved.solution.failure:
                raise failure(self.function.name, solved.solution.failure)
            latest = self._latest = key, solved, {}
        return latest[1:]

    def _deferred(self, builder: Any, inputs: Inputs[Var], results: Sequence[Var]) -> list[Var]:
        count = min(_MOST_DIRECTIONS, max(_MOST_TANGENTS // max(len(inputs.y0), 1), 1))
        rule = Deferred(self.function.name, builder, 0 if self.function.calls_user_code else count)
        return rule(inputs.flat(), (), results)

    def __call__(self, inputs: Inputs[Var], solved: Solved) -> tuple[Var, Var]:
        """The states, and SciPy's counts. `solved` is the solution for the inputs' values now."""
        self._latest = _key_of(_values_of(inputs)), solved, {}

        def compute(values: Sequence[Array]) -> tuple[Array, Counts]:
            solution = self._solved(_named(values))[0].solution
            return solution.states, solution.counts

        name, y0 = self.function.name, inputs.y0
        of_states = (len(inputs.times), len(y0)), y0.dtype
        of_counts = (len(Counts._fields),), np.int64
        states, counts = computed(name, compute, inputs.flat(), [of_states, of_counts])
        if assumptions := compile_in_progress():
            assumptions.succeed.append(states)  # the user's code may go on after a failure
        return self._deferred(self._build_states, inputs, [states])[0], counts

    def of_event(self, inputs: Inputs[Var], function: Piecewise) -> list[Var]:
        """The times and the states of that function's events. Call the flow itself first."""
        chosen = [i for i, event in enumerate(self.events) if event.function is function]
        times, states = zip(*((self.events[i].t, self.events[i].y) for i in chosen))
        builder = functools.partial(self._build_events, chosen)
        return self._deferred(builder, inputs, [snapshot(np.array(x)) for x in (times, states)])

    def _chosen_steps(
        self, values: Inputs[Array], solved: Solved, active: Inputs[bool], order: int
    ) -> _Steps:
        (y0, span, times, captures), function = values, self.function
        floor = np.broadcast_to(self.floor, y0.shape)
        jet = np.zeros((order + 1, len(y0)), y0.dtype)
        jet[0] = y0
        if active.y0 or active.span:  # another start is as good as another initial state
            jet[1] = factors_for(y0) * (abs(y0) + floor)
        directions = [direction_for(x) for x in compress(captures, active.captures)]
        sign = 1 if span[1] >= span[0] else -1
        stops = np.unique(np.append(times, span[0]))[::sign]
        reach = np.append(stops, [event.t for event in self.events])
        reach, switches = reach[[0, (sign * reach).argmax()]], solved.switches or []
        if solved.switches is None and function.has_switches:
            look = functools.partial(function.side, captures=captures)
            switches = switches_in_time(function, look, solved, y0, reach)
        switches = [x for x in switches if reach.min() <= x.before.t and x.after.t <= reach.max()]
        route = Route(stops, solved.samples, switches, self.events, float(span[1]))

        def attempt(kind: type[Scheme], budget: float) -> Any:
            scheme = kind(Variational(function, active.captures))
            grid = Stepper(scheme, captures, directions, route).grid(jet, self.rtol, floor, budget)
            return grid and _Steps(scheme, grid)

        found = attempt(Scheme, np.inf) if y0.dtype.kind == "c" else None
        if not (found or solved.solution.counts.jacobians):
            # SciPy has needed no Jacobian, but the derivatives may be stiff where the state rests.
            n_places = len(solved.samples) + len(switches) + len(self.events)
            found = attempt(Scheme, 2000 + len(stops) + 10 * n_places)
        steps: _Steps = found or attempt(
            Radau if len(y0) <= MOST_DENSE_STATES else SparseRadau, np.inf
        )
        nodes, curve = steps.grid.times, steps.grid.jets[:, 0]
        typical = (abs(curve).max(0) + self.floor) / (np.ptp(nodes) or 1.0)
        refuse_moving_jumps(
            function, nodes, curve, captures, active.captures, order, typical, steps.grid.explained
        )
        return steps

    def _steps(self, values: Inputs[Array], active: Inputs[bool], order: int) -> _Steps:
        (solved, known), key = self._solved(values), (order, *active.flat())
        if key not in known:
            try:
                known[key] = self._chosen_steps(values, solved, active, order)
            except CoincidenceError:
                offsets = nudges([values.y0, *values.captures], [active.y0, *active.captures])
                y0, *captures = map(np.asarray, map(np.add, [values.y0, *values.captures], offsets))
                nearby = values._replace(y0=y0, captures=captures)
                known[key] = self._chosen_steps(
                    nearby, solved._replace(switches=None), active, order
                )._replace(offsets=offsets)
        return known[key]

    def _repetition(
        self, inputs: Inputs[Var], active: Inputs[bool], order: int
    ) -> tuple[Repetition, Grid, Var]:
        """The `Repetition` for these inputs, its grid, and the initial state."""
        scheme, grid, offsets = self._steps(_values_of(inputs), active, order)
        y0, *captures = inputs.y0, *inputs.captures
        if offsets:
            y0, *captures = (
                x + offset if offset.any() else x for x, offset in zip([y0, *captures], offsets)
            )
        repetition, start = Repetition(scheme, captures, order), inputs.span[:1]
        return (
            repetition,
            grid,
            repetition.shifted(start, start.detach(), y0[None])[0] if active.span else y0,
        )

    def _build_states(self, arguments: list[Var], is_active: list[bool], order: int) -> list[Var]:
        inputs, active = _named(arguments), _named(is_active)
        repetition, grid, y0 = self._repetition(inputs, active, order)
        sign = 1 if grid.times[-1] >= grid.times[0] else -1
        # A terminal event may come a little sooner than SciPy has found.
        nodes = np.searchsorted(sign * grid.times, sign * glue.value(inputs.times))
        nodes = np.minimum(nodes, len(grid.times) - 1)
        states = repetition.states(y0, grid, int(nodes.max(initial=0)))[nodes]
        if active.times and len(nodes):
            states = repetition.shifted(inputs.times.detach(), inputs.times, states)
        return [states]

    def _build_events(
        self, chosen: list[int], arguments: list[Var], is_active: list[bool], order: int
    ) -> list[Var]:
        repetition, grid, y0 = self._repetition(_named(arguments), _named(is_active), order)
        arrivals = []
        for index in chosen:
            if (arrival := grid.arrivals[index]) is None:
                raise NoDerivativeError(
                    f"{self.function.name}: at {user_site()} the event near "
                    f"{self.events[index].t:.6g} has no derivative, because its function grazes "
                    "zero or jumps across it; make that cross zero smoothly, or tighten rtol"
                )
            arrivals.append(arrival)
        nodes, rates = map(np.array, zip(*arrivals))
        states = repetition.states(y0, grid, int(nodes.max()))[nodes]
        return repetition.arrivals(
            self.events[chosen[0]].function, grid.times[nodes], states, rates
        )
