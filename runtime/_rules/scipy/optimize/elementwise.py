"""`scipy.optimize.elementwise`, from SciPy 1.15 on: one independent problem for each element."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._graph import tree
from ...._graph.convert import as_var
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.views import broadcast
from ...._solvers.independent import attach_elementwise_rule
from ...._solvers.search import Outcome, Search
from .followed import Followed
from .problem import Options, Problem, rule_for
from .results import differentiable_result


class _Run:
    """Calls the solver. SciPy passes its function only the elements that have not converged, but a
    recording has one shape. So once `shape` is set, they go in padded batches of that shape."""

    def __init__(self, solver: Any) -> None:
        self.solver = solver
        self.shape: tuple[int, ...] | None = None

    def _in_batches(self, function: Callable[..., Any], *given: Array) -> Array:
        assert self.shape is not None
        size, length = np.size(given[0]), math.prod(self.shape)
        batches = (np.resize(x, (-(-size // length), *self.shape)) for x in given)
        values = [function(*map(np.asarray, batch)) for batch in zip(*batches)]
        return np.ravel(values)[:size].reshape(np.shape(given[0]))

    def __call__(self, options: Options) -> Outcome:
        function = options.pop("f")
        if self.shape is not None and 0 not in self.shape:
            function = functools.partial(self._in_batches, function)
        starts = [options.pop("init")] if "init" in options else []
        result = self.solver(function, *starts, **options)
        x = result.x if "x" in result else result.bracket[0]
        return Outcome(x, result.success, result, result.get("f_x"))


def _search(problem: Problem) -> tuple[Search, Outcome, Followed, list[Any]]:
    """Run the solver, as an op if it is traced. Also returns the function and its arguments."""
    function, run = problem.follow(["f"], ()), _Run(problem.solver)
    search, outcome = problem.search(run)
    args = search.settings.get("args", ())
    args = list(args) if isinstance(args, (tuple, list)) or np.iterable(args) else [args]
    run.shape = np.shape(outcome.x)
    return search, outcome, function, args


def _find(problem: Problem) -> Any:
    search, outcome, function, args = _search(problem)
    if not search.has_met_vars:
        return outcome.report
    is_minimum = problem.op == "find_minimum"
    with problem.recording(search, outcome):
        found = attach_elementwise_rule(search, outcome, function, args, is_minimum)
    fields = {"result['x']": found.x, "result['f_x']": found.value}
    leaves = tree.leaves(found.report)
    return differentiable_result(problem.op, outcome.report, leaves, fields, found.sources)


def _bracket(problem: Problem) -> Any:
    """The rule for `bracket_root` and `bracket_minimum`.

    A bracket's ends are steps from the starting points. If those are active, the ends have no
    derivative. Otherwise the ends are constants, and the function's values there have derivatives.
    """
    search, outcome, function, args = _search(problem)
    if not search.has_met_vars:
        return outcome.report
    with problem.recording(search, outcome):
        report = (search.as_op(outcome) if search.is_traced else outcome).report
    starts = tree.leaves_of_type({**search.settings, "args": None}, Var)
    spread = [broadcast(as_var(arg, problem.op), np.shape(outcome.x)) for arg in args]
    result = differentiable_result(problem.op, outcome.report, tree.leaves(report), {}, starts)
    fields = {}
    for index, end in enumerate(result.bracket):
        fields[f"result['bracket'][{index}]"] = end
        fields[f"result['f_bracket'][{index}]"] = as_var(function(end, *spread), problem.op)
    return differentiable_result(problem.op, outcome.report, tree.leaves(report), fields, starts)


if importlib.util.find_spec("scipy.optimize.elementwise"):
    _module = importlib.import_module("scipy.optimize.elementwise")
    rule_for(_module.find_root, _module.find_minimum)(_find)
    rule_for(_module.bracket_root, _module.bracket_minimum)(_bracket)
