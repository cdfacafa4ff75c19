"""The extra runs for one call, and what follows from them: a limit, an error, or nothing."""

from __future__ import annotations

import contextlib
import functools
import re
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._array.adoption import AdoptedMemory, require_no_filling
from .._graph import reads
from .._graph.alarms import (
    DIAGONAL,
    NOT_FINITE,
    TIED_VECTORS,
    WITHOUT_CHECK,
    Alarm,
    SpecialPointError,
    Watch,
)
from .._graph.context import as_scope, following, unjournaled
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.refusals import CannotRunAgain, LateRefusalError, TooMuchToWatch
from .._graph.sites import user_site
from .._graph.spec import Array
from .._graph.var import Var
from .._program.subgraph import or_zeros
from .._program.trace import Trace
from .causes import Causes, fills_one_triangle
from .directions import direction, factors
from .extra_runs import ExtraRuns
from .isolation import isolated_ties
from .limits import Limit, Neighbourhood, Walk
from .problem import Problem
from .records import Record
from .slopes import Claim, Slopes
from .staircases import staircase_of


class MismatchError(LateRefusalError):
    """A derivative, or a value, is not that of the function's plain runs."""


class Probe(NamedTuple):
    """A derivative that can be compared with a slope: the cotangents of the primals for the
    weights, or the tangents of the results for a direction."""

    derivatives: list[Var]
    along: list[Array] | None = None


@as_scope
def aside() -> Iterator[None]:
    """A scope for the check's own arithmetic, which no journal, hook or profile sees."""
    unseen = lib.HG_HOOKED | lib.HG_PROFILED | lib.HG_CHECK_FINITE
    with unjournaled(), following(False), glue.Scope(unseen, 0), np.errstate(all="ignore"):
        yield


def weights_for(results: list[Any]) -> list[Array]:
    """Weights for a sum of the results. A single number has weight 1, so its gradient is a
    probe."""
    weights = factors(results)
    is_one = sum(int(y.size) for y in results) == 1 and results[0].dtype.kind != "c"
    return [
        (np.ones_like(w) if is_one else w) * (y.dtype.kind in "fc")
        for w, y in zip(weights, results)
    ]


def pulled_back(trace: Trace) -> list[Var]:
    """Pull back `weights_for` the results. This walk stands in for all cotangents."""
    seeds = [
        glue.pin(as_var(w, dtype=y.dtype)) if y._handle.spec.is_inexact else None
        for w, y in zip(weights_for(trace.roots), trace.roots)
    ]
    return or_zeros(trace.subgraph.pull_back(seeds), trace.sources)


def cannot_run_again(op: str, alarm: Alarm, obstacle: str) -> SpecialPointError:
    return SpecialPointError(
        f"{op}: at {user_site()} there is {alarm.cause}, so the gradient may be wrong, and the "
        f"function cannot be run again to find out: {obstacle}; move that out of the function, "
        f"start from another point, or {WITHOUT_CHECK}"
    )


def no_limit_at_tie(op: str) -> SpecialPointError:
    return SpecialPointError(
        f"{op}: at {user_site()} there is {TIED_VECTORS.cause}, and the derivatives nearby have no "
        "limit; use only the span of tied vectors or a function of the matrix, or start from "
        "another point"
    )


def _computed(results: list[Any]) -> list[Array]:
    return [glue.value(y) if type(y) is Var else y for y in results]


