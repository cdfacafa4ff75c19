"""Decides what is called in the place of each function that a program calls."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _pickling
from .._graph.engine import glue
from .._graph.sites import user_site
from .._graph.wrapper import Wrapper
from . import calls, entry, labelled, operands, rewriting, tracked, ufunc_calls, unfollowed
from .memory import adopted
from .rules import ALWAYS, WHEN_ACTIVE, load_for
from .scope import (
    Kind,
    bind,
    class_attribute,
    has_followed,
    is_followed,
    kind_of_class,
    kind_of_compiled,
    kind_of_function,
)

Function = Callable[..., Any]

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # a class statement sets only the first of these flags


def callee(function: Any) -> Any:
    rule = ALWAYS.get(id(function))
    if rule is not None:
        return rule
    return _BY_TYPE.get(type(function), _of_object)(function)


def _require_stack() -> None:
    """A call through a hook takes more of the C stack than Python's recursion limit allows for.
    The glue returns by itself while there is enough left."""
    raise RecursionError(
        f"differentiable: at {user_site()} the calls are nested too deeply for this thread's "
        "stack; use a loop, or a thread with a larger threading.stack_size"
    )


if not TYPE_CHECKING:
    _require_stack = glue.Shortcut("require_stack", _require_stack)


def followed(function: types.FunctionType) -> Function:
    """The same function, with the hooks in its code."""
    _require_stack()
    code = rewriting.rewritten(function.__code__)
    if code is function.__code__:
        return function
    twin = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def special_method(subject: Any, name: str) -> Any:
    """Bound, with the hooks in it. None unless it is Python that is followed."""
    method = class_attribute(type(subject), name)
    return callee(bind(method, subject)) if is_followed(method) else None


def unpacked(value: Any) -> Any:
    """The contents of objects that NumPy would take for arrays, if those are active."""
    kind: Any = type(value)
    if kind in (list, tuple):
        is_flat = operands.INERT.issuperset(map(type, value))
        return value if is_flat else kind(map(unpacked, value))
    if (
        kind in operands.INERT
        or not operands.is_open(kind)
        or issubclass(kind, (np.ndarray, dict, list, tuple))
    ):
        return value
    if has_followed(kind, "__array__"):
        contents = special_method(value, "__array__")()
    elif kind_of_class(kind) == "user" and has_followed(kind, "__getitem__"):
        is_sequence = hasattr(kind, "__len__") and not hasattr(kind, "keys")
        item = callee(value.__getitem__)
        contents = unpacked([item(i) for i in range(len(value))]) if is_sequence else None
    else:
        return value
    return contents if operands.any_active((contents,)) else value


def _of_kind(function: Any, kind: Kind) -> Any:
    if kind == "standard":
        return partial(unfollowed.call_standard, function) if adopted else function
    if kind == "ours":
        return partial(unfollowed.call_ours, function)
    if kind == "onlooker":
        return partial(unfollowed.call_onlooker, function)
    return partial(calls.call_library if kind == "library" else unfollowed.call_compiled, function)


# ---- Functions and methods ----


def _of_function(function: types.FunctionType) -> Any:
    kind = kind_of_function(function)
    if kind == "user":
        return followed(function)
    if load_for(function):
        return callee(function)
    is_inner = function.__closure__ and "<locals>" in function.__qualname__
    # An inner function may have tracked values in its closure.
    is_followed_now = kind == "library" and is_inner and function not in WHEN_ACTIVE
    return followed(function) if is_followed_now else _of_kind(function, kind)


def _of_method(method: types.MethodType) -> Any:
    function, subject = method.__func__, method.__self__
    if operands.is_tracked(subject):
        return method
    load_for(function)
    if id(function) in ALWAYS:
        return partial(callee(function), subject)
    if type(function) is types.FunctionType and is_followed(function):
        return types.MethodType(followed(function), subject)
    if operands.is_pandas(subject):
        return partial(labelled.call_pandas, method)
    if type(function) is not types.FunctionType:
        is_python = isinstance(function, (Wrapper, partial)) or hasattr(function, "__wrapped__")
        return partial(callee(function), subject) if is_python else _of_kind(method, "closed")
    return _of_kind(method, kind_of_function(function))


def _call_array_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(array) is np.ndarray and array.dtype == object:
        if name == "astype":
            return calls.call_library(np.astype, array, *args, **kwargs)
    elif not operands.is_tracked(array) and operands.any_active((array, args, kwargs)):
        array = tracked.TrackedArray.over(np.asarray(array))
    return getattr(array, name)(*args, **kwargs)


def _of_builtin(function: Any) -> Any:
    subject, name = function.__self__, function.__name__
    kind = type(subject)
    if subject is None or kind is types.ModuleType:
        if load_for(function):
            return callee(function)
        return _of_kind(function, kind_of_compiled(function.__module__))
    if kind is np.ndarray and name == "resize":  # which refuses if a wrapper holds the array too
        return function
    if kind is np.ndarray or issubclass(kind, np.generic):
        return partial(_call_array_method, name, subject)
    if kind is np.ufunc:
        return partial(ufunc_calls.call, subject, name)
    if issubclass(kind, type) and name == "__call__":
        return partial(construct, subject)
    # A class of the user's may have inherited the method.
    bases = (subject if issubclass(kind, type) else kind).__mro__
    owner = next((base for base in bases if name in vars(base)), object)
    if owner.__name__ == "SuperLU":  # which does not say that it is SciPy's
        load_for(sys.modules["scipy.sparse.linalg"].splu)
    if rule := ALWAYS.get(id(vars(owner).get(name))):
        return partial(rule, subject)
    return _of_kind(function, kind_of_compiled(owner.__module__))


def _call_unbound(method: Any, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(subject) is np.ndarray or operands.is_tracked(subject):
        return _call_array_method(method.__name__, subject, *args, **kwargs)
    return unfollowed.call_compiled(method, subject, *args, **kwargs)


def _of_descriptor(method: Any) -> Any:
    """An unbound method in C, such as `np.ndarray.sum`."""
    owner = method.__objclass__
    if issubclass(owner, (np.ndarray, np.generic)):
        return partial(_call_unbound, method)
    if owner is type and method.__name__ == "__call__":
        return construct
    return _of_kind(method, kind_of_compiled(owner.__module__))


# ---- Classes ----


def _has_followed_constructor(kind: Any) -> bool:
    return has_followed(kind, "__init__") or has_followed(kind, "__new__")


def construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does."""
    if not _has_followed_constructor(kind):
        if kind_of_class(kind) == "library":
            return unfollowed.call_compiled(kind, *args, **kwargs)
        return unfollowed.call_standard(type.__call__, kind, *args, **kwargs)
    instance = callee(kind.__new__)(kind, *args, **kwargs)
    if kind in type(instance).__mro__:
        callee(bind(class_attribute(type(instance), "__init__"), instance))(*args, **kwargs)
    return instance


