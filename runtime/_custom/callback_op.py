"""The op behind `numpy_code`: how it runs, and which of its callbacks serves each derivative."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from .._graph.engine import glue
from .._graph.op import EVERYTHING, Batch, Derivatives, Op, Step, rule_named, spread
from .._graph.sites import describe_position
from .._graph.spec import Array, Dims, pack
from .._graph.var import Var
from .._ops.views import reshape, with_batch_axis
from .._program.ledger import Visit
from .._program.subgraph import transpose
from .calling import Callback, CallingOp, example_of, is_built_in, native_kernel_of
from .outside import reads_state
from .recording import transposing
from .rule_calls import DERIVATIVE_RULE, BackwardCall, JointCall

_MAX_NAMED_RULES = 512  # rules are never freed, and names could be made up without end


def _new_rule(name: str, is_impure: bool) -> int:
    rule = rule_named(name).declare([EVERYTHING])
    rule.native.is_impure = is_impure
    return rule.address


RULE = _new_rule("numpy_code", is_impure=True)
_users_rules: dict[str | None, int] = {None: RULE}  # by label
_built_in_rules: dict[str | None, int] = {}


def _rule_for(label: str | None, is_built_in: bool) -> int:
    """The address of the engine's rule for a label, which names the op in `dump_all_graphs`."""
    rules = _built_in_rules if is_built_in else _users_rules
    if label not in rules and (is_built_in or len(rules) < _MAX_NAMED_RULES):
        name = f"linalg.{label}" if is_built_in else f"numpy_code({label})"
        rules[label] = _new_rule(name, is_impure=not is_built_in)
    return rules.get(label, RULE)


@dataclass(frozen=True, slots=True)
class _ForEachExample:
    """The task of an op that loops over a batch. Any other op's task is the tuple `(forward,
    saved)`, which native/python/callbacks.c calls directly."""

    forward: Callback


_Task: TypeAlias = _ForEachExample | tuple[Callback, dict[Any, Any]]


def _forward_in(task: _Task) -> Callback:
    return task.forward if isinstance(task, _ForEachExample) else task[0]


