"""Solves with `A - w M` on plain arrays, where `w` is a computed eigenvalue.

That matrix is singular. For the pair `j`, it is bordered with the vectors `V` that tie with it:

    (A - w_j M) x + M V y = b,    Z^H x = d

where Z is M V if the problem is Hermitian, or else V.

The part of `x` along the other computed vectors has a formula. The rest is found by an iteration
from which they are all projected out, so its speed depends on the gap to the values that were not
computed. If one of those ties with `w_j`, the solution is huge, or there is none.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import inv

from .._graph.spec import Array
from ._factors import scipy_linalg
from ._operators import adjoint_of
from ._pencil import Map, Pencil, dots, lengths

_MOST_REFINEMENTS = 4
_MOST_ROUNDS = 500  # of `_gcrot`, each with up to ten restarts


class Deflation:
    """Solves the bordered systems of eigenpairs that have no fault (see `FAULTS` in _pencil.py).
    Each column of a right-hand side is for one pair."""

    def __init__(
        self,
        pencil: Pencil,
        inputs: Sequence[Array],
        aids: Sequence[Array],
        values: Array,
        vectors: Array,
        tied: Array,
        is_strict: bool,
    ) -> None:
        """`is_strict` says what to do at a tie with an eigenvalue that was not computed: raise, or
        else give a finite solution that is right up to a multiple of that eigenvalue's vector."""
        self.pencil, self.aids, self.is_strict = pencil, aids, is_strict
        self.values, self.vectors, self.tied = values, vectors, tied
        self.widths = pencil.diagnose(inputs, values, vectors).widths
        self.a, self.m = pencil.on_arrays(inputs)
        self.eps = float(np.finfo(values.dtype).eps)
        self.masses = self._mass(vectors)
        border, left = (self.masses, vectors) if pencil.is_hermitian else (vectors, self.masses)
        self.overlaps = adjoint_of(border) @ vectors
        # Two maps to coefficients: of a solution along `vectors`, and of an image along `masses`.
        self.of_solution = inv(self.overlaps) @ adjoint_of(border)
        self.of_image = inv(adjoint_of(left) @ self.masses) @ adjoint_of(left)
        self.within_ties = inv(np.where(tied, self.overlaps, 0))
        self.over_gaps = ~tied / np.where(tied, 1, values[:, None] - values)
        self._preconditioner: tuple[Map, Map] | None = None

    def solve(self, b: Array, d: Array) -> tuple[Array, Array]:
        """Solve for `x` and `y`. The elements of `d` outside the ties only pass through to `y`."""
        x = self._outside(b, self.eps**0.8 * lengths(b), adjoint=False)
        t = self.of_image @ (b - self._shifted(x, self.values, adjoint=False))
        c = t * self.over_gaps
        c = c + self.within_ties @ (self.tied * (d - self.overlaps @ c))
        return x + self.vectors @ c, np.where(self.tied, t, d)

    def solve_adjoint(self, g: Array, e: Array) -> tuple[Array, Array]:
        """The adjoint of `solve`, which takes its steps backward."""
        to_c = adjoint_of(self.vectors) @ g
        to_d = self.tied * (adjoint_of(self.within_ties) @ to_c)
        to_t = (to_c - adjoint_of(self.overlaps) @ to_d) * self.over_gaps.conj() + self.tied * e
        q = adjoint_of(self.of_image) @ to_t
        floors = self.eps**0.8 * lengths(g) + self.widths / 16 * lengths(
            self._mass(q, adjoint=True)
        )
        rest = g - self._shifted(q, self.values, adjoint=True)
        return q + self._outside(rest, floors, adjoint=True), np.where(self.tied, to_d, e)

    # ---- The operators of the iteration ----

    @functools.cached_property
    def _adjoints(self) -> list[Any]:
        return [None if x is None else adjoint_of(x) for x in (self.a, self.m)]

    def _mass(self, x: Array, adjoint: bool = False) -> Array:
        return x if self.m is None else (self._adjoints[1] if adjoint else self.m) @ x

    def _shifted(self, x: Array, shifts: Array, adjoint: bool) -> Array:
        a, shifts = (self._adjoints[0], shifts.conj()) if adjoint else (self.a, shifts)
        return np.asarray(a @ x - self._mass(x, adjoint) * shifts, x.dtype)

    def _projected(self, x: Array, is_image: bool, adjoint: bool) -> Array:
        """Take the computed pairs out of a solution, or out of an image of one."""
        basis, coefficients = (
            (self.masses, self.of_image)
            if is_image != adjoint
            else (self.vectors, self.of_solution)
        )
        if adjoint:
            return np.asarray(x - (coefficients.T @ (basis.T @ x.conj())).conj())
        return np.asarray(x - basis @ (coefficients @ x))

    def _clear_of_values(self, shift: Any) -> Any:
        """Move the preconditioner's shift off the eigenvalues of a non-Hermitian problem. A shift
        on an eigenvalue amplifies its vector so much that no digit of the rest is left."""
        room = 1e4 * self.widths.max()
        is_near = abs(self.values - shift).min() < room and not self.pencil.is_hermitian
        return shift + 3 * room if is_near else shift

    def _preconditioned(self, r: Array, adjoint: bool, conjugate: bool = False) -> Array:
        if self._preconditioner is None:
            arguments = self.a, self.m, self.aids, self._clear_of_values
            self._preconditioner = self.pencil.preconditioner(*arguments)
        apply = self._preconditioner[adjoint]
        x = np.asarray(apply(r.conj()).conj() if conjugate else apply(r), r.dtype)
        return self._projected(x, is_image=False, adjoint=adjoint)

    # ---- The iteration ----

    def _outside(self, b: Array, floors: Array, adjoint: bool) -> Array:
        """The part of the solution that is outside the computed vectors. Residuals below `floors`
        are rounding."""
        b = self._projected(b, is_image=True, adjoint=adjoint)
        x, sizes = np.zeros_like(b), lengths(b)
        x[:, ~np.isfinite(sizes)] = np.nan
        (todo,) = np.nonzero((sizes > floors) & np.isfinite(sizes))

        def solved(shifts: Array) -> tuple[Array, Array]:
            columns = b[:, todo], shifts[todo], self.widths[todo], floors[todo]
            return self._refined(*columns, adjoint)

        if todo.size:
            x[:, todo], is_solved = solved(self.values)
            todo = todo[~is_solved]
        if todo.size and not self.is_strict:
            # In the mean of the solutions on either side of a tie, its vector's part cancels.
            gaps = np.where(self.tied, np.inf, abs(self.values - self.values[:, None])).min(axis=0)
            reach = np.maximum(np.minimum(gaps, 1e-2 * abs(self.values).max()), 256 * self.widths)
            step = np.sqrt(self.widths * reach)
            (above, has_above), (below, has_below) = map(
                solved, (self.values + step, self.values - step)
            )
            x[:, todo] = (above + below) / 2
            todo = todo[~(has_above & has_below)]
        if todo.size:
            raise np.linalg.LinAlgError(
                f"{self.pencil.op}: the derivative needs the vector of {self.values[todo[0]]:.8g}, "
                "which ties with a value that was not computed, or is too close to one for the "
                "solver's accuracy; raise k to take in the whole tie, or lower tol"
            )
        return x

    def _refined(
        self, b: Array, shifts: Array, widths: Array, floors: Array, adjoint: bool
    ) -> tuple[Array, Array]:
        """Solve with iterative refinement. Return the solutions, and which of them are accurate."""
        x, residual, errors = np.zeros_like(b), b, lengths(b)
        is_open, is_huge = np.ones(len(shifts), bool), np.zeros(len(shifts), bool)
        for _ in range(_MOST_REFINEMENTS):
            with np.errstate(all="ignore"):
                if self.pencil.is_hermitian:
                    columns = (y[..., is_open] for y in (residual, shifts, floors, widths))
                    x[:, is_open] += self._conjugate_gradients(*columns)
                else:
                    for j in np.flatnonzero(is_open):
                        x[:, j] += self._gcrot(
                            residual[:, j], shifts[j], floors[j], widths[j], adjoint
                        )
            masses = self._mass(x, adjoint)
            is_huge = _is_huge(x, masses, b, widths)
            residual = self._projected(b - self._shifted(x, shifts, adjoint), True, adjoint)
            before, errors = errors, lengths(residual)
            # Rounding in the product leaves this much, whatever the solution.
            attainable = floors + np.minimum(widths * lengths(masses), 0.1 * lengths(b)) / 16
            is_open = (errors > 10 * attainable) & (errors < before / 2) & ~is_huge
            if not is_open.any():
                break
        return x, ~is_huge & (errors <= 100 * attainable + self.eps**0.5 * lengths(b))

    def _conjugate_gradients(self, b: Array, shifts: Array, floors: Array, widths: Array) -> Array:
        """Solve for all columns at once. Neither matrix nor preconditioner need be definite, as a
        refinement mends what a near breakdown costs."""
        solutions, todo = np.zeros_like(b), np.arange(b.shape[1])
        x, r = np.zeros_like(b), b.copy()
        p = self._preconditioned(r, False)
        rho = dots(r, p).real
        for step in range(1, 10 * len(b) + 100):
            image = self._projected(self._shifted(p, shifts[todo], False), True, False)
            alpha = np.nan_to_num(rho / dots(p, image).real, posinf=0, neginf=0)
            x += p * alpha
            r -= image * alpha
            is_open = (lengths(r) > floors[todo]) & (alpha != 0)
            if step % 8 == 0:
                is_open &= ~_is_huge(x, self._mass(x), b[:, todo], widths[todo])
            if not is_open.all():
                solutions[:, todo] = x
                todo, x, r, p, rho = (y[..., is_open] for y in (todo, x, r, p, rho))
                if not todo.size:
                    break
            z = self._preconditioned(r, False)
            before, rho = rho, dots(r, z).real
            p = z + p * (rho / before)
        solutions[:, todo] = x
        return solutions

    def _gcrot(self, b: Array, shift: Array, floor: float, width: Array, adjoint: bool) -> Array:
        """Solve for one column, by a restarted GMRES that keeps its most useful directions."""
        # A real matrix also has values near the conjugate of a complex `sigma`.
        sigma = self.aids[0] if self.pencil.has_shift and self.a.dtype.kind == "f" else 0.0
        conjugate = bool(np.imag(sigma) * shift.imag < 0)

        def product(x: Array) -> Array:
            return self._projected(self._shifted(x.reshape(-1, 1), shift, adjoint), True, adjoint)

        def precondition(r: Array) -> Array:
            column = self._projected(r.reshape(-1, 1), True, adjoint)
            return self._preconditioned(column, adjoint, conjugate)

        scipy, shape, size = scipy_linalg(), (len(b), len(b)), np.linalg.norm(b)
        matrix, inverse = (
            scipy.LinearOperator(shape, f, dtype=b.dtype) for f in (product, precondition)
        )
        b, floor = b[:, None] / size, floor / size
        x, residual, error, kept = np.zeros_like(b), b, 1.0, list[Any]()
        # A round that asks for more digits than rounding allows blows up, and is taken back.
        within_reach = self.eps**0.45
        for _ in range(_MOST_ROUNDS):
            options = {"rtol": max(floor / error, within_reach), "atol": 0, "maxiter": 10}
            step, _ = scipy.gcrotmk(matrix, residual[:, 0] / error, M=inverse, CU=kept, **options)
            trial = x + error * step[:, None]
            left = self._projected(b - self._shifted(trial, shift, adjoint), True, adjoint)
            if not np.linalg.norm(left) < 0.99 * error:
                within_reach, kept = within_reach**0.5, []
                if within_reach > 0.1:
                    break
                continue
            x, residual, error = trial, left, float(np.linalg.norm(left))
            masses = self._mass(x, adjoint)
            if error <= floor + width * np.linalg.norm(masses) / 160 or _is_huge(
                x, masses, b, width
            ):
                break
        return np.asarray(x[:, 0] * size)


def _is_huge(x: Array, masses: Array, b: Array, widths: Array) -> Array:
    """Whether each solution is mostly the vector of a value within `widths` of its shift. Both its
    size and its Rayleigh quotient must say so, as the second may vanish by symmetry."""
    is_large = np.finfo(x.dtype).eps ** -0.2 * widths * lengths(masses) >= lengths(b)
    return np.asarray(is_large & (abs(dots(x, b)) <= 4 * widths * abs(dots(x, masses))))
