"""Which floating-point errors `np.errstate` or `np.seterr` has asked NumPy to raise."""

from __future__ import annotations

import functools
from contextvars import ContextVar

import numpy as np

from .numpy_private import ERROR_STATE

# NumPy puts a new object here for each state. Reading it is far quicker than `np.geterr`.
STATE: ContextVar[object] = ERROR_STATE


@functools.lru_cache(maxsize=16)
def _raised_in(current_state: object) -> frozenset[str]:
    return frozenset(kind for kind, action in np.geterr().items() if action == "raise")


def raised_errors() -> frozenset[str]:
    """Those of "divide", "over", "under" and "invalid" that are set to "raise"."""
    return _raised_in(STATE.get())
