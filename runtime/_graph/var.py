"""`Var`: a handle on one value of the lazy graph."""

from __future__ import annotations

import contextlib
import importlib
import operator
import sys
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _pickling
from . import aliasing, dispatch, reads, tree
from .class_cache import cached_by_class
from .engine import checked, glue, lib, take_text, wrap
from .foreign import overrides_numpy
from .jittor_methods import CastMethods, FunctionMethods, UfuncMethods
from .methods import ArrayMethods
from .op import rule_named
from .sites import is_called_by
from .spec import Array, Dims

if TYPE_CHECKING:
    from ._glue import Handle

_IDENTITY = rule_named("identity").native
_TO_INDEX = (
    "to index an array or a list by it, make that a Var with jt.array, and give a slice a fixed "
    "length, as in x[i : i + 3]"
)
# SciPy's solvers pass what a callback returns through a converter, and then to compiled code.
_SOLVERS = ("scipy.optimize", "scipy.integrate")
_CONVERTERS = {np.atleast_1d, np.atleast_2d}
# These meet a Var only as `like=`.
_CREATORS = {np.arange, np.empty, np.eye, np.identity, np.ones, np.tri, np.zeros}
# A hook: this higher layer serves these operators between a Var and a sparse matrix of SciPy's.
_SPARSE_HOOK = "hatchgrad.sparse._array"
_SPARSE_UFUNCS = {np.add, np.subtract, np.multiply, np.divide, np.matmul}
_SPARSE_OPERATORS = {"__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"}


def _fast_operators(ufunc: np.ufunc, name: str) -> tuple[Any, Any]:
    """The plain and the reflected operator, which go straight to the engine where they can."""
    rule = rule_named(ufunc.__name__).address
    return (
        glue.Shortcut("operator", getattr(ArrayMethods, f"__{name}__"), rule),
        glue.Shortcut("reflected operator", getattr(ArrayMethods, f"__r{name}__"), rule),
    )


def _field_of_spec(name: str, doc: str) -> property:
    """These are read for almost every op, so they run no bytecode."""
    return property(glue.Shortcut(name, operator.attrgetter(f"_handle.spec.{name}")), doc=doc)


