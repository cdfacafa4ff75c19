"""A user's function of a time and a state, as one program for each path through its branches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core import reads
from ..._core.assumptions import Assumptions
from ..._core.convert import snapshot
from ..._core.engine import glue
from ..._core.spec import Array
from ..._core.var import Var, twin
from ..._ops.views import constant
from ..._program.program import Program, Recording, record
from ..._program.tape import Tape
from ..._transforms.branches import cond

_MOST_PATHS = 256
_STEPPED = {"ceil", "floor", "floor_divide", "heaviside", "rint", "round", "sign", "trunc"}
_SAWTOOTH = {"fmod", "remainder"}


def run(program: Program, inputs: Sequence[Any]) -> list[Array]:
    return list(map(glue.value, glue.run(program.plan.native, list(inputs), program.hosts)))


def program_of(name: str, function: Callable[..., Any], examples: Sequence[Array]) -> Program:
    """For a function of Vars that captures none."""
    return record(name, function, *map(snapshot, examples))[0]


class Path(NamedTuple):
    """Its programs take its captures, the time and the state."""

    program: Program  # gives the value and, if the function branches, whether this is its path
    switches: Program | None  # the discrete values that depend on more than the time
    captures: slice


class Piecewise:
    """It holds no Var: what the function captured is an argument."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths: list[Path] = []
        self._latest = 0  # the path that the next point most likely takes

    @property
    def branches(self) -> bool:
        return len(self.paths[0].program.outputs) > 1

    @property
    def has_switches(self) -> bool:
        return any(path.switches for path in self.paths)

    def find(self, t: float, y: Array, captures: Sequence[Array]) -> tuple[Path, Array] | None:
        """The path that is taken here, and the value."""
        point, count = (np.array(t, float), y), len(self.paths)
        for offset in range(count):
            index = (self._latest + offset) % count
            path = self.paths[index]
            if not self.branches:
                return path, run(path.program, [*captures, *point])[0]
            with contextlib.suppress(IndexError):  # its branch may have kept an index in range
                value, is_taken = run(path.program, [*captures[path.captures], *point])
                if is_taken:
                    self._latest = index
                    return path, value
        return None

    def value(self, t: float, y: Array, captures: Sequence[Array]) -> Array:
        found = self.find(t, y, captures)
        if found is None:
            raise TypeError(
                f"{self.name}: the function branches on a value, and at {t} takes a path that it "
                "did not take for the first example or step; choose with np.where or jt.cond"
            )
        return found[1]

    def build(self, t: Var, y: Var, captures: Sequence[Var]) -> Var:
        """Its ops on Vars. They give NaN on a path that is not known."""
        if not self.branches:
            return self.paths[0].program.build(captures, [t, y])[0]
        spec = self.paths[0].program.outputs[0]
        value = constant(np.nan, spec.dims, spec.dtype)
        for path in self.paths:
            inputs = [*captures[path.captures], t, y]
            is_taken = path.program.build(inputs)[1]
            value = cond(is_taken, functools.partial(_value_on, path, inputs), twin, value)
        return value


def _value_on(path: Path, inputs: list[Var], _: Var) -> Var:
    return path.program.build(inputs)[0]


def path_of(recording: Recording, roots: list[Var], first_capture: int) -> Path:
    """The recording's last two inputs are the time and the state. Call this within its scope."""
    tape = recording.close_over(roots)
    inputs, sources = [*recording.extra_inputs, *recording.inputs], list(tape.sources)
    del sources[len(recording.inputs) - 2]
    switches = list(map(twin, _switches(tape, {*sources, *recording.captures})))
    captures = slice(first_capture, first_capture + len(inputs) - 2)
    return Path(Program(roots, inputs), Program(switches, inputs) if switches else None, captures)


def _switches(tape: Tape, varying: set[Var | None]) -> list[Var]:
    """The results, such as comparisons, that jump as the given Vars vary."""
    found = []
    for step in tape.steps:
        causes = [x for x in step.inputs if x in varying]
        if causes:
            varying.update(step.outputs)
        if not any(x.dtype.kind in "fc" for x in causes):
            continue
        name = getattr(step.op, "name", None)
        if name in _SAWTOOTH:
            found.append(step.inputs[0] // step.inputs[1])
        else:
            found += [y for y in step.outputs if name in _STEPPED or y.dtype.kind not in "fc"]
    return found


class Recorder:
    """Evaluates a function of Vars on numbers, and records each new path that it takes."""

    def __init__(self, name: str, function: Callable[[Var, Var], Var]) -> None:
        self.function = function
        self.piecewise = Piecewise(name)
        self.captures: list[Var] = []
        self.values: list[Array] = []  # of the captures

    def __call__(self, t: float, y: Array) -> Array:
        found = self.piecewise.find(t, y, self.values)
        if found is not None:
            return found[1]
        path = self._record(t, y)
        return run(path.program, [*self.values[path.captures], np.array(t, float), y])[0]

    def _record(self, t: float, y: Array) -> Path:
        name, paths, assumptions = self.piecewise.name, self.piecewise.paths, Assumptions()
        recording = Recording(name, [snapshot(np.array(t, float)), snapshot(y)], False, assumptions)
        with recording.scope, reads.assuming(True):
            roots = [twin(self.function(*recording.inputs)), *assumptions.verdict()]
            path = path_of(recording, roots, len(self.captures))
        if recording.draws:
            raise TypeError(f"{name}: the function draws random numbers; draw them beforehand")
        if len(paths) == _MOST_PATHS:
            raise TypeError(
                f"{name}: at {', '.join(list(assumptions.sites)[:4])} the function takes more than "
                f"{_MOST_PATHS} paths through its branches; use np.where, np.interp or an array"
            )
        self.captures += recording.captures
        self.values += map(glue.value, recording.captures)
        paths.append(path)
        return path
