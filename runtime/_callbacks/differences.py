"""`backward="numeric"`: forward callbacks that differentiate another one by central differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.spec import Array
from .calling import Callback

# Runs the op's forward on other inputs: (inputs, arrays typed like its outputs) -> outputs.
Evaluate = Callable[[list[Array], Sequence[Array]], list[Array]]


def _relative_step(arrays: Sequence[Array], order: int) -> float:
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
    shifts: dict[int, Array],
    step: float,
) -> list[Array | None]:
    def moved(sign: int) -> list[Array]:
        points = [
            np.asarray(x + sign * step * shifts[i], x.dtype) if i in shifts else x
            for i, x in enumerate(inputs)
        ]
        return evaluate(points, like)

    pairs = zip(moved(1), moved(-1))
    return [(up - down) / (2 * step) if up.dtype.kind in "fc" else None for up, down in pairs]


def numeric_vjp(evaluate: Evaluate, wanted: Sequence[int], n_inputs: int, order: int) -> Callback:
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
                    slopes = _slopes(evaluate, inputs, cotangents, {index: shift}, relative * scale)
                    gradient[position] += direction * sum(
                        np.vdot(g[g != 0], slope[g != 0]).real
                        for g, slope in zip(cotangents, slopes)
                        if slope is not None
                    )

    return vjp_by_differences


def numeric_jvp(evaluate: Evaluate, moving: Sequence[int], n_inputs: int, order: int) -> Callback:
    """Takes the inputs and the tangents of those that move. It costs two runs."""

    def jvp_by_differences(_: Any, data: dict[str, Any]) -> None:
        inputs, shifts = data["inputs"][:n_inputs], dict(zip(moving, data["inputs"][n_inputs:]))
        speed = max((np.abs(t) / _scales(inputs[i])).max(initial=0) for i, t in shifts.items())
        step = _relative_step([*data["inputs"], *data["outputs"]], order) / (speed or 1)
        for out, slope in zip(
            data["outputs"], _slopes(evaluate, inputs, data["outputs"], shifts, step)
        ):
            out[...] = 0 if slope is None else slope

    return jvp_by_differences
