"""Time and memory against size: of graphs in three shapes, and of the programs in `jobs.py`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from isolated import Cost, measure
from jobs import JOBS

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


def gradient_of(shape: str, nodes: int) -> jt.Var:
    x = jt.ones(4)
    return jt.grad(SHAPES[shape](x, nodes), x)


def cost_of(job: Callable[[int], object], size: int) -> Cost:
    return measure(lambda: jt.sync(job(size)), warm_up=lambda: jt.sync(job(10)))


def main() -> None:
    print("| per node | 1e4 | 1e5 | 1e6 |\n|---|---|---|---|")
    for shape in SHAPES:
        costs = {
            n: cost_of(functools.partial(gradient_of, shape), n) for n in (10**4, 10**5, 10**6)
        }
        cells = (
            f"{cost.seconds / n * 1e6:.1f} us, {cost.megabytes / n * 1e3:.1f} KB"
            for n, cost in costs.items()
        )
        print(f"| {shape} | {' | '.join(cells)} |")
    print("\n| job | size | a tenth of it | all of it | time ratio |\n|---|---|---|---|---|")
    for name, (job, size) in JOBS.items():
        small, large = cost_of(job, size // 10), cost_of(job, size)
        print(f"| {name} | {size:,} | {small} | {large} | {large.seconds / small.seconds:.1f} |")


if __name__ == "__main__":
    main()
