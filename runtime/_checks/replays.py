"""The alarms of a compiled function's plan. When one is due, the Python runs and checks itself."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._graph.alarms import COUNTS, Alarm, SpecialPointError, Watch, note_traced_derivative
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.spec import Array
from .._graph.var import Var
from .records import Record, pattern_of

Result = TypeVar("Result")


class AlarmRaised(BaseException):
    """A plan has met what may be a special point, so its results are not to be used."""

    def __init__(
        self, replays: Replays, alarms: dict[Alarm, int], inputs: Sequence[Array] = ()
    ) -> None:
        self.replays, self.alarms, self.inputs = replays, alarms, inputs
        self.was_special = False

    def settle(self, run_python: Callable[[], Any]) -> Any:
        watch, start = Watch(), time.monotonic()
        watch.insists = True
        try:
            with watch.scope():
                result = run_python()
        except Exception as error:
            error.__suppress_context__ |= error.__context__ is self  # the alarm is no error
            raise
        if watch.limits:
            self.was_special = True
            self.replays.record.note_harmful(self.alarms)
        else:
            pattern, seconds = pattern_of(self.inputs), time.monotonic() - start
            self.replays.record.note_harmless(self.alarms, pattern, seconds, watch.isolated)
            self.replays.harmless_inputs = self.inputs if watch.isolated else None
        return result


class Replays:
    """Watches the replays of one plan. `watch` and `seconds` are from the plan's recording."""

    def __init__(self, watch: Watch, seconds: float) -> None:
        self.alarms, self.has_derivative = tuple(watch.before), watch.has_derivative
        self.record, self._seconds = Record(), seconds
        self._recording: Watch | None = watch
        self.needs_watch = False
        # The inputs of the latest run whose isolated ties were harmless. They need no second check.
        self.harmless_inputs: Sequence[Array] | None = None
        # A plan without a derivative hands on the ties that it was recorded at.
        self._ties_of_path = () if self.has_derivative else tuple(watch.ties)
        self.read = operator.itemgetter(*(alarm.counter for alarm in self.alarms))

    def run(self, compute: Callable[[], Result]) -> tuple[Result, dict[Alarm, int]]:
        """Run the plan, and return its alarms too. The counters alone are cheaper than a watch, but
        an outer transform or a rule at tied vectors needs a watch."""
        if context.watch is None and not self.needs_watch:
            before = self.read(COUNTS)
            try:
                return compute(), self.since(before)
            except SpecialPointError:
                self.needs_watch = True
        watch = Watch()
        for alarm in self.alarms:
            watch.listen_for(alarm)
        for alarm in self._ties_of_path:
            watch.note(alarm)
        if self.has_derivative:
            note_traced_derivative()
        with watch.scope():
            return compute(), watch.alarms()

    def since(self, before: Any) -> dict[Alarm, int]:
        """The alarms that were raised since `read` gave `before`, and how often."""
        if self.read(COUNTS) == before:
            return {}
        counts = zip(self.alarms, before if len(self.alarms) > 1 else (before,))
        return {x: COUNTS[x.counter] - n for x, n in counts if COUNTS[x.counter] != n}

    def raise_if_due(self, alarms: dict[Alarm, int], inputs: Sequence[Any]) -> None:
        """Raise `AlarmRaised` if any alarm of a run on these inputs is due."""
        if (recording := self._recording) is not None:  # this run is that of the recorded call
            self._recording, alarms = None, {**recording.ties, **alarms}
            if not recording.has_unchecked:
                pattern = pattern_of(inputs if alarms else ())
                self.record.note_harmless(alarms, pattern, self._seconds, recording.isolated)
                return
        if not (alarms and self.has_derivative) or lib.hg_mode() & lib.HG_UNCHECKED:
            return
        if not self.record.is_due(alarms, pattern_of(inputs)):
            return
        values = [glue.value(x) if type(x) is Var else x for x in inputs]
        known = self.harmless_inputs
        if known is None or not all(map(np.array_equal, known, values)):
            raise AlarmRaised(self, alarms, list(map(np.array, values)))
