"""A kernel that slides over an n-D signal: the op behind every convolution and linear filter."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._graph.op import FIRST, SECOND, Batch, Derivatives, HostOp, Step
from .._graph.spec import Array, Dims
from .._graph.var import Var
from .joining import pad
from .shapes import flip
from .ufuncs import conj
from .views import with_batch_axis

Method: TypeAlias = Callable[[Array, Array, Array], None]  # of the output, signal and kernel


def _window(start: Dims, shape: Dims) -> tuple[slice, ...]:
    return tuple(slice(first, first + size) for first, size in zip(start, shape))


def by_sums(out: Array, signal: Array, kernel: Array) -> None:
    """Correlate by direct sums, looping in Python over the smaller of the kernel and the output."""
    if signal.ndim == 1:
        out[...] = np.convolve(signal, kernel[::-1], "valid")
    elif kernel.size <= out.size:
        out[...], term = 0, np.empty_like(out)
        for tap in np.ndindex(kernel.shape):
            out += np.multiply(signal[_window(tap, out.shape)], kernel[tap], out=term)
    else:
        axes = string.ascii_letters[: kernel.ndim]
        for place in np.ndindex(out.shape):
            out[place] = np.einsum(f"{axes},{axes}->", signal[_window(place, kernel.shape)], kernel)


class Slide(HostOp):
    """`y[k] = sum(signal[k + j] * kernel[j])` wherever the kernel fits. Both have the same dtype
    and rank. Along the first `n_stacked` axes, each signal has a kernel of its own."""

    def __init__(self, n_stacked: int = 0, method: Method = by_sums) -> None:
        super().__init__("correlate", [SECOND, FIRST])
        self.n_stacked, self.method = n_stacked, method

    def __call__(self, signal: Var, kernel: Var) -> Var:
        dims = [n - k + 1 for n, k in zip(signal._dims, kernel._dims)]
        dims[: self.n_stacked] = signal._dims[: self.n_stacked]
        return self.build([signal, kernel], tuple(dims), signal.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        signal, kernel = inputs
        if not (out.size and kernel.size):
            out[...] = 0
            return
        for index in np.ndindex(out.shape[: self.n_stacked]):
            self.method(out[index], signal[index], kernel[index])

    def _full_convolution(self, a: Var, b: Var) -> Var:
        signal, kernel = (b, a) if b.size > a.size > 0 else (a, b)
        sliding = range(self.n_stacked, kernel.ndim)
        widths = [(0, 0)] * self.n_stacked + [(kernel._dims[axis] - 1,) * 2 for axis in sliding]
        return self(pad(signal, widths), flip(kernel, tuple(sliding)))

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g, (signal, kernel) = cotangents[0], step.inputs
        return [
            self._full_convolution(g, conj(kernel)) if step.active[0] else None,
            Slide(self.n_stacked)(conj(signal), g) if step.active[1] else None,
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (signal, kernel), (of_signal, of_kernel) = step.inputs, tangents
        pairs = (of_signal, kernel), (signal, of_kernel)
        terms = [self(a, b) for a, b in pairs if a is not None and b is not None]
        return [functools.reduce(operator.add, terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        if not step.active[1] and not self.n_stacked:
            return [self(inputs[0], inputs[1][None])]
        return [Slide(self.n_stacked + 1, self.method)(*with_batch_axis(inputs, step, batch))]

    def is_linear(self, step: Step) -> bool:
        return sum(step.active) == 1
