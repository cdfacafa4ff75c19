"""Functions that make Vars from nothing, or from plain data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from .._graph.convert import as_var, numbers_of, promote, snapshot
from .._graph.dispatch import implements
from .._graph.spec import Dims, DType, Ints, as_axis, as_dims, as_dtype, varargs
from .._graph.var import Var, VarLike, as_array, identity
from .aliases import in_order
from .kernels import cast
from .views import Piece, broadcast, constant, move_axis, reshape, write

_Real: TypeAlias = "float | np.integer[Any] | np.floating[Any] | Var"


def _optional_dtype(op: str, dtype: DTypeLike | None) -> DType | None:
    return None if dtype is None else as_dtype(op, dtype)


def array(data: VarLike | Sequence[object], dtype: DTypeLike | None = None) -> Var:
    """Make a Var from a copy of `data`. Vars in it, at any depth of lists, keep their gradients."""
    var = as_var(numbers_of(data), "array", _optional_dtype("array", dtype))
    return as_array(identity(var) if var is data or var._memory is not None else var)


@implements(np.array)
def _array(
    data: VarLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    ndmin: int = 0,
) -> Var:
    var = in_order("array", array(data, dtype), order)
    return reshape(var, (1,) * (ndmin - var.ndim) + var._dims) if ndmin > var.ndim else var


@implements(np.asarray, np.asanyarray, np.ascontiguousarray)
def _asarray(
    data: VarLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
) -> Var:
    if (
        isinstance(data, Var)
        and data._is_array
        and not copy
        and (dtype is None or data.dtype == dtype)
    ):
        return data
    return in_order("asarray", array(data, dtype), order)


@implements(np.copy)
def copy(x: VarLike, order: str = "K") -> Var:
    """A new Var with the same value, that gradients flow through."""
    var = as_var(numbers_of(x), "copy")
    return in_order("copy", array(var), order, var)


def from_dlpack(tensor: Any) -> Var:
    """Make a Var from a copy of any CPU tensor that supports DLPack."""
    return as_array(snapshot(np.from_dlpack(tensor), "from_dlpack"))


def _filled(op: str, dims: Dims, value: Var) -> Var:
    try:
        return as_array(cast(broadcast(value, dims, op), value.dtype))
    except (ValueError, MemoryError) as error:  # name the caller, not the ops that it is made of
        raise type(error)(f"{op}: {str(error).partition(': ')[2]}") from None


@implements(np.full)
def full(shape: Ints, fill_value: VarLike, dtype: DTypeLike | None = None, order: str = "C") -> Var:
    """A Var filled with a value, and differentiable in it."""
    value = as_var(fill_value, "full", _optional_dtype("full", dtype))
    return in_order("full", _filled("full", as_dims("full", shape), value), order)


def shape_and_dtype(
    op: str, args: tuple[Any, ...], dtype: DTypeLike | None, default: str
) -> tuple[Dims, DType]:
    """Parse the arguments of `f(shape)`, `f(shape, dtype)` or `f(*sizes)`, as Jittor does."""
    last = args[-1] if len(args) > 1 and dtype is None else 0
    if isinstance(last, (str, np.dtype)) or (callable(last) and not isinstance(last, int)):
        args, dtype = args[:-1], last
    dims = as_dims(op, varargs(args))
    return dims, as_dtype(op, default if dtype is None else dtype)


def _uniformly(
    op: str, value: int, args: tuple[Any, ...], shape: Ints | None, dtype: DTypeLike | None
) -> Var:
    dims, dtype = shape_and_dtype(op, args if shape is None else (shape, *args), dtype, "float64")
    return _filled(op, dims, constant(value, (), dtype))


def zeros(
    *sizes: Ints | DTypeLike, shape: Ints | None = None, dtype: DTypeLike | None = None
) -> Var:
    """A Var of zeros, float64 by default. The shape is a tuple or separate sizes."""
    return _uniformly("zeros", 0, sizes, shape, dtype)


def ones(
    *sizes: Ints | DTypeLike, shape: Ints | None = None, dtype: DTypeLike | None = None
) -> Var:
    """A Var of ones, float64 by default. The shape is a tuple or separate sizes."""
    return _uniformly("ones", 1, sizes, shape, dtype)


def empty(
    *sizes: Ints | DTypeLike, shape: Ints | None = None, dtype: DTypeLike | None = None
) -> Var:
    """A Var to assign into. It starts as zeros, since old memory is never shown."""
    return _uniformly("empty", 0, sizes, shape, dtype)


@implements(np.full_like)
def full_like(
    x: VarLike,
    fill_value: VarLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: Ints | None = None,
) -> Var:
    """A Var filled with a value, with the shape and dtype of `x`."""
    model = as_var(x, "full_like")
    dtype = model.dtype if dtype is None else dtype
    filled = full(model._dims if shape is None else shape, fill_value, dtype)
    return in_order("full_like", filled, order, model)


@implements(np.zeros_like)
def zeros_like(
    x: VarLike, dtype: DTypeLike | None = None, order: str = "K", *, shape: Ints | None = None
) -> Var:
    """Zeros with the shape and dtype of `x`."""
    return full_like(x, 0, dtype, order, shape=shape)


@implements(np.ones_like)
def ones_like(
    x: VarLike, dtype: DTypeLike | None = None, order: str = "K", *, shape: Ints | None = None
) -> Var:
    """Ones with the shape and dtype of `x`."""
    return full_like(x, 1, dtype, order, shape=shape)


@implements(np.empty_like)
def empty_like(
    x: VarLike, dtype: DTypeLike | None = None, order: str = "K", *, shape: Ints | None = None
) -> Var:
    """A Var to assign into, with the shape and dtype of `x`. It starts as zeros."""
    return zeros_like(x, dtype, order, shape=shape)


def eye(N: Ints, M: int | None = None, k: int = 0, dtype: DTypeLike = "float64") -> Var:
    """Ones on the k-th diagonal of an N by M matrix. `N` may also be the pair `(N, M)`."""
    dims = as_dims("eye", N if M is None else (N, M))
    if len(dims) not in (1, 2):
        raise ValueError(f"eye: shape {dims} is not a matrix's; give one or two sizes")
    rows, columns, dtype = dims[0], dims[-1], as_dtype("eye", dtype)
    length = max(min(rows + min(k, 0), columns - max(k, 0)), 0)
    diagonal = Piece(constant(1, (length,), dtype), [(0, max(-k, 0), 1), (0, max(k, 0), 1)])
    return write(_filled("eye", (rows, columns), constant(0, (), dtype)), [diagonal])


def arange(
    start: _Real = 0, end: _Real | None = None, step: _Real = 1, dtype: DTypeLike | None = None
) -> Var:
    """Evenly spaced values in `[start, end)`, as `np.arange` gives them."""
    if step == 0:
        raise ValueError("arange: a step of 0 never reaches the end; use a nonzero step")
    bounds: tuple[Any, Any, Any] = start, end, step  # NumPy's types have no place for a Var
    try:
        values = np.arange(*bounds, dtype=_optional_dtype("arange", dtype))
    except (ValueError, MemoryError) as error:
        kind = ValueError if isinstance(error, ValueError) else MemoryError
        raise kind(f"arange: {error}; use a shorter range") from None
    return snapshot(values, "arange")


@overload
def linspace(
    start: VarLike,
    stop: VarLike,
    num: int = ...,
    endpoint: bool = ...,
    retstep: Literal[False] = ...,
    dtype: DTypeLike | None = ...,
    axis: int = ...,
) -> Var: ...
@overload
def linspace(
    start: VarLike,
    stop: VarLike,
    num: int = ...,
    endpoint: bool = ...,
    *,
    retstep: Literal[True],
    dtype: DTypeLike | None = ...,
    axis: int = ...,
) -> tuple[Var, Var]: ...
@overload
def linspace(
    start: VarLike,
    stop: VarLike,
    num: int = ...,
    endpoint: bool = ...,
    retstep: bool = ...,
    dtype: DTypeLike | None = ...,
    axis: int = ...,
) -> Var | tuple[Var, Var]: ...
@implements(np.linspace)
def linspace(
    start: VarLike,
    stop: VarLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Var | tuple[Var, Var]:
    """`num` evenly spaced values, differentiable in both ends."""
    (count,) = as_dims("linspace", num)
    start, stop, _ = promote("linspace", start, stop, 1.0)
    span, intervals = stop - start, count - 1 if endpoint else count
    positions = reshape(arange(count, dtype=span.dtype), (count,) + (1,) * span.ndim)
    step = span / intervals if intervals > 0 else span * np.nan
    values = positions * (step if intervals > 0 else span) + start
    if endpoint and count > 1:
        values[-1] = stop
    dtype = _optional_dtype("linspace", dtype)
    values = move_axis(values, 0, as_axis("linspace", axis, values.ndim))
    if dtype is not None and dtype.kind in "iu":
        values = values.floor()
    values = as_var(values, "linspace", dtype)
    return (values, step) if retstep else values
