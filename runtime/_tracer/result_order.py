"""The order in memory of what a NumPy function returns for transposed arguments. It decides what
`ravel("K")` gives, and whether a reshape of the result is a view."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph.var import Var
from . import operands, tracked

_SMALL = 4  # the length to which axes are cut for a trial
# Their results are in C order, except in rare cases. They are common with transposed arguments.
_PRODUCTS = {np.dot, np.einsum, np.inner, np.matmul, np.tensordot}


def _has_other_order(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(tracked.is_reordered, value))
    return tracked.is_reordered(value)


def _stand_in(value: Any, longest: int | None) -> Any:
    """A real argument with the same order in memory, and axes no longer than `longest`."""
    if type(value) in (list, tuple):
        return type(value)(_stand_in(item, longest) for item in value)
    value = operands.lift(value)
    is_tracked = operands.is_tracked(value)
    is_array = isinstance(value, np.ndarray)
    if not is_array:
        return value._blank() + 1 if is_tracked else value
    shape = tuple(min(n, longest or n) for n in value.shape)
    if not is_tracked:
        return value[(..., *map(slice, shape))].copy("K")
    if value._layout is None:
        return np.ones(shape, value.dtype)
    return np.ones_like(value._layout, shape=shape)


def _trial(function: Any, args: Any, kwargs: dict[str, Any], longest: int | None) -> Any:
    """NumPy's first result for the stand-ins, or None if it does not take them."""
    options = {name: _stand_in(x, longest) for name, x in kwargs.items()}
    try:
        with np.errstate(all="ignore"):
            result = function(*_stand_in(tuple(args), longest), **options)
    except (IndexError, TypeError, ValueError):
        return None
    return result[0] if isinstance(result, tuple) else result


def _long_axes(shape: tuple[int, ...]) -> list[bool]:
    return [n > 1 for n in shape]


def track_as_numpy_would(result: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`operands.track_all` of what the version on Vars gave. NumPy shows the order on small
    arrays, or on full ones if an argument such as an index does not fit those."""
    results = result if type(result) is tuple else (result,)
    first = results[0] if results else None
    if type(first) is not Var or len(first._dims) < 2 or function in _PRODUCTS:
        return operands.track_all(result)
    if not any(map(_has_other_order, operands.all_of(args, kwargs))):
        return operands.track_all(result)
    for longest in (_SMALL, None):
        model = _trial(function, args, kwargs, longest)
        if type(model) is np.ndarray and _long_axes(model.shape) == _long_axes(first._dims):
            break
    else:
        return operands.track_all(result)

    def track(var: Any) -> Any:
        if type(var) is not Var or var._dims != first._dims or not tracked.has_other_order(model):
            return operands.track_all(var)
        return tracked.track_laid_out(var, np.empty_like(model, var.dtype, shape=var._dims))

    return tuple(map(track, results)) if type(result) is tuple else track(result)
