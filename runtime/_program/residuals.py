"""Chooses the residuals of a loop: what its gradient keeps of each step.

Keeping the carries is always enough, as the backward body can compute the rest again. But a large
carry of which a step reads little is better kept as the pieces that were read, and the result of a
search or a transform is quicker to read back than to compute.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .._graph.op import Step
from .._graph.var import Var
from .costs import MOST_UNROLLED, STORED_BYTE, cost_of, is_alias, spare_bytes, suits_loop_machine
from .listing import ancestors, descendants
from .min_cut import cheapest_cut

_PER_RESIDUAL = 15.0  # nanoseconds, to bind it and to copy it
# While the fastest residuals take too much memory, a byte is priced higher by these factors.
_SURCHARGES = (4, 16, 256)
_ONLY_BYTES = 1e9


def choose_residuals(
    steps: Sequence[Step],
    roots: Sequence[Var | None],
    results: Sequence[Var | None],
    varying: Sequence[Var | None],
    carries: Sequence[Var | None],
    cotangents: Sequence[Var | None],
    length: int,
) -> list[Var]:
    """The forward values from which the backward body computes `roots` in the least time, and with
    at most `spare_bytes` more memory than the smallest choice needs.

    `steps` are those of both bodies. The forward body computes `results` in any case. Only what
    depends on the `varying` inputs is kept, and of those inputs only the carries need to be.
    """
    needed = ancestors(steps, roots)
    used = [x for x in carries if x is not None and x in needed]
    forward = descendants(steps, varying) - descendants(steps, cotangents)
    optional = [step for step in steps if step.outputs[0] in forward]

    def memory(residuals: list[Var]) -> int:
        return length * sum(x.nbytes for x in residuals)

    # The loop machine computes the rest again for many steps at once, which is nearly free.
    is_small = all(map(suits_loop_machine, optional)) and not any(map(_is_large, used))
    if is_small and memory(used) <= spare_bytes():
        return used

    wanted = list(roots)
    wanted += [
        x for s in steps if s.outputs[0] not in forward and _feeds(s, needed) for x in s.inputs
    ]
    values = used + [y for step in optional for y in step.outputs]
    # A step that only the backward body needs takes the same time in either body.
    repeated = ancestors(steps, results)
    costs = {id(step): cost_of(step) if _feeds(step, repeated) else 0.0 for step in optional}

    def cut(surcharge: float) -> list[Var]:
        prices = {x: _PER_RESIDUAL + surcharge * STORED_BYTE * x.nbytes for x in values}
        # Of a value and a view of the same size, the value is quicker to store.
        prices.update(
            {y: prices[y] + 1 for step in optional if is_alias(step) for y in step.outputs}
        )
        return cheapest_cut(optional, wanted, prices, lambda step: costs[id(step)])

    fastest = used if is_small else cut(1)
    if memory(fastest) <= spare_bytes():
        return fastest
    smallest = cut(_ONLY_BYTES)
    limit = memory(smallest) + spare_bytes()
    choices = itertools.chain([fastest], map(cut, _SURCHARGES))
    return next((choice for choice in choices if memory(choice) <= limit), smallest)


def _feeds(step: Step, values: set[Var | None]) -> bool:
    return not values.isdisjoint(step.outputs)


def _is_large(carry: Var) -> bool:
    return carry.size > MOST_UNROLLED
