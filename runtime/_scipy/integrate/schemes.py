"""The two Runge-Kutta schemes of order 5 whose steps are differentiated.

Each can `attempt` a step on numbers, for the state and one tangent, and `repeat` a step on Vars.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import RK45
from scipy.linalg import lapack

from ..._core.op import spread
from ..._core.spec import Array
from ..._core.var import Var
from ..._program.mapping import map_over
from ..._program.program import Program
from ..._program.tape import Linearised, or_zeros
from .piecewise import Piecewise, program_of, run

Slope = Callable[[Any, Any], Any]


class Attempt(NamedTuple):
    pair: Array  # the new state, above the new tangent
    error: Array
    kept: tuple[Array, ...] = ()  # for `repeat`


class Variational:
    """An equation, together with that for its tangent in one direction of the captures."""

    def __init__(self, function: Piecewise, moving: Sequence[bool]) -> None:
        self.function, self.moving = function, moving

    def slopes(self, t: Var, pair: Var, constants: Sequence[Var]) -> Var:
        """`constants` are the captures, and then the directions of those that move."""
        count = len(self.moving)
        linearised = Linearised(
            lambda xs: [self.function.build(t, xs[0], xs[1:])],
            [pair[0], *constants[:count]],
            [True, *self.moving],
        )
        results: Any = linearised.results
        tangents = linearised.push([pair[1], *spread(constants[count:], self.moving)])
        return np.stack([*results, *or_zeros(tangents, results)])  # type: ignore[return-value]

    def jacobian(self, t: Var, y: Var, constants: Sequence[Var]) -> Var:
        captures = constants[: len(self.moving)]
        linearised = Linearised(lambda xs: [self.function.build(t, xs[0], captures)], [y], [True])
        matrix: Var = map_over(
            lambda column: or_zeros(linearised.push([column]), [y])[0], (np.eye(len(y)),), 0, 1
        )
        return matrix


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

    def __init__(self, equation: Variational, pair: Array, constants: Sequence[Array]) -> None:
        name, time = equation.function.name, np.zeros(())
        slopes = program_of(
            name, lambda t, pair, *rest: equation.slopes(t, pair, rest), [time, pair, *constants]
        )

        def attempt(t: Var, h: Var, pair: Var, *rest: Var) -> list[Var]:
            def slope(t: Var, pair: Var) -> Var:
                return slopes.build([t, pair], rest)[0]

            new, stages = explicit_step(slope, t, h, pair)
            return [new, h * _weighted(RK45.E, [*stages, slope(t + h, new)])]

        self.program = program_of(name, attempt, [time, time, pair, *constants])

    @staticmethod
    def tolerance(rtol: float) -> float:
        return rtol

    def attempt(
        self, t: float, h: float, pair: Array, constants: Sequence[Array], scale: Array
    ) -> Attempt | None:
        new, error = run(self.program, [np.array(t), np.array(h), pair, *constants])
        return Attempt(new, error)

    @staticmethod
    def repeat(slope: Slope, t: Var, h: Var, y: Var, kept: Sequence[Var], order: int) -> Any:
        return explicit_step(slope, t, h, y)[0]


# Radau IIA is collocation at these nodes, which fixes its matrix.
_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
_POWERS = np.vander(_NODES, increasing=True)
_MATRIX = (_POWERS * _NODES[:, None] / [1, 2, 3]) @ np.linalg.inv(_POWERS)
# The slope at the start of a step that the stages' slopes predict. Its error estimates the step's.
_TO_START = np.linalg.inv(_POWERS)[0]
_DAMPING = float(np.linalg.eigvals(_MATRIX).real.max())
_MOST_NEWTON_STEPS = 8


class Implicit:
    """Radau IIA, with dense Jacobians."""

    error_order = 4

    def __init__(self, equation: Variational, pair: Array, constants: Sequence[Array]) -> None:
        name, time, size = equation.function.name, np.zeros(()), pair.shape[1]

        def at_point(t: Var, pair: Var, *rest: Var) -> list[Var]:
            return [equation.slopes(t, pair, rest), equation.jacobian(t, pair[0], rest)]

        self.at_point: Program = program_of(name, at_point, [time, pair, *constants])

        def newton_system(t: Var, h: Var, pair: Var, rises: Var, *rest: Var) -> list[Any]:
            """The residuals of the state's and the tangent's stages, and the matrix of both."""
            stages = [
                self.at_point.build([t + float(node) * h, pair + rises[:, i]], rest)
                for i, node in enumerate(_NODES)
            ]
            slopes, jacobians = (np.stack(group, 1) for group in zip(*stages))
            blocks = (h * _MATRIX)[:, None, :, None] * jacobians
            matrix = np.eye(3 * size) - blocks.reshape(3 * size, -1)
            return [(h * (_MATRIX @ slopes) - rises).reshape(2, -1), matrix]

        examples = [time, time, pair, np.zeros((2, 3, size)), *constants]
        self.newton_system = program_of(name, newton_system, examples)
        self.identity = np.eye(size)
        self.to_start = _TO_START @ np.linalg.inv(_MATRIX)

    @staticmethod
    def tolerance(rtol: float) -> float:
        """The estimate is of a lower order than the step, so it overstates small errors."""
        return float(max(rtol, 0.01 * rtol ** (2 / 3)))

    def attempt(
        self, t: float, h: float, pair: Array, constants: Sequence[Array], scale: Array
    ) -> Attempt | None:
        """None if Newton's method does not converge."""
        start, rises = [np.array(t), np.array(h), pair], np.zeros((2, 3, pair.shape[1]))
        is_converged = False
        for _ in range(_MOST_NEWTON_STEPS):
            residuals, matrix = run(self.newton_system, [*start, rises, *constants])
            factors, pivots, changes, _ = lapack.dgesv(matrix, residuals.T)
            changes = changes.T.reshape(rises.shape)
            rises = rises + changes
            if is_converged := (abs(changes[0]) <= 1e-3 * scale[0]).all():
                break
        if not is_converged:
            return None
        slopes, jacobian = run(self.at_point, [start[0], pair, *constants])
        error = _DAMPING * (h * slopes - self.to_start @ rises)
        # Stiff components decay, and so do their errors.
        error = lapack.dgesv(self.identity - _DAMPING * h * jacobian, error.T)[2].T
        kept = pair[0] + rises[0], lapack.dgetri(factors, pivots)[0]
        return Attempt(pair + rises[:, -1], error, kept)

    @staticmethod
    def repeat(slope: Slope, t: Var, h: Var, y: Var, kept: Sequence[Var], order: int) -> Any:
        """From the solution, each Newton step makes one more order of derivatives right."""
        stages, inverse = kept
        for _ in range(order):
            slopes = np.stack([slope(t + float(c) * h, stages[i]) for i, c in enumerate(_NODES)])
            residuals = y + h * (_MATRIX @ slopes) - stages
            stages = stages + (inverse @ residuals.reshape(-1)).reshape(stages.shape)
        return stages[-1]
