"""Time against size, to show cliffs and anything that grows faster than the work does."""

from __future__ import annotations

import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from libraries import Hatchgrad, HatchgradCompiled
from workloads import elementwise


def seconds(function: Callable[[Any], object], argument: Any) -> float:
    timer = timeit.Timer(lambda: function(argument))
    count = max(int(0.005 / min(timer.repeat(2, 1))), 1)
    return min(timer.repeat(3, count)) / count


def sweep_sizes() -> None:
    print("elementwise float64, value and gradient: microseconds\n    size      lazy  compiled")
    libraries = Hatchgrad(), HatchgradCompiled()
    for size in (1, 10, 100, 1000, 4095, 4096, 10**4, 10**5, 10**6, 10**7):
        problems = (
            elementwise("float64", size, each, np.random.default_rng(0)) for each in libraries
        )
        times = (
            seconds(each.value_and_grad(loss), x) for each, (x, loss) in zip(libraries, problems)
        )
        print(f"{size:>8}", *(f"{time * 1e6:>9.1f}" for time in times))


def import_time() -> None:
    program = "import numpy, time; t = time.time(); import hatchgrad; print(time.time() - t)"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    best = min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(7))
    print(f"\nimport hatchgrad, after NumPy: {best * 1e3:.0f} ms")


if __name__ == "__main__":
    sweep_sizes()
    import_time()
