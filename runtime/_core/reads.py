"""Reading values out of the graph, and noticing when that would lose a gradient."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from .engine import glue, lib
from .sites import user_site
from .spec import Array

if TYPE_CHECKING:
    from .var import Var

TRACED: int = lib.HG_TRACED

# The arguments of the transforms in progress, on any thread.
_differentiated: dict[object, Sequence[Var]] = {}
# The recordings of jt.compile in progress, on any thread: their starts, and their random draws.
compiling: dict[int, list[Any]] = {}


class _ThreadState(threading.local):
    escapes: list[str] | None = None  # inside a Function: the lines that read floating values
    recording = False
    shows_examples = False


_thread = _ThreadState()


@contextlib.contextmanager
def differentiating(sources: Sequence[Var]) -> Iterator[None]:
    """Meanwhile, refuse to turn what depends on `sources` into an array implicitly."""
    key = object()
    try:
        _differentiated[key] = sources
        yield
    finally:
        _differentiated.pop(key, None)


@contextlib.contextmanager
def _setting(name: str, value: object) -> Iterator[None]:
    outer = getattr(_thread, name)
    try:
        setattr(_thread, name, value)
        yield
    finally:
        setattr(_thread, name, outer)


def noting_escapes(escapes: list[str]) -> AbstractContextManager[None]:
    """For code with a gradient rule of its own: allow every read, but list where they happen."""
    return _setting("escapes", escapes)


def recording(on: bool) -> AbstractContextManager[None]:
    """While a callback is recorded, whatever it read would be taken for a constant."""
    return _setting("recording", on)


def showing_examples() -> AbstractContextManager[None]:
    """Let a traced Var be read, as the example that it was traced on."""
    return _setting("shows_examples", True)


class LeftGraphError(TypeError):
    """A callback did something with its stand-ins that cannot be recorded."""

    def __init__(self, deed: str) -> None:
        super().__init__(
            f"{user_site()}: {deed}, so this callback cannot be recorded for a higher or "
            "forward-mode derivative; write it with NumPy functions of its arrays alone, or give "
            "the op a jvp= callback, or a Function or primitive rule"
        )


def peek(var: Var) -> Array:
    """The value, for a use that no gradient could flow through: a test, an index, a printout."""
    if _thread.recording:
        raise LeftGraphError("a value is read out of a Var, or decides a size")
    is_traced = var._handle.flags & TRACED or (compiling and lib.hg_predates_recording(var._handle))
    if is_traced and not _thread.shows_examples:
        raise TypeError(
            f"{user_site()}: this Var is being traced by vmap or compile, and has no value to read "
            "or to size a result by; use array ops such as np.where, or wrap the code in "
            "jt.numpy_code"
        )
    return glue.value(var)


def read(var: Var) -> Array:
    """The value, on the user's explicit request."""
    if _thread.escapes is not None and var._handle.spec.is_inexact:
        _thread.escapes.append(user_site())
    return peek(var)


def is_differentiating() -> bool:
    return bool(_differentiated)


def refuse_if_differentiated(var: Var, conversion: str) -> None:
    if not _differentiated or _thread.escapes is not None:
        return
    sources = [source for group in list(_differentiated.values()) for source in group]
    if glue.tape([var], sources, lib.HG_FOLLOW_GRADIENTS)[1][0] is not None:
        raise TypeError(
            f"{conversion}: at {user_site()} this would turn a Var that is being differentiated "
            "into a plain value, and its gradient would be lost; use a supported NumPy function, "
            "wrap the code in jt.primitive or jt.numpy_code, or say .detach() or .numpy() if "
            "that is what you mean"
        )


def convert(var: Var, conversion: str) -> Array:
    """The value, for a conversion that the user may not know is happening."""
    refuse_if_differentiated(var, conversion)
    return read(var)
