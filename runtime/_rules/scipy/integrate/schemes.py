"""The Runge-Kutta schemes of order 5 whose steps are differentiated.

Each can `attempt` a step, and `repeat` an accepted one for its derivatives. An attempt advances a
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
from ...._ops.joining import concatenate
from ...._program.mapping import map_over
from ...._program.subgraph import Linearised, or_zeros
from ...._transforms.loops import while_loop
from .piecewise import Piecewise

Slope = Callable[[Any, Any], Any]


class Attempt(NamedTuple):
    jet: Any
    error: Any
    saved: Sequence[Any] = ()  # what `repeat` needs for this step


class Variational:
    """The variational equation: the ODE for a jet of the state and its derivatives."""

    def __init__(self, function: Piecewise, active: Sequence[bool]) -> None:
        self.function, self.active = function, tuple(active)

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

    def products(self, t: Var, y: Var, vectors: Any, constants: Sequence[Var]) -> Any:
        """The products of the Jacobian by the state with each row of `vectors`."""
        captures = constants[: len(self.active)]
        linearised = Linearised(lambda xs: [self.function.build(t, xs[0], captures)], [y], [True])
        rows = map_over(lambda row: or_zeros(linearised.push([row]), [y])[0], (vectors,), 0)
        # A fractional power of a state that rests at zero has an infinite slope. That must not
        # reach the derivatives of the other states through Newton's method.
        return np.where(np.isfinite(rows), rows, 0)

    def run(self, key: str, function: Callable[..., Any], inputs: Sequence[Any]) -> list[Array]:
        """Run a function of Vars on arrays, by a program that is kept."""
        return self.function.program((key, self.active), function, inputs).run(inputs)

    def at_point(self, t: float, jet: Array, constants: Sequence[Array]) -> Array:
        inputs = [np.array(t, float), jet, *constants]
        return self.run("slopes", lambda t, jet, *rest: self.slopes(t, jet, rest), inputs)[0]


def _weighted(weights: Array, terms: Sequence[Any]) -> Any:
    first, *others = (float(w) * x for w, x in compress(zip(weights, terms), weights))
    return sum(others, first)


def explicit_step(slope: Slope, t: Any, h: Any, y: Any) -> tuple[Any, list[Any]]:
    """Dormand and Prince's step, with the slopes of its stages."""
    slopes = [slope(t, y)]
    for weights, fraction in zip(RK45.A[1:], RK45.C[1:]):
        slopes.append(slope(t + float(fraction) * h, y + h * _weighted(weights, slopes)))
    return y + h * _weighted(RK45.B, slopes), slopes


class Scheme:
    """Dormand and Prince's explicit scheme, and the base class of the implicit ones."""

    error_order = 5
    is_recordable = True  # its attempts take Vars, and not arrays

    def __init__(self, equation: Variational) -> None:
        self.equation = equation

    @staticmethod
    def tolerance(rtol: float) -> float:
        return rtol

    def attempt(self, t: Any, h: Any, jet: Any, constants: Sequence[Any], scale: Any) -> Attempt:
        """Try one step. Its error is not finite if it fails. `scale` is the largest error
        allowed."""

        def slope(t: Var, jet: Var) -> Var:
            return self.equation.slopes(t, jet, constants)

        new, stages = explicit_step(slope, t, h, jet)
        return Attempt(new, h * _weighted(RK45.E, [*stages, slope(t + h, new)]))

    @staticmethod
    def as_rows(saved: Sequence[Array]) -> Sequence[Array]:
        """What the accepted steps have saved, as arrays of numbers."""
        return saved

    @staticmethod
    def repeat(slope: Slope, order: int, t: Var, h: Var, y: Var, saved: Sequence[Var]) -> Any:
        """The state after the step, with the right derivatives up to that order."""
        return explicit_step(slope, t, h, y)[0]


# Radau IIA is collocation at these nodes, which fixes its matrix.
NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0])
_POWERS = np.vander(NODES, increasing=True)
MATRIX = (_POWERS * NODES[:, None] / [1, 2, 3]) @ np.linalg.inv(_POWERS)
# The slope at the start of a step, as the stages predict it. Its error estimates the step's.
_TO_START = np.linalg.inv(_POWERS)[0] @ np.linalg.inv(MATRIX)
_VALUES, _VECTORS = np.linalg.eig(MATRIX)
_DAMPING, _MODE = float(_VALUES.real.max()), _VECTORS[:, _VALUES.real.argmax()].real
MOST_NEWTON_STEPS = 8
CONVERGED = 0.03  # the last change of Newton's method, over the error that a step may have


