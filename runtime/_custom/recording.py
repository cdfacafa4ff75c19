"""Records a callback with the tracer, which turns it into a function of Vars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np

from .._graph import dispatch, reads, tree
from .._graph.context import context
from .._graph.engine import lib
from .._graph.flags import setting
from .._graph.reads import LeftGraphError
from .._graph.refusals import LostGradientError, NoHigherDerivativeError
from .._graph.var import Var, as_array, identity
from .._ops.reductions import conform
from .._ops.views import broadcast, constant
from .._program.mapping import map_over
from .._program.subgraph import Subgraph

UNRECORDABLE = (
    "This callback was being recorded, for a higher or forward-mode derivative, and so had no real "
    "arrays. If it calls compiled code, give the op jvp=, or a Function or primitive rule."
)


class NothingSaved:
    """Stands in for `data["saved"]` while a callback is recorded. Any use raises, since saved
    values would become constants of the recording."""

    def _refuse(self, *args: Any) -> NoReturn:
        raise LeftGraphError('it reads data["saved"]')

    __getattr__ = __getitem__ = __setitem__ = __contains__ = __iter__ = __len__ = _refuse


def transposing() -> AbstractContextManager[None]:
    return setting(context, "is_transposing", True)


def _tainted(var: Var, is_tainted: bool) -> Var:
    """A new Var with the value of `var`, marked as tainted or not.

    Whatever is computed from a tainted Var is tainted, and a branch on it raises. `dout` is tainted
    because a rule is linear in it, even if the rule has a special case for zero.
    """
    fresh = as_array(identity(var))
    lib.hg_set_flag(fresh._handle, lib.HG_TAINTED, is_tainted)
    return fresh


def _follow_call(
    call: Callable[[list[Any], list[Any]], None], given: list[Var], written: list[Var]
) -> None:
    try:
        sources = [x for x in given if x._handle.spec.is_inexact]
        with reads.differentiating(sources), setting(context, "records_callback", True):
            dispatch.call_following(call, list(map(as_array, map(identity, given))), written)
    except LostGradientError as error:
        refusal = NoHigherDerivativeError(f"this callback cannot be recorded. {error}")
        for note in (*getattr(error, "__notes__", ()), UNRECORDABLE):
            refusal.add_note(note)
        raise refusal.with_traceback(error.__traceback__) from None
    except Exception as error:  # compiled code may raise anything at a Var
        if not isinstance(error, NoHigherDerivativeError):
            error.add_note(UNRECORDABLE)
        raise


def _require_no_masks(results: list[Var], derivatives: list[Var]) -> None:
    """Raise if a rule computed a mask or index from `dout`, which is a dummy while transposing."""
    subgraph = Subgraph(results, derivatives)
    if any(x._handle.flags & lib.HG_TAINTED for x in subgraph.side_inputs()):
        raise LeftGraphError("it branches on dout")


def record(
    call: Callable[[list[Any], list[Any]], None],
    inputs: Sequence[Var],
    n_primals: int,
    outputs: Sequence[Var],
    batch_axes: Sequence[bool],
    blank: float,
) -> list[Var]:
    """Record `call(inputs, outputs)`, and return what it writes, as Vars typed like `outputs`.

    Inputs after the first `n_primals` are derivatives. All inputs have leading batch axes that
    `call` does not see; `batch_axes` says along which of those the primals vary. Floating outputs
    start filled with `blank`.
    """
    n_batch_axes = len(batch_axes)

    def on_one_example(*variables: Var) -> list[Var]:
        given = [_tainted(var, index >= n_primals) for index, var in enumerate(variables)]
        written = [
            as_array(
                constant(blank if y._handle.spec.is_inexact else 0, y._dims[n_batch_axes:], y.dtype)
            )
            for y in outputs
        ]
        _follow_call(call, given, written)
        if context.is_transposing:
            _require_no_masks(written, given[n_primals:])
        return [_tainted(y, False) for y in written]

    def over_axes(varies: Sequence[bool], *variables: Var) -> list[Var]:
        if not varies:
            return on_one_example(*variables)
        # Primals that are only broadcast stay untraced, so the callback may branch on them.
        n_fixed = 0 if varies[0] or not len(variables[0]) else n_primals
        inner = functools.partial(over_axes, varies[1:], *(x[0] for x in variables[:n_fixed]))
        results: list[Var] = map_over(inner, variables[n_fixed:], 0)
        return results

    if not batch_axes:
        return on_one_example(*inputs)
    # What the examples share has batch axes of size 1.
    sizes = np.broadcast_shapes(*(x._dims[:n_batch_axes] for x in (*inputs, *outputs)))
    results = over_axes(batch_axes, *(broadcast(x, sizes + x._dims[n_batch_axes:]) for x in inputs))
    return list(map(conform, results, outputs))


def recordable(on_vars: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function of arrays so that a recorded callback, passing Vars, gets `on_vars`."""

    def decorate(on_arrays: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(on_arrays)
        def either(*args: Any, **kwargs: Any) -> Any:
            is_recorded = any(type(leaf) is Var for leaf in tree.leaves((args, kwargs)))
            return (on_vars if is_recorded else on_arrays)(*args, **kwargs)

        return either

    return decorate
