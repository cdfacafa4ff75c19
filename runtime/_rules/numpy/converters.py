"""Rules for NumPy's functions that make an array from Vars, or with a Var's shape and dtype."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from ..._array.adoption import is_subclassed
from ..._array.writes import as_objects
from ..._graph import tree
from ..._graph.convert import adopted, as_var
from ..._graph.dispatch import instead_of, when_active
from ..._graph.numpy_private import ARRAY_CONVERTER, COMPILED_DELEGATORS
from ..._graph.spec import as_dtype
from ..._graph.var import Var, as_array, identity
from ..._ops.aliases import in_order
from ..._ops.creation import arange
from ..._ops.pointwise import astype
from ..._tracer import item_hooks, operands, subclasses, unfollowed
from ..._tracer.operands import as_result, presented
from ..._tracer.registry import callee

_COPY_MODES = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}  # the members of `np._CopyMode`


def _has_order(array: Var, order: str) -> bool:
    if order not in ("C", "F") or (order == "C" and array._memory is None):
        return True
    return bool(array._layout.flags[order])  # type: ignore[index]


def _copy(source: Any, dtype: Any, order: Any) -> Any:
    var = as_var(operands.as_vars(source), "array")
    fresh = identity(var) if dtype is None or dtype == var.dtype else astype(var, dtype, "C")
    return presented(in_order("array", as_array(fresh), order, var))


@when_active(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    source, order = operands.lift(object), (order or "K").upper()
    copy = _COPY_MODES.get(getattr(copy, "name", ""), copy)
    if not operands.any_active([source]):
        return np.array(source, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin)  # type: ignore[call-overload]
    if is_subclassed(source):
        plain = subclasses.as_plain(source)
        array = _array(plain, dtype, copy=copy, order=order, ndmin=ndmin)
        return array if not subok else source if array is plain else subclasses.like(source, array)
    source = tree.replace_leaves(subclasses.as_plain, source) if adopted else source
    is_of_objects = type(source) is np.ndarray  # the only real arrays that are active here
    if is_of_objects and (dtype is None or np.dtype(dtype).kind == "O"):
        return np.array(source, copy=copy, order=order, ndmin=ndmin)  # type: ignore[call-overload]
    if dtype is not None and np.dtype(dtype).kind == "O":
        return np.array(as_objects(as_var(operands.lower(source))), copy=None, ndmin=ndmin)
    dtype = None if dtype is None else as_dtype("array", dtype)
    fits = type(source) is Var and source._is_array and _has_order(source, order)
    fits = fits and (dtype is None or dtype == source.dtype)
    if copy is False and not fits:
        raise ValueError("array: a copy cannot be avoided here; use np.asarray, or copy=None")
    array = source if fits and not copy else _copy(source, dtype, order)
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


@when_active(np.asarray)
def _asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None, **_: Any
) -> Any:
    return _array(a, dtype, copy=copy, order=order)


@when_active(np.asanyarray)
def _asanyarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None, **_: Any
) -> Any:
    return _array(a, dtype, copy=copy, order=order, subok=True)


def _in_order(order: str, a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return _array(a, dtype, copy=None, order=order, ndmin=1)


when_active(np.ascontiguousarray)(functools.partial(_in_order, "C"))
when_active(np.asfortranarray)(functools.partial(_in_order, "F"))
when_active(np.copy)(lambda a, order="K", subok=False: _array(a, order=order, subok=subok))


@when_active(np.astype)
def _astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    device: Any = None,
) -> Any:
    if casting != "unsafe":
        np.empty(0, x.dtype).astype(dtype, casting=casting)
    array = _array(x, dtype, copy=copy or None, order=order)
    return array[()] if type(x) is Var and not x._is_array else array


@instead_of(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    supply = item_hooks.iterable(iter)
    items = list(supply) if count < 0 else [item for _, item in zip(range(count), supply)]
    if len(items) < count or not operands.any_active(items):
        return np.fromiter(operands.blank(items), dtype, count)
    return _array(items, np.dtype(dtype).base)


@when_active(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, **_: Any) -> Any:
    if stop is None:
        start, stop = 0, start
    start, stop, step = operands.lower((start, stop, 1 if step is None else step))
    dtype = np.result_type(np.int64, as_var(start + stop + step).dtype) if dtype is None else dtype
    count = max(int(np.ceil(as_var((stop - start) / step))), 0)
    return as_result(as_var(start + step * arange(int(count)), "arange", as_dtype("arange", dtype)))


def _on_blanks(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that reads only shapes, dtypes and addresses, on arrays without values."""
    kwargs.pop("like", None)
    if operands.any_traced([kwargs.get("shape")]):
        kwargs["shape"] = operands.plain(function.__name__, kwargs["shape"])
    return function(*operands.blank(args), **operands.blank(kwargs))


