"""`vmap`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.wrapper import Transformed
from .._program.mapping import map_over
from .derivatives import require_callable


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `function` to each slice along an axis, without a Python loop.

    `in_axes` is an axis or None, or a tuple with one entry per positional argument; an entry may
    be nested like its argument. Keyword arguments are mapped along axis 0.
    """
    require_callable("vmap", function)

    def mapped(args: Any, kwargs: Any) -> Any:
        return map_over(lambda a, k: function(*a, **k), (args, kwargs), (in_axes, 0), out_axes)

    return Transformed(mapped, "vmap", function, in_axes=in_axes, out_axes=out_axes)
