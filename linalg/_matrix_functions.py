"""`expm`, `sqrtm` and `polar`. Their rules use no eigenvectors, and so are exact at ties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.spec import Array
from .._graph.var import Var, VarLike
from . import _lapack
from ._frechet import MatrixFunction, upper_block
from ._op import (
    Cotangents,
    MatrixOp,
    adjoint,
    embed_diagonal,
    hermitian_part,
    in_double,
    is_single,
    matrices,
    require,
    require_finite,
    square_matrices,
)
from ._spectral import svd_any_phase
from ._systems import SYLVESTER, constant_schur
from ._ties import scales_of

# ---- expm ----


def _exponential(a: Array) -> Array:
    import scipy.linalg

    return np.asarray(scipy.linalg.expm(a))


def _checked_exponential(a: Array) -> Array:
    require_finite("expm", a)
    return _exponential(a)


def _slope_of_exponential(a: Array, direction: Array) -> Array:
    n = a.shape[-1]
    return _exponential(upper_block(a, direction))[..., :n, n:]


_EXPM = MatrixFunction("expm", _checked_exponential, _slope_of_exponential)


def expm(a: VarLike) -> Var:
    """The matrix exponential."""
    a = square_matrices("expm", a)
    if is_single(a.dtype):  # each squaring doubles the error
        return _EXPM(a.astype(in_double(a.dtype))).astype(a.dtype)
    return _EXPM(a)


# ---- sqrtm ----


def _root_of_schur_form(form: Array) -> Array:
    """The principal square root of a Schur form, or NaN if it has none of this dtype."""
    import scipy.linalg

    values = np.diagonal(form)
    if np.count_nonzero(form) == np.count_nonzero(values):
        # A semidefinite matrix's zero eigenvalues come out on either side of zero.
        rounding = len(values) * np.finfo(form.dtype).eps * abs(values).max()
        return np.diag(np.sqrt(np.where((values.real < 0) & (abs(values) <= rounding), 0, values)))
    root = scipy.linalg.sqrtm(form)
    if form.dtype.kind == "f":
        if abs(root.imag).max() > 1e-6 * abs(root).max():
            return np.full_like(form, np.nan)
        root = root.real
    # Below the diagonal, the root has entries only in the form's own 2 by 2 blocks.
    return np.where((form != 0) | ~np.tri(len(form), k=-1, dtype=bool), root, 0)


def _sqrtm(outputs: list[Array], a: Array, form: Array, basis: Array) -> None:
    root, root_form = outputs
    for matrix, out in _lapack.members(form, root_form):
        out[...] = _root_of_schur_form(matrix)
    exists = np.isfinite(root_form).all(axis=(-2, -1))
    fix = "for a negative eigenvalue, cast it to a complex dtype"
    require("sqrtm", exists, f"has no principal square root in {a.dtype}", fix)
    root[...] = _lapack.product(_lapack.product(basis, root_form), adjoint(basis))


def _sqrtm_rule(given: Cotangents) -> Sequence[Any]:
    """The vjp, from the Sylvester equation `root d_root + d_root root = d_a`."""
    (_, _, basis), (root, form) = given.inputs, given.outputs
    return [SYLVESTER.solve(given.douts[0], root, root, form, basis, form, basis, adjoint=True)]


_SQRTM = MatrixOp("sqrtm", _sqrtm, _sqrtm_rule)


def sqrtm(a: VarLike) -> Var:
    """The principal matrix square root. It raises if a real matrix has no real one."""
    a = square_matrices("sqrtm", a)
    root, form = _SQRTM([a, *constant_schur("sqrtm", a)], [(a._dims[-2:], a.dtype)] * 2)
    form.stop_grad()
    return root


# ---- polar ----


def _polar(outputs: list[Array], a: Array, u: Array, s: Array, vh: Array) -> None:
    outputs[0][...] = u @ vh


def _polar_rule(given: Cotangents) -> Sequence[Any]:
    """For a tall `a = u p`: `u` turns by the skew `w` with `p w + w p = u^H da - da^H u`, and
    leaves its span by `(1 - u u^H) da p^-1`."""
    (a, left, s, vh), (u,), (g,) = given.inputs, given.outputs, given.douts
    stretch, within = hermitian_part(adjoint(u) @ a), adjoint(u) @ g
    # A real matrix may have one zero singular value: what is divided by it is symmetric, and drops.
    scales = scales_of(a, s, left, adjoint(vh), "svd", False)
    scales = np.where(scales > 0, scales, s[..., :1])
    form = embed_diagonal(np.maximum(s, scales * np.finfo(s.dtype).eps)).astype(a.dtype)
    factors = (form, adjoint(vh)) * 2
    turning = SYLVESTER.solve((within - adjoint(within)) * 0.5, stretch, stretch, *factors)
    gradient = u @ (turning - adjoint(turning))
    if a.shape[-2] > a.shape[-1]:
        gradient = gradient + adjoint(np.linalg.solve(stretch, adjoint(g - u @ within)))
    return [gradient]


_POLAR = MatrixOp("polar", _polar, _polar_rule)


def polar(a: VarLike, side: str = "right") -> tuple[Var, Var]:
    """The polar decomposition `(u, p)`, with `a = u @ p`, or `a = p @ u` if `side="left"`.

    `u` has orthonormal rows or columns, and `p` is positive semidefinite.
    """
    if side not in ("right", "left"):
        raise ValueError(f"polar: there is no side {side!r}; use 'right' or 'left'")
    a = matrices("polar", a)
    tall = a if a._dims[-2] >= a._dims[-1] else adjoint(a)
    factors = [x.stop_grad() for x in svd_any_phase("polar", tall.detach(), any_signs=True)]
    (u,) = _POLAR([tall, *factors], [(tall._dims[-2:], a.dtype)])
    u = u if tall is a else adjoint(u)
    return u, hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))