class Examination:
    """Makes the extra runs for one call, and judges its derivative by them."""

    def __init__(self, op: str, problem: Problem, record: Record, draws: SavedStates) -> None:
        self.op, self.problem, self.record = op, problem, record
        self.runs = ExtraRuns(record, draws)
        self.errstate = np.geterr()  # as the function is to see it
        self._rehearsed: list[Any] | None = None
        self.slopes: Slopes | None = None
        self.keeps_symmetry = False
        self.findings: list[str] = []  # for `explain`
        self._has_ties = self._has_vars = self._is_put_off = False
        self._n_filled = AdoptedMemory.n_filled
        self.has_effects = True  # runs must be undone, unless the rehearsal shows otherwise

    # ---- Plain runs ----

    def _run(
        self, values: list[Array], is_journaled: bool, watch: Watch | None = None
    ) -> list[Any]:
        """One extra run at these values. It keeps a journal if there are ties, since the code then
        takes another path nearby, whose effects are not known."""
        record, problem = self.record, self.problem
        is_journaled |= self.has_effects or self._has_ties

        def run() -> list[Any]:
            with np.errstate(**self.errstate):
                results = problem.results(values, record.needs_vars, is_journaled or self._has_vars)
                return results if watch else _computed(results)

        return self.runs.run(run, problem.roots if is_journaled else None, watch)

    def _plain_run(self, values: list[Array], is_journaled: bool = False) -> list[Array]:
        return self._run(values, is_journaled)

    @functools.cached_property
    def plain(self) -> list[Array] | None:
        """The results of the rehearsal. Vars are computed only now, after the call, which may raise
        sooner."""
        rehearsed, self._rehearsed = self._rehearsed, None
        with contextlib.suppress(Exception):
            if self._is_put_off:
                rehearsed = self._run(self.problem.values, is_journaled=True)
            return rehearsed and _computed(rehearsed)
        return None

    def rehearse(self) -> None:
        """Make a plain run before the first call, which shows the function's side effects. It ends
        at a custom op, whose rule is trusted."""
        record, watch = self.record, Watch(is_extra=True)
        watch.is_first = True
        for record.needs_vars in (False, True):
            watch.is_on_arrays = not record.needs_vars
            try:
                self._rehearsed = self._run(self.problem.values, True, watch)
            except (Exception, TooMuchToWatch):  # it needs Vars, or else the call will raise too
                continue
            except CannotRunAgain:
                pass
            break
        if (seen := self.runs.seen) is None:
            return
        record.is_meant, record.has_solver = seen.is_meant, seen.has_solver
        record.has_effects = (seen.has_effects or self._rehearsed is None) and not seen.needs_vars
        self._has_vars = seen.needs_vars  # if so, it runs only as followed code
        for generator in record.generators:
            self.runs.draws.add(generator)
        self.runs.has_other_draws = False
        self._is_put_off = seen.is_cut_short
        if self._is_put_off:  # even if the function has caught that error
            self._rehearsed = None
        if self._rehearsed is None:
            return
        self.has_effects = seen.has_effects
        # The call may leave the function changed, as by setting something up from its argument.
        if self.has_effects and not record.may_differ and self.plain:
            with contextlib.suppress(CannotRunAgain):
                if slopes := self._slopes(self.plain, is_relative=False):
                    slopes.at(slopes.usual_step)

    def _slopes(self, results: list[Array], is_relative: bool) -> Slopes | None:
        results = self.plain or results
        if self.slopes is None and any(y.dtype.kind in "fc" for y in results):
            values = self.problem.values
            along = direction(values, self.keeps_symmetry, is_relative)
            weights = [w * np.isfinite(y) for w, y in zip(weights_for(results), results)]
            run = functools.partial(Examination._plain_run, weakref.proxy(self))  # not a cycle
            self.slopes = Slopes(run, values, along, results, weights)
        return self.slopes

    def _is_exempt(self, watch: Watch) -> bool:
        """Whether differences could give no verdict. Beside a solver or a rule that is meant to
        differ from them, they can only expose a search."""
        has_search = any(alarm.site_of_search for alarm in watch.ties)
        return self.record.may_differ and not has_search

    def probe(self, trace: Trace, is_forward: bool, watch: Watch) -> Probe | None:
        """A derivative to compare with differences, or None if the function's rules offer none."""
        if self._is_exempt(watch) or self.record.obstacle:
            return None
        with contextlib.suppress(Exception):
            if not is_forward:
                return Probe(pulled_back(trace))
            values, is_relative = self.problem.values, not watch.ties
            along = direction(values, watch.reads_one_triangle, is_relative)
            along = self.slopes.direction if self.slopes else along
            pushed = trace.subgraph.push_forward([glue.pin(as_var(v)) for v in along])
            return Probe(or_zeros(pushed, trace.roots), along)
        return None

    def _claim(self, probe: Probe | None, results: list[Var], is_relative: bool) -> Claim | None:
        if probe is None:
            return None
        try:
            with Watch(is_extra=True).scope():
                glue.evaluate(probe.derivatives)
        except Exception:
            return None
        derivatives = [glue.value(x).copy() for x in probe.derivatives]
        probe.derivatives.clear()  # so that the check adds little to the peak of memory
        values = _computed(results)
        is_new = self.slopes is None
        slopes = self._slopes(values, is_relative)
        if slopes is None or slopes.shapes != [y.shape for y in values]:
            return None
        if is_new and probe.along:
            slopes.direction = probe.along
        is_masked = any(not np.isfinite(y).all() for y in values)
        if is_masked and not probe.along:  # the probe has the cotangents of those results too
            return None
        return Claim.of(slopes.weights if probe.along else slopes.direction, derivatives)

    # ---- The verdict ----

    @functools.cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.problem, self.runs, self.keeps_symmetry)

    def judge(
        self,
        walk: Walk,
        results: list[Var],
        direct: list[Var],
        probe: Probe | None,
        alarms: dict[Alarm, int],
        watch: Watch,
    ) -> list[Var] | None:
        """The mended derivatives, or None if the direct ones stand."""
        if alarms or AdoptedMemory.n_filled != self._n_filled:  # else the results may stay lazy
            for values in _computed(results):
                require_no_filling(self.op, np.asarray(values))
        self.keeps_symmetry = watch.reads_one_triangle
        self.neighbourhood.width = watch.width
        self._has_ties = any(
            x.is_exact or x.size or x.site_of_search or watch.width for x in alarms
        )
        try:
            return self._judge(walk, results, direct, probe, alarms, watch)
        except CannotRunAgain as stop:
            if exact := [alarm for alarm in alarms if alarm.is_exact]:
                raise cannot_run_again(self.op, exact[0], str(stop)) from None
            self.findings.append(f"is not checked, as it cannot be run again: {stop}")
            return None

    def _judge(
        self,
        walk: Walk,
        results: list[Var],
        direct: list[Var],
        probe: Probe | None,
        alarms: dict[Alarm, int],
        watch: Watch,
    ) -> list[Var] | None:
        if self.record.obstacle:
            raise CannotRunAgain(self.record.obstacle)
        is_exempt, width = self._is_exempt(watch), watch.width
        searches = [alarm.site_of_search for alarm in alarms if alarm.site_of_search]
        alarms = {alarm: count for alarm, count in alarms.items() if not alarm.site_of_search}
        if DIAGONAL in alarms and not fills_one_triangle(self.neighbourhood):
            del alarms[DIAGONAL]
        if is_exempt and not alarms:
            self.findings.append(self.without_differences())
            return None
        claim = None if is_exempt else self._claim(probe, results, is_relative=not alarms)
        values = _computed(results)
        slopes, limit = self.slopes, None
        if claim is None or slopes is None:
            self.findings.append(self.without_differences())
        else:
            self.findings.append("is compared with differences of plain runs")
        if slopes and self.plain and not self.record.may_differ:
            self._require_value(slopes, values)
        if claim and slopes and searches:
            causes = Causes(self.problem, self.runs, slopes)
            if staircase := staircase_of(searches, claim, slopes, causes):
                raise self._error(claim.slope, staircase.slope, staircase.site, walk)
        if alarms:
            is_exact = any(x.is_exact or 0 < x.size <= count for x, count in alarms.items())
            allows_kink = not (is_exact or width or NOT_FINITE in alarms)
            if claim and slopes and slopes.confirm(claim, width, allows_kink, is_exact):
                return None
            limit = self._limit(walk, results, direct, alarms)
            if limit.is_taken:
                return limit.derivatives
        if not (claim and slopes) or self.record.may_differ or slopes.agree_at_first(claim):
            return None
        causes = Causes(self.problem, self.runs, slopes)
        mismatch = slopes.mismatch(claim)
        if not (mismatch and self._is_repeatable(values)) or causes.may_be_meant():
            return None
        limit = limit or self._limit(walk, results, direct, alarms)
        if limit.is_taken:
            is_wanted = mismatch.is_at_all_steps and not causes.may_be_hermitian_gradient()
            return limit.derivatives if is_wanted else None
        is_sure = limit.is_confirmed and (mismatch.is_at_all_steps or limit.is_at_first_step)
        if is_sure or not np.isfinite(claim.slope):
            raise self._error(claim.slope, mismatch.slope, causes.suspect_line(), walk)
        return None

    def note_harmless(
        self, walk: Walk, alarms: dict[Alarm, int], pattern: int, watch: Watch, start: float
    ) -> None:
        """Tell the record and the enclosing calls that a check, begun at `start`, found nothing."""
        suspects = {alarm: count for alarm, count in alarms.items() if alarm.may_be_special_case}
        isolated: frozenset[str] = frozenset()
        if suspects:
            with aside(), contextlib.suppress(CannotRunAgain):
                isolated = isolated_ties(self.neighbourhood, walk, suspects)
        self.record.note_harmless(alarms, pattern, time.monotonic() - start, isolated)
        for each in watch.chain():
            each.isolated |= isolated

    def without_differences(self) -> str:
        why = ", since it uses a solver, `detach` or a rule of yours" * self.record.may_differ
        return f"is not compared with differences{why}"

    def _limit(
        self, walk: Walk, results: list[Var], direct: list[Var], alarms: dict[Alarm, int]
    ) -> Limit:
        near = self.neighbourhood
        limit = near.limit(walk, results, direct)
        if self.runs.has_other_draws and (again := near.sample(walk, 0, 0.0)):
            # Those runs show whether this is a special point, but their limit is not the call's.
            other = near.limit(walk, again[: len(results)], again[len(results) :])
            if glue.value(other.is_taken) and alarms:
                obstacle = "it draws from a random generator that its first call did not have"
                raise cannot_run_again(self.op, next(iter(alarms)), obstacle)
            return Limit(direct, False, False, False)
        is_taken, is_confirmed = (bool(glue.value(x)) for x in limit[1:3])
        if TIED_VECTORS in alarms and not is_confirmed:
            raise no_limit_at_tie(self.op)
        return limit._replace(is_taken=is_taken, is_confirmed=is_confirmed)

    def _is_repeatable(self, values: list[Array]) -> bool:
        """Whether a plain run gives what it gave before the call, or what the call gave."""
        with contextlib.suppress(Exception):
            again = self._plain_run(self.problem.values, is_journaled=True)
            pairs = zip(again, self.plain or values, strict=True)
            return all(np.allclose(a, b, 1e-12, 0, equal_nan=True) for a, b in pairs)
        return False

    # ---- Errors ----

    def _require_value(self, slopes: Slopes, values: list[Array]) -> None:
        floor = 1e-8 * max([1.0, *(float(abs(x).max(initial=0)) for x in slopes.direction)])
        gap = slopes.gap_to(values, floor)
        if not (gap and self._is_repeatable(values)):
            return
        if not Causes(self.problem, self.runs, slopes).may_be_meant():
            raise MismatchError(
                f"{self.op}: at {user_site()}, the function gives {gap[0]:.6g} while it is being "
                f"differentiated, but {gap[1]:.6g} in a plain run; look for code that tells a Var "
                f"from an array, or {WITHOUT_CHECK}"
            )

    def line_of_infinity(self, walk: Walk) -> str | None:
        """The line of the first op whose derivative is not finite, or None."""

        def run() -> None:
            with glue.Scope(lib.HG_CHECK_FINITE, lib.HG_CHECK_FINITE):
                glue.evaluate([x for x in walk(self.problem.trace()) if not reads.is_unknown(x)])

        try:
            self.runs.run(run, self.problem.roots)
        except (Exception, CannotRunAgain) as error:
            return next(iter(re.findall(r"built at (.+?:\d+)", str(error))), None)
        return None

    def _error(self, ours: float, found: float, site: str | None, walk: Walk) -> Exception:
        cause = f"the result seems to depend on its argument through the comparison at {site}"
        if not np.isfinite(ours):
            site = self.line_of_infinity(walk)
            cause = f"a derivative is infinite at {site}"
        return MismatchError(
            f"{self.op}: at {user_site()}, the slope along a test direction is {ours:.6g}, but "
            f"differences of the function give {found:.6g}{f': {cause}' if site else ''}; solve "
            "with scipy.optimize or jt.root rather than by a search of your own, give that part a "
            f"rule with jt.primitive, say .detach() if no gradient should pass, or {WITHOUT_CHECK}"
        )
