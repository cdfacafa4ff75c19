"""NumPy's functions that give views. They run on the layout, and so have NumPy's exact meaning."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._graph.refusals import LostGradientError
from .._graph.spec import Array
from .._ops.views import permute, reshape
from . import calls, operands
from .memory import root_of
from .rules import instead_of, when_active
from .tracked import TrackedArray, TrackedNumber, TrackedScalar, track

_ALWAYS_VIEWS = """
    array_split broadcast_to diagonal dsplit expand_dims flip fliplr flipud hsplit matrix_transpose
    moveaxis rollaxis rot90 split squeeze swapaxes transpose unstack vsplit
"""
# These give a scalar for a scalar.
_KEEP_SCALARS = {np.transpose, np.squeeze, np.flip, np.reshape, np.real, np.imag}


def as_tracked_array(value: Any) -> Any:
    """A constant stays as it is."""
    value = operands.lift(value)
    if type(value) is TrackedArray or not operands.any_active([value]):
        return value
    return calls.apply(np.asarray, (value,), {})


def _around(array: TrackedArray, layout: Any) -> Any:
    """The tracked array for a view of its layout, or for each of several."""
    if type(layout) in (list, tuple):
        return type(layout)(_around(array, part) for part in layout)
    if layout is array._layout:
        return array
    return array.within(array._memory, layout) if type(layout) is np.ndarray else NotImplemented


def _view(function: Any, subject: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    if operands.any_active((args, kwargs)):
        args, kwargs = operands.plain(function.__name__, (args, kwargs))
    array = as_tracked_array(subject)
    if type(array) is not TrackedArray:
        return NotImplemented if subject is None else function(array, *args, **kwargs)
    if function is np.flip and not array.shape:
        return array[()]
    if array.ndim == 1 and function is getattr(np, "unstack", None):
        return tuple(array)
    result = _around(array, function(array._blank(), *args, **kwargs))
    stays_scalar = function in _KEEP_SCALARS and not isinstance(subject, (np.ndarray, list, tuple))
    return result[()] if stays_scalar and not result.shape else result


for _function in (
    *(getattr(np, name) for name in _ALWAYS_VIEWS.split() if hasattr(np, name)),
    *(np.linalg.diagonal, np.linalg.matrix_transpose),
    *(np.lib.stride_tricks.as_strided, np.lib.stride_tricks.sliding_window_view),
):
    when_active(_function)(functools.partial(_view, _function))


def _is_view_of(layout: Any, array: TrackedArray) -> bool:
    return type(layout) is np.ndarray and root_of(layout) is root_of(array._layout)


def _axes_in(order: str | None, layout: Array) -> list[int]:
    """From the one that varies slowest."""
    axes = list(range(layout.ndim))
    order = (order or "C").upper()
    if order == "K":
        return sorted(axes, key=lambda axis: -abs(layout.strides[axis]))
    return axes[::-1] if order == "F" or (order == "A" and layout.flags.fnc) else axes


@when_active(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    array = as_tracked_array(a)
    axes = _axes_in(order, array._blank())
    if array._layout.transpose(axes).flags.c_contiguous:
        return _around(array, array._layout.ravel(order))
    return track(reshape(permute(array._read(), axes), (array.size,)))


@when_active(np.reshape)
def _reshape(a: Any, shape: Any = None, order: Any = "C", **options: Any) -> Any:
    shape = operands.plain("reshape", options.pop("newshape", shape))
    array = as_tracked_array(a)
    if type(array) is not TrackedArray:
        return np.reshape(array, shape, order=order, **options)
    layout = array._blank().reshape(shape, order=order, **options)
    if _is_view_of(layout, array):
        result = _around(array, layout)
        return result[()] if type(a) is TrackedScalar and not layout.shape else result
    axes = _axes_in(order, array._layout)
    if axes == sorted(axes):
        return track(reshape(array._read(), layout.shape), is_array=True)
    reversed_copy = reshape(permute(array._read(), axes), layout.shape[::-1])
    return track(reversed_copy, is_array=True).T


def _part(function: Any, val: Any) -> Any:
    val = operands.lift(val)
    if type(val) is TrackedNumber:
        return getattr(val, function.__name__)
    if type(val) is not TrackedArray:
        return NotImplemented
    is_view = val.dtype.kind == "c" or function is np.real
    return _view(function, val) if is_view else function(val._blank())


when_active(np.real)(functools.partial(_part, np.real))
when_active(np.imag)(functools.partial(_part, np.imag))


@when_active(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    array = as_tracked_array(v)
    return _view(np.diagonal, array, k) if np.ndim(array) == 2 else NotImplemented


@when_active(np.einsum)
def _einsum(*args: Any, **options: Any) -> Any:
    """With one operand and no sum, it is a view, which people write through."""
    place = 1 if type(args[0]) is str else 0  # or else lists of axes follow the operand
    array = operands.lift(args[place]) if len(args) <= 3 - place else None
    if type(array) is not TrackedArray or not array.shape or options.keys() - {"optimize"}:
        return NotImplemented

    def of(operand: Array) -> Any:
        return np.einsum(*args[:place], operand, *args[place + 1 :], **options)

    trial = np.zeros((1,) * array.ndim)
    is_view = np.may_share_memory(of(trial), trial)
    return _around(array, of(array._blank())) if is_view else NotImplemented


# ---- Functions that return their argument, or a view of it, only for some options ----


def _in_numpys_python_if(function: Any, returns_argument: Callable[..., Any]) -> None:
    """Their versions on Vars always make a new array."""

    @instead_of(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if returns_argument(*args, **kwargs) and operands.any_active((args, kwargs)):
            return calls.run_through(function, args, kwargs)
        return calls.call_library(function, *args, **kwargs)


def _has_no_axes(a: Any = None, s: Any = None, axes: Any = None, *_: Any, **__: Any) -> bool:
    return any(type(given) in (list, tuple) and not given for given in (s, axes))


_in_numpys_python_if(np.diff, lambda a=None, n=1, *_, **__: n == 0)
_in_numpys_python_if(np.linalg.matrix_power, lambda a=None, n=None, *_, **__: n == 1)
_in_numpys_python_if(np.meshgrid, lambda *_, copy=True, **__: not copy)
for _function in (np.fft.fft2, np.fft.fftn, np.fft.ifft2, np.fft.ifftn):
    _in_numpys_python_if(_function, _has_no_axes)


# ---- Functions of several arrays ----


def _each(function: Any, *arrays: Any) -> Any:
    results = tuple(_view(function, array) for array in arrays)
    return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    when_active(_function)(functools.partial(_each, _function))


@when_active(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [
        x if isinstance(x, np.ndarray) else np.asarray(x) for x in map(as_tracked_array, args)
    ]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else _view(np.broadcast_to, x, shape) for x in arrays)


@when_active(np.broadcast)
class _Broadcast:
    def __init__(self, *args: Any) -> None:
        self._arrays = _broadcast_arrays(*args)
        self.shape, self.size = self._arrays[0].shape, self._arrays[0].size
        self.nd = self.ndim = len(self.shape)
        self.numiter = len(args)

    def __iter__(self) -> Iterator[Any]:
        return zip(*(array.flat for array in self._arrays))


@when_active(np.nditer)
class _Iterator:
    """NumPy's own walks the layouts, and so gives views of them."""

    def __init__(self, op: Any, *args: Any, **kwargs: Any) -> None:
        given = op if type(op) in (list, tuple) else [op]
        self._arrays = list(map(as_tracked_array, given))
        self._walk = np.nditer(operands.blank(self._arrays), *args, **kwargs)

    def _tracked(self, array: Any, layout: Array) -> Any:
        if type(array) is not TrackedArray:
            return layout
        if not np.may_share_memory(layout, array._layout):
            raise LostGradientError(
                "nditer: buffers cannot hold tracked values; leave that flag out"
            )
        return array.within(array._memory, layout)

    def __getattr__(self, name: str) -> Any:
        if name == "operands":
            return tuple(map(self._tracked, self._arrays, self._walk.operands))
        return self._current() if name == "value" else getattr(self._walk, name)

    def _current(self) -> Any:
        parts = tuple(self[position] for position in range(len(self._arrays)))
        return parts[0] if len(parts) == 1 else parts

    def __getitem__(self, position: int) -> Any:
        return self._tracked(self._arrays[position], self._walk[position])

    def __setitem__(self, position: int, value: Any) -> None:
        part = self[position]
        (part if type(part) is TrackedArray else TrackedArray.over(part))[...] = value

    def __iter__(self) -> Iterator[Any]:
        return (self._current() for _ in self._walk)

    def __enter__(self) -> _Iterator:
        return self

    def __exit__(self, *exception: object) -> None:
        self._walk.close()
