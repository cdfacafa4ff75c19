"""Real arrays that Vars are written into.

In followed code, an array that depends on no input stays real. When a Var is written into one, its
memory is *adopted*: the contents move into a Var, and the hooks send each later use there. For code
without hooks the array moves into a class that does the same, and its own numbers become NaN.
When no transform needs their history any more, the array gets its values back.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .._graph import dispatch, reads, refusals, tree
from .._graph.context import BOTH_MODES, FOLLOWING, as_scope, context
from .._graph.convert import adopted, snapshot
from .._graph.engine import glue, lib
from .._graph.foreign import AdoptedArray
from .._graph.refusals import GIVE_A_RULE, LostGradientError
from .._graph.sites import user_site
from .._graph.spec import DTYPE_CODES, Array, overlap, real_dtype
from .._graph.var import Var, as_array, identity, within
from .borrowed import Loan, is_private
from .memory import Memory
from .placement import Geometry

PLAIN_ARRAYS = (np.ndarray, AdoptedArray)

# What an adopted array's own memory is filled with: a NaN with a payload, which arithmetic hands on
# and single precision keeps.
_FILLING_BITS = 0x7FFE_A5A0_0000_0000
_FILLING = np.array(_FILLING_BITS, np.uint64).view(float)

_running: dict[object, bool] = {}  # the marks of the calls in progress, on any thread
_loans: dict[int, Loan] = {}  # by the id of the object that owns the memory


def call_following(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function as followed code. Any refusal that it catches is raised again."""
    mark, noting = glue.new_mark(), refusals.noting()
    entries = (context, "mark", mark), (context, "allowed", None), (_running, mark, True), noting
    noted = noting[-1]
    try:
        with glue.Scope(BOTH_MODES, FOLLOWING, 0, entries):
            result = glue.call_marked(mark, function, *args)
        if noted:
            refusals.raise_swallowed(noted)
    except (LostGradientError, ValueError) as error:
        refusals.pass_on(error)
        raise
    finally:
        noted.clear()  # their tracebacks lead back to this frame
        ended = _end_loans(mark) if _loans else ()
    for loan in ended:
        if loan.outlives_call():
            kind = "that outlives the call of a compiled, mapped or looped function"
            refusal: Any = _refusal(loan.site, kind, "make the array inside it with np.array")
            refusal.obstacle = f"at {loan.site}, it writes a result into an array that outlives it"
            raise refusal
    if adopted:
        give_back_survivors()
    return result


def _end_loans(mark: object) -> list[Loan]:
    """End the loans of the call with this mark. Returns those that hold traced values, whose arrays
    get their old contents back."""
    ended = [_loans.pop(key) for key, loan in list(_loans.items()) if loan.mark is mark]
    traced = [
        x for x in ended if any(reads.is_unknown(adopted[id(y)].contents) for y, _ in x.arrays)
    ]
    for loan in ended:
        for root, old in loan.arrays:
            adopted[id(root)].old_values = old
            if loan in traced:
                _release(root)
        if loan in traced:
            loan.restore()
    return traced


def require_no_filling(op: str, values: Array) -> None:
    """Raise if a result has the NaN that adopted arrays are filled with. Code without hooks has
    then computed it from such an array's own memory."""
    if values.dtype.kind not in "fc" or not (is_nan := np.isnan(values.real)).any():
        return
    if (np.abs(values.real[is_nan].astype(float)).view(np.uint64) == _FILLING_BITS).any():
        raise LostGradientError(
            f"{op}: at {user_site()}, compiled code has read the memory of an array that depends "
            "on an input, and found only NaN there; put jt.by_differences around that step, or "
            + GIVE_A_RULE
        )


def _release(root: Array) -> None:
    adopted.pop(id(root), None)
    glue.set_class(root, False)


def _refusal(site: str, kind: str, fix: str) -> Exception:
    return LostGradientError(
        f"setitem: at {site} a value that depends on an input is written into an "
        f"array {kind}, which cannot keep its gradient; {fix}, pass it as an argument, or "
        "wrap the code that writes it in jt.primitive or jt.numpy_code"
    )


def _base_of(holder: Any, array: Array) -> Any:
    if type(holder) is np.nditer:
        with contextlib.suppress(ValueError):  # it has been closed
            shared = (x for x in holder.operands if overlap(x, array))
            return next(shared, None)
    return holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)


