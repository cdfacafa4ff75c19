"""A recorded minimisation problem, and its derivatives on Vars and on plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._graph.convert import as_var
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.joining import concatenate
from .._ops.views import constant, zeros_for
from .._program.mapping import map_over
from .._program.subgraph import Linearised, or_zeros
from .closures import Closure, record_closure
from .equation import Accuracy, Equation
from .kkt_system import Hessian, Matrix, StoredHessian, TooLargeError
from .krylov import MOST_DENSE

_BLOCK = 64  # vectors that are multiplied with the Hessian at once
_MOST_ENTRIES = 50_000_000  # in a matrix that is formed from products


class Terms(NamedTuple):
    """Minimise `objective`, with `lower <= concatenate([x, constraints]) <= upper`.

    The largest float stands for no limit, since `check_finite` would report an infinity.
    """

    objective: Any
    constraints: Any
    lower: Any
    upper: Any
    entries: Any  # of a linear programme's matrix, in the order of its CSR pattern


class Values(NamedTuple):
    terms: Terms
    gradient: Array
    is_on_path: bool  # through the branches that were recorded


class Lagrangian(Equation):
    """The KKT conditions, as the equation that the gradient of the Lagrangian is zero.

    Its unknown is x followed by the multipliers. A *point* is the captures, the side on which each
    row is active (see `active_set.Solution`), and the unknown. `closure` gives the `Terms` for x.
    """

    def __init__(self, op: str, closure: Closure, accuracy: Accuracy, pattern: Any) -> None:
        super().__init__(op, closure, accuracy, "Hessian")
        *captures, x = closure.program.inputs
        self.n_captures, self.n, self.dtype = len(captures), x.dims[0], x.dtype
        self.m = closure.program.outputs[1].dims[0]
        self.pattern = pattern  # of a linear programme's matrix, or else None
        self._values: Closure | None = None
        self._blocks: dict[int, Closure] = {}  # by their number of vectors
        self._mixed: dict[tuple[bool, ...], Closure] = {}  # by the captures that are active

    def _with_gradient(self, captures: Sequence[Var], x: Var, weights: Var) -> list[Var]:
        """The gradient of `objective + weights @ constraints`, then the closure's outputs."""
        linear = Linearised(lambda x: self.closure.program.build([*captures, *x]), [x], [True])
        cotangents: list[Var | None] = [None] * len(linear.results)
        cotangents[:2] = constant(1, (), self.dtype), weights if self.m else None
        return [*or_zeros(linear.pull(cotangents), [x]), *linear.results]

    def _excess(self, terms: Terms, side: Var, x: Var) -> Var:
        """The amount by which each active row exceeds its limit."""
        rows = concatenate([x, terms.constraints])
        return as_var(rows - np.where(side > 0, terms.upper, np.where(side < 0, terms.lower, 0)))

    def value(self, point: Sequence[Var]) -> Var:
        *captures, side, unknown = point
        x, multipliers = unknown[: self.n], unknown[self.n :]
        terms = Terms(*self.closure.build([*captures, x]))
        products = np.where(side != 0, multipliers * self._excess(terms, side, x), 0)
        return as_var(terms.objective + products.sum())

    def residual(self, point: Sequence[Var]) -> Var:
        *captures, side, unknown = point
        x, multipliers = unknown[: self.n], unknown[self.n :]
        active = as_var(np.where(side != 0, multipliers, 0))
        gradient, *outputs = self._with_gradient(captures, x, active[self.n :])
        excess = self._excess(Terms(*outputs[: len(Terms._fields)]), side, x)
        rows = as_var(np.where(side != 0, excess, multipliers))
        return concatenate([gradient + active[: self.n], rows])

    def _second_order(self, captures: list[Var], at: list[Var], vectors: list[Var]) -> Any:
        """`H @ v + J.T @ w` and `J @ v`, for each row of the `vectors` v and w."""

        def first_order(at: list[Var]) -> list[Var]:
            gradient, _, constraints, *_ = self._with_gradient(captures, *at)
            return [gradient, constraints]

        linear = Linearised(first_order, at, [True, True])

        def product(v: Var, w: Var) -> list[Var]:
            return or_zeros(linear.pull([v, w if self.m else None]), at)

        if len(vectors[0]) == 1:
            return [y[None] for y in product(vectors[0][0], vectors[1][0])]
        return map_over(product, tuple(vectors), 0)

    def prepare(self, captures: Sequence[Var], x: Var) -> None:
        """Record the programs that the methods on arrays run, since a callback should not
        record."""
        if self._values is not None:
            return
        given, at = list(captures), [x, constant(0, (self.m,), self.dtype)]
        lengths = {1, _BLOCK} if self.n > _BLOCK else {self.n}
        for length in lengths if self.pattern is None else ():
            vectors = [constant(0, (length, size), self.dtype) for size in (self.n, self.m)]
            self._blocks[length], _ = record_closure(
                self.op, self._second_order, given, at, vectors
            )
        self._values, _ = record_closure(self.op, self._with_gradient, given, *at)

    def prepare_mixed(self, point: Sequence[Var], active: tuple[bool, ...]) -> None:
        def mixed(point: list[Var], direction: Var) -> list[Var]:
            linear = Linearised(
                lambda point: [self.residual(point)], point, [*active, False, False]
            )
            return list(compress(or_zeros(linear.pull([direction]), point), active))

        if active not in self._mixed:
            examples = list(point), zeros_for(point[-1])
            self._mixed[active], _ = record_closure(self.op, mixed, *examples)

    def _run(self, closure: Closure | None, captures: Sequence[Array], *rest: Array) -> list[Array]:
        assert closure is not None
        outputs = closure.program.run([*captures, *(x.astype(self.dtype) for x in rest)])
        return [np.asarray(y, np.result_type(y, float)) for y in outputs]

    def values(self, captures: Sequence[Array], x: Array) -> Values:
        gradient, *outputs = self._run(self._values, captures, x, np.zeros(self.m))
        is_on_path = bool(outputs.pop()) if self.closure.has_guard else True
        terms, most = Terms(*outputs), np.finfo(self.dtype).max
        lower = np.where(terms.lower > -most, terms.lower, -np.inf)
        upper = np.where(terms.upper < most, terms.upper, np.inf)
        return Values(terms._replace(lower=lower, upper=upper), gradient, is_on_path)

    def first_order(
        self, captures: Sequence[Array], x: Array, multipliers: Array
    ) -> tuple[Array, Array]:
        """The gradient of the Lagrangian, and the rows."""
        gradient, _, constraints, *_ = self._run(self._values, captures, x, multipliers[self.n :])
        return gradient + multipliers[: self.n], np.concatenate([x, constraints])

    def mixed(
        self, active: tuple[bool, ...], captures: Sequence[Array], *rest: Array
    ) -> list[Array]:
        """How the Lagrangian's gradient by the active captures changes along a direction. `rest`
        is the sides, the unknown and that direction."""
        return self._run(self._mixed[active], captures, *rest)

    def derivatives(
        self, captures: Sequence[Array], x: Array, multipliers: Array, terms: Terms
    ) -> tuple[Hessian, Matrix]:
        """The Hessian of the Lagrangian, and the Jacobian of the constraints."""
        n, m = self.n, self.m
        if self.pattern is not None:
            parts = terms.entries, self.pattern.indices, self.pattern.indptr
            jacobian = sparse.csr_array(parts, shape=(m, n))
            if n + m <= MOST_DENSE // 2:
                return StoredHessian(np.zeros((n, n))), jacobian.toarray()
            return StoredHessian(sparse.csr_array((n, n))), jacobian
        products = _Products(
            self, [*captures, *(y.astype(self.dtype) for y in (x, multipliers[n:]))]
        )
        if n <= max(_BLOCK, m):  # the first n columns hold both
            columns = products.columns(np.arange(n))
            return StoredHessian(columns[:, :n]), columns[:, n:].T
        return products, products.columns(n + np.arange(m))[:, :n]


