"""The memory that a Var shares with its views. Its contents are a Var.

native/python/vars.h has the fields. The glue serves the usual reads and writes by itself.
"""

from __future__ import annotations

import weakref
from typing import Any

from .._graph.context import is_following
from .._graph.engine import glue
from .._graph.spec import Array, overlap
from .._graph.var import Var, identity
from .._ops.indexing import copy_of, store_at
from .._ops.views import in_shape
from .placement import Geometry, Placement, locate


def geometry_of(array: Array) -> Geometry:
    return array.shape, array.strides, array.itemsize


class Memory(glue.MemoryBase):
    # These are set only if it is adopted, which changes its class. See adoption.py.
    __slots__ = ("_geometry", "_owner", "mark", "old_values")
    _geometry: Geometry
    _owner: weakref.ref[Array]
    mark: object
    old_values: Array | None

    def geometry(self) -> Geometry:
        return geometry_of(self.root)

    def place(self, layout: Array) -> Placement:
        offset = glue.address_of(layout) - self.address
        may_write_twice = 0 in layout.strides and layout.flags.writeable
        return locate(self.geometry(), offset, geometry_of(layout), may_write_twice)

    def read(self, layout: Array) -> Var:
        return self.place(layout).read(self.contents)

    def write(self, layout: Array, value: Var) -> None:
        """Write `value` into the elements of `layout`. It has the layout's shape and dtype, and
        nobody else holds it."""
        self.replace(self.place(layout).write(self.contents, value), layout)

    def replace(self, contents: Var, written: Array) -> None:
        """Set new contents, and put the readers of the written elements out of date.

        The other readers keep their values, so that `jt.grad(y, view)` still finds them. But such a
        value keeps the old contents alive, and costs the write a copy, so followed code lets go of
        them too.
        """
        is_thrifty, changed = is_following(), []
        for reader in self.readers(None if is_thrifty else written):
            old = reader._handle
            may_stay = (old.is_marked or not is_thrifty) and reader._memory is self
            if not may_stay or overlap(reader._layout, written):
                changed.append((reader, old))
        self.contents._require_own_recording(self)
        old, self.contents._handle = self.contents._handle, contents._handle
        for reader, handle in changed:
            reader._forget_handle()
            reader._earlier = None if is_thrifty else handle
        for holder, handle in (*changed, (self.contents, old)):
            if handle.is_marked:
                holder._inherit(handle)


class SelectedMemory(Memory):
    """The part of an array that integer Vars select. NumPy would have plain integers, and give a
    view. Its readers are listed with those of the array."""

    __slots__ = ("base", "key")

    def __init__(self, base: Var, key: Any, root: Array) -> None:
        super().__init__(None, root, base._memory)
        self.base, self.key = base, key

    def read(self, layout: Array) -> Var:
        return self.place(layout).read(copy_of(self.base, self.key))

    def write(self, layout: Array, value: Var) -> None:
        part = self.place(layout).write(copy_of(self.base, self.key), value)
        self.base._write(identity(store_at(self.base, self.key, in_shape(part, self.root.shape))))


glue.configure("memory_type", Memory)
