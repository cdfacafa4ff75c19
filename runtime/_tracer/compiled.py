"""Calls of compiled code that has no rule, with arguments that depend on an input.

Whole numbers among the results are constants, and guard a plan. Floats are differentiated by
differences. Any other object is `Opaque`.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType, NoneType
from typing import Any

import numpy as np

from .._array.adoption import site_of_a_loan
from .._checks.extrapolation import MOST_CALLS_FOR_A_SLOPE
from .._custom.differenced import differenced
from .._graph import reads, tree
from .._graph.context import context, current_journal
from .._graph.engine import glue
from .._graph.refusals import NoRuleError
from .._graph.sites import user_site
from .._graph.spec import Array
from .._graph.var import Var
from .._ops.joining import stack
from .._ops.lookups import Lookup
from .._ops.shapes import broadcast_arrays
from . import item_hooks, operands
from .errors import module_of, name_of
from .repeated_call import Form, Opaque, Outcome, RepeatedCall, as_reals, is_floating, pieces

MOST_INPUTS = 500  # input numbers; each takes 6 to MOST_CALLS_FOR_A_SLOPE calls
_MOST_SLOPES = 10**7
_WHOLE = (int, np.integer, np.bool, range, slice, str, bytes, np.dtype, type, type(NotImplemented))
_STATELESS = ("builtins", "hatchgrad", "numpy", "pandas", "scipy")

# The compiled functions that have been given active values, which they may keep and use later. The
# key is from `_home_of`. The value is the function's name, and whether it returned floats.
given_values: dict[Any, tuple[str, bool]] = {}
glue.configure("given_values", given_values)


def _forget_given_values() -> None:
    if not (reads.is_anything_differentiated() or reads.recordings):
        given_values.clear()


reads.after_differentiating.append(_forget_given_values)


def _home_of(function: Any) -> Any:
    """A key for where a compiled function could keep state: its module's name, or the id of its
    object. None for a package that is known to keep none."""
    module, subject = module_of(function), getattr(function, "__self__", None)
    if module.partition(".")[0] in _STATELESS:
        return None
    return module if subject is None or isinstance(subject, ModuleType) else id(subject)


def require_no_hidden_input(function: Any, result: Any, has_slopes: bool = False) -> None:
    """Raise if a compiled call's floats may depend on active values that another function of the
    same module or object was given earlier."""
    giver, gave_floats = given_values.get(_home_of(function), ("", False))
    is_suspect = giver and giver != name_of(function) and not (has_slopes and gave_floats)
    if is_suspect and any(map(is_floating, tree.leaves(result))):
        raise NoRuleError(name_of(function), f"it may use what `{giver}` was given before")


def require_no_stale_pointer(function: Any) -> None:
    """Raise before a call of a compiled object that may point into an array which has been adopted
    since. It would read NaN there."""
    if not (site := site_of_a_loan()):
        return
    subject = getattr(function, "__self__", function)
    has_state = not isinstance(subject, (type, ModuleType, NoneType, np.ufunc))
    is_function = subject is function and hasattr(function, "__name__")
    if has_state and not is_function and _home_of(function):
        raise NoRuleError(name_of(function), f"it may read the array that was written at {site}")


def _is_whole(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return (
            all(map(_is_whole, tree.leaves(leaf.tolist())))
            if leaf.dtype.hasobject
            else leaf.dtype.kind in "biuSU"
        )
    if isinstance(leaf, (set, frozenset)):
        return all(map(_is_whole, tree.leaves(list(leaf))))
    return isinstance(leaf, _WHOLE)


def _is_equal(a: Any, b: Any) -> bool:
    if not (isinstance(a, np.ndarray) or is_floating(a)):
        return bool(a == b)
    if isinstance(a, np.ndarray) and a.dtype.hasobject:
        return bool(a.tolist() == b.tolist())
    return np.shape(a) == np.shape(b) and np.asarray(a).tobytes() == np.asarray(b).tobytes()


class _Outputs:
    """What a call gives: the leaves of its result, and then the arrays that it writes to."""

    def __init__(self, call: RepeatedCall, numbers: Array) -> None:
        self.call, self.first = call, call.outcome(numbers, is_first=True)
        self.written = self._written(numbers, self.first)
        if any(is_floating(x) and type(x) is np.ndarray for x in call.given_arrays):
            # A write may leave an array as it was, as a write of zeros often does. So a nearby
            # point is tried too.
            nearby = numbers * (1 + 1e-4) + 1e-7
            with contextlib.suppress(Exception):  # the point may be outside the domain
                self.written = sorted({*self.written, *self._written(nearby, call.run(nearby))})
        self.leaves = self.of(self.first)
        self.forms = [Form.of(leaf) for leaf in self.leaves if is_floating(leaf)]

    def _written(self, numbers: Array, outcome: Outcome) -> list[int]:
        before = (x for x in self.call.arguments(numbers) if isinstance(x, np.ndarray))
        return [i for i, pair in enumerate(zip(before, outcome.arrays)) if not _is_equal(*pair)]

    def of(self, outcome: Outcome) -> list[Any]:
        return tree.leaves(outcome.result) + [outcome.arrays[i] for i in self.written]

    def is_alike(self, leaves: list[Any], floats_too: bool = False) -> bool:
        return len(leaves) == len(self.leaves) and all(
            type(new) is type(old) and np.shape(new) == np.shape(old)
            if is_floating(old) and not floats_too
            else _is_equal(old, new)
            for old, new in zip(self.leaves, leaves)
        )

    def still_holds(self, numbers: Array) -> bool:
        return self.is_alike(self.of(self.call.outcome(numbers)))

    def floats(self, numbers: Array) -> Array:
        found = [leaf for leaf in self.of(self.call.outcome(numbers)) if is_floating(leaf)]
        if [np.shape(leaf) for leaf in found] != [form.dims for form in self.forms]:
            return np.full(sum(form.length for form in self.forms), np.nan)
        return np.concatenate(list(map(as_reals, found)))


def _floats_by_differences(
    outputs: _Outputs, point: Var, numbers: Array, is_asked: bool
) -> Iterator[Var]:
    call, forms = outputs.call, outputs.forms
    count = sum(form.length for form in forms)
    if not is_asked and (len(point) > MOST_INPUTS or len(point) * count > _MOST_SLOPES):
        raise NoRuleError(
            call.name,
            f"differences by its {len(point)} numbers could take "
            f"{len(point) * MOST_CALLS_FOR_A_SLOPE} calls, which jt.by_differences would allow",
        )
    if not outputs.is_alike(outputs.of(call.run(numbers)), floats_too=True):
        raise NoRuleError(call.name, "it gives another result when it is called again")
    eps = np.concatenate([np.full(form.length, np.finfo(form.dtype).eps) for form in forms])
    _note_use(call.name)
    vector = differenced(call.name, outputs.floats, point, eps)
    return map(Form.of_var, forms, pieces(vector, forms))


def _note_use(name: str) -> None:
    if context.differences is not None:
        context.differences.setdefault(f"{name} at {user_site()}")


def call(
    function: Any, args: Any, kwargs: dict[str, Any], name: str = "", is_asked: bool = False
) -> Any:
    """Call compiled code on active arguments, and differentiate its floats by differences. With
    `is_asked`, the user has asked for differences, so their cost has no limit."""
    repeated = RepeatedCall(name or name_of(function), function, args, kwargs)
    point, numbers = repeated.take_point()
    outputs = _Outputs(repeated, numbers)
    result, leaves = outputs.first.result, outputs.leaves
    if journal := current_journal():
        journal.note_repeated(function, repeated.draws)
    if (home := None if is_asked else _home_of(function)) is not None:
        require_no_hidden_input(function, leaves, has_slopes=True)
        given_values[home] = repeated.name, bool(outputs.forms)
    if not all(is_floating(leaf) or _is_whole(leaf) for leaf in leaves):
        if (
            len(leaves) > 1
            or leaves[0] is not result
            or operands.is_pandas(result)
            or isinstance(result, np.ndarray)
            or outputs.written
        ):
            raise NoRuleError(repeated.name)
        return _Object(repeated, point, result)
    if all(isinstance(leaf, (str, bytes)) for leaf in leaves) and (leaves or result is None):
        raise NoRuleError(repeated.name)  # the values have gone into its state, or into a text
    if reads.is_traced(point):
        holds = Lookup("same whole numbers", outputs.still_holds)
        if not reads.peek(holds([point.detach()], (), np.dtype(bool))):
            raise NoRuleError(repeated.name, "it gives another result when it is called again")
    floats = (
        _floats_by_differences(outputs, point, numbers, is_asked) if outputs.forms else iter(())
    )
    new = [next(floats) if is_floating(leaf) else _own(leaf) for leaf in leaves]
    given = {id(copy): array for copy, array in zip(outputs.first.arrays, repeated.given_arrays)}
    for index, value in zip(outputs.written, new[len(new) - len(outputs.written) :]):
        item_hooks.target(repeated.given_arrays[index], ..., value)[...] = value
    repeated.given_arrays = []
    return tree.refill(result, (given.get(id(old), value) for old, value in zip(leaves, new)))


def _own(leaf: Any) -> Any:
    """A copy of a mutable result for the program, since a guard needs the original unchanged."""
    return (
        leaf.copy("K") if isinstance(leaf, np.ndarray) else set(leaf) if type(leaf) is set else leaf
    )


def call_elementwise(ufunc: np.ufunc, inputs: list[Var], model: Var) -> Var:
    """Differentiate a real-valued ufunc of one result by differences, which takes only a few calls
    for each operand. `model` has the result's shape and dtype."""
    rows = stack([x.astype(float).ravel() for x in broadcast_arrays(*inputs)])
    dtypes = [x.dtype for x in inputs]

    def function(values: Array) -> Array:
        given = (np.rint(row) if kind.kind in "biu" else row for row, kind in zip(values, dtypes))
        found: Array = ufunc(*map(np.ndarray.astype, given, dtypes)).astype(float)
        return found

    _note_use(name_of(ufunc))
    eps = np.full(model.size, np.finfo(model.dtype).eps)
    return differenced(name_of(ufunc), function, rows, eps).reshape(model._dims).astype(model.dtype)


