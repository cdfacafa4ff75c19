"""Runs one of SciPy's integrators unchanged, until the user's function turns out to use a Var."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from ...._graph.engine import lib
from ...._tracer import operands, registry
from .hidden_branches import Calls

_times_asked = itertools.count()


class _ActiveError(Exception):
    """Ends a solve in which a Var has turned up."""


def _ops_so_far() -> int:
    """The number of ops built so far. It discounts the serial numbers that it takes itself."""
    return int(lib.hg_next_serial()) - next(_times_asked)


def plain_result(
    call: Callable[[Callable[..., Any]], Any],
    arguments: Iterable[Any],
    name: str,
    integrand: Any,
    places: tuple[int, ...],
) -> Any:
    """SciPy's own result, or NotImplemented if anything is active. `call` gets a wrapper for each
    callable, since only running one shows what it closes over, and on which branch. `places` are
    the positions of the time and of any state among the arguments of the `integrand`."""
    if operands.any_active(arguments):
        return NotImplemented
    is_active = is_started = False
    calls = Calls(name, integrand, places)

    def watched(function: Any, dummy: Any = None) -> Any:
        """If the first call is active, `dummy` lets the solve end without an exception."""
        followed = registry.callee(function)

        def wrapper(*args: Any) -> Any:
            nonlocal is_active, is_started
            if not is_active:
                if function is integrand:
                    calls.note(args)
                # A Var that is only compared is not in the result, but builds an op.
                before = _ops_so_far()
                result = followed(*args)
                is_active = _ops_so_far() != before or operands.any_active((result,))
                if not is_active:
                    is_started = True
                    return result
            if dummy is None or is_started:
                raise _ActiveError
            return dummy(*args)

        return wrapper

    try:
        result = call(watched)
    except _ActiveError:
        return NotImplemented
    is_active = is_active or calls.skipped_an_input(registry.callee(integrand))
    return NotImplemented if is_active else result
