"""What a program under `differentiable` holds in place of the arrays, NumPy scalars and Python
numbers that depend on its inputs. Each behaves as its model does, and `isinstance` agrees.

Integers and single truth values have no gradient, so they are tracked only while they are traced.
The operators are in operators.py.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._graph import errstate, reads
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.methods import HoldsVar
from .._graph.number import Number
from .._graph.op import rule_named
from .._graph.spec import Array, Dims, DType, varargs
from .._graph.var import Var, twin
from .._ops import lookups
from .._ops.kernels import cast
from .errors import numbers_for
from .memory import AdoptedMemory, Memory, RealMemory, adopted, before_recorded_write
from .methods import NumpyMethods

_INT64 = np.dtype(np.int64)


class Tracked(HoldsVar):
    __slots__ = ("__weakref__", "_var")
    _var: Var
    _is_reordered = False  # whether its axes lie in memory in another order than C's
    _has_labels = False  # whether it stands for an object of pandas
    _serves_numpy = False  # whether it has its own say in NumPy's functions and operators
    __pandas_priority__ = 5000  # above a DataFrame's

    def __init__(self, var: Var) -> None:
        self._var = var

    def _read(self) -> Var:
        """The current value. It is shared, so nobody may assign to it."""
        return self._var

    def _as_var(self) -> Var:
        var = twin(self._read())
        var._handle.is_array = False
        return var

    def _blank(self) -> Any:
        """A real object of its type, shape and dtype."""
        raise NotImplementedError

    def _like_model(self, value: Array) -> Any:
        """These numbers as the real object that this stands for."""
        raise NotImplementedError

    def _shown(self) -> Any:
        """For a printout, which decides nothing."""
        return self._like_model(glue.value(self._read()))

    def _plain(self, function: str) -> Any:
        return self._like_model(numbers_for(function, self._read()))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if overrides.among(operands.all_of(args, kwargs)):
            return NotImplemented
        return ufunc_calls.apply(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(map(overrides.outranks_tracked, types)):
            return NotImplemented
        return calls.apply(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(numbers_for("asarray", self._read()), dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._plain("float"))

    def __complex__(self) -> complex:
        return complex(self._plain("complex"))

    def __bool__(self) -> bool:
        var = self._read()
        return bool(reads.peek(var != 0 if var._handle.spec.is_inexact else var))

    def __int__(self) -> int:
        var = self._read()
        return int(self._like_model(reads.peek(cast(var, _INT64) if reads.is_traced(var) else var)))

    def __index__(self) -> int:
        operator.index(self._blank())  # which raises for floats
        return int(self)

    def __repr__(self) -> str:
        return repr(self._shown())

    def __str__(self) -> str:
        return str(self._shown())

    def __format__(self, format_spec: str) -> str:
        return format(self._shown(), format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self._plain("pickle"),), 0)

    def detach(self) -> Any:
        """The same value, through which no gradient passes."""
        return type(self)(self._read().detach())

    def numpy(self) -> Array:
        """The numbers, as a real array."""
        return self._read().numpy()


class _Immutable(Tracked):
    __slots__ = ()

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __hash__(self) -> int:
        """As a key, a float would fetch what was computed from another one of equal value."""
        return hash(self._plain("hash"))

    def __round__(self, ndigits: int | None = None) -> Any:
        rounded = self._var.round(ndigits or 0)
        return whole_number(rounded) if ndigits is None else type(self)(rounded)

    def __trunc__(self) -> Any:
        return whole_number(self._var)

    def __floor__(self) -> Any:
        return whole_number(as_var(np.floor(self._var)))

    def __ceil__(self) -> Any:
        return whole_number(as_var(np.ceil(self._var)))

    def is_integer(self) -> bool:
        return bool(self._var % 1 == 0)


class TrackedNumber(_Immutable):
    """A Python number: it takes the precision of the array beside it."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._blank())

    def _blank(self) -> Any:
        return self._var.dtype.type(0).item()

    def _like_model(self, value: Array) -> Any:
        return value.item()

    def _as_var(self) -> Var:
        var = super()._as_var()
        return var if var.dtype == bool else Number.of(var)

    def __round__(self, ndigits: int | None = None) -> Any:
        round(self._blank(), ndigits)  # which raises for a complex number, or a fractional count
        if ndigits is None:
            return whole_number(self._var.round())
        return TrackedNumber(lookups.round_as_python(self._var, operator.index(ndigits)))

    @property
    def real(self) -> Any:
        return TrackedNumber(self._var.real)

    @property
    def imag(self) -> Any:
        return TrackedNumber(self._var.imag)

    def conjugate(self) -> Any:
        return TrackedNumber(self._var.conjugate())

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim", "shape", "size"):  # which the builder of an op asks for
            return getattr(self._var, name)
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(self._plain(f"{self.__class__.__name__}.{name}"), name)


