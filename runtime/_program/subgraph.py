"""The walkers: reverse mode, forward mode and batching, over a subgraph from the engine."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, ParamSpec

import numpy as np

from .._graph import reads
from .._graph.convert import as_var
from .._graph.engine import glue, lib
from .._graph.flags import enable_grad, flags, no_grad
from .._graph.op import Batch, Derivatives, Op, Step, spread
from .._graph.reads import TRACED, LeftGraphError
from .._graph.spec import DTYPE_CODES, DTYPES
from .._graph.var import Var, identity
from .._graph.watch import blaming
from .._ops.elementwise import where
from .._ops.kernels import numpy_kernel
from .._ops.reductions import conform
from .._ops.ufuncs import add
from .._ops.views import zeros_for
from .parts import add_parts, transpose_parts

P = ParamSpec("P")
_HAS_POLE = operator.attrgetter("has_pole")


def _all_at_once(walk: Callable[P, list[Var | None]]) -> Callable[P, list[Var | None]]:
    """Make a walk lazy even in eager mode, where derivatives could not be overwritten in place."""

    @functools.wraps(walk)
    def lazily(*args: P.args, **kwargs: P.kwargs) -> list[Var | None]:
        if not lib.hg_mode() & lib.HG_EAGER:
            return walk(*args, **kwargs)
        with glue.Scope(lib.HG_EAGER, 0):
            results = walk(*args, **kwargs)
        glue.evaluate([y for y in results if y is not None and not y._handle.flags & TRACED])
        return results

    return lazily


def _apply_at_site(rule: Callable[[Step, Any], Any], step: Step, derivatives: Derivatives) -> Any:
    line = str(step.site).rpartition("built at ")[2]
    with blaming(f"in the derivative of {step.op.name}, built at {line}"):
        return rule(step, derivatives)


# What the reverse walker, native/python/walk.c, builds its sums with.
for _dtype in (dtype for dtype in DTYPES if dtype.kind in "fc"):
    add.native.by_dtype[DTYPE_CODES[_dtype]] = numpy_kernel(np.add, (_dtype,) * 3)
glue.configure("add", add.rule.address)
glue.configure("add_parts", add_parts)
glue.configure("transpose_parts", transpose_parts)
glue.configure("conform", conform)
glue.configure("pull_at_site", lambda step, given: _apply_at_site(step.op.vjp, step, given))


class ChecksCotangent(Op):
    """An op whose first input has a derivative only for some uses, which its cotangent tells apart.
    Forward mode has no cotangents, so it pulls a random one back to that input."""

    def check(self, x: Var, cotangent: Var) -> Var:
        """A true scalar. Computing it raises if `x` is used in a way that has no derivative."""
        raise NotImplementedError


def _random_like(x: Var, rng: np.random.Generator) -> Var:
    real, imaginary = rng.standard_normal((2, *x._dims))
    return as_var(np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype))


class Subgraph:
    """The ops on the paths from `sources` to `roots`. It keeps what their rules need."""

    def __init__(
        self,
        roots: Sequence[Var],
        sources: Sequence[Var],
        follow: int = lib.HG_FOLLOW_GRADIENTS,
        since: int = 0,
        tape: Any = None,
    ) -> None:
        """Leave out the ops before the serial `since`, and unroll any tape other than `tape`."""
        self._native, self.tape = glue.Subgraph(roots, sources, follow, since), tape
        if others := self._native.tapes() - {tape}:
            for other in others:
                other.unroll()
            self._native = glue.Subgraph(roots, sources, follow, since)
        ends = self._native.ends()
        # The steps know each var by a Var of their own. None marks an end that no path joins.
        self.roots = ends[: len(roots)]
        self.sources = ends[len(roots) :]

    def unroll(self) -> None:
        """Make sure that its steps are ordinary ops."""

    @functools.cached_property
    def steps(self) -> list[Step]:
        return self._native.steps()

    @_all_at_once
    def pull_back(self, seeds: Derivatives, so_far: Derivatives = ()) -> list[Var | None]:
        """The cotangent of each source, given those of the roots, and added to any `so_far`."""
        return self._native.pull_back(seeds, so_far)

    def _last_uses(self) -> dict[Var, Step]:
        """The last step that uses each var. After it, a walker can free what it made for the
        var."""
        roots = set(self.roots)
        uses = {x: step for step in self.steps for x in step.inputs}
        return {x: step for x, step in uses.items() if x not in roots}

    @_all_at_once
    def push_forward(self, seeds: Derivatives) -> list[Var | None]:
        """The tangent of each root, given those of the sources."""
        tangents = {x: seed for x, seed in zip(self.sources, seeds) if x is not None}
        last_uses = self._last_uses()
        for step in self.steps:
            arrived = [tangents.get(x) if on else None for x, on in zip(step.inputs, step.active)]
            for x in step.inputs:
                if last_uses.get(x) is step:
                    tangents.pop(x, None)
            if all(tangent is None for tangent in arrived):
                continue
            rule = step.op.jvp
            results = _apply_at_site(rule, step, arrived) if step.site else rule(step, arrived)
            for y, tangent in zip(step.outputs, results):
                if tangent is not None and y._handle.spec.is_inexact:
                    tangents[y] = conform(tangent, y)
        return self._checked([None if root is None else tangents.get(root) for root in self.roots])

    def _checked(self, tangents: list[Var | None]) -> list[Var | None]:
        """The roots' tangents, made to wait for the checks of each `ChecksCotangent` op."""
        checks = [(s.op, s.inputs[0]) for s in self.steps if isinstance(s.op, ChecksCotangent)]
        if not checks:
            return tangents
        roots = [y for y, dy in zip(self.roots, tangents) if y is not None and dy is not None]
        subgraph, rng = Subgraph(roots, [x for _, x in checks]), np.random.default_rng(0)
        with no_grad():
            cotangents = subgraph.pull_back([_random_like(y, rng) for y in roots])
            verdicts = [op.check(x, g) for (op, x), g in zip(checks, cotangents) if g is not None]
        for verdict in verdicts:
            tangents = [None if dy is None else where(verdict, dy, 0) for dy in tangents]
        return tangents

    def ops(self) -> set[Op]:
        """The set of the steps' ops, which is far cheaper to get than the steps."""
        return self._native.ops()

    def has_pole(self) -> bool:
        """Whether computing a derivative along this subgraph can raise an alarm."""
        return any(map(_HAS_POLE, self._native.ops()))

    def side_inputs(self) -> list[Var]:
        """What the steps use that does not depend on the sources."""
        return self._native.side_inputs()

    def replay_batched(self, batches: Sequence[Var], batch: Batch) -> list[Var | None]:
        """The batch for each root, given those for the sources."""

        def like(original: Var, replayed: Var) -> Var:
            return replayed.detach().stop_grad() if original.is_stop_grad() else replayed

        grad_mode, last_uses = no_grad if flags.no_grad else enable_grad, self._last_uses()
        values = {x: like(x, given) for x, given in zip(self.sources, batches) if x is not None}
        for step in self.steps:
            inputs = [values.get(x, x) for x in step.inputs]
            for x in step.inputs:
                if last_uses.get(x) is step:
                    values.pop(x, None)
            site = blaming(step.site) if step.site else contextlib.nullcontext()
            with grad_mode() if step.n_differentiable else no_grad(), site:
                outputs = step.op.batch(step, inputs, batch)
            values.update(zip(step.outputs, map(like, step.outputs, outputs)))
        return [None if root is None else values[root] for root in self.roots]


