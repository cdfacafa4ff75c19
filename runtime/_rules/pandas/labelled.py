"""A pandas Series or DataFrame whose values are a Var, as arithmetic with a column gives.

pandas itself does all selecting and aligning, on an object of the same labels that holds each
element's position. The values are then picked by the positions that come back.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._graph import reads
from ..._graph.convert import as_var, is_number
from ..._graph.dispatch import implements
from ..._graph.refusals import LostGradientError
from ..._graph.spec import Array, Dims, DType
from ..._graph.var import Var, identity
from ..._ops.elementwise import where
from ..._ops.indexing import copy_of
from ..._ops.views import broadcast
from ..._tracer import calls, operands, overrides, registry, ufunc_calls, unfollowed
from ..._tracer.imitation import Imitation
from ..._tracer.operands import is_table, track
from ..._tracer.spellings import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS

Reduction = Callable[[Var, Var, int | None, int], Var]  # of values, which are present, axis, ddof

# NumPy leaves these to the method of the same name.
AS_METHODS = {
    np.clip,
    np.cumprod,
    np.cumsum,
    np.max,
    np.mean,
    np.min,
    np.prod,
    np.std,
    np.sum,
    np.var,
}

_REARRANGING = "copy drop head reindex rename shift sort_index squeeze tail take to_frame transpose"
_OF_THE_LABELS = ("axes", "columns", "empty", "index", "keys", "name", "ndim", "size")
_ARITHMETIC = {
    **BINARY_OPERATORS,
    "div": np.divide,
    "subtract": np.subtract,
    "divide": np.divide,
    "multiply": np.multiply,
}


def _relabelled(model: Any, values: Array) -> Any:
    if model.ndim == 1:
        return model._constructor(values, index=model.index, name=model.name)
    return model._constructor(values, index=model.index, columns=model.columns)


def _with_labels(model: Any, var: Var) -> Any:
    """Truth values and integers become a real object."""
    if not var._handle.spec.is_inexact:
        return _relabelled(model, reads.peek(var).copy())
    return Labelled(var, model)


class _Indexer:
    def __init__(self, owner: Labelled, name: str) -> None:
        self.owner, self.name = owner, name

    def __getitem__(self, key: Any) -> Any:
        indexer = getattr(self.owner._positions(), self.name)
        return self.owner._at(indexer[operands.plain("index", key)])


class Labelled(Imitation):
    __slots__ = ("_labels", "_var")
    _has_labels = True

    def __init__(self, var: Var, labels: Any) -> None:
        self._var, self._labels = var, labels

    @classmethod
    def of(cls, table: Any) -> Labelled:
        if type(table) is Labelled:
            return table
        is_plain = all(
            isinstance(t, np.dtype) and t.kind != "O" for t in np.atleast_1d(table.dtypes)
        )
        numbers = table.to_numpy() if is_plain else table.to_numpy(float, na_value=np.nan)
        return cls(as_var(numbers), table)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._labels)

    @property
    def shape(self) -> Dims:
        return self._var._dims

    @property
    def dtype(self) -> DType:
        return self._var.dtype

    @property
    def values(self) -> Var:
        return identity(self._var)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return calls.apply(np.array, (self.values, dtype), {})

    def tolist(self) -> Any:
        return self.values.tolist()

    def astype(self, dtype: Any) -> Any:
        return _with_labels(self._labels, self._var.astype(dtype))

    def detach(self) -> Labelled:
        return Labelled(self._var.detach(), self._labels)

    def _blank(self) -> Any:
        return _relabelled(self._labels, np.zeros(self.shape, self.dtype))

    def _like_model(self, value: Array) -> Any:
        return _relabelled(self._labels, value.copy())

    def _as_var(self) -> Var:
        return self.values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if overrides.among(operands.all_of(args, kwargs)):
            return NotImplemented
        return ufunc_calls.apply(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return calls.apply(function, args, kwargs)

    # ---- Selecting ----

    def _positions(self) -> Any:
        return _relabelled(self._labels, np.arange(float(self._var.size)).reshape(self.shape))

    def _at(self, positions: Any) -> Any:
        """NaN stands for a label that has no value."""
        places = np.asarray(positions, float)
        picked = copy_of(self._var.reshape(-1), np.nan_to_num(places).astype(np.intp))
        if np.isnan(places).any():
            picked = where(np.isnan(places), np.nan, picked)
        return Labelled(picked, positions) if places.ndim else track(picked)

    def _rearranged(
        self, name: str, /, *args: Any, fill_value: Any = None, inplace: bool = False, **kwargs: Any
    ) -> Any:
        positions = getattr(self._positions(), name)(*operands.plain(name, args), **kwargs)
        result = self._at(positions)
        if fill_value is not None:
            filled = where(positions.isna().to_numpy(), fill_value, result._var)
            result = Labelled(filled, positions)
        if inplace:
            self._var, self._labels = result._var, result._labels
            return None
        return result

    def _in_own_order(self, other: Any) -> Any:
        """The values of `other` at the labels of this. A Series goes with a DataFrame's columns."""
        if not is_table(other):
            return operands.lower(other)
        other = Labelled.of(other)
        positions = other._positions()
        for axis, labels in enumerate(self._labels.axes[-other.ndim :]):
            positions = positions.reindex(labels, axis=axis)
        return other._at(positions)._var

    def __getitem__(self, key: Any) -> Any:
        return self._at(self._positions()[operands.plain("index", key)])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(self.values.tolist() if self._var.ndim == 1 else self._labels)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_LABELS:
            return getattr(self._labels, name)
        if name in ("at", "iat", "iloc", "loc"):
            return _Indexer(self, name)
        if name in _REARRANGING.split():
            return functools.partial(self._rearranged, name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduced, name)
        if name in _ARITHMETIC or name.removeprefix("r") in _ARITHMETIC:
            return functools.partial(self._combined, name)
        if name == "T" or name in getattr(self._labels, "columns", ()):
            return self._at(getattr(self._positions(), name))
        raise AttributeError(
            f"{name}: this {self.__class__.__name__} depends on an input, and has no derivative "
            "rule for that; go on with its .to_numpy(), or wrap the code in jt.primitive or "
            "jt.numpy_code"
        )

    # ---- Arithmetic, which skips what is missing ----

    def _reduced(
        self, name: str, axis: Any = 0, skipna: bool = True, ddof: int = 1, **unused: None
    ) -> Any:
        if any(value is not None for value in unused.values()):
            raise LostGradientError(
                f"{name}: {', '.join(unused)} is not supported; use .to_numpy() first"
            )
        var, axis = self._var, {"index": 0, "columns": 1}.get(axis, axis)
        present = var == var if skipna else broadcast(as_var(True), var._dims)
        result = _REDUCTIONS[name](var, present, axis, ddof)
        if result._dims == var._dims:
            return _with_labels(self._labels, result)
        return (
            _with_labels(self._positions().sum(axis=axis), result)
            if result._dims
            else track(result)
        )

    def _combined(self, name: str, other: Any, axis: Any = None) -> Any:
        is_reflected = name not in _ARITHMETIC
        ufunc = _ARITHMETIC[name.removeprefix("r") if is_reflected else name]
        if self._var.ndim == 2 and axis in (0, "index") and np.ndim(other) == 1:
            return self.T._combined(name, other).T
        return apply_ufunc(ufunc, (other, self) if is_reflected else (self, other))

    def abs(self) -> Any:
        return apply_ufunc(np.absolute, (self,))

    def _bound(self, bound: Any, unbounded: float) -> Any:
        """For pandas, a bound of NaN is none."""
        if is_table(bound):
            return self._in_own_order(bound.fillna(unbounded))
        bound = operands.lower(bound)
        if type(bound) is float and math.isnan(bound):
            return None
        if bound is None or is_number(bound):  # these take the values' precision
            return bound
        var = as_var(bound, "clip")
        return where(var == var, var, unbounded)

    def clip(self, lower: Any = None, upper: Any = None, out: None = None) -> Any:
        clipped = self._var.clip(self._bound(lower, -np.inf), self._bound(upper, np.inf))
        return _with_labels(self._labels, clipped)

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def dot(self, other: Any) -> Any:
        return apply_ufunc(np.matmul, (self, other))

    def isna(self) -> Any:
        return _with_labels(self._labels, self._var != self._var)

    def fillna(self, value: Any) -> Any:
        filled = where(self._var == self._var, self._var, self._in_own_order(value))
        return _with_labels(self._labels, filled)

    def dropna(self) -> Any:
        return self._at(self._positions().mask(self.isna()).dropna())


