"""Calls of code that gets no hooks. `scope.Kind` lists its sorts."""

from __future__ import annotations

import functools
from types import NoneType
from typing import Any

import numpy as np

from .._graph import reads, tree, written_numbers
from .._graph.context import is_following, text_of_traced
from .._graph.convert import adopted
from .._graph.dispatch import CALLS, NO_RULE
from .._graph.var import Var
from . import compiled, draws, operands
from .errors import module_of, name_of
from .scope import kind_of_module


def _runner(function: Any) -> Any:
    if adopted:
        compiled.require_no_stale_pointer(function)
    return functools.partial(draws.call, function) if reads.recordings else function


def require_no_parsing(function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
    """Return the result of a call on constants, unless it was given the text of a differentiated
    number. NumPy and pandas may write such text, or make other text of it."""
    if written_numbers.pending:
        is_known = kind_of_module(module_of(function)) in ("library", "pandas")
        if not (is_known and isinstance(result, (str, bytes, bool, NoneType))):
            written_numbers.require_none_in(name_of(function), operands.all_of(args, kwargs))
    return result


def call_on_constants(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    result = require_no_parsing(function, args, kwargs, _runner(function)(*args, **kwargs))
    if compiled.given_values:
        compiled.require_no_hidden_input(function, result)
    return result


def call_compiled(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled code, which gets real arrays in the place of Vars. What it writes into them is
    copied back."""
    if not operands.any_active(given := operands.all_of(args, kwargs)):
        return call_on_constants(function, args, kwargs)
    run = _runner(function)
    subpackage = ".".join(module_of(function).split(".")[:2])
    if rule := CALLS.get((subpackage, getattr(function, "__name__", "")), NO_RULE).when_active:
        return rule(run, *args, **kwargs)
    if is_following() and compiled.loses_gradient(given):
        return compiled.call(function, args, kwargs)
    name, lent = name_of(function), []

    def real(value: Any) -> Any:
        numbers = value._plain(name)
        if type(value) is Var and value._is_array:
            lent.append((value, numbers, numbers.copy()))
        return numbers

    result = run(*operands.map_active(real, args), **operands.map_active(real, kwargs))
    for array, numbers, before in lent:
        if not np.array_equal(numbers, before, equal_nan=numbers.dtype.kind in "fc"):
            array[...] = numbers
    return result


def call_onlooker(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    written_numbers.note_printed(operands.all_of(args, kwargs))
    result = function(*operands.shown(args), **operands.shown(kwargs))
    if type(result) is str and operands.any_differentiated((args, kwargs)):
        written_numbers.note_written(result)
    is_text = type(result) is str and operands.any_traced((args, kwargs))
    return text_of_traced(result) if is_text else result


def call_standard(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    lifted = {name: operands.lift(value) for name, value in kwargs.items()}
    return function(*map(operands.lift, args), **lifted)


def call_random(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of the module `random`, whose Python takes Vars as they are."""
    call = call_standard if operands.any_active((args, kwargs)) else call_compiled
    return call(method, *args, **kwargs)


def call_ours(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree.replace_leaves(operands.as_argument, (args, kwargs))
    return function(*args, **kwargs)
