"""`profile`: where the time and the memory go, by op and by line."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .engine import ffi, lib
from .spec import Array
from .watch import FOR_PROFILE, current_observers, observing

_MOST_LINES_SHOWN = 15
_NO_LINE = "(no line)"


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


def _line_of(site: str) -> str:
    return site.rpartition("built at ")[2].removesuffix(FOR_PROFILE) or _NO_LINE


def _table(title: str, rows: dict[str, OpTotals], limit: int | None = None) -> str:
    slowest = sorted(rows.items(), key=lambda row: -row[1].seconds)[:limit]
    width = max([len(title), *(len(key) for key, _ in slowest)])
    lines = [f"{title:<{width}} {'time (ms)':>10} {'calls':>8} {'bytes':>14}"]
    for key, (seconds, calls, size) in slowest:
        lines.append(f"{key:<{width}} {seconds * 1e3:>10.3f} {calls:>8} {size:>14}")
    return "\n".join(lines)


class Profile:
    """The time, calls and memory of the ops in a `jt.profile()` block. It prints as tables."""

    def __init__(self) -> None:
        self._bytes_before: int = lib.hg_get_stats().active_bytes
        self._lazy: dict[tuple[str, str], _Record] = {}
        # The plans that were made meanwhile keep their own totals.
        self._plans: list[Any] = []
        self._compiled: dict[Any, Any] = {}  # where each compiled function keeps those plans

    def __call__(
        self, name: str, site: str | None, seconds: float, inputs: list[Array], outputs: list[Array]
    ) -> None:
        key = name, site or ""
        old = self._lazy.get(key, _Record(*key, _NOTHING, 0))
        totals = old.totals.plus(OpTotals(seconds, 1, sum(output.nbytes for output in outputs)))
        active_bytes = max(old.active_bytes, lib.hg_get_stats().active_bytes)
        self._lazy[key] = _Record(*key, totals, active_bytes)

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
            key = _line_of(record.site) if by_line else record.name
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

    def __repr__(self) -> str:
        tables = _table("op", self.ops), _table("line", self.lines, _MOST_LINES_SHOWN)
        return "\n\n".join([*tables, f"peak memory: {self.peak_bytes} bytes"])


def current_profiles() -> list[Profile]:
    return [observer for observer in current_observers() if isinstance(observer, Profile)]


def is_only_profiled() -> bool:
    """Whether this thread is profiled, and nothing needs to see the values of its ops."""
    is_checked = lib.hg_mode() & lib.HG_CHECK_FINITE
    return not is_checked and 0 < len(current_profiles()) == len(current_observers())


def profile() -> AbstractContextManager[Profile]:
    """Time the ops that this thread runs meanwhile: lazy ones singly, and plans as they are."""
    report = Profile()
    return observing(report, lib.HG_HOOKED | lib.HG_PROFILED, result=report)
