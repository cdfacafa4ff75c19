"""Looks for the reason why a derivative and the differences disagree, in traces nearby."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.alarms import Watch
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var
from .directions import is_hermitian
from .extra_runs import ExtraRuns
from .problem import Problem
from .records import Record
from .slopes import WIDEST_STEP, Slopes

# A search makes many comparisons on one line, and a small move changes the outcome of a good share
# of them. In smooth code it changes hardly any.
_FEWEST_COMPARISONS = 12
_SHARE_AT_USUAL_STEP, _SHARE_AT_WIDEST_STEP = 0.02, 0.1


class _Findings(NamedTuple):
    branches: dict[str, list[Any]]  # for each line, the outcomes of its comparisons
    is_meant: bool
    reads_one_triangle: bool
    fills_one_triangle: bool  # of a matrix of which an op reads one


def _known(value: Any) -> Any:
    """A plain value, or None for a Var that is being traced, as in a loop's body."""
    if type(value) is not Var:
        return value
    return None if reads.is_unknown(value) else glue.value(value)


def _is_triangular(matrix: Array | None) -> bool:
    return matrix is not None and bool(np.tril(matrix, -1).any() != np.triu(matrix, 1).any())


def _is_search(outcomes: list[Any], others: list[Any], share: float) -> bool:
    pairs = [(a, b) for a, b in zip(outcomes, others) if np.shape(a) == np.shape(b) and np.size(a)]
    n_changed = sum(float(np.mean(a != b)) for a, b in pairs)
    return len(pairs) >= _FEWEST_COMPARISONS and n_changed > share * len(pairs)


class Causes:
    """Questions about a mismatch. Each traces the function only if it has to."""

    def __init__(self, problem: Problem, runs: ExtraRuns, slopes: Slopes) -> None:
        self.problem, self.runs, self.slopes = problem, runs, slopes

    def _trace(self, distance: float) -> _Findings | None:
        """What a trace shows at this distance, or None if the function raises there."""
        problem, watch = self.problem, Watch(Record(), is_extra=True)
        branches: dict[str, list[Any]] = {}
        triangles: list[Var] = []
        watch.branches, watch.triangles = branches, triangles

        def run() -> _Findings:
            trace = problem.trace([as_var(distance * v) for v in self.slopes.direction])
            return _Findings(
                {line: list(map(_known, outcomes)) for line, outcomes in branches.items()},
                any(x.is_stop_grad() for x in (*problem.primals, *trace.roots))
                or any(op.calls_user_code() for op in trace.subgraph.ops()),
                watch.reads_one_triangle,
                any(_is_triangular(_known(matrix)) for matrix in triangles),
            )

        try:
            found = self.runs.run(run, problem.roots, watch)
        except Exception:
            return None
        record, seen = self.runs.record, self.runs.seen
        record.is_meant |= found.is_meant or bool(seen and seen.is_meant)
        record.has_solver |= bool(seen and seen.has_solver)
        return found

    @functools.cached_property
    def _nearby(self) -> _Findings | None:
        return self._trace(self.slopes.usual_step)

    def _search(self, distance: float, share: float) -> str | None:
        """The first line of whose comparisons this share comes out otherwise at that distance."""
        branches = self._nearby.branches if self._nearby else {}
        lines = [line for line, found in branches.items() if len(found) >= _FEWEST_COMPARISONS]
        others = further.branches if lines and (further := self._trace(distance)) else {}
        return next((x for x in lines if _is_search(branches[x], others.get(x, []), share)), None)

    @functools.cached_property
    def searching_line(self) -> str | None:
        """The line of what looks like a bisection to a fine tolerance, or None."""
        return self._search(3 * self.slopes.usual_step, _SHARE_AT_USUAL_STEP)

    def coarse_search(self) -> str | None:
        """The line of what looks like a bisection to any tolerance, or None."""
        return self._search(3 * WIDEST_STEP, _SHARE_AT_WIDEST_STEP)

    def suspect_line(self) -> str | None:
        branches = self._nearby.branches if self._nearby else {}
        return self.searching_line or max(branches, key=lambda x: len(branches[x]), default=None)

    def may_be_meant(self) -> bool:
        """Whether the mismatch may be intended, or come from a solver's error."""
        found, record = self._nearby, self.runs.record
        if found is None or record.is_meant or (record.has_solver and not self.searching_line):
            return True
        pairs = zip(self.problem.values, self.slopes.direction)
        return found.reads_one_triangle and any(
            is_hermitian(x) and not is_hermitian(move) for x, move in pairs
        )

    def may_be_hermitian_gradient(self) -> bool:
        """Whether the derivative may differ from those nearby by the convention for Hermitian
        matrices. That does not cover a matrix of which the function fills only one triangle."""
        found = self._nearby
        return found is None or (found.reads_one_triangle and not found.fills_one_triangle)
