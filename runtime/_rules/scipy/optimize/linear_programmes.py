"""`linprog`. Its matrices stay sparse, and its marginals are the negated multipliers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize, sparse

from ...._graph.convert import as_var
from ...._graph.var import Var
from ...._ops.joining import concatenate
from ...._solvers.lagrangian import Terms
from ...._solvers.optimum import Optimum
from ...._solvers.search import Outcome
from ...._tracer import operands
from ....sparse._entries import Entries
from ..traces import require_values
from .limits import Limits, Rows, numbers, terms_of
from .problem import Options, Problem, rule_for
from .settings import as_matrix, doubles, times


def _run(options: Options) -> Outcome:
    result, multipliers = optimize.linprog(**options), None
    if result.x is None:
        return Outcome(None, False, result)
    if result.get("lower") and result.lower.marginals is not None:  # only HiGHS has them
        of_bounds = result.lower.marginals + result.upper.marginals
        multipliers = -np.concatenate([of_bounds, result.ineqlin.marginals, result.eqlin.marginals])
    return Outcome(result.x, result.success, result, result.fun, multipliers)


def _none_as_nan(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return list(map(_none_as_nan, value))
    return np.nan if value is None else value


def _bounds(given: Any) -> Limits:
    """From one pair for all unknowns, or one for each. NaN is no limit."""
    table = numbers("linprog", _none_as_nan(given) if operands.any_active([given]) else given)
    if given is None or not table.size:
        return 0.0, np.inf
    return table.reshape(-1, 2)[:, 0], table.reshape(-1, 2)[:, 1]


def _stored(matrix: Var | Entries, n: int) -> tuple[Any, Var]:
    """A matrix's CSR pattern, and its entries in that order."""
    if isinstance(matrix, Entries):
        matrix = matrix.canonical("csr")
        return matrix.pattern, matrix.values.astype(float)
    return sparse.csr_array(np.ones((matrix.size // n, n), bool)), matrix.reshape(-1)


class _Programme:
    """The arguments of `linprog` as Vars. They are read only once SciPy has accepted them."""

    def __init__(self, options: Options) -> None:
        self.costs = doubles("linprog", options["c"]).reshape(-1)
        self.bounds, n = _bounds(options.get("bounds", (0, None))), len(self.costs)
        self.matrices = [
            as_matrix("linprog", np.zeros((0, n)) if matrix is None else matrix)
            for matrix in (options.get("A_ub"), options.get("A_eq"))
        ]
        self.b_ub, self.b_eq = (
            doubles("linprog", () if b is None else b).reshape(-1)
            for b in (options.get("b_ub"), options.get("b_eq"))
        )
        patterns, entries = zip(*(_stored(matrix, n) for matrix in self.matrices))
        self.pattern = sparse.vstack(list(map(sparse.csr_array, patterns)), format="csr")
        self.entries = concatenate(entries)

    def terms(self, x: Var) -> Terms:
        ub, eq = (times(matrix, x) for matrix in self.matrices)
        rows = Rows(ub, -np.inf, self.b_ub), Rows(eq, self.b_eq, self.b_eq)
        return terms_of("linprog", self.costs @ x, x, self.bounds, rows)._replace(
            entries=self.entries
        )

    def fields(self, optimum: Optimum) -> dict[str, Var]:
        x, marginals = optimum.x, -optimum.multipliers
        n, n_ub = len(x), len(self.b_ub)
        ub, eq = (times(matrix, x) for matrix in self.matrices)
        slack, con = self.b_ub - ub, self.b_eq - eq
        fields = {"x": x, "fun": optimum.value, "slack": slack, "con": con}
        paths = {f"result['{name}']": var for name, var in fields.items()}
        if "lower" in optimum.report:
            is_lower = optimum.report.lower.marginals != 0
            groups = {
                "lower": (x - self.bounds[0], np.where(is_lower, marginals[:n], 0.0)),
                "upper": (self.bounds[1] - x, np.where(is_lower, 0.0, marginals[:n])),
                "ineqlin": (slack, marginals[n : n + n_ub]),
                "eqlin": (con, marginals[n + n_ub :]),
            }
            for name, (residual, part) in groups.items():
                paths[f"result['{name}']['residual']"] = residual
                paths[f"result['{name}']['marginals']"] = as_var(part)
        return paths


@rule_for(optimize.linprog)
def _linprog(problem: Problem) -> Any:
    if np.any(problem.options.get("integrality")):
        problem.unsupported = "`integrality`", "fix the integer unknowns by their bounds"
    search, outcome = problem.search(_run)
    if not search.has_met_vars:
        return outcome.report
    if outcome.x is None:  # there are no numbers, and a trace must not replay that outcome
        require_values("linprog", search.given, "a problem without a solution", "make it feasible")
        return outcome.report
    programme = _Programme(problem.options)
    return problem.at_minimum(search, outcome, programme.terms, programme.fields, programme.pattern)
