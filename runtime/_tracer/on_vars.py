"""The rest of NumPy on plain Vars: a function that is not in their table runs as it would under
`differentiable`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._graph import aliasing, reads, tree
from .._graph.var import Var, identity
from . import calls, memory, operands, ufunc_calls
from .array_rules import WHOLE_VALUED
from .scope import kind_of_module
from .tracked import TrackedArray

# Their results are no numbers, so the values serve.
_ON_VALUES = {
    *WHOLE_VALUED,
    *(np.array2string, np.array_repr, np.array_str, np.can_cast, np.common_type, np.einsum_path),
    *(np.may_share_memory, np.shares_memory, np.save, np.savetxt, np.savez, np.savez_compressed),
}


class _Argument(NamedTuple):
    given: Var
    first: Var  # what `array` holds until it is written to
    array: TrackedArray


class _Call:
    def __init__(self) -> None:
        self.arrays: list[_Argument] = []

    def _track(self, leaf: Any) -> Any:
        if not isinstance(leaf, Var):
            return leaf
        first = identity(leaf)
        value = TrackedArray(first) if aliasing.is_array(leaf) else operands.lift(first)
        if type(value) is TrackedArray:
            self.arrays.append(_Argument(leaf, first, value))
        return value

    def _result(self, value: Any) -> Any:
        value = operands.lift(value)
        if not operands.is_tracked(value):
            return value
        var = value._as_var()
        if not (var._handle.spec.is_inexact or reads.is_traced(var)):
            return value._shown()
        for given, first, array in self.arrays:
            if value is array and array._read() is not first:  # it was `out`
                return given
            if array._memory is not None and getattr(value, "_memory", None) is array._memory:
                aliasing.note_any_view(var, given)
        return var

    def run(self, function: Any, method: str | None, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree.map_leaves(self._track, (args, kwargs))
        with reads.assuming(True):
            if method is None:
                result = calls.apply(function, args, kwargs)
            else:
                result = ufunc_calls.apply(function, method, args, kwargs)
        for given, first, array in self.arrays:
            if array._read() is not first:
                given._overwrite(array._as_var())
        return operands.map_leaves(self._result, result)


def call(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """`method` is that of a ufunc."""
    if method is None and kind_of_module(function.__module__) != "library":
        return NotImplemented
    if function in _ON_VALUES and not operands.any_traced((args, kwargs)):
        return NotImplemented
    result, _ = memory.call_owning_new_arrays(_Call().run, function, method, args, kwargs)
    return result
