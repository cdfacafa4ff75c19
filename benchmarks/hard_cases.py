"""Reverse-mode gradients on hard linear algebra, in each installed library, as a table."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from libraries import LIBRARIES, Library

COMPARED = ("hatchgrad", "torch", "jax.jit", "autograd")


class Case(NamedTuple):
    function: Callable[[Any, Any], Any]  # of a linalg namespace and a matrix
    point: Any
    gradient: Any  # of the sum of the result, weighted by 1, 2, 3, ... in row order


def projector(vector: Any) -> Any:
    return vector[:, None] * vector[None, :]


def rotation(linalg: Any, a: Any) -> Any:
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


def leading_term(linalg: Any, a: Any) -> Any:
    u, s, vh = linalg.svd(a, full_matrices=False)
    return s[0] * u[:, :1] @ vh[:1]


TALL, TURN = [[2, 0], [0, 1], [0, 0]], np.array([[0, -1 / 3], [1 / 3, 0]])
CASES = {
    "`det` at diag(0, 2, 3, 4)": Case(
        lambda la, a: la.det(a), np.diag([0, 2, 3, 4]), np.diag([24, 0, 0, 0])
    ),
    "`det` at rank 1": Case(lambda la, a: la.det(a), [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "`det` at 1e90 I": Case(lambda la, a: la.det(a), 1e90 * np.eye(4), 1e270 * np.eye(4)),
    "`slogdet`, singular member unused": Case(
        lambda la, a: la.slogdet(a)[1][0],
        [np.eye(2), np.ones((2, 2))],
        [np.eye(2), np.zeros((2, 2))],
    ),
    "top eigenvector at diag(1, 1, 2)": Case(
        lambda la, a: projector(la.eigh((a + a.T) / 2)[1][:, -1]),
        np.diag([1, 1, 2]),
        [[0, 0, 5], [0, 0, 7], [5, 7, 0]],
    ),
    "`u @ vh` at I": Case(rotation, np.eye(2), TURN * 1.5),
    "`u @ vh` at 1e170 diag(2, 1)": Case(rotation, np.diag([2e170, 1e170]), TURN * 1e-170),
    "leading svd term at diag(2, 0, 0)": Case(
        leading_term, np.diag([2, 0, 0]), [[1, 2, 3], [4, 0, 0], [7, 0, 0]]
    ),
    "null vector of full `svd`": Case(
        lambda la, a: projector(la.svd(a, full_matrices=True)[0][:, -1]),
        TALL,
        [[0, 0], [0, 0], [-5, -14]],
    ),
    "null vector of complete `qr`": Case(
        lambda la, a: projector(la.qr(a, mode="complete")[0][:, -1]),
        TALL,
        [[0, 0], [0, 0], [-5, -14]],
    ),
    "truncated `pinv`": Case(
        lambda la, a: la.pinv(a, rtol=0.75), np.diag([2, 1]), [[-1 / 4, 4 / 3], [7 / 6, 0]]
    ),
}


def verdict(library: Library, case: Case) -> str:
    def loss(a: Any) -> Any:
        y = case.function(library.xp.linalg, a).reshape(-1)
        return (y * library.constant(np.arange(1.0, 1 + len(y)))).sum()

    try:
        gradient = np.asarray(library.value_and_grad(loss)(np.array(case.point, float))[1])
    except Exception:
        return "raises"
    if np.abs(gradient - case.gradient).max() <= 1e-9 * np.abs(case.gradient).max():
        return "right"
    return "NaN" if np.isnan(gradient).any() else "wrong"


def main() -> None:
    warnings.simplefilter("ignore")
    libraries = {}
    for name in COMPARED:
        try:
            libraries[name] = LIBRARIES[name]()
        except ImportError:
            print(f"{name} is not installed")
    print(f"| gradient of | {' | '.join(libraries)} |\n|{'---|' * (1 + len(libraries))}")
    for label, case in CASES.items():
        print(
            f"| {label} | {' | '.join(verdict(library, case) for library in libraries.values())} |"
        )


if __name__ == "__main__":
    main()
