"""The compiled linear filters. Gaussian, Sobel and the others are SciPy's Python around these."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.ndimage

from ...._graph.convert import as_var, promote
from ...._graph.spec import Array, as_axes, as_axis
from ...._graph.var import Var
from ...._ops.joining import pad
from ...._ops.shapes import expand_dims, flip
from ...._ops.sliding import Slide, by_sums
from ...._ops.ufuncs import conj
from ..arguments import double
from .arguments import checked_mode, fill_value, for_each_axis, rule_for

_PAD_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
_MOST_TAPS = 1024  # `correlate` makes a table whose size is the square of the kernel's


def _scaled_to_one(kernel: Array) -> tuple[Array, float]:
    """The kernel scaled to about 1, and the scale, a power of two. SciPy takes weights, and their
    differences, below 2e-16 for zero, and a tangent may be that small throughout."""
    exponent = int(np.clip(np.frexp(np.abs(kernel).max())[1], -1000, 1000))
    return kernel * 2.0**-exponent, 2.0**exponent


def _where_it_fits(filtered: Array, out: Array, kernel: Array) -> Array:
    return filtered[tuple(slice(k // 2, k // 2 + n) for k, n in zip(kernel.shape, out.shape))]


def _by_correlate(out: Array, signal: Array, kernel: Array) -> None:
    """Slide by `ndimage.correlate`, which skips zero weights, so a NaN under one cannot spread."""
    if kernel.size > _MOST_TAPS:
        by_sums(out, signal, kernel)
        return
    weights, scale = _scaled_to_one(kernel)
    filtered = scipy.ndimage.correlate(signal, weights.conj(), mode="constant")
    np.multiply(_where_it_fits(filtered, out, kernel), scale, out=out)


def _by_correlate1d(out: Array, signal: Array, kernel: Array) -> None:
    axis = int(np.argmax(kernel.shape))
    if kernel.size > kernel.shape[axis]:  # in a derivative, whose kernel need not be a line
        by_sums(out, signal, kernel)
        return
    weights, scale = _scaled_to_one(kernel.ravel())
    filtered = scipy.ndimage.correlate1d(signal, weights.conj(), axis, mode="constant")
    np.multiply(_where_it_fits(filtered, out, kernel), scale, out=out)


def _filtered(
    op: str,
    slide: Slide,
    x: Var,
    weights: Var,
    axes: list[int],
    origins: list[int],
    mode: Any,
    cval: Any,
) -> Var:
    """Pad `x` and correlate it with `weights`, which has one axis for each of `axes`."""
    if weights.ndim != len(axes) or not weights.size:
        raise RuntimeError(
            f"{op}: weights has shape {weights.shape}; give {len(axes)} axes, none of them empty"
        )
    kernel = expand_dims(weights, tuple(axis for axis in range(x.ndim) if axis not in axes))
    widths = [(0, 0)] * x.ndim
    for axis, origin in zip(axes, origins):
        size = kernel._dims[axis]
        widths[axis] = (size // 2 + origin, (size - 1) // 2 - origin)
        if min(widths[axis]) < 0:
            raise ValueError(
                f"{op}: origin puts the centre outside of the {size} weights along axis {axis}; "
                "give one that is nearer to 0"
            )
    mode, fill = checked_mode(op, mode), fill_value(op, cval, x)
    x, kernel = promote(op, x, kernel)
    if mode in _PAD_MODES and x.size:
        return slide(pad(x, widths, _PAD_MODES[mode]), kernel)
    return slide(pad(x, widths, constant_values=fill), kernel)


@rule_for(scipy.ndimage.correlate1d)
def _correlate1d(
    op: str, x: Var, weights: Any, axis: int, mode: Any, cval: Any, origin: int
) -> Var:
    slide, axes = Slide(method=_by_correlate1d), [as_axis(op, axis, x.ndim)]
    return _filtered(op, slide, x, conj(double(op, weights)), axes, [origin], mode, cval)


@rule_for(scipy.ndimage.uniform_filter1d)
def _uniform_filter1d(op: str, x: Var, size: int, **options: Any) -> Var:
    if size < 1:
        raise RuntimeError(f"{op}: size is {size}; give at least 1")
    sums: Var = _correlate1d(op, x, as_var(np.ones(size)), **options)
    return sums / size


@rule_for(scipy.ndimage.correlate)
def _correlate(
    op: str, x: Var, weights: Any, mode: Any, cval: Any, origin: Any, axes: Any = None
) -> Var:
    axes = _filtered_axes(op, x, axes)
    slide, origins = Slide(method=_by_correlate), for_each_axis(op, "origin", origin, len(axes))
    return _filtered(op, slide, x, conj(double(op, weights)), axes, origins, mode, cval)


@rule_for(scipy.ndimage.convolve)
def _convolve(
    op: str, x: Var, weights: Any, mode: Any, cval: Any, origin: Any, axes: Any = None
) -> Var:
    axes, kernel = _filtered_axes(op, x, axes), flip(double(op, weights))
    sizes = dict(zip(sorted(axes), kernel._dims))
    origins = for_each_axis(op, "origin", origin, len(axes))
    # Flipping a kernel of even size moves its centre by one.
    shifts = [0 if sizes.get(axis, 1) % 2 else 1 for axis in axes]
    origins = [-origin - shift for origin, shift in zip(origins, shifts)]
    return _filtered(op, Slide(method=_by_correlate), x, kernel, axes, origins, mode, cval)


def _filtered_axes(op: str, x: Var, axes: Any) -> list[int]:
    """The axes to filter. SciPy minds their order only for origins, and if one is left out."""
    given = list(as_axes(op, axes, x.ndim))
    return sorted(given) if len(given) == x.ndim else given
