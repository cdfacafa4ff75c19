"""Gives tracked values their operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._graph import dispatch
from .._graph.convert import as_var
from .._graph.errstate import raised_errors
from .._graph.var import Var
from . import calls, float_errors, ufunc_calls
from .memory import adopted
from .rules import instead_of
from .spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from .tracked import (
    Tracked,
    TrackedArray,
    TrackedNumber,
    TrackedScalar,
    has_other_order,
    track,
    track_number,
)

_ARITHMETIC = (np.add, np.subtract, np.multiply)  # in which Python takes a bool for an int
_KEEP_DTYPE = (*_ARITHMETIC, np.divide, np.floor_divide, np.remainder)
_DIVISIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
}


def _defers(own: Tracked, other: Any) -> bool:
    """Whether the model would leave the operator to the other operand."""
    kind: Any = type(other)
    if kind in (list, tuple, str):  # which an integer repeats
        return type(own) is TrackedNumber or (not own._read()._dims and own._read().dtype == int)
    if isinstance(other, (Tracked, np.ndarray, np.generic, int, float, complex)):
        return issubclass(kind, Tracked) and bool(kind._has_labels or kind._serves_numpy)
    if type(own) is TrackedNumber and not hasattr(kind, "__pandas_priority__"):
        return not isinstance(other, Var)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    has_priority = getattr(other, "__array_priority__", 0) > 0
    return has_priority or not (hasattr(kind, "__array__") or hasattr(kind, "__len__"))


def _on_vars(name: str, ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The quickest way to the op from a Var and its right, or its left, operand."""
    if name in ("add", "sub", "mul", "truediv"):
        return getattr(Var, f"__{name}__"), getattr(Var, f"__r{name}__")
    return (
        lambda own, other: dispatch.TABLE[ufunc](own, other),
        lambda own, other: dispatch.TABLE[ufunc](other, own),
    )


def _numpy_operator(ufunc: np.ufunc, on_vars: Callable[..., Any], is_reflected: bool) -> Any:
    has_one_result, is_product = ufunc.nout == 1, ufunc is np.matmul

    def operate(self: Any, other: Any) -> Any:
        kind = type(other)
        is_usual = has_one_result and (is_product or not self._is_reordered)
        if is_usual and not raised_errors():
            if kind is float or kind is int:
                return track(on_vars(self._read(), other))
            if kind is TrackedScalar or (
                kind is TrackedArray and (is_product or not other._is_reordered)
            ):
                return track(on_vars(self._read(), other._read()))
            if kind is TrackedNumber and other._var.dtype == self.dtype:
                return track(on_vars(self._read(), other._var))
            if kind is np.ndarray and not (
                adopted or other.dtype.hasobject or has_other_order(other)
            ):
                return track(on_vars(self._read(), other))
        if ufunc in (np.equal, np.not_equal) and (other is None or kind is str):
            return np.full(self.shape, ufunc is np.not_equal)[()]
        if _defers(self, other):
            return NotImplemented
        inputs = (other, self) if is_reflected else (self, other)
        return ufunc_calls.apply(ufunc, "__call__", inputs, {})

    return operate


def _number_operator(ufunc: np.ufunc, on_vars: Callable[..., Any], is_reflected: bool) -> Any:
    def operate(self: TrackedNumber, other: Any) -> Any:
        kind, own = type(other), self._var
        if kind in (float, int, complex, bool, TrackedNumber):
            if own.dtype == bool and ufunc in _ARITHMETIC:
                own = as_var(own, dtype=np.dtype(int))
            other = other._var if kind is TrackedNumber else other
            left, right = (other, own) if is_reflected else (own, other)
            if ufunc is np.power:
                return track_number(float_errors.power(left, right))
            if ufunc in _DIVISIONS:
                float_errors.check_divisor(_DIVISIONS[ufunc], right)
            result = on_vars(own, other)
            return tuple(map(track_number, result)) if ufunc.nout > 1 else track_number(result)
        if kind is TrackedScalar or kind is TrackedArray or _defers(self, other):
            return NotImplemented
        inputs = (other, self) if is_reflected else (self, other)
        return ufunc_calls.apply(ufunc, "__call__", inputs, {})

    return operate


def _unary_operators(ufunc: np.ufunc) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """That of NumPy's values, and that of Python's numbers."""
    return (
        lambda x: ufunc_calls.call(ufunc, "__call__", x),
        lambda x: TrackedNumber(ufunc(x._var)),
    )


def _in_place_operator(ufunc: np.ufunc) -> Any:
    def operate(self: TrackedArray, other: Any) -> Any:
        return ufunc_calls.apply(ufunc, "__call__", (self, other), {"out": (self,)})

    return operate


def _with_shortcut(spelling: str, method: Callable[..., Any], ufunc: np.ufunc, way: str) -> Any:
    """The shortcuts give tracked values, so they serve no operator whose result may be plain."""
    if spelling == "__pow__":
        return ufunc_calls.with_shortcut("tracked square", method, np.square)
    if spelling == "__matmul__":
        return ufunc_calls.with_product_shortcut(method)
    return ufunc_calls.with_shortcut(way, method, ufunc) if ufunc in _KEEP_DTYPE else method


def _add_operators() -> None:
    for name, ufunc in {**BINARY_OPERATORS, **COMPARISONS}.items():
        spellings = [f"__{name}__"] if name in COMPARISONS else [f"__{name}__", f"__r{name}__"]
        for spelling, on_vars, is_reflected in zip(spellings, _on_vars(name, ufunc), (False, True)):
            family = "division" if ufunc in _DIVISIONS else "operator"
            way = f"tracked reflected {family}" if is_reflected else f"tracked {family}"
            for kind in (TrackedArray, TrackedScalar, TrackedNumber):
                make = _number_operator if kind is TrackedNumber else _numpy_operator
                method = make(ufunc, on_vars, is_reflected)
                setattr(kind, spelling, _with_shortcut(spelling, method, ufunc, way))
        if name not in COMPARISONS and name != "divmod":
            spelling, way = f"__i{name}__", "tracked in-place operator"
            method = _with_shortcut(spelling, _in_place_operator(ufunc), ufunc, way)
            setattr(TrackedArray, spelling, method)
    for name, ufunc in UNARY_OPERATORS.items():
        for owner, method in zip((Tracked, TrackedNumber), _unary_operators(ufunc)):
            method = ufunc_calls.with_shortcut("tracked unary operator", method, ufunc)
            setattr(owner, f"__{name}__", method)


_add_operators()
for _product, _general in (
    (np.matmul, partial(ufunc_calls.call, np.matmul, "__call__")),
    (np.dot, partial(calls.call_library, np.dot)),
):
    instead_of(_product)(ufunc_calls.with_product_shortcut(_general))
