"""`compile`: replays a recorded plan where that is exact, and runs the Python where it is not."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, overload

from .._array.tables import taking_tables
from .._checks.replays import AlarmRaised
from .._graph import dispatch, reads
from .._graph.alarms import COUNTS, SpecialPointError
from .._graph.context import context
from .._graph.control import plan_caches
from .._graph.engine import glue, lib
from .._graph.errstate import raised_errors
from .._graph.profile import current_profiles, is_only_profiled
from .._graph.sites import warn
from .._graph.spec import as_ints
from .._graph.var import Var
from .._graph.wrapper import Transformed, followed
from .._program.guarded import GuardedFunction
from .annotations import AnyArray, OfLeaf, P, Plain, Vars
from .budget import Budget, keep_within_bytes, uses
from .first_call import FirstCall
from .outside_inputs import Varying
from .plain_call import call_plainly, run_python
from .signature import Arguments, take_apart, take_apart_quickly
from .tallies import Tallies
from .versions import Version

if TYPE_CHECKING:
    from .._journal.journal import Journal

_MAX_SIGNATURES = 64
_MAX_PATHS = 8  # for one signature: through the branches of a function, or for its outside state
_WATCHING: int = lib.HG_CHECK_FINITE | lib.HG_HOOKED | lib.HG_EXTRA_RUN


def _attempt(version: Version, call: Arguments) -> tuple[Any] | None:
    return version.attempt(call)


class Compiled:
    """A compiled function's plans by signature, and the choice to replay, record or run Python."""

    def __init__(
        self, function: Callable[..., Any], static_argnums: Sequence[int], warned: list[object]
    ) -> None:
        self.function = function
        self.followed = followed("compile", function)
        self.static_argnums = static_argnums
        self.warned = warned  # not empty once it has warned that it gains nothing
        self.known: dict[Hashable, GuardedFunction[Version]] = {}  # by signature, oldest first
        self.budget, self.varying, self.tallies = Budget(), Varying(), Tallies()
        self.needs_vars = True  # false if the function can run on plain arrays
        # Separate plans for each np.errstate of "raise", which adds guards, and for each set of
        # arguments that overlap, which forbids writes.
        self.by_case: dict[Hashable, Compiled] = {}
        self.family = weakref.WeakSet([self])  # it and its twins, which share their tallies
        plan_caches[id(self)] = self

    def _twin(self, twins: dict[Any, Compiled], key: Hashable) -> Compiled:
        if key not in twins:
            twins[key] = Compiled(self.function, self.static_argnums, self.warned)
            twins[key].tallies, twins[key].family = self.tallies, self.family
            self.family.add(twins[key])
        return twins[key]

    # ---- The plans ----

    def plans(self) -> list[Version]:
        return [version for versions in list(self.known.values()) for version in versions.paths]

    def discard(self, version: Version) -> None:
        for versions in list(self.known.values()):
            versions.discard(version)

    def discard_outdated(self, call: Arguments) -> bool:
        """Learn from the plans for this signature whose guards fail. Returns whether any do."""
        others = versions.by_recency if (versions := self.known.get(call.key)) else []
        outdated = [version for version in others if not glue.all_hold(version.guards)]
        for version in outdated:
            if self.varying.learn_from(version) or not version.last_use:
                self.discard(version)
        return bool(outdated)

    def clear(self) -> None:
        self.known, self.budget = {}, Budget()
        if not any(each.known for each in self.family):
            self.tallies.forget_those_up_to_date()

    def _discard_in_family(self, is_unfit: Callable[[Version], bool]) -> None:
        for each in list(self.family):
            for version in filter(is_unfit, each.plans()):
                each.discard(version)

    def _leave_out(self, first: FirstCall) -> None:
        """Note the tallies of a new plan. Older plans were not watched for reads of these, so those
        that may have read one are recorded again."""
        if holders := {id(tally.slot.arguments[0]) for tally in self.tallies.add(first.tallies)}:
            self._discard_in_family(
                lambda plan: any(args and id(args[0]) in holders for _, args, _ in plan.guards)
            )

    def _note_reads(self, journal: Journal) -> None:
        if self.tallies.note_reads(journal):
            self._discard_in_family(lambda _: True)

    def keep(self, key: Hashable, version: Version | None) -> None:
        versions = self.known.pop(key, None) or GuardedFunction()
        for oldest in list(self.known)[: 1 - _MAX_SIGNATURES]:
            self.known.pop(oldest, None)
        self.known[key] = versions
        if version is not None:
            for unused in versions.by_recency[_MAX_PATHS - 1 :]:
                versions.discard(unused)
            versions.add(version)
            keep_within_bytes(version)

    # ---- A call ----

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_nested = reads.recordings and lib.hg_recording()
        if not (is_nested or lib.hg_mode() & _WATCHING):
            if (raised := raised_errors()) or context.overlaps:
                return self._twin(self.by_case, (raised, context.overlaps))._replay(args, kwargs)
            return self._replay(args, kwargs)
        if not (is_nested or lib.hg_mode() & lib.HG_EXTRA_RUN) and is_only_profiled():
            # A profile records the function afresh, so that its ops know their lines.
            return self._twin(current_profiles()[-1]._compiled, self)._replay(args, kwargs)
        # The ops are to be seen one by one, or are part of an enclosing program.
        return call_plainly(self.followed, args, kwargs, on_vars=True)

    def replay_latest(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        """Replay the latest plan, if the call is the usual kind and that plan `is_plain`. Returns
        the result in a tuple, or None."""
        usual = None if kwargs or self.static_argnums else take_apart_quickly(args)
        if usual is None:
            return None
        key, _, inputs = usual
        latest = versions.by_recency if (versions := self.known.get(key)) else ()
        if latest and (version := latest[0]).is_plain and glue.all_hold(version.guards):
            try:
                before = (replays := version.replays) and replays.read(COUNTS)
                results = glue.run(version.plan, inputs, version.program.hosts)
                if replays and replays.read(COUNTS) != before:
                    replays.raise_if_due(replays.since(before), inputs)
                version.last_use = next(uses)
                self.budget.n_replays += 1
                self.tallies.n_replays += 1
                return (version.structure.fill(results),)
            except AlarmRaised as raised:
                return (raised.settle(partial(self._run_python, self.take_apart(args, kwargs))),)
            except SpecialPointError:  # from a rule in Python, whose alarm needs a watch
                version.is_plain = False
            except Exception:
                if not version.may_fail:  # or else the function may catch it
                    raise
        return None

    def replay_any(self, call: Arguments) -> tuple[Any] | None:
        versions = self.known.get(call.key)
        try:
            served = None if versions is None else versions.run(_attempt, call)
        except AlarmRaised as raised:
            return (raised.settle(partial(self._run_python, call)),)
        if served and versions is not None:
            versions.by_recency[0].last_use = next(uses)
            self.budget.n_replays += 1
            self.tallies.n_replays += 1
        return served

    def take_apart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return take_apart(args, kwargs, self.static_argnums)

    def _replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        served = self.replay_latest(args, kwargs)
        return served[0] if served else self._serve(self.take_apart(args, kwargs))

    def _serve(self, call: Arguments) -> Any:
        versions, budget, start = self.known.get(call.key), self.budget, time.perf_counter()
        if versions is not None and budget.may_try_plans():
            if served := self.replay_any(call):
                return served[0]
            budget.note_failed_plans(time.perf_counter() - start)
        latest = versions.by_recency if versions else []
        could_not_serve = bool(latest) and not latest[0].can_serve(call)
        may_record = not could_not_serve and budget.may_repeat_path(call)
        if may_record and budget.may_record(None if versions else call.key):
            return self._record(call)
        start = time.perf_counter()
        with budget.noting_path(call):
            result = self._run_python(call)
        budget.note_python(time.perf_counter() - start)
        return result

    def _run_python(self, call: Arguments) -> Any:
        is_transform = self.followed is self.function  # a transform follows its function itself
        on_vars = not is_transform and (self.needs_vars or call.has_vars)
        with glue.Scope(lib.HG_NO_AUTO_COMPILE, lib.HG_NO_AUTO_COMPILE):
            if not self.tallies.are_out_of_date:
                return run_python(self.followed if on_vars else self.function, call, on_vars)
            journal = self.tallies.watch(dispatch.new_journal([self.followed, *call.objects]))
            result = journal.run(partial(run_python, self.followed, call, on_vars))
            self._note_reads(journal)
            return result

    def _run_python_again(self, first: FirstCall) -> Any:
        if not first.journal.has_output:
            return self._run_python(first.call)
        journal = dispatch.new_journal([])
        journal.is_muted = True  # the recording has already printed the output
        return journal.run(partial(run_python, self.followed, first.call, on_vars=True))

    def _record(self, call: Arguments) -> Any:
        had_outdated = self.discard_outdated(call)
        # The function is a transform, which has a tape and so is fast without a plan.
        has_tape = self.followed is self.function
        may_give_up = has_tape and not self.budget.has_many_branches
        first = FirstCall(
            self.followed, call, self.varying, may_give_up=may_give_up, earlier=self.tallies
        )
        self._note_reads(first.journal)
        if first.has_given_up:
            self.budget.has_many_branches = True
            with self.budget.noting_path(call):
                return self._run_python(call)
        self.needs_vars = first.needs_vars
        if first.is_reusable:
            self._leave_out(first)
        self.keep(call.key, first.version if first.is_reusable else None)
        try:
            (result,) = first.result() or (self._run_python(call),)
        except AlarmRaised as raised:
            result = raised.settle(partial(self._run_python_again, first))
            if raised.was_special and first.version:  # its replays might raise no alarm
                self.discard(first.version)
        # Only now is it clear that an error of the recording was not the program's own.
        if first.rejects_outside_inputs:
            self.varying.may_be_inputs = False
        obstacle = self.budget.note_recording(first, is_for_new_state=had_outdated)
        if obstacle and not self.warned:
            self.warned.append(obstacle)
            warn(
                f"compile: {obstacle}, so a replay would not be exact and the Python runs at each "
                "call; to gain speed, move that out of the function and pass in what it needs"
            )
        return result


@overload
def compile(
    function: Callable[Concatenate[AnyArray, P], Vars], static_argnums: int | Sequence[int] = ()
) -> OfLeaf[P, Vars]: ...
@overload
def compile(
    function: Callable[P, Vars], static_argnums: int | Sequence[int] = ()
) -> Callable[P, Vars]: ...
@overload
def compile(
    function: Callable[P, Plain], static_argnums: int | Sequence[int] = ()
) -> Callable[P, Var]: ...
@overload
def compile(function: Callable[..., Any], static_argnums: int | Sequence[int] = ()) -> Any: ...
def compile(
    function: Callable[..., Any], static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """Compile `function`: record it, and replay the recording in the engine at later calls.

    Arrays and Vars are inputs, of which only shapes and dtypes are part of the signature. So are
    Python floats, unless an argument has less than double precision. Anything else, and the
    arguments in `static_argnums`, gets a plan for each value. A plan is replayed while all that the
    function has read is unchanged, and it takes the same branches. Otherwise the Python runs.
    """
    compiled = Compiled(function, as_ints("compile", "static_argnums", static_argnums), [])
    argnums = function._recipe[2].get("argnums", ()) if isinstance(function, Transformed) else ()
    call = taking_tables(compiled.call, argnums) if argnums != () else compiled.call
    return Transformed(call, "compile", function, static_argnums=static_argnums)
