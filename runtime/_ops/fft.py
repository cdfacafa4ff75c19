"""Discrete Fourier transforms, with NumPy's arguments. Three primitives work on the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.op import Derivatives, LinearHostOp, Step
from .._graph.spec import Array, Ints, as_axes, as_axis, as_ints, real_dtype
from .._graph.var import Var, VarLike
from .joining import pad, roll
from .views import move_axis

# The adjoint of a transform is the opposite one with the scaling on the other side.
_ADJOINT = {"fft": "ifft", "ifft": "fft", "rfft": "ifft", "irfft": "rfft"}
_ADJOINT_NORM = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
# What an n-D transform does along all its axes but the last.
_FOR_OTHER_AXES = {"fft": "fft", "ifft": "ifft", "rfft": "fft", "irfft": "ifft"}


def _resized(x: Var, length: int) -> Var:
    """Cut the last axis, or pad it with zeros."""
    missing = length - x._dims[-1]
    if missing > 0:
        return pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])
    return x[..., :length] if missing else x


class _Transform(LinearHostOp):
    """`np.fft.<name>` for a signal of length `n`."""

    def __init__(self, name: str, n: int, norm: str) -> None:
        super().__init__(name)
        self.n = n
        self.norm = norm

    def __call__(self, x: Var) -> Var:
        half, dtype = self.n // 2 + 1, np.result_type(x.dtype, 1j)
        x = _resized(x, half if self.name == "irfft" else self.n)
        dims = (*x._dims[:-1], half if self.name == "rfft" else self.n)
        return self.build([x], dims, real_dtype(dtype) if self.name == "irfft" else dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        out[...] = getattr(np.fft, self.name)(inputs[0], self.n, norm=self.norm)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        adjoint = _Transform(_ADJOINT[self.name], self.n, _ADJOINT_NORM[self.norm])(cotangents[0])
        if self.name != "irfft":
            return [adjoint]
        # Every frequency but zero and Nyquist's also stands for its mirror image.
        weights = np.ones(self.n // 2 + 1, real_dtype(adjoint.dtype))
        weights[1 : (self.n + 1) // 2] = 2
        return [adjoint * weights]


def _along_axis(name: str, x: VarLike, n: int | None, axis: int, norm: str | None) -> Var:
    var = as_var(x, name)
    axis = as_axis(name, axis, var.ndim)
    if n is None:
        n = 2 * (var._dims[axis] - 1) if name == "irfft" else var._dims[axis]
    (length,) = as_ints(name, "n", n)
    if length < 1:
        raise ValueError(f"{name}: cannot transform {length} points; n must be at least 1")
    if norm not in (None, *_ADJOINT_NORM):
        raise ValueError(f"{name}: there is no norm {norm!r}; use 'backward', 'ortho' or 'forward'")
    if name == "rfft" and var.dtype.kind == "c":
        raise TypeError("rfft: the input is complex; use fft, or take .real")
    transform = _Transform(name, length, norm or "backward")
    return move_axis(transform(move_axis(var, axis, -1)), -1, axis)


def _along_axes(
    name: str, x: VarLike, s: Sequence[int] | None, axes: Ints | None, norm: str | None
) -> Var:
    result = as_var(x, f"{name}n")
    if axes is None:
        axes = range(-(result.ndim if s is None else len(s)), 0)
    axes = as_ints(f"{name}n", "axes", axes)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{name}n: s={s} and axes={axes} differ in length; give one size per axis")
    lengths = [None] * len(axes) if s is None else s
    plan = [(_FOR_OTHER_AXES[name], n, axis) for n, axis in zip(lengths[:-1], axes)]
    plan += [(name, lengths[-1], axes[-1])] if axes else []
    # A real transform is on the last axis: first on the way there, and last on the way back.
    for kind, n, axis in plan if name == "irfft" else reversed(plan):
        result = _along_axis(kind, result, result._dims[axis] if n == -1 else n, axis, norm)
    return result


@implements(np.fft.fft)
def fft(x: VarLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Var:
    """The discrete Fourier transform along an axis."""
    return _along_axis("fft", x, n, axis, norm)


@implements(np.fft.fft2)
def fft2(
    x: VarLike,
    s: Sequence[int] | None = None,
    axes: Ints | None = (-2, -1),
    norm: str | None = None,
) -> Var:
    """The discrete Fourier transform over two axes."""
    return _along_axes("fft", x, s, axes, norm)


@implements(np.fft.fftn)
def fftn(
    x: VarLike, s: Sequence[int] | None = None, axes: Ints | None = None, norm: str | None = None
) -> Var:
    """The discrete Fourier transform over some axes, by default all."""
    return _along_axes("fft", x, s, axes, norm)


@implements(np.fft.ifft)
def ifft(x: VarLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Var:
    """The inverse of `fft`."""
    return _along_axis("ifft", x, n, axis, norm)


@implements(np.fft.ifft2)
def ifft2(
    x: VarLike,
    s: Sequence[int] | None = None,
    axes: Ints | None = (-2, -1),
    norm: str | None = None,
) -> Var:
    """The inverse of `fft2`."""
    return _along_axes("ifft", x, s, axes, norm)


@implements(np.fft.ifftn)
def ifftn(
    x: VarLike, s: Sequence[int] | None = None, axes: Ints | None = None, norm: str | None = None
) -> Var:
    """The inverse of `fftn`."""
    return _along_axes("ifft", x, s, axes, norm)


@implements(np.fft.rfft)
def rfft(x: VarLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Var:
    """`fft` of real values, without the negative frequencies."""
    return _along_axis("rfft", x, n, axis, norm)


@implements(np.fft.rfft2)
def rfft2(
    x: VarLike,
    s: Sequence[int] | None = None,
    axes: Ints | None = (-2, -1),
    norm: str | None = None,
) -> Var:
    """`fft2` of real values, without the negative frequencies of the last axis."""
    return _along_axes("rfft", x, s, axes, norm)


@implements(np.fft.rfftn)
def rfftn(
    x: VarLike, s: Sequence[int] | None = None, axes: Ints | None = None, norm: str | None = None
) -> Var:
    """`fftn` of real values, without the negative frequencies of the last axis."""
    return _along_axes("rfft", x, s, axes, norm)


@implements(np.fft.irfft)
def irfft(x: VarLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Var:
    """The inverse of `rfft`."""
    return _along_axis("irfft", x, n, axis, norm)


@implements(np.fft.irfft2)
def irfft2(
    x: VarLike,
    s: Sequence[int] | None = None,
    axes: Ints | None = (-2, -1),
    norm: str | None = None,
) -> Var:
    """The inverse of `rfft2`."""
    return _along_axes("irfft", x, s, axes, norm)


@implements(np.fft.irfftn)
def irfftn(
    x: VarLike, s: Sequence[int] | None = None, axes: Ints | None = None, norm: str | None = None
) -> Var:
    """The inverse of `rfftn`."""
    return _along_axes("irfft", x, s, axes, norm)


def _shift(op: str, x: VarLike, axes: Ints | None, direction: int) -> Var:
    var = as_var(x, op)
    along = as_axes(op, axes, var.ndim)
    return roll(var, [direction * (var._dims[axis] // 2) for axis in along], along)


@implements(np.fft.fftshift)
def fftshift(x: VarLike, axes: Ints | None = None) -> Var:
    """Move the zero frequency to the middle."""
    return _shift("fftshift", x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: VarLike, axes: Ints | None = None) -> Var:
    """Undo `fftshift`."""
    return _shift("ifftshift", x, axes, -1)
