"""`Function`: a computation on Vars with a gradient rule of its own.

A call's node aliases the results of `execute`. The Vars that `execute` kept on `self` become
further inputs of the node, so the engine, not Python, keeps them alive, and `vmap` batches them.
"""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from .._graph import reads, tree
from .._graph.context import in_custom_op
from .._graph.convert import as_var, numbers_of
from .._graph.engine import glue, lib
from .._graph.op import Derivatives
from .._graph.refusals import LateRefusalError, NoHigherDerivativeError
from .._graph.sites import user_site
from .._graph.var import Var, identity, twin
from .._program.barrier import barrier
from .._program.custom import CustomRule, Given
from .calling import describe_argument, wrong_gradient_shape

_PLAIN_STATE = (int, str, bytes, slice, type, np.dtype, np.integer, np.bool_)


class Function:
    """The base class for a computation on Vars that has its own gradient rule.

    Define `execute(self, *args)` and `grad(self, *douts)` in a subclass, then call an instance or
    `apply`. `grad` gets one cotangent per result and returns one gradient per argument. None stands
    for zero, and for any argument or result that is not a Var. Each call runs on a shallow copy of
    the instance, so what `execute` keeps on `self` belongs to that call.
    """

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the results from the arguments. Keep on `self` whatever `grad` needs."""
        raise NotImplementedError(f"{type(self).__name__}: define execute(self, *args)")

    def grad(self, *douts: Any) -> Any:
        """Compute the gradient of each argument from the cotangent of each result."""
        raise NotImplementedError(
            f"{type(self).__name__}: this Function has no gradient rule; define grad(self, *douts)"
        )

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Create an instance and call it with these arguments."""
        return cls()(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _Call(self, args).execute(args, kwargs)


class _Call(CustomRule):
    """The op for one call of a `Function`. Its arguments are the Vars passed by position, then
    those passed in another way, then those that `execute` captured."""

    label = "Function"

    def __init__(self, function: Function, args: tuple[Any, ...]) -> None:
        self.name = type(function).__name__
        self.origin = f"built at {user_site()}"
        self.instance = copy.copy(function)
        self.is_var_argument = [isinstance(arg, Var) for arg in args]
        self.n_positional = sum(self.is_var_argument)
        self.kept: list[Var] = []  # the Var objects on `instance`, which only pin their values
        self.kept_results: list[int | None] = []  # which result each of them is, if any
        self.lock = threading.RLock()

    def execute(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = vars(self.instance)
        non_var_args = [arg for arg in args if not isinstance(arg, Var)]
        other_leaves = tree.leaves((non_var_args, kwargs, state))
        passed_otherwise = [identity(var) for var in tree.leaves_of_type(other_leaves, Var)]
        fresh = [twin(arg) if isinstance(arg, Var) else arg for arg in args]
        passed = {int(var._handle) for var in tree.leaves_of_type((fresh, other_leaves), Var)}
        glue.export_all()  # puts taped Vars in the graph: a capture must be older than `start`
        start, allowed = lib.hg_next_serial(), reads.AllowedReads()
        with in_custom_op(allowed):
            returned = self.instance.execute(*fresh, **kwargs)

        is_sequence = isinstance(returned, (list, tuple))
        results = list(returned) if is_sequence else [returned]
        self.is_var_result = [isinstance(result, Var) for result in results]
        inner = [result for result in results if isinstance(result, Var)]
        if len(tree.leaves_of_type(results, Var)) > len(inner):
            raise TypeError(f"{self.name}: execute returned nested Vars; return a flat tuple")
        if not inner:
            return returned
        # What execute derived from plain values has no history, which a second derivative needs.
        accounted_for = {id(value) for value in (*other_leaves, *fresh, *inner)}
        keeps_derived_values = any(
            id(x) not in accounted_for and not isinstance(x, _PLAIN_STATE)
            for x in tree.leaves(state)
        )
        self.plain_read_site = allowed.first_site if keeps_derived_values else None
        self._keep_state(inner)
        (self.rule,) = glue.watch([self.instance.grad])

        older = glue.captures(inner + allowed.variables, start)
        captured = [var for var in older if int(var._handle) not in passed]
        self.n_passed = self.n_positional + len(passed_otherwise)
        positional = [arg for arg in args if isinstance(arg, Var)]
        outputs = self([*positional, *passed_otherwise, *captured], self.kept, inner)
        for output, result in zip(outputs, inner):
            output._is_array = result._is_array
        outer = iter(outputs)
        results = [next(outer) if isinstance(result, Var) else result for result in results]
        if not is_sequence:
            return results[0]
        return type(returned)(*results) if hasattr(returned, "_fields") else type(returned)(results)

    def _keep_state(self, results: list[Var]) -> None:
        positions = {result._handle: index for index, result in enumerate(results)}

        def keep(leaf: Any) -> Any:
            if not isinstance(leaf, Var):
                return leaf
            self.kept_results.append(positions.get(leaf._handle))
            self.kept.append(glue.pin(leaf))
            return self.kept[-1]

        state = vars(self.instance)
        for key, value in state.items():
            if tree.leaves_of_type(value, Var):
                state[key] = tree.map_leaves(keep, value)

    def _call_grad(
        self, allowed: reads.AllowedReads, cotangents: Derivatives, kept: Sequence[Var]
    ) -> list[Var | None]:
        supply = (None if g is None else identity(g) for g in cotangents)
        douts = [next(supply) if is_var else None for is_var in self.is_var_result]
        with self.lock, in_custom_op(allowed):
            pins = [var._handle for var in self.kept]
            try:
                for var, current in zip(self.kept, kept):
                    var._handle = current._handle
                returned = self.rule(*douts)
                gradients = list(returned) if isinstance(returned, (list, tuple)) else [returned]
                gradients = [
                    None if g is None else identity(as_var(numbers_of(g), self.name))
                    for g in gradients
                ]
            finally:
                for var, pin in zip(self.kept, pins):
                    var._handle = pin
        expected = self.is_var_argument
        if len(gradients) != len(expected) or any(
            g is not None and not is_var for g, is_var in zip(gradients, expected)
        ):
            raise ValueError(
                f"{self.name}, {self.origin}: grad returned {len(gradients)} values for "
                f"{len(expected)} arguments; return one per argument, and None for each non-Var"
            )
        return [g for g, is_var in zip(gradients, expected) if is_var]

    def _lost_capture(self, captured: Var) -> Exception:
        (execute,) = glue.watch([self.instance.execute])
        variables = ((name, value) for _, name, value in getattr(execute, "bindings", None) or ())
        names = (
            name
            for name, value in variables
            if isinstance(value, Var) and int(value._handle) == int(captured._handle)
        )
        name = next(names, captured.name())
        return LateRefusalError(
            f"{self.name}, {self.origin}: execute uses {f'`{name}`' if name else 'a Var'} without "
            "getting it as an argument, so its part of the gradient would be lost; pass it by "
            "position and return its gradient from grad, or .detach() it"
        )

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        if any(active[self.n_positional : self.n_passed]):
            raise NotImplementedError(
                f"{self.name}, {self.origin}: a Var that it gets by keyword, in a container or on "
                "self needs a gradient, which grad cannot give; pass it by position or detach it"
            )
        for captured in compress(given.arguments[self.n_passed :], active[self.n_passed :]):
            raise self._lost_capture(captured)
        # A kept result becomes the outer one, so that higher derivatives use this rule too.
        kept = [
            var if index is None else given.results[index]
            for var, index in zip(given.kept, self.kept_results)
        ]
        allowed, arguments = reads.AllowedReads(), given.arguments[: self.n_positional]
        gradients = self._call_grad(allowed, cotangents, kept)
        for index, (gradient, x) in enumerate(zip(gradients, arguments)):
            if gradient is None or not active[index]:
                continue
            if gradient._dims != x._dims:
                position = [i for i, is_var in enumerate(self.is_var_argument) if is_var][index]
                argument = describe_argument(self.instance.execute, position)
                raise wrong_gradient_shape(
                    f"{self.name}, {self.origin}: grad", argument, gradient.shape, x.shape
                )
            if site := allowed.first_site or self.plain_read_site:
                lost = list(arguments)
                if allowed.first_site:  # grad itself read plain values, maybe the cotangents'
                    lost += [g for g in cotangents if g is not None]
                make_error = functools.partial(_rests_on_plain_values, self.name, site)
                (gradients[index],) = barrier(make_error, lost, [gradient])
        return gradients + [None] * (len(active) - len(gradients))

    def prefers_reverse(self) -> bool:
        return True


def _rests_on_plain_values(name: str, site: str, _: int) -> Exception:
    return NoHigherDerivativeError(
        f"{name}: its gradient rests on plain values, read at {site}, so it has no higher or "
        "forward-mode derivative; keep Vars on self, and compute grad from them with Var ops or "
        "jt.numpy_code"
    )
