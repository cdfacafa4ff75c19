"""Finds the op behind a failed check, by checking each custom op on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .._checks.differences import Differences
from .._custom.callback_op import CallbackOp
from .._custom.rule_calls import RuleCall
from .._graph import reads
from .._graph.convert import as_var
from .._graph.engine import lib
from .._graph.op import Batch, Op, Step
from .._graph.spec import Array
from .._graph.var import Var
from .._program.mapping import traced
from .._program.subgraph import Subgraph, or_zeros
from ._verdicts import Precision, judge, project, random_direction, random_like, slopes

_MOST_ELEMENTS = 1000  # of a gradient, that are compared with differences one at a time


def worst_gradient_element(
    loss: Callable[[Array], float], x: Array, gradient: Array, relative_step: float
) -> str:
    """Describe the element at which `gradient` is furthest from differences of `loss`."""
    step = relative_step * (float(abs(x).max()) or 1.0)
    differences = Differences(lambda point: [np.asarray(loss(point))], x)
    found = []
    for flat in np.unique(np.linspace(0, x.size - 1, _MOST_ELEMENTS).astype(int)):
        index = tuple(map(int, np.unravel_index(flat, x.shape)))
        expected = differences.gradient_element([np.ones(())], index, step)
        found.append((np.nan_to_num(abs(gradient[index] - expected), nan=np.inf), index, expected))
    _, index, expected = max(found, key=lambda entry: entry[0])
    return f"worst element {index}: got {gradient[index]:.6g}, differences give {expected:.6g}"


def worst_element(got: Array, expected: Array, source: str = "differences give") -> str:
    errors = np.nan_to_num(abs(got - expected), nan=np.inf)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    return f"worst element {index}: got {got[index]:.6g}, {source} {expected[index]:.6g}"


def _fault(x: Var, y: Var, mode: str, precision: Precision, rng: np.random.Generator) -> str | None:
    """Check the derivative of `y` by `x`, two Vars of a traced graph that can be replayed."""
    replay, subgraph, point = (
        Subgraph([y], [x], lib.HG_FOLLOW_TRACES),
        Subgraph([y], [x]),
        reads.peek(x),
    )

    def evaluate(moved: Array) -> list[Array]:
        (batch,) = replay.replay_batched([as_var(moved[None])], Batch(1))
        return [reads.peek(y) if batch is None else reads.peek(batch)[0, ...]]

    direction, weights = random_direction(rng, point), random_like(rng, y)
    estimates = (slope for (slope,) in slopes(evaluate, point, direction, precision))
    if mode == "fwd":
        tangent = reads.peek(or_zeros(subgraph.push_forward([as_var(direction)]), [y])[0])
        outcome, slope = judge(tangent, estimates, precision)
        return worst_element(tangent, slope.value) if outcome == "differs" else None
    gradient = reads.peek(or_zeros(subgraph.pull_back([as_var(weights)]), [x])[0])
    outcome, slope = judge(project(gradient, direction), estimates, precision, weights)
    if outcome != "differs":
        return None
    return worst_gradient_element(
        lambda p: project(weights, evaluate(p)[0]), point, gradient, max(slope.step, precision.step)
    )


def _faults(steps: Sequence[Step], mode: str, precision: Precision) -> Iterator[tuple[Step, str]]:
    rng = np.random.default_rng(0)
    made_in = {y: number for number, step in enumerate(steps) for y in step.outputs}
    for step in steps:
        if not hasattr(step.op, "origin"):  # it is one of the elementary ops
            continue
        # A later input is tried first, because it may itself depend on an earlier one.
        moving = dict.fromkeys(x for x, on in zip(step.inputs, step.active) if on and x.size)
        for x in sorted(moving, key=lambda x: -made_in.get(x, -1)):
            for out_index, y in enumerate(step.outputs):
                # An op with no forward rule of its own has its fault in the reverse one.
                own_mode = "rev" if step.op.prefers_reverse() else mode
                is_differentiable = y.dtype.kind in "fc" and not y.is_stop_grad()
                if is_differentiable and (fault := _fault(x, y, own_mode, precision, rng)):
                    places = zip(step.inputs, step.active)
                    inputs = " or ".join(
                        str(i) for i, (v, on) in enumerate(places) if on and v is x
                    )
                    yield (
                        step,
                        f"{step.op.name} ({step.op.origin}), input {inputs}, "
                        f"out_index {out_index}; {fault}",
                    )


def _is_linalg(op: Op) -> bool:
    """Whether `op` is one of linalg's. Those are never blamed, since differences may break the
    symmetry that they expect of an input."""
    owner = op.forward if isinstance(op, RuleCall) else op
    return isinstance(owner, CallbackOp) and owner.is_built_in


def blame(
    function: Callable[..., list[Var]], arrays: Sequence[Array], mode: str, precision: Precision
) -> str:
    """Find the op of `function` that has a wrong rule, and return a sentence about it."""
    examples = [traced(as_var(x)) for x in arrays]
    with reads.showing_examples():
        steps = Subgraph(function(*examples), examples).steps
        for step, fault in _faults(steps, mode, precision):
            if not _is_linalg(step.op):
                return f"The op at fault is {fault}."
    return (
        "Every custom op passes on its own. Look for detach, stop_grad or a plain value in the "
        "function, a kink or tie at this point, or an op that expects a symmetric input."
    )
