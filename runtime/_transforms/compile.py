"""`compile`: one plan per signature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import reads, tree
from .._core.convert import as_var
from .._core.engine import lib
from .._core.spec import DTYPE_CODES, as_ints
from .._core.var import Var
from .._core.wrapper import Transformed
from .derivatives import require_callable
from .plan import Plan

_MAX_PLANS = 64
_WATCHING: int = lib.HG_CHECK_FINITE | lib.HG_HOOKED


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, (Var, np.ndarray, np.inexact))


def _structure(arguments: Any) -> Any:
    """The containers around the leaves, as something that hashes."""
    if isinstance(arguments, dict):
        return type(arguments), tuple(arguments), tuple(map(_structure, arguments.values()))
    if isinstance(arguments, (list, tuple)):
        return type(arguments), tuple(map(_structure, arguments))
    return arguments is None


def _static_key(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"compile: an argument of type {type(value).__name__} is neither an array nor "
            "hashable; pass an array, or capture it in the function instead"
        ) from None
    # The text tells -0.0 from 0.0, and makes NaN equal to itself.
    return type(value), repr(value) if isinstance(value, (float, complex)) else value


class _Compiled:
    def __init__(self, function: Callable[..., Any], static_argnums: Sequence[int]) -> None:
        self.function = function
        self.static_argnums = static_argnums
        self.plans: dict[Any, Plan] = {}  # oldest first

    def _take_apart(self, args: Any, kwargs: Any) -> tuple[Any, list[Any], list[bool]]:
        """The signature, the leaves, and which of those are inputs of the plan."""
        leaves = tree.leaves((args, kwargs))
        static = {
            position % len(args)
            for position in self.static_argnums
            if -len(args) <= position < len(args)
        }
        is_free = [i not in static for i, arg in enumerate(args) for _ in tree.leaves(arg)]
        is_free += [True] * (len(leaves) - len(is_free))
        # A Python float would widen a float32 array if it became a float64 input.
        dtypes = [leaf.dtype for leaf in leaves if _is_array(leaf)]
        floats_vary = all(np.result_type(dtype, 1.0) in (float, complex) for dtype in dtypes)
        is_input, keys = [], []
        for index, leaf in enumerate(leaves):
            is_input.append(
                is_free[index] and (_is_array(leaf) or (floats_vary and type(leaf) is float))
            )
            if is_input[-1] and not (type(leaf) is np.ndarray and leaf.dtype in DTYPE_CODES):
                leaves[index] = leaf if isinstance(leaf, Var) else as_var(leaf, "compile").data
            keys.append(
                (leaves[index].shape, leaves[index].dtype) if is_input[-1] else _static_key(leaf)
            )
        return (_structure((args, kwargs)), *keys), leaves, is_input

    def _record(
        self, key: Any, arguments: Any, leaves: list[Any], is_input: Sequence[bool]
    ) -> Plan:
        def of_inputs(inputs: list[Var]) -> Any:
            supply = iter(inputs)
            args, kwargs = tree.refill(
                arguments, (next(supply) if on else x for x, on in zip(leaves, is_input))
            )
            return self.function(*args, **kwargs)

        plan = Plan(of_inputs, [x for x, on in zip(leaves, is_input) if on])
        if not any(capture.var._handle.flags & reads.TRACED for capture in plan.captures):
            for oldest in list(self.plans)[: 1 - _MAX_PLANS]:
                self.plans.pop(oldest, None)
            self.plans[key] = plan
        return plan

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if lib.hg_mode() & _WATCHING or (reads.compiling and lib.hg_recording()):
            # The ops are to be seen one by one, or are part of an enclosing plan.
            args, kwargs = tree.map_leaves(
                lambda x: as_var(x) if type(x) is np.ndarray else x, (args, kwargs)
            )
            return self.function(*args, **kwargs)
        key: Any = tuple(
            [(x.shape, x.dtype) for x in args if type(x) is np.ndarray and x.dtype in DTYPE_CODES]
        )
        if len(key) == len(args) and not kwargs and not self.static_argnums:
            leaves, is_input, inputs, has_vars = list(args), [True] * len(args), list(args), False
        else:
            key, leaves, is_input = self._take_apart(args, kwargs)
            inputs = [x for x, on in zip(leaves, is_input) if on]
            has_vars = any(isinstance(x, Var) for x in inputs)
        plan = self.plans.get(key)
        if plan is None or (plan.captures and not plan.fits_captures()):
            plan = self._record(key, (args, kwargs), leaves, is_input)
        results = plan.call(inputs, has_vars)
        if plan.template is Var:
            return results[0]
        if plan.template == (Var,) * len(results) and type(plan.template) is tuple:
            return tuple(results)
        supply = iter(results)
        return tree.map_leaves(lambda leaf: next(supply) if leaf is Var else leaf, plan.template)


def compile(
    function: Callable[..., Any], static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """A function that records `function` once per signature, and then replays it in the engine.

    Arrays and Vars are inputs, of which only shapes and dtypes are part of the signature. So are
    Python floats, unless an argument has less than double precision. Anything else, and the
    arguments in `static_argnums`, must hash, and each value gets a plan of its own.
    """
    require_callable("compile", function)
    compiled = _Compiled(function, as_ints("compile", "static_argnums", static_argnums))
    return Transformed(compiled.call, "compile", function, static_argnums=static_argnums)
