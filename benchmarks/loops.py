"""Long loops: what the first call costs, and how much memory a gradient takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from isolated import Cost, measure
from jobs import GRID, MATRIX, diffuse
from libraries import LIBRARIES
from whole_programs import kalman_likelihood

import hatchgrad as jt

STEPS = 10_000


def kalman(library_name: str, steps: int, use: Callable[[Any, Any, Any], object]) -> Cost:
    """The library is imported, and the data made, before the clock starts."""
    problem: list[Any] = []

    def set_up() -> None:
        library = LIBRARIES[library_name]()
        problem.extend([library, *kalman_likelihood(steps, library, np.random.default_rng(0))])

    return measure(lambda: use(*problem), set_up)


def first_call(library: Any, parameters: Any, loss: Any) -> object:
    return library.value_and_grad(loss)(parameters)


def scalar_scan(a: Any) -> Any:
    return jt.scan(lambda x, _: (np.sin(x) + a, None), 0.0, length=1_000_000)[0]


def stencil_gradient(steps: int, checkpoints: int | None, grid: int, dtype: str) -> Cost:
    def loss(u: Any) -> Any:
        def step(u: Any, _: None) -> Any:
            return diffuse(u) + 0.01 * u * (1 - u * u), None

        return (jt.scan(step, u, length=steps, checkpoints=checkpoints)[0] ** 2).sum()

    return measure(lambda: jt.grad(loss)(MATRIX[:grid, :grid].astype(dtype)).sync())


def main() -> None:
    theirs = kalman("jax.jit", STEPS, first_call)
    print(f"Kalman gradient, {STEPS:,} steps, first call. jax.jit: {theirs}")
    for name in ("hatchgrad", "hatchgrad compiled"):
        ours = kalman(name, STEPS, first_call)
        print(f"  {name}: {ours}, ratio {ours.seconds / theirs.seconds:.2f}")
    print("Its Hessian:", kalman("hatchgrad", STEPS, lambda _, x, f: jt.sync(jt.hessian(f)(x))))
    for steps in (100, STEPS, 100 * STEPS):
        print(
            f"Recording {steps:,} steps:", kalman("hatchgrad", steps, lambda _, x, f: jt.grad(f)(x))
        )
    print("Scalar scan, 1e6 steps, gradient:", measure(lambda: jt.grad(scalar_scan)(0.3).sync()))
    for grid, dtype in ((GRID, "float64"), (GRID, "float32"), (30, "float64")):
        # To store all 20,000 steps would take 6.4 GB.
        stored, few = (
            stencil_gradient(5000, None, grid, dtype),
            stencil_gradient(20_000, 100, grid, dtype),
        )
        print(
            f"Stencil on {grid}x{grid} {dtype}. 5,000 steps, all stored: {stored}. 20,000 steps, "
            f"100 checkpoints: {few}. Time per step: ratio {few.seconds / 4 / stored.seconds:.2f}"
        )


if __name__ == "__main__":
    main()
