"""`Program`: a recorded function as a value, and the recording that makes one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from .._graph import reads, tree
from .._graph.assumptions import Assumptions
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.flags import enable_grad
from .._graph.profile import current_profiles
from .._graph.spec import Array, Spec
from .._graph.var import Var, twin
from .._ops.views import constant
from .mapping import traced
from .subgraph import Subgraph


class Plan(NamedTuple):
    native: object
    address: int


def _new_plan(program: object, role: int, first_carry: int = 0, n_carries: int = 0) -> Plan:
    plan = Plan(*glue.plan(program, role, first_carry, n_carries))
    for report in current_profiles():
        report._plans.append(plan)
    return plan


class Program:
    """The ops of this thread's recording between `inputs` and `roots`, copied out of the graph.

    It never changes, and holds no Var. A transform of it builds its ops again in a new recording,
    and walks them as it would any graph.
    """

    def __init__(self, roots: Sequence[Var], inputs: Sequence[Var]) -> None:
        self.native, self.hosts = glue.program(roots, inputs)
        self.inputs: list[Spec] = [x._handle.spec for x in inputs]
        self.outputs: list[Spec] = [y._handle.spec for y in roots]
        self.calls_user_code = any(op.calls_user_code() for op, _ in self.hosts)
        self.reads_state = any(op.reads_state(task) for op, task in self.hosts)
        self.reads_saved = any(op.reads_saved() for op, _ in self.hosts)
        # The programs of its derivatives and batches, each with which of the outputs are not zero.
        self.derived: dict[Any, tuple[Program, list[bool]]] = {}

    def build(self, *groups: Sequence[Var]) -> list[Var]:
        """Build the program's ops in the graph, on these inputs."""
        return glue.build(self.native, [x for group in groups for x in group])

    def nbytes(self) -> int:
        """The bytes that it holds, with the programs of its loops and the plans that it has so
        far."""
        plans = [
            vars(self)[name].native for name in ("plan", "plan_for_call") if name in vars(self)
        ]
        inner = {getattr(op, "program", None) for op, _ in self.hosts}
        own = sum(map(glue.bytes_of, (self.native, *plans)))
        return own + sum(program.nbytes() for program in inner if type(program) is Program)

    def hosts_for_another_run(self) -> list[Any]:
        twins: dict[Any, Any] = {}
        return [op.for_another_run(task, twins) for op, task in self.hosts]

    def run(self, inputs: Sequence[Any]) -> list[Array]:
        """Run the program on arrays. The results are read-only."""
        # The last run has left the results of the user's code in ledgers.
        hosts = self.hosts_for_another_run() if self.calls_user_code else self.hosts
        return list(map(glue.value, glue.run(self.plan.native, list(inputs), hosts)))

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan for running the program by itself, with results that become Vars."""
        return _new_plan(self.native, lib.HG_WHOLE_RUN)

    @functools.cached_property
    def plan_for_call(self) -> Plan:
        return _new_plan(self.native, lib.HG_CALLED_BODY)

    def plan_for_loop(self, first_carry: int, n_carries: int, is_backward: bool = False) -> Plan:
        role = lib.HG_BACKWARD_BODY if is_backward else lib.HG_FORWARD_BODY
        return _new_plan(self.native, role, first_carry, n_carries)

    def reach(self, chosen: Sequence[bool], follow: int) -> list[bool]:
        """Which outputs depend on the chosen inputs."""
        with enable_grad():
            inputs = [traced(constant(0, spec.dims, spec.dtype)) for spec in self.inputs]
            outputs = self.build(inputs)
        subgraph = Subgraph(outputs, list(compress(inputs, chosen)), follow)
        return [root is not None for root in subgraph.roots]


class Recording:
    """A program being recorded. Within `scope`, ops on its inputs or on older Vars are traced."""

    def __init__(
        self,
        op: str,
        examples: Any,
        is_reused: bool = False,
        assumptions: Assumptions | None = None,
        is_loop_body: bool = False,
        is_closed: bool = False,
    ) -> None:
        """`examples` is a pytree of Vars. With `is_reused`, later runs will see other captured
        values. With `is_closed`, nothing is captured. Whoever gives `assumptions` must check
        them."""
        if not is_closed:
            glue.export_all()  # since a capture must be older than the recording
        self.inputs = tree.map_leaves(traced, examples)
        self.start, outer = lib.hg_next_serial(), reads.current_recording()
        self.is_nested = outer is not None  # if so, its program becomes part of a plan
        traced_before = self.start if is_reused else outer.traced_before if outer else 0
        self.state = reads.RecordingState(op, [], traced_before, is_loop_body, [], outer)
        entries = (reads.recordings, self.start, self.state), reads.assumptions_entry(assumptions)
        self.scope = glue.Scope(lib.HG_NO_GRAD | lib.HG_TAPING, 0, self.start, entries)
        self.captures: list[Var] = []
        self.drawn: list[Var] = []  # the values of its draws
        self.extra_inputs: list[Var] = []  # for the captures, then for the draws

    @property
    def draws(self) -> list[Any]:
        """How to make each random draw again: a `Draw`, or in a loop or `compile` a `Redraw`."""
        return [draw for _, draw in self.state.draws]

    def close_over(self, roots: Sequence[Var]) -> Subgraph:
        """Find what else the roots use, and fold the constants. Call this within `scope`."""
        drawn = self.drawn = [var for values, _ in self.state.draws for var in values]
        subgraph = Subgraph(roots, [*tree.leaves(self.inputs), *drawn], lib.HG_FOLLOW_RECORDING)
        others = subgraph.side_inputs()
        self.captures = [x for x in others if lib.hg_serial_of(x._handle) < self.start]
        self.extra_inputs = self.captures + drawn
        constants = [x for x in others if lib.hg_serial_of(x._handle) >= self.start]
        glue.evaluate([x for x in (*constants, *roots) if not x._handle.flags & reads.TRACED])
        return subgraph

    def program(self, roots: Sequence[Var]) -> Program:
        """The program from the captures, draws and inputs to `roots`. Call this within `scope`."""
        self.close_over(roots)
        return Program(roots, [*self.extra_inputs, *tree.leaves(self.inputs)])

    def extras(self) -> list[Var]:
        """The captures, and one draw of each kind. Call this after `scope`."""
        return self.captures + [draw.now() for draw in self.draws]


def record(op: str, function: Callable[..., Any], *groups: Any) -> tuple[Program, list[Var]]:
    """The program of a function of pytrees of Vars, and the further inputs that it takes first."""
    recording = Recording(op, groups)
    with recording.scope:
        program = recording.program(list(map(twin, tree.leaves(function(*recording.inputs)))))
    return program, recording.extras()


class ResultStructure:
    """The structure of a function's result, with the class `Var` for each array or number."""

    def __init__(self, op: str, result: Any) -> None:
        leaves = tree.leaves(result)
        is_value = [hasattr(x, "dtype") or type(x) in (int, float, complex) for x in leaves]
        self.nest = tree.refill(result, (Var if on else x for x, on in zip(leaves, is_value)))
        self.roots = [twin(as_var(x, op)) for x in compress(leaves, is_value)]
        self._is_flat = type(self.nest) is tuple and all(item is Var for item in self.nest)
        self._fill = tree.filler(self.nest, Var)
        # Of the results without axes, those that are arrays rather than scalars.
        self.arrays = [i for i, y in enumerate(self.roots) if y._is_array and not y._dims]

    def take_roots(self) -> list[Var]:
        roots, self.roots = self.roots, []
        return roots

    def fill(self, results: list[Var]) -> Any:
        for index in self.arrays:
            results[index]._is_array = True
        return tuple(results) if self._is_flat else self._fill(iter(results))
