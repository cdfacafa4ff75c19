"""One call of a function that is being differentiated, in a form that can be repeated nearby."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._array.order import copy_laid_out_like, laid_out_like
from .._array.tables import put_together
from .._graph import reads, tree
from .._graph.convert import as_var, is_number
from .._graph.engine import glue
from .._graph.spec import DTYPE_CODES, Array
from .._graph.var import Var, twin
from .._graph.wrapper import Wrapper
from .._program.trace import Trace

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def like(model: Any, var: Var) -> Var:
    """The Var as an array, a scalar or a Python number, whichever `model` is."""
    is_var = isinstance(model, Var)
    var = laid_out_like(twin(var), model)
    var._is_array = model._is_array if is_var else not np.isscalar(model)
    return var._as_number() if (model._is_number if is_var else is_number(model)) else var


def _plain_like(model: Any, value: Array) -> Any:
    if glue.is_reordered(model):
        return copy_laid_out_like(value, model)
    if isinstance(model, Var):
        return model._like_model(value)
    return value.item() if is_number(model) else value[()] if np.isscalar(model) else value.copy()


def _example(leaf: Any) -> Any:
    if type(leaf) is not Var or not reads.is_traced(leaf):
        return leaf
    value = glue.value(leaf)
    return (
        like(leaf, as_var(value))
        if leaf._is_array or value.dtype.kind in "fc"
        else leaf._like_model(value)
    )


def _private(leaf: Any, copies_arrays: bool) -> Any:
    if type(leaf) is np.ndarray and copies_arrays:
        return copy_laid_out_like(leaf, leaf)
    return laid_out_like(twin(leaf), leaf) if type(leaf) is Var else leaf


def _in_new_containers(nest: Any, leaves: Iterator[Any]) -> Any:
    """`nest` with these leaves. Unlike `tree.refill`, it copies even an unchanged dataclass."""
    if nest is None:
        return None
    if (branches := tree.branches(nest)) is None:
        return next(leaves)
    return tree.with_branches(nest, {k: _in_new_containers(x, leaves) for k, x in branches.items()})


def _static_values(nest: Any) -> Iterator[Any]:
    if tree.is_dataclass(nest):
        yield from tree.static_fields(nest).values()
    for branch in (tree.branches(nest) or {}).values():
        yield from _static_values(branch)


class Problem:
    """A function with its arguments. `trace(args, kwargs)` traces it. `is_primal` is nested like
    the arguments, or less deeply, and says by which ones the derivative is taken."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        is_primal: Any,
        trace: Callable[[Any, Any], Trace],
        has_aux: bool,
    ) -> None:
        self.function, self.arguments, self.is_primal = function, arguments, is_primal
        self._trace, self.has_aux = trace, has_aux
        self.leaves = tree.leaves(arguments)
        chosen = tree.match("check", "arguments", arguments, is_primal, spread=True)
        self.chosen = [index for index, on in enumerate(chosen) if on]
        self.examples: set[int] = set()  # the Vars that only a trace has made of plain arguments
        # What a run can reach. It gets copies of the containers.
        self.roots = [function, *self.leaves, *_static_values(arguments)]

    @functools.cached_property
    def primals(self) -> list[Var]:
        return [twin(as_var(self.leaves[index])) for index in self.chosen]

    @functools.cached_property
    def values(self) -> list[Array]:
        leaves = (self.leaves[index] for index in self.chosen)
        return [
            x if type(x) is np.ndarray and x.dtype in DTYPE_CODES else glue.value(as_var(x))
            for x in leaves
        ]

    def on_examples(self) -> Problem:
        arguments = tree.map_leaves(_example, self.arguments)
        problem = Problem(self.function, arguments, self.is_primal, self._trace, self.has_aux)
        pairs = enumerate(zip(self.leaves, problem.leaves))
        problem.examples = {i for i, (old, new) in pairs if type(new) is Var and new is not old}
        return problem

    def _with(self, given: dict[int, Any], copies_arrays: bool = False) -> Arguments:
        leaves = (
            given[index] if index in given else _private(leaf, copies_arrays)
            for index, leaf in enumerate(self.leaves)
        )
        arguments: Arguments = _in_new_containers(self.arguments, leaves)
        return arguments

    def trace(self, shifts: Sequence[Var] | None = None) -> Trace:
        """A trace at the primals plus the shifts, through which outer derivatives pass."""
        moved = map(Var.__add__, self.primals, shifts) if shifts else self.primals
        models = (self.leaves[index] for index in self.chosen)
        return self._trace(*self._with(dict(zip(self.chosen, map(like, models, moved)))))

    def results(self, values: Sequence[Array], on_vars: bool, is_followed: bool) -> list[Any]:
        """The results of a plain run at `values`, as arrays or Vars. Unless `on_vars`, the function
        gets a Var only where the call had one."""
        given: dict[int, Any] = {index: glue.value(self.leaves[index]) for index in self.examples}
        given.update(zip(self.chosen, values))
        for index, value in given.items():
            model = self.leaves[index]
            is_var = on_vars or (isinstance(model, Var) and index not in self.examples)
            given[index] = like(model, as_var(value)) if is_var else _plain_like(model, value)
        function: Any = self.function
        has_vars = any(type(given.get(i, x)) is Var for i, x in enumerate(self.leaves))
        is_only_followed = isinstance(function, Wrapper) and function._recipe[0] == "differentiable"
        if is_only_followed and not (is_followed or has_vars):
            function = function._recipe[1]
        args, kwargs = self._with(given, copies_arrays=function is not self.function)
        result = function(*args if function is self.function else put_together(args), **kwargs)
        found = tree.leaves(result[0] if self.has_aux else result)
        return [
            np.array(y) if type(y) in (np.ndarray, np.float64, float) else twin(as_var(y))
            for y in found
        ]
