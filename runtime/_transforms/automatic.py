"""Transforms compile by themselves, where a replay would skip nothing and would pay.

Unlike `jt.compile`, this must go unnoticed. So a recording is a trial: it stops before any effect,
and is always undone. The plain call then gives the result, and a plan that agrees with it is kept.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from .._array.tables import taking_tables
from .._checks.replays import AlarmRaised
from .._graph import reads, tree
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.errstate import raised_errors
from .._graph.refusals import CannotRunAgain, is_beside_other_threads
from .._graph.var import Var
from .._graph.wrapper import Transformed
from .compile import Compiled
from .first_call import FirstCall
from .prospects import Prospects, Work
from .signature import Arguments, is_readable

# Any other mode asks to see the ops, or means that the call is part of something larger.
_USUAL_MODES: int = lib.HG_NO_GRAD | lib.HG_UNCHECKED | lib.HG_NO_TAPE | lib.HG_FULL_TRACEBACK
_MOST_SIGNATURES_SEEN = 16


def _is_on_its_own() -> bool:
    is_nested = context.watch is not None or context.is_differentiating or reads.recordings
    return not (is_nested or context.overlaps or raised_errors())


def _agree(replayed: Any, plain: Any) -> bool:
    """Whether two results agree to half their digits. A plan may add terms in another order."""
    pairs = list(zip(tree.leaves(replayed), tree.leaves(plain), strict=True))
    if not all(type(x) is type(y) is Var for x, y in pairs):
        return False
    glue.evaluate([y for _, y in pairs])
    for x, y in ((glue.value(x), glue.value(y)) for x, y in pairs):
        if x.shape != y.shape or x.dtype != y.dtype:
            return False
        precision = np.sqrt(np.finfo(y.dtype).eps) if y.dtype.kind in "fc" else 0
        if not np.allclose(x, y, 0, precision * np.abs(y).max(initial=0)):
            return False
    return True


class _Replayer(Compiled):
    """A `Compiled` that records only on trial, and keeps a plan only if it agrees."""

    def __init__(self, automatic: Automatic) -> None:
        super().__init__(automatic.plain, (), [])
        self.prospects, self.mode = automatic.prospects, lib.hg_mode()
        self._seen: dict[Hashable, None] = {}  # signatures, since one must repeat to be recorded

    def _run_python(self, call: Arguments) -> Any:
        return _measured(self.function, self.prospects, *call.arguments)

    def replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if served := self.replay_latest(args, kwargs):
            return served[0]
        # A plain call gets a subclass or an odd dtype as it is, and a recording would not.
        if not all(map(is_readable, tree.leaves_of_type((args, kwargs), np.ndarray))):
            return _measured(self.function, self.prospects, args, kwargs)
        call = self.take_apart(args, kwargs)
        if served := self.replay_any(call):
            return served[0]
        self.prospects.note_replays(self.budget.n_replays)
        self.budget.n_replays = 0
        if call.key in self.known and not self.prospects.note_miss():
            self.discard_outdated(call)
            del self.known[call.key]
        is_repeated = call.key in self._seen
        self._seen = dict.fromkeys([*self._seen, call.key][-_MOST_SIGNATURES_SEEN:])
        if not (is_repeated and self.prospects.would_pay) or is_beside_other_threads():
            return self._run_python(call)
        return self._record_on_trial(call)

    def _record_on_trial(self, call: Arguments) -> Any:
        self.discard_outdated(call)
        first = self._trial(call)
        try:
            served = first and _attempt(first)
            result = self._run_python(call)
        except AlarmRaised as raised:  # the alarm is muted once the plain call finds it harmless
            result, served = raised.settle(partial(self._run_python, call)), None
            with contextlib.suppress(AlarmRaised):
                served = None if raised.was_special or not first else _attempt(first)
        self.prospects.note_recording()
        with contextlib.suppress(Exception):  # whoever reads the result will get the error
            if first and served and _agree(served[0], result):
                self.keep(call.key, first.version)
        return result

    def _trial(self, call: Arguments) -> FirstCall | None:
        """Record the call as a trial. None if a replay would skip some effect of the call."""
        try:
            first = FirstCall(self.followed, call, self.varying, is_trial=True)
        except (Exception, AlarmRaised, CannotRunAgain):
            return None
        self.varying.may_be_inputs &= not first.rejects_outside_inputs
        version = first.version
        if version is None or not first.is_reusable or not version.can_serve(call):
            return None
        if version.written or version.scratch or version.program.calls_user_code:
            return None
        version.may_fail = True  # so that errors come from the plain call, and when they would
        return first


def _attempt(first: FirstCall) -> tuple[Any] | None:
    try:
        return first.run()
    except Exception:
        return None


def _measured(plain: Callable[..., Any], prospects: Prospects, args: Any, kwargs: Any) -> Any:
    before = Work.so_far()
    result = plain._call(args, kwargs)  # type: ignore[attr-defined]
    prospects.note_plain_call(before)
    return result


class Automatic:
    """Runs a transform's calls plainly until a plan would pay, and then through a replayer."""

    def __init__(self, plain: Transformed) -> None:
        self.plain, self.prospects = plain, Prospects()
        self._replayer: _Replayer | None = None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        mode, replayer = lib.hg_mode(), self._replayer
        if mode & ~_USUAL_MODES or not _is_on_its_own():
            return self.plain._call(args, kwargs)
        if replayer is not None and replayer.known and replayer.mode == mode:
            return replayer.replay(args, kwargs)
        if not self.prospects.would_pay:
            return _measured(self.plain, self.prospects, args, kwargs)
        if replayer is None or replayer.mode != mode:
            replayer = self._replayer = _Replayer(self)
        return replayer.replay(args, kwargs)


def compiling_by_itself(
    call: Callable[..., Any], maker: str, function: Any, **options: Any
) -> Transformed:
    """Make a `Transformed` that compiles itself once that would pay."""
    automatic = Automatic(Transformed(call, maker, function, **options))
    call = taking_tables(automatic.call, options.get("argnums", ()))
    return Transformed(call, maker, function, **options)
