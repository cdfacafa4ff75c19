"""The nodes that run a `numpy_code` op's derivative callbacks.

On real arrays they call back once. When one is differentiated in turn, its callback is recorded.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.engine import glue
from .._core.op import EVERYTHING, Batch, Derivatives, Op, Step, rule_named
from .._core.spec import Array
from .._core.var import Var
from .._ops.views import constant, with_batch_axis
from .calling import CallingOp, example_of, shortcut_of, spread
from .recording import NothingSaved, Rules, record, recording_numpy

if TYPE_CHECKING:
    from .callback_op import CallbackOp

DERIVATIVE_RULE = (
    rule_named("numpy_code derivative").declare([EVERYTHING], zeroed_outputs=True).address
)


class RuleCall(CallingOp):
    """Its inputs are the forward's inputs and outputs, then the derivatives that were given."""

    forward: CallbackOp
    extra_axes: tuple[bool, ...] = ()  # per vmap since it was built: whether it batched the forward

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.role()} of {self.forward.name}"

    @property
    def origin(self) -> str:
        return self.forward.origin

    @property
    def batch_axes(self) -> tuple[bool, ...]:
        """For each leading batch axis, whether the forward has it too."""
        return self.extra_axes + (True,) * (len(self.forward.batch_dims) - sum(self.extra_axes))

    def calls_user_code(self) -> bool:
        return self.forward.calls_user_code()

    def role(self) -> str:
        raise NotImplementedError

    def count_given(self) -> int:
        raise NotImplementedError

    def call_back(self, numpy: Any, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        raise NotImplementedError

    def run(self, task: None, inputs: list[Array], outputs: list[Array]) -> None:
        forward, shared = self.forward, self.batch_axes
        if not shared or (forward.batched and (all(shared) or not forward.saved)):
            self.call_back(np, inputs, outputs, forward.saved)
            return
        # What was saved fits only the batch that the forward saw, so other axes are looped over.
        whole = [forward.batched and is_shared for is_shared in shared]
        for index in np.ndindex(*(1 if w else n for w, n in zip(whole, outputs[0].shape))):
            saved = forward.saved
            if forward.batch_dims and not forward.batched:
                saved = saved[tuple(i for i, is_shared in zip(index, shared) if is_shared)]
            key = tuple(slice(None) if w else i for w, i in zip(whole, index))
            self.call_back(np, example_of(inputs, key), example_of(outputs, key), saved)

    def build(self, inputs: Sequence[Var], like: Sequence[Var]) -> list[Var]:
        specs = [y._handle.spec.packed for y in like]
        return glue.host_op(
            DERIVATIVE_RULE, self, None, inputs, len(inputs), specs, self.shortcut()
        )

    def shortcut(self) -> bytes | None:
        return None

    def record(self, inputs: Sequence[Var], like: Sequence[Var]) -> list[Var]:
        """The same results as `build`, but made of built-in ops."""

        def call(arrays: list[Any], outputs: list[Any]) -> None:
            self.call_back(recording_numpy, arrays, outputs, NothingSaved())

        return record(call, inputs, len(inputs) - self.count_given(), like, self.batch_axes, 0)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return Rules(step, lambda inputs: self.record(inputs, step.outputs)).pull(cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return Rules(step, lambda inputs: self.record(inputs, step.outputs)).push(tangents)

    def for_another_run(self, task: Any, twins: dict[Op, Any]) -> tuple[Op, Any]:
        twin = copy.copy(self)
        twin.forward = twins.get(self.forward, self.forward)
        return twin, task and (task[0], twin.forward.saved, *task[2:])

    def is_linear(self, step: Step) -> bool:
        return not any(step.active[: -self.count_given()])

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        batched = copy.copy(self)
        batched.forward = batch.batched_ops.get(self.forward, self.forward)
        batched.extra_axes = (batched.forward is not self.forward, *self.extra_axes)
        like = [constant(0, (batch.size, *y._dims), y.dtype) for y in step.outputs]
        return batched.build(with_batch_axis(inputs, step, batch), like)


class BackwardCall(RuleCall):
    """`backward[input_index]`, for the cotangent of one output."""

    input_index: int
    out_index: int

    def role(self) -> str:
        return f"backward[{self.input_index}] (out_index {self.out_index})"

    def count_given(self) -> int:
        return 1

    def call_back(self, numpy: Any, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        callbacks: Any = self.forward.backward
        data = {
            "inputs": arrays[: len(callbacks)],
            "f_outputs": arrays[len(callbacks) : -1],
            "dout": arrays[-1],
            "out_index": self.out_index,
            "saved": saved,
        }
        self.invoke(callbacks[self.input_index], numpy, data, outputs)


class JointCall(RuleCall):
    """A `vjp` or a `jvp` callback: all derivatives at once, with None for those left out."""

    key: str  # "douts" or "tangents"
    given: list[bool]
    wanted: list[bool]

    def role(self) -> str:
        return "vjp" if self.key == "douts" else "jvp"

    def count_given(self) -> int:
        return sum(self.given)

    def shortcut(self) -> bytes | None:
        is_vjp = self.key == "douts"
        return shortcut_of(self.forward.vjp_callback, self.given, self.wanted) if is_vjp else None

    def call_back(self, numpy: Any, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        is_vjp, n_primals = self.key == "douts", len(self.given) + len(self.wanted)
        n_inputs = len(self.wanted if is_vjp else self.given)
        data = {
            "inputs": arrays[:n_inputs],
            "f_outputs": arrays[n_inputs:n_primals],
            self.key: spread(arrays[n_primals:], self.given),
            "saved": saved,
        }
        callback: Any = self.forward.vjp_callback if is_vjp else self.forward.jvp_callback
        self.invoke(callback, numpy, data, spread(outputs, self.wanted))
