"""One call of a solver: its arguments on the way to SciPy, and its result on the way back."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from ...._graph import tree
from ...._graph.convert import as_var, numbers_of
from ...._graph.dispatch import instead_of
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import user_site
from ...._graph.var import Var
from ...._solvers.equation import Accuracy
from ...._solvers.search import UNBOUNDED, Functions, Outcome, Search
from ...._solvers.solution import attach_rule
from ...._tracer import operands, registry
from ..arguments import signature_of
from ..traces import run_lazily
from .followed import Followed
from .results import differentiable_result
from .taped import root_on_tape

Options = dict[str, Any]
Run = Callable[[Options], Outcome]  # calls SciPy with plain arguments, by name


@dataclasses.dataclass
class _Box:
    """`Bounds` as a pytree, so that the values in it are found."""

    lb: Any
    ub: Any
    keep_feasible: Any


def _run(run: Run, functions: Functions, settings: Options) -> Outcome:
    options = {**settings, **functions}
    if isinstance(box := options.get("bounds"), _Box):
        options["bounds"] = optimize.Bounds(box.lb, box.ub, box.keep_feasible)
    return run(options)


def room_between(x: Any, lower: Any, upper: Any) -> Any:
    """How far each element of x is from the nearer of its bounds."""
    room = np.minimum(np.abs(x - lower), np.abs(upper - x)).astype(float)
    return np.minimum(room, UNBOUNDED)


def flat_var(op: str, value: Any) -> Var:
    return as_var(numbers_of(value), op).reshape(-1)


class Problem:
    def __init__(self, solver: Callable[..., Any], arguments: inspect.BoundArguments) -> None:
        self.op: str = solver.__name__
        self.solver = solver
        self.options: Options = {}
        for name, value in arguments.arguments.items():
            is_rest = arguments.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            self.options.update(value if is_rest else {name: value})
        self.functions: dict[str, Followed] = {}
        self.unsupported: str | None = None  # an option with which nothing may be active

    def take_args(self, wraps_one: bool = True) -> tuple[Any, ...]:
        """Remove `args` from the options. Most solvers wrap a lone value; others unpack it."""
        args = self.options.pop("args", ())
        return (args,) if wraps_one and not isinstance(args, tuple) else tuple(args)

    def follow(self, names: Sequence[str], args: Sequence[Any], kwargs: Any = None) -> Followed:
        """Wrap the named options that are callables. Returns the first, the function to solve."""
        main = self.functions[names[0]] = Followed(self.options.pop(names[0]), args, kwargs)
        for name in names[1:]:
            if callable(self.options.get(name)):
                self.functions[name] = Followed(self.options.pop(name), args, kwargs)
        return main

    def refusal(self, option: str) -> Exception:
        return NoDerivativeError(
            f"{self.op}: at {user_site()} the problem depends on an input, and its derivative with "
            f"`{option}` is not supported; leave that out, or write the conditions that the "
            "solution meets as equations for jt.root"
        )

    def _settings(self) -> Options:
        settings = dict(self.options)
        bounds: Any = settings.get("bounds")
        if isinstance(bounds, optimize.Bounds) and operands.any_active([vars(bounds)]):
            settings["bounds"] = _Box(bounds.lb, bounds.ub, bounds.keep_feasible)
        if settings.get("callback") is not None:
            settings["callback"] = registry.callee(settings["callback"])
        return dict(tree.replace_leaves(operands.as_argument, settings))

    def _require_replayable(self) -> None:
        """Raise if a trace cannot replay this call, unless `compile` can run lazily instead."""
        obstacles = [
            f"a `{name}` that returns a sparse matrix or an operator"
            for name, function in self.functions.items()
            if function.gives_operators
        ]
        if self.options.get("callback") is not None:
            obstacles.append("`callback`")
        if obstacles and not run_lazily():
            raise NoDerivativeError(
                f"{self.op}: at {user_site()} {obstacles[0]} cannot run under vmap or in the body "
                "of a loop; leave it out, or use a Python loop"
            )

    def solve(
        self,
        run: Run,
        residual: Callable[[Var], Any],
        fields: Callable[[Var], dict[str, Var]],
        accuracy: Accuracy,
        matrix: str = "Jacobian",
        start: str | None = None,
    ) -> Any:
        """What SciPy returns: the report of `run`, or x if it has none.

        `fields(x)` gives the differentiable parts of the report by their paths. It calls the user's
        function a last time, so that what that leaves in objects belongs to the solution too.
        `start` names the option that x is like, if x is all that is returned.
        """
        functions: Functions = dict(self.functions)
        search = Search(self.op, functools.partial(_run, run), functions, self._settings())
        placeholder = None
        if start is not None and not self.options.get("full_output"):
            placeholder = Outcome(np.asarray(search.plain_settings()[start])[()] * 1.0)
        outcome = search.run_now(placeholder)
        if not search.has_met_vars:
            return outcome.x if outcome.report is None else outcome.report
        if self.unsupported is not None:
            raise self.refusal(self.unsupported)
        if search.is_traced:
            self._require_replayable()
        for function in self.functions.values():
            search.evaluate(function.move_away_from, outcome.x)
            function.is_being_recorded = True
        solution = attach_rule(search, outcome, residual, accuracy, matrix)
        for function in self.functions.values():
            function.is_being_recorded = False
        exact = fields(solution.x)
        if outcome.report is None:
            return solution.x
        leaves = tree.leaves(solution.report)
        return differentiable_result(self.op, outcome.report, leaves, exact, solution.sources)


def rule_for(
    *solvers: Any, gives_one_root: bool = False
) -> Callable[[Callable[[Problem], Any]], Callable[[Problem], Any]]:
    def call(rule: Callable[[Problem], Any], solver: Any, /, *args: Any, **kwargs: Any) -> Any:
        if gives_one_root and (root := root_on_tape(solver, args, kwargs)) is not None:
            return root
        try:
            arguments = signature_of(solver).bind(*args, **kwargs)
        except TypeError:
            return solver(*args, **kwargs)  # which says what is wrong
        return rule(Problem(solver, arguments))

    def enter(rule: Callable[[Problem], Any]) -> Callable[[Problem], Any]:
        for solver in solvers:
            instead_of(solver)(functools.partial(call, rule, solver))
        return rule

    return enter
