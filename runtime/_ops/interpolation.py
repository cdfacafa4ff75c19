"""Linear interpolation in a table: `np.interp`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.convert import as_var, number_or_var, promote, snapshot
from .._graph.op import FIRST, REST, SECOND, Batch, Derivatives, HostOp, Step, kernel_address
from .._graph.spec import Array
from .._graph.var import Var, VarLike
from .elementwise import chain, chain_both, make_complex, where
from .gather import Picked, Picks, gather
from .indexing import take
from .joining import concatenate
from .lookups import searchsorted
from .sorting import argsort
from .views import broadcast, reshape, with_batch_axis


def _ends(piece: Var) -> Picks:
    """The two ends of each piece in a table, along a new last axis."""
    return Picks((2,), [(0, 0, 1)], [piece], [(0, 2)])


def _left_and_rise(table: Var, piece: Var) -> tuple[Var, Var]:
    ends = gather(table, _ends(piece))
    return ends[..., 0], ends[..., 1] - ends[..., 0]


class _Segment(HostOp):
    """The value at `x` of the line from knot `piece` to the next. Its inputs are `x`, the vectors
    `xp` and `fp`, all in float64, and `piece`, which has the shape of `x`."""

    def __call__(self, *inputs: Var) -> Var:
        return self.build(inputs, inputs[0]._dims, inputs[0].dtype)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int]:
        return [kernel_address("hg_interpolate")]

    def compute(self, out: Array, *inputs: Array) -> None:
        x, xp, fp, piece = inputs
        for place in np.ndindex(x.shape):
            ends = slice(piece[place], piece[place] + 2)
            out[place] = np.interp(x[place], xp[ends], fp[ends])

    def _partials(self, step: Step) -> tuple[Var, Var | None]:
        """The weights of the values at the two ends, and the slope if anything needs it."""
        x, xp, fp, piece = step.inputs
        start, width = _left_and_rise(xp, piece)
        is_step = width == 0  # between two equal knots at the end, where the last one holds
        width = where(is_step, 1, width)
        fraction = where(is_step, 1, (x - start) / width)
        weights = fraction[..., None] * np.array([-1.0, 1.0]) + np.array([1.0, 0.0])
        if not any(step.active[:2]):
            return weights, None
        _, rise = _left_and_rise(fp, piece)
        # A piece with an end that is not finite has that value all along.
        return weights, where(np.isfinite(rise), rise, 0) / width

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Sequence[Any]:
        g, (weights, slope) = cotangents[0], self._partials(step)

        def spread(cotangent: Var) -> Picked:
            return Picked(chain_both(cotangent[..., None], weights), _ends(step.inputs[3]))

        to_x = None if slope is None else chain(g, slope)
        to_knots = spread(-to_x) if to_x is not None and step.active[1] else None
        return [to_x, to_knots, spread(g) if step.active[2] else None, None]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (of_x, of_xp, of_fp, _), (weights, slope) = tangents, self._partials(step)

        def blend(tangent: Var) -> Var:
            return chain_both(gather(tangent, _ends(step.inputs[3])), weights).sum(-1)

        terms = [] if of_fp is None else [blend(of_fp)]
        terms += [] if of_x is None else [chain(of_x, slope)]
        terms += [] if of_xp is None else [-chain(blend(of_xp), slope)]
        return [functools.reduce(operator.add, terms)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        x, xp, fp, piece = with_batch_axis(inputs, step, batch)
        if not any(step.active[1:3]):
            return [self(x, *inputs[1:3], piece)]
        # The tables of all examples lie end to end.
        starts = np.arange(batch.size).reshape((batch.size,) + (1,) * (x.ndim - 1)) * xp._dims[1]
        return [self(x, reshape(xp, (xp.size,)), reshape(fp, (fp.size,)), piece + snapshot(starts))]

    def is_linear(self, step: Step) -> bool:
        return not any(step.active[:2])


_SEGMENT = _Segment("interp", [FIRST | SECOND | REST])


def _one_period(xp: Var, fp: Var, period: Var | float) -> tuple[Var, Var]:
    """The knots of a periodic `interp` within one period, sorted, plus one on either side."""
    order = argsort(xp % period)
    xp, fp = take(xp % period, order), take(fp, order)
    return concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])


def interp(
    x: VarLike,
    xp: VarLike,
    fp: VarLike,
    left: VarLike | None = None,
    right: VarLike | None = None,
    period: Var | float | None = None,
) -> Var:
    """`np.interp` on Vars. On a knot, the derivative by `x` is that of the piece to its right, or
    of the last piece."""
    x, xp = (as_var(each, "interp", np.dtype(float)) for each in (x, xp))
    fp = promote("interp", as_var(fp, "interp"), np.float64(0))[0]
    if xp.ndim != 1 or xp._dims != fp._dims or not xp.size:
        raise ValueError(
            f"interp: xp has shape {xp.shape} and fp has {fp.shape}; give two vectors of one "
            "length, which is not 0"
        )
    if period is not None:
        if as_var(period, "interp") == 0:
            raise ValueError("interp: the period is 0; leave it out, or give another")
        length = abs(number_or_var(period, "interp"))
        x, left, right = x % length, None, None
        xp, fp = _one_period(xp, fp, length)
    inside = broadcast(fp[0], x._dims)
    if len(xp) > 1:
        piece = searchsorted(xp[1:-1], x, "right")
        if fp.dtype.kind == "c":
            inside = make_complex(*(_SEGMENT(x, xp, part, piece) for part in (fp.real, fp.imag)))
        else:
            inside = _SEGMENT(x, xp, fp, piece)
    result = where(x < xp[0], fp[0] if left is None else left, inside)
    return where(x > xp[-1], fp[-1] if right is None else right, result)
