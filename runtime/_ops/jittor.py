"""Jittor's spellings, as `jt.*` functions and as methods of Var.

Where Jittor and NumPy share a name but not a meaning, the `jt.*` function follows Jittor, unless
it is called with a keyword that only NumPy has.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _pickling
from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.methods import with_numpy_keywords
from .._graph.spec import DTYPES, DType, Ints, as_axis, as_dims, as_ints, is_sequence, varargs
from .._graph.var import Var, VarLike, as_array, identity
from . import (
    indexing,
    joining,
    pointwise,
    products,
    reductions,
    scans,
    shapes,
    sorting,
    ufuncs,
    views,
)

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
NumpyP = ParamSpec("NumpyP")
NumpyR = TypeVar("NumpyR", covariant=True)


class WithJittorKeywords(Protocol[P]):
    """A function with Jittor's keywords too. Types cannot add them to `P`, so they go unchecked."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Var: ...
    @overload
    def __call__(self, *args: object, dim: Ints | None, **kwargs: object) -> Var: ...
    @overload
    def __call__(self, *args: object, dims: Ints | None, **kwargs: object) -> Var: ...
    @overload
    def __call__(self, *args: object, keepdim: bool, **kwargs: object) -> Var: ...


def with_jittor_keywords(function: Callable[P, Var]) -> WithJittorKeywords[P]:
    """Wrap a function so that it also accepts Jittor's keywords `dim`, `dims` and `keepdim`."""

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Var:
        return function(*args, **with_numpy_keywords(function.__name__, kwargs))

    return cast("WithJittorKeywords[P]", either)


class JittorOrNumpy(Protocol[P, R, NumpyP, NumpyR]):
    """Jittor's function, or NumPy's where only that takes the keywords."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, *args: NumpyP.args, **kwargs: NumpyP.kwargs) -> NumpyR: ...
    @overload
    def __call__(self, x: VarLike, dim: Ints | None = None, *, keepdim: bool) -> R: ...


def _or_numpy(
    numpy_version: Callable[NumpyP, NumpyR], *keywords: str
) -> Callable[[Callable[P, R]], JittorOrNumpy[P, R, NumpyP, NumpyR]]:
    def decorate(jittor_version: Callable[..., Any]) -> Any:
        @functools.wraps(jittor_version)
        def either(*args: Any, **kwargs: Any) -> Any:
            uses_numpy = any(keyword in kwargs for keyword in keywords)
            if "keepdim" in kwargs:
                kwargs["keepdims"] = kwargs.pop("keepdim")
            return (numpy_version if uses_numpy else jittor_version)(*args, **kwargs)

        either.__doc__ = f"{either.__doc__} With {' or '.join(keywords)}=, as in NumPy."
        return either

    return decorate


class DTypeCast:
    """`jt.float32` and its kin: a dtype wherever one is taken, and a cast when called."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.__doc__ = f"The dtype {dtype}, and when called, a cast to it."

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.dtype_v1, (self.dtype.name,)

    def __call__(self, x: VarLike) -> Var:
        return pointwise.astype(x, self.dtype)

    def __eq__(self, other: object) -> bool:
        return other is not None and bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return self.dtype.name

    def __repr__(self) -> str:
        return f"hatchgrad.{self.dtype.name}"


CASTS = {dtype.name: DTypeCast(dtype) for dtype in DTYPES}

# ---- Names that only Jittor has ----


def concat(arrays: Iterable[VarLike], dim: int = 0, *, axis: int | None = None) -> Var:
    """Join arrays along an axis that they have."""
    return joining.concatenate(arrays, dim if axis is None else axis)


def unsqueeze(x: VarLike, dim: int) -> Var:
    """Insert an axis of size 1."""
    return shapes.expand_dims(x, dim)


def view(x: VarLike, *shape: Ints) -> Var:
    """The same elements in a new shape. This is Jittor's name for `reshape`."""
    return shapes.reshape(x, varargs(shape))


def permute(x: VarLike, *dims: Ints) -> Var:
    """Put the axes in the given order; by default, reverse them."""
    return shapes.transpose(x, varargs(dims) if dims else None)


def expand(x: VarLike, *shape: Ints) -> Var:
    """Broadcast to a shape, in which -1 keeps a size."""
    var, sizes = as_var(x, "expand"), as_ints("expand", "a shape", varargs(shape))
    own = (-1,) * (len(sizes) - var.ndim) + var._dims
    dims = as_dims("expand", [old if new == -1 else new for new, old in zip(sizes, own)])
    return as_array(identity(views.broadcast(var, dims, "expand")))