def _call_method(subject: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(subject, name)(*args, **kwargs)


class _Object(Opaque):
    """The proxy for an object that compiled code has returned. Its `__class__` is that of the real
    object, so `isinstance` agrees."""

    __slots__ = ("__weakref__",)

    def __init__(self, repeated: RepeatedCall, point: Var, real: Any) -> None:
        repeated.given_arrays = []
        self._call, self._point, self._real = repeated, point, real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _use(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if reads.is_convertible(self._point):  # the transform has ended
            return function(self._real, *args, **kwargs)
        return call(function, (self, *args), kwargs, f"{type(self._real).__name__}.{name}")

    def __getattr__(self, name: str) -> Any:
        if callable(getattr(self._real, name)):
            return partial(self._use, name, _call_method, name)
        return None if getattr(self._real, name) is None else self._use(name, getattr, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._use("__call__", operator.call, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._use("__getitem__", operator.getitem, key)

    def __repr__(self) -> str:
        return repr(self._real)


def loses_gradient(values: Any) -> bool:
    """Whether giving these values to compiled code as plain numbers would lose a gradient."""
    found: list[bool] = []

    def look(holder: Any) -> None:
        var = holder._point if isinstance(holder, Opaque) else holder._as_var()
        found.append(var._handle.spec.is_inexact and not reads.is_convertible(var))

    operands.map_active(look, values)
    return any(found)
