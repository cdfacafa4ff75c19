"""Operators that are known only by their products, and the conversion of what users pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._custom.numpy_code import numpy_code
from .._graph.convert import as_var
from .._graph.dispatch import follow
from .._graph.op import Derivatives
from .._graph.refusals import LostGradientError
from .._graph.spec import Array, Dims, DType
from .._graph.var import Var
from .._ops.joining import concatenate
from .._program.custom import CustomRule, Given
from .._program.mapping import map_over
from .._program.subgraph import Linearised, or_zeros
from .._solvers.closures import Closure, record_closure
from .._solvers.krylov import probe
from .._tracer.operands import any_active, lower
from ._array import opened
from ._entries import Entries
from ._factors import scipy_linalg
from ._operators import Bound, Dense, Operator, Sparse, by_parts, inexact


class MatrixFree(Operator):
    """An operator that is known only by its products with single vectors."""

    def times_vector(self, inputs: Sequence[Array], x: Array, adjoint: bool) -> Array:
        """The product with one vector on arrays. `x` has the operator's dtype."""
        raise NotImplementedError

    def times_var(self, inputs: Sequence[Var], x: Var) -> Var:
        """The product with one vector on Vars. `x` has the operator's dtype."""
        raise NotImplementedError

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        def multiplier(adjoint: bool) -> Callable[[Array], Any]:
            def multiply(x: Array) -> Array:
                return self.times_vector(inputs, x, adjoint)

            return lambda x: by_parts(multiply, self.dtype, x.ravel())

        products = multiplier(False), multiplier(True)
        return scipy_linalg().LinearOperator(self.shape, *products, dtype=self.dtype)

    def product(self, inputs: Sequence[Var], x: Var) -> Var:
        def multiply(vector: Var) -> Any:
            return by_parts(lambda part: self.times_var(inputs, part), self.dtype, vector)

        result: Var = (
            multiply(x[:, 0])[:, None] if x._dims[1] == 1 else map_over(multiply, [x], 1, 1)
        )
        return result

    def hermitian_product(self, inputs: Sequence[Var], x: Var) -> Var:
        return self.product(inputs, x)

    def scaled(self, inputs: Sequence[Var], factor: Var) -> Bound:
        def multiply(x: Var) -> Var:
            return self.product(inputs, x[:, None])[:, 0] * factor

        return _recorded(self.op, multiply, self.shape, factor.dtype)

    def with_tangent(self, inputs: Sequence[Var], tangents: Derivatives) -> Bound:
        n, active = self.shape[0], [t is not None for t in tangents]

        def multiply(x: Var) -> Var:
            linear = Linearised(
                lambda given: [self.times_var(given[:-1], given[-1])],
                [*inputs, x[:n]],
                [*active, True],
            )
            (change,) = or_zeros(linear.push([*tangents, x[n:]]), linear.results)
            return concatenate([linear.results[0], change])

        return _recorded(self.op, multiply, (2 * n, 2 * n), self.dtype)


class Recorded(MatrixFree):
    """A `matvec` as a program, whose inputs are what it captured. The adjoint is its transpose, so
    no `rmatvec` is needed. A linear function is the same on all paths that its vector may choose,
    so the path that was recorded serves every vector."""

    def __init__(self, op: str, shape: Dims, dtype: DType, closure: Closure) -> None:
        super().__init__(op, shape, dtype)
        self.closure = closure
        self._adjoint: Closure | None = None
        self._gradients: Closure | None = None

    def times_vector(self, inputs: Sequence[Array], x: Array, adjoint: bool) -> Array:
        closure = self._adjoint if adjoint else self.closure
        assert closure is not None
        return closure.program.run([*inputs, x])[0].copy()

    def times_var(self, inputs: Sequence[Var], x: Var) -> Var:
        return self.closure.build([*inputs, x])[0]

    def _example(self, axis: int) -> Array:
        return np.ones(self.shape[axis], self.dtype)

    def prepare_adjoint(self, inputs: Sequence[Var]) -> None:
        def multiply(inputs: list[Var], y: Var) -> Var:
            return self.adjoint_product(inputs, y[:, None])[:, 0]

        if self._adjoint is None:
            self._adjoint, _ = record_closure(self.op, multiply, list(inputs), self._example(0))

    def prepare_gradients(self, inputs: Sequence[Var]) -> None:
        def pull(inputs: list[Var], x: Var, y: Var) -> list[Var]:
            active = [value.dtype.kind in "fc" for value in inputs]
            linear = Linearised(lambda given: [self.times_var(given, x)], inputs, active)
            return or_zeros(linear.pull([y]), inputs)

        if self._gradients is None:
            examples = list(inputs), self._example(1), self._example(0)
            self._gradients, _ = record_closure(self.op, pull, *examples)

    def gradients(self, inputs: Sequence[Array], x: Array, y: Array) -> list[Array]:
        assert self._gradients is not None
        run = self._gradients.program.run
        totals = [np.zeros_like(value) for value in inputs]
        for pair in zip(x.T, y.T):
            for total, term in zip(totals, run([*inputs, *pair])):
                total += term
        return totals


