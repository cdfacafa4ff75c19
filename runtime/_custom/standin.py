"""The stand-in: an array that records what a callback does to it as graph ops.

Vars are values, but a callback treats its arrays as memory: it writes into them, through views
too. So a stand-in is a view of a `_Storage`, whose Var is replaced on every write. A storage that
depends on no input is an ordinary array until something recorded is written into it.
"""

from __future__ import annotations

import functools
import math
import operator
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._graph import dispatch, reads, tree
from .._graph.convert import snapshot
from .._graph.methods import ArrayMethods
from .._graph.reads import LeftGraphError
from .._graph.spec import DTYPE_CODES, Array, Dims, DType
from .._graph.var import Var, as_array, identity

# Their first array argument may come back as a view. NumPy itself is asked whether it does.
_VIEW_MAKERS = {
    *(operator.getitem, np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.swapaxes),
    *(np.moveaxis, np.rollaxis, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d),
    *(np.atleast_3d, np.broadcast_to, np.flip, np.flipud, np.fliplr, np.rot90, np.diagonal),
    *(np.diag, np.split, np.array_split, np.einsum, np.real, np.imag, np.astype),
    *(np.asarray, np.asanyarray, np.ascontiguousarray),
}
_WRITERS = {operator.setitem, np.copyto, np.fill_diagonal, (np.add, "at")}
_TYPE_READERS = {np.zeros_like, np.ones_like, np.empty_like}


class _ThreadState(threading.local):
    transposing = False  # dout is then a probe, whose value means nothing


state = _ThreadState()


class _Storage:
    def __init__(self, value: Var | Array, from_dout: bool = False, writable: bool = True) -> None:
        self.value = value
        self.from_dout = from_dout
        self.writable = writable


