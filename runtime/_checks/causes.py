"""Looks for the reason why a derivative and the differences disagree, in traces nearby."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.alarms import Watch
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.var import Var
from .directions import is_hermitian
from .extra_runs import ExtraRuns
from .limits import Neighbourhood
from .problem import Problem
from .records import Record
from .slopes import Slopes


class _Findings(NamedTuple):
    branches: dict[str, list[Any]]  # for each line, the outcomes of its comparisons
    is_meant: bool
    reads_one_triangle: bool


def _outcome(result: Any) -> Any:
    """The value of a comparison. Under `vmap` and in loops only one example of it is known, so
    it is NaN, which differs from every other outcome."""
    if type(result) is not Var:
        return result
    return np.nan if reads.is_unknown(result) else glue.value(result)


def fills_one_triangle(near: Neighbourhood) -> bool:
    """Whether a matrix of which an op reads one triangle has entries in only one triangle,
    at a point nearby."""
    watch, matrices = Watch(is_extra=True), list[Var]()
    watch.triangles = matrices
    near.sample(lambda _: [], 0, 1e-3, watch)
    return any(np.tril(x, -1).any() != np.triu(x, 1).any() for x in map(glue.value, matrices))


def _share_changed(outcomes: list[Any], others: list[Any]) -> float:
    pairs = [(a, b) for a, b in zip(outcomes, others) if np.shape(a) == np.shape(b) and np.size(a)]
    return sum(float(np.mean(a != b)) for a, b in pairs) / max(len(pairs), 1)


class Causes:
    """Questions about a mismatch. Each traces the function only if it has to."""

    def __init__(self, problem: Problem, runs: ExtraRuns, slopes: Slopes) -> None:
        self.problem, self.runs, self.slopes = problem, runs, slopes

    def _trace(self, distance: float) -> _Findings | None:
        """What a trace shows at this distance, or None if the function raises there."""
        problem, watch = self.problem, Watch(Record(), is_extra=True)
        branches: dict[str, list[Any]] = {}
        watch.branches = branches

        def run() -> _Findings:
            trace = problem.trace([as_var(distance * v) for v in self.slopes.direction])
            return _Findings(
                {line: list(map(_outcome, outcomes)) for line, outcomes in branches.items()},
                any(x.is_stop_grad() for x in (*problem.primals, *trace.roots))
                or any(op.calls_user_code() for op in trace.subgraph.ops()),
                watch.reads_one_triangle,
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

    def changing_site(self, sites: list[str], start: float, end: float, share: float) -> str | None:
        """The first of these sites at which more than this share of the comparisons come out
        otherwise at two distances, or None."""
        first, second = self._trace(start), self._trace(end)
        for site in sites:
            outcomes, others = (x.branches.get(site, []) if x else [] for x in (first, second))
            if _share_changed(outcomes, others) > share:
                return site
        return None

    def suspect_line(self) -> str | None:
        branches = self._nearby.branches if self._nearby else {}
        return max(branches, key=lambda x: len(branches[x]), default=None)

    def may_be_meant(self) -> bool:
        """Whether the mismatch may be intended, or come from a solver's error."""
        found, record = self._nearby, self.runs.record
        if found is None or record.may_differ:
            return True
        pairs = zip(self.problem.values, self.slopes.direction)
        return found.reads_one_triangle and any(
            is_hermitian(x) and not is_hermitian(move) for x, move in pairs
        )

    def may_be_hermitian_gradient(self) -> bool:
        """Whether the derivative may differ from those nearby by the convention for Hermitian
        matrices."""
        return self._nearby is None or self._nearby.reads_one_triangle