def _last_bases(array: Array) -> tuple[Array, Any]:
    """The last array among its bases, and the last object of all. `as_strided` and Cython put
    other objects between arrays."""
    root = owner = array
    base: Any = array.base
    while base is not None:
        owner = base
        if isinstance(base, np.ndarray):
            root = base
        below = _base_of(base, root)
        base = None if below is base else below  # a Cython array is its own base
    return root, owner


def root_of(array: Array) -> Array:
    """The array that stands for all of its memory."""
    root, owner = _last_bases(array)
    loan = _loans.get(id(owner)) if _loans else None
    return root if loan is None else loan.root_for(root)


def is_adopted(array: Array) -> bool:
    return bool(adopted) and id(root_of(array)) in adopted


def is_new(array: Array) -> bool:
    """Whether the innermost followed call has made the array."""
    return context.mark is not None and glue.mark_of(root_of(array)) is context.mark


def is_adoptable(array: Array) -> bool:
    return is_new(array) and root_of(array).dtype in DTYPE_CODES


def can_borrow(array: Array) -> bool:
    """Whether it can be adopted although the call may not have made it. See borrowed.py."""
    root, owner = _last_bases(array)
    return context.mark is not None and root.dtype in DTYPE_CODES and is_private(root, owner)


def site_of_a_loan() -> str | None:
    """Where a running call has written into an array from before it, if any has."""
    return next((loan.site for loan in _loans.copy().values()), None)


def _borrow(root: Array) -> None:
    _, owner = _last_bases(root)
    _loans.setdefault(id(owner), Loan(owner, context.mark)).add(root)


@as_scope
def undoing_writes() -> Iterator[None]:
    """Let the recording in progress use captured arrays as work space."""
    old_values: dict[int, tuple[Any, Var]] = {}
    try:
        with glue.Scope(entries=((context, "undone", (lib.hg_recording(), old_values)),)):
            yield
    finally:
        for holder, old in reversed(old_values.values()):
            put_back(holder, old)


def put_back(holder: Any, old: Var) -> None:
    """Give a Var that is no view, or a memory, the value that it had."""
    memory = holder._memory if isinstance(holder, Var) else holder
    (memory.contents if memory else holder)._handle = old._handle
    for reader in memory.readers(None) if memory else ():
        reader._forget_handle()


class AdoptedMemory(Memory):
    """The memory of an adopted array. It holds the array weakly, and leaves `adopted` when the
    array is freed."""

    __slots__ = ()
    n_filled = 0  # how many arrays have been filled with NaN so far

    @classmethod
    def of_array(cls, root: Array) -> None:
        cls._adopt(Memory(snapshot(root), root))

    @classmethod
    def _adopt(cls, memory: Any) -> None:
        """Adopt the root of a memory. It may be a Var's memory, whose root is a real array too."""
        owner = root_of(memory.root)
        key = id(owner)
        memory._geometry, memory.mark, memory.old_values = memory.geometry(), context.mark, None
        # The callback runs no bytecode, where Ctrl-C would be swallowed.
        memory._owner = weakref.ref(owner, partial(adopted.pop, key))
        if owner.dtype.kind in "fc":  # compiled code must not see plausible numbers
            owner[...] = _FILLING
            AdoptedMemory.n_filled += 1
        memory.__class__, memory.root = cls, None
        adopted[key] = memory
        glue.set_class(owner, True)

    def geometry(self) -> Geometry:
        return self._geometry

    def give_back(self) -> None:
        """End the adoption, and write the values into the array. If they cannot be computed, an
        array from before the call gets its old ones."""
        if (root := self._owner()) is None:
            return
        try:
            values = reads.convert(self.contents, "an array that outlives a call")
        except Exception:
            if self.old_values is None:
                raise
            values = self.old_values
        _release(root)
        shape, strides, _ = self._geometry  # the root may have been given another shape since
        np.lib.stride_tricks.as_strided(root, shape, strides)[...] = values.reshape(shape)


def real_array(var: Var, keeps_traced: bool = False) -> Array:
    """A plain ndarray on the memory of a Var, for code that takes no other class. Integers and
    truth values have no gradient, so they are copied, unless traced ones are to stay so."""
    if not (var._handle.spec.is_inexact or (keeps_traced and reads.is_unknown(var))):
        return as_array(identity(var))._like_model(reads.peek(var))  # type: ignore[no-any-return]
    array = var if var._is_array else as_array(identity(var))
    layout, memory = array._layout, array._memory
    root = root_of(layout)
    if type(memory) is Memory and root.flags.owndata and root.flags.writeable:
        AdoptedMemory._adopt(memory)
    elif type(memory) is not RealMemory and adopted.get(id(root)) is not memory:
        return real_array(as_array(identity(array)), keeps_traced)
    return np.ndarray.view(layout, np.ndarray)


