"""Finds, in a recorded function, the values that show where it changes from one formula to another.

A *label* is constant on each smooth piece: the result of a comparison, a position in a table, or
the result of `floor`. A *margin* is a continuous value that changes sign between two pieces, such
as `x - y` for `maximum(x, y)`. A *centre* changes sign where a smooth but narrow feature may lie,
as the `x` of `exp(-x**2)` or `tanh(x)` does. They all tell an integrator where to look.

Centres are only found in time. For the state there are *exponents*: the operands of functions with
exponential tails, such as `exp` and `tanh`, whose features lie where the operand is small.

A *level* is a smooth value that is constant along a switch, so its derivatives say how that moves.
It comes with a *mark*, which changes there.

Whether the function jumps is decided from its values, in jumps.py, so that also holds for ops that
are not named here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.engine import lib
from ...._graph.op import NativeOp, Step
from ...._graph.var import Var, twin
from ...._graph.words import words
from ...._ops.elementwise import Composed
from ...._ops.views import constant
from ...._program.call import Call
from ...._program.loop import Loop
from ...._program.operands import Operands
from ...._program.program import Program, Recording
from ...._program.subgraph import Subgraph

# What a value varies with, as bits.
_TIME, _STATE = 1, 2
_MOST_CENTRES = 64  # in one operand; more are a travelling wave, which no step can miss


def _is_extreme(step: Step) -> list[Any]:
    (x,), (axes, _, _) = step.inputs, step.params
    kept = [1 if axes >> axis & 1 else n for axis, n in enumerate(x.shape)]
    return [x == step.outputs[0].reshape(kept)]


def _to_nearest_knot(knots: Var, x: Var, piece: Var) -> Any:
    """The distance to the nearest knot, with a sign that alternates from piece to piece. The
    piece's index shows a knot too, but this lets the secant method find it in a few steps."""
    left, right = (knots[np.clip(i, 0, len(knots) - 1)] for i in (piece - 1, piece))
    return np.minimum(abs(x - left), abs(x - right)) * (1 - 2 * (piece % 2))


def _to_nearest_integer(x: Var) -> Any:
    """A signed distance to the nearest integer, like `_to_nearest_knot`, for a table at
    `int(x)`."""
    nearest = np.rint(x)
    return (x - nearest) * (1 - 2 * (nearest % 2))


def _levels_of(step: Step, name: str) -> list[tuple[Any, Any]]:
    """The levels of one step, each with its mark."""
    first, result = step.inputs[0], step.outputs[0]
    if name == "searchsorted" and first.ndim == 1 and first.size:
        left, right = (first[np.clip(i, 0, len(first) - 1)] for i in (result - 1, result))
        to_left, to_right = step.inputs[1] - left, step.inputs[1] - right
        return [(np.where(abs(to_left) < abs(to_right), to_left, to_right), result)]
    if not all(x.dtype.kind == "f" for x in step.inputs):
        return []
    if name in _MARGINS:
        return [(margin, np.sign(margin)) for margin in _MARGINS[name](step)]
    if name in ("floor_divide", "fmod", "remainder"):
        return [(first / step.inputs[1], _LABELS[name](step)[0])]
    is_rounding = len(step.inputs) == 1 and first.shape == result.shape and result.dtype != bool
    return [(first, result)] if is_rounding and name not in _NOT_ROUNDING else []


def _table(rules: dict[str, Callable[[Step], Any]]) -> dict[str, Callable[[Step], Any]]:
    return {name: rule for names, rule in rules.items() for name in names.split()}


def _running_margins(step: Step) -> list[Any]:
    scan: Any = step.op
    extreme_so_far, new, _ = scan.operands(step)
    return [extreme_so_far - new]


