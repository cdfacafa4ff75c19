"""The gradient of a loop: one op that goes forward keeping a history, and then back through it.

The history is no operand, so its length need not be known; a plan may take it from the loop itself
(native/plan/share_history.c). The op's own derivatives need no access to it either: `<v, pull(g)>`
is `<push(v), g>`, and `push` is a loop like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

from .._graph import tree
from .._graph.engine import lib
from .._graph.flags import no_grad
from .._graph.op import Batch, Derivatives, Step, spread
from .._graph.spec import Dims
from .._graph.var import Var, identity
from .._ops.reductions import conform
from .._ops.views import constant, move_axis, with_batch_axis
from .call import ProgramOp
from .costs import may_rewrite, spare_bytes
from .deferred_sums import Sums, Term
from .listing import ancestors
from .mapping import first_of, mapped
from .operands import Operands, of_one_step
from .program import Program, Recording
from .residuals import choose_residuals
from .subgraph import Linearised, Subgraph, or_zeros, transpose

if TYPE_CHECKING:
    from .loop import Loop

_FEWEST_TO_DEFER = 4  # steps
_LONG_LOOP = 100_000  # the steps that memory is planned for, if their number is not known


class Cotangents(NamedTuple):
    """The cotangents of a loop's operands. Rows have any batch axes after their first axis."""

    carries: list[Any]
    constants: list[Any]
    rows: list[Any]


class _Bodies(NamedTuple):
    """The programs of a loop's gradient, and how to get its results from theirs."""

    forward: Program  # gives the carries, then the residuals
    backward: Program  # gives the cotangents, then the rows of the deferred terms
    saving_residuals: Program | None  # the loop's own body, with the residuals as further outputs
    reads_carry: list[bool]  # for each carry, whether it is a residual
    # For each constant that needs a cotangent:
    is_summed: list[bool]  # whether the backward body keeps a sum for it
    deferred: list[list[Term]]  # the terms that are added after the loop

    def finish(self, outputs: list[Var], n_carries: int) -> list[Var]:
        """The cotangents, from the outputs of the backward loop."""
        first_row = n_carries + sum(self.is_summed)
        first_stack = len(outputs) - sum(len(term.rows) for own in self.deferred for term in own)
        totals = spread(outputs[n_carries:first_row], self.is_summed)
        stacks = iter(outputs[first_stack:])
        for index, terms in enumerate(self.deferred):
            for term in terms:
                totals[index] = term.add_all(totals[index], [next(stacks) for _ in term.rows])
        return outputs[:n_carries] + totals + outputs[first_row:first_stack]


def _over_axes(function: Callable[..., Any], count: int, in_axes: Any, out_axes: Any) -> Any:
    for _ in range(count):
        function = mapped(function, in_axes, out_axes)
    return function


