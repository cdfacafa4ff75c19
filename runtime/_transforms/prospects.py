"""Whether a plan would pay for a transform that nobody has asked to compile.

This is the ski rental problem: a function is recorded once its plain calls have spent, on work that
a replay would save, as much as the recording will cost. The estimates come from counts and not from
a clock, so that a program takes the same route, with the same rounding, in every run.
"""

from __future__ import annotations

from typing import NamedTuple

from .._graph.engine import glue, lib


class Work(NamedTuple):
    """What the process has done so far, or in one call; or the microseconds for one of each."""

    ops: float  # built in the graph
    taped_ops: float
    planned_ops: float  # for the bodies of loops and the like
    hooks: float
    hooks_in_python: float
    bytes: float  # of the results of ops

    @classmethod
    def so_far(cls) -> Work:
        return cls._make(glue.work_done())

    def microseconds(self, prices: Work) -> float:
        return sum(count * price for count, price in zip(self, prices))


_SAVED, _SAVED_BESIDES = Work(2, 0.06, 20, 0.02, 2, 1e-5), 50
_RECORDED, _RECORDED_BESIDES = Work(20, 60, 20, 0.5, 10, 2e-5), 1500
_HARDLY_NOTICED = 20_000  # microseconds; a recording this cheap is made on half the evidence
_LEAST_CALLS = 3  # the first has its check, and the second may still fill caches
_MOST_OPS = 30_000  # of a recording, whose graph must fit in memory
_OPS_FOR_A_TAPED_OP = 3  # with its derivative
_MOST_MISSES = 4  # calls that try plans in vain, beyond the number of replays


class Prospects:
    """Adds up what replays would have saved in one function's plain calls."""

    def __init__(self) -> None:
        self.would_pay = False  # whether a recording would now pay
        self._n_calls, self._saving = 0, 0.0  # of the plain calls since the last recording
        self._price_factor = 1  # it doubles with each recording, until replays have paid
        self._calls_to_pay = 0.0  # the replays that would pay for the last recording
        self._n_misses = 0

    def note_plain_call(self, before: Work) -> None:
        work = Work._make(now - then for now, then in zip(glue.work_done(), before))
        saving = _SAVED_BESIDES + work.microseconds(_SAVED)
        cost = _RECORDED_BESIDES + work.microseconds(_RECORDED)
        self._saving += saving if self._n_calls else 0
        self._n_calls += 1
        evidence = self._saving + min(self._saving, _HARDLY_NOTICED)
        self.would_pay = (
            self._n_calls >= _LEAST_CALLS
            and evidence >= cost * self._price_factor
            and work.ops + _OPS_FOR_A_TAPED_OP * work.taped_ops <= _MOST_OPS
            and work.bytes <= lib.hg_memory_budget()  # a plan evicts nothing
        )
        self._calls_to_pay = cost / saving

    def note_recording(self) -> None:
        self.would_pay, self._saving, self._n_misses = False, 0.0, 0
        self._price_factor *= 2

    def note_replays(self, count: int) -> None:
        self._n_misses = max(self._n_misses - count, 0)
        if count >= self._calls_to_pay:
            self._price_factor = 1

    def note_miss(self) -> bool:
        """Note a call that tried plans in vain. Returns whether they are still worth trying."""
        self._n_misses += 1
        return self._n_misses <= _MOST_MISSES
