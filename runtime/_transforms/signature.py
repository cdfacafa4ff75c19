"""Takes a compiled function's arguments apart into the inputs of a plan and its signature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from .._graph import tree
from .._graph.convert import as_var
from .._graph.spec import DTYPES
from .._graph.var import Var

# What a plain call would hold: an array, an immutable NumPy scalar, or a Python float.
Kind: TypeAlias = Literal["array", "scalar", "number"]

# An equal dtype may be another C type, as `longlong` is beside `int64`.
_ENGINE_DTYPES = set(map(id, DTYPES))


@dataclass(slots=True)
class Arguments:
    key: Any
    arguments: Any  # the positional and the keyword arguments
    is_input: Sequence[bool]  # for each leaf
    given: Sequence[Any]  # the leaves that are inputs
    statics: Sequence[Any]  # the others
    inputs: list[Any]  # as Vars, or as arrays that the engine can read
    kinds: Sequence[Kind]
    has_vars: bool

    def with_inputs(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        """The positional and the keyword arguments, with others in the place of the inputs."""
        supply, statics = iter(inputs), iter(self.statics)
        leaves = (next(supply if on else statics) for on in self.is_input)
        args, kwargs = tree.refill(self.arguments, leaves, _is_static_dataclass)
        return args, kwargs


def _kind_of(leaf: Any) -> Kind:
    if isinstance(leaf, Var):
        return "array" if leaf._is_array else "number" if leaf._is_number else "scalar"
    if isinstance(leaf, np.ndarray):
        return "array"
    return "number" if type(leaf) is float else "scalar"


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, (Var, np.ndarray, np.inexact))


def _is_readable(leaf: Any) -> bool:
    return isinstance(leaf, Var) or (type(leaf) is np.ndarray and id(leaf.dtype) in _ENGINE_DTYPES)


def _hashes(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_static_dataclass(instance: Any) -> bool:
    """Whether a dataclass is part of the signature, so that a function may branch on its fields. A
    hashable one is, unless it is frozen and holds Vars, as a set of parameters does."""
    if not _hashes(instance):
        return False
    is_frozen = instance.__dataclass_params__.frozen
    return not (is_frozen and tree.leaves_of_type(instance, Var))


def _leaves(arguments: Any) -> list[Any]:
    return tree.leaves(arguments, _is_static_dataclass)


def _may_vary(argument: Any) -> list[bool]:
    """For each leaf, whether it may be an input of the plan. In a hashable dataclass, only Vars."""
    flags: list[bool] = []
    for part in tree.leaves(argument, _hashes):
        is_whole = tree.is_dataclass(part)
        flags += [not is_whole or isinstance(leaf, Var) for leaf in _leaves(part)]
    return flags


def _structure(arguments: Any) -> Any:
    """A hashable description of the containers around the leaves."""
    if tree.is_dataclass(arguments) and not _is_static_dataclass(arguments):
        statics = map(_static_key, tree.static_fields(arguments).values())
        return type(arguments), *statics, _structure(tree.branches(arguments))
    if isinstance(arguments, dict):
        return type(arguments), tuple(arguments), tuple(map(_structure, arguments.values()))
    if isinstance(arguments, (list, tuple)):
        return type(arguments), tuple(map(_structure, arguments))
    return arguments is None  # which is an empty container, unlike any leaf


def _static_key(value: Any) -> Any:
    if not _hashes(value):
        raise TypeError(
            f"compile: an argument of type {type(value).__name__} is neither an array nor "
            "hashable; pass an array, or capture it in the function instead"
        )
    # The text tells -0.0 from 0.0, and makes NaN equal to itself.
    return type(value), repr(value) if isinstance(value, (float, complex, np.inexact)) else value


def key_of_arrays(args: tuple[Any, ...]) -> Any:
    """The quick signature of arrays that the engine can read, or None if there is anything else."""
    key: list[Any] = []
    for x in args:
        if type(x) is not np.ndarray or id(x.dtype) not in _ENGINE_DTYPES:
            return None
        key += x.shape, x.dtype.num
    return tuple(key)


def take_apart(args: Any, kwargs: dict[str, Any], static_argnums: Sequence[int]) -> Arguments:
    leaves = _leaves((args, kwargs))
    static = {
        position % len(args) for position in static_argnums if -len(args) <= position < len(args)
    }
    is_free = [on and i not in static for i, arg in enumerate(args) for on in _may_vary(arg)]
    is_free += _may_vary(kwargs)
    # Beside an argument of lower precision, a function may read and branch on its floats.
    dtypes = {leaf.dtype for leaf in leaves if _is_array(leaf)}
    floats_vary = all(np.result_type(dtype, 1.0) in (float, complex) for dtype in dtypes)
    is_input = [
        free and (_is_array(leaf) or (floats_vary and type(leaf) is float))
        for leaf, free in zip(leaves, is_free)
    ]
    given = [leaf for leaf, on in zip(leaves, is_input) if on]
    statics = [leaf for leaf, on in zip(leaves, is_input) if not on]
    inputs = [x if _is_readable(x) else as_var(x, "compile").data for x in given]
    kinds = list(map(_kind_of, given))
    types = [(x.shape, x.dtype, kind) for x, kind in zip(inputs, kinds)]
    key = _structure((args, kwargs)), *is_input, *types, *map(_static_key, statics)
    has_vars = any(isinstance(x, Var) for x in given)
    return Arguments(key, (args, kwargs), is_input, given, statics, inputs, kinds, has_vars)


def with_vars(args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments for a call that is not compiled after all."""
    return tree.map_leaves(
        lambda x: as_var(x) if type(x) is np.ndarray else x, (args, kwargs), _is_static_dataclass
    )


def call_on_arrays(args: tuple[Any, ...], key: Any) -> Arguments:
    """What `take_apart` would find, for arguments that have a `key_of_arrays`."""
    count = len(args)
    return Arguments(
        key,
        arguments=(args, {}),
        is_input=[True] * count,
        given=args,
        statics=(),
        inputs=list(args),
        kinds=["array"] * count,
        has_vars=False,
    )
