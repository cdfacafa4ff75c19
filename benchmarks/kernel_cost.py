"""The time of a value and its gradient of unedited code, over NumPy's for the value alone.

Arguments choose the kernels whose name or kind has one of those words. Each time is the least of
several rounds, with NumPy arrays in and out.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from kernels import KINDS, RNG, Kernel

import hatchgrad as jt

ROUNDS = 7
TARGETS = "scalar loops 0.5 compiled; array kernels 2 uncompiled; stencils 1.5 compiled"
Loss = Callable[[tuple[Any, ...]], Any]


def loss_of(kernel: Kernel) -> Loss:
    """A random sum of the result. The copies let the kernel overwrite its arguments."""
    function = kernel.function
    weights = RNG.standard_normal(function(*(x.copy() for x in kernel.arguments)).shape)
    return lambda arguments: np.sum(weights * function(*[x.copy() for x in arguments]))


def on_arrays(value_and_grad: Loss) -> Loss:
    def call(arguments: tuple[Any, ...]) -> Any:
        value, gradients = results = value_and_grad(arguments)
        jt.sync(results)
        return value.data, [gradient.data for gradient in gradients]

    return call


def check(loss: Loss, both: Loss, arguments: tuple[Any, ...]) -> None:
    """Against NumPy's value, and its central difference along a random direction."""
    value, gradients = both(arguments)
    np.testing.assert_allclose(value, loss(arguments), 1e-9)
    steps = [1e-6 * RNG.standard_normal(x.shape) for x in arguments]
    ahead, behind = (
        loss(tuple(x + sign * step for x, step in zip(arguments, steps))) for sign in (1, -1)
    )
    change = sum(np.vdot(gradient, step) for gradient, step in zip(gradients, steps))
    np.testing.assert_allclose(change, (ahead - behind) / 2, 1e-5)


def seconds(function: Loss, arguments: tuple[Any, ...]) -> float:
    """The second of two calls, so that each version finds the caches as it leaves them."""
    function(arguments)
    start = time.perf_counter()
    function(arguments)
    return time.perf_counter() - start


def measure(kernel: Kernel) -> list[float]:
    """The seconds of NumPy's value, and of value and gradient uncompiled and compiled."""
    loss = loss_of(kernel)
    both = jt.value_and_grad(loss)
    versions = [loss, on_arrays(both), on_arrays(jt.compile(both))]
    for version in versions[1:]:
        check(loss, version, kernel.arguments)
    rounds = [[seconds(version, kernel.arguments) for version in versions] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds)]


def main(words: list[str]) -> None:
    print("| kernel | NumPy's value | uncompiled | compiled |\n|---|---|---|---|")
    for kind, kernels in KINDS.items():
        ratios = []
        for name, kernel in kernels.items():
            if words and not any(word in f"{kind} {name}" for word in words):
                continue
            plain, lazy, compiled = measure(kernel)
            ratios.append((lazy / plain, compiled / plain))
            cells = f"{plain * 1e3:.3g} ms | {lazy / plain:.3g} | {compiled / plain:.3g}"
            print(f"| {name} | {cells} |", flush=True)
        if ratios:
            means = " | ".join(f"**{statistics.geometric_mean(r):.3g}**" for r in zip(*ratios))
            print(f"| **{kind}, geometric mean** | | {means} |", flush=True)
    print(f"Targets for the geometric means: {TARGETS}")


if __name__ == "__main__":
    main(sys.argv[1:])
