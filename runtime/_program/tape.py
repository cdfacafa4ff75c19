"""The tape of one call of a transform, and the walks through a graph that has one in it.

native/tape.h says what a tape is, and native/python/taping.h how ops get there. A first derivative
for plain seeds *sweeps* it. Anything else has it *unrolled* into ordinary ops first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from .._graph import reads
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.flags import enable_grad, no_grad, setting
from .._graph.op import EVERYTHING, Derivatives, Op, Step, rule_named, spread
from .._graph.refusals import LateRefusalError
from .._graph.sites import user_site
from .._graph.var import Var, as_array, off_tape
from .._ops.views import constant
from .custom import CustomRule, Given
from .forms import Form
from .subgraph import Subgraph

# A short function is better off in the graph, since the tape has to learn each rule first.
WARM_UP = 32  # ops
SIGHTINGS = 12  # of a signature in one call, before its form is learned

_STRETCH, _EXPORT = rule_named("tape").declare([EVERYTHING]), rule_named("from tape").declare([0])
_STRETCH.native.is_of_tape = _EXPORT.native.is_of_tape = True
glue.configure("stretch", _STRETCH.address)
glue.configure("export", _EXPORT.address)
for _name in ("subtract", "multiply", "divide", "square", "sum"):
    glue.configure(_name, rule_named(_name).address)


class Tape(glue.TapeBase, Op):
    """The tape of one call, which is also the op of its stretches and exports in the graph. Their
    rules advance the running sweep, and pass each other a zero that only says that it has begun."""

    __slots__ = ()
    name = "tape"
    has_pole = True

    def enter(self, form: Form) -> None:
        """Register a form before its first call, and listen for its alarms."""
        self.forms.add(form)
        for alarm in form.alarms if context.watch else ():
            context.watch.listen_for(alarm)  # type: ignore[union-attr]

    def sweep(self, is_forward: bool) -> glue.Sweep | None:
        """A new sweep in forward or reverse mode, or None if some form lacks that mode."""
        can_sweep = all(form.can_sweep(is_forward) for form in list(self.forms))
        return glue.Sweep(self, is_forward) if can_sweep else None

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        (sweep, begun), (node,) = context.sweep, step.params
        if step.outputs[0]._handle.flags & lib.HG_EXPORTED:
            glue.evaluate(cotangents)  # type: ignore[arg-type]
            sweep.export(node, cotangents[0])
            return [begun]
        return [begun, *sweep.stretch(node, step.inputs, [])[1:]]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (sweep, begun), (node,) = context.sweep, step.params
        if step.outputs[0]._handle.flags & lib.HG_EXPORTED:
            return [sweep.export(node, None)]
        glue.evaluate([tangent for tangent in tangents if tangent is not None])
        sweep.stretch(node, step.inputs, list(tangents))
        return [begun]


class Taping:
    """Decides for the calls of one function whether they get a tape."""

    def __init__(self) -> None:
        self._has_paid = False
        self._calls_to_skip, self._next_skip = 0, 0

    def new_tape(self, first_source: int) -> Tape | None:
        """A tape for the next call, or None. Only the outermost transform gets one, since an outer
        transform would unroll it."""
        is_barred = lib.hg_mode() & (lib.HG_NO_TAPE | lib.HG_FOLLOWING) or lib.hg_recording()
        is_in_trace = context.assumptions is not None or context.shows_examples
        if is_barred or is_in_trace or context.is_differentiating:
            return None
        if self._calls_to_skip:
            self._calls_to_skip -= 1
            return None
        warm_up = 0 if self._has_paid else WARM_UP
        margins = context.watch.margins if context.watch else None
        return Tape(first_source, lib.hg_memory_budget(), warm_up, SIGHTINGS, margins)

    def note(self, tape: Tape) -> None:
        """Note whether a finished tape has paid. If not, tapes are tried at doubling intervals."""
        gain = tape.n_records - tape.n_crossings
        self._has_paid = gain > 4 * WARM_UP
        if gain < -WARM_UP:
            self._calls_to_skip, self._next_skip = self._next_skip, 2 * self._next_skip + 1


def are_plain(seeds: Derivatives) -> bool:
    """Whether the seeds have their values, and no derivative can be taken by them. A seed from
    `glue.pin` is plain."""
    given = [seed for seed in seeds if seed is not None]
    return not (any(map(reads.is_unknown, given)) or glue.captures(given, lib.hg_next_serial()))


Walk = Callable[[Subgraph, Derivatives], list[Var | None]]


class TapedSubgraph(Subgraph):
    """The subgraph of a call that has a tape and began at the serial `start`. Until `unroll`, its
    steps include the tape's own."""

    def __init__(
        self, tape: Tape, roots: Sequence[Var], sources: Sequence[Var], start: int
    ) -> None:
        super().__init__(roots, sources, tape=tape)
        self.tape, self.ends, self.start = tape, (list(roots), list(sources)), start

    def unroll(self) -> None:
        if self.tape is not None:
            vars(self).pop("steps", None)
            super().__init__(*self.ends)

    def pull_back(self, seeds: Derivatives, so_far: Derivatives = ()) -> list[Var | None]:
        swept = None if so_far else self._sweep(Subgraph.pull_back, seeds)
        return super().pull_back(seeds, so_far) if swept is None else swept

    def push_forward(self, seeds: Derivatives) -> list[Var | None]:
        swept = self._sweep(Subgraph.push_forward, seeds)
        return super().push_forward(seeds) if swept is None else swept

    def _sweep(self, walk: Walk, seeds: Derivatives) -> list[Var | None] | None:
        """The walk's results from a sweep, or None if the tape had to be unrolled instead."""
        tape, sweep = self.tape, None
        needs_ops = context.traces_infinities or lib.hg_recording()
        if tape is not None and not needs_ops and are_plain(seeds):
            sweep = tape.sweep(walk is Subgraph.push_forward)
        if sweep is None:
            self.unroll()
            return None
        with no_grad(), setting(context, "sweep", (sweep, constant(0, (), np.dtype(float)))):
            derivatives = walk(self, seeds)
        older = [] if lib.hg_mode() & lib.HG_NO_GRAD else glue.captures(self.ends[0], self.start)
        if not older:
            return derivatives
        present = [x is not None for x in derivatives]
        swept = _Swept(walk, self.ends, self.start, seeds, present)
        return spread(swept(older, (), [x for x in derivatives if x is not None]), present)


