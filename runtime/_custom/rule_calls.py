"""The nodes that run a `numpy_code` op's derivative callbacks.

Such a node calls its callback on real arrays. When the node is itself differentiated, the callback
is recorded.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.engine import glue
from .._graph.op import EVERYTHING, Batch, Derivatives, Op, Step, rule_named, spread
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.views import constant, with_batch_axis
from .._program.ledger import Visit
from .._program.subgraph import Linearised
from . import outside
from .calling import CallingOp, example_of, native_kernel_of
from .recording import NothingSaved, record

if TYPE_CHECKING:
    from .callback_op import CallbackOp

DERIVATIVE_RULE = (
    rule_named("numpy_code derivative").declare([EVERYTHING], zeroed_outputs=True).address
)


class RuleCall(CallingOp):
    """One call of a derivative callback. Its inputs are the forward's inputs and outputs, then the
    tangents or cotangents that were given."""

    __slots__ = ("__dict__", "forward")  # native/python/plain_rules.c fills the slots itself
    forward: CallbackOp
    extra_axes: tuple[bool, ...] = ()  # for each later vmap, whether it batched the forward too

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.role()} of {self.forward.name}"

    @property
    def origin(self) -> str:
        return self.forward.origin

    @property
    def contiguous(self) -> bool:
        return self.forward.contiguous

    @property
    def callback(self) -> Any:
        raise NotImplementedError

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

    def call_back(self, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        raise NotImplementedError

    def reads_state(self, task: Any) -> bool:
        return self.calls_user_code() and outside.reads_state(self.callback)

    def reads_saved(self) -> bool:
        return self.calls_user_code()

    def run(self, task: Any, inputs: list[Array], outputs: list[Array]) -> None:
        self._call(inputs, outputs, self.forward.saved)

    def run_at(
        self, visit: Visit | None, task: Any, inputs: list[Array], outputs: list[Array]
    ) -> None:
        self._call(inputs, outputs, {} if visit is None else visit.saved_by(self.forward))

    def _call(self, inputs: list[Array], outputs: list[Array], all_saved: dict[Any, Any]) -> None:
        forward, in_forward = self.forward, self.batch_axes
        if not in_forward or (forward.batched and (all(in_forward) or not all_saved)):
            self.call_back(inputs, outputs, all_saved)
            return
        # What was saved fits only the batch that the forward saw, so other axes are looped over.
        is_looped = [not (forward.batched and on) for on in in_forward]
        sizes = np.broadcast_shapes(*(x.shape[: len(is_looped)] for x in inputs))
        # The gradient of an input that the examples share is the sum of theirs.
        is_summed = [y.shape[: len(sizes)] != sizes for y in outputs]
        for index in np.ndindex(*(size if on else 1 for size, on in zip(sizes, is_looped))):
            saved = all_saved
            if forward.loops_over_batch:
                saved = saved[tuple(compress(index, in_forward))]
            key = tuple(i if on else slice(None) for i, on in zip(index, is_looped))
            totals = example_of(outputs, key)
            terms = [np.zeros_like(y) if on else y for y, on in zip(totals, is_summed)]
            self.call_back(example_of(inputs, key), terms, saved)
            for total, term in compress(zip(totals, terms), is_summed):
                total += term

    def build(self, inputs: Sequence[Var], like: Sequence[Var]) -> list[Var]:
        specs = [y._handle.spec.packed for y in like]
        return glue.host_op(
            DERIVATIVE_RULE, self, None, inputs, len(inputs), specs, self.native_kernel()
        )

    def native_kernel(self) -> bytes | None:
        return None

    def record(self, inputs: Sequence[Var], like: Sequence[Var]) -> list[Var]:
        """Give the results of `build` as a graph of built-in ops, by recording the callback."""

        def call(arrays: list[Any], outputs: list[Any]) -> None:
            self.call_back(arrays, outputs, NothingSaved())

        n_primals = len(inputs) - self.count_given()
        primals = inputs[:n_primals]
        outside.compute_forward_first(self.callback, primals)
        results = record(call, inputs, n_primals, like, self.batch_axes, blank=0)
        return outside.guard_recording(self.forward, self.callback, primals, results)

    def _recorded(self, step: Step) -> Linearised:
        return Linearised(
            lambda inputs: self.record(inputs, step.outputs), step.inputs, step.active
        )

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        return self._recorded(step).pull(cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        return self._recorded(step).push(tangents)

    def for_another_run(self, task: Any, twins: dict[Any, Any]) -> tuple[Op, Any]:
        twin = copy.copy(self)
        twin.forward = twins.get(self.forward, self.forward)
        if task is None:
            return twin, None
        callback, _saved, *details = task  # only a call that was built in C has one
        return twin, (callback, twin.forward.saved, *details)

    def is_linear(self, step: Step) -> bool:
        return not any(step.active[: -self.count_given()])

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        batched = copy.copy(self)
        batched.forward = batch.batched_ops.get(self.forward, self.forward)
        batched.extra_axes = (batched.forward is not self.forward, *self.extra_axes)
        like = [constant(0, (batch.size, *y._dims), y.dtype) for y in step.outputs]
        return batched.build(with_batch_axis(inputs, step, batch), like)


class BackwardCall(RuleCall):
    """A call of `backward[input_index]`, for the cotangent of one output."""

    __slots__ = ("input_index", "out_index")
    input_index: int
    out_index: int

    @property
    def callback(self) -> Any:
        return (self.forward.backward or ())[self.input_index]

    def role(self) -> str:
        return f"backward[{self.input_index}] (out_index {self.out_index})"

    def count_given(self) -> int:
        return 1

    def call_back(self, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        n_inputs = len(self.forward.backward or ())
        data = {
            "inputs": arrays[:n_inputs],
            "f_outputs": arrays[n_inputs:-1],
            "dout": arrays[-1],
            "out_index": self.out_index,
            "saved": saved,
        }
        self.invoke(self.callback, data, outputs)


class JointCall(RuleCall):
    """A call of the `vjp` or `jvp` callback, which computes all derivatives at once. `given` marks
    the derivatives that it gets, and `wanted` those that it writes; the others are None."""

    __slots__ = ("given", "wanted")
    is_vjp = True
    given: Sequence[bool]
    wanted: Sequence[bool]

    @property
    def callback(self) -> Any:
        return self.forward.vjp_callback if self.is_vjp else self.forward.jvp_callback

    def role(self) -> str:
        return "vjp" if self.is_vjp else "jvp"

    def count_given(self) -> int:
        return sum(self.given)

    def native_kernel(self) -> bytes | None:
        if not self.is_vjp:
            return None
        return native_kernel_of(self.forward.vjp_callback, self.given, self.wanted)

    def call_back(self, arrays: list[Any], outputs: list[Any], saved: Any) -> None:
        is_vjp, n_primals = self.is_vjp, len(self.given) + len(self.wanted)
        n_inputs = len(self.wanted if is_vjp else self.given)
        data = {
            "inputs": arrays[:n_inputs],
            "f_outputs": arrays[n_inputs:n_primals],
            "douts" if is_vjp else "tangents": spread(arrays[n_primals:], self.given),
            "saved": saved,
        }
        self.invoke(self.callback, data, spread(outputs, self.wanted))
