"""`minimize` and `minimize_scalar`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from scipy import optimize

from ...._graph.var import Var
from ...._solvers.lagrangian import Terms
from ...._solvers.optimum import Optimum
from ...._solvers.search import Outcome
from .limits import NO_LIMITS, Constraint, Limits, limits_of_arrays, limits_of_pairs, terms_of
from .problem import Options, Problem, flat_var, rule_for

# These methods warn about bounds or constraints, and then ignore them.
_IGNORE_BOUNDS = {"bfgs", "cg", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"}
_IGNORE_CONSTRAINTS = {*_IGNORE_BOUNDS, "nelder-mead", "powell", "l-bfgs-b", "tnc"}


def _run(solver: Any, options: Options) -> Outcome:
    result = solver(**options)
    # BFGS and CG often report a precision loss right at the minimum, so Newton's method decides.
    converged = result.get("success", True) or "precision loss" in str(result.get("message"))
    return Outcome(result.x * 1.0, converged, result, result.fun)


def _solve(
    problem: Problem, names: list[str], bounds: Any, constraints: Sequence[Constraint] = ()
) -> Any:
    """Minimise the function `names[0]`. `bounds()` is called only once SciPy has accepted them."""
    function = problem.follow(names, problem.take_args())
    has_gradient = problem.options.get("jac") is True

    def terms(x: Var) -> Terms:
        result = function.at(x)
        objective = flat_var(problem.op, result[0] if has_gradient else result)
        return terms_of(problem.op, objective, x, bounds(), [c.rows(x) for c in constraints])

    def fields(optimum: Optimum) -> dict[str, Var]:
        function.at(optimum.x)
        for constraint in constraints:
            constraint.rows(optimum.x)
        return {"result['x']": optimum.x, "result['fun']": optimum.value}

    return problem.minimise(functools.partial(_run, problem.solver), terms, fields)


@rule_for(optimize.minimize)
def _minimize(problem: Problem) -> Any:
    options = problem.options
    if isinstance(options.get("bounds"), Iterator):  # such as a zip, which is needed more than once
        options["bounds"] = list(options["bounds"])
    given = options.get("constraints") or ()
    each = given if isinstance(given, Iterable) and not isinstance(given, dict) else [given]
    constraints = [Constraint(problem, index, c) for index, c in enumerate(each)]
    if constraints:
        options["constraints"] = [constraint.setting for constraint in constraints]
    method = str(options.get("method")).lower()

    def bounds() -> Limits:
        pairs = None if method in _IGNORE_BOUNDS else options.get("bounds")
        return limits_of_pairs(problem.op, pairs)

    heeded = [] if method in _IGNORE_CONSTRAINTS else constraints
    return _solve(problem, ["fun", "jac", "hess", "hessp"], bounds, heeded)


@rule_for(optimize.minimize_scalar)
def _minimize_scalar(problem: Problem) -> Any:
    given = problem.options.get("bounds")
    bounds = functools.partial(limits_of_arrays, NO_LIMITS if given is None else given)
    return _solve(problem, ["fun"], bounds)
