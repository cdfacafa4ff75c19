"""Programs whose cost could easily grow faster than the work in them.

`scaling.py` times them, and `tests/graph/test_costs.py` counts their bytes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import hatchgrad as jt

Wrap = Callable[[Any], Any]
WIDTH, GRID = 100, 200
MATRIX = np.eye(GRID) + np.random.default_rng(0).standard_normal((GRID, GRID)) / GRID


def fill_elements(n: int, wrap: Wrap = jt.array) -> Any:
    x, a = wrap(np.zeros(n)), wrap(np.array(0.3))
    for i in range(1, n):
        x[i] = np.sin(x[i - 1]) + a
    return x


def logistic_rows(start: Any, n: int) -> Any:
    x = np.zeros((n, WIDTH)) * start
    x[0] = start
    for i in range(1, n):
        x[i] = x[i - 1] + 0.01 * x[i - 1] * (1 - x[i - 1])
    return x.sum()


def scaled_rows(a: Any, n: int) -> Any:
    x = np.zeros((n, WIDTH)) * a
    for i in range(n):
        x[i] = a * i
    return (x * x).sum()


def scalar_cholesky(a: Any) -> Any:
    low = a * 0
    for j in range(len(a)):
        for i in range(j, len(a)):
            rest = a[i, j] - low[i, :j] @ low[j, :j]
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return low.sum()


def positive_matrix(entries: int) -> Any:
    order = round(entries**0.5)
    return np.eye(order) * order + 0.5


def diffuse(u: Any) -> Any:
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return u + 0.1 * (around - 4 * u)


def probe_a_grid(n: int, wrap: Wrap = jt.array) -> Any:
    u, trace = wrap(MATRIX), []
    with jt.no_grad():
        for _ in range(n):
            u = diffuse(u)
            trace.append(u[100, 100])
    return np.stack(trace)


def linear_stencil(u: Any, n: int) -> Any:
    for _ in range(n):
        u = diffuse(u)
    return (u * u).sum()


def count_up(x: Any, n: int) -> Any:
    for _ in range(n):
        x = x + 1
    return x


def live_vjp(n: int) -> Any:
    y, pull = jt.vjp(lambda x: count_up(x, n), MATRIX)
    return pull(y.sync())[0]


def examples(n: int) -> Any:
    return np.random.default_rng(1).standard_normal((n, GRID))


SHARING: dict[str, Callable[[Any, Any], Any]] = {
    "tanh(A @ b)": lambda a, b: np.tanh(a @ b).sum(),
    "table[i]": lambda a, b: a[np.argmax(b)] @ b,
    "solve(A, b)": lambda a, b: np.linalg.solve(a, b) @ b,
}


def shared_gradient(f: Callable[[Any, Any], Any], n: int) -> Any:
    return jt.grad(lambda a: jt.vmap(f, (None, 0))(a, examples(n)).sum())(MATRIX)


def many_captures(n: int) -> Any:
    weights = [jt.array(float(i)) for i in range(n)]
    return jt.compile(lambda x: sum(w * x for w in weights))(np.array(2.0))


def unrelated_reads(n: int) -> Any:
    other = jt.array(1.0) * 1

    def loss(x: Any) -> Any:
        for _ in range(n):
            x = x * float(other) + 1
        return x

    return jt.grad(loss)(1.0)


START = np.linspace(0.1, 0.9, WIDTH)
# name: the job, and its larger size
JOBS: dict[str, tuple[Callable[[int], Any], int]] = {
    "fill elements": (fill_elements, 100_000),
    "logistic rows, gradient": (lambda n: jt.grad(logistic_rows)(START, n), 20_000),
    "logistic rows, compiled": (
        lambda n: jt.compile(lambda x: jt.grad(logistic_rows)(x, n))(START),
        20_000,
    ),
    "scaled rows, gradient": (lambda n: jt.grad(scaled_rows)(START, n), 20_000),
    "scalar Cholesky, gradient": (lambda n: jt.grad(scalar_cholesky)(positive_matrix(n)), 10_000),
    "probe a grid": (probe_a_grid, 10_000),
    "linear stencil, gradient": (lambda n: jt.grad(linear_stencil)(MATRIX, n), 1000),
    **{
        f"shared A in {name}": (lambda n, f=f: shared_gradient(f, n), 10_000)
        for name, f in SHARING.items()
    },
    "live vjp of x + 1": (live_vjp, 1000),
    "jvp of x + 1": (lambda n: jt.jvp(lambda x: count_up(x, n), (MATRIX,), (MATRIX,)), 1000),
    "captured Vars": (many_captures, 40_000),
    "reads inside grad": (unrelated_reads, 40_000),
}
