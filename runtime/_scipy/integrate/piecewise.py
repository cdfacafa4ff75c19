"""A user's function of a time and a state, as one program for each path through its branches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.convert import snapshot
from ..._core.spec import Array
from ..._core.var import Var, twin
from ..._ops.views import constant
from ..._program.call import Call
from ..._program.program import Program, Recording, record
from ..._program.tape import Tape
from ..._transforms.branches import cond

_STEPPED = {"ceil", "floor", "floor_divide", "heaviside", "rint", "round", "sign", "trunc"}
_SAWTOOTH = {"fmod", "remainder"}


def _built(name: str, program: Program, inputs: list[Var]) -> Var:
    """A loop calls each callback once per step. So in a step that has several copies of a program,
    each must be a call of its own."""
    if program.calls_user_code:
        # Ops of one name share their rule in the engine, so this cannot be called `name`.
        return Call(f"the function in {name}", program, remembers=False)(inputs)[0]
    return program.build(inputs)[0]


def program_of(name: str, function: Callable[..., Any], examples: Sequence[Array]) -> Program:
    """For a function of Vars that captures none."""
    return record(name, function, *map(snapshot, examples))[0]


class Path(NamedTuple):
    """Its programs take its captures, the time and the state."""

    program: Program
    guard: Program | None  # whether this path is taken, if the function branches
    switches: Program | None  # the discrete values that depend on more than the time
    captures: slice

    def is_taken(self, inputs: Sequence[Array]) -> bool:
        try:
            return self.guard is None or bool(self.guard.run(inputs)[0])
        except IndexError:  # an earlier branch would have kept the index in range
            return False


class Piecewise:
    """It holds no Var: what the function captured is an argument."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths: list[Path] = []
        self._latest = 0  # the path that the next point most likely takes

    @property
    def branches(self) -> bool:
        return self.paths[0].guard is not None

    @property
    def has_switches(self) -> bool:
        return any(path.switches for path in self.paths)

    def find(self, t: float, y: Array, captures: Sequence[Array]) -> tuple[Path, Array] | None:
        """The path that is taken here, and the value."""
        point, count = (np.array(t, float), y), len(self.paths)
        for offset in range(count):
            index = (self._latest + offset) % count
            path = self.paths[index]
            inputs = [*captures[path.captures], *point]
            if path.is_taken(inputs):
                self._latest = index
                return path, path.program.run(inputs)[0]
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
    """The roots are the value and any guard, and the recording's last two inputs are the time and
    the state. Call this within its scope."""
    tape = recording.close_over(roots)
    inputs, sources = [*recording.extra_inputs, *recording.inputs], list(tape.sources)
    time_index = len(recording.inputs) - 2
    del sources[time_index]  # a jump at a fixed time does no harm
    switches = list(map(twin, _switches(tape, {*sources, *recording.captures})))
    captures = slice(first_capture, first_capture + len(inputs) - 2)
    value, *verdict = roots
    return Path(
        guard=Program(verdict, inputs) if verdict else None,
        switches=Program(switches, inputs) if switches else None,
        program=Program([value], inputs),
        captures=captures,
    )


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
