"""A solver's arguments as pytrees, in which its Vars can be found and given plain values."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np
from scipy import optimize, sparse

from ...._graph import tree
from ...._graph.convert import as_var, numbers_of
from ...._graph.var import Var
from ...._solvers.search import Functions
from ...._tracer import operands
from ....sparse._array import opened
from ....sparse._entries import Entries, holding
from ....sparse._products import times_dense
from ..sparse import matrices

_RECORDS = (optimize.Bounds, optimize.LinearConstraint, optimize.NonlinearConstraint)


@dataclasses.dataclass
class Callback:
    """Stands for one of the problem's functions inside an argument."""

    name: str


@dataclasses.dataclass
class _Record:
    """A `Bounds` or a constraint: an empty instance, and the attributes to give it."""

    blank: Any
    attributes: dict[str, Any]


@dataclasses.dataclass
class _Sparse:
    pattern: Any
    values: Any


def _opened_leaf(leaf: Any) -> Any:
    if isinstance(leaf, _RECORDS):
        return _Record(object.__new__(type(leaf)), as_pytree(dict(vars(leaf))))
    if sparse.issparse(leaf) and matrices.is_active(leaf):
        entries = opened(leaf)
        return _Sparse(entries.pattern, entries.values)
    return operands.as_argument(leaf)


def as_pytree(settings: Any) -> Any:
    return tree.replace_leaves(_opened_leaf, settings)


def for_scipy(settings: Any, functions: Functions) -> Any:
    """Undo `as_pytree`, once the Vars have been replaced by their values."""

    def closed(leaf: Any) -> Any:
        if isinstance(leaf, Callback):
            return functions[leaf.name]
        if isinstance(leaf, _Sparse):
            return holding(leaf.pattern, leaf.values)
        if not isinstance(leaf, _Record):
            return leaf
        record = copy.copy(leaf.blank)
        vars(record).update(for_scipy(leaf.attributes, functions))
        return record

    return tree.map_leaves(closed, settings, is_whole=lambda _: True)


def doubles(op: str, value: Any) -> Var:
    """An array, or nested lists of numbers, as a Var of float64."""
    if not operands.any_active([value]):
        return as_var(np.asarray(value, float), op)
    return as_var(numbers_of(operands.lower(value)), op).astype(float)


def as_matrix(op: str, value: Any) -> Var | Entries:
    matrix: Var | Entries = opened(value) if sparse.issparse(value) else doubles(op, value)
    return matrix


def times(matrix: Var | Entries, x: Var) -> Var:
    if isinstance(matrix, Entries):
        return times_dense(matrix, x[:, None])[:, 0]
    return matrix.reshape(-1, len(x)) @ x
