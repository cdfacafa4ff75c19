"""The attributes and methods that ndarrays and NumPy's scalars share, for tracked values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.methods import with_numpy_keywords
from .._graph.spec import real_dtype, varargs
from .._graph.var import Var
from .errors import NoRuleError

_AS_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal dot max mean min
    nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""
_OF_THE_LAYOUT = ("flags", "strides", "setflags")
_OF_THE_BYTES = ("byteswap", "ctypes", "data", "dump", "dumps", "getfield", "tobytes", "tofile")
_ONLY_FOR_VARS = ("assign", "name", "update")


def _calling(function: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        options = with_numpy_keywords(name, kwargs) if kwargs else kwargs
        return self._apply(function, (self, *args), options)

    name = method.__name__ = function.__name__
    return method


def _part(function: Any) -> property:
    return property(_calling(function), lambda self, value: function(self).fill(value))


class NumpyMethods:
    __slots__ = ()

    T = property(_calling(np.transpose))
    mT = property(_calling(np.matrix_transpose))
    real, imag = _part(np.real), _part(np.imag)
    device = "cpu"

    def __getattr__(self: Any, name: str) -> Any:
        """Also Jittor's methods, so that helpers which were written for Vars keep working."""
        if name in _OF_THE_LAYOUT:
            return getattr(self._blank(), name)
        if name in _OF_THE_BYTES:
            return getattr(self._plain(f"ndarray.{name}"), name)
        if name.startswith("_") or name in _ONLY_FOR_VARS or not hasattr(Var, name):
            raise AttributeError(f"'numpy.{self.__class__.__name__}' has no attribute {name!r}")
        return getattr(self._as_var(), name)

    @property
    def ndim(self: Any) -> int:
        return len(self.shape)

    @property
    def size(self: Any) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self: Any) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def base(self: Any) -> Any:
        if np.isscalar(self) or self._memory is None:
            return None
        base = self._layout.base
        return self.within(self._memory, base) if type(base) is np.ndarray else base

    def __array_namespace__(self: Any, *, api_version: str | None = None) -> Any:
        return np

    def __array_wrap__(
        self: Any, array: Any, context: Any = None, return_scalar: bool = False
    ) -> Any:
        return array

    def to_device(self: Any, device: str, /, *, stream: Any = None) -> Any:
        return self

    def astype(self: Any, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return self._apply(np.astype, (self, dtype, *args), kwargs)

    def copy(self: Any, order: str = "C") -> Any:
        return self if np.isscalar(self) else self._apply(np.copy, (self, order or "C"), {})

    def view(self: Any, dtype: Any = None, type: Any = None) -> Any:
        """Floats may be seen as the parts of complex numbers, and the other way round."""
        if self.dtype.kind not in "fc" and dtype is not None:
            return self._plain("ndarray.view").view(dtype)
        wanted = self.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
        if real_dtype(wanted) != real_dtype(self.dtype) or type not in (None, np.ndarray):
            raise NoRuleError("ndarray.view")
        if not hasattr(self, "_layout"):  # a scalar
            return self._apply(np.asarray, (self,), {}).view(wanted)[()]
        layout = self._blank().view(wanted)
        return self.within(self._memory, layout)

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        return self._apply(np.reshape, (self, varargs(shape)), kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        return self._apply(np.transpose, (self, varargs(axes) if axes else None), {})

    def flatten(self: Any, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return self._apply(np.compress, (condition, self, *args), kwargs)

    def conjugate(self: Any, *out: Any) -> Any:
        is_same = self.dtype.kind != "c" and all(target is None for target in out)
        return self if is_same else np.conjugate(self, *out)

    conj = conjugate

    def tolist(self: Any) -> Any:
        return [part.tolist() for part in self] if self.shape else self.item()

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = self._apply(np.sort, (self, *args), kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = self._apply(np.partition, (self, *args), kwargs)

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        """Any views keep the old memory."""
        blank, old = np.zeros(varargs(shape), self.dtype), self.ravel("K")._read()
        new = np.concatenate([old[: blank.size], blank.ravel()[self.size :]])
        self.__init__(new.reshape(blank.shape))


for _name in _AS_FUNCTIONS.split():
    setattr(NumpyMethods, _name, _calling(getattr(np, _name)))