def _variance(x: Var, present: Var, axis: int | None, ddof: int) -> Var:
    count = present.sum(axis, keepdims=True).astype(x.dtype)
    deviations = x - where(present, x, 0).sum(axis, keepdims=True) / count
    squares = where(present, deviations, 0) ** 2
    variance: Var = squares.sum(axis) / np.maximum(present.sum(axis).astype(x.dtype) - ddof, 0)
    return variance


def _mean(x: Var, present: Var, axis: int | None, ddof: int) -> Var:
    return where(present, x, 0).sum(axis) / present.sum(axis).astype(x.dtype)


def _extreme(find: Callable[..., Any], neutral: float) -> Reduction:
    def reduce(x: Var, present: Var, axis: int | None, ddof: int) -> Var:
        return where(present.any(axis), find(where(present, x, neutral), axis), np.nan)

    return reduce


def _running(accumulate: Callable[..., Any], neutral: int) -> Reduction:
    def reduce(x: Var, present: Var, axis: int | None, ddof: int) -> Var:
        return where(present, accumulate(where(present, x, neutral), axis or 0), x)

    return reduce


_REDUCTIONS: dict[str, Reduction] = {
    "sum": lambda x, present, axis, ddof: where(present, x, 0).sum(axis),
    "prod": lambda x, present, axis, ddof: where(present, x, 1).prod(axis),
    "mean": _mean,
    "var": _variance,
    "std": lambda *given: as_var(np.sqrt(_variance(*given))),
    "max": _extreme(np.max, -np.inf),
    "min": _extreme(np.min, np.inf),
    "cumsum": _running(np.cumsum, 0),
    "cumprod": _running(np.cumprod, 1),
}


