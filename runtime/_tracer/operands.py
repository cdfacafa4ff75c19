"""Between what a program holds and what ops take.

A value is *active* if it may depend on an input: a Var, an imitation around one, an adopted array,
or a container with one of those in it.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, NoneType
from typing import Any

import numpy as np

from .._array.adoption import is_adopted, lift as lift
from .._graph import reads
from .._graph.convert import adopted, as_var
from .._graph.engine import glue
from .._graph.foreign import AdoptedArray, is_of_pandas
from .._graph.methods import HoldsVar
from .._graph.sites import user_site
from .._graph.spec import Shape, ShapeSlice
from .._graph.var import Var, as_array, identity, twin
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
_DEEPEST = 40  # beyond any array's rank, and short of a list that holds itself


def all_of(args: Any, kwargs: dict[str, Any]) -> Any:
    return (*args, *kwargs.values()) if kwargs else args


def are_usual(args: Any) -> bool:
    """Whether they are all numbers, plain arrays, Vars, and flat lists or tuples of Vars or of
    numbers."""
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


def is_labelled(value: Any) -> bool:
    return holds_var(value) and getattr(type(value), "_has_labels", False)


def is_pandas(value: Any) -> bool:
    """It raises for one that was made on an array without a copy, if that is adopted by now."""
    kind: Any = type(value)
    if not is_of_pandas(kind):
        return False
    if adopted and any(map(is_adopted, _arrays_of_table(value))):
        raise reads.LostGradientError(
            f"{kind.__name__}: at {user_site()} this shares its memory with an array that "
            "depends on an input, which pandas cannot hold; make it with copy=True"
        )
    return True


def _arrays_of_table(table: Any) -> list[Any]:
    """pandas has no public name for these. Without them, an adopted one would read as NaN."""
    blocks = getattr(getattr(table, "_mgr", None), "blocks", ())
    return [block.values for block in blocks if isinstance(block.values, np.ndarray)]


def is_table(value: Any) -> bool:
    """Whether it is a Series or a DataFrame, or stands for one."""
    return is_labelled(value) or (is_pandas(value) and hasattr(type(value), "iloc"))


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
    if adopted:
        is_pandas(value)  # which may raise
    return issubclass(kind, HoldsVar)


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
    return kind_of_class(kind) in ("user", "library")


def any_active(values: Iterable[Any]) -> bool:
    return _any(values, is_active_leaf)


def any_may_reach_active(values: Iterable[Any]) -> bool:
    """Functions and objects count too, as their insides are not looked at."""
    return _any(values, _may_reach_active)


def any_traced(values: Iterable[Any], kinds: str = "biufc") -> bool:
    def is_traced(value: Any) -> bool:
        if not is_active_leaf(value):
            return False
        var = lift(value)._as_var()
        return var.dtype.kind in kinds and reads.is_unknown(var)

    return _any(values, is_traced)


def map_active(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` of each Var or imitation in it. Containers without one stay."""
    kind = type(value)
    if kind in INERT:
        return value
    if is_active_leaf(value):
        return function(lift(value))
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
    """With Vars for all that is active. They are the program's own, so a view of one is too."""
    return value if type(value) is Var else map_active(lambda x: x._as_var(), value)


def as_argument(leaf: Any) -> Any:
    """A Var for a leaf that is active, as code without hooks needs it."""
    kind = type(leaf)
    if kind is np.ndarray and leaf.dtype.hasobject and any_active([leaf]):
        return as_var(leaf)
    return leaf._as_var() if holds_var(leaf) else lift(leaf) if kind in ARRAYS else leaf


def lower(value: Any) -> Any:
    """With new Vars for all that is active, which later writes of the program leave alone."""
    return twin(value) if type(value) is Var else map_active(lambda x: twin(x._as_var()), value)


def blank(value: Any) -> Any:
    """With real objects of the same shapes and dtypes, whose numbers mean nothing."""
    return map_active(lambda x: x._blank(), value)


def plain(function: str, value: Any) -> Any:
    """With real objects of the same numbers, if no gradient is lost by that."""
    return map_active(lambda x: x._plain(function), value)


def shown(value: Any) -> Any:
    return map_active(lambda x: x._shown(), value)


def unpacked(value: Any) -> Any:
    """The contents of objects that NumPy would take for arrays, if those are active."""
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


def track(var: Var, is_array: bool = False) -> Any:
    """What followed code gets for a rule's result: an array that shares no memory, or without axes
    a scalar unless `is_array`."""
    fresh = identity(var)
    return _real_if_whole(as_array(fresh) if is_array else fresh)


def track_all(result: Any) -> Any:
    """`track` for each Var in a rule's result."""
    is_nest = type(result) is Var or isinstance(result, (tuple, list, dict))
    return (
        map_active(lambda x: _real_if_whole(twin(x)) if type(x) is Var else x, result)
        if is_nest
        else result
    )
