"""Value and gradient of sparse solves, log-determinants and eigenvalues, over SciPy's value alone.

The matrix is a grid's Laplacian plus a diagonal, and the gradient is by all its stored entries.
`spsolve` is one program, run plainly and with its gradient. `logdet` is held against one
`splu`, both with SciPy's defaults and with the options that suit a positive definite matrix.

`eigsh` finds the six lowest modes of 100,000 unknowns, by shift and invert. Its programs assemble
the matrix too, from a parameter for each unknown, and are measured in CPU time.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import hatchgrad as jt

GRIDS = [(100, 100), (300, 300), (25, 25, 25)]
ROUNDS = 5
TARGETS = {"spsolve on 300x300": 1.3, "logdet on 300x300, over splu": 4, "eigsh": 1.2}
SYMMETRIC: dict[str, Any] = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.0,
    "options": {"SymmetricMode": True},
}


def laplacian(sizes: tuple[int, ...]) -> Any:
    total = scipy.sparse.csc_array((1, 1))
    for n in sizes:
        line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
        total = scipy.sparse.kronsum(total, line)
    return scipy.sparse.csc_array(total)


def median_seconds(pattern: Any, jobs: list[Callable[[Any], Any]]) -> list[float]:
    """The jobs take turns. Each call gets new entries, so that none finds factors to reuse."""
    rng, times = np.random.default_rng(0), [list[float]() for _ in jobs]
    for _ in range(ROUNDS):
        for job, taken in zip(jobs, times):
            entries = pattern.data + (pattern.data > 0) * rng.uniform(0, 0.1, pattern.nnz)
            start = time.perf_counter()
            job(entries)
            taken.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def with_gradient(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    both = jt.value_and_grad(function)
    return lambda entries: jt.sync(list(both(entries)))


def report(sizes: tuple[int, ...]) -> None:
    pattern = laplacian(sizes)
    load = np.ones(pattern.shape[0])

    def matrix(entries: Any) -> Any:
        return scipy.sparse.csc_array((entries, pattern.indices, pattern.indptr))

    def energy(entries: Any) -> Any:
        return np.sum(scipy.sparse.linalg.spsolve(matrix(entries), load) ** 2)

    def logdet(entries: Any) -> Any:
        return jt.sparse.logdet(jt.sparse.csc_array((entries, pattern.indices, pattern.indptr)))

    solve, our_solve, lu, symmetric_lu, our_logdet = median_seconds(
        pattern,
        [
            energy,
            with_gradient(energy),
            lambda entries: scipy.sparse.linalg.splu(matrix(entries)),
            lambda entries: scipy.sparse.linalg.splu(matrix(entries), **SYMMETRIC),
            with_gradient(logdet),
        ],
    )
    print(
        f"{'x'.join(map(str, sizes)):>9}: spsolve {our_solve:.3f} s, {our_solve / solve:.2f} times "
        f"SciPy's; logdet {our_logdet:.3f} s, {our_logdet / lu:.2f} times splu, and "
        f"{our_logdet / symmetric_lu:.2f} times a symmetric splu"
    )


def string(tensions: Any) -> Any:
    inner = tensions[1:-1]
    return scipy.sparse.diags_array(
        [-inner, tensions[1:] + tensions[:-1], -inner], offsets=[-1, 0, 1], format="csc"
    )


def report_modes(name: str, matrix: Callable[[Any], Any], size: int, rounds: int) -> None:
    def frequencies(x: Any) -> Any:
        values = scipy.sparse.linalg.eigsh(matrix(x), 6, sigma=0, return_eigenvectors=False)
        return np.sqrt(values).sum()

    rng, jobs = np.random.default_rng(0), [frequencies, with_gradient(frequencies)]
    times = np.zeros((rounds + 1, 2))
    for row in times:  # the first has the check, and is left out
        x = rng.uniform(1, 2, size)
        for column, job in enumerate(jobs):
            start = time.process_time()
            job(x)
            row[column] = time.process_time() - start
    plain, ours = times[1:].T
    print(f"{name:>9}: eigsh {np.median(ours):.3f} s, {np.median(ours / plain):.2f} times SciPy's")


if __name__ == "__main__":
    for grid in GRIDS:
        report(grid)
    membrane = laplacian((250, 400))
    report_modes(
        "membrane", lambda x: membrane + scipy.sparse.diags_array(1e-4 * x), 100_000, ROUNDS
    )
    report_modes("string", string, 100_001, 6 * ROUNDS)
    print(f"targets: {TARGETS}")
