"""Rules for `solve_ivp` and `odeint` in followed code."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate
import scipy.sparse

from ...._graph import reads
from ...._graph.convert import snapshot
from ...._graph.dispatch import instead_of
from ...._graph.engine import glue
from ...._graph.refusals import NoDerivativeError
from ...._graph.spec import Array
from ...._graph.var import Var, python_number
from ...._ops.joining import concatenate
from ...._tracer import operands, registry
from ..arguments import signature_of
from ..sparse.matrices import is_active
from ..traces import require_values
from .flow import Counts, Flow, Function, Inputs, Solution, Solved, Solver, solve, switches_in_time
from .following import plain_result
from .recorder import Recorder, to_var

_ODEINT_TOLERANCE = 1.49012e-8


class _Problem:
    """An initial value problem of the program's, which is solved at once, so that the paths of its
    right-hand side are known and errors come from the call."""

    def __init__(
        self, name: str, slope: Callable[[Any, Any], Any], y0: Var, span: Var, rtol: Any, atol: Any
    ) -> None:
        def on_vars(t: Var, y: Var) -> Var:
            state = operands.track(y)
            before = state._handle
            value = to_var(name, slope(operands.track(t), state)).astype(y.dtype)
            if state._handle is not before:
                raise TypeError(
                    f"{name}: the right-hand side writes into the state, which would change the "
                    "solver's own; write into a copy"
                )
            if value.size not in (1, y.size):
                raise ValueError(
                    f"{name}: the right-hand side has {value.size} elements, and the state has "
                    f"{y.size}; return one derivative for each"
                )
            return np.broadcast_to(value.reshape(-1), y.shape)  # type: ignore[return-value]

        self.name, self.span, self.rtol, self.atol = name, span, rtol, atol
        self.y0 = y0.astype(complex if y0.dtype.kind == "c" else float)
        self.recorder = Recorder(name, on_vars)

    def solve(self, solver: Solver, times: Var) -> Solved:
        y0, span, wanted = map(glue.value, (self.y0, self.span, times))
        with self.recorder.solving([self.y0, self.span, times]):
            if y0.ndim == 1:  # or else SciPy has the error
                self.recorder(span[0], y0)
            branches = y0.ndim == 1 and self.recorder.piecewise.branches
            solved = solve(solver, self.recorder, y0, span, wanted, branches)
            if branches:
                switches_in_time(self.name, self.recorder.side, solved, y0, span)
            return solved

    def _inputs(self, times: Var) -> Inputs[Var]:
        return Inputs(self.y0, self.span, times, self.recorder.captures)

    def require_values(self, times: Var, what: str, fix: str) -> None:
        require_values(self.name, self._inputs(times).flat(), what, fix)

    def states(self, solver: Solver, solved: Solved, times: Var) -> tuple[Var, Var]:
        """The differentiable states at those times, and SciPy's counts of evaluations."""
        flow = Flow(self.recorder.piecewise, solver, self.rtol, self.atol)
        return flow(self._inputs(times), solved)


def _failure(name: str, message: str) -> RuntimeError:
    return RuntimeError(
        f"{name}: the solver failed, so there is no derivative ({message}); shorten the interval, "
        "or change the method, its limits or its tolerances"
    )


def _is_matrix_of_vars(value: Any) -> bool:
    return scipy.sparse.issparse(value) and is_active(value)


def _entries(matrix: Any) -> Any:
    return registry.callee(matrix.tocsc)().data


def _on_numbers(value: Any) -> Any:
    """An option without its history. It may be a sparse matrix whose entries are Vars."""
    if not _is_matrix_of_vars(value):
        return operands.shown(value)
    csc = registry.callee(value.tocsc)()
    return type(csc)((operands.shown(csc.data), csc.indices, csc.indptr), csc.shape, copy=True)


def _jacobian_on_numbers(jacobian: Any, *extra: Any) -> Any:
    """The user's Jacobian on plain numbers. It only steers the solver, so no gradient is lost."""
    if not callable(jacobian):
        return _on_numbers(jacobian)
    return lambda *point: _on_numbers(registry.callee(jacobian)(*point, *extra))


