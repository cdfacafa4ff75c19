"""Finds the bounds and constraints that are active near a solver's result.

It solves the problem's quadratic model there. A threshold on the distance to a limit would not do,
since interior-point methods stop well inside an active limit. Near a regular solution the model has
the true active set (Robinson, 1974). `kkt_system.py` defines *rows* and *limits*.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from .._graph.spec import Array
from .kkt_system import Hessian, KKTSystem, Matrix, Step, StoredHessian, probes, row_sizes
from .krylov import max_norm

_MOST_CHANGES = 500


@dataclasses.dataclass
class Model:
    """A problem's objective to second order around a point, and its rows to first order."""

    gradient: Array
    hessian: Hessian  # of the Lagrangian
    rows: Array  # x, then the values of the constraints
    jacobian: Matrix  # of the constraints
    lower: Array
    upper: Array
    eps: float
    last_system: KKTSystem | None = None

    @property
    def x(self) -> Array:
        return self.rows[: len(self.gradient)]

    @property
    def rounding(self) -> float:
        """The relative error that a long computation may gather."""
        return float(self.eps**0.83)

    def change_of_rows(self, dx: Array) -> Array:
        return np.concatenate([dx, self.jacobian @ dx])

    def lagrangian_gradient(self, multipliers: Array) -> Array:
        n = len(self.gradient)
        total: Array = self.gradient + multipliers[:n] + multipliers[n:] @ self.jacobian
        return total

    def gaps(self, side: Array) -> Array:
        """The distance from each active row to its limit, and zero for the other rows."""
        return np.where(side == 0, 0.0, np.where(side > 0, self.upper, self.lower) - self.rows)

    def system(self, side: Array) -> KKTSystem:
        if self.last_system is None or not np.array_equal(self.last_system.active, side != 0):
            self.last_system = KKTSystem(self.hessian, self.jacobian, side != 0, self.eps)
        return self.last_system


class Spread(NamedTuple):
    """How far rows and multipliers move if each term of the KKT conditions changes by its own size.
    Errors are measured against these sizes, which have the right units for each entry."""

    rows: Array
    multipliers: Array


class Solution(NamedTuple):
    dx: Array
    multipliers: Array  # positive at an upper limit, and negative at a lower one
    side: Array  # of each row: 1 if its upper limit is active, -1 for the lower one, or else 0
    spread: Spread
    is_stationary: bool


def _term_sizes(model: Model, x: Array, multipliers: Array, floor: Array) -> Step:
    """The sizes of the terms that cancel in the Lagrangian's gradient, and in each row."""
    n, absolute = len(x), abs(model.jacobian)
    curved = np.max([np.abs(model.hessian.times(x * probe)) for probe in probes(n)], axis=0)
    forces = floor + np.abs(model.gradient) + curved + np.abs(multipliers[n:]) @ absolute
    return Step(forces, np.abs(model.rows) + np.concatenate([np.abs(x), absolute @ np.abs(x)]))


def _spread(model: Model, system: KKTSystem, sizes: Step, multipliers: Array) -> Spread:
    n = len(sizes.x)
    rows, spread = sizes.multipliers, np.abs(multipliers)
    spread[:n] += sizes.x
    for probe in probes(n + len(rows)):
        b = np.where(system.active, sizes.multipliers * probe[n:], 0.0)
        step = system.solve(sizes.x * probe[:n], b, is_rough=True)
        rows = np.maximum(rows, np.abs(model.change_of_rows(step.x)))
        spread = np.maximum(spread, np.abs(step.multipliers))
    return Spread(rows, spread)


class _ActiveSetMethod:
    """The primal active-set method. It adds and drops many rows at once until an active set
    repeats, and from then on one row at a time."""

    def __init__(self, model: Model, side: Array, multipliers: Array, reach: float) -> None:
        self.model, self.reach = model, reach
        self.side, self.multipliers = side.copy(), np.where(side != 0, multipliers, 0.0)
        self.dx = np.zeros_like(model.x)
        self.is_careful = False

    def _advance(self, direction: Array, most: float, noise: Array) -> bool:
        """Step along `direction`, by at most `most` times its length, if a limit is in the way.
        Returns whether one was. That limit becomes active, with others within the solver's
        accuracy."""
        model = self.model
        change, rows = model.change_of_rows(direction), model.rows + model.change_of_rows(self.dx)
        room = np.where(change > 0, model.upper - rows, rows - model.lower)
        is_moving = np.abs(change) > model.rounding * max_norm(direction) * np.append(
            np.zeros_like(direction), row_sizes(model.jacobian)
        )
        hit = np.flatnonzero((self.side == 0) & is_moving & (room + noise < most * np.abs(change)))
        if not hit.size:
            return False
        times = np.maximum(room[hit], 0) / np.abs(change[hit])
        n_near = np.count_nonzero(times * max_norm(direction) <= self.reach)
        n_spare = 0 if self.is_careful else len(direction) - np.count_nonzero(self.side)
        added = hit[np.argsort(times, kind="stable")[: max(min(n_near, n_spare), 1)]]
        self.side[added] = np.sign(change[added])
        self.dx = self.dx + times.min() * direction
        return True

    def _release(self, rows: Array) -> None:
        self.side[rows], self.multipliers[rows] = 0, 0.0

    def _release_along(self, ray: Array) -> bool:
        """Move the multipliers along a ray until one is zero, and release its row, if any."""
        is_falling = self.side * ray < -(self.model.eps**0.5) * max_norm(ray)
        falling = np.flatnonzero(is_falling & (self.model.lower < self.model.upper))
        if falling.size:
            times = -self.multipliers[falling] / ray[falling]
            self.multipliers += max(times.min(), 0) * ray
            self._release(falling[times.argmin()])
        return bool(falling.size)

    def iterate(self, floor: Array, known: Spread | None) -> Solution | None:
        """Solve the model with the current active set. Returns None if the set had to change."""
        model, system = self.model, self.model.system(self.side)
        a = -model.lagrangian_gradient(self.multipliers) - model.hessian.times(self.dx)
        b = np.where(system.active, model.gaps(self.side) - model.change_of_rows(self.dx), 0.0)
        step = system.solve(a, b)
        multipliers = self.multipliers + step.multipliers
        sizes = _term_sizes(model, np.abs(model.x) + np.abs(self.dx), multipliers, floor)
        spread = known or _spread(model, system, sizes, multipliers)
        if self._advance(step.x, 1.0, model.rounding * spread.rows):
            return None
        self.dx, self.multipliers = self.dx + step.x, multipliers
        descent, growth = system.rays(a, b, Step(*(model.eps**0.7 * size for size in sizes)))
        if growth is not None and self._release_along(growth):
            return None
        if descent is not None and self._advance(descent, np.inf, np.zeros_like(b)):
            return None
        excess = -self.side * multipliers / (model.rounding * spread.multipliers)
        wrong = np.flatnonzero((excess > 1) & (model.lower < model.upper))
        if wrong.size:
            self._release(wrong[excess[wrong].argmax()] if self.is_careful else wrong)
            return None
        return Solution(self.dx, multipliers, self.side, spread, descent is None and growth is None)