class Opaque(MatrixFree):
    """A `LinearOperator` that depends on no input, and is called as it is. That serves compiled
    code, which cannot be recorded."""

    def __init__(self, op: str, operator: Any, dtype: DType, is_hermitian: bool) -> None:
        super().__init__(op, tuple(operator.shape), dtype)
        self.operator, self.is_hermitian = operator, is_hermitian
        self._fingerprint = self._probed()

    def _probed(self) -> Array:
        return self.times_vector([], probe(np.empty(self.shape[1], self.dtype)), False)

    def _require_unchanged(self) -> None:
        error = np.linalg.norm(self._probed() - self._fingerprint)
        if error > np.finfo(self.dtype).eps ** 0.6 * np.linalg.norm(self._fingerprint):
            raise LostGradientError(
                f"{self.op}: a LinearOperator that calls compiled code has changed since this "
                "call, and the derivative needs it as it was; give each one variables of its own"
            )

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        self._require_unchanged()
        return super().on_arrays(inputs)

    def times_vector(self, inputs: Sequence[Array], x: Array, adjoint: bool) -> Array:
        if not adjoint or self.is_hermitian:
            return np.array(self.operator.matvec(x.copy()), self.dtype).ravel()
        try:
            return np.array(self.operator.rmatvec(x.copy()), self.dtype).ravel()
        except NotImplementedError:
            raise LostGradientError(
                f"{self.op}: the derivative needs the adjoint of a LinearOperator that calls "
                "compiled code; give it rmatvec="
            ) from None

    def times_var(self, inputs: Sequence[Var], x: Var, adjoint: bool = False) -> Var:
        def forward(_: Any, data: dict[str, Any]) -> None:
            self._require_unchanged()
            data["outputs"][0][...] = self.times_vector([], data["inputs"][0], adjoint)

        shape = (self.shape[adjoint],)
        y = numpy_code(shape, self.dtype, [x.detach()], forward, name=f"operator of {self.op}")
        return _OpaqueProduct(self, adjoint)([x], (), [y])[0]


class _OpaqueProduct(CustomRule):
    label = "operator product"

    def __init__(self, operator: Opaque, adjoint: bool) -> None:
        self.operator, self.adjoint = operator, adjoint

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        (y,) = or_zeros(cotangents, given.results)
        return [self.operator.times_var([], y, not self.adjoint)]


# ---- From what the user passes ----


def _recorded(op: str, matvec: Callable[[Var], Any], shape: Dims, dtype: DType) -> Bound:
    def flat(x: Var) -> Var:
        y = as_var(lower(matvec(x)), op).reshape(-1)
        return as_var(y, op, dtype) if np.can_cast(y.dtype, dtype, "same_kind") else y

    example = probe(np.empty(shape[1], dtype))
    closure, captures = record_closure(op, flat, example)
    if (found := closure.program.outputs[0].dtype) != dtype:  # complex, though declared real
        return _recorded(op, matvec, shape, inexact(dtype, found))
    closure.require_path(op, [*captures, as_var(example)])
    return Bound(Recorded(op, shape, dtype, closure), captures)


def depends_on_inputs(operator: Any) -> bool:
    """Whether an object with `matvec` and `shape` closes over an input."""
    example = np.ones(operator.shape[1], inexact(getattr(operator, "dtype", None) or float))
    return any_active([follow(operator.matvec)(example)])


def _of_matvec(op: str, operator: Any, is_hermitian: bool) -> Bound:
    shape, dtype = tuple(operator.shape), inexact(getattr(operator, "dtype", None) or float)
    try:
        bound = _recorded(op, follow(operator.matvec), shape, dtype)
    except Exception:  # compiled code may raise anything at a Var
        if depends_on_inputs(operator):
            raise
    else:
        assert isinstance(bound.operator, Recorded)
        hosts = bound.operator.closure.program.hosts
        is_exact = all(getattr(host, "label", "") != "by differences" for host, _ in hosts)
        if is_exact or depends_on_inputs(operator):
            return bound
    return Bound(Opaque(op, operator, dtype, is_hermitian), [])


def as_operator(op: str, matrix: Any, is_hermitian: bool = False) -> Bound:
    """Convert a sparse matrix, an array, or any object with `matvec` and `shape` to an operator and
    its inputs."""
    if hasattr(matrix, "matvec"):
        return _of_matvec(op, matrix, is_hermitian)
    value = opened(matrix)
    if not isinstance(value, Entries):
        value = as_var(np.asarray(value) if isinstance(value, np.matrix) else value, op)
    if len(value.shape) != 2:
        raise ValueError(f"{op}: shape {value.shape} is not that of a matrix; pass two axes")
    if isinstance(value, Var):
        dtype = inexact(value.dtype)
        return Bound(Dense(op, value._dims, dtype), [as_var(value, op, dtype)])
    entries = value.canonical("csc" if value.pattern.format == "csc" else "csr")
    dtype = inexact(entries.values.dtype)
    return Bound(Sparse(op, entries.pattern, dtype), [as_var(entries.values, op, dtype)])


def square_operator(op: str, matrix: Any, is_hermitian: bool = False) -> Bound:
    bound = as_operator(op, matrix, is_hermitian)
    shape = bound.operator.shape
    if shape[0] != shape[1]:
        raise ValueError(f"{op}: shape {shape} is not square; pass a square matrix")
    return bound


class _AsGiven(Operator):
    """A constant preconditioner. It stands in for its own adjoint, since a derivative's solve is
    right with any preconditioner."""

    def __init__(self, op: str, operator: Any, dtype: DType) -> None:
        super().__init__(op, tuple(operator.shape), dtype)
        self.matvec = operator.matvec

    def on_arrays(self, inputs: Sequence[Array]) -> Any:
        return scipy_linalg().LinearOperator(self.shape, self.matvec, self.matvec, dtype=self.dtype)


def as_preconditioner(op: str, matrix: Any, dtype: DType) -> Bound:
    """`as_operator` for a preconditioner, which needs no derivative. `dtype` is the vectors'."""
    if hasattr(matrix, "matvec") and not depends_on_inputs(matrix):
        return Bound(_AsGiven(op, matrix, dtype), [])
    return as_operator(op, matrix)
