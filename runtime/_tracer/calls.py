"""Calls of a library's functions: by a rule, by the version on Vars, or through its own Python."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import Any

import numpy as np

from .._array.adoption import is_subclassed
from .._array.order import as_numpy_lays_out
from .._array.writes import store
from .._graph import dispatch, numpy_private
from .._graph.convert import adopted
from .._graph.errstate import raised_errors
from .._graph.refusals import NoDerivativeError, NoRuleError
from .._graph.sites import user_site
from .._graph.var import Var
from .._ops import ties
from . import float_errors, operands, overrides, registry, unfollowed
from .errors import name_of
from .scope import is_followed

NO_VALUE = numpy_private.NO_VALUE
# Keywords that do not change the values, and so are dropped if the version on Vars lacks them.
_OF_NO_EFFECT = ("casting", "order")
# Functions whose own Python in NumPy is followed if the version on Vars lacks an argument.
_CAN_BE_RUN_THROUGH = {
    *(np.all, np.amax, np.amin, np.any, np.average, np.cov, np.max, np.mean, np.min, np.pad),
    *(np.prod, np.std, np.sum, np.var),
}

# Functions that tell zeros from other numbers, with no comparison for a hook to see.
_SEEKING_ZEROS = {np.all, np.any, np.argwhere, np.count_nonzero, np.flatnonzero, np.nonzero}


def call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of NumPy or SciPy from followed code."""
    given = operands.all_of(args, kwargs)
    if not (args and type(args[0]) is Var) and not operands.any_may_reach_active(given):
        return unfollowed.require_no_parsing(function, args, kwargs, function(*args, **kwargs))
    try:
        if type(function) is not numpy_private.Dispatcher or operands.are_usual(given):
            return apply(function, args, kwargs)
        result = overrides.call_function(function, args, kwargs)
        return as_numpy_would(function, args, kwargs) if result is NotImplemented else result
    except NoRuleError as error:
        if not getattr(function, "__name__", "_").startswith("_"):
            error.blame(name_of(function))
        raise


def as_numpy_would(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function of NumPy's that no argument overrides by `__array_function__`. NumPy's Python
    may still call a method of an argument, or keep an argument's class."""
    given = list(overrides.arguments_in(operands.all_of(args, kwargs)))
    has_subclass = any(map(is_subclassed, given))
    if not (has_subclass or any(overrides.serves_ufuncs(type(x)) for x in given)):
        return apply(function, args, kwargs)
    is_python = type(numpy_private.implementation_of(function)) is FunctionType
    ends_in_c = function is np.einsum or function.__module__ in ("numpy.fft", "numpy.linalg")
    if is_python and not (ends_in_c or dispatch.rule_of(function).when_active):
        return run_through(function, args, kwargs)
    return (registry.call_for_subclasses if has_subclass else apply)(function, args, kwargs)


def apply(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a library's function on arguments that may be active: by its rule, by its version on
    Vars, or through its own Python."""
    rule, are_usual = dispatch.rule_of(function), operands.are_usual(args)
    if args and type(function) is numpy_private.Dispatcher and function in _SEEKING_ZEROS:
        ties.watch_zeros(operands.lift(args[0]))
    if rule.when_active is None and rule.on_vars is None:
        return run_through(function, args, kwargs)
    contents = args if are_usual else operands.unpacked(args)
    is_active = bool(args) and type(args[0]) is Var
    if not (is_active or operands.any_active(operands.all_of(contents, kwargs))):
        # Such as `np.sum`, which leaves the work to the method of a sparse matrix.
        delegates = function in _CAN_BE_RUN_THROUGH and operands.any_may_reach_active(args[:1])
        return run_through(function, args, kwargs) if delegates else function(*args, **kwargs)
    result = rule.when_active(*contents, **kwargs) if rule.when_active else NotImplemented
    if result is not NotImplemented:
        return result
    if rule.on_vars is not None:
        return from_table(function, contents, kwargs)
    return run_through(function, args, kwargs)


def run_through(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Follow the library's own Python, if it has any."""
    python = numpy_private.implementation_of(function)
    if isinstance(python, type):
        return registry.construct(python, *args, **kwargs)
    if type(python) is not FunctionType or not is_followed(python):
        return unfollowed.call_compiled(function, *args, **kwargs)
    return registry.followed(python)(*args, **kwargs)


def from_table(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the version on Vars of a function of NumPy's, and store the result in any `out=`."""
    implementation, given = dispatch.on_vars(function), (args, kwargs)
    args, kwargs = dispatch.usual_spelling(function, args, kwargs)
    spelled = args, {name: x for name, x in kwargs.items() if name != "out"}
    if adopted or not operands.are_usual(args):
        args = tuple(map(operands.as_vars, args))
    options = {name: operands.as_vars(x) for name, x in kwargs.items() if x is not NO_VALUE}
    out = kwargs.get("out")
    options.pop("out", None)
    try:
        result = implementation(*args, **options)
    except TypeError:
        if _fits(implementation, args, options):
            raise
        args, options = _without_defaults(function, args, options)
        options = {name: value for name, value in options.items() if name not in _OF_NO_EFFECT}
        if not _fits(implementation, args, options):
            if function in _CAN_BE_RUN_THROUGH:
                return run_through(function, *given)
            if _fits(function, *given):  # so that NumPy would have taken them
                raise NoDerivativeError(
                    f"{name_of(function)}: at {user_site()}, one of {', '.join(options)} has no "
                    "derivative rule; leave it out"
                ) from None
        result = implementation(*args, **options)
    if raised_errors() and (function.__module__ == "numpy" or function is np.linalg.norm):
        float_errors.check_numpy(function, *spelled, result)
    if function is np.isclose:
        result = ties.watch_closeness(args, result)
    if out is None:
        return operands.presented(as_numpy_lays_out(result, function, args, options), *args)
    (target,) = out if type(out) is tuple else (out,)
    store(function.__name__, target, result, casting="unsafe")
    return target


@functools.lru_cache(maxsize=1024)
def _signature(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # older NumPy has none for some functions in C
        return inspect.Signature()


def _fits(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _without_defaults(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the required arguments by position and the optional ones by name, leaving out those
    that are given their default."""
    if not _fits(function, args, kwargs):
        return args, kwargs
    signature = _signature(function)
    required: list[Any] = []
    optional = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            optional.update(value)
        elif parameter.default is parameter.empty:
            required += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
        elif value is not parameter.default:
            optional[name] = value
    return required, optional
