"""Calls a user's callback: the `data` protocol, errors, and the loop over batch axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._core.convert import as_var
from .._core.methods import ArrayMethods

Callback: TypeAlias = Callable[[Any, dict[str, Any]], object]


def invoke(callback: Callback, numpy: Any, data: dict[str, Any], outputs: list[Any], op: Any) -> None:
    """Call back with `outputs` added to `data`. `op.origin` tells the user where a fault began."""
    data["outputs"] = handed = outputs.copy()
    try:
        callback(numpy, data)
        for output, final in zip(outputs, data.get("outputs", handed)):
            if final is not output and output is not None:
                _adopt(op.name, output, final)
    except BaseException as error:
        note = f"in {op.name}, {op.origin}"
        if note not in getattr(error, "__notes__", ()):  # a retry may raise the same object
            error.add_note(note)
        raise


def _adopt(name: str, output: Any, value: Any) -> None:
    """Serve `data["outputs"][i] = value`."""
    is_recorded = isinstance(output, ArrayMethods)
    if not is_recorded:
        value = np.asarray(value)
    elif not hasattr(value, "shape"):
        value = as_var(value, name)
    if value.shape != output.shape:
        raise ValueError(
            f"{name}: an array of shape {value.shape} was put in the place of an output of shape "
            f"{output.shape}; give it that shape, or write `out[...] = value` to broadcast"
        )
    np.copyto(output, value)


def example_of(arrays: Sequence[Any], index: tuple[Any, ...]) -> list[Any]:
    """Views of one example of a batch."""
    return [array[(*index, ...)] for array in arrays]
