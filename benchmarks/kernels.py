"""Kernels in plain NumPy, of the kinds that NPBench has. None knows about hatchgrad.

Each takes arrays, may overwrite them, and returns an array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RNG = np.random.default_rng(0)

# ---- Scalar loops ----


def gauss_seidel(a: Any) -> Any:
    n = a.shape[0]
    for _ in range(4):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1] + a[i, j]) / 5.0
    return a


def lu(a: Any) -> Any:
    n = a.shape[0]
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def triangular_product(a: Any, b: Any) -> Any:
    rows, columns = b.shape
    for i in range(rows):
        for j in range(columns):
            for k in range(i + 1, rows):
                b[i, j] += a[k, i] * b[k, j]
    return 1.5 * b


def cholesky(a: Any) -> Any:
    n = a.shape[0]
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= low[i, k] * low[j, k]
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return low


def tridiagonal(off: Any, diagonal: Any, x: Any) -> Any:
    n = len(x)
    for i in range(1, n):
        ratio = off[i - 1] / diagonal[i - 1]
        diagonal[i] -= ratio * off[i - 1]
        x[i] -= ratio * x[i - 1]
    x[-1] /= diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - off[i] * x[i + 1]) / diagonal[i]
    return x


# ---- Array kernels: loops over rows, and products ----


def forward_substitution(low: Any, b: Any) -> Any:
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]
    return x


def gram_schmidt(a: Any) -> Any:
    for k in range(len(a)):
        a[k] /= np.sqrt(a[k] @ a[k])
        a[k + 1 :] -= np.outer(a[k + 1 :] @ a[k], a[k])
    return a


def rank_update(c: Any, a: Any) -> Any:
    for i in range(len(a)):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    return c


def three_products(a: Any, b: Any, c: Any) -> Any:
    return 1.5 * a @ b @ c + 1.2 * c


def normal_equations(a: Any, x: Any) -> Any:
    return (a @ x) @ a


def softmax(x: Any) -> Any:
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def covariance(data: Any) -> Any:
    data -= np.mean(data, axis=0)
    n = data.shape[1]
    result = np.zeros((n, n))
    for i in range(n):
        result[i:, i] = result[i, i:] = data[:, i] @ data[:, i:] / (len(data) - 1.0)
    return result


# ---- Stencils ----


def jacobi(a: Any, b: Any) -> Any:
    for _ in range(20):
        b[1:-1, 1:-1] = 0.2 * (
            a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]
        )
        a, b = b, a
    return a


def heat(u: Any) -> Any:
    for _ in range(10):
        middle = u[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] = middle + 0.125 * (
            (u[2:, 1:-1, 1:-1] - 2.0 * middle + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2.0 * middle + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2.0 * middle + u[1:-1, 1:-1, :-2])
        )
    return u


def maxwell(ex: Any, ey: Any, hz: Any) -> Any:
    for _ in range(20):
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


class Kernel(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _random(*shapes: int | tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(RNG.random(shape) for shape in shapes)


def _dominant(n: int) -> Any:
    a = RNG.random((n, n))
    return a + a.T + n * np.eye(n)


KINDS = {
    "scalar loops": {
        "Gauss-Seidel, 4 sweeps of 30x30": Kernel(gauss_seidel, _random((30, 30))),
        "LU, 24x24": Kernel(lu, (_dominant(24),)),
        "triangular product, 20x20": Kernel(triangular_product, _random((20, 20), (20, 20))),
        "Cholesky, 30x30": Kernel(cholesky, (_dominant(30),)),
        "tridiagonal solve, 1,000": Kernel(
            tridiagonal, (RNG.random(999), 3 + RNG.random(1000), RNG.random(1000))
        ),
    },
    "array kernels": {
        "forward substitution, 400": Kernel(forward_substitution, (_dominant(400), *_random(400))),
        "Gram-Schmidt, 100x200": Kernel(gram_schmidt, _random((100, 200))),
        "rank update by rows, 50x40": Kernel(rank_update, _random((50, 50), (50, 40))),
        "covariance by rows, 300x200": Kernel(covariance, _random((300, 200))),
        "three products, 400x400": Kernel(three_products, _random(*[(400, 400)] * 3)),
        "normal equations, 1500x1500": Kernel(normal_equations, _random((1500, 1500), 1500)),
        "softmax, 64x128x128": Kernel(softmax, _random((64, 128, 128))),
    },
    "stencils": {
        "Jacobi, 20 steps of 200x200": Kernel(jacobi, _random((200, 200), (200, 200))),
        "heat, 10 steps of 40x40x40": Kernel(heat, _random((40, 40, 40))),
        "Maxwell, 20 steps of 200x220": Kernel(maxwell, _random(*[(200, 220)] * 3)),
    },
}
