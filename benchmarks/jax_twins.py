"""Turns a function of tests/op_table into its twin for JAX: a copy that finds JAX's modules and
functions under the names where the original finds those of NumPy and SciPy."""

from __future__ import annotations

import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

_OF_SCIPY = ("special", "linalg", "signal", "fft", "ndimage", "stats", "integrate", "interpolate")
_NAMES = {
    "numpy": "jax.numpy",
    "numpy.linalg": "jax.numpy.linalg",
    "numpy.fft": "jax.numpy.fft",
    "scipy": "jax.scipy",
    **{f"scipy.{name}": f"jax.scipy.{name}" for name in _OF_SCIPY},
    "scipy.spatial.transform": "jax.scipy.spatial.transform",
}
_MODULES = {importlib.import_module(a): importlib.import_module(b) for a, b in _NAMES.items()}
# The table's helpers that write into an array.
_UPDATES = {
    "assigned": lambda x, key, value: x.at[_as_key(key)].set(value),
    "added": lambda x, key, value: x.at[_as_key(key)].add(value),
}


def _as_key(key: Any) -> Any:
    """JAX takes a list as an index only inside a tuple."""
    return (key,) if isinstance(key, list) else key


def with_variables(function: Any, replace: Callable[[str, Any], Any]) -> Any:
    """A copy of a function, with `replace(name, value)` for each variable from outside it."""
    code = function.__code__
    used = _names_in(code) & function.__globals__.keys()
    scope = {name: replace(name, function.__globals__[name]) for name in used}
    cells = zip(code.co_freevars, function.__closure__ or ())
    closure = tuple(types.CellType(replace(name, cell.cell_contents)) for name, cell in cells)
    defaults = tuple(replace("", value) for value in function.__defaults__ or ())
    copy = types.FunctionType(code, scope, function.__name__, defaults, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _names_in(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def twin_of(value: Any) -> Any:
    """Raises an AttributeError where JAX lacks a function that `value` refers to."""
    if isinstance(value, types.ModuleType):
        return _MODULES.get(value, value)
    if isinstance(value, functools.partial):
        options = {name: x for name, x in value.keywords.items() if (name, x) != ("kind", "stable")}
        return functools.partial(twin_of(value.func), *value.args, **options)  # JAX sorts stably
    if not callable(value):
        return value
    name = getattr(value, "__name__", "")
    if getattr(value, "__globals__", {}).get("__package__") == "op_table":
        return _UPDATES.get(name) or with_variables(value, lambda _, each: twin_of(each))
    for module, twin in _MODULES.items():
        aliases = [alias for alias, each in vars(module).items() if each is value]
        if aliases:
            return getattr(twin, next((alias for alias in aliases if hasattr(twin, alias)), name))
    owner = getattr(value, "__self__", None)  # as of `np.subtract.outer`
    return value if owner is None else getattr(twin_of(owner), name)