def adopt_if_new(array: Array) -> bool:
    """Adopt a real array that the call has made, before the tape writes into it. Returns False for
    any other, which is left to `RealMemory.write`."""
    root = root_of(array)
    can_adopt = is_adoptable(root) and root.flags.c_contiguous and array.flags.writeable
    if can_adopt and id(root) not in adopted:
        AdoptedMemory.of_array(root)
    return can_adopt


def give_back_survivors() -> None:
    """An array that outlives its call gets its values, once no transform needs their history."""
    for memory in list(adopted.values()) if adopted else ():
        if memory.mark not in _running and not reads.is_transformed(memory.contents):
            with contextlib.suppress(Exception):  # reading it will raise the same error
                memory.give_back()


reads.after_differentiating.append(give_back_survivors)


def _require_same_dtype(memory: Memory, array: Array) -> None:
    own, dtype = memory.contents.dtype, array.dtype
    if real_dtype(dtype) != real_dtype(own):
        raise LostGradientError(
            f"view: at {user_site()} an array of {own} that depends on an input is used as "
            f"{dtype}; keep such values in an array of their own"
        )


class RealMemory(Memory):
    """The memory of a real array that was not adopted when a Var was laid over it. A write adopts
    it if the value needs that."""

    __slots__ = ()

    def read(self, layout: Array) -> Var:
        return snapshot(layout)

    def write(self, layout: Array, value: Var) -> None:
        root = self.root
        if id(root) not in adopted:
            is_constant = not (value._handle.spec.is_inexact or reads.is_unknown(value))
            if is_constant or not is_adoptable(root):
                if is_constant or not (can_borrow(root) and reads.is_transformed(value)):
                    layout[...] = self._as_constant(value)
                    return
                _borrow(root)
            AdoptedMemory.of_array(root)
        _require_same_dtype(adopted[id(root)], layout)
        adopted[id(root)].write(layout, value)

    def _as_constant(self, value: Var) -> Array:
        if not reads.is_transformed(value):
            return reads.convert(value, "setitem")
        if self.root.dtype in DTYPE_CODES:
            kind = "whose memory is shared, as that of a mapped file is"
            fix = "copy it with np.array"
        else:
            kind, fix = f"of dtype {self.root.dtype}", "use a plain array of floats"
        raise _refusal(user_site(), kind, fix)


@dispatch.implements(dispatch.var_in)
def var_in(array: Any) -> Var | None:
    is_array = issubclass(type(array), np.ndarray)  # our imitations of arrays fool `isinstance`
    memory = adopted.get(id(root_of(array))) if adopted and is_array else None
    if memory is None:
        return None
    _require_same_dtype(memory, array)
    return within(memory, without_class(array))


def without_class(array: Array) -> Array:
    """A view as a plain ndarray, for which no code of a subclass runs."""
    return array if type(array) in PLAIN_ARRAYS else np.ndarray.view(array, np.ndarray)


def over(array: Array) -> Var:
    """A Var whose reads and writes are those of a real array."""
    array = without_class(array)
    var = var_in(array)
    return within(RealMemory(None, root_of(array)), array) if var is None else var


def is_subclassed(value: Any) -> bool:
    """Whether it is an ndarray of a class with a behaviour of its own."""
    kind = type(value)
    return kind not in PLAIN_ARRAYS and issubclass(kind, np.ndarray)


def lift(value: Any) -> Any:
    """An adopted plain array as a Var. Anything else stays as it is."""
    var = var_in(value) if adopted and type(value) in PLAIN_ARRAYS else None
    return value if var is None else var


# ---- An adopted array in code without hooks ----


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: Array, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree.replace_leaves(lift, (args, kwargs))
        if name == "__array_function__":
            args = args[0], [kind for kind in args[1] if kind is not AdoptedArray], *args[2:]
        var = over(self)
        result = getattr(var, name)(*args, **kwargs)
        return self if result is var else result

    return method


for _name, _member in vars(np.ndarray).items():
    if callable(_member) and getattr(Var, _name, None) is not getattr(object, _name, None):
        if _name not in ("__new__", "__hash__", "__len__", "__init__", "__sizeof__"):
            setattr(AdoptedArray, _name, _forwarding(_name))
    elif _name in ("T", "data", "flat", "imag", "mT", "real", "ctypes"):
        setattr(AdoptedArray, _name, property(lambda self, name=_name: getattr(over(self), name)))  # type: ignore[misc]
