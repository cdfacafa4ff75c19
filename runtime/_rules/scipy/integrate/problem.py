"""An initial value problem from the user's code, shared by the rules for SciPy's ODE solvers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from ...._graph.engine import glue
from ...._graph.var import Var
from ...._tracer import operands, registry
from ..sparse.matrices import is_active
from ..traces import require_values
from .events import Event
from .flow import Flow, Inputs, Solved, Solver, failure, solve, switches_in_time
from .recorder import Recorder, after_failure, to_var


class Problem:
    """An initial value problem. It is solved at once and not lazily, so that the paths of its
    right-hand side are known, and errors are raised by the user's call."""

    def __init__(
        self, name: str, slope: Callable[[Any, Any], Any], y0: Var, span: Var, rtol: Any, atol: Any
    ) -> None:
        def on_vars(t: Var, y: Var) -> Var:
            state = operands.as_result(y)
            before = state._handle
            value = to_var(name, slope(operands.as_result(t), state)).astype(y.dtype)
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
        y0, span = map(glue.value, (self.y0, self.span))
        with self.recorder.solving([self.y0, self.span, times]):
            if y0.ndim == 1:  # otherwise SciPy raises its own error
                self.recorder(span[0], y0)
            function = self.recorder.piecewise
            values = Inputs(y0, span, glue.value(times), self.recorder.values)
            solved = solve(solver, function, values, self.recorder)
            if function.branches and not solved.solution.failure:
                # The search also records the paths that SciPy has stepped over.
                reached = np.array([span[0], solved.solution.end])
                found = switches_in_time(function, self.recorder.side, solved, y0, reached)
                return solved._replace(switches=found)
            return solved

    def inputs(self, times: Var) -> Inputs[Var]:
        return Inputs(self.y0, self.span, times, self.recorder.captures)

    def require_values(self, times: Var, what: str, fix: str) -> None:
        require_values(self.name, self.inputs(times).flat(), what, fix)

    def flow(self, solver: Solver, events: Sequence[Event] = ()) -> Flow:
        return Flow(self.recorder.piecewise, solver, self.rtol, self.atol, events)

    def after_failure(self, solved: Solved, times: Var, *values: Any) -> list[Any]:
        error = functools.partial(failure, self.name, str(solved.solution.failure))
        return list(
            map(operands.as_result, after_failure(error, self.inputs(times).flat(), values))
        )

    def states(self, solver: Solver, solved: Solved, times: Var) -> Any:
        """The states at these times, as the user's code gets them."""
        if solved.solution.failure:
            return self.after_failure(solved, times, solved.solution.states)[0]
        return operands.as_result(self.flow(solver)(self.inputs(times), solved)[0])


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


def jacobian_on_numbers(jacobian: Any, *extra: Any) -> Any:
    """The user's Jacobian on plain numbers. It only steers the solver, so no gradient is lost."""
    if not callable(jacobian):
        return _on_numbers(jacobian)
    return lambda *point: _on_numbers(registry.callee(jacobian)(*point, *extra))


def settings(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Tolerances and step limits as plain values. The true solution does not depend on them."""
    given = [_entries(x) if _is_matrix_of_vars(x) else x for x in options.values()]
    variables = [to_var(name, x) for x in given if operands.any_active((x,))]
    require_values(name, variables, "an option that depends on an input", "make it a constant")
    return {key: _on_numbers(value) for key, value in options.items()}
