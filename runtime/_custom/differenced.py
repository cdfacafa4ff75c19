"""The op for a function of a real vector whose derivative is taken by differences.

The Jacobian and an estimate of its error are computed with the value. The error may be large for a
result that nothing uses, such as a solver's last residual, so it is checked only when a tangent or
a cotangent arrives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._checks.differences import scales
from .._checks.extrapolation import slope
from .._graph import reads
from .._graph.engine import glue
from .._graph.op import Derivatives
from .._graph.refusals import GIVE_A_RULE, LateRefusalError, NoHigherDerivativeError
from .._graph.sites import user_site
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.lookups import Lookup
from .._program.custom import CustomRule, Given

_DOUBLE = np.dtype(float)
_MOST_ERROR = 1e-6
# A derivative that is nearly zero is judged by the result's size, over that of the input.
_FLOOR = 1e-10


class _Verdict(Lookup):
    """An op that gives 1, or raises if the differences' error is too large. The primal is one of
    its inputs, so that a second derivative reaches this op and raises."""

    def __init__(self, label: str, site: str, depth: int = 0) -> None:
        super().__init__("check of differences", self._judge, depth=depth)
        self.label, self.site = label, site

    def _judge(self, _: Array, error: Array, size: Array) -> float:
        if error > _MOST_ERROR * size:
            raise LateRefusalError(
                f"{self.label}: at {self.site} this has no derivative rule, and its differences do "
                f"not settle to {_MOST_ERROR:g}, as at a kink, in single precision or with a loose "
                f"tolerance; tighten that, or {GIVE_A_RULE}"
            )
        return 1.0

    def deeper(self) -> Lookup:
        return _Verdict(self.label, self.site, self.depth + 1)

    def no_rule(self) -> Exception:
        return NoHigherDerivativeError(
            f"{self.label}: at {self.site} this is differentiated by differences, which give only "
            f"first derivatives; {GIVE_A_RULE}"
        )


class _Rule(CustomRule):
    """The rule of a differenced function. It keeps the slopes and their errors, with a row for each
    input, and the scale of each input."""

    label = "by differences"

    def __init__(self, name: str, is_elementwise: bool) -> None:
        self.verdict, self.is_elementwise = _Verdict(name, user_site()), is_elementwise

    def _judged(self, x: Var, term: Any, error: Any, size: Any) -> Any:
        return term * self.verdict([x, error.max().detach(), size.detach()], (), _DOUBLE)

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        (x,), (slopes, errors, wide), (y,) = given
        (g,) = cotangents
        assert g is not None
        times = np.multiply if self.is_elementwise else np.matmul
        size = (times(abs(slopes), abs(g)) * wide).max()
        floor = np.where(g == 0, 0, abs(g * y)).sum() * (_FLOOR / _MOST_ERROR)
        return [self._judged(x, times(slopes, g), times(errors, abs(g)) * wide, size + floor)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        (x,), (slopes, errors, wide), (y,) = given
        (v,) = tangents
        assert v is not None

        def times(row: Var, matrix: Var) -> Var:
            return (row * matrix).sum(0) if self.is_elementwise else row @ matrix

        # Forward mode cannot tell which results will be used, so inaccurate ones become NaN.
        floor = abs(y) * (abs(v) / wide).max() * (_FLOOR / _MOST_ERROR)
        sizes, error = times(abs(v), abs(slopes)) + floor, times(abs(v), errors)
        is_unsure = error > _MOST_ERROR * sizes
        term = np.where(is_unsure, np.nan, times(v, slopes))
        return [self._judged(x, term, np.where(is_unsure.all(), error, 0), 0 * sizes.max())]


def _sizes(x: Array) -> Array:
    sizes: Array = scales(np.nan_to_num(x, posinf=0, neginf=0))
    return sizes


def _slopes(function: Callable[[Array], Array], eps: Array, x: Array) -> Array:
    """The slopes of `function` at `x`, stacked with their estimated errors. For an elementwise
    function, `x` has a row for each operand."""
    centre, found = function(x), []
    for index, wide in enumerate(_sizes(x)):

        def moved(shift: Array, index: int = index) -> Array:
            point = x.copy()
            point[index] += shift
            try:
                return function(point)
            except Exception:  # the point is outside the function's domain
                return np.full(centre.shape, np.nan)

        # NaN stands for a missing value, and has no slope.
        found.append(np.where(np.isnan(x[index]), 0, slope(moved, x[index], wide, centre, eps)))
    return np.array(found).swapaxes(0, 1)


def differenced(name: str, function: Callable[[Array], Array], x: Var, eps: Array) -> Var:
    """Build `function(x)`, a float64 vector whose elements have the relative rounding errors `eps`.
    If `x` is a matrix, each element of the result depends on its own column alone."""
    constant = x.detach()
    y = Lookup("compiled code", function)([constant], eps.shape, _DOUBLE)
    find = Lookup("differences", lambda point: _slopes(function, eps, point))
    both = find([constant], (2, len(x), *eps.shape), _DOUBLE)
    if not reads.is_traced(x):  # since the function may change before they are needed
        glue.evaluate([y, both])
    wide = Lookup("sizes", _sizes)([constant], x._dims, _DOUBLE)
    return _Rule(name, x.ndim == 2)([x], [both[0], both[1], wide], [y])[0]
