"""What `jt.differentiable` costs, on programs that also run on plain Vars."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import hatchgrad as jt

RNG = np.random.default_rng(0)
ROUNDS = 31
READINGS = RNG.standard_normal((100, 2))
DESIGN = RNG.standard_normal((500, 10))


def recurrence(p: Any) -> Any:
    a, b, x = p[0], p[1], p[2]
    for _ in range(1000):
        x = a * x * (1 - x) + b
    return x


def small_steps(x: Any) -> Any:
    for _ in range(200):
        x = np.sin(x) * 0.9 + np.sqrt(1 + x**2) / 10
    return x.sum()


def scalar_loops(a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a) - 1):
        for j in range(1, len(a) - 1):
            a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] * a[i, j + 1]) / 4
    return np.sum(a * a)


def row_loops(a: Any) -> Any:
    a = a.copy()
    for k in range(len(a)):
        a[k] /= np.linalg.norm(a[k])
        a[k + 1 :] -= np.outer(a[k + 1 :] @ a[k], a[k])
    return np.sum(a[:, 0] ** 3)


def stencil(u: Any) -> Any:
    u = u.copy()
    for _ in range(50):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
    return np.mean(u**2)


def kalman(a: Any) -> Any:
    mean, covariance, total = np.zeros(2), np.eye(2), 0.0
    for reading in READINGS:
        mean, covariance = a @ mean, a @ covariance @ a.T + np.eye(2)
        spread, surprise = covariance + np.eye(2), reading - mean
        gain = np.linalg.solve(spread, covariance).T
        total = total + surprise @ np.linalg.solve(spread, surprise) + np.linalg.slogdet(spread)[1]
        mean, covariance = mean + gain @ surprise, covariance - gain @ covariance
    return total


def regression(w: Any) -> Any:
    z = DESIGN @ w
    return np.mean(np.logaddexp(0, z) - DESIGN[:, 0] * z) + 0.1 * np.dot(w, w)


def reshaping(x: Any) -> Any:
    for _ in range(50):
        pairs = x.reshape(-1, 2)
        x = np.concatenate([np.where(pairs > 0, pairs, 0.5 * pairs).mean(axis=1), pairs.T[0]])
    return x.max()


def elementwise(x: Any) -> Any:
    return np.sum(np.tanh(x) * np.exp(-x * x) + np.log(1 + x * x))


PROGRAMS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "scalar recurrence, 1,000 steps": (recurrence, np.array([2.5, 0.01, 0.3])),
    "200 steps on 8 values": (small_steps, RNG.random(8)),
    "200 steps on 3x3 float32": (small_steps, RNG.random((3, 3), np.float32)),
    "Gauss-Seidel in scalar loops, 20x20": (scalar_loops, RNG.random((20, 20))),
    "Gram-Schmidt by rows, 40x40": (row_loops, RNG.random((40, 40))),
    "stencil, 50 steps on 12x12": (stencil, RNG.random((12, 12))),
    "stencil, 50 steps on 300x300 float32": (stencil, RNG.random((300, 300), np.float32)),
    "Kalman filter, 100 steps": (kalman, 0.5 * RNG.random((2, 2))),
    "logistic regression, 500x10": (regression, RNG.random(10)),
    "reshapes, masks and joins on 16 values": (reshaping, RNG.standard_normal(16)),
    "elementwise, 1e6": (elementwise, RNG.random(1_000_000)),
}


def seconds(function: Callable[..., Any], x: Any, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        jt.sync(function(x))
    return (time.perf_counter() - start) / repeats


def compare(on_vars: Callable[..., Any], unedited: Callable[..., Any], x: Any) -> str:
    """The two take turns, and each round gives a ratio."""
    for own, other in zip(on_vars(x), unedited(x)):
        np.testing.assert_allclose(own.data, other.data, 1e-4, 1e-6 * abs(own.data).max())
    repeats = max(int(0.01 / seconds(on_vars, x, 1)), 1)
    times = [(seconds(on_vars, x, repeats), seconds(unedited, x, repeats)) for _ in range(ROUNDS)]
    ratio = statistics.median(other / own for own, other in times)
    return f"{statistics.median(own for own, _ in times) * 1e3:.3g} ms | {ratio:.2f}"


def main() -> None:
    print("| program | lazy, on Vars | ratio | compiled, on Vars | ratio |\n|---|---|---|---|---|")
    for name, (function, x) in PROGRAMS.items():
        both = jt.value_and_grad(function), jt.value_and_grad(jt.differentiable(function))
        compiled = jt.compile(both[0]), jt.compile(both[1])
        print(f"| {name} | {compare(*both, x)} | {compare(*compiled, x)} |", flush=True)


if __name__ == "__main__":
    main()