class Radau(Scheme):
    """Radau IIA, with a dense Newton matrix. The *rises* of a step go from the jet to its stages,
    and have an axis for the jet's rows, one for the stages and one for the state."""

    error_order = 4

    @staticmethod
    def tolerance(rtol: float) -> float:
        """The error estimate has a lower order than the step, so its tolerance can be looser."""
        return float(max(rtol, 0.1 * rtol ** (2 / 3)))

    def residuals(self, t: Var, h: Var, jet: Var, rises: Var, constants: Sequence[Var]) -> Any:
        slopes: list[Any] = [
            self.equation.slopes(t + float(node) * h, jet + rises[:, i], constants)
            for i, node in enumerate(NODES)
        ]
        rows = [h * _weighted(weights, slopes) for weights in MATRIX]
        return (np.stack(rows, 1) - rises).reshape(len(jet), -1)

    @staticmethod
    def error(solve: Callable[[Any], Any], h: Any, slopes: Any, rises: Any) -> Any:
        """A step's error estimate, damped because the errors of stiff components decay. The damping
        is one implicit Euler step, which Newton's matrix gives along the real eigenvector of the
        scheme's matrix."""
        raw = _DAMPING * (h * slopes - _weighted(_TO_START, [rises[:, i] for i in range(3)]))
        spread = (_MODE[:, None] / _MODE[-1] * raw[:, None]).reshape(len(raw), -1)
        return solve(spread).reshape(rises.shape)[:, -1]

    def attempt(self, t: Any, h: Any, jet: Any, constants: Sequence[Any], scale: Any) -> Attempt:
        n_rows, size = jet.shape

        # Once the state has converged, each round settles one more row.
        def newton(carry: Any) -> Any:
            rises, _, _, unsettled, rounds = carry
            stages = jet[0] + rises[0]  # these are known to lie in the domain, unlike the next
            jacobians = [
                self.equation.products(t + float(node) * h, stages[i], np.eye(size), constants)
                for i, node in enumerate(NODES)
            ]
            blocks = h * MATRIX.T[:, None, :, None] * np.stack(jacobians)[:, :, None]
            inverse = np.linalg.inv(np.eye(3 * size) - blocks.reshape(3 * size, 3 * size))
            changes = (self.residuals(t, h, jet, rises, constants) @ inverse).reshape(rises.shape)
            has_converged = (abs(changes[0]) <= CONVERGED * scale[0]).all()
            return rises + changes, stages, inverse, unsettled - has_converged, rounds + 1

        start = np.zeros((n_rows, 3, size)), np.zeros((3, size)), np.eye(3 * size), n_rows - 1.0, 0
        rises, stages, inverse, unsettled, _ = while_loop(
            lambda carry: (carry[3] > 0) & (carry[4] < MOST_NEWTON_STEPS + n_rows), newton, start
        )
        slopes = self.equation.slopes(t, jet, constants)
        error = self.error(lambda rows: rows @ inverse, h, slopes, rises)
        return Attempt(
            jet + rises[:, -1], np.where(unsettled > 0, np.inf, error), (stages, inverse)
        )

    @staticmethod
    def solve(matrix: Var, row: Var) -> Any:
        """Solve with Newton's matrix, in the form in which an attempt saved it."""
        return row @ matrix

    @classmethod
    def repeat(cls, slope: Slope, order: int, t: Var, h: Var, y: Var, saved: Sequence[Var]) -> Any:
        stages, matrix = saved
        # From the solution, each Newton step makes one more order of derivatives right.
        for _ in range(order):
            slopes = [slope(t + float(node) * h, stages[i]) for i, node in enumerate(NODES)]
            residuals = (
                np.stack([y + h * _weighted(weights, slopes) for weights in MATRIX]) - stages
            )
            stages = stages + cls.solve(matrix, residuals.reshape(-1)).reshape(stages.shape)
        return stages[-1]
