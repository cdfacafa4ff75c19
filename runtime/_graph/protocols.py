"""How operators, NumPy's functions and other libraries reach the versions on Vars."""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import Any, Self

import numpy as np

from . import dispatch, reads, tree
from .class_cache import cached_by_class
from .engine import glue
from .foreign import overrides_numpy
from .methods import ArrayMethods, HoldsVar
from .refusals import LostGradientError
from .sites import is_called_by, is_called_by_us
from .spec import in_c_order

# SciPy's solvers pass what a callback returns through a converter, and then to compiled code.
_SOLVERS = ("scipy.optimize", "scipy.integrate")
_CONVERTERS = {np.atleast_1d, np.atleast_2d}
# These meet a Var only as `like=`.
_CREATORS = {np.arange, np.empty, np.eye, np.identity, np.ones, np.tri, np.zeros}
_SPARSE_UFUNCS = {np.add, np.subtract, np.multiply, np.divide, np.matmul}
_SPARSE_OPERATORS = {"__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"}
_NUMBERS = (bool, int, float, complex)


class Protocols(ArrayMethods):
    """The part of `Var` that serves Python's operators and NumPy's dispatch protocols."""

    __slots__ = ()

    def _operate(self: Any, ufunc: np.ufunc, other: Any, is_reflected: bool) -> Any:
        kind: Any = type(other)
        operands = (other, self) if is_reflected else (self, other)
        if kind is not type(self) and kind not in _NUMBERS:
            if ufunc in _SPARSE_UFUNCS and is_scipy_sparse(kind):
                return dispatch.operate_with_sparse(ufunc, *operands)
            if defers(self, other):
                return NotImplemented
        result = self._apply(ufunc, operands, {})
        if not (self._is_number and (kind in _NUMBERS or getattr(other, "_is_number", False))):
            return result
        return tree.map_leaves(lambda part: part._as_number(), result)

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(function) is not np.ufunc:
            return _call(function, None, args, kwargs)
        if any(map(outranks_var, map(type, args))):
            return function(*args, **kwargs)
        return _call(function, "__call__", args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(map(outranks_var, map(type, args + kwargs.get("out", ())))):
            return NotImplemented
        return _call(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(map(outranks_var, types)):
            return NotImplemented
        if function in _CREATORS:
            return dispatch.CALLS[np.array].on_vars(function(*args, **kwargs))
        if function in _CONVERTERS and is_called_by(_SOLVERS) and not is_called_by_us():
            return _compute_on_values(function, args, kwargs)
        if function is np.atleast_2d and is_in_sparse_operator(sys._getframe().f_back):
            return np.empty((1, 1), object)  # as in `Var.__array__`, for SciPy 1.13
        return _call(function, None, args, kwargs)

    __array_priority__ = 0.0  # as an ndarray's

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The functions of the array API standard, for Vars."""
        return dispatch.array_namespace(api_version)

    @property
    def device(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def to_device(self, device: str, /, *, stream: None = None) -> Self:
        """This Var, for the array API standard."""
        if device != self.device:
            raise ValueError(f"to_device: there is no device {device!r}; Vars are on 'cpu'")
        return self

    @property
    def __pandas_priority__(self: Any) -> int:
        """Outranks a DataFrame in operators where pandas would drop a transform's gradient."""
        return 5000 if reads.is_transformed(self) else -1


def defers(own: Any, other: Any) -> bool:
    """Whether the array or number that a Var stands for would leave an operator to `other`."""
    kind: Any = type(other)
    if kind in (list, tuple, str):  # which an integer repeats
        return bool(own._is_number or (not own._dims and own.dtype == int))
    if issubclass(kind, HoldsVar):
        return not issubclass(kind, Protocols)
    if issubclass(kind, (np.ndarray, np.generic, int, float, complex)):
        return False
    if hasattr(kind, "__array_ufunc__"):
        is_left_to_other = own._is_number and not hasattr(kind, "__pandas_priority__")
        return bool(is_left_to_other or kind.__array_ufunc__ is None)
    has_priority = getattr(other, "__array_priority__", 0) > 0
    return has_priority or not (hasattr(kind, "__array__") or hasattr(kind, "__len__"))


@cached_by_class
def outranks_var(kind: Any) -> bool:
    """Whether the class serves NumPy's functions itself, and so must see each op on its objects."""
    return not issubclass(kind, Protocols) and overrides_numpy(kind)


@cached_by_class
def is_scipy_sparse(kind: Any) -> bool:
    names = {(base.__module__.partition("._")[0], base.__name__) for base in kind.__mro__}
    return bool(names & {("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix")})


def is_in_sparse_operator(frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        if frame.f_code.co_name in _SPARSE_OPERATORS:
            return True
        frame = frame.f_back
    return False


def _call(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function, or the `method` of a ufunc, on arguments that hold a Var."""
    on_vars = dispatch.find_ufunc(function, method) if method else dispatch.on_vars(function)
    if on_vars is None:
        return _call_without_rule(function, method, args, kwargs)
    if len(args) == 1 and not kwargs:  # as in `x.sum()`, which has only one spelling
        result = on_vars(*args)
    else:
        if not method:
            args, kwargs = dispatch.usual_spelling(function, args, kwargs)
        try:
            result = dispatch.call(function.__name__, on_vars, args, kwargs)
        except TypeError as error:  # maybe for an option that only the tracer's rules have
            if isinstance(error, LostGradientError) or (method and not kwargs):
                raise
            return _by_other_rule(error, function, method, args, kwargs)
        if kwargs.get("out") is not None:
            return result
    if method == "__call__" and function.signature is None and function.nout == 1:
        return glue.lay_out(result, *args)
    if isinstance(result, glue.VarBase) and not result._memory and len(result._dims) < 2:
        return result
    function = function if method in (None, "__call__") else getattr(function, method)
    return dispatch.as_numpy_lays_out(result, function, args, kwargs)


def _by_other_rule(error: TypeError, *call: Any) -> Any:
    try:
        result = dispatch.any_function(*call)
    except TypeError as other:
        raise (other if isinstance(other, LostGradientError) else error) from None
    if result is NotImplemented:
        raise error
    return result


def _call_without_rule(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    # If the rule fails, the plain call below raises NumPy's error, or that for a lost gradient.
    with contextlib.suppress(TypeError, AttributeError):
        result = dispatch.any_function(function, method, args, kwargs)
        if result is not NotImplemented:
            return result
    return _compute_on_values(getattr(function, method) if method else function, args, kwargs)


def _compute_on_values(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function that has no rule. Whole-number results lose no gradient."""
    operands: list[Any] = [x for x in tree.leaves((args, kwargs)) if isinstance(x, Protocols)]
    if not operands:
        raise TypeError(f"{function.__name__}: pass Vars directly or in lists or tuples")
    args, kwargs = tree.map_leaves(  # SLSQP, for one, walks a broadcast gradient by pointer
        lambda x: in_c_order(reads.peek(x._as_var())) if isinstance(x, Protocols) else x,
        (args, kwargs),
    )
    result = function(*args, **kwargs)
    if result is None or any(np.asarray(part).dtype.kind in "fcO" for part in tree.leaves(result)):
        for operand in operands:
            reads.convert(operand, f"{function.__name__} has no derivative rule")
    return result
