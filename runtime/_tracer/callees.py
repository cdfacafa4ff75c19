"""Decides what is called in the place of each function that a program calls."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._array.adoption import is_subclassed, over
from .._graph import dispatch, tree
from .._graph.convert import adopted
from .._graph.dispatch import implements, instead_of, rule_of
from .._graph.engine import glue
from .._graph.errstate import raised_errors
from .._graph.generators import is_generator
from .._graph.sites import user_site
from .._graph.var import Var
from .._graph.wrapper import Wrapper
from .._ops import ties
from . import (
    calls,
    float_errors,
    operands,
    registry,
    replacements,
    rewriting,
    stored_numbers,
    subclasses,
    ufunc_calls,
    unfollowed,
)
from .item_hooks import iterable
from .registry import FOLLOWED_CODE, RESOLVERS, callee, special_method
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

_OF_ARRAYS = frozenset(dir(np.ndarray))
_DEBUGGERS = ("bdb", "inspect", "pdb", "traceback")  # these modules look at their caller's frame
_PANDAS_EVAL = "pandas.core.computation.eval"  # which looks at its caller's frame too
_STORING = {"append", "appendleft", "extend", "insert", "setdefault", "update"}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # a class statement sets only the first of these flags


implements(dispatch.callee)(callee)


def _load_rules(function: Any) -> bool:
    return registry.load_rules(registry.module_with_rules(function))


def _without_stack(function: types.FunctionType, code: types.CodeType) -> Function:
    """Raise for a C stack that is nearly used up. The shortcut `_with_code` serves all other calls.
    A call through a hook takes more of the C stack than Python's recursion limit allows for."""
    raise RecursionError(
        f"at {user_site()} the calls are nested too deeply for this thread's stack; use a loop, "
        "or a thread with a larger threading.stack_size"
    )


_with_code = glue.Shortcut("with_code", _without_stack)


@implements(registry.followed)
def followed(function: types.FunctionType) -> Function:
    twin: Function = _with_code(function, rewriting.rewritten(function.__code__))
    return twin


# These wrappers take the function as their first argument. `glue.wrapped` binds one to a class or
# to a method in C, and caches that choice, so that the glue need not ask again.
_call_standard = glue.Shortcut("standard code", unfollowed.call_standard)
_call_compiled = glue.Shortcut("compiled code", unfollowed.call_compiled)


def _of_kind(function: Any, kind: Kind) -> Any:
    """What to call in the place of a function of this kind, if it gets no hooks at once."""
    if kind == "standard":
        wrapped = glue.wrapped(_call_standard, function)
        return wrapped if adopted else function
    if kind == "ours":
        return partial(unfollowed.call_ours, function) if adopted else function
    if kind == "onlooker":
        return partial(unfollowed.call_onlooker, function)
    if kind in ("library", "pandas"):
        return partial(calls.call_library if kind == "library" else registry.call_pandas, function)
    return glue.wrapped(_call_compiled, function)


# ---- Functions and methods ----


def _of_users_function(function: types.FunctionType) -> Function:
    code = rewriting.rewritten(function.__code__)
    FOLLOWED_CODE[id(function.__code__)] = code is function.__code__ or code
    return followed(function)


def _of_function(function: types.FunctionType) -> Any:
    kind = kind_of_function(function)
    if kind == "user":  # which includes the standard library's Python
        return callee(function) if _load_rules(function) else _of_users_function(function)
    if function.__globals__.get("__name__") in (*_DEBUGGERS, _PANDAS_EVAL):
        return function
    if kind == "ours":
        FOLLOWED_CODE[id(function.__code__)] = False  # our code objects live as long as we do
        return _of_kind(function, kind)
    if _load_rules(function):
        return callee(function)
    is_inner = function.__closure__ and "<locals>" in function.__qualname__
    # An inner function may have Vars in its closure.
    is_followed_now = kind == "library" and is_inner and not rule_of(function).when_active
    return followed(function) if is_followed_now else _of_kind(function, kind)


