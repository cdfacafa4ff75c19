"""Derivatives of a computation whose graph depends on values, as with a number of steps.

Each derivative is a callback op, which builds and differentiates that graph when it runs. So it has
fixed shapes, and `compile`, `vmap` and the loops take it like any other op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...._custom.numpy_code import numpy_code
from ...._graph.convert import snapshot
from ...._graph.engine import glue, lib
from ...._graph.op import Derivatives, spread
from ...._graph.spec import Array, Dims
from ...._graph.var import Var
from ...._ops.elementwise import where
from ...._ops.joining import concatenate
from ...._program.custom import CustomRule, Given
from ...._program.mapping import map_over
from ...._program.subgraph import Linearised, or_zeros

# Builds the graph. It takes Vars with values, whether each is active, and the derivative's order.
Builder = Callable[[list[Var], list[bool], int], list[Var]]


class Deferred(CustomRule):
    """A custom rule whose derivatives are those of the graph that `builder` makes."""

    def __init__(self, label: str, builder: Builder, most_directions: int = 0) -> None:
        """With up to `most_directions` active numbers, one forward-mode pass gives the whole
        Jacobian, which serves all tangents and cotangents. With more, each takes its own pass."""
        self.label, self.builder, self.most_directions = label, builder, most_directions
        self._latest: tuple[Any, list[Array]] | None = None  # the inputs' key, and their Jacobian

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        def pull(linearised: Linearised, inputs: list[Var], seeds: list[Var]) -> list[Var]:
            gradients = or_zeros(linearised.pull(seeds), inputs)
            return [_finite(linearised, seeds, i, g) for i, g in enumerate(gradients) if active[i]]

        seeds, like = or_zeros(cotangents, given.results), list(compress(given.arguments, active))
        if not (jacobians := self._jacobians(given, active)):
            shapes = [(x.shape, x.dtype) for x in like]
            return spread(self._derivative(pull, given, active, seeds, shapes), active)
        terms: list[Any] = [matrix @ g.reshape(-1) for matrix, g in zip(jacobians, seeds)]
        return spread(_split(sum(terms[1:], terms[0]), like), active)

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        active = [tangent is not None for tangent in tangents]

        def push(linearised: Linearised, _: list[Var], seeds: list[Var]) -> list[Var]:
            return or_zeros(linearised.push(spread(seeds, active)), linearised.results)

        seeds = [tangent for tangent in tangents if tangent is not None]
        if not (jacobians := self._jacobians(given, active)):
            shapes = [(y.shape, y.dtype) for y in given.results]
            return self._derivative(push, given, active, seeds, shapes)
        direction = concatenate(seeds, None)
        return [(direction @ x).reshape(y.shape) for x, y in zip(jacobians, given.results)]

    def _jacobians(self, given: Given, active: Sequence[int]) -> list[Var] | None:
        """A Jacobian for each result, with a row for each active number. None if there are too many
        such numbers, or any is complex."""
        like = list(compress(given.arguments, active))
        count = sum(x.size for x in like)
        is_real = all(x.dtype.kind == "f" for x in (*like, *given.results))
        if not (is_real and 0 < count <= self.most_directions):
            return None

        def push_all(linearised: Linearised, inputs: list[Var], _: list[Var]) -> list[Var]:
            def push(unit: Var) -> list[Var]:
                tangents = spread(_split(unit, list(compress(inputs, active))), active)
                return or_zeros(linearised.push(tangents), linearised.results)

            return [y.reshape(count, -1) for y in map_over(push, (np.eye(count),), 0)]

        shapes = [((count, y.size), y.dtype) for y in given.results]
        return self._derivative(push_all, given, active, [], shapes)

    def _derivative(
        self,
        walk: Callable[[Linearised, list[Var], list[Var]], list[Var]],
        given: Given,
        active: Sequence[int],
        seeds: list[Var],
        shapes: Sequence[tuple[Dims, DTypeLike]],
    ) -> list[Var]:
        builder, count = self.builder, len(given.arguments)

        def derived(inputs: list[Var], outer_active: list[bool], order: int) -> list[Var]:
            own, either = inputs[:count], [bool(a or b) for a, b in zip(active, outer_active)]
            linearised = Linearised(lambda xs: builder(xs, either, order + 1), own, active)
            return walk(linearised, own, inputs[count:])

        def compute(values: Sequence[Array]) -> list[Array]:
            key, latest = (tuple(active), [x.tobytes() for x in values]), self._latest
            if latest is None or latest[0] != key:
                with unchecked():
                    results = derived(list(map(snapshot, values)), [False] * len(values), 0)
                    glue.evaluate(results)
                latest = key, [glue.value(y).copy() for y in results]
                self._latest = None if seeds else latest
            return latest[1]

        inputs = [*given.arguments, *seeds]
        results = computed(self.label, compute, inputs, shapes)
        return Deferred(self.label, derived, 0 if seeds else self.most_directions)(
            inputs, (), results
        )


def _split(vector: Var, like: Sequence[Var]) -> list[Var]:
    ends = np.cumsum([x.size for x in like]).tolist()
    return [
        vector[end - x.size : end].reshape(x.shape).astype(x.dtype) for x, end in zip(like, ends)
    ]


def _finite(linearised: Linearised, seeds: list[Var], position: int, gradient: Var) -> Var:
    """The gradient by one input, with each entry that is not finite taken in forward mode instead.

    In `(k * y) ** 0.7` at a `y` that rests at zero, reverse mode meets the infinite slope first,
    and multiplies it by zero. Forward mode meets the zero first, which wins.
    """
    is_lost = ~np.isfinite(glue.value(gradient))
    if gradient.dtype.kind == "c" or not is_lost.any():
        return gradient
    for index in np.flatnonzero(is_lost):
        is_entry = np.arange(gradient.size).reshape(gradient.shape) == index
        tangents: list[Var | None] = [None] * len(linearised.active)
        tangents[position] = snapshot(np.asarray(is_entry, gradient.dtype))
        pushed = or_zeros(linearised.push(tangents), linearised.results)
        entry: Any = sum((np.conj(g) * y).real.sum() for g, y in zip(seeds, pushed))
        if not np.isfinite(glue.value(entry)):
            break  # forward mode fails too, so the other entries are not worth trying
        gradient = where(is_entry, entry, gradient).astype(gradient.dtype)
    return gradient


def unchecked() -> glue.Scope:
    """Turns `check_finite` off for trial steps and searches, which expect to meet NaN and inf. The
    results of the op around them are still checked."""
    return glue.Scope(lib.HG_CHECK_FINITE, 0)


def computed(
    name: str,
    compute: Callable[[Sequence[Array]], Sequence[ArrayLike]],
    inputs: Sequence[Var],
    outputs: Sequence[tuple[Dims, DTypeLike]],
) -> list[Var]:
    """A callback op without a derivative. `compute` gives the outputs from the inputs' values."""

    def forward(_: Any, data: dict[str, Any]) -> None:
        for output, value in zip(data["outputs"], compute(data["inputs"])):
            output[...] = value

    shapes, dtypes = map(list, zip(*outputs))
    results: list[Var] = numpy_code(
        shapes, dtypes, [x.detach() for x in inputs], forward, name=name
    )
    return [y.detach() for y in results]
