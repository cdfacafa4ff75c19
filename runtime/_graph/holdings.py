"""Finds what some objects hold, as the garbage collector would."""

from __future__ import annotations

import collections
import gc
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .engine import glue

_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, np.float64, np.int64))


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:  # of its module, only the variables that it names
        named = map(value.__globals__.get, value.__code__.co_names)
        return value.__closure__, value.__defaults__, value.__kwdefaults__, *named
    if issubclass(kind, np.ndarray):
        return np.asarray(value).ravel().tolist() if value.dtype.kind == "O" else ()
    return () if issubclass(kind, (glue.VarBase, ModuleType)) else gc.get_referents(value)


def held_by(roots: Iterable[Any], skips: Callable[[Any], bool]) -> Iterator[Any]:
    """The roots and all that they hold, the nearest first, apart from numbers and text."""
    waiting, seen = collections.deque(roots), {}
    while waiting:
        value = waiting.popleft()
        if type(value) not in _ATOMS and id(value) not in seen and not skips(value):
            seen[id(value)] = value
            yield value
            waiting.extend(_parts(value))
