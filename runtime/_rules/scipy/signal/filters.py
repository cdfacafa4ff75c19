"""`lfilter`, `sosfilt`, `upfirdn` and the steady state of a filter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.signal

from ...._graph.dispatch import when_active
from ...._graph.refusals import NoDerivativeError
from ...._graph.spec import as_axis
from ...._graph.var import Var
from ...._ops.fft import resized
from ...._ops.indexing import take
from ...._ops.joining import concatenate, pad, stack
from ...._ops.scans import cumsum
from ...._ops.shapes import atleast_1d, atleast_2d
from ...._ops.views import broadcast, constant, move_axis
from ...._tracer import operands
from ...._tracer.errors import holds
from ..arguments import floating
from .recursion import FILTER, final_state

_EXTENSIONS = ("constant", "edge", "reflect", "symmetric", "wrap")  # which np.pad has too


def _normalised(op: str, b: Var, a: Var) -> tuple[Var, Var]:
    b, a = atleast_1d(b, a)
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size):
        raise ValueError(
            f"{op}: b and a have shapes {b.shape} and {a.shape}; give vectors that are not empty"
        )
    if not holds(a[0] != 0):
        raise ValueError(f"{op}: a[0] is 0, and the filter divides by it; drop the leading zeros")
    return b / a[0], concatenate([constant(1, (1,), a.dtype), a[1:] / a[0]])


@when_active(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    op = "scipy.signal.lfilter"
    if zi is None:
        b, a, x = floating(op, b, a, x)
    else:
        b, a, x, zi = floating(op, b, a, x, zi)
    b, a = _normalised(op, b, a)
    axis = as_axis(op, axis, x.ndim)
    signal = move_axis(x, axis, -1)
    if zi is None:
        return operands.as_results(move_axis(FILTER(a, b, signal), -1, axis))
    length = max(a.size, b.size) - 1
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    fits = all(own in (1, size) for own, size in zip(zi.shape, shape))
    if zi.ndim != x.ndim or zi.shape[axis] != length or not fits:
        raise ValueError(f"{op}: zi has shape {zi.shape}; give one of shape {shape}")
    state = move_axis(broadcast(zi, shape), axis, -1)
    y = FILTER(a, b, signal, state)
    results = y, final_state(a, b, signal, state, y)
    return operands.as_results(tuple(move_axis(result, -1, axis) for result in results))


@when_active(scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    op = "scipy.signal.sosfilt"
    if zi is None:
        sos, x = floating(op, sos, x)
    else:
        sos, x, zi = floating(op, sos, x, zi)
    sos, axis = atleast_2d(sos), as_axis(op, axis, x.ndim)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError(f"{op}: sos has shape {sos.shape}; give six numbers for each section")
    if not holds((sos[:, 3] == 1).all(), "sos[:, 3] of sosfilt"):
        raise ValueError(f"{op}: sos[:, 3] is not all ones; divide each section by that entry")
    shape = (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if zi is not None and zi.shape != shape:
        raise ValueError(f"{op}: zi has shape {zi.shape}; give one of shape {shape}")
    signal, finals = move_axis(x, axis, -1), []
    for index, section in enumerate(sos):
        b, a = section[:3], concatenate([constant(1, (1,), sos.dtype), section[4:]])
        if zi is None:
            y = FILTER(a, b, signal)
        else:
            state = move_axis(zi[index], axis, -1)
            y = FILTER(a, b, signal, state)
            finals.append(move_axis(final_state(a, b, signal, state, y), -1, axis))
        signal = y
    result = move_axis(signal, -1, axis)
    return operands.as_results(result if zi is None else (result, stack(finals)))


@when_active(scipy.signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    """The steady state. SciPy skips dividing by `a[0]` if that is 1, and so loses its gradient."""
    op = "scipy.signal.lfilter_zi"
    b, a = _normalised(op, *floating(op, b, a))
    if not holds(a.sum() != 0):
        raise np.linalg.LinAlgError(
            f"{op}: sum(a) is 0, so the filter has no steady state; move its pole away from z = 1"
        )
    length = max(a.size, b.size)
    terms = resized(b, [0], [length]) - b.sum() / a.sum() * resized(a, [0], [length])
    return operands.as_results(cumsum(terms[:0:-1])[::-1])


@when_active(scipy.signal.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Any:
    """Resample by a polyphase filter, which never makes the zeros between the samples."""
    op = "scipy.signal.upfirdn"
    taps, signal = floating(op, h, x)
    if taps.ndim != 1 or not taps.size or min(up, down) < 1:
        raise ValueError(
            f"{op}: h has shape {taps.shape}, up is {up} and down {down}; give a vector that is "
            "not empty, and factors of at least 1"
        )
    if mode not in _EXTENSIONS:
        raise NoDerivativeError(
            f"{op}: mode {mode!r} has no derivative rule; use one of {', '.join(_EXTENSIONS)}"
        )
    up, down, axis = int(up), int(down), as_axis(op, axis, signal.ndim)
    signal, depth = move_axis(signal, axis, -1), math.ceil(taps.size / up)
    newest, phase = np.divmod(np.arange(0, (signal.shape[-1] - 1) * up + taps.size, down), up)
    widths = [(0, 0)] * (signal.ndim - 1) + [(depth, depth)]
    fill = operands.lower(cval) if mode == "constant" else 0
    extended = pad(signal, widths, mode, constant_values=fill)
    lags = np.arange(depth)
    samples = take(extended, depth + newest[:, None] - lags, -1)
    weights = take(resized(taps, [0], [depth * up]).reshape(depth, up).T, phase, 0)
    return operands.as_results(move_axis((samples * weights).sum(-1), -1, axis))
