"""Bounds on the magnitudes of traced integers. Arithmetic that cannot overflow by these, such as
`2 * i + 1` on a loop's index, needs no check at each step."""

from __future__ import annotations

import math
from collections import OrderedDict

from .engine import lib
from .var import Var

LARGEST = 2**63 - 2**20  # which leaves room in an int64 for the rounding of an estimate
_MOST_KEPT = 1024  # forgetting a bound only costs a check

_bounds: OrderedDict[int, float] = OrderedDict()  # by the serial of a value, the oldest first


def bound_of(number: Var | int) -> float:
    if isinstance(number, Var):
        return _bounds.get(lib.hg_serial_of(number._handle), math.inf)
    return min(abs(number), 2**64)


def note_bound(number: Var, bound: float) -> None:
    if bound <= LARGEST:
        _bounds[lib.hg_serial_of(number._handle)] = bound
        if len(_bounds) > _MOST_KEPT:
            _bounds.popitem(last=False)
