"""A user's function of a time and a state, as one program for each path through its branches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ...._graph.convert import snapshot
from ...._graph.engine import glue
from ...._graph.spec import Array
from ...._graph.var import Var, twin
from ...._ops.views import constant
from ...._program.call import Call
from ...._program.guarded import GuardedFunction
from ...._program.program import Program, record
from ...._transforms.branches import cond
from ...._transforms.loops import scan
from .formulas import Formula
from .indicators import Indicators, indicators_of

T = TypeVar("T")

_MOST_DERIVED = 256
_MOST_SWITCHES = 100_000
_NO_MARGINS = np.zeros(0)
CallAt = tuple[float, Array, Sequence[Array]]  # a time, a state, and the captures of all paths


def _built(name: str, program: Program, inputs: list[Var]) -> Var:
    """Build a program's ops. One with callbacks becomes a call of its own, since a loop calls each
    callback only once per step, and a step may hold several copies of the program."""
    if program.calls_user_code:
        # Ops of one name share their rule in the engine, so this cannot be called `name`.
        return Call(f"the function in {name}", program, saves_residuals=False)(inputs)[0]
    return program.build(inputs)[0]


def program_of(name: str, function: Callable[..., Any], examples: Sequence[Any]) -> Program:
    """Record a function of Vars that captures none."""
    return record(name, function, *(x if type(x) is Var else snapshot(x) for x in examples))[0]


def bucket(count: int) -> int:
    """The length to which so many rows are padded, so that one program serves many counts."""
    return 1 << max(count - 1, 0).bit_length()


def padded_rows(count: int, fewest: int) -> Array:
    """The indices of `count` rows, with the last one repeated up to a bucket's length."""
    return np.minimum(np.arange(bucket(max(count, fewest))), count - 1)


class Path(NamedTuple):
    """One path through the branches, and where its captures are among those of all paths."""

    formula: Formula
    captures: slice

    @property
    def program(self) -> Program:
        return self.formula.program

    @property
    def guard(self) -> Program | None:
        return self.formula.guard

    def inputs_if_taken(self, call: CallAt) -> tuple[Path, list[Array]] | None:
        t, y, captures = call
        inputs = [*captures[self.captures], np.array(t, float), y]
        try:
            return (self, inputs) if self.guard is None or self.guard.run(inputs)[0] else None
        except IndexError:  # an earlier branch would have kept the index in range
            return None

    def value_if_taken(self, call: CallAt) -> Array | None:
        taken = self.inputs_if_taken(call)
        return None if taken is None else self.formula.program.run(taken[1])[0]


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

    @property
    def key(self) -> tuple[int, ...]:
        """Equal for functions with the same paths."""
        return tuple(x for path in self.paths for x in (path.formula.serial, path.captures.start))

    def memo(self, key: tuple[Any, ...], make: Callable[[], T]) -> T:
        """`make()`, cached under `key` for all functions that have the same paths."""
        derived, key = self.paths[0].formula.derived, (self.key, *key)
        if (found := derived.get(key)) is None:
            if len(derived) > _MOST_DERIVED:
                derived.clear()
            found = derived[key] = make()
        return cast(T, found)

    def program(self, key: tuple[Any, ...], function: Any, examples: Sequence[Any]) -> Program:
        """The recorded program of `function`, which must capture no Var, cached as by `memo`."""
        types = tuple((x.shape, x.dtype) for x in examples)
        return self.memo((*key, types), lambda: program_of(self.name, function, examples))

    def call(self, key: tuple[Any, ...], function: Any, inputs: Sequence[Var]) -> list[Var]:
        """`function(*inputs)` as one op, whose program is kept, and with it its derivatives."""
        program = self.program(key, function, inputs)
        return Call(f"steps of {self.name}", program, saves_residuals=False)(inputs)

    @property
    def most_switches(self) -> int:
        """The most switches to look for, since `sign(sin(1 / t))` and its like have no last one.
        Each entry of a table may add one."""
        programs = [path.program for path in self.paths]
        n_numbers = sum(math.prod(x.dims) for program in programs for x in program.inputs)
        return _MOST_SWITCHES + 2 * n_numbers + sum(program.nbytes() for program in programs) // 4

    @property
    def calls_user_code(self) -> bool:
        return any(path.program.calls_user_code for path in self.paths)

    @property
    def branches(self) -> bool:
        return self.paths[0].guard is not None

    @property
    def has_switches(self) -> bool:
        return self.branches or any(self.indicators_of(path).program for path in self.paths)

    @property
    def is_smooth(self) -> bool:
        """Whether its ops alone show that it has no jump or kink."""
        return not self.branches and self.indicators_of(self.paths[0]).is_smooth

    @property
    def switches_with_state(self) -> bool:
        return any(self.indicators_of(path).depend_on_state for path in self.paths)

    @property
    def switches_are_linear(self) -> bool:
        return all(self.indicators_of(path).is_linear for path in self.paths)

    def indicators_of(self, path: Path) -> Indicators:
        derived = path.formula.derived
        if (found := derived.get("indicators")) is None:
            programs = [path.program, path.guard] if path.guard else [path.program]
            found = derived["indicators"] = indicators_of(self.name, programs)
        return cast(Indicators, found)

    def side(self, t: float, y: Array, captures: Sequence[Array]) -> Side:
        found = self.run(Path.inputs_if_taken, (t, y, captures))
        if found is None:
            return Side(None)
        path, inputs = found
        indicators = self.indicators_of(path)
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

    def for_solver(
        self, captures: Sequence[Array], note: Callable[[float, Array], None], general: Any
    ) -> Callable[[float, Array], Array]:
        """The function of a time and a state, for a solver to call thousands of times. It tries
        the latest path with as little Python as can be, and else calls `general`."""
        time, run, value = np.zeros(()), glue.run, glue.value
        plan: Any = None
        hosts: Any = None
        inputs: list[Array] = []

        def at(t: float, y: Array) -> Array:
            nonlocal plan, hosts, inputs
            note(t, y)
            if plan is not None:
                time[()], inputs[-1] = t, y
                try:
                    results = run(plan, inputs, hosts)
                except Exception:  # the error may come from a path that this point does not take
                    results = None
                if results and (len(results) == 1 or value(results[1])):
                    return value(results[0]).copy()  # solvers write into it
            result: Array = general(t, y).copy()
            path = self.by_recency[0]
            program = path.formula.with_guard
            plan, hosts = None if program.calls_user_code else program.plan.native, program.hosts
            inputs = [*captures[path.captures], time, time]
            return result

        return at

    def at_points(
        self,
        key: tuple[Any, ...],
        build: Callable[[Var, Var, Sequence[Var]], Var],
        times: Array,
        states: Array,
        captures: Sequence[Array],
    ) -> Array:
        """What `build(t, y, captures)` gives at many points, from one loop that is cached under
        `key`. `states` has a row for each time."""

        def at_each(times: Var, states: Var, *captures: Var) -> Any:
            points = times, states
            return scan(lambda _, row: (None, build(row[0], row[1], captures)), None, points)[1]

        rows = padded_rows(len(times), 16)
        inputs = [times[rows], states[rows], *captures]
        return self.program(key, at_each, inputs).run(inputs)[0][: len(times)]

    def values(self, times: Array, states: Array, captures: Sequence[Array]) -> Array:
        """The function's values at many points, with NaN on a path that was not recorded."""
        return self.at_points(("values",), self.build, times, states, captures)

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
