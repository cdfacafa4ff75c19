"""What earlier checks have found out about a function, and when it is due for another."""

from __future__ import annotations

import functools
import time
import types
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from .._graph.alarms import Alarm
from .._graph.engine import glue
from .._graph.sameness import contents_of
from .._graph.var import Var
from .._graph.wrapper import Wrapper
from .._program.tape import Taping

# After a check has found nothing, its alarm rests for this many times what the check took. The
# factor doubles each time that a rest has run out.
_REST = 200
# This many counts of an alarm, patterns (see `pattern_of`) and signatures get a check each. Further
# ones wait until a rest has run out.
_MOST_COUNTS, _MOST_PATTERNS, _MOST_SIGNATURES = 3, 16, 16
_DEEPEST = 4  # of the functions that a function wraps


def pattern_of(values: Iterable[Any]) -> int:
    """A hash of where these numbers and arrays have zeros and ones.

    Those are the values that special points are made of, and that switch terms on and off. So an
    alarm that was harmless with one pattern may matter with another.
    """
    return glue.zeros_and_ones([glue.value(x) if type(x) is Var else x for x in values])


class _Rest:
    """A time in which no check is due."""

    def __init__(self) -> None:
        self._end, self._factor = 0.0, _REST

    def is_over(self) -> bool:
        return time.monotonic() >= self._end

    def renew(self, seconds_of_check: float) -> None:
        if self.is_over():
            self._end = time.monotonic() + self._factor * seconds_of_check
            self._factor *= 2


class _Clearance:
    """The calls in which one alarm was found harmless. It *rests* in others that are like them:
    those with the same pattern, which raise it as many times."""

    def __init__(self, alarm: Alarm) -> None:
        self._alarm, self._rest = alarm, _Rest()
        self._counts: dict[Hashable, set[int]] = {}

    def _key(self, count: int, pattern: int) -> Hashable:
        # In `(x == last).all()`, a tie of all elements is unlike a tie of some.
        is_whole = 1 < self._alarm.size <= count
        has_room = (pattern, is_whole) in self._counts or len(self._counts) < _MOST_PATTERNS
        return (pattern, is_whole) if has_room else is_whole

    def covers(self, count: int, pattern: int) -> bool:
        counts = self._counts.get(self._key(count, pattern), ())
        # Counts that keep changing, as those of a clipped quantity do, tell nothing.
        return (count in counts or len(counts) == _MOST_COUNTS) and not self._rest.is_over()

    def add(self, count: int, pattern: int, seconds: float) -> None:
        counts = self._counts.setdefault(self._key(count, pattern), set())
        if len(counts) < _MOST_COUNTS:
            counts.add(count)
        self._rest.renew(seconds)


class Record:
    """What is known of one function's code."""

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
        self._rest_of_signatures = _Rest()
        self._clearances: dict[Alarm, _Clearance] = {}

    @property
    def may_differ(self) -> bool:
        """Whether a right derivative may differ from the function's differences."""
        return self.is_meant or self.has_solver

    def is_first(self, signature: Hashable, function: Hashable) -> bool:
        """Whether this signature is due for a first check. `function` is from `identity_of`, and
        matters because another function with the same code may use other generators."""
        if ((signature, function) if self.generators else signature) in self._signatures:
            return False
        return len(self._signatures) < _MOST_SIGNATURES or self._rest_of_signatures.is_over()

    def note_checked(self, signature: Hashable, function: Hashable, seconds: float) -> None:
        if len(self._signatures) < _MOST_SIGNATURES:
            self._signatures.add((signature, function) if self.generators else signature)
        else:
            self._rest_of_signatures.renew(seconds)

    def is_due(self, alarms: dict[Alarm, int], pattern: int) -> bool:
        """Whether any of these alarms is to start a check. `pattern` is from `pattern_of`."""
        cleared = self._clearances
        return not all(
            alarm in cleared and cleared[alarm].covers(count, pattern)
            for alarm, count in alarms.items()
        )

    def note_harmless(
        self,
        alarms: dict[Alarm, int],
        pattern: int,
        seconds: float,
        isolated: frozenset[str] = frozenset(),
    ) -> None:
        """Let alarms rest after a check that took `seconds`, except those with an `isolated` cause.
        Their special case was really taken, and may matter once another argument has changed."""
        for alarm, count in alarms.items():
            if alarm.cause not in isolated:
                self._clearances.setdefault(alarm, _Clearance(alarm)).add(count, pattern, seconds)

    def note_harmful(self, alarms: dict[Alarm, int]) -> None:
        for alarm in alarms:
            self._clearances.pop(alarm, None)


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


def outside_values(function: Any) -> list[Any]:
    """The values of the outside variables that a function names, and of the numbers and arrays in
    those."""
    while isinstance(function, Wrapper):
        function = function._recipe[1]
    (watched,) = glue.watch([function])
    bound = [value for _, _, value in getattr(watched, "bindings", None) or ()]
    return bound + (getattr(watched, "values", None) or [])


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
