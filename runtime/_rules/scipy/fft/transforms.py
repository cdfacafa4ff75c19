"""SciPy's Fourier, cosine and sine transforms as ops. The adjoint of each is another of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from ...._graph.op import Derivatives, LinearHostOp, Step
from ...._graph.spec import Array, Dims, real_dtype
from ...._graph.var import Var
from ...._ops.fft import OTHER_NORM, multiplicities, resized
from ...._ops.ufuncs import conj

OTHER_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
_OPPOSITE = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
# The points of its input that a cosine or sine transform counts half, unless it is orthogonalised.
_HALVED = {("dct", 1): [0, -1], ("dct", 3): [0], ("dst", 3): [-1]}


class Plan(NamedTuple):
    axes: Dims  # counted from the back, so that a batch can go in front
    lengths: Dims  # of the signal, along each of those
    norm: str
    workers: int | None


def _along(axis: int, weights: Array) -> Array:
    return weights.reshape(-1, *(1,) * (-axis - 1))


class _Transform(LinearHostOp):
    def __init__(self, kind: str, plan: Plan) -> None:
        super().__init__(f"scipy.fft.{kind}")
        self.kind, self.plan = kind, plan


class _Fourier(_Transform):
    """`fftn`, `ifftn`, `rfftn` or `irfftn`."""

    def __call__(self, x: Var) -> Var:
        axes, lengths, _, _ = self.plan
        halved = (*lengths[:-1], lengths[-1] // 2 + 1)
        x = resized(x, axes, halved if self.kind == "irfft" else lengths)
        dims, dtype = list(x._dims), np.result_type(x.dtype, 1j)
        dims[axes[-1]] = halved[-1] if self.kind == "rfft" else lengths[-1]
        return self.build([x], tuple(dims), real_dtype(dtype) if self.kind == "irfft" else dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        axes, lengths, norm, workers = self.plan
        function = getattr(scipy.fft, f"{self.kind}n")
        out[...] = function(inputs[0], lengths, axes, norm, workers=workers)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        g, plan = cotangents[0], self.plan
        adjoint = _Fourier(_OPPOSITE[self.kind], plan._replace(norm=OTHER_NORM[plan.norm]))
        if self.kind in ("fft", "ifft"):
            return [adjoint(g)]
        counts = _along(plan.axes[-1], multiplicities(plan.lengths[-1], g.dtype))
        return [adjoint(g * (1 / counts)) if self.kind == "rfft" else adjoint(g) * counts]


def fourier(kind: str, x: Var, plan: Plan) -> Var:
    """`scipy.fft.<kind>n`."""
    other = plan._replace(norm=OTHER_NORM[plan.norm])
    if kind == "hfft":
        return _Fourier("irfft", other)(conj(x))
    if kind == "ihfft":
        return conj(_Fourier("rfft", other)(x))
    return _Fourier(kind, plan)(x)


class Trigonometric(_Transform):
    """`dctn` or `dstn`."""

    def __init__(self, kind: str, plan: Plan, type: int, orthogonalize: bool) -> None:
        super().__init__(kind, plan)
        self.type, self.orthogonalize = type, orthogonalize

    def __call__(self, x: Var) -> Var:
        x = resized(x, self.plan.axes, self.plan.lengths)
        return self.build([x], x._dims, x.dtype)

    def compute(self, out: Array, *inputs: Array) -> None:
        axes, _, norm, workers = self.plan
        function = getattr(scipy.fft, f"{self.kind}n")
        options = {"norm": norm, "workers": workers, "orthogonalize": self.orthogonalize}
        out[...] = function(inputs[0], self.type, axes=axes, **options)

    def _scaled_where_halved(self, x: Var, factor: float) -> Var:
        places = _HALVED.get((self.kind, self.type))
        if self.orthogonalize or not places:
            return x
        for axis in self.plan.axes:
            weights = np.ones(x._dims[axis], real_dtype(x.dtype))
            weights[places] = factor
            x = x * _along(axis, weights)
        return x

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        # But for the halved points, the matrices of a type and of the other are transposes.
        other = Trigonometric(self.kind, self.plan, OTHER_TYPE[self.type], self.orthogonalize)
        transposed = other(other._scaled_where_halved(cotangents[0], 2))
        return [self._scaled_where_halved(transposed, 0.5)]