class Var(FunctionMethods, UfuncMethods, CastMethods):
    """An array that is computed when it is read, and that gradients flow through.

    `Var(data, dtype)` is `jt.array(data, dtype)`.
    """

    __slots__ = ("__weakref__", "_handle")
    _handle: Handle

    def __init__(self, data: VarLike, dtype: DTypeLike | None = None) -> None:
        self._handle = dispatch.TABLE[np.array](data, dtype)._handle

    if TYPE_CHECKING:
        _dims: Dims
    else:
        shape = _field_of_spec("shape", "The size of each axis.")
        dtype = _field_of_spec("dtype", "The NumPy dtype.")
        _dims = _field_of_spec("dims", "The shape as a plain tuple.")

    @property
    def ndim(self) -> int:
        return len(self._dims)

    if not TYPE_CHECKING:  # their types are those that they inherit
        __add__, __radd__ = _fast_operators(np.add, "add")
        __sub__, __rsub__ = _fast_operators(np.subtract, "sub")
        __mul__, __rmul__ = _fast_operators(np.multiply, "mul")
        __truediv__, __rtruediv__ = _fast_operators(np.divide, "truediv")
        __neg__ = glue.Shortcut(
            "unary operator", ArrayMethods.__neg__, rule_named("negative").address
        )
        __matmul__ = glue.Shortcut("product", ArrayMethods.__matmul__, rule_named("matmul").address)
        __getitem__ = glue.Shortcut("getitem", ArrayMethods.__getitem__)
        __setitem__ = glue.Shortcut("setitem", ArrayMethods.__setitem__)

    def _in_place(self, ufunc: np.ufunc, other: ArrayLike) -> Any:
        # For a scalar, Python then uses the plain operator and rebinds the name.
        return super()._in_place(ufunc, other) if aliasing.is_array(self) else NotImplemented

    # ---- Reading ----

    @property
    def data(self) -> Array:
        """The value as a read-only view, which stays valid after the Var is gone."""
        return reads.read(self)

    def numpy(self) -> Array:
        """The value as a writable copy."""
        return reads.read(self).copy()

    def item(self, *index: Any) -> Any:
        """One element as a Python number."""
        return reads.read(self).item(*index)

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return reads.read(self).tolist()

    def sync(self) -> Var:
        """Compute the value now. Returns the Var."""
        reads.peek(self)
        return self

    def _only_element(self, conversion: str, value: Array) -> Any:
        if value.size != 1:
            raise (ValueError if conversion == "bool" else TypeError)(
                f"{conversion}: a Var of shape {self.shape} is not one number; reduce it first, "
                "with .sum(), .any() or .all() for example"
            )
        return value.item()

    def __bool__(self) -> bool:
        return bool(self._only_element("bool", reads.peek(self)))

    def __int__(self) -> int:
        return int(self._only_element("int", reads.peek(self)))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise TypeError(f"index: a Var of {self.dtype}{self.shape} is not a 0-d integer")
        return operator.index(reads.peek(self, _TO_INDEX))

    @overload
    def __round__(self, ndigits: None = None) -> Var | int: ...
    @overload
    def __round__(self, ndigits: int) -> Var: ...
    def __round__(self, ndigits: int | None = None) -> Var | int:
        rounded = self.round(ndigits or 0)
        if ndigits is not None or self._dims:
            return rounded
        return rounded.astype(np.int64) if reads.is_traced(self) else int(rounded)

    def __float__(self) -> float:
        return float(self._only_element("float", reads.convert(self, "float")))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex", reads.convert(self, "complex")))

    # With `Array` here, NumPy's stubs would claim `array @ var` for themselves, as an ndarray.
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[np.generic]:
        if _is_in_sparse_operator(sys._getframe().f_back):
            return np.empty((), object)  # for which SciPy leaves the operator to the Var
        if self.dtype.kind in "iu":
            reads.peek(self, _TO_INDEX)
        value = reads.convert(self, "asarray")
        # A gradient may be one broadcast number, and SLSQP, for one, walks it by pointer.
        is_broadcast = copy is None and 0 in value.strides and not value.flags.c_contiguous
        return np.array(value, dtype, copy=is_broadcast or copy)

    def __dlpack__(self, **options: Any) -> Any:
        value = reads.convert(self, "__dlpack__")
        # Some consumers ignore the read-only flag, so memory is shared only on request.
        return (value if options.get("copy") is False else value.copy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)  # the CPU

    def __repr__(self) -> str:
        if self._handle.flags & reads.TRACED:
            return f"Var(<traced>, shape={self.shape}, dtype={self.dtype})"
        shown = repr(reads.peek(self)).removeprefix("array")
        return "Var" + shown.replace("\n  ", "\n")

    def __str__(self) -> str:
        return repr(self) if self._handle.flags & reads.TRACED else str(reads.peek(self))

    def __format__(self, format_spec: str) -> str:
        if not format_spec:
            return str(self)
        return format(self._only_element("format", reads.peek(self)), format_spec)

    # ---- History ----

    def detach(self) -> Var:
        """A new Var with this value and no history."""
        return twin(self, lib.HG_DETACH)

    def stop_grad(self) -> Var:
        """Let no gradient reach this Var or pass through it. Acts in place and returns the Var."""
        lib.hg_stop_grad(aliasing.quietly(self)._handle)
        glue.drain()
        return self

    def start_grad(self) -> Var:
        """Undo `stop_grad` for ops built from now on. Returns the Var."""
        return self._become(aliasing.quietly(self).detach()) if self.is_stop_grad() else self

    def is_stop_grad(self) -> bool:
        """Whether `stop_grad` is in force."""
        return bool(self._handle.flags & lib.HG_STOPPED)

    def assign(self, value: VarLike) -> Var:
        """Point this Var at `value`. Gradients flow through to it. Returns the Var."""
        return self._move(dispatch.assigned_value("assign", self, value))

    def update(self, value: VarLike) -> Var:
        """Point this Var at `value` and drop the history, as a training step does."""
        new = dispatch.assigned_value("update", self, value).detach()
        return self._move(new.stop_grad() if self.is_stop_grad() else new)

    def _move(self, fresh: Var) -> Var:
        """Become another array, as a name does in NumPy: earlier views have no part in it."""
        handle = self._become(fresh)._handle
        handle.place, handle.missed, handle.is_array = None, None, True
        return self

    def _overwrite(self, fresh: Var) -> Var:
        """Take a new value for every element, as `out=` does."""
        aliasing.note_overwrite(self._become(fresh))
        return self

    def _become(self, fresh: Var) -> Var:
        """Take over the value of a Var that nobody else holds, and keep the rest."""
        old, new = self._handle, fresh._handle
        recording = reads.current_recording()
        if recording and lib.hg_serial_of(aliasing.quietly(self)._handle) < lib.hg_recording():
            raise assignment_to_capture(recording.op, self.name())
        if captures and (capture := captures.pop(old, None)):
            capture.var = self
        if name := self.name():
            fresh.name(name)
        new.place, new.missed, new.is_array = old.place, old.missed, old.is_array
        self._handle = new
        return self

    @overload
    def name(self) -> str: ...
    @overload
    def name(self, name: str) -> Var: ...
    def name(self, name: str | None = None) -> str | Var:
        """Get the name, or set it and return the Var."""
        handle = aliasing.quietly(self)._handle
        if name is None:
            return take_text(lib.hg_get_name(handle))
        if not isinstance(name, str):
            raise TypeError(f"name: a name must be a string, not {name!r}")
        checked(lib.hg_set_name(handle, name.encode()))
        return self

    def copy(self, *args: Any, **kwargs: Any) -> Self:
        """A new Var with this value, that gradients flow through and that shares no memory."""
        copy = super().copy(*args, **kwargs)
        copy._handle.is_array = self._handle.is_array
        return copy

    def __copy__(self) -> Var:
        return twin(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Var:
        """Inside a transform the copy keeps its gradient. Elsewhere it is as a pickle's."""
        if reads.is_transformed(self):
            return twin(self).name(self.name())
        copy: Var = _pickling.var_v1(*self._fields("deepcopy"))
        copy._handle.is_array = self._handle.is_array
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.var_v1, self._fields("pickle")

    def _fields(self, conversion: str) -> tuple[str, Dims, bytes, str, bool]:
        """The value, the name and `stop_grad`, but no history."""
        value = reads.convert(self, conversion)
        return value.dtype.str, value.shape, value.tobytes(), self.name(), self.is_stop_grad()

    # ---- The protocols of NumPy and pandas ----

    def _apply(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for arg in args:
            kind: Any = type(arg)
            if kind is Var:
                continue
            if function in _SPARSE_UFUNCS and not kwargs and _is_scipy_sparse(kind):
                return importlib.import_module(_SPARSE_HOOK).operate_with_scipy(function, *args)
            if _outranks_var(kind):
                if isinstance(arg, ArrayMethods):
                    return arg._apply(function, args, kwargs)
                if isinstance(function, np.ufunc):
                    return function(*args, **kwargs)
        if len(args) == 1 and not kwargs:  # as in `x.sum()`, which has only one spelling
            return dispatch.TABLE[function](*args)
        arguments = dispatch.usual_spelling(function, args, kwargs)
        return dispatch.call(function.__name__, dispatch.TABLE[function], *arguments)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(map(_outranks_var, map(type, args + kwargs.get("out", ())))):
            return NotImplemented
        implementation = dispatch.find_ufunc(ufunc, method)
        if implementation is None:
            return _beyond_the_table(ufunc, method, args, kwargs)
        return dispatch.call(ufunc.__name__, implementation, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(map(_outranks_var, types)):
            return NotImplemented
        if function in _CREATORS:
            return Var(function(*args, **kwargs))
        implementation = dispatch.TABLE.get(function)
        if implementation is None:
            return _beyond_the_table(function, None, args, kwargs)
        if function in _CONVERTERS and is_called_by(_SOLVERS):
            return _compute_on_values(function, args, kwargs)
        if function is np.atleast_2d and _is_in_sparse_operator(sys._getframe().f_back):
            return np.empty((1, 1), object)  # as in `__array__`, for SciPy 1.13
        arguments = dispatch.usual_spelling(function, args, kwargs)
        return dispatch.call(function.__name__, implementation, *arguments)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The functions of the array API standard, for Vars."""
        namespace = importlib.import_module("hatchgrad._array_api")
        newest = namespace.__array_api_version__
        if api_version is not None and not "2021.12" <= api_version <= newest:
            raise ValueError(
                f"__array_namespace__: version {api_version!r} is not supported; use {newest!r}"
            )
        return namespace

    @property
    def device(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def to_device(self, device: str, /, *, stream: None = None) -> Var:
        """This Var, for the array API standard."""
        if device != self.device:
            raise ValueError(f"to_device: there is no device {device!r}; Vars are on 'cpu'")
        return self

    @property
    def __pandas_priority__(self) -> int:
        """Above a DataFrame's, where pandas would drop a transform's gradient."""
        return 5000 if reads.is_transformed(self) else -1


VarLike: TypeAlias = ArrayLike | Var

glue.configure("var_type", Var)
tree.USUAL_LEAVES.add(Var)


class Capture:
    """A Var that a compiled function uses, followed through assignments.

    A trace finds only its handle. `var` is a twin of that Var until the first assignment shows
    which Var it is.
    """

    def __init__(self, handle: Handle) -> None:
        self.var = Var.__new__(Var)
        self.var._handle = handle
        handle.is_captured = True


captures: weakref.WeakValueDictionary[Handle, Capture] = weakref.WeakValueDictionary()


def assignment_to_capture(op: str, name: str) -> TypeError:
    return TypeError(
        f"{op}: the function assigns to a Var that it captured{name and f' ({name})'}, which a "
        "recording cannot do; return the new value, and assign it outside"
    )


def identity(x: Var) -> Var:
    """A new Var with the value of `x`, that gradients flow through."""
    return wrap(lib.hg_identity(_IDENTITY, x._handle, 0))


def twin(x: Var, options: int = 0) -> Var:
    """An `identity` that is also a scalar if `x` is one, and an array if not."""
    copy = wrap(lib.hg_identity(_IDENTITY, x._handle, options))
    new, old = copy._handle, x._handle
    new.is_array, new.is_python_number = old.is_array, old.is_python_number
    return copy


def as_array(fresh: Var) -> Var:
    """Mark a result that NumPy gives as an array even if it has no axes."""
    fresh._handle.is_array = True
    return fresh


@cached_by_class
def _outranks_var(kind: type) -> bool:
    """A recording stand-in must see every op that it is part of, and so must another override."""
    return not issubclass(kind, Var) and overrides_numpy(kind)


@cached_by_class
def _is_scipy_sparse(kind: type) -> bool:
    names = {(base.__module__.partition("._")[0], base.__name__) for base in kind.__mro__}
    return bool(names & {("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix")})


def _is_in_sparse_operator(frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        if frame.f_code.co_name in _SPARSE_OPERATORS:
            return True
        frame = frame.f_back
    return False


def _beyond_the_table(function: Any, method: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """`method` is that of a ufunc."""
    # What fails there gets NumPy's own error below, or the one for a lost gradient.
    with contextlib.suppress(TypeError, AttributeError):
        result = dispatch.any_function(function, method, args, kwargs)
        if result is not NotImplemented:
            return result
    return _compute_on_values(getattr(function, method) if method else function, args, kwargs)


def _compute_on_values(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function that has no rule. Whole-number results lose no gradient."""
    operands = [leaf for leaf in tree.leaves((args, kwargs)) if isinstance(leaf, Var)]
    if not operands:
        raise TypeError(f"{function.__name__}: pass Vars directly or in lists or tuples")
    args, kwargs = tree.map_leaves(
        lambda leaf: reads.peek(leaf) if isinstance(leaf, Var) else leaf, (args, kwargs)
    )
    result = function(*args, **kwargs)
    if result is None or any(np.asarray(part).dtype.kind in "fcO" for part in tree.leaves(result)):
        for operand in operands:
            reads.convert(operand, f"{function.__name__} has no derivative rule")
    return result
