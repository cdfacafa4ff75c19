"""Band systems, in SciPy's storage. Values and derivatives take time and memory linear in N."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var, VarLike
from .._ops.elementwise import where
from . import _lapack
from ._banded_cholesky import lower_factor
from ._bands import adjoint_band, band_of_product, is_entry
from ._op import MatrixOp, matrices
from ._solvers import as_pair, fitting_columns, solve_stack
from ._systems import System


class _Banded(System):
    """`L(x) = a x`. Parts: the band, the transposed band of its LU factors, and the pivots."""

    kernel = "banded"
    solves_by_column = True

    def __init__(self, name: str, lower: int, upper: int) -> None:
        super().__init__(name)
        self.widths = lower, upper

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        _, lu, pivots = parts
        diagonal = lu[..., sum(self.widths)]
        self._require_regular(diagonal.all(axis=-1), "add a small number to its diagonal")
        x, gbtrs = np.empty_like(rhs), _lapack.routine("gbtrs", rhs.dtype)
        trans = _lapack.CONJUGATE_TRANSPOSE if adjoint else _lapack.NO_TRANSPOSE
        for b, factors, swaps, out in _lapack.members(rhs, lu, pivots, x) if rhs.size else ():
            # SciPy's wrapper shifts the pivots in place for the length of the call.
            out[...] = gbtrs(factors.T, *self.widths, b, swaps.copy(), trans=trans)[0]
        return x

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        return [band_of_product(weight, x, *self.widths)]


class _LowerBanded(System):
    """`L(x) = a x` for a lower triangular band, which is its only part."""

    kernel = "lower_banded"
    solves_by_column = True

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        self._require_regular(parts[0][..., 0, :].all(axis=-1), "remove the zero on its diagonal")
        x, tbtrs = np.empty_like(rhs), _lapack.routine("tbtrs", rhs.dtype)
        for b, band, out in _lapack.members(rhs, parts[0], x) if rhs.size else ():
            out[...] = tbtrs(band, b, uplo="L", trans="C" if adjoint else "N")[0]
        return x

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        return [band_of_product(weight, x, operators[0].shape[-2] - 1, 0)]


class _DefiniteBanded(System):
    """`L(x) = a x` for a positive definite `a`. Parts: the lower bands of `a` and its factor."""

    kernel = "definite_banded"
    solves_by_column = True

    def _solve_arrays(self, rhs: Array, *parts: Array, adjoint: bool = False) -> Array:
        x, pbtrs = np.empty_like(rhs), _lapack.routine("pbtrs", rhs.dtype)
        for b, factor, out in _lapack.members(rhs, parts[1], x) if rhs.size else ():
            out[...] = pbtrs(factor, b, lower=True)[0]
        return x

    def operator_gradients(self, x: Any, weight: Any, *operators: Any) -> Sequence[Any]:
        reach = operators[0].shape[-2] - 1
        both = band_of_product(weight, x, reach, 0) + band_of_product(x, weight, reach, 0)
        return [np.concatenate([both[..., :1, :] * 0.5, both[..., 1:, :]], -2)]


def _factor_lu(outputs: list[Array], band: Array, lower: int, upper: int) -> None:
    for matrix, transposed, pivots in _lapack.members(band, *outputs):
        factors = transposed.T  # with `lower` more rows on top, for what the swaps fill in
        factors[:lower], factors[lower:] = 0, matrix
        gbtrf = _lapack.routine("gbtrf", band.dtype)
        # A zero pivot stays on the diagonal, where each solve looks for it.
        factors[...], pivots[...], _ = gbtrf(factors, lower, upper, overwrite_ab=True)


_LU = MatrixOp("banded_lu", _factor_lu)
_SUBSTITUTION = _LowerBanded("cho_solve_banded")
_DEFINITE = _DefiniteBanded("solveh_banded")


def solve_banded(l_and_u: tuple[int, int], ab: VarLike, b: VarLike) -> Var:
    """Solve `a @ x = b` for a band matrix `a`.

    `a` has `l` diagonals below its main one and `u` above it, and `ab[..., u + i - j, j]` is
    `a[..., i, j]`.
    """
    op, is_vector = "solve_banded", np.ndim(b) == 1
    lower, upper = map(operator.index, as_pair(op, l_and_u, "(l, u), ab"))
    ab, columns = fitting_columns(op, matrices(op, ab), b, is_vector)
    n_rows, n = ab._dims[-2:]
    if min(lower, upper) < 0 or n_rows != lower + upper + 1:
        raise ValueError(
            f"{op}: (l, u) = ({lower}, {upper}) does not fit ab of shape {ab.shape}; count the "
            "diagonals below and above the main one, so that ab has l + u + 1 rows"
        )
    types = [((n, n_rows + lower), ab.dtype), ((n,), np.dtype(np.int32))]
    factors = _LU([ab], types, lower=lower, upper=upper)
    x = solve_stack(_Banded(op, lower, upper), columns, ab, *factors)
    return x[..., 0] if is_vector else x


def _lower_band(op: str, band: VarLike, lower: bool) -> Var:
    var = matrices(op, band)
    if not var._dims[-2]:
        raise ValueError(f"{op}: a band of shape {var.shape} has no rows; give its main diagonal")
    return var if lower else adjoint_band(var, var._dims[-2] - 1)


def cholesky_banded(ab: VarLike, *, lower: bool = False) -> Var:
    """The Cholesky factor of a positive definite band matrix, in band storage.

    `ab` and the result are upper bands, whose last row is the diagonal. With `lower`, both are
    lower bands, whose first row is the diagonal.
    """
    op = "cholesky_banded"
    ab = matrices(op, ab)
    factor = lower_factor(op, _lower_band(op, ab, lower))
    reach, n = ab._dims[-2] - 1, ab._dims[-1]
    if lower:
        return where(is_entry(reach, 0, n), factor, ab)
    return where(is_entry(0, reach, n), adjoint_band(factor, 0), ab)


def cho_solve_banded(cb_and_lower: tuple[VarLike, bool], b: VarLike) -> Var:
    """Solve `a @ x = b`, given the Cholesky factor of the band matrix `a`.

    The first argument is `(cb, lower)`: the result of `cholesky_banded`, and whether it is a lower
    band.
    """
    op, is_vector = "cho_solve_banded", np.ndim(b) == 1
    factor = _lower_band(op, *as_pair(op, cb_and_lower, "(cb, lower)"))
    factor, x = fitting_columns(op, factor, b, is_vector)
    for adjoint in (False, True):
        x = solve_stack(_SUBSTITUTION, x, factor, adjoint=adjoint)
    return x[..., 0] if is_vector else x


def solveh_banded(ab: VarLike, b: VarLike, *, lower: bool = False) -> Var:
    """Solve `a @ x = b` for a positive definite band matrix, stored as for `cholesky_banded`."""
    op, is_vector = "solveh_banded", np.ndim(b) == 1
    band, columns = fitting_columns(op, _lower_band(op, ab, lower), b, is_vector)
    x = solve_stack(_DEFINITE, columns, band, lower_factor(op, band.detach()).stop_grad())
    return x[..., 0] if is_vector else x
