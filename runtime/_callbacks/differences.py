"""`backward="numeric"`: forward callbacks that differentiate another one by central differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.spec import Array
from .calling import Callback

# Runs the op's forward on other inputs: (inputs, arrays typed like its outputs) -> outputs.
Evaluate = Callable[[list[Array], Sequence[Array]], list[Array]]


def _relative_step(arrays: Sequence[Array], order: float) -> float:
    """The cube root of the noise, which each level of differences raises to the power 2/3."""
    rounding = max(float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind in "fc")
    return float(rounding ** ((2 / 3) ** order / 3))


def _scales(x: Array) -> Array:
    """How large a change of each element counts as being of order one."""
    typical = np.clip(np.abs(x).max(initial=0), 1e-3, 1) if x.any() else 1
    return np.maximum(np.abs(x), typical)


def _slopes(
    evaluate: Evaluate,
    inputs: list[Array],
    like: Sequence[Array],
    index: int,
    shift: Array,
    step: float,
) -> list[Array | None]:
    def moved(sign: int) -> list[Array]:
        point = np.asarray(inputs[index] + sign * step * shift, inputs[index].dtype)
        return evaluate([*inputs[:index], point, *inputs[index + 1 :]], like)

    pairs = zip(moved(1), moved(-1))
    return [(up - down) / (2 * step) if up.dtype.kind in "fc" else None for up, down in pairs]


def numeric_vjp(evaluate: Evaluate, wanted: Sequence[int], n_inputs: int, order: float) -> Callback:
    """Takes the inputs and one cotangent per output. It costs two runs per input element."""

    def vjp_by_differences(_: Any, data: dict[str, Any]) -> None:
        inputs, cotangents = data["inputs"][:n_inputs], data["inputs"][n_inputs:]
        relative = _relative_step(data["inputs"], order)
        for index, gradient in zip(wanted, data["outputs"]):
            x = inputs[index]
            gradient[...] = 0
            for position, scale in np.ndenumerate(_scales(x)):
                for direction in (1, 1j) if x.dtype.kind == "c" else (1,):
                    shift = np.zeros_like(x)
                    shift[position] = direction
                    slopes = _slopes(evaluate, inputs, cotangents, index, shift, relative * scale)
                    gradient[position] += direction * sum(
                        np.vdot(g[g != 0], slope[g != 0]).real
                        for g, slope in zip(cotangents, slopes)
                        if slope is not None
                    )

    return vjp_by_differences


def numeric_jvp(evaluate: Evaluate, moving: Sequence[int], n_inputs: int, order: float) -> Callback:
    """Takes the inputs and the tangents of those that move. It costs two runs for each."""

    def jvp_by_differences(_: Any, data: dict[str, Any]) -> None:
        inputs, outputs = data["inputs"][:n_inputs], data["outputs"]
        relative = _relative_step([*data["inputs"], *outputs], order)
        for out in outputs:
            out[...] = 0
        for index, tangent in zip(moving, data["inputs"][n_inputs:]):
            speed = (np.abs(tangent) / _scales(inputs[index])).max(initial=0) or 1
            slopes = _slopes(evaluate, inputs, outputs, index, tangent, relative / speed)
            for out, slope in zip(outputs, slopes):
                if slope is not None:
                    out += slope

    return jvp_by_differences
