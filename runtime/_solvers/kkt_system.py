"""The linear KKT system of a minimum, on plain arrays.

A problem has n unknowns and n + m *rows*: the unknowns themselves, then the constraints. Each row
has a lower and an upper limit, and a multiplier. With H the Hessian of the Lagrangian and G the
Jacobian of the rows, the system for a set of active rows is

    H @ dx + G[active].T @ dmultipliers[active] = a
    G[active] @ dx = b[active]
    dmultipliers[~active] = b[~active]

An active bound fixes its unknown, so only a *reduced* system is solved: that of the free unknowns
and the active constraints.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, minres, splu

from .._graph.spec import Array
from .krylov import MOST_DENSE, max_norm

Matrix: TypeAlias = Any  # a dense array, or a sparse one in CSR format
Solve = Callable[[Array], Array]

_MOST_ASSEMBLED = 20_000  # the most unknowns for which the Hessian is formed if MINRES fails
_N_SCALINGS = 4
_N_PROJECTIONS = 3


class TooLargeError(np.linalg.LinAlgError):
    """MINRES has failed on a system that is too large to factorise."""


class Hessian(Protocol):
    is_stored: bool  # whether most entries are stored, so that `block` costs little

    def times(self, vector: Array) -> Array: ...

    def block(self, indices: Array) -> Matrix:
        """The rows and columns with these indices."""


class StoredHessian:
    is_stored = True

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def times(self, vector: Array) -> Array:
        product: Array = self.matrix @ vector
        return product

    def block(self, indices: Array) -> Matrix:
        return self.matrix[indices][:, indices]


class Step(NamedTuple):
    x: Array
    multipliers: Array


@functools.lru_cache(maxsize=8)
def probes(size: int) -> Array:
    """Two fixed pseudo-random vectors, whose entries have sizes between 1/2 and 3/2."""
    rng = np.random.default_rng(0)
    signs: Array = rng.choice([-1.0, 1.0], (2, size))
    return signs * rng.uniform(0.5, 1.5, (2, size))


def _dense(matrix: Matrix) -> Array:
    array: Array = matrix.toarray() if sparse.issparse(matrix) else matrix
    return array


def row_sizes(matrix: Matrix) -> Array:
    """The sum of the absolute values in each row, or 1 for a row of zeros."""
    sums = abs(matrix) @ np.ones(matrix.shape[1])
    return np.where(sums > 0, sums, 1.0)


def _lu(matrix: Matrix, diagonal: Array) -> Solve:
    """Factorise `matrix + diag(diagonal)`. If that is singular, solutions are not finite."""
    if not len(diagonal):
        return lambda rhs: rhs
    if sparse.issparse(matrix):
        try:
            solve: Solve = splu(sparse.csc_array(matrix + sparse.diags_array(diagonal))).solve
        except RuntimeError:
            return lambda rhs: rhs * np.nan
        return solve
    factors, pivots, _ = lapack.dgetrf(matrix + np.diag(diagonal), overwrite_a=True)
    return lambda rhs: lapack.dgetrs(factors, pivots, rhs)[0]


class _Factorised:
    """Solves the reduced system by LU factors, scaled so that units cannot make it singular.

    A singular system is shifted by a small diagonal. A solve then magnifies the null space far more
    than the rest, which separates the two.
    """

    def __init__(self, hessian: Matrix, jacobian: Matrix, eps: float) -> None:
        n_rows, n_free = jacobian.shape
        curvatures = abs(hessian) @ np.ones(n_free)
        unit = np.sqrt(np.median(curvatures[curvatures > 0])) if curvatures.any() else 1.0
        scale = np.concatenate([np.full(n_free, 1 / unit), unit / row_sizes(jacobian)])
        n_entries = hessian.size + 2 * jacobian.size  # of a sparse matrix, the stored ones
        if len(scale) <= MOST_DENSE // 2 or n_entries > len(scale) ** 2 / 5:
            jacobian, corner = _dense(jacobian), np.zeros((n_rows, n_rows))
            matrix: Matrix = np.block([[_dense(hessian), jacobian.T], [jacobian, corner]])
        else:
            jacobian = sparse.csr_array(jacobian)
            matrix = sparse.block_array([[hessian, jacobian.T], [jacobian, None]], format="csr")
        absolute = abs(matrix)
        for _ in range(_N_SCALINGS):  # Ruiz's equilibration
            sums = scale * (absolute @ scale)
            scale = scale / np.sqrt(np.where(sums > 0, sums, 1.0))
        matrix = matrix * scale * scale[:, None]

        signs = np.repeat([1.0, -1.0], [n_free, n_rows])
        self.scale, self.signs, self.is_singular = scale, signs, n_rows > n_free
        if not self.is_singular:
            self._solve = _lu(matrix, eps**1.5 * signs)  # SuperLU needs a full diagonal
            once = self._solve(probes(len(scale))[0])
            self.is_singular = not max_norm(self._solve(once)) <= eps**-0.85 * max_norm(once) < 1e99
        if self.is_singular:
            self.shift = eps**0.62 * signs
            self._solve = _lu(matrix, self.shift)

    def split(self, rhs: Array, rtol: float) -> tuple[Array, Array]:
        """Split `rhs` into a part in the matrix's range and a remainder. Returns the solution for
        the first, and the scaled remainder."""
        scaled = consistent = self.scale * rhs
        for _ in range(_N_PROJECTIONS if self.is_singular else 0):
            consistent = consistent - self.shift * self._solve(consistent)
        rest = scaled - consistent
        for _ in range(_N_PROJECTIONS if self.is_singular else 0):
            rest = self.shift * self._solve(rest)
        return self.scale * self._solve(consistent), rest


class _Iterative:
    """Solves a large reduced system by MINRES, from products alone. It must be nonsingular."""

    is_singular = False

    def __init__(self, times: Solve, jacobian: Matrix) -> None:
        n_rows, n_free = jacobian.shape
        unit = np.sqrt(max_norm(times(probes(n_free)[0]))) or 1.0
        scale = np.concatenate([np.full(n_free, 1 / unit), unit / row_sizes(jacobian)])
        self.scale, self.signs, size = scale, np.repeat([1.0, -1.0], [n_free, n_rows]), len(scale)

        def product(vector: Array) -> Array:
            x, multipliers = np.split(scale * vector, [n_free])
            image: Array = np.concatenate([times(x) + multipliers @ jacobian, jacobian @ x])
            return scale * image

        self.operator = LinearOperator((size, size), product, dtype=float)
        # With more products than this, forming the Hessian is cheaper.
        self.most_products = size // 4 if size <= _MOST_ASSEMBLED else _MOST_ASSEMBLED

    def split(self, rhs: Array, rtol: float) -> tuple[Array, Array]:
        residual = rhs = self.scale * rhs
        solution, goal = np.zeros_like(rhs), rtol * np.linalg.norm(rhs)
        for _ in range(4):
            if (size := np.linalg.norm(residual)) <= goal:
                return self.scale * solution, np.zeros_like(rhs)
            step, failure = minres(
                self.operator, residual / size, rtol=goal / size / 1e3, maxiter=self.most_products
            )
            if failure:
                break
            solution = solution + size * step
            residual = rhs - self.operator @ solution
        raise TooLargeError


class KKTSystem:
    """The system for one set of active rows. `eps` is the precision of its entries."""

    def __init__(self, hessian: Hessian, jacobian: Matrix, active: Array, eps: float) -> None:
        self.hessian, self.active, self.eps = hessian, active, eps
        self.n = n = jacobian.shape[1]
        self.free, self.rows = np.flatnonzero(~active[:n]), np.flatnonzero(active[n:])
        self.jacobian = jacobian[self.rows]
        self._reduced: _Factorised | _Iterative
        if hessian.is_stored or len(self.free) <= MOST_DENSE:
            self._factorise()
        else:
            self._reduced = _Iterative(self._times_free, self.jacobian[:, self.free])
            # A singular system has no solution for a random vector, so it ends up factorised.
            self._split(probes(len(self._reduced.scale))[0] / self._reduced.scale, eps**0.4)

    @property
    def is_singular(self) -> bool:
        return self._reduced.is_singular

    def _factorise(self) -> None:
        blocks = self.hessian.block(self.free), self.jacobian[:, self.free]
        self._reduced = _Factorised(*blocks, self.eps)

    def _times_free(self, vector: Array) -> Array:
        x = np.zeros(self.n)
        x[self.free] = vector
        return self.hessian.times(x)[self.free]

    def _split(self, rhs: Array, rtol: float) -> tuple[Array, Array]:
        try:
            return self._reduced.split(rhs, rtol)
        except TooLargeError:
            if len(rhs) > _MOST_ASSEMBLED:
                raise
        self._factorise()
        return self._reduced.split(rhs, rtol)

    def _reduce(self, a: Array, b: Array) -> Array:
        fixed, b = np.where(self.active[: self.n], b[: self.n], 0.0), b[self.n + self.rows]
        if fixed.any():
            a, b = a - self.hessian.times(fixed), b - self.jacobian @ fixed
        return np.concatenate([a[self.free], b])

    def _extend(self, reduced: Array, a: Any = 0.0, b: Any = 0.0) -> Step:
        """The whole solution, from that of the reduced system."""
        n, is_fixed = self.n, self.active[: self.n]
        x, multipliers = np.where(self.active, b, 0.0)[:n], np.where(self.active, 0.0, b)
        x[self.free], of_rows = reduced[: len(self.free)], reduced[len(self.free) :]
        multipliers[n + self.rows] = of_rows
        if is_fixed.any():
            unbalanced = a - self.hessian.times(x) - of_rows @ self.jacobian
            multipliers[:n][is_fixed] = unbalanced[is_fixed]
        return Step(x, multipliers)

    def solve(self, a: Array, b: Array, is_rough: bool = False) -> Step:
        """Solve the system for the right-hand sides `a` and `b`. If it is singular, the part of
        them that has no solution is left out. `is_rough` loosens the tolerance of an iterative
        solve."""
        rtol = self.eps ** (0.2 if is_rough else 0.65)
        return self._extend(self._split(self._reduce(a, b), rtol)[0], a, b)

    def rays(self, a: Array, b: Array, noise: Step) -> tuple[Array | None, Array | None]:
        """The two directions that `solve` leaves out of a singular system. Along the first, the
        objective falls without curvature. Along the second, the multipliers grow because the active
        rows contradict each other. Each is None if it is below the `noise` of `a` and `b`."""
        if not self.is_singular:
            return None, None
        reduced, rest = self._reduced, self._split(self._reduce(a, b), 0.0)[1]
        sizes = reduced.scale * np.append(noise.x[self.free], noise.multipliers[self.n + self.rows])
        rays = []
        for field, is_part in enumerate((reduced.signs > 0, reduced.signs < 0)):
            part = np.where(is_part & (np.abs(rest) > self.eps**0.5 * max_norm(rest)), rest, 0.0)
            is_real = max_norm(part) > max_norm(sizes[is_part]) + self.eps**0.5 * max_norm(rest)
            rays.append(
                self._extend(reduced.signs * reduced.scale * part)[field] if is_real else None
            )
        return rays[0], rays[1]

    def null_vector(self) -> tuple[Step, list[Step]]:
        """A generic vector of the null space, and for comparison some vectors of about its size
        that lie outside the null space."""
        scale = self._reduced.scale
        null = self._split(probes(len(scale))[0] / scale, 0.0)[1]
        others = [self._extend(scale * probe * max_norm(null)) for probe in probes(len(scale))]
        return self._extend(scale * null), others
