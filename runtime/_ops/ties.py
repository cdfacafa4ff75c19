"""Raises an alarm when followed code compares two values that tie, one of which may be active.

`if s != 1:` and `np.where(abs(angle) < 1e-12, ...)` are how code takes a special case at one point.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph import alarms, dispatch, reads
from .._graph.alarms import Alarm, Watch
from .._graph.context import context
from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.engine import glue
from .._graph.sites import user_site
from .._graph.var import Var
from .elementwise import OwnKernel

EQUALITIES = frozenset((np.equal, np.not_equal))
COMPARISONS = EQUALITIES | {np.less, np.less_equal, np.greater, np.greater_equal}
_LARGEST_TOLERANCE = 1e-4  # a constant up to this size stands for "zero, to rounding"
_ROUNDING = 1e-15
_NEAR = 2 * _LARGEST_TOLERANCE
_TRUTHS = (Var, bool, np.bool)
_REALS = (float, int, np.floating, np.integer)

_count_ties = OwnKernel(
    "count_ties",
    None,
    None,
    None,
    prepare=lambda op, mask, tied, counter: [mask, tied, as_var(counter, op, np.dtype(np.int64))],
    result_dtype=lambda _: np.dtype(bool),
)


def _is_floating(x: Any) -> bool:
    return type(x) is Var and x._handle.spec.is_inexact


def _may_be_active(x: Any) -> bool:
    if not _is_floating(x):
        return False
    return bool(context.watch and context.watch.sees_all) or reads.may_be_differentiated(x)


def raising(alarm: Alarm, cause: Var, mask: Var) -> Var:
    """A copy of `mask` whose computation raises the alarm for each true element of `cause`."""
    if context.watch is not None:
        context.watch.listen_for(alarm)
    return _count_ties(mask, cause, alarm.counter)


def counted(mask: Var, is_exact: bool, find_ties: Callable[[], Any], size: int = 0) -> Var:
    """A copy of `mask` whose computation raises the running comparison's alarm if `find_ties()` has
    a true element. A comparison whose ties were found harmless is left alone for a while."""
    watch, alarm = context.watch, alarms.of_this_comparison(is_exact)
    alarm.size = size
    if watch is None or not (watch.insists or any(x.awaits(alarm) for x in watch.records)):
        return mask
    result = raising(alarm, find_ties(), mask)
    result._is_array = mask._is_array
    return result._as_number() if mask._is_number else result


def _note_tolerance(watch: Watch, width: float) -> None:
    """Note that the running comparison has this tolerance."""
    alarms.of_this_comparison(False).has_tolerance = True
    for each in watch.chain():
        each.width = max(each.width, width)


def _number(x: Any) -> Any:
    """The Python number that an operand without axes stands for, or None."""
    value = glue.value(x) if type(x) is Var else x
    number = value.item() if isinstance(value, (np.ndarray, np.generic)) else value
    return number if isinstance(number, (int, float, complex)) else None


def _note_branch(watch: Watch, left: Any, right: Any, result: Any) -> None:
    if watch.branches is not None and (_may_be_active(left) or _may_be_active(right)):
        watch.branches.setdefault(user_site(), []).append(result)


def watch_numbers(
    ufunc: np.ufunc, left: Any, right: Any, a: Any, b: Any, depth: int | None
) -> None:
    """Look for a tie in a comparison whose operands have the known values `a` and `b`. The code
    that compares is `depth` frames up, if that is known."""
    if (watch := context.watch) is None:
        return
    watch.has_compared = True
    if watch.branches is not None:
        _note_branch(watch, left, right, a.real < b.real)
    # The other may be an integer that is too large for a float, so it is only compared.
    own, other = (a.real, b.real) if type(left) is Var else (b.real, a.real)
    if not -math.inf < own - _NEAR <= other <= own + _NEAR < math.inf:
        return
    if depth and a == b and ufunc not in EQUALITIES:  # a kink may tie at many steps
        caller = sys._getframe(depth)
        if (place := (id(caller.f_code), caller.f_lasti)) in watch.places_of_kinks:
            return
        if _may_be_active(left) or _may_be_active(right):
            watch.places_of_kinks |= {place}
    width = 0.0
    if ufunc in EQUALITIES:
        is_tied = is_exact = a == b
    else:
        value, bound = (a, b) if type(right) is not Var else (b, a)
        if abs(value) < abs(bound) <= _LARGEST_TOLERANCE and type(left) is not type(right):
            width = abs(bound)
        is_tied, is_exact = width or abs(a - b) <= _ROUNDING * abs(b), width and value == 0
    if is_tied and watch.records and left is not right:
        alarm = alarms.of_this_comparison(bool(is_exact))
        if (width or alarm not in watch.ties) and (_may_be_active(left) or _may_be_active(right)):
            watch.note(alarm)
            if width:
                _note_tolerance(watch, width)


def _is_plain_threshold(watch: Watch, x: Var) -> bool:
    """Whether a comparison with zero goes unwatched, as in a loop's body, where each step would pay
    too much. A special case tests a magnitude. `x > 0` of a quantity with both signs is only a
    kink, so its alarm is ignored from now on."""
    if any(recording.is_loop_body for recording in reads.enclosing_recordings()):
        return True
    alarm = alarms.of_this_comparison(False)
    if watch.is_first and x._dims and watch.records[-1].awaits(alarm):
        values = glue.value(x)
        if (values < 0).any() and (values > 0).any():
            watch.records[-1].ignore(alarm)
    return False


@implements(dispatch.watched_comparison)
def watched(ufunc: np.ufunc, left: Any, right: Any, result: Any) -> Any:
    """The result of a comparison by followed code, after a look at its operands."""
    watch = context.watch
    if watch is None or not watch.records or left is right:
        return result
    if not (_is_floating(left) or _is_floating(right)):
        return result
    watch.has_compared = True
    is_known = type(result) is not Var or not (result._dims or reads.is_unknown(result))
    # The examples of `compile` are the values of its call.
    is_of_path = watch.is_replayed and type(result) is Var and not result._dims
    if (is_known or is_of_path) and type(result) in _TRUTHS:
        if (a := _number(left)) is not None and (b := _number(right)) is not None:
            watch_numbers(ufunc, left, right, a, b, None)
    else:
        _note_branch(watch, left, right, result)
    if is_known:
        return result
    if ufunc in EQUALITIES:
        if not (_may_be_active(left) or _may_be_active(right)):
            return result
        # `x == x.max()` is tied everywhere.
        is_exact = not (_may_be_active(left) and _may_be_active(right) and result._dims)
        is_equal = ufunc is np.equal
        return counted(result, is_exact, lambda: result if is_equal else ~result, result.size)
    x, bound = (left, right) if type(left) is Var else (right, left)
    width = abs(float(bound)) if isinstance(bound, _REALS) and -1 < bound < 1 else 1.0
    if width > _LARGEST_TOLERANCE or not _may_be_active(x):
        return result
    if width == 0:
        return result if _is_plain_threshold(watch, x) else counted(result, False, lambda: x == 0)
    _note_tolerance(watch, width)
    return counted(result, False, lambda: abs(x) <= width)


def watch_closeness(args: Any, result: Any) -> Any:
    """Watch the result of `isclose`, which is true at a tie, and return it."""
    watch = context.watch
    if watch is None or not watch.records or not any(map(_may_be_active, args[:2])):
        return result
    _note_tolerance(watch, 1e-5)
    if type(result) is Var and (result._dims or reads.is_unknown(result)):
        if len(args) > 1 and not all(
            map(_may_be_active, args[:2])
        ):  # as in a cache of the last point
            result = counted(result, True, lambda: np.equal(*args[:2]).all())
        return counted(result, False, lambda: result, result.size)
    if np.any(_number(result)):
        watch.note(alarms.of_this_comparison(False))
    return result


def watch_zeros(x: Any) -> None:
    """Raise an alarm if `x` has a zero, before a function such as `nonzero` picks those out."""
    watch = context.watch
    if watch is not None and watch.records and _may_be_active(x) and not glue.value(x).all():
        watch.note(alarms.of_this_comparison(True))


def false_with_alarm_at_zeros(x: Var) -> Var:
    """A mask that is all false. Computing it raises NOT_FINITE for each zero in `x`."""
    is_zero = x == 0
    return _count_ties(is_zero & False, is_zero, alarms.NOT_FINITE.counter)
