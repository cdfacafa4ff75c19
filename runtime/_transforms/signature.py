"""Takes a compiled function's arguments apart into the inputs of a plan and its signature."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import MemberDescriptorType
from typing import Any, Literal, TypeAlias

import numpy as np

from .._graph import tree
from .._graph.convert import as_var, holds_var
from .._graph.engine import glue
from .._graph.sameness import is_same
from .._graph.spec import DTYPES, DType
from .._graph.var import Var

# What a plain call would hold: an array, an immutable NumPy scalar, or a Python float.
Kind: TypeAlias = Literal["array", "scalar", "number"]

# An equal dtype may be another C type, as `longlong` is beside `int64`.
_ENGINE_DTYPES = set(map(id, DTYPES))
_ONLY_TEXT = {str}
_DEEPEST = 16  # levels of nested objects that are compared, since one may hold itself


@dataclass(slots=True)
class Arguments:
    """One call's arguments, split into the inputs of a plan and the signature, which is `key`."""

    key: Any
    arguments: Any  # the positional and the keyword arguments
    is_input: Sequence[bool]  # for each leaf
    given: Sequence[Any]  # the leaves that are inputs
    statics: Sequence[Any]  # the other leaves
    objects: Sequence[Any]  # `statics`, the keys of dicts and the static fields of dataclasses
    inputs: list[Any]  # as Vars, or as arrays that the engine can read
    kinds: Sequence[Kind]
    has_vars: bool

    def with_inputs(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        """The positional and the keyword arguments, with others in the place of the inputs."""
        supply, statics = iter(inputs), iter(self.statics)
        leaves = (next(supply if on else statics) for on in self.is_input)
        args, kwargs = tree.refill(self.arguments, leaves, is_static_dataclass)
        return args, kwargs


def _kind_of(leaf: Any) -> Kind:
    if isinstance(leaf, Var):
        return "array" if leaf._is_array else "number" if leaf._is_number else "scalar"
    if isinstance(leaf, np.ndarray):
        return "array"
    return "number" if type(leaf) is float else "scalar"


def is_input_array(leaf: Any) -> bool:
    """Whether a leaf is numeric data. An array of text or of dates counts as a static object."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc" or (leaf.dtype == object and holds_var(leaf.tolist()))
    return isinstance(leaf, (Var, np.inexact))


def is_readable(leaf: Any) -> bool:
    return isinstance(leaf, Var) or (type(leaf) is np.ndarray and id(leaf.dtype) in _ENGINE_DTYPES)


def _hashes(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def is_static_dataclass(instance: Any) -> bool:
    """Whether a dataclass is part of the signature, so that a function may branch on its fields. A
    hashable one is, unless it is frozen and holds Vars, as a set of parameters does."""
    if not _hashes(instance):
        return False
    is_frozen = instance.__dataclass_params__.frozen
    return not (is_frozen and tree.leaves_of_type(instance, Var))


def _leaves(arguments: Any) -> list[Any]:
    return tree.leaves(arguments, is_static_dataclass)


def _may_vary(argument: Any) -> list[bool]:
    """For each leaf, whether it may be an input of the plan. In a hashable dataclass, only Vars."""
    flags: list[bool] = []
    for part in tree.leaves(argument, _hashes):
        is_whole = tree.is_dataclass(part)
        flags += [not is_whole or isinstance(leaf, Var) for leaf in _leaves(part)]
    return flags


def _structure(arguments: Any, objects: list[Any]) -> Any:
    """A hashable description of the containers around the leaves. What else they hold is added to
    `objects`."""
    if tree.is_dataclass(arguments) and not is_static_dataclass(arguments):
        statics = tree.static_fields(arguments).values()
        objects += statics
        return (
            type(arguments),
            *map(_static_key, statics),
            _structure(tree.branches(arguments), objects),
        )
    if isinstance(arguments, dict):
        objects += (key for key in arguments if type(key) is not str)
        keys = (key if type(key) is str else _static_key(key) for key in arguments)
        return type(arguments), *keys, *(_structure(x, objects) for x in arguments.values())
    if isinstance(arguments, (list, tuple)):
        return type(arguments), *(_structure(x, objects) for x in arguments)
    return arguments is None  # which is an empty container, unlike any leaf


def _static_key(value: Any) -> Any:
    """A static value's part of the signature. What does not hash, such as a DataFrame, is known by
    its id, and guards cover its contents."""
    if not _hashes(value):
        return type(value), id(value)
    # The text tells -0.0 from 0.0, and makes NaN equal to itself.
    return type(value), repr(value) if isinstance(value, (float, complex, np.inexact)) else value


def _attributes(value: Any) -> dict[str, Any]:
    members = (x for base in type(value).__mro__ for x in vars(base).values())
    fields = (x for x in members if type(x) is MemberDescriptorType and x.__name__ != "__weakref__")
    return {x.__name__: glue.field(value, x) for x in fields} | (glue.own_attributes(value) or {})


def is_equal_by_value(value: Any) -> bool:
    """Whether another object could have the same place in a signature, and yet differ."""
    kind: Any = type(value)
    has_attributes = bool(kind.__dictoffset__ or getattr(kind, "__slots__", ()))
    is_compared = kind.__eq__ is not object.__eq__ and kind is not Var
    return kind is tuple or (has_attributes and is_compared and _hashes(value))


def are_alike(a: Any, b: Any, depth: int = 0) -> bool:
    """Whether two objects hold the same throughout, including what `==` leaves out."""
    if a is b or type(a) is not type(b) or depth > _DEEPEST:
        return a is b
    if type(a) is np.ndarray:
        return glue.has_layout(a, b) and a.tobytes() == b.tobytes()
    if isinstance(a, dict):
        a, b = ([*x.keys(), *x.values()] for x in (a, b))
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(are_alike(x, y, depth + 1) for x, y in zip(a, b))
    if is_equal_by_value(a):
        return bool(a == b) and are_alike(_attributes(a), _attributes(b), depth + 1)
    return is_same(a, b)


def _order_of(array: Any) -> Hashable:
    """What the function can see of the order in memory of an argument that is not in C order."""
    strides = list(map(abs, array.strides))
    return "order", array.flags.f_contiguous, *sorted(range(array.ndim), key=strides.__getitem__)


def _add_plain(items: Iterable[Any], key: list[Any], leaves: list[Any]) -> bool:
    for x in items:
        kind = type(x)
        if kind is np.ndarray and id(x.dtype) in _ENGINE_DTYPES:
            key += x.shape, x.dtype.num
            if x.ndim > 1 and glue.is_reordered(x):
                key.append(_order_of(x))
            leaves.append(x)
        elif kind is float or kind is np.float64:
            key.append(kind)
            leaves.append(x)
        elif kind is list or kind is tuple:
            key += kind, len(x)
            if not _add_plain(x, key, leaves):
                return False
        elif kind is dict and _ONLY_TEXT.issuperset(map(type, x)):
            key += kind, tuple(x)
            if not _add_plain(x.values(), key, leaves):
                return False
        else:
            return False
    return True


def take_apart_quickly(args: tuple[Any, ...]) -> tuple[Any, list[Any], list[Any]] | None:
    """The signature, the leaves and the inputs of the usual call, or None for any other. It has
    floats and arrays that the engine can read, perhaps in plain lists, tuples and dicts."""
    key: list[Any] = []
    leaves: list[Any] = []
    if not _add_plain(args, key, leaves):
        return None
    if float not in key and np.float64 not in key:
        return tuple(key), leaves, leaves
    inputs = list(map(np.asarray, leaves))
    if float in key and not all(_floats_vary_beside(x.dtype) for x in inputs):
        return None
    return tuple(key), leaves, inputs


@functools.cache
def _floats_vary_beside(dtype: DType) -> bool:
    """Whether Python floats are inputs of a plan beside an argument of this dtype. Beside one of
    lower precision they are static, so the function may read them and branch on them."""
    return np.result_type(dtype, 1.0) in (float, complex)


def take_apart(args: Any, kwargs: dict[str, Any], static_argnums: Sequence[int]) -> Arguments:
    if not (kwargs or static_argnums) and (usual := take_apart_quickly(args)):
        key, given, inputs = usual
        kinds = list(map(_kind_of, given))
        return Arguments(key, (args, {}), [True] * len(given), given, (), (), inputs, kinds, False)
    leaves = _leaves((args, kwargs))
    static = {
        position % len(args) for position in static_argnums if -len(args) <= position < len(args)
    }
    is_free = [on and i not in static for i, arg in enumerate(args) for on in _may_vary(arg)]
    is_free += _may_vary(kwargs)
    dtypes = {leaf.dtype for leaf in leaves if is_input_array(leaf)}
    floats_vary = all(map(_floats_vary_beside, dtypes))
    is_input = [
        free and (is_input_array(leaf) or (floats_vary and type(leaf) is float))
        for leaf, free in zip(leaves, is_free)
    ]
    given = [leaf for leaf, on in zip(leaves, is_input) if on]
    statics = [leaf for leaf, on in zip(leaves, is_input) if not on]
    inputs = [x if is_readable(x) else as_var(x, "compile").data for x in given]
    kinds = list(map(_kind_of, given))
    types = [(x.shape, x.dtype, kind) for x, kind in zip(inputs, kinds)]
    orders = [glue.is_reordered(x) and _order_of(x) for x in given]
    objects = list(statics)
    key = (
        _structure((args, kwargs), objects),
        *is_input,
        *types,
        *orders,
        *map(_static_key, statics),
    )
    has_vars = any(isinstance(x, Var) for x in given)
    return Arguments(
        key, (args, kwargs), is_input, given, statics, objects, inputs, kinds, has_vars
    )