def flatten(x: VarLike, start_dim: int = 0, end_dim: int = -1) -> Var:
    """Merge a range of axes."""
    var = shapes.atleast_1d(x)
    start, end = (as_axis("flatten", dim, var.ndim) for dim in (start_dim, end_dim))
    dims = var._dims
    return shapes.reshape(var, (*dims[:start], math.prod(dims[start : end + 1]), *dims[end + 1 :]))


def numel(x: VarLike) -> int:
    """The number of elements."""
    return math.prod(np.shape(x))


def clamp(x: VarLike, min_v: VarLike | None = None, max_v: VarLike | None = None) -> Var:
    """Limit the values to a range. This is Jittor's name for `clip`."""
    return pointwise.clip(x, min_v, max_v)


def _key_along(op: str, x: Var, dim: int, index: VarLike) -> tuple[Any, ...]:
    picks = index if isinstance(index, Var) else np.asarray(index)
    if picks.ndim != x.ndim:
        raise ValueError(f"{op}: index shape {picks.shape} does not fit {x.shape}; match the ranks")
    key: list[Any] = list(np.indices(picks.shape, sparse=True))
    key[as_axis(op, dim, x.ndim)] = picks
    return tuple(key)


def gather(x: VarLike, dim: int, index: VarLike) -> Var:
    """`out[i, j] = x[index[i, j], j]` for `dim=0`, and likewise along any other axis."""
    var = as_var(x, "gather")
    return var[_key_along("gather", var, dim, index)]


def scatter_add(x: VarLike, dim: int, index: VarLike, src: VarLike) -> Var:
    """A copy of `x` with `src` added where `gather(x, dim, index)` reads. Repeats accumulate."""
    var = as_var(x, "scatter_add")
    return indexing.add_at(var, _key_along("scatter_add", var, dim, index), src)


def bmm(a: VarLike, b: VarLike) -> Var:
    """The matrix products of two stacks."""
    if np.ndim(a) < 3 or np.ndim(b) < 3:
        raise ValueError(
            f"bmm: shapes {np.shape(a)} and {np.shape(b)} are not both stacks; use matmul"
        )
    return products.matmul(a, b)


def sqr(x: VarLike) -> Var:
    """The square of each element."""
    return ufuncs.square(x)


# ---- Names that NumPy has with another meaning ----


def reshape(x: VarLike, *sizes: Ints, **kwargs: Any) -> Var:
    """The same elements in a new shape, given as a tuple or as separate sizes."""
    return shapes.reshape(x, *([varargs(sizes)] if sizes else []), **kwargs)


@_or_numpy(shapes.transpose, "axes")
def transpose(x: VarLike, *dims: Any) -> Var:
    """Swap two axes, given as separate arguments. With any other arguments, this is `permute`."""
    return shapes.swapaxes(x, *dims) if len(dims) == 2 else permute(x, *dims)


def _with_values(
    find: Callable[..., Var], x: VarLike, dim: int | None, keepdims: bool
) -> tuple[Var, Var]:
    var = as_var(x, find.__name__)
    index = find(var, dim, keepdims=keepdims)
    if dim is None:
        kept = shapes.ravel(index)
    else:
        kept = index if keepdims else shapes.expand_dims(index, dim)
    return index, shapes.reshape(indexing.take_along_axis(var, kept, dim), index._dims)


@_or_numpy(sorting.argmax, "axis")
def argmax(x: VarLike, dim: int | None = None, keepdims: bool = False) -> tuple[Var, Var]:
    """`(index, value)` of the first largest element."""
    return _with_values(sorting.argmax, x, dim, keepdims)


@_or_numpy(sorting.argmin, "axis")
def argmin(x: VarLike, dim: int | None = None, keepdims: bool = False) -> tuple[Var, Var]:
    """`(index, value)` of the first smallest element."""
    return _with_values(sorting.argmin, x, dim, keepdims)


@_or_numpy(sorting.argsort, "axis", "kind")
def argsort(x: VarLike, dim: int = -1, descending: bool = False) -> tuple[Var, Var]:
    """`(index, values)` in sorted order. Equal elements keep their order, and NaNs come last."""
    var = as_var(x, "argsort")
    index = sorting.argsort(var, dim, descending=descending)
    return index, indexing.take_along_axis(var, index, dim)


@_or_numpy(sorting.sort, "axis", "kind")
def sort(
    x: VarLike, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Var, Var]:
    """`(values, index)` in sorted order. The sort is always stable."""
    index, values = argsort(x, dim, descending)
    return values, index


@_or_numpy(scans.cumsum, "axis")
def cumsum(x: VarLike, dim: int | None = None, dtype: DTypeLike | None = None) -> Var:
    """The running sum along an axis, by default the last."""
    return scans.cumsum(x, -1 if dim is None else dim, dtype)


