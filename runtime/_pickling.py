"""Keeps stored pickles readable.

Pickles name this module's path, and the `*_v1` constructors with their parameters, so none of those
may change: a new format gets a new function. Older pickles also name private modules, which
`_OLD_PATHS` maps to their current paths.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

# A module or package of a release, and where its contents are now.
_OLD_PATHS = {
    "hatchgrad._callbacks": "hatchgrad._custom",
    "hatchgrad._core": "hatchgrad._graph",
    "hatchgrad._existing": "hatchgrad",
    "hatchgrad._scipy": "hatchgrad._rules.scipy",
    "hatchgrad._unedited": "hatchgrad._tracer",
}


class _OldPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that serves the old module paths which stored pickles name."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        is_old = ".".join(name.split(".")[:2]) in _OLD_PATHS
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_old else None

    def exec_module(self, module: types.ModuleType) -> None:
        package, folder, *rest = module.__name__.split(".")
        path = ".".join([_OLD_PATHS[f"{package}.{folder}"], *rest])

        def find(name: str) -> Any:
            if name.startswith("__"):  # which tools ask of every module
                raise AttributeError(name)
            is_public = name in sys.modules[package].__all__
            return getattr(importlib.import_module(package if is_public else path), name)

        vars(module)["__getattr__"] = find


sys.meta_path.append(_OldPaths())


def _public(name: str) -> Any:
    return operator.attrgetter(name)(importlib.import_module("hatchgrad"))


def var_v1(dtype: str, shape: tuple[int, ...], data: bytes, name: str, stop_grad: bool) -> Any:
    var = _public("array")(np.frombuffer(data, dtype).reshape(shape)).name(name)
    return var.stop_grad() if stop_grad else var


def wrapped_v1(wrapper: str, function: Any, options: dict[str, Any]) -> Any:
    """`jt.<wrapper>(function, **options)`: a transform or a primitive."""
    return _public(wrapper)(function, **options)


def moved(module: str, *public_names: str) -> Callable[[str], Any]:
    """Make a `__getattr__` for `module`, through which old pickles find the public functions that
    have moved out of it."""
    by_name = {path.rpartition(".")[2]: path for path in public_names}

    def find(name: str) -> Any:
        if name not in by_name:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _public(by_name[name])

    return find


def publish(module: str) -> None:
    """Set `__module__` to a public module, for the functions and classes in its `__all__`. Pickles
    then name them by their public paths, which stay when private modules move."""
    members = vars(sys.modules[module])
    public = {name: members[name] for name in members["__all__"] if name in members}
    for name, value in public.items():
        named = value.__wrapped__ if type(value).__name__ == "Shortcut" else value
        if isinstance(named, types.ModuleType) or not hasattr(named, "__name__"):
            continue
        is_alias = named.__name__ != name and public.get(named.__name__) is value
        if not is_alias:
            named.__module__, named.__name__, named.__qualname__ = module, name, name


def dtype_v1(name: str) -> Any:
    return _public(name)


def sparse_v1(
    format: str, is_matrix: bool, shape: tuple[int, ...], rows: Any, columns: Any, values: Any
) -> Any:
    build = importlib.import_module("hatchgrad.sparse._array").from_coordinates
    return build(format, is_matrix, shape, rows, columns, values)
