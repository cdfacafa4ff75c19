"""Checks that the implicit function theorem holds at what a solver returned.

A Newton step estimates the distance to the true solution. It must be short. The inverse Jacobian
must also hardly change along it: near a multiple root, where the computed Jacobian is small but
never quite singular, it changes by half or more. Last, the residual must pass through zero there,
and not jump across it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var
from .._program.guarded import GuardedFunction
from . import jumps, krylov
from .closures import Closure
from .equation import Equation


class Solve(Protocol):
    def __call__(self, rhs: Array, transposed: bool) -> Array:
        """Solve a linear system with the Jacobian, or with its transpose."""


MOST_CHANGE = 0.1  # relative change of the inverse Jacobian that is allowed along a Newton step


def not_converged(equation: Equation, evidence: str) -> Exception:
    return RuntimeError(
        equation.refusal(
            f"the solver did not converge ({evidence})",
            "give it a better guess, more iterations or a tighter tolerance, and a smooth function",
        )
    )


def singular(equation: Equation) -> Exception:
    return np.linalg.LinAlgError(
        equation.refusal(
            f"the {equation.matrix} at the solution is singular or not finite",
            "remove redundant unknowns, or move away from this multiple or degenerate solution",
        )
    )


def on_jump(equation: Equation) -> Exception:
    feature = "kink or jump" if equation.matrix == "Hessian" else "jump"
    return RuntimeError(
        equation.refusal(
            f"the solver has stopped on a {feature} of the function",
            "smooth the function there, or fix that unknown at its value and solve for the others",
        )
    )


def _dense_solver(equation: Equation, jacobian: Array) -> Solve:
    """Invert the Jacobian, with scaled rows and columns so that units cannot make it singular."""
    rows = np.abs(jacobian).max(axis=1)
    columns = np.abs(jacobian / rows[:, None]).max(axis=0)
    scaled = jacobian / rows[:, None] / columns
    if not np.linalg.cond(np.nan_to_num(scaled), 1) < np.finfo(jacobian.dtype).eps ** -0.85:
        raise singular(equation)
    inverse = np.linalg.inv(scaled) / columns[:, None] / rows
    return lambda rhs, transposed: rhs @ inverse if transposed else inverse @ rhs


def _check(equation: Equation, point: Sequence[Array], converged: Array, solve: Solve) -> None:
    *captures, x = point
    direction = krylov.probe(x)
    weights = solve(direction, transposed=True)  # which has no solution if the Jacobian is singular
    residual, product = equation.on_arrays(point, weights, transposed=True)
    step = solve(residual, transposed=False)
    distance, (absolute, relative) = np.abs(step).max(), equation.accuracy
    # A solver may also report a failure because it can improve no further on an exact solution.
    if not converged and not distance <= np.finfo(x.dtype).eps ** 0.8 * np.abs(x).max():
        raise not_converged(equation, "it says so itself")
    if not distance <= absolute + relative * np.abs(x).max():
        raise not_converged(equation, f"a Newton step would still move x by {distance:.1e}")
    change = equation.on_arrays([*captures, x - step], weights, transposed=True).product - product
    if not (
        np.abs(change).max() <= 1e-8  # of a direction whose entries are about 1
        or np.abs(solve(change, transposed=True)).max() <= MOST_CHANGE * np.abs(weights).max()
    ):
        raise singular(equation)
    is_on_jump = equation.is_on_jump
    if is_on_jump is None:
        at = functools.partial(equation.residual_on_arrays, captures)
        is_on_jump = jumps.is_on_jump(at, lambda rhs: solve(rhs, False), x, step, weights)
    if is_on_jump:
        raise on_jump(equation)


def _solver(equation: Equation, point: Sequence[Array], jacobian: Array | None) -> Solve:
    if jacobian is not None:
        return _dense_solver(equation, jacobian)
    rtol = np.finfo(point[-1].dtype).eps ** 0.35
    return lambda rhs, transposed: equation.solve_by_krylov(point, rhs, transposed, rtol)


def is_near_a_branch(equation: Equation, point: Sequence[Var]) -> bool:
    """Whether the function may take another path within the accuracy of the solution."""
    if not equation.closure.has_guard:
        return False
    *captures, x = map(glue.value, point)
    absolute, relative = equation.accuracy
    reach = (absolute + relative * float(np.abs(x).max())) * np.sign(krylov.probe(x))
    return any(equation.residual_on_arrays(captures, y) is None for y in (x + reach, x - reach))


def is_on_jump_across_branches(
    equation: Equation, point: Sequence[Var], record: Callable[[Array], tuple[Closure, list[Var]]]
) -> bool:
    """Whether the solution lies on a jump between two of the function's branches.

    This runs while the user's function can still be called. `record(x)` gives the residual's path
    at x, and its captures.
    """
    *captures, x = values = list(map(glue.value, point))
    paths = GuardedFunction((equation.closure, captures))

    def record_path(x: Array) -> tuple[tuple[Closure, list[Array]], list[Array]]:
        closure, variables = record(x)
        captures = list(map(glue.value, variables))
        return (closure, captures), closure.program.run([*captures, x])

    def residual(x: Array) -> Any:
        outputs = paths.run(lambda path, x: path[0].run([*path[1], x]), x, record_path)
        return outputs and outputs[0]

    is_dense = x.size <= krylov.MOST_DENSE
    for transposed in () if is_dense else (False, True):
        equation.prepare_products(point, transposed)
    with np.errstate(all="ignore"):
        solve = _solver(
            equation, values, glue.value(equation.jacobian(point)) if is_dense else None
        )
        step, weights = solve(residual(x), False), solve(krylov.probe(x), True)
        return jumps.is_on_jump(residual, lambda rhs: solve(rhs, False), x, step, weights)


def _forward(equation: Equation, is_dense: bool, _: Any, data: dict[str, Any]) -> None:
    converged, *point = data["inputs"]
    try:
        with np.errstate(all="ignore"):
            jacobian = point.pop() if is_dense else None
            _check(equation, point, converged, _solver(equation, point, jacobian))
    except np.linalg.LinAlgError:
        if not converged:
            raise not_converged(equation, "it says so itself") from None
        raise
    data["outputs"][0][...] = 1


def verified(equation: Equation, point: Sequence[Var], converged: Var, jacobian: Var | None) -> Var:
    """A factor of 1 for a derivative. Computing it raises if the derivative does not exist."""
    equation.prepare_products(point, transposed=True)
    if jacobian is None:
        equation.prepare_products(point, transposed=False)
    inputs = [converged, *point, *([] if jacobian is None else [jacobian])]
    forward = functools.partial(_forward, equation, jacobian is not None)
    return numpy_code(
        (), point[-1].dtype, [x.detach() for x in inputs], forward, name=f"check of {equation.op}"
    )
