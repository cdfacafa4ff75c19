"""The recursive filter as an op, along the last axis. Its derivatives are such filters again.

With convolution written as a product, it solves `a y = b x + state` for y, where `a[0]` is 1.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.signal

from ...._graph.op import (
    EVERYTHING,
    FIRST,
    REST,
    SECOND,
    Batch,
    Derivatives,
    HostOp,
    Step,
    kernel_address,
)
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.fft import resized
from ...._ops.sliding import slide
from ...._ops.ufuncs import conj
from ...._ops.views import constant, reshape, with_batch_axis


def _with_rank_of(coefficients: Var, signal: Var) -> Var:
    """Coefficients as a kernel that convolves each line of the signal."""
    (*stack, length), ones = coefficients._dims, (1,) * (signal.ndim - coefficients.ndim)
    return reshape(coefficients[..., ::-1], (*stack, *ones, length))


class Filter(HostOp):
    """`lfilter` of the inputs `a`, `b`, `x` and perhaps a state, all of one dtype. If the
    coefficients have leading axes, those are the first axes of `x`."""

    def __init__(self) -> None:
        super().__init__("scipy.signal.lfilter", [EVERYTHING, FIRST | REST, FIRST | SECOND])

    def __call__(self, a: Var, b: Var, x: Var, *state: Var) -> Var:
        if a._dims[-1] > 1:
            return self.build([a, b, x, *state], x._dims, x.dtype)
        y = slide(x, _with_rank_of(b, x), [(b._dims[-1] - 1, 0)], b.ndim - 1)  # nothing feeds back
        return y + resized(state[0], [-1], x._dims[-1:]) if state else y

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int]:
        has_state = len(inputs) > 3
        return kernel_address("hg_filter"), has_state

    def compute(self, out: Array, *inputs: Array) -> None:
        a, b, x, *state = inputs
        if not out.size:
            return
        for index in np.ndindex(a.shape[:-1]):
            if state:
                out[index], _ = scipy.signal.lfilter(
                    b[index], a[index], x[index], -1, state[0][index]
                )
            else:
                out[index] = scipy.signal.lfilter(b[index], a[index], x[index])

    def _backwards(self, a: Var, b: Var, g: Var) -> Var:
        """The adjoint of a filter, which is the conjugate filter run against time."""
        return self(conj(a), conj(b), g[..., ::-1])[..., ::-1]

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        (a, b, x, *state), (y,), (g,) = step.inputs, step.outputs, cotangents
        weight = self._backwards(a, constant(1, (*a._dims[:-1], 1), a.dtype), g)

        def by_coefficients(like: Var, signal: Var) -> Var:
            sums = slide(conj(signal), weight, [(like._dims[-1] - 1, 0)], a.ndim - 1)
            return reshape(sums, like._dims)[..., ::-1]

        return [
            -by_coefficients(a, y) if step.active[0] else None,
            by_coefficients(b, x) if step.active[1] else None,
            self._backwards(a, b, g) if step.active[2] else None,
            *(resized(weight, [-1], first._dims[-1:]) for first in state),
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (a, b, x, *_), (y,), (of_a, of_b, of_x, *of_state) = step.inputs, step.outputs, tangents
        moving_state = [tangent for tangent in of_state if tangent is not None]
        terms = []
        if of_x is not None or moving_state:
            of_x = constant(0, x._dims, x.dtype) if of_x is None else of_x
            terms.append(self(a, b, of_x, *moving_state))
        if of_b is not None:
            terms.append(self(a, of_b, x))
        if of_a is not None:
            terms.append(self(a, -of_a, y))
        return [functools.reduce(operator.add, terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        stacked = with_batch_axis(inputs, step, batch)
        is_one_filter = inputs[0].ndim == inputs[1].ndim == 1
        return [self(*inputs[:2], *stacked[2:]) if is_one_filter else self(*stacked)]

    def is_linear(self, step: Step) -> bool:
        return not step.active[0] and not (step.active[1] and step.active[2])


FILTER = Filter()


def _overhang(coefficients: Var, signal: Var, length: int) -> Var:
    """The first `length` values of their convolution that lie beyond the end of the signal."""
    reach, count = coefficients.size - 1, signal._dims[-1]
    return slide(signal, _with_rank_of(coefficients, signal), [(reach - count, length)])


def final_state(a: Var, b: Var, x: Var, state: Var, y: Var) -> Var:
    """What is left of `b x + state - a y` once the signal has ended."""
    length = state._dims[-1]
    unused = resized(state[..., x._dims[-1] :], [-1], [length])
    return _overhang(b, x, length) - _overhang(a, y, length) + unused
