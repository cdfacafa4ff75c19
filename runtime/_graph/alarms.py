"""Alarms: the signs that a derivative may have been taken at a special point.

At a special point, the path that the code takes lacks the function's derivative. A kernel raises an
alarm by adding to a counter of the engine, so that this works inside plans and loops too. Python
tells the `Watch` of the running call directly. _checks/ decides what follows.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .context import context
from .engine import ffi, glue, lib
from .generators import SavedStates
from .refusals import LateRefusalError
from .sites import describe_position, is_called_by, is_standard_code, user_position, user_site

if TYPE_CHECKING:
    from .._checks.records import Record
    from .._program.subgraph import Subgraph
    from .var import Var

COUNTS = memoryview(ffi.buffer(lib.hg_alarm_counts(), 8 * lib.HG_ALARM_COUNT)).cast("q")
WITHOUT_CHECK = "set jt.flags.check_gradients = 0 to take the gradient of the path as it is"


@dataclass(eq=False)
class Alarm:
    """One possible sign of a special point, such as a tie in one comparison."""

    cause: str  # for messages, with the line if that is known
    counter: int  # its index in COUNTS
    # Whether the alarm marks one exact point, or a long search. Other alarms are mostly kinks, or
    # tests for convergence.
    is_exact: bool = False
    size: int = 0  # of the arrays that the comparison tests for equality, or 0
    has_tolerance: bool = False  # as `abs(x) < 1e-12` has
    site_of_search: str | None = None  # if it reports a search, such as a bisection, and no tie

    @property
    def may_be_special_case(self) -> bool:
        """Whether code may use this tie to pick out one value, and not just a side of a kink."""
        return not self.site_of_search and (self.is_exact or self.size > 0 or self.has_tolerance)


NOT_FINITE = Alarm("zero times infinity", lib.HG_NOT_FINITE)
TIED_VECTORS = Alarm(
    "a derivative through vectors whose eigenvalues or singular values tie", 0, True
)
# The alarms by which a limit that is built into a trace reports its outcome.
LIMIT_TAKEN, NO_LIMIT = Alarm("a special point", 1, True), Alarm("a point without a limit", 2)
DIAGONAL = Alarm("a diagonal matrix of which one triangle is read", lib.HG_DIAGONAL)
_N_FIXED = 4

_of_comparisons: dict[tuple[str, int, int, bool], Alarm] = {}
_serials = itertools.count()
# A search of this many steps is hardly one through a table.
_LONG_SEARCH = 12
_OUR_FOLDER = f"{Path(__file__).parents[1]}/"


def of_this_comparison(is_exact: bool) -> Alarm:
    """The alarm of the comparison that the user's code is making."""
    code, offset = user_position()
    key = code.co_filename, code.co_firstlineno, offset, is_exact
    if (alarm := _of_comparisons.get(key)) is None:
        # Comparisons share counters once there are too many, which only costs a needless check.
        counter = _N_FIXED + next(_serials) % (len(COUNTS) - _N_FIXED)
        cause = f"a tied comparison at {describe_position(code, offset)}"
        alarm = _of_comparisons[key] = Alarm(cause, counter, is_exact)
    return alarm


@functools.cache
def _of_search(site: str) -> Alarm:
    return Alarm(f"a search by the comparison at {site}", 0, site_of_search=site)


