"""The linear systems of an implicit step: dense for a few states, and sparse for many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.linalg import lapack

from ...._graph.op import Derivatives
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._program.custom import CustomRule, Given
from .deferred import computed

_MOST_DENSE_STATES = 32


class _Inverse:
    def __init__(self, matrix: Array) -> None:
        # NumPy's checks would take most of the time, and `dgetrs` wakes threads at any size.
        _, _, self.matrix, zero_pivot = lapack.dgesv(matrix, np.eye(len(matrix)))
        if zero_pivot:
            raise np.linalg.LinAlgError

    def solve(self, columns: Array) -> Array:
        solution: Array = self.matrix @ columns
        return solution


def factored(weights: Array, jacobians: Array) -> Any:
    """Factor `I - M`, where block (i, j) of M is `weights[i, j] * jacobians[:, j]`. The result has
    a `solve` method, or is None if the matrix is singular."""
    size, count = len(jacobians), len(weights)
    total = size * count
    try:
        if size <= _MOST_DENSE_STATES:
            blocks = weights[:, None, :, None] * jacobians
            return _Inverse(np.eye(total) - blocks.reshape(total, total))
        flat = jacobians.reshape(size, total)
        rows, columns = np.divmod(np.flatnonzero(flat != 0), total)
        entries = -weights[:, columns // size] * flat[rows, columns]
        diagonal = np.arange(total)
        places = (
            np.append(size * np.arange(count)[:, None] + rows, diagonal),
            np.append(np.tile(columns, count), diagonal),
        )
        matrix = scipy.sparse.csc_array((np.append(entries, np.ones(total)), places))
        return scipy.sparse.linalg.splu(matrix)
    except (np.linalg.LinAlgError, RuntimeError):
        return None


class _SparseSolve(CustomRule):
    label = "implicit step"

    def __init__(self, factors: Sequence[Any], is_transposed: bool) -> None:
        self.factors, self.is_transposed = factors, is_transposed

    def of(self, step: Var, vector: Any) -> Var:
        factors, transposition = self.factors, "T" if self.is_transposed else "N"

        def compute(values: Sequence[Array]) -> list[Array]:
            index, given = values
            return [factors[int(index)].solve(given, transposition)]

        results = computed(self.label, compute, [step, vector], [(vector.shape, vector.dtype)])
        return self([vector], [step], results)[0]

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return [_SparseSolve(self.factors, not self.is_transposed).of(given.kept[0], *cotangents)]

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        return [_SparseSolve(self.factors, self.is_transposed).of(given.kept[0], *tangents)]


def for_scan(factors: Sequence[Any]) -> tuple[Array, Callable[[Var, Var], Any]]:
    """A row for each step's factors, and how to solve on Vars with one of the rows."""
    if isinstance(factors[0], _Inverse):
        return np.array([inverse.matrix for inverse in factors]), np.matmul
    return np.arange(len(factors)), lambda step, x: _SparseSolve(factors, False).of(step, x)
