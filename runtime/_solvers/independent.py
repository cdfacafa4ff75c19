"""The derivatives of many independent roots or minima, one for each element of an array.

Their Jacobian is diagonal, so all costs are linear in the number of elements. An element whose
search failed is replaced by one that converged, and only a derivative that uses the failed one
raises.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph.convert import as_var
from .._graph.op import Derivatives
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.views import broadcast, constant
from .._program.custom import CustomRule, Given
from .._program.subgraph import Linearised, or_zeros
from .closures import Closure, record_closure
from .equation import Accuracy, Equation
from .implicit import Implicit
from .search import Outcome, Search
from .verification import MOST_CHANGE, not_converged, on_jump, singular

_ACCURACY = Accuracy(absolute=1e-3, relative=1e-2)


class Found(NamedTuple):
    x: Var
    value: Var  # of the function there
    report: Any  # the solver's other results; in a trace, their numbers are Vars
    sources: list[Var]  # the Vars that the solution depends on


class _Equations(Equation):
    """Independent scalar equations. The closure gives the function's values; the residual is the
    value for a root, and the slope for a minimum."""

    def __init__(self, op: str, closure: Closure, is_minimum: bool) -> None:
        super().__init__(op, closure, _ACCURACY, "second derivative" if is_minimum else "slope")
        self.is_minimum = is_minimum

    def value(self, point: Sequence[Var]) -> Var:
        return self.closure.build(point)[0]

    def residual(self, point: Sequence[Var]) -> Var:
        if not self.is_minimum:
            return self.value(point)
        linear = Linearised(lambda x: [self.value([*point[:-1], *x])], point[-1:], [True])
        return or_zeros(linear.pull([_ones_for(point[-1])]), point[-1:])[0]

    def _check(self, needs_slope: bool, _: Any, data: dict[str, Any]) -> None:
        """The checks of `verification.py`, for each element by itself."""
        *captures, x = data["inputs"]

        def at(x: Array) -> tuple[Array, Array]:
            return self.on_arrays([*captures, x], np.ones_like(x), transposed=True)

        with np.errstate(all="ignore"):
            eps, (residual, slope) = np.finfo(x.dtype).eps, at(x)
            step = np.where(residual == 0, 0, residual / slope)
            # The next point is a little further, since exactly on a jump the residual may be zero.
            moved = x - step - np.copysign(4 * eps * (np.abs(x) + eps), step)
            after, slope_after = at(moved)
            is_regular = np.abs(slope_after - slope) < MOST_CHANGE * np.abs(slope)
            if needs_slope and not is_regular.all():
                raise singular(self)
            # At a jump the residual does not shrink. Nor does it in rounding errors, but then it
            # does not follow its slope on either side.
            back = np.where(after == 0, 0, after / slope_after)
            is_negligible = np.abs(back) <= eps**0.5 * np.abs(x) + eps**0.7
            is_stuck = ~(is_negligible | (np.abs(after) < np.abs(residual) / 2))
            if is_stuck.any():
                misses = [at(moved + k * back)[0] / after - 1 - k for k in (1 / 16, -1 / 16)]
                if (is_stuck & ~(np.abs(misses).min(axis=0) > 1 / 64)).any():
                    raise on_jump(self)
            if not (np.abs(step) <= _ACCURACY.absolute + _ACCURACY.relative * np.abs(x)).all():
                raise not_converged(self, f"a Newton step would move x by {abs(step).max():.1e}")
        data["outputs"][0][...] = 1

    def verified(self, point: Sequence[Var], needs_slope: bool) -> Var:
        """A factor of 1 for a derivative. Computing it raises if the derivative does not exist."""
        self.prepare_products(point, transposed=True)
        forward, inputs = functools.partial(self._check, needs_slope), [x.detach() for x in point]
        return numpy_code((), point[-1].dtype, inputs, forward, name=f"check of {self.op}")


def _ones_for(x: Var) -> Var:
    return constant(1, x.shape, x.dtype)


class _Roots(Implicit):
    """The derivative rule of the solutions x. Its arguments are the captures."""

    label = "elementwise_root"
    equation: _Equations

    def residual(self, arguments: Sequence[Var], solution: Var) -> Var:
        return self.equation.residual([*arguments, solution])

    def solve(self, given: Given, rhs: Var, transposed: bool) -> Var:
        point = [*given.arguments, *given.results]
        slope = self.equation.product(point, _ones_for(rhs), transposed=True)
        return rhs * self.equation.verified(point, needs_slope=True) / slope


class _Minima(CustomRule):
    """The rule of the minima's values, which do not change with x to first order. Its arguments
    are the captures, and it keeps x."""

    label = "elementwise_minimum"

    def __init__(self, equation: _Equations) -> None:
        self.equation, self.name = equation, equation.op

    def _linearise(self, given: Given, active: Sequence[int]) -> tuple[Linearised, Var]:
        (x,) = _Roots(self.equation)(given.arguments, (), [given.kept[0].detach()])
        linear = Linearised(lambda y: [self.equation.value([*y, x])], given.arguments, active)
        return linear, self.equation.verified([*given.arguments, x], needs_slope=False)

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        linear, one = self._linearise(given, active)
        return linear.pull([or_zeros(cotangents, given.results)[0] * one])

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        linear, one = self._linearise(given, [t is not None for t in tangents])
        return [or_zeros(linear.push(tangents), given.results)[0] * one]


class _WhereConverged(CustomRule):
    """A rule that gives the solver's own result the derivatives of the rule's argument.

    It keeps a mask of the elements that converged. At any other element a nonzero cotangent raises,
    and so does a tangent unless the result there is NaN.
    """

    label = "elementwise_result"

    def __init__(self, equation: Equation) -> None:
        self.equation, self.name = equation, equation.op

    def _check(self, _: Any, data: dict[str, Any]) -> None:
        if count := np.count_nonzero(data["inputs"][0]):
            raise not_converged(self.equation, f"`success` is false for {count} of the elements")
        data["outputs"][0][...] = 1

    def _unless(self, is_bad: Any, derivative: Var) -> Var:
        name = f"check of {self.name}"
        return derivative * numpy_code((), derivative.dtype, [is_bad], self._check, name=name)

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        (cotangent,) = or_zeros(cotangents, given.results)
        return [self._unless(~given.kept[0] & (np.abs(cotangent) > 0), cotangent)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        (converged,), (tangent,) = given.kept, or_zeros(tangents, given.results)
        tangent = self._unless(~converged & ~np.isnan(given.results[0]), tangent)
        return [as_var(np.where(converged, tangent, np.nan))]


def attach_elementwise_rule(
    search: Search,
    outcome: Outcome,
    function: Callable[..., Any],
    args: Sequence[Any],
    is_minimum: bool,
) -> Found:
    """Give each element that `search.run_now` found the derivatives of a root or a minimum of
    `function(x, *args)`. `outcome.value` holds the function's values."""
    op, shape = search.op, np.shape(outcome.x)
    found = search.as_op(outcome) if search.is_traced else outcome
    x, value, converged = (as_var(y).reshape(-1) for y in (found.x, found.value, found.converged))
    flat = [broadcast(as_var(arg, op), shape).reshape(-1) for arg in args]
    safe_x = x
    if x.size and (search.is_traced or not np.all(outcome.converged)):
        chosen = np.where(converged, np.arange(x.size), np.argmax(converged))
        safe_x, *flat = (y[chosen] for y in (x, *flat))

    def of_vector(x: Var) -> Var:
        values = function(*(y.reshape(shape) for y in (x, *flat)))
        return as_var(values, op).reshape(-1).astype(x.dtype)

    closure, captures = record_closure(
        op, of_vector, safe_x, may_hold_only_here=not search.is_traced
    )
    closure.require_path(op, [*captures, safe_x])
    equation = _Equations(op, closure, is_minimum)
    if x.size:
        (roots,) = _Roots(equation)(captures, (), [safe_x])
        (x,) = _WhereConverged(equation)([roots], [converged], [x])
        of_vector(roots)  # so that what the function leaves in objects belongs to the solution too
        # At a root the value stays zero.
        values = _Minima(equation)(captures, [safe_x], [value])[0] if is_minimum else 0 * roots
        (value,) = _WhereConverged(equation)([values], [converged], [value])
    return Found(x, value, found.report, [*captures, *search.given])
