"""Arrays outside a compiled function that are inputs of its plan, and so need no guard.

Those are the arrays that have been seen to change between calls, wherever the function computes
with them, and large ones that go straight into an op with a traced value.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._graph import reads
from .._graph.engine import glue
from .._graph.spec import Array
from .._graph.var import Var, as_array, identity
from .._ops.redraws import traced_leaf
from .signature import is_readable

if TYPE_CHECKING:
    from .._journal.slots import Slot
    from .versions import Version


def _can_be_input(value: Any) -> bool:
    """Whether a Var can stand in for the value. An array must be in C or Fortran order, since a Var
    is, and some functions look at the order."""
    return type(value) is np.ndarray and is_readable(value) and (value.ndim < 2 or value.flags.forc)


def _in_c_order(array: Array) -> Array:
    return array.T if array.flags.fnc else array


class OutsideInput(NamedTuple):
    """How a replay gets an array: `read(*arguments)`, if that has the layout of `model`."""

    read: Callable[..., Any]
    arguments: tuple[Any, ...]
    model: Array

    def now(self) -> Array | None:
        try:
            array = self.read(*self.arguments)
        except IndexError:  # its list has shrunk
            return None
        fits = type(array) is np.ndarray and glue.has_layout(array, self.model)
        return _in_c_order(array) if fits else None


class Varying:
    """What a compiled function has learnt of its outside arrays."""

    def __init__(self) -> None:
        self._written: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.rebound: dict[Hashable, Slot] = {}  # the slots that have held one array after another
        # False once the function has used an outside array in a way that a Var cannot serve.
        self.may_be_inputs = True

    def learn_from(self, outdated: Version) -> bool:
        """Note which outside arrays have changed since a version read them. Returns whether any
        has."""
        written = [memory for memory in outdated.memories if memory.has_changed()]
        self._written.update({id(x): x for memory in written for x, _ in memory.arrays.values()})
        rebound = {
            slot.key: slot
            for slot, old in outdated.slots_of_arrays
            if OutsideInput(slot.read, slot.arguments, old).now() is not None
            and slot.value() is not old
        }
        self.rebound.update(rebound)
        return bool(written or rebound)

    def arrays(self) -> list[Any]:
        found = [held() for held in self._written.valuerefs()]
        for key, slot in list(self.rebound.items()):
            try:
                found.append(slot.value())
            except IndexError:
                self.rebound.pop(key, None)
        return found


class _StandIn(NamedTuple):
    array: Array
    leaf: Var  # the input of the recording
    var: Var  # what the function gets
    handle: object  # the handle of `var` until that is written to


class StandIns:
    """The Vars that one recording puts in the place of outside arrays."""

    def __init__(self, varying: Varying) -> None:
        """Call this as the recording starts, so that a loop's body can capture the stand-ins."""
        self._may_add = varying.may_be_inputs
        self._known: dict[Hashable, _StandIn] = {}
        self._varying = {id(x): self._for(x) for x in varying.arrays() if self._allows(x)}
        self.used: dict[int, _StandIn] = {}  # by the id of the leaf

    def _allows(self, array: Any) -> bool:
        return self._may_add and _can_be_input(array)

    def _for(self, array: Array, is_shared: bool = False) -> _StandIn:
        key = (glue.address_of(array), array.shape, array.strides) if is_shared else id(array)
        if key not in self._known:
            leaf = traced_leaf(_in_c_order(array))
            var = as_array(identity(leaf)).T if array.flags.fnc else as_array(identity(leaf))
            self._known[key] = _StandIn(array, leaf, var, var._handle)
        return self._known[key]

    def has(self, array: Any) -> bool:
        return id(array) in self._varying

    def has_any(self, values: Iterable[Any]) -> bool:
        return bool(self._varying) and not self._varying.keys().isdisjoint(map(id, values))

    def var_for(self, array: Any) -> Var | None:
        """The stand-in for an array that keeps changing or is worth a new input, or else None."""
        stand_in = self._varying.get(id(array))
        if stand_in is None:
            recording = reads.current_recording()
            is_outermost = recording is not None and recording.op == "compile"
            if not (is_outermost and self._allows(array) and array.flags.forc):
                return None
            stand_in = self._for(array, is_shared=True)
        self.used[id(stand_in.leaf)] = stand_in
        return stand_in.var

    def is_any_written(self) -> bool:
        return any(each.var._handle is not each.handle for each in self.used.values())
