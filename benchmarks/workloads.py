"""What is timed, and the ratios that we aim for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import whole_programs
from libraries import Library, Problem


class Workload(NamedTuple):
    make: Callable[[Library, np.random.Generator], Problem]
    libraries: tuple[str, ...]  # ours first
    derivative: str = "value_and_grad"  # a method of Library


class Target(NamedTuple):
    label: str
    workloads: tuple[str, ...]
    ours: str
    peers: tuple[str, ...]
    limit: float | None
    measure: str = "seconds"  # a field of the harness's Measurement


def custom_ops(spelling: str, library: Library, rng: np.random.Generator) -> Problem:
    sin = library.custom_sin(spelling)

    def loss(x: Any) -> Any:
        for _ in range(50):
            x = sin(x)
        return x.sum()

    return rng.random((5, 1), np.float32), loss


def small_steps(library: Library, rng: np.random.Generator) -> Problem:
    sin = library.xp.sin

    def loss(x: Any) -> Any:
        for _ in range(100):
            x = sin(x) * 0.9 + x * 0.1
        return x.sum()

    return rng.random(8), loss


def decomposition(
    name: str, shape: tuple[int, ...], library: Library, rng: np.random.Generator
) -> Problem:
    """The loss weighs every output at random, in a way that does not depend on signs."""
    linalg, n = library.xp.linalg, shape[-1]
    a = rng.standard_normal(shape)
    if name in ("cholesky", "eigh"):
        a = a @ np.swapaxes(a, -1, -2) / n + np.eye(n)
    elif name != "svd":
        a += 3 * np.sqrt(n) * np.eye(n)
    weights, values = (library.constant(rng.standard_normal(dims)) for dims in (shape, shape[:-1]))

    def loss(a: Any) -> Any:
        if name == "solve":
            return (linalg.solve(a, weights) * weights).sum()
        if name == "slogdet":
            return linalg.slogdet(a)[1].sum()
        if name == "qr":
            q, r = linalg.qr(a)
            return (q * weights).sum() + (r * weights).sum()
        if name == "eigh":
            w, v = linalg.eigh(a)
            return (w * values).sum() + (v * v * weights).sum()
        if name == "svd":
            u, s, vh = linalg.svd(a, full_matrices=False)
            return (s * values).sum() + (u * u * weights).sum() + (vh * vh * weights).sum()
        return (getattr(linalg, name)(a) * weights).sum()

    return a, loss


def gaussian_process(library: Library, rng: np.random.Generator) -> Problem:
    xp, points = library.xp, rng.uniform(0, 10, 500)
    distances, eye = map(library.constant, ((points[:, None] - points) ** 2, np.eye(500)))
    y = library.constant(np.sin(points) + 0.1 * rng.standard_normal(500))

    def loss(parameters: Any) -> Any:
        scale, sharpness, noise = (xp.exp(parameters[i]) for i in range(3))
        kernel = scale * xp.exp(-0.5 * sharpness * distances) + noise * eye
        return (
            0.5 * (y * xp.linalg.solve(kernel, y)).sum() + 0.5 * xp.linalg.slogdet(kernel)[1].sum()
        )

    return np.array([0.0, 0.0, -2.0]), loss


def kalman_filter(library: Library, rng: np.random.Generator) -> Problem:
    linalg, constant = library.xp.linalg, library.constant
    observations = constant(rng.standard_normal((100, 2, 1)))
    sensor, drift, noise, start, spread = map(
        constant,
        (
            rng.standard_normal((2, 4)),
            0.1 * np.eye(4),
            0.5 * np.eye(2),
            np.zeros((4, 1)),
            np.eye(4),
        ),
    )

    def loss(dynamics: Any) -> Any:
        def step(state: Any, y: Any) -> Any:
            mean, covariance, total = state
            mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + drift
            surprise, expected = y - sensor @ mean, sensor @ covariance @ sensor.T + noise
            precision = linalg.inv(expected)
            gain = covariance @ sensor.T @ precision
            misfit = (surprise.T @ precision @ surprise).sum() + linalg.slogdet(expected)[1].sum()
            return mean + gain @ surprise, covariance - gain @ sensor @ covariance, total + misfit

        return library.loop(step, (start, spread, 0.0), observations)[2]

    return 0.8 * np.eye(4) + 0.05 * rng.standard_normal((4, 4)), loss


def elementwise(dtype: str, size: int, library: Library, rng: np.random.Generator) -> Problem:
    xp = library.xp

    def loss(x: Any) -> Any:
        return (xp.tanh(1.5 * x + 0.25) * xp.exp(-(x**2) / 2) + xp.log(x**2 + 1)).sum()

    return rng.standard_normal(size).astype(dtype), loss


COMPILED = "hatchgrad compiled"
STACKS = {"50,000 3x3": (50_000, 3, 3), "5,000 8x8": (5_000, 8, 8)}
DECOMPOSITIONS = ("inv", "solve", "slogdet", "cholesky", "qr", "eigh", "svd")
DENSE_PEERS = ("torch", "jax.jit")
SCALAR_LOOPS = ("RK4", "GARCH")

WORKLOADS = {
    **{
        f"program: {name}": Workload(
            make, (COMPILED, "jax.jit", *["casadi"] * name.startswith(SCALAR_LOOPS)), derivative
        )
        for name, (make, derivative, _) in whole_programs.PROGRAMS.items()
    },
    "custom ops": Workload(
        partial(custom_ops, "backward"), ("hatchgrad", COMPILED, "torch", "jittor", "autograd")
    ),
    **{
        f"custom ops with {spelling}=": Workload(
            partial(custom_ops, spelling), ("hatchgrad", "jittor")
        )
        for spelling in ("name", "vjp")
    },
    "small steps": Workload(
        small_steps, ("hatchgrad", COMPILED, "torch", "jittor", "autograd", "jax.jit")
    ),
    **{
        f"512x512 {name}": Workload(
            partial(decomposition, name, (512, 512)), ("hatchgrad", *DENSE_PEERS)
        )
        for name in DECOMPOSITIONS
    },
    "Kalman filter": Workload(kalman_filter, (COMPILED, "jax.jit")),
    **{
        f"elementwise {dtype}": Workload(
            partial(elementwise, dtype, 4_000_000),
            ("hatchgrad", COMPILED, *DENSE_PEERS, "torch.compile"),
        )
        for dtype in ("float32", "float64")
    },
    **{
        f"stack of {label} {name}": Workload(
            partial(decomposition, name, shape), ("hatchgrad", *DENSE_PEERS)
        )
        for label, shape in STACKS.items()
        for name in DECOMPOSITIONS
    },
    "500x500 Gaussian process": Workload(gaussian_process, ("hatchgrad", *DENSE_PEERS)),
}
LARGE = (*(f"512x512 {name}" for name in DECOMPOSITIONS), "500x500 Gaussian process")

PROGRAMS = tuple(f"program: {name}" for name in whole_programs.PROGRAMS)

TARGETS = [
    *(
        Target(name, (f"program: {name}",), COMPILED, ("jax.jit",), limit)
        for name, (_, _, limit) in whole_programs.PROGRAMS.items()
    ),
    *(
        Target(name, (f"program: {name}",), COMPILED, ("casadi",), None)
        for name in whole_programs.PROGRAMS
        if name.startswith(SCALAR_LOOPS)
    ),
    Target("first calls, geometric mean", PROGRAMS, COMPILED, ("jax.jit",), 0.3, "first_call"),
    Target("50 custom ops", ("custom ops",), "hatchgrad", ("torch",), 0.8),
    Target("50 custom ops", ("custom ops",), "hatchgrad", ("jittor",), 0.6),
    *(
        Target(f"50 {name}", (name,), "hatchgrad", ("jittor",), 0.6)
        for name in ("custom ops with name=", "custom ops with vjp=")
    ),
    Target("50 custom ops", ("custom ops",), "hatchgrad", ("autograd",), None),
    Target("100 small steps", ("small steps",), "hatchgrad", ("torch",), 1.0),
    Target("100 small steps", ("small steps",), "hatchgrad", ("jittor",), 0.5),
    Target("50 custom ops", ("custom ops",), COMPILED, ("autograd",), 0.6),
    Target("100 small steps", ("small steps",), COMPILED, ("jax.jit",), 1.0),
    Target("Kalman filter, 100 steps", ("Kalman filter",), COMPILED, ("jax.jit",), None),
    *(
        Target(name, (name,), ours, (peer,), limit)
        for ours, peer, limit in (
            (COMPILED, "jax.jit", 0.6),
            (COMPILED, "torch.compile", 0.7),
            ("hatchgrad", "torch", 1.0),
        )
        for name in ("elementwise float32", "elementwise float64")
    ),
    *(
        Target(
            f"{label}, geometric mean",
            tuple(f"stack of {label} {name}" for name in DECOMPOSITIONS),
            "hatchgrad",
            DENSE_PEERS,
            limit,
        )
        for label, limit in zip(STACKS, (0.2, 0.4))
    ),
    Target("large linalg, geometric mean", LARGE, "hatchgrad", DENSE_PEERS, 1.1),
    *(Target(name, (name,), "hatchgrad", DENSE_PEERS, None) for name in LARGE),
]