class Linearised:
    """A function of Vars, called once so that its derivatives by the active ones can be taken."""

    def __init__(
        self,
        function: Callable[[list[Var]], Derivatives],
        inputs: Sequence[Var],
        active: Sequence[int],
    ) -> None:
        self.active = active
        with enable_grad():
            # Fresh Vars keep this level apart from any other that uses the same inputs.
            fresh = [identity(x) if on else x for x, on in zip(inputs, active)]
            self.sources = list(compress(fresh, active))
            with reads.differentiating(self.sources):
                self.results: Sequence[Any] = function(fresh)
        self.present = [y is not None for y in self.results]
        self.subgraph = Subgraph([y for y in self.results if y is not None], self.sources)

    def pull(self, cotangents: Derivatives) -> list[Var | None]:
        return spread(
            self.subgraph.pull_back(list(compress(cotangents, self.present))), self.active
        )

    def push(self, tangents: Derivatives) -> list[Var | None]:
        return spread(
            self.subgraph.push_forward(list(compress(tangents, self.active))), self.present
        )


def transpose(
    linear_map: Callable[[Derivatives], Derivatives], domain: Derivatives, values: Derivatives
) -> list[Var | None]:
    """Apply to `values` the adjoint of a linear map whose arguments are typed like `domain`.

    This turns a reverse rule into a forward rule, and back.
    """
    with enable_grad():
        probes = [
            identity(zeros_for(x)) if x is not None and x._handle.spec.is_inexact else None
            for x in domain
        ]
        images = linear_map(probes)
    pairs = [(y, value) for y, value in zip(images, values) if y is not None and value is not None]
    subgraph = Subgraph([y for y, _ in pairs], [probe for probe in probes if probe is not None])
    for step in subgraph.steps:
        if not step.op.is_linear(step):
            raise LeftGraphError(
                f"a rule applies {step.op.name} to dout, which is not linear in it"
            )
    adjoints = iter(subgraph.pull_back([conform(value, y) for y, value in pairs]))
    return [None if probe is None else next(adjoints) for probe in probes]


def or_zeros(derivatives: Derivatives, variables: Sequence[Var]) -> list[Var]:
    """A Var of its own for each derivative, so that changing one changes no other."""
    results = []
    for derivative, x in zip(derivatives, variables):
        results.append(identity(zeros_for(x) if derivative is None else derivative))
        results[-1]._is_array = x._is_array
    return results
