"""Calls of ufuncs and of their methods."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._graph import reads
from .._graph.convert import as_var
from .._graph.dispatch import TABLE
from .._graph.engine import glue
from .._graph.errstate import raised_errors
from .._graph.op import Batch, Op, Step, attach, rule_named
from .._graph.var import Var
from .._ops import ufunc_methods
from .._ops.elementwise import Ufunc
from . import callees, calls, elements, float_errors, labelled, operands, overrides, result_order
from .errors import NoRuleError, name_of
from .rules import instead_of
from .tracked import TrackedArray, TrackedScalar, track, track_elementwise

_REFUSAL = rule_named("no rule").declare([0]).address
_IGNORED = ("casting", "order", "subok")
_AXES_OF_IMATMUL = ([(-1,), (-2, -1), (-1,)], [(-2, -1)] * 3)  # which say nothing new


def call(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """With any arguments."""
    is_tracked = args and type(args[0]) in (TrackedArray, TrackedScalar)
    if is_tracked or operands.any_may_reach_active(operands.all_of(args, kwargs)):
        return apply(ufunc, method, args, kwargs)
    if _python_inside(ufunc):
        return _apply_to_objects(ufunc, method, args, kwargs)
    return getattr(ufunc, method)(*args, **kwargs)


def with_shortcut(way: str, general: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    """`general` behind one of the glue's shortcuts, if the ufunc is a single op on Vars."""
    op = TABLE.get(ufunc)
    return glue.Shortcut(way, general, op.rule.address) if isinstance(op, Ufunc) else general


def with_product_shortcut(general: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that multiplies two vectors or matrices as `@` does."""
    return glue.Shortcut("tracked product", general, rule_named("matmul").address)


def _of_one_operand(ufunc: np.ufunc) -> Callable[..., Any]:
    """`call`, with a shorter way for the usual cases."""

    def quickly(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(x)
        if not (args or kwargs):
            is_usual = kind is TrackedScalar or (kind is TrackedArray and not x._is_reordered)
            if is_usual and not raised_errors():
                return track(TABLE[ufunc](x._read()))
            if kind in operands.NUMBERS:
                return ufunc(x)
        return call(ufunc, "__call__", x, *args, **kwargs)

    return with_shortcut("tracked ufunc", quickly, ufunc)


for _ufunc in TABLE:
    if isinstance(_ufunc, np.ufunc) and _ufunc.nin == _ufunc.nout == 1:
        instead_of(_ufunc)(_of_one_operand(_ufunc))
    elif isinstance(_op := TABLE[_ufunc], Ufunc) and len(_op.scalers) == 2:
        _general = partial(call, _ufunc, "__call__")
        instead_of(_ufunc)(with_shortcut("tracked binary ufunc", _general, _ufunc))


def apply(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """With arguments that may be active."""
    if ufunc.ntypes == 1 and _python_inside(ufunc):
        return _apply_to_objects(ufunc, method, args, kwargs)
    if not operands.are_usual(given := operands.all_of(args, kwargs)):
        if others := overrides.among(given):
            return overrides.call_ufunc(ufunc, method, others, args, kwargs)
        args = callees.unpacked(args)
        if not operands.any_active(operands.all_of(args, kwargs)):
            return getattr(ufunc, method)(*args, **kwargs)
        if method == "__call__" and not kwargs and any(map(labelled.has_labels, args)):
            return labelled.apply_ufunc(ufunc, args)
    if method == "at":
        return elements.update(args[0], ufunc_methods.at, ufunc, *args[1:])
    if kwargs or method != "__call__" or len(args) != ufunc.nin:
        return _with_options(ufunc, method, *ufunc_methods.by_name(ufunc, method, args, kwargs))
    result = _on_vars(ufunc, method, args, kwargs)
    if ufunc.nout > 1 or ufunc.signature:
        return result_order.track_as_numpy_would(result, ufunc, args, kwargs)
    return track_elementwise(result, args)


def _on_vars(
    ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any], mask: Any = True
) -> Any:
    implementation = ufunc_methods.find(ufunc, method)
    if implementation is None:
        raise NoRuleError(name_of(ufunc))
    result = implementation(*map(operands.lower, args), **kwargs)
    if raised_errors() and getattr(np, ufunc.__name__, None) is ufunc:  # SciPy's do not heed it
        float_errors.check_numpy(_bound(ufunc, method), args, kwargs, result, mask)
    if type(implementation) is Ufunc and not implementation.scalers:
        return _refusing_gradients(name_of(ufunc), result)
    return result


def _bound(ufunc: np.ufunc, method: str) -> Any:
    return ufunc if method == "__call__" else getattr(ufunc, method)


class _Refusal(Op):
    """An alias that raises if a derivative reaches it."""

    name = "no rule"

    def __init__(self, message: tuple[Any, ...]) -> None:
        self.message = message

    def no_rule(self) -> Exception:
        return reads.LostGradientError(*self.message)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return attach(_REFUSAL, self, inputs[:1], (), inputs[1:])


def _refusing_gradients(name: str, result: Var) -> Var:
    """Of a traced value it is known only later whether a gradient is wanted."""
    if not result._handle.spec.is_inexact:
        return result
    error = NoRuleError(name)
    if reads.is_differentiated(result):
        raise error
    return attach(_REFUSAL, _Refusal(error.args), [result], (), [result])[0]


def _with_options(ufunc: np.ufunc, method: str, args: Any, options: dict[str, Any]) -> Any:
    is_call = method in ("__call__", "outer")
    casting = options.get("casting", "same_kind") if is_call else "unsafe"
    out, order = options.pop("out", None), options.get("order")
    mask = options.pop("where", True) if is_call else True
    options = {
        name: operands.lower(value)
        for name, value in options.items()
        if name not in _IGNORED and value is not calls.NO_VALUE
    }
    if "dtype" in options and options["dtype"] is None:
        del options["dtype"]
    if ufunc is np.matmul and options.get("axes") in _AXES_OF_IMATMUL:
        del options["axes"]
    if isinstance(options.get("dtype"), type(np.dtype)):  # the class of a dtype
        options["dtype"] = options["dtype"].type
    result = _on_vars(ufunc, method, args, options, mask)
    if out is None or (type(out) is tuple and all(target is None for target in out)):
        options = options if order is None else {**options, "order": order}
        return result_order.track_as_numpy_would(result, _bound(ufunc, method), args, options)
    values = result if type(result) is tuple else (result,)
    results = []
    targets = out if type(out) is tuple else (out,) * len(values)
    for target, value in itertools.zip_longest(targets, values):
        if target is None or target is ...:
            results.append(track(value, is_array=target is ...))
        else:
            elements.store(ufunc.__name__, target, value, mask, casting)
            results.append(target)
    return tuple(results) if len(results) > 1 else results[0]


def _python_inside(ufunc: np.ufunc) -> Any:
    """The function that `np.frompyfunc` was given, as `np.vectorize` does."""
    is_of_objects = ufunc.ntypes == 1 and "O" in ufunc.types[0]
    return next(filter(callable, gc.get_referents(ufunc)), None) if is_of_objects else None


def _as_objects(value: Any) -> Any:
    is_of_objects = type(value) is np.ndarray and value.dtype == object
    if is_of_objects or not operands.any_active([value]):
        return value
    return elements.as_objects(as_var(operands.lower(value)))


def _apply_to_objects(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    followed = np.frompyfunc(callees.callee(_python_inside(ufunc)), ufunc.nin, ufunc.nout)
    return getattr(followed, method)(*map(_as_objects, args), **kwargs)
