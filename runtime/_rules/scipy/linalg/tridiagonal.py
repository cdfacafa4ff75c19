"""The solution of a tridiagonal system as LAPACK's `gtsv` finds it, as one op for time loops.

Solving again costs about as much as reading stored factors would, so the derivatives keep none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.op import EVERYTHING, Batch, Derivatives, HostOp, Step, kernel_address
from ...._graph.spec import Array
from ...._graph.var import Var
from ...._ops.elementwise import chain
from ...._ops.joining import concatenate
from ...._ops.views import move_axis, with_batch_axis, zeros_for
from ....linalg._lapack import routine
from ....linalg._op import conj


class _Tridiagonal(HostOp):
    """Solves a tridiagonal system. The inputs are the lower, main and upper diagonals, then the
    right-hand sides as columns. All have the same leading axes, if any."""

    def __call__(self, *inputs: Var) -> Var:
        return self.build(inputs, inputs[-1]._dims, inputs[-1].dtype)

    def native_kernel(self, inputs: Sequence[Var]) -> Sequence[int] | None:
        is_uniform = all(x.dtype == inputs[-1].dtype for x in inputs)
        return [kernel_address("hg_solve_tridiagonal")] if is_uniform else None

    def compute(self, out: Array, *inputs: Array) -> None:
        if out.ndim > 2:
            for member in zip(out, *inputs):
                self.compute(*member)
        elif out.size:
            *_, out[...], info = routine("gtsv", out.dtype)(*inputs)
            if info:
                raise np.linalg.LinAlgError(
                    "gtsv: the matrix is singular; add a small number to its diagonal"
                )

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        (below, main, above, _), x = step.inputs, conj(step.outputs[0])
        weights = self(conj(above), conj(main), conj(below), cotangents[0])
        head, whole, tail = slice(-1), slice(None), slice(1, None)
        places = (tail, head), (whole, whole), (head, tail)  # the rows and columns of each diagonal
        return [
            -chain(weights[..., rows, :], x[..., columns, :]).sum(-1) if is_active else None
            for (rows, columns), is_active in zip(places, step.active)
        ] + [weights]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (below, main, above, b), (x,) = tangents, step.outputs
        rhs, edge = zeros_for(x) if b is None else b, zeros_for(x[..., :1, :])
        if below is not None:
            rhs = rhs - concatenate([edge, chain(below[..., None], x[..., :-1, :])], -2)
        if main is not None:
            rhs = rhs - chain(main[..., None], x)
        if above is not None:
            rhs = rhs - concatenate([chain(above[..., None], x[..., 1:, :]), edge], -2)
        return [self(*step.inputs[:3], rhs)]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        if any(step.active[:3]):
            return [self(*with_batch_axis(inputs, step, batch))]
        *diagonals, b = inputs  # one matrix takes all the examples as more columns
        moved = move_axis(b, 0, b.ndim - 1)
        wide = moved.reshape((*moved._dims[:-2], moved._dims[-2] * batch.size))
        return [move_axis(self(*diagonals, wide).reshape(moved._dims), b.ndim - 1, 0)]

    def is_linear(self, step: Step) -> bool:
        return not any(step.active[:3])


solve_tridiagonal = _Tridiagonal("gtsv", [EVERYTHING])
