"""Compiled value and gradient of each decomposition, over orders, lengths and dtypes.

    python benchmarks/stack_sweep.py [steps | peers]

`steps` lists where our cost per matrix jumps between neighbouring sizes. `peers` gives our time
over that of the faster of PyTorch and jax.jit.
"""

from __future__ import annotations

import itertools
import math
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from libraries import LIBRARIES, Library
from sweep import seconds
from workloads import COMPILED, DECOMPOSITIONS, DENSE_PEERS, decomposition

Size = tuple[int, int]  # the length of the stack, and the order
DTYPES = ("float32", "float64", "complex64", "complex128")
LARGEST_STEP = 2
PATIENCE = 10  # seconds for one cell: jax.jit hangs on some
SIZES = [
    *((1, order) for order in (4, 24, 64)),
    *((16, order) for order in (4, 64)),
    *((256, order) for order in (1, 2, 8, 16, 17, 32)),
    (100_000, 3),
]
# Around each change of route in native/batched_linalg/routes.c, and between them.
NEIGHBOURS = [
    *(((32, n), (32, n + 1)) for n in (8, 16, 32, 63, 64, 96)),
    *(((256, n), (256, n + 1)) for n in (1, 2, 3, 4, 8, 16)),
    *(((length, n), (length + 1, n)) for n in (4, 16, 24) for length in (3, 255)),
]


def prepared(library: Library, op: str, dtype: str, size: Size) -> tuple[Callable[[Any], Any], Any]:
    length, order = size
    a, loss = decomposition(op, (length, order, order), dtype, library, np.random.default_rng(0))
    return library.value_and_grad(loss), a


def print_steps() -> None:
    library = LIBRARIES[COMPILED]()
    print(f"| from | to | steps above {LARGEST_STEP} in the cost per matrix |\n|---|---|---|")
    for pair in NEIGHBOURS:
        steps = []
        for op, dtype in itertools.product(DECOMPOSITIONS, DTYPES):
            calls = [prepared(library, op, dtype, size) for size in pair]
            before, after = (seconds(*call) / size[0] for call, size in zip(calls, pair))
            if max(after / before, before / after) > LARGEST_STEP:
                steps.append(f"{op} {dtype} {after / before:.2g}")
        sizes = " | ".join(f"{length} of {order}x{order}" for length, order in pair)
        print(f"| {sizes} | {', '.join(steps) or 'none'} |", flush=True)


CELLS = list(itertools.product(SIZES, DECOMPOSITIONS, DTYPES))


def serve(library_name: str, first: int) -> None:
    library = LIBRARIES[library_name]()
    for size, op, dtype in CELLS[first:]:
        signal.alarm(PATIENCE)
        print(seconds(*prepared(library, op, dtype, size)), flush=True)


def times_of(library_name: str) -> list[float]:
    """A cell that hangs or fails counts as infinite, and a new process goes on after it."""
    times: list[float] = []
    while len(times) < len(CELLS):
        command = [sys.executable, __file__, "serve", library_name, str(len(times))]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode and (library_name == COMPILED or "ModuleNotFoundError" in done.stderr):
            raise RuntimeError(done.stderr)
        times += [*map(float, done.stdout.split()), *[math.inf] * bool(done.returncode)]
    return times


def print_ratios() -> None:
    ours, *peers = map(times_of, (COMPILED, *DENSE_PEERS))
    ratios = {cell: time / min(others) for cell, time, *others in zip(CELLS, ours, *peers)}
    print(f"| stack | {' | '.join(DTYPES)} | worst cell | cells above 1.1 |\n{'|---' * 7}|")
    for size in SIZES:
        own = {cell[1:]: ratio for cell, ratio in ratios.items() if cell[0] == size}
        means = [statistics.geometric_mean(own[op, x] for op in DECOMPOSITIONS) for x in DTYPES]
        lost = [f"{op} {dtype} {ratio:.1f}" for (op, dtype), ratio in own.items() if ratio > 1.1]
        cells = " | ".join(f"{ratio:.2f}" for ratio in (*means, max(own.values())))
        print(f"| {size[0]:,} of {size[1]}x{size[1]} | {cells} | {', '.join(lost)} |")


def main(words: list[str]) -> None:
    if words[:1] == ["serve"]:
        serve(words[1], int(words[2]))
        return
    for name, table in (("steps", print_steps), ("peers", print_ratios)):
        if not words or name in words:
            table()


if __name__ == "__main__":
    main(sys.argv[1:])
