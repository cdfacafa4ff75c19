"""A function that numba has compiled is followed through its Python."""

from __future__ import annotations

import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numba.typed
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.experimental.jitclass.base import JitClassType
from numba.np.ufunc.dufunc import DUFunc

from .._graph.context import current_journal, unjournaled
from .._graph.dispatch import instead_of
from .._tracer import operands, registry
from .._tracer.registry import callee

instead_of(numba.prange)(range)


def _may_draw(function: Any, seen: set[int]) -> bool:
    """Whether a jitted function, or one that it names, may draw from numba's own generator."""
    python = getattr(function, "py_func", None)
    if not isinstance(python, types.FunctionType) or id(python) in seen:
        return False
    seen.add(id(python))
    names = python.__code__.co_names
    named = [python.__globals__.get(name) for name in names]
    named += [vars(x).get(name) for x in named if type(x) is types.ModuleType for name in names]
    modules = (str(getattr(x, "__module__", None) or getattr(x, "__name__", "")) for x in named)
    return any("random" in name.split(".") for name in modules) or any(
        _may_draw(x, seen) for x in named
    )


class _AsPython:
    """A module of numba's, whose members are translated by `_in_python`."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _in_python(getattr(self._module, name))


class _List(list[Any]):
    empty_list = classmethod(lambda kind, *_: kind())


class _Dict(dict[Any, Any]):
    empty = classmethod(lambda kind, *_, **__: kind())


def _in_python(value: Any) -> Any:
    """The plain Python for a numba type, container or module, as in `np.zeros(n,
    numba.float64)`."""
    if isinstance(value, (numba.types.Number, numba.types.Boolean)):
        return np.dtype(value.name).type
    if type(value) is types.ModuleType and value.__name__.partition(".")[0] == "numba":
        return _AsPython(value)
    return _List if value is numba.typed.List else _Dict if value is numba.typed.Dict else value


def _python_of(function: Any) -> Any:
    """The function, or a copy with translated globals if it names any that only numba
    understands."""
    names, given = function.__code__.co_names, function.__globals__
    changed = {
        x: new for x in names if x in given and (new := _in_python(given[x])) is not given[x]
    }
    if not changed:
        return function
    parts = function.__name__, function.__defaults__, function.__closure__
    return types.FunctionType(function.__code__, given | changed, *parts)


def _call(compiled: Any, python: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if operands.any_active(given := operands.all_of(args, kwargs)):
        return callee(python)(*args, **kwargs)
    if journal := current_journal():  # numba freezes globals, so only the arguments count
        if _may_draw(compiled, set()):
            journal.block(f"`{compiled.__name__}` draws from numba's own generator")
        with unjournaled():
            journal.read_whole(given)
    with unjournaled():
        return compiled(*args, **kwargs)


def _elementwise(python: Callable[..., Any], /, *args: Any) -> Any:
    return callee(np.vectorize(python))(*args)


def _of_function(function: Any) -> Any:
    return partial(_call, function, _python_of(function.py_func))


def _of_ufunc(ufunc: Any) -> Any:
    return partial(_call, ufunc, partial(_elementwise, _python_of(ufunc._dispatcher.py_func)))


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Construct a jitclass. Its base is the plain Python class that the user wrote."""
    return _call(kind, kind.__base__, *args, **kwargs)


registry.RESOLVERS[JitClassType] = lambda kind: partial(_construct, kind)
registry.RESOLVERS[DUFunc] = _of_ufunc
registry.RESOLVERS |= dict.fromkeys(Dispatcher.__subclasses__(), _of_function)
