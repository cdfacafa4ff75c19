"""Converts between the values that a program holds and the Vars that ops take.

A value is *active* if it may depend on an input: a Var, an *imitation* (a `HoldsVar` that stands
for some other object), an adopted array of any class, or a container or an object of pandas with
one of those in it.
"""

from __future__ import annotations

import collections
import functools
import gc
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, GeneratorType, MethodType, NoneType
from typing import Any

import numpy as np

from .._array.adoption import is_adopted, is_subclassed, lift as lift, var_in, without_class
from .._graph import reads
from .._graph.class_cache import cached_by_class
from .._graph.convert import adopted, as_var
from .._graph.engine import glue
from .._graph.foreign import AdoptedArray, is_masked, is_of_pandas, is_table as is_table
from .._graph.methods import HoldsVar
from .._graph.sites import user_site
from .._graph.spec import Array, Shape, ShapeSlice
from .._graph.var import Var, as_array, identity, twin
from . import registry
from .registry import callee, special_method
from .scope import has_followed, is_followed, kind_of_class

NUMBERS: frozenset[type] = frozenset(
    (bool, int, float, complex, *(np.dtype(c).type for c in "?bhilqBHILQefdgFDG"))
)
INERT = NUMBERS | {NoneType, str, bytes, range, type, type(...), Shape, ShapeSlice}
COLLECTIONS = frozenset((list, tuple, dict, set, frozenset, str, bytes, range, Shape, ShapeSlice))
ARRAYS = frozenset((np.ndarray, AdoptedArray))
_USUAL = INERT | {Var, AdoptedArray}
_MODEL_CLASSES = {AdoptedArray: np.ndarray, Shape: tuple}
_ANY_ARRAY = np.empty(0)
_SEQUENCES = (list, tuple, collections.deque)
_HOLDERS = (*_SEQUENCES, dict, slice, functools.partial, MethodType, CellType)
_DEEPEST = 40  # beyond any array's rank, and short of a list that holds itself


def all_of(args: Any, kwargs: dict[str, Any]) -> Any:
    return (*args, *kwargs.values()) if kwargs else args


def are_usual(args: Any) -> bool:
    """Whether the arguments are all numbers, plain arrays, Vars, and flat lists or tuples of Vars
    or of numbers."""
    for arg in args:
        kind = type(arg)
        if kind is np.ndarray:
            is_usual = not arg.dtype.hasobject
        else:
            is_usual = kind in _USUAL or (
                kind in (list, tuple) and _USUAL.issuperset(map(type, arg))
            )
        if not is_usual:
            return False
    return True


def holds_var(value: Any) -> bool:
    """Whether it is a Var or an imitation."""
    return issubclass(type(value), HoldsVar)


def is_pandas(value: Any) -> bool:
    return is_of_pandas(type(value))


def model_class(value: Any) -> Any:
    """The class that followed code sees: that of the object which the value stands for."""
    kind = type(value)
    if kind is Var:
        return np.ndarray if value._is_array else type(value._blank())
    return _MODEL_CLASSES.get(kind) or (value.__class__ if holds_var(value) else kind)


def is_instance(value: Any, kinds: Any) -> bool:
    """`isinstance` for followed code, to which a Var is also what it stands for."""
    return isinstance(value, kinds) or (
        type(value) is Var
        and isinstance(value._blank() if not value._is_array else _ANY_ARRAY, kinds)
    )


def _any(items: Iterable[Any], test: Callable[[Any], bool], depth: int = 0) -> bool:
    for item in items:
        kind = type(item)
        if kind in INERT:
            continue
        if kind is Var:
            if test(item):
                return True
            continue
        if kind is np.ndarray and item.dtype.kind == "O":
            inner: Any = item.ravel().tolist()
        elif kind is slice:
            inner = item.start, item.stop, item.step
        elif issubclass(kind, _SEQUENCES):
            inner = item
        elif issubclass(kind, dict):
            inner = dict.values(item)
        elif test(item):
            return True
        else:
            continue
        is_flat = INERT.issuperset(map(type, inner))  # quick for a long list of numbers
        if not is_flat and depth < _DEEPEST and _any(inner, test, depth + 1):
            return True
    return False


