"""The entry points into followed code: from a transform, from `differentiable`, and from NumPy."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._array.adoption import AdoptedMemory, RealMemory, call_following, is_subclassed
from .._array.order import copy_laid_out_like, laid_out_like
from .._array.tables import put_together
from .._checks.graphs import mending_ties
from .._graph import reads, tree
from .._graph.context import context, current_journal, is_following
from .._graph.convert import adopted
from .._graph.flags import setting
from .._graph.sites import user_site
from .._graph.var import Var, twin
from . import (  # noqa: F401
    callees,
    calls,
    compiled,
    learning,
    operands,
    overrides,
    replacements,
    shortcuts,
    stored_numbers,
    ufunc_calls,
    unfollowed,
)
from .registry import callee
from .scope import kind_of_module

_ONLY_VARS = frozenset((Var,))
# Functions whose results are integers or truth values, through which no gradient passes.
WHOLE_VALUED = {
    *(np.allclose, np.argpartition, np.argwhere, np.array_equal, np.array_equiv, np.digitize),
    *(np.flatnonzero, np.iscomplex, np.isin, np.isneginf, np.isposinf, np.isreal),
    *(np.lexsort, np.min_scalar_type, np.nanargmax, np.nanargmin, np.packbits),
    *(np.ravel_multi_index, np.searchsorted, np.unpackbits, np.unravel_index),
}
# Functions that return no floats, and so can be called on the values of Vars.
_ON_VALUES = WHOLE_VALUED | {
    *(np.array2string, np.array_repr, np.array_str, np.can_cast, np.common_type, np.einsum_path),
    *(np.save, np.savetxt, np.savez, np.savez_compressed),
}


def _result_leaf(leaf: Any) -> Any:
    """A leaf of a function's result. An active one becomes a Var that shares no memory with any
    real array."""
    is_number = overrides.serves_ufuncs(type(leaf)) and getattr(leaf, "shape", None) == ()
    leaf = operands.as_argument(operands.unpacked(leaf) if is_number else leaf)
    is_in_array = type(leaf) is Var and type(leaf._memory) in (AdoptedMemory, RealMemory)
    return twin(leaf) if is_in_array else leaf


def _as_result(result: Any) -> Any:
    return tree.replace_leaves(_result_leaf, result)


def _private_array(leaf: Any) -> Any:
    leaf = leaf if is_subclassed(leaf) or operands.is_pandas(leaf) else operands.as_argument(leaf)
    return copy_laid_out_like(leaf, leaf) if type(leaf) is np.ndarray else leaf


def _private_var(leaf: Any) -> Any:
    leaf = operands.as_argument(leaf)
    return operands.presented(laid_out_like(twin(leaf), leaf)) if type(leaf) is Var else leaf


def _state_of(array: Any) -> Any:
    """A value that changes whenever the array is written into."""
    array = operands.lift(array)
    return array._handle if type(array) is Var else array.tobytes()


def _call_apart(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function on copies of arrays that overlapped, and raise if it writes into one."""
    pairs = [(i, j) for i, j in context.overlaps if j < len(args) and args[i] is not args[j]]
    before = {i: _state_of(args[i]) for pair in pairs for i in pair}
    with setting(context, "overlaps", ()):
        result = callee(function)(*args, **kwargs)
    for i, j in pairs:
        if any(_state_of(args[k]) != before[k] for k in (i, j)):
            raise reads.LostGradientError(
                f"at {user_site()}, arguments {i} and {j} overlap in memory and the function "
                "writes into one, which its copy of the other would miss; pass one as a .copy(), "
                "or pass the whole array and take the views inside the function"
            )
    return result


def _run(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}
    if kwargs or not _ONLY_VARS.issuperset(map(type, args)):
        args, kwargs = tree.replace_leaves(_private_array, (args, kwargs), copies)
        args = put_together(args) if "pandas" in sys.modules else args
    try:
        if context.overlaps:
            result = _call_apart(function, args, kwargs)
        else:
            result = callee(function)(*args, **kwargs)
    finally:
        if copies:
            for container, new in tree.write_back(copies):
                stored_numbers.note(getattr(container, "__dict__", container), new)
    if journal := current_journal():
        journal.read_whole(result)
    return result if type(result) is Var and result._memory is None else _as_result(result)


def call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Follow a function. It gets copies of real arrays, and Vars as they are."""
    result = call_following(_run, function, args, kwargs)
    if stored_numbers.holders and not (is_following() or reads.is_anything_differentiated()):
        stored_numbers.settle()
    return result


def call_on_copies(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Follow a function on copies of its arrays and of its Vars. With no transform around the call,
    `jt.grad(y, x)` may follow for any of the Vars, so they all count as being differentiated."""
    if context.watch is not None or reads.is_anything_differentiated():
        return _call_on_copies(function, args, kwargs)
    run = partial(_call_on_copies, function)
    return mending_ties("differentiable", function, run, args, kwargs)


def _call_on_copies(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree.replace_leaves(_private_var, (args, kwargs))
    sources = [x for x in tree.vars_in((args, kwargs)) if x._handle.spec.is_inexact]
    is_inside = reads.is_anything_differentiated() or any(map(reads.is_traced, sources))
    with contextlib.nullcontext() if is_inside or not sources else reads.differentiating(sources):
        result = call(function, *tree.replace_leaves(_private_var, (args, kwargs)))
    if not is_inside:
        for notify in reads.after_differentiating:
            notify()
    return result


def call_by_differences(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    given = operands.all_of(args, kwargs)
    if not operands.any_active(given):
        return function(*args, **kwargs)

    def run() -> Any:
        if not compiled.loses_gradient(given):
            return unfollowed.call_compiled(function, *args, **kwargs)
        return compiled.call(function, args, kwargs, is_asked=True)

    if is_following():
        return run()
    sources = [x for x in tree.vars_in(given) if x._handle.spec.is_inexact]
    with reads.differentiating(sources):  # for a later `jt.grad(y, x)`
        return call_following(run)


def call_numpy(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """Serve a call that NumPy has dispatched to a Var. `method` is the name of a ufunc's method, or
    None for any other function."""
    if method is None and kind_of_module(function.__module__) != "library":
        return NotImplemented
    if function in _ON_VALUES and not (adopted or operands.any_traced((args, kwargs))):
        return NotImplemented
    call = (
        partial(calls.apply, function)
        if method is None
        else partial(ufunc_calls.apply, function, method)
    )
    if is_following():
        return call(args, kwargs)

    def run(args: Any, kwargs: dict[str, Any]) -> Any:
        return call_following(lambda: _as_result(call(args, kwargs)))

    is_python = method is None and "out" not in kwargs and context.watch is None
    return (
        mending_ties(function.__name__, function, run, args, kwargs)
        if is_python
        else run(args, kwargs)
    )
