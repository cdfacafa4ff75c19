"""What every matrix op shares: argument checks, and the `numpy_code` callbacks around its rules.

A rule is plain NumPy. The same lines run on arrays for a gradient, and on Vars for forward
mode and higher orders, so they must not branch on values or write in place.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._custom.numpy_code import numpy_code
from .._custom.recording import recordable
from .._graph.alarms import note_one_triangle
from .._graph.context import context
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.forking import delaying_fork
from .._graph.spec import Array, Dims, DType, broadcast_dims
from .._graph.var import Var, VarLike
from .._ops import elementwise
from .._ops.views import broadcast
from ._small import fits_lanes, native_kernels

Matrices = TypeVar("Matrices")
_POOLED_FROM = 1 << 16  # bytes; malloc serves smaller temporaries well
_FEW_MEMBERS = 128  # LAPACK takes about as long for this many matrices as building an op does


class Cotangents(NamedTuple):
    """The argument of a MatrixOp's rule. Its arrays are Vars when the rule is recorded."""

    inputs: list[Any]
    outputs: list[Any]
    douts: list[Any]  # None for an output that was not reached
    wanted: list[bool]  # for each input, whether its gradient is needed


# At a Hermitian matrix, the gradient of these ops is right for Hermitian changes only.
_OF_ONE_TRIANGLE = ("cholesky", "eigenpairs", "eigh", "hermitian")


