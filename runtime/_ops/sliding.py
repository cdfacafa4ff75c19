"""A kernel that slides over an n-D signal: the op behind every convolution and linear filter."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._graph.op import FIRST, SECOND, Batch, Derivatives, HostOp, Step, kernel_address
from .._graph.spec import Array, Dims
from .._graph.var import Var
from .elementwise import make_complex
from .shapes import flip
from .views import with_batch_axis

Widths: TypeAlias = Sequence[tuple[int, int]]  # for each axis: the zeros before and after


def _window(start: Dims, shape: Dims) -> tuple[slice, ...]:
    return tuple(slice(first, first + size) for first, size in zip(start, shape))


def _padded(signal: Array, widths: Widths) -> Array:
    padded = np.pad(signal, np.maximum(widths, 0))
    starts = tuple(max(-before, 0) for before, _ in widths)
    return padded[_window(starts, tuple(n + sum(both) for n, both in zip(signal.shape, widths)))]


def _by_sums(out: Array, signal: Array, kernel: Array, skips_zeros: bool) -> None:
    """Correlate by direct sums, looping in Python over the smaller of the kernel and the output."""
    if signal.ndim == 1 and not skips_zeros:
        out[...] = np.convolve(signal, kernel[::-1], "valid")
    elif kernel.size <= out.size or skips_zeros:
        out[...], term = 0, np.empty_like(out)
        for tap in np.ndindex(kernel.shape):
            if kernel[tap] or not skips_zeros:
                out += np.multiply(signal[_window(tap, out.shape)], kernel[tap], out=term)
    else:
        axes = string.ascii_letters[: kernel.ndim]
        for place in np.ndindex(out.shape):
            out[place] = np.einsum(f"{axes},{axes}->", signal[_window(place, kernel.shape)], kernel)


def slide(
    signal: Var, kernel: Var, widths: Widths = (), n_stacked: int = 0, skips_zeros: bool = False
) -> Var:
    """`y[k] = sum(signal[k + j] * kernel[j])` wherever the kernel fits. Both have the same dtype
    and rank.

    `widths` first pads the signal's last axes with zeros; a negative width drops elements. Along
    the first `n_stacked` axes, each signal has a kernel of its own. With `skips_zeros`, a NaN under
    a weight of zero does not spread.
    """
    op = _Slide([(0, 0)] * (signal.ndim - len(widths)) + list(widths), n_stacked, skips_zeros)
    if signal.dtype.kind != "c":
        return op(signal, kernel)
    (a, b), (c, d) = (signal.real, signal.imag), (kernel.real, kernel.imag)
    return make_complex(op(a, c) - op(b, d), op(a, d) + op(b, c))


class _Slide(HostOp):
    """`slide` of numbers that are not complex."""

    def __init__(self, widths: Widths, n_stacked: int, skips_zeros: bool) -> None:
        super().__init__("correlate", [SECOND, FIRST])
        self.widths, self.n_stacked, self.skips_zeros = widths, n_stacked, skips_zeros

    def __call__(self, signal: Var, kernel: Var) -> Var:
        axes = zip(signal._dims, self.widths, kernel._dims)
        dims = [n + before + after - k + 1 for n, (before, after), k in axes]
        dims[: self.n_stacked] = signal._dims[: self.n_stacked]
        return self.build([signal, kernel], tuple(dims), signal.dtype)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int]:
        widths = (width for both in self.widths for width in both)
        return kernel_address("hg_correlate"), self.n_stacked, self.skips_zeros, *widths

    def compute(self, out: Array, *inputs: Array) -> None:
        if not (out.size and inputs[1].size):
            out[...] = 0
            return
        signal, kernel = _padded(inputs[0], self.widths), inputs[1]
        for index in np.ndindex(out.shape[: self.n_stacked]):
            _by_sums(out[index], signal[index], kernel[index], self.skips_zeros)

    def _transposed(self, g: Var, kernel: Var) -> Var:
        """The cotangent of the signal: a convolution, in which the smaller of the two slides."""
        larger, smaller = (kernel, g) if kernel.size > g.size > 0 else (g, kernel)
        axes = range(self.n_stacked, g.ndim)
        reaches = ((smaller._dims[axis] - 1, *self.widths[axis]) for axis in axes)
        widths = [(reach - before, reach - after) for reach, before, after in reaches]
        skips_zeros = self.skips_zeros and smaller is kernel
        return slide(larger, flip(smaller, tuple(axes)), widths, self.n_stacked, skips_zeros)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g, (signal, kernel) = cotangents[0], step.inputs
        return [
            self._transposed(g, kernel) if step.active[0] else None,
            slide(signal, g, self.widths, self.n_stacked) if step.active[1] else None,
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (signal, kernel), (of_signal, of_kernel) = step.inputs, tangents
        pairs = (of_signal, kernel), (signal, of_kernel)
        terms = [self(a, b) for a, b in pairs if a is not None and b is not None]
        return [functools.reduce(operator.add, terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        if not step.active[1] and not self.n_stacked:
            return [slide(inputs[0], inputs[1][None], self.widths, 0, self.skips_zeros)]
        signal, kernel = with_batch_axis(inputs, step, batch)
        return [slide(signal, kernel, self.widths, self.n_stacked + 1, self.skips_zeros)]

    def is_linear(self, step: Step) -> bool:
        return sum(step.active) == 1
