"""Sparse Jacobians and Hessians: the first call, which finds the pattern, and a later one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse  # noqa: F401  (so that no measurement includes its import)
from isolated import measure

import hatchgrad as jt


def band(x: Any) -> Any:
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def grid(x: Any) -> Any:
    u = np.pad(x.reshape(math.isqrt(len(x)), -1), 1)
    inner = u[1:-1, 1:-1]
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner + np.exp(inner)


def springs(x: Any) -> Any:
    ends = np.random.default_rng(0).integers(0, len(x), (2, 2 * len(x)))
    return np.sum((x[ends[0]] - x[ends[1]]) ** 4)


PROBLEMS: dict[str, tuple[Callable[..., Any], Callable[[Any], Any], tuple[int, ...]]] = {
    "tridiagonal Jacobian": (jt.jacobian, band, (10**4, 10**5, 10**6)),
    "Jacobian of a 5-point stencil": (jt.jacobian, grid, (10**4, 10**6)),
    "Hessian on a random graph": (jt.hessian, springs, (10**4,)),
}


def main() -> None:
    print("| problem | unknowns | first call | a later call |\n|---|---|---|---|")
    for name, (transform, function, sizes) in PROBLEMS.items():
        for size in sizes:
            call = functools.partial(transform(function, sparse=True), np.linspace(0.1, 0.6, size))
            print(f"| {name} | {size:,} | {measure(call)} | {measure(call, call)} |", flush=True)


if __name__ == "__main__":
    main()
