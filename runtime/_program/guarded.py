"""A function that branches on values, recorded once for each path through its branches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Path = TypeVar("Path")
Inputs = TypeVar("Inputs")
Result = TypeVar("Result")


class GuardedFunction(Generic[Path]):
    """The recorded paths of a function. Each has a *guard*: the condition on the inputs under which
    the function takes that path. `compile`, the solvers and the integrators all run one."""

    def __init__(self, *paths: Path) -> None:
        self.paths = list(paths)  # in the order of recording
        self.by_recency = list(paths)  # replaced and never changed, since threads share it
        self.n_recorded = len(paths)  # including those that were not kept

    def add(self, path: Path) -> None:
        self.paths.append(path)
        self.by_recency = [path, *self.by_recency]

    def discard(self, path: Path) -> None:
        self.paths = [p for p in self.paths if p is not path]
        self.by_recency = [p for p in self.by_recency if p is not path]

    def run(
        self,
        attempt: Callable[[Path, Inputs], Result | None],
        inputs: Inputs,
        record: Callable[[Inputs], tuple[Path, Result | None]] | None = None,
        untried: Iterator[Path] | None = None,
    ) -> Result | None:
        """The result of the path whose guard holds, or None. `attempt` gives None for the others.
        If none holds, `record` gives a new path and its result; a path without one is not kept."""
        paths = untried or iter(self.by_recency)
        for path in paths:
            try:
                result = attempt(path, inputs)
            except Exception:  # a path may raise before its guard is known, on inputs of another
                with contextlib.suppress(Exception):
                    if (result := self.run(attempt, inputs, untried=paths)) is not None:
                        return result
                raise
            if result is not None:
                if path is not self.by_recency[0]:
                    self.by_recency = [path, *(p for p in self.by_recency if p is not path)]
                return result
        if record is None:
            return None
        path, result = record(inputs)
        self.n_recorded += 1
        if result is not None:
            self.add(path)
        return result
