"""Whose Python code is followed, and how a special method is found."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any, Literal, TypeAlias

from .._graph.class_cache import cached_by_class
from .._graph.engine import glue
from .._graph.sameness import MISSING as MISSING
from .._graph.sites import is_standard_code
from .._graph.wrapper import Wrapper

# How followed code treats a function, by its module:
#   ours      hatchgrad's own, which takes and gives Vars
#   user      always followed, as it may reach Vars by any name
#   library   followed if an argument may hold a Var
#   pandas    followed if an argument does hold one; see _rules/pandas/
#   standard  takes any object as it is
#   onlooker  only shows its arguments
#   closed    needs real numbers
Kind: TypeAlias = Literal["ours", "user", "library", "pandas", "standard", "onlooker", "closed"]


_KINDS: dict[str, Kind] = {
    "hatchgrad": "ours",
    **dict.fromkeys(["numpy", "scipy"], "library"),
    **dict.fromkeys(["logging", "matplotlib", "numpy.testing", "pprint", "tqdm"], "onlooker"),
    **dict.fromkeys(["jax", "jaxlib", "numba", "numpy.random", "torch"], "closed"),
    "pandas": "pandas",
    # These call the program back, or do arithmetic for it.
    **dict.fromkeys(["collections", "_collections_abc", "contextlib", "copy"], "user"),
    **dict.fromkeys(["dataclasses", "functools", "reprlib", "statistics"], "user"),
}


@functools.lru_cache(maxsize=4096)
def kind_of_module(name: str | None) -> Kind:
    parts = str(name).split(".")
    default: Kind = "standard" if parts[0] in sys.stdlib_module_names else "user"
    return _KINDS.get(".".join(parts[:2])) or _KINDS.get(parts[0], default)


def kind_of_function(function: FunctionType) -> Kind:
    """The kind of a Python function. A user's script may have the name of a standard module, such
    as `code` or `wave`, so the file counts too."""
    kind = kind_of_module(function.__globals__.get("__name__"))
    if kind == "standard" and not is_standard_code(function.__code__):
        return "user"
    # A library from `ffi.dlopen` looks up each C function at its first use, and holds no Var.
    is_lookup = function.__code__.co_qualname.startswith("_make_ffi_library.")
    return "standard" if is_lookup else kind


@cached_by_class
def kind_of_class(kind: Any) -> Kind:
    """The kind of a class. A class that names a standard module is the user's if it has a followed
    method: a script may have such a name, and a class from `exec` may claim to be in `builtins`."""
    of_module = kind_of_module(kind.__module__)
    is_users = of_module == "standard" and any(map(is_followed, list(vars(kind).values())))
    return "user" if is_users else of_module


@functools.lru_cache(maxsize=4096)
def kind_of_compiled(module: str | None) -> Kind:
    kind = kind_of_module(module)
    if kind != "user":
        return kind
    return "standard" if str(module).partition(".")[0] in sys.stdlib_module_names else "closed"


def is_followed(function: Any) -> bool:
    """Whether this is Python that can get hooks. It may be wrapped, as by `staticmethod`."""
    if type(function) in (staticmethod, classmethod):
        function = function.__func__
    if type(function) is FunctionType:
        return kind_of_function(function) in ("user", "library", "pandas")
    return issubclass(type(function), (functools.partialmethod, Wrapper))


# class_attribute(kind, name): the attribute as Python finds it for an operator, without running any
# code, or MISSING.
class_attribute = glue.Shortcut("class_attribute", glue.class_attribute)


def has_followed(kind: type, name: str) -> bool:
    return is_followed(class_attribute(kind, name))


def bind(attribute: Any, subject: Any, kind: type | None = None) -> Any:
    get = getattr(type(attribute), "__get__", None)
    return attribute if get is None else get(attribute, subject, kind or type(subject))
