"""The record that describes an op: what it is called, and how each transform passes through it."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .engine import checked, ffi, glue, lib
from .spec import Array, Dims, DType, pack

if TYPE_CHECKING:
    from .var import Var

# What a derivative rule reads. The engine frees every other value as soon as the op has run.
FIRST: int = lib.HG_READS_FIRST
SECOND: int = lib.HG_READS_SECOND
REST: int = lib.HG_READS_REST
OUTPUTS: int = lib.HG_READS_OUTPUTS
EVERYTHING = FIRST | SECOND | REST | OUTPUTS

Derivatives: TypeAlias = "Sequence[Var | None]"  # None stands for zeros


class Step(NamedTuple):
    """One node of the graph, as a transform meets it in a subgraph."""

    op: Op
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    active: tuple[int, ...]  # per input: whether it depends on what the transform is about
    params: tuple[int, ...]  # of a native op; see hg_kind
    task: Any  # the forward callback, while the engine still has it
    site: str | None  # the line that built it, under check_finite
    n_differentiable: int


class Batch:
    """One `vmap` in progress."""

    def __init__(self, size: int, outer: Batch | None = None) -> None:
        """With `outer`, this continues the same vmap inside the body of a loop."""
        self.size = size
        self.identity: object = outer.identity if outer else object()
        # The batched version of each op so far, by which a backward op finds its forward op.
        self.batched_ops: dict[Op, Any] = dict(outer.batched_ops) if outer else {}


class Op:
    """An operation's rules for reverse mode, forward mode and `vmap`. Rules take and return
    ordinary Vars, so every order and nesting follows from them.

    A derivative may come back in any shape and dtype that broadcasts against the right one:
    the walker sums, broadcasts and casts it.
    """

    __slots__ = ()
    name: str

    @property
    def has_pole(self) -> bool:
        """Whether its derivative can be infinite at a finite input."""
        return False

    def vjp(self, step: Step, cotangents: Derivatives) -> Sequence[Any]:
        """The cotangent of each active input."""
        raise self.no_rule()

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        """The tangent of each output."""
        raise self.no_rule()

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        """The outputs for a batch, which lies along a new first axis of each active input."""
        raise NotImplementedError

    def is_linear(self, step: Step) -> bool:
        """Whether the outputs are linear in the active inputs."""
        return False

    def for_another_run(self, task: Any, twins: dict[Any, Any]) -> tuple[Op, Any]:
        """This op and its task, copied if they hold state. `twins` maps the ops copied so far."""
        return self, task

    def prefers_reverse(self) -> bool:
        """Whether its forward mode has to be derived by recording, which not all code allows."""
        return False

    def calls_user_code(self) -> bool:
        return False

    def reads_state(self, task: Any) -> bool:
        """Whether it reads outside numbers that can change, and so must run when it is built."""
        return False

    def reads_saved(self) -> bool:
        """Whether it calls a rule of the user's, which may ask for what its forward saved."""
        return False

    def run(self, task: Any, inputs: list[Array], outputs: list[Array]) -> None:
        """Fill the outputs, if the engine asks the host to."""
        raise NotImplementedError

    def run_at(self, visit: Any, task: Any, inputs: list[Array], outputs: list[Array]) -> None:
        """`run` inside a program, which may run the op many times. See _program/ledger.py."""
        self.run(task, inputs, outputs)

    def no_rule(self) -> Exception:
        return NotImplementedError(
            f"{self.name}: this op has no derivative rule; give it one with jt.primitive or "
            "jt.numpy_code and jt.override, or stop the gradient before it with .detach()"
        )


