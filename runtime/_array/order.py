"""The order in memory of what a NumPy function returns for transposed arguments. It decides what
`ravel("K")` gives, and whether a reshape of the result is a view."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph import dispatch
from .._graph.engine import glue
from .._graph.var import Var
from .adoption import lift

_SMALL = 4  # the length to which axes are cut for a trial
_ELEMENTWISE = {np.where, np.clip}
# Products, whose results are in C order except in rare cases. They are common with transposed
# arguments, so they get no trial.
_PRODUCTS = {np.dot, np.einsum, np.inner, np.matmul, np.tensordot}
# Functions whose versions on Vars set the order themselves.
_COPIES = {np.astype, np.copy, np.empty_like, np.full_like, np.ones_like, np.zeros_like, np.reshape}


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
        return value._like_model(np.ones(shape, value.dtype))
    return np.ones_like(value._layout, shape=shape)


def _trial(function: Any, args: Any, kwargs: dict[str, Any], longest: int | None) -> Any:
    """NumPy's first result for models of the arguments, or None if it does not take them."""
    options = {name: _model_of(x, longest) for name, x in kwargs.items()}
    try:
        with np.errstate(all="ignore"):
            result = function(*_model_of(tuple(args), longest), **options)
    except (IndexError, TypeError, ValueError):
        return None
    return result[0] if isinstance(result, tuple) else result


def _long_axes(shape: tuple[int, ...]) -> list[bool]:
    return [n > 1 for n in shape]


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
    if not fresh or fresh[0].ndim < 2 or function in _PRODUCTS or not glue.is_reordered(*given):
        return result
    if function in _ELEMENTWISE:
        return glue.lay_out(result, *given)
    dims = fresh[0]._dims
    for longest in (_SMALL, None):
        model = _trial(function, args, kwargs, longest)
        if type(model) is np.ndarray and _long_axes(model.shape) == _long_axes(dims):
            for y in fresh if glue.is_reordered(model) else ():
                if y._dims == dims:
                    y._join(None, np.empty_like(model, y.dtype, shape=dims))
            break
    return result
