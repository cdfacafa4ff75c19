"""Repeats the steps of a grid on Vars, so that the solution gets their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.joining import concatenate
from ...._transforms.loops import scan
from .crossings import crossed, shifted, until_level
from .grid import Grid
from .piecewise import Piecewise, bucket, padded_rows
from .schemes import Scheme

_FEWEST_ROWS = 64  # each length needs its own plan, and padding with empty steps costs little


class Repetition:
    """The steps of a grid, built on Vars. Derivatives are right up to `order`."""

    def __init__(self, scheme: Scheme, captures: Sequence[Var], order: int) -> None:
        self.scheme, self.function = scheme, scheme.equation.function
        self.captures, self.order = captures, order

    def _steps(self, y: Var, times: Array, saved: Sequence[Array]) -> Var:
        """The states after the steps between these times."""
        kind, count, n_rows = type(self.scheme), len(times) - 1, 2 + len(saved)

        def steps(y: Var, *rest: Var) -> Any:
            slope = partial(self.function.build, captures=rest[n_rows:])

            def step(y: Var, row: Sequence[Var]) -> tuple[Var, Var]:
                new = kind.repeat(slope, self.order, row[0], row[1], y, row[2:])
                return new, new

            return scan(step, y, rest[:n_rows])[1]

        rows = padded_rows(count, _FEWEST_ROWS)
        lengths = np.append(np.diff(times), np.zeros(len(rows) - count))
        numbers = map(snapshot, [times[rows], lengths, *(x[rows] for x in saved)])
        key = "steps", kind, self.order
        return self.function.call(key, steps, [y, *numbers, *self.captures])[0][:count]

    def states(self, y0: Var, grid: Grid, last: int) -> Var:
        """The states at the grid's nodes, up to node `last`."""
        saved = self.scheme.as_rows(grid.saved) if last else ()
        parts, y, start = [y0[None]], y0, 0
        for node, crossing in [*(x for x in grid.crossings if x[0] < last), (last, None)]:
            if node > start:
                own = [rows[start:node] for rows in saved]
                parts.append(self._steps(y, grid.times[start : node + 1], own))
                y, start = parts[-1][-1], node
            if crossing is not None:
                y = crossed(self.function, crossing, y, self.captures, self.order)
        return concatenate(parts)

    def _for_each(self, key: Any, of_row: Any, rows: Sequence[Var]) -> list[Var]:
        """Map `of_row(slope, captures, *row)`, which returns a list, over the rows, as one op."""

        def for_each(*inputs: Var) -> Any:
            captures = inputs[len(rows) :]
            step = partial(of_row, partial(self.function.build, captures=captures), captures)
            return scan(lambda _, row: (None, step(*row)), None, inputs[: len(rows)])[1]

        count = len(rows[0])
        padded = [x if bucket(count) == count else x[padded_rows(count, 1)] for x in rows]
        return [y[:count] for y in self.function.call(key, for_each, [*padded, *self.captures])]

    def shifted(self, starts: Var, ends: Var, states: Var) -> Var:
        """The states, with their derivatives by the times. `ends` must equal `starts` in value."""

        def of_row(slope: Any, _: Any, *row: Var) -> list[Var]:
            return [shifted(slope, *row)]

        return self._for_each(("shifted",), of_row, [starts, ends, states])[0]

    def arrivals(self, event: Piecewise, times: Array, states: Var, rates: Array) -> list[Var]:
        """The times and the states of events that were found at these, with their derivatives."""

        def of_row(slope: Any, captures: Sequence[Var], t: Var, y: Var, rate: Var) -> Any:
            def level(t: Var, y: Var) -> Var:
                return event.build(t, y, captures)[0]

            return list(until_level(slope, level, t, y, rate, self.order))

        rows = [snapshot(times), states, snapshot(rates)]
        return self._for_each(("arrivals", event.key, self.order), of_row, rows)
