"""`vmap`: runs a function of one example on a whole batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, SupportsIndex, TypeAlias, overload

from .._checks.traced import watching
from .._graph.var import Var
from .._graph.wrapper import followed
from .._program.mapping import map_over
from .annotations import AnyArray, Dataclass, OfLeaf, P, Plain, Vars
from .automatic import compiling_by_itself

Axes: TypeAlias = "SupportsIndex | Sequence[Axes] | Mapping[Any, Axes] | Dataclass | None"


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
        return map_over(lambda a, k: inner(*a, **k), (args, kwargs), (in_axes, 0), out_axes)

    call = functools.partial(watching, "vmap", mapped, inner)
    return compiling_by_itself(call, "vmap", function, in_axes=in_axes, out_axes=out_axes)
