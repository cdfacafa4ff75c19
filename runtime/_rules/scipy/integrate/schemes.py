"""The two Runge-Kutta schemes of order 5 whose steps are differentiated.

Each can `attempt` a step on numbers, and repeat the accepted steps on Vars. An attempt advances a
*jet*: a matrix whose rows are the state and its derivatives along one line through the inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import RK45

from ...._graph.op import spread
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.joining import concatenate
from ...._program.mapping import map_over
from ...._program.program import Program
from ...._program.subgraph import Linearised, or_zeros
from .newton_matrices import factored, for_scan
from .piecewise import Piecewise, program_of

Slope = Callable[[Any, Any], Any]
# Stacks with a row for each step, and a step from the time, the length, the state and those rows.
Repeater = tuple[list[Array], Callable[..., Any]]


class Attempt(NamedTuple):
    jet: Array
    error: Array
    saved: Any = None  # for repeating it


class Variational:
    """The variational equation: the ODE for a jet of the state and its derivatives."""

    def __init__(self, function: Piecewise, active: Sequence[bool]) -> None:
        self.function, self.active = function, active

    def slopes(self, t: Var, jet: Var, constants: Sequence[Var]) -> Var:
        """The jet's time derivative. `constants` are the captures, then their tangents."""
        count = len(self.active)
        captures, directions = constants[:count], constants[count:]
        if len(jet) == 1:
            return self.function.build(t, jet[0], captures)[None]
        # The derivative of a jet is its rows from the second on.
        linearised = Linearised(
            lambda xs: [self.slopes(t, xs[0], [*xs[1:], *directions])],
            [jet[:-1], *captures],
            [True, *self.active],
        )
        lower = linearised.results
        higher = or_zeros(linearised.push([jet[1:], *spread(directions, self.active)]), lower)
        return concatenate([lower[0][:1], higher[0]])

    def jacobian(self, t: Var, y: Var, constants: Sequence[Var]) -> Var:
        captures = constants[: len(self.active)]
        linearised = Linearised(lambda xs: [self.function.build(t, xs[0], captures)], [y], [True])
        matrix: Var = map_over(
            lambda column: or_zeros(linearised.push([column]), [y])[0], (np.eye(len(y)),), 0, 1
        )
        # A fractional power of a state that rests at zero has an infinite slope. That must not
        # reach the derivatives of the other states through Newton's method.
        return where(np.isfinite(matrix), matrix, 0)


def _weighted(weights: Array, terms: Sequence[Any]) -> Any:
    first, *others = (float(w) * x for w, x in compress(zip(weights, terms), weights))
    return sum(others, first)


def explicit_step(slope: Slope, t: Any, h: Any, y: Any) -> tuple[Any, list[Any]]:
    """Dormand and Prince's step, with the slopes of its stages."""
    slopes = [slope(t, y)]
    for weights, fraction in zip(RK45.A[1:], RK45.C[1:]):
        slopes.append(slope(t + float(fraction) * h, y + h * _weighted(weights, slopes)))
    return y + h * _weighted(RK45.B, slopes), slopes


class Explicit:
    error_order = 5

    def __init__(self, equation: Variational, jet: Array, constants: Sequence[Array]) -> None:
        name, time = equation.function.name, np.zeros(())
        self.at_point = slopes = program_of(
            name, lambda t, jet, *rest: equation.slopes(t, jet, rest), [time, jet, *constants]
        )

        def attempt(t: Var, h: Var, jet: Var, *rest: Var) -> list[Var]:
            def slope(t: Var, jet: Var) -> Var:
                return slopes.build([t, jet], rest)[0]

            new, stages = explicit_step(slope, t, h, jet)
            return [new, h * _weighted(RK45.E, [*stages, slope(t + h, new)])]

        self.program = program_of(name, attempt, [time, time, jet, *constants])

    @staticmethod
    def tolerance(rtol: float) -> float:
        return rtol

    def attempt(
        self, t: float, h: float, jet: Array, constants: Sequence[Array], scale: Array
    ) -> Attempt | None:
        new, error = self.program.run([np.array(t), np.array(h), jet, *constants])
        return Attempt(new, error)

    @staticmethod
    def repeater(slope: Slope, saved: Sequence[Any], order: int) -> Repeater:
        return [], lambda t, h, y: explicit_step(slope, t, h, y)[0]


