"""Times each op of tests/op_table inside a compiled scan, with its gradient, beside JAX.

Usage: op_sweep.py [WORD ...]. It takes the ops whose name contains a word, or all. An op is timed
on one of its rows, at about 16 values and at about 16,000. The scan's carry feeds the op, so that
nothing can be moved out of the loop. Times are for one step, in the row's first dtype.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax_twins import twin_of, with_variables

import hatchgrad as jt

SIZES = {"small": (16, 200), "large": (1 << 14, 6)}  # the values of the largest input; the steps
TARGET = 2.0
LONGEST_TIMING = 0.02  # seconds, after which a call is not repeated


class Case(NamedTuple):
    inputs: list[np.ndarray[Any, Any]]
    is_mapped: bool  # whether the op is applied to each example along the first axis


class Result(NamedTuple):
    name: str
    size: str
    seconds: float
    peer_seconds: float
    callbacks: list[str]  # the ops for which the plan calls Python

    @property
    def ratio(self) -> float:
        return self.seconds / self.peer_seconds

    def __str__(self) -> str:
        times = f"{self.seconds * 1e6:10.2f} us {self.peer_seconds * 1e6:10.2f} us"
        calls = "  calls Python: " + ", ".join(self.callbacks) if self.callbacks else ""
        return f"{self.name:45} {self.size:6}{times}{self.ratio:8.2f}{calls}"


# ---- Inputs of a given size ----


def _stretched(make: Any, factor: float) -> Any:
    """A maker of the table with longer axes, if it was given a shape."""
    if "shape" not in make.__code__.co_freevars:
        return make
    shape = make.__closure__[make.__code__.co_freevars.index("shape")].cell_contents
    longer = tuple(n if n == 1 else round(n * factor) for n in np.atleast_1d(shape).tolist())
    return with_variables(make, lambda name, value: longer if name == "shape" else value)


def _inputs(row: Any, makers: Any) -> list[Any]:
    rng = np.random.default_rng(0)
    return [np.asarray(make(rng, np.dtype(row.dtypes[0]))) for make in makers]


def _fit_inputs(row: Any, makers: Any, size: int) -> list[Any] | None:
    """The inputs, if they have about that size, and the row gives finite results for them."""
    try:
        inputs = _inputs(row, makers)
        results = jax.tree.leaves(row.reference(*inputs))
    except Exception:  # the shapes no longer fit, for which SciPy's BLAS has an error of its own
        return None
    is_fit = all(np.size(y) <= 16 * size and np.isfinite(np.square(y)).all() for y in results)
    return inputs if is_fit and size / 2 <= max(map(np.size, inputs)) <= 16 * size else None


def case_of(row: Any, size: int) -> Case:
    """Stretches the largest input, or else all of them. If the row allows neither, it is mapped."""
    inputs = _inputs(row, row.makers)
    largest = max(inputs, key=np.size)
    if 2 * largest.size > size:
        return Case(inputs, is_mapped=False)
    factor = (size / largest.size) ** (1 / max(sum(n > 1 for n in largest.shape), 1))
    for least in (largest.size, 0):
        pairs = zip(row.makers, inputs)
        makers = [_stretched(make, factor) if x.size >= least else make for make, x in pairs]
        if longer := _fit_inputs(row, makers, size):
            return Case(longer, is_mapped=False)
    if size < 100:
        return Case(inputs, is_mapped=False)
    return Case([np.stack([x] * (size // largest.size)) for x in inputs], is_mapped=True)


# ---- The loop ----


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list):
        for part in result:
            yield from _leaves(part)
    else:
        yield result


def looped(function: Any, case: Case, steps: int, library: Any, scan: Any) -> Callable[[], Any]:
    """A compiled call that gives the sum of the squared results of all steps, and its gradient."""
    is_float = [x.dtype.kind in "fc" for x in case.inputs]
    function = library.vmap(function) if case.is_mapped else function

    def loss(floats: list[Any], others: list[Any], start: Any) -> Any:
        def step(carry: Any, _: Any) -> Any:
            shift, total = carry
            supplies = iter(others), iter(floats)
            inputs = [next(supplies[kind]) for kind in is_float]
            moved = [x + shift if kind else x + (shift > 1) for x, kind in zip(inputs, is_float)]
            size = shift
            for y in _leaves(function(*moved)):
                y = y if y.dtype.kind in "fc" else y * 1.0
                size = size + (y * y.conjugate()).real.sum()
            return (1e-9 / (1 + size), total + size), None

        return scan(step, (start, start), np.zeros(steps))[0][1]

    floats = [x for x, kind in zip(case.inputs, is_float) if kind]
    others = [x for x, kind in zip(case.inputs, is_float) if not kind]
    arguments = floats, others, np.zeros(())
    if library is jt:
        return functools.partial(jt.compile(jt.value_and_grad(loss, (0, 2))), *arguments)
    compiled, on_device = jax.jit(jax.value_and_grad(loss, (0, 2))), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*on_device))


def least_time(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 7 and sum(times) < LONGEST_TIMING:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def callbacks_of(call: Callable[[], Any]) -> list[str]:
    names = set()

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name == "run_at":
            op = frame.f_locals["self"]
            names.add(getattr(op, "name", type(op).__name__))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return sorted(names)


def time_peer(row: Any, case: Case, steps: int) -> list[float] | None:
    """JAX's seconds for a step and its value, or None if it cannot run or differentiate the row."""
    try:
        call = looped(twin_of(row.reference), case, steps, jax, jax.lax.scan)
        value = float(call()[0])
    except Exception:  # JAX has many ways to say that it lacks something
        return None
    return [least_time(call) / steps, value]


