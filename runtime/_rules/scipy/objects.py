"""Helpers for rules whose first argument is one of SciPy's objects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._graph.dispatch import instead_of
from ..._tracer import attribute_hooks, operands, registry
from . import private
from .arguments import Rule


def field(subject: Any, name: str) -> Any:
    """Read an attribute as followed code does: newer SciPy has properties that make arrays."""
    owner = attribute_hooks.owner(subject, name)
    return private.require(name, owner) if name.startswith("_") else getattr(owner, name)


def set_fields(subject: Any, **values: Any) -> None:
    """Assign attributes as followed code does, which notes the Vars that outlive a transform."""
    for name, value in values.items():
        registry.callee(setattr)(subject, name, value)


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
