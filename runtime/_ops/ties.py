"""Watches the comparisons that followed code makes of values that may be active.

A tie raises an alarm, since `if s != 1:` and `np.where(abs(angle) < 1e-12, ...)` are how code takes
a special case at one point. The margins of inequalities are noted too, since they show a search.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from .._graph import alarms, dispatch, reads
from .._graph.alarms import Alarm, Watch
from .._graph.context import context
from .._graph.convert import as_var
from .._graph.dispatch import implements
from .._graph.engine import glue
from .._graph.flags import no_grad
from .._graph.sites import user_position, user_site
from .._graph.var import Var
from .elementwise import OwnKernel, where

EQUALITIES = frozenset((np.equal, np.not_equal))
COMPARISONS = EQUALITIES | {np.less, np.less_equal, np.greater, np.greater_equal}
SIGNS = frozenset((np.sign, np.copysign))  # each takes the sign of its last operand
_LARGEST_TOLERANCE = 1e-4  # a constant up to this size stands for "zero, to rounding"
_ROUNDING = 1e-15
_LARGEST_FLOAT = sys.float_info.max
_MOST_MASKS = 16  # comparisons of arrays at one place, whose margins are computed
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


def _alarm_here(watch: Watch, is_exact: bool) -> Alarm:
    """The alarm of the running comparison. A tape leaves only the first tie at each comparison to
    Python, and is told here in which counter to count the later ones."""
    alarm = alarms.of_this_comparison(is_exact)
    if tape := glue.running_tape():
        watch.listen_for(alarm)
        tape.count_in(alarm.counter)
    return alarm


def _counted(watch: Watch, mask: Var, is_exact: bool, is_tied: Any, size: int = 0) -> Var:
    """A copy of `mask` whose computation raises the running comparison's alarm for each true
    element of `is_tied`."""
    alarm = _alarm_here(watch, is_exact)
    alarm.size = size
    result = raising(alarm, is_tied, mask)
    result._is_array = mask._is_array
    result = glue.lay_out(result, mask)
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


def _note_branch(watch: Watch, result: Any) -> None:
    if watch.branches is not None:
        watch.branches.setdefault(user_site(), []).append(result)


def watch_numbers(
    ufunc: np.ufunc, left: Any, right: Any, a: Any, b: Any, depth: int | None
) -> None:
    """Look for a tie or a search in a comparison whose operands have the known values `a` and `b`.
    The code that compares is `depth` frames up, if that is known."""
    watch = context.watch
    if watch is None or not watch.records or left is right:
        return
    if not (_may_be_active(left) or _may_be_active(right)):
        return
    # The other may be an integer that is too large for a float, so it is only compared at first.
    own, other = (a.real, b.real) if type(left) is Var else (b.real, a.real)
    if not -math.inf < own < math.inf or not -_LARGEST_FLOAT < other < _LARGEST_FLOAT:
        return
    _note_branch(watch, a.real < b.real)
    if ufunc in EQUALITIES:
        if a == b:
            watch.note(_alarm_here(watch, is_exact=True))
        return
    caller = sys._getframe(depth) if depth else None
    code, offset = (caller.f_code, caller.f_lasti) if caller else user_position()
    if watch.margins:
        watch.margins.note(code, offset, a.real - b.real)
    value, bound = (a, b) if type(right) is not Var else (b, a)
    if abs(value) < abs(bound) <= _LARGEST_TOLERANCE and type(left) is not type(right):
        watch.note(_alarm_here(watch, is_exact=value == 0))
        _note_tolerance(watch, abs(bound))
    elif abs(a - b) <= _ROUNDING * abs(b):
        # A kink may tie at many steps, and finding its alarm is slow.
        place = id(code), offset
        if place not in watch.kinks or glue.running_tape():
            watch.kinks[place] = _alarm_here(watch, is_exact=False)
        watch.note(watch.kinks[place])


def _note_margins_of_arrays(watch: Watch, left: Any, right: Any) -> None:
    """Compute the margins of an inequality of arrays that is repeated, as a search's would be. That
    splits the graph, so it is done only a few times, and at a first call."""
    code, offset = user_position()
    n_before = watch.n_masks.get((id(code), offset), 0)
    watch.n_masks[id(code), offset] = n_before + 1
    if watch.margins and 0 < n_before <= _MOST_MASKS:
        with no_grad():
            differences = glue.value(np.subtract(left, right)).real
        watch.margins.note(code, offset, np.ascontiguousarray(differences, float))


def _spare_the_count(watch: Watch, result: Var, left: Any, right: Any, is_tied: Any) -> None:
    """Let a branch on this inequality assume that its sides stay in the same order, or stay equal.
    The guard then notices a new tie at no cost. One tie at each place is still counted, so that
    the alarm is raised."""
    a, b, assumptions = _number(left), _number(right), context.assumptions
    if assumptions is None or type(a) is complex or type(b) is complex or None in (a, b):
        return
    if a < b or a > b:
        order: Any = (np.less if a < b else np.greater)(left, right)
        assumptions.stronger[int(result._handle)] = result, order
    elif a == b and watch.ties.get(alarms.of_this_comparison(False), 0) > 1:
        assumptions.stronger[int(result._handle)] = result, is_tied


@implements(dispatch.watched_comparison)
def watched(ufunc: np.ufunc, left: Any, right: Any, result: Any) -> Any:
    """The result of a comparison by followed code, after a look at its operands."""
    watch = context.watch
    if watch is None or not watch.records or left is right:
        return result
    if not (_may_be_active(left) or _may_be_active(right)):
        return result
    is_known = type(result) is not Var or not (result._dims or reads.is_unknown(result))
    # The examples of `compile` are the values of its call.
    is_of_path = watch.is_replayed and type(result) is Var and not result._dims
    if (is_known or is_of_path) and type(result) in _TRUTHS:
        if (a := _number(left)) is not None and (b := _number(right)) is not None:
            watch_numbers(ufunc, left, right, a, b, None)
    else:
        _note_branch(watch, result)
    if is_known:
        return result
    if ufunc in EQUALITIES:
        # `x == x.max()` is tied everywhere.
        is_exact = not (_may_be_active(left) and _may_be_active(right) and result._dims)
        is_tied = result if ufunc is np.equal else ~result
        return _counted(watch, result, is_exact, is_tied, result.size)
    if any(each.is_first for each in watch.chain()) and not reads.is_tainted(result):
        _note_margins_of_arrays(watch, left, right)
    x, bound = (left, right) if type(left) is Var else (right, left)
    width = abs(float(bound)) if isinstance(bound, _REALS) and -1 < bound < 1 else 1.0
    if not 0 < width <= _LARGEST_TOLERANCE:
        is_tied = np.equal(left, right)
        counted = _counted(watch, result, False, is_tied)
        if is_of_path:
            _spare_the_count(watch, counted, left, right, is_tied)
        return counted
    _note_tolerance(watch, width)
    return _counted(watch, result, False, abs(x) <= width)


def watched_sign(x: Any, result: Any) -> Any:
    """The result of a function that takes the sign of `x`, which compares it with zero. At a zero,
    `sign(x) * abs(x)` would lose its slope."""
    watch = context.watch
    if watch is None or not (watch.records and _may_be_active(x)) or x._handle.spec.is_complex:
        return result
    is_negative = x < 0
    is_counted = watched(np.less, x, 0, is_negative)
    return result if is_counted is is_negative else where(is_counted & False, 0, result)


def watch_closeness(args: Any, result: Any) -> Any:
    """Watch the result of `isclose`, which is true at a tie, and return it."""
    watch = context.watch
    if watch is None or not watch.records or not any(map(_may_be_active, args[:2])):
        return result
    _note_tolerance(watch, 1e-5)
    if type(result) is Var and (result._dims or reads.is_unknown(result)):
        # One side is constant in a cache of the last point.
        if len(args) > 1 and not all(map(_may_be_active, args[:2])):
            result = _counted(watch, result, True, np.equal(*args[:2]).all())
        return _counted(watch, result, False, result, result.size)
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