class StandIn(ArrayMethods):
    __slots__ = ("_is_scalar", "_layout", "_storage", "_view")

    def __init__(
        self,
        storage: _Storage,
        view: Callable[[Any], Any] | None = None,
        layout: Array | None = None,
    ) -> None:
        self._storage = storage
        self._view = view  # takes this view of the storage's Var, or of any array of its shape
        self._layout = layout  # the same view of real memory
        self._is_scalar = False  # NumPy would have given an immutable scalar

    @classmethod
    def of_input(cls, var: Var, from_dout: bool = False) -> StandIn:
        return cls(_Storage(var, from_dout, writable=False))

    @classmethod
    def of_array(cls, array: Array) -> StandIn:
        return cls(_Storage(array), layout=array)

    @property
    def is_recorded(self) -> bool:
        return isinstance(self._storage.value, Var)

    def _value(self) -> Any:
        if not self.is_recorded:
            return self._layout
        return self._storage.value if self._view is None else self._view(self._storage.value)

    def _as_var(self) -> Var:
        return as_array(identity(self._value()) if self.is_recorded else snapshot(self._value()))

    def _memory(self) -> Array:
        if self._layout is None:
            self._layout = np.zeros(self.shape, self.dtype)
        return self._layout

    @property
    def shape(self) -> Dims:
        return tuple((self._storage.value if self._layout is None else self._layout).shape)

    @property
    def dtype(self) -> DType:
        return (self._storage.value if self._layout is None else self._layout).dtype

    @property
    def size(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    def _store(self, new: Var, from_dout: bool) -> None:
        storage, old = self._storage, self._storage.value
        if not storage.writable:
            raise ValueError("assignment destination is read-only")
        if self.dtype != old.dtype:
            raise LeftGraphError("the .real or .imag part of an array is written to")
        if self._view is not None:
            positions = self._view(np.arange(math.prod(old.shape)).reshape(old.shape))
            whole = identity((old if isinstance(old, Var) else snapshot(old)).reshape(-1))
            whole[positions] = new
            new = whole.reshape(old.shape)
        if not isinstance(old, Var) and old.dtype.kind in "fc":
            old[...] = np.nan  # any alias that got away now holds stale values: make that show
        storage.value = new
        storage.from_dout |= from_dout

    # ---- Every operation comes through here ----

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return record_call(function, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return record_call(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return record_call(ufunc, args, kwargs, method)

    def _in_place(self, ufunc: np.ufunc, other: Any) -> Self:
        return ufunc(self, other) if self._is_scalar else super()._in_place(ufunc, other)

    # ---- Ways out of the graph ----

    def _ordinary(self, deed: str) -> Array:
        if self.is_recorded:
            raise LeftGraphError(deed)
        return self._memory()

    def _decision(self) -> Array:
        """A branch on the inputs is constant nearby, so it can be followed. One on dout cannot."""
        if not self.is_recorded:
            return self._memory()
        if self._storage.from_dout:
            raise LeftGraphError("it branches on dout")
        with reads.recording(False):
            return reads.peek(self._value())

    def __bool__(self) -> bool:
        return bool(self._decision())

    def __int__(self) -> int:
        return int(self._decision())

    def __index__(self) -> int:
        return operator.index(self._decision())

    def __float__(self) -> float:
        return float(self._ordinary("float() is applied to a stand-in"))

    def __complex__(self) -> complex:
        return complex(self._ordinary("complex() is applied to a stand-in"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.dtype.kind not in "fc":
            return np.array(self._decision(), dtype, copy=copy)
        deed = "a stand-in goes to code that needs a real array, such as SciPy or numpy.asarray"
        return np.array(self._ordinary(deed), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return getattr(self._ordinary(f".{name} of a stand-in is used"), name)

    def __repr__(self) -> str:
        return f"StandIn({self.dtype}{self.shape})" if self.is_recorded else repr(self._layout)


def _operands(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [leaf for leaf in tree.leaves((args, kwargs)) if isinstance(leaf, ArrayMethods)]


def _replace(arguments: Any, replacement: Callable[[StandIn], Any]) -> Any:
    return tree.map_leaves(lambda x: replacement(x) if isinstance(x, StandIn) else x, arguments)


def _is_recorded(operand: Any) -> bool:
    return isinstance(operand, Var) or operand.is_recorded


def _comes_from_dout(operands: list[Any]) -> bool:
    """A Var here was made by jt functions from who knows which stand-ins."""
    return any(isinstance(x, Var) or x._storage.from_dout for x in operands)


def _may_give_views(function: Any, args: Any, kwargs: dict[str, Any], operands: list[Any]) -> bool:
    """Views of the first operand, that is. Those of what is never written need no tracking."""
    base, *others = operands
    if not isinstance(base, StandIn) or not base._storage.writable or "out" in kwargs:
        return False
    if any(map(_is_recorded, others)):
        return False
    if function is np.einsum:
        return len(args) == 2 and any(arg is base for arg in args)
    return bool(args) and args[0] is base


def _as_views(function: Any, args: Any, kwargs: dict[str, Any], base: StandIn) -> Any:
    """The result as views of `base`, if that is what NumPy would return. Otherwise None."""
    # Ordinary stand-ins among the other arguments may change later, so they are copied now.
    args, kwargs = _replace((args, kwargs), lambda x: x if x is base else x._memory().copy())

    def call(whole: Any) -> Any:
        own = whole if base._view is None else base._view(whole)
        own_args, own_kwargs = _replace((args, kwargs), lambda _: own)
        implementation = dispatch.TABLE[function] if isinstance(own, Var) else function
        return implementation(*own_args, **own_kwargs)

    memory = base._memory()
    memory_args, memory_kwargs = _replace((args, kwargs), lambda _: memory)
    result = function(*memory_args, **memory_kwargs)
    parts = result if isinstance(result, list) else [result]
    if result is memory:
        return base
    if not any(isinstance(x, np.ndarray) and np.may_share_memory(x, memory) for x in parts):
        return None
    if not isinstance(result, list):
        return StandIn(base._storage, call, result)

    def take_part(index: int, whole: Any) -> Any:
        return call(whole)[index]

    return [
        StandIn(base._storage, functools.partial(take_part, index), part)
        for index, part in enumerate(parts)
    ]


def _on_arrays(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Compute now. Floating arrays come back as stand-ins, so that they can be written into."""
    owners = {id(x._layout): x for x in _operands(args, kwargs) if x._layout is not None}
    args, kwargs = _replace((args, kwargs), StandIn._memory)

    def wrap(result: Any) -> Any:
        if id(result) in owners:
            return owners[id(result)]
        is_floating = type(result) is np.ndarray and result.dtype.kind in "fc"
        return StandIn.of_array(result) if is_floating and result.dtype in DTYPE_CODES else result

    return tree.map_leaves(wrap, function(*args, **kwargs))


def on_vars(name: str, implementation: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function of Vars on stand-ins."""
    operands = _operands(args, kwargs)
    from_dout = _comes_from_dout(operands)
    args, kwargs = _replace((args, kwargs), StandIn._value)
    # A mask may be read to size a result, unless it comes from dout.
    with reads.recording(_comes_from_dout([x for x in operands if x.dtype == bool])):
        result = implementation(*args, **kwargs)

    def wrap(value: Any) -> Any:
        if not isinstance(value, Var):
            return value
        if from_dout and state.transposing and not value._handle.spec.is_inexact:
            raise LeftGraphError(f"it branches on dout, with {name}")
        standin = StandIn(_Storage(value, from_dout))
        standin._is_scalar = not value.shape and name not in ("array", "asarray", "copy")
        return standin

    return tree.map_leaves(wrap, result)


def _write(name: str, target: Any, change: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Record `change(var, *args, **kwargs)`, which points `var` at the target's new value."""
    if not isinstance(target, StandIn):
        raise LeftGraphError(f"{name} writes a stand-in into an array that `np` did not make")
    var = target._as_var()
    on_vars(name, functools.partial(change, var), args, kwargs)
    target._store(var, _comes_from_dout(_operands(args, kwargs)))


def record_call(function: Any, args: Any, kwargs: dict[str, Any], method: str = "__call__") -> Any:
    """Call a NumPy function or ufunc method as a callback that is being recorded sees it."""
    if function in dispatch.TABLE:
        args, kwargs = dispatch.usual_spelling(function, args, kwargs)
    name, operands = function.__name__, _operands(args, kwargs)
    recorded = [x for x in operands if _is_recorded(x)]
    if function in _VIEW_MAKERS and operands and _may_give_views(function, args, kwargs, operands):
        views = _as_views(function, args, kwargs, operands[0])
        if views is not None:
            return views
    if not recorded or function in _TYPE_READERS:
        return _on_arrays(
            function if method == "__call__" else getattr(function, method), args, kwargs
        )

    is_ufunc = isinstance(function, np.ufunc)
    found = dispatch.find_ufunc(function, method) if is_ufunc else dispatch.TABLE.get(function)
    if found is None:
        raise LeftGraphError(f"{name}, which has no derivative rule, is applied to a stand-in")
    if function in _WRITERS or (function, method) in _WRITERS:
        return _write(name, args[0], found, args[1:], kwargs)
    out = kwargs.get("out")
    if out is None:
        return on_vars(name, lambda *a, **k: dispatch.call(name, found, a, k), args, kwargs)
    (target,) = out if isinstance(out, tuple) else (out,)
    options = {key: value for key, value in kwargs.items() if key != "out"}

    def compute_into(var: Var, *args: Any, **kwargs: Any) -> None:
        dispatch.call(name, found, args, {**kwargs, "out": var})

    _write(name, target, compute_into, args, options)
    return target
