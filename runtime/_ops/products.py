"""`matmul`, and the products that are made of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var, promote
from .._graph.dispatch import implements
from .._graph.engine import lib, own
from .._graph.flags import flags
from .._graph.op import FIRST, SECOND, Batch, Derivatives, NativeOp, Step
from .._graph.spec import Ints, as_axes
from .._graph.var import Var, VarLike, as_array
from . import reductions
from .elementwise import chain, chain_both
from .joining import stack, vstack
from .kernels import numpy_kernel
from .shapes import atleast_2d, diagonal, moveaxis, ravel, squeeze
from .ufuncs import conj
from .views import align_batch_axes, broadcast, in_shape, permute, reshape, zeros_for

_LEFT: int = lib.HG_LEFT
_RIGHT: int = lib.HG_RIGHT
# The least size of a cotangent that is kept as `Factors`. A smaller one is added faster than Python
# can defer it. A recording pays for that Python only once.
_LEAST_SIZE_TO_WAIT, _LEAST_RECORDED_SIZE_TO_WAIT = 1 << 16, 1 << 10
_LEAST_SIDE_PER_TERM = 16


def _adjoint(x: Var) -> Var:
    last = x.ndim - 1
    return permute(conj(x) if x._handle.spec.is_complex else x, (*range(last - 1), last, last - 1))


def _outer(column: Var, row: Var, zeros_win: int) -> Var:
    if zeros_win == _LEFT | _RIGHT:
        return chain_both(column, row)
    return chain(column, row) if zeros_win == _LEFT else chain(row, column)


class Factors(NamedTuple):
    """A cotangent `left @ right`, kept as its thin factors until it is needed. A matrix that has
    multiplied many vectors then gets one product, and not a pass over all of it for each."""

    left: Var
    right: Var
    zeros_win: int

    def is_worth_waiting(self) -> bool:
        (rows, terms), columns = self.left._dims, self.right._dims[1]
        least = _LEAST_RECORDED_SIZE_TO_WAIT if lib.hg_recording() else _LEAST_SIZE_TO_WAIT
        return (
            rows * columns >= least
            and terms * _LEAST_SIDE_PER_TERM <= min(rows, columns)
            and self.zeros_win in (_LEFT, _RIGHT)  # so that the joined product is linear in one
            and not flags.check_finite  # that flag must name the op at fault
        )

    def transposed(self) -> Factors:
        left, right = permute(self.right, (1, 0)), permute(self.left, (1, 0))
        return Factors(left, right, _LEFT if self.zeros_win == _RIGHT else _RIGHT)

    def product(self) -> Var:
        is_outer = self.left._dims[1] == 1  # NumPy's loop is slow for it, and cannot be fused
        return (_outer if is_outer else _MATMUL)(*self)


class _Matmul(NativeOp):
    """The product of stacks of matrices of one dtype.

    As in `chain`, a derivative that is zero wins over inf and NaN, so rows that are not used cannot
    spoil a gradient. `zeros_win` says which operands are derivatives.
    """

    def __call__(self, a: Var, b: Var, zeros_win: int = 0) -> Var:
        kernel = numpy_kernel(np.matmul, (a.dtype,) * 3)
        self.native.by_dtype[a._handle.spec.code] = kernel  # for the glue's shortcuts
        return own(lib.hg_matmul, self.native, kernel, a._handle, b._handle, zeros_win)

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Sequence[Var | Factors | None]:
        g, (a, b), (zeros_win,) = cotangents[0], step.inputs, step.params
        return [
            self._summed(g, _adjoint(b), zeros_win | _LEFT, a) if step.active[0] else None,
            self._summed(_adjoint(a), g, zeros_win | _RIGHT, b) if step.active[1] else None,
        ]

    def _summed(self, left: Var, right: Var, zeros_win: int, like: Var) -> Var | Factors:
        """The product, summed over the stack axes that `like` lacks. They join the inner axis, so
        that the stack of products is never stored."""
        if left.ndim == right.ndim == 2:
            factors = Factors(left, right, zeros_win)
            return factors if factors.is_worth_waiting() else factors.product()
        stack = np.broadcast_shapes(left._dims[:-2], right._dims[:-2])
        own = (1,) * (len(stack) + 2 - like.ndim) + like._dims[:-2]
        summed = [axis for axis, size in enumerate(stack) if size != own[axis]]
        if not summed:
            return self(left, right, zeros_win)
        kept = [axis for axis in range(len(stack)) if axis not in summed]
        rows, columns = len(stack), len(stack) + 1
        left, right = (broadcast(x, stack + x._dims[-2:]) for x in (left, right))
        inner = math.prod(stack[axis] for axis in summed) * left._dims[-1]
        left = reshape(
            permute(left, [*kept, rows, *summed, columns]), (*own, left._dims[-2], inner)
        )
        right = permute(right, [*kept, *summed, rows, columns])
        return self(left, reshape(right, (*own, inner, right._dims[-1])), zeros_win)

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        (a, b), (da, db), (zeros_win,) = step.inputs, tangents, step.params
        from_a = None if da is None else self(da, b, zeros_win | _LEFT)
        from_b = None if db is None else self(a, db, zeros_win | _RIGHT)
        if from_a is None or from_b is None:
            return [from_b if from_a is None else from_a]
        return [from_a + from_b]

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        a, b = align_batch_axes(inputs, step.active, step.outputs[0].ndim)
        return [self(a, b, step.params[0])]

    def is_linear(self, step: Step) -> bool:
        return sum(step.active) == 1


_MATMUL = _Matmul("matmul", [SECOND, FIRST])


def _operands(op: str, a: VarLike, b: VarLike) -> list[Var]:
    a, b = as_var(a, op), as_var(b, op)
    return [a, b] if a.dtype == b.dtype else promote(op, a, b)


@implements(np.matmul, np.linalg.matmul)
def matmul(a: VarLike, b: VarLike) -> Var:
    """The matrix product, over stacks. A vector is a row on the left and a column on the right."""
    left, right = _operands("matmul", a, b)
    if left.ndim > 1 and right.ndim > 1:
        return _MATMUL(left, right)
    if not left.ndim or not right.ndim or left._dims[-1] != right._dims[-min(right.ndim, 2)]:
        raise ValueError(
            f"matmul: cannot multiply shapes {left.shape} and {right.shape}; the inner sizes must "
            "be equal, and scalars need `*`"
        )
    row = left if left.ndim > 1 else reshape(left, (1, len(left)))
    column = right if right.ndim > 1 else reshape(right, (len(right), 1))
    product = _MATMUL(row, column)
    rows = left._dims[-2:-1] if left.ndim > 1 else ()
    columns = right._dims[-1:] if right.ndim > 1 else ()
    return reshape(product, product._dims[:-2] + rows + columns)


def chain_matmul(derivative: Var, partial: Var) -> Var:
    """`derivative @ partial` for stacks of matrices, where a zero derivative wins."""
    left, right = _operands("matmul", derivative, partial)
    return _MATMUL(left, right, _LEFT)


def _contract(op: str, a: Var, b: Var, a_axes: Ints, b_axes: Ints) -> Var:
    summed_a, summed_b = as_axes(op, a_axes, a.ndim), as_axes(op, b_axes, b.ndim)
    sizes = [a._dims[axis] for axis in summed_a]
    if sizes != [b._dims[axis] for axis in summed_b]:
        raise ValueError(
            f"{op}: axes {summed_a} of shape {a.shape} do not match axes {summed_b} of shape "
            f"{b.shape}; the sizes that are summed over must be equal"
        )
    free_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    free_b = [axis for axis in range(b.ndim) if axis not in summed_b]
    rows, columns = [a._dims[axis] for axis in free_a], [b._dims[axis] for axis in free_b]
    left = reshape(permute(a, [*free_a, *summed_a]), (math.prod(rows), math.prod(sizes)))
    right = reshape(permute(b, [*summed_b, *free_b]), (math.prod(sizes), math.prod(columns)))
    return reshape(_MATMUL(left, right), rows + columns)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: VarLike, b: VarLike, axes: int | Sequence[Ints] = 2) -> Var:
    """Sum the product over `a`'s last and `b`'s first `axes` axes, or over two lists of axes."""
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    left, right = _operands("tensordot", a, b)
    return as_array(_contract("tensordot", left, right, *pair))


@implements(np.dot)
def dot(a: VarLike, b: VarLike) -> Var:
    """Sum the product over `a`'s last axis and `b`'s second to last, or only, axis."""
    left, right = _operands("dot", a, b)
    if not left.ndim or not right.ndim:
        return left * right
    if left.ndim <= 2 and right.ndim <= 2 and left._dims[-1] == right._dims[0]:
        return matmul(left, right)
    return _contract("dot", left, right, -1, -min(right.ndim, 2))


@implements(np.inner)
def inner(a: VarLike, b: VarLike) -> Var:
    """Sum the product over the last axes."""
    left, right = _operands("inner", a, b)
    return _contract("inner", left, right, -1, -1) if left.ndim and right.ndim else left * right


@implements(np.vdot)
def vdot(a: VarLike, b: VarLike) -> Var:
    """The dot product of the flattened arrays, the first conjugated."""
    return dot(conj(ravel(a)), ravel(b))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: VarLike, b: VarLike, *, axis: int = -1) -> Var:
    """The dot products of two stacks of vectors, the first conjugated."""
    left, right = (moveaxis(x, axis, -1) for x in _operands("vecdot", a, b))
    product = _MATMUL(conj(left)[..., None, :], right[..., None])
    return reshape(product, product._dims[:-2])


@implements(np.outer, np.linalg.outer)
def outer(a: VarLike, b: VarLike) -> Var:
    """Every product of an element of `a` and one of `b`, as a matrix."""
    left, right = as_var(a, "outer"), as_var(b, "outer")
    return reshape(left, (left._handle.spec.size, 1)) * in_shape(right, (right._handle.spec.size,))


@implements(np.kron)
def kron(a: VarLike, b: VarLike) -> Var:
    """The Kronecker product."""
    left, right = _operands("kron", a, b)
    ndim = max(left.ndim, right.ndim)
    outside, inside = ((1,) * (ndim - x.ndim) + x._dims for x in (left, right))
    blocks = reshape(left, [size for n in outside for size in (n, 1)])
    entries = reshape(right, [size for n in inside for size in (1, n)])
    return reshape(blocks * entries, [m * n for m, n in zip(outside, inside)])


@implements(np.cross)
def cross(
    a: VarLike,
    b: VarLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Var:
    """The cross product of vectors of length 3. Of two of length 2, only its third component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = _operands("cross", a, b)
    u, v = list(moveaxis(left, axisa, 0)), list(moveaxis(right, axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"cross: the vectors have lengths {len(u)} and {len(v)}; use 3 or 2")
    third = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return third
    (u0, u1, u2), (v0, v1, v2) = ([*w, zeros_for(w[0])][:3] for w in (u, v))
    return stack([u1 * v2 - u2 * v1, u2 * v0 - u0 * v2, third], axisc)


@implements(np.trace)
def trace(
    x: VarLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Var:
    """The sum along a diagonal."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


@implements(np.cov)
def cov(
    m: VarLike,
    y: VarLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Var:
    """The covariance matrix of the variables in the rows, or in the columns."""
    groups = [as_var(x, "cov") for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in groups):
        raise ValueError("cov: an input has more than two axes; pass vectors or matrices")
    data = vstack([atleast_2d(x if rowvar else x.T) for x in groups])
    data = as_var(data, "cov", np.result_type(data.dtype, np.float64))
    centred = data - reductions.mean(data, 1, keepdims=True)
    freedom = data._dims[1] - (int(not bias) if ddof is None else ddof)
    return squeeze(_MATMUL(centred, _adjoint(centred)) / max(freedom, 0))


implements(np.linalg.cross)(lambda a, b, *, axis=-1: cross(a, b, axis=axis))
implements(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))
if hasattr(np, "matvec"):  # NumPy 2.2
    implements(np.matvec)(lambda a, v: matmul(a, as_var(v)[..., None])[..., 0])
    implements(np.vecmat)(lambda v, a: matmul(conj(as_var(v))[..., None, :], a)[..., 0, :])
