"""An elementwise op for any NumPy code, and the slopes of elementwise formulas."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._graph.convert import as_var, promote
from ...._graph.op import EVERYTHING, Batch, Derivatives, HostOp, Step
from ...._graph.spec import Array, DType, broadcast_dims
from ...._graph.var import Var
from ...._ops.elementwise import Composed, scaled
from ...._ops.views import align_batch_axes, constant
from ...._transforms.derivatives import unchecked_tangent

DOUBLE = np.dtype(np.float64)


def fixed_if_infinite(x: Var) -> Any:
    """`x` with its infinite elements detached, since an infinite limit does not move."""
    return np.where(np.isinf(x), x.detach(), x)


def power_at_zero(t: Any, exponent: Any) -> Var:
    """`t ** exponent` where t is 0, and 1 elsewhere: the factor of a density that vanishes at the
    end of its support, where the logarithm of the density has no derivative.

    Each derivative of a fractional power there is either zero or infinite. They all count as zero,
    as they are from outside, so that a sample at the end cannot turn a gradient into NaN.
    """
    return _POWER_AT_ZERO(*promote("power at zero", t, exponent))


def _chosen_power(x: Var, y: Var) -> Var:
    at_zero = np.where(y > 0, 0, np.where(y == 0, 1, np.inf))  # several times faster than `power`
    return as_var(np.where(x == 0, at_zero, 1), "power at zero", x.dtype)


def _power_slope(x: Var, y: Var) -> Any:
    return np.where((x == 0) & (y > 0) & (y == np.floor(y)), y * power_at_zero(x, y - 1), 0)


_POWER_AT_ZERO = Composed("power at zero", _chosen_power, _power_slope, None)


def slope(formula: Callable[..., Any], operands: Sequence[Any], index: int) -> Any:
    """The derivative of an elementwise formula by one of its operands."""

    def along(moved: Var) -> Var:
        return as_var(formula(*operands[:index], moved, *operands[index + 1 :]))

    x = operands[index]
    return unchecked_tangent(along, x, constant(1, x._dims, x.dtype))


class Pointwise(HostOp):
    """An elementwise op with a result of `dtype`, whose `function` takes arrays that broadcast.

    `partial(index, *inputs, out)` takes Vars, and gives the derivative by one input. It is None
    for an op that only supplies the values of a `Composed` one.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], partial: Any, dtype: DType = DOUBLE
    ) -> None:
        super().__init__(name, [EVERYTHING])
        self.function, self.partial, self.dtype = function, partial, dtype

    def __call__(self, *operands: Any) -> Any:
        inputs = [as_var(x, self.name) for x in operands]
        return self.build(inputs, broadcast_dims(self.name, *(x._dims for x in inputs)), self.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = self.function(*inputs)

    def _through(self, step: Step, index: int, derivative: Any, backward: bool) -> Var:
        return scaled(derivative, self.partial(index, *step.inputs, *step.outputs), backward)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return [
            self._through(step, index, cotangents[0], True) if is_active else None
            for index, is_active in enumerate(step.active)
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        terms = [self._through(step, i, t, False) for i, t in enumerate(tangents) if t is not None]
        return [functools.reduce(operator.add, terms) if terms else None]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(*align_batch_axes(inputs, step.active, step.outputs[0].ndim))]
