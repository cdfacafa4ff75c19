"""The collocation equations of a boundary value problem on one mesh, and their implicit rule.

They are SciPy's: a cubic on each interval satisfies the ODE at both ends and in the middle. The
*unknowns* are one real vector, with y node by node and then p. Its Jacobian is sparse, and one
factorisation serves both modes and every order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...._graph.convert import snapshot
from ...._graph.engine import glue
from ...._graph.op import Derivatives
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.joining import concatenate, stack
from ...._program.barrier import barrier
from ...._program.custom import CustomRule, Given
from ...._program.mapping import map_over
from ...._program.subgraph import Linearised, or_zeros
from ...._solvers.closures import Closure, record_closure
from ....sparse._systems import Factorised

OP = "scipy.integrate.solve_bvp"
# The two inner points of Lobatto's rule of five, as fractions of an interval.
_TEST_POINTS = 0.5 + np.array([-0.5, 0.5]) * math.sqrt(3 / 7)
_SAMPLE_POINTS = np.array([0, 0.5, 1, *_TEST_POINTS])
_MOST_NEWTON_STEPS = 12


class NoGradientError(Exception):
    """The solution has no derivative. The arguments are the class to raise, the cause and a fix."""


class Problem(NamedTuple):
    """A problem in n real components and k real parameters. The functions take and give Vars."""

    n: int
    k: int
    mesh: Callable[[Array], Any]  # the nodes as they move with the ends
    slopes: Callable[[Any, Var, Var, bool], Var]  # (x, y, p, whether x starts at the left end)
    conditions: Callable[[Var, Var, Var], Var]  # (ya, yb, p)
    # With a singular term, the part of S that cannot change alone without making y singular.
    irregular: Var | None

    def unpack(self, unknowns: Any) -> tuple[Any, Any]:
        """y with a column for each node, and p."""
        size = len(unknowns) - self.k
        return unknowns[:size].reshape(-1, self.n).T, unknowns[size:]


class Evaluation(NamedTuple):
    residual: Any
    slopes: Any  # at the nodes
    defects: Any  # by how much the cubics miss the ODE: [component, interval, test point]
    samples: Any  # of the slope: [component, interval, sample point]


def quintics(x: Any, y: Any, samples: Any) -> Any:
    """The solution between the nodes, as `PPoly`'s coefficients, for arrays and Vars alike.

    Derivatives by the ends of the mesh take derivatives by x, in which a cubic would be too coarse.
    """
    powers = np.arange(4, -1, -1)
    to_powers = np.linalg.inv(np.vander(_SAMPLE_POINTS)) / (powers + 1)[:, None]
    higher = (samples @ to_powers.T).T / (x[1:] - x[:-1])[:, None] ** powers[:, None, None]
    return np.concatenate([higher, y.T[None, :-1]])


def _evaluate(problem: Problem, nodes: Array, unknowns: Var) -> Evaluation:
    x, (y, p) = problem.mesh(nodes), problem.unpack(unknowns)
    f, h = problem.slopes(x, y, p, True), x[1:] - x[:-1]
    left, right = f[:, :-1], f[:, 1:]
    y_middle = (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * (right - left)
    f_middle = problem.slopes(x[:-1] + h / 2, y_middle, p, False)
    misfit = y[:, 1:] - y[:, :-1] - h / 6 * (left + 4 * f_middle + right)
    residual = concatenate([misfit.T.ravel(), problem.conditions(y[:, 0], y[:, -1], p)])

    # The cubic's slope is the parabola through the three slopes. In that form nothing is divided
    # by h, so short intervals add no rounding.
    t, samples = _TEST_POINTS, stack([left, f_middle, right], -1)
    parabola = np.array([(1 - t) * (1 - 2 * t), 4 * t * (1 - t), t * (2 * t - 1)])
    integral = np.array(
        [t - 1.5 * t**2 + t**3 / 1.5, 2 * t**2 - t**3 / 0.75, t**3 / 1.5 - t**2 / 2]
    )
    y_test = y[:, :-1, None] + h[:, None] * (samples @ integral)
    x_test = (x[:-1, None] + h[:, None] * t).ravel()
    f_test = problem.slopes(x_test, y_test.reshape(problem.n, -1), p, False)
    f_test = f_test.reshape(y_test.shape)
    defects = samples @ parabola - f_test
    # With the mean defect added, the slopes at all five points integrate to the next node.
    samples = concatenate([samples, f_test + defects.mean(-1, keepdims=True)], -1)
    return Evaluation(residual, f, defects, samples)


class Collocation:
    """The collocation equations on one mesh, recorded at a guess. This holds no Var, so a rule may
    keep it. A *point* is the Vars that the problem's functions captured, then the unknowns."""

    lu: Any  # of the Jacobian at the solution
    # Set if the function has a kink that moves, so that there is only a first derivative.
    make_second_order_error: Callable[[int], Exception] | None = None

    def __init__(self, problem: Problem, nodes: Array, closure: Closure) -> None:
        self.n, self.k, self.nodes, self.closure = problem.n, problem.k, nodes, closure

    def evaluate(self, point: Sequence[Var]) -> Evaluation:
        return Evaluation(*self.closure.build(point))

    def takes_same_branches(self, point: Sequence[Var]) -> bool:
        return not self.closure.has_guard or bool(glue.value(self.closure.program.build(point)[-1]))

    def by_unknowns(self, point: Sequence[Var]) -> Linearised:
        return Linearised(lambda u: [self.evaluate([*point[:-1], *u]).residual], point[-1:], [True])

    def _pattern(self) -> tuple[Array, Array]:
        """The rows and columns of the Jacobian's entries."""
        n, k, intervals = self.n, self.k, len(self.nodes) - 1
        parameters = (intervals + 1) * n + np.arange(k)
        neighbours = n * np.arange(intervals)[:, None] + np.arange(2 * n)
        inner = np.hstack([neighbours, np.tile(parameters, (intervals, 1))])
        outer = np.concatenate([np.arange(n), intervals * n + np.arange(n), parameters])
        columns = np.vstack([np.repeat(inner, n, 0), np.tile(outer, (n + k, 1))])
        return np.repeat(np.arange(len(columns)), 2 * n + k), columns.ravel()

    def factorise(self, point: Sequence[Var]) -> Array:
        """Factorise the Jacobian at the point, and return the residual.

        No equation involves two nodes of one class: even, odd, or the last. So all nodes of a class
        share their Jacobian-vector products, whose number does not grow with the mesh.
        """
        n, size, linear = self.n, point[-1].size, self.by_unknowns(point)
        classes = np.append(np.arange(len(self.nodes) - 1) % 2, 2)
        colours = np.append(n * classes[:, None] + np.arange(n), 3 * n + np.arange(self.k))
        probe = np.random.default_rng(0).uniform(1, 2, size) * (1 + abs(glue.value(point[-1])))
        seeds = np.vstack([colours == np.arange(3 * n + self.k)[:, None], probe])
        pushed = map_over(lambda v: or_zeros(linear.push([v]), [v])[0], (snapshot(seeds),), 0)
        products, (rows, columns) = glue.value(pushed), self._pattern()
        jacobian = sparse.csc_array(
            (products[colours[columns], rows], (rows, columns)), (size, size)
        )
        image = jacobian @ probe
        if (abs(image - products[-1]) > 1e-8 * (abs(jacobian) @ probe)).any():
            cause = "fun mixes the columns of y"
            raise NoGradientError(ValueError, cause, "compute each column from that column alone")
        try:
            self.lu = splu(jacobian)
            is_regular = (abs(self.lu.solve(image) - probe) < 0.01 * probe.max()).all()
        except RuntimeError:
            is_regular = False
        if not is_regular:
            cause = "the Jacobian at the solution is singular or not finite"
            raise NoGradientError(np.linalg.LinAlgError, cause, "make the solution unique")
        return glue.value(linear.results[0])

    def solution(self, captures: Sequence[Var], unknowns: Array) -> Var:
        """The unknowns that solve the equations, with their derivatives by the captures."""
        return _Implicit(self, None)(captures, (), [snapshot(unknowns)])[0]


