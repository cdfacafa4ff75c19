"""Pytrees of real and complex values as one real vector."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._graph import tree
from .._graph.convert import as_var
from .._graph.spec import real_dtype
from .._graph.var import Var
from .closures import var_like


def pack(nest: Any, dtype: DTypeLike) -> Any:
    """Join the leaves, all Vars or all plain, into one vector. A complex leaf gives two parts."""
    parts = []
    for leaf in tree.leaves(nest):
        flat = np.reshape(leaf, -1)
        parts += [flat.real, flat.imag] if flat.dtype.kind == "c" else [flat]
    vector = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return vector.astype(dtype, copy=False)


class Packing:
    """Unpacks a vector into a pytree with the shapes and dtypes of a model of plain values."""

    def __init__(self, model: Any) -> None:
        leaves = tree.leaves(model)
        self.nest = tree.outline(model)
        self.shapes = [np.shape(leaf) for leaf in leaves]
        self.dtypes = [np.result_type(leaf, 1.0) for leaf in leaves]
        # Only their types count, so no array's memory is kept.
        self.models = [np.empty(0) if isinstance(x, np.ndarray) else x for x in leaves]
        self.dtype = np.result_type(*map(real_dtype, self.dtypes))

    def _leaves(self, vector: Any) -> list[Any]:
        leaves, end = [], 0
        for shape, dtype in zip(self.shapes, self.dtypes):
            size = math.prod(shape)
            leaf, end = vector[end : end + size], end + size
            if dtype.kind == "c":
                leaf, end = leaf + 1j * vector[end : end + size], end + size
            leaves.append(leaf.astype(dtype).reshape(shape))
        return leaves

    def unpack(self, vector: Any) -> Any:
        leaves = self._leaves(vector)
        if isinstance(vector, Var):
            leaves = [var_like(model, as_var(leaf)) for model, leaf in zip(self.models, leaves)]
        return tree.refill(self.nest, leaves)
