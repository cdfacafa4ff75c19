"""One call of a solver: its arguments on the way to SciPy, and its result on the way back."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...._graph import tree
from ...._graph.convert import as_var, numbers_of
from ...._graph.dispatch import instead_of
from ...._graph.refusals import NoDerivativeError
from ...._graph.sites import user_site
from ...._graph.var import Var
from ...._solvers.equation import Accuracy
from ...._solvers.lagrangian import Terms
from ...._solvers.optimum import Optimum, attach_minimum_rule
from ...._solvers.search import Functions, Outcome, Search
from ...._solvers.solution import attach_rule
from ...._tracer import registry
from ..arguments import signature_of
from ..traces import run_lazily
from .followed import Followed
from .results import differentiable_result
from .settings import Callback, as_pytree, for_scipy
from .taped import root_on_tape

Options = dict[str, Any]
Run = Callable[[Options], Outcome]  # calls SciPy with plain arguments, by name
Fields = Callable[[Optimum], dict[str, Var]]


# Minimisers stop on the value, which leaves half the digits of x at best.
_ACCURACY_OF_MINIMA = Accuracy(absolute=1e-3, relative=1e-2)


def _run(run: Run, functions: Functions, settings: Options) -> Outcome:
    return run(for_scipy(settings, functions))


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
        # An option that has no derivative rule, and what to do instead.
        self.unsupported: tuple[str, str] | None = None

    def take_args(self, wraps_one: bool = True) -> tuple[Any, ...]:
        """Remove `args` from the options. Most solvers wrap a lone value; others unpack it."""
        args = self.options.pop("args", ())
        return (args,) if wraps_one and not isinstance(args, tuple) else tuple(args)

    def follow(self, names: Sequence[str], args: Sequence[Any], kwargs: Any = None) -> Followed:
        """Wrap the named options that are callables. Returns the first, the function to solve."""
        for name in names:
            if name == names[0] or callable(self.options.get(name)):
                self.functions[name] = Followed(self.options[name], args, kwargs)
                self.options[name] = Callback(name)
        return self.functions[names[0]]

    def _settings(self) -> Options:
        settings = dict(self.options)
        if settings.get("callback") is not None:
            settings["callback"] = registry.callee(settings["callback"])
        return dict(as_pytree(settings))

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

    def search(self, run: Run, start: str | None = None) -> tuple[Search, Outcome]:
        """Run SciPy's solver. If it returns only x, `start` names an option with x's shape."""
        functions: Functions = dict(self.functions)
        search = Search(self.op, functools.partial(_run, run), functions, self._settings())
        placeholder = None
        if start is not None and not self.options.get("full_output"):
            placeholder = Outcome(np.asarray(search.plain_settings()[start])[()] * 1.0)
        outcome = search.run_now(placeholder)
        if search.has_met_vars and self.unsupported is not None:
            raise NoDerivativeError(
                f"{self.op}: at {user_site()} the problem depends on an input, and its derivative "
                f"with {self.unsupported[0]} is not supported; {self.unsupported[1]}"
            )
        if search.is_traced:
            self._require_replayable()
        return search, outcome

    @contextlib.contextmanager
    def recording(self, search: Search, outcome: Outcome) -> Iterator[None]:
        """The scope in which the functions are recorded at the solution."""
        for function in self.functions.values():
            search.evaluate(function.move_away_from, outcome.x)
            function.is_being_recorded = True
        yield
        for function in self.functions.values():
            function.is_being_recorded = False

    def solve(
        self,
        run: Run,
        residual: Callable[[Var], Any],
        fields: Callable[[Var], dict[str, Var]],
        accuracy: Accuracy,
        start: str | None = None,
    ) -> Any:
        """Find a root. Returns the report of `run` with derivatives, or x if there is no report.

        `fields(x)` gives the differentiable parts of the report by their paths. It calls the user's
        function a last time, so that any values which that stores in objects are the solution's.
        """
        search, outcome = self.search(run, start)
        if not search.has_met_vars:
            return outcome.x if outcome.report is None else outcome.report
        with self.recording(search, outcome):
            solution = attach_rule(search, outcome, residual, accuracy)
        exact = fields(solution.x)
        if outcome.report is None:
            return solution.x
        leaves = tree.leaves(solution.report)
        return differentiable_result(self.op, outcome.report, leaves, exact, solution.sources)

    def minimise(self, run: Run, terms: Callable[[Var], Terms], fields: Fields) -> Any:
        """Find a minimum, and return its report with derivatives. `fields` is as for `solve`."""
        search, outcome = self.search(run)
        if not search.has_met_vars:
            return outcome.report
        return self.at_minimum(search, outcome, terms, fields)

    def at_minimum(
        self,
        search: Search,
        outcome: Outcome,
        terms: Callable[[Var], Terms],
        fields: Fields,
        pattern: Any = None,
    ) -> Any:
        with self.recording(search, outcome):
            optimum = attach_minimum_rule(search, outcome, terms, _ACCURACY_OF_MINIMA, pattern)
        leaves, exact = tree.leaves(optimum.report), fields(optimum)
        return differentiable_result(self.op, outcome.report, leaves, exact, optimum.sources)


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
