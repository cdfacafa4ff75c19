"""Picks the C kernels for stacks of small matrices, which are in native/small.

They take real matrices of up to 16 rows and columns. When the op runs, they decline whatever they
do not cover or that needs an error or a warning, and the op's NumPy callback does it instead.

For fewer than 256 matrices, `eigh` and `svd` have NumPy's vectors. In longer stacks, each
eigenvector and each row of `vh` has its first entry of largest magnitude positive.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from .._core.engine import lib
from .._core.flags import setting
from .._core.spec import Array
from .._core.var import Var

Shortcut = tuple[int, ...] | None  # the address of an hg_shortcut, then its options

_FORWARD, _GRADIENT = lib.hg_small_shortcut(False), lib.hg_small_shortcut(True)
_MAX_ORDER = 16
_OPTION_BITS = {"adjoint": 1, "lower": 2, "unit": 4, "widened": 8}  # as in native/small/block.h


class _ThreadState(threading.local):
    needs_lapacks_signs = False


_thread = _ThreadState()


def with_lapacks_signs() -> AbstractContextManager[None]:
    """Meanwhile, `eigh` and `svd` are built to have NumPy's vectors in stacks of any length."""
    return setting(_thread, "needs_lapacks_signs", True)


@functools.cache
def _number_of(kernel: str) -> int:
    return int(lib.hg_small_op_named(kernel.encode()))


def has_kernels(a: Array) -> bool:
    return a.dtype.kind == "f" and max(a.shape[-2:]) <= _MAX_ORDER


def shortcuts(
    kernel: str, inputs: Sequence[Var], options: dict[str, Any]
) -> tuple[Shortcut, Shortcut]:
    """The shortcuts for an op's forward and for its vjp."""
    number = _number_of(kernel)
    if number < 0 or inputs[0].dtype.kind != "f":
        return None, None
    bits = 0
    for name, value in options.items():
        if value:
            bits |= _OPTION_BITS.get(name, 0)
    declines = _thread.needs_lapacks_signs and kernel in ("eigh", "svd")
    return None if declines else (_FORWARD, number, bits), (_GRADIENT, number, bits)
