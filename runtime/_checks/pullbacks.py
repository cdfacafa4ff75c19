"""The check of `vjp`, whose cotangents come after the call."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from .._graph import reads
from .._graph.alarms import NOT_FINITE, Alarm, Watch, note_traced_derivative
from .._graph.engine import glue
from .._graph.var import Var
from .._program.subgraph import or_zeros
from .._program.trace import Trace
from .check import Check, Derivative, is_checking, is_traced
from .examination import aside, cannot_run_again, pulled_back
from .limits import Walk
from .problem import like
from .records import outside_values
from .subgraphs import require_finite_tangents


class Pullback:
    """One traced call, whose cotangents are checked as they are pulled back."""

    def __init__(self, derivative: Derivative, args: Any, kwargs: Any) -> None:
        self.check, traces = Check(derivative, args, kwargs), []
        self.check.keeps_traces = True

        def keep(trace: Trace) -> list[Var]:
            traces.append(trace)
            return []

        self.check.run(keep, wants_value=False)
        self.trace: Trace = traces[-1]
        self.watch = self.check.watch
        if not self.check.is_special:
            self.check.examination = None  # with its copies of the arguments
        self.variables = outside_values(derivative.function)

    def _listening(self) -> Watch:
        """A watch for a walk, which also computes what the call has left pending."""
        watch = Watch(self.check.record)
        if self.watch is not None:
            watch.reads_one_triangle, watch.width = self.watch.reads_one_triangle, self.watch.width
            for alarm in self.watch.before:
                watch.listen_for(alarm)
        return watch

    def _limit(self, walk: Walk) -> list[Var]:
        note_traced_derivative()
        with Watch(is_extra=True).scope():
            direct = walk(self.trace)
            with aside():
                limit = self.check.examined().neighbourhood.limit(walk, self.trace.roots, direct)
                glue.evaluate([x for x in limit.derivatives if not reads.is_unknown(x)])
                return list(map(like, direct, limit.derivatives))

    def push(self, seeds: Sequence[Var | None]) -> list[Var]:
        """The limit in forward mode."""
        return self._limit(lambda trace: or_zeros(trace.subgraph.push_forward(seeds), trace.roots))

    def __call__(self, seeds: Sequence[Var | None]) -> list[Var]:
        def walk(trace: Trace) -> list[Var]:
            return or_zeros(trace.subgraph.pull_back(seeds), trace.sources)

        if self.check.is_special:
            return self._limit(walk)
        if not is_checking() or self.watch is None:
            return walk(self.trace)
        watch = self._listening()
        with watch.scope():
            direct = walk(self.trace)
            is_urgent = watch.may_be_raised_along(self.trace.subgraph)
            if is_urgent and not is_traced(direct):
                glue.evaluate(direct)
        if not is_traced(direct):
            mended = self._judge(walk, direct, watch)
            return direct if mended is None else list(map(like, direct, mended))
        note_traced_derivative()
        if watch.n_directions:
            return self.check.traced_limit(walk, self.trace.roots, direct, watch)
        return direct

    def outside_graph(self, compute: Callable[[Trace], Any]) -> tuple[Any, bool]:
        """Compute a derivative that is no Var. Returns it, and whether it needs the limit
        instead."""
        watch = self._listening()
        with watch.scope():
            result = compute(self.trace)
        if self.watch is not None and not self.check.is_special and self._due(watch):
            with Watch(is_extra=True).scope():
                glue.evaluate(direct := pulled_back(self.trace))
            self.check.examined().neighbourhood.traces = {}
            self.check.is_special = self._judge(pulled_back, direct, watch) is not None
        return result, self.check.is_special

    def _due(self, watch: Watch) -> dict[Alarm, int]:
        alarms = {**self.check.unjudged, **watch.alarms()}
        return alarms if self.check.is_due(watch, alarms) else {}

    def _judge(self, walk: Walk, direct: list[Var], watch: Watch) -> list[Var] | None:
        if not (alarms := self._due(watch)):
            return None
        check, trace, start, mended = self.check, self.trace, time.monotonic(), None
        obstacle = check.record.obstacle
        if obstacle is None and self._has_changed():
            obstacle = "a variable that it uses has been assigned since it was called"
        with aside():
            if obstacle is None:
                mended = check.examined().judge(walk, trace.roots, direct, None, alarms, watch)
            elif exact := [alarm for alarm in alarms if alarm.is_exact]:
                raise cannot_run_again(check.derivative.op, exact[0], obstacle)
            elif NOT_FINITE in alarms:
                require_finite_tangents(check.derivative.op, trace.subgraph, trace.sources, direct)
        if mended is not None:
            check.note_limit(alarms, watch)
        elif obstacle is None:
            check.examined().note_harmless(walk, alarms, check.pattern, watch, start)
        else:
            check.record.note_harmless(alarms, check.pattern, time.monotonic() - start)
        return mended

    def _has_changed(self) -> bool:
        now = outside_values(self.check.derivative.function)
        return len(now) != len(self.variables) or any(
            a is not b for a, b in zip(now, self.variables)
        )