def _of_method(method: types.MethodType) -> Any:
    function, subject = method.__func__, method.__self__
    if type(subject) is Var:
        return partial(_call_method_of_var, method)
    if operands.holds_var(subject):
        return method
    if type(subject) in operands.ARRAYS:  # an adopted one
        return partial(call_array_method, function.__name__, subject)
    if getattr(function, "__module__", None) in _DEBUGGERS:
        return method
    if getattr(function, "__module__", None) == "random":
        return partial(unfollowed.call_random, method)
    _load_rules(function)
    if rule_of(function).always:
        return partial(callee(function), subject)
    if type(function) is types.FunctionType and is_followed(function):
        kind = kind_of_function(function)
        if kind == "pandas":
            is_native = function.__name__ in ("eval", "query") and not operands.is_active_leaf(
                subject
            )
            # pandas' `eval` and `query` take variables from their caller's frame.
            return method if is_native else _of_kind(method, kind)
        return types.MethodType(
            (_of_users_function if kind == "user" else followed)(function), subject
        )
    if kind_of_compiled(getattr(function, "__module__", None)) == "pandas":
        return _of_kind(method, "pandas")
    if type(function) is not types.FunctionType:
        is_python = isinstance(function, (Wrapper, partial)) or hasattr(function, "__wrapped__")
        return partial(callee(function), subject) if is_python else _of_kind(method, "closed")
    return _of_kind(method, kind_of_function(function))


def _call_method_of_var(method: types.MethodType, /, *args: Any, **kwargs: Any) -> Any:
    var, name = method.__self__, method.__name__
    if name in subclasses.PROTOCOLS:
        return subclasses.call_method(name, var, args, kwargs)
    if name == "dot" and any(map(is_subclassed, args)):
        return calls.call_library(np.dot, var, *args, **kwargs)
    if name == "__deepcopy__":  # whose memo holds all that has been copied so far
        return method(*args, **kwargs)
    given = operands.all_of(args, kwargs)
    if not operands.INERT.issuperset(map(type, given)) and (
        adopted or not operands.are_usual(given)
    ):
        args, kwargs = tree.replace_leaves(operands.as_argument, (args, kwargs))
    if name in ("all", "any", "nonzero"):
        ties.watch_zeros(var)
    result = method(*args, **kwargs)
    if name not in _OF_ARRAYS:  # one of Jittor's, or one that concerns the history
        return result
    if name in ("item", "tolist"):  # which give Python's numbers already
        return result
    if raised_errors() and "out" not in kwargs and name != "astype":
        float_errors.check_numpy(_method_named(name), (var, *args), kwargs, result)
    return operands.presented(result, var, kwargs.get("out"))


def _call_bound(function: Function, var: Var, /, *args: Any, **kwargs: Any) -> Any:
    return _call_method_of_var(types.MethodType(function, var), *args, **kwargs)


# These methods of Var always go through `_call_method_of_var`. The glue calls a floating Var's
# other methods directly, as their results are floating too.
for _name in (
    "all",
    "any",
    "argmax",
    "argmin",
    "argpartition",
    "argsort",
    "astype",
    "nonzero",
    "searchsorted",
    *("__array__", "__array_function__", "__array_ufunc__", "__array_wrap__"),
):
    instead_of(getattr(Var, _name))(partial(_call_bound, getattr(Var, _name)))


def _method_named(name: str) -> Function:
    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    call.__name__ = name
    return call


@implements(registry.call_array_method)
def call_array_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name in subclasses.PROTOCOLS or is_subclassed(array):
        return subclasses.call_method(name, array, args, kwargs)
    if type(array) is np.ndarray and array.dtype == object:
        if name == "astype":
            return calls.call_library(np.astype, array, *args, **kwargs)
    elif operands.any_active((array, args, kwargs)):
        var = (
            array
            if type(array) is Var
            else over(np.asarray(array) if np.isscalar(array) else array)
        )
        return _call_method_of_var(getattr(var, name), *args, **kwargs)
    return getattr(array, name)(*args, **kwargs)


