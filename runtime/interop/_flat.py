"""One call of a function, as other frameworks need it: from a list of arrays to a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core import tree
from .._core.convert import as_var
from .._core.var import Var
from .._transforms.derivatives import vjp

Flat = Callable[..., list[Var]]


def is_floating(array: Any) -> bool:
    return array.dtype.kind in "fc"


class FlatCall:
    """`tensors` are the framework's leaves of the arguments. All other leaves pass through."""

    def __init__(
        self, function: Callable[..., Any], arguments: Any, is_tensor: Callable[[Any], bool]
    ) -> None:
        self.function = function
        self.tensors = list(filter(is_tensor, tree.leaves(arguments)))
        self.arguments = tree.map_leaves(lambda leaf: Var if is_tensor(leaf) else leaf, arguments)
        self.result: Any = None  # its containers, once it has been called

    def __call__(self, *arrays: Any) -> list[Var]:
        supply = map(as_var, arrays)
        args, kwargs = tree.map_leaves(lambda x: next(supply) if x is Var else x, self.arguments)
        result = self.function(*args, **kwargs)
        self.result = tree.map_leaves(lambda _: Var, result)
        return list(map(as_var, tree.leaves(result)))


def trace(function: Flat, arrays: Sequence[Any]) -> tuple[list[Var], Flat]:
    """The results, and a function from the floating ones' cotangents to the floating arrays'."""

    def of_floating(*moving: Var) -> list[Var]:
        supply = iter(moving)
        return function(*(next(supply) if is_floating(x) else x for x in arrays))

    results, pullback = vjp(of_floating, *filter(is_floating, arrays))

    def pull_back(*cotangents: Any) -> list[Var]:
        supply = iter(cotangents)
        return list(pullback([next(supply) if is_floating(y) else None for y in results]))

    return results, pull_back


def pullback_of(function: Flat, n_arrays: int) -> Flat:
    """The same pullback as a function of the arrays too, which can be differentiated in turn."""
    return lambda *given: trace(function, given[:n_arrays])[1](*given[n_arrays:])
