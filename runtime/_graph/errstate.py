"""Which floating-point errors `np.errstate` or `np.seterr` has asked NumPy to raise."""

from __future__ import annotations

import functools
from contextvars import Context

import numpy as np

from .engine import glue

# NumPy keeps its error state in the only context variable that `seterr` sets, and puts a new object
# there for each state. Reading it is far quicker than `np.geterr`.
_context = Context()
_context.run(np.seterr, all="raise")
(STATE,) = _context


@functools.lru_cache(maxsize=16)
def _raised_in(current_state: object) -> frozenset[str]:
    return frozenset(kind for kind, action in np.geterr().items() if action == "raise")


def raised_errors() -> frozenset[str]:
    """Which of the errors "divide", "over", "under" and "invalid" are set to "raise"."""
    return _raised_in(STATE.get())


glue.configure("errstate", STATE)
glue.configure("raised_errors", raised_errors)
