"""Raises the errors of arithmetic that followed code expects: those of Python's numbers and of
`math`, and NumPy's under an `np.errstate` of "raise".

Ops on Vars never raise these errors. So where the values are known, the real function is called on
them. In a trace they are not known, and "this does not fail" becomes one of its assumptions.
"""

from __future__ import annotations

import cmath
import contextlib
import dis
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph import reads, tree
from .._graph.assumptions import A_CHECK, Check
from .._graph.convert import as_var
from .._graph.dispatch import CALLS
from .._graph.engine import glue
from .._graph.errstate import raised_errors
from .._graph.sites import user_site
from .._graph.var import Var
from . import operands
from .errors import can_record_again
from .scope import kind_of_module

Function = Callable[..., Any]

# The first of these instructions in a handler tells an `except` from a `with` or a `finally`.
_CATCHES = {
    **dict.fromkeys(["CHECK_EG_MATCH", "CHECK_EXC_MATCH", "POP_EXCEPT"], True),
    **dict.fromkeys(["RERAISE", "WITH_EXCEPT_START"], False),
}


def _is_known(var: Var) -> bool:
    """Whether the program really computes this value. The branch of a `cond`, or the body of a
    loop, is recorded even if it is never run."""
    return not reads.is_traced(var) and (not reads.current_recording() or can_record_again())


def is_surely_finite(var: Var) -> bool:
    """Whether a Var with no axes is known to be finite."""
    return _is_known(var) and cmath.isfinite(glue.value(var).item())


if not TYPE_CHECKING:
    is_surely_finite = glue.Shortcut("is_surely_finite", is_surely_finite)


def _is_in_try() -> bool:
    """Whether the traced function has an `except` around the running line."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module == f"{__package__}.entry":  # where the traced function was called
            return False
        has_handlers = kind_of_module(module) != "ours" and frame.f_code.co_exceptiontable
        if has_handlers and _reaches_except(frame):
            return True
        frame = frame.f_back
    return False


def _reaches_except(frame: FrameType) -> bool:
    """Whether an exception at the frame's current instruction would reach an `except` clause. The
    handlers of `with` blocks, and those that only clean up, pass it on."""
    code, offset = frame.f_code, frame.f_lasti
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for _ in entries:
        offset = next((e.target for e in entries if e.start <= offset < e.end), -1)
        if offset < 0:
            break
        names = (dis.opname[op] for op in code.co_code[offset::2])
        is_handler = next(names) == "PUSH_EXC_INFO"
        if is_handler and next((_CATCHES[name] for name in names if name in _CATCHES), True):
            return True
    return False


def _check(
    name: str,
    errors: Sequence[type[Exception]],
    inputs: Sequence[Var],
    may_fail: Callable[[], Any],
    run: Callable[[], object],
) -> None:
    """Raise what the real function would raise, or in a trace assume that it raises nothing.

    `run` calls the real function on the values of `inputs`, and so raises one of `errors` or
    nothing. `may_fail` builds a Var that is true whenever `run` raises.
    """
    if all(map(_is_known, inputs)):
        run()
        return
    assumptions = reads.current_assumptions()
    if assumptions is None:
        return
    if assumptions.can_record_again:
        if reads.peek(may_fail(), A_CHECK):
            for x in inputs:  # what happens next is right for these values only
                reads.peek(x)
            run()
    elif _is_in_try():  # then it is a branch like any other
        if reads.peek(may_fail()):
            run()
    elif assumptions.checks_errors:
        assumptions.add(~may_fail(), Check.of(f"{name} at {user_site()}", errors))


def _all_of(test: Function, inputs: Sequence[Any]) -> Any:
    return functools.reduce(operator.and_, map(test, inputs))


def _new_nan(result: Var, inputs: Sequence[Any]) -> Any:
    return np.isnan(result) & _all_of(lambda x: x == x, inputs)


def _new_inf(result: Var, inputs: Sequence[Any]) -> Any:
    return np.isinf(result) & _all_of(np.isfinite, inputs)


# ---- Python's numbers ----


def _call_on_numbers(function: Function, inputs: Sequence[Var]) -> Any:
    return function(*(glue.value(x).item() for x in inputs))


def check_function(
    function: Function, errors: Sequence[type[Exception]], inputs: Sequence[Var], result: Var
) -> None:
    """Raise the error of a function that raises instead of making a NaN or an infinity, as
    `math.log` does."""
    if is_surely_finite(result):
        return

    def may_fail() -> Any:
        if can_record_again():  # a false alarm only costs another recording, and this is cheaper
            return ~np.isfinite(result)
        return _new_nan(result, inputs) | _new_inf(result, inputs)

    _check(function.__name__, errors, inputs, may_fail, lambda: _call_on_numbers(function, inputs))


def check_divisor(divide: Function, divisor: Var | complex) -> None:
    """Raise Python's ZeroDivisionError for `/`, `//`, `%` and `divmod`, whatever the dividend."""
    if not isinstance(divisor, Var):
        divide(1.0, divisor)
        return
    run = functools.partial(_call_on_numbers, functools.partial(divide, 1.0), [divisor])
    _check("a division", [ZeroDivisionError], [divisor], lambda: divisor == 0, run)


