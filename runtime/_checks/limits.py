"""The limit of the derivatives near a point, by Richardson's extrapolation from both sides.

It is built of ops on Vars. So it can be differentiated, and traced by `vmap` and the loops.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.alarms import Watch
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.var import Var
from .._program.trace import Trace
from .differences import rounding, scales
from .directions import direction, factors
from .extra_runs import ExtraRuns
from .problem import Problem

Walk = Callable[[Trace], list[Var]]
Sample = list[Var] | None  # the results and then the derivatives, or None outside the domain

_REACHES = (1, 0.5, -1, -0.5)  # of a step
_MARGIN = 10  # times the estimated error, by which a derivative must be off to be replaced


class _Estimate(NamedTuple):
    value: Any
    error: Any  # infinite where there is no estimate
    jump: Any  # between the limits from the two sides
    size: Any  # of the values nearby


class Limit(NamedTuple):
    derivatives: list[Var]  # the direct ones, but where the limit differs from them
    is_taken: Any  # whether it differs anywhere; a Var if the derivatives are traced
    is_confirmed: Any  # the limit exists, and is what `derivatives` has
    is_at_first_step: bool


def _finite(x: Any, otherwise: float = 0.0) -> Any:
    return np.where(np.isfinite(x), x, otherwise)


def _largest(parts: Iterable[Any]) -> Any:
    sizes = [_finite(x).max() for x in parts if x.size]
    return functools.reduce(np.maximum, sizes) if sizes else 0.0


def _any(masks: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, [mask.any() for mask in masks], as_var(False))


def _extrapolated(up: Var, near_up: Var, down: Var, near_down: Var) -> _Estimate:
    """The limit from the values at a step and at half of it, on each side. Those of one side may be
    NaN."""
    above, below = 2 * near_up - up, 2 * near_down - down
    has_above, has_below = np.isfinite(above), np.isfinite(below)
    has_both = has_above & has_below

    def either(of_both: Any, of_above: Any, of_below: Any) -> Any:
        return np.where(has_both, of_both, np.where(has_above, of_above, of_below))

    far, near = (up + down) / 2, (near_up + near_down) / 2
    return _Estimate(
        either((4 * near - far) / 3, above, below),
        _finite(abs(either(near - far, near_up - up, near_down - down)).detach(), np.inf),
        either(abs(above - below), 0, 0).detach(),
        _finite(either(np.maximum(abs(up), abs(down)), abs(up), abs(down)).detach()),
    )


def _is_rough(found: _Estimate, enough: float) -> Any:
    return found.error > enough * _largest([found.size])


def _better(old: _Estimate, new: _Estimate, enough: float, is_in_doubt: bool) -> _Estimate:
    """The better of two estimates. An old one that is good enough stays, as a smaller step may not
    leave the special case. If that `is_in_doubt`, the new one must also fit the old."""
    is_better = _is_rough(old, enough) & (new.error + new.jump < (old.error + old.jump) / 2)
    if is_in_doubt:
        is_better &= ~(abs(new.value - old.value).detach() > _MARGIN * (old.error + old.jump))
    value, error, jump = (np.where(is_better, b, a) for a, b in zip(old[:3], new[:3]))
    return _Estimate(value, error, jump, old.size)


def _has_converged(found: _Estimate, eps: float) -> Any:
    """Where an estimate can be trusted. Near a pole, as of `sqrt` at 1e-40, the derivatives nearby
    say nothing of the one here."""
    return found.error + found.jump <= 1e-2 * found.size + 1000 * eps * _largest([found.size])


def _beyond(x: Any, bound: Any) -> Any:
    return np.where(x > bound, x, 0)


def _rtol(eps: float) -> float:
    return 1e-7 if eps < 1e-10 else 1e-3


def _tolerances(found: Sequence[_Estimate], eps: float) -> list[Any]:
    """For each estimate, how far a value may be from it and still agree."""
    floor = 1000 * eps * _largest(x.size for x in found)
    return [_MARGIN * x.error + _rtol(eps) * x.size + floor for x in found]


def _is_continuous(
    results: Sequence[Var], found: Sequence[_Estimate], slack: Any, eps: float
) -> Any:
    """Whether the results are continuous here. A function that jumps has no derivative, and keeps
    that of its path."""
    jumps = _any(
        (np.isfinite(y) & ~(abs(y - x.value) + x.jump <= most + slack))
        | (np.isfinite(y) != np.isfinite(x.error))
        for y, x, most in zip(results, found, _tolerances(found, eps))
    )
    return _any(map(np.isfinite, results)) & ~jumps


class Neighbourhood:
    """Traces of a function near one point. If `is_traced`, their values cannot be read."""

    def __init__(
        self, problem: Problem, runs: ExtraRuns, keeps_symmetry: bool, is_traced: bool = False
    ) -> None:
        self.problem, self.runs = problem, runs
        self.keeps_symmetry, self.is_traced = keeps_symmetry, is_traced
        self.width = 0.0  # the largest tolerance that a tied comparison has had
        self.traces: dict[tuple[int, float], Trace] | None = None  # if they are to be kept
        self._directions: dict[int, list[Var]] = {}

    def _direction(self, turn: int) -> list[Var]:
        if turn not in self._directions:
            problem = self.problem
            if self.is_traced:
                pairs = zip(problem.primals, factors(problem.primals, turn))
                moves: Any = [self._traced_move(x.detach(), factor) for x, factor in pairs]
            else:
                moves = direction(problem.values, self.keeps_symmetry, turn=turn)
            self._directions[turn] = [
                as_var(v, dtype=x.dtype) for v, x in zip(moves, problem.primals)
            ]
        return self._directions[turn]

    def _traced_move(self, x: Var, factor: Any) -> Any:
        move = scales(_finite(x)) * factor
        if not (self.keeps_symmetry and x.ndim > 1 and x.shape[-1] == x.shape[-2]):
            return move
        return np.where(np.isclose(x, x.conj().mT).all(), (move + move.conj().mT) / 2, move)

    def sample(self, walk: Walk, turn: int, distance: float, watch: Watch | None = None) -> Sample:
        def run() -> list[Var]:
            trace = self.traces and self.traces.get((turn, distance))
            trace = trace or self.problem.trace([distance * v for v in self._direction(turn)])
            if self.traces is not None:
                self.traces[turn, distance] = trace
            found = [*trace.roots, *walk(trace)]
            del trace  # with its residuals
            glue.evaluate([] if self.is_traced else [x for x in found if not reads.is_unknown(x)])
            return found

        self._direction(turn)
        try:
            return self.runs.run(run, self.problem.roots, watch)
        except Exception:  # it has left the function's domain
            return None

    def _estimates(
        self, walk: Walk, direct: Sequence[Var], turn: int, step: float
    ) -> list[_Estimate]:
        shapes = [x.shape for x in direct]
        samples = [self.sample(walk, turn, reach * step) for reach in _REACHES]
        usable = [
            found if found and [x.shape for x in found] == shapes else [x * np.nan for x in direct]
            for found in samples
        ]
        numbers = ([x if x.dtype.kind in "fc" else x * 1.0 for x in found] for found in usable)
        return list(map(_extrapolated, *numbers))

    def estimates(
        self, walk: Walk, direct: Sequence[Var], turn: int, n_steps: int = 3
    ) -> tuple[list[_Estimate], bool]:
        """The best estimate for each result and derivative, and whether the first step was
        enough."""
        is_double = rounding([*self.problem.primals, *direct]) < 1e-10
        steps, enough = ((1e-3, 1e-5, 1e-7), 1e-4) if is_double else ((2e-2, 1e-3), 1e-2)
        best: list[_Estimate] = []
        for step in steps[:n_steps]:
            found = self._estimates(walk, direct, turn, step)
            is_in_doubt = step < 4 * self.width
            best = [_better(a, b, enough, is_in_doubt) for a, b in zip(best, found)] or found
            is_rough = _any(
                _is_rough(x, enough) & (np.isfinite(d) | np.isfinite(x.error))
                for d, x in zip(direct, best)
            )
            if not self._may_hold(is_rough):
                return best, step == steps[0]
        return best, False

    def _may_hold(self, condition: Any) -> bool:
        return self.is_traced or reads.is_unknown(condition) or bool(glue.value(condition))

    def limit(
        self, walk: Walk, results: list[Var], direct: list[Var], n_directions: int = 2
    ) -> Limit:
        """The limit of the derivatives. With one direction, this only finds out whether the limit
        may be needed."""
        both, count = [*results, *direct], len(results)
        n_steps = n_directions if self.is_traced else 3
        first, is_at_first_step = self.estimates(walk, both, 0, n_steps)
        found, eps = first[count:], rounding([*self.problem.primals, *both])
        # A steep result seems to jump by more than its own size tells: through rounding, or if its
        # curvature differs between the two sides.
        reach = sum(abs(_finite(x.detach())).sum() for x in self.problem.primals) + 1
        slack = max(_rtol(eps), 1e-5) * reach * _largest(x.size for x in found)
        is_continuous = _is_continuous(results, first[:count], slack, eps)

        allowed = _tolerances(found, eps)
        gaps = [abs(x.value - d).detach() for x, d in zip(found, direct)]
        is_off = [
            is_continuous & _has_converged(x, eps) & ~(gap <= most + _MARGIN * x.jump)
            for x, gap, most in zip(found, gaps, allowed)
        ]
        # Tied maxima look smooth in most elements, but another direction picks others. Any element
        # may then be off by as much as the two directions are apart.
        apart = 0.0
        if n_directions > 1 and self._may_hold(_any(is_off)):
            second = self.estimates(walk, both, 1, n_steps)[0][count:]
            apart = _largest(
                _beyond(abs(a.value - b.value).detach(), most + _MARGIN * b.error)
                for a, b, most in zip(found, second, allowed)
            )
        replaced = [off & ~(gap <= 1.5 * apart) for off, gap in zip(is_off, gaps)]
        mended = [
            np.where(on, as_var(x.value, dtype=d.dtype), d)
            for on, x, d in zip(replaced, found, direct)
        ]
        is_vague = _any(
            np.isfinite(d) & (_is_rough(x, 1e-2) | (x.jump > most))
            for d, x, most in zip(direct, found, allowed)
        )
        is_confirmed = is_continuous & (apart == 0) & ~is_vague
        return Limit(mended, _any(replaced), is_confirmed, is_at_first_step)  # type: ignore[arg-type]
