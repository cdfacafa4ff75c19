"""A call that is recorded. It keeps a journal, which tells whether its plan can serve others."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._array.order import laid_out_like
from .._checks.examination import cannot_run_again
from .._checks.replays import AlarmRaised, Replays
from .._graph import dispatch, reads, tree
from .._graph.alarms import LIMIT_TAKEN, Watch
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.refusals import LostGradientError
from .._graph.sites import raising_site, user_site
from .._graph.var import CapturedAssignmentError, Var, identity
from .._program.program import Recording, ResultStructure
from .outside_inputs import OutsideInput, StandIns, Varying
from .signature import Arguments
from .stored_values import make_real, traced_in
from .tallies import Tallies
from .versions import Version

if TYPE_CHECKING:
    from .._journal.outcome import Change, Tally

_BYTES_OF_A_GUARD = 200
_MANY_BRANCHES = 64  # a path with this many is unlikely to come again


class _GivenUp(BaseException):
    """Ends a recording. It is no `Exception`, so that the function lets it pass."""


class FirstCall:
    """The call that `compile` records. Its Python runs once, on traced Vars that hold the call's
    own values. So its effects are those of the plain call, and its program gives this call's result
    even if it can serve no other call."""

    def __init__(
        self,
        function: Callable[..., Any],
        call: Arguments,
        varying: Varying,
        explains: bool = False,
        is_trial: bool = False,
        may_give_up: bool = False,
        earlier: Tallies | None = None,
    ) -> None:
        """A trial is always undone, and raises `CannotRunAgain` rather than have an effect. With
        `may_give_up`, a call with many branches is undone as soon as that shows. `earlier` has the
        tallies of the function's other plans."""
        self.call, self.varying = call, varying
        self.version: Version | None = None
        self.obstacle: str | None = None  # why no replay would be exact, with the line
        self.changes: list[Change] = []  # of the outside state that it has read
        self.tallies: list[Tally] = []  # which its plan leaves out
        self._earlier = earlier or Tallies()
        self.is_sure_to_recur = False  # the obstacle or the changes will be there at the next call
        self.assumptions = Assumptions(can_record_again=True)
        self.has_given_up, self._n_branches = False, 0
        self.journal = self._earlier.watch(dispatch.new_journal([function, *call.objects]))
        self.journal.is_trial = is_trial
        self.journal.rules = {} if explains else None
        self._examples = [as_var(x, "compile") for x in call.inputs]
        self.recording = Recording("compile", self._examples, True, self.assumptions)
        with self.recording.scope:
            self._stand_ins = self.journal.arrays.stand_ins = StandIns(varying)
        self._copies: dict[int, tuple[Any, Any]] = {}  # of the containers among the arguments
        self.roots: list[Var] = []
        self.watch, start = Watch(), time.monotonic()
        self.watch.is_replayed = self.watch.sees_all = True
        try:
            self.assumptions.on_branch = self._count_branch if may_give_up else None
            with self.watch.scope():
                self._record(function)
        except _GivenUp:
            if not self.journal.undo():
                raise LostGradientError(
                    f"compile: at {user_site()}, the function has caught the end of its recording; "
                    "catch Exception rather than BaseException"
                ) from None
        except Exception as error:
            if not (is_trial or self._undo_after(error)):
                raise
            self.journal.needs_vars = True  # the run has not shown otherwise
        finally:
            if is_trial:
                self.journal.undo()
            self._copies, self.assumptions.on_branch = {}, None
            for notify in reads.after_differentiating:
                notify()
        self.needs_vars = self.journal.needs_vars
        if self.version and (
            self.watch.has_derivative or self.watch.ties or len(self.watch.before) > 1
        ):
            self.version.replays = Replays(self.watch, time.monotonic() - start)
        self.n_ops: int = lib.hg_next_serial() - self.recording.start
        self.n_bits, self._always_fails = self.assumptions.n_bits, self.assumptions.always_fails
        self._drawn = list(map(glue.value, self.recording.drawn))
        self._outside = [glue.value(each.leaf) for each in self._stand_ins.used.values()]
        self.rejects_outside_inputs = bool(self._outside) and self.version is None
        if self.rejects_outside_inputs:  # a recording without them may succeed
            self.obstacle = None
        if not explains:  # the graph goes before the plan runs
            self.journal.arrays.stand_ins = None
            del self.recording, self.assumptions, self.roots, self._examples, self._stand_ins

    @property
    def is_reusable(self) -> bool:
        if self.version is None or self.obstacle or self.changes or self.watch.limits:
            return False
        has_traced_captures = any(c.var._handle.flags & reads.TRACED for c in self.version.captures)
        return not (self._always_fails or has_traced_captures)

    def run(self) -> tuple[Any] | None:
        """The plan's result for this call, in a tuple, if its guard holds."""
        version = self.version
        return None if version is None else version.run(self.call, self._drawn, self._outside)

    def result(self) -> tuple[Any] | None:
        """The call's result in a tuple, or None if it was undone and its Python must run again."""
        version, journal = self.version, self.journal
        if version is None:
            return None
        if not version.can_serve(self.call):
            journal.undo()
            return None
        if self._always_fails and journal.undo():
            return None
        try:
            if self.watch.limits and version.replays:  # its examples were at a special point
                raise AlarmRaised(version.replays, {LIMIT_TAKEN: 1})
            served = self.run()
        except AlarmRaised as raised:
            if journal.undo():
                raise
            if exact := [alarm for alarm in raised.alarms if alarm.is_exact]:
                raise cannot_run_again("compile", exact[0], self.obstacle or "") from None
            served = None
        if served is None and not journal.undo():  # the plan has rounded differently
            return version.run(self.call, self._drawn, self._outside, is_final=True)
        return served

    # ---- Recording ----

    def _count_branch(self) -> None:
        self._n_branches += 1
        journal = self.journal
        if self._n_branches == _MANY_BRANCHES and not journal.has_output and journal.can_undo():
            self.has_given_up = True
            raise _GivenUp

    def _record(self, function: Callable[..., Any]) -> None:
        recording, journal = self.recording, self.journal
        with recording.scope:
            given = self._inputs()
            handles, start = [x._handle for x in given], lib.hg_next_serial()
            structure = journal.run(partial(self._run, function, given))
            if self.has_given_up:  # the function has caught `_GivenUp`
                raise _GivenUp
            if self._stand_ins.is_any_written():
                raise LostGradientError("compile: the function writes into an outside array")
            changed = [i for i, x in enumerate(given) if x._handle is not handles[i]]
            # A write into a real array went into a copy, so the program need not give its result.
            written = [i for i in changed if isinstance(self.call.given[i], Var)]
            keeps_history = [bool(glue.captures([given[i]], start)) for i in written]
            self.roots = structure.take_roots() + [identity(given[i]) for i in written]
            if self.assumptions.succeed:
                self.assumptions.require_successes(self.roots)
            verdict = self.assumptions.verdict()
        self._add_outside_inputs()
        holders = self._find_stored_values(structure)
        generators = {each for draw in recording.draws for each in draw.generators}
        if journal.bodies and (obstacle := journal.bodies.obstacle_with(journal, generators)):
            self._is_stopped_by(obstacle)
            journal.has_output = False  # since only another run can give the right result
        if journal.needs_plain_run:
            self._is_stopped_by(journal.obstacle or "")
        if journal.is_trial and (self.obstacle or journal.obstacle or journal.has_written()):
            return
        # Prefer a plain run, which leaves arrays in outside objects where a recording leaves Vars.
        if self.obstacle and not journal.has_output and journal.undo():
            return
        if journal.bodies:
            journal.bodies.undo()
        self._settle(holders)
        with recording.scope:
            program = recording.program(self.roots + verdict)
        version = Version(self.call, recording, program, structure, self.assumptions)
        version.written = list(zip(written, keeps_history))
        version.scratch = [i for i in changed if i not in written]
        self._close_journal(version)
        self.version = version

    def _inputs(self) -> list[Var]:
        inputs = list(map(identity, self.recording.inputs))
        for index, kind in enumerate(self.call.kinds):
            inputs[index]._is_array = kind == "array"
            if kind == "number":
                inputs[index] = inputs[index]._as_number()
        return list(map(laid_out_like, inputs, self.call.given))

    def _run(self, function: Callable[..., Any], inputs: list[Var]) -> ResultStructure:
        for each in self.call.objects:  # a transform copies their arrays before any hook runs
            if isinstance(each, np.ndarray) or tree.is_dataclass(each):
                self.journal.read_whole(each, is_certain=False)
        given = self.call.with_inputs(inputs)
        self._copies = tree.paired(self.call.arguments, given)
        return ResultStructure("compile", function(*given[0], **given[1]))

    def _add_outside_inputs(self) -> None:
        leaves = (each.leaf for each in self._stand_ins.used.values())
        self.recording.inputs[len(self._examples) :] = leaves

    def _find_stored_values(self, structure: ResultStructure | None) -> list[Any]:
        """Find the traced values that the call has left outside itself. A replay would not store
        them again, which is an obstacle unless they went into a log."""
        journal, holders = self.journal, []
        for written in journal.written_values():
            found = traced_in(journal, written.values)
            holders += found
            if found and not written.is_log:
                what = f"`{written.name}`" if written.name else "an object that outlives the call"
                self._is_stopped_by(f"at {written.position}, it keeps a result in {what}")
        if changed := tree.changed_copies(self._copies):
            holders += traced_in(journal, [new for _, new in changed])
            self._is_stopped_by(f"at {user_site()}, it changes a container that it is given")
        if found := traced_in(journal, tree.leaves(structure and structure.nest)):
            holders += found
            self._is_stopped_by(f"at {user_site()}, it returns results inside another object")
        return list({id(x): x for x in holders}.values())

    def _settle(self, holders: list[Any]) -> None:
        if tree.write_back(self._copies):
            self.journal.can_be_undone = False
        if holders:
            make_real(self.recording, holders, self._examples)

    def _is_stopped_by(self, obstacle: str) -> None:
        self.obstacle, self.is_sure_to_recur = self.obstacle or obstacle, True

    def _close_journal(self, version: Version) -> None:
        journal, arrays = self.journal, self.journal.arrays
        outcome = journal.close(version.draws)
        self.changes, self.tallies = outcome.changes, outcome.tallies
        self.obstacle = outcome.obstacle or self.obstacle
        # Beside other changes, a count may only number what goes into a cache.
        if self.changes and all(change.is_count for change in self.changes):
            self._is_stopped_by(self.changes[0].as_obstacle())
        if self.tallies and (obstacle := self._earlier.obstacle_to(self.tallies)):
            self._is_stopped_by(obstacle)
        guards = outcome.guards
        for array, *_ in self._stand_ins.used.values():
            slot = journal.only_slot_of(array)
            if slot is not None and slot.key in self.varying.rebound:
                del guards[slot.key]
                version.outside_inputs.append(OutsideInput(slot.read, slot.arguments, array.view()))
            else:
                version.outside_inputs.append(OutsideInput(np.asarray, (array,), array.view()))
        version.guards = tuple(guards.values())
        version.memories = list(arrays.memories.values())
        version.slots_of_arrays = journal.slots_of_arrays()
        version.nbytes = (
            version.program.nbytes()
            + sum(memory.nbytes() for memory in version.memories)
            + _BYTES_OF_A_GUARD * len(guards)
        )
        has_more_inputs = version.captures or version.draws or version.outside_inputs
        needs_care = version.written or version.program.calls_user_code or version.has_guard
        version.is_plain = not (has_more_inputs or needs_care)

    def _undo_after(self, error: Exception) -> bool:
        """Whether the error may be due to the recording, and the call has been taken back."""
        journal = self.journal
        has_stand_ins = bool(self._stand_ins.used or self.recording.draws)
        is_refusal = isinstance(error, LostGradientError)
        may_be_ours = not isinstance(error, CapturedAssignmentError) and (
            is_refusal or has_stand_ins
        )
        if may_be_ours and journal.undo():
            cause = f"at {raising_site(error)}, it cannot be recorded"
            self.obstacle = getattr(error, "obstacle", cause)
            return True
        with contextlib.suppress(Exception):  # the program's own error says more
            self._add_outside_inputs()
            self._settle(self._find_stored_values(None))
        return False
