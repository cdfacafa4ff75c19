"""Between a program's callable and a solver: whether it is active, and its value as a Var."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from ..._core.convert import as_var
from ..._core.engine import lib
from ..._core.var import Var
from ..._unedited import callees, operands

_times_asked = itertools.count()


class _ActiveError(Exception):
    """Ends a solve in which a tracked value has turned up."""


def _ops_so_far() -> int:
    """Asking takes a serial number too."""
    return int(lib.hg_next_serial()) - next(_times_asked)


def plain_result(call: Callable[[Callable[..., Any]], Any], arguments: Iterable[Any]) -> Any:
    """SciPy's own result, or NotImplemented if anything is active. `call` gets a wrapper for each
    callable, since only running one shows what it closes over, and on which branch."""
    if operands.any_active(arguments):
        return NotImplemented
    is_active = is_started = False

    def watched(function: Any, stand_in: Any = None) -> Any:
        """If the first call is active, `stand_in` lets the solve end without an exception."""
        followed = callees.callee(function)

        def wrapper(*args: Any) -> Any:
            nonlocal is_active, is_started
            if not is_active:
                # A tracked value that is only compared is not in the result, but builds an op.
                before = _ops_so_far()
                result = followed(*args)
                is_active = _ops_so_far() != before or operands.any_active((result,))
                if not is_active:
                    is_started = True
                    return result
            if stand_in is None or is_started:
                raise _ActiveError
            return stand_in(*args)

        return wrapper

    try:
        result = call(watched)
    except _ActiveError:
        return NotImplemented
    return NotImplemented if is_active else result


def to_var(name: str, value: Any) -> Var:
    return as_var(operands.lower(callees.unpacked(value)), name)
