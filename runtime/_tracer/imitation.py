"""The base of the objects that stand for another library's, such as a Series, around a Var."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._graph.methods import HoldsVar
from .._graph.spec import Array


class Imitation(HoldsVar):
    """Its `__class__` is that of its model, so `isinstance` agrees."""

    __slots__ = ("__weakref__",)
    _has_labels = False  # whether it stands for an object of pandas
    _serves_numpy = False  # whether it has its own say in NumPy's functions and operators
    __pandas_priority__ = 5000  # above a DataFrame's
    __hash__ = None  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._plain("asarray"), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._plain("float"))

    def __bool__(self) -> bool:
        return bool(self._as_var())

    def __repr__(self) -> str:
        return repr(self._shown())

    def __str__(self) -> str:
        return str(self._shown())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self._plain("pickle"),), 0)

    def numpy(self) -> Array:
        """The numbers, as a real array."""
        numbers: Array = self._as_var().numpy()
        return numbers
