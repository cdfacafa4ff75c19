"""Calls of ufuncs and of their methods."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._array.adoption import is_subclassed
from .._array.order import as_numpy_lays_out
from .._array.writes import as_objects, as_target, store
from .._graph import reads
from .._graph.convert import as_var
from .._graph.dispatch import instead_of
from .._graph.engine import glue
from .._graph.errstate import raised_errors
from .._graph.op import Batch, Op, Step, attach, rule_named
from .._graph.refusals import NoRuleError
from .._graph.var import Var
from .._ops import SINGLE_OPS, ties, ufunc_methods
from .._ops.aliases import in_order
from .._ops.elementwise import Ufunc
from . import calls, compiled, float_errors, operands, overrides, registry, unfollowed
from .errors import name_of
from .registry import callee, served_as
from .spellings import Operation

_REFUSAL = rule_named("no rule").declare([0]).address
_IGNORED = ("casting", "order", "subok")
# The values of `axes=` that NumPy passes for `@=`. They change nothing.
_AXES_OF_IMATMUL = ([(-1,), (-2, -1), (-1,)], [(-2, -1)] * 3)


def call(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a ufunc, such as "__call__" or "reduce", from followed code."""
    if (args and type(args[0]) is Var) or operands.any_may_reach_active(
        operands.all_of(args, kwargs)
    ):
        return apply(ufunc, method, args, kwargs)
    if _python_inside(ufunc):
        return _apply_to_objects(ufunc, method, args, kwargs)
    return getattr(ufunc, method)(*args, **kwargs)


for _ufunc, _rule in SINGLE_OPS.items():
    _general = partial(call, _ufunc, "__call__")
    if _ufunc in ties.COMPARISONS:
        instead_of(_ufunc)(_general)
    elif _ufunc in ties.SIGNS:
        served_as("library call", _ufunc, _rule, Operation.TAKES_SIGN)(_general)
    else:
        served_as(f"followed ufunc {_ufunc.nin}", _ufunc, _rule, Operation.ELEMENTWISE)(_general)
for _product, _general in (
    (np.matmul, partial(call, np.matmul, "__call__")),
    (np.dot, partial(calls.call_library, np.dot)),
):
    _rule = rule_named("matmul").address
    served_as("followed product", _product, _rule, Operation.MULTIPLIES_VECTORS)(_general)


def apply(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a method of a ufunc on arguments that may be active."""
    if ufunc.ntypes == 1 and _python_inside(ufunc):
        return _apply_to_objects(ufunc, method, args, kwargs)
    if not operands.are_usual(given := operands.all_of(args, kwargs)):
        if (result := overrides.call_ufunc(ufunc, method, args, kwargs)) is not NotImplemented:
            return result
        if any(map(is_subclassed, overrides.arguments_in(given, 1))) and operands.any_active(given):
            return registry.wrap_ufunc(ufunc, method, args, kwargs)
        if method == "__call__" and not kwargs and (own := _own_method(ufunc, args)):
            return callee(own)()
        args = operands.unpacked(args)
        if not operands.any_active(operands.all_of(args, kwargs)):
            return getattr(ufunc, method)(*args, **kwargs)
    if method == "at":
        target = as_target("at", args[0])
        return store("at", target, ufunc_methods.at(target, ufunc, *operands.as_vars(args[1:])))
    if kwargs or method != "__call__" or len(args) != ufunc.nin:
        return _with_options(ufunc, method, *ufunc_methods.by_name(ufunc, method, args, kwargs))
    result = _on_vars(ufunc, method, args, kwargs)
    if ufunc in ties.COMPARISONS:
        result = ties.watched(ufunc, *map(operands.as_vars, args), result)  # type: ignore[call-arg]
    elif ufunc in ties.SIGNS:
        result = ties.watched_sign(operands.as_vars(args[-1]), result)
    if ufunc.nout > 1 or ufunc.signature:
        return operands.presented(as_numpy_lays_out(result, ufunc, args, kwargs))
    return operands.presented(glue.lay_out(result, *args))


def _own_method(ufunc: np.ufunc, args: Any) -> Any:
    """The method that a ufunc calls on an object that is no array, or None. For example,
    `np.conj(matrix)` means `matrix.conjugate()`."""
    is_object = len(args) == 1 and not hasattr(args[0], "__array__") and "O->O" in ufunc.types
    return getattr(args[0], ufunc.__name__, None) if is_object else None


def _on_vars(
    ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any], mask: Any = True
) -> Any:
    implementation = ufunc_methods.find(ufunc, method)
    if implementation is None:
        return unfollowed.call_compiled(_bound(ufunc, method), *args, **kwargs)
    result = implementation(*map(operands.as_vars, args), **kwargs)
    if raised_errors() and getattr(np, ufunc.__name__, None) is ufunc:  # SciPy's do not heed it
        float_errors.check_numpy(_bound(ufunc, method), args, kwargs, result, mask)
    if type(implementation) is Ufunc and not implementation.scalers:
        return _without_rule(ufunc, [as_var(x) for x in map(operands.as_vars, args)], result)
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


def _without_rule(ufunc: np.ufunc, inputs: list[Var], result: Var) -> Var:
    """The result of a ufunc that has no derivative rule: differentiated by differences if possible,
    and otherwise refused. For a traced value it is known only later whether a gradient is wanted,
    so the refusal becomes an op."""
    if not result._handle.spec.is_inexact:
        return result
    is_real = not any(x._handle.spec.is_complex for x in (result, *inputs))
    if is_real and result.size and reads.is_transformed(result):
        return compiled.call_elementwise(ufunc, inputs, result)
    error = NoRuleError(name_of(ufunc))
    if reads.is_differentiated(result):
        raise error
    return attach(_REFUSAL, _Refusal(error.args), [result], (), [result])[0]


def _with_options(ufunc: np.ufunc, method: str, args: Any, options: dict[str, Any]) -> Any:
    is_call = method in ("__call__", "outer")
    casting = options.get("casting", "same_kind") if is_call else "unsafe"
    out, order = options.pop("out", None), options.get("order")
    mask = options.pop("where", True) if is_call else True
    options = {
        name: operands.as_vars(value)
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
        laid_out = as_numpy_lays_out(result, _bound(ufunc, method), args, options)
        return operands.presented(
            in_order(ufunc.__name__, laid_out, order) if order == "F" else laid_out
        )
    values = result if type(result) is tuple else (result,)
    results = []
    targets = out if type(out) is tuple else (out,) * len(values)
    for target, value in itertools.zip_longest(targets, values):
        if target is None or target is ...:
            results.append(operands.as_result(value, is_array=target is ...))
        else:
            store(ufunc.__name__, target, value, mask, casting)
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
    return as_objects(as_var(operands.as_vars(value)))


def _apply_to_objects(ufunc: np.ufunc, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    followed = np.frompyfunc(callee(_python_inside(ufunc)), ufunc.nin, ufunc.nout)
    return getattr(followed, method)(*map(_as_objects, args), **kwargs)
