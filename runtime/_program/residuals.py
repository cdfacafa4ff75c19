"""Chooses what a loop's gradient keeps of each step.

Keeping the carries is always enough, as the backward body can compute the rest again. But a large
carry of which a step reads little is better kept as the pieces that were read.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from .._graph.op import Step
from .._graph.var import Var


def _descendants(steps: Sequence[Step], start: Iterable[Var | None]) -> set[Var | None]:
    found = set(start) - {None}
    for step in steps:
        if not found.isdisjoint(step.inputs):
            found.update(step.outputs)
    return found


def ancestors(steps: Sequence[Step], start: Iterable[Var | None]) -> set[Var | None]:
    found = set(start) - {None}
    for step in reversed(steps):
        if not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found


def choose_residuals(
    steps: Sequence[Step],
    roots: Sequence[Var | None],
    carries: Sequence[Var | None],
    cotangents: Sequence[Var | None],
) -> list[Var]:
    """The smallest set found of forward values from which the backward body can compute `roots`."""
    forward = _descendants(steps, carries) - _descendants(steps, cotangents)

    def cut_below(limit: float) -> list[Var]:
        needed, kept = set(roots), []
        for step in reversed(steps):
            outputs = [y for y in step.outputs if y in needed]
            reads_large = any(x in forward and x.nbytes >= limit for x in step.inputs)
            if reads_large and all(y in forward and y.nbytes < limit for y in outputs):
                kept += outputs
            elif outputs:
                needed.update(step.inputs)
        return kept + [x for x in carries if x is not None and x in needed]

    sizes = {x.nbytes for x in carries if x is not None}
    # Half a size passes over the slices that are nearly all of a carry, as a stencil's are.
    limits = [math.inf, *sorted(sizes | {size / 2 for size in sizes})]
    return min(map(cut_below, limits), key=lambda cut: sum(x.nbytes for x in cut))
