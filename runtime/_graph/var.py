"""`Var`: an array whose value is a node of the lazy graph.

The value, which never changes, is a `Handle`. A write gives the Var another. Once a Var has views,
they all lie in one `Memory` (_array/memory.py), and a write to any of them shows in the others.
native/python/vars.h has the fields.
"""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _pickling
from . import dispatch, protocols, reads, tree
from .alarms import is_compared_by_followed_code
from .assumptions import A_CHECK, Check
from .context import context, is_following, text_of_traced
from .engine import checked, glue, lib, own, take_text
from .jittor_methods import CastMethods, FunctionMethods, UfuncMethods
from .op import rule_named
from .protocols import Protocols
from .refusals import LostGradientError
from .sites import is_called_by_us, user_site
from .spec import Array, Dims, varargs
from .special_cases import note_test_for
from .written_numbers import note_written

if TYPE_CHECKING:
    from ._glue import Handle

_IDENTITY = rule_named("identity")
_TO_INDEX = (
    "to index a list by it, make that a Var with jt.array, and give a slice a fixed length, "
    "as in x[i : i + 3]"
)


class Var(FunctionMethods, UfuncMethods, CastMethods, Protocols, glue.VarBase):
    """An array that is computed when it is read, and that gradients flow through.

    `Var(data, dtype)` is `jt.array(data, dtype)`.
    """

    __slots__ = ()

    def __init__(self, data: VarLike, dtype: DTypeLike | None = None) -> None:
        self._handle = dispatch.CALLS[np.array].on_vars(data, dtype)._handle
        self._is_array = True

    @property
    def base(self) -> Var | None:
        """A Var of all the memory that this is a view of, or None."""
        base = self._memory and self._layout.base
        return within(self._memory, base) if isinstance(base, np.ndarray) else None

    # ---- What it stands for: an ndarray, a NumPy scalar or a Python number ----

    def _blank(self) -> Any:
        return self._layout if self._is_array else self._like_model(np.zeros((), self.dtype))

    def _like_model(self, value: Array) -> Any:
        if not self._is_array:
            return value.item() if self._is_number else value[()]
        return value.copy("F" if glue.is_reordered(self) and self._layout.flags.fnc else "C")

    def __hash__(self) -> int:
        """Hash by identity. In followed code a scalar hashes as its number, and raises if that
        would lose a gradient: as a key, it could fetch what was computed from another Var of equal
        value."""
        if self._is_array or not is_following() or is_called_by_us() or not _has_hooks():
            return object.__hash__(self)
        return hash(self._plain("hash"))

    # ---- Reading ----

    @property
    def data(self) -> Array:
        """The value as a read-only view, which stays valid after the Var is gone."""
        return reads.export(self, ".data")

    def numpy(self) -> Array:
        """The value as a writable copy."""
        return reads.export(self, ".numpy()").copy()

    def _stays_in_graph(self) -> bool:
        """Whether `item` and `tolist` have to give Vars, to keep a gradient or a trace."""
        if context.allowed is not None:
            return False
        if is_following():
            return self._handle.spec.is_inexact or reads.is_unknown(self)
        return self._handle.spec.is_inexact and reads.is_transformed(self)

    def _item_on_tape(self, index: tuple[Any, ...]) -> Var | None:
        if not index:
            return glue.number_on_tape(self, True)
        is_element = all(type(i) is int for i in index) and len(index) == self.ndim
        return glue.number_on_tape(glue.item_on_tape(self, index), True) if is_element else None

    def item(self, *index: Any) -> Any:
        """One element as a Python number. Inside a transform that number keeps its gradient."""
        if context.allowed is None and (taped := self._item_on_tape(index)) is not None:
            return taped
        if not self._stays_in_graph():
            return reads.read(self).item(*index)
        if not index and self._handle.spec.size != 1:
            raise ValueError(f"item: shape {self.shape} is not one number; give an index")
        where = varargs(index) if index else (0,) * self.ndim
        element = self[where] if type(where) is tuple else self.flat[where]
        if element.dtype == np.uint64:
            return whole_number(element)
        return element.astype(type(element.dtype.type(0).item()), copy=False)._as_number()

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers, as from `item`."""
        if not self._stays_in_graph():
            return reads.read(self).tolist()
        if not self._dims:
            return self.item()
        return list(map(Var.item if self.ndim == 1 else Var.tolist, glue.rows(self)))

    def sync(self) -> Var:
        """Compute the value now. Returns the Var."""
        if not (is_following() and reads.is_traced(self)):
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
        truth = self
        if self._handle.spec.is_inexact and is_compared_by_followed_code():
            truth = dispatch.watched_comparison(np.not_equal, self, 0, self != 0)
        elif self._handle.spec.is_inexact and reads.is_traced(self):
            truth = self != 0  # a guard on this holds more often than one on the value
        else:
            note_test_for(self, 0, sys._getframe(1))
        return bool(self._only_element("bool", reads.peek(truth)))

    def __int__(self) -> int:
        whole = self
        if reads.is_traced(self) and self.dtype.kind == "f" and reads.peek(_fits_int64(self).all()):
            whole = self.astype(np.int64)  # a guard on this holds more often than one on the value
        return int(self._only_element("int", reads.peek(whole)))

    def __index__(self) -> int:
        if self.dtype.kind not in ("biu" if self._is_number else "iu") or self._dims:
            raise TypeError(f"index: a Var of {self.dtype}{self.shape} is not a 0-d integer")
        return int(reads.peek(self, _TO_INDEX))

    @overload
    def __round__(self, ndigits: None = None) -> Var | int: ...
    @overload
    def __round__(self, ndigits: int) -> Var: ...
    def __round__(self, ndigits: int | None = None) -> Var | int:
        rounded = self.round(ndigits or 0)
        return rounded if ndigits is not None or self._dims else whole_number(rounded)

    def __trunc__(self) -> Any:
        return whole_number(self)

    def is_integer(self) -> bool:
        """Whether this one number is whole."""
        return bool(self % 1 == 0)

    def as_integer_ratio(self) -> tuple[int, int]:
        """As for a float. It raises if a gradient would be lost."""
        return float(self).as_integer_ratio()

    def __float__(self) -> float:
        return float(self._only_element("float", reads.convert(self, "float")))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex", reads.convert(self, "complex")))

    # With `Array` here, NumPy's stubs would claim `array @ var` for themselves, as an ndarray.
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[np.generic]:
        # In `csr @ var`, SciPy first converts `var`. An object array makes it return
        # NotImplemented, so Python calls `Var.__rmatmul__`.
        if protocols.is_in_sparse_operator(sys._getframe().f_back):
            return np.empty((), object)
        if self.dtype.kind in "iu":
            reads.peek(self, _TO_INDEX)
        value = reads.convert(self, "asarray")
        # Compiled code may ask for a writable buffer, or walk a broadcast gradient by pointer.
        return np.array(value, dtype, copy=copy is not False)

    def __dlpack__(self, **options: Any) -> Any:
        value = reads.convert(self, "__dlpack__")
        # Some consumers ignore the read-only flag, so memory is shared only on request.
        return (value if options.get("copy") is False else value.copy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)  # the CPU

    def __repr__(self) -> str:
        if is_following():
            return self._text(repr(self._shown()))
        if self._handle.flags & reads.TRACED:
            return f"Var(<traced>, shape={self.shape}, dtype={self.dtype})"
        return "Var" + repr(glue.value(self)).removeprefix("array").replace("\n  ", "\n")

    def __str__(self) -> str:
        is_hidden = self._handle.flags & reads.TRACED and not is_following()
        return repr(self) if is_hidden else self._text(str(self._shown()))

    def __format__(self, format_spec: str) -> str:
        if not format_spec:
            return self.__str__()
        value = glue.value(self) if is_following() else reads.peek(self)
        return self._text(format(self._only_element("format", value), format_spec))

    def _text(self, text: str) -> str:
        if reads.is_traced(self):
            text = text_of_traced(text)
        if self._handle.spec.is_inexact and is_following() and reads.is_differentiated(self):
            note_written(text)
        return text

    # ---- History ----

    def detach(self) -> Var:
        """A new Var with this value and no history."""
        return twin(self, lib.HG_DETACH)

    def stop_grad(self) -> Var:
        """Let no gradient reach this Var or pass through it. Acts in place and returns the Var."""
        handle = self._handle
        handle.is_marked = True
        if (inner := off_tape(self)) is not None:
            lib.hg_stop_grad(inner._handle)
        lib.hg_stop_grad(handle)
        glue.drain()
        return self

    def start_grad(self) -> Var:
        """Undo `stop_grad` for ops built from now on. Returns the Var."""
        return self._become(self.detach()) if self.is_stop_grad() else self

    def is_stop_grad(self) -> bool:
        """Whether `stop_grad` is in force."""
        return bool(self._handle.flags & lib.HG_STOPPED)

    def assign(self, value: VarLike) -> Var:
        """Point this Var at `value`. Gradients flow through to it. Returns the Var."""
        return as_array(self._become(dispatch.assigned_value("assign", self, value)))

    def update(self, value: VarLike) -> Var:
        """Point this Var at `value` and drop the history, as a training step does."""
        new = dispatch.assigned_value("update", self, value).detach()
        return as_array(self._become(new.stop_grad() if self.is_stop_grad() else new))

    def _write(self, fresh: Var) -> Var:
        """Take a new value for every element, as `out=` does. Views see it."""
        if self._memory is None:
            return self._become(fresh)
        layout = self._layout
        if not layout.flags.writeable:
            raise ValueError("assignment destination is read-only")
        self._memory.write(layout, fresh)
        self._earlier = None
        return self

    def _become(self, fresh: Var) -> Var:
        """Take over the value of a Var that nobody else holds, and leave any views behind."""
        if reads.recordings:
            self._require_own_recording(self)
        old, self._handle = self._handle, fresh._handle
        if old.is_marked:
            self._inherit(old)
        return self

    def _require_own_recording(self, holder: Any) -> None:
        """Before a write: save the old value if the recording will be undone, or else refuse to
        change what is older than the recording. A loop's body is recorded only once."""
        recording, (undone, old_values) = reads.current_recording(), context.undone
        if recording and undone == lib.hg_recording():
            old_values.setdefault(id(holder), (holder, of_handle(self._handle)))
        elif recording and lib.hg_serial_of(self._handle) < lib.hg_recording():
            raise assignment_to_capture(recording.op, self.name())

    def _inherit(self, old: Handle) -> None:
        """Carry over the name of the previous value, and any compiled function's capture of it."""
        if captures and (capture := captures.pop(old, None)):
            capture.var = self
        if name := take_text(lib.hg_get_name(old)):
            self.name(name)

    @overload
    def name(self) -> str: ...
    @overload
    def name(self, name: str) -> Var: ...
    def name(self, name: str | None = None) -> str | Var:
        """Get the name, or set it and return the Var."""
        handle = self._handle
        if name is None:
            return take_text(lib.hg_get_name(handle))
        if not isinstance(name, str):
            raise TypeError(f"name: a name must be a string, not {name!r}")
        handle.is_marked |= bool(name)
        checked(lib.hg_set_name(handle, name.encode()))
        return self

    # ---- Copies ----

    def copy(self, order: str = "C") -> Self:
        """A new Var with this value, that gradients flow through and that shares no memory."""
        return self._apply(np.copy, (self, order or "C"), {}) if self._is_array else twin(self)  # type: ignore[return-value]

    def __copy__(self) -> Var:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Var:
        """A copy that keeps its gradient inside a transform, and elsewhere has no history."""
        if is_following() or reads.is_transformed(self):
            return self.copy("K").name(self.name())
        copy: Var = _pickling.var_v1(*self._fields("deepcopy"))
        copy._is_array = self._is_array
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        """The value, the name and `stop_grad`, but no history."""
        return _pickling.var_v1, self._fields("pickle")

    def _fields(self, conversion: str) -> tuple[str, Dims, bytes, str, bool]:
        value = reads.convert(self, conversion)
        return value.dtype.str, value.shape, value.tobytes(), self.name(), self.is_stop_grad()


