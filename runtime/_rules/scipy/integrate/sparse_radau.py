"""Radau IIA for many states. Its Newton matrices are sparse, and no dense Jacobian is formed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.linalg import lapack

from ...._graph.op import Derivatives
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.lookups import Lookup
from ...._program.custom import CustomRule, Given
from ...._transforms import sparsity
from .piecewise import bucket
from .schemes import MATRIX, MOST_NEWTON_STEPS, NODES, Attempt, Radau, Variational

Solve = Callable[[Array, str], Array]  # for some columns, and "N" or "T" for the transpose

MOST_DENSE_STATES = 16
_MOST_MISFIT = 1e-9
_REUSE = 1.3  # a step reuses Newton factors made for a length within this ratio of its own


class _Factors:
    """The factors of a Newton matrix. A program looks them up by id, so that one program serves
    every solve."""

    by_id: ClassVar[weakref.WeakValueDictionary[int, _Factors]] = weakref.WeakValueDictionary()

    def __init__(self, solve: Solve, h: float) -> None:
        self._solve, self.h = solve, h
        self.by_id[id(self)] = self

    def solve(self, rows: Array, transposition: str = "N") -> Array:
        """Solve for each row. The matrix interleaves the three stages, which keeps a band
        narrow."""
        columns = rows.reshape(len(rows), 3, -1).T.reshape(-1, len(rows))
        return self._solve(columns, transposition).reshape(-1, 3, len(rows)).T.reshape(rows.shape)


def _banded_solver(band: Array, width: int) -> Solve:
    factors, pivots, zero_pivot = lapack.dgbtrf(band, width, width, overwrite_ab=True)
    if zero_pivot:
        raise RuntimeError("the matrix is singular")  # as from `splu`
    return lambda columns, how: lapack.dgbtrs(factors, width, width, columns, pivots, how == "T")[0]


class _Layout:
    """Where the entries of the three stages' Jacobians go in Newton's matrix."""

    def __init__(self, pattern: sparsity.Pattern) -> None:
        self.pattern, size = pattern, len(pattern.colours)
        rows, columns = pattern.rows, pattern.columns
        self.probe = sparsity.random_weights(size, 0)
        by_colour = pattern.colours == np.arange(pattern.colours.max() + 1)[:, None]
        self.vectors = np.vstack([by_colour, self.probe])
        stage = np.arange(3)
        places = (3 * columns + stage[:, None]) * 3 * size + 3 * rows + stage[:, None, None]
        diagonal = np.arange(3 * size) * (3 * size + 1)
        stored, order = np.unique(np.append(places, diagonal), return_inverse=True)
        self.of_entries, self.of_diagonal = np.split(order, [places.size])
        starts = np.searchsorted(stored, np.arange(3 * size + 1) * 3 * size)
        self.indices = (stored % (3 * size)).astype(np.intc), starts.astype(np.intc)
        self.width = 3 * int(abs(rows - columns).max(initial=0)) + 2  # on each side of the diagonal
        self.is_banded = self.width * 3 * size <= 2 * len(stored)
        across, down = np.divmod(stored, 3 * size)
        self.in_band = 2 * self.width + down - across, across  # as LAPACK stores one

    def entries(self, products: Array) -> Array | None:
        """The Jacobians' entries, from each stage's products with `vectors`. None if an entry lies
        outside the pattern."""
        rows, columns, colours, _ = self.pattern
        entries: Array = products[:, colours[columns], rows]
        terms, size = (entries * self.probe[columns]).ravel(), products.shape[-1]
        places = (rows + size * np.arange(3)[:, None]).ravel()
        sums, sizes = (np.bincount(places, x, 3 * size) for x in (terms, abs(terms)))
        fits = (abs(sums - products[:, -1].ravel()) <= _MOST_MISFIT * sizes).all()
        return entries if fits else None

    def factorised(self, h: float, entries: Array) -> _Factors:
        values, size = np.zeros(len(self.indices[0])), len(self.of_diagonal)
        values[self.of_entries] = (-h * MATRIX[:, :, None] * entries).ravel()
        values[self.of_diagonal] += 1
        if self.is_banded:
            band = np.zeros((3 * self.width + 1, size), order="F")
            band[self.in_band] = values
            return _Factors(_banded_solver(band, self.width), h)
        matrix = scipy.sparse.csc_array((values, *self.indices), (size, size))
        return _Factors(scipy.sparse.linalg.splu(matrix).solve, h)


class _Solve(CustomRule):
    label = "implicit step"

    def __init__(self, is_transposed: bool) -> None:
        self.is_transposed = is_transposed

    def of(self, factors: Var, vector: Any) -> Var:
        transposition = "T" if self.is_transposed else "N"

        def find(key: Array, rows: Array) -> Array:
            given = rows.reshape(-1, rows.shape[-1])
            return _Factors.by_id[int(key)].solve(given, transposition).reshape(rows.shape)

        lookup = Lookup(self.label, find, is_elementwise=True)
        solution = lookup([factors, vector.detach()], vector.shape, vector.dtype)
        return self([vector], [factors], [solution])[0]

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return [_Solve(not self.is_transposed).of(given.kept[0], *cotangents)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        return [_Solve(self.is_transposed).of(given.kept[0], *tangents)]


class SparseRadau(Radau):
    is_recordable = False

    def __init__(self, equation: Variational) -> None:
        super().__init__(equation)
        # The pattern only grows, and is kept for later solves.
        self._layouts: list[_Layout] = equation.function.memo(("layout",), list)
        self._latest: _Factors | None = None

    def _products(self, point: list[Array], vectors: Array, constants: Sequence[Array]) -> Array:
        def of_stages(t: Var, h: Var, stages: Var, vectors: Var, *rest: Var) -> Any:
            products = self.equation.products
            return np.stack([products(t + c * h, y, vectors, rest) for c, y in zip(NODES, stages)])

        return self.equation.run("products", of_stages, [*point, vectors, *constants])[0]

    def _new_layout(self, point: list[Array], constants: Sequence[Array]) -> _Layout:
        size = point[-1].shape[-1]

        def times(vectors: Array) -> Array:
            padded = np.resize(vectors.astype(float), (bucket(len(vectors)), size))
            total: Array = abs(self._products(point, padded, constants)).sum(0)
            return total[: len(vectors)]

        known = self._layouts[0].pattern if self._layouts else None
        layout = _Layout(sparsity.find_pattern(sparsity.Operator((size, size), times, None), known))
        self._layouts[:] = [layout]
        return layout

    def _factors(self, point: list[Array], constants: Sequence[Array]) -> _Factors:
        """Factorise Newton's matrix at `point`: the time, the step's length and the stages."""
        layout = self._layouts[0] if self._layouts else self._new_layout(point, constants)
        entries = layout.entries(self._products(point, layout.vectors, constants))
        if entries is None:
            layout = self._new_layout(point, constants)
            rows, columns, colours, _ = layout.pattern
            entries = self._products(point, layout.vectors, constants)[:, colours[columns], rows]
        return layout.factorised(float(point[1]), entries)

    def attempt(self, t: Any, h: Any, jet: Any, constants: Sequence[Any], scale: Any) -> Attempt:
        """Try one step. Newton's method keeps an old matrix while the state converges fast, but the
        jet's other rows and `repeat` need the exact matrix at the solution."""
        start, rises = [np.array(t), np.array(h)], np.zeros((len(jet), 3, jet.shape[1]))
        factors, unsettled, size = self._latest, len(jet) - 1, np.inf
        is_stale = factors is None or not 1 / _REUSE <= h / factors.h <= _REUSE

        def residuals(t: Var, h: Var, jet: Var, rises: Var, *rest: Var) -> Any:
            return self.residuals(t, h, jet, rises, rest)

        for _ in range(2 * MOST_NEWTON_STEPS + len(jet)):
            stages, has_converged = jet[0] + rises[0], size <= 1e-3
            if factors is None or is_stale or (has_converged and unsettled == len(jet) - 1):
                try:
                    factors = self._latest = self._factors([*start, stages], constants)
                except RuntimeError:  # it is singular
                    break
            (rows,) = self.equation.run("residuals", residuals, [*start, jet, rises, *constants])
            changes = factors.solve(rows).reshape(rises.shape)
            rises, before, size = rises + changes, size, (abs(changes[0]) / scale[0]).max()
            is_stale, unsettled = size > max(0.1 * before, 1e-3), unsettled - has_converged
            if not (unsettled and size < np.inf):
                break
        if unsettled or factors is None:
            self._latest = None
            return Attempt(jet, np.full(jet.shape, np.inf), (stages, np.array(None)))
        error = self.error(factors.solve, h, self.equation.at_point(t, jet, constants), rises)
        return Attempt(jet + rises[:, -1], error, (stages, np.array(factors)))

    @staticmethod
    def as_rows(saved: Sequence[Array]) -> Sequence[Array]:
        stages, factors = saved
        return stages, np.array(list(map(id, factors)))

    @staticmethod
    def solve(matrix: Var, row: Var) -> Any:
        return _Solve(is_transposed=False).of(matrix, row)
