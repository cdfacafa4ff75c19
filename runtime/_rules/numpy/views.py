"""Rules for NumPy's functions and iterators that work on strides. NumPy runs on a Var's layout, the
real ndarray that says where its elements lie."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._array.adoption import over
from ..._graph.dispatch import when_active
from ..._graph.refusals import LostGradientError
from ..._graph.spec import Array
from ..._graph.var import Var, within
from ..._tracer import calls, operands
from ..._tracer.subclasses import as_plain


def _as_array(value: Any) -> Any:
    """`np.asarray` of an active value. A constant is returned as it is."""
    return calls.apply(np.asarray, (value,), {}) if operands.any_active([value]) else value


@when_active(np.lib.stride_tricks.as_strided)
def _as_strided(x: Any, *args: Any, **kwargs: Any) -> Any:
    array, (args, kwargs) = _as_array(x), operands.plain("as_strided", (args, kwargs))
    layout = np.lib.stride_tricks.as_strided(operands.blank(array), *args, **kwargs)
    return within(array._memory, layout) if type(array) is Var else layout


def _without_axes(a: Any, s: Any = None, axes: Any = None, *_: Any, **__: Any) -> Any:
    """An FFT along no axes returns its argument itself. Any other call is declined."""
    is_empty = any(type(given) in (list, tuple) and not given for given in (s, axes))
    return _as_array(a) if is_empty else NotImplemented


when_active(np.fft.fft2, np.fft.fftn, np.fft.ifft2, np.fft.ifftn)(_without_axes)


@when_active(np.broadcast)
class _Broadcast:
    def __init__(self, *args: Any) -> None:
        self._arrays = calls.apply(np.broadcast_arrays, tuple(map(as_plain, args)), {})
        self.shape, self.size = self._arrays[0].shape, self._arrays[0].size
        self.nd = self.ndim = len(self.shape)
        self.numiter = len(args)

    def __iter__(self) -> Iterator[Any]:
        return zip(*(array.flat for array in self._arrays))


def _is_of_objects(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.hasobject


@when_active(np.nditer)
class _Iterator:
    """`np.nditer` over Vars. A real `nditer` walks their layouts, and each view that it yields
    becomes a view of the Var."""

    def __init__(self, op: Any, *args: Any, **kwargs: Any) -> None:
        given = op if type(op) in (list, tuple) else [op]
        self._arrays = [x if _is_of_objects(x) else _as_array(x) for x in given]
        blanks = [x if _is_of_objects(x) else operands.blank(x) for x in self._arrays]
        self._walk = np.nditer(blanks, *args, **kwargs)

    def _element(self, array: Any, layout: Array) -> Any:
        if type(array) is not Var:
            return layout
        if not np.may_share_memory(layout, array._layout):
            raise LostGradientError(
                "nditer: buffers cannot hold values that depend on an input; leave that flag out"
            )
        return within(array._memory, layout)

    def __getattr__(self, name: str) -> Any:
        if name == "operands":
            return tuple(map(self._element, self._arrays, self._walk.operands))
        return self._current() if name == "value" else getattr(self._walk, name)

    def _current(self) -> Any:
        parts = tuple(self[position] for position in range(len(self._arrays)))
        return parts[0] if len(parts) == 1 else parts

    def __getitem__(self, position: int) -> Any:
        return self._element(self._arrays[position], self._walk[position])

    def __setitem__(self, position: int, value: Any) -> None:
        part = self[position]
        (part if type(part) is Var else over(part))[...] = value

    def __iter__(self) -> Iterator[Any]:
        return (self._current() for _ in self._walk)

    def __enter__(self) -> _Iterator:
        return self

    def __exit__(self, *exception: object) -> None:
        self._walk.close()