class Watch:
    """Collects the alarms of one call of a transform, and passes them to the enclosing calls."""

    records: tuple[Record, ...] = ()  # of the derivatives that are being taken
    outer: Watch | None = None
    is_extra = False  # the call is part of an extra run
    insists = False  # alarms count even if they were found harmless
    sees_all = False  # any floating Var counts as active, as none is marked
    is_first = False  # the function has not been checked yet
    is_on_arrays = False  # the call is a rehearsal on plain arrays
    width = 0.0  # the largest tolerance that a tied comparison has had
    margins: glue.Margins | None = None  # of its comparisons, if it is to look for searches
    # An op has read one triangle of a matrix, so the gradient holds for symmetric changes only.
    reads_one_triangle = False
    triangles: list[Var] | None = None  # if wanted: the matrices of those ops
    branches: dict[str, list[Any]] | None = None  # if wanted: each line's results of comparisons
    # The causes of alarms that a check found harmless, but whose ties are gone at points nearby.
    isolated: frozenset[str] = frozenset()
    report: list[str] | None = None  # if `explain` wants it: what the checks have done

    # For a transform that traces its function, and so the derivatives within it:
    has_derivative = False
    is_replayed = False  # by `compile`, whose examples are the values of the call
    has_unchecked = False  # some derivative was not checked on the values of the call
    n_directions = 0  # along which each derivative is to take its limit
    limits: tuple[str, ...] = ()  # the causes of the limits that were needed
    draws: SavedStates | None = None  # the generators, before the derivatives drew from them

    def __init__(self, record: Record | None = None, is_extra: bool = False) -> None:
        self.ties: dict[Alarm, int] = {}
        self.before = {NOT_FINITE: COUNTS[0]}
        # By code and offset: the alarms of tied inequalities, and how often arrays were compared.
        self.kinks: dict[tuple[int, int], Alarm] = {}
        self.n_masks: dict[tuple[int, int], int] = {}
        outer = context.watch
        if is_extra:
            self.is_extra = True
        elif outer is not None:
            self.outer, self.records, self.is_extra = outer, outer.records, outer.is_extra
            self.insists, self.n_directions = outer.insists, outer.n_directions
            self.branches, self.report, self.margins = outer.branches, outer.report, outer.margins
        if record is not None:
            self.records += (record,)

    def scope(self) -> glue.Scope:
        return glue.Scope(0, 0, 0, ((context, "watch", self),))

    def chain(self) -> Iterator[Watch]:
        """This watch and the enclosing ones, the innermost first."""
        watch: Watch | None = self
        while watch is not None:
            yield watch
            watch = watch.outer

    def note(self, alarm: Alarm) -> None:
        for watch in self.chain():
            watch.ties[alarm] = watch.ties.get(alarm, 0) + 1

    def note_searches(self) -> None:
        """Raise an alarm for each search that the call has made. Comparisons in Python's library
        are left out, as `bisect` finds only an index. So are those in our own code, where one place
        serves many of the user's lines."""
        for code, offset, n_steps in self.margins.searches() if self.margins else ():
            if not (is_standard_code(code) or code.co_filename.startswith(_OUR_FOLDER)):
                alarm = _of_search(describe_position(code, offset))
                alarm.is_exact = n_steps >= _LONG_SEARCH
                self.note(alarm)

    def listen_for(self, alarm: Alarm) -> None:
        """Note the alarm's counter. Call this before a kernel that may raise the alarm runs."""
        for watch in self.chain():
            watch.before.setdefault(alarm, COUNTS[alarm.counter])

    def may_be_raised_along(self, subgraph: Subgraph) -> bool:
        """Whether computing a derivative of the call can raise an alarm."""
        return len(self.before) > 1 or subgraph.has_pole()

    def alarms(self) -> dict[Alarm, int]:
        """The alarms raised so far, and how often each was raised."""
        raised = self.ties.copy()
        for alarm, before in self.before.items():
            if COUNTS[alarm.counter] != before:
                raised[alarm] = raised.get(alarm, 0) + COUNTS[alarm.counter] - before
        return raised


class SpecialPointError(LateRefusalError):
    """A derivative was taken at a special point, and its limit cannot be found."""


def note_tied_vectors(op: str) -> None:
    """Raise the alarm of a rule that ignores the rotations among tied vectors, which only a check
    can justify."""
    if context.watch is not None:
        context.watch.note(TIED_VECTORS)
    elif not lib.hg_mode() & lib.HG_UNCHECKED:
        raise SpecialPointError(
            f"{op}: at {user_site()}, a derivative goes through vectors whose values tie, and "
            "there is no function to run again for its limit; use jt.grad(f), or funmh, polar, "
            "sqrtm or expm, which are exact there, or if only the span of those vectors matters, "
            + WITHOUT_CHECK
        )


def note_traced_derivative() -> None:
    """Note a derivative that has no values yet. The transform that traces it must heed its
    alarms."""
    for watch in context.watch.chain() if context.watch else ():
        watch.has_derivative = watch.has_unchecked = True


def note_one_triangle(*matrices: Var) -> None:
    if context.watch is None:
        return
    # The rules for NumPy and SciPy fill in the other triangle themselves.
    if not is_called_by(("hatchgrad._rules",)):
        context.watch.listen_for(DIAGONAL)
    for watch in context.watch.chain():
        watch.reads_one_triangle = True
        if watch.triangles is not None:
            watch.triangles += matrices


def is_compared_by_followed_code() -> bool:
    """Whether followed code has called the operator that asks, while derivatives are checked."""
    if context.watch is None or not lib.hg_mode() & lib.HG_FOLLOWING:
        return False
    return not str(sys._getframe(2).f_globals.get("__name__")).startswith("hatchgrad.")
