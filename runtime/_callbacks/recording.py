"""Runs a callback on stand-ins, which turns it into a function of Vars."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from .._core import reads, tree
from .._core.op import Derivatives
from .._core.reads import LeftGraphError
from .._core.var import Var
from .._transforms.derivatives import Trace
from .._transforms.vmap import vmap
from . import standin
from .standin import StandIn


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


@contextlib.contextmanager
def transposing() -> Iterator[None]:
    outer = standin.state.transposing
    try:
        standin.state.transposing = True
        yield
    finally:
        standin.state.transposing = outer


def record(
    call: Callable[[list[Any], list[Any]], None],
    inputs: Sequence[Var],
    n_primals: int,
    outputs: Sequence[Var],
    n_batch_axes: int,
    blank: float,
) -> list[Var]:
    """What `call(inputs, outputs)` writes into arrays that are typed like `outputs`.

    Inputs after the first `n_primals` are derivatives. All have `n_batch_axes` leading axes that
    `call` knows nothing of.
    """

    def on_one_example(*variables: Var) -> list[Var]:
        given = [StandIn.of_input(var, index >= n_primals) for index, var in enumerate(variables)]
        written = [
            StandIn.of_array(
                np.full(y._dims[n_batch_axes:], blank if y._handle.spec.is_inexact else 0, y.dtype)
            )
            for y in outputs
        ]
        with reads.recording(True):
            call(given, written)
        return [array._as_var() for array in written]

    function = on_one_example
    for _ in range(n_batch_axes):
        function = vmap(function)
    return function(*inputs)


def differentiate(
    function: Callable[[list[Var]], Sequence[Var]], inputs: Sequence[Var], active: Sequence[int]
) -> tuple[Callable[[Derivatives], Derivatives], Callable[[Derivatives], Derivatives]]:
    """The reverse and the forward rule of an op that computes `function(inputs)`."""

    def spread(values: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        supply = iter(values)
        return [next(supply) if on else other for on, other in zip(active, others)]

    chosen = [x for x, on in zip(inputs, active) if on]
    tape = Trace("numpy_code", lambda fresh: function(spread(fresh, inputs)), chosen, False).tape
    return (
        lambda cotangents: spread(tape.pull_back(cotangents), [None] * len(inputs)),
        lambda tangents: tape.push_forward([t for t, on in zip(tangents, active) if on]),
    )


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