VarLike: TypeAlias = ArrayLike | Var

glue.configure("var_type", Var)
glue.configure("identity", _IDENTITY.address)
tree.USUAL_LEAVES.add(Var)

# Put shortcuts in front of the commonest methods.
for _name, _way, _rule in (
    *(
        (f"__{prefix}{name}__", way, rule)
        for name, rule in {
            "add": "add",
            "sub": "subtract",
            "mul": "multiply",
            "truediv": "divide",
        }.items()
        for prefix, way in (
            ("", "operator"),
            ("r", "reflected operator"),
            ("i", "in-place operator"),
        )
    ),
    ("__neg__", "unary operator", "negative"),
    ("__abs__", "unary operator", "absolute"),
    ("__pow__", "square", "square"),
    ("sum", "sum", "sum"),
    ("__matmul__", "product", "matmul"),
    *((f"__{way}__", way, "identity") for way in ("getitem", "setitem", "array_ufunc")),
):
    setattr(Var, _name, glue.Shortcut(_way, getattr(Var, _name), rule_named(_rule).address))
if not TYPE_CHECKING:
    Var.T = property(glue.Shortcut("transpose", Var.T.fget), doc=Var.T.__doc__)
    for _name in ("real", "imag"):
        _part = getattr(Var, _name)
        setattr(Var, _name, _part.getter(glue.Shortcut("attribute", _part.fget)))


