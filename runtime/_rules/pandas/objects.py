"""The compiled helpers of pandas that work on Python's objects, or call Python back."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._array.writes import as_objects
from ..._graph.refusals import NoRuleError
from ..._graph.var import Var
from ..._tracer import operands
from ..._tracer.errors import name_of
from ..._tracer.registry import callee
from ..._tracer.spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from .kernels import for_names

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_METHODS = {
    ufunc: name for name, ufunc in (BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS).items()
}


@for_names("maybe_dispatch_ufunc_to_dunder_op")
def _by_operator(
    _: Any, subject: Any, ufunc: Any, method: str, /, *inputs: Any, **options: Any
) -> Any:
    name = _METHODS.get(ufunc)
    if name is None or name == "invert" or method != "__call__" or options:
        return NotImplemented
    if inputs[0] is not subject:
        name, inputs = _MIRRORED.get(name, f"r{name}"), inputs[::-1]
    operator = getattr(subject, f"__{name}__", None)
    return NotImplemented if operator is None else callee(operator)(*inputs[1:])


def _with_objects(value: Any) -> Any:
    """A Var array as an object array with a Var for each element. Other values are unchanged."""
    array = operands.lift(value)
    return as_objects(array) if type(array) is Var and array._is_array else value


@for_names(
    "dicts_to_array",
    "fast_multiget",
    "to_object_array",
    "to_object_array_tuples",
    "tuples_to_object_array",
)
def _rearranging(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_with_objects, args), **kwargs)


def _shown(objects: Any) -> Any:
    return np.frompyfunc(lambda x: x._shown() if type(x) is Var else x, 1, 1)(objects)


@for_names("maybe_convert_objects", "maybe_convert_numeric")
def _converting(function: Any, objects: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Let pandas infer the dtype from plain numbers, then build an array of the Vars in that
    dtype."""
    objects = _with_objects(objects)
    answer = function(_shown(objects), *args, **kwargs)
    converted, *rest = answer if type(answer) is tuple else (answer,)
    if type(converted) is not np.ndarray or converted.dtype.kind not in "fcO":
        raise NoRuleError(name_of(function))
    if converted.dtype.kind != "O":
        items = [x if type(x) is Var else y for x, y in zip(objects.tolist(), converted.tolist())]
        objects = callee(np.array)(items, converted.dtype)
    return (objects, *rest) if type(answer) is tuple else objects


@for_names("map_infer", "map_infer_mask")
def _mapping(
    function: Any, arr: Any, f: Any, /, *args: Any, convert: bool = True, **kwargs: Any
) -> Any:
    def apply(item: Any) -> Any:
        result = operands.lift(callee(f)(item))
        return (
            result[()] if type(result) is Var and result._is_array and not result.ndim else result
        )

    args, kwargs = operands.plain(function.__name__, (args, kwargs))
    objects = function(_with_objects(arr), apply, *args, convert=False, **kwargs)
    converter = function.__globals__["maybe_convert_objects"]
    return callee(converter)(objects, convert_non_numeric=False) if convert else objects


@for_names("checknull")
def _is_missing(function: Any, val: Any, /, *args: Any) -> Any:
    return bool(val != val) if type(val) is Var and not val._is_array else False


@for_names("isnaobj")
def _are_missing(function: Any, arr: Any, /, *args: Any) -> Any:
    def plain(item: Any) -> Any:
        return item if type(item) is not Var else np.nan if _is_missing(None, item) else 0.0

    return function(np.frompyfunc(plain, 1, 1)(_with_objects(arr)), *args)
