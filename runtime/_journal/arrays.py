"""The arrays outside a call: which of their elements it has read, and what those were."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._array.adoption import root_of
from .._graph.engine import glue
from .._graph.spec import Array
from .positions import Position, position

if TYPE_CHECKING:
    from .._transforms.outside_inputs import StandIns

# An array is guarded as a whole if it is this small, or once so many parts of it have been read.
_SMALL_BYTES = 1 << 15
_MOST_PARTS = 16  # or one for each _SMALL_BYTES of the array, if that is more
# What a guard that picks elements costs: for each byte, relative to comparing it, and for each
# pick, in bytes.
_COST_OF_PICKING, _BYTES_A_PICK = 16, 1024


class Reading(NamedTuple):
    """A part of an outside array that the call has read, with a copy from that moment."""

    view: Array  # with its axes in the order of memory
    copy: Array
    position: Position

    def is_current(self) -> bool:
        return glue.has_contents(self.view, self.copy)


def is_array(value: Any) -> bool:
    """Whether the value really is an ndarray. Our imitations of arrays fool `isinstance`."""
    return issubclass(type(value), np.ndarray)


def _plain_view(array: Array) -> Array:
    """A view as a plain ndarray, for which no code of a subclass runs."""
    return np.ndarray.view(array, np.ndarray)


class Memory:
    """The reads of one outside array and of all its views."""

    def __init__(self, root: Array, saved: set[int]) -> None:
        self.root, self._saved = root, saved
        # By id: an array on this memory, and a view that keeps its layout as it was.
        self.arrays: dict[int, tuple[Array, Array]] = {}
        self.readings: dict[Any, Reading] = {}
        self.is_read_whole = False
        self.n_picked = 0  # the bytes that `is_worth_a_part` has counted so far
        self.has_known_use = False  # if false, code that the journal does not see may have used it

    def _most_parts(self) -> int:
        return max(_MOST_PARTS, self.root.nbytes // _SMALL_BYTES)

    def is_worth_a_part(self, array: Array, key: Any) -> bool:
        """Whether an index with arrays in it picks so few elements that a guard may do so too."""
        parts = key if type(key) is tuple else (key,)
        is_plain = all(type(x) in (np.ndarray, list, int, slice) for x in parts)
        if self.readings or array.dtype.kind not in "biufc" or not is_plain:
            return False
        self.n_picked += (
            array[key].nbytes + sum(np.asarray(x).nbytes for x in parts) + _BYTES_A_PICK
        )
        return bool(self.n_picked < self.root.nbytes / _COST_OF_PICKING)

    def read(self, array: Array) -> None:
        """Note the elements of a view as they are now."""
        self.has_known_use = True
        if self.is_read_whole or not array.size:
            return
        view, root = _plain_view(array), _plain_view(self.root)
        is_worth_a_part = root.nbytes > max(_SMALL_BYTES, view.nbytes)
        if root.flags.forc and (not is_worth_a_part or len(self.readings) >= self._most_parts()):
            view, self.is_read_whole = root, True
            self._saved.add(id(self.root))
        key = glue.address_of(view), view.shape, view.strides, view.itemsize
        if key not in self.readings:
            view = view.transpose(np.argsort(np.negative(np.abs(view.strides)), kind="stable"))
            self.readings[key] = Reading(view, view.copy(), position())

    def nbytes(self) -> int:
        return sum(reading.copy.nbytes for reading in self.readings.values())

    def has_changed(self) -> bool:
        return not all(reading.is_current() for reading in self.readings.values())

    def restore(self) -> None:
        for reading in reversed(self.readings.values()):
            if not reading.is_current():
                reading.view[...] = reading.copy

    def guards(self) -> list[Any]:
        """The layouts come first: after a `resize`, the views would point into freed memory."""
        layouts = [(glue.has_layout, pair, True) for pair in self.arrays.values()]
        return layouts + [(glue.has_contents, each[:2], True) for each in self.readings.values()]


class Arrays:
    def __init__(self) -> None:
        self.memories: dict[int, Memory] = {}  # by the id of the root
        self.saved: set[int] = set()  # the ids of the roots that have been read whole
        self.stand_ins: StandIns | None = None

    def mark(self, array: Array) -> Memory:
        root = root_of(array)
        if (memory := self.memories.get(id(root))) is None:
            memory = self.memories[id(root)] = Memory(root, self.saved)
        memory.arrays[id(array)] = array, _plain_view(array)
        return memory

    def memory_of(self, array: Array) -> Memory | None:
        """None for an array that the call has made."""
        return self.memories.get(id(root_of(array))) if self.memories else None

    def keeps_changing(self, value: Any) -> bool:
        return self.stand_ins is not None and self.stand_ins.has(value)

    def input_for(self, value: Any, meets_traced_value: bool = False) -> Any:
        """The input of the plan that stands for an array, or else the value itself. A large array
        that would only be copied into the plan is better passed to it than compared."""
        is_varying = self.keeps_changing(value)
        is_large = meets_traced_value and type(value) is np.ndarray and value.nbytes > _SMALL_BYTES
        # Plans gain from knowing their indices and masks.
        if not (is_varying or (is_large and value.dtype.kind in "fc")):
            return value
        memory = self.memory_of(value)
        if memory is None or (memory.has_changed() if is_varying else memory.readings):
            return value
        var = self.stand_ins and self.stand_ins.var_for(value)
        memory.has_known_use |= var is not None
        return value if var is None else var
