"""Times each workload in each library, one process each, and prints our time over theirs.

    python benchmarks/harness.py [words that the workloads' names must contain]

Results are compared before times are. A library that is missing, too slow or wrong shows as such.
"""

from __future__ import annotations

import math
import os
import pickle
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from workloads import TARGETS, WORKLOADS, Target

HERE = Path(__file__).parent
TIME_LIMIT = 90  # seconds per process: jax.jit can take minutes to compile, or hang
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "2"))  # libraries take turns, so drift hits them alike
COMPILERS = ("hatchgrad compiled", "jax.jit", "torch.compile", "casadi")
JITTOR_OFFLINE = {"nvcc_path": "", "use_mkl": "0", "use_mpi": "0", "log_silent": "1"}


class Measurement(NamedTuple):
    seconds: float
    first_call: float
    megabytes: float  # how far the first call raised the peak of resident memory
    results: list[Any]


def measure(library: str, workload: str) -> Measurement | str:
    python, environment = sys.executable, dict(os.environ)
    if library == "jittor":  # it needs NumPy 1, and so an environment of its own
        python = os.environ.get("JITTOR_PYTHON", python)
        environment.update(JITTOR_OFFLINE)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result")
        command = [python, str(HERE / "worker.py"), library, workload, str(path)]
        try:
            done = subprocess.run(command, env=environment, capture_output=True, timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            return "timed out"
        if done.returncode:
            if library.startswith("hatchgrad"):
                raise RuntimeError(done.stderr.decode())
            return "missing" if b"ModuleNotFoundError" in done.stderr else "failed"
        measured = Measurement(*pickle.loads(path.read_bytes()))
        return measured._replace(results=[np.frombuffer(*result) for result in measured.results])


def same_results(ours: Measurement, theirs: Measurement) -> bool:
    # Not tighter for float64, because Jittor rounds Python numbers to float32.
    rtol = 1e-3 if ours.results[-1].dtype == np.float32 else 1e-5
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol, rtol * np.abs(b).max())
        for a, b in zip(ours.results, theirs.results, strict=True)
    )


def run_workload(name: str) -> dict[str, Measurement]:
    libraries = WORKLOADS[name].libraries
    best: dict[str, Measurement | str] = {}
    for _ in range(ROUNDS):
        for library in libraries:
            earlier = best.get(library)
            if not isinstance(earlier, str):
                latest = measure(library, name)
                is_better = earlier is None or isinstance(latest, str) or latest[0] < earlier[0]
                best[library] = latest if is_better or earlier is None else earlier
    ours = best[libraries[0]]
    assert isinstance(ours, Measurement)
    times, cells = {}, []
    for library, outcome in best.items():
        if isinstance(outcome, str):
            cells.append(f"{library} {outcome}")
        elif not same_results(ours, outcome):
            cells.append(f"{library} DIFFERS")
        else:
            times[library] = outcome
            start = f" (first call {outcome.first_call:.2g} s, {outcome.megabytes:.0f} MB)"
            cells.append(
                f"{library} {outcome.seconds * 1e3:.3g} ms{start * (library in COMPILERS)}"
            )
    print(f"{name}: {', '.join(cells)}", flush=True)
    return times


def ratio_for(target: Target, times: dict[str, dict[str, Measurement]]) -> float | None:
    """The geometric mean, over the workloads, of our time over the fastest peer's."""
    logs = []
    for name in target.workloads:
        measured = {key: getattr(m, target.measure) for key, m in times.get(name, {}).items()}
        peers = [measured[peer] for peer in target.peers if peer in measured]
        if not peers or target.ours not in measured:
            return None
        logs.append(math.log(measured[target.ours] / min(peers)))
    return math.exp(sum(logs) / len(logs))


def main(words: list[str]) -> None:
    print(
        f"{platform.platform()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )
    times = {name: run_workload(name) for name in WORKLOADS if all(word in name for word in words)}
    print("\n| workload | our mode | against | ratio | target |\n|---|---|---|---|---|")
    for target in TARGETS:
        if (ratio := ratio_for(target, times)) is not None:
            limit = (
                ""
                if target.limit is None
                else f"{target.limit}{', missed' * (ratio > target.limit)}"
            )
            print(
                f"| {target.label} | {target.ours} | {' or '.join(target.peers)} "
                f"| {ratio:.2f} | {limit} |"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