def _storing(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    stored_numbers.note(method.__self__, *args, kwargs)
    return method(*map(iterable, args)) if method.__name__ == "extend" else method(*args, **kwargs)


_store = glue.Shortcut("storing", _storing)


def _of_builtin(function: Any) -> Any:
    subject, name = function.__self__, function.__name__
    kind = type(subject)
    if subject is None or kind is types.ModuleType:
        if _load_rules(function):
            return callee(function)
        return _of_kind(function, kind_of_compiled(function.__module__))
    # `ndarray.resize` raises if anything else holds the array, as a wrapper would.
    if kind is np.ndarray and name == "resize":
        return function
    if kind in stored_numbers.CONTAINERS and name in _STORING:
        return partial(_storing, function) if name == "extend" else glue.wrapped(_store, function)
    if issubclass(kind, np.generic) or (issubclass(kind, np.ndarray) and name in _OF_ARRAYS):
        return partial(call_array_method, name, subject)
    if is_generator(subject):
        return _of_kind(function, "closed")
    if kind is np.ufunc:
        return partial(ufunc_calls.call, subject, name)
    if issubclass(kind, type) and name == "__call__":
        return partial(construct, subject)
    # A class of the user's may have inherited the method.
    bases = (subject if issubclass(kind, type) else kind).__mro__
    inherited = (base for base in bases if name in vars(base))
    owner = getattr(function, "__objclass__", None) or next(inherited, object)
    if owner.__name__ == "SuperLU":  # its `__module__` does not name SciPy
        _load_rules(sys.modules["scipy.sparse.linalg"].splu)
    if rule := rule_of(vars(owner).get(name)).always:
        return partial(rule, subject)
    return _of_kind(function, kind_of_compiled(owner.__module__))


def _call_unbound(method: Any, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
    if issubclass(type(subject), np.ndarray) or type(subject) is Var:
        return call_array_method(method.__name__, subject, *args, **kwargs)
    return unfollowed.call_compiled(method, subject, *args, **kwargs)


def _of_descriptor(method: Any) -> Any:
    """What to call in the place of an unbound method in C, such as `np.ndarray.sum`."""
    owner = method.__objclass__
    if issubclass(owner, (np.ndarray, np.generic)):
        return partial(_call_unbound, method)
    if owner is type and method.__name__ == "__call__":
        return construct
    return _of_kind(method, kind_of_compiled(owner.__module__))


# ---- Classes ----


def _has_followed_constructor(kind: Any) -> bool:
    return has_followed(kind, "__init__") or has_followed(kind, "__new__")


@implements(registry.construct)
def construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _has_followed_constructor(kind):
        if kind_of_class(kind) == "pandas":
            return registry.call_pandas(kind, *args, **kwargs)
        if kind_of_class(kind) == "library":
            return unfollowed.call_compiled(kind, *args, **kwargs)
        return unfollowed.call_standard(type.__call__, kind, *args, **kwargs)
    instance = callee(kind.__new__)(kind, *args, **kwargs)
    if kind in type(instance).__mro__:
        callee(bind(class_attribute(type(instance), "__init__"), instance))(*args, **kwargs)
    return instance


_construct = glue.Shortcut("construct", construct)


def _cast(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's scalar types, as in `np.float64(x)`."""
    if not operands.any_active(args):
        return unfollowed.require_no_parsing(kind, args, kwargs, kind(*args, **kwargs))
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
    module = "closed" if kind.__module__ == "random" else kind_of_class(kind)
    if module != "user":
        return _of_kind(kind, module)
    is_usual = class_attribute(type(kind), "__call__") is vars(type)["__call__"]
    return glue.wrapped(_construct, kind) if is_usual else _of_kind(kind, "standard")


# ---- Other callables ----


def _of_partial(function: partial[Any]) -> Any:
    return partial(callee(function.func), *function.args, **function.keywords)


def _call_cached(cache: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function under `functools.cache`. Active arguments bypass the cache, which would
    return a result that was computed from other inputs of the same value."""
    if operands.any_active((args, kwargs)):
        return callee(cache.__wrapped__)(*args, **kwargs)
    return cache(*args, **kwargs)


def _of_wrapper(wrapper: Wrapper) -> Any:
    """What to call in the place of a function that one of our transforms has wrapped. A compiled
    function runs as part of its caller, since its plan would not see a write into an array that it
    captured."""
    maker, function, _ = wrapper._recipe
    if maker in ("differentiable", "compile"):
        return callee(function)
    return wrapper if maker == "by_differences" else partial(unfollowed.call_ours, wrapper)


def _of_object(function: Any) -> Any:
    kind = type(function)
    if replaced := replacements.of_object(function):
        return replaced
    if callable(function) and (_load_rules(function) or _load_rules(kind)):
        return callee(function)
    if issubclass(kind, type):
        return _of_class(function)
    if issubclass(kind, Wrapper):
        return _of_wrapper(function)
    if not callable(function):  # Python will raise the TypeError
        return function
    if kind_of_class(kind) == "ours":
        return partial(unfollowed.call_ours, function)
    method = class_attribute(kind, "__call__")
    if type(method) is not types.WrapperDescriptorType:
        return callee(bind(method, function))
    if issubclass(kind, partial):
        return _of_partial(function)
    if kind_of_compiled(getattr(function, "__module__", None)) == "pandas":  # one of Cython's
        return _of_kind(function, "pandas")
    is_standard = kind.__module__ != "builtins" and kind_of_compiled(kind.__module__) == "standard"
    is_foreign = any(base.__name__ == "CFuncPtr" for base in kind.__mro__)  # a function of ctypes
    return _of_kind(function, "standard" if is_standard and not is_foreign else "closed")


RESOLVERS |= {
    object: _of_object,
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