def time_row(row: Any, peer_times: dict[str, Any]) -> Iterator[Result]:
    for label, (size, steps) in SIZES.items():
        case, key = case_of(row, size), f"{row.name} {label}"
        if key not in peer_times:
            peer_times[key] = time_peer(row, case, steps)
        if peer_times[key] is None:
            return
        peer_seconds, expected = peer_times[key]
        call = looped(row.function, case, steps, jt, jt.scan)
        value = float(call()[0])
        if not math.isclose(value, expected, rel_tol=1e-5):
            print(f"{key}: our value is {value}, and JAX's is {expected}")
        callbacks = callbacks_of(call)
        yield Result(row.name, label, least_time(call) / steps, peer_seconds, callbacks)


# ---- The sweep ----


def _is_of_scalars(row: Any) -> bool:
    return all(x.size == 1 for x in _inputs(row, row.makers))


def rows_by_op(words: list[str], every_row: bool) -> dict[str, list[Any]]:
    """The rows of each chosen op. The first that JAX can run stands for the op."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    ops: dict[str, list[Any]] = {}
    for row in importlib.import_module("op_table").ROWS:
        op = row.name if every_row else row.name.rpartition(".")[0]
        is_chosen = not words or any(word in f"^{op}$" for word in words)
        if is_chosen and row.makers and all(x.size for x in _inputs(row, row.makers)):
            ops.setdefault(op, []).append(row)
    return {op: sorted(rows, key=_is_of_scalars) for op, rows in ops.items()}


def summarise(results: list[Result], without_peer: list[str], refused: list[str]) -> None:
    print(f"\nJAX has no equivalent of {len(without_peer)} ops:", " ".join(without_peer))
    print(f"\nWe refuse {len(refused)} in a scan:", " ".join(refused))
    calling = sorted({result.name for result in results if result.callbacks})
    print(f"\n{len(calling)} call Python from the plan:", " ".join(calling), end="\n\n")
    for size in SIZES:
        if ratios := [result.ratio for result in results if result.size == size]:
            mean, missed = statistics.geometric_mean(ratios), sum(r > TARGET for r in ratios)
            print(f"{size}: {len(ratios)} ops, geometric mean {mean:.2f}, {missed} above {TARGET}")
    worst = sorted(results, key=lambda result: -result.ratio)
    print(*worst[: max(10, sum(result.ratio > TARGET for result in results))], sep="\n")


@jt.flag_scope(check_gradients=0)
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="^ and $ stand for the ends of a name")
    parser.add_argument("--every-row", action="store_true", help="not just one row of each op")
    parser.add_argument("--peer-times", type=Path, help="a file that keeps JAX's times for reuse")
    options = parser.parse_args()
    kept = options.peer_times
    peer_times = json.loads(kept.read_text()) if kept and kept.exists() else {}
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    results, without_peer, refused = [], [], []
    print(f"{'row':52}{'ours':>13}{'JAX':>14}{'ratio':>8}")
    for op, rows in rows_by_op(options.words, options.every_row).items():
        try:
            timed = next(filter(None, (list(time_row(row, peer_times)) for row in rows)), [])
        except (TypeError, ValueError, RuntimeError) as error:
            print(f"{op}: {error}")
            refused.append(op)
            continue
        finally:
            jax.clear_caches()
            if kept:
                kept.write_text(json.dumps(peer_times))
        if timed:
            print(*timed, sep="\n", flush=True)
        else:
            without_peer.append(op)
        results += timed
    summarise(results, without_peer, refused)


if __name__ == "__main__":
    main()
