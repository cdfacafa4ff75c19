"""Takes a minimiser's result to the exact KKT point beside it, and says which derivatives exist.

Newton's method with a search for the active set at each step (SQP) gets there in a few steps. Only
there can a small multiplier be told from a zero one, and a small slack from none.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .._graph.spec import Array
from . import active_set, jumps, krylov
from .active_set import Model, Solution, Spread
from .kkt_system import KKTSystem, Step, probes
from .krylov import max_norm
from .lagrangian import Lagrangian, Values
from .verification import MOST_CHANGE, not_converged, on_jump, singular

_MOST_STEPS = 60
# How far the solver's x may be off, in units of its usual accuracy. Default tolerances often leave
# a few percent, and the derivatives are those of the exact point all the same.
_MOST_REACHES = 5
# A minimum's value is accepted within `absolute + relative * abs(value)` of the true one.
_ABSOLUTE_GAP, _RELATIVE_GAP = 1e-6, 1e-2


class Refinement:
    """The KKT point near `start`. The constructor raises if not even the minimum's value has a
    derivative. `multipliers` are the solver's, or zeros."""

    def __init__(
        self,
        lagrangian: Lagrangian,
        captures: Sequence[Array],
        start: Array,
        multipliers: Array,
        converged: bool,
    ) -> None:
        self.lagrangian, self.captures, self.start = lagrangian, captures, start.astype(float)
        self.eps = float(np.finfo(lagrangian.dtype).eps)
        absolute, relative = lagrangian.accuracy
        self.reach = absolute + relative * max_norm(start)
        first = lagrangian.values(captures, self.start)
        self._bounds = first.terms.lower[: len(start)], first.terms.upper[: len(start)]
        try:
            self.last = self._iterate(multipliers.astype(float))
        except (RuntimeError, np.linalg.LinAlgError):
            if converged:
                raise
            raise not_converged(lagrangian, "it says so itself") from None
        self.distance = max_norm(self.model.x - self.start)
        # A solver may also report a failure because it can improve no further on a solution.
        if not converged and not self.distance <= self.eps**0.4 * max_norm(start):
            raise not_converged(lagrangian, "it says so itself")
        # In a flat valley x may be far off, and the value still right. Uphill lies a saddle.
        gap = first.terms.objective - self.values.terms.objective
        if not -_ABSOLUTE_GAP <= gap <= _ABSOLUTE_GAP + _RELATIVE_GAP * abs(first.terms.objective):
            self._require_near()

    @property
    def unknown(self) -> Array:
        return np.concatenate([self.at, self.last.multipliers])

    @property
    def side(self) -> Array:
        """The side on which each row is active. For an equality, the multiplier's sign decides."""
        is_equality = self.model.lower == self.model.upper
        return np.where(is_equality, np.where(self.last.multipliers > 0, 1, -1), self.last.side)

    def _too_far(self, distance: float) -> Exception:
        evidence = f"Newton's method would still move x by {distance:.1e}"
        return not_converged(self.lagrangian, evidence)

    def _require_near(self) -> None:
        if not self.distance <= _MOST_REACHES * self.reach:
            raise self._too_far(self.distance)

    def _evaluate(self, x: Array) -> tuple[Array, Values]:
        """Evaluate the problem at x, and return the point used and the values there. The point is
        moved just inside a bound if the slope on the bound differs from that inside, as with
        `abs(x)` or `sqrt(x)` at 0."""
        values, (lower, upper) = self.lagrangian.values(self.captures, x), self._bounds
        inward = (x == lower).astype(float) - (x == upper)
        if self.lagrangian.pattern is None and inward.any():
            least = float(np.finfo(self.lagrangian.dtype).tiny) ** 0.25
            inside = x + inward * np.maximum(self.eps * np.abs(x), least)
            others = self.lagrangian.values(self.captures, inside)
            is_same = np.isclose(values.gradient, others.gradient, self.eps**0.4, least**0.75)
            if not is_same[inward != 0].all():
                return inside, others
        return x, values

    def _model_at(self, x: Array, multipliers: Array) -> tuple[Array, Values, Model]:
        at, values = self._evaluate(x)
        terms = values.terms
        hessian, jacobian = self.lagrangian.derivatives(self.captures, at, multipliers, terms)
        rows = np.concatenate([x, terms.constraints])
        model = Model(values.gradient, hessian, rows, jacobian, terms.lower, terms.upper, self.eps)
        return at, values, model

    def _move_to(self, x: Array, multipliers: Array) -> Array:
        """Expand the problem around x. Returns products that show whether its matrices changed."""
        self.at, self.values, self.model = self._model_at(x, multipliers)
        probe = probes(len(x))[0]
        products = np.append(self.model.hessian.times(probe), self.model.jacobian @ probe)
        if not all(np.isfinite(y).all() for y in (products, self.model.rows, self.model.gradient)):
            raise singular(self.lagrangian)
        return products

    def _solve_model(
        self, side: Array, multipliers: Array, floor: Array, spread: Spread | None
    ) -> Solution:
        found = active_set.solve_model(self.model, side, multipliers, self.reach, floor, spread)
        if found is None:
            raise not_converged(self.lagrangian, "no set of active constraints fits its result")
        return found

    def _iterate(self, multipliers: Array) -> Solution:
        """Run Newton's method, which leaves `self.model` at the solution. Returns the next step,
        which is not taken."""
        n, (lower, upper) = len(self.start), self._bounds
        x = np.clip(self.start, lower, upper)
        products = self._move_to(x, multipliers)
        floor = np.abs(self.model.gradient)  # a scale for the gradient, where all else is zero
        if multipliers.any():
            side = active_set.touching(self.model, self.model.rounding * np.abs(self.model.rows))
            side = np.where(multipliers != 0, np.sign(multipliers), side)
        else:
            side, multipliers = active_set.first_guess(self.model, self.reach)
            if multipliers[n:].any():
                products = self._move_to(x, multipliers)

        spread, last_dx, last_size, n_reversals = None, np.zeros(n), np.inf, 0
        for n_steps in range(1, _MOST_STEPS + 1):
            found = self._solve_model(side, multipliers, floor, spread)
            # The Hessian depends on the constraints' multipliers, so those must settle too.
            changes = np.append(found.dx, (found.multipliers - multipliers)[n:])
            scales = np.append(found.spread.rows[:n], found.spread.multipliers[n:])
            size = max_norm(np.where(changes != 0, changes / scales, 0))
            length, extent = max_norm(found.dx), max(max_norm(x), max_norm(self.start))
            is_shrinking = length < max_norm(last_dx) / 2 or n_steps == 1
            n_reversals += bool(found.dx @ last_dx < 0 and not is_shrinking)
            # A matrix that is nearly singular makes any step look small, so then all must be taken.
            is_short = length * max_norm(scales[:n]) <= self.eps**0.7 * extent**2
            is_settled = size <= self.model.rounding and is_short
            is_settled |= not is_shrinking and max(size, last_size) <= self.eps**0.5
            if is_settled or n_reversals == 4 or n_steps == _MOST_STEPS:
                break
            x = np.clip(x + found.dx, lower, upper)
            x = np.where(found.side[:n] == 0, x, np.where(found.side[:n] > 0, upper, lower))
            if not (distance := max_norm(x - self.start)) <= 1 + max_norm(self.start):
                raise self._too_far(distance)
            side, multipliers, last_dx, last_size = found.side, found.multipliers, found.dx, size
            old, before, spread = self.model, products, None
            products = self._move_to(x, multipliers)
            if np.allclose(products, before, self.eps**0.7, 0):  # so the factors still serve
                self.model.hessian, self.model.last_system = old.hessian, old.last_system
                spread = found.spread if size <= self.eps**0.2 else None

        if self._is_on_kink(found):
            raise on_jump(self.lagrangian)
        # What is left of the step must be the noise of the function, such as an integrator's.
        is_noise = np.array_equal(found.side, side) and max_norm(found.dx) <= self.reach / 10
        if not (found.is_stationary and (is_settled or (is_noise and size <= 0.1))):
            raise not_converged(self.lagrangian, "its result does not meet the KKT conditions")
        return found

    def _is_on_kink(self, found: Solution) -> bool:
        system, n = self.model.system(found.side), len(self.start)
        if self.lagrangian.pattern is not None or not (free := system.free).size:
            return False

        def newton_step(moved: Array) -> Array:
            x = self.at.copy()
            x[free] = moved
            gradient, rows = self.lagrangian.first_order(self.captures, x, found.multipliers)
            b = np.where(system.active, rows - self.model.rows - self.model.gaps(found.side), 0.0)
            b[:n] = 0
            return system.solve(gradient, b, is_rough=True).x[free]

        x, step = (y[free].astype(self.lagrangian.dtype) for y in (self.at, -found.dx))
        return jumps.is_on_jump(newton_step, lambda step: step, x, step, krylov.probe(x))

    def has_left_path(self) -> bool:
        """Whether the solution lies beyond one of the branches that were recorded at `start`."""
        if not self.lagrangian.closure.has_guard or self.values.is_on_path:
            return False
        step = self.at - self.start
        negligible = self.eps**0.5 * np.abs(self.at) + self.eps**0.7 * max_norm(self.at)
        # A branch exactly at the solution, as on a bound, is not crossed.
        almost = self.lagrangian.values(self.captures, self.at - 1e-6 * step)
        return not almost.is_on_path and bool((np.abs(step) > negligible).any())

    @functools.cached_property
    def _contact(self) -> tuple[Array, Array]:
        """The side on which each row touches a limit, and which of those have no multiplier."""
        model, last = self.model, self.last
        error = model.rounding * last.spread.rows + 4 * np.abs(model.change_of_rows(last.dx))
        side = np.where(last.side != 0, self.side, active_set.touching(model, error))
        drift = 4 * np.abs(model.hessian.times(last.dx))
        noise = model.rounding * last.spread.multipliers
        noise[: len(drift)] += drift
        return side, (side != 0) & (model.lower < model.upper) & (np.abs(last.multipliers) <= noise)

    def _degenerate(self, cause: str) -> Exception:
        return np.linalg.LinAlgError(
            self.lagrangian.refusal(
                f"the active set at the solution is degenerate ({cause})",
                "remove redundant constraints or move away from this point, or use the minimum's "
                "value alone, at first order",
            )
        )

    def _is_multiple_root(self, system: KKTSystem) -> bool:
        """Whether the solution is a multiple root. The computed matrix is then never quite
        singular, but its inverse changes within a Newton step."""
        if self.lagrangian.pattern is not None or not self.last.dx.any():
            return False
        model, zeros, n = self.model, np.zeros_like(self.model.rows), len(self.start)
        moved = self._model_at(model.x + self.last.dx, self.last.multipliers)[2]
        step = system.solve(probes(n)[0], zeros, is_rough=True)
        a = moved.hessian.times(step.x) - model.hessian.times(step.x)
        a += step.multipliers[n:] @ (moved.jacobian - model.jacobian)
        b = np.where(system.active, moved.change_of_rows(step.x) - model.change_of_rows(step.x), 0)
        change = system.solve(a, b, is_rough=True)
        return not max_norm(change.x) <= MOST_CHANGE * max_norm(step.x) + self.eps * max_norm(
            model.x
        )

    @functools.cached_property
    def regular_system(self) -> KKTSystem:
        """The system that gives the derivatives of x. Raises if there are none."""
        system = self.model.system(self.last.side)
        if system.is_singular:
            null, others = system.null_vector()
            if max_norm(null.x) <= self.eps**0.5 * max_norm(others[0].x):
                raise self._degenerate("its constraints are linearly dependent")
        if self._contact[1].any():
            raise self._degenerate("a bound or constraint is met, but its multiplier is zero")
        if system.is_singular and self.lagrangian.pattern is not None:
            raise self._degenerate("it leaves x free to move")
        if system.is_singular or self._is_multiple_root(system):
            raise singular(self.lagrangian)
        self._require_near()
        return system

    @functools.cached_property
    def ambiguity(self) -> tuple[Array, Step, list[Step]] | None:
        """None if x and the multipliers are unique. Otherwise the sides of the rows that are
        active in all solutions, and the `null_vector` along which the solutions vary."""
        side, is_weak = self._contact
        side = np.where(is_weak & ~active_set.held_rows(self.model, side, is_weak), 0.0, side)
        system = self.model.system(side)
        return (side, *system.null_vector()) if system.is_singular else None
