"""Draws from NumPy's or Python's generators as inputs of a recording, made anew for each run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.context import current_journal
from .._graph.convert import snapshot
from .._graph.engine import glue, lib
from .._graph.generators import SavedStates
from .._graph.refusals import LostGradientError
from .._graph.var import Var


class Redraw(NamedTuple):
    """A call that draws random values. It gives the same shapes and dtypes each time."""

    make: Callable[[], list[Any]]
    generators: tuple[Any, ...]
    site: str


def same_draw_at_each_step(op: str, site: str) -> Exception:
    return LostGradientError(
        f"{op}: the body is recorded once, so the random draw at {site} would be the same at every "
        "step; draw for all steps beforehand and pass the array in, or use jt.rand or jt.randn"
    )


def _repeats(recording: reads.RecordingState, generator: Any) -> bool:
    """Whether a later run of the recording would find the generator in another state."""
    if recording.is_loop_body:
        return generator not in recording.own_generators
    journal = current_journal() if recording.op == "compile" else None
    return journal is not None and journal.is_outside(generator)


def refuse(generators: tuple[Any, ...], site: str) -> None:
    """Refuse a draw that cannot be an input: a loop raises, and `compile` will run the Python."""
    for recording in reads.enclosing_recordings():
        if any(_repeats(recording, generator) for generator in generators):
            if recording.is_loop_body:
                raise same_draw_at_each_step(recording.op, site)
            if journal := current_journal():
                journal.block("a random draw cannot be an input of the plan", can_be_undone=True)


def traced_leaf(value: Any) -> Var:
    """A further input for a recording, with this array or number as its example."""
    var = snapshot(np.asarray(value))
    lib.hg_set_flag(var._handle, lib.HG_TRACED, True)
    var._is_array = isinstance(value, np.ndarray)
    return var._as_number() if type(value) in (bool, int, float) else var


def draw_now(draw: Redraw) -> list[Any]:
    """Draw values: as inputs of the current recording if that will run again, or else as they
    are."""
    recording = reads.current_recording()
    if recording is None or not all(_repeats(recording, each) for each in draw.generators):
        refuse(draw.generators, draw.site)
        return draw.make()
    # In a loop's body the values are only examples. The loop draws for all its steps later.
    untouched = SavedStates(draw.generators if recording.is_loop_body else ())
    inputs = list(map(traced_leaf, draw.make()))
    untouched.restore()
    recording.draws.append((list(map(glue.pin, inputs)), draw))
    return inputs
