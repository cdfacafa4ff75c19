"""An op that stands where a derivative is known to be missing, and raises if it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._graph.op import Derivatives, spread
from .._graph.var import Var
from .custom import CustomRule, Given

# Makes the error, given the position of the source by which a derivative was asked.
MakeError = Callable[[int], Exception]


def barrier(make_error: MakeError, sources: Sequence[Var], values: Derivatives) -> list[Any]:
    """`values`, which depend on `sources` in a way that the graph does not show. Differentiating
    them by a source raises, and all other derivatives pass."""
    chosen = [y is not None and y._handle.spec.is_inexact for y in values]
    results = [y for y, on in zip(values, chosen) if on and y is not None]
    blocked = _Barrier(make_error, len(sources))([*sources, *results], (), results)
    return spread(blocked, chosen, values)


class _Barrier(CustomRule):
    """The op of `barrier`. Its arguments are the sources, then the values."""

    label = name = "barrier"

    def __init__(self, make_error: MakeError, n_sources: int) -> None:
        self.make_error = make_error
        self.n_sources = n_sources

    def _pass_on(self, given: Given, active: Sequence[Any], derivatives: Derivatives) -> list[Any]:
        """Raise for an active source. Other derivatives pass, behind a barrier of their own."""
        for position in range(self.n_sources):
            if active[position]:
                raise self.make_error(position)
        return barrier(self.make_error, given.arguments[: self.n_sources], derivatives)

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return [None] * self.n_sources + self._pass_on(given, active, cotangents)

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        active = [tangent is not None for tangent in tangents]
        return self._pass_on(given, active, tangents[self.n_sources :])
