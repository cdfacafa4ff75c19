"""A Series or a DataFrame as an argument to differentiate by.

The transform takes it apart into a pytree of its values. The function gets a table again, and so
does the caller in the place of each derivative that has the table's shape.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._graph import dispatch, reads, tree
from .._graph.context import current_journal
from .._graph.engine import glue
from .._graph.foreign import is_table
from .._graph.var import Var
from .adoption import lift, real_array


class Labels:
    """The class, axes and name of a table. Tables with equal labels share a plan."""

    def __init__(self, table: Any) -> None:
        self.kind, self.axes = type(table), tuple(table.axes)
        self.options = {"name": table.name} if table.ndim == 1 else {}

    def __hash__(self) -> int:
        return hash((self.kind, *map(len, self.axes)))

    def __eq__(self, other: Any) -> bool:
        is_alike = type(other) is Labels and (self.kind, self.options) == (
            other.kind,
            other.options,
        )
        return is_alike and all(own.identical(x) for own, x in zip(self.axes, other.axes))

    def on(self, values: Any) -> Any:
        return self.kind(values, *self.axes, copy=False, **self.options)


@dataclass
class Labelled:
    values: Any
    labels: Labels = field(metadata={"static": True})


def _is_labelled(value: Any) -> bool:
    return type(value) is Labelled


def _taken_apart(leaf: Any) -> Any:
    if not is_table(leaf):
        return leaf
    if journal := current_journal():
        journal.read_whole(leaf)
    return Labelled(lift(dispatch.callee(leaf.to_numpy)()), Labels(leaf))


def taken_apart(nest: Any) -> Any:
    """The nest with a `Labelled` for each table, or the nest itself if it has no table."""
    return nest if type(nest) in tree.USUAL_LEAVES else tree.replace_leaves(_taken_apart, nest)


def in_order_of(primal: Any, tangent: Any) -> Any:
    """The tangent, reordered to the labels of its primal if both are tables."""
    return tangent.reindex_like(primal) if is_table(primal) and is_table(tangent) else tangent


def _put_together(leaf: Any) -> Any:
    if not _is_labelled(leaf):
        return leaf
    values = leaf.values
    if _is_labelled(values):  # a block of a Hessian
        return values.values
    if np.shape(values) != tuple(map(len, leaf.labels.axes)):  # a block of a Jacobian
        return values
    if type(values) is Var:
        values = real_array(values) if reads.is_transformed(values) else glue.value(values).copy()
    return leaf.labels.on(values)


def put_together(nest: Any) -> Any:
    has_any = any(map(_is_labelled, tree.leaves(nest, _is_labelled)))
    return tree.map_leaves(_put_together, nest, _is_labelled) if has_any else nest


def taking_tables(call: Callable[..., Any], argnums: Any) -> Callable[..., Any]:
    """Wrap the `call` of a derivative, so that the arguments at `argnums` may be tables."""
    positions: Iterable[Any] = argnums if isinstance(argnums, (list, tuple)) else [argnums]

    def with_tables(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if tree.USUAL_LEAVES.issuperset(map(type, args)) or "pandas" not in sys.modules:
            return call(args, kwargs)
        chosen = (i in positions or i - len(args) in positions for i in range(len(args)))
        given = tuple(taken_apart(x) if on else x for x, on in zip(args, chosen))
        result = call(given, kwargs)
        return result if all(a is b for a, b in zip(args, given)) else put_together(result)

    return with_tables
