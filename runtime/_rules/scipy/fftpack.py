"""`scipy.fftpack`: the same transforms as in `scipy.fft`, with older conventions."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.fftpack

from ..._graph.convert import as_var
from ..._graph.dispatch import when_active
from ..._graph.spec import as_axis
from ..._ops.fft import OTHER_NORM, resized
from ..._ops.joining import concatenate, stack
from ..._ops.views import move_axis
from ..._tracer import operands
from .arguments import arguments_of
from .fft import TRIGONOMETRIC, transform


def _rule(function: Any, kind: str, /, *args: Any, **kwargs: Any) -> Any:
    op, given = f"scipy.fftpack.{function.__name__}", arguments_of(function, args, kwargs)
    if "shape" in given:
        given["s"] = shape = given["shape"]
        ndim = np.ndim(operands.blank(given["x"]))
        if shape is not None and given["axes"] is None and np.size(shape) != ndim:
            raise ValueError(f"{op}: shape={shape} does not fit {ndim} axes; give a size for each")
    if kind in ("idct", "idst"):  # fftpack does not scale these inverses by default
        norm = given["norm"] or "backward"
        given["norm"] = OTHER_NORM.get(norm, norm)
    return transform(op, kind, given)


@when_active(scipy.fftpack.rfft)
def _rfft(x: Any, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    """The packed spectrum: real and imaginary parts alternate, without those that are always 0."""
    spectrum = operands.lower(
        transform("scipy.fftpack.rfft", "rfft", {"x": x, "n": n, "axis": axis})
    )
    length = np.shape(operands.blank(x))[axis] if n is None else n
    last = move_axis(spectrum, axis, -1)
    parts = stack([last.real, last.imag], -1).reshape(*last.shape[:-1], 2 * last.shape[-1])
    packed = concatenate([parts[..., :1], parts[..., 2 : length + 1]], -1)
    return operands.as_results(move_axis(packed, -1, axis))


@when_active(scipy.fftpack.irfft)
def _irfft(x: Any, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    op = "scipy.fftpack.irfft"
    packed = as_var(operands.lower(x), op)
    if packed.dtype.kind == "c":
        raise TypeError(f"{op}: the input is complex; give what rfft returns, or use scipy.fft")
    last = move_axis(packed, as_axis(op, axis, packed.ndim), -1)
    length = last.shape[-1] if n is None else n
    pairs = resized(last[..., 1:length], [-1], [max(length, 0) // 2 * 2])
    spectrum = concatenate([last[..., :1], pairs[..., ::2] + 1j * pairs[..., 1::2]], -1)
    return transform(op, "irfft", {"x": move_axis(spectrum, -1, axis), "n": length, "axis": axis})


for _kind in ("fft", "ifft", *TRIGONOMETRIC):
    for _suffix in ("", "n") if _kind in TRIGONOMETRIC else ("", "2", "n"):
        _function = getattr(scipy.fftpack, _kind + _suffix)
        when_active(_function)(functools.partial(_rule, _function, _kind))
