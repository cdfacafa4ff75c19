"""Records a user's function while SciPy calls it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...._array import adoption
from ...._graph import reads
from ...._graph.assumptions import Assumptions
from ...._graph.convert import as_var, snapshot
from ...._graph.engine import glue
from ...._graph.flags import flags
from ...._graph.spec import Array
from ...._graph.var import Var, twin
from ...._program.barrier import barrier
from ...._program.program import Recording
from ...._tracer import operands
from ..traces import run_lazily
from .deferred import unchecked
from .formulas import formula_of
from .piecewise import CallAt, Path, Piecewise, Side

_MOST_PATHS = 256


def to_var(name: str, value: Any) -> Var:
    return as_var(operands.lower(operands.unpacked(value)), name)


def after_failure(
    error: Callable[[], Exception], inputs: Sequence[Var], values: Sequence[Any]
) -> list[Var]:
    """The outputs of a failed solver, as Vars that raise if a derivative reaches them."""
    if any(map(reads.is_traced, inputs)) and not run_lazily():
        raise error()
    return barrier(lambda _: error(), inputs, [snapshot(np.asarray(x)) for x in values])


class Recorder:
    """Evaluates a function of Vars on numbers, and records each new path that it takes."""

    def __init__(
        self, name: str, function: Callable[[Var, Var], Var], beside: Recorder | None = None
    ) -> None:
        """`beside` is another recorder, with which this one shares its list of captures."""
        self.name, self.function = name, function
        self.piecewise = Piecewise(name)
        # Whether the function has used a Var from before the recording. Constants do not count.
        self.has_met_vars = False
        self.captures: list[Var] = beside.captures if beside else []
        self.values: list[Array] = beside.values if beside else []  # of the captures
        self._first: tuple[float, Array, Array] | None = None  # a time, a state and the value

    def __call__(self, t: float, y: Array) -> Any:
        return self.piecewise.run(Path.value_if_taken, (t, y, self.values), self._new_path)

    def _new_path(self, call: CallAt) -> tuple[Path, Array]:
        t, y, _ = call
        path, captures, value = self._record(t, y)
        self.captures += captures
        self.values += map(glue.value, captures)
        if self._first is None and flags.check_finite and not np.isfinite(value).all():
            # A program skips `check_finite`. Run its ops singly, so that the faulty one raises.
            glue.evaluate(
                path.program.build(
                    list(map(snapshot, [*self.values[path.captures], np.array(t, float), y]))
                )
            )
        self._first = self._first or (t, y.copy(), value)
        return path, value

    def side(self, t: float, y: Array) -> Side:
        """The smooth piece that a point lies on. This records paths that SciPy has stepped over."""
        with unchecked():
            side = self.piecewise.side(t, y, self.values)
            if side.path is not None:
                return side
            # The search may leave the function's domain. If the integral does so too, that raises.
            with contextlib.suppress(ArithmeticError, IndexError, ValueError):
                self(t, y)
            return self.piecewise.side(t, y, self.values)

    @contextlib.contextmanager
    def solving(self, inputs: Sequence[Var]) -> Iterator[None]:
        """A context for SciPy's solve. `inputs` are what it depends on, beside the captures."""
        try:
            yield
            self._require_no_state()
        except Exception:
            run_lazily()  # the user's code may catch it
            raise
        if self.piecewise.branches and any(map(reads.is_traced, [*inputs, *self.captures])):
            run_lazily()  # other values may take paths that these did not

    def _require_no_state(self) -> None:
        """Raise if the function now gives another value at the first point than it did before."""
        if self._first is not None:
            t, y, value = self._first
            _, _, again = self._record(t, y)
            if not np.array_equal(again, value, equal_nan=True):
                raise self._impure()

    def _impure(self) -> TypeError:
        return TypeError(
            f"{self.name}: the function keeps a state between calls or draws random numbers, so it "
            "has no derivative; compute its result from its arguments, and draw beforehand"
        )

    def _record(self, t: float, y: Array) -> tuple[Path, list[Var], Array]:
        """The path that is taken here, what it captured, and the value."""
        point, assumptions = [np.array(t, float), y], Assumptions()
        recording = Recording(self.name, list(map(snapshot, point)), assumptions=assumptions)
        with recording.scope, reads.following(True), adoption.undoing_writes():
            roots = [twin(self.function(*recording.inputs)), *assumptions.verdict()]
            formula, captures = formula_of(recording, roots)
        path = Path(formula, slice(len(self.captures), len(self.captures) + len(captures)))
        self.has_met_vars |= bool(recording.captures)
        if recording.draws:
            raise self._impure()
        if len(self.piecewise.paths) > _MOST_PATHS:
            raise TypeError(
                f"{self.name}: at {', '.join(list(assumptions.sites)[:4])} the function takes more "
                f"than {_MOST_PATHS} paths through its branches; use np.where or np.interp"
            )
        (value,) = path.program.run([*map(glue.value, captures), *point])
        return path, captures, value
