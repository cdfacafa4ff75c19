"""Subclasses of ndarray, such as `np.ma.MaskedArray`, in followed code.

Such an array is a real one over adopted memory, and its own Python is followed. What it inherits
from ndarray is done here: on plain Vars, with the class put back as NumPy would.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.adoption import is_subclassed, lift, over, real_array, without_class
from .._graph import dispatch, numpy_private, tree
from .._graph.dispatch import implements, instead_of
from .._graph.refusals import NoRuleError
from .._graph.var import Var
from .._graph.words import words
from .._ops.ufunc_methods import by_name
from . import calls, item_hooks, operands, overrides, registry, ufunc_calls
from .errors import name_of
from .registry import callee, special_method
from .scope import bind, class_attribute
from .spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

# By the name of a method of ndarray: the name of NumPy's Python function for it, which calls
# ufuncs.
_IN_PYTHON = {name: f"_{name}" for name in words("all any clip mean prod std sum var")}
_IN_PYTHON |= {"max": "_amax", "min": "_amin"}
_ACCUMULATING = {"cumprod": np.multiply, "cumsum": np.add}
_SHOWING = words("__format__ __repr__ __str__")
# Methods of ndarray that touch no elements.
_OF_THE_OBJECT = words(
    "__array_finalize__ __class_getitem__ __delattr__ __dir__ __getattribute__ __init__ "
    "__init_subclass__ __len__ __setattr__ __sizeof__ _set_dtype _set_shape setflags"
)


class _Blank(np.ndarray):
    """A subclass with a `__dict__`, as most have, so that an instance can be given their class."""


def as_plain(value: Any) -> Any:
    """An array of a subclass as a plain one, or as a Var if it is adopted."""
    return lift(without_class(value)) if is_subclassed(value) else value


def _all_plain(nest: Any) -> Any:
    return tree.replace_leaves(as_plain, nest)


@implements(dispatch.as_subclass)
def as_subclass(kind: Any, array: Any, parent: Any) -> Any:
    real = real_array(array, True) if type(array) is Var else without_class(array)
    result = np.ndarray.view(real, _Blank)
    try:
        result.__class__ = kind
    except TypeError:  # it has slots or a compiled base, so NumPy has to make it
        is_model = type(parent) is kind
        return np.ndarray.__array_wrap__(parent, real) if is_model else np.ndarray.view(real, kind)
    if finalize := special_method(result, "__array_finalize__"):
        finalize(parent)
    return result


def like(model: Any, result: Any) -> Any:
    """The result of a method of ndarray's, in the class of its array. A scalar stays one."""
    is_array = type(result) in operands.ARRAYS or (type(result) is Var and result._is_array)
    return as_subclass(type(model), result, model) if is_array and is_subclassed(model) else result


def _as_array(value: Any) -> Any:
    return calls.call_library(np.asarray, value)


@instead_of(np.ndarray.__new__)
def _new(
    kind: Any, /, shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any
) -> Any:
    buffer = real_array(buffer) if type(buffer) is Var else buffer
    return np.ndarray.__new__(kind, shape, dtype, buffer, *args, **kwargs)


# ---- Ufuncs and functions ----


def _wrapper_among(inputs: Any) -> Any:
    """The input whose `__array_wrap__` NumPy would call. At equal priority a subclass wins."""
    candidates = [x for x in inputs if is_subclassed(x)]
    best = max(candidates, key=lambda x: x.__array_priority__, default=None)
    has_plain = any(type(x) in operands.ARRAYS or (type(x) is Var and x._is_array) for x in inputs)
    return None if best is not None and has_plain and best.__array_priority__ < 0 else best


def _wrapped(wrapper: Any, result: Any, context: Any, is_given: bool) -> Any:
    array = result if is_given else _as_array(result)
    method = callee(bind(class_attribute(type(wrapper), "__array_wrap__"), wrapper))
    return method(array, context, not is_given and array.ndim == 0)