def _settings(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Tolerances and step limits as plain values. The true solution does not depend on them."""
    given = [_entries(x) if _is_matrix_of_vars(x) else x for x in options.values()]
    variables = [to_var(name, x) for x in given if operands.any_active((x,))]
    require_values(name, variables, "an option that depends on an input", "make it a constant")
    return {key: _on_numbers(value) for key, value in options.items()}


# ---- solve_ivp ----


def _ivp_solver(has_times: bool, options: dict[str, Any]) -> Solver:
    def solver(function: Function, y0: Array, span: Array, times: Array) -> Solution:
        t_eval = times if has_times else None
        result = scipy.integrate.solve_ivp(function, span, y0, t_eval=t_eval, **options)
        if not result.success:
            raise _failure("solve_ivp", result.message)
        states = np.reshape(result.y, (len(y0), len(result.t))).T
        return Solution(states, Counts(result.nfev, result.njev, result.nlu), result)

    return solver


class _DenseOutput:
    """The `sol` of a result with `dense_output`. Each call of it is differentiated by itself."""

    def __init__(self, problem: _Problem, solver: Solver, solved: Solved) -> None:
        self._problem, self._solver, self._solved = problem, solver, solved
        self._dense = solved.solution.report.sol
        self.ts, self.t_min, self.t_max = self._dense.ts, self._dense.t_min, self._dense.t_max

    def __call__(self, t: Any) -> Any:
        given = to_var("solve_ivp", t).astype(float)
        times = given.reshape(-1)
        self._problem.require_values(times, "dense_output", "use t_eval")
        wanted = glue.value(times)
        if not ((self.t_min <= wanted) & (wanted <= self.t_max)).all():
            raise ValueError(
                "solve_ivp: dense_output has no derivative outside t_span; widen t_span"
            )
        solution = self._solved.solution._replace(states=self._dense(wanted).T)
        solved = self._solved._replace(solution=solution)
        states, _ = self._problem.states(self._solver, solved, times)
        return operands.track(states.T if given.ndim else states[0])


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
        own = _settings(name, options)
        if callable(jacobian):
            own["jac"] = _jacobian_on_numbers(jacobian)
        given = method, t_eval, dense_output, _with_events_watched(events, watched), vectorized
        # In older SciPy, an exception that passes through LSODA prints a complaint.
        at_rest = (lambda t, y, *_: np.zeros_like(y)) if method == "LSODA" else None
        return scipy.integrate.solve_ivp(watched(fun, at_rest), t_span, y0, *given, args, **own)

    arguments = operands.unpacked([t_span, y0, t_eval, args, options])
    result = plain_result(as_given, arguments, name, fun, (0, 1))
    if result is not NotImplemented:
        return result
    if events is not None and (callable(events) or len(events)):
        raise NoDerivativeError(
            f"{name}: events have no derivative here; integrate to a fixed time without events=, "
            "and find the event as a root"
        )
    if args is not None and not np.iterable(args):
        raise TypeError(f"{name}: args cannot be unpacked; pass a tuple, such as args=(k,)")
    extra = () if args is None else tuple(args)

    def slope(t: Any, y: Any) -> Any:
        return registry.callee(fun)(t, y[:, None] if vectorized else y, *extra)

    options = _settings(name, options)
    if callable(jacobian):
        options["jac"] = _jacobian_on_numbers(jacobian, *extra)
    span = to_var(name, t_span).astype(float)
    rtol, atol = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    problem = _Problem(name, slope, to_var(name, y0), span, rtol, atol)
    options.update(method=method, dense_output=dense_output)
    solver = _ivp_solver(t_eval is not None, options)
    times = span if t_eval is None else to_var(name, t_eval).astype(float)
    solved = problem.solve(solver, times)

    result = copy.copy(solved.solution.report)
    if callable(jacobian):
        problem.require_values(times, "a function as jac", "leave it out")
    if t_eval is None:
        problem.require_values(times, "a result with a column for each step", "give t_eval")
        times = concatenate([span[:1], snapshot(result.t[1:-1]), span[1:]])
    if dense_output:
        problem.require_values(times, "dense_output", "use t_eval")
        result.sol = _DenseOutput(problem, solver, solved)
    states, counts = problem.states(solver, solved, times)
    result.y = operands.track(states.T)
    if operands.any_active([t_span if t_eval is None else t_eval]):
        result.t = operands.track(times)
    if reads.is_traced(counts):
        result.nfev, result.njev, result.nlu = map(python_number, counts)
    return result


# ---- odeint ----


def _odeint_solver(options: dict[str, Any]) -> Solver:
    def solver(function: Function, y0: Array, _: Array, times: Array) -> Solution:
        with warnings.catch_warnings():
            warnings.simplefilter("error", scipy.integrate.ODEintWarning)
            try:
                states, report = scipy.integrate.odeint(
                    function, y0, times, full_output=True, tfirst=True, **options
                )
            except scipy.integrate.ODEintWarning as warning:
                raise _failure("odeint", str(warning).partition(" Run with")[0]) from None
        # SciPy leaves the entries for a repeated first time unset.
        has_moved = times[-1] != times[0]
        counts = Counts(report["nfe"][-1], report["nje"][-1]) if has_moved else Counts()
        return Solution(states, counts, report)

    return solver


@instead_of(scipy.integrate.odeint)
def odeint(*positional: Any, **named: Any) -> Any:
    name = "odeint"
    options = dict(signature_of(scipy.integrate.odeint).bind(*positional, **named).arguments)
    func, jacobian = options.pop("func"), options.pop("Dfun", None)

    def as_given(watched: Callable[[Any], Any]) -> Any:
        return scipy.integrate.odeint(watched(func), Dfun=_jacobian_on_numbers(jacobian), **options)

    places = (0, 1) if options.get("tfirst") else (1, 0)
    result = plain_result(as_given, operands.unpacked(list(options.values())), name, func, places)
    if result is not NotImplemented:
        return result
    extra, is_time_first = options.pop("args", ()), options.pop("tfirst", False)
    y0, times = (to_var(name, options.pop(key)) for key in ("y0", "t"))
    is_full = options.pop("full_output", False)
    options.pop("printmessg", None)
    if not isinstance(extra, tuple):
        raise TypeError(f"{name}: args is not a tuple; pass one, such as args=(k,)")
    if y0.dtype.kind == "c":
        raise TypeError(f"{name}: y0 is complex; use solve_ivp")

    def time_first(function: Any) -> Any:
        followed = registry.callee(function)
        return lambda t, y: followed(t, y, *extra) if is_time_first else followed(y, t, *extra)

    options, times = _settings(name, options), times.astype(float).reshape(-1)
    if jacobian is not None:
        matrix = time_first(jacobian)
        options["Dfun"] = lambda t, y: operands.shown(matrix(t, y))
    rtol, atol = [
        _ODEINT_TOLERANCE if options.get(key) is None else options[key] for key in ("rtol", "atol")
    ]
    span = times[np.array([0, -1])]
    problem = _Problem(name, time_first(func), y0 if y0.ndim else y0[None], span, rtol, atol)
    solver = _odeint_solver(options)
    solved = problem.solve(solver, times)
    if is_full or jacobian is not None:
        problem.require_values(times, "full_output" if is_full else "Dfun", "leave it out")
    states, _ = problem.states(solver, solved, times)
    result = operands.track(states)
    return (result, solved.solution.report) if is_full else result
