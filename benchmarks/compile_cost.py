"""What `compile` costs beside its plans: guards, first calls, and paths that never recur."""

from __future__ import annotations

import math
import statistics
import time
import timeit
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
from isolated import in_a_fork

import hatchgrad as jt

Model = Callable[[Any], Any]

MOST_GUARD_SECONDS = 5e-6  # beside one pass over the arrays
MOST_FIRST_SECONDS = 0.3  # beyond the uncompiled call
MOST_RATIO_OF_NEW_PATHS = 1.5
N_CALLS = 20


def seconds_of(*calls: Callable[[], object]) -> list[float]:
    """The median of each, timed in turn so that they share the machine's noise."""
    counts = [max(timeit.Timer(call).autorange()[0] // 20, 1) for call in calls]
    rounds = [[timeit.timeit(c, number=n) / n for c, n in zip(calls, counts)] for _ in range(15)]
    return [statistics.median(column) for column in zip(*rounds)]


def once(call: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    jt.sync(call(*args))
    return time.perf_counter() - start


# ---- Guards ----


class Decay:
    def __init__(self, size: int) -> None:
        self.data = types.SimpleNamespace(t=np.linspace(0, 1, size), y=np.ones(size))
        self.options = {"scale": 2.0, "floor": 0.1}

    @property
    def scale(self) -> float:
        return math.sqrt(self.options["scale"])

    def predict(self, p: Any) -> Any:
        return p[0] * np.exp(-p[1] * self.data.t) + self.options["floor"]

    def loss(self, p: Any) -> Any:
        return np.sum((self.predict(p) - self.data.y) ** 2) / self.scale / self.data.y.max()


def guards(size: int) -> None:
    """Beside the same plan with nothing to guard, which takes the data from its arguments."""
    model, p = Decay(size), np.array([1.0, 0.5])
    t, y = model.data.t, model.data.y
    guarded = jt.compile(jt.value_and_grad(lambda p, t, y: model.loss(p)))
    bare = jt.compile(
        jt.value_and_grad(
            lambda p, t, y: ((p[0] * (-p[1] * t).exp() + 0.1 - y) ** 2).sum() / 2**0.5
        )
    )
    copies = t.copy(), y.copy()
    with_state, without, one_pass = seconds_of(
        lambda: guarded(p, t, y),
        lambda: bare(p, t, y),
        lambda: [np.array_equal(a, b) for a, b in zip((t, y), copies)],
    )
    print(
        f"  2 arrays of {size:,}: {with_state * 1e6:.1f} us, and {without * 1e6:.1f} without "
        f"state. Guards add {(with_state - without) * 1e6:.1f} us; the target is "
        f"{MOST_GUARD_SECONDS * 1e6:.0f}, and NumPy compares the arrays in {one_pass * 1e6:.1f}"
    )


# ---- Models in packages ----


def in_astropy() -> Model:
    from astropy.modeling import models

    grid = np.linspace(-2, 2, 50)
    line = models.Gaussian1D(1.0, 0.2, 0.5) + models.Lorentz1D(0.5, -1.0, 0.3)
    profile = models.Moffat1D()
    return lambda p: np.sum((profile.evaluate(grid, p[0], p[1], 1.0, 2.0) - line(grid)) ** 2)


def in_pint() -> Model:
    import pint

    units = pint.UnitRegistry()
    gravity = 9.81 * units.meter / units.second**2

    def energy(p: Any) -> Any:
        mass, speed = p[0] * units.kilogram, p[1] * units.kilometer / units.hour
        return (mass * speed**2 / 2 + mass * gravity * (3 * units.foot)).to("joule").magnitude

    return energy


def in_networkx() -> Model:
    import networkx

    graph = networkx.karate_club_graph()

    def cost(p: Any) -> Any:
        lengths = networkx.single_source_shortest_path_length(graph, 0).values()
        return p[0] * networkx.number_of_nodes(graph) + np.exp(-p[1] * np.array([*lengths])).sum()

    return cost


def package(make: Callable[[], Model]) -> str:
    """Each first call is made in a process that has run the plain model, but traced nothing."""
    p = np.array([1.5, 0.5])

    def first_calls(wrap: Callable[[Any], Any]) -> float:
        model = make()
        model(p)
        return once(wrap(jt.value_and_grad(model)), p)

    def later_calls() -> list[float]:
        model = make()
        compiled = jt.compile(jt.value_and_grad(model))
        assert math.isclose([compiled(p) for _ in range(4)][-1][0].item(), model(p))
        return seconds_of(lambda: compiled(p), lambda: model(p))

    first, uncompiled = (
        min(in_a_fork(first_calls, wrap) for _ in range(3)) for wrap in (jt.compile, lambda f: f)
    )
    replay, plain = in_a_fork(later_calls)
    return (
        f"first call {first:.3f} s, which is {first - uncompiled:.3f} beyond the uncompiled "
        f"(target {MOST_FIRST_SECONDS}); then {replay * 1e6:.0f} us, "
        f"{replay / plain:.2f} of the plain value (target 1)"
    )


# ---- Paths that never recur ----


def barrier_option() -> tuple[Model, Iterator[Any]]:
    shocks = np.random.default_rng(0).standard_normal((500, 20))

    def price(spot: Any) -> Any:
        total = 0.0
        for path in shocks:
            s = spot
            for z in path:
                s = s * math.exp(0.05 * z)
                if s > 100:
                    total += 0.01 * (s - 100)
        return total / len(shocks)

    return price, iter(np.linspace(95, 105, 100).tolist())


def newton_in_each_cell() -> tuple[Model, Iterator[Any]]:
    def total(loads: Any) -> Any:
        result = 0.0
        for load in loads:
            x = 1.0
            while abs(residual := x * math.exp(x) - load) > 1e-10:
                x = x - residual / ((1 + x) * math.exp(x))
            result += x
        return result

    return total, iter(np.random.default_rng(0).uniform(0.1, 20, (100, 300)))


def trimmed_regression() -> tuple[Model, Iterator[Any]]:
    rng = np.random.default_rng(0)
    design, y = rng.standard_normal((200_000, 10)), rng.standard_normal(200_000)

    def loss(beta: Any) -> Any:
        residuals = design @ beta - y
        return np.log1p(residuals[abs(residuals) < 2] ** 2).mean()

    return loss, iter(rng.standard_normal((100, 10)) / 3)


def new_paths(make: Callable[[], tuple[Model, Iterator[Any]]]) -> str:
    def run() -> tuple[float, float, list[float]]:
        model, points = make()
        plain = jt.value_and_grad(model)
        once(plain, next(points)), once(jt.compile(abs), 1.0)  # which import what they need
        compiled, seconds, megabytes = jt.compile(plain), np.zeros(2), []
        for _, point in zip(range(N_CALLS), points):
            seconds += once(compiled, point), once(plain, point)
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
        return seconds[0] / seconds[1], seconds[1] / N_CALLS, megabytes

    ratio, uncompiled, megabytes = sorted(in_a_fork(run) for _ in range(3))[1]
    return (
        f"{ratio:.2f} of the uncompiled {uncompiled * 1e3:.0f} ms "
        f"(target {MOST_RATIO_OF_NEW_PATHS}); {megabytes[2]:.0f} MB after 3 calls, "
        f"{megabytes[-1]:.0f} after {N_CALLS}"
    )


def main() -> None:
    print("Models in packages, value and gradient")
    for make_model in (in_astropy, in_pint, in_networkx):
        print(f"  {make_model.__name__}: {package(make_model)}")
    print(f"{N_CALLS} calls that each take a new path")
    for make_problem in (barrier_option, newton_in_each_cell, trimmed_regression):
        print(f"  {make_problem.__name__}: {new_paths(make_problem)}")
    print("Guards on unchanged state")
    for size in (10, 1000, 1_000_000):
        guards(size)


if __name__ == "__main__":
    main()
