"""The rule for `solve_ivp` in followed code."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from ...._graph import reads
from ...._graph.convert import snapshot
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.spec import Array
from ...._graph.var import Var, python_number
from ...._ops.joining import concatenate
from ...._tracer import operands, registry
from .events import Event, events_of
from .flow import Counts, Function, Solution, Solved, Solver
from .following import plain_result
from .piecewise import Piecewise
from .problem import Problem, jacobian_on_numbers, settings
from .recorder import Recorder, to_var


def _ivp_solver(has_times: bool, options: dict[str, Any]) -> Solver:
    def solver(function: Function, y0: Array, span: Array, times: Array) -> Solution:
        t_eval = times if has_times else None
        result = scipy.integrate.solve_ivp(function, span, y0, t_eval=t_eval, **options)
        states = np.reshape(result.y, (len(y0), len(result.t))).T
        counts = Counts(result.nfev, result.njev, result.nlu)
        end = span[1]
        if result.status == 1:
            end = max(np.concatenate(result.t_events), key=lambda t: abs(t - span[0]))
        return Solution(states, counts, result, end, None if result.success else result.message)

    return solver


class _DenseOutput:
    """The `sol` of a result with `dense_output`. Each call of it is differentiated separately."""

    def __init__(
        self, problem: Problem, solver: Solver, solved: Solved, ending: list[Event]
    ) -> None:
        self._problem, self._solver, self._solved, self._ending = problem, solver, solved, ending
        self._dense = solved.solution.report.sol
        self.ts, self.t_min, self.t_max = self._dense.ts, self._dense.t_min, self._dense.t_max

    def move_ends(self, start: Var, end: Var) -> None:
        if reads.is_transformed(start) or reads.is_transformed(end):
            self.ts = operands.as_result(concatenate([start[None], self.ts[1:-1], end[None]]))
            self.t_min, self.t_max = self.ts[[0, -1] if self._dense.ascending else [-1, 0]]

    def __call__(self, t: Any) -> Any:
        given = to_var("solve_ivp", t).astype(float)
        times = given.reshape(-1)
        self._problem.require_values(times, "dense_output", "use t_eval")
        wanted = glue.value(times)
        if not ((self._dense.t_min <= wanted) & (wanted <= self._dense.t_max)).all():
            raise ValueError(
                "solve_ivp: dense_output has no derivative outside t_span; widen t_span"
            )
        solution = self._solved.solution._replace(states=self._dense(wanted).T)
        solved = self._solved._replace(solution=solution)
        if solution.failure:
            (states,) = self._problem.after_failure(solved, times, solution.states)
        else:
            flow = self._problem.flow(self._solver, self._ending)
            states = flow(self._problem.inputs(times), solved)[0]
        return operands.as_result(states.T if given.ndim else states[0])


def _with_events_watched(events: Any, watched: Callable[[Any], Any]) -> Any:
    """Wrap each event function with `watched`, and keep its `terminal` and `direction`."""
    if events is None:
        return None
    listed = [events] if callable(events) else events
    wrappers = list(map(watched, listed))
    for wrapper, event in zip(wrappers, listed):
        wrapper.terminal = getattr(event, "terminal", None)
        wrapper.direction = getattr(event, "direction", 0)
    return wrappers


@instead_of(scipy.integrate.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    name, jacobian = "solve_ivp", options.get("jac")

    def as_given(watched: Callable[..., Any]) -> Any:
        own = settings(name, options)
        if callable(jacobian):
            own["jac"] = jacobian_on_numbers(jacobian)
        given = method, t_eval, dense_output, _with_events_watched(events, watched), vectorized
        # In older SciPy, an exception that passes through LSODA prints a complaint.
        at_rest = (lambda t, y, *_: np.zeros_like(y)) if method == "LSODA" else None
        return scipy.integrate.solve_ivp(watched(fun, at_rest), t_span, y0, *given, args, **own)

    arguments = operands.unpacked([t_span, y0, t_eval, args, options])
    result = plain_result(as_given, arguments, name, fun, (0, 1))
    if result is not NotImplemented:
        return result
    if args is not None and not np.iterable(args):
        raise TypeError(f"{name}: args cannot be unpacked; pass a tuple, such as args=(k,)")
    extra = () if args is None else tuple(args)

    def slope(t: Any, y: Any) -> Any:
        return registry.callee(fun)(t, y[:, None] if vectorized else y, *extra)

    options = settings(name, options)
    if callable(jacobian):
        options["jac"] = jacobian_on_numbers(jacobian, *extra)
    span = to_var(name, t_span).astype(float)
    rtol, atol = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    problem = Problem(name, slope, to_var(name, y0), span, rtol, atol)
    options.update(method=method, dense_output=dense_output)
    recorders: list[Recorder] = []

    def recorded(event: Any) -> Any:
        def on_vars(t: Var, y: Var) -> Var:
            value = registry.callee(event)(operands.as_result(t), operands.as_result(y), *extra)
            return to_var(name, value).astype(float).reshape(1)

        recorders.append(recorder := Recorder(name, on_vars, beside=problem.recorder))
        return lambda t, y: recorder(t, np.asarray(y))[0]

    watching = {"events": _with_events_watched(events, recorded)}
    times = span if t_eval is None else to_var(name, t_eval).astype(float)
    try:
        solved = problem.solve(_ivp_solver(t_eval is not None, options | watching), times)
    finally:
        functions = [recorder.piecewise for recorder in recorders]
        for recorder in recorders:
            # SciPy's solvers are reference cycles, which would keep the recorder's Vars alive.
            vars(recorder).clear()
    if callable(jacobian) or functions:
        what = "an event" if functions else "a function as jac"
        problem.require_values(times, what, "leave it out")
    if t_eval is None:
        problem.require_values(times, "a result with a column for each step", "give t_eval")
    if dense_output:
        problem.require_values(times, "dense_output", "use t_eval")
    solver = _ivp_solver(t_eval is not None, options)
    result = _Result(problem, solver, solved, functions)
    is_moving = operands.any_active([t_span if t_eval is None else t_eval])
    return result.for_user(None if t_eval is None else times, is_moving)


class _Result:
    """Gives SciPy's result its derivatives. `functions` are those of the events."""

    def __init__(
        self, problem: Problem, solver: Solver, solved: Solved, functions: list[Piecewise]
    ) -> None:
        self.problem, self.solver, self.solved, self.functions = problem, solver, solved, functions
        self.report = report = solved.solution.report
        self.last = None  # the function whose event has ended the solve
        span, self.events = glue.value(problem.span), list[Event]()
        if report.status == 1:
            reaches = [abs(times - span[0]).max(initial=-1) for times in report.t_events]
            self.last = int(np.argmax(reaches))
        for index, function in enumerate(functions):
            found = report.t_events[index], report.y_events[index]
            self.events += events_of(function, *found, span, ends_solve=index == self.last)

    def _failed(self, times: Var) -> Any:
        result, report = copy.copy(self.report), self.report

        def barred(*values: Any) -> list[Any]:
            return self.problem.after_failure(self.solved, times, *values)

        (result.y,) = barred(report.y)
        if self.functions:
            result.t_events, result.y_events = barred(*report.t_events), barred(*report.y_events)
        if report.sol is not None:
            result.sol = _DenseOutput(self.problem, self.solver, self.solved, [])
        return result

    def for_user(self, wanted: Var | None, are_times_active: bool) -> Any:
        """The result that the user's code gets. `wanted` is `t_eval`."""
        problem, result, span = self.problem, copy.copy(self.report), self.problem.span
        if self.solved.solution.failure:
            return self._failed(span)
        has_ended = self.last is not None
        if wanted is None:
            end = snapshot(result.t[-1:]) if has_ended else span[1:]
            times = concatenate([span[:1], snapshot(result.t[1:-1]), end])
        else:
            times = wanted[: len(result.t)] if has_ended else wanted
        flow, inputs = problem.flow(self.solver, self.events), problem.inputs(times)
        states, counts = flow(inputs, self.solved)
        if self.functions:
            result.t_events, result.y_events = list(result.t_events), list(result.y_events)
        for index, function in enumerate(self.functions):
            if len(result.t_events[index]):
                found = flow.of_event(inputs, function)
                result.t_events[index], result.y_events[index] = map(operands.as_result, found)
                if index == self.last and wanted is None:
                    times, states = (
                        concatenate([x[:-1], y[-1:]]) for x, y in zip((times, states), found)
                    )
        if len(times):
            result.y = operands.as_result(states.T)
        if are_times_active or (has_ended and wanted is None):
            result.t = operands.as_result(times)
        if result.sol is not None:
            ending = [event for event in self.events if event.is_terminal]
            result.sol = _DenseOutput(problem, self.solver, self.solved, ending)
            result.sol.move_ends(span[0], result.t_events[self.last][-1] if has_ended else span[1])
        if reads.is_traced(counts):
            result.nfev, result.njev, result.nlu = map(python_number, counts)
        return result
