"""The arguments that the functions of `scipy.ndimage` share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._array.writes import store
from ...._graph.convert import as_var
from ...._graph.dispatch import when_active
from ...._graph.refusals import LostGradientError, NoRuleError
from ...._graph.spec import DType, as_dtype
from ...._graph.var import Var
from ...._tracer import operands
from ..arguments import Rule, arguments_of, double

MODES = (
    *("reflect", "grid-mirror", "constant", "grid-constant"),
    *("nearest", "mirror", "wrap", "grid-wrap"),
)


def checked_mode(op: str, mode: Any) -> str:
    if not isinstance(mode, str) or mode not in MODES:
        raise RuntimeError(f"{op}: there is no mode {mode!r}; use one of {', '.join(MODES)}")
    return "reflect" if mode == "grid-mirror" else mode


def for_each_axis(op: str, what: str, value: Any, count: int) -> list[Any]:
    values = list(value) if np.ndim(value) else [value] * count
    if len(values) != count:
        raise RuntimeError(f"{op}: {what} has {len(values)} entries; give one, or {count}")
    return values


def fill_value(op: str, cval: Any, x: Var) -> Var:
    value = double(op, cval)
    if value.ndim or (value.dtype.kind == "c" and x.dtype.kind != "c"):
        raise ValueError(
            f"{op}: a cval of shape {value.shape} and dtype {value.dtype} does not fit an input of "
            f"{x.dtype}; give one number, which is real if the input is"
        )
    return value


def _output_dtype(op: str, output: Any, x: Var, is_complex: bool) -> DType:
    if operands.is_instance(output, np.ndarray):
        if is_complex and output.dtype.kind != "c":
            raise RuntimeError(f"{op}: output is {output.dtype}; give one that is complex")
        return as_dtype(op, output.dtype)
    dtype = x.dtype if output is None else np.dtype(output)
    return np.promote_types(dtype, np.complex64) if is_complex else dtype


def _in_whole_numbers(op: str, function: Any, given: dict[str, Any], dtype: DType) -> Any:
    """Call SciPy for an integer output. Rounding has no gradient, so active floats raise."""
    try:
        numbers = operands.plain(op, given)
    except NoRuleError:
        raise LostGradientError(
            f"{op}: the result is rounded to {dtype}, so it has no gradient; convert the input "
            "with .astype(float), or pass output=float"
        ) from None
    result = function(**numbers)
    if not operands.is_instance(given["output"], np.ndarray) or result is given["output"]:
        return result
    store("output", given["output"], as_var(result), casting="unsafe")
    return given["output"]


def _stored(op: str, result: Var, output: Any) -> Any:
    if output.shape != result.shape:
        raise RuntimeError(f"{op}: output has shape {output.shape}; give one of {result.shape}")
    store(op, output, result, casting="unsafe")
    return output


def rule_for(function: Any) -> Callable[[Rule], Rule]:
    """Enter `rule(op, x, **others)`, which gets the input in double precision, as SciPy computes,
    and the function's other arguments by name, with Vars in them. `output=` is dealt with here."""
    op = f"scipy.ndimage.{function.__name__}"

    def call(rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(function, args, kwargs)
        output = given["output"]
        others = {key: operands.lower(value) for key, value in given.items() if key != "output"}
        x = as_var(others.pop("input"), op)
        if "output_shape" in others and others["output_shape"] is None:
            others["output_shape"] = (
                output.shape if operands.is_instance(output, np.ndarray) else x.shape
            )
        result = rule(op, double(op, x), **others)
        if result is NotImplemented:
            return result
        dtype = _output_dtype(op, output, x, result.dtype.kind == "c")
        if dtype.kind not in "fc":
            return _in_whole_numbers(op, function, given, dtype)
        if operands.is_instance(output, np.ndarray):
            return _stored(op, result, output)
        return operands.as_results(as_var(result, op, dtype))

    def enter(rule: Rule) -> Rule:
        when_active(function)(functools.partial(call, rule))
        return rule

    return enter
