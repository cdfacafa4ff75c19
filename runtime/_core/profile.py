"""`profile`: where the time goes, op by op."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import NamedTuple

from .spec import Array
from .watch import observing


class OpTotals(NamedTuple):
    seconds: float
    calls: int
    bytes: int  # of the outputs


class Profile:
    """`ops` has the totals by op name. Printing it gives them as a table, slowest first."""

    def __init__(self) -> None:
        self.ops: dict[str, OpTotals] = {}

    def _add(self, name: str, seconds: float, inputs: list[Array], outputs: list[Array]) -> None:
        old = self.ops.get(name, OpTotals(0, 0, 0))
        size = sum(output.nbytes for output in outputs)
        self.ops[name] = OpTotals(old.seconds + seconds, old.calls + 1, old.bytes + size)

    def __repr__(self) -> str:
        width = max(map(len, ["op", *self.ops]))
        lines = [f"{'op':<{width}} {'time (ms)':>10} {'calls':>8} {'bytes':>14}"]
        for name, (seconds, calls, size) in sorted(
            self.ops.items(), key=lambda row: -row[1].seconds
        ):
            lines.append(f"{name:<{width}} {seconds * 1e3:>10.3f} {calls:>8} {size:>14}")
        return "\n".join(lines)


def profile() -> AbstractContextManager[Profile]:
    """Time the ops that this thread runs meanwhile. They run one by one, unfused and unplanned."""
    report = Profile()
    return observing(report._add, result=report)
