"""Runs a callback on stand-ins, which turns it into a function of Vars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from .._graph import reads, tree
from .._graph.flags import setting
from .._graph.reads import LeftGraphError
from .._graph.refusals import NoHigherDerivativeError
from .._graph.var import Var
from .._ops.reductions import conform
from .._ops.views import broadcast
from .._program.mapping import map_over
from . import standin
from .standin import StandIn

UNRECORDABLE = (
    "This callback was being recorded, for a higher or forward-mode derivative, and so had no real "
    "arrays. If it calls compiled code, give the op jvp=, or a Function or primitive rule."
)


class _RecordingModule:
    """The `np` that a recorded callback gets. Unlike NumPy's own, its constructors take stand-ins
    and make arrays that stand-ins can be written into."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        if isinstance(value, ModuleType):
            return _RecordingModule(value)
        if isinstance(value, (type, np.ufunc)) or not callable(value):
            return value
        return lambda *args, **kwargs: standin.record_call(value, args, kwargs)


recording_numpy = _RecordingModule(np)


class NothingSaved:
    """`data["saved"]` while recording: what it held would be taken for a constant."""

    def _refuse(self, *args: Any) -> NoReturn:
        raise LeftGraphError('it reads data["saved"]')

    __getattr__ = __getitem__ = __setitem__ = __contains__ = __iter__ = __len__ = _refuse


def transposing() -> AbstractContextManager[None]:
    return setting(standin.state, "transposing", True)


def record(
    call: Callable[[list[Any], list[Any]], None],
    inputs: Sequence[Var],
    n_primals: int,
    outputs: Sequence[Var],
    batch_axes: Sequence[bool],
    blank: float,
) -> list[Var]:
    """What `call(inputs, outputs)` writes into arrays that are typed like `outputs`.

    Inputs after the first `n_primals` are derivatives. All have leading batch axes that `call`
    knows nothing of; `batch_axes` says along which of them the primals vary. Floating outputs
    start as `blank`.
    """
    n_batch_axes = len(batch_axes)

    def on_one_example(*variables: Var) -> list[Var]:
        given = [StandIn.of_input(var, index >= n_primals) for index, var in enumerate(variables)]
        written = [
            StandIn.of_array(
                np.full(y._dims[n_batch_axes:], blank if y._handle.spec.is_inexact else 0, y.dtype)
            )
            for y in outputs
        ]
        try:
            with reads.recording(True):
                call(given, written)
        except Exception as error:  # compiled code may raise anything at a stand-in
            if not isinstance(error, NoHigherDerivativeError):
                error.add_note(UNRECORDABLE)
            raise
        return [array._as_var() for array in written]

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
    """Let callbacks call the decorated function of arrays: when recorded, it is `on_vars`."""

    def decorate(on_arrays: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(on_arrays)
        def either(*args: Any, **kwargs: Any) -> Any:
            if any(isinstance(leaf, StandIn) for leaf in tree.leaves((args, kwargs))):
                return standin.on_vars(on_arrays.__name__, on_vars, args, kwargs)
            return on_arrays(*args, **kwargs)

        return either

    return decorate
