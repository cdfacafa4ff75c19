"""Flat functions, which map a list of arrays to a list, as PyTorch and JAX need them.

Their derivatives and batched versions are such functions again, which gives every order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from .._graph import reads, tree
from .._graph.control import sync
from .._graph.convert import as_var
from .._graph.dispatch import follow
from .._graph.op import spread
from .._graph.var import Var
from .._ops.joining import concatenate
from .._transforms.derivatives import jvp, vjp
from .._transforms.vmap import vmap

Flat = Callable[..., list[Var]]
Mask = Sequence[bool]

_SLOT = object()  # where an array goes


def is_floating(array: Any) -> bool:
    return array.dtype.kind in "fc"


class FlatCall:
    """A call as a flat function of the argument leaves that `is_operand` picks. The other leaves
    are passed unchanged."""

    def __init__(
        self, function: Callable[..., Any], arguments: Any, is_operand: Callable[[Any], bool]
    ) -> None:
        self.function = follow(function)
        self.arguments = tree.map_leaves(lambda x: _SLOT if is_operand(x) else x, arguments)
        self.result: Any = None  # the structure of the result, once the function has been called

    def __call__(self, *arrays: Any) -> list[Var]:
        supply = map(as_var, arrays)
        args, kwargs = tree.map_leaves(lambda x: next(supply) if x is _SLOT else x, self.arguments)
        result = self.function(*args, **kwargs)
        self.result = tree.map_leaves(lambda _: _SLOT, result)
        return list(map(as_var, tree.leaves(result)))


def _of_some(function: Flat, arrays: Sequence[Any], active: Mask) -> Flat:
    return lambda *chosen: function(*spread(chosen, active, arrays))


def linearise(
    function: Flat, arrays: Sequence[Any], active: Mask
) -> tuple[list[Var], Callable[[list[Any]], Sequence[Var]]]:
    """Call `function`. Returns its results, and a pullback from their cotangents (None is zero) to
    the cotangents of the active arrays."""
    results, pull_back = vjp(_of_some(function, arrays, active), *compress(arrays, active))
    return results, pull_back


def pullback_of(function: Flat, active: Mask, reached: Mask) -> Flat:
    """The VJP of `function`, as a flat function. It takes the arrays and then the cotangents of the
    `reached` results, and returns the cotangents of the `active` arrays."""

    def pull_back(*given: Any) -> list[Var]:
        arrays, cotangents = given[: len(active)], given[len(active) :]
        return list(linearise(function, arrays, active)[1](spread(cotangents, reached)))

    return pull_back


def pushforward_of(function: Flat, active: Mask) -> Flat:
    """The JVP of `function`, as a flat function. It takes the arrays and then the tangents of the
    `active` ones, and returns the tangents of the floating results."""

    def push_forward(*given: Any) -> list[Var]:
        arrays, tangents = given[: len(active)], given[len(active) :]
        primals = tuple(compress(arrays, active))
        _, pushed = jvp(_of_some(function, arrays, active), primals, tangents)
        return list(filter(is_floating, pushed))

    return push_forward


def batched(function: Flat, is_mapped: Mask) -> Flat:
    """`function` mapped over the first axis of each array that `is_mapped`, and of all results."""

    def at_once(arrays: Sequence[Any]) -> list[Var]:
        results = vmap(function, tuple(0 if on else None for on in is_mapped))(*arrays)
        sync([y for y in results if not reads.is_traced(y)])  # branches are checked as they run
        return list(results)

    def in_turn(arrays: Sequence[Any]) -> list[Var]:
        examples = zip(*map(as_var, compress(arrays, is_mapped)))
        results = [function(*spread(example, is_mapped, arrays)) for example in examples]
        return [concatenate([y[None] for y in group]) for group in zip(*results)]

    def over_batch(*arrays: Any) -> list[Var]:
        try:
            return at_once(arrays)
        except Exception:
            # The function reads values, or the examples take different branches. Any other error
            # is raised again by the loop.
            if not len(next(compress(arrays, is_mapped))):
                raise
        return in_turn(arrays)

    return over_batch
