"""Time and memory per node, to build, differentiate, compute and free graphs of growing size."""

from __future__ import annotations

import resource
import subprocess
import sys
import time
from collections.abc import Callable

import hatchgrad as jt


def chain(x: jt.Var, nodes: int) -> jt.Var:
    for _ in range(nodes):
        x = jt.sin(x)
    return x


def fan_out(x: jt.Var, nodes: int) -> jt.Var:
    return sum([jt.sin(x) for _ in range(nodes // 2)], x)


def diamonds(x: jt.Var, nodes: int) -> jt.Var:
    for _ in range(nodes // 3):
        x = jt.sin(x) * jt.cos(x)
    return x


SHAPES: dict[str, Callable[[jt.Var, int], jt.Var]] = {
    f.__name__: f for f in (chain, fan_out, diamonds)
}


def run(shape: str, nodes: int) -> None:
    x = jt.ones(4)
    jt.grad(SHAPES[shape](x, nodes), x).sync()


def measure(shape: str, nodes: int) -> str:
    run(shape, 10)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    run(shape, nodes)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{seconds / nodes * 1e6:.1f} us, {(peak - before) / nodes:.1f} KB"


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure(sys.argv[1], int(sys.argv[2])), end="")
    else:
        print("| per node | 1e4 | 1e5 | 1e6 |\n|---|---|---|---|")
        for name in SHAPES:
            commands = ([sys.executable, __file__, name, str(10**power)] for power in (4, 5, 6))
            print(
                "|",
                " | ".join([name, *(subprocess.check_output(c, text=True) for c in commands)]),
                "|",
            )
