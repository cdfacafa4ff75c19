"""Roots and fixed points."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import optimize

from ...._graph.sites import warn
from ...._graph.var import Var
from ...._solvers.equation import Accuracy
from ...._solvers.search import Outcome
from .followed import Followed
from .problem import Options, Problem, Run, flat_var, rule_for

# SciPy's status is checked first. This accuracy catches a jump or a pole that it took for a root.
_ACCURACY = Accuracy(absolute=1e-4, relative=1e-3)
# The paths of x and of the residual in the results of the several solvers.
_PLACES_OF_X = ("result['x']", "result['root']", "result[0]", "result[1]['root']")
_PLACES_OF_RESIDUAL = ("result['fun']", "result[1]['fvec']")
_MINPACK_SUCCESS = 1
_MINPACK_STALLS = (2, 3, 4, 5)  # any other status means bad input


def _value(problem: Problem, function: Followed, x: Var) -> Var:
    """The function's value at x, without the derivatives that `jac=True` and its kin add."""
    flags = map(problem.options.get, {"jac", "fprime", "fprime2"} - problem.functions.keys())
    result = function.at(x)
    return flat_var(problem.op, result[0] if any(flags) else result)


def _solve(problem: Problem, run: Run, function: Followed, start: str | None = None) -> Any:
    residual = functools.partial(_value, problem, function)

    def fields(x: Var) -> dict[str, Var]:
        return dict.fromkeys(_PLACES_OF_X, x) | dict.fromkeys(_PLACES_OF_RESIDUAL, residual(x))

    return problem.solve(run, residual, fields, _ACCURACY, start=start)


def _run_scalar(solver: Any, options: Options) -> Outcome:
    result = solver(**{**options, "full_output": True})
    is_of_arrays = hasattr(result, "converged")  # from `newton`; the others give (x, report)
    converged = np.all(result.converged if is_of_arrays else result[1].converged)
    x = float(result[0]) if isinstance(result[0], int) else result[0]  # an end of the bracket
    return Outcome(x, converged, report=result if options.get("full_output") else None)


@rule_for(
    optimize.brentq,
    optimize.brenth,
    optimize.bisect,
    optimize.ridder,
    optimize.toms748,
    gives_one_root=True,
)
def _bracketed(problem: Problem) -> Any:
    function = problem.follow(["f"], problem.take_args())
    return _solve(problem, functools.partial(_run_scalar, problem.solver), function, start="a")


@rule_for(optimize.newton, gives_one_root=True)
def _newton(problem: Problem) -> Any:
    function = problem.follow(["func", "fprime", "fprime2"], problem.take_args(wraps_one=False))
    return _solve(problem, functools.partial(_run_scalar, problem.solver), function, start="x0")


def _run_root_scalar(options: Options) -> Outcome:
    result = optimize.root_scalar(**options)
    return Outcome(result.root * 1.0, result.converged, report=result)


@rule_for(optimize.root_scalar)
def _root_scalar(problem: Problem) -> Any:
    function = problem.follow(["f", "fprime", "fprime2"], problem.take_args())
    return _solve(problem, _run_root_scalar, function)


def _run_fsolve(options: Options) -> Outcome:
    result = x, _, status, message = optimize.fsolve(**{**options, "full_output": True})
    converged = status == _MINPACK_SUCCESS
    if options.get("full_output"):
        return Outcome(x, converged, report=result)
    # Only the full output has the status. Without it, SciPy reports a failure like this.
    if status in _MINPACK_STALLS:
        warn(message, RuntimeWarning)
    elif not converged:
        raise TypeError(message)
    return Outcome(x, converged)


@rule_for(optimize.fsolve)
def _fsolve(problem: Problem) -> Any:
    return _solve(problem, _run_fsolve, problem.follow(["func", "fprime"], problem.take_args()))


def _run_root(options: Options) -> Outcome:
    result = optimize.root(**options)
    return Outcome(result.x, result.success, report=result)


@rule_for(optimize.root)
def _root(problem: Problem) -> Any:
    return _solve(problem, _run_root, problem.follow(["fun", "jac"], problem.take_args()))


def _run_fixed_point(options: Options) -> Outcome:
    return Outcome(optimize.fixed_point(**options))  # which raises unless it converges


@rule_for(optimize.fixed_point)
def _fixed_point(problem: Problem) -> Any:
    function = problem.follow(["func"], problem.take_args(wraps_one=False))

    def change(x: Var) -> Var:
        return flat_var(problem.op, function.at(x)) - flat_var(problem.op, x)

    return problem.solve(
        _run_fixed_point, change, lambda x: {"change": change(x)}, _ACCURACY, start="x0"
    )
