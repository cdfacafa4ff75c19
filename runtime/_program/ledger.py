"""Keeps the residuals and outputs of callbacks that run inside programs, for their derivatives.

One op there runs many times, so each call is filed by the op and the steps of the loops around it.
A derivative reuses the outputs, since a second call might draw other random numbers. Under
`checkpoint` the call is made again, and a sample of its first outputs shows whether they changed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._graph.engine import glue
from .._graph.op import Op
from .._graph.spec import Array

if TYPE_CHECKING:
    from .call import ProgramOp

_SAMPLE_SIZE = 16  # elements of each array


class _Entry(NamedTuple):
    saved: dict[Any, Any]
    outputs: Sequence[Array] | None


def _sample(arrays: Sequence[Array], with_sums: bool) -> Array:
    parts: list[Any] = [x.flat[:: x.size // _SAMPLE_SIZE + 1] for x in arrays]
    with np.errstate(all="ignore"):
        parts += [[x.sum() / max(x.size, 1)] for x in arrays if with_sums]
    return np.concatenate([[0.0], *parts])


def _agree(first: Array, second: Array, tolerance: float) -> bool:
    if first.tobytes() == second.tobytes():
        return True
    size = np.abs(first[np.isfinite(first)]).max()
    return np.allclose(first, second, rtol=0, atol=tolerance * size, equal_nan=True)


class Ledger:
    """What the callbacks in a program have saved. Its node and all derivatives of that share it."""

    def __init__(self, twins: dict[Any, Any] | None = None) -> None:
        self.entries: dict[Any, _Entry] = {}
        # For each call that is made again: a sample of its inputs, and one of its outputs.
        self.samples: dict[Any, tuple[Array, Array]] = {}
        self.twins = {} if twins is None else twins  # this run's copy of each op or ledger


class Visit:
    """One call of a callback, located by the enclosing program ops and their current steps."""

    def __init__(self, levels: Sequence[tuple[ProgramOp, int]]) -> None:
        outermost = levels[0][0]
        self.ledger = outermost.ledger
        self.saves_residuals = all(op.saves_residuals for op, _ in levels)
        self.keeps_saved = self.saves_residuals or outermost.reads_saved()
        self.is_repeated = any(op.recomputes for op, _ in levels)
        self.steps = tuple(step for _, step in levels)
        # Where the call is, as seen from each level. A level that recomputes leaves out the steps,
        # since only its latest call is needed.
        self.places: list[tuple[Any, ...]] = []
        identities: tuple[object, ...] = ()
        steps: tuple[int, ...] = ()
        for op, step in levels:
            identities = (*identities, op.identity)
            steps = (*steps, step) if op.saves_residuals else ()
            self.places.append((identities, steps))

    def call_once(
        self, identity: object, call: Callable[[dict[Any, Any]], None], outputs: list[Array]
    ) -> None:
        """`call(saved)` fills the outputs, unless it has done so for this step already."""
        key = self.places[-1], identity
        entry = self.ledger.entries.get(key)
        if entry is not None and entry.outputs is not None:
            for out, known in zip(outputs, entry.outputs):
                out[...] = known
            return
        saved: dict[Any, Any] = {}
        call(saved)
        # An output that starts with NaN may be unwritten, which must raise again on a retry.
        is_final = self.saves_residuals and not any(np.isnan(out.flat[:1]).any() for out in outputs)
        if self.keeps_saved:
            self.ledger.entries[key] = _Entry(
                saved, [y.copy() for y in outputs] if is_final else None
            )

    def require_repeatable(self, op: Any, inputs: list[Array], outputs: list[Array]) -> None:
        """Raise if a checkpoint's second call of a callback gives other outputs than the first."""
        if not self.is_repeated:
            return
        now = _sample(inputs, with_sums=False), _sample(outputs, with_sums=True)
        first = self.ledger.samples.setdefault((self.places[-1][0], self.steps, op.identity), now)
        if first is now:
            return
        floats = [x.dtype for x in (*inputs, *outputs) if x.dtype.kind in "fc"]
        eps = max((float(np.finfo(dtype).eps) for dtype in floats), default=0)
        if _agree(first[0], now[0], 100 * eps) and not _agree(first[1], now[1], eps**0.4):
            raise RuntimeError(
                f"{op.name}, {op.origin}: a checkpoint ran this callback again for the gradient, "
                "and it gave another result; draw its random numbers with jt.rand and pass them "
                "as an input, or keep it outside the checkpoint"
            )

    def saved_by(self, forward: Any) -> dict[Any, Any]:
        for place in reversed(self.places):
            if entry := self.ledger.entries.get((place, forward.identity)):
                return entry.saved
        saved: dict[Any, Any] = self.ledger.twins.get(forward, forward).saved
        return saved


def _serve(
    levels: list[tuple[ProgramOp, int]],
    op: Op,
    task: Any,
    inputs: list[Array],
    outputs: list[Array],
) -> None:
    try:
        op.run_at(Visit(levels) if op.calls_user_code() else None, task, inputs, outputs)
    except Exception as error:
        for outer, step in reversed(levels):
            note = outer.describe_step(step)
            if note and note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        raise


glue.configure("serve", _serve)
