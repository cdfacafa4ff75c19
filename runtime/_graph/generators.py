"""The random generators of NumPy and of Python, and their states."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from .class_cache import cached_by_class

_CLASSES = {
    *(("numpy", name) for name in ("BitGenerator", "Generator", "RandomState")),
    ("_random", "Random"),
}


@cached_by_class
def _is_generator_class(kind: Any) -> bool:
    """Whether the class is a random generator with a state, which a `SystemRandom` lacks. Classes
    are told by name, as importing `np.random` is slow."""
    bases = {(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__}
    return ("random", "SystemRandom") not in bases and not bases.isdisjoint(_CLASSES)


def is_generator(value: object) -> bool:
    return _is_generator_class(type(value))


def global_generators() -> list[Any]:
    """The generators behind `np.random.normal` and `random.gauss`, if their modules are
    imported."""
    modules = (sys.modules.get(name) for name in ("numpy.random", "random"))
    return [module.random.__self__ for module in modules if hasattr(module, "random")]  # type: ignore[union-attr]


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):  # a RandomState, which also keeps a spare normal value
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def _set_state(generator: Any, state: Any) -> None:
    if setter := getattr(generator, "setstate", None) or getattr(generator, "set_state", None):
        setter(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def _are_equal(state: Any, other: Any) -> bool:
    if isinstance(state, dict):
        return all(_are_equal(part, other[name]) for name, part in state.items())
    is_array = isinstance(state, np.ndarray)
    return bool(state.tobytes() == other.tobytes() if is_array else state == other)


class SavedStates:
    """The states that some generators had when they were added."""

    def __init__(self, generators: Iterable[Any] = ()) -> None:
        self.states = {generator: _state_of(generator) for generator in generators}

    def add(self, generator: Any) -> None:
        if generator not in self.states:
            self.states[generator] = _state_of(generator)

    def restore(self) -> None:
        for generator, state in self.states.items():
            _set_state(generator, state)

    def moved(self) -> list[Any]:
        """The generators that have another state now."""
        return [
            each for each, state in self.states.items() if not _are_equal(_state_of(each), state)
        ]

    def are_current(self) -> bool:
        return not self.moved()
