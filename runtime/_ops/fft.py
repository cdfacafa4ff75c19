"""Discrete Fourier transforms, with NumPy's arguments. Each is made of ops along one axis."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import F, implements
from .._graph.op import Derivatives, LinearHostOp, Step, kernel_address
from .._graph.spec import Array, Ints, as_axes, as_axis, as_ints, real_dtype
from .._graph.var import Var, VarLike
from .joining import pad, roll

Sizes = Sequence[int] | None

# The adjoint of a transform is the opposite one with the scaling on the other side.
_ADJOINT = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
OTHER_NORM = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
# What an n-D transform does along all its axes but the last.
_FOR_OTHER_AXES = {"fft": "fft", "ifft": "ifft", "rfft": "fft", "irfft": "ifft"}


def resized(x: Var, axes: Sequence[int], lengths: Sequence[int]) -> Var:
    """`x` with these lengths along `axes`, whose ends are cut off or padded with zeros."""
    widths = [(0, 0)] * x.ndim
    for axis, length in zip(axes, lengths):
        if length < x._dims[axis]:
            x = x[(*[slice(None)] * (axis % x.ndim), slice(length))]
        widths[axis] = (0, length - x._dims[axis])
    return pad(x, widths) if any(map(any, widths)) else x


def checked_norm(op: str, norm: str | None) -> str:
    if norm not in (None, *OTHER_NORM):
        raise ValueError(f"{op}: there is no norm {norm!r}; use 'backward', 'ortho' or 'forward'")
    return norm or "backward"


def scale_for(norm: str, n: int) -> float:
    """The factor that a norm puts on a forward transform of `n` points."""
    return {"backward": 1.0, "ortho": 1 / math.sqrt(n), "forward": 1 / n}[norm]


def along(axis: int, values: Array) -> Array:
    """`values`, shaped to broadcast along an axis that is counted from the back."""
    return values.reshape(-1, *(1,) * (-axis - 1))


class Transform(LinearHostOp):
    """`np.fft.<name>` for a signal of length `n`, along an axis that is counted from the back.

    In half a spectrum, all frequencies but zero and Nyquist's stand for their mirror images too.
    `irfft` counts them twice and the adjoint of `rfft` once, so they are multiplied by `weight`.
    """

    def __init__(self, name: str, n: int, axis: int, norm: str, weight: float = 1) -> None:
        super().__init__(name)
        self.n, self.axis, self.norm, self.weight = n, axis, norm, weight

    def __call__(self, x: Var) -> Var:
        half, spectral = self.n // 2 + 1, np.result_type(x.dtype, 1j)
        x = resized(x, [self.axis], [half if self.name == "irfft" else self.n])
        x = as_var(x, self.name, real_dtype(spectral) if self.name == "rfft" else spectral)
        dims = list(x._dims)
        dims[self.axis] = half if self.name == "rfft" else self.n
        dtype = real_dtype(spectral) if self.name == "irfft" else spectral
        return self.build([x], tuple(dims), dtype)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int]:
        is_inverse = self.name.startswith("i")
        scale = scale_for(OTHER_NORM[self.norm] if is_inverse else self.norm, self.n)
        factors = struct.unpack("2q", struct.pack("2d", scale, self.weight))
        return [kernel_address("hg_fft_kernel"), self.axis, is_inverse, *factors]

    def _weighted(self, spectrum: Array) -> Array:
        if self.weight == 1:
            return spectrum
        weights = np.ones(self.n // 2 + 1, real_dtype(spectrum.dtype))
        weights[1 : (self.n + 1) // 2] = self.weight
        return spectrum * along(self.axis, weights)

    def compute(self, out: Array, *inputs: Array) -> None:
        x = self._weighted(inputs[0]) if self.name == "irfft" else inputs[0]
        result = getattr(np.fft, self.name)(x, self.n, self.axis, self.norm)
        out[...] = self._weighted(result) if self.name == "rfft" else result

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        weight = self.weight * {"rfft": 0.5, "irfft": 2}.get(self.name, 1)
        adjoint = Transform(_ADJOINT[self.name], self.n, self.axis, OTHER_NORM[self.norm], weight)
        return [adjoint(cotangents[0])]


def _along_axis(name: str, x: VarLike, n: int | None, axis: int, norm: str | None) -> Var:
    var = as_var(x, name)
    axis = as_axis(name, axis, var.ndim)
    if n is None:
        n = 2 * (var._dims[axis] - 1) if name == "irfft" else var._dims[axis]
    (length,) = as_ints(name, "n", n)
    if length < 1:
        raise ValueError(f"{name}: cannot transform {length} points; n must be at least 1")
    if name == "rfft" and var.dtype.kind == "c":
        raise TypeError("rfft: the input is complex; use fft, or take .real")
    return Transform(name, length, axis - var.ndim, checked_norm(name, norm))(var)


def along_axes(name: str, x: VarLike, s: Sizes, axes: Ints | None, norm: str | None) -> Var:
    """`np.fft.<name>n`."""
    result = as_var(x, f"{name}n")
    if axes is None:
        axes = range(-(result.ndim if s is None else len(s)), 0)
    axes = as_ints(f"{name}n", "axes", axes)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{name}n: s={s} and axes={axes} differ in length; give one size per axis")
    lengths = [None] * len(axes) if s is None else s
    plan = [(_FOR_OTHER_AXES[name], n, axis) for n, axis in zip(lengths[:-1], axes)]
    plan += [(name, lengths[-1], axes[-1])] if axes else []
    # A real transform is on the last axis: first in `rfftn`, and last in `irfftn`.
    for kind, n, axis in plan if name == "irfft" else reversed(plan):
        result = _along_axis(kind, result, result._dims[axis] if n == -1 else n, axis, norm)
    return result


class _OneAxis(Protocol):
    def __call__(
        self, x: VarLike, n: int | None = None, axis: int = -1, norm: str | None = None
    ) -> Var: ...


class _SeveralAxes(Protocol):
    def __call__(
        self, x: VarLike, s: Sizes = None, axes: Ints | None = ..., norm: str | None = None
    ) -> Var: ...


def _entered(name: str, doc: str, function: F) -> F:
    """Register a function as the version on Vars of `np.fft.<name>`, and give it that name."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return implements(getattr(np.fft, name))(function)