class _Products:
    """The symmetric matrix `[[H, J.T], [J, 0]]` at one point, known by its products. It serves as
    the `Hessian` H, and keeps the columns that it has formed."""

    def __init__(self, lagrangian: Lagrangian, at: list[Array]) -> None:
        self.blocks, self.at = lagrangian._blocks, at
        self.n, self.size, self.dtype = lagrangian.n, lagrangian.n + lagrangian.m, lagrangian.dtype
        self.is_stored = False
        self._kept = self.columns(np.arange(0))
        self._positions = np.full(self.n, -1)  # of each column of H among those kept

    def _times(self, vectors: Array) -> Array:
        parts = [np.ascontiguousarray(part) for part in np.split(vectors, [self.n], axis=1)]
        images = self.blocks[len(vectors)].program.run([*self.at, *parts])
        return np.concatenate(images, axis=1, dtype=float)

    def times(self, vector: Array) -> Array:
        if not vector.any():
            return np.zeros(self.n)
        padded = np.zeros((1, self.size), self.dtype)
        padded[0, : self.n] = vector
        return self._times(padded)[0, : self.n]

    def _stacked(self, parts: list[Matrix]) -> Matrix:
        return np.concatenate(parts) if self.n <= MOST_DENSE else sparse.vstack(parts, format="csr")

    def columns(self, indices: Array) -> Matrix:
        """The matrix's columns at `indices`, as the rows of the result, which is sparse for a large
        problem."""
        stored: Any = np.asarray if self.n <= MOST_DENSE else sparse.csr_array
        parts, n_entries = [stored(np.zeros((0, self.size)))], 0
        length = 1 if len(indices) < _BLOCK // 8 and 1 in self.blocks else max(self.blocks)
        for start in range(0, len(indices), length):
            chosen = indices[start : start + length]
            units = np.zeros((length, self.size), self.dtype)
            units[np.arange(len(chosen)), chosen] = 1
            parts.append(stored(self._times(units)[: len(chosen)]))
            n_entries += parts[-1].size
            if n_entries > _MOST_ENTRIES:
                raise TooLargeError
        return self._stacked(parts)

    def block(self, indices: Array) -> Matrix:
        new = indices[self._positions[indices] < 0]
        self._kept = self._stacked([self._kept, self.columns(new)])
        self._positions[new] = self._kept.shape[0] - len(new) + np.arange(len(new))
        self.is_stored |= len(indices) > MOST_DENSE
        return self._kept[self._positions[indices]][:, indices]