class MatrixOp:
    """An op on stacks of matrices, made from a forward function and a reverse rule in NumPy.

    `forward(outputs, *inputs, **options)` fills the outputs, and `rule(cotangents, **options)`
    returns the gradients of the leading inputs. All arrays have the same stack axes, and the first
    input is a stack of matrices.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., None],
        rule: Callable[..., Sequence[Any]] | None = None,
        kernel: str | None = None,
        **fixed: Any,
    ) -> None:
        self.name = name
        # The name of the C kernel, which gets the `fixed` options as well as those of each call.
        self.kernel = kernel or name
        self.fixed = fixed
        self.forward = forward
        self.rule = rule
        # A function that vmap may call in place of the op, if only the first input is batched.
        self.for_first_input: Callable[..., list[Var]] | None = None

    def __call__(
        self, inputs: Sequence[Var], outputs: Sequence[tuple[Dims, DType]], **options: Any
    ) -> list[Var]:
        """Build the op. `outputs` has each one's shape, without the stack axes, and dtype."""
        if self.name in _OF_ONE_TRIANGLE:
            note_one_triangle(inputs[0])
        stack = inputs[0]._dims[:-2]
        forward: Any = functools.partial(self._call, self._forward, options)
        vjp: Any = functools.partial(self._call, self._vjp, options)
        forward._native_kernel, vjp._native_kernel = native_kernels(
            self.kernel, inputs, {**self.fixed, **options}
        )
        forward._for_first_input = self.for_first_input and functools.partial(
            self.for_first_input, **options
        )
        results: list[Var] = numpy_code(
            [stack + core for core, _ in outputs],
            [dtype for _, dtype in outputs],
            inputs if self.rule else [x.detach() for x in inputs],
            forward,
            vjp=vjp if self.rule else None,
            batched=True,
            contiguous=False,
            name=self.name,
        )
        return results if self.rule else [result.stop_grad() for result in results]

    def in_precision(
        self, widen: bool, a: Var, outputs: Sequence[tuple[Dims, DType]], **options: Any
    ) -> list[Var]:
        """Build the op on one input. With `widen`, single precision is computed in double.

        NumPy does the same. The option `widened` tells the rule, which must still judge ties and
        symmetry by the rounding of the input.
        """
        if not (widen and is_single(a.dtype)):
            return self([a], outputs, widened=False, **options)
        wide = [(dims, in_double(dtype)) for dims, dtype in outputs]
        results = self([a.astype(in_double(a.dtype))], wide, widened=True, **options)
        return [y.astype(dtype) for y, (_, dtype) in zip(results, outputs)]

    def retry_in_parts(self, outputs: list[Array], a: Array) -> bool:
        """Run the op again on parts of a stack, or return False if it is not worth splitting.

        A C kernel declines a whole stack for a few doubtful matrices. It accepts most of the parts,
        so only the rest go to LAPACK.
        """
        n_members = math.prod(a.shape[:-2])
        if n_members <= _FEW_MEMBERS or not fits_lanes(a):
            return False
        members = a.reshape(n_members, *a.shape[-2:])
        wholes = [out.reshape(n_members, *out.shape[a.ndim - 2 :]) for out in outputs]
        specs = [(whole.shape[1:], whole.dtype) for whole in wholes]
        length = max(-(-n_members // 8), _FEW_MEMBERS)
        for part in (slice(start, start + length) for start in range(0, n_members, length)):
            for whole, result in zip(wholes, self([as_var(members[part])], specs)):
                whole[part] = result.data
        return True

    def _call(self, method: Any, options: dict[str, Any], _: Any, data: dict[str, Any]) -> None:
        first = data["inputs"][0]
        computes = isinstance(first, np.ndarray)  # rather than records, on Vars
        with np.errstate(all="ignore"), delaying_fork() if computes else contextlib.nullcontext():
            if first.nbytes < _POOLED_FROM:
                method(options, data)
            else:
                glue.call_pooled(method, options, data)

    def _forward(self, options: dict[str, Any], data: dict[str, Any]) -> None:
        if any(out.size for out in data["outputs"]):
            self.forward(data["outputs"], *data["inputs"], **options)

    def _vjp(self, options: dict[str, Any], data: dict[str, Any]) -> None:
        inputs, outputs, douts = data["inputs"], data["outputs"], data["douts"]
        if self.rule is None or not inputs[0].size:
            return
        wanted = [out is not None for out in outputs]
        gradients = self.rule(Cotangents(inputs, data["f_outputs"], douts, wanted), **options)
        for out, gradient in zip(outputs, gradients):
            if out is not None and gradient is not None:
                store(out, gradient if out.dtype.kind == "c" else gradient.real)
                is_not_finite = isinstance(out, np.ndarray) and not np.isfinite(out.sum())
                if is_not_finite and not context.traces_infinities:
                    _clear_unused_members(out, douts, inputs[0].ndim - 2)


def filling(function: Callable[..., Any]) -> Callable[..., None]:
    """The `forward` of a MatrixOp with one output, from a function that returns that output."""

    def forward(outputs: list[Array], *inputs: Array, **options: Any) -> None:
        outputs[0][...] = function(*inputs, **options)

    return forward


def store(target: Any, value: Any) -> None:
    """`target[...] = value`, but several times faster where that transposes a large matrix."""
    if not glue.copy_tiled(target, value):
        target[...] = value


def _clear_unused_members(gradient: Array, douts: list[Array | None], n_stack_axes: int) -> None:
    """A matrix whose results are not used gets zero, even where its derivative does not exist."""
    used = [g.any(axis=tuple(range(n_stack_axes, g.ndim))) for g in douts if g is not None]
    gradient[~np.logical_or.reduce(used)] = 0


# ---- Precision ----


def is_single(dtype: DType) -> bool:
    return dtype in (np.float32, np.complex64)


def in_double(dtype: DType) -> DType:
    return np.result_type(dtype, np.float64)


def input_epsilon(dtype: DType, widened: bool) -> float:
    return float(np.finfo(np.float32 if widened else dtype).eps)


# ---- Arguments ----


def floating(op: str, *operands: VarLike) -> list[Var]:
    """Vars of one dtype that LAPACK has. Integers become float64, as in NumPy."""
    variables = [as_var(x, op) for x in operands]
    dtypes = (x.dtype if x._handle.spec.is_inexact else np.float64 for x in variables)
    dtype = np.result_type(np.float32, *dtypes)
    return [as_var(x, op, dtype) for x in variables]


def matrices(op: str, a: VarLike) -> Var:
    (var,) = floating(op, a)
    if var.ndim < 2:
        raise ShapeError(f"{op}: shape {var.shape} is not a matrix; it needs at least two axes")
    return var


def square_matrices(op: str, a: VarLike) -> Var:
    var = matrices(op, a)
    if var._dims[-1] != var._dims[-2]:
        raise ShapeError(f"{op}: shape {var.shape} is not square; the last two sizes must be equal")
    return var


ShapeError = np.linalg.LinAlgError  # NumPy raises this for bad shapes; it is a ValueError


def common_stack(op: str, *operands: Var) -> Dims:
    """The stack axes that these matrices broadcast to."""
    try:
        return broadcast_dims(op, *(x._dims[:-2] for x in operands))
    except ValueError:
        raise ValueError(
            f"{op}: the stacks of shapes {' and '.join(str(x.shape) for x in operands)} do not "
            "broadcast; before the last two axes, sizes must be equal or 1"
        ) from None


def to_stack(x: Var, stack: Dims, core: int = 2) -> Var:
    return broadcast(x, stack + x._dims[x.ndim - core :])


# ---- Failures at run time ----


def require(op: str, holds: Any, fault: str, fix: str) -> None:
    """Raise for the first matrix of a stack of which `holds` is false."""
    if not np.all(holds):
        index = tuple(map(int, np.argwhere(~np.asarray(holds))[0]))
        which = (
            f"matrix {index[0] if len(index) == 1 else index} of the stack"
            if index
            else "the matrix"
        )
        raise np.linalg.LinAlgError(f"{op}: {which} {fault}; {fix}")


def require_finite(op: str, a: Array) -> None:
    """Raise if a matrix has inf or NaN, on which LAPACK's iterations may never end."""
    if not np.isfinite(a).all():
        require(op, np.isfinite(a).all(axis=(-2, -1)), "has a NaN or inf", "remove it first")


# ---- Pieces of rules, for arrays and Vars alike ----


def conj(x: Any) -> Any:
    return x.conj() if x.dtype.kind == "c" else x


def adjoint(x: Matrices) -> Matrices:
    transposed: Matrices = conj(x).mT
    return transposed


def stored_adjoint(x: Any) -> Any:
    """The adjoint in the memory order of `x`, for elementwise work on the two together."""
    if not isinstance(x, np.ndarray):
        return adjoint(x)
    result = np.empty_like(x)
    store(result, adjoint(x))
    return result


def hermitian_part(x: Any) -> Any:
    return (x + stored_adjoint(x)) * 0.5


def diagonal(x: Any) -> Any:
    return x.diagonal(0, -2, -1)


def identity_like(x: Any) -> Array:
    return np.eye(x.shape[-1], dtype=x.dtype)


def embed_diagonal(values: Any) -> Any:
    return np.where(np.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def add_present(*terms: Any) -> Any:
    """The sum of the terms that are not None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(lambda x, y: x + y, present) if present else None


@recordable(elementwise.chain)
def chain(derivative: Any, partial: Any) -> Any:
    """`derivative * partial`, except that a zero derivative times inf or NaN gives zero."""
    product = derivative * partial
    return product if np.all(derivative) else np.where(derivative == 0, 0, product)
