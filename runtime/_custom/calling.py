"""Calls a user's callback: the `data` protocol, errors, and the loop over batch axes."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._graph import dispatch
from .._graph.context import is_following
from .._graph.convert import as_var
from .._graph.engine import glue
from .._graph.op import Op
from .._graph.spec import Array, Dims, in_c_order
from .._graph.var import Var

Callback: TypeAlias = Callable[[Any, dict[str, Any]], object]


class CallingOp(Op):
    """An op that calls a callback. native/python/callbacks.c uses `adopt` and `annotate` too."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def contiguous(self) -> bool:
            """Whether the op's callbacks get C-contiguous, aligned arrays."""
            return True

    @property
    def origin(self) -> str:
        """The place where the user built the op, as a phrase for error messages."""
        raise NotImplementedError

    def invoke(self, callback: Callback, data: dict[str, Any], outputs: list[Any]) -> None:
        data["outputs"] = outputs.copy()
        if self.contiguous and not is_following():
            _make_contiguous(data)
        handed = data["outputs"]
        try:
            as_called(callback)(np, data)
            self.adopt(outputs, data.get("outputs", handed))
        except BaseException as error:
            self.annotate(error)
            raise

    def annotate(self, error: BaseException) -> None:
        note = f"in {self.name}, {self.origin}"
        if note not in getattr(error, "__notes__", ()):  # a retry may raise the same object
            error.add_note(note)

    def adopt(self, outputs: list[Any], finals: Any) -> None:
        """Copy into `outputs` what the callback assigned by `data["outputs"][i] = value`."""
        values = finals if isinstance(finals, (list, tuple)) else [finals]
        for output, value in zip(outputs, values):
            if value is output or output is None or value is None:
                continue
            value = as_var(value, self.name) if type(output) is Var else np.asarray(value)
            if value.shape != output.shape:
                raise ValueError(
                    f"{self.name}: an array of shape {value.shape} was put in the place of an "
                    f"output of shape {output.shape}; give it that shape, or write "
                    "`out[...] = value` to broadcast"
                )
            np.copyto(output, value)


def as_called(function: Any) -> Any:
    """A user's function, ready to call: as followed code while a callback is being recorded, and
    otherwise unchanged."""
    if not is_following():
        return function
    if type(function) is glue.Watched:
        function.check()
        function = function.__wrapped__
    return dispatch.callee(function)


def _make_contiguous(data: dict[str, Any]) -> None:
    """Put the arrays of `data` in C order. `CallingOp.adopt` copies the outputs back."""
    for key in data.keys() & {"inputs", "f_outputs", "douts", "tangents"}:
        data[key] = [x if x is None else in_c_order(x) for x in data[key]]
    if "dout" in data:
        data["dout"] = in_c_order(data["dout"])
    data["outputs"] = [y if y is None or y.flags.carray else y.copy() for y in data["outputs"]]


def describe_argument(function: Callable[..., Any], position: int) -> str:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return f"argument {position}" + (f" (`{names[position]}`)" if position < len(names) else "")


def wrong_gradient_shape(rule: str, argument: str, got: Dims, needed: Dims) -> ValueError:
    return ValueError(
        f"{rule} returned shape {got} for an argument of shape {needed}, {argument}; sum over the "
        "axes that were broadcast"
    )


def is_built_in(callback: Any) -> bool:
    """Whether `callback` is one of linalg's, which are pure and need no checks."""
    return hasattr(callback, "_native_kernel")


def native_kernel_of(callback: Any, *presence: Sequence[bool]) -> bytes | None:
    """Pack a built-in callback's `_native_kernel`, which is `(address, *options)`, for the engine.

    Its params are the options, after one bit mask for each list in `presence`.
    """
    native_kernel = getattr(callback, "_native_kernel", None)
    if not native_kernel:
        return None
    address, *options = native_kernel
    if not address:
        return None
    masks = [sum(1 << index for index, on in enumerate(flags) if on) for flags in presence]
    return struct.pack(f"{1 + len(masks) + len(options)}q", address, *masks, *options)


def example_of(arrays: Sequence[Array], index: tuple[int | slice, ...]) -> list[Array]:
    """Views of one example in batched arrays. All examples share a batch axis of size 1."""
    if not any(1 in array.shape[: len(index)] for array in arrays):
        return [array[(*index, ...)] for array in arrays]
    views = []
    for array in arrays:
        own = (0 if size == 1 and type(i) is int else i for i, size in zip(index, array.shape))
        views.append(array[(*own, ...)])
    return views
