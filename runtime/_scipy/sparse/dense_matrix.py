"""A tracked `np.matrix`, which is what SciPy's `_matrix` classes give for a dense result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.var import Var
from ..._unedited import operands
from ..._unedited.tracked import Tracked, TrackedArray

# What these give for an `np.matrix` as their first argument.
_GIVING_MATRICES = {
    *(np.dot, np.linalg.cholesky, np.linalg.inv, np.linalg.pinv, np.reshape, np.squeeze),
    np.transpose,
}
_GIVING_ARRAYS = {
    *(np.allclose, np.diag, np.linalg.det, np.linalg.eigvalsh, np.linalg.norm, np.linalg.slogdet),
    *(np.linalg.solve, np.ndim, np.ravel, np.shape, np.size, np.trace),
}


def _unsupported(name: str) -> TypeError:
    return TypeError(
        f"{name}: this use of an np.matrix that depends on an input is not supported; take "
        "np.asarray of it, or .toarray() in place of .todense()"
    )


def _as_array(value: Any) -> Any:
    if type(value) is DenseMatrix:
        return value.A
    return np.asarray(value) if type(value) is np.matrix else value


def as_matrix(value: Any) -> Any:
    """An array becomes a matrix, and a vector a row."""
    var = operands.lower(value)
    if not isinstance(var, Var) or var.ndim not in (1, 2) or var.dtype.kind not in "fc":
        return operands.lift(value)
    return DenseMatrix(var if var.ndim == 2 else var[None, :])


def _keeping_class(name: str) -> Callable[..., Any]:
    def method(self: DenseMatrix, *args: Any, **kwargs: Any) -> Any:
        return as_matrix(getattr(self.A, name)(*map(_as_array, args), **kwargs))

    return method


class DenseMatrix(Tracked):
    """It has what programs use to get to a plain array, and the arithmetic on the way there."""

    __slots__ = ()
    _serves_numpy = True
    ndim = 2

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.matrix

    shape = property(lambda self: self._var.shape)
    dtype = property(lambda self: self._var.dtype)
    size = property(lambda self: int(self._var.size))
    A = property(lambda self: TrackedArray(self._var))
    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: DenseMatrix(self._var.T))

    def _blank(self) -> Any:
        return np.empty(self.shape, self.dtype)

    def _like_model(self, value: Any) -> Any:
        return value.copy().view(np.matrix)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # `array * matrix` comes here too, and means the matrix product.
        is_ambiguous = ufunc is np.multiply and type(args[0]) is np.ndarray and args[0].ndim
        if is_ambiguous or method != "__call__" or kwargs:
            raise _unsupported(ufunc.__name__)
        return as_matrix(ufunc(*map(_as_array, args)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.sum:
            return self.sum(*args[1:], **kwargs)
        if function not in _GIVING_MATRICES | _GIVING_ARRAYS:
            raise _unsupported(function.__name__)
        result = function(*map(_as_array, args), **kwargs)
        follows_rhs = function is np.linalg.solve and isinstance(args[1], np.matrix)
        return as_matrix(result) if function in _GIVING_MATRICES or follows_rhs else result

    def __len__(self) -> int:
        return len(self._var)

    def __getitem__(self, key: Any) -> Any:
        item = self.A[key]
        is_column = type(key) is tuple and len(key) == 2 and np.isscalar(key[1])
        return as_matrix(item[:, None] if is_column and item.ndim == 1 else item)

    def __mul__(self, other: Any) -> Any:
        other = _as_array(other)
        return as_matrix(self.A @ np.atleast_2d(other) if np.ndim(other) else self.A * other)

    def __rmul__(self, other: Any) -> Any:
        other = _as_array(other)
        return as_matrix(other @ self.A if np.ndim(other) else other * self.A)

    def sum(self, axis: int | None = None) -> Any:
        return as_matrix(self.A.sum(axis, keepdims=axis is not None))

    def tolist(self) -> Any:
        return self.A.tolist()


for _name in ("add", "sub", "truediv", "matmul"):
    for _spelling in (f"__{_name}__", f"__r{_name}__"):
        setattr(DenseMatrix, _spelling, _keeping_class(_spelling))
for _name in ("__neg__", "__abs__", "copy", "flatten", "ravel", "reshape", "squeeze", "transpose"):
    setattr(DenseMatrix, _name, _keeping_class(_name))
