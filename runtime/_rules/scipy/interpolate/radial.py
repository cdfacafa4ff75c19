"""Interpolation by radial basis functions, on Vars. Leading axes are a batch of problems.

The linear kernel has a kink at its centre, and the thin-plate spline an infinite curvature. Those
derivatives count as 0, as that of a distance does where two points coincide.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._graph.spec import Array
from ..blocks import squared_distances

Kernel = Callable[[Any], Any]  # of the squared distance


def _zero_at_centre(formula: Kernel) -> Kernel:
    return lambda s: np.where(s == 0, 0, formula(np.where(s == 0, 1, s)))


KERNELS: dict[str, Kernel] = {
    "linear": _zero_at_centre(lambda s: -np.sqrt(s)),
    "thin_plate_spline": _zero_at_centre(lambda s: 0.5 * s * np.log(s)),
    "cubic": _zero_at_centre(lambda s: s * np.sqrt(s)),
    "quintic": _zero_at_centre(lambda s: -s * s * np.sqrt(s)),
    "multiquadric": lambda s: -np.sqrt(s + 1),
    "inverse_multiquadric": lambda s: 1 / np.sqrt(s + 1),
    "inverse_quadratic": lambda s: 1 / (s + 1),
    "gaussian": lambda s: np.exp(-s),
}


class Basis(NamedTuple):
    """A kernel at each centre, and the monomials of coordinates that are shifted and scaled."""

    centres: Any
    kernel: Kernel
    epsilon: Any
    powers: Array  # a row for each monomial
    shift: Any
    scale: Any

    @classmethod
    def around(cls, centres: Any, kernel: Kernel, epsilon: Any, powers: Array) -> Basis:
        """The basis for these centres. The shift and scale only improve the conditioning. Any
        others give the same interpolant, so they are constants."""
        lowest, highest = centres.detach().min(-2), centres.detach().max(-2)
        scale = np.where(highest == lowest, 1, (highest - lowest) / 2)
        return cls(centres, kernel, epsilon, powers, (highest + lowest) / 2, scale)

    def _kernels(self, x: Any) -> Any:
        return self.kernel(squared_distances(x * self.epsilon, self.centres * self.epsilon))

    def _monomials(self, x: Any) -> Any:
        scaled = (x - self.shift[..., None, :]) / self.scale[..., None, :]
        ones = np.ones(scaled.shape[:-1])
        columns = [
            functools.reduce(
                operator.mul, (scaled[..., k] for k in np.repeat(np.arange(len(row)), row)), ones
            )
            for row in self.powers
        ]
        return np.stack(columns, -1) if columns else np.zeros((*ones.shape, 0))

    def fit(self, values: Any, smoothing: Any) -> Any:
        """The coefficients of the kernels and then of the monomials, for each column of
        `values`."""
        *batch, count, _ = self.centres.shape
        kernels = self._kernels(self.centres) + smoothing[..., None] * np.eye(count)
        monomials, extra = self._monomials(self.centres), len(self.powers)
        upper = np.concatenate([kernels, monomials], -1)
        lower = np.concatenate([monomials.mT, np.zeros((*batch, extra, extra))], -1)
        right = np.concatenate([values, np.zeros((*batch, extra, values.shape[-1]))], -2)
        return np.linalg.solve(np.concatenate([upper, lower], -2), right)

    def evaluate(self, coefficients: Any, x: Any) -> Any:
        count = self.centres.shape[-2]
        of_kernels, of_monomials = coefficients[..., :count, :], coefficients[..., count:, :]
        return self._kernels(x) @ of_kernels + self._monomials(x) @ of_monomials