def target_in_graph(target: Var, loss: Var, index: int) -> Var:
    """For `jt.grad(y, x)`: the Var through which all uses of `x` pass, those on a tape too."""
    handle, memory = target._handle, target._memory
    is_lost = memory is not None and (
        memory.has_taped_writes
        or (memory.has_taped_views and handle is not memory.contents._handle)
    )
    inner = off_tape(target)
    if inner is None and handle.flags & lib.HG_EXPORTED and not is_lost:
        # Its call has ended, and the tape with it. The loss may depend on other results of that
        # call.
        subgraph, call = Subgraph([loss], [target]), lib.hg_newest_source(handle)
        others = [loss] if subgraph.roots[0] is None else subgraph.side_inputs()
        is_lost = any(lib.hg_newest_source(x._handle) == call for x in others)
    if is_lost:
        raise LateRefusalError(
            f"grad: at {user_site()}, target {index} was used on a tape in a way that keeps no "
            "gradient by it; take a .copy() of it before it is used and call grad(y, x) inside the "
            "function, or set jt.flags.use_tape = 0"
        )
    return target if inner is None else as_array(inner)


class _Swept(CustomRule):
    """Gives the results of a sweep their derivatives by the Vars from before the call. Only if one
    is asked for is the walk made again, on ordinary ops."""

    label = "derivative through a tape"

    def __init__(
        self, walk: Walk, ends: Any, start: int, seeds: Derivatives, present: list[bool]
    ) -> None:
        self.walk, self.ends, self.start = walk, ends, start
        self.seeds, self.present = list(seeds), present

    def _subgraph(self, older: Sequence[Var]) -> tuple[Subgraph, list[bool]]:
        with enable_grad():
            results = list(compress(self.walk(Subgraph(*self.ends), self.seeds), self.present))
        roots = [y for y in results if y is not None]
        return Subgraph(roots, older, since=self.start), [y is not None for y in results]

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        subgraph, present = self._subgraph(given.arguments)
        return subgraph.pull_back(list(compress(cotangents, present)))

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        subgraph, present = self._subgraph(given.arguments)
        return spread(subgraph.push_forward(tangents), present)