def _has_hooks() -> bool:
    """Whether the caller's caller is bytecode with hooks in it."""
    return glue.Shortcut in map(type, sys._getframe(2).f_code.co_consts)


def of_handle(handle: Handle) -> Var:
    var = Var.__new__(Var)
    var._handle = handle
    return var


def off_tape(var: Var) -> Var | None:
    """If `var` came from a tape, unroll that and return the Var that the unrolled ops read."""
    if not var._handle.flags & lib.HG_EXPORTED:
        return None
    if (tape := glue.exporter_of(var)) is not None:
        tape.unroll()
    return glue.unrolled(var)


def within(memory: Any, layout: Array) -> Var:
    """The Var whose elements are those of `layout` in a memory."""
    return Var.__new__(Var)._join(memory, layout)


class Capture:
    """A Var that a compiled function uses, followed through assignments.

    A trace finds only its handle. `var` is a twin of that Var until the first assignment shows
    which Var it is.
    """

    def __init__(self, handle: Handle) -> None:
        self.var = of_handle(handle)
        handle.is_marked = True


captures: weakref.WeakValueDictionary[Handle, Capture] = weakref.WeakValueDictionary()


class CapturedAssignmentError(LostGradientError):
    """A recorded function has written into a Var that was there before it."""


def assignment_to_capture(op: str, name: str) -> TypeError:
    return CapturedAssignmentError(
        f"{op}: at {user_site()} the function writes into an array that it captured"
        f"{name and f' ({name})'}, which a recording cannot do; write into a copy, return that, "
        "and assign it outside"
    )


