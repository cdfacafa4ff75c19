"""Takes a derivative, and checks it if the function is new or the call has raised an alarm."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads, tree
from .._graph.alarms import LIMIT_TAKEN, NO_LIMIT, NOT_FINITE, Alarm, Watch
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates, is_generator
from .._graph.refusals import CannotRunAgain
from .._graph.spec import as_ints
from .._graph.var import Var
from .._ops.elementwise import where
from .._ops.ties import raising
from .._program.tape import Taping
from .._program.trace import Argnums, Trace, trace_arguments
from .examination import Examination, MismatchError, Probe, aside, pulled_back
from .extra_runs import on_examples
from .limits import Neighbourhood, Walk
from .problem import Problem, like
from .records import identity_of, outside_values, pattern_of, record_of
from .subgraphs import require_finite_tangents

_NO_DRAWS = SavedStates()
# A first check waits until these modes end. Where check_finite would stop the call, a plain run
# might go on for ever. And a profile or a hook is to show the call as it usually is.
_DEBUGGING: int = lib.HG_CHECK_FINITE | lib.HG_HOOKED | lib.HG_PROFILED


class Derived(NamedTuple):
    result: Any
    aux: Any
    derivatives: list[Var]


def is_checking() -> bool:
    """Whether derivatives are checked now. Those within a rule that is being recorded are not."""
    is_in_rule = context.records_callback or context.is_transposing
    return not (is_in_rule or lib.hg_mode() & lib.HG_UNCHECKED)


def _signature(arguments: Sequence[Any]) -> Hashable:
    """The shapes, dtypes, strings and bools of the arguments, and the classes of the others."""
    parts: list[Hashable] = []
    for leaf in arguments:
        kind: Any = type(leaf)
        if kind is Var:
            parts.append((leaf._dims, leaf.dtype))
        elif kind is float:
            parts.append(((), np.dtype(float)))
        elif kind.__module__ == "numpy" and hasattr(kind, "dtype"):
            parts.append((leaf.shape, leaf.dtype))
        else:
            parts.append(leaf if kind is str or kind is bool else kind.__name__)
    return tuple(parts)


def is_traced(variables: Sequence[Any]) -> bool:
    if context.shows_examples and not lib.hg_recording():
        return False
    return any(type(x) is Var and x._handle.flags & reads.TRACED for x in variables)


class Derivative:
    """What a transform such as `grad` takes of a function. `walk` gives it from a trace."""

    def __init__(
        self,
        op: str,
        function: Callable[..., Any],
        argnums: Argnums,
        has_aux: bool,
        is_gradient: bool = False,
    ) -> None:
        self.op, self.function, self.argnums, self.has_aux = op, function, argnums, has_aux
        self.is_gradient = is_gradient  # if so, the walk is its own probe
        self.record, self.identity = record_of(op, function), identity_of(function)
        self.taping: Taping | None = self.record.taping

    def trace(self, args: Any, kwargs: Any) -> Trace:
        watch = context.watch  # it may want to see each op, for `explain`
        is_watched = watch is not None and (watch.branches, watch.report) != (None, None)
        taping = None if is_watched else self.taping
        return trace_arguments(
            self.op, self.function, self.argnums, self.has_aux, args, kwargs, taping
        )

    def problem(self, args: Any, kwargs: Any) -> Problem:
        positions = {i % max(len(args), 1) for i in as_ints(self.op, "argnums", self.argnums)}
        is_primal = tuple(index in positions for index in range(len(args))), False
        return Problem(self.function, (args, kwargs), is_primal, self.trace, self.has_aux)


class Check:
    """One call of a `Derivative`."""

    examination: Examination | None = None  # made when it is needed
    is_special = False  # the limit was taken
    keeps_traces = False  # keep the traces at nearby points, for a pullback's walks
    watch: Watch | None = None

    def __init__(self, derivative: Derivative, args: Any, kwargs: Any) -> None:
        self.derivative, self.record = derivative, derivative.record
        self.args, self.kwargs = args, kwargs
        self.draws = _NO_DRAWS
        self.unjudged: dict[Alarm, int] = {}  # the alarms that wait for a pullback

    def examined(self, problem: Problem | None = None) -> Examination:
        if self.examination is None:
            problem = problem or self.derivative.problem(self.args, self.kwargs)
            draws = SavedStates() if self.draws is _NO_DRAWS else self.draws
            self.examination = Examination(self.derivative.op, problem, self.record, draws)
        return self.examination

    @functools.cached_property
    def pattern(self) -> int:
        """The `pattern_of` the arguments, and of what the function reads from outside."""
        outside = [x for x in outside_values(self.derivative.function) if type(x) is not Var]
        return pattern_of([*tree.leaves((self.args, self.kwargs)), *outside])

    def is_due(self, watch: Watch, alarms: dict[Alarm, int]) -> bool:
        """Whether these alarms of the call are to start a check."""
        return bool(alarms) and (watch.insists or self.record.is_due(alarms, self.pattern))

    def run(self, walk: Walk, wants_value: bool = True) -> Derived:
        """Take the derivative, and check it if that is due. One that can raise an alarm is computed
        at once, since only that shows the alarm."""
        if not is_checking():
            trace = self.derivative.trace(self.args, self.kwargs)
            derived = Derived(trace.result, trace.aux, walk(trace))
            is_in_rule = context.records_callback or context.is_transposing
            is_urgent = trace.subgraph.has_pole() and not (is_in_rule or lib.hg_recording())
            del trace
            wanted = derived.derivatives + tree.leaves(derived.result) * wants_value
            # Compute now. If read later with checks on, a derivative at tied vectors would raise.
            if is_urgent and not is_traced(wanted):
                glue.evaluate(wanted)
            return derived
        record = self.record
        watch = self.watch = Watch(record)
        watch.margins = glue.Margins()
        leaves = self.args
        if len(leaves) == 1 and type(leaves[0]) is np.ndarray and not self.kwargs:  # the usual call
            signature: Hashable = ((leaves[0].shape, leaves[0].dtype),)
            has_traced = False
        else:
            leaves = tree.leaves((self.args, self.kwargs))
            signature, has_traced = _signature(leaves), is_traced(leaves)
        if record.generators:
            self.draws = SavedStates([*record.generators, *filter(is_generator, leaves)])
        if record.is_first(signature, self.derivative.identity) or watch.report is not None:
            is_put_off = watch.is_extra or lib.hg_mode() & _DEBUGGING
            watch.is_first = watch.report is not None or not is_put_off
        if lib.hg_recording() or context.assumptions is not None or has_traced:
            return self._run_traced(walk, watch, signature)
        if watch.is_first:
            self._rehearse()
        if not record.has_effects or record.needs_vars or tree.vars_in(leaves):
            return self._run_now(walk, wants_value, watch, signature)
        entry = reads.storing_calls, threading.get_ident(), lib.hg_next_serial()
        with glue.Scope(entries=(entry,)):
            return self._run_now(walk, wants_value, watch, signature)

    def _rehearse(self) -> None:
        with contextlib.suppress(Exception):  # such as bad arguments, which the call will report
            examination = self.examined()
            with aside():
                examination.rehearse()

    def _run_now(self, walk: Walk, wants_value: bool, watch: Watch, signature: Hashable) -> Derived:
        record, probe = self.record, None
        with watch.scope():
            trace: Any = self.derivative.trace(self.args, self.kwargs)
            watch.note_searches()
            derived = Derived(trace.result, trace.aux, walk(trace))
            is_urgent = watch.may_be_raised_along(trace.subgraph)
            is_due = watch.is_first or (watch.ties and self.is_due(watch, watch.alarms()))
            if not (is_urgent or is_due):
                return derived
            # The results are traced if the function has captured a traced Var.
            if is_traced(derived.derivatives + trace.roots):
                return derived
            if is_due and not self.derivative.is_gradient:
                with aside():
                    probe = self.examined().probe(trace, trace.is_forward, watch)
            if not record.obstacle:
                trace = None  # so that each residual is freed when it has been used
            if is_urgent:
                glue.evaluate(derived.derivatives + tree.leaves(derived.result) * wants_value)
        alarms = watch.alarms()
        if not (watch.is_first or self.is_due(watch, alarms)):
            return derived
        if self.derivative.is_gradient:
            probe = Probe(derived.derivatives.copy())
        start, examination = time.monotonic(), self.examined()
        with aside():
            if trace is not None and NOT_FINITE in alarms:
                require_finite_tangents(self.derivative.op, trace.subgraph, trace.sources, None)
            derived = self._judged(examination, walk, derived, probe, alarms, watch)
        # A special point that has raised no alarm would go unnoticed at the next call.
        if watch.is_first and (alarms or not self.is_special):
            record.note_checked(signature, self.derivative.identity, time.monotonic() - start)
        return derived

    def _judged(
        self,
        examination: Examination,
        walk: Walk,
        derived: Derived,
        probe: Probe | None,
        alarms: dict[Alarm, int],
        watch: Watch,
    ) -> Derived:
        start, direct = time.monotonic(), derived.derivatives
        if self.keeps_traces:  # there is no cotangent yet
            if probe is None:
                self.unjudged = alarms
                if watch.report is not None:
                    watch.report.append(examination.without_differences())
                return derived
            walk, direct = pulled_back, probe.derivatives.copy()
            examination.keeps_symmetry = watch.reads_one_triangle
            examination.neighbourhood.traces = {}
        results = tree.leaves(derived.result)
        mended = examination.judge(walk, results, direct, probe, alarms, watch)
        if watch.report is not None:
            watch.report += examination.findings
        if mended is None:
            examination.note_harmless(walk, alarms, self.pattern, watch, start)
            return derived
        self.is_special = True
        self.note_limit(alarms, watch, walk)
        if self.keeps_traces:
            return derived
        glue.evaluate(mended)
        return derived._replace(derivatives=list(map(like, direct, mended)))

    def note_limit(self, alarms: dict[Alarm, int], watch: Watch, walk: Walk = pulled_back) -> None:
        self.record.note_harmful(alarms)
        causes = {alarm: alarm.cause for alarm in alarms}
        is_reported = watch.report is not None and NOT_FINITE in alarms
        if is_reported and (line := self.examined().line_of_infinity(walk)):
            causes[NOT_FINITE] += f" at {line}"
        for each in watch.chain():
            each.limits += tuple(causes.values()) or ("a slope that the differences contradict",)

    # ---- Inside vmap, compile and the loops ----

    def _run_traced(self, walk: Walk, watch: Watch, signature: Hashable) -> Derived:
        """Take a derivative that has no values yet. The transform around this call sees its alarms
        once it has. See traced.py."""
        around = watch.outer
        is_replayed = around is not None and around.is_replayed
        is_checked = False
        if watch.is_first and not watch.n_directions:
            is_checked = self._check_example(walk, watch, signature)
        for each in watch.chain():
            each.draws = each.draws or SavedStates()
            for generator in self.record.generators:
                each.draws.add(generator)
        self.draws, self.examination = SavedStates(self.record.generators), None
        watch.is_first, watch.is_replayed = False, is_replayed and not is_checked
        with watch.scope():
            trace = self.derivative.trace(self.args, self.kwargs)
            watch.note_searches()
            derived = Derived(trace.result, trace.aux, walk(trace))
        if watch.limits or watch.ties or watch.may_be_raised_along(trace.subgraph):
            for each in watch.chain():
                each.has_derivative = True
                each.has_unchecked |= not (is_checked and is_replayed)
        if watch.n_directions and derived.derivatives:
            return derived._replace(
                derivatives=self.traced_limit(walk, trace.roots, derived.derivatives, watch)
            )
        return derived

    def traced_limit(
        self, walk: Walk, results: list[Var], direct: list[Var], watch: Watch
    ) -> list[Var]:
        examination = self.examined()
        near = Neighbourhood(examination.problem, examination.runs, watch.reads_one_triangle, True)
        near.width = watch.width
        with aside():
            limit = near.limit(walk, results, direct, watch.n_directions)
            # The first round only asks whether the second is needed.
            is_needed = limit.is_taken | (~limit.is_confirmed & (watch.n_directions == 1))
            always = raising(LIMIT_TAKEN, is_needed, is_needed | ~is_needed)
            always = raising(NO_LIMIT, ~limit.is_confirmed, always)
            return [like(d, where(always, x, d)) for d, x in zip(direct, limit.derivatives)]

    def _check_example(self, walk: Walk, watch: Watch, signature: Hashable) -> bool:
        """Check a call on the examples that are being traced. False if that cannot be done."""
        inner, extra = Check(self.derivative, self.args, self.kwargs), Watch(is_extra=True)

        def run() -> None:
            own = Watch(self.record)
            own.is_first, own.margins = True, glue.Margins()
            inner._run_now(walk, True, own, signature)

        try:
            with aside():
                problem = self.derivative.problem(self.args, self.kwargs).on_examples()
            inner.args, inner.kwargs = problem.arguments
            inner.keeps_traces, inner.draws = self.keeps_traces, self.draws
            examination = inner.examined(problem)
            with on_examples():
                inner._rehearse()
                examination.runs.run(run, problem.roots if examination.has_effects else None, extra)
        except MismatchError:
            raise
        except (Exception, CannotRunAgain):  # an example need not be a valid argument
            if self.record.obstacle:
                self.record.note_checked(signature, self.derivative.identity, 0.0)
            return False
        for each in watch.chain():
            each.limits += extra.limits
            each.isolated |= extra.isolated
        return True