# For ops with a floating result. Every bool or integer result is a label too.
_LABELS = _table({
    "ceil floor floor_divide rint round trunc": lambda step: step.outputs,
    "remainder": lambda step: [step.inputs[0] // step.inputs[1]],
    "fmod": lambda step: [np.trunc(step.inputs[0] / step.inputs[1])],
    "max min": _is_extreme,
})  # fmt: skip
_MARGINS = _table({
    "equal not_equal less less_equal greater greater_equal maximum minimum fmax fmin": (
        lambda step: [step.inputs[0] - step.inputs[1]]
    ),
    "absolute fabs sign signbit heaviside": lambda step: step.inputs[:1],
    "copysign": lambda step: step.inputs,
    "maximum.accumulate minimum.accumulate fmax.accumulate fmin.accumulate": _running_margins,
})  # fmt: skip
_NOT_ROUNDING = ("argmax", "argmin", "argsort", "max", "min")
_WITH_EXPONENTIAL_TAILS = words("cosh erf erfc exp exp2 expit expm1 ndtr sigmoid sinh tanh")
# A function of these and of linear ops needs no search for jumps. Any other op may make one.
_SMOOTH = {"cos", "exp", "matmul", "multiply", "sigmoid", "sin", "square", "tanh"}


class Indicators(NamedTuple):
    """The labels, margins and centres of one path through a function."""

    program: Program | None  # gives the labels, and the margins followed by the centres
    levels: Program | None  # gives the levels, and their marks
    exponents: Program | None  # gives the exponents
    n_margins: int
    depend_on_state: bool
    is_linear: bool  # whether they are all linear in time on each piece, which is then an interval
    is_smooth: bool  # whether every op on the time or the state is known to be smooth


def _visible_steps(subgraph: Subgraph) -> list[Step]:
    """A subgraph's steps, without those inside a `Composed`, whose choices only prevent
    overflow."""
    needed, steps = set(subgraph.roots), []
    for step in reversed(subgraph.steps):
        if needed.intersection(step.outputs):
            needed.update(step.inputs[:1] if isinstance(step.op, Composed) else step.inputs)
            steps.append(step)
    return steps[::-1]


def _is_choice(step: Step) -> bool:
    name = getattr(step.op, "name", None)
    is_discrete = any(y.dtype.kind not in "fc" for y in step.outputs)
    return is_discrete or name in _LABELS or name in _MARGINS or isinstance(step.op, Loop)


def _is_smooth(step: Step) -> bool:
    if not isinstance(step.op, NativeOp) or _is_choice(step):
        return False
    return step.op.name in _SMOOTH or step.op.is_linear(step)


def _joined(parts: Sequence[Any]) -> Any:
    vectors = [x.astype(float).reshape(-1) for x in parts]
    return np.concatenate(vectors) if vectors else constant(0, (0,), np.dtype(float))


class _Collector:
    """Builds the labels and margins of programs, in the current recording."""

    def __init__(self) -> None:
        self.labels: list[Any] = []
        self.margins: list[Any] = []
        self.centres: list[Any] = []
        self.exponents: list[Any] = []
        self.levels: list[tuple[Any, Any]] = []
        self.causes = 0  # what the labels and margins vary with
        self.is_smooth = self.is_linear = True

    def build(self, program: Program, inputs: Sequence[Var], causes: Sequence[int]) -> list[Var]:
        """The program's results. `causes` says what each input varies with."""
        inputs = list(map(twin, inputs))
        results = program.build(inputs)
        varying = [(x, cause) for x, cause in zip(inputs, causes) if cause]
        subgraph = Subgraph(results, [x for x, _ in varying], lib.HG_FOLLOW_TRACES)
        known = {x: cause for x, (_, cause) in zip(subgraph.sources, varying)}
        curved: set[Var] = set()  # the values that are not linear in time on each piece
        for step in _visible_steps(subgraph):
            of_inputs = [known.get(x, 0) for x in step.inputs]
            cause = 0
            for each in of_inputs:
                cause |= each
            known.update(dict.fromkeys(step.outputs, cause))
            self.is_smooth &= _is_smooth(step)
            count, n_centres = len(self.labels) + len(self.margins), len(self.centres)
            self._add(step, of_inputs, cause)
            is_curved = not curved.isdisjoint(step.inputs)
            keeps_lines = isinstance(step.op, NativeOp) and (
                _is_choice(step) or step.op.is_linear(step)
            )
            curved.update(step.outputs if is_curved or not keeps_lines else ())
            if len(self.labels) + len(self.margins) > count or len(self.centres) > n_centres:
                self.is_linear &= not (is_curved or isinstance(step.op, (Call, Loop)))
            if _is_choice(step) and len(self.labels) + len(self.margins) > count:
                self.causes |= cause
        return results

    def _add(self, step: Step, causes: list[int], cause: int) -> None:
        op, name = step.op, getattr(step.op, "name", "")
        if isinstance(op, Call):
            count = len(op.program.inputs)
            self.build(op.program, step.inputs[:count], causes[:count])
        elif isinstance(op, Loop):
            self._add_loop(op, step.inputs, causes, cause)
        elif not any(on and x.dtype.kind in "fc" for x, on in zip(step.inputs, causes)):
            return
        elif _is_choice(step):
            self.labels += [y for y in step.outputs if y.dtype.kind not in "fc"]
            self.labels += _LABELS[name](step) if name in _LABELS else []
            if name in _MARGINS and all(x.dtype.kind == "f" for x in step.inputs):
                self.margins += _MARGINS[name](step)
            if name == "searchsorted" and step.inputs[0].ndim == 1 and step.inputs[0].size:
                self.centres.append(_to_nearest_knot(*step.inputs, *step.outputs))
            self.levels += (levels := _levels_of(step, name))
            if name not in (*_MARGINS, "searchsorted", "rint", "round") and cause == _TIME:
                self.centres += [_to_nearest_integer(level) for level, _ in levels]
        elif cause & _STATE and name.removeprefix("ufunc ") in _WITH_EXPONENTIAL_TAILS:
            self.exponents += [x.real for x in step.inputs if x.size <= _MOST_CENTRES]
        elif not op.is_linear(step._replace(active=tuple(on == _TIME for on in causes))):
            self.centres += [
                x
                for x, on in zip(step.inputs, causes)
                if on == _TIME and x.dtype.kind == "f" and x.size <= _MOST_CENTRES
            ]

    def _add_loop(self, loop: Loop, inputs: Sequence[Var], causes: list[int], cause: int) -> None:
        """Label a loop by a checksum of the labels of all its steps, kept in one more carry."""
        operands, given = loop.split(inputs), loop.split(causes)
        count, inner = len(operands.carries), _Collector()
        body_causes = given._replace(carries=[cause] * count).flat()

        def step(own: Operands[Var]) -> list[Var]:
            *carries, checksum = own.carries
            results = inner.build(loop.program, own._replace(carries=carries).flat(), body_causes)
            signs = [x > 0 for x in (*inner.margins, *inner.centres)]
            labels = np.nan_to_num(_joined([*inner.labels, *signs]))
            weights = np.random.default_rng(0).uniform(1, 2, len(labels))
            return [*results[:count], checksum * (1 - 2**-10) + (labels * weights).sum()]

        carries = [*operands.carries, constant(0, (), np.dtype(float))]
        again = Loop(loop.name, loop.program, loop.length, loop.reverse)
        checksum = again.like(step, operands._replace(carries=carries))[-1]
        if inner.labels or inner.margins or inner.centres:
            self.labels.append(checksum)


def indicators_of(name: str, programs: Sequence[Program]) -> Indicators:
    """Record the indicators of programs that take the same captures, the time and the state."""
    specs = programs[0].inputs
    causes = [0] * (len(specs) - 2) + [_TIME, _STATE]
    recording = Recording(name, [constant(0, spec.dims, spec.dtype) for spec in specs])
    with recording.scope:
        found = _Collector()
        for program in programs:
            found.build(program, recording.inputs, causes)
        groups = found.labels, found.margins, found.centres
        exponents = recording.program([twin(_joined(found.exponents))]) if found.exponents else None
        if not any(groups):
            return Indicators(None, None, exponents, 0, False, True, found.is_smooth)
        roots = [twin(_joined(found.labels)), twin(_joined(found.margins + found.centres))]
        n_margins = sum(x.size for x in found.margins)
        of_levels = [twin(_joined(part)) for part in zip(*found.levels)]
        program = recording.program(roots)
        levels = recording.program(of_levels) if of_levels else None
        of_state = bool(found.causes & _STATE)
        is_linear = found.is_linear and not of_state
        return Indicators(
            program, levels, exponents, n_margins, of_state, is_linear, found.is_smooth
        )
