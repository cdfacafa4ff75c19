"""The shortcuts that followed code calls in the place of NumPy's and SciPy's functions.

On real arguments a shortcut calls the library at once. Other calls it serves on the tape. See
native/python/calls.c.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._array.adoption import adopt_if_new, lift
from .._graph import numpy_private
from .._graph.dispatch import rule_of
from .._graph.engine import glue
from .._graph.var import Var
from . import callees
from .registry import callee
from .scope import kind_of_module
from .spellings import Operation

# The shortcut of each function, or None if it has none. A method's key is what all its bound forms
# share.
_known: dict[Any, glue.Shortcut | None] = {}
_OPERATIONS: dict[Any, Operation] = {
    **dict.fromkeys((np.array, np.asarray, np.stack), Operation.STACKS),
    **dict.fromkeys((np.sum, "sum"), Operation.SUMS),
    **dict.fromkeys((np.inner, np.vdot, "dot"), Operation.MULTIPLIES_VECTORS),
    **dict.fromkeys((np.concatenate, np.hstack), Operation.JOINS_VECTORS),
    np.append: Operation.APPENDS,
    np.vstack: Operation.STACKS_VECTORS,
}
_NOT_PURE = ("dump", "resize", "rvs", "tofile")


def _shortcut(general: Callable[..., Any], plain: Any, name: Any) -> glue.Shortcut:
    shortcut = glue.Shortcut("library call", general)
    shortcut.operation = _OPERATIONS.get(name, Operation.ANYTHING)
    if plain is not None:
        shortcut.plain = plain
    return shortcut


def _is_of_library(function: Any) -> bool:
    """Whether it belongs to a module of NumPy or SciPy, and so lives as long as that."""
    if type(function) is np.ufunc:  # which may have no module
        modules = (np, sys.modules.get("scipy.special"))
        return any(getattr(module, function.__name__, None) is function for module in modules)
    name = str(getattr(function, "__module__", None))
    module = sys.modules.get(name) if kind_of_module(name) == "library" else None
    return module is not None and vars(module).get(function.__name__) is function


def _for_method(method: Any) -> glue.Shortcut | None:
    subject, name = method.__self__, method.__name__
    if name in _NOT_PURE or not hasattr(np.ndarray, name):
        return None
    general = partial(callees.call_array_method, name)
    return _shortcut(general, None if type(subject) is Var else getattr(np.ndarray, name), name)


def is_distribution(subject: Any) -> bool:
    """Whether this is one of SciPy's own distributions, such as `stats.norm`. A frozen distribution
    is the user's, and may change."""
    module = sys.modules.get("scipy.stats")
    is_of_stats = module is not None and type(subject).__module__.startswith("scipy.stats.")
    name = getattr(subject, "name", None) if is_of_stats else None
    return type(name) is str and getattr(module, name, None) is subject


def _shortcut_for(function: Any, key: Any) -> glue.Shortcut | None:
    subject = getattr(function, "__self__", None)
    if type(subject) in (Var, np.ndarray):
        return _known.setdefault(key, _for_method(function))
    is_method = type(function) is types.MethodType
    is_ours = is_distribution(subject) if is_method else _is_of_library(function)
    if is_ours or type(function) is types.BuiltinFunctionType or rule_of(function).always:
        _known[key] = None  # also while the rules are being loaded
    if not is_ours or function.__name__ in _NOT_PURE:
        return None
    general = callee.__wrapped__(function)  # type: ignore[attr-defined]
    if general is not function:  # one that looks at its caller's frame must not be wrapped
        is_plain = not rule_of(function).always
        _known[key] = _shortcut(general, function if is_plain else None, function)
    return _known[key]


for _name, _value in {
    "taped_calls": _known,
    "taped_call_for": _shortcut_for,
    "dispatcher_type": numpy_private.Dispatcher,
    "numpy_ufunc_type": np.ufunc,
    "adopt": adopt_if_new,
    "lift": lift,
}.items():
    glue.configure(_name, _value)
