"""Rules for `odeint` and for the class `ode` in followed code."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from ...._graph.dispatch import instead_of
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import warn
from ...._graph.spec import Array
from ...._tracer import operands, registry
from ..arguments import signature_of
from .flow import Counts, Function, Solution, Solver
from .following import plain_result
from .hidden_branches import may_hold_input
from .problem import Problem, jacobian_on_numbers, settings
from .recorder import to_var

_ODEINT_TOLERANCE = 1.49012e-8
_ODEINT_SUCCESSES = ("Integration successful.", "Nothing was done; the integration time was 0.")


def _odeint_solver(options: dict[str, Any]) -> Solver:
    def solver(function: Function, y0: Array, _: Array, times: Array) -> Solution:
        with warnings.catch_warnings():  # the rule warns, at the user's line
            warnings.simplefilter("ignore", scipy.integrate.ODEintWarning)
            states, report = scipy.integrate.odeint(
                function, y0, times, full_output=True, tfirst=True, **options
            )
        if report["message"] not in _ODEINT_SUCCESSES:
            return Solution(states, Counts(), report, times[-1], report["message"])
        # SciPy leaves the entries for a repeated first time unset.
        has_moved = times[-1] != times[0]
        counts = Counts(report["nfe"][-1], report["nje"][-1]) if has_moved else Counts()
        return Solution(states, counts, report, times[-1])

    return solver


@instead_of(scipy.integrate.odeint)
def odeint(*positional: Any, **named: Any) -> Any:
    name = "odeint"
    options = dict(signature_of(scipy.integrate.odeint).bind(*positional, **named).arguments)
    func, jacobian = options.pop("func"), options.pop("Dfun", None)

    def as_given(watched: Callable[[Any], Any]) -> Any:
        return scipy.integrate.odeint(watched(func), Dfun=jacobian_on_numbers(jacobian), **options)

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

    options, times = settings(name, options), times.astype(float).reshape(-1)
    if jacobian is not None:
        matrix = time_first(jacobian)
        options["Dfun"] = lambda t, y: operands.shown(matrix(t, y))
    rtol, atol = [
        _ODEINT_TOLERANCE if options.get(key) is None else options[key] for key in ("rtol", "atol")
    ]
    span = times[np.array([0, -1])]
    problem = Problem(name, time_first(func), y0 if y0.ndim else y0[None], span, rtol, atol)
    solver = _odeint_solver(options)
    solved = problem.solve(solver, times)
    if is_full or jacobian is not None:
        problem.require_values(times, "full_output" if is_full else "Dfun", "leave it out")
    if message := solved.solution.failure:
        warn(message, scipy.integrate.ODEintWarning)
    result = problem.states(solver, solved, times)
    return (result, solved.solution.report) if is_full else result


@instead_of(scipy.integrate.ode.integrate)
def _integrate(self: Any, t: Any, step: bool = False, relax: bool = False) -> Any:
    """The rule for `ode.integrate`. SciPy's integrator keeps its history from call to call, but
    each call is differentiated as a problem of its own."""
    name, plain = "ode", copy.copy(self)  # which shares the integrator
    if not (operands.any_active([t, self.t, self._y, self.f_params]) or may_hold_input(self.f)):
        return registry.followed(scipy.integrate.ode.integrate)(self, t, step, relax)
    if getattr(self._integrator, "solout", None):
        raise NoDerivativeError(
            f"{name}: `solout` would get no gradient; use solve_ivp with events"
        )
    plain.f_params = plain.jac_params = ()
    plain.jac = self.jac and jacobian_on_numbers(self.jac, *self.jac_params)

    def solver(function: Function, y0: Array, span: Array, _: Array) -> Solution:
        plain.f, plain._y, plain.t = function, y0, float(span[0])
        state = plain.integrate(float(span[1]), step, relax).copy()
        message = None if plain.successful() else f"return code {plain.get_return_code()}"
        return Solution(state[None], Counts(), None, plain.t, message)

    def slope(t: Any, y: Any) -> Any:
        return registry.callee(self.f)(t, y, *self.f_params)

    span, integrator = to_var(name, [self.t, t]).astype(float), self._integrator
    problem = Problem(name, slope, to_var(name, self._y), span, integrator.rtol, integrator.atol)
    solved = problem.solve(solver, span[1:])
    problem.require_values(span, "this class", "use solve_ivp")
    end = t if plain.t == operands.shown(t) else plain.t
    if end is not t:
        problem.span = span = to_var(name, [self.t, end]).astype(float)
    registry.callee(setattr)(self, "_y", problem.states(solver, solved, span[1:])[0])
    registry.callee(setattr)(self, "t", end)
    return self._y
