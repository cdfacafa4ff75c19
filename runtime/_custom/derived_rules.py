"""The `numpy_code` ops whose derivatives come from their forward callback."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from .._checks.differences import AffineDifferences, Differences, rounding
from .._graph import reads
from .._graph.convert import as_var
from .._graph.op import Batch, Derivatives, Step, spread
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.views import with_batch_axis
from .._program.subgraph import Linearised, or_zeros
from .callback_op import CallbackOp
from .calling import Callback
from .recording import record


class DerivedRuleOp(CallbackOp):
    """An op whose rules are derived from its forward callback, which it therefore keeps."""

    forward: Callback

    def _recorded(
        self, inputs: Sequence[Var], like: Sequence[Var], active: Sequence[int], n_batch_axes: int
    ) -> Linearised:
        def call(given: list[Any], outputs: list[Any]) -> None:
            self.invoke(self.forward, {"inputs": given, "saved": {}}, outputs)

        def of_vars(given: list[Var]) -> list[Var]:
            return record(call, given, len(given), like, [True] * n_batch_axes, blank=np.nan)

        return Linearised(of_vars, inputs, active)

    def _batched_inputs(self, step: Step, inputs: Sequence[Var], batch: Batch) -> list[Var]:
        return with_batch_axis(inputs, step, batch)  # its derivatives are ops of this kind again

    def is_linear(self, step: Step) -> bool:
        return True

    def prefers_reverse(self) -> bool:
        return False


class AutoOp(DerivedRuleOp):
    """The op for `backward="auto"`, whose rules come from recording the forward callback."""

    def _rules(self, step: Step) -> Linearised:
        return self._recorded(step.inputs, step.outputs, step.active, len(self.batch_dims))

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return self._rules(step).pull(cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        if self.jvp_callback:
            return super().jvp(step, tangents)
        return self._rules(step).push(tangents)


class NumericOp(DerivedRuleOp):
    """The op for `backward="numeric"`, whose rules take differences of the forward callback. Each
    derivative is another `NumericOp`, of the next order."""

    differences = Differences
    order = 0

    def _relative_step(self, arrays: Sequence[Array]) -> float:
        """The relative step for differences: the cube root of the function's relative noise. Each
        order of differencing raises that noise to the power 2/3."""
        return float(rounding(arrays) ** ((2 / 3) ** self.order / 3))

    def _by_input(self, index: int, inputs: list[Array], like: Sequence[Array]) -> Differences:
        def evaluate(x: Array) -> list[Array]:
            moved = [*inputs[:index], x, *inputs[index + 1 :]]
            outputs = [np.zeros_like(array) for array in like]
            self.invoke(self.forward, {"inputs": moved, "saved": {}}, outputs)
            return outputs

        return self.differences(evaluate, inputs[index])

    def _gradients(
        self, inputs: list[Array], active: Sequence[int], cotangents: list[Array]
    ) -> list[Array]:
        relative_step = self._relative_step(inputs + cotangents)
        return [
            self._by_input(index, inputs, cotangents).gradient(cotangents, relative_step)
            for index in compress(range(len(inputs)), active)
        ]

    def _derivative(self, forward: Callback, inputs: list[Var], like: Sequence[Var]) -> list[Var]:
        op = copy.copy(self)
        op.label, op.forward, op.order = f"differences of {self.name}", forward, self.order + 1
        op.batched, op.jvp_callback, op.batched_from = False, None, None
        return op.build(forward, inputs, [y._handle.spec.packed for y in like])

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        n_inputs, active = len(step.inputs), step.active  # the callback must hold no Var

        def pull(_: Any, data: dict[str, Any]) -> None:
            inputs, cotangents = data["inputs"][:n_inputs], data["inputs"][n_inputs:]
            for out, gradient in zip(data["outputs"], self._gradients(inputs, active, cotangents)):
                out[...] = gradient

        operands = [*step.inputs, *or_zeros(cotangents, step.outputs)]
        return spread(self._derivative(pull, operands, list(compress(step.inputs, active))), active)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        if self.jvp_callback:
            return super().jvp(step, tangents)
        n_inputs = len(step.inputs)
        with_tangent = [index for index, tangent in enumerate(tangents) if tangent is not None]

        def push(_: Any, data: dict[str, Any]) -> None:
            inputs, outputs = data["inputs"][:n_inputs], data["outputs"]
            relative_step = self._relative_step([*data["inputs"], *outputs])
            for out in outputs:
                out[...] = 0
            for index, tangent in zip(with_tangent, data["inputs"][n_inputs:]):
                slopes = self._by_input(index, inputs, outputs).tangents(tangent, relative_step)
                for out, slope in zip(outputs, slopes):
                    if slope is not None:
                        out += slope

        given = [tangent for tangent in tangents if tangent is not None]
        return self._derivative(push, [*step.inputs, *given], step.outputs)


class MultilinearOp(NumericOp):
    """The op for `def_linear` without a reverse rule. The forward callback is recorded and
    transposed. If it cannot be recorded, the transpose comes from its matrix, at one call for each
    column.

    The op's derivatives are affine in each input, so they are ops of this kind again.
    """

    differences = AffineDifferences

    def _relative_step(self, arrays: Sequence[Array]) -> float:
        return 1.0

    def _gradients(
        self, inputs: list[Array], active: Sequence[int], cotangents: list[Array]
    ) -> list[Array]:
        # The forward is recorded at each run, so that a compiled gradient sees its current state.
        if self.order == 0:
            with contextlib.suppress(Exception):  # compiled code may raise anything at a Var
                return self._by_transposing(inputs, active, cotangents)
        return super()._gradients(inputs, active, cotangents)

    def _by_transposing(
        self, inputs: list[Array], active: Sequence[int], cotangents: list[Array]
    ) -> list[Array]:
        point, seeds = list(map(as_var, inputs)), list(map(as_var, cotangents))
        gradients = or_zeros(self._recorded(point, seeds, active, 0).pull(seeds), point)
        return list(map(reads.peek, compress(gradients, active)))
