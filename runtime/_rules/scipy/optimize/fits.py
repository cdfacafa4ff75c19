"""Least squares, as roots of the cost's gradient. The exact Hessian is used, not Gauss-Newton's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from .... import linalg
from ...._graph.convert import as_var, numbers_of
from ...._graph.var import Var
from ...._solvers.search import Outcome
from ...._tracer import operands, registry
from .followed import Followed
from .minima import solve_minimum
from .problem import Options, Problem, flat_var, room_between, rule_for

_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
_MINPACK_SUCCESSES = (1, 2, 3, 4)


def _lowered(problem: Problem, value: Any) -> Var:
    return as_var(numbers_of(operands.lower(value)), problem.op)


def _cost_function(problem: Problem) -> Callable[[Var], Var]:
    """The cost as a function of the residuals, by the options `loss` and `f_scale`."""
    loss, f_scale = problem.options.get("loss", "linear"), problem.options.get("f_scale", 1.0)
    if callable(loss):
        problem.follow(["loss"], ())

    def cost(residuals: Var) -> Var:
        scale = 1.0 if loss == "linear" else _lowered(problem, f_scale)
        z = np.square(residuals / scale)
        terms = as_var(Followed(loss)(z))[0] if callable(loss) else _LOSSES[loss](z)
        return 0.5 * scale**2 * terms.sum()

    return cost


def _room(x: Any, options: Options) -> Any:
    bounds = options.get("bounds", (-np.inf, np.inf))
    lower, upper = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return room_between(x, np.asarray(lower), np.asarray(upper))


def _run_least_squares(options: Options) -> Outcome:
    result = optimize.least_squares(**options)
    return Outcome(result.x, result.success, _room(result.x, options), result)


@rule_for(optimize.least_squares)
def _least_squares(problem: Problem) -> Any:
    args, kwargs = problem.take_args(wraps_one=False), problem.options.pop("kwargs", None)
    function, cost = problem.follow(["fun", "jac"], args, kwargs), _cost_function(problem)

    def fields(x: Var) -> dict[str, Var]:
        residuals = flat_var(problem.op, function.at(x))
        return {"result['x']": x, "result['fun']": residuals, "result['cost']": cost(residuals)}

    return solve_minimum(
        problem, _run_least_squares, lambda x: cost(flat_var(problem.op, function.at(x))), fields
    )


def _solve_for_tuple(
    problem: Problem, run: Callable[[Options], Outcome], residuals: Callable[[Var], Var]
) -> Any:
    cost = _cost_function(problem)
    return solve_minimum(
        problem,
        run,
        lambda x: cost(residuals(x)),
        lambda x: {"result[0]": x, "result[2]['fvec']": residuals(x)},
    )


def _run_leastsq(options: Options) -> Outcome:
    result = optimize.leastsq(**options)
    return Outcome(result[0], result[-1] in _MINPACK_SUCCESSES, report=result)


@rule_for(optimize.leastsq)
def _leastsq(problem: Problem) -> Any:
    function = problem.follow(["func", "Dfun"], problem.take_args())
    return _solve_for_tuple(problem, _run_leastsq, lambda x: flat_var(problem.op, function.at(x)))


def _without_xdata(function: Callable[..., Any], xdata: Any, *parameters: Any) -> Any:
    return function(*parameters)


def _run_curve_fit(signature: Any, has_xdata: bool, options: Options) -> Outcome:
    for name in ("f", "jac"):
        if has_xdata and callable(options.get(name)):
            options[name] = functools.partial(_without_xdata, options[name])
    options["f"].__signature__ = signature  # from which SciPy counts the parameters
    result = optimize.curve_fit(**options)  # which raises unless it converges
    return Outcome(result[0], True, _room(result[0], options), result)


def _whitened(problem: Problem, misfit: Var) -> Var:
    if problem.options.get("sigma") is None:
        return misfit
    sigma: Any = _lowered(problem, problem.options["sigma"]).astype(float)
    if sigma.ndim < 2 or sigma.size == 1:
        return misfit / flat_var(problem.op, sigma)
    lower = np.tril(sigma) + np.tril(sigma, -1).T  # the triangle that SciPy reads
    return linalg.solve(np.linalg.cholesky(lower), misfit)


@rule_for(optimize.curve_fit)
def _curve_fit(problem: Problem) -> Any:
    options = problem.options
    signature = inspect.signature(options["f"]) if options.get("p0") is None else None
    # The model keeps xdata itself, which may be any object and may be active.
    has_xdata, xdata = options.get("nan_policy") != "omit", options["xdata"]
    if not has_xdata:
        problem.unsupported = 'nan_policy="omit"'
    elif operands.is_instance(xdata, (list, tuple, np.ndarray)):
        xdata = registry.callee(np.asarray)(xdata, float)
    for name in ("f", "jac"):
        if has_xdata and callable(options.get(name)):
            options[name] = functools.partial(options[name], xdata)
    model = problem.follow(["f", "jac"], ())

    def residuals(x: Var) -> Var:
        misfit = as_var(numbers_of(model(*x)), problem.op) - _lowered(problem, options["ydata"])
        return _whitened(problem, flat_var(problem.op, misfit))

    run = functools.partial(_run_curve_fit, signature, has_xdata)
    return _solve_for_tuple(problem, run, residuals)
