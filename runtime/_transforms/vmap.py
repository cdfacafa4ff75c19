"""`vmap`: trace a function on one example, then replay its ops on the whole batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core import tree
from .._core.convert import as_var
from .._core.engine import lib, wrap
from .._core.spec import as_axis
from .._core.var import Var, identity
from .._core.wrapper import Transformed
from .._ops.views import IDENTITY, broadcast, constant, move_axis
from .derivatives import require_callable
from .tape import Tape


def traced_example(batch: Var) -> Var:
    """A traced Var for the first example. Its value serves ops that must run to know a shape."""
    first = batch[0] if len(batch) else constant(1, batch._dims[1:], batch.dtype)
    return wrap(lib.hg_identity(IDENTITY.native, first._handle, lib.HG_DETACH | lib.HG_TRACE))


def _map(function: Callable[..., Any], arguments: Any, axes: Sequence[Any], out_axes: Any) -> Any:
    leaves = tree.leaves(arguments)
    batches = {}
    for index, (leaf, axis) in enumerate(zip(leaves, axes)):
        if axis is not None:
            var = as_var(leaf, "vmap")
            batches[index] = move_axis(var, as_axis("vmap", axis, var.ndim), 0)
    sizes = sorted({len(batch) for batch in batches.values()})
    if len(sizes) != 1:
        raise ValueError(
            f"vmap: the mapped axes have sizes {sizes}; map at least one argument, and give all "
            "mapped axes one size"
        )
    examples = {index: traced_example(batch) for index, batch in batches.items()}
    for index, example in examples.items():
        leaves[index] = identity(example)
    args, kwargs = tree.refill(arguments, leaves)
    result = function(*args, **kwargs)

    roots = [as_var(leaf, "vmap") for leaf in tree.leaves(result)]
    tape = Tape(roots, list(examples.values()), lib.HG_FOLLOW_TRACES)
    replayed = tape.replay_batched(list(batches.values()), sizes[0])
    outputs = []
    for root, batch, axis in zip(
        roots, replayed, tree.match("vmap", "out_axes", result, out_axes, True)
    ):
        if axis is None and batch is not None:
            raise ValueError("vmap: out_axes is None for a result that varies; give it an axis")
        if batch is None and axis is not None:
            batch = broadcast(root, (sizes[0], *root._dims))
        outputs.append(
            root if batch is None else move_axis(batch, 0, as_axis("vmap", axis, batch.ndim))
        )
    return tree.refill(result, outputs)


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `function` to each slice along an axis, without a Python loop.

    `in_axes` is an axis or None, or a tuple with one entry per positional argument; an entry may
    be nested like its argument. Keyword arguments are mapped along axis 0.
    """
    require_callable("vmap", function)

    def mapped(args: Any, kwargs: Any) -> Any:
        axes = tree.match("vmap", "in_axes", (args, kwargs), (in_axes, 0), spread=True)
        return _map(function, (args, kwargs), axes, out_axes)

    return Transformed(mapped, "vmap", function, in_axes=in_axes, out_axes=out_axes)
