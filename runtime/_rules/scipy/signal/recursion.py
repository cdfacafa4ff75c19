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

from ...._graph.op import EVERYTHING, FIRST, REST, SECOND, Batch, Derivatives, HostOp, Step
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.fft import resized
from ...._ops.joining import pad
from ...._ops.sliding import Slide
from ...._ops.ufuncs import conj
from ...._ops.views import constant, reshape, with_batch_axis


def _padded(x: Var, before: int, after: int) -> Var:
    return pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


class Filter(HostOp):
    """`lfilter` of the inputs `a`, `b`, `x` and perhaps a state, all of one dtype. If the
    coefficients have leading axes, those are the first axes of `x`."""

    def __init__(self) -> None:
        super().__init__("scipy.signal.lfilter", [EVERYTHING, FIRST | REST, FIRST | SECOND])

    def __call__(self, a: Var, b: Var, x: Var, *state: Var) -> Var:
        return self.build([a, b, x, *state], x._dims, x.dtype)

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
            delayed = _padded(conj(signal), like._dims[-1] - 1, 0)
            return reshape(Slide(a.ndim - 1)(delayed, weight), like._dims)[..., ::-1]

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
    tail = _padded(signal[..., max(count - reach, 0) :], max(reach - count, 0), length)
    return Slide()(tail, reshape(coefficients[::-1], (*(1,) * (signal.ndim - 1), reach + 1)))


def final_state(a: Var, b: Var, x: Var, state: Var, y: Var) -> Var:
    """What is left of `b x + state - a y` once the signal has ended."""
    length = state._dims[-1]
    unused = resized(state[..., x._dims[-1] :], [-1], [length])
    return _overhang(b, x, length) - _overhang(a, y, length) + unused
