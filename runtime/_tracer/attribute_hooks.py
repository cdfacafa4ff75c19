"""The hooks on attributes, which follow properties and other descriptors."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.adoption import over, real_array
from .._graph.convert import as_var
from .._graph.dispatch import rule_of
from .._graph.var import Var
from . import operands, registry, stored_numbers
from .operands import ARRAYS, COLLECTIONS, lift
from .registry import callee, served_in_c, special_method
from .scope import MISSING, bind, class_attribute, has_followed, is_followed

_OF_NUMPY = ARRAYS | {kind for kind in operands.NUMBERS if issubclass(kind, np.generic)}
_READING_MEMORY = ("ctypes", "data", "flat")
_SELF_RELIANT = COLLECTIONS | {bool, int, float, complex, types.ModuleType, type, np.ufunc}


def parent(call: tuple[Any, ...]) -> Any:
    """Make the `super()` object of `super().name`. From Python 3.12 on, LOAD_SUPER_ATTR does not
    make one. `call` is `super` and its arguments."""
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
    """The class attribute that a `super` object would find by this name, or MISSING."""
    classes = subject.__self_class__.__mro__
    later = classes[classes.index(subject.__thisclass__) + 1 :]
    return next((vars(base)[name] for base in later if name in vars(base)), MISSING)


def _descriptor_getter(subject: Any, name: str) -> Callable[[], Any] | None:
    kind = type(subject)
    is_parent = kind is super and subject.__thisclass__ in type(subject.__self__).__mro__
    attribute = _inherited(subject, name) if is_parent else class_attribute(kind, name)
    instance = subject.__self__ if is_parent else subject
    if accessor := _accessor(attribute, "__get__"):
        is_hidden = not hasattr(attribute, "__set__") and name in getattr(subject, "__dict__", ())
        is_fget = type(accessor) is not types.MethodType  # or else a descriptor's bound `__get__`
        given = (instance,) if is_fget else (instance, type(instance))
        return None if is_hidden else lambda: callee(accessor)(*given)
    is_cached = type(attribute).__name__ == "CachedProperty" and operands.is_pandas(attribute)
    if is_cached:
        return lambda: registry.cached_by_pandas(instance, attribute)
    return None


def _getter(subject: Any, name: str) -> Callable[[], Any] | None:
    kind = type(subject)
    if getter := special_method(subject, "__getattribute__"):
        return lambda: getter(name)
    if class_attribute(kind, name) is MISSING and has_followed(kind, "__getattr__"):
        return lambda: object.__getattribute__(subject, name)
    return _descriptor_getter(subject, name)


@served_in_c("owner", _SELF_RELIANT)
def owner(subject: Any, name: str) -> Any:
    """The hook before `subject.name`. Returns the object to read the attribute from."""
    kind = type(subject)
    if name == "__class__" and (model := operands.model_class(subject)) is not kind:
        return _Owner(subject, lambda: model)
    if kind in _OF_NUMPY:
        # A program that was written for Vars may ask an integer result for a method of theirs.
        is_of_vars = not hasattr(kind, name) and not name.startswith("_") and hasattr(Var, name)
        return as_var(subject) if is_of_vars else lift(subject)
    if operands.holds_var(subject):
        return subject
    is_of_ndarray = (
        name in _READING_MEMORY and class_attribute(kind, name) is vars(np.ndarray)[name]
    )
    if is_of_ndarray and operands.is_active_leaf(subject):
        return over(subject)
    if check := rule_of(kind).on_attribute:
        check(subject, name)
    getter = None if issubclass(kind, type) else _getter(subject, name)
    return subject if getter is None else _Owner(subject, getter)


# `owner` for a load that only counts, such as that in `self.calls += 1`. See variables.py.
counted_owner = served_in_c("owner", _SELF_RELIANT)(owner.__wrapped__)  # type: ignore[attr-defined]


@served_in_c("hook")
def owner_of_size(subject: Any) -> Any:
    """The hook before the call `x.size()`. As a method, `size` is Jittor's, and gives the shape."""
    if type(subject) is not Var:
        return owner(subject, "size")
    shape = subject.shape
    return types.SimpleNamespace(size=lambda dim=None: shape if dim is None else shape[dim])


@served_in_c("hook")
def matched_class(kind: Any, subject: Any) -> Any:
    """The hook on the class in a pattern such as `case float(x):`. A Var matches the class that it
    stands for."""
    if (
        type(subject) is not Var
        or isinstance(subject, kind)
        or not operands.is_instance(subject, kind)
    ):
        return kind
    return _MatchingAll("Model", (float,), {}) if kind in (bool, int, float) else Var


class _MatchingAll(type):
    """The metaclass of a class that every subject matches. That class derives from `float`, so that
    a positional pattern binds the subject itself."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return True


class _Owner:
    """A proxy on which reading any attribute calls `getter`, and if that raises AttributeError, the
    subject's `__getattr__`."""

    __slots__ = ("parts",)

    def __init__(self, subject: Any, getter: Callable[[], Any]) -> None:
        self.parts = subject, getter

    def __getattribute__(self, name: str) -> Any:
        subject, getter = object.__getattribute__(self, "parts")
        try:
            return getter()
        except AttributeError:
            fallback = special_method(subject, "__getattr__")
            if fallback is None:
                raise
        return fallback(name)


@served_in_c("attribute_target")
def attribute_target(subject: Any, value: Any, name: str) -> Any:
    """The hook before `subject.name = value`. Returns the object to assign to."""
    kind = type(subject)
    if kind in ARRAYS or (issubclass(kind, np.ndarray) and name == "flat"):
        is_active = name in ("real", "imag", "flat") and operands.any_active((subject, value))
        return over(subject) if is_active else subject
    if kind is Var and name == "shape":
        return _Setter(lambda: _reshape_in_place(subject, value))
    if kind.__dictoffset__ and type(value) not in operands.INERT and not issubclass(kind, type):
        stored_numbers.note(object.__getattribute__(subject, "__dict__"), value)
    if setter := special_method(subject, "__setattr__"):
        return _Setter(lambda: setter(name, value))
    if accessor := _accessor(class_attribute(kind, name), "__set__"):
        return _Setter(lambda: callee(accessor)(subject, value))
    if type(value) is Var and value._is_array and operands.is_pandas(subject):
        return _Setter(lambda: setattr(subject, name, real_array(value)))
    return subject


def get_plainly(subject: Any, name: str) -> Any:
    """`object.__getattribute__`, with hooks in any descriptor that it calls."""
    getter = _descriptor_getter(subject, name)
    return getter() if getter else object.__getattribute__(subject, name)


def set_plainly(subject: Any, name: str, value: Any) -> None:
    """`object.__setattr__`, with hooks in any descriptor that it calls."""
    kind = type(subject)
    if accessor := _accessor(class_attribute(kind, name), "__set__"):
        callee(accessor)(subject, value)
        return
    if kind.__dictoffset__ and type(value) not in operands.INERT:
        stored_numbers.note(object.__getattribute__(subject, "__dict__"), value)
    object.__setattr__(subject, name, value)


def _reshape_in_place(array: Var, shape: Any) -> None:
    view = array.reshape(shape, copy=False)
    array._handle = view._handle
    array._join(view._memory, view._layout)


class _Setter:
    """A proxy on which assigning any attribute calls `store`."""

    __slots__ = ("store",)
    store: Callable[[], Any]

    def __init__(self, store: Callable[[], Any]) -> None:
        object.__setattr__(self, "store", store)

    def __setattr__(self, name: str, value: Any) -> None:
        self.store()