def identity(x: Var) -> Var:
    """A new Var with the value of `x`, that gradients flow through."""
    return own(lib.hg_identity, _IDENTITY.native, x._handle, 0)


def twin(x: Var, options: int = 0) -> Var:
    """An `identity` that is also an array, a scalar or a Python number, as `x` is."""
    copy = own(lib.hg_identity, _IDENTITY.native, x._handle, options)
    copy._is_array = x._is_array
    return copy._as_number() if x._is_number else copy


def as_array(fresh: Var) -> Var:
    """Mark a result that NumPy gives as an array even if it has no axes."""
    fresh._is_array = True
    return fresh


def python_number(var: Var) -> Any:
    """A 0-d Var as a Python number. Integers and truth values have no gradient, so they become
    plain numbers unless they are traced or tainted."""
    if (taped := glue.number_on_tape(var, True)) is not None:
        return taped
    is_kept = var._handle.spec.is_inexact or reads.is_unknown(var)
    return var._as_number() if is_kept else glue.value(var).item()


def _fits_int64(var: Var) -> Var:
    return abs(var.astype(np.float64, copy=False)) < 2.0**63


def whole_number(var: Var) -> Any:
    """`int` of a Var with no axes."""
    if not reads.is_unknown(var):
        return int(glue.value(var))
    assumptions = reads.current_assumptions()
    may_not_fit = (var.dtype.kind == "f" or var.dtype == np.uint64) and not reads.is_tainted(var)
    if assumptions and may_not_fit:
        if assumptions.can_record_again and not reads.peek(_fits_int64(var), A_CHECK):
            return int(reads.peek(var))  # the number is too large for int64, or `int` raises
        if assumptions.checks_errors:
            site = f"`int` (of 64 bits here) at {user_site()}"
            assumptions.add(_fits_int64(var), Check.of(site, [OverflowError, ValueError]))
    return var.astype(np.int64)._as_number()