class Rule:
    """The engine's record of an op. There is one per name, and it is never freed."""

    def __init__(self, name: str) -> None:
        self.native = checked(lib.hg_rule_new(name.encode(), len(_native_ops)))
        self.address = int(ffi.cast("uintptr_t", self.native))
        _native_ops.append(None)

    def declare(self, reads: Sequence[int], zeroed_outputs: bool = False) -> Rule:
        """`reads` is for the first, the second and the later inputs; the last entry repeats."""
        self.native.reads = [reads[min(index, len(reads) - 1)] for index in range(3)]
        self.native.outputs_start_as_zeros = zeroed_outputs
        return self


_native_ops: list[Op | None] = []
_rules: dict[str, Rule] = {}
glue.configure("ops", _native_ops)
glue.configure("step_type", Step)


def rule_named(name: str) -> Rule:
    """The `Rule` of this name, made on first use. Var's operators ask for theirs before the op that
    fills it in is defined."""
    return _rules.get(name) or _rules.setdefault(name, Rule(name))


def attach(
    rule: int, op: Op | None, arguments: Sequence[Var], kept: Sequence[Var], results: Sequence[Var]
) -> list[Var]:
    """Aliases of `results`, whose derivatives by `arguments` are those of `op`. The inputs of its
    step are `arguments`, `kept` and `results`, in this order. If `op` is None, the rule's
    `NativeOp` serves."""
    inputs = [*arguments, *kept, *results]
    return glue.host_op(rule, op, None, inputs, len(arguments), len(results)) if results else []


def spread(values: Iterable[Any], present: Sequence[Any], others: Sequence[Any] = ()) -> list[Any]:
    """Put `values` where `present` is true. The other entries are from `others`, or None."""
    supply = iter(values)
    fallbacks = others or itertools.repeat(None)
    return [next(supply) if is_present else other for is_present, other in zip(present, fallbacks)]


class NativeOp(Op):
    """An op that the engine computes. One object serves all its nodes.

    What `vjp` builds may depend only on the step's types, params and active inputs, and on whether
    it is recorded: the engine keeps it as a template (native/graph/templates.c).
    """

    def __init__(self, name: str, reads: Sequence[int] = (0,)) -> None:
        self.name = name
        self.rule = rule_named(name).declare(reads)
        self.native = self.rule.native
        _native_ops[self.native.host_id] = self


@functools.cache
def kernel_address(name: str) -> int:
    """The address of an `hg_native_kernel` that hatchgrad.h declares."""
    return int(ffi.cast("uintptr_t", ffi.addressof(lib, name)))


class HostOp(Op):
    """A built-in op with one output that NumPy computes. Its attributes are its parameters.

    If it names a native kernel, `compute` is that kernel's reference, and does what it declines.
    """

    def __init__(self, name: str, reads: Sequence[int] = (0,)) -> None:
        self.name = name
        self.rule = rule_named(name).declare(reads)
        self.rule.native.has_pure_kernels = True

    def compute(self, out: Array, *inputs: Array) -> None:
        raise NotImplementedError

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int] | None:
        """The address of an `hg_native_kernel` and then its params, or None. Ops with the same
        name, inputs, output type and params count as one, so the params must tell them apart."""
        return None

    def run(self, task: None, inputs: list[Array], outputs: list[Array]) -> None:
        with np.errstate(all="ignore"):  # native ops do not warn either
            self.compute(outputs[0], *inputs)

    def build(self, inputs: Sequence[Var], dims: Dims, dtype: DType) -> Var:
        specs, kernel = [pack(dims, dtype)], self.native_kernel(inputs)
        params = struct.pack(f"{len(kernel)}q", *kernel) if kernel else None
        return glue.host_op(self.rule.address, self, None, inputs, len(inputs), specs, params)[0]


class LinearHostOp(HostOp):
    """A host op that is linear in its one input, and treats leading axes as a batch."""

    def __call__(self, x: Var) -> Var:
        raise NotImplementedError

    def jvp(self, step: Step, tangents: Sequence[Any]) -> Derivatives:
        return [self(tangents[0])]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self(inputs[0])]

    def is_linear(self, step: Step) -> bool:
        return True
