"""A cache for facts about classes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Fact = TypeVar("Fact")


def cached_by_class(find: Callable[[Any], Fact]) -> Callable[[Any], Fact]:
    """Cache a function of a class without keeping the class alive, as `functools.cache` would. A
    local class holds whatever its methods close over. Results must not refer to the class."""
    facts: dict[int, Fact] = {}

    @functools.wraps(find)
    def cached(kind: Any) -> Fact:
        try:
            return facts[id(kind)]
        except KeyError:
            pass
        fact = facts[id(kind)] = find(kind)
        weakref.finalize(kind, facts.pop, id(kind), None).atexit = False
        return fact

    return cached
