"""Convolutions and correlations. Those by FFT run through SciPy's Python."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from ...._graph.convert import as_var, promote
from ...._graph.dispatch import when_active
from ...._graph.var import Var
from ...._ops.correlation import convolved, covers
from ...._ops.shapes import flip
from ...._ops.ufuncs import conj
from ...._tracer import calls, operands

_PAD_MODES = {
    **dict.fromkeys(["fill", "pad"], "constant"),
    **dict.fromkeys(["wrap", "circular"], "wrap"),
    **dict.fromkeys(["symm", "symmetric"], "symmetric"),
}


def _operands(op: str, in1: Any, in2: Any, mode: str) -> list[Var]:
    a, b = promote(op, *(as_var(operands.lower(x), op) for x in (in1, in2)))
    if a.ndim != b.ndim or not (a.size and b.size):
        raise ValueError(
            f"{op}: the shapes are {a.shape} and {b.shape}; give two arrays with as many axes, "
            "none of them empty"
        )
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{op}: there is no mode {mode!r}; use 'full', 'same' or 'valid'")
    if mode == "valid" and not (covers(a, b) or covers(b, a)):
        raise ValueError(
            f"{op}: of the shapes {a.shape} and {b.shape}, neither fits into the other, as mode "
            "'valid' needs; use 'full' or 'same'"
        )
    return [a, b]


def _convolve(op: str, a: Var, b: Var, mode: str, method: str) -> Any:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"{op}: there is no method {method!r}; use 'auto', 'direct' or 'fft'")
    if not a.ndim:
        return operands.as_results(a * b)
    if a.dtype.kind not in "fc":  # whole numbers stay exact
        method = "direct"
    if method == "auto":
        blanks = (np.empty(x.shape, x.dtype) for x in (a, b))
        method = scipy.signal.choose_conv_method(*blanks, mode)
    if method == "fft":
        result = calls.run_through(scipy.signal.fftconvolve, operands.as_results((a, b, mode)), {})
        return result.astype(a.dtype, copy=False)
    if mode == "full" and b.size > a.size:
        a, b = b, a
    return operands.as_results(convolved(a, b, mode))


@when_active(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    op = "scipy.signal.convolve"
    a, b = _operands(op, in1, in2, mode)
    return _convolve(op, a, b, mode, method)


@when_active(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    op = "scipy.signal.correlate"
    a, b = _operands(op, in1, in2, mode)
    return _convolve(op, a, flip(conj(b)), mode, method)


def _in_two_dimensions(
    op: str, in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, is_correlation: bool
) -> Any:
    a, b = _operands(op, in1, in2, mode)
    if a.ndim != 2:
        raise ValueError(f"{op}: the shapes are {a.shape} and {b.shape}; give two matrices")
    if boundary not in _PAD_MODES:
        raise ValueError(f"{op}: there is no boundary {boundary!r}; use 'fill', 'wrap' or 'symm'")
    pad_mode, fill = _PAD_MODES[boundary], as_var(operands.lower(fillvalue), op)
    loses_imaginary_part = fill.dtype.kind == "c" and a.dtype.kind != "c"
    if pad_mode == "constant" and (fill.size != 1 or loses_imaginary_part):
        raise ValueError(
            f"{op}: a fillvalue of shape {fill.shape} and dtype {fill.dtype} does not fit inputs "
            f"of {a.dtype}; give one number, which is real if they are"
        )
    if is_correlation and mode == "valid" and not covers(a, b):
        a, b = conj(a), conj(b)  # SciPy conjugates the smaller one, whichever that is
    kernel = flip(conj(b)) if is_correlation else b
    is_plain_zero = type(fillvalue) is int and not fillvalue
    padding = fill.reshape(()) if pad_mode == "constant" and not is_plain_zero else 0
    result = convolved(
        a, kernel, mode, leans_left=not is_correlation, pad_mode=pad_mode, fill=padding
    )
    return operands.as_results(result)


@when_active(scipy.signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    op = "scipy.signal.convolve2d"
    return _in_two_dimensions(op, in1, in2, mode, boundary, fillvalue, is_correlation=False)


@when_active(scipy.signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    op = "scipy.signal.correlate2d"
    return _in_two_dimensions(op, in1, in2, mode, boundary, fillvalue, is_correlation=True)
