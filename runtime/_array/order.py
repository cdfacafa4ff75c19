"""The order in memory of a transform's arguments, and of what NumPy returns. It decides what
`ravel("K")` gives, and whether a reshape is a view."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._graph import dispatch
from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.joining import concatenate
from .adoption import lift

_SMALL = 4  # the length to which axes are cut for a trial
_ELEMENTWISE = {np.where, np.clip}
# Products whose results are always in C order. So is that of `matmul`, apart from its batch axes.
_PRODUCTS = {np.dot, np.inner, np.tensordot}
# Functions whose results may be in another order even if all arguments are in C order.
_REORDERING = {np.einsum, np.linspace, np.unique}
# Functions whose versions on Vars set the order themselves.
_COPIES = {np.astype, np.copy, np.empty_like, np.full_like, np.ones_like, np.zeros_like, np.reshape}


def _blank_in_order_of(model: Any, dtype: Any) -> tuple[Array, tuple[slice, ...] | None]:
    """New memory with the axes in the order of `model`. Where that would be Fortran-contiguous and
    the model is not, which matters to `order="A"`, it has a spare element along the fastest axis.
    Then this also returns the key that leaves that element out."""
    model = model._layout if isinstance(model, Var) else model
    blank = np.empty_like(model, dtype, subok=False)
    if model.flags.f_contiguous or not blank.flags.f_contiguous:
        return blank, None
    axis = _long_axes(model.shape).index(True)
    shape = [n + (own == axis) for own, n in enumerate(model.shape)]
    return np.empty(shape, dtype, "F"), (slice(None),) * axis + (slice(-1),)


def copy_laid_out_like(values: Array, model: Array | Var) -> Array:
    """A copy of `values`, with its axes in the same order in memory as those of `model`."""
    if not glue.is_reordered(model):
        return values.copy()
    blank, key = _blank_in_order_of(model, values.dtype)
    copy = blank if key is None else blank[key]
    copy[...] = values
    return copy


def laid_out_like(fresh: Var, model: Any) -> Var:
    """A new Var that stands for the argument `model`, with its axes in the same order in memory."""
    if not glue.is_reordered(model):
        return fresh
    blank, key = _blank_in_order_of(model, fresh.dtype)
    if key is None:
        return fresh._join(None, blank)
    spare = fresh[(*key[:-1], slice(1))]
    return concatenate([fresh, spare], len(key) - 1)._join(None, blank)[key]


def _model_of(value: Any, longest: int | None) -> Any:
    """A real argument with the same order in memory, and axes no longer than `longest`."""
    if type(value) in (list, tuple):
        return type(value)(_model_of(item, longest) for item in value)
    value = lift(value)
    if not isinstance(value, (Var, np.ndarray)):
        return value
    shape = tuple(min(n, longest or n) for n in value.shape)
    if not isinstance(value, Var):
        corner: Any = (..., *map(slice, shape))
        return value[corner].copy("K")
    if value._memory is None:
        return value._like_model(_filled(np.empty(shape, value.dtype)))
    return _filled(np.empty_like(value._layout, shape=shape))


def _filled(blank: Array) -> Array:
    """Fill an array so that NumPy's functions take it. Floats all differ, and their matrices are
    positive definite."""
    blank[...] = 1
    if blank.dtype.kind in "fc":
        blank += np.arange(blank.size).reshape(blank.shape) / blank.size
        blank += 2 * blank.shape[-1] * np.eye(*blank.shape[-2:]) if blank.ndim > 1 else 0
    return blank


def _trial(function: Any, args: Any, kwargs: dict[str, Any], longest: int | None) -> Any:
    """NumPy's results for models of the arguments, or none if it does not take them."""
    options = {name: _model_of(x, longest) for name, x in kwargs.items()}
    try:
        with np.errstate(all="ignore"):
            result = function(*_model_of(tuple(args), longest), **options)
    except (IndexError, TypeError, ValueError):
        return ()
    return result if isinstance(result, (tuple, list)) else [result]


def _long_axes(shape: tuple[int, ...]) -> list[bool]:
    return [n > 1 for n in shape]


def _is_as_in_c(function: Any, args: Any, given: list[Any], ndim: int) -> bool:
    """Whether a result is known to be in C order without a trial."""
    if function in _PRODUCTS or (function is np.matmul and ndim < 4):
        return True
    if glue.is_reordered(*given):
        return False
    if function is np.einsum and type(args[0]) is str and len(given) == len(args):
        return _keeps_order_of_axes(args[0])
    return function not in _REORDERING


@functools.lru_cache(maxsize=256)
def _keeps_order_of_axes(subscripts: str) -> bool:
    """Whether `einsum` gives C order for operands in C order."""
    terms = subscripts.replace(" ", "").partition("->")[0].replace("...", "..").split(",")
    return not glue.is_reordered(np.einsum(subscripts, *(np.ones([2] * len(x)) for x in terms)))


@dispatch.implements(dispatch.as_numpy_lays_out)
def as_numpy_lays_out(result: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Give `result` the order in memory that NumPy's `function` would. A trial of NumPy on small
    arrays shows the order, or on full ones if an index does not fit those."""
    if function in _COPIES or (type(result) is Var and not result._memory and result.ndim < 2):
        return result
    results = [
        y for y in (result if isinstance(result, (tuple, list)) else [result]) if type(y) is Var
    ]
    given = [*args, *kwargs.values()]
    given += (item for x in given[:1] if type(x) in (list, tuple) for item in x)
    shared = [x._memory for x in given if type(x) is Var and x._memory is not None]
    fresh = [y for y in results if y._memory not in shared]
    for y in fresh:
        # Setting the handle leaves the Var on its own. It may have been a view of an intermediate,
        # and even read-only.
        y._handle = y._handle
    ndim = max((y.ndim for y in fresh), default=0)
    if ndim < 2 or _is_as_in_c(function, args, given, ndim):
        return result
    if function in _ELEMENTWISE:
        return glue.lay_out(result, *given)
    for longest in (_SMALL, None):
        pairs = [
            (y, model)
            for y, model in zip(results, _trial(function, args, kwargs, longest))
            if type(model) is np.ndarray and _long_axes(model.shape) == _long_axes(y._dims)
        ]
        for y, model in pairs:
            if y._memory is None and glue.is_reordered(model):
                y._join(None, np.empty_like(model, y.dtype, shape=y._dims))
        if pairs:
            break
    return result
