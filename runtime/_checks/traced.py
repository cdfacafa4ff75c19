"""Derivatives inside `vmap` and the loops, which have no values while they are traced.

The transform around them sees their alarms when it has run. It then runs once more, and this time
each derivative has its limit built into the trace.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._graph import reads, tree
from .._graph.alarms import LIMIT_TAKEN, NO_LIMIT, TIED_VECTORS, Alarm, SpecialPointError, Watch
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.refusals import CannotRunAgain
from .._graph.var import Var, twin
from .examination import cannot_run_again, no_limit_at_tie
from .extra_runs import ExtraRuns
from .records import Record, pattern_of, record_of

F = TypeVar("F", bound=Callable[..., Any])


def _computed(result: Any) -> bool:
    """Compute the Vars in a result. Returns False instead if any is traced."""
    variables = tree.vars_in(result)
    if any(map(reads.is_traced, variables)):
        return False
    glue.evaluate(variables)
    return True


def watching(op: str, run: Callable[..., Any], *arguments: Any) -> Any:
    """Call `run(*arguments)`, which traces the functions among its arguments, and check the
    derivatives that those take."""
    if lib.hg_mode() & lib.HG_UNCHECKED:
        return run(*arguments)
    watch = Watch()
    watch.sees_all = True
    with watch.scope():
        result = run(*arguments)
        is_outermost = not (lib.hg_recording() or context.assumptions is not None)
        if not (watch.has_derivative and is_outermost and _computed(result)):
            return result
    if watch.n_directions:
        return result
    if not ((alarms := watch.alarms()) or watch.limits):
        return result
    leaves = tree.leaves(arguments)
    record, pattern = record_of(op, *filter(callable, leaves)), pattern_of(leaves)
    if not (watch.insists or watch.limits or record.is_due(alarms, pattern)):
        return result
    start = time.monotonic()
    try:
        mended = _run_with_limits(op, record, watch, run, arguments)
    except SpecialPointError:
        raise
    except (Exception, CannotRunAgain) as error:
        if exact := [x for x in alarms if x.is_exact] + [LIMIT_TAKEN] * bool(watch.limits):
            raise cannot_run_again(op, exact[0], str(error)) from None
        mended = None
    if mended is None:
        record.note_harmless(alarms, pattern, time.monotonic() - start)
        return result
    record.note_harmful(alarms)
    for each in watch.chain():
        each.limits += tuple(alarm.cause for alarm in alarms)
    return mended[0]


def _run_with_limits(
    op: str, record: Record, first: Watch, run: Callable[..., Any], arguments: Any
) -> tuple[Any] | None:
    """Run again with limits. Returns the result in a tuple, or None if no derivative needed one."""
    runs = ExtraRuns(record, first.draws or SavedStates())
    after_call = SavedStates(runs.draws.states)

    def again() -> tuple[Any, bool]:
        result = run(*tree.map_leaves(lambda x: twin(x) if type(x) is Var else x, arguments))
        _computed(result)
        return result, after_call.are_current()

    raised: dict[Alarm, int] = {}
    for n_directions in (1, 2):
        watch = Watch(is_extra=True)
        watch.n_directions = n_directions
        result, has_same_draws = runs.run(again, tree.leaves(arguments), watch)
        if LIMIT_TAKEN not in (raised := watch.alarms()):
            break
    if NO_LIMIT in raised and TIED_VECTORS in first.ties:
        raise no_limit_at_tie(op)
    if LIMIT_TAKEN not in raised:
        return None
    if runs.has_other_draws or not has_same_draws:
        first.limits += (LIMIT_TAKEN.cause,)
        raise CannotRunAgain("it draws random numbers outside its derivative")
    return (result,)


def watching_derivatives(transform: F) -> F:
    """Decorate a public function such as `scan` with `watching`."""

    def run(args: Any, kwargs: Any) -> Any:
        return transform(*args, **kwargs)

    @functools.wraps(transform)
    def call(*args: Any, **kwargs: Any) -> Any:
        return watching(transform.__name__, run, args, kwargs)

    return cast(F, call)
