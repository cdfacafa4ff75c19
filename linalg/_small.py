"""Picks the C kernels for stacks of small matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.var import Var

Shortcut = tuple[int, ...] | None  # the address of an hg_shortcut, then its options


def shortcuts(
    kernel: str, inputs: Sequence[Var], options: dict[str, Any]
) -> tuple[Shortcut, Shortcut]:
    """The shortcuts for an op's forward and for its vjp."""
    return None, None