def power(base: Any, exponent: Any) -> Var:
    """`base ** exponent`, each a Var or a plain number. It is complex for a negative base and a
    fractional exponent, except where examples or steps have to share a dtype. There it raises."""
    result: Var = CALLS[np.power].on_vars(base, exponent)
    if not result._handle.spec.is_inexact or is_surely_finite(result):
        return result
    inputs = [x if isinstance(x, Var) else as_var(x + 0.0) for x in (base, exponent)]
    errors: list[type[Exception]] = [OverflowError]
    if isinstance(exponent, Var) or exponent.imag or exponent.real < 0:
        errors.append(ZeroDivisionError)
    if result.dtype.kind == "f" and not _is_whole(exponent):
        if not (can_record_again() or all(map(_is_known, inputs))):
            return _real_power(inputs, errors, result)
        if reads.peek(_new_nan(result, inputs), A_CHECK):
            result = CALLS[np.power].on_vars(as_var(inputs[0], dtype=np.dtype(complex)), inputs[1])
    check_function(pow, errors, inputs, result)
    return result


def _is_whole(exponent: Any) -> bool:
    return bool(exponent.dtype.kind in "biu" if isinstance(exponent, Var) else exponent % 1 == 0)


def _real_power(inputs: Sequence[Var], errors: list[type[Exception]], result: Var) -> Var:
    name = "a fractional power of a negative float (use complex() or abs())"

    def refuse() -> None:
        raise TypeError(f"pow: at {user_site()}, {name} is complex, unlike other examples or steps")

    _check(name, [ValueError], inputs, lambda: _new_nan(result, inputs), refuse)
    run = functools.partial(_call_on_numbers, pow, inputs)
    _check("pow", errors, inputs, lambda: _new_inf(result, inputs), run)
    return result


# ---- NumPy's values ----

# By ufunc: the operands for which an infinite result counts as a division by zero. Any other
# infinity is an overflow.
_POLES: dict[Any, Function] = {
    **dict.fromkeys([np.divide, np.floor_divide, np.divmod], lambda x, y: y == 0),
    **dict.fromkeys([np.power, np.float_power], lambda x, y: x == 0),
    **dict.fromkeys([np.reciprocal, np.log, np.log2, np.log10], lambda x: x == 0),
    **dict.fromkeys([np.log1p, np.arctanh], lambda x: abs(x) == 1),
}
# Of finite operands other than zero, these give zero only by underflow.
_MAY_UNDERFLOW = {
    *(np.divide, np.exp, np.exp2, np.float_power, np.ldexp, np.multiply, np.power, np.square),
    np.reciprocal,
}


def _ufunc_fails(ufunc: np.ufunc, inputs: list[Var], result: Var) -> Any:
    """A mask of the elements for which the ufunc would raise under the current `np.errstate`."""
    raised, fails = raised_errors(), as_var(False)
    is_pole = _POLES[ufunc](*inputs) if ufunc in _POLES else fails
    if "invalid" in raised:
        fails = fails | _new_nan(result, inputs)
    if "divide" in raised and ufunc in _POLES:
        fails = fails | (_new_inf(result, inputs) & is_pole)
    if "over" in raised:
        fails = fails | (_new_inf(result, inputs) & ~is_pole)
    if "under" in raised and ufunc in _MAY_UNDERFLOW:
        is_tiny = abs(result) < np.finfo(result.dtype).tiny
        fails = fails | (is_tiny & _all_of(lambda x: np.isfinite(x) & (x != 0), inputs))
    return fails


def _function_fails(inputs: list[Var], result: Var) -> Any:
    """Whether a function that is not elementwise may raise under the current `np.errstate`. Which
    inputs an element comes from is not known, so they all count."""
    raised, fails = raised_errors(), as_var(False)
    if "invalid" in raised:
        fails = fails | (np.isnan(result).any() & _all_of(lambda x: (x == x).all(), inputs))
    if "over" in raised:
        fails = fails | (np.isinf(result).any() & _all_of(lambda x: np.isfinite(x).all(), inputs))
    return fails


def check_numpy(function: Any, args: Any, options: Any, result: Any, mask: Any = True) -> None:
    """Raise the FloatingPointError that `np.errstate` asks for, after a function's version on Vars
    has given `result`. `mask` is a ufunc's `where=`."""
    results = [y for y in tree.leaves(result) if isinstance(y, Var) and y.dtype.kind in "fc"]
    if not results:
        return
    given = args, options if mask is True else {**options, "where": mask, "out": None}
    leaves = tree.leaves(operands.as_vars(given))
    inputs = [x for x in leaves if isinstance(x, Var)]
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None

    def may_fail() -> Any:
        if is_elementwise:
            each = _ufunc_fails(function, [as_var(operands.as_vars(x)) for x in args], results[0])
            return (each & as_var(operands.as_vars(mask), dtype=np.dtype(bool))).any()
        constants = (x for x in leaves if isinstance(x, (float, complex, np.ndarray, np.inexact)))
        return _function_fails([*inputs, *map(as_var, constants)], results[0])

    def run() -> None:
        real_args, real_options = operands.shown(given)
        actions: dict[str, Any] = dict.fromkeys(raised_errors(), "raise")
        # A TypeError is for a keyword that only Vars have, such as `dim`.
        with np.errstate(all="ignore", **actions), contextlib.suppress(TypeError):
            function(*real_args, **real_options)

    _check(function.__name__, [FloatingPointError], inputs, may_fail, run)
