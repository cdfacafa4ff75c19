"""Applies a function to a batch: traces it on one example, then replays its ops on them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._graph import reads, tree
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.op import Batch
from .._graph.spec import as_axis
from .._graph.var import Var, identity, twin
from .._ops.indexing import copy_of
from .._ops.views import broadcast, constant, move_axis
from .subgraph import Subgraph


def traced(example: Var) -> Var:
    """A placeholder for values that come later. Ops that must run to know a shape get the value of
    `example`."""
    return twin(example, lib.HG_DETACH | lib.HG_TRACE)


def first_of(batch: Var) -> Var:
    return copy_of(batch, 0) if len(batch) else constant(1, batch._dims[1:], batch.dtype)


def map_over(
    function: Callable[..., Any],
    args: Any,
    in_axes: Any,
    out_axes: Any = 0,
    outer: Batch | None = None,
) -> Any:
    """Call `function` on a batch. The axes are nested like arguments and result, or less deeply."""
    leaves = tree.leaves(args)
    axes: Sequence[Any] = tree.match("vmap", "in_axes", args, in_axes, spread=True)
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
    examples = {index: traced(first_of(batch)) for index, batch in batches.items()}
    for index, example in examples.items():
        leaves[index] = identity(example)
    assumptions = Assumptions(checks_errors=True)
    with glue.Scope(entries=(reads.assumptions_entry(assumptions),)):
        result = function(*tree.refill(args, leaves))

    roots, verdict = [as_var(leaf, "vmap") for leaf in tree.leaves(result)], assumptions.verdict()
    subgraph = Subgraph(roots + verdict, list(examples.values()), lib.HG_FOLLOW_TRACES)
    replayed = subgraph.replay_batched(list(batches.values()), Batch(sizes[0], outer))
    if verdict:
        verdicts = replayed.pop()
        reads.require(assumptions, verdict[0] if verdicts is None else verdicts, "vmap", "examples")
    outputs = []
    result_axes = tree.match("vmap", "out_axes", result, out_axes, spread=True)
    for root, batch, axis in zip(roots, replayed, result_axes):
        if axis is None and batch is not None:
            raise ValueError("vmap: out_axes is None for a result that varies; give it an axis")
        if batch is None and axis is not None:
            batch = broadcast(root, (sizes[0], *root._dims))
        outputs.append(
            root if batch is None else move_axis(batch, 0, as_axis("vmap", axis, batch.ndim))
        )
    return tree.refill(result, outputs)


def mapped(function: Callable[..., Any], in_axes: Any, out_axes: Any = 0) -> Callable[..., Any]:
    return lambda *args: map_over(function, args, in_axes, out_axes)


def axes_of(is_mapped: Sequence[int]) -> list[int | None]:
    return [0 if on else None for on in is_mapped]
