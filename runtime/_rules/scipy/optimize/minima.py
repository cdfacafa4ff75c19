"""Minima without constraints, as roots of the gradient."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import optimize

from ...._graph.var import Var
from ...._solvers.equation import Accuracy
from ...._solvers.search import UNBOUNDED, Outcome
from ...._tracer import operands, registry
from ...._transforms.derivatives import grad
from .problem import Options, Problem, Run, flat_var, room_between, rule_for

# Minimisers stop on the value, which leaves half the digits of x at best.
_ACCURACY = Accuracy(absolute=1e-3, relative=1e-2)


def solve_minimum(
    problem: Problem,
    run: Run,
    objective: Callable[[Var], Var],
    fields: Callable[[Var], dict[str, Var]],
) -> Any:
    return problem.solve(run, grad(objective), fields, _ACCURACY, "Hessian")


def _solve(problem: Problem, run: Run, names: list[str]) -> Any:
    function = problem.follow(names, problem.take_args())
    has_gradient = problem.options.get("jac") is True

    def objective(x: Var) -> Var:
        result = function.at(x)
        return flat_var(problem.op, result[0] if has_gradient else result)

    return solve_minimum(
        problem, run, objective, lambda x: {"result['x']": x, "result['fun']": objective(x)}
    )


def _room(x: Any, bounds: Any) -> Any:
    if bounds is None or (not isinstance(bounds, optimize.Bounds) and not len(bounds)):
        return UNBOUNDED
    if isinstance(bounds, optimize.Bounds):
        return room_between(x, bounds.lb, bounds.ub)
    lower = [-np.inf if low is None else np.ravel(low)[0] for low, _ in bounds]
    upper = [np.inf if high is None else np.ravel(high)[0] for _, high in bounds]
    return room_between(x, np.array(lower), np.array(upper))


def _run_minimize(options: Options) -> Outcome:
    result = optimize.minimize(**options)
    # BFGS and CG often end like this right at the minimum, so the Newton step is left to decide.
    converged = result.get("success", True) or "precision loss" in str(result.get("message"))
    return Outcome(result.x, converged, _room(result.x, options.get("bounds")), result)


def _call_constant(problem: Problem, function: Any, *args: Any) -> Any:
    result = registry.callee(function)(*args)
    if operands.any_active([result]):
        raise problem.refusal("constraints")
    return result


def _constant_constraint(problem: Problem, constraint: Any) -> Any:
    """A copy of a constraint that raises as soon as it is seen to depend on an input."""
    checked = copy.copy(constraint)
    parts = checked if isinstance(checked, dict) else getattr(checked, "__dict__", {})
    if operands.any_active([parts]):
        raise problem.refusal("constraints")
    for name in ("fun", "jac", "hess"):
        if callable(parts.get(name)):
            parts[name] = functools.partial(_call_constant, problem, parts[name])
    return checked


@rule_for(optimize.minimize)
def _minimize(problem: Problem) -> Any:
    constraints = problem.options.get("constraints")
    if constraints:
        problem.unsupported = "constraints"
        each = constraints if isinstance(constraints, (list, tuple)) else [constraints]
        problem.options["constraints"] = [_constant_constraint(problem, c) for c in each]
    bounds = problem.options.get("bounds")
    if isinstance(bounds, Iterator):  # such as a zip, which is needed more than once
        problem.options["bounds"] = list(bounds)
    return _solve(problem, _run_minimize, ["fun", "jac", "hess", "hessp"])


def _run_minimize_scalar(options: Options) -> Outcome:
    result, bounds = optimize.minimize_scalar(**options), options.get("bounds")
    room = UNBOUNDED if bounds is None else room_between(result.x, *bounds)
    return Outcome(result.x, result.get("success", True), room, result)


@rule_for(optimize.minimize_scalar)
def _minimize_scalar(problem: Problem) -> Any:
    return _solve(problem, _run_minimize_scalar, ["fun"])