def solve_model(
    model: Model,
    side: Array,
    multipliers: Array,
    reach: float,
    floor: Array,
    spread: Spread | None = None,
) -> Solution | None:
    """The model's minimum, from a guess of its active set, or None if the search fails.

    `reach` is the solver's accuracy in x, and `floor` the least size of the gradient's terms.
    `spread` is that of the guess, if it is known.
    """
    method, seen = _ActiveSetMethod(model, side, multipliers, reach), set()
    for _ in range(_MOST_CHANGES):
        seen.add(method.side.tobytes())
        if solution := method.iterate(floor, spread):
            return solution
        method.is_careful |= method.side.tobytes() in seen
        spread = None
    return None


def touching(model: Model, tolerance: Array) -> Array:
    """The side on which each row is within `tolerance` of a limit, or beyond it."""
    is_low = (model.rows - model.lower <= tolerance) | (model.lower == model.upper)
    return np.where(is_low, -1.0, np.where(model.upper - model.rows <= tolerance, 1.0, 0.0))


def first_guess(model: Model, reach: float) -> tuple[Array, Array]:
    """Guess the sides and multipliers from a step of steepest descent of length `reach`. A Newton
    step would need the multipliers, and goes uphill if the objective curves down toward a limit."""
    n, side = len(model.x), touching(model, model.rounding * np.abs(model.rows))
    multipliers = np.zeros_like(side)
    if len(side) == n:
        room = np.where(model.gradient < 0, model.upper - model.x, model.x - model.lower)
        noise = model.eps**0.5 * np.abs(model.hessian.times(model.x * probes(n)[0]))
        is_pushed = (side == 0) & (room <= reach) & (np.abs(model.gradient) > noise)
        return np.where(is_pushed, -np.sign(model.gradient), side), multipliers
    identity = sparse.eye_array(n, format="csr") if sparse.issparse(model.jacobian) else np.eye(n)
    hessian = StoredHessian(identity * ((max_norm(model.gradient) or 1.0) / reach))
    model = dataclasses.replace(model, hessian=hessian, last_system=None)
    found = solve_model(model, side, multipliers, reach, np.zeros(n))
    return (found.side, found.multipliers) if found else (side, multipliers)


def held_rows(model: Model, side: Array, is_weak: Array) -> Array:
    """A mask of the weakly active rows that no optimum can leave. Such a row touches its limit with
    a zero multiplier, but has a nonzero one in another set of valid multipliers."""
    n, is_strong = len(model.x), (side != 0) & ~is_weak
    held = np.zeros_like(is_weak)
    if not (is_weak.any() and side[n:].any()):
        return held
    scaled = sparse.csr_array(model.jacobian * (1 / row_sizes(model.jacobian))[:, None])
    normals = sparse.vstack([sparse.eye_array(n), scaled], format="csr")[:, ~is_strong[:n]]
    is_strong[:n] = False  # a strong bound's multiplier balances anything, so its column is gone
    strong, weak = normals[is_strong], normals[is_weak] * side[is_weak, None]
    # Changes of the multipliers that cancel form a cone. Each weak one is the sum of a part up to
    # 1 and a rest, so the largest sum of the first parts has a 1 wherever the cone is not zero.
    counts = [weak.shape[0], weak.shape[0], strong.shape[0]]
    result = optimize.linprog(
        np.repeat([-1.0, 0.0, 0.0], counts),
        A_eq=sparse.vstack([weak, weak, strong]).T,
        b_eq=np.zeros(normals.shape[1]),
        bounds=np.repeat([(0, 1), (0, np.inf), (-np.inf, np.inf)], counts, axis=0),
    )
    if not result.success:
        raise np.linalg.LinAlgError(result.message)
    held[is_weak] = result.x[: counts[0]] > 0.5
    return held
