"""`ShortTimeFFT`, on which `welch` and `csd` rest. SciPy transforms the segments of a signal one
by one, which would be several ops for each. Here they are the rows of one array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.signal
from scipy.signal import ShortTimeFFT

from ...._graph.dispatch import instead_of, when_active
from ...._graph.var import Var
from ...._ops.views import move_axis
from ...._tracer import calls, operands, registry
from .. import private

_PAD_OPTIONS: dict[str, dict[str, Any]] = {
    "zeros": {"mode": "constant"},
    "edge": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def _segments(x: Var, start: int, count: int, hop: int, width: int, padding: str) -> Any:
    """Segments along the last axis, of shape (..., count, width). The first begins at `start`."""
    stop = start + count * hop + width
    widths = [(0, 0)] * (x.ndim - 1) + [(max(-start, 0), max(stop - x._dims[-1], 0))]
    padded = np.pad(x[..., max(start, 0) : stop], widths, **_PAD_OPTIONS[padding])
    return padded[..., hop * np.arange(count)[:, None] + np.arange(width)]


@when_active(ShortTimeFFT.stft_detrend)
def _stft_detrend(
    self: Any,
    x: Any,
    detr: Any,
    p0: int | None = None,
    p1: int | None = None,
    *,
    k_offset: int = 0,
    padding: str = "zeros",
    axis: int = -1,
) -> Any:
    """The STFT of all segments at once. Errors, subclasses and a callable `detr` are left to
    SciPy's Python."""
    transform, x = private.find("_fft_func", self), operands.lower(x)
    if not (
        transform
        and type(self) is ShortTimeFFT
        and isinstance(x, Var)
        and x.size
        and -x.ndim <= axis < x.ndim
        and x._dims[axis] >= self.m_num
        and not (self.onesided_fft and x.dtype.kind == "c")
        and (detr is None or isinstance(detr, str))
        and padding in _PAD_OPTIONS
    ):
        return NotImplemented
    axis %= x.ndim
    first, end = self.p_range(x._dims[axis], p0, p1)
    start = first * self.hop - self.m_num_mid + k_offset
    signal = move_axis(x, axis, -1)
    segments = _segments(signal, start, end - first, self.hop, self.m_num, padding)
    rows = operands.as_results(segments.reshape(-1, self.m_num))
    if detr is not None:
        rows = registry.callee(scipy.signal.detrend)(rows, type=detr)
    spectra = operands.lower(registry.callee(transform)(rows * self.win.conj()))
    by_time = spectra.astype(np.complex128).reshape(*segments.shape[:-1], -1).mT
    return operands.as_results(move_axis(by_time, -2, axis))


# A method is not asked for its rule unless its call is handed to `call_library`.
instead_of(ShortTimeFFT.stft_detrend)(
    functools.partial(calls.call_library, ShortTimeFFT.stft_detrend)
)
