"""What `compile` may spend on plans: time for recording and trying them, and memory to keep them.

A recording costs several plain calls. So a function has *credit*, which recordings use up and
replays earn. Without credit its Python runs, and it is recorded again at doubling intervals, in
case its paths have begun to repeat. A derivative with many branches is recorded only once it has
taken the same path twice in a row, since a recording costs a hundred of its calls on a tape.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from .._graph.control import live_plan_caches
from .._graph.convert import as_var
from .._graph.engine import glue

if TYPE_CHECKING:
    from .first_call import FirstCall
    from .signature import Arguments
    from .versions import Version

MOST_PLAN_BYTES = 512 << 20  # for all compiled functions together

# Credit is counted in recordings of a large function.
_FIRST_CREDIT, _MOST_CREDIT, _CREDIT_FOR_A_REPLAY = 2.0, 4.0, 1 / 3
_FIRST_INTERVAL = 24  # calls
# A function is large from _MANY_OPS ops on. A path that assumes _MANY_BITS bits of its values costs
# as much credit, and one with twice as many costs double, since it is unlikely to come again.
_MANY_OPS, _MANY_BITS = 2000, 16
_LEAST_PRICE, _LEAST_PRICE_FOR_NEW_STATE = 1 / 64, 1 / 4
_FREE_RETRIES = 2  # while a function fills its caches
_MOST_SIGNATURES_SEEN = 64
# Plans that keep failing are tried only while that takes this share of the Python's time.
_FAILURES_BEFORE_TIMING, _SHARE_FOR_FAILURES = 2, 0.1

uses = itertools.count(1)  # orders the replays of all plans


def _hash_of_inputs(call: Arguments) -> int:
    return hash(tuple(glue.value(as_var(x)).tobytes() for x in call.inputs))


class Budget:
    """One compiled function's credit, and the history that decides when it is recorded."""

    def __init__(self) -> None:
        self.n_replays = 0  # replays since the last call that no plan served
        self._credit = _FIRST_CREDIT
        self._interval, self._calls_waited = _FIRST_INTERVAL, 0
        self._seen: dict[Hashable, None] = {}  # signatures that came while there was no credit
        # The outside state that each of the latest recordings changed, while each has changed some.
        self._changed: list[set[Hashable]] = []
        self._n_failures, self._seconds_for_plans = 0, 0.0
        self._has_met_obstacle = False
        self.has_many_branches = False
        self._paths: tuple[int, ...] = ()  # the paths of the last two calls that ran the Python
        self._inputs: int | None = None  # a hash of the inputs of the last such call

    def may_repeat_path(self, call: Arguments) -> bool:
        is_repeated = len(self._paths) == 2 and self._paths[0] == self._paths[1]
        return not self.has_many_branches or is_repeated or _hash_of_inputs(call) == self._inputs

    @contextlib.contextmanager
    def noting_path(self, call: Arguments) -> Iterator[None]:
        before = glue.paths_taken()
        yield
        if self.has_many_branches:
            self._paths = (*self._paths[-1:], (glue.paths_taken() - before) % 2**64)
            self._inputs = _hash_of_inputs(call)

    def _collect(self) -> None:
        if self.n_replays:
            self._credit = min(self._credit + self.n_replays * _CREDIT_FOR_A_REPLAY, _MOST_CREDIT)
            self.n_replays, self._n_failures, self._seconds_for_plans = 0, 0, 0.0

    def may_try_plans(self) -> bool:
        is_early = bool(self.n_replays) or self._n_failures < _FAILURES_BEFORE_TIMING
        return is_early or self._seconds_for_plans >= 0 or self._credit >= 1

    def note_failed_plans(self, seconds: float) -> None:
        self._collect()
        self._n_failures += 1
        self._seconds_for_plans -= seconds

    def note_python(self, seconds: float) -> None:
        self._seconds_for_plans += _SHARE_FOR_FAILURES * seconds

    def may_record(self, new_signature: Hashable | None) -> bool:
        """Whether to record a call that no plan has served. A signature that comes again needs no
        credit."""
        self._collect()
        if self._credit >= 1 or self._seen.pop(new_signature, False) is None:
            return True
        if new_signature is not None:
            self._seen = dict.fromkeys([*self._seen, new_signature][-_MOST_SIGNATURES_SEEN:])
        self._calls_waited += 1
        if self._calls_waited < self._interval:
            return False
        self._interval, self._calls_waited = 2 * self._interval, 0
        return True

    def note_recording(self, first: FirstCall, is_for_new_state: bool) -> str | None:
        """Charge a recording to the credit. Returns the obstacle to any replay, if there is one."""
        if self._credit >= _MOST_CREDIT:  # its plans have been worth their price
            self._interval = _FIRST_INTERVAL
        obstacle, earlier = first.obstacle, self._changed
        changed = {change.key for change in first.changes}
        self._changed = [*earlier[-_FREE_RETRIES:], changed] if changed else []
        self._n_failures, self._paths, self._inputs = 0, (), None
        if changed and not first.is_sure_to_recur:
            # The call may have filled a cache, and the next one will find it full.
            repeated = [each for each in first.changes if earlier and each.key in earlier[-1]]
            if not repeated and len(earlier) < _FREE_RETRIES:
                self._credit = max(self._credit, 1)
                return None
            obstacle = obstacle or (repeated or first.changes)[0].as_obstacle()
        least = _LEAST_PRICE_FOR_NEW_STATE if is_for_new_state else _LEAST_PRICE
        price = max(least, min(first.n_ops / _MANY_OPS, 1), min(first.n_bits / _MANY_BITS, 2))
        is_in_vain = obstacle is not None or not (first.is_reusable or first.rejects_outside_inputs)
        self._credit = 0 if is_in_vain else max(self._credit - price, 0)
        # A library may have read a file for its own first use, which leaves no change to be seen.
        if first.journal.obstacle and not self._has_met_obstacle and first.n_ops < _MANY_OPS:
            self._credit, self._has_met_obstacle = 1, True
        return obstacle


def keep_within_bytes(newest: Version) -> None:
    """Drop the plans that have gone unused for longest, of any function, but never the newest."""
    newest.recorded_at = next(uses)
    plans = [(plan, cache) for cache in live_plan_caches() for plan in cache.plans()]
    total = sum(plan.nbytes for plan, _ in plans)
    for plan, cache in sorted(plans, key=lambda pair: pair[0].last_use or pair[0].recorded_at):
        if total > MOST_PLAN_BYTES and plan is not newest:
            cache.discard(plan)
            total -= plan.nbytes
