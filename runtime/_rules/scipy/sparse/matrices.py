"""Conversions between SciPy's matrices whose entries are Vars and the values of `jt.sparse`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ...._graph import reads
from ...._graph.context import current_journal
from ...._graph.dispatch import instead_of
from ...._graph.var import Var
from ...._tracer import operands
from ...._tracer.errors import raise_now
from ....sparse._array import SparseArray, opened
from ....sparse._entries import LISTED, Entries
from ....sparse._listed import holds_elements, listed_of_entries
from ....sparse._matrix_free import depends_on_inputs
from . import storage

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
CLASSES = [
    getattr(scipy.sparse, f"{format}_{flavour}")
    for format in FORMATS
    for flavour in ("array", "matrix")
]


def is_active(value: Any) -> bool:
    kind = type(value)
    if kind in operands.INERT:
        return False
    if scipy.sparse.issparse(value):
        is_listed = value.format in LISTED
        return holds_elements(value) if is_listed else operands.any_active([value.data])
    if kind in (list, tuple):
        return not operands.INERT.issuperset(map(type, value)) and any(map(is_active, value))
    if kind is np.ndarray and value.dtype == object:
        return is_active(value.tolist())
    return issubclass(kind, SparseArray) or operands.any_active([value])


def for_user(result: Any) -> Any:
    """Convert a rule's result to what SciPy would have returned."""
    if isinstance(result, SparseArray):
        result = result._entries
    if not isinstance(result, Entries):
        return operands.as_results(result)
    if result.pattern.format in LISTED:
        return listed_of_entries(result)
    matrix = result.pattern.copy()
    matrix.data = result.values
    return matrix


def sharing(matrix: Any, data: Any, source: Any = None) -> Any:
    """`matrix` on the memory of `data`, so that later writes show in both. `source` is the matrix
    that `data` belongs to."""
    matrix.data = operands.lift(data)[...]
    if storage.keeps_zeros(source):
        storage.mark(matrix, sharing_with=source)
    return matrix


def converted_without_copy(matrix: Any, convert: Callable[[Any], Any]) -> Any:
    """`convert(matrix)` if SciPy's result would be on the same memory, or else None."""
    if matrix.format in LISTED or not is_active(matrix):
        return None
    pattern = opened(matrix).pattern
    result = convert(pattern)
    is_shared = result.format not in LISTED and np.may_share_memory(result.data, pattern.data)
    if not is_shared or result.data.shape != pattern.data.shape:
        return None
    return sharing(result, matrix.data, matrix)


def _has_active_argument(*args: Any, **kwargs: Any) -> bool:
    return is_active(operands.all_of(args, kwargs))


def holds_input(*args: Any, **kwargs: Any) -> bool:
    """Whether a call is active, counting a `LinearOperator` that closes over an input."""
    given = operands.all_of(args, kwargs)
    return is_active(given) or any(depends_on_inputs(x) for x in given if hasattr(x, "matvec"))


def computed(x: Var) -> Var:
    """Compute a result now, since the user's code may expect its error from the call."""
    with reads.following(True):
        raise_now(x)
    return x


def enter_rule(
    function: Any,
    rule: Callable[..., Any],
    applies: Callable[..., bool] = _has_active_argument,
    drops_zeros: Callable[..., bool] = lambda *args, **kwargs: True,
) -> None:
    """Enter a rule for calls with an active matrix, which `when_active` would not look into.

    `drops_zeros` tells from the arguments whether SciPy may leave zeros out of a sparse result.
    """

    @instead_of(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not applies(*args, **kwargs):
            return function(*args, **kwargs)
        with reads.following(False):
            result = rule(*args, **kwargs)
        given = for_user(result)
        if isinstance(result, (Entries, SparseArray)) and (
            storage.keeps_zeros(operands.all_of(args, kwargs)) or drops_zeros(*args, **kwargs)
        ):
            storage.mark(given)
        return given


def enter_iteration(
    function: Any, rule: Callable[..., Any], applies: Callable[..., bool] = holds_input
) -> None:
    """`enter_rule` for an iterative method, which may take a `LinearOperator`."""

    def without_trial(*args: Any, **kwargs: Any) -> Any:
        # An automatic plan would be dropped for its callbacks, so spare the trial a whole
        # iteration.
        if (journal := current_journal()) and journal.is_trial:
            journal.block("an iteration would run once more")
        return rule(*args, **kwargs)

    enter_rule(function, without_trial, applies)