# Radau IIA is collocation at these nodes, which fixes its matrix.
_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
_POWERS = np.vander(_NODES, increasing=True)
_MATRIX = (_POWERS * _NODES[:, None] / [1, 2, 3]) @ np.linalg.inv(_POWERS)
# The slope at the start of a step, as the stages predict it. Its error estimates the step's.
_TO_START = np.linalg.inv(_POWERS)[0] @ np.linalg.inv(_MATRIX)
_DAMPING = float(np.linalg.eigvals(_MATRIX).real.max())
_MOST_NEWTON_STEPS = 8


class Implicit:
    """Radau IIA."""

    error_order = 4

    def __init__(self, equation: Variational, jet: Array, constants: Sequence[Array]) -> None:
        name, time, size = equation.function.name, np.zeros(()), jet.shape[1]

        def at_point(t: Var, jet: Var, *rest: Var) -> list[Var]:
            return [equation.slopes(t, jet, rest), equation.jacobian(t, jet[0], rest)]

        self.at_point: Program = program_of(name, at_point, [time, jet, *constants])

        def newton_system(t: Var, h: Var, jet: Var, rises: Var, *rest: Var) -> list[Any]:
            """The residuals of the stages, and the Jacobians there."""
            stages = [
                self.at_point.build([t + float(node) * h, jet + rises[:, i]], rest)
                for i, node in enumerate(_NODES)
            ]
            slopes, jacobians = (np.stack(group, 1) for group in zip(*stages))
            return [(h * (_MATRIX @ slopes) - rises).reshape(len(jet), -1), jacobians]

        examples = [time, time, jet, np.zeros((len(jet), 3, size)), *constants]
        self.newton_system = program_of(name, newton_system, examples)

    @staticmethod
    def tolerance(rtol: float) -> float:
        """The error estimate has a lower order than the step, so its tolerance can be looser."""
        return float(max(rtol, 0.01 * rtol ** (2 / 3)))

    def attempt(
        self, t: float, h: float, jet: Array, constants: Sequence[Array], scale: Array
    ) -> Attempt | None:
        """Try one step. None if Newton's method does not bring the state well within `scale`."""
        start, rises = [np.array(t), np.array(h), jet], np.zeros((len(jet), 3, jet.shape[1]))
        # Once the state has converged, each round settles one more row.
        unsettled, rounds = len(jet) - 1, 0
        while unsettled:
            residuals, jacobians = self.newton_system.run([*start, rises, *constants])
            factors, rounds = factored(h * _MATRIX, jacobians), rounds + 1
            if factors is None or rounds > _MOST_NEWTON_STEPS + len(jet):
                return None
            changes = factors.solve(residuals.T).T.reshape(rises.shape)
            # These stages are known to lie in the domain. The next may not, by rounding.
            stages, rises = jet[0] + rises[0], rises + changes
            if (abs(changes[0]) <= 1e-3 * scale[0]).all():
                unsettled -= 1
        slopes, jacobian = self.at_point.run([np.array(t), jet, *constants])
        # Stiff components decay, and so do their errors.
        decay = factored(np.array([[_DAMPING * h]]), jacobian[:, None])
        if decay is None:
            return None
        error = decay.solve(_DAMPING * (h * slopes - _TO_START @ rises).T).T
        return Attempt(jet + rises[:, -1], error, (stages, factors))

    @staticmethod
    def repeater(slope: Slope, saved: Sequence[Any], order: int) -> Repeater:
        solutions, factors = zip(*saved)
        matrices, solve = for_scan(factors)

        def step(t: Var, h: Var, y: Var, stages: Any, matrix: Var) -> Any:
            # From the solution, each Newton step makes one more order of derivatives right.
            for _ in range(order):
                slopes = [slope(t + float(c) * h, stages[i]) for i, c in enumerate(_NODES)]
                residuals = y + h * (_MATRIX @ np.stack(slopes)) - stages
                stages = stages + solve(matrix, residuals.reshape(-1)).reshape(stages.shape)
            return stages[-1]

        return [np.array(solutions), matrices], step
