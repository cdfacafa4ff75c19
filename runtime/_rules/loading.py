"""Enters the rules for Python and NumPy at once, and those for other libraries as they are met."""

from __future__ import annotations

import importlib
import importlib.util

from .._graph.dispatch import implements
from .._graph.engine import glue
from .._tracer import registry
from .numpy import arrays, converters, linalg, random, views  # noqa: F401
from .pandas import following  # noqa: F401
from .python import builtins, comparing, getters, hashing, iteration, math  # noqa: F401

_WITH_READERS = ("ast", "decimal", "fractions", "json", "os", "posix", "subprocess")

_loaded: set[str | None] = set()


@implements(registry.load_rules)
def load_rules(module: str | None) -> bool:
    if module in _loaded:
        return False
    package, subpackage, *_ = f"{module}.".split(".")
    name = f"{__package__}.scipy.{subpackage}"
    if package == "scipy" and subpackage[:1].isalpha() and importlib.util.find_spec(name):
        glue.call_at_full_speed(importlib.import_module, name)
    elif package == "numba":
        glue.call_at_full_speed(importlib.import_module, f"{__package__}.numba")
    elif package == "statistics":
        glue.call_at_full_speed(importlib.import_module, f"{__package__}.python.statistics")
    elif package in _WITH_READERS:
        glue.call_at_full_speed(importlib.import_module, f"{__package__}.python.readers")
    _loaded.add(module)
    return True
