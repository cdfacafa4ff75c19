"""SciPy's Fourier, cosine and sine transforms, made of the Fourier transforms of `_ops/fft.py`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._graph.spec import Array, Dims, real_dtype
from ...._graph.var import Var
from ...._ops.elementwise import make_complex
from ...._ops.fft import OTHER_NORM, Transform, along, along_axes, resized, scale_for
from ...._ops.joining import pad
from ...._ops.ufuncs import conj

OTHER_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
# Entry (k, j) of a transform's matrix is 2 cos(pi (j + a) (k + b) / N), or the same with a sine.
# These are a, b, and what N adds to the length.
_FORMS = {
    "dct": {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    "dst": {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}


class Plan(NamedTuple):
    axes: Dims  # counted from the back, so that a batch can go in front
    lengths: Dims  # of the signal, along each of `axes`
    norm: str


def fourier(kind: str, x: Var, plan: Plan) -> Var:
    """`scipy.fft.<kind>n`."""
    axes, lengths, norm = plan
    if kind == "hfft":
        return along_axes("irfft", conj(x), lengths, axes, OTHER_NORM[norm])
    if kind == "ihfft":
        return conj(along_axes("rfft", x, lengths, axes, OTHER_NORM[norm]))
    return along_axes(kind, x, lengths, axes, norm)


def _along_axis(kind: str, type: int, x: Var, axis: int, norm: str, orthogonalize: bool) -> Var:
    """A cosine or sine transform of real values, as part of a Fourier transform of 2 N points."""
    n = x._dims[axis]
    a, b, extra = _FORMS[kind][type]
    half_period = n + extra
    j, k = np.arange(n) + a, np.arange(n) + b
    scale = scale_for(norm, 2 * half_period)

    def at_ends(points: Array, weight: float) -> Array:
        """Weights for the points at 0 and at N, which are their own mirror images."""
        return np.where(points % half_period == 0, weight, 1)

    def phases(half_turns: Array) -> Array:
        return np.exp(-1j * np.pi / half_period * half_turns)

    def times(y: Var, factors: Array) -> Var:
        dtype = np.result_type(x.dtype, 1j) if factors.dtype.kind == "c" else real_dtype(x.dtype)
        return y if (factors == 1).all() else y * along(axis, factors.astype(dtype))

    def part(y: Var, start: int) -> Var:
        return y[(..., slice(start, start + n), *[slice(None)] * (-axis - 1))]

    before = at_ends(j, 0.5**0.5 if orthogonalize else 0.5)
    after = 2 * scale * at_ends(k, 0.5**0.5 if orthogonalize else 1)
    for_sine = 1j if kind == "dst" else 1
    if type == 3:  # the input is half a spectrum, of which `irfft` counts all but the ends twice
        factors = scale * before * at_ends(j, 2) * np.conj(for_sine * phases(j * b))
        widths = [(0, 0)] * x.ndim
        widths[axis] = (int(a), 1 - int(a))
        return part(Transform("irfft", 2 * n, axis, "forward")(pad(times(x, factors), widths)), 0)
    if type == 4:
        spectrum = Transform("fft", 2 * n, axis, "backward")(times(x, phases((j - a) * b)))
    else:
        spectrum = Transform("rfft", 2 * half_period, axis, "backward")(times(x, before))
    return times(part(spectrum, int(b)), after * for_sine * phases(a * k)).real


def trigonometric(kind: str, type: int, x: Var, plan: Plan, orthogonalize: bool) -> Var:
    """`scipy.fft.dctn` or `dstn`."""
    if x.dtype.kind == "c":
        parts = (trigonometric(kind, type, part, plan, orthogonalize) for part in (x.real, x.imag))
        return make_complex(*parts)
    x = resized(x, plan.axes, plan.lengths)
    for axis in plan.axes:
        x = _along_axis(kind, type, x, axis, plan.norm, orthogonalize)
    return x
