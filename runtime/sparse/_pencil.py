"""An eigenproblem `A v = w M v` of operators, and how far its computed pairs can be trusted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.linalg import norm

from .._graph.spec import Array
from .._graph.var import Var
from .._solvers.krylov import probe
from ._entries import scipy_sparse
from ._factors import Factoriser, scipy_linalg
from ._operators import Bound, Operator, adjoint_of, by_parts

T = TypeVar("T")
Map = Callable[[Array], Array]

# Why a pair has no derivative. A pair's *fault* is an index into this, or 0 if it is sound.
FAULTS = (
    "",
    "the iteration did not converge; raise maxiter, or pass a preconditioner",
    "the matrix is not Hermitian; use eigs, or apply boundary conditions to its columns too",
    "the result does not solve the eigenproblem; lower tol, and check any OPinv or Minv",
)


def dots(x: Array, y: Array) -> Array:
    """The inner product of each column of `x` with the same column of `y`."""
    if x.shape[1] <= 8:  # BLAS is faster here, though it multiplies all pairs of columns
        return np.asarray((x.conj().T @ y).diagonal())
    return np.asarray(np.einsum("ij,ij->j", x.conj(), y))


def lengths(x: Array) -> Array:
    """The norm of each column."""
    return np.asarray(np.sqrt(dots(x, x).real))


def is_explicit(matrix: Any) -> bool:
    return not isinstance(matrix, scipy_linalg().LinearOperator)


class Diagnosis(NamedTuple):
    faults: Any  # for each pair, an index into FAULTS
    widths: Any  # for each value, the distance within which another cannot be told from it
    tied: Any  # which pairs tie with which. Each ties with itself.


class Pencil:
    """The operators of an eigenproblem, and what its solver was told. It holds no Var.

    The inputs are those of `A`, then those of `M`. The aids are any shift `sigma`, then the inputs
    of `inverse`, which is the user's approximation to the inverse of `A - sigma M`, or of `M`.
    """

    has_shift = False
    inverse: Operator | None = None
    # Whether the preconditioner factorises M, as the solver does without a shift or an inverse.
    factorises_m = True
    tolerance = 0.0  # the values' relative accuracy, or 0 for rounding
    # A pair has converged if its residual is below the first limit, or below the second times the
    # largest eigenvalue.
    residual_limits = np.inf, 0.0

    def __init__(self, op: str, a: Bound, m: Bound | None, is_hermitian: bool) -> None:
        self.op, self.is_hermitian = op, is_hermitian
        self.a, self.m = a.operator, m.operator if m else None
        self._n_of_a = len(a.inputs)
        self._factorise: Factoriser | None = None

    def _split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
        return inputs[: self._n_of_a], inputs[self._n_of_a :]

    def products(self, inputs: Sequence[Var], x: Var, symmetrise: bool = True) -> tuple[Var, Var]:
        """`A x` and `M x`. A use of `x^H A x` alone need not `symmetrise` the gradient."""

        def times(operator: Operator | None, inputs: Sequence[Var]) -> Var:
            if operator is None:
                return x
            is_both = self.is_hermitian and symmetrise
            product = operator.hermitian_product if is_both else operator.product
            return product(inputs, x).astype(x.dtype)

        of_a, of_m = self._split(inputs)
        return times(self.a, of_a), times(self.m, of_m)

    def prepare_adjoint(self, inputs: Sequence[Var], aids: Sequence[Var]) -> None:
        groups = *self._split(inputs), aids[self.has_shift :]
        for operator, group in zip((self.a, self.m, self.inverse), groups):
            if operator is not None and not self.is_hermitian:
                operator.prepare_adjoint(group)

    def on_arrays(self, inputs: Sequence[Array]) -> tuple[Any, Any]:
        """`A` and `M` for SciPy. `M` may be None."""
        of_a, of_m = self._split(inputs)
        return self.a.on_arrays(of_a), self.m and self.m.on_arrays(of_m)

    def users_inverse(self, aids: Sequence[Array]) -> Any:
        return self.inverse and self.inverse.on_arrays(aids[self.has_shift :])

    # ---- Preconditioning ----

    def preconditioner(
        self, a: Any, m: Any, aids: Sequence[Array], clearance: Callable[[Any], Any]
    ) -> tuple[Map, Map]:
        """The inverse that the eigensolver used, and its adjoint. So a derivative factorises only
        what the value did, and converges about as fast. `clearance` may move the shift."""
        if (inverse := self.users_inverse(aids)) is not None:
            return lambda x: inverse @ x, lambda x: adjoint_of(inverse) @ x
        sparse, matrix = scipy_sparse(), m if self.factorises_m else None
        if self.has_shift and is_explicit(a) and is_explicit(m):
            mass = sparse.identity(a.shape[0], a.dtype) if m is None else m
            matrix = sparse.csc_array(a) - clearance(aids[0][()]) * sparse.csc_array(mass)
        elif self.has_shift or matrix is None or not is_explicit(matrix):
            return np.asarray, np.asarray
        matrix = sparse.csc_array(matrix)
        matrix.sum_duplicates()
        factorise = Factoriser(self.op, matrix)
        lu = factorise(matrix.data).lu
        self._factorise = factorise  # so that the next solve finds these factors

        def solver(trans: str) -> Map:
            return lambda x: by_parts(lambda part: lu.solve(part, trans), matrix.dtype, x)

        return solver("N"), solver("H")

    # ---- Diagnosis ----

    def classify(
        self, inputs: Sequence[Array], values: Array, vectors: Array
    ) -> tuple[Array, Array]:
        """The faults and ties of `diagnose`, which are all that a gradient of values needs. Most
        problems have none, and a product with the sum of the vectors shows that far sooner."""
        a, m = self.on_arrays(inputs)
        matrices, k = [x for x in (a, m) if x is not None], len(values)
        is_sparse = all(map(scipy_sparse().issparse, matrices))
        if self.is_hermitian and is_sparse and not self.tolerance:
            total, weighted = np.stack([np.ones_like(values), values]) @ vectors.T
            masses = np.stack([total, weighted] if m is None else [m @ total, m @ weighted])
            masses[1] -= a @ total
            weights, residuals = abs(masses.conj() @ vectors)
            largest = abs(values).max()
            entries = abs(a.data).max(initial=0) + (0 if m is None else largest * abs(m.data).max())
            rounding = 1e3 * np.finfo(values.dtype).eps * entries * np.vdot(total, total).real
            gap = np.diff(np.sort(values)).min(initial=largest)
            is_clear = (rounding + 1e3 * residuals < gap * weights).all()
            if is_clear and all(map(_is_hermitian, matrices)):
                return np.zeros(k, np.int8), np.eye(k, dtype=bool)
        found = self.diagnose(inputs, values, vectors)
        return found.faults, found.tied

    def diagnose(self, inputs: Sequence[Array], values: Array, vectors: Array) -> Diagnosis:
        a, m = self.on_arrays(inputs)
        vectors, eps = np.ascontiguousarray(vectors), float(np.finfo(values.dtype).eps)
        images, masses = a @ vectors, vectors if m is None else m @ vectors
        left = vectors if self.is_hermitian else masses
        weights, largest = dots(left, masses), abs(values).max()
        squares = (left * vectors.conj()).real if self.is_hermitian else abs(left * vectors)
        sizes = _sizes(a, squares) + (0 if m is None else abs(values) * _sizes(m, squares))
        rounding = 16 * eps * sizes / abs(weights) + eps**0.82 * largest
        drift = abs(dots(left, images) / weights - values)  # from the Rayleigh quotient
        widths = rounding + 8 * drift

        faults = np.zeros(len(values), np.int8)
        faults[~(drift <= max(1e-3, 10 * self.tolerance) * largest + 1e3 * rounding)] = 3
        if self.is_hermitian and not all(_is_hermitian(x) for x in (a, m) if x is not None):
            faults[:] = 2
        if self.tolerance and not self.has_shift:
            errors = lengths(images - masses * values)
            absolute, relative = self.residual_limits
            faults[errors > max(absolute, relative * largest) + 1e3 * rounding] = 1
            # A value is off by about the square of its residual over the gaps.
            errors, spread = errors / lengths(masses), abs(values - values[:, None]).max()
            widths += errors * (np.minimum(errors / spread, 1) if spread else 1)
        is_near = abs(values - values[:, None]) <= np.maximum(widths, widths[:, None])
        is_near &= (faults == 0) & (faults == 0)[:, None]
        return Diagnosis(faults, widths, _connected(is_near | np.eye(len(values), dtype=bool)))


def _sizes(matrix: Any, squares: Array) -> Array:
    """For each vector `v`, about the size of the terms that `v^H matrix v` adds up, given the
    squares of its elements. Rows that it hardly touches do not count, such as those of a
    penalty."""
    if is_explicit(matrix):
        return np.asarray((abs(matrix) @ np.ones(len(squares), squares.dtype)) @ squares)
    x = probe(squares[:, 0])
    return np.asarray(norm(matrix @ x) / norm(x) * squares.sum(axis=0))


def _is_hermitian(matrix: Any) -> bool:
    """Whether a matrix is Hermitian, tested along two random directions. A `matvec` gets more
    slack, as it may itself iterate."""
    x, y = np.random.default_rng(0).random((2, matrix.shape[0]), np.finfo(matrix.dtype).dtype) - 0.5
    of_x, of_y = matrix @ x, matrix @ y
    error = abs(y @ of_x - np.conj(x @ of_y))
    allowed = np.finfo(x.dtype).eps ** (0.4 if is_explicit(matrix) else 0.25)
    return bool(error <= allowed * max(norm(of_x), norm(of_y)))


def _connected(joined: Array) -> Array:
    """The transitive closure of a symmetric relation."""
    while ((wider := joined @ joined) != joined).any():
        joined = wider
    return joined
