"""NumPy's memory, with contents that are Vars.

A tracked array that has views keeps a `layout`: a real ndarray, of which only the address, shape
and strides count. So NumPy itself decides what is a view, and of which elements.

Arrays that depend on no input stay real. When a tracked value is written into one, its memory is
*adopted*: the contents move into a Var, and the hooks send each later use there.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._graph import reads
from .._graph.convert import snapshot
from .._graph.engine import glue, lib
from .._graph.refusals import LostGradientError
from .._graph.sites import user_site
from .._graph.spec import DTYPE_CODES, Array, real_dtype
from .._graph.var import Var
from .._ops.indexing import copy_of, store_at
from .._ops.views import in_shape
from .borrowed import Loan, is_private
from .placement import WHOLE, Placement, locate

adopted: dict[int, AdoptedMemory] = {}  # by the id of the array that owns it
_running: dict[object, bool] = {}  # the marks of the calls in progress, on any thread
_loans: dict[int, Loan] = {}  # by the id of the object that owns the memory


class _ThreadState(threading.local):
    mark: object = None  # of the arrays that the innermost call has made
    undone_recording = 0  # the recording whose writes are to be undone
    overwritten: dict[int, tuple[Any, Var]]  # in it: each holder of contents, with what it had


_thread = _ThreadState()


def call_owning_new_arrays(function: Callable[..., Any], *args: Any) -> tuple[Any, bool]:
    """Only the arrays that are made meanwhile can be adopted. With the result comes whether any of
    them still is."""
    mark = glue.new_mark()
    with glue.Scope(entries=((_thread, "mark", mark), (_running, mark, True))):
        try:
            result = glue.call_marked(mark, function, *args)
        finally:
            ended = _end_loans(mark) if _loans else []
    for loan in ended:
        if loan.outlives_call():
            kind = "that was made outside the call, or by compiled code and outlives the call"
            raise _refusal(loan.site, kind, "make the array inside the function with np.array")
    if not adopted:
        return result, False
    give_back_survivors()
    return result, any(memory.mark is mark for memory in list(adopted.values()))


def _end_loans(mark: object) -> list[Loan]:
    ended = [_loans.pop(key) for key, loan in list(_loans.items()) if loan.mark is mark]
    for loan in ended:
        for key in loan.restore():
            adopted.pop(key, None)
    return ended


def _refusal(site: str, kind: str, fix: str) -> Exception:
    return LostGradientError(
        f"differentiable: at {site} a value that depends on an input is written into an "
        f"array {kind}, which cannot keep its gradient; {fix}, pass it as an argument, or "
        "wrap the code that writes it in jt.primitive or jt.numpy_code"
    )


def _last_bases(array: Array) -> tuple[Array, Any]:
    """The last array among its bases, and the last object of all. `as_strided` and Cython put
    other objects between arrays."""
    root = owner = array
    base: Any = array.base
    while base is not None:
        owner = base
        if isinstance(base, np.ndarray):
            root = base
        below = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
        base = None if below is base else below  # a Cython array is its own base
    return root, owner


def root_of(array: Array) -> Array:
    """The array that stands for all of its memory."""
    root, owner = _last_bases(array)
    loan = _loans.get(id(owner)) if _loans else None
    return root if loan is None else loan.root_for(root)


def is_adopted(array: Array) -> bool:
    return id(array if array.base is None else root_of(array)) in adopted


def is_new(array: Array) -> bool:
    """Whether the innermost call has made it."""
    return _thread.mark is not None and glue.mark_of(root_of(array)) is _thread.mark


def is_adoptable(array: Array) -> bool:
    return is_new(array) and root_of(array).dtype in DTYPE_CODES


def can_borrow(array: Array) -> bool:
    """Whether it can be adopted without a mark. See borrowed.py."""
    root, owner = _last_bases(array)
    return _thread.mark is not None and root.dtype in DTYPE_CODES and is_private(root, owner)


def _borrow(root: Array) -> None:
    _, owner = _last_bases(root)
    _loans.setdefault(id(owner), Loan(owner, _thread.mark)).add(root)


@contextlib.contextmanager
def undoing_writes() -> Iterator[None]:
    """Let the recording in progress use captured arrays as work space."""
    outer = _thread.undone_recording, getattr(_thread, "overwritten", {})
    _thread.undone_recording, _thread.overwritten = lib.hg_recording(), {}
    try:
        yield
    finally:
        for holder, contents in reversed(_thread.overwritten.values()):
            holder._restore(contents)
        _thread.undone_recording, _thread.overwritten = outer


def before_recorded_write(holder: Any, contents: Var) -> None:
    """The body of a loop is recorded once, so it cannot change what was there before it."""
    recording = reads.current_recording()
    if recording and _thread.undone_recording == lib.hg_recording():
        _thread.overwritten.setdefault(id(holder), (holder, contents))
    elif recording and lib.hg_serial_of(contents._handle) < lib.hg_recording():
        raise LostGradientError(
            f"{recording.op}: at {user_site()} the function writes into an array that it captured, "
            "which a recording cannot do; write into a copy, and return that"
        )


class Memory:
    """`var` has the contents of the array that owns it, in its shape or a reshape of that."""

    __slots__ = ("_address", "_address_in_c_order", "_geometry", "var")

    def __init__(self, var: Var, root: Array) -> None:
        self.var = var
        self._address = glue.address_of(root)
        # The glue serves the usual reads and writes of such memory by itself.
        self._address_in_c_order = self._address if root.flags.c_contiguous else None
        self._geometry = root.shape, root.strides, root.itemsize

    def _place(self, layout: Array) -> Placement:
        offset = glue.address_of(layout) - self._address
        strides = layout.strides
        may_write_twice = 0 in strides and layout.flags.writeable
        own = layout.shape, strides, layout.itemsize
        return locate(self._geometry, offset, own, may_write_twice)

    def is_whole(self, layout: Array) -> bool:
        return getattr(self._place(layout), "inner", None) is WHOLE

    def read(self, layout: Array) -> Var:
        return self._place(layout).read(self.var)

    def write(self, layout: Array, value: Var) -> None:
        if reads.recordings:
            before_recorded_write(self, self.var)
        self.var = self._place(layout).write(self.var, value)

    def _restore(self, contents: Var) -> None:
        self.var = contents


class SelectedMemory(Memory):
    """The part of an array that traced integers select, which is a view in NumPy."""

    __slots__ = ("_base", "_key")

    def __init__(self, base: Any, key: Any, var: Var, root: Array) -> None:
        super().__init__(var, root)
        self._base, self._key = base, key

    def read(self, layout: Array) -> Var:
        return self._place(layout).read(copy_of(self._base._read(), self._key))

    def write(self, layout: Array, value: Var) -> None:
        whole = self._base._read()
        part = self._place(layout).write(copy_of(whole, self._key), value)
        shape, _, _ = self._geometry
        self._base._write(store_at(whole, self._key, in_shape(part, shape)))


class AdoptedMemory(Memory):
    __slots__ = ("_root", "mark")

    def __init__(self, root: Array) -> None:
        super().__init__(snapshot(root), root)
        key, registry = id(root), adopted
        self._root = weakref.ref(root, lambda _: registry.pop(key, None))
        self.mark = _thread.mark
        if root.dtype.kind in "fc":  # code that has no hooks must not see plausible numbers
            self._real_memory(root)[...] = np.nan
        adopted[key] = self

    def _real_memory(self, root: Array) -> Array:
        """The root may have been given another shape since."""
        shape, strides, _ = self._geometry
        return np.lib.stride_tricks.as_strided(root, shape, strides)

    def give_back(self) -> None:
        root = self._root()
        if root is not None:
            values = reads.convert(self.var, "an array that outlives a call")
            real = self._real_memory(root)
            real[...] = values.reshape(real.shape)
            adopted.pop(id(root), None)


def give_back_survivors() -> None:
    """An array that outlives its call gets its values, once no transform needs their history."""
    for memory in list(adopted.values()):
        if memory.mark not in _running and not reads.is_transformed(memory.var):
            with contextlib.suppress(Exception):  # it stays NaN, and reading a result will raise
                memory.give_back()


reads.after_differentiating.append(give_back_survivors)


class RealMemory:
    """That of a real array, whether or not it is adopted at the moment."""

    __slots__ = ("root",)

    def __init__(self, array: Array) -> None:
        self.root = array if array.base is None else root_of(array)

    def is_constant(self) -> bool:
        return id(self.root) not in adopted

    def is_whole(self, layout: Array) -> bool:
        memory = adopted.get(id(self.root))
        return memory is not None and memory.is_whole(layout)

    def _check_dtype(self, layout: Array) -> None:
        if real_dtype(layout.dtype) != real_dtype(self.root.dtype):
            raise LostGradientError(
                f"view: at {user_site()} an array of {self.root.dtype} that holds tracked values "
                f"is used as {layout.dtype}; keep those in an array of their own"
            )

    def read(self, layout: Array) -> Var:
        memory = adopted.get(id(self.root))
        if memory is None:
            return snapshot(layout)
        if layout is not self.root:
            self._check_dtype(layout)
        return memory.read(layout)

    def write(self, layout: Array, value: Var) -> None:
        memory = adopted.get(id(self.root))
        if memory is None and not is_adoptable(self.root):
            if not (can_borrow(self.root) and reads.is_transformed(value)):
                layout[...] = self._as_constant(value)
                return
            _borrow(self.root)
        if layout is not self.root:
            self._check_dtype(layout)
        (memory or AdoptedMemory(self.root)).write(layout, value)

    def _as_constant(self, value: Var) -> Array:
        if not reads.is_transformed(value):
            return reads.convert(value, "setitem")
        if self.root.dtype in DTYPE_CODES:
            kind, fix = "that was made outside the call", "make the array inside the function"
        else:
            kind, fix = f"of dtype {self.root.dtype}", "use a plain array of floats"
        raise _refusal(user_site(), kind, fix)