class Gradient(ProgramOp):
    """The reverse pass of a loop. Its inputs are what its rules captured, the loop's inputs, and
    the cotangents. Those may have `batch_dims` of their own, which share one forward pass."""

    is_unfinished = False  # its node gives stacks in place of some sums, and has no derivatives

    def __init__(
        self, loop: Loop, needs_cotangent: Operands[bool], seeded_rows: list[bool], batch_dims: Dims
    ) -> None:
        self.name, self.origin = loop.name, loop.origin
        self.identity, self.ledger = loop.identity, loop.ledger
        self.saves_residuals, self.recomputes = loop.saves_residuals, loop.recomputes
        self.loop = loop
        self.needs_cotangent = needs_cotangent  # for each input of the loop
        self.seeded_rows = seeded_rows  # for each stacked output, whether it has a cotangent
        self.batch_dims = batch_dims

    def __call__(
        self,
        inputs: Sequence[Var],
        carries: Sequence[Var],
        rows: Sequence[Var],
        carry_stacks: Sequence[Var] = (),
    ) -> list[Var]:
        """The cotangents of the carries, constants and rows that need one. `carry_stacks` may have
        the value of each carry before each step, which then serve as the history."""
        loop, operands = self.loop, self.loop.split(inputs)
        active = operands.where(self.needs_cotangent)
        sums = [constant(0, self.batch_dims + x._dims, x.dtype) for x in active.constants]
        examples = Cotangents(list(carries), sums, list(map(first_of, rows)))
        recording = Recording(self.name, (of_one_step(operands), examples))
        with recording.scope:
            bodies = self._bodies(recording, bool(carry_stacks))
        self.forward, self.program = bodies.forward, bodies.backward
        extras, form = recording.extras(), loop.form()
        self.n_extras, n_cotangents = len(extras), len(carries) + sum(bodies.is_summed)
        form["n_constants"] += len(extras)
        self.plans = {
            "forward": self.forward.plan_for_loop(form["n_constants"], form["n_carries"]),
            "backward": self.program.plan_for_loop(
                form["n_constants"], n_cotangents, is_backward=True
            ),
        }
        saving_residuals = bodies.saving_residuals
        if saving_residuals and loop.plan and not (extras or saving_residuals.calls_user_code):
            self.plans["original"] = loop.plan
            self.plans["saving_residuals"] = saving_residuals.plan_for_loop(*loop.counts[:2])
        # Half of the checkpoints are for the segment that is being reversed, and one more holds its
        # current step.
        form["checkpoints"] = 2 * loop.checkpoints - 1 if loop.checkpoints else 0
        form.update(self.plans, n_cotangents=n_cotangents)
        specs = loop.output_specs(self.program, n_cotangents)
        leading = [*extras, *inputs, *carries]
        form["kept"] = list(compress(carry_stacks, bodies.reads_carry))
        if not any(bodies.deferred):
            return self.node([*leading, *sums, *rows], specs, **form)

        # In place of some sums, the node gives stacks of their terms. So the rules are attached to
        # the finished results.
        with no_grad():
            summed = compress(sums, bodies.is_summed)
            outputs = self.but(is_unfinished=True).node([*leading, *summed, *rows], specs, **form)
            results = bodies.finish(outputs, len(carries))
        return self.attach([*leading, *sums, *rows], results)

    def _bodies(self, recording: Recording, has_carry_stacks: bool) -> _Bodies:
        """The gradient's programs, which are all cut from one recording of a step and its VJP."""
        given, cotangents = recording.inputs
        results = self.loop.program.build(*given)
        new_carries = results[: len(given.carries)]
        sources = given.where(self.needs_cotangent)
        is_seeded = [*self.needs_cotangent.carries, *self.seeded_rows]
        subgraph = Subgraph(list(compress(results, is_seeded)), sources.flat())

        def pull(seeds: Cotangents) -> Cotangents:
            gradients = subgraph.pull_back(seeds.carries + seeds.rows, seeds.constants)
            fallbacks = seeds.constants + [None] * (len(gradients) - len(seeds.constants))
            gradients = [old if new is None else new for new, old in zip(gradients, fallbacks)]
            supply = iter(or_zeros(gradients, sources.flat()))
            constants, carries, rows = tree.refill(sources, supply)
            return Cotangents(carries, constants, rows)

        pulled = _over_axes(pull, len(self.batch_dims), 0, 0)(cotangents)
        forward_roots = list(map(identity, results))
        whole = recording.close_over([*tree.leaves(pulled), *forward_roots])
        sums, deferred = self._defer_terms(whole, pulled)
        is_summed = [total is not None for total in sums]
        roots = [*pulled.carries, *(total for total in sums if total is not None), *pulled.rows]
        roots += [identity(row) for terms in deferred for term in terms for row in term.rows]
        if any(deferred):
            whole = recording.close_over([*roots, *forward_roots])

        constants = [*recording.extra_inputs, *given.constants]
        used = ancestors(whole.steps, whole.roots[: len(roots)])
        reads_carry = [x in used for x in self.loop.split(whole.sources).carries]
        kept: list[Var] = []
        if has_carry_stacks:  # the forward body never runs
            residuals, advanced = list(compress(given.carries, reads_carry)), given.carries
        else:
            chosen, is_needed = self._residuals(whole, len(roots), reads_carry, recording.is_nested)
            advanced = [
                new if on else old for new, old, on in zip(new_carries, given.carries, is_needed)
            ]
            residuals, kept = (given.carries, []) if self.loop.checkpoints else (chosen, chosen)
        summed = compress(cotangents.constants, is_summed)
        backward = [*constants, *cotangents.carries, *summed, *given.rows, *cotangents.rows]
        forward = [*constants, *given.carries, *given.rows]
        can_share = recording.is_nested and any(x.size for x in kept)
        return _Bodies(
            Program([*advanced, *kept], forward),
            Program(roots, [*backward, *residuals]),
            Program([*results, *kept], forward) if can_share else None,
            reads_carry,
            is_summed,
            deferred,
        )

    def _defer_terms(
        self, whole: Subgraph, pulled: Cotangents
    ) -> tuple[list[Var | None], list[list[Term]]]:
        """For each constant, the sum that the backward body keeps for it, if any, and the terms
        that are added to that afterwards."""
        length, first = self.loop.length, len(pulled.carries)
        sums: list[Var | None] = list(pulled.constants)
        deferred: list[list[Term]] = [[] for _ in sums]
        if (
            length is None
            or length < _FEWEST_TO_DEFER
            or self.loop.checkpoints
            or not may_rewrite()
        ):
            return sums, deferred
        needed = ancestors(whole.steps, whole.roots[: len(tree.leaves(pulled))])
        steps = [step for step in whole.steps if not needed.isdisjoint(step.outputs)]
        finder = Sums(steps, 2 * spare_bytes() / length)
        old_sums = whole.sources[sum(self.loop.counts) + first :]
        for index, (total, old) in enumerate(zip(whole.roots[first:], old_sums[: len(sums)])):
            if total is not None:
                rest, deferred[index] = finder.split(total)
                if deferred[index]:
                    sums[index] = None if rest is old else identity(rest)
        return sums, deferred

    def _residuals(
        self, whole: Subgraph, n_roots: int, reads_carry: list[bool], is_in_plan: bool
    ) -> tuple[list[Var], list[bool]]:
        """What to keep of each step, and which carries the forward body needs for that."""
        _, carries, rows = self.loop.split(whole.sources)
        n_seeds = sum(self.needs_cotangent.carries + self.needs_cotangent.constants)
        seeds = whole.sources[sum(self.loop.counts) :][: n_seeds + sum(self.seeded_rows)]
        roots, results = whole.roots[:n_roots], whole.roots[n_roots:]
        new_carries = results[: len(carries)]
        if self.loop.checkpoints:
            residuals = [x for x in compress(carries, reads_carry) if x is not None]
        else:
            # In a plan the loop itself can leave the history, and then all its work is done anyway.
            residuals = choose_residuals(
                whole.steps,
                roots,
                results if is_in_plan else new_carries,
                carries + rows if is_in_plan else carries,
                carries,
                seeds,
                1 if self.name == "cond" else self.loop.length or _LONG_LOOP,
            )
        return residuals, self._needed_carries(whole.steps, residuals, carries, new_carries)

    def _needed_carries(
        self,
        steps: Sequence[Step],
        residuals: list[Var],
        old: Sequence[Var | None],
        new: Sequence[Var | None],
    ) -> list[bool]:
        """Which carries the forward body must advance to get the residuals. A running total, for
        example, need not be."""
        # A loop without a length always needs its first carry, which tells when to stop.
        is_needed = [self.loop.length is None and index == 0 for index in range(len(old))]
        while True:
            used = ancestors(steps, [*residuals, *compress(new, is_needed)])
            widened = [on or carry in used for on, carry in zip(is_needed, old)]
            if widened == is_needed:
                return is_needed
            is_needed = widened

    def describe_step(self, step: int) -> str | None:
        return f"{self.loop.describe_step(step)}, for its gradient"

    def calls_user_code(self) -> bool:
        return self.program.calls_user_code or self.forward.calls_user_code

    def reads_state(self, task: Any) -> bool:
        return self.program.reads_state or self.forward.reads_state

    def prefers_reverse(self) -> bool:
        return True

    # ---- Between a node's flat lists and the loop's ----

    def _groups(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Split this node's inputs into the loop's, and the cotangents of its carries and rows."""
        first = self.n_extras + sum(self.loop.counts)
        carries = items[first : first + sum(self.needs_cotangent.carries)]
        rows = items[first + len(carries) + sum(self.needs_cotangent.constants) :]
        rows = rows[: sum(self.seeded_rows)]
        return list(items[self.n_extras : first]), list(carries), list(rows)

    def _by_output(self, carries: Sequence[Any], rows: Sequence[Any]) -> list[Any]:
        return spread(carries, self.needs_cotangent.carries) + spread(rows, self.seeded_rows)

    def by_input(self, outputs: Sequence[Any]) -> list[Any]:
        """Reorder one item for each output of this node to match the inputs of the loop."""
        supply, needs = iter(outputs), self.needs_cotangent
        carries, constants = spread(supply, needs.carries), spread(supply, needs.constants)
        return constants + carries + spread(supply, needs.rows)

    def _as_outputs(self, items: Sequence[Any]) -> list[Any]:
        constants, carries, rows = self.loop.split(items).where(self.needs_cotangent)
        return carries + constants + rows

    def _axes(self, offset: int) -> tuple[list[int], list[int]]:
        """Where the next of `batch_dims` is, for each of the loop's inputs and outputs."""
        n_constants, n_carries, n_rows = self.loop.counts
        inputs = [offset] * (n_constants + n_carries) + [offset + 1] * n_rows
        return inputs, [offset] * n_carries + [offset + 1] * len(self.seeded_rows)

    # ---- Rules ----

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        if any(step.active[: self.n_extras]):
            raise NotImplementedError(
                f"{self.name}, {self.origin}: a gradient rule in its body captures a Var, which a "
                "second derivative cannot follow; pass that Var as an argument"
            )
        inputs, *seeds = self._groups(step.inputs)
        active, *seeds_active = self._groups(step.active)
        is_wanted = self._by_output(*seeds_active)

        def of_one(tangents: Derivatives, seeds: Derivatives) -> Any:
            pushed = Linearised(lambda own: self.loop.push(own, tangents), inputs, active)
            return pushed.pull(seeds), [
                y if on else None for y, on in zip(pushed.results, is_wanted)
            ]

        input_axes, output_axes = self._axes(0)
        rule = _over_axes(of_one, len(self.batch_dims), (input_axes, output_axes), (0, output_axes))
        to_inputs, to_seeds = rule(self.by_input(cotangents), self._by_output(*seeds))
        n_carries = len(self.needs_cotangent.carries)
        return [
            *[None] * self.n_extras,
            *to_inputs,
            *compress(to_seeds[:n_carries], self.needs_cotangent.carries),
            *[None] * sum(self.needs_cotangent.constants),
            *compress(to_seeds[n_carries:], self.seeded_rows),
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        with_tangents = step._replace(active=tuple(tangent is not None for tangent in tangents))

        def pull(probes: Derivatives) -> Derivatives:
            terms = zip(self.vjp(with_tangents, probes), step.inputs)
            return [None if term is None else conform(term, x) for term, x in terms]

        return transpose(pull, step.outputs, tangents)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        if self.is_unfinished:  # the alias of its results is batched by itself, and reads none
            return [constant(0, (batch.size, *y._dims), y.dtype) for y in step.outputs]
        own, is_mapped = self._groups(inputs)[0], self._groups(step.active)[0]
        full, carries, rows = self._groups(with_batch_axis(inputs, step, batch))
        if not any(is_mapped):
            batch_dims = batch.size, *self.batch_dims
            wider = Gradient(self.loop, self.needs_cotangent, self.seeded_rows, batch_dims)
            results = wider(own, carries, [move_axis(x, 0, 1) for x in rows])
            cut = len(results) - sum(self.needs_cotangent.rows)
            return results[:cut] + [move_axis(y, 1, 0) for y in results[cut:]]

        # Each example needs a gradient of its own, even by what they all share.
        active = self.needs_cotangent.flat()
        is_mapped = [on or is_active for on, is_active in zip(is_mapped, active)]
        own = [wide if on else x for x, wide, on in zip(own, full, is_mapped)]
        batched = Linearised(lambda xs: self.loop.on_batch(xs, is_mapped, batch), own, active)
        input_axes, output_axes = self._axes(1)
        pull = _over_axes(batched.pull, len(self.batch_dims), (output_axes,), input_axes)
        gradients = self._as_outputs(pull(self._by_output(carries, rows)))
        return [
            constant(0, (batch.size, *y._dims), y.dtype) if g is None else g
            for g, y in zip(gradients, step.outputs)
        ]


def pull_back(
    loop: Loop,
    inputs: Sequence[Var],
    active: Sequence[int],
    cotangents: Derivatives,
    carry_stacks: Sequence[Var] = (),
) -> Derivatives:
    needs, active_rows = loop.spread_through_carries(active, lib.HG_FOLLOW_GRADIENTS)
    n_carries = len(needs.carries)
    carries = or_zeros(cotangents[:n_carries], loop.split(inputs).carries)
    seeded_rows = [on and g is not None for on, g in zip(active_rows, cotangents[n_carries:])]
    rows: Any = list(compress(cotangents[n_carries:], seeded_rows))
    gradient = Gradient(loop, needs, seeded_rows, ())
    seeds = list(compress(carries, needs.carries))
    return gradient.by_input(gradient(inputs, seeds, rows, carry_stacks))
