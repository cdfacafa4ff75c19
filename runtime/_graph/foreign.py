"""Tells the array types that can be taken for plain arrays from those that mean something more."""

from __future__ import annotations

from typing import Any

import numpy as np

from .class_cache import cached_by_class
from .engine import glue
from .methods import HoldsVar

# The class of a real array while its contents are in a Var. _array/adoption.py gives it methods.
AdoptedArray: Any = glue.array_subclass()
_BEHAVIOUR = frozenset(
    name
    for name in dir(np.ndarray)
    if callable(getattr(np.ndarray, name)) and name not in dir(object)
) | {"__eq__", "__lt__", "__gt__"}


@cached_by_class
def is_of_pandas(kind: Any) -> bool:
    return any(str(base.__module__).partition(".")[0] == "pandas" for base in kind.__mro__)


def is_table(value: Any) -> bool:
    """Whether it is a Series or a DataFrame."""
    return is_of_pandas(type(value)) and hasattr(type(value), "iloc")


def overrides_numpy(kind: type) -> bool:
    """Whether the class serves NumPy's functions itself, by NEP 13 or 18. pandas only carries its
    labels through them, so its objects count as plain data."""
    if kind is AdoptedArray or is_of_pandas(kind):
        return False
    hooks = ("__array_ufunc__", "__array_function__")
    return any(getattr(kind, hook, None) not in (None, getattr(np.ndarray, hook)) for hook in hooks)


@cached_by_class
def is_foreign(kind: Any) -> bool:
    """Whether NumPy's functions or operators treat this type in a way of its own."""
    if kind is AdoptedArray:
        return False
    if issubclass(kind, np.ndarray):
        added = (base for base in kind.__mro__ if base not in np.memmap.__mro__)
        return any(_BEHAVIOUR & vars(base).keys() for base in added)
    return not issubclass(kind, HoldsVar) and overrides_numpy(kind)


def is_masked(kind: type) -> bool:
    return any(base.__name__ == "MaskedArray" for base in kind.__mro__)  # importing np.ma is slow
