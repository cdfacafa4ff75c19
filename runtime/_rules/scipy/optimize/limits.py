"""The several ways in which SciPy takes bounds and constraints, as rows between two limits."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of
from ...._graph.var import Var
from ...._ops.joining import concatenate
from ...._ops.views import broadcast, constant
from ...._solvers.lagrangian import Terms
from ...._tracer import operands, registry
from .followed import Followed
from .problem import Problem, flat_var
from .settings import Callback, as_matrix, doubles, times

Limits = tuple[Any, Any]  # lower and upper, each a number or one for each row
NO_LIMITS: Limits = (-np.inf, np.inf)


class Rows(NamedTuple):
    values: Var
    lower: Any
    upper: Any


def limits_of_pairs(op: str, pairs: Any) -> Limits:
    """From a `Bounds`, or from (lower, upper) for each unknown, in which None is no limit."""
    if isinstance(pairs, optimize.Bounds):
        return pairs.lb, pairs.ub
    if pairs is None or not len(pairs):
        return NO_LIMITS
    if operands.is_instance(pairs, np.ndarray) and pairs.dtype != object:
        table = numbers(op, pairs).reshape(-1, 2)
        return table[:, 0], table[:, 1]

    def number(limit: Any, default: float) -> Any:
        limit = operands.lift(limit)
        return default if limit is None else limit.reshape(()) if hasattr(limit, "shape") else limit

    lower, upper = zip(*pairs)
    return [number(x, -np.inf) for x in lower], [number(x, np.inf) for x in upper]


def limits_of_arrays(bounds: Any) -> Limits:
    """From a `Bounds`, or from a pair of lower and upper limits."""
    lower, upper = (
        (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else operands.lift(bounds)
    )
    return lower, upper


def numbers(op: str, value: Any) -> Any:
    """An array of float64, which is a Var only if it depends on an input."""
    return doubles(op, value) if operands.any_active([value]) else np.asarray(value, float)


def _finite(op: str, limits: Any, side: int, dtype: Any) -> Var:
    """Limits as a finite Var, for `Terms`. NaN means no limit, as in `linprog`."""
    limits, most = numbers(op, limits).reshape(-1), float(np.finfo(dtype).max)
    return as_var(np.where(np.abs(limits) < most, limits, most if side else -most)).astype(dtype)


def terms_of(
    op: str, objective: Var, x: Var, bounds: Limits, constraints: Sequence[Rows] = ()
) -> Terms:
    groups, none = [Rows(x.reshape(-1), *bounds), *constraints], constant(0, (0,), x.dtype)

    def limits(side: int) -> Var:
        parts = (_finite(op, rows[1 + side], side, x.dtype) for rows in groups)
        return concatenate([broadcast(part, g.values.shape) for part, g in zip(parts, groups)])

    values = concatenate([none, *(rows.values for rows in constraints)])
    return Terms(objective, values, limits(0), limits(1), none)


@instead_of(optimize.LinearConstraint)
def _linear_constraint(A: Any, *args: Any, **kwargs: Any) -> Any:
    """Construct a `LinearConstraint`. SciPy catches warnings while it converts a dense `A`, which
    `compile` could not replay. So SciPy gets an empty sparse matrix of that shape."""
    constraint, stand_in = object.__new__(optimize.LinearConstraint), A
    if not sparse.issparse(A):
        A = registry.callee(np.atleast_2d)(A).astype(np.float64)
        stand_in = sparse.coo_array(A.shape) if A.ndim == 2 else A
    registry.callee(constraint.__init__)(stand_in, *args, **kwargs)
    constraint.A = A
    return constraint


class Constraint:
    """One of `minimize`'s constraints. `setting` is SciPy's copy, with followed functions."""

    def __init__(self, problem: Problem, index: int, given: Any) -> None:
        self.op, self.given, self.setting = problem.op, given, copy.copy(given)
        self.function: Followed | None = None
        is_dict = isinstance(given, dict)
        parts = self.setting if is_dict else getattr(self.setting, "__dict__", {})
        args = tuple(parts.pop("args", ()))
        for part in ("fun", "jac", "hess"):
            if callable(parts.get(part)):
                name = f"constraints[{index}].{part}"
                followed = problem.functions[name] = Followed(parts[part], args)
                parts[part] = Callback(name)
                self.function = followed if part == "fun" else self.function

    def rows(self, x: Var) -> Rows:
        given = self.given
        if self.function is None:
            return Rows(times(as_matrix(self.op, given.A), x), given.lb, given.ub)
        values = flat_var(self.op, self.function.at(x))
        if isinstance(given, dict):
            return Rows(values, 0.0, 0.0 if given["type"].lower() == "eq" else np.inf)
        return Rows(values, given.lb, given.ub)
