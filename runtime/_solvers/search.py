"""Runs a black-box solver on plain arrays, now or whenever a trace is replayed.

The solver first runs at once, on the user's own functions. If those turn out to depend on traced
values, they are recorded along each path that this run takes, and an op runs the solver on the
recordings.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph import reads, tree
from .._graph.assumptions import Assumptions
from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var
from .._program.guarded import GuardedFunction
from .closures import Closure, compile_in_progress, record_closure

Functions = dict[str, Callable[..., Any]]


class Outcome(NamedTuple):
    """What a solver found, as plain values."""

    x: Any  # a pytree, as the functions take it
    converged: Any = True
    report: Any = None  # a pytree of anything else
    value: Any = None  # of a minimum
    multipliers: Any = None  # of a minimum's bounds and constraints, if the solver has them


# Runs a solver. It gets the functions and the settings, with plain values in place of Vars.
Method = Callable[[Functions, Any], Outcome]


def is_numeric(leaf: Any) -> bool:
    is_numpy = type(leaf) is np.ndarray or isinstance(leaf, np.generic)
    return leaf.dtype.kind in "biufc" if is_numpy else type(leaf) in (bool, int, float, complex)


def _plain(leaf: Any) -> Any:
    return leaf._shown() if isinstance(leaf, Var) else leaf


def _snapshot(leaf: Any) -> Any:
    """A private plain copy of a setting, since the caller may write into it before the op runs."""
    return leaf.copy() if type(leaf) is np.ndarray else _plain(leaf)


class _Path(NamedTuple):
    closure: Closure
    captures: slice  # where they are among the op's inputs

    def attempt(self, call: tuple[Sequence[Array], Any]) -> Any:
        """The result for the op's inputs and the solver's arguments, or None if the guard fails."""
        inputs, args = call
        given = [*inputs[self.captures], *map(np.asarray, tree.leaves(args))]
        types = [(spec.dims, spec.dtype) for spec in self.closure.program.inputs]
        if types == [(x.shape, x.dtype) for x in given] and (results := self.closure.run(given)):
            return tree.refill(self.closure.nest, (y.copy()[()] for y in results))
        return None


class _Replay:
    """The forward callback that runs the solver again, on the recorded paths. It holds no Var."""

    def __init__(self, op: str, method: Method, settings: Any, names: Sequence[str]) -> None:
        self.op = op
        self.method = method
        self.settings = tree.map_leaves(_snapshot, settings)
        self.is_input = [isinstance(leaf, Var) for leaf in tree.leaves(settings)]
        self.functions = {name: GuardedFunction[_Path]() for name in names}
        self.is_output: dict[str, bool] = {}  # by the path of each leaf of the outcome

    def _evaluate(self, name: str, inputs: Sequence[Array], *args: Any) -> Any:
        function = self.functions[name]
        if (result := function.run(_Path.attempt, (inputs, args))) is not None:
            return result
        if not function.paths:
            raise RuntimeError(
                f"{self.op}: the solver calls `{name}`, which it did not for the first example or "
                "step, so that was not recorded; start with one that needs it"
            )
        assumptions = Assumptions()
        assumptions.sites = {site: None for p in function.paths for site in p.closure.sites}
        raise assumptions.failure(self.op, "examples or steps")

    def __call__(self, _: Any, data: dict[str, Any]) -> None:
        inputs = data["inputs"]
        supply = (x.copy()[()] for x in inputs)
        leaves = zip(tree.leaves(self.settings), self.is_input)
        settings = tree.refill(
            self.settings, (next(supply) if is_input else _snapshot(x) for x, is_input in leaves)
        )
        functions: Functions = {
            name: functools.partial(self._evaluate, name, inputs) for name in self.functions
        }
        outcome = self.method(functions, settings)
        found = dict(zip(tree.paths(outcome, ""), tree.leaves(outcome)))  # in any order
        if found.keys() != self.is_output.keys():
            raise ValueError(
                f"{self.op}: the solver's result has other fields than when it was traced, as it "
                "has failed or lists its iterations; call it outside vmap, compile and loops"
            )
        for out, path in zip(data["outputs"], filter(self.is_output.get, self.is_output)):
            out[...] = found[path]


class Search:
    """One call of a solver. Its functions take and return pytrees of Vars or plain values."""

    def __init__(self, op: str, method: Method, functions: Functions, settings: Any) -> None:
        self.op = op
        self.method = method
        self.functions = functions
        self.settings = settings
        self.given = tree.leaves_of_type(settings, Var)
        self.has_met_vars = bool(self.given)
        self.is_traced = any(map(reads.is_traced, self.given))

    def evaluate(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function for plain values, and note whether it used Vars or traced values."""
        # The branches that iterates take are of no concern to an enclosing trace.
        outer = compile_in_progress()
        assumptions = Assumptions(can_record_again=outer is not None)
        try:
            with glue.Scope(entries=(reads.assumptions_entry(assumptions),)), reads.following(True):
                result = function(*args)
        finally:  # an error may depend on traced values too
            self.is_traced |= bool(assumptions.conditions)
            if outer is not None and assumptions.always_fails:
                outer.give_up()
        variables = [] if is_numeric(result) else tree.leaves_of_type(result, Var)
        self.is_traced |= any(map(reads.is_traced, variables))
        self.has_met_vars |= self.is_traced or bool(variables)
        return tree.map_leaves(_plain, result) if variables else result

    def plain_settings(self) -> Any:
        return tree.map_leaves(_plain, self.settings)

    def _run(self, evaluate: Callable[..., Any]) -> Outcome:
        held = [evaluate]
        functions: Functions = {
            name: functools.partial(lambda *args: held[0](*args), name) for name in self.functions
        }
        try:
            with reads.following(False):
                return self.method(functions, self.plain_settings())
        finally:
            if self.has_met_vars:  # SciPy's reference cycles would keep the functions' Vars alive
                held.clear()

    def run_now(self, placeholder: Outcome | None) -> Outcome:
        """Run the solver on the user's Python. If it fails on the example of a loop or `cond`,
        which may never really run, `placeholder` gives the shapes."""
        try:
            return self._run(lambda name, *args: self.evaluate(self.functions[name], *args))
        except Exception:
            if self.is_traced and (assumptions := compile_in_progress()):
                assumptions.give_up()
            elif self.is_traced and placeholder is not None:
                return placeholder
            raise

    def as_op(self, example: Outcome) -> Outcome:
        """Record the solver's paths, and replace the numbers in `example` by an op's outputs."""
        replay = _Replay(self.op, self.method, self.settings, list(self.functions))
        inputs = list(self.given)
        values = list(map(glue.value, inputs))
        recording_errors: list[Exception] = []

        def evaluate(name: str, *args: Any) -> Any:
            function, call = replay.functions[name], (values, args)
            try:
                if (result := function.run(_Path.attempt, call)) is not None:
                    return result
            except Exception:  # a wrong path's error, unless the user's function raises it too
                self.evaluate(self.functions[name], *args)
            try:
                closure, captures = record_closure(self.op, self.functions[name], *args)
            except Exception as error:
                recording_errors.append(error)
                raise
            # The path is kept even if it raises on this example, since it may serve others.
            function.add(_Path(closure, slice(len(inputs), len(inputs) + len(captures))))
            inputs.extend(captures)
            values.extend(map(glue.value, captures))
            return function.run(_Path.attempt, call)

        with contextlib.suppress(Exception):  # the solver's own errors come again from the op
            self._run(evaluate)
        if recording_errors:
            raise recording_errors.pop()

        leaves = tree.leaves(example)
        replay.is_output = dict(zip(tree.paths(example, ""), map(is_numeric, leaves)))
        arrays = [np.asarray(leaf) for leaf in leaves if is_numeric(leaf)]
        shapes, dtypes = [x.shape for x in arrays], [x.dtype for x in arrays]
        outputs = numpy_code(shapes, dtypes, [x.detach() for x in inputs], replay, name=self.op)
        if assumptions := compile_in_progress():
            assumptions.succeed.append(outputs[0])  # the program may catch the solver's errors
        supply = iter(outputs)
        found: Outcome = tree.refill(
            example, (next(supply) if is_numeric(x) else x for x in leaves)
        )
        return found
