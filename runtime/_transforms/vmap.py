"""`vmap`: runs a function of one example on a whole batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, SupportsIndex, TypeAlias, overload

import numpy as np

from .._array.order import laid_out_like
from .._checks.traced import watching
from .._graph import tree
from .._graph.engine import glue
from .._graph.var import Var
from .._graph.wrapper import followed
from .._program.mapping import map_over
from .annotations import AnyArray, Dataclass, OfLeaf, P, Plain, Vars
from .automatic import compiling_by_itself
from .texts import call_without_using_text

Axes: TypeAlias = "SupportsIndex | Sequence[Axes] | Mapping[Any, Axes] | Dataclass | None"


def _in_order_of_batches(examples: Any, batches: Any, in_axes: Any) -> Any:
    """The examples, each in the order in memory that a slice of its batch has."""
    leaves = tree.leaves(batches)
    if not glue.is_reordered(*leaves):
        return examples

    def laid_out(example: Any, batch: Any, axis: Any) -> Any:
        if axis is None or not glue.is_reordered(batch) or batch.ndim < 3 or not batch.size:
            return example
        layout = batch._layout if isinstance(batch, Var) else np.asarray(batch)
        return laid_out_like(example, np.moveaxis(layout, axis, 0)[0])

    axes = tree.match("vmap", "in_axes", batches, in_axes, spread=True)
    return tree.refill(examples, map(laid_out, tree.leaves(examples), leaves, axes))


@overload
def vmap(
    function: Callable[Concatenate[AnyArray, P], Vars], in_axes: Axes = 0, out_axes: Axes = 0
) -> OfLeaf[P, Vars]: ...
@overload
def vmap(
    function: Callable[P, Vars], in_axes: Axes = 0, out_axes: Axes = 0
) -> Callable[P, Vars]: ...
@overload
def vmap(
    function: Callable[..., Plain], in_axes: Axes = 0, out_axes: Axes = 0
) -> Callable[..., Var]: ...
@overload
def vmap(function: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Any: ...
def vmap(function: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """Vectorise `function`: apply it to each slice along an axis, without a Python loop.

    `in_axes` is an axis or None, or a tuple with one entry per positional argument; an entry may
    be nested like its argument. Keyword arguments are mapped along axis 0.
    """
    inner = followed("vmap", function)

    def mapped(inner: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def apply(*examples: Any) -> Any:
            examples = _in_order_of_batches(examples, (args, kwargs), (in_axes, 0))
            return call_without_using_text("vmap", lambda a, k: inner(*a, **k), *examples)

        return map_over(apply, (args, kwargs), (in_axes, 0), out_axes)

    call = functools.partial(watching, "vmap", mapped, inner)
    return compiling_by_itself(call, "vmap", function, in_axes=in_axes, out_axes=out_axes)
