"""The functions that `differentiable` replaces, beyond the table of those on Vars."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# Called with tracked values, if an argument is active. NotImplemented asks for the usual way.
WHEN_ACTIVE: dict[Any, Callable[..., Any]] = {}
# Called in the function's place whatever the arguments. The key is the function's id, as not every
# callable hashes.
ALWAYS: dict[int, Callable[..., Any]] = {}
# For code that is not followed and is slow to import: by subpackage and name. Such a rule is called
# if an argument is active, with the function itself first.
BY_NAME: dict[tuple[str, str], Callable[..., Any]] = {}
# By exact class: called with an object and a name before followed code reads that attribute.
ATTRIBUTE_CHECKS: dict[type, Callable[[Any, str], None]] = {}

_replaced: list[Any] = []  # kept alive, so that no other object gets one of the ids in ALWAYS
_loaded: set[str | None] = set()


def load_for(function: Any) -> bool:
    """Import the rules for the module of SciPy that this is from. True if that is news."""
    module = getattr(function, "__module__", None)
    if module in _loaded:
        return False
    package, subpackage, *_ = f"{module}.".split(".")
    name = f"hatchgrad._rules.scipy.{subpackage}"
    if package == "scipy" and subpackage[:1].isalpha() and importlib.util.find_spec(name):
        importlib.import_module(name)
    _loaded.add(module)
    return True


def when_active(*functions: Any) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        WHEN_ACTIVE.update(dict.fromkeys(functions, rule))
        return rule

    return enter


def instead_of(*functions: Any) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        _replaced.extend(functions)
        ALWAYS.update(dict.fromkeys(map(id, functions), rule))
        return rule

    return enter


def named(subpackage: str, *names: str) -> Callable[[F], F]:
    def enter(rule: F) -> F:
        BY_NAME.update({(subpackage, name): rule for name in names})
        return rule

    return enter
