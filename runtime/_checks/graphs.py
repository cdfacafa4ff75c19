"""Special points on the way to `jt.grad(y, x)`, which has a graph but no function."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._graph import reads, tree
from .._graph.alarms import (
    NOT_FINITE,
    TIED_VECTORS,
    Watch,
    note_tied_vectors,
    note_traced_derivative,
)
from .._graph.context import context
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.refusals import CannotRunAgain
from .._graph.sites import user_position
from .._graph.var import Var
from .._program.subgraph import Subgraph
from .._program.trace import Trace
from .check import is_checking
from .examination import Examination, aside, pulled_back
from .problem import Problem, like
from .records import pattern_of, record_of
from .subgraphs import require_finite_tangents


def checked_gradients(
    op: str, subgraph: Subgraph, sources: Sequence[Var], gradients: list[Var]
) -> list[Var]:
    """Check the gradients of `jt.grad(y, x)`, and return them. They stay lazy, unless the subgraph
    has an op whose slope can be infinite."""
    if any(map(reads.is_unknown, gradients)) or lib.hg_recording():
        note_traced_derivative()
        return gradients
    if not (is_checking() and subgraph.has_pole()) or lib.hg_mode() & lib.HG_CHECK_FINITE:
        return gradients
    watch = Watch()
    with watch.scope():
        glue.evaluate(gradients)
    alarms = watch.alarms()
    if TIED_VECTORS in alarms:
        with glue.Scope(entries=((context, "watch", None),)):
            note_tied_vectors(op)
    if NOT_FINITE in alarms:
        code, offset = user_position()
        record, start = record_of(f"{op} at {offset}", code), time.monotonic()
        pattern = pattern_of(sources)
        if watch.insists or record.is_due(alarms, pattern):
            with aside():
                require_finite_tangents(op, subgraph, sources, gradients)
            record.note_harmless(alarms, pattern, time.monotonic() - start)
    return gradients


def _is_floating(leaf: Any) -> bool:
    is_number = isinstance(leaf, (Var, np.ndarray, np.generic, float, complex))
    return is_number and np.result_type(getattr(leaf, "dtype", float)).kind in "fc"


def mending_ties(op: str, subject: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call `run(args, kwargs)`, which follows `subject` outside any transform. After a special
    case, its results keep their values and get the history of the results nearby."""
    if not is_checking():
        return run(args, kwargs)
    record = record_of(op, subject)
    watch, draws = Watch(record), SavedStates(record.generators)
    watch.sees_all = True
    with watch.scope():
        result = run(args, kwargs)
        if len(watch.before) > 1:  # masks raise their alarms when they are computed
            glue.evaluate([x for x in tree.vars_in(result) if not reads.is_unknown(x)])
    alarms = {alarm: count for alarm, count in watch.alarms().items() if alarm is not NOT_FINITE}
    leaves = tree.leaves((args, kwargs))
    if not (alarms and record.is_due(alarms, pattern := pattern_of(leaves))):
        return result
    moves = [type(x) is Var and _is_floating(x) and not x.is_stop_grad() for x in leaves]
    results = [as_var(y) for y in tree.leaves(result) if _is_floating(y)]
    if not (results and any(moves)) or any(map(reads.is_unknown, results + tree.vars_in(leaves))):
        return result

    def function(*given: Any) -> list[Any]:
        return [y for y in tree.leaves(run(*tree.refill((args, kwargs), given))) if _is_floating(y)]

    def trace(given: Any, _: Any) -> Trace:
        def of_primals(primals: list[Var]) -> Any:
            supply = iter(primals)
            return function(*(next(supply) if on else x for x, on in zip(given, moves)))

        return Trace(op, of_primals, [x for x, on in zip(given, moves) if on], False)

    problem = Problem(function, (tuple(leaves), {}), (tuple(moves), False), trace, False)
    problem.roots.append(subject)
    examination, start = Examination(op, problem, record, draws), time.monotonic()
    record.is_meant = True  # only its ties are in question
    with aside():
        examination.keeps_symmetry, sample = watch.reads_one_triangle, None
        with contextlib.suppress(CannotRunAgain):  # `judge` deals with it
            sample = examination.neighbourhood.sample(pulled_back, 0, 0.0)
        direct = sample[len(results) :] if sample else []
        mended = examination.judge(pulled_back, results, direct, None, alarms, watch)
        if not mended:
            examination.note_harmless(pulled_back, alarms, pattern, watch, start)
            return result
        nearby = iter(examination.neighbourhood.estimates(lambda _: [], results, 0)[0])

        def with_history(y: Any) -> Any:
            if not _is_floating(y):
                return y
            near = next(nearby).value
            return like(
                y, as_var(y).detach() + np.where(np.isfinite(near), near - near.detach(), 0)
            )

        return tree.map_leaves(with_history, result)
