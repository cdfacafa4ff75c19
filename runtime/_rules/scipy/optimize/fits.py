"""Least squares, as minima of the cost. The exact Hessian is used, not Gauss-Newton's."""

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
from ...._solvers.lagrangian import Terms
from ...._solvers.optimum import Optimum
from ...._solvers.search import Outcome
from ...._tracer import operands, registry
from .followed import Followed
from .limits import NO_LIMITS, limits_of_arrays, terms_of
from .problem import Options, Problem, Run, flat_var, rule_for

_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
_MINPACK_SUCCESSES = (1, 2, 3, 4)
_IN_TUPLE = ["result[0]", "result[2]['fvec']"]  # paths in a tuple result, which has no cost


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


def _solve(problem: Problem, run: Run, residuals: Callable[[Var], Var], paths: list[str]) -> Any:
    """Minimise the cost. `paths` say where the result holds x, the residuals and the cost."""
    cost, bounds = _cost_function(problem), problem.options.get("bounds", NO_LIMITS)

    def terms(x: Var) -> Terms:
        return terms_of(problem.op, cost(residuals(x)), x, limits_of_arrays(bounds))

    def fields(optimum: Optimum) -> dict[str, Var]:
        return dict(zip(paths, (optimum.x, residuals(optimum.x), optimum.value)))

    return problem.minimise(run, terms, fields)


def _run_least_squares(options: Options) -> Outcome:
    result = optimize.least_squares(**options)
    return Outcome(result.x, result.success, result, result.cost)


@rule_for(optimize.least_squares)
def _least_squares(problem: Problem) -> Any:
    args, kwargs = problem.take_args(wraps_one=False), problem.options.pop("kwargs", None)
    function = problem.follow(["fun", "jac"], args, kwargs)
    paths = ["result['x']", "result['fun']", "result['cost']"]
    return _solve(
        problem, _run_least_squares, lambda x: flat_var(problem.op, function.at(x)), paths
    )


def _run_leastsq(options: Options) -> Outcome:
    result = optimize.leastsq(**options)
    return Outcome(result[0], result[-1] in _MINPACK_SUCCESSES, result, 0.0)


@rule_for(optimize.leastsq)
def _leastsq(problem: Problem) -> Any:
    function = problem.follow(["func", "Dfun"], problem.take_args())
    return _solve(problem, _run_leastsq, lambda x: flat_var(problem.op, function.at(x)), _IN_TUPLE)


def _without_xdata(function: Callable[..., Any], xdata: Any, *parameters: Any) -> Any:
    return function(*parameters)


def _run_curve_fit(signature: Any, has_xdata: bool, options: Options) -> Outcome:
    for name in ("f", "jac"):
        if has_xdata and callable(options.get(name)):
            options[name] = functools.partial(_without_xdata, options[name])
    options["f"].__signature__ = signature  # from which SciPy counts the parameters
    result = optimize.curve_fit(**options)  # which raises unless it converges
    return Outcome(result[0], True, result, 0.0)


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
        problem.unsupported = '`nan_policy="omit"`', "leave those points out of the data first"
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
    return _solve(problem, run, residuals, _IN_TUPLE)
