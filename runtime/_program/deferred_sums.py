"""Takes the costly terms out of the sums that a loop's gradient keeps for its constants.

A matrix that multiplies a vector at each step gets an outer product added to its cotangent at each
step, which is a pass over all of it. Instead, the backward body can give the two vectors as rows,
and one matrix product of their stacks then gives the whole sum. Likewise one scatter can add what
all steps have gathered from a table, which leaves the body small enough for the loop machine.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .._graph.engine import lib
from .._graph.op import Step
from .._graph.spec import Dims
from .._graph.var import Var
from .._ops.elementwise import chain, chain_both
from .._ops.gather import Picks, gather, scatter_add
from .._ops.products import Factors
from .._ops.ufuncs import add
from .._ops.views import (
    ADD_PIECES,
    RESHAPE,
    VIEW,
    Linear,
    constant,
    map_of_params,
    move_axis,
    permute,
    reshape,
    view,
    zeros_for,
)

_LEAST_SIZE = 128  # of a sum of products; the loop machine does well on smaller ones
_LEAST_SHRINKAGE = 3  # how many times smaller than a product its factors must be
_MOST_PICKED = 16  # elements at a step; more are as quick to add in place


class Term(NamedTuple):
    """A term that each step would add to a sum."""

    rows: list[Var]  # what each step gives instead
    # Adds the terms of all steps to a total, given the stacks of those rows.
    add_all: Callable[[Var | None, Sequence[Var]], Var]


def _swapped(x: Var) -> Var:
    return permute(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _add_products(
    zeros_win: int, layouts: list[Callable[[Var], Var]], total: Var | None, stacks: Sequence[Var]
) -> Var:
    def joined(stack: Var) -> Var:
        length, *lead, terms, side = stack._dims
        return reshape(move_axis(stack, 0, len(lead)), (*lead, length * terms, side))

    left, right = map(joined, stacks)
    product = Factors(_swapped(left), right, zeros_win).product()
    for layout in layouts:
        product = layout(product)
    return product if total is None else total + product


def _add_picks(picks: Picks, dims: Dims, total: Var | None, stacks: Sequence[Var]) -> Var:
    values, *indices = stacks[: 1 + len(picks.shifts)]
    ndim = values.ndim - len(picks.block)
    padded = [reshape(x, (len(x), *(1,) * (ndim - x.ndim), *x._dims[1:])) for x in indices]
    base = constant(0, dims, values.dtype) if total is None else total
    return scatter_add(base, values, picks._replace(indices=padded))


def _layout_of(step: Step) -> Callable[[Var], Var] | None:
    """The same step on another value, if it only rearranges the elements of its input."""
    dims = step.outputs[0]._dims
    if step.op is RESHAPE:
        return lambda x: reshape(x, dims)
    if step.op is VIEW and step.inputs[0].size == step.outputs[0].size:
        index_map = map_of_params(step.params)
        return lambda x: view(x, dims, index_map)
    return (lambda x: x) if step.op.name == "identity" else None


def _places(step: Step, n_values: int) -> tuple[object, ...]:
    """A key that is equal for a gather and a scatter whose indices have the same bounds."""
    return step.inputs[0]._dims, step.params, *map(id, step.inputs[n_values:])


class Sums:
    """Finds the terms that are better added after the loop in the steps of a backward body, while
    their stacks fit in `room` bytes for each step. Use it within the body's recording."""

    def __init__(self, steps: Sequence[Step], room: float) -> None:
        self.room = room
        self.producers = {y: step for step in steps for y in step.outputs}
        self.gathered = {_places(step, n_values=1) for step in steps if step.op is gather}
        self.n_uses = Counter(x for step in steps for x in step.inputs)

    def split(self, total: Var) -> tuple[Var, list[Term]]:
        """What is left of a sum without the terms that are better added later, and those terms."""
        terms: list[Term] = []
        rest: dict[Var, Var | None] = {}  # for the partial sums that have lost a term
        # The tree of partial sums, each with the layouts that lead from it to the total.
        nodes: list[tuple[Var, list[Callable[[Var], Var]]]] = [(total, [])]
        for x, layouts in nodes:
            step = self.producers.get(x)
            if step is None or self.n_uses[x] > 1:
                continue
            if (term := self._term_of(step, layouts)) is not None:
                terms.append(term)
                rest[x] = None
            if (layout := _layout_of(step)) is not None:
                later = layouts if step.op.name == "identity" else [layout, *layouts]
                nodes.append((step.inputs[0], later))
            elif step.op is ADD_PIECES or step.op is scatter_add:
                nodes.append((step.inputs[0], layouts))
            elif step.op is add and all(own._dims == x._dims for own in step.inputs):
                nodes += [(own, layouts) for own in step.inputs]
        for x, _ in reversed(nodes):
            step = self.producers.get(x)
            if step is None or self.n_uses[x] > 1:
                continue
            if x in rest and step.op is scatter_add:
                rest[x] = rest.get(step.inputs[0], step.inputs[0])
            elif x not in rest and any(own in rest for own in step.inputs):
                rest[x] = _rebuilt(step, [rest.get(own, own) for own in step.inputs])
        left = rest.get(total, total)
        return zeros_for(total) if left is None else left, terms

    def _term_of(self, step: Step, layouts: list[Callable[[Var], Var]]) -> Term | None:
        y = step.outputs[0]
        if step.op is scatter_add:
            if layouts or step.inputs[1].size > _MOST_PICKED:
                return None
            picks = Picks.of(step, step.inputs[1], n_values=2)
            rows = list(step.inputs[1:])
            if _places(step, n_values=2) not in self.gathered:
                # An index that is out of range must still raise in its step.
                rows.append(gather(zeros_for(y), picks))
            term = Term(rows, partial(_add_picks, picks._replace(indices=()), y._dims))
        elif y.size >= _LEAST_SIZE and (factors := self._factors_of(step)) is not None:
            rows = [_swapped(factors.left), factors.right]
            if _LEAST_SHRINKAGE * sum(x.size for x in rows) > y.size:
                return None
            term = Term(rows, partial(_add_products, factors.zeros_win, layouts))
        else:
            return None
        nbytes = sum(x.nbytes for x in term.rows)
        if nbytes > self.room:
            return None
        self.room -= nbytes
        return term

    def _factors_of(self, step: Step) -> Factors | None:
        """The step as a matrix product, if it is one or an outer product."""
        if step.op.name == "matmul":
            return Factors(step.inputs[0], step.inputs[1], step.params[0])
        if step.op not in (chain, chain_both) or step.outputs[0].ndim < 2:
            return None
        for first, own in ((0, lib.HG_LEFT), (1, lib.HG_RIGHT)):
            column = self._line(step.inputs[first], step.outputs[0], -1)
            row = self._line(step.inputs[1 - first], step.outputs[0], -2)
            if column is not None and row is not None:
                return Factors(column, row, own if step.op is chain else lib.HG_LEFT | lib.HG_RIGHT)
        return None

    def _line(self, x: Var, product: Var, axis: int) -> Var | None:
        """One column (for `axis` -1) or row (-2) of a factor, if all are the same."""
        step, other = self.producers.get(x), -3 - axis
        dims = (1,) * (product.ndim - x.ndim) + x._dims
        if dims[other] != product._dims[other]:
            return None
        if dims[axis] == 1:
            return reshape(x, dims)
        if step is None or step.op is not VIEW or x.ndim + axis in step.params[::3]:
            return None
        thin = list(x._dims)
        thin[axis] = 1
        line = view(step.inputs[0], thin, map_of_params(step.params))
        return reshape(line, (*dims[: product.ndim - x.ndim], *thin))


def _rebuilt(step: Step, inputs: Sequence[Var | None]) -> Var | None:
    """A step of a sum on other inputs, where None is zero."""
    first = inputs[0]
    if step.op is add:
        second = inputs[1]
        return second if first is None else first if second is None else first + second
    if (layout := _layout_of(step)) is not None:
        return None if first is None else layout(first)
    base = zeros_for(step.inputs[0]) if first is None else first
    if isinstance(step.op, Linear):
        return step.op.rebuild(step, [base, *step.inputs[1:]])
    return scatter_add(base, step.inputs[1], Picks.of(step, step.inputs[1], n_values=2))
