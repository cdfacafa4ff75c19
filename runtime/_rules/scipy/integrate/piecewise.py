"""A user's function of a time and a state, as one program for each path through its branches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.spec import Array
from ...._graph.var import Var, twin
from ...._ops.views import constant
from ...._program.call import Call
from ...._program.guarded import GuardedFunction
from ...._program.program import Program, Recording, record
from ...._transforms.branches import cond
from .indicators import Indicators, indicators_of

_NO_MARGINS = np.zeros(0)
CallAt = tuple[float, Array, Sequence[Array]]  # a time, a state, and the captures of all paths


def _built(name: str, program: Program, inputs: list[Var]) -> Var:
    """Build a program's ops. One with callbacks becomes a call of its own, since a loop calls each
    callback only once per step, and a step may hold several copies of the program."""
    if program.calls_user_code:
        # Ops of one name share their rule in the engine, so this cannot be called `name`.
        return Call(f"the function in {name}", program, saves_residuals=False)(inputs)[0]
    return program.build(inputs)[0]


def program_of(name: str, function: Callable[..., Any], examples: Sequence[Array]) -> Program:
    """Record a function of Vars that captures none."""
    return record(name, function, *map(snapshot, examples))[0]


class Path(NamedTuple):
    """One path through the branches. Its programs take its captures, the time and the state."""

    program: Program
    guard: Program | None  # whether this path is taken, if the function branches
    captures: slice

    def inputs_if_taken(self, call: CallAt) -> tuple[Path, list[Array]] | None:
        t, y, captures = call
        inputs = [*captures[self.captures], np.array(t, float), y]
        try:
            return (self, inputs) if self.guard is None or self.guard.run(inputs)[0] else None
        except IndexError:  # an earlier branch would have kept the index in range
            return None

    def value_if_taken(self, call: CallAt) -> Array | None:
        taken = self.inputs_if_taken(call)
        return None if taken is None else self.program.run(taken[1])[0]


class Side(NamedTuple):
    """Which smooth piece of a function a point lies on. See indicators.py."""

    path: Path | None  # None if the point takes a path that has not been recorded
    key: tuple[object, ...] = ()  # equal for points on one piece
    crossers: Array = _NO_MARGINS  # the margins, then the centres
    margins: Array = _NO_MARGINS


class Piecewise(GuardedFunction[Path]):
    """An integrand or right-hand side. It holds no Var: its captures are passed as arguments."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._indicators: dict[int, Indicators] = {}  # by the id of the path

    @property
    def branches(self) -> bool:
        return self.paths[0].guard is not None

    @property
    def has_switches(self) -> bool:
        return self.branches or any(self._indicators_of(path).program for path in self.paths)

    @property
    def is_smooth(self) -> bool:
        """Whether its ops alone show that it has no jump or kink."""
        return not self.branches and self._indicators_of(self.paths[0]).is_smooth

    @property
    def switches_with_state(self) -> bool:
        return any(self._indicators_of(path).depend_on_state for path in self.paths)

    def _indicators_of(self, path: Path) -> Indicators:
        if id(path) not in self._indicators:
            programs = [path.program, path.guard] if path.guard else [path.program]
            self._indicators[id(path)] = indicators_of(self.name, programs)
        return self._indicators[id(path)]

    def side(self, t: float, y: Array, captures: Sequence[Array]) -> Side:
        found = self.run(Path.inputs_if_taken, (t, y, captures))
        if found is None:
            return Side(None)
        path, inputs = found
        indicators = self._indicators_of(path)
        if indicators.program is None:
            return Side(path, (id(path),))
        labels, crossers = indicators.program.run(inputs)
        key = id(path), labels.tobytes(), (crossers > 0).tobytes()
        return Side(path, key, crossers, crossers[: indicators.n_margins])

    def value(self, t: float, y: Array, captures: Sequence[Array]) -> Array:
        value = self.run(Path.value_if_taken, (t, y, captures))
        if value is None:
            raise TypeError(
                f"{self.name}: the function branches on a value, and at {t} takes a path that it "
                "did not take for the first example or step; choose with np.where or jt.cond"
            )
        return value

    def build(self, t: Var, y: Var, captures: Sequence[Var]) -> Var:
        """Build the function's ops on Vars. They give NaN on a path that was not recorded."""
        spec = self.paths[0].program.outputs[0]
        value = constant(np.nan, spec.dims, spec.dtype)
        for path in self.paths:
            inputs = [*captures[path.captures], t, y]
            own = functools.partial(_built, self.name, path.program, inputs)
            if path.guard is None:
                return own()
            value = cond(_built(self.name, path.guard, inputs), own, functools.partial(twin, value))
        return value


def path_of(recording: Recording, roots: list[Var], first_capture: int) -> Path:
    """Make a path of a recording whose last two inputs are the time and the state. The roots are
    the value and any guard. Call this within the recording's scope."""
    recording.close_over(roots)
    inputs = [*recording.extra_inputs, *recording.inputs]
    captures = slice(first_capture, first_capture + len(inputs) - 2)
    value, *verdict = roots
    return Path(
        guard=Program(verdict, inputs) if verdict else None,
        program=Program([value], inputs),
        captures=captures,
    )
