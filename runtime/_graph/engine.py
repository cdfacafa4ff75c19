"""Loads the C engine: `lib` is its cffi interface and `glue` its CPython glue."""

import gc
import sys
from typing import TYPE_CHECKING, Any

from ._native import ffi, lib

if not lib.hg_install_glue():
    raise ImportError("hatchgrad: the engine does not fit this NumPy; reinstall hatchgrad")

if TYPE_CHECKING:
    from . import _glue as glue
else:
    glue = sys.modules["hatchgrad._graph._glue"]

own = glue.own
gc.callbacks.append(glue.on_collection)

__all__ = ["checked", "ffi", "glue", "lib", "own", "take_text"]


def checked(result: Any) -> Any:
    """Pass on the result of an engine call, or raise its error."""
    return result or glue.raise_error()


def take_text(pointer: Any) -> str:
    """Decode and free a string that the engine allocated. NULL is the empty string."""
    try:
        return str(ffi.string(pointer), errors="replace") if pointer else ""
    finally:
        lib.hg_free(pointer)