class CallbackOp(CallingOp):
    """One `numpy_code` node. The engine holds the forward callback separately, as the node's
    *task*, so that it can drop the callback once it has run."""

    # native/python/plain_ops.c fills these slots itself, and leaves the other fields as they are.
    __slots__ = (
        *("__dict__", "__weakref__", "backward", "batch_dims", "code", "contiguous"),
        *("forward_name", "is_built_in", "label", "offset", "saved", "vjp_callback"),
    )
    saved: dict[Any, Any]  # when looping over a batch, one dict per example
    code: CodeType  # with `offset`, the user's code that built the op
    offset: int
    contiguous: bool
    jvp_callback: Callback | None = None
    batched = False
    batched_from: object = None  # for a batched copy, the identities of its source op and vmap

    @property
    def has_pole(self) -> bool:
        """Whether the op's rule divides by the gaps between eigenvalues or singular values."""
        return self.is_built_in and self.label in ("eig", "eigenpairs", "eigh", "svd")

    def __init__(self) -> None:
        self.label: str | None = None
        self.forward_name = "forward"
        self.backward: Sequence[Callback | None] | None = None
        self.vjp_callback: Callback | None = None
        self.is_built_in = False
        self.batch_dims: Dims = ()  # the leading axes that vmap has added

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label or f"numpy_code({self.forward_name})"

    @property
    def origin(self) -> str:
        return f"built at {describe_position(self.code, self.offset)}"

    @property
    def identity(self) -> object:
        """A key that is equal for the copies of this op that separate replays of one vmap make."""
        return self.batched_from or self

    @property
    def loops_over_batch(self) -> bool:
        return bool(self.batch_dims) and not self.batched

    def _task(self, forward: Callback) -> _Task:
        return _ForEachExample(forward) if self.loops_over_batch else (forward, self.saved)

    def build(self, forward: Callback, inputs: Sequence[Var], specs: list[bytes]) -> list[Var]:
        self.saved, self.is_built_in = {}, is_built_in(forward)
        rule, native_kernel = _rule_for(self.label, self.is_built_in), native_kernel_of(forward)
        return glue.host_op(
            rule, self, self._task(forward), inputs, len(inputs), specs, native_kernel
        )

    def _call(
        self, task: _Task, inputs: list[Array], outputs: list[Array], saved: dict[Any, Any]
    ) -> None:
        forward = _forward_in(task)
        if not self.loops_over_batch:
            self.invoke(forward, {"inputs": inputs, "saved": saved}, outputs)
            return
        for index in np.ndindex(*self.batch_dims):
            saved[index] = {}
            data = {"inputs": example_of(inputs, index), "saved": saved[index]}
            self.invoke(forward, data, example_of(outputs, index))

    def run(self, task: _Task, inputs: list[Array], outputs: list[Array]) -> None:
        self._call(task, inputs, outputs, self.saved)

    def run_at(
        self, visit: Visit | None, task: _Task, inputs: list[Array], outputs: list[Array]
    ) -> None:
        if visit is None:
            self._call(task, inputs, outputs, {})
        else:
            visit.call_once(
                self.identity, functools.partial(self._call, task, inputs, outputs), outputs
            )
            visit.require_repeatable(self, inputs, outputs)

    def for_another_run(self, task: _Task, twins: dict[Any, Any]) -> tuple[Op, Any]:
        twins[self] = twin = copy.copy(self)
        twin.saved = {}
        return twin, twin._task(_forward_in(task))

    def calls_user_code(self) -> bool:
        return not self.is_built_in

    def reads_state(self, task: _Task) -> bool:
        return not self.is_built_in and reads_state(_forward_in(task))

    def unwritten_error(self, index: int) -> Exception:
        return RuntimeError(
            f"{self.name}, {self.origin}: the forward callback left output {index} unwritten; "
            "write into it with `out[...] = value`, since `out = value` only rebinds the name"
        )

    def no_rule(self) -> Exception:
        return NotImplementedError(
            f"{self.name}, {self.origin}: this op has no backward rule; give it backward=[...], "
            'vjp=, backward="auto" or backward="numeric", or .detach() its inputs'
        )

    def _has_reverse_rule(self) -> bool:
        return self.backward is not None or self.vjp_callback is not None

    def _joint(
        self,
        step: Step,
        derivatives: Derivatives,
        wanted: list[bool],
        *,
        is_vjp: bool,
        recorded: bool,
    ) -> Derivatives:
        like = [x for x, on in zip(step.inputs if is_vjp else step.outputs, wanted) if on]
        if not like:
            return [None] * len(wanted)
        call = JointCall()
        call.forward, call.is_vjp, call.wanted = self, is_vjp, wanted
        call.given = [derivative is not None for derivative in derivatives]
        inputs = [*step.inputs, *step.outputs, *(d for d in derivatives if d is not None)]
        return spread((call.record if recorded else call.build)(inputs, like), wanted)

    def _pull(self, step: Step, cotangents: Derivatives, recorded: bool = False) -> Derivatives:
        inputs, outputs, active = step.inputs, step.outputs, step.active
        if self.backward is None:
            wanted = list(map(bool, active))
            return self._joint(step, cotangents, wanted, is_vjp=True, recorded=recorded)
        gradients: list[Var | None] = [None] * len(inputs)
        for out_index, cotangent in enumerate(cotangents):
            for index, callback in enumerate(self.backward):
                if cotangent is None or callback is None or not active[index]:
                    continue
                call = BackwardCall()
                call.forward, call.input_index, call.out_index = self, index, out_index
                make = call.record if recorded else call.build
                (term,) = make((*inputs, *outputs, cotangent), [inputs[index]])
                total = gradients[index]
                gradients[index] = term if total is None else total + term
        return gradients

    def _push(self, step: Step, tangents: Derivatives, recorded: bool = False) -> Derivatives:
        wanted = [y._handle.spec.is_inexact for y in step.outputs]
        return self._joint(step, tangents, wanted, is_vjp=False, recorded=recorded)

    def _transposed(
        self, rule: Callable[..., Derivatives], step: Step, domain: Derivatives, values: Derivatives
    ) -> Derivatives:
        with transposing():
            return transpose(functools.partial(rule, step, recorded=True), domain, values)

    def vjp(self, step: Step, cotangents: Derivatives) -> Derivatives:
        if self._has_reverse_rule():
            return self._pull(step, cotangents)
        if self.jvp_callback is None:
            raise self.no_rule()
        primals = [x if on else None for x, on in zip(step.inputs, step.active)]
        return self._transposed(self._push, step, primals, cotangents)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        if self.jvp_callback is not None:
            return self._push(step, tangents)
        if not self._has_reverse_rule():
            raise self.no_rule()
        restricted = step._replace(active=tuple(tangent is not None for tangent in tangents))
        return self._transposed(self._pull, restricted, step.outputs, tangents)

    def is_linear(self, step: Step) -> bool:
        """Whether the op can be transposed. An op that a rule passes `dout` to is assumed to be
        linear."""
        return self._has_reverse_rule()

    def prefers_reverse(self) -> bool:
        return self.jvp_callback is None

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        batch.batched_ops[self] = batched = copy.copy(self)
        batched.batch_dims = (batch.size, *self.batch_dims)
        batched.batched_from = self.identity, batch.identity
        forward: Any = _forward_in(step.task)
        if self.is_built_in and forward._for_first_input and not any(step.active[1:]):
            results: list[Var] = forward._for_first_input(*inputs)
            return results
        specs = [pack((batch.size, *y._dims), y.dtype) for y in step.outputs]
        return batched.build(forward, self._batched_inputs(step, inputs, batch), specs)

    def _batched_inputs(self, step: Step, inputs: Sequence[Var], batch: Batch) -> list[Var]:
        """The batched op's inputs. In a loop over examples, shared ones get an axis of size 1."""
        if self.batched:
            return with_batch_axis(inputs, step, batch)
        return [x if on else reshape(x, (1, *x._dims)) for x, on in zip(inputs, step.active)]


glue.configure_plain_ops(CallbackOp, BackwardCall, JointCall, _users_rules, DERIVATIVE_RULE)
