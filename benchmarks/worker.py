"""Times one workload in one library: `worker.py library workload result-file`."""

from __future__ import annotations

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from isolated import peak_megabytes
from libraries import LIBRARIES
from workloads import WORKLOADS

BUDGET = 1.5  # seconds
BATCH = 0.02  # calls are timed in batches of about this long, and the median batch counts


def main(library_name: str, workload_name: str, path: str) -> None:
    library, workload = LIBRARIES[library_name](), WORKLOADS[workload_name]
    argument, function = workload.make(library, np.random.default_rng(0))
    call = getattr(library, workload.derivative)(function)
    megabytes_before = peak_megabytes()

    def time_calls(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call(argument)
        return (time.perf_counter() - start) / count

    first_call = time_calls(1)
    megabytes = peak_megabytes() - megabytes_before
    count = max(int(BATCH / time_calls(3)), 1)
    samples: list[float] = []
    while len(samples) < 7 or sum(samples) * count < BUDGET:
        samples.append(time_calls(count))
    # Plain bytes, because the two sides may have different versions of NumPy.
    results = [(np.asarray(x).tobytes(), str(np.asarray(x).dtype)) for x in call(argument)]
    Path(path).write_bytes(
        pickle.dumps((float(np.median(samples)), first_call, megabytes, results))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
