"""`profile`: where the time and the memory go, by op and by line."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .engine import ffi, lib
from .spec import Array
from .watch import FOR_PROFILE, current_observers, observing

_MOST_LINES_SHOWN = 15
NO_LINE = "(no line)"


class OpTotals(NamedTuple):
    seconds: float
    calls: int
    bytes: int  # of the outputs

    def plus(self, other: OpTotals) -> OpTotals:
        return OpTotals(
            self.seconds + other.seconds, self.calls + other.calls, self.bytes + other.bytes
        )


_NOTHING = OpTotals(0, 0, 0)


class _Record(NamedTuple):
    name: str
    site: str
    totals: OpTotals
    active_bytes: int  # the most that the engine held as the op ended


def line_of(site: str) -> str:
    return site.rpartition("built at ")[2].removesuffix(FOR_PROFILE) or NO_LINE


class Table(NamedTuple):
    heads: tuple[str, ...]
    rows: Sequence[tuple[Any, ...]]
    most_rows: int | None = None

    def _cells(self) -> list[list[str]]:
        shown = self.rows[: self.most_rows]
        cells = [[f"{x:.3f}" if type(x) is float else str(x) for x in row] for row in shown]
        if more := len(self.rows) - len(shown):
            cells.append([f"and {more} more", *[""] * (len(self.heads) - 1)])
        return cells

    def __str__(self) -> str:
        lines = [list(self.heads), *self._cells()]
        widths = [max(map(len, column)) for column in zip(*lines)]
        sides = [str.ljust if type(x) is str else str.rjust for x in (self.rows or [self.heads])[0]]
        padded = ((side(*cell) for side, cell in zip(sides, zip(line, widths))) for line in lines)
        return "\n".join("  ".join(cells).rstrip() for cells in padded)

    def as_html(self) -> str:
        rows = (("th", self.heads), *(("td", row) for row in self._cells()))
        lines = ("".join(f"<{tag}>{html.escape(x)}</{tag}>" for x in row) for tag, row in rows)
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


class PythonTotals(NamedTuple):
    seconds: float
    nodes: int  # the graph's nodes that the line built, of about 0.6 KB each


class Profile:
    """The time, calls and memory of the ops in a `jt.profile()` block. It prints as tables."""

    def __init__(self) -> None:
        self._bytes_before: int = lib.hg_get_stats().active_bytes
        self._lazy: dict[tuple[str, str], _Record] = {}
        # The plans that were made meanwhile keep their own totals.
        self._plans: list[Any] = []
        self._compiled: dict[Any, Any] = {}  # where each compiled function keeps those plans
        self.python: dict[str, PythonTotals] = {}  # by line, if `explain` has timed the Python
        self.seconds_observed = 0.0  # in the lazy ops

    def __call__(
        self, name: str, site: str | None, seconds: float, inputs: list[Array], outputs: list[Array]
    ) -> None:
        self.seconds_observed += seconds
        key = name, site or ""
        old = self._lazy.get(key, _Record(*key, _NOTHING, 0))
        totals = old.totals.plus(OpTotals(seconds, 1, sum(output.nbytes for output in outputs)))
        active_bytes = max(old.active_bytes, lib.hg_get_stats().active_bytes)
        self._lazy[key] = _Record(*key, totals, active_bytes)

    def add_python(self, line: str, seconds: float, nodes: int) -> None:
        old = self.python.get(line, PythonTotals(0, 0))
        self.python[line] = PythonTotals(old.seconds + seconds, old.nodes + nodes)

    def _records(self) -> Iterator[_Record]:
        yield from self._lazy.values()
        op = ffi.new("hg_timing_of_op *")
        for plan in self._plans:
            index = 0
            while lib.hg_plan_timing(ffi.cast("hg_plan *", plan.address), index, op):
                index += 1
                name, site = (
                    str(ffi.string(text), errors="replace") for text in (op.name, op.site)
                )
                if op.calls:
                    yield _Record(
                        name, site, OpTotals(op.seconds, op.calls, op.bytes), op.peak_bytes
                    )

    def _totals(self, by_line: bool) -> dict[str, OpTotals]:
        totals: dict[str, OpTotals] = {}
        for record in self._records():
            key = line_of(record.site) if by_line else record.name
            totals[key] = totals.get(key, _NOTHING).plus(record.totals)
        return totals

    @property
    def ops(self) -> dict[str, OpTotals]:
        """The totals by the op's name."""
        return self._totals(by_line=False)

    @property
    def lines(self) -> dict[str, OpTotals]:
        """The totals by `file:line`. A line is charged for its derivatives too."""
        return self._totals(by_line=True)

    @property
    def peak_bytes(self) -> int:
        """The most memory that the engine held at the end of an op, beyond what it held before."""
        most = max((record.active_bytes for record in self._records()), default=0)
        return max(most - self._bytes_before, 0)

    def _table(self, title: str, totals: dict[str, OpTotals], most_rows: int | None) -> Table:
        rows = [(key, seconds * 1e3, calls, size) for key, (seconds, calls, size) in totals.items()]
        rows.sort(key=lambda row: -row[1])
        return Table((title, "time (ms)", "calls", "bytes"), rows, most_rows)

    def table_of_lines(self) -> Table:
        if not self.python:
            return self._table("line", self.lines, _MOST_LINES_SHOWN)
        rows, lines = [], self.lines
        for line in lines.keys() | self.python.keys():
            ops, python = lines.get(line, _NOTHING), self.python.get(line, PythonTotals(0, 0))
            rows.append((line, python.seconds * 1e3, ops.seconds * 1e3, python.nodes, ops.bytes))
        rows.sort(key=lambda row: -row[1] - row[2])
        return Table(
            ("line", "tracing (ms)", "ops (ms)", "nodes", "bytes"), rows, _MOST_LINES_SHOWN
        )

    def peak_text(self) -> str:
        return f"peak memory: {self.peak_bytes} bytes"

    def __repr__(self) -> str:
        tables = self._table("op", self.ops, None), self.table_of_lines()
        return "\n\n".join([*map(str, tables), self.peak_text()])

    def _repr_html_(self) -> str:
        tables = self._table("op", self.ops, None), self.table_of_lines()
        return "\n".join([*(table.as_html() for table in tables), f"<p>{self.peak_text()}</p>"])


def current_profiles() -> list[Profile]:
    return [observer for observer in current_observers() if isinstance(observer, Profile)]


def is_only_profiled() -> bool:
    """Whether this thread is profiled, and nothing needs to see the values of its ops."""
    is_checked = lib.hg_mode() & lib.HG_CHECK_FINITE
    return not is_checked and 0 < len(current_profiles()) == len(current_observers())


def profile() -> AbstractContextManager[Profile]:
    """Time the ops that this thread runs within a `with` block, which gives a `Profile`.

    Lazy ops are timed one by one, and plans as they are fused.
    """
    report = Profile()
    return observing(report, lib.HG_HOOKED | lib.HG_PROFILED, result=report)