def _for_one_axis(name: str, doc: str) -> _OneAxis:
    def transform(x: VarLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Var:
        return _along_axis(name, x, n, axis, norm)

    return _entered(name, doc, transform)


def _for_axes(name: str, default: Ints | None, doc: str) -> _SeveralAxes:
    def transform(
        x: VarLike, s: Sizes = None, axes: Ints | None = default, norm: str | None = None
    ) -> Var:
        return along_axes(name[:-1], x, s, axes, norm)

    return _entered(name, doc, transform)


fft = _for_one_axis("fft", "The discrete Fourier transform along an axis.")
fft2 = _for_axes("fft2", (-2, -1), "The discrete Fourier transform over two axes.")
fftn = _for_axes("fftn", None, "The discrete Fourier transform over some axes, by default all.")
ifft = _for_one_axis("ifft", "The inverse of `fft`.")
ifft2 = _for_axes("ifft2", (-2, -1), "The inverse of `fft2`.")
ifftn = _for_axes("ifftn", None, "The inverse of `fftn`.")
rfft = _for_one_axis("rfft", "`fft` of real values, without the negative frequencies.")
_HALF = "of real values, without the negative frequencies of the last axis."
rfft2 = _for_axes("rfft2", (-2, -1), f"`fft2` {_HALF}")
rfftn = _for_axes("rfftn", None, f"`fftn` {_HALF}")
irfft = _for_one_axis("irfft", "The inverse of `rfft`.")
irfft2 = _for_axes("irfft2", (-2, -1), "The inverse of `rfft2`.")
irfftn = _for_axes("irfftn", None, "The inverse of `rfftn`.")


def _shift(op: str, x: VarLike, axes: Ints | None, direction: int) -> Var:
    var = as_var(x, op)
    moved = as_axes(op, axes, var.ndim)
    return roll(var, [direction * (var._dims[axis] // 2) for axis in moved], moved)


@implements(np.fft.fftshift)
def fftshift(x: VarLike, axes: Ints | None = None) -> Var:
    """Move the zero frequency to the middle."""
    return _shift("fftshift", x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: VarLike, axes: Ints | None = None) -> Var:
    """Undo `fftshift`."""
    return _shift("ifftshift", x, axes, -1)