def _cast(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.float64(x)` and its kin."""
    if not operands.any_active(args):
        return kind(*args, **kwargs)
    value = callee(complex)(*args) if len(args) > 1 else args[0]
    converted = calls.apply(np.asarray, (value, kind), {})
    return converted if converted.shape else converted[()]


def _of_class(kind: Any) -> Any:
    if maker := special_method(kind, "__call__"):  # of a metaclass
        return maker
    if issubclass(kind, (np.number, np.bool)):
        return partial(_cast, kind)
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return _of_kind(kind, kind_of_compiled(kind.__module__))
    module = kind_of_class(kind)
    if module != "user":
        return _of_kind(kind, module)
    is_usual = class_attribute(type(kind), "__call__") is vars(type)["__call__"]
    return partial(construct, kind) if is_usual else _of_kind(kind, "standard")


# ---- Other callables ----


def _of_partial(function: partial[Any]) -> Any:
    return partial(callee(function.func), *function.args, **function.keywords)


def _call_cached(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cache would hand out what was computed from other inputs of the same value."""
    if operands.any_active((args, kwargs)):
        return callee(cache.__wrapped__)(*args, **kwargs)
    return cache(*args, **kwargs)


def _of_wrapper(wrapper: Wrapper) -> Any:
    """A transform is made again, of the differentiable function. The plan of a compiled one would
    not see a write into an array that it captured, so that runs as part of its caller."""
    maker, function, options = wrapper._recipe
    if maker in ("differentiable", "compile"):
        return callee(function)
    if maker != "primitive":
        wrapper = _pickling.wrapped_v1(maker, entry.differentiable(function), options)
    return partial(unfollowed.call_ours, wrapper)


def _of_object(function: Any) -> Any:
    kind = type(function)
    if callable(function) and load_for(function):
        return callee(function)
    if issubclass(kind, type):
        return _of_class(function)
    if issubclass(kind, Wrapper):
        return _of_wrapper(function)
    if not callable(function):  # which Python will say
        return function
    method = class_attribute(kind, "__call__")
    if type(method) is not types.WrapperDescriptorType:
        return callee(bind(method, function))
    if issubclass(kind, partial):
        return _of_partial(function)
    is_standard = kind.__module__ != "builtins" and kind_of_compiled(kind.__module__) == "standard"
    return _of_kind(function, "standard" if is_standard else "closed")


_BY_TYPE: dict[type, Function] = {
    types.FunctionType: _of_function,
    types.MethodType: _of_method,
    types.BuiltinFunctionType: _of_builtin,
    types.MethodWrapperType: _of_builtin,
    types.MethodDescriptorType: _of_descriptor,
    types.WrapperDescriptorType: _of_descriptor,
    glue.Shortcut: lambda shortcut: callee(shortcut.__wrapped__),
    partial: _of_partial,
    staticmethod: lambda method: callee(method.__func__),
    np.ufunc: lambda ufunc: partial(ufunc_calls.call, ufunc, "__call__"),
    type(np.sum): lambda function: partial(calls.call_library, function),
    type(functools.cache(len)): lambda cache: partial(_call_cached, cache),
}
