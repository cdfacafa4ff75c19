"""Roots of one real equation on a tape, which cost little more than SciPy's own search.

This serves only a root that is plainly simple. Any doubt is left to the general rule, which knows
what to raise.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._graph.context import context
from ...._graph.engine import glue
from ...._tracer import operands
from ...._tracer.registry import callee

_MOST_MISMATCH = 0.1  # between the slope and a secant. At a multiple root it is half or more.
_MOST_DISTANCE = 1e-7  # from the true root, relative to its size or to 1
_PLAIN = (float, int, np.float64, bool, str, type(None), functools.partial)


class _NotOnTape(BaseException):
    """Stops the search. It is no `Exception`, so that the solver lets it pass."""


def _on_floats(tape: Any, function: Callable[..., Any], extra: Any, x: Any) -> Any:
    if type(y := tape.float_of(function(x, *extra))) not in _PLAIN:
        raise _NotOnTape
    return y


def _is_simple(root: float, residual: float, slope: float, seen: list[tuple[Any, Any]]) -> bool:
    if not (
        math.isfinite(slope) and abs(residual) < abs(slope) * _MOST_DISTANCE * max(abs(root), 1)
    ):
        return False
    return any(
        x != root and abs((y - residual) / (x - root) - slope) <= _MOST_MISMATCH * abs(slope)
        for x, y in reversed(seen)
    )


def _root_of_plain_numbers(solver: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The solver's own result, or None if a setting or a value of the function is not plain."""
    settings = [*args[1:], *kwargs.values()]
    if not args or any(map(callable, settings)) or operands.any_active(settings):
        return None
    function = callee(args[0])

    def on_numbers(*given: Any) -> Any:
        if type(y := function(*given)) not in operands.NUMBERS:
            raise _NotOnTape
        return y

    with contextlib.suppress(_NotOnTape):
        return solver(on_numbers, *args[1:], **kwargs)
    return None


def root_on_tape(solver: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Find a root on the running tape, or return None to leave it to the general rule. `solver`
    must take the function first, and return the root. The check's run on plain arrays has no tape
    and needs no derivative, so there the solver is simply called."""
    tape, options = glue.running_tape(), dict(kwargs)
    if tape is None and context.watch and context.watch.is_on_arrays:
        return _root_of_plain_numbers(solver, args, kwargs)
    extra = options.pop("args", ())
    if tape is None or not args or len(args) > 3 or type(extra) is not tuple:
        return None
    # The root does not depend on where the search starts.
    starts = list(map(tape.float_of, args[1:]))
    if callable(derivative := options.get("fprime")):  # which only steers
        options["fprime"] = functools.partial(_on_floats, tape, callee(derivative), extra)
    is_plain = all(type(x) in _PLAIN for x in (*starts, *options.values()))
    if not is_plain or options.get("full_output") or options.get("disp") is False:
        return None
    function, float_of, seen = callee(args[0]), tape.float_of, []

    def on_floats(x: Any) -> Any:
        taped = function(x, *extra)
        if (y := float_of(taped)) is taped:
            raise _NotOnTape
        seen.append((x, y))
        return y

    try:
        root = solver(on_floats, *starts, **options)
    except _NotOnTape:
        return None
    if glue.running_tape() is not tape or not seen:
        return None
    unknown = tape.constant(type(seen[-1][0])(root))
    start, n_crossings = tape.position(), tape.n_crossings
    residual = function(unknown, *extra)
    sweep = tape.sweep(False) if tape.n_crossings == n_crossings else None
    slope = sweep.slope(start, unknown, residual) if sweep else math.nan
    if not _is_simple(float(root), float_of(residual), slope, seen):
        return None
    found = tape.root(start, unknown, residual, slope)
    if found is not None:
        function(found, *extra)  # so that any values which it stores in objects are the solution's
    return found