class _OfNumpy(NumpyMethods, Tracked):
    __slots__ = ()

    def _apply(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return calls.apply(function, args, kwargs)

    @property
    def flat(self) -> Any:
        return elements.Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def item(self: Any, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ValueError(f"item: shape {self.shape} is not one number; give an index")
        where = varargs(index)
        if type(where) is tuple:
            element = self[where] if where else self.flat[0]
        else:
            element = self.flat[where]
        if type(element) is not TrackedScalar:
            return element.item()
        return TrackedNumber(element._var.astype(type(element._blank().item()), copy=False))


class TrackedScalar(_OfNumpy, _Immutable):
    __slots__ = ()
    shape: Dims = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._var.dtype.type

    @property
    def dtype(self) -> DType:
        return self._var.dtype

    def _blank(self) -> Any:
        return self.dtype.type(0)

    def _like_model(self, value: Array) -> Any:
        return value[()]


class TrackedArray(_OfNumpy):
    """Until it has a view, it is just `_var`. From then on it is `_layout` within `_memory`."""

    __slots__ = ("_is_reordered", "_layout", "_memory")
    # Either the first or the other two are None, which the types would make every use check.
    _var: Any
    _layout: Any
    _memory: Any
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, var: Var | None) -> None:
        self._var = var
        self._layout = self._memory = None
        self._is_reordered = False

    @classmethod
    def within(cls, memory: Any, layout: Array, is_reordered: bool | None = None) -> TrackedArray:
        array = cls(None)
        array._memory, array._layout = memory, layout
        array._is_reordered = has_other_order(layout) if is_reordered is None else is_reordered
        return array

    @classmethod
    def over(cls, real: Array) -> TrackedArray:
        return cls.within(RealMemory(real), real)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> Dims:
        dims: Dims = self._layout.shape if self._var is None else self._var._dims
        return dims

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._blank().shape = shape

    @property
    def dtype(self) -> DType:
        dtype: DType = (self._layout if self._var is None else self._var).dtype
        return dtype

    def _blank(self) -> Array:
        if self._layout is None:
            var = self._var
            self._layout = np.empty(var._dims, var.dtype)
            self._memory, self._var = Memory(var, self._layout), None
        layout: Array = self._layout
        return layout

    def _like_model(self, value: Array) -> Any:
        return value.copy(order="F" if self._is_reordered and self._layout.flags.fnc else "C")

    def _read(self) -> Var:
        var: Var = self._memory.read(self._layout) if self._var is None else self._var
        return var

    def _write(self, value: Var) -> None:
        """`value` has this array's shape and dtype."""
        if self._var is None:
            if not self._layout.flags.writeable:
                raise ValueError("assignment destination is read-only")
            self._memory.write(self._layout, value)
            return
        if reads.recordings:
            before_recorded_write(self, self._var)
        self._var = value

    def _restore(self, contents: Var) -> None:
        if self._var is None:  # it has got a view since
            self._memory._restore(contents)
        else:
            self._var = contents

    def _as_var(self) -> Var:
        var = super()._as_var()
        var._handle.is_array = True
        return var

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, key: Any) -> Any:
        return elements.get(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        elements.put(self, key, value)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")


TRACKED = frozenset((TrackedArray, TrackedScalar, TrackedNumber))

# With a real array on the left, these operators arrive as ufuncs.
_RULES_OF_OPERATORS = {
    ufunc: rule_named(ufunc.__name__).address
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.matmul)
}
_CLASSES = TrackedArray, TrackedScalar, TrackedNumber, Memory, AdoptedMemory, RealMemory
glue.configure_tracked(
    *_CLASSES, adopted, _RULES_OF_OPERATORS, errstate.STATE, errstate.raised_errors
)
for _owner, _name in (
    *((TrackedArray, name) for name in ("_read", "_write", "__getitem__", "__setitem__")),
    (Tracked, "__array_ufunc__"),
):
    setattr(_owner, _name, glue.Shortcut(f"tracked {_name.strip('_')}", getattr(_owner, _name)))


def has_other_order(layout: Array) -> bool:
    if layout.ndim < 2 or layout.flags.c_contiguous:
        return False
    strides = [abs(stride) for n, stride in zip(layout.shape, layout.strides) if n > 1 and stride]
    return strides != sorted(strides, reverse=True)


def track(var: Var, is_array: bool = False) -> Any:
    """What NumPy would give for this result. Without axes, that is a scalar unless `is_array`."""
    spec = var._handle.spec
    if not (spec.is_inexact or reads.is_traced(var) or (spec.dims and spec.dtype == bool)):
        value = glue.value(var)
        return value.copy() if spec.dims or is_array else value[()]
    return TrackedArray(var) if spec.dims or is_array else TrackedScalar(var)


def track_number(var: Var) -> Any:
    if var._handle.spec.is_inexact or reads.is_traced(var):
        return TrackedNumber(var)
    return glue.value(var).item()


def whole_number(var: Var) -> Any:
    """`int` of a Var with no axes."""
    return TrackedNumber(cast(var, _INT64)) if reads.is_traced(var) else int(glue.value(var))


def track_laid_out(var: Var, layout: Array) -> Any:
    """`layout` is a new array with the shape and dtype of `var`."""
    result = track(var)
    if type(result) is TrackedArray:
        return TrackedArray.within(Memory(var, layout), layout)
    layout[...] = result
    return layout


def is_reordered(operand: Any) -> bool:
    if type(operand) is TrackedArray:
        return operand._is_reordered
    return type(operand) is np.ndarray and has_other_order(operand)


def track_elementwise(var: Var, inputs: Sequence[Any]) -> Any:
    """The result keeps its inputs' order in memory, which decides whether a reshape is a view."""
    if len(var._dims) < 2 or not any(map(is_reordered, inputs)):
        return track(var)
    layouts = [operands.blank(x) for x in inputs if isinstance(x, np.ndarray) and x.ndim]
    dtypes = [None] * len(layouts) + [var.dtype]
    iterator = np.nditer(
        [*layouts, None], ["zerosize_ok", "refs_ok"], op_dtypes=dtypes, itershape=var._dims
    )
    return track_laid_out(var, iterator.operands[-1])


# These build on the classes above, whose methods call them in turn.
from . import calls, elements, operands, overrides, ufunc_calls  # noqa: E402
