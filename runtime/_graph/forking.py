"""Makes `fork` wait for our calls of LAPACK.

OpenBLAS stops its threads before a fork, and hangs if another thread is using them.
"""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack
from typing import Any

# Each thread has a lock of its own, so that only a fork ever waits.
_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_list_lock = threading.RLock()


class _ThreadState(threading.local):
    lock: Any = None

    def __init__(self) -> None:
        self.held_for_fork = ExitStack()


_thread = _ThreadState()


def delaying_fork() -> AbstractContextManager[Any]:
    """This thread's lock, which makes `fork` wait. Its holder must not wait for another thread."""
    if _thread.lock is None:
        with _list_lock:
            _locks.add(lock := threading.RLock())
            _thread.lock = lock
    own: AbstractContextManager[Any] = _thread.lock
    return own


def _before_fork() -> None:
    _thread.held_for_fork.enter_context(_list_lock)
    for lock in list(_locks):
        _thread.held_for_fork.enter_context(lock)


def _after_fork() -> None:
    _thread.held_for_fork.close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
