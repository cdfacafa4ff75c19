"""The walkers: reverse mode, forward mode and batching, over a tape from the engine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from .._core.engine import glue, lib
from .._core.flags import enable_grad, flags, no_grad
from .._core.op import Batch, Derivatives, Step
from .._core.reads import LeftGraphError
from .._core.var import Var, identity
from .._core.watch import blaming
from .._ops.reductions import conform
from .._ops.views import Piece, write, zeros_for


class _Scattered:
    """A cotangent of which some terms are pieces, to be added up in one op."""

    def __init__(self, like: Var, dense: Var | None) -> None:
        self.like = like
        self.dense = dense
        self.pieces: list[Piece] = []

    def __add__(self, term: Var) -> _Scattered:
        self.dense = term if self.dense is None else self.dense + term
        return self

    def total(self) -> Var:
        base = zeros_for(self.like) if self.dense is None else self.dense
        return write(base, self.pieces, add=True)


def _apply_at_site(rule: Callable[[Step, Any], Any], step: Step, derivatives: Derivatives) -> Any:
    line = str(step.site).rpartition("built at ")[2]
    with blaming(f"in the derivative of {step.op.name}, built at {line}"):
        return rule(step, derivatives)


class Tape:
    """The ops on the paths from `sources` to `roots`. It keeps what their rules need."""

    def __init__(
        self, roots: Sequence[Var], sources: Sequence[Var], follow: int = lib.HG_FOLLOW_GRADIENTS
    ) -> None:
        self.steps, ends = glue.tape(roots, sources, follow)
        # The steps know each var by a Var of their own. None marks an end that no path joins.
        self.roots = ends[: len(roots)]
        self.sources = ends[len(roots) :]

    def pull_back(self, seeds: Derivatives) -> list[Var | None]:
        """The cotangent of each source, given those of the roots."""
        cotangents: dict[Var | None, Any] = {}
        for root, seed in zip(self.roots, seeds):
            if root is not None and seed is not None:
                cotangents[root] = cotangents[root] + seed if root in cotangents else seed
        kept = set(self.sources)

        def take(var: Var | None) -> Any:
            total = cotangents.pop(var, None)
            if type(total) is _Scattered:
                total = total.total()
            if var in kept:
                cotangents[var] = total
            return total

        for step in reversed(self.steps):
            op, inputs, outputs, active, _, _, site, _ = step
            if len(outputs) == 1 and type(cotangents.get(y := outputs[0])) is Var and y not in kept:
                arrived = [cotangents.pop(y)]  # the usual case of `take`, without the call
            else:
                arrived = list(map(take, outputs))
                if all(cotangent is None for cotangent in arrived):
                    continue
            terms = op.vjp(step, arrived) if site is None else _apply_at_site(op.vjp, step, arrived)
            index = -1
            for term in terms:  # a counter costs less than zip or enumerate on such short lists
                index += 1
                if term is None or not active[index]:
                    continue
                total = cotangents.get(x := inputs[index])
                if type(term) is Piece:
                    if type(total) is not _Scattered:
                        total = cotangents[x] = _Scattered(x, total)
                    total.pieces.append(term)
                    continue
                if term._handle.spec is not x._handle.spec:
                    term = conform(term, x)
                cotangents[x] = term if total is None else total + term
        return list(map(take, self.sources))

    def push_forward(self, seeds: Derivatives) -> list[Var | None]:
        """The tangent of each root, given those of the sources."""
        tangents = {x: seed for x, seed in zip(self.sources, seeds) if x is not None}
        for step in self.steps:
            arrived = [tangents.get(x) if on else None for x, on in zip(step.inputs, step.active)]
            if all(tangent is None for tangent in arrived):
                continue
            rule = step.op.jvp
            results = _apply_at_site(rule, step, arrived) if step.site else rule(step, arrived)
            for y, tangent in zip(step.outputs, results):
                if tangent is not None and y._handle.spec.is_inexact:
                    tangents[y] = conform(tangent, y)
        return [None if root is None else tangents.get(root) for root in self.roots]

    def side_inputs(self) -> list[Var]:
        """What the steps use that does not depend on the sources."""
        pairs = (pair for step in self.steps for pair in zip(step.inputs, step.active))
        return list(dict.fromkeys(x for x, is_active in pairs if not is_active))

    def replay_batched(
        self, batches: Sequence[Var], size: int, side_inputs: Sequence[Var] = ()
    ) -> list[Var | None]:
        """The batch for each root, given those for the sources, and maybe other side inputs."""

        def like(original: Var, replayed: Var) -> Var:
            return replayed.detach().stop_grad() if original.is_stop_grad() else replayed

        batch, grad_mode = Batch(size), no_grad if flags.no_grad else enable_grad
        values = {x: like(x, given) for x, given in zip(self.sources, batches) if x is not None}
        values.update(zip(self.side_inputs() if side_inputs else (), side_inputs))
        for step in self.steps:
            inputs = [values.get(x, x) for x in step.inputs]
            site = blaming(step.site) if step.site else contextlib.nullcontext()
            with grad_mode() if step.n_differentiable else no_grad(), site:
                outputs = step.op.batch(step, inputs, batch)
            values.update(zip(step.outputs, map(like, step.outputs, outputs)))
        return [None if root is None else values[root] for root in self.roots]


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
    tape = Tape([y for y, _ in pairs], [probe for probe in probes if probe is not None])
    for step in tape.steps:
        if not step.op.is_linear(step):
            raise LeftGraphError(
                f"a rule applies {step.op.name} to dout, which is not linear in it"
            )
    adjoints = iter(tape.pull_back([conform(value, y) for y, value in pairs]))
    return [None if probe is None else next(adjoints) for probe in probes]


def or_zeros(derivatives: Derivatives, variables: Sequence[Var]) -> list[Var]:
    """A Var of its own for each derivative, so that changing one changes no other."""
    results = []
    for derivative, x in zip(derivatives, variables):
        results.append(identity(zeros_for(x) if derivative is None else derivative))
        results[-1]._handle.is_array = x._handle.is_array
    return results