_function: Any
for _function in (
    *(np.empty_like, np.ones_like, np.zeros_like, np.shape, np.ndim, np.size, np.result_type),
    *(np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.finfo, np.iinfo),
    *(np.may_share_memory, np.shares_memory, np.einsum_path),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
):
    when_active(_function)(functools.partial(_on_blanks, _function))


@when_active(np.full_like)
def _full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    filled = _on_blanks(np.empty_like, a, *args, **kwargs)
    item_hooks.target(filled, ..., fill_value)[...] = fill_value
    return filled


def _like(function: Any, /, *args: Any, like: Any = None, **kwargs: Any) -> Any:
    return unfollowed.call_compiled(function, *args, **kwargs)


for _function in (np.empty, np.zeros, np.ones, np.eye, np.identity, np.tri):
    when_active(_function)(functools.partial(_like, _function))


@instead_of(*filter(None, [ARRAY_CONVERTER]))
class _Converter:
    """Replaces NumPy's `_array_converter`, with which NumPy's own Python turns arguments into
    arrays, and wraps results again."""

    def __init__(self, *values: Any) -> None:
        self._values = operands.unpacked(values)
        self._of_blanks = ARRAY_CONVERTER(*operands.blank(self._values))
        self.scalar_input = self._of_blanks.scalar_input

    def __len__(self) -> int:
        return len(self._values)

    def _like(self, value: Any, model: Any) -> Any:
        if not operands.any_active([value]):
            return model
        return _asarray(value) if isinstance(model, np.ndarray) else value

    def __getitem__(self, position: int) -> Any:
        return self._like(self._values[position], self._of_blanks[position])

    def as_arrays(self, **options: Any) -> Any:
        return tuple(map(self._like, self._values, self._of_blanks.as_arrays(**options)))

    def result_type(self, *args: Any, **options: Any) -> Any:
        return self._of_blanks.result_type(*args, **options)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        model = self._of_blanks.wrap(operands.blank(array), to_scalar=to_scalar)
        if not operands.any_active([array]):
            return model
        return (
            array[()] if operands.is_instance(array, np.ndarray) and np.isscalar(model) else array
        )


def _by_array(subject: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's `_wrapit`: call a method of `subject` as a plain array, and wrap the result."""
    converter = callee(ARRAY_CONVERTER)(subject)
    (array,) = callee(converter.as_arrays)(subok=False)
    result = callee(callee(getattr)(array, name))(*args, **kwargs)
    return callee(converter.wrap)(result, to_scalar=False)


def _by_own_method(subject: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's `_wrapfunc`: call the object's own method. If that is missing, or takes other
    arguments than ndarray's, use the array's."""
    if method := callee(getattr)(subject, name, None):
        with contextlib.suppress(TypeError):
            return callee(method)(*args, **kwargs)
    return _by_array(subject, name, *args, **kwargs)


for _name, _function in COMPILED_DELEGATORS.items():
    instead_of(_function)(_by_own_method if _name == "_wrapfunc" else _by_array)
