"""`x.flat` for a Var: the counterpart of `np.flatiter`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.engine import glue
from .._graph.var import Var
from .._ops.indexing import copy_of, store_at
from .._ops.views import reshape


def repeated(values: Var, count: int) -> Var:
    """The first `count` elements of `values`, flattened and repeated as often as needed."""
    flat = reshape(values, (values.size,))
    return flat if len(flat) in (1, count) else copy_of(flat, np.arange(count) % len(flat))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Flat, object], Any]:
    def method(self: Flat, other: object) -> Any:
        return compare(self.copy(), other.copy() if isinstance(other, Flat) else other)

    return method


@implements(Var._flat)
class Flat:
    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    @property
    def coords(self) -> tuple[int, ...]:
        position = np.unravel_index(min(self.index, len(self) - 1), self.base.shape or (1,))
        return tuple(map(int, position))[: self.base.ndim]

    def _vector(self) -> Var:
        return reshape(self.base, (len(self),))

    def __len__(self) -> int:
        return math.prod(self.base._dims)

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _element_at(self, key: object) -> tuple[int, ...] | None:
        """The index into the base, if the key is one position within it, or else None. Using that
        index costs only the element."""
        if type(key) is not int or not self.base._dims or not -len(self) <= key < len(self):
            return None
        return tuple(map(int, np.unravel_index(key % len(self), self.base._dims)))

    def __getitem__(self, key: Any) -> Any:
        index = self._element_at(key)
        if index is None:
            return copy_of(self._vector(), key)
        taped = glue.item_on_tape(self.base, index)
        return self.base[index] if taped is None else taped

    def __setitem__(self, key: Any, value: Any) -> None:
        if (index := self._element_at(key)) is not None:
            self.base[index] = value
            return
        vector = self._vector()
        values = as_var(value, "flat", vector.dtype)
        if values.size > 1:
            place = copy_of(vector, key)
            values = reshape(repeated(values, place.size), place._dims)
        if values.size:
            values = reshape(values, ()) if values.size == 1 else values
            self.base._write(reshape(store_at(vector, key, values), self.base._dims))

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.copy(), dtype, copy=copy)

    def copy(self) -> Any:
        return self._vector()
