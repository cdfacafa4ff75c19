"""Notices a special case such as `if scale != 1:` outside any transform.

The ops that it leaves out are missing from the graph, and there is no function to run again. So it
counts as a conversion, after which `jt.grad(y, scale)` raises.
"""

from __future__ import annotations

import dis
from types import FrameType
from typing import TYPE_CHECKING

from . import reads
from .context import context
from .engine import glue, lib
from .sites import is_users

if TYPE_CHECKING:
    from .var import Var


def _sources_of(x: Var) -> list[Var]:
    """The differentiable inputs of the op that made it, whose serial comes just before its own."""
    return glue.captures([x], lib.hg_serial_of(x._handle) - 1)


def _is_parameter(x: Var) -> bool:
    """Whether it has no history, or is one op away from an array that has none, as `p[0]` is. What
    takes more to compute, such as a distance, may have the same value at all points nearby."""
    return all(source._dims and not _sources_of(source) for source in _sources_of(x))


def _is_asserting(frame: FrameType) -> bool:
    """Whether the running statement can raise by itself, as `assert x == 1` does."""
    spans = (x.positions for x in dis.get_instructions(frame.f_code) if x.opname == "RAISE_VARARGS")
    return any(x and (x.lineno or 0) <= frame.f_lineno <= (x.end_lineno or 0) for x in spans)


def note_test_for(x: Var, number: object, frame: FrameType) -> None:
    """Note that the code of this frame tests whether `x` equals the number."""
    if x._dims or not x._handle.spec.is_inexact or not isinstance(number, (int, float)):
        return
    is_in_transform = reads.is_anything_differentiated() or context.allowed is not None
    if is_in_transform or reads.is_unknown(x) or not (is_users(frame) and _is_parameter(x)):
        return
    if glue.value(x) == number and not _is_asserting(frame):
        reads.convert(x, f"a test for the value {number}")
