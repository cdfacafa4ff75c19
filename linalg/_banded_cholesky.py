"""The Cholesky factor of a band matrix, and its derivative at banded cost.

From `a = l l^H`, a change `x` of the factor solves `x l^H + l x^H = da` within the band. That is a
`System`, which is solved by one sweep over the columns, and its adjoint by a sweep back.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var
from . import _lapack
from ._bands import adjoint_band, is_entry, shifted
from ._lapack import CONJUGATE_TRANSPOSE, product
from ._op import Cotangents, MatrixOp, add_present, adjoint, require
from ._systems import System

# A panel's least width, so that a narrow band does not take a step of Python for each column.
_PANEL = 32
# The most off-diagonals for `_substitute`, whose matrix of the whole system must stay small.
_NARROW = 4


class _Panels:
    """A lower band as dense panels: a square on the diagonal, and the rows that reach below it."""

    def __init__(self, band: Array) -> None:
        n_rows, self.n = band.shape
        self.width = max(n_rows - 1, min(_PANEL, self.n))
        self.starts = range(0, self.n, self.width)
        self.band = np.zeros((n_rows, len(self.starts) * self.width), band.dtype)
        self.band[:, : self.n] = np.where(is_entry(n_rows - 1, 0, self.n), band, 0)
        self.band[0] = self.band[0].real
        self._panel = np.zeros((self.width + n_rows - 1, self.width), band.dtype)
        columns = np.arange(self.width)
        self._places = (np.arange(n_rows)[:, None] + columns) * self.width + columns

    def read(self, start: int) -> tuple[Array, Array]:
        panel = np.zeros_like(self._panel)
        panel.reshape(-1)[self._places] = self.band[:, start : start + self.width]
        return panel[: self.width], panel[self.width :]

    def write(self, start: int, square: Array, below: Array) -> None:
        self._panel[: self.width], self._panel[self.width :] = square, below
        self.band[:, start : start + self.width] = self._panel.take(self._places)

    def result(self) -> Array:
        self.band[0] = self.band[0].real
        return self.band[:, : self.n]


def _sweep_panels(factor: Array, rhs: Array, backwards: bool) -> Array:
    """Solve `x l^H + l x^H = rhs` within the band, panel by panel, where `l` is `factor`. With
    `backwards`, solve the adjoint system."""
    factors, changes, reach = _Panels(factor), _Panels(rhs), len(factor) - 1
    factors.band[0, factors.n :] = 1  # the last panel is filled up with an identity
    # inv(l) x, inv(l^H) x, x inv(l) and x inv(l^H), for arguments l and x.
    left = functools.partial(_lapack.routine("trsm", rhs.dtype), 1, lower=True)
    left_adjoint = functools.partial(left, trans_a=CONJUGATE_TRANSPOSE)
    right, right_adjoint = functools.partial(left, side=1), functools.partial(left_adjoint, side=1)
    # A product with `halving` keeps the lower triangle and half the diagonal. For a Hermitian h,
    # `halving * h + (halving * h)^H = h`.
    halving = (np.tri(factors.width) - np.eye(factors.width) / 2).astype(rhs.real.dtype)
    carried = np.zeros((reach, reach), rhs.dtype)  # couples a panel with the top of the next one
    for start in reversed(factors.starts) if backwards else factors.starts:
        (square, below), (x_square, x_below) = factors.read(start), changes.read(start)
        if backwards:
            x_below = right(square, x_below - product(carried, below))
            x_square -= product(adjoint(x_below), below)
            inner = product(adjoint(square), x_square) * halving
            whole = right(square, left_adjoint(square, inner + adjoint(inner)))
            x_square, carried = whole * halving, whole[:reach, :reach]
        else:
            x_square *= halving
            whole = x_square + adjoint(x_square)
            whole[:reach, :reach] -= carried + adjoint(carried)
            inner = right_adjoint(square, left(square, whole))
            x_square = product(square, inner * halving)
            x_below -= product(below, adjoint(x_square))
            x_below = right_adjoint(square, x_below)
            carried = product(x_below, adjoint(below))
        changes.write(start, x_square, x_below)
    return changes.result()


def _substitute(factor: Array, rhs: Array, backwards: bool) -> Array:
    """`_sweep_panels` for real numbers, as one triangular band system in the entries of `x`.

    LAPACK solves that system several times faster, in `reach ** 2` times the memory.
    """
    reach, n = len(factor) - 1, factor.shape[1]
    factor, rhs = (np.where(is_entry(reach, 0, n), x, 0) for x in (factor, rhs))
    # The last axis says how many equations after its own an entry of x appears.
    system = np.zeros((n, reach + 1, reach**2 + 1), rhs.dtype)
    for row in range(reach + 1):
        for other in range(row + 1):  # in x l^T
            system[:, row, other * reach] += factor[other]
        for other in range(row, reach + 1):  # in l x^T
            system[:, row, row * reach + other - row] += factor[other]
    band, column = system.reshape(rhs.size, -1).T, rhs.T.reshape(-1, 1)
    x = _lapack.routine("tbtrs", rhs.dtype)(band, column, uplo="L", trans="T" if backwards else "N")
    return np.asarray(x[0].reshape(n, -1).T)


class _FactorChange(System):
    """`L(x)` is the lower band of `x l^H + l x^H`. Its only part is `l`. Diagonals are real."""

    kernel = "factor_change"

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        is_narrow = rhs.dtype.kind == "f" and rhs.shape[-2] - 1 <= _NARROW
        x, sweep = np.empty_like(rhs), _substitute if is_narrow else _sweep_panels
        for factor, given, out in _lapack.members(parts[0], rhs, x):
            out[...] = sweep(factor, given, backwards=adjoint)
        return x

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        """The lower band of `(weight + weight^H) x`."""
        reach, mirrored = x.shape[-2] - 1, adjoint_band(weight, 0)
        rows = [mirrored[..., :-1, :], 2 * weight[..., :1, :], weight[..., 1:, :]]
        whole = np.concatenate(rows, -2)
        terms = (
            shifted(whole[..., reach - k : 2 * reach + 1 - k, :], k) * x[..., k : k + 1, :]
            for k in range(reach + 1)
        )
        return [add_present(*terms)]


_FACTOR_CHANGE = _FactorChange()


def _factor(outputs: list[Array], band: Array, caller: str) -> None:
    succeeded = np.ones(band.shape[:-2], bool)
    for matrix, out, flag in _lapack.members(band, outputs[0], succeeded):
        out[...], failed = _lapack.routine("pbtrf", band.dtype)(matrix, lower=True)
        flag[...] = not failed and np.isfinite(out[0]).all()
    require(caller, succeeded, "is not positive definite", "add a small number to its diagonal")


def _factor_rule(given: Cotangents, caller: str) -> Sequence[Any]:
    return [_FACTOR_CHANGE.solve(given.douts[0], given.outputs[0], adjoint=True)]


_FACTOR = MatrixOp("cholesky_banded", _factor, _factor_rule)


def lower_factor(op: str, band: Var) -> Var:
    """The lower band of the Cholesky factor of a lower band. Its corners are undefined."""
    return _FACTOR([band], [(band._dims[-2:], band.dtype)], caller=op)[0]
