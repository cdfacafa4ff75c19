"""Adopted arrays that may have been there before the call: older ones, and those on memory that
NumPy did not allocate, such as from `np.frombuffer`, `pickle.loads` or Cython.

Such an array gets its new values after the call. A traced value has none, so then the array gets
its old contents back, and the write is refused if anything still holds its memory.
"""

from __future__ import annotations

import array
import ctypes
import gc
import sys
from typing import Any

from .._graph.sites import user_site
from .._graph.spec import Array, overlap

_PLAIN_BUFFERS = (bytes, bytearray, array.array)
_COMPILED_BUFFERS = ("PyCapsule", "array")  # of pybind11 and f2py, and of Cython


def is_private(root: Array, owner: Any) -> bool:
    """Whether the memory can be reached only through `owner`, the last of the array's bases. That
    of a mapped file, or behind a pointer, lives on without it."""
    if not ((root.flags.c_contiguous or root.flags.f_contiguous) and root.flags.writeable):
        return False
    if owner is root:
        return bool(root.flags.owndata)
    if isinstance(owner, ctypes.Array):
        return bool(owner._b_needsfree_)
    return isinstance(owner, _PLAIN_BUFFERS) or type(owner).__name__ in _COMPILED_BUFFERS


class Loan:
    """The adopted arrays on the memory of one owner."""

    def __init__(self, owner: Any, mark: object) -> None:
        self.mark = mark  # of the call that has written to it
        self.site = user_site()
        self.arrays: list[tuple[Array, Array]] = []  # each root, and its old contents
        self._owner = owner
        self._unshared = object()  # it has the reference count of an object that only this holds

    def add(self, root: Array) -> None:
        self.arrays.append((root, root.copy()))

    def root_for(self, root: Array) -> Array:
        """The loan's root that overlaps `root`, or else `root` itself. Two calls of `np.frombuffer`
        give two roots, which must share their contents."""
        roots = (own for own, _ in self.arrays)
        return next((own for own in roots if own is root or overlap(own, root)), root)

    def restore(self) -> None:
        """Write back the old contents, and let go of the arrays."""
        while self.arrays:
            root, contents = self.arrays.pop()
            root[...] = contents

    def _is_held(self) -> bool:
        """Whether anything else holds the owner, as each array on its memory does."""
        return sys.getrefcount(self._owner) > sys.getrefcount(self._unshared)

    def outlives_call(self) -> bool:
        """Whether anything still holds the memory. Call it after `restore`."""
        if self._is_held():
            gc.collect()  # it may be part of a dead cycle
        return self._is_held()
