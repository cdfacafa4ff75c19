"""Helpers for rules whose first argument is one of SciPy's interpolating objects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...._graph.dispatch import instead_of
from ...._graph.spec import Dims
from ...._graph.var import Var
from ...._ops.shapes import moveaxis
from ...._tracer import attribute_hooks, operands, registry
from ...._tracer.operands import track
from .. import private
from ..arguments import Rule


def field(subject: Any, name: str) -> Any:
    """Read an attribute as followed code does: newer SciPy has properties that make arrays."""
    owner = attribute_hooks.owner(subject, name)
    return private.require(name, owner) if name.startswith("_") else getattr(owner, name)


def guard(verdict: Any) -> None:
    """Read a condition that SciPy has checked on the values at hand. If it is traced, that makes it
    a guard, so that a plan's later calls and vmap's other examples are checked too."""
    bool(verdict.all())


def guard_increasing(x: Var) -> None:
    guard(x[1:] > x[:-1])


def method_rule(owner: type, name: str, *fields: str) -> Callable[[Rule], Rule]:
    """Enter a rule that is called if an argument is active, or one of the object's `fields`."""
    method = getattr(owner, name)

    def enter(rule: Rule) -> Rule:
        @instead_of(method)
        @functools.wraps(rule)
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(self, owner):  # a sibling class that has inherited the same method
                return registry.followed(method)(self, *args, **kwargs)
            is_active = operands.any_active([args, kwargs, *(field(self, f) for f in fields)])
            return (rule if is_active else method)(self, *args, **kwargs)

        return rule

    return enter


def shaped_as_query(values: Var, query: Dims, axis: int = 0) -> Any:
    """Reshape a row for each point into the result, with the query's axes in place of `axis`."""
    values = values.reshape((*query, *values.shape[1:]))
    if axis:
        values = moveaxis(values, range(len(query)), range(axis, axis + len(query)))
    return track(values, is_array=True)