def is_active_leaf(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return bool(adopted) and is_adopted(value)
    if adopted and is_of_pandas(kind):
        return is_within_pandas([value], is_active_leaf)
    return issubclass(kind, HoldsVar)


@cached_by_class
def _role_of(kind: type) -> str:
    if issubclass(kind, (np.ndarray, HoldsVar, FunctionType, GeneratorType)):
        return "leaf"
    is_own = is_of_pandas(kind) and not issubclass(kind, type)
    # This class of pandas has only weak references, and often hundreds of them.
    holds = issubclass(kind, _HOLDERS) or (is_own and kind.__name__ != "BlockValuesRefs")
    return "holder" if holds else "inert"


def is_within_pandas(values: Iterable[Any], is_sought: Callable[[Any], bool]) -> bool:
    """Whether `is_sought` is true of any array, Var, function or generator among the values, or
    within the containers and objects of pandas that they hold."""
    seen = set()
    while values:
        holders = []
        for value in values:
            if (kind := type(value)) in INERT or (role := _role_of(kind)) == "inert":
                continue
            if role == "leaf":
                if is_sought(value):
                    return True
            elif id(value) not in seen:
                seen.add(id(value))
                holders.append(value)
        values = gc.get_referents(*holders)
    return False


class _Holder(HoldsVar):
    """An array of a subclass, or an object of pandas, over an adopted array."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def _as_var(self) -> Any:
        model = self.model
        if is_subclassed(model) and not (is_masked(type(model)) and np.ma.is_masked(model)):
            return var_in(model)
        if is_subclassed(model) or not hasattr(type(model), "__array__"):
            fix = ".filled(value) or .compressed()" if is_subclassed(model) else "its values"
            raise reads.LostGradientError(
                f"at {user_site()}, a {type(model).__name__} that depends on an input means more "
                f"than its numbers, which this call would drop; pass {fix}"
            )
        return as_var(lift(special_method(model, "__array__")()))

    def _blank(self) -> Any:
        return self.model

    def _like_model(self, value: Array) -> Any:
        if is_pandas(self.model):
            return self._shown()
        copy = np.ndarray.copy(self.model, "K")
        without_class(copy)[...] = value
        return copy

    def _shown(self) -> Any:
        if is_subclassed(self.model):
            return self._like_model(glue.value(var_in(self.model)))  # type: ignore[arg-type]
        return registry.with_real_values(self.model)


def as_holder(value: Any) -> Any:
    """An active leaf as a Var, or as another `HoldsVar` if it is of a subclass or of pandas."""
    return _Holder(value) if is_subclassed(value) or is_pandas(value) else lift(value)


def _may_reach_active(value: Any) -> bool:
    kind: Any = type(value)
    if kind is FunctionType or kind is MethodType:
        return is_followed(getattr(value, "__func__", value))
    if kind is functools.partial or is_active_leaf(value):
        return True
    is_python_class = bool(kind.__dictoffset__ or getattr(kind, "__slots__", ()))
    is_setting = issubclass(kind, (type, np.ufunc, np.dtype))
    return is_python_class and not is_setting and is_open(kind)


def is_open(kind: Any) -> bool:
    """Whether the Python of this class can be followed."""
    return kind_of_class(kind) in ("user", "library", "pandas")


def any_active(values: Iterable[Any]) -> bool:
    return _any(values, is_active_leaf)


def any_may_reach_active(values: Iterable[Any]) -> bool:
    """Whether any value is active or may lead to one. Functions and objects that can be followed
    count, since their contents are not searched."""
    return _any(values, _may_reach_active)


def _any_var(values: Iterable[Any], test: Callable[[Var], bool]) -> bool:
    def passes(value: Any) -> bool:
        if not is_active_leaf(value):
            return False
        if is_pandas(value):
            return is_within_pandas([value], passes)
        var: Any = var_in(value) if is_subclassed(value) else lift(value)._as_var()
        return test(var)

    return _any(values, passes)


def any_traced(values: Iterable[Any], kinds: str = "biufc") -> bool:
    return _any_var(values, lambda x: x.dtype.kind in kinds and reads.is_unknown(x))


def any_differentiated(values: Iterable[Any]) -> bool:
    return _any_var(values, reads.is_differentiated)


def map_active(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` of each Var or imitation in it. Containers without one stay."""
    kind = type(value)
    if kind in INERT:
        return value
    if kind is Var:
        return function(value)
    if is_active_leaf(value):
        return function(as_holder(value))
    if not any_active((value,)):
        return value
    if kind is np.ndarray:
        return map_active(function, value.tolist())
    if kind is slice:
        return slice(*map_active(function, (value.start, value.stop, value.step)))
    if issubclass(kind, dict):
        return {key: map_active(function, item) for key, item in value.items()}
    items = [map_active(function, item) for item in value]
    if hasattr(kind, "_fields"):
        return kind._make(items)
    return tuple(items) if issubclass(kind, tuple) else items


def as_vars(value: Any) -> Any:
    """`value` with a Var for each active leaf. The Vars are the program's own, so a view of one
    shares the program's memory."""
    return value if type(value) is Var else map_active(lambda x: x._as_var(), value)


def as_argument(leaf: Any) -> Any:
    """A Var for a leaf that is active, as code without hooks needs it."""
    kind = type(leaf)
    if kind is np.ndarray and leaf.dtype.hasobject and any_active([leaf]):
        return as_var(leaf)
    return as_holder(leaf)._as_var() if is_active_leaf(leaf) else leaf


def _lower_leaf(leaf: Any) -> Var:
    """A new Var for an active leaf. That of a taped number is on the same tape, so that a long list
    of them can be stacked without a node of the graph for each."""
    taped = glue.number_on_tape(leaf, False)
    return twin(leaf._as_var()) if taped is None else taped


def lower(value: Any) -> Any:
    """`value` with a new Var for each active leaf, which later writes of the program leave
    alone."""
    return twin(value) if type(value) is Var else map_active(_lower_leaf, value)


def blank(value: Any) -> Any:
    """`value` with a real object of the same shape and dtype for each active leaf. The numbers in
    those mean nothing."""
    return map_active(lambda x: x._blank(), value)


def plain(function: str, value: Any) -> Any:
    """`value` with a real object of the same numbers for each active leaf. It raises, in the name
    of `function`, if that would lose a gradient."""
    return map_active(lambda x: x._plain(function), value)


def shown(value: Any) -> Any:
    """`value` with a real object of the same numbers for each active leaf, for printing."""
    return map_active(lambda x: x._shown(), value)


def unpacked(value: Any) -> Any:
    """The contents of an object that NumPy would take for an array, if they are active. Otherwise
    the object itself."""
    kind: Any = type(value)
    if kind in (list, tuple):
        is_flat = INERT.issuperset(map(type, value))
        return value if is_flat else kind(map(unpacked, value))
    if kind in INERT or not is_open(kind) or issubclass(kind, (np.ndarray, dict, list, tuple)):
        return value
    if has_followed(kind, "__array__"):
        contents = special_method(value, "__array__")()
    elif kind_of_class(kind) == "user" and has_followed(kind, "__getitem__"):
        is_sequence = hasattr(kind, "__len__") and not hasattr(kind, "keys")
        item = callee(value.__getitem__)
        contents = unpacked([item(i) for i in range(len(value))]) if is_sequence else None
    else:
        return value
    return contents if any_active((contents,)) else value


# ---- Results ----


def _real_if_whole(var: Var) -> Any:
    spec = var._handle.spec
    if spec.is_inexact or (spec.dims and spec.dtype == bool) or reads.is_unknown(var):
        return var
    return var._like_model(glue.value(var))


def presented(result: Any, *given: Any) -> Any:
    """What followed code gets for the result of a call of NumPy's on these arguments. Integers and
    single truth values have no gradient, so they become real, unless they are traced. A view of an
    argument stays one."""
    if type(result) is not Var:
        is_container = isinstance(result, (tuple, list, dict))
        return (
            map_active(lambda x: presented(x, *given) if type(x) is Var else x, result)
            if is_container
            else result
        )
    if result._handle.spec.is_inexact:
        return result
    memory = result._memory
    is_shared = any(
        x is result or (memory and getattr(x, "_memory", 0) is memory)
        for x in given
        if type(x) is Var
    )
    return result if is_shared else _real_if_whole(result)


def as_result(var: Var, is_array: bool = False) -> Any:
    """What followed code gets for a rule's result: an array that shares no memory, or without axes
    a scalar unless `is_array`."""
    fresh = identity(var)
    return _real_if_whole(as_array(fresh) if is_array else fresh)


def as_results(result: Any) -> Any:
    """`as_result` for each Var in a rule's result."""
    is_nest = type(result) is Var or isinstance(result, (tuple, list, dict))
    return (
        map_active(lambda x: _real_if_whole(twin(x)) if type(x) is Var else x, result)
        if is_nest
        else result
    )