@implements(registry.wrap_ufunc)
def _wrap_ufunc(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if method == "at":
        return ufunc_calls.apply(ufunc, method, _all_plain(args), kwargs)
    inputs, options = by_name(ufunc, method, args, kwargs)
    result = ufunc_calls.apply(ufunc, method, _all_plain(inputs), _all_plain(options))
    results, out = result if type(result) is tuple else (result,), options.get("out")
    targets = out if type(out) is tuple else (None if out is ... else out,) * len(results)
    wrapper = _wrapper_among(inputs) if options.get("subok", True) else None
    every, wrapped = (*inputs, *(targets if out is not None else ())), []
    for index, (value, target) in enumerate(zip(results, targets)):
        context = (ufunc, every, index) if method in ("__call__", "outer") else None
        if is_subclassed(target):
            value = _wrapped(target, target, context, is_given=True)
        elif target is None and wrapper is not None:
            value = _wrapped(wrapper, value, context, is_given=False)
        wrapped.append(value)
    return tuple(wrapped) if type(result) is tuple else wrapped[0]


@implements(registry.call_for_subclasses)
def _call_for_subclasses(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function that is compiled or has a rule on plain arrays, and put the classes back.
    NumPy's own result on copies of the arguments shows which classes."""
    implementation = numpy_private.implementation_of(function)
    if not operands.any_active(operands.all_of(args, kwargs)):
        return implementation(*args, **kwargs)
    with np.errstate(all="ignore"):
        copies = tree.replace_leaves(_private, operands.shown((args, kwargs)))
        models = implementation(*copies[0], **copies[1])
    results = calls.apply(function, _all_plain(args), _all_plain(kwargs))

    def with_class(result: Any, model: Any) -> Any:
        if not operands.any_active([result]):
            return model
        if isinstance(model, np.matrix) and np.size(result) == model.size:  # it has two axes
            result = result.reshape(model.shape)
        found, expected = operands.shown(result), operands.shown(as_plain(model))
        is_same = np.shape(found) == np.shape(expected) and (
            function.__module__ == "numpy.linalg"  # whose rounding may be of any size
            or np.allclose(found, expected, 1e-4, 1e-4 * _size_of(expected), equal_nan=True)
        )
        if not is_same:
            raise NoRuleError(f"{name_of(function)} of a subclass of ndarray")
        return like(model, _as_array(result)) if is_subclassed(model) else result

    if not isinstance(results, (list, tuple)):
        return with_class(results, models)
    return tree.refill(results, map(with_class, tree.leaves(results), tree.leaves(models)))


def _private(leaf: Any) -> Any:
    return np.ndarray.copy(leaf, "K") if isinstance(leaf, np.ndarray) else leaf


def _size_of(values: Any) -> float:
    return float(np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(initial=0))


# ---- What ndarray's own methods do ----


def operate(name: str, left: Any, right: Any, in_place: bool = False) -> Any:
    """The operator of this name, such as "add", where it is left to a ufunc."""
    is_written = in_place and (
        left._is_array if type(left) is Var else isinstance(left, np.ndarray)
    )
    ufunc, options = (BINARY_OPERATORS | COMPARISONS)[name], {"out": (left,)} if is_written else {}
    return ufunc_calls.call(ufunc, "__call__", left, right, **options)


def _defers(array: Any, other: Any) -> bool:
    kind = type(other)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", -1) > getattr(array, "__array_priority__", 0))


def _operator(name: str, side: str) -> Callable[[Any, Any], Any]:
    def method(array: Any, other: Any) -> Any:
        is_unrelated = name in ("eq", "ne") and (other is None or type(other) is str)
        if is_unrelated:
            return np.full(array.shape, name == "ne")[()]
        if side == "r":
            return operate(name, other, array)
        return NotImplemented if _defers(array, other) else operate(name, array, other, side == "i")

    return method


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    given = (*inputs, *options.get("out", ()), options.get("where"))
    if any(overrides.serves_ufuncs(type(x)) for x in given):
        return NotImplemented
    return ufunc_calls.call(ufunc, method, *inputs, **options)


def _array_function(_: Any, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, np.ndarray) for kind in types):
        return NotImplemented
    return calls.as_numpy_would(function, args, kwargs)


def _array_wrap(model: Any, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    if not is_subclassed(model):
        plain = as_plain(array)
        return plain[()] if return_scalar and not plain.ndim else plain
    return array if type(array) is type(model) else like(model, as_plain(array))


def _array(array: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return calls.call_library(np.asarray, array, dtype, copy=copy)


# The protocols of ndarray, which mean the same for a Var and for a plain array.
PROTOCOLS: dict[str, Callable[..., Any]] = {
    "__array__": _array,
    "__array_function__": _array_function,
    "__array_ufunc__": _array_ufunc,
    "__array_wrap__": _array_wrap,
}


def _view(array: Any, dtype: Any = None, type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    plain, kind = as_plain(array), type or array.__class__
    plain = plain.view() if dtype is None else plain.view(dtype)
    return plain if kind is np.ndarray else as_subclass(kind, plain, array)


def _astype(array: Any, *args: Any, subok: bool = True, **kwargs: Any) -> Any:
    plain = as_plain(array)
    result = registry.call_array_method("astype", plain, *args, **kwargs)
    return result if not subok else array if result is plain else like(array, result)


def _accumulate(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(array: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        along = like(array, as_plain(array).ravel()) if axis is None else array
        return ufunc_calls.call(ufunc, "accumulate", along, axis=axis or 0, dtype=dtype, out=out)

    return method


def _conjugate(array: Any) -> Any:
    return ufunc_calls.call(np.conjugate, "__call__", array) if array.dtype.kind == "c" else array


def _setitem(array: Any, key: Any, value: Any) -> None:
    plain = as_plain(array)
    item_hooks.target(plain, key, value)[key] = value


_METHODS: dict[str, Callable[..., Any]] = {
    **PROTOCOLS,
    **{f"__{side}{x}__": _operator(x, side) for x in BINARY_OPERATORS for side in ("", "r", "i")},
    **{f"__{name}__": _operator(name, "") for name in COMPARISONS},
    **{
        f"__{name}__": lambda array, ufunc=ufunc: ufunc_calls.call(ufunc, "__call__", array)
        for name, ufunc in UNARY_OPERATORS.items()
    },
    **{name: _accumulate(ufunc) for name, ufunc in _ACCUMULATING.items()},
    **{"astype": _astype, "conj": _conjugate, "conjugate": _conjugate, "view": _view},
    "__getitem__": lambda array, key: like(array, item_hooks.container(as_plain(array), key)[key]),
    "__setitem__": _setitem,
    "__iter__": item_hooks.iterable,
    "__float__": lambda array: callee(float)(as_plain(array)),
    "__complex__": lambda array: callee(complex)(as_plain(array)),
    "dot": lambda *args, **kwargs: calls.call_library(np.dot, *args, **kwargs),
}


def call_method(name: str, array: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call ndarray's own method of this name, whatever the array's class overrides."""
    is_real = issubclass(type(array), np.ndarray)
    given = operands.all_of(args, kwargs)
    is_constant = is_real and not (
        operands.is_active_leaf(array) or operands.any_may_reach_active(given)
    )
    if is_constant or (is_real and name in _OF_THE_OBJECT):
        return getattr(np.ndarray, name)(array, *args, **kwargs)
    if name in _SHOWING:
        return getattr(np.ndarray, name)(operands.shown(array), *args)
    if name in _METHODS:
        return _METHODS[name](array, *args, **kwargs)
    if name in _IN_PYTHON:
        if (python := getattr(numpy_private.METHODS, _IN_PYTHON[name], None)) is None:
            raise NoRuleError(f"ndarray.{name} of a subclass")
        return registry.followed(python)(array, *args, **kwargs)
    if not hasattr(Var, name):
        return NotImplemented if name.startswith("__i") else _refuse(name)
    plain = as_plain(array) if operands.is_active_leaf(array) else over(array)
    result = registry.call_array_method(name, plain, *_all_plain(args), **_all_plain(kwargs))
    return kwargs["out"] if kwargs.get("out") is not None else like(array, result)


def _refuse(name: str) -> None:
    raise NoRuleError(f"ndarray.{name}")