def _aligned(first: Labelled, second: Labelled) -> tuple[Labelled, Labelled]:
    """A Series goes with a DataFrame's columns."""
    own, others = first._labels, second._labels
    if all(a.equals(b) for a, b in zip(own.axes[::-1], others.axes[::-1])):
        return first, second
    if own.ndim < others.ndim:
        return _aligned(second, first)[::-1]
    axis = 1 if own.ndim > others.ndim else None
    positions = first._positions().align(second._positions(), axis=axis)
    return first._at(positions[0]), second._at(positions[1])


def _product(left: Any, right: Any) -> Any:
    if type(left) is Labelled and type(right) is Labelled:
        inner = left._labels.axes[-1]
        if not inner.sort_values().equals(right.index.sort_values()):
            raise ValueError("matmul: the labels of the inner axes differ; make them the same")
        right = right if inner.equals(right.index) else right.reindex(inner)
    product = as_var(operands.lower(left)) @ operands.lower(right)
    blanks = [x._blank() if type(x) is Labelled else np.zeros(np.shape(x)) for x in (left, right)]
    model = blanks[0] @ blanks[1]
    return _with_labels(model, product) if is_table(model) else track(product)


def apply_ufunc(ufunc: np.ufunc, args: Any) -> Any:
    args = [Labelled.of(x) if is_table(x) else x for x in args]
    if ufunc is np.matmul:
        return _product(*args)
    if len(args) == 2 and all(type(x) is Labelled for x in args):
        args = list(_aligned(*args))
    model = max((x._labels for x in args if type(x) is Labelled), key=lambda x: x.ndim)
    bare = [track(x._var) if type(x) is Labelled else x for x in args]
    result = as_var(operands.lower(ufunc_calls.call(ufunc, "__call__", *bare)))
    if result._dims != model.shape:
        raise ValueError(
            f"{ufunc.__name__}: a result of shape {result.shape} does not fit a "
            f"{type(model).__name__} of shape {model.shape}; use its .to_numpy()"
        )
    return _with_labels(model, result)


@implements(registry.apply_to_tables)
def _apply(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(function, np.ufunc):
        return apply_ufunc(function, args)
    if function not in AS_METHODS:
        return NotImplemented
    options = inspect.signature(function).bind(*args, **kwargs).arguments
    subject = options.pop("a")
    if function is np.clip:
        lower = options.get("a_min", options.get("min"))
        return subject.clip(lower, options.get("a_max", options.get("max")))
    return subject._reduced(function.__name__, **{"axis": None, "ddof": 0, **options})


@implements(registry.call_pandas)
def call_pandas(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, table = method.__name__, method.__self__
    is_arithmetic = name in ("clip", "dot", "fillna") or name.removeprefix("r") in _ARITHMETIC
    if is_arithmetic and is_table(table) and operands.any_active((args, kwargs)):
        return getattr(Labelled.of(table), name)(*args, **kwargs)
    return unfollowed.call_compiled(method, *args, **kwargs)


def _operator(ufunc: np.ufunc, is_reflected: bool) -> Callable[[Labelled, Any], Any]:
    return lambda self, other: apply_ufunc(ufunc, (other, self) if is_reflected else (self, other))


for _name, _ufunc in {**BINARY_OPERATORS, **COMPARISONS}.items():
    setattr(Labelled, f"__{_name}__", _operator(_ufunc, False))
    if _name in BINARY_OPERATORS:
        setattr(Labelled, f"__r{_name}__", _operator(_ufunc, True))
for _name, _ufunc in UNARY_OPERATORS.items():
    setattr(Labelled, f"__{_name}__", lambda self, ufunc=_ufunc: apply_ufunc(ufunc, (self,)))
