"""Arithmetic on Python's integers, which have no limit, where one is traced and so has 64 bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph import reads
from .._graph.assumptions import A_CHECK, Check
from .._graph.bounds import LARGEST, bound_of
from .._graph.convert import as_var
from .._graph.dispatch import CALLS
from .._graph.sites import user_site
from .._graph.var import Var
from .spellings import BINARY_OPERATORS

_MAY_OUTGROW = ("add", "sub", "mul", "pow", "lshift")
# By operator: a bound on the result's magnitude, from those on its operands'.
_BOUNDS: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("add", "sub"), operator.add),
    **dict.fromkeys(("floordiv", "rshift"), lambda left, _: left),
    "mul": operator.mul,
    "mod": lambda _, right: right,
}


def are_whole(left: Any, right: Any) -> bool:
    return all(
        x.dtype.kind in "biu" if type(x) is Var else type(x) in (int, bool) for x in (left, right)
    )


def bound_of_result(name: str, left: Any, right: Any) -> float:
    return _BOUNDS[name](bound_of(left), bound_of(right)) if name in _BOUNDS else math.inf


def would_outgrow_int64(name: str, left: Any, right: Any) -> bool:
    """Whether the operator has to be applied to plain integers. The answer is a guard. Under `vmap`
    and in a loop, sums and products cannot be, so there an overflow makes the call raise."""
    if name not in _MAY_OUTGROW or bound_of_result(name, left, right) <= LARGEST:
        return False
    if any(type(x) is int and abs(x) >= LARGEST for x in (left, right)):
        return True
    assumptions, is_power = reads.current_assumptions(), name in ("pow", "lshift")
    is_guarded = is_power or bool(assumptions and assumptions.can_record_again)
    if not (is_guarded or (assumptions and assumptions.checks_errors)):
        return False
    own, others = (as_var(x, dtype=np.dtype(float)) for x in (left, right))
    ufunc = BINARY_OPERATORS[name]
    estimate = own * 2.0**others if name == "lshift" else CALLS[ufunc].on_vars(own, others)
    fits = abs(estimate) < LARGEST
    if name == "pow" and (type(right) is Var or right < 0):  # a negative power is a fraction
        fits = fits & (others >= 0)
    if is_guarded:
        return not reads.peek(fits, A_CHECK)
    if assumptions and not reads.is_tainted(fits):
        site = f"a Python integer (of 64 bits here) at {user_site()}"
        assumptions.add(fits, Check.of(site, [OverflowError]))
    return False
