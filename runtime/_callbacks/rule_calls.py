"""The nodes that run a `numpy_code` op's derivative callbacks.

On real arrays they call back once. When one is differentiated in turn, its callback is recorded.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .._core.engine import glue
from .._core.op import EVERYTHING, Batch, Derivatives, Op, Step, rule_named
from .._core.spec import Array, Dims, pack
from .._core.var import Var
from .._ops.views import with_batch_axis
from .calling import Callback, example_of, invoke
from .recording import NothingSaved, differentiate, record, recording_numpy

_RULE = rule_named("numpy_code derivative").declare([EVERYTHING], zeroed_outputs=True).address


class Forward(Protocol):
    """What a derivative needs of the op that it belongs to."""

    name: str
    origin: str
    batched: bool
    batch_dims: Dims
    saved: dict[Any, Any]


class RuleCall(Op):
    """Its inputs are the forward's inputs and outputs, then the derivatives that were given."""

    __slots__ = ("batch_axes", "callback", "forward", "n_inputs", "n_primals")

    def __init__(self, forward: Forward, callback: Callback, step: Step) -> None:
        self.forward = forward
        self.callback = callback
        self.n_inputs = len(step.inputs)
        self.n_primals = self.n_inputs + len(step.outputs)
        # For each batch axis, whether the forward has it too.
        self.batch_axes = (True,) * len(forward.batch_dims)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.role()} of {self.forward.name}"

    @property
    def origin(self) -> str:
        return self.forward.origin

    def role(self) -> str:
        raise NotImplementedError

    def complete(self, data: dict[str, Any], given: list[Any], outputs: list[Any]) -> list[Any]:
        """Add this kind's keys to `data`, and return what its "outputs" should be."""
        raise NotImplementedError

    def _call(self, numpy: Any, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        data = {
            "inputs": arrays[: self.n_inputs],
            "f_outputs": arrays[self.n_inputs : self.n_primals],
            "saved": saved,
        }
        invoke(self.callback, numpy, data, self.complete(data, arrays[self.n_primals :], outputs), self)

    def run(self, task: None, inputs: list[Array], outputs: list[Array]) -> None:
        forward, shared = self.forward, self.batch_axes
        if not shared or (forward.batched and (all(shared) or not forward.saved)):
            self._call(np, inputs, outputs, forward.saved)
            return
        # What was saved fits only the batch that the forward saw, so other axes are looped over.
        whole = [forward.batched and is_shared for is_shared in shared]
        for index in np.ndindex(*(1 if w else n for w, n in zip(whole, outputs[0].shape))):
            saved = forward.saved
            if forward.batch_dims and not forward.batched:
                saved = saved[tuple(i for i, is_shared in zip(index, shared) if is_shared)]
            key = tuple(slice(None) if w else i for w, i in zip(whole, index))
            self._call(np, example_of(inputs, key), example_of(outputs, key), saved)

    def build(self, inputs: Sequence[Var], like: Sequence[Var]) -> list[Var]:
        return glue.host_op(_RULE, self, None, inputs, len(inputs), [y._handle.spec.packed for y in like])

    def record(self, inputs: Sequence[Var], like: Sequence[Var]) -> list[Var]:
        """The same results as `build`, but made of built-in ops."""

        def call(arrays: list[Any], outputs: list[Any]) -> None:
            self._call(recording_numpy, arrays, outputs, NothingSaved())

        return record(call, inputs, self.n_primals, like, len(self.batch_axes), blank=0)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return differentiate(lambda x: self.record(x, step.outputs), step.inputs, step.active)[0](cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return differentiate(lambda x: self.record(x, step.outputs), step.inputs, step.active)[1](tangents)

    def is_linear(self, step: Step) -> bool:
        return not any(step.active[: self.n_primals])

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        batched = copy.copy(self)
        batched.forward = batch.batched_ops.get(self.forward, self.forward)  # type: ignore[assignment, call-overload]
        batched.batch_axes = (batched.forward is not self.forward, *self.batch_axes)
        return build_batched(_RULE, batched, step, inputs, batch)


def build_batched(rule: int, op: Op, step: Step, inputs: Sequence[Var], batch: Batch) -> list[Var]:
    specs = [pack((batch.size, *y._dims), y.dtype) for y in step.outputs]
    return glue.host_op(rule, op, step.task, with_batch_axis(inputs, step, batch), len(inputs), specs)


class BackwardCall(RuleCall):
    """`backward[input_index]`, for the cotangent of one output."""

    __slots__ = ("input_index", "out_index")
    input_index: int
    out_index: int

    def role(self) -> str:
        return f"backward[{self.input_index}] (out_index {self.out_index})"

    def complete(self, data: dict[str, Any], given: list[Any], outputs: list[Any]) -> list[Any]:
        data["dout"] = given[0]
        data["out_index"] = self.out_index
        return outputs


class JointCall(RuleCall):
    """A `vjp` or a `jvp` callback: all derivatives at once, with None for those left out."""

    __slots__ = ("given", "key", "wanted")
    key: str  # "douts" or "tangents"
    given: list[bool]
    wanted: list[bool]

    def role(self) -> str:
        return "vjp" if self.key == "douts" else "jvp"

    def complete(self, data: dict[str, Any], given: list[Any], outputs: list[Any]) -> list[Any]:
        data[self.key] = spread(given, self.given)
        return spread(outputs, self.wanted)


def spread(values: Sequence[Any], present: Sequence[Any]) -> list[Any]:
    """`values` in the places that are present, and None in the others."""
    supply = iter(values)
    return [next(supply) if is_present else None for is_present in present]
