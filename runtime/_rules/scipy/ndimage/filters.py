"""The compiled linear filters. Gaussian, Sobel and the others are SciPy's Python around these."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.ndimage

from ...._graph.convert import as_var, promote
from ...._graph.spec import as_axes, as_axis
from ...._graph.var import Var
from ...._ops.joining import pad
from ...._ops.shapes import expand_dims, flip
from ...._ops.sliding import slide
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


def _filtered(
    op: str,
    x: Var,
    weights: Var,
    axes: list[int],
    origins: list[int],
    mode: Any,
    cval: Any,
    skips_zeros: bool = True,
) -> Var:
    """Pad `x` and correlate it with `weights`, which has one axis for each of `axes`. SciPy skips
    weights of zero, so that a NaN under one cannot spread, except in its 1-D filters."""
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
        padded = pad(x, widths, _PAD_MODES[mode])
    else:
        padded = pad(x, widths, constant_values=fill)
    return slide(padded, kernel, skips_zeros=skips_zeros)


@rule_for(scipy.ndimage.correlate1d)
def _correlate1d(
    op: str, x: Var, weights: Any, axis: int, mode: Any, cval: Any, origin: int
) -> Var:
    kernel, axes = conj(double(op, weights)), [as_axis(op, axis, x.ndim)]
    return _filtered(op, x, kernel, axes, [origin], mode, cval, skips_zeros=False)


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
    origins = for_each_axis(op, "origin", origin, len(axes))
    return _filtered(op, x, conj(double(op, weights)), axes, origins, mode, cval)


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
    return _filtered(op, x, kernel, axes, origins, mode, cval)


def _filtered_axes(op: str, x: Var, axes: Any) -> list[int]:
    """The axes to filter. SciPy heeds their order only for origins, and only if an axis is
    omitted."""
    given = list(as_axes(op, axes, x.ndim))
    return sorted(given) if len(given) == x.ndim else given
