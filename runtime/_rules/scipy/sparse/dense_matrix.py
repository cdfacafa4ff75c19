"""An `np.matrix` around a Var, which is what SciPy's `_matrix` classes give for a dense result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ...._graph.refusals import LostGradientError
from ...._graph.spec import Array, Dims, DType
from ...._graph.var import Var
from ...._tracer import operands
from ...._tracer.imitation import Imitation
from ...._tracer.registry import callee
from ...._tracer.spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

# What these give for an `np.matrix` as their first argument.
_GIVING_MATRICES = {
    np.dot,
    np.linalg.cholesky,
    np.linalg.inv,
    np.linalg.pinv,
    np.reshape,
    np.squeeze,
    np.transpose,
}
_GIVING_ARRAYS = {
    *(np.allclose, np.array_equal, np.count_nonzero, np.diag, np.ndim, np.nonzero, np.ravel),
    *(np.shape, np.size, np.trace, np.where),
    *(np.linalg.det, np.linalg.eigvalsh, np.linalg.norm, np.linalg.slogdet, np.linalg.solve),
}
# Along an axis, these give a row or a column.
_REDUCTIONS = (np.all, np.any, np.argmax, np.argmin, np.max, np.mean, np.min, np.prod, np.sum)
_METHODS = ("astype", "copy", "flatten", "ravel", "reshape", "squeeze", "transpose")


def _unsupported(name: str) -> TypeError:
    return LostGradientError(
        f"{name}: this use of an np.matrix that depends on an input is not supported; take "
        "np.asarray of it, or .toarray() in place of .todense()"
    )


def _as_array(value: Any) -> Any:
    if type(value) is DenseMatrix:
        return value.A
    return np.asarray(value) if type(value) is np.matrix else value


def as_matrix(value: Any) -> Any:
    """An array becomes a matrix on the same memory, and a vector a row."""
    array = operands.lift(value)
    if type(array) not in (Var, np.ndarray) or array.ndim not in (1, 2):
        return array
    rows = array if array.ndim == 2 else array[None, :]
    return DenseMatrix(rows) if type(rows) is Var else rows.view(np.matrix)


class DenseMatrix(Imitation):
    """It has what programs use to get to a plain array, and the arithmetic on the way there."""

    __slots__ = ("A",)
    _serves_numpy = True
    ndim = 2

    def __init__(self, array: Var) -> None:
        self.A: Any = array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.matrix

    @property
    def shape(self) -> Dims:
        return tuple(self.A.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.A.dtype
        return dtype

    @property
    def size(self) -> int:
        return int(self.A.size)

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    @property
    def T(self) -> DenseMatrix:
        return DenseMatrix(self.A.T)

    def _as_var(self) -> Any:
        return self.A

    def _blank(self) -> Array:
        return np.empty(self.shape, self.dtype)

    def _like_model(self, value: Array) -> Array:
        return value.copy().view(np.matrix)

    def detach(self) -> DenseMatrix:
        return DenseMatrix(self.A.detach())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # `array * matrix` comes here too, and means the matrix product.
        is_ambiguous = ufunc is np.multiply and type(args[0]) is np.ndarray and args[0].ndim
        if is_ambiguous or method != "__call__" or kwargs:
            raise _unsupported(ufunc.__name__)
        results = ufunc(*map(_as_array, args))
        return as_matrix(results) if ufunc.nout == 1 else tuple(map(as_matrix, results))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _REDUCTIONS:
            return getattr(self, function.__name__)(*args[1:], **kwargs)
        if function not in _GIVING_MATRICES | _GIVING_ARRAYS:
            raise _unsupported(function.__name__)
        result = function(*map(_as_array, args), **kwargs)
        follows_rhs = function is np.linalg.solve and isinstance(args[1], np.matrix)
        return as_matrix(result) if function in _GIVING_MATRICES or follows_rhs else result

    def __len__(self) -> int:
        return len(self.A)

    def __getitem__(self, key: Any) -> Any:
        item = self.A[key]
        is_column = type(key) is tuple and len(key) == 2 and np.isscalar(key[1])
        return as_matrix(item[:, None] if is_column and item.ndim == 1 else item)

    def __mul__(self, other: Any) -> Any:
        if issparse(other):
            return NotImplemented
        other = _as_array(other)
        return as_matrix(self.A @ np.atleast_2d(other) if np.ndim(other) else self.A * other)

    def __rmul__(self, other: Any) -> Any:
        other = _as_array(other)
        return as_matrix(other @ self.A if np.ndim(other) else other * self.A)

    def __imul__(self, other: Any) -> DenseMatrix:
        self.A[...] = _as_array(self * (callee(other.toarray)() if issparse(other) else other))
        return self

    def tolist(self) -> Any:
        return self.A.tolist()


def _keeping_class(name: str) -> Callable[..., Any]:
    def method(self: DenseMatrix, *args: Any, **kwargs: Any) -> Any:
        if any(map(issparse, args)):
            return NotImplemented  # as from NumPy, even for an operator in place
        result = getattr(self.A, name)(*map(_as_array, args), **kwargs)
        return self if result is self.A else as_matrix(result)

    return method


def _keeping_axis(reduction: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: DenseMatrix, axis: int | None = None) -> Any:
        return as_matrix(reduction(self.A, axis, keepdims=axis is not None))

    return method


def _add_methods() -> None:
    # For a matrix, `*` and `**` are not the array's.
    binary = BINARY_OPERATORS.keys() - {"mul", "pow", "divmod"}
    operators = [side + name for name in binary for side in ("", "r", "i")]
    operators += [*COMPARISONS, *UNARY_OPERATORS]
    for name in (*_METHODS, *(f"__{operator}__" for operator in operators)):
        setattr(DenseMatrix, name, _keeping_class(name))
    for reduction in _REDUCTIONS:
        setattr(DenseMatrix, reduction.__name__, _keeping_axis(reduction))


_add_methods()
