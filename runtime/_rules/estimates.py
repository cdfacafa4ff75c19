"""Helpers for a result whose value a library draws or estimates, and whose derivatives come from a
closed form."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.context import current_journal
from .._graph.convert import as_var
from .._graph.op import Derivatives
from .._graph.var import Var, VarLike
from .._program.custom import CustomRule, Given


class _BorrowedDerivatives(CustomRule):
    label = "derivatives of a formula"

    @property
    def has_pole(self) -> bool:
        return False

    def pull(self, given: Given, active: Sequence[int], cotangents: Derivatives) -> Derivatives:
        return cotangents

    def push(self, given: Given, tangents: Derivatives) -> Derivatives:
        return tangents


def with_derivatives_of(formula: Var, value: VarLike) -> Var:
    """`value`, with all the derivatives of `formula`, which has the same shape and dtype."""
    return _BorrowedDerivatives()([formula], (), [as_var(value).detach()])[0]


def exempt_from_differences() -> None:
    """Tell the gradient check that differences of the running function need not show its
    derivative. See docs/checks.md."""
    if journal := current_journal():
        journal.is_meant = True