def record(problem: Problem, nodes: Array, guess: Array) -> tuple[Collocation, list[Var]]:
    """The equations, on the branches taken at the guess, and the Vars that they capture."""
    closure, captures = record_closure(
        OP, lambda u: list(_evaluate(problem, nodes, u)), guess, may_hold_only_here=True
    )
    return Collocation(problem, nodes, closure), captures


class Solved(NamedTuple):
    equations: Collocation
    captures: list[Var]
    values: list[Var]  # of the captures, as constants
    unknowns: Array


def solve(problem: Problem, nodes: Array, unknowns: Array, accuracy: float) -> Solved:
    """Newton's method from a close guess, until a step is below `accuracy`."""
    equations = None
    values: list[Var] = []
    for _ in range(_MOST_NEWTON_STEPS):
        if equations is None or not equations.takes_same_branches([*values, snapshot(unknowns)]):
            equations, captures = record(problem, nodes, unknowns)
            values = [snapshot(glue.value(x)) for x in captures]
        residual = equations.factorise([*values, snapshot(unknowns)])
        step = equations.lu.solve(residual)
        unknowns = unknowns - step
        y, p = problem.unpack(abs(unknowns))
        sizes = 1 + np.append(np.tile(y.max(1), len(nodes)), p)
        if (abs(step) <= accuracy * sizes).all():
            return Solved(equations, captures, values, unknowns)
    cause = "on a finer mesh there is no solution near SciPy's"
    raise NoGradientError(np.linalg.LinAlgError, cause, "use a smaller tol, or more nodes")


class _Implicit(CustomRule):
    """Derivatives by the implicit function theorem.

    If `transposed` is None, the result is the unknowns, and the arguments are the captures.
    Otherwise the result is a solve with the Jacobian or its transpose, and the arguments are the
    point and the right-hand side. That second form gives the higher orders.
    """

    label = name = "solve_bvp"

    def __init__(self, equations: Collocation, transposed: bool | None) -> None:
        self.equations, self.transposed = equations, transposed

    def _residual(self, arguments: Sequence[Var], solution: Var) -> Any:
        if self.transposed is None:
            return self.equations.evaluate([*arguments, solution]).residual
        linear = self.equations.by_unknowns(arguments[:-1])
        product = (linear.pull if self.transposed else linear.push)([solution])
        return or_zeros(product, [solution])[0] - arguments[-1]

    def _solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        is_root = self.transposed is None
        point = [*given.arguments, *given.results] if is_root else given.arguments[:-1]
        transposed = transposed != bool(self.transposed)
        found = Factorised(self.equations.lu).solve(rhs.detach()[:, None], adjoint=transposed)
        (solution,) = _Implicit(self.equations, transposed)([*point, rhs], (), [found[:, 0]])
        if make_error := self.equations.make_second_order_error:
            (solution,) = barrier(make_error, point, [solution])
        return solution

    def _by_arguments(self, given: Given, active: Sequence[int]) -> Linearised:
        return Linearised(lambda x: [self._residual(x, given.results[0])], given.arguments, active)

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        weights = self._solve(given, or_zeros(cotangents, given.results)[0], True)
        return self._by_arguments(given, active).pull([-weights])

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        change = self._by_arguments(given, [t is not None for t in tangents]).push(tangents)
        return [-self._solve(given, or_zeros(change, given.results)[0], False)]
