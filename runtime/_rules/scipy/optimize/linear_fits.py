"""Linear least squares with bounds: `lsq_linear` and `nnls`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator

from ...._custom.numpy_code import numpy_code
from ...._graph.convert import as_var
from ...._graph.op import Derivatives
from ...._graph.sites import user_site
from ...._graph.var import Var
from ...._program.custom import CustomRule, Given
from ...._program.subgraph import or_zeros
from ...._solvers.lagrangian import Terms
from ...._solvers.optimum import Optimum
from ...._solvers.search import Outcome
from .followed import Followed
from .limits import NO_LIMITS, limits_of_arrays, terms_of
from .problem import Options, Problem, flat_var, rule_for
from .settings import Callback, as_matrix, doubles, times

_EXACT_FIT = 1e-13  # a residual's norm, relative to that of b


def _residuals_function(problem: Problem) -> Callable[[Var], Var]:
    op, matrix, b = problem.op, problem.options["A"], problem.options["b"]
    if not isinstance(matrix, LinearOperator):
        return lambda x: times(as_matrix(op, matrix), x) - doubles(op, b).reshape(-1)
    for name in ("matvec", "rmatvec"):
        problem.functions[f"A.{name}"] = Followed(getattr(matrix, name))
    parts = {"matvec": Callback("A.matvec"), "rmatvec": Callback("A.rmatvec")}
    problem.options["A"] = {"shape": matrix.shape, "dtype": matrix.dtype, **parts}
    return lambda x: flat_var(op, problem.functions["A.matvec"](x)) - doubles(op, b).reshape(-1)


def _terms(op: str, residuals: Callable[[Var], Var], bounds: Any, x: Var) -> Terms:
    cost = 0.5 * np.square(residuals(x)).sum()
    return terms_of(op, cost, x, limits_of_arrays(bounds))


def _run_lsq_linear(options: Options) -> Outcome:
    if isinstance(options["A"], dict):
        options["A"] = LinearOperator(**options["A"])
    result = optimize.lsq_linear(**options)
    return Outcome(result.x, result.success, result, result.cost)


@rule_for(optimize.lsq_linear)
def _lsq_linear(problem: Problem) -> Any:
    residuals, bounds = _residuals_function(problem), problem.options.get("bounds", NO_LIMITS)

    def fields(optimum: Optimum) -> dict[str, Var]:
        x = optimum.x
        return {"result['x']": x, "result['fun']": residuals(x), "result['cost']": optimum.value}

    terms = functools.partial(_terms, problem.op, residuals, bounds)
    return problem.minimise(_run_lsq_linear, terms, fields)


class _Norm(CustomRule):
    """The rule for `rnorm`, the square root of twice the cost. It keeps x and b.

    An exact fit with as many nonzero unknowns as data stays exact, so its slope is zero. Any other
    exact fit lies on the norm's kink, and raises.
    """

    label = "nnls"

    def __init__(self) -> None:
        self.site = user_site()

    def _is_inexact(self, _: Any, data: dict[str, Any]) -> None:
        norm, x, b = data["inputs"]
        is_exact = norm <= _EXACT_FIT * np.linalg.norm(b)
        if is_exact and np.count_nonzero(x > _EXACT_FIT * x.max(initial=0)) < b.size:
            raise np.linalg.LinAlgError(
                f"nnls: at {self.site} `rnorm` has no gradient, because the fit is exact and a "
                "norm has a kink at zero; use the `cost` of lsq_linear, which is smooth"
            )
        data["outputs"][0][...] = not is_exact

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        inputs = [x.detach() for x in (*given.results, *given.kept)]
        is_inexact = numpy_code((), bool, inputs, self._is_inexact, name="check of nnls")
        slope = is_inexact / np.where(is_inexact, given.results[0], 1.0)
        return [as_var(or_zeros(tangents, given.arguments)[0] * slope)]

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return self.push(given, cotangents)


def _run_nnls(options: Options) -> Outcome:
    x, norm = optimize.nnls(**options)  # which raises unless it converges
    return Outcome(x, True, (x, norm), norm**2 / 2)


@rule_for(optimize.nnls)
def _nnls(problem: Problem) -> Any:
    def fields(optimum: Optimum) -> dict[str, Var]:
        kept = [optimum.x.detach(), doubles("nnls", problem.options["b"]).detach()]
        (norm,) = _Norm()([optimum.value], kept, [as_var(optimum.report[1])])
        return {"result[0]": optimum.x, "result[1]": norm}

    terms = functools.partial(_terms, "nnls", _residuals_function(problem), (0.0, np.inf))
    return problem.minimise(_run_nnls, terms, fields)
