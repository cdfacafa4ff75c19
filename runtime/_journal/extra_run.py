"""What a journal needs during an extra run of the check, so that the run leaves no trace."""

from __future__ import annotations

import functools
import re
import threading
import time
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._array.adoption import put_back
from .._custom.function import Function
from .._custom.primitive import Primitive
from .._graph import refusals, tree
from .._graph.context import context
from .._graph.var import Var, of_handle
from .._graph.words import words
from .._graph.wrapper import Wrapper
from .._tracer import errors, operands, registry, scope

if TYPE_CHECKING:
    from .journal import Journal

_MOST_WALKED = 300
# Our functions after which a derivative is meant to differ from the function's differences.
_CUTTING_GRADIENTS = words("detach flag_scope no_grad scoped stop_grad update")
# Solvers, after which the two may differ by as much as the solver's tolerance allows.
_SOLVERS = re.compile(
    r"hatchgrad\.(root|fixed_point|sparse\.(cg|spsolve))|scipy\.(optimize|sparse\.linalg)"
    r"|scipy\.integrate\.(?!.*(trapezoid|simpson))"
)


class Seen(NamedTuple):
    """What the journal of an extra run has found."""

    obstacle: str | None  # why the function must not be run again
    has_effects: bool  # it has changed or printed something
    is_meant: bool  # it has used a custom op, or `detach`
    has_solver: bool
    needs_vars: bool
    drawn_from: list[Any]  # generators
    is_cut_short: bool  # see `Rehearsal`


def _name_of_ours(function: Any) -> str:
    is_ours = type(function) is FunctionType and scope.kind_of_function(function) == "ours"
    return function.__code__.co_name if is_ours else ""


def is_custom_op(function: Any, inner: Any) -> bool:
    """Whether calling `function` builds a custom op. `inner` is the function within a method or a
    shortcut, or else `function` itself."""
    subject = function.__self__ if type(function) is MethodType else function
    kind: Any = subject if issubclass(type(subject), type) else type(subject)
    is_differenced = isinstance(subject, Wrapper) and subject._recipe[0] == "by_differences"
    return (
        is_differenced
        or issubclass(kind, (Function, Primitive))
        or _name_of_ours(inner) == "numpy_code"
    )


def cuts_gradients(inner: Any) -> bool:
    return _name_of_ours(inner) in _CUTTING_GRADIENTS


def is_solver(inner: Any) -> bool:
    return bool(_SOLVERS.match(f"{errors.module_of(inner)}.{getattr(inner, '__name__', '')}"))


def is_rehearsal() -> bool:
    return context.watch is not None and any(watch.is_first for watch in context.watch.chain())


class Rehearsal:
    """Limits the extra run that comes before a function's first call, and ends it where the rest
    would not be worth the wait."""

    MOST_SECONDS = 10.0  # so that a call that cannot fit in memory need not wait for its error

    def __init__(self, is_extra: bool) -> None:
        self._is_on = is_extra and is_rehearsal()
        self._start = time.monotonic()
        self.is_cut_short = False

    def go_on(self) -> None:
        if self._is_on and time.monotonic() - self._start > self.MOST_SECONDS:
            self.is_cut_short = True
            raise refusals.CannotRunAgain("its rehearsal has been cut short")


def require_no_synchronising(journal: Journal, value: Any) -> None:
    """Stop the run if `value` is an outside lock, event or queue, whose other users would
    notice."""
    is_one = type(value).__module__ in ("_queue", "_thread", "queue", "threading")
    if is_one and journal.is_outside(value) and not isinstance(value, threading.local):
        journal.block("it talks to another thread")


def require_few_objects(n_walked: int) -> None:
    """Stop a run on plain arrays once code without hooks has reached too many objects. NumPy calls
    an `__array_ufunc__` without hooks, and the names in it may lead through a whole package."""
    if n_walked > _MOST_WALKED and context.watch is not None and context.watch.is_on_arrays:
        raise refusals.TooMuchToWatch


class SavedVars:
    """The values of the Vars outside, which the run may assign or write into."""

    def __init__(self) -> None:
        self._saved: list[tuple[Var, Any, Var, Var]] = []

    def add(self, value: Any) -> None:
        """Save the value of a Var, or of an adopted array."""
        if type(var := operands.lift(value)) is Var:
            contents = var._memory.contents if var._memory else var
            self._saved.append(
                (var, var._memory, of_handle(var._handle), of_handle(contents._handle))
            )

    def restore(self) -> bool:
        """Put the saved values back. Returns whether any had changed."""
        has_changed = False
        for var, memory, own, contents in reversed(self._saved):
            holder = memory or var._memory
            if (holder.contents if holder else var)._handle is not contents._handle:
                put_back(memory or var, contents)
                has_changed = True
            if memory and var._memory is not memory:
                var._handle, has_changed = own._handle, True
        return has_changed


class PrivateCaches(dict[Any, Callable[..., Any]]):
    """Stand-ins for the user's `functools` caches, so that results at nearby points do not stay in
    those."""

    def instead_of(self, cache: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        leaves = tree.leaves((args, kwargs))
        if not any(isinstance(x, (float, complex, bytes, np.inexact)) for x in leaves):
            return cache
        if cache not in self:
            self[cache] = functools.cache(registry.callee(cache.__wrapped__))
        return self[cache]
