"""`convolve` and `correlate`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.convert import as_var, promote
from .._core.op import FIRST, SECOND, Batch, Derivatives, HostOp, Step
from .._core.spec import Array
from .._core.var import Var
from .joining import pad
from .shapes import atleast_1d
from .ufuncs import conj
from .views import with_batch_axis

_MODES = {"valid": 0, "same": 1, "full": 2}


class _Slide(HostOp):
    """`y[k] = sum(signal[k + j] * kernel[j])` wherever the kernel fits, along the last axis."""

    def __call__(self, signal: Var, kernel: Var) -> Var:
        length = signal._dims[-1] - kernel._dims[-1] + 1
        return self.build([signal, kernel], (*signal._dims[:-1], length), signal.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        signal, kernel = inputs
        if signal.ndim == 1:
            out[...] = np.convolve(signal, kernel[::-1], "valid")
        else:
            windows = np.lib.stride_tricks.sliding_window_view(signal, kernel.shape[-1], -1)
            np.einsum("...kj,...j->...k", windows, kernel, out=out)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g, (signal, kernel) = cotangents[0], step.inputs
        return [
            _convolved(g, conj(kernel), "full") if step.active[0] else None,
            self(conj(signal), g) if step.active[1] else None,
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (signal, kernel), (of_signal, of_kernel) = step.inputs, tangents
        pairs = (of_signal, kernel), (signal, of_kernel)
        terms = [self(a, b) for a, b in pairs if a is not None and b is not None]
        return [functools.reduce(operator.add, terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(*with_batch_axis(inputs, step, batch))]

    def is_linear(self, step: Step) -> bool:
        return sum(step.active) == 1


_SLIDE = _Slide("correlate", [SECOND, FIRST])


def _convolved(a: Var, v: Var, mode: Any, leans_right: bool = False) -> Var:
    signal, kernel = (v, a) if v._dims[-1] > a._dims[-1] else (a, v)
    reach = kernel._dims[-1] - 1
    margins = [(0, 0), (reach - reach // 2, reach // 2), (reach, reach)][_MODES.get(mode, mode)]
    widths = [(0, 0)] * (signal.ndim - 1) + [margins[::-1] if leans_right else margins]
    return _SLIDE(pad(signal, widths), kernel[..., ::-1])


def _vectors(op: str, a: Any, v: Any, mode: Any) -> list[Var]:
    vectors = [atleast_1d(x) for x in promote(op, as_var(a, op), as_var(v, op))]
    if any(x.ndim != 1 or not x.size for x in vectors):
        shapes = " and ".join(str(x.shape) for x in vectors)
        raise ValueError(f"{op}: the shapes are {shapes}; give two vectors that are not empty")
    if _MODES.get(mode, mode) not in _MODES.values():
        raise ValueError(f"{op}: there is no mode {mode!r}; use 'full', 'same' or 'valid'")
    return vectors


def convolve(a: Any, v: Any, mode: Any = "full") -> Var:
    a, v = _vectors("convolve", a, v, mode)
    return _convolved(a, v, mode)


def correlate(a: Any, v: Any, mode: Any = "valid") -> Var:
    a, v = _vectors("correlate", a, v, mode)
    return _convolved(a, conj(v)[::-1], mode, leans_right=len(v) > len(a))
