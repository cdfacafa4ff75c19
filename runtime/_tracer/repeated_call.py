"""A call of code without hooks, in a form that can be repeated at other values of its Vars."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .._array.adoption import is_subclassed, real_array, without_class
from .._array.tables import Labels
from .._checks.extra_runs import without_warnings
from .._graph import dispatch, reads, tree
from .._graph.context import in_custom_op, unjournaled
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.generators import SavedStates, global_generators, is_generator
from .._graph.methods import HoldsVar
from .._graph.refusals import NoRuleError
from .._graph.spec import Array, Dims, DType
from .._graph.var import Var, as_array, python_number, twin
from .._ops.elementwise import make_complex
from .._ops.joining import concatenate, stack
from . import operands

_DOUBLE = np.dtype(float)


class Form(NamedTuple):
    """How a float or an array of floats is packed into a real vector, and rebuilt from it."""

    dims: Dims
    dtype: DType
    kind: type  # np.ndarray, np.generic, or else that of a Python number
    order: Any = "C"
    model: Any = None  # a real array of a subclass, or a table, whose class and labels it has

    @classmethod
    def of(cls, model: Any) -> Form:
        array, is_dressed = np.asarray(model), is_subclassed(model) or operands.is_table(model)
        kinds = (kind for kind in (np.ndarray, np.generic) if isinstance(model, kind) or is_dressed)
        order = "F" if array.flags.fnc else "C"
        return cls(
            array.shape, array.dtype, next(kinds, float), order, model if is_dressed else None
        )

    @property
    def length(self) -> int:
        return math.prod(self.dims) * (2 if self.dtype.kind == "c" else 1)

    def of_numbers(self, numbers: Array) -> Any:
        whole = numbers.view(complex) if self.dtype.kind == "c" else numbers
        array = np.array(whole.reshape(self.dims), self.dtype, order=self.order)
        if is_subclassed(self.model):
            copy = np.ndarray.copy(self.model, "K")
            without_class(copy)[...] = array
            return copy
        if self.model is not None:
            return Labels(self.model).on(array)
        return (
            array
            if self.kind is np.ndarray
            else array[()]
            if self.kind is np.generic
            else array.item()
        )

    def of_var(self, numbers: Var) -> Any:
        whole = make_complex(numbers[::2], numbers[1::2]) if self.dtype.kind == "c" else numbers
        var = twin(whole.reshape(self.dims).astype(self.dtype))
        var._is_array = False
        if self.kind is not np.ndarray:
            return var if self.kind is np.generic else python_number(var)
        if is_subclassed(self.model):
            return dispatch.as_subclass(type(self.model), as_array(var), self.model)
        return (
            as_array(var)
            if self.model is None
            else Labels(self.model).on(real_array(as_array(var)))
        )


def pieces(vector: Any, forms: Sequence[Form]) -> Iterator[Any]:
    start = 0
    for form in forms:
        yield vector[start : start + form.length]
        start += form.length


def as_reals(value: Any) -> Array:
    array = np.asarray(value)
    return (
        np.array(array, complex if array.dtype.kind == "c" else float, order="C")
        .ravel()
        .view(float)
    )


def is_floating(leaf: Any) -> bool:
    leaf = leaf.to_numpy() if operands.is_table(leaf) else leaf
    is_array = isinstance(leaf, (np.ndarray, np.generic))
    return leaf.dtype.kind in "fc" if is_array else isinstance(leaf, (float, complex))


class Opaque(HoldsVar):
    """Stands for an object that compiled code has made of values that depend on an input. Each use
    of it is a call of compiled code on those values. See compiled.py."""

    __slots__ = ("_call", "_point", "_real")
    _call: RepeatedCall
    _point: Var
    _real: Any

    def _as_var(self) -> Any:
        raise NoRuleError(f"an object of the class {type(self._real).__name__}")

    def _blank(self) -> Any:
        return self._real

    _shown = _blank


class _Moving(NamedTuple):
    """Takes the place of a Var or an `Opaque` among the arguments."""

    length: int
    make: Callable[[Array], Any]


class Outcome(NamedTuple):
    result: Any
    arrays: list[Array]  # the private copies of the arguments, as the call has left them


class RepeatedCall:
    """A call as a function of `point`, the vector of all active numbers in its arguments. It holds
    no other Var."""

    def __init__(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.name, self.function = name, function
        self.given_arrays: list[Any] = []  # in the order of an outcome's
        parts: list[Var] = []
        self._leaves = [self._frozen(leaf, parts) for leaf in tree.leaves((args, kwargs))]
        self._nest = tree.map_leaves(lambda _: 0, (args, kwargs))
        self._generators = SavedStates([*filter(is_generator, self._leaves), *global_generators()])
        self.point: Var | None = concatenate(parts)
        self._latest: tuple[bytes, Outcome] | None = None

    def _frozen(self, leaf: Any, parts: list[Var]) -> Any:
        if isinstance(leaf, Opaque):
            inner = leaf._call
            parts.append(leaf._point)
            return _Moving(len(leaf._point), lambda numbers: inner.outcome(numbers).result)
        is_array = operands.is_instance(leaf, np.ndarray)
        self.given_arrays += [leaf] * is_array
        if not operands.any_active([leaf]):
            return leaf.copy("K") if is_array else leaf
        holder = operands.as_holder(leaf)
        var = as_var(operands.as_vars(leaf))
        if not var._handle.spec.is_inexact or reads.is_convertible(var):
            return operands.plain(self.name, leaf)
        form = Form.of(holder._blank() if type(holder) is Var else holder._shown())
        if form.kind is float and form.dims:  # another object of pandas, such as an index
            raise NoRuleError(self.name)
        flat = var.ravel()
        reals = stack([flat.real, flat.imag], -1).ravel() if form.dtype.kind == "c" else flat
        parts.append(reals.astype(_DOUBLE))
        return _Moving(form.length, form.of_numbers)

    def arguments(self, numbers: Array) -> list[Any]:
        leaves, start = [], 0
        for leaf in self._leaves:
            if type(leaf) is _Moving:
                leaves.append(leaf.make(numbers[start : start + leaf.length]))
                start += leaf.length
            else:
                leaves.append(leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf)
        return leaves

    def run(self, numbers: Array, is_first: bool = False) -> Outcome:
        """Make the call at these numbers. All runs get the random numbers of the first, which alone
        advances the generators."""
        leaves, after = self.arguments(numbers), SavedStates(self._generators.states)
        args, kwargs = tree.refill(self._nest, leaves)
        self._generators.restore()
        try:
            with in_custom_op(), unjournaled(), nullcontext() if is_first else without_warnings():
                result = self.function(*args, **kwargs)
        finally:
            if is_first:  # later calls need to wind back only those that it draws from
                moved = self._generators.moved()
                self._generators.states = {x: self._generators.states[x] for x in moved}
            else:
                after.restore()
        if is_first and list(map(id, tree.leaves((args, kwargs)))) != list(map(id, leaves)):
            raise NoRuleError(self.name, "it changes a list or a dict that it is given")
        return Outcome(result, [leaf for leaf in leaves if isinstance(leaf, np.ndarray)])

    def outcome(self, numbers: Array, is_first: bool = False) -> Outcome:
        """`run`, with the latest outcome cached."""
        key, latest = numbers.tobytes(), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self.run(numbers, is_first)
        return latest[1]

    @property
    def draws(self) -> bool:
        return bool(self._generators.states)

    def take_point(self) -> tuple[Var, Array]:
        """Return `point` and its value, and let go of it. Ops will hold this call, and must not
        hold their own input through it."""
        point, self.point = self.point, None
        assert point is not None
        return point, np.array(glue.value(point))
