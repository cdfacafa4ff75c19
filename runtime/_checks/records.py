"""What earlier checks have found out about a function, and when it is due for another."""

from __future__ import annotations

import functools
import math
import time
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from .._graph.alarms import NOT_FINITE, Alarm
from .._graph.sameness import contents_of
from .._graph.wrapper import Wrapper
from .._program.tape import Taping

# After a check has found nothing, its alarm rests for this many times what the check took. The
# factor doubles each time.
_REST = 200
# A tie may be harmless only because another parameter is zero too, as at the start of a fit.
_CHECKS_BEFORE_REST = 3
_MOST_COUNTS, _MOST_SIGNATURES = 3, 16  # further ones share one rest period
_DEEPEST = 4  # of the functions that a function wraps


def _rest_key(alarm: Alarm, count: int) -> Hashable:
    """The key of an alarm's rest period. In `(x == last).all()`, a tie of all elements has another
    key than a tie of some."""
    return (alarm, "all") if 1 < alarm.size <= count else alarm


def _checks_to_rest(alarms: dict[Alarm, int]) -> Iterator[tuple[Hashable, int]]:
    """For each alarm, its key and the number of harmless checks after which it rests."""
    # A test of convergence is met nearly at some steps, and exactly at others.
    near = {alarm.cause for alarm in alarms if not (alarm.is_exact or alarm.size)}
    for alarm, count in alarms.items():
        key = _rest_key(alarm, count)
        is_exact = (alarm.is_exact and alarm.cause not in near) or key is not alarm
        yield key, _CHECKS_BEFORE_REST * is_exact


class Record:
    """What is known of one function's code. An alarm that was found harmless *rests*: for a while,
    it starts no check."""

    def __init__(self) -> None:
        self.obstacle: str | None = None  # why the function must not be run again
        self.needs_vars = False  # it does not run on plain arrays
        self.has_effects = False  # on objects that were there before it, as far as is known
        self.is_meant = False  # its derivative is not expected to agree with its values
        self.has_solver = False  # whose error may show in the differences of its values
        self.generators: list[Any] = []  # the random generators that it draws from
        self.anchors: list[Any] = []  # weak references, which end the record with its code
        self.taping = Taping()
        self._signatures: set[Hashable] = set()
        self._counts: set[int] = set()  # of NOT_FINITE; a new count means a new place
        self._rests: dict[Hashable, tuple[float, int]] = {}  # until when, after how many checks

    def _is_due(self, key: Hashable) -> bool:
        rest = self._rests.get(key)
        return rest is None or time.monotonic() >= rest[0]

    def _n_checks(self, key: Hashable) -> int:
        return self._rests.get(key, (0, 0))[1]

    def _rest(self, key: Hashable, seconds: float, n_without_rest: int = 0) -> None:
        n_checks = self._n_checks(key) + 1
        factor = 0 if n_checks < n_without_rest else _REST * 2 ** (n_checks - 1)
        self._rests[key] = time.monotonic() + factor * seconds, n_checks

    def is_first(self, signature: Hashable, function: Hashable) -> bool:
        """Whether this signature is due for a first check. `function` is from `identity_of`, and
        matters because another function with the same code may use other generators."""
        if ((signature, function) if self.generators else signature) in self._signatures:
            return False
        return len(self._signatures) < _MOST_SIGNATURES or self._is_due("signatures")

    def note_checked(self, signature: Hashable, function: Hashable, seconds: float) -> None:
        if len(self._signatures) < _MOST_SIGNATURES:
            self._signatures.add((signature, function) if self.generators else signature)
        else:
            self._rest("signatures", seconds)

    def awaits(self, alarm: Alarm) -> bool:
        """Whether this alarm could start a check."""
        return alarm.size > 1 or self._is_due(alarm)

    def due(self, alarms: dict[Alarm, int]) -> dict[Alarm, int]:
        """The alarms that are due to start a check."""
        return {
            alarm: count
            for alarm, count in alarms.items()
            if self._is_due(_rest_key(alarm, count))
            or (alarm is NOT_FINITE and self._is_new_count(count))
        }

    def _is_new_count(self, count: int) -> bool:
        return count not in self._counts and len(self._counts) < _MOST_COUNTS

    def would_rest(self, alarms: dict[Alarm, int]) -> bool:
        """Whether `note_harmless` would start a rest for any of these alarms."""
        return any(self._n_checks(key) + 1 >= least for key, least in _checks_to_rest(alarms))

    def note_harmless(
        self, alarms: dict[Alarm, int], seconds: float, isolated: frozenset[str] = frozenset()
    ) -> None:
        """Let alarms rest after a check that took `seconds`, except those with an `isolated` cause.
        Their special case was really taken, and may matter once another argument has changed."""
        for alarm, (key, least) in zip(alarms, _checks_to_rest(alarms)):
            if alarm.cause in isolated:
                self._rests.pop(key, None)
            else:
                self._rest(key, seconds, least)
        if NOT_FINITE in alarms:
            self._counts.add(alarms[NOT_FINITE])

    def note_harmful(self, alarms: dict[Alarm, int]) -> None:
        for alarm, count in alarms.items():
            self._rests.pop(_rest_key(alarm, count), None)
        self._counts.clear()

    def ignore(self, alarm: Alarm) -> None:
        self._rests[alarm] = math.inf, 0


_records: dict[Hashable, Record] = {}


def _code_of(function: Any, depth: int = 0) -> Iterator[Any]:
    """The code objects, classes and names that identify a function and those that it wraps."""
    kind: Any = type(function)
    inner: Any = ()
    if issubclass(kind, Wrapper):
        yield function._recipe[0]
        inner, depth = [function._recipe[1]], depth - 1
    elif kind is types.FunctionType:
        yield function.__code__
        inner = map(contents_of, function.__closure__ or ())
    elif kind is types.CodeType:
        yield function
    elif kind is types.MethodType:
        inner = function.__func__, function.__self__
    elif kind is functools.partial:
        inner = function.func, *function.args
    else:
        yield kind
        if kind.__module__.startswith("hatchgrad.interop"):
            inner = vars(function).values()
        elif kind.__module__.partition(".")[0] in ("builtins", "hatchgrad", "numpy"):
            yield getattr(function, "__name__", "")
    for part in inner if depth < _DEEPEST else ():
        if callable(part):
            yield from _code_of(part, depth + 1)


def identity_of(function: Any) -> Hashable:
    """A key for the function within any transforms, or for the object whose method it is."""
    while isinstance(function, Wrapper):
        function = function._recipe[1]
    if type(function) is types.FunctionType:  # the next closure often gets the same id
        return weakref.ref(function)
    return id(function.__self__ if type(function) is types.MethodType else function)


def record_of(op: str, *functions: Any) -> Record:
    """The record for a transform of these functions. All functions with the same code share it,
    such as the closures of one `def`."""
    parts = [part for function in functions for part in _code_of(function)]
    key = op, *[part if type(part) is str else id(part) for part in parts]
    if (record := _records.get(key)) is None:
        record, records = Record(), _records
        records[key] = record
        record.anchors = [
            weakref.ref(part, lambda _: records.pop(key, None))
            for part in parts
            if type(part) is not str
        ]
    return record
