"""The hooks on attributes, which follow properties and other descriptors."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.number import Number
from .._graph.var import Var
from . import callees, operands, unfollowed
from .memory import adopted
from .operands import COLLECTIONS, lift
from .rules import ATTRIBUTE_CHECKS
from .scope import MISSING, bind, class_attribute, has_followed, is_followed
from .tracked import TRACKED, TrackedArray

_SELF_RELIANT = TRACKED | COLLECTIONS | operands.NUMBERS | {types.ModuleType, type, np.ufunc}


def parent(call: tuple[Any, ...]) -> Any:
    """`super()`, which newer Pythons do not make for a plain `super().name`."""
    function, *arguments = call
    return function(*arguments)


def _accessor(attribute: Any, name: str) -> Any:
    """The Python function behind `__get__` or `__set__` of a descriptor, if it is followed."""
    kind = type(attribute)
    if kind is types.FunctionType or attribute is MISSING:
        return None
    if isinstance(attribute, property) and not has_followed(kind, name):
        function = attribute.fget if name == "__get__" else attribute.fset
        return function if is_followed(function) else None
    return bind(class_attribute(kind, name), attribute) if has_followed(kind, name) else None


def _inherited(subject: Any, name: str) -> Any:
    classes = subject.__self_class__.__mro__
    later = classes[classes.index(subject.__thisclass__) + 1 :]
    return next((vars(base)[name] for base in later if name in vars(base)), MISSING)


def _getter(subject: Any, name: str) -> Callable[[], Any] | None:
    kind = type(subject)
    if getter := callees.special_method(subject, "__getattribute__"):
        return lambda: getter(name)
    is_parent = kind is super and subject.__thisclass__ in type(subject.__self__).__mro__
    attribute = _inherited(subject, name) if is_parent else class_attribute(kind, name)
    instance = subject.__self__ if is_parent else subject
    if accessor := _accessor(attribute, "__get__"):
        is_hidden = not hasattr(attribute, "__set__") and name in getattr(subject, "__dict__", ())
        is_fget = type(accessor) is not types.MethodType  # or else a descriptor's bound `__get__`
        given = (instance,) if is_fget else (instance, type(instance))
        return None if is_hidden else lambda: callees.callee(accessor)(*given)
    if attribute is MISSING and has_followed(kind, "__getattr__"):
        return lambda: object.__getattribute__(subject, name)
    return None


def owner(subject: Any, name: str) -> Any:
    kind = type(subject)
    if kind in _SELF_RELIANT:
        return subject
    if kind is np.ndarray:
        return lift(subject) if adopted else subject
    if kind is Var or kind is Number:
        return lift(subject) if hasattr(np.ndarray, name) and name != "data" else subject
    if kind in ATTRIBUTE_CHECKS:
        ATTRIBUTE_CHECKS[kind](subject, name)
    getter = None if issubclass(kind, type) else _getter(subject, name)
    return subject if getter is None else _Owner(subject, getter)


class _Owner:
    __slots__ = ("parts",)

    def __init__(self, subject: Any, getter: Callable[[], Any]) -> None:
        self.parts = subject, getter

    def __getattribute__(self, name: str) -> Any:
        subject, getter = object.__getattribute__(self, "parts")
        try:
            return getter()
        except AttributeError:
            fallback = callees.special_method(subject, "__getattr__")
            if fallback is None:
                raise
        return fallback(name)


def attribute_target(subject: Any, value: Any, name: str) -> Any:
    kind = type(subject)
    if kind is np.ndarray:
        is_active = name in ("real", "imag", "flat") and operands.any_active((subject, value))
        return TrackedArray.over(subject) if is_active else subject
    if setter := callees.special_method(subject, "__setattr__"):
        return _Setter(lambda: setter(name, value))
    if accessor := _accessor(class_attribute(kind, name), "__set__"):
        return _Setter(lambda: callees.callee(accessor)(subject, value))
    if operands.is_pandas(subject):
        return _Setter(lambda: unfollowed.call_compiled(subject.__setattr__, name, value))
    return subject


class _Setter:
    __slots__ = ("store",)
    store: Callable[[], Any]

    def __init__(self, store: Callable[[], Any]) -> None:
        object.__setattr__(self, "store", store)

    def __setattr__(self, name: str, value: Any) -> None:
        self.store()
