"""The op that gives results a derivative rule other than that of the ops which made them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._graph.op import EVERYTHING, Batch, Derivatives, Op, Step, attach, rule_named
from .._graph.var import Var
from .._ops.joining import concatenate
from .._ops.reductions import conform
from .._ops.views import with_batch_axis
from .mapping import axes_of, map_over, mapped
from .subgraph import transpose

_MOST_STACKED_BYTES = 1 << 23


class Given(NamedTuple):
    """The primal values that a custom rule gets, for one example of a batch."""

    arguments: Sequence[Any]  # gradients flow to these
    kept: Sequence[Any]  # residuals, which the engine keeps without their history
    results: Sequence[Any]


class CustomRule(Op):
    """An op with its own derivatives: a subclass defines `pull` (the VJP), and may define `push`
    (the JVP). They see one example at a time, so `vmap` needs no further rule."""

    label = "custom rule"  # in `dump_all_graphs`
    n_arguments: int
    batches: tuple[Given, ...] = ()  # for each vmap, the innermost first: the axes that it maps

    def __call__(
        self, arguments: Sequence[Var], kept: Sequence[Var], results: Sequence[Var]
    ) -> list[Var]:
        self.n_arguments = len(arguments)
        self.name = getattr(self, "name", self.label)  # for the messages of `check_finite`
        return attach(_rule_for(self.label), self, arguments, kept, results)

    @property
    def has_pole(self) -> bool:
        return not self.calls_user_code()

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        """The cotangent of each argument."""
        raise NotImplementedError

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        """The tangent of each result."""
        active = [tangent is not None for tangent in tangents]
        return transpose(functools.partial(self.pull, given, active), given.results, tangents)

    def _operands(self, inputs: Sequence[Any], results: Sequence[Any]) -> Given:
        arguments, kept = inputs[: self.n_arguments], inputs[self.n_arguments : -len(results)]
        return Given(list(arguments), list(kept), list(results))

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        active = step.active[: self.n_arguments]

        def pull(given: Given, cotangents: Derivatives) -> Derivatives:
            gradients = self.pull(given, active, cotangents)
            return [gradient if on else None for gradient, on in zip(gradients, active)]

        rule: Callable[..., Derivatives] = pull
        for axes in self.batches:
            rule = functools.partial(_pull_batch, rule, axes, active)
        return rule(self._operands(step.inputs, step.outputs), list(cotangents))

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        rule = self.push
        for axes in self.batches:
            rule = mapped(rule, (axes, axes.arguments))
        return rule(self._operands(step.inputs, step.outputs), list(tangents[: self.n_arguments]))

    def is_linear(self, step: Step) -> bool:
        return True

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        count, batched = len(step.outputs), copy.copy(self)
        batched.batches = (*self.batches, self._operands(axes_of(step.active), [0] * count))
        return batched(*self._operands(inputs, with_batch_axis(inputs, step, batch)[-count:]))


@functools.cache
def _rule_for(label: str) -> int:
    return rule_named(label).declare([EVERYTHING]).address


def _pull_batch(
    rule: Callable[..., Derivatives],
    axes: Given,
    active: Sequence[int],
    given: Given,
    cotangents: Derivatives,
) -> Derivatives:
    """Apply a reverse rule to a batch. The cotangents of an argument that all examples share are
    summed a part of the batch at a time, so that the stack of them all is never stored."""
    size = len(given.results[0])
    shared = [
        x for x, axis, on in zip(given.arguments, axes.arguments, active) if on and axis is None
    ]
    length = max(_MOST_STACKED_BYTES // max(sum(x.nbytes for x in shared), 1), 1)

    def pull_part(start: int) -> Derivatives:
        def cut(group: Sequence[Any], group_axes: Sequence[Any]) -> list[Any]:
            pairs = zip(group, group_axes)
            return [
                x if x is None or axis is None else x[start : start + length] for x, axis in pairs
            ]

        part = Given(*map(cut, given, axes)), cut(cotangents, axes.results)
        gradients = map_over(rule, (given, cotangents) if length >= size else part, (axes, 0))
        return [
            conform(g, x) if g is not None and axis is None else g
            for g, x, axis in zip(gradients, given.arguments, axes.arguments)
        ]

    def joined(terms: Sequence[Any], axis: int | None) -> Any:
        if terms[0] is None or len(terms) == 1:
            return terms[0]
        return sum(terms[1:], terms[0]) if axis is None else concatenate(terms)

    parts = [pull_part(start) for start in range(0, max(size, 1), length)]
    return [joined(terms, axis) for terms, axis in zip(zip(*parts), axes.arguments)]