@_or_numpy(scans.cumprod, "axis")
def cumprod(x: VarLike, dim: int | None = None, dtype: DTypeLike | None = None) -> Var:
    """The running product along an axis, by default the last."""
    return scans.cumprod(x, -1 if dim is None else dim, dtype)


@_or_numpy(joining.split, "axis", "indices_or_sections")
def split(x: VarLike, split_size: Ints, dim: int = 0) -> tuple[Var, ...]:
    """Cut into parts of one length, the last maybe shorter, or into parts of the listed lengths."""
    var, sizes = as_var(x, "split"), as_ints("split", "split_size", split_size)
    length = var._dims[as_axis("split", dim, var.ndim)]
    is_list = is_sequence(split_size)
    fits = (sum(sizes) == length and min(sizes, default=0) >= 0) if is_list else sizes[0] > 0
    if not fits:
        raise ValueError(
            f"split: cannot cut a length of {length} into lengths {split_size}; give lengths that "
            "add up to it, or use np.split to cut at indices"
        )
    cuts = np.cumsum(sizes[:-1], dtype=int) if is_list else np.arange(sizes[0], length, sizes[0])
    return tuple(joining.array_split(var, cuts, dim))


@_or_numpy(joining.repeat, "axis", "repeats")
def repeat(x: VarLike, *counts: Ints) -> Var:
    """Repeat the whole array along each axis, as `tile` does."""
    return shapes.tile(x, varargs(counts))


@_or_numpy(shapes.flip, "axis")
def flip(x: VarLike, dim: Ints | None = 0) -> Var:
    """Reverse the order along some axes, by default the first."""
    return shapes.flip(x, dim)


@_or_numpy(joining.roll, "axis", "shift")
def roll(x: VarLike, shifts: ArrayLike, dims: Ints | None = None) -> Var:
    """Shift elements along axes, by default the leading ones, wrapping around."""
    return joining.roll(x, shifts, range(np.size(shifts)) if dims is None else dims)


@_or_numpy(shapes.meshgrid, "indexing", "sparse")
def meshgrid(*axes: Any) -> tuple[Var, ...]:
    """Coordinate arrays, with matrix indexing."""
    is_list = len(axes) == 1 and isinstance(axes[0], (list, tuple)) and np.ndim(axes[0][0])
    return shapes.meshgrid(*(axes[0] if is_list else axes), indexing="ij")


def nonzero(x: VarLike) -> Var:
    """The index of each nonzero element, one per row. It computes `x` at once."""
    return joining.stack(indexing.nonzero(x), 1)


@_or_numpy(reductions.var, "axis", "ddof", "correction")
def var(
    x: VarLike,
    dim: Ints | None = None,
    dims: Ints | None = None,
    unbiased: bool = False,
    keepdims: bool = False,
) -> Var:
    """The variance."""
    return reductions.var(x, dims if dim is None else dim, ddof=int(unbiased), keepdims=keepdims)


@_or_numpy(reductions.std, "axis", "ddof", "correction")
def std(x: VarLike, dim: Ints | None = None, keepdims: bool = False) -> Var:
    """The standard deviation, dividing by n - 1."""
    return reductions.std(x, dim, ddof=1, keepdims=keepdims)


def diag(x: VarLike, k: int = 0, *, diagonal: int = 0) -> Var:
    """A diagonal of a matrix, or the matrix with a vector on a diagonal."""
    return shapes.diag(x, k + diagonal)


def tril(x: VarLike, k: int = 0, *, diagonal: int = 0) -> Var:
    """A copy with zeros above a diagonal."""
    return shapes.tril(x, k + diagonal)


def triu(x: VarLike, k: int = 0, *, diagonal: int = 0) -> Var:
    """A copy with zeros below a diagonal."""
    return shapes.triu(x, k + diagonal)


# ---- The bodies of the methods that _graph/jittor_methods.py declares ----

implements(Var.bmm)(bmm)
implements(Var.cast)(pointwise.astype)
implements(Var.clamp)(clamp)
implements(Var.diag)(diag)
implements(Var.expand)(expand)
implements(Var.flip)(flip)
implements(Var.gather)(gather)
implements(Var.logsumexp)(with_jittor_keywords(reductions.logsumexp))
implements(Var.numel)(numel)
implements(Var.permute)(permute)
implements(Var.relu)(pointwise.relu)
implements(Var.roll)(roll)
implements(Var.scatter_add)(scatter_add)
implements(Var.sigmoid)(pointwise.sigmoid)
implements(Var.softmax)(with_jittor_keywords(reductions.softmax))
implements(Var.split)(split)
implements(Var.sqr)(sqr)
implements(Var.tril)(tril)
implements(Var.triu)(triu)
implements(Var.unsqueeze)(unsqueeze)
