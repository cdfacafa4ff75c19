"""A tracked `np.matrix`, which is what SciPy's `_matrix` classes give for a dense result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.var import Var
from ..._unedited import operands
from ..._unedited.tracked import Tracked, TrackedArray


def as_matrix(value: Any) -> Any:
    """An array becomes a matrix, and a vector a row."""
    var = operands.lower(value)
    if not isinstance(var, Var) or var.ndim not in (1, 2) or var.dtype.kind not in "fc":
        return operands.lift(value)
    return DenseMatrix(var if var.ndim == 2 else var[None, :])


def _keeping_class(name: str) -> Callable[..., Any]:
    def method(self: DenseMatrix, *args: Any, **kwargs: Any) -> Any:
        args = tuple(np.asarray(x) if type(x) is np.matrix else x for x in args)
        return as_matrix(getattr(self.A, name)(*args, **kwargs))

    return method


class DenseMatrix(Tracked):
    """It has what programs use to get to a plain array, and the arithmetic on the way there.
    NumPy's functions take it for a plain array."""

    __slots__ = ()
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

    def __len__(self) -> int:
        return len(self._var)

    def __getitem__(self, key: Any) -> Any:
        item = self.A[key]
        is_column = type(key) is tuple and len(key) == 2 and np.isscalar(key[1])
        return as_matrix(item[:, None] if is_column and item.ndim == 1 else item)

    def __mul__(self, other: Any) -> Any:
        return as_matrix(self.A @ other if np.ndim(other) else self.A * other)

    def __rmul__(self, other: Any) -> Any:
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
