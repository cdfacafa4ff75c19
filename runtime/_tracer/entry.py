"""`differentiable`: the way in, from Vars to tracked values, and the way out again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph import dispatch, reads
from .._graph.number import Number
from .._graph.var import Var, twin
from .._graph.wrapper import Transformed
from .._transforms.derivatives import require_callable
from . import callees, memory, operands, tracked
from .scope import kind_of_class


def _track_attributes(value: Any, seen: set[int]) -> None:
    """Code without hooks may go on to use the adopted arrays in an object that a call has left."""
    kind: Any = type(value)
    if kind in operands.INERT or id(value) in seen:
        return
    seen.add(id(value))
    if issubclass(kind, (dict, list, tuple)):
        places = value
    else:
        is_users = kind_of_class(kind) == "user"
        places = vars(value) if is_users and kind.__dictoffset__ else {}
    for key, item in list(places.items() if isinstance(places, dict) else enumerate(places)):
        if type(item) is np.ndarray and isinstance(places, (dict, list)):
            places[key] = operands.lift(item)
        else:
            _track_attributes(item, seen)


class _Call:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.sources: list[Var] = []

    def _private(self, value: Any) -> Any:
        given = value if type(value) is Var else operands.as_result(value)
        if not isinstance(given, Var):
            return value.copy("K") if type(value) is np.ndarray else value
        var = twin(given)
        if var._handle.spec.is_inexact:
            self.sources.append(var)
        return tracked.track_number(var) if type(given) is Number else operands.lift(var)

    def _protecting_sources(self) -> contextlib.AbstractContextManager[None]:
        """With no transform around the call, `jt.grad(y, x)` may follow for any of its Vars."""
        is_inside = reads.is_anything_differentiated() or any(map(reads.is_traced, self.sources))
        if is_inside or not self.sources:
            return contextlib.nullcontext()
        return reads.differentiating(self.sources)

    def run(self, args: Any, kwargs: Any) -> Any:
        args, kwargs = operands.map_arguments(self._private, args, kwargs)
        with reads.assuming(True), self._protecting_sources():
            result = reads.call_transformed(callees.callee(self.function), *args, **kwargs)
            return operands.map_leaves(operands.as_result, result)


@dispatch.implements(dispatch.var_in)
def _var_in(array: Any) -> Var | None:
    is_adopted = type(array) is np.ndarray and memory.is_adopted(array)
    return memory.RealMemory(array).read(array) if is_adopted else None


def differentiable(function: Callable[..., Any]) -> Callable[..., Any]:
    require_callable("differentiable", function)

    def call(args: Any, kwargs: Any) -> Any:
        result, has_survivors = memory.call_owning_new_arrays(_Call(function).run, args, kwargs)
        if has_survivors:
            owner = getattr(function, "__self__", function)
            _track_attributes([result, args, kwargs, owner], set())
        return result

    return Transformed(call, "differentiable", function)
