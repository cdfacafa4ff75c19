"""A callable that the user gives to a solver."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from ...._array import adoption
from ...._graph import dispatch, reads, tree
from ...._graph.context import as_scope, current_journal
from ...._graph.var import Var
from ...._solvers.closures import var_like
from ...._tracer import operands, registry
from ..sparse import matrices


@as_scope
def _undoing_effects() -> Iterator[None]:
    """Undo a call's writes to work arrays and attributes, so that no traced value stays in them."""
    journal = current_journal() or dispatch.new_journal(())
    with journal.undoing_writes(), adoption.undoing_writes():
        yield


def _point_key(args: Sequence[Any]) -> bytes:
    return b"".join(np.asarray(arg).tobytes() for arg in args)


def _on_numbers(matrix: Any) -> Any:
    """A sparse Jacobian or Hessian with plain entries. It only steers, so no gradient is lost."""
    if not matrices.is_active(matrix):
        return matrix
    plain = copy.copy(registry.callee(matrix.tocsr)())
    plain.data = operands.shown(plain.data)
    return plain


class Followed:
    """A solver's callback, bound to its extra arguments. It takes Vars or plain values."""

    def __init__(self, function: Any, args: Sequence[Any] = (), kwargs: Any = None) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs or {}
        self.latest: Sequence[Any] = ()  # the arguments of SciPy's last call
        self.previous: Sequence[Any] = ()  # those of its last call at a different point
        self.is_being_recorded = False
        # Whether it returned an operator or a sparse matrix, which cannot be recorded.
        self.gives_operators = False

    def _call(self, given: Any) -> Any:
        result = registry.callee(self.function)(*given, *self.args, **self.kwargs)
        if journal := current_journal():
            journal.read_whole(result)
        return tree.replace_leaves(operands.as_argument, result)

    def __call__(self, *given: Any) -> Any:
        if not isinstance(given[0], Var):
            if _point_key(given) != _point_key(self.latest):
                self.previous, self.latest = self.latest, tuple(map(copy.copy, given))
            result = self._call(given)
            self.gives_operators |= sparse.issparse(result) or isinstance(result, LinearOperator)
            return _on_numbers(result) if sparse.issparse(result) else result
        undoing = _undoing_effects() if self.is_being_recorded else contextlib.nullcontext()
        with reads.following(True), undoing:
            result = self._call(map(operands.lift, given))
            # Copy the lists, which the undoing may empty.
            return tree.map_leaves(lambda leaf: leaf, result)

    def at(self, x: Var) -> Any:
        """The result for a solution, in the form in which SciPy passed the iterates."""
        if not self.latest:
            return self(x)
        return self(var_like(self.latest[0], x.reshape(np.shape(self.latest[0]))))

    def move_away_from(self, x: Any) -> None:
        """Call the function at another point than x, so that a cache of x cannot hide its work."""
        if self.previous and _point_key(self.latest) == _point_key([x]):
            self(*self.previous)
